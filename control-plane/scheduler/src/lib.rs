//! Chooses a node for each pod.
//!
//! For a pod that has no node, the scheduler asks two questions of every node. *Can it run here?*
//! is answered by the [`filter`]s, and *how good would that be?* by the [`score`]s. It then
//! *binds* the pod to the best node, which sets `spec.nodeName`; that node's agent does the rest.
//!
//! [`decide`] makes one such choice. If no node will do, `preempt` looks for less important pods
//! to delete. [`queue`] takes the pods in order, and counts each on its node from the moment of the
//! choice, so that bindings can be written concurrently without overcommitting a node. All these are
//! pure; [`run`] joins them to the caches and the client.
//!
//! Left out: devices, and a preference for the nodes that have a pod's image.

pub mod decide;
pub mod filter;
mod neighbours;
mod preempt;
pub mod queue;
pub mod resources;
mod runner;
pub mod score;
mod site;
mod spread;
#[cfg(test)]
mod tests;
mod verdict;
mod volumes;
mod writer;

pub use runner::{run, run_with_journal};

/// The `spec.schedulerName` of the pods that this scheduler places, and the source of its Events.
pub const NAME: &str = "default-scheduler";
