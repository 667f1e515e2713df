//! Founding a new cluster from the state of an old one, whose majority is gone for good.
//!
//! The old cluster's Raft cannot go on, since no majority will ever again agree to anything. So the
//! state is carried into a new cluster, with a new id and one voter. It remembers the old id, and
//! tells any member that calls under it that its cluster is over.
//!
//! All of that is first written as one file, the *seed*. At the next start it takes the place of
//! whatever else the folder holds, and it is removed last. So the power may be cut at any step.

use std::{io, sync::Arc, time::SystemTime};

use openraft::{Membership, StoredMembership, vote::leader_id_std::CommittedLeaderId};
use serde::{Deserialize, Serialize};

use crate::{
    Entry, FORMAT_VERSION, Peer, Revision,
    disk::{Disk, Item},
    envelope::Envelope,
    identity::{ClusterId, Identity, Seat},
    raft::{
        LogId, SnapshotMeta,
        snapshot::{self, Contents},
    },
    roster::{Holder, Node, Roster},
    state::State,
};

const SEED: Envelope = Envelope {
    name: "the seed",
    magic: b"QPISEED\n",
    format: FORMAT_VERSION,
};
/// How many former clusters a cluster remembers.
const MAX_FORMER: usize = 64;

#[derive(Deserialize, Serialize)]
pub(crate) struct Seed {
    identity: Identity,
    snapshot: Contents,
}

/// What a new cluster takes over.
pub(crate) struct Legacy {
    /// The old cluster's id, after those of the clusters before it.
    pub lineage: Vec<ClusterId>,
    pub time: SystemTime,
    /// A revision that the old cluster is known to have reached.
    pub revision: Revision,
    pub entries: Vec<Arc<Entry>>,
}

impl Seed {
    /// A cluster of `founder`, which keeps a learner's place for each of `expected`.
    pub fn new(founder: &Peer, expected: &[Peer], legacy: Legacy) -> io::Result<Self> {
        let blank = Identity::blank(&founder.name, None);
        let mut roster = Roster::of_founders([Node::new(founder, Holder::Folder(blank.mark))]);
        for (id, peer) in (2..).zip(expected) {
            roster = roster.with_node(id, Node::new(peer, Holder::Nobody));
        }
        roster.index = 1;
        let first = Some(LogId::new(CommittedLeaderId::new(0), roster.index));
        let members = Membership::new(roster.voters.clone(), roster.nodes.clone());
        let state = State::resume(legacy.revision, legacy.entries).list("");
        let recent = legacy.lineage.len().saturating_sub(MAX_FORMER);
        let seat = Seat {
            cluster: fastrand::u64(1..),
            id: 1,
            roster,
            former: legacy.lineage[recent..].to_vec(),
        };
        Ok(Self {
            snapshot: Contents {
                meta: SnapshotMeta {
                    last_log_id: first,
                    last_membership: StoredMembership::new(
                        first,
                        members.map_err(io::Error::other)?,
                    ),
                },
                time: legacy.time,
                revision: state.revision,
                entries: state.entries,
                highest_id: 0,
                cluster: Some(seat.cluster),
                staged: Default::default(),
            },
            identity: Identity {
                seat: Some(seat),
                ..blank
            },
        })
    }

    pub fn plant(&self, disk: &dyn Disk) -> io::Result<()> {
        disk.replace(Item::Seed, &SEED.wrap(self)?)
    }
}

/// Makes the folder what its seed says, if it has one, but for the log. The seed stays.
pub(crate) fn sprout(disk: &dyn Disk, name: &str) -> io::Result<bool> {
    let Some(file) = disk.read(Item::Seed)? else {
        return Ok(false);
    };
    let Seed { identity, snapshot } = SEED.decode(SEED.open(&file)?.1)?;
    identity.check_name(name)?;
    let label = format!("before-{:016x}", snapshot.cluster.unwrap_or_default());
    for item in [Item::Identity, Item::Log, Item::Snapshot] {
        disk.set_aside(item, &label)?;
    }
    disk.replace(Item::Snapshot, &snapshot::encode(&snapshot)?)?;
    identity.save(disk)?;
    tracing::warn!(
        revision = snapshot.revision,
        "this member founds a new cluster on the state of the old one"
    );
    Ok(true)
}
