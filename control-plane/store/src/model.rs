//! What the store holds, and the writes that change it.
//!
//! The types that derive `Serialize` are part of the log's and the snapshot's format, in which
//! fields and variants are known by position. Changing one means a new [`crate::FORMAT_VERSION`],
//! and for what an [`Entry`] holds, a new [`crate::Backup::FORMAT_VERSION`] too.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Counts changes across the whole store. Every member gives a change the same revision.
pub type Revision = u64;

/// A key's value at one revision.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Entry {
    /// The key.
    pub key: String,
    /// The value.
    pub value: Bytes,
    /// The revision that last changed it.
    pub revision: Revision,
    /// The lease on this key, if it was [claimed](Change::Claim).
    pub lease: Option<Lease>,
}

impl Entry {
    /// The bytes that count against the quota.
    pub(crate) fn size(&self) -> usize {
        self.key.len() + self.value.len()
    }
}

/// What a claimant asks for.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Terms {
    /// Who holds the lease.
    pub holder: String,
    /// How long it lasts without a renewal.
    pub period: Duration,
    /// How long it lasts when [excused](LeaseState::Excused). Without this it is never excused.
    pub grace: Option<Duration>,
    /// The member whose death ends the lease early.
    pub ends_with: Option<String>,
}

/// A lease on a key.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Lease {
    /// What was asked for.
    pub terms: Terms,
    /// The revision that granted it.
    pub epoch: Revision,
    /// Whether it still holds.
    pub state: LeaseState,
}

/// Whether a lease still holds.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum LeaseState {
    /// Its holder keeps renewing it.
    Held,
    /// Its holder is expected to be away, after a cold start or by announcement. It lasts for its
    /// grace, and must be claimed again rather than renewed.
    Excused,
    /// Its holder fell silent.
    Expired {
        /// The last renewal that the leader knew of, in cluster time.
        last_renewal: Option<SystemTime>,
    },
}

impl Lease {
    /// Whether its holder fell silent.
    pub fn has_expired(&self) -> bool {
        matches!(self.state, LeaseState::Expired { .. })
    }
}

/// A change to one key, made only if all of its conditions hold.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Write {
    /// The key.
    pub key: String,
    /// What to do to it.
    pub change: Change,
    /// The key's revision when the writer read it, or `None` if it must not exist.
    pub expect: Option<Revision>,
    /// Other keys that must be as the writer read them, in the same terms.
    pub guards: Vec<(String, Option<Revision>)>,
    /// The lease under which the writer acts.
    pub fence: Option<Fence>,
}

impl Write {
    /// A write with no guards and no fence.
    pub fn new(key: impl Into<String>, change: Change, expect: Option<Revision>) -> Self {
        Self {
            key: key.into(),
            change,
            expect,
            guards: Vec::new(),
            fence: None,
        }
    }
}

/// What a [`Write`] does to its key.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Change {
    /// Sets the value, and leaves any lease as it is.
    Put(Bytes),
    /// Removes the key and any lease on it.
    Delete,
    /// Sets the value and grants a lease at a new epoch, in place of any other.
    Claim(Bytes, Terms),
    /// Sets the value and removes any lease.
    Release(Bytes),
    /// [Excuses](LeaseState::Excused) the holder of the key's lease.
    Excuse,
}

/// Names a lease that must be unexpired and at this epoch for a write to count.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Fence {
    /// The leased key.
    pub key: String,
    /// The epoch at which the writer was granted the lease.
    pub epoch: Revision,
}

/// One change, as a watcher sees it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Event {
    /// The change's revision.
    pub revision: Revision,
    /// The entry before it, unless the change created the key.
    pub before: Option<Arc<Entry>>,
    /// The entry after it, unless the change deleted the key.
    pub after: Option<Arc<Entry>>,
}

/// The keys under a prefix, all at one revision.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The store's revision when the list was taken.
    pub revision: Revision,
    /// The entries, in the order of their keys.
    pub entries: Vec<Arc<Entry>>,
}
