//! The Raft log and the vote. They are read from memory, and written through to the disk by `writer`.
//!
//! The log is short, since it is compacted after each snapshot, and its values are shared with the
//! state. So keeping it in memory costs little, and no read ever waits behind a sync.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    io,
    ops::{Range, RangeBounds},
    sync::Arc,
};

use openraft::{
    EntryPayload, LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{
    LogEntry, LogId, Term, Types, Vote,
    writer::{self, Job},
};
use crate::{
    config::APPEND_BYTES,
    disk::{Disk, Gauge, Item, Owner},
};

#[derive(Default)]
pub(crate) struct Contents {
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
    pub entries: BTreeMap<u64, LogEntry>,
}

impl Contents {
    pub fn last_id(&self) -> Option<LogId> {
        let last = self.entries.last_key_value();
        last.map(|(_, entry)| entry.log_id).or(self.purged)
    }

    pub fn is_empty(&self) -> bool {
        self.vote.is_none() && self.last_id().is_none()
    }

    /// Whether it leaves no gap after a snapshot that ends at `reach`.
    pub fn follows(&self, reach: Option<LogId>) -> bool {
        let after = |id: Option<LogId>| id.map_or(0, |id| id.index.saturating_add(1));
        let first = self.entries.keys().next().copied();
        first.unwrap_or(after(self.purged)) <= after(reach)
    }
}

#[derive(Clone)]
pub(crate) struct Log {
    contents: Arc<Mutex<Contents>>,
    disk: mpsc::UnboundedSender<Job>,
}

impl Log {
    /// Opens the log, or makes one. `check` is shown what is there before anything is written.
    pub fn open(
        disk: &dyn Disk,
        owner: Option<Owner>,
        gauge: Arc<Gauge>,
        check: impl Fn(Option<&Contents>) -> io::Result<()>,
    ) -> io::Result<Self> {
        if !disk.has(Item::Log)? {
            check(None)?;
        }
        let table = disk.open_table(owner)?;
        let contents = writer::read(&*table)?;
        check(contents.as_ref())?;
        Ok(Self {
            contents: Arc::new(Mutex::new(contents.unwrap_or_default())),
            disk: writer::start(table, owner, gauge)?,
        })
    }

    /// An empty log that takes nothing.
    pub fn closed() -> Self {
        Self {
            contents: Arc::default(),
            disk: mpsc::unbounded_channel().0,
        }
    }

    pub fn own(&self, owner: Owner) -> io::Result<()> {
        self.send(Job::Own(owner))
    }

    /// The latest vote. It shows here before any other member can hear of it.
    pub fn vote(&self) -> Option<Vote> {
        self.contents.lock().vote
    }

    pub fn last_id(&self) -> Option<LogId> {
        self.contents.lock().last_id()
    }

    /// The last entry's term and index. Of two logs, that with the greater is the more recent.
    pub fn position(&self) -> (Term, u64) {
        self.last_id()
            .map_or((0, 0), |id| (id.leader_id.term, id.index))
    }

    pub fn entries(&self) -> Vec<LogEntry> {
        self.contents.lock().entries.values().cloned().collect()
    }

    /// Waits until the files are closed.
    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        if self.send(Job::Close(done)).is_ok() {
            // The thread answers by dropping its end.
            closed.await.ok();
        }
    }

    fn send(&self, job: Job) -> io::Result<()> {
        self.disk.send(job).map_err(|_| closed())
    }

    pub async fn sync(&self) -> io::Result<()> {
        let (report, synced) = oneshot::channel();
        self.send(Job::Sync(Box::new(|result| drop(report.send(result)))))?;
        synced.await.map_err(|_| closed())?
    }
}

fn closed() -> io::Error {
    io::Error::other("the log is closed")
}

/// The indexes that a run of entries takes up.
fn span(entries: &BTreeMap<u64, LogEntry>) -> Range<u64> {
    let ends = entries.first_key_value().zip(entries.last_key_value());
    ends.map_or(0..0, |((first, _), (last, _))| *first..last + 1)
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<LogEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let contents = self.contents.lock();
        let from = (range.start_bound().cloned(), std::ops::Bound::Unbounded);
        let wanted = contents
            .entries
            .range(from)
            .take_while(|(index, _)| range.contains(index));
        Ok(wanted.map(|(_, entry)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<LogEntry>> {
        let mut bytes = 0;
        let entries = self.try_get_log_entries(start..end).await?.into_iter();
        let fitting = entries.take_while(|entry| {
            let room = bytes < APPEND_BYTES;
            if let EntryPayload::Normal(proposal) = &entry.payload {
                bytes += proposal.command.size();
            }
            room
        });
        Ok(fitting.collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.lock();
        Ok(LogState {
            last_purged_log_id: contents.purged,
            last_log_id: contents.last_id(),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.contents.lock().vote = Some(*vote);
        self.send(Job::SetVote(*vote))?;
        self.sync().await
    }

    /// This rides on the next sync. It only lets a member that restarts alone show recent state.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.contents.lock().committed = committed;
        self.send(Job::SetCommitted(committed))
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.contents.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = LogEntry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        let indexed = entries
            .iter()
            .map(|entry| (entry.log_id.index, entry.clone()));
        self.contents.lock().entries.extend(indexed);
        self.send(Job::Append(entries))?;
        self.send(Job::Sync(Box::new(|result| flushed.io_completed(result))))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first_removed = last.map_or(0, |id| id.index + 1);
        let removed = self.contents.lock().entries.split_off(&first_removed);
        self.send(Job::Remove(span(&removed)))?;
        // A snapshot may be installed next. Beside it, these entries would make no valid log.
        self.sync().await
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        let mut contents = self.contents.lock();
        let kept = contents.entries.split_off(&(upto.index + 1));
        let removed = std::mem::replace(&mut contents.entries, kept);
        contents.purged = Some(upto);
        self.send(Job::Purge(upto, span(&removed)))
    }
}
