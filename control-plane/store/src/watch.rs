//! Following changes as they happen.
//!
//! The member keeps one bounded history of recent changes, and a watcher is only a cursor into it.
//! So a slow watcher holds no memory and stalls nobody: it falls off the end and must list again.

use std::{collections::VecDeque, sync::Arc};

use crate::{Error, Event, Revision, config::HISTORY_BYTES, flaw::Flaw, member::Member};

/// The most events that one call of [`Watch::next`] returns.
const BATCH: usize = 256;

/// The latest changes, one for each revision.
pub(crate) struct History {
    events: VecDeque<Event>,
    /// The revision just before the first event.
    start: Revision,
    max_events: usize,
    bytes: usize,
}

impl History {
    pub fn new(max_events: usize, start: Revision) -> Self {
        Self {
            events: VecDeque::new(),
            start,
            max_events,
            bytes: 0,
        }
    }

    pub fn restart(&mut self, start: Revision) {
        *self = Self::new(self.max_events, start);
    }

    pub fn extend(&mut self, events: Vec<Event>) {
        // Only a replaced value is kept alive by the history alone.
        let size = |event: &Event| event.before.as_ref().map_or(0, |entry| entry.value.len());
        self.bytes += events.iter().map(size).sum::<usize>();
        self.events.extend(events);
        while (self.events.len() > self.max_events || self.bytes > HISTORY_BYTES)
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= size(&oldest);
            self.start = oldest.revision;
        }
    }

    pub fn after(&self, asked: Revision) -> Result<impl Iterator<Item = &Event>, Error> {
        if asked < self.start {
            return Err(Error::Compacted {
                asked,
                oldest: self.start,
            });
        }
        let seen = self.events.partition_point(|event| event.revision <= asked);
        Ok(self.events.range(seen..))
    }
}

/// The changes under one prefix, in order and without gaps.
pub struct Watch {
    member: Arc<Member>,
    prefix: String,
    progress: Revision,
}

impl Watch {
    pub(crate) fn new(member: Arc<Member>, prefix: &str, after: Revision) -> Result<Self, Error> {
        member.check_quorum()?;
        member.replica.read().history.after(after).map(drop)?;
        Ok(Self {
            member,
            prefix: prefix.into(),
            progress: after,
        })
    }

    /// Waits for at least one change. Nothing is lost if the wait is cancelled.
    ///
    /// Fails once the watcher has fallen out of the history, or the member has lost its quorum and
    /// so can no longer tell silence from calm.
    pub async fn next(&mut self) -> Result<Vec<Event>, Error> {
        let member = self.member.clone();
        let mut position = member.replica.position();
        loop {
            let events = self.advance()?;
            if !events.is_empty() {
                return Ok(events);
            }
            tokio::select! {
                _ = position.changed() => {}
                error = member.quorum_lost() => return Err(error),
            }
        }
    }

    /// Every change up to this revision has been returned.
    pub fn progress(&self) -> Revision {
        self.progress
    }

    fn advance(&mut self) -> Result<Vec<Event>, Error> {
        let applied = self.member.replica.read();
        let mut events = Vec::new();
        for event in applied.history.after(self.progress)? {
            if events.len() == BATCH {
                break;
            }
            self.progress = event.revision;
            if Flaw::DropWatchEvent.is_planted() && event.revision == 50 {
                continue;
            }
            let entry = event.after.as_ref().or(event.before.as_ref());
            if entry.is_some_and(|entry| entry.key.starts_with(&self.prefix)) {
                events.push(event.clone());
            }
        }
        Ok(events)
    }
}
