//! Keys and values, replicated with Raft. This crate knows nothing of Kubernetes.
//!
//! Every member holds the whole state in memory. A write goes to the leader, which appends it to
//! the log; once a majority has synced it, every member applies it and gives it the same revision.
//! Read the modules in this order:
//!
//! | module | its job |
//! |---|---|
//! | `model`, `state` | what is stored, and the pure state machine |
//! | `store`, `watch` | what callers use |
//! | `replica`, `proposals` | applying the log, and telling each writer its write's fate |
//! | `reads` | one question to the leader for many readers |
//! | `member`, `contacts`, `pace` | who is alive, who leads, and whether this member keeps up |
//! | `election` | when to replace the leader |
//! | `roster`, `changes`, `steward` | who the members are, and how the leader changes that |
//! | `identity`, `joining`, `founding` | how a blank folder becomes a member's |
//! | `handover` | passing leadership on |
//! | `leases` | renewals in the leader's memory |
//! | `audit`, `quota` | comparing the members' states, and bounding their size |
//! | `startup` | reading the files, and setting damaged ones aside |
//! | `backup`, `recovery`, `seed` | ways back when a majority is lost |
//! | `raft` | what openraft needs from us: a log, snapshots and a network |
//! | `peer` | the connections between members |
//! | `disk`, `envelope`, `host` | files, their checksums, and sockets |
//! | `simulation`, `flaw` | all of the above on a model disk, network and clock, under faults |
//!
//! Left out: encryption of the files, and members that lie.

mod audit;
mod backup;
mod changes;
mod config;
mod contacts;
#[cfg(test)]
mod decoders;
mod disk;
mod election;
mod envelope;
mod error;
mod flaw;
mod founding;
mod handover;
#[cfg(not(test))]
mod host;
mod identity;
mod joining;
mod leases;
mod member;
mod model;
mod pace;
mod peer;
mod proposals;
mod quota;
mod raft;
mod reads;
mod recovery;
mod replica;
mod roster;
mod seed;
#[cfg(test)]
mod simulation;
mod startup;
mod state;
mod status;
mod steward;
mod store;
mod tick;
mod watch;

pub use backup::Backup;
pub use config::{Config, MAX_MEMBERS, MAX_WRITE_BYTES, Peer, QUORUM_TIMEOUT, Timers, Tls};
pub use disk::{FORMAT_VERSION, Fault};
pub use error::{Error, OpenError};
pub use identity::{Start, prepare};
pub use model::{Change, Entry, Event, Fence, Lease, LeaseState, Listing, Revision, Terms, Write};
pub use quota::QUOTA_BYTES;
#[cfg(test)]
use simulation::host;
pub use status::{Absence, Health, MemberStatus, NoQuorum, Status};
pub use store::{Store, View};
pub use watch::Watch;
