//! The whole state at one revision, as one file: [`Backup`] in an [`Envelope`].
//!
//! Its format has a version of its own, since a backup must outlast any number of releases.

use std::{
    collections::BTreeMap,
    io,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use crate::{
    Entry, MAX_MEMBERS, Peer, Revision,
    disk::{Disk, Folder, Item, replace_file},
    envelope::Envelope,
    host,
    identity::{ClusterId, Identity},
    seed::{Legacy, Seed},
};

const BACKUP: Envelope = Envelope {
    name: "the backup",
    magic: b"QPIBACK\n",
    format: Backup::FORMAT_VERSION,
};
/// Every revision fits a JSON number.
const MAX_REVISION: Revision = 1 << 52;
/// No cluster makes this many changes in a second.
const REVISIONS_PER_SECOND: u64 = 10_000;
const MAX_AGE: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A copy of the store.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Backup {
    /// The cluster's id, after those of the clusters that it went on from.
    pub(crate) lineage: Vec<ClusterId>,
    /// Cluster time when it was taken.
    pub time: SystemTime,
    /// The revision at which it was taken.
    pub revision: Revision,
    /// The members at that time.
    pub members: Vec<Peer>,
    /// Texts that the caller keeps beside the state, by name.
    pub attachments: BTreeMap<String, String>,
    /// Every entry, in the order of their keys.
    pub entries: Vec<Arc<Entry>>,
}

impl Backup {
    /// The version of the file that this release writes. It reads every earlier one.
    pub const FORMAT_VERSION: u32 = 1;
    /// The largest file.
    pub const MAX_BYTES: usize = crate::config::MAX_MESSAGE_BYTES;

    /// The file's bytes.
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        BACKUP.wrap(self)
    }

    /// Checks a file's bytes, and reads them.
    pub fn decode(file: &[u8]) -> io::Result<Self> {
        if !file.starts_with(BACKUP.magic) {
            return Err(crate::disk::damaged("it is not a quorumpi backup"));
        }
        let backup: Self = BACKUP.decode(BACKUP.open(file)?.1)?;
        if backup.revision > MAX_REVISION {
            return Err(BACKUP.damaged("its revision is beyond any cluster's"));
        }
        if !backup.entries.is_sorted_by(|a, b| a.key < b.key) {
            return Err(BACKUP.damaged("its keys are out of order"));
        }
        Ok(backup)
    }

    /// Writes the file, whole or not at all, for its owner's eyes only.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        replace_file(path, &self.encode()?)
    }

    /// Whether the folder `dir` has been [planted](Self::plant), and its member has yet to start.
    pub fn is_planted(dir: &Path) -> io::Result<bool> {
        Folder(dir.into()).has(Item::Seed)
    }

    /// Has the member `founder`, whose folder `dir` is blank, found a new cluster on this state when
    /// it next starts. The cluster keeps a learner's place for each of `expected`.
    pub fn plant(self, dir: &Path, founder: &Peer, expected: &[Peer]) -> io::Result<()> {
        let disk = Folder(dir.into());
        let is_taken = match Identity::read(&disk)? {
            Some(identity) => identity.seat.is_some(),
            None => disk.has(Item::Log)? || disk.has(Item::Snapshot)?,
        };
        if is_taken {
            return Err(io::Error::other("it holds a store already"));
        }
        if expected.len() >= MAX_MEMBERS {
            return Err(io::Error::other("too many members are expected"));
        }
        // The lost cluster may have run until now, and may itself have come from this backup.
        let age = host::clock().duration_since(self.time).unwrap_or_default();
        let since = age.min(MAX_AGE).as_secs() * REVISIONS_PER_SECOND;
        let legacy = Legacy {
            lineage: self.lineage,
            time: self.time,
            revision: self.revision + since,
            entries: self.entries,
        };
        Seed::new(founder, expected, legacy)?.plant(&disk)
    }
}
