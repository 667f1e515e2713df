//! What the API server and the command line agree on about students.

/// The namespace of the service accounts as which students act. It is not their own, where they
/// could issue themselves tokens and make the account again.
pub const NAMESPACE: &str = "quorumpi-students";
