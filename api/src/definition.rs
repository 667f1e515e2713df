//! What the API server and the controllers agree on about CustomResourceDefinitions.

/// The finalizer that holds a deleted definition until its objects have gone.
pub const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";
