//! The thread that owns the table which holds the log and the vote.
//!
//! It takes every change that is waiting, makes them in order, and syncs once. So concurrent writes
//! share a sync, and the slower the card, the larger the batch.
//!
//! | key | value, in postcard |
//! |---|---|
//! | `format` | [`FORMAT_VERSION`] |
//! | `vote` | the latest vote |
//! | `committed` | an entry known to be committed |
//! | `purged` | the last entry that compaction removed |
//! | `log/` and the index as 8 big-endian bytes | an entry |

use std::{io, ops::Range, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{mpsc, oneshot};

use super::{LogEntry, LogId, Vote, log::Contents};
use crate::{
    FORMAT_VERSION,
    disk::{Gauge, Owner, Table, check_format, damaged},
    flaw::Flaw,
    host,
};

const ENTRY_PREFIX: &[u8] = b"log/";

type Report = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(super) enum Job {
    Append(Vec<LogEntry>),
    Remove(Range<u64>),
    SetVote(Vote),
    SetCommitted(Option<LogId>),
    /// Records the new start of the log, and removes the entries before it.
    Purge(LogId, Range<u64>),
    /// Says whose log this is, once a blank member has a seat.
    Own(Owner),
    /// Reports once all earlier jobs are on disk.
    Sync(Report),
    Close(oneshot::Sender<()>),
}

/// Reads the log that a table holds. It has none if it has never been flushed.
pub(super) fn read(table: &dyn Table) -> io::Result<Option<Contents>> {
    let Some(format) = get(table, "format")? else {
        return Ok(None);
    };
    check_format("the log", format, FORMAT_VERSION)?;
    let mut contents = Contents {
        vote: get(table, "vote")?,
        committed: get(table, "committed")?.flatten(),
        purged: get(table, "purged")?,
        entries: Default::default(),
    };
    for value in table.scan(ENTRY_PREFIX)? {
        let entry: LogEntry = decode(&value)?;
        let index = entry.log_id.index;
        if let Some(last) = contents.last_id()
            && last.index.checked_add(1) != Some(index)
        {
            return Err(damaged(format!(
                "the log jumps from entry {} to {index}",
                last.index
            )));
        }
        contents.entries.insert(index, entry);
    }
    Ok(Some(contents))
}

/// Starts the thread. The next sync brings the table to the present format, in which the entries
/// of earlier ones are valid as they stand.
pub(super) fn start(
    mut table: Box<dyn Table>,
    owner: Option<Owner>,
    gauge: Arc<Gauge>,
) -> io::Result<mpsc::UnboundedSender<Job>> {
    set(&mut *table, b"format", &FORMAT_VERSION)?;
    // Raft bounds this queue: it sends no more entries than writers and leaders have waiting.
    let (jobs, inbox) = mpsc::unbounded_channel();
    host::in_background("raft-log", work(table, owner, gauge, inbox))?;
    Ok(jobs)
}

async fn work(
    mut table: Box<dyn Table>,
    mut owner: Option<Owner>,
    gauge: Arc<Gauge>,
    mut inbox: mpsc::UnboundedReceiver<Job>,
) {
    // After one failure nothing later can be trusted to be on disk, so every later sync fails too.
    let mut health: io::Result<()> = Ok(());
    let (mut batch, mut closing) = (Vec::new(), None);
    while closing.is_none() && inbox.recv_many(&mut batch, usize::MAX).await > 0 {
        let (mut waiting, mut must_sync) = (Vec::new(), false);
        for job in batch.drain(..) {
            must_sync |= matches!(job, Job::Sync(_));
            match job {
                Job::Sync(report) if Flaw::AcknowledgeBeforeSync.is_planted() => report(Ok(())),
                Job::Sync(report) => waiting.push(report),
                Job::Own(member) => owner = Some(member),
                Job::Close(done) => closing = Some(done),
                change => health = health.and_then(|()| make(&mut *table, change)),
            }
        }
        if must_sync && health.is_ok() {
            health = gauge.time(table.flush(owner)).await;
        }
        if let Err(error) = &health {
            gauge.note(error);
        }
        let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
        for report in waiting {
            report(health.as_ref().map_err(copy).copied());
        }
    }
    drop(table);
    drop(closing);
}

fn make(table: &mut dyn Table, change: Job) -> io::Result<()> {
    match change {
        Job::Append(entries) => entries
            .iter()
            .try_for_each(|entry| set(table, &entry_key(entry.log_id.index), entry)),
        Job::Remove(mut range) => range.try_for_each(|index| table.remove(&entry_key(index))),
        Job::SetVote(vote) => set(table, b"vote", &vote),
        Job::SetCommitted(id) => set(table, b"committed", &id),
        Job::Purge(id, range) => {
            set(table, b"purged", &id)?;
            make(table, Job::Remove(range))
        }
        Job::Own(_) | Job::Sync(_) | Job::Close(_) => Ok(()),
    }
}

fn entry_key(index: u64) -> Vec<u8> {
    [ENTRY_PREFIX, &index.to_be_bytes()].concat()
}

fn get<T: DeserializeOwned>(table: &dyn Table, key: &str) -> io::Result<Option<T>> {
    let value = table.get(key.as_bytes())?;
    value.map(|bytes| decode(&bytes)).transpose()
}

fn set(table: &mut dyn Table, key: &[u8], value: &impl Serialize) -> io::Result<()> {
    table.insert(key, postcard::to_stdvec(value).map_err(io::Error::other)?)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|error| damaged(format!("the log is damaged: {error}")))
}
