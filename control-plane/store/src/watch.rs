//! Following changes as they happen.
//!
//! The member keeps one bounded history of recent changes, and a watcher is only a cursor into it.
//! So a slow watcher holds no memory and stalls nobody: it falls off the end and must list again.
//! A watcher sleeps through the changes that are not under its prefix, however many they are.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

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
    bells: Mutex<Vec<Arc<Bell>>>,
}

/// How the history calls one watcher.
struct Bell {
    prefix: String,
    /// The revision up to which nothing is owed to the watcher, if something after it may be.
    owed_after: Mutex<Option<Revision>>,
    rung: Notify,
}

impl Bell {
    fn is_for(&self, event: &Event) -> bool {
        let entry = event.after.as_ref().or(event.before.as_ref());
        entry.is_some_and(|entry| entry.key.starts_with(&self.prefix))
    }

    fn ring(&self, after: Revision) {
        self.owed_after.lock().get_or_insert(after);
        self.rung.notify_one();
    }
}

fn is_heard(bell: &Arc<Bell>) -> bool {
    Arc::strong_count(bell) > 1
}

impl History {
    pub fn new(max_events: usize, start: Revision) -> Self {
        Self {
            events: VecDeque::new(),
            start,
            max_events,
            bytes: 0,
            bells: Mutex::default(),
        }
    }

    pub fn restart(&mut self, start: Revision) {
        let end = self.end();
        self.bells.get_mut().iter().for_each(|bell| bell.ring(end));
        (self.events, self.start, self.bytes) = (VecDeque::new(), start, 0);
    }

    /// The latest revision that it knows of.
    fn end(&self) -> Revision {
        self.events.back().map_or(self.start, |last| last.revision)
    }

    pub fn extend(&mut self, events: Vec<Event>) {
        let end = self.end();
        let bells = self.bells.get_mut();
        bells.retain(is_heard);
        for bell in bells {
            if events.iter().any(|event| bell.is_for(event)) {
                bell.ring(end);
            }
        }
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
    bell: Arc<Bell>,
    progress: Revision,
}

impl Watch {
    pub(crate) fn new(member: Arc<Member>, prefix: &str, after: Revision) -> Result<Self, Error> {
        member.check_quorum()?;
        let bell = Arc::new(Bell {
            prefix: prefix.into(),
            owed_after: Mutex::new(Some(after)),
            rung: Notify::new(),
        });
        {
            let history = &member.replica.read().history;
            history.after(after).map(drop)?;
            let mut bells = history.bells.lock();
            bells.retain(is_heard);
            bells.push(bell.clone());
        }
        Ok(Self {
            member,
            bell,
            progress: after,
        })
    }

    /// Waits for at least one change. Nothing is lost if the wait is cancelled.
    ///
    /// Fails once the watcher has fallen out of the history, or the member has lost its quorum and
    /// so can no longer tell silence from calm.
    pub async fn next(&mut self) -> Result<Vec<Event>, Error> {
        loop {
            let events = self.advance()?;
            if !events.is_empty() {
                return Ok(events);
            }
            tokio::select! {
                () = self.bell.rung.notified() => {}
                error = self.member.quorum_lost() => return Err(error),
            }
        }
    }

    /// Every change up to this revision has been returned.
    pub fn progress(&self) -> Revision {
        self.progress_in(&self.member.replica.read().history)
    }

    fn progress_in(&self, history: &History) -> Revision {
        let owed_after = *self.bell.owed_after.lock();
        self.progress.max(owed_after.unwrap_or(history.end()))
    }

    fn advance(&mut self) -> Result<Vec<Event>, Error> {
        let history = &self.member.replica.read().history;
        self.progress = self.progress_in(history);
        let mut events = Vec::new();
        for event in history.after(self.progress)? {
            if events.len() == BATCH {
                break;
            }
            self.progress = event.revision;
            if Flaw::DropWatchEvent.is_planted() && event.revision == 50 {
                continue;
            }
            if self.bell.is_for(event) {
                events.push(event.clone());
            }
        }
        *self.bell.owed_after.lock() = (self.progress < history.end()).then_some(self.progress);
        Ok(events)
    }
}
