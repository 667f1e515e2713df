//! Telling a torn end of sled's files from damage further in.
//!
//! sled finds its data through *journals*, `metadata/log_N`, to which each flush appends a record.
//! From time to time it merges them into `metadata/snapshot_N`. When it opens, it stops at the first
//! bad record and says nothing. After a power cut that is right: the record was torn, and nobody had
//! been told that it was safe. But if a card has spoilt an earlier one, the log goes back in time,
//! and the member forgets votes and entries that others rely on.
//!
//! So after each flush, and before anyone hears of it, the file `seal` records the length and the
//! checksum of each journal. Whatever is bad before that length is damage, and whatever is bad
//! after it is a torn end.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, Owner, damaged, folder::read_if_there, foreign, is_damage};
use crate::envelope::Envelope;

const SEAL: Envelope = Envelope {
    name: "the log's seal",
    magic: b"QPISEAL\n",
    format: FORMAT_VERSION,
};
/// The seal is rewritten in place, so it is one sector: a byte of length, the envelope, and zeros.
const SECTOR: usize = 512;
/// sled has two at most, unless its merging falls behind.
const MAX_JOURNALS: usize = 8;

#[derive(Default, Deserialize, Serialize)]
struct Record {
    owner: Option<Owner>,
    /// The journals up to this number had been merged.
    merged: u64,
    /// The length and CRC-32 of each later one.
    journals: BTreeMap<u64, (u64, u32)>,
}

pub(super) struct Seal {
    metadata: Metadata,
    file: File,
    record: Record,
}

/// Checks the files in sled's folder `dir` against their seal, if they have one. Changes nothing.
pub(super) fn check(dir: &Path, owner: Option<Owner>) -> io::Result<()> {
    let Some(record) = read(dir)? else {
        return Ok(());
    };
    if record.owner.zip(owner).is_some_and(|(a, b)| a != b) {
        return Err(foreign("the log"));
    }
    let metadata = Metadata::of(dir);
    let merged = metadata.numbers("snapshot")?.last().copied().unwrap_or(0);
    let lost = || damaged("the log is damaged: it lacks writes that had been synced");
    if merged < record.merged {
        return Err(lost());
    }
    for (&number, &(length, checksum)) in record.journals.iter().filter(|(n, _)| **n > merged) {
        let journal = read_if_there(&metadata.journal(number))?.unwrap_or_default();
        let sealed = journal.get(..usize::try_from(length).unwrap_or(usize::MAX));
        if sealed.map(crc32fast::hash) != Some(checksum) {
            return Err(lost());
        }
    }
    Ok(())
}

fn read(dir: &Path) -> io::Result<Option<Record>> {
    let sector = read_if_there(&dir.join("seal"))?.unwrap_or_default();
    let Some((length, rest)) = sector.split_first() else {
        return Ok(None);
    };
    let envelope = rest.get(..usize::from(*length)).unwrap_or_default();
    match SEAL.open(envelope).and_then(|(_, body)| SEAL.decode(body)) {
        // A power cut may tear the seal on every board at once, and the logs are no worse for it.
        Err(error) if is_damage(&error) => {
            tracing::warn!(%error, "the log cannot be checked against its seal");
            Ok(None)
        }
        record => record.map(Some),
    }
}

/// When sled opens and finds no journal, it writes its snapshot anew and then deletes it, taking it
/// for the old one. It leaves no journal if it is stopped at a certain point of opening.
pub(super) fn ensure_journal(dir: &Path) -> io::Result<()> {
    let metadata = Metadata::of(dir);
    match metadata.numbers("snapshot")?.last() {
        Some(merged) if metadata.numbers("log")?.last() <= Some(merged) => {
            File::create(metadata.journal(merged.saturating_add(1))).map(drop)
        }
        _ => Ok(()),
    }
}

impl Seal {
    /// Opens the seal of a folder that sled has just opened.
    pub fn open(dir: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false);
        Ok(Self {
            file: options.open(dir.join("seal"))?,
            metadata: Metadata::of(dir),
            record: Record::default(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.len() == 0)
    }

    /// Records what sled has just flushed.
    pub fn renew(&mut self, owner: Option<Owner>) -> io::Result<()> {
        let numbers = self.metadata.numbers("log")?;
        let mut journals = BTreeMap::new();
        for &number in numbers.iter().rev().take(MAX_JOURNALS) {
            let (length, checksum) = self.record.journals.get(&number).copied().unwrap_or((0, 0));
            let mut journal = match File::open(self.metadata.journal(number)) {
                // It has been merged since it was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                journal => journal?,
            };
            let mut added = Vec::new();
            journal.seek(SeekFrom::Start(length))?;
            let length = length + journal.read_to_end(&mut added)? as u64;
            let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
            hasher.update(&added);
            journals.insert(number, (length, hasher.finalize()));
        }
        self.record = Record {
            owner,
            merged: numbers.first().map_or(0, |first| first.saturating_sub(1)),
            journals,
        };
        let envelope = SEAL.wrap(&self.record)?;
        let length = u8::try_from(envelope.len()).map_err(io::Error::other)?;
        let mut sector = [&[length], &envelope[..]].concat();
        sector.resize(SECTOR, 0);
        self.file.write_all_at(&sector, 0)?;
        self.file.sync_data()
    }
}

/// sled's folder of journals and snapshots.
struct Metadata(PathBuf);

impl Metadata {
    fn of(dir: &Path) -> Self {
        Self(dir.join("metadata"))
    }

    fn journal(&self, number: u64) -> PathBuf {
        self.0.join(format!("log_{number:016x}"))
    }

    /// The numbers of the files of one kind, in order.
    fn numbers(&self, kind: &str) -> io::Result<Vec<u64>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut numbers = Vec::new();
        for entry in entries {
            let name = entry?.file_name();
            let parts = name.to_str().and_then(|name| name.split_once('_'));
            let digits = parts.filter(|(stem, _)| *stem == kind);
            numbers.extend(digits.and_then(|(_, digits)| u64::from_str_radix(digits, 16).ok()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }
}
