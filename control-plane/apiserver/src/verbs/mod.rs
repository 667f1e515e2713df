//! The verbs, each written once for every kind.
//!
//! By the time that one runs, the router has brought this member up to date, so reading its local
//! state is linearizable.

pub mod delete;
mod memo;
pub mod read;
pub mod watch;
pub mod write;
