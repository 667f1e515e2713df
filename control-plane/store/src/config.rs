//! How a member is set up, and the store's limits.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

/// The most members, learners included.
pub const MAX_MEMBERS: usize = 7;
/// The most bytes that one write's key and value may take.
pub const MAX_WRITE_BYTES: usize = 1536 * 1024;
/// A member that has heard no majority for this long says so, whatever the timers.
pub const QUORUM_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long a request may take, beyond the time for one election.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The most bytes of values that are kept for watchers.
pub(crate) const HISTORY_BYTES: usize = 16 << 20;
/// A snapshot is taken early once this many bytes have been logged since the last.
pub(crate) const SNAPSHOT_AFTER_BYTES: usize = 16 << 20;
/// What an entry counts for towards that, beyond its key and value.
pub(crate) const ENTRY_BYTES: usize = 256;
/// A state larger than this is not written out until the log has grown to half its size.
pub(crate) const SMALL_STATE_BYTES: usize = 1 << 20;
/// One message to a follower carries entries until they pass this size.
pub(crate) const APPEND_BYTES: usize = 1 << 20;
/// The largest message between members, and so the largest snapshot that can be sent.
pub(crate) const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// A connection whose other end acknowledges nothing for this long is closed.
pub(crate) const DEAD_AFTER: Duration = Duration::from_secs(10);

/// How a member is set up.
#[derive(Clone, Debug)]
pub struct Config {
    /// This member's name.
    pub name: String,
    /// Who founds a cluster, and where to look for one. It includes this member. Founders must
    /// list the same names in the same order; from then on the log says who the members are.
    pub members: Vec<Peer>,
    /// The folder for this member's files.
    pub dir: PathBuf,
    /// How members prove themselves to each other. Only a lone member can do without.
    pub tls: Option<Tls>,
    /// How quickly failure is noticed.
    pub timers: Timers,
    /// How many changes are kept for watchers to resume from.
    pub history_events: usize,
    /// How many log entries pass between snapshots of a small state. The log is compacted after each.
    pub snapshot_every: u64,
}

/// A member, as the others know it.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Peer {
    /// Its name.
    pub name: String,
    /// Where it listens for other members.
    pub address: SocketAddr,
}

/// Mutual TLS between members.
#[derive(Clone, Debug)]
pub struct Tls {
    /// For connections to other members.
    pub client: rustls::ClientConfig,
    /// For connections from them. It must demand a client certificate.
    pub server: rustls::ServerConfig,
    /// A member's certificate is valid for the DNS name `NAME.DOMAIN`, and no other's is.
    pub domain: String,
}

/// How quickly failure is noticed.
#[derive(Clone, Copy, Debug)]
pub struct Timers {
    /// The time between a follower's pings of its leader.
    pub heartbeat: Duration,
    /// How long a leader may be silent if its kernel does not answer either.
    pub election_if_dead: Duration,
    /// How long a leader may be silent while its kernel still answers.
    pub election_if_alive: Duration,
}

impl Timers {
    /// How long a majority's confirmation of the leader stays good.
    pub(crate) fn confirmation(&self) -> Duration {
        (self.heartbeat * 3).max(Duration::from_millis(300))
    }

    /// How long a board's kernel has to answer a probe. On a LAN it takes well under a millisecond,
    /// but an emulated one can take a hundred. A probe that fails costs two TLS handshakes, which
    /// make a slow board slower, so the wait is as long as the election timer allows.
    pub(crate) fn probe_wait(&self) -> Duration {
        (self.election_if_dead / 3).max(self.heartbeat)
    }

    /// How long a ping may go unanswered before the probe begins. A probe that succeeds costs little.
    pub(crate) fn overdue(&self) -> Duration {
        (self.election_if_dead / 5).min(self.heartbeat)
    }
}

impl Config {
    /// A store of one member, named `cp1`, that uses no network.
    pub fn single(dir: &Path) -> Self {
        let name = String::from("cp1");
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        Self {
            members: vec![Peer {
                name: name.clone(),
                address,
            }],
            name,
            dir: dir.into(),
            tls: None,
            timers: Timers {
                heartbeat: Duration::from_millis(50),
                election_if_dead: Duration::from_millis(120),
                election_if_alive: Duration::from_secs(2),
            },
            history_events: 10_000,
            snapshot_every: 4096,
        }
    }
}
