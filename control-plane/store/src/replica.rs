//! This member's copy of the state, and everyone who waits on it.

use std::time::SystemTime;

use openraft::{EntryPayload, StoredMembership};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::{sync::watch, time::Instant};

use crate::{
    audit::{Digest, Digests},
    config::{ENTRY_BYTES, SMALL_STATE_BYTES, SNAPSHOT_AFTER_BYTES},
    identity::ClusterId,
    proposals::Proposals,
    raft::{LogEntry, LogId, MemberId, SnapshotMeta, snapshot::Contents},
    state::{Command, State},
    watch::History,
};

pub(crate) struct Replica {
    applied: RwLock<Applied>,
    /// The last entry applied. Readers sleep on this.
    position: watch::Sender<Option<LogId>>,
    pub proposals: Proposals,
}

/// All that follows from the log so far.
pub(crate) struct Applied {
    pub state: State,
    pub history: History,
    pub digests: Digests,
    cluster: Option<ClusterId>,
    pub meta: SnapshotMeta,
    /// The highest id that any member has had.
    pub highest_id: MemberId,
    /// The latest time in the log, and when this member learnt of it.
    logged_time: (SystemTime, Instant),
    pub bytes_since_snapshot: usize,
}

impl Applied {
    /// The latest time in the log, carried forward by the monotonic clock. Cluster time never falls
    /// below it, so it keeps running even if every board wakes up in 1970.
    pub fn earliest_now(&self) -> SystemTime {
        let (time, learnt) = self.logged_time;
        time.checked_add(learnt.elapsed()).unwrap_or(time)
    }

    /// Whether the log has grown enough to pay for writing out the whole state.
    pub fn is_worth_a_snapshot(&self) -> bool {
        let state = self.state.bytes();
        state <= SMALL_STATE_BYTES
            || self.bytes_since_snapshot > SNAPSHOT_AFTER_BYTES.min(state / 2)
    }

    fn note_digest(&mut self) {
        self.digests.push(Digest {
            index: self.meta.last_log_id.map_or(0, |id| id.index),
            revision: self.state.revision(),
            hash: self.state.hash(),
        });
    }

    fn note_ids(&mut self) {
        let ids = self.meta.last_membership.nodes().map(|(id, _)| *id);
        self.highest_id = ids.fold(self.highest_id, MemberId::max);
    }
}

impl Replica {
    pub fn new(history_events: usize) -> Self {
        let state = State::default();
        Self {
            applied: RwLock::new(Applied {
                history: History::new(history_events, state.revision()),
                state,
                digests: Digests::default(),
                cluster: None,
                meta: SnapshotMeta::default(),
                highest_id: 0,
                logged_time: (SystemTime::UNIX_EPOCH, Instant::now()),
                bytes_since_snapshot: 0,
            }),
            position: watch::Sender::new(None),
            proposals: Proposals::default(),
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Applied> {
        self.applied.read()
    }

    /// Says whose history its snapshots are.
    pub fn belong_to(&self, cluster: ClusterId) {
        self.applied.write().cluster = Some(cluster);
    }

    pub fn position(&self) -> watch::Receiver<Option<LogId>> {
        self.position.subscribe()
    }

    /// Applies one committed entry.
    pub fn apply(&self, LogEntry { log_id, payload }: LogEntry) {
        let term = log_id.leader_id.term;
        let mut applied = self.applied.write();
        applied.meta.last_log_id = Some(log_id);
        self.proposals.reached(term);
        match payload {
            EntryPayload::Normal(proposal) if proposal.term == term => {
                if proposal.time > applied.earliest_now() {
                    applied.logged_time = (proposal.time, Instant::now());
                }
                applied.bytes_since_snapshot += proposal.command.size() + ENTRY_BYTES;
                let breaks_history = matches!(proposal.command, Command::Restore { .. });
                let result = applied.state.apply(proposal.command).map(|events| {
                    let revision = applied.state.revision();
                    applied.history.extend(events);
                    if breaks_history {
                        applied.history.restart(revision);
                    }
                    revision
                });
                self.proposals.applied(proposal.id, result);
            }
            EntryPayload::Membership(members) => {
                applied.meta.last_membership = StoredMembership::new(Some(log_id), members);
                applied.note_ids();
            }
            // A new leader's first entry. It frees what a restore that was cut short left behind.
            EntryPayload::Blank => applied.state.staged = Default::default(),
            // A proposal logged in a later term than its own is void: see `proposals`.
            EntryPayload::Normal(_) => {}
        }
        applied.note_digest();
        drop(applied);
        self.position.send_replace(Some(log_id));
    }

    /// What a snapshot taken now holds. Values are shared, not copied.
    pub fn capture(&self) -> Contents {
        let mut applied = self.applied.write();
        applied.bytes_since_snapshot = 0;
        let listing = applied.state.list("");
        Contents {
            meta: applied.meta.clone(),
            time: applied.logged_time.0,
            revision: listing.revision,
            entries: listing.entries,
            highest_id: applied.highest_id,
            cluster: applied.cluster,
            staged: applied.state.staged.clone(),
        }
    }

    /// Replaces everything with a snapshot. Watchers that were behind it must list again.
    pub fn restore(&self, contents: Contents) {
        let position = contents.meta.last_log_id;
        let mut applied = self.applied.write();
        applied.state = State::restore(contents.revision, contents.entries);
        applied.state.staged = contents.staged;
        applied.history.restart(contents.revision);
        applied.meta = contents.meta;
        applied.highest_id = contents.highest_id;
        applied.note_ids();
        applied.note_digest();
        applied.logged_time = (contents.time, Instant::now());
        applied.bytes_since_snapshot = 0;
        drop(applied);
        self.proposals.lose_track();
        self.proposals
            .reached(position.map_or(0, |id| id.leader_id.term));
        self.position.send_replace(position);
    }
}
