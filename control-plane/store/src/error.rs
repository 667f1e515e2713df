//! Why an operation on the store did not succeed.

use std::{io, net::SocketAddr, path::PathBuf};

use crate::{Revision, status::NoQuorum};

/// Why a read, write or watch did not succeed. Only after [`Error::UnknownFate`] may a write have
/// taken effect.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    /// The write's key, or one of its guards, is not at the expected revision.
    #[error("{key} has changed since it was read")]
    Conflict { key: String },
    /// The write's fence names a lease that has expired or been taken.
    #[error("the writer no longer holds the lease {key} that it was granted at epoch {epoch}")]
    Fenced { key: String, epoch: Revision },
    #[error("the write takes {size} bytes, and the store's limit is {limit}")]
    TooLarge { size: usize, limit: usize },
    /// A watch asks for changes that are no longer in the history.
    #[error("revision {asked} is too old; a watch can start from {oldest} or later")]
    Compacted { asked: Revision, oldest: Revision },
    #[error("{0}")]
    NoQuorum(NoQuorum),
    #[error("a majority of members is reachable, but no leader answered in time; try again")]
    NoLeader,
    #[error("this member has fallen behind the others; check its disk and its link to the leader")]
    LeftBehind,
    /// The write was sent to a leader, and no answer came. The cause is inside.
    #[error("this write may or may not have been saved, so check before repeating it: {0}")]
    UnknownFate(Box<Error>),
    #[error("this member's store has stopped: {0}")]
    Stopped(String),
    /// This board has yet to be taken into a cluster, or has been removed from one.
    #[error("{0}")]
    NotAMember(String),
    /// The request is not allowed, and nothing was done. For a write, the store is full.
    #[error("{0}")]
    Declined(String),
}

/// Why a member could not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum OpenError {
    #[error("cannot use the store in {dir}: {cause}")]
    Disk { dir: PathBuf, cause: io::Error },
    #[error("cannot listen for other members on {address}: {cause}")]
    Listen {
        address: SocketAddr,
        cause: io::Error,
    },
    #[error("the store's configuration is wrong: {0}")]
    Config(String),
    #[error("Raft did not start: {0}")]
    Raft(String),
}
