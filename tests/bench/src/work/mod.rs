//! The work that any Kubernetes can be given.

pub mod deploy;
pub mod failover;
pub mod load;
pub mod own;
pub mod rest;
