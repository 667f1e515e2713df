//! What the provisioner and the agents agree on about local-path volumes.

/// The provisioner that the default StorageClass names.
pub const PROVISIONER: &str = "quorumpi.io/local-path";
/// The annotation in which a PersistentVolume names the provisioner that made it.
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The label in which such a volume names the node that holds it.
pub const NODE_LABEL: &str = "quorumpi.io/node";
/// The folder in which that node has a folder for each, under the volume's name.
pub const FOLDER: &str = "/var/lib/quorumpi/volumes";
