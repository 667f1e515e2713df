//! What happened in a run, and whether the store's promises allow it.
//!
//! The *history* is the changes that members have applied, by revision. Revisions give the one order
//! in which all calls must seem to have happened, so no search for it is needed: the calls are
//! linearizable if each agrees with the history at its revision, and none has a revision before that
//! of a call which had ended when it began.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{clients::WATCHED, network::now};
use crate::{
    Change, Entry, Error, Event, Fault, Listing, Revision, Store, Write,
    audit::Digest,
    raft::{MemberId, Term},
};

pub type Shared = Arc<Mutex<Ledger>>;
pub type Verdict = Result<(), String>;

#[derive(Default)]
pub struct Ledger {
    /// The highest revision that any client has been told of.
    pub floor: Revision,
    /// Where the latest watch left off.
    pub cursor: Revision,
    pub history: BTreeMap<Revision, Event>,
    pub leaders: BTreeMap<Term, MemberId>,
    /// When each member's latest successful write began.
    pub served: BTreeMap<MemberId, Duration>,
    pub writes: Vec<Attempt>,
    /// Each read's floor when it began, and its answer.
    pub reads: Vec<(Revision, Listing)>,
    /// The events that a watch gave for the revisions after one, up to another.
    pub watches: Vec<(Revision, Revision, Vec<Event>)>,
    digests: BTreeMap<u64, Digest>,
    /// The board whose `leader` LED is lit, and the deadline of its signal.
    lit: Option<(usize, Duration)>,
    /// The latest revision that has been copied from each board.
    copied: BTreeMap<usize, Revision>,
}

pub struct Attempt {
    write: Write,
    began: Duration,
    floor: Revision,
    /// The answer, and the member's revision then. There is none if the client died first.
    pub answer: Option<(Result<Revision, Error>, Revision)>,
}

macro_rules! require {
    ($promise:expr, $($complaint:tt)*) => {
        let is_kept: bool = $promise;
        if !is_kept {
            return Err(format!($($complaint)*));
        }
    };
}

fn key_of(event: &Event) -> &str {
    &event.after.as_ref().or(event.before.as_ref()).unwrap().key
}

impl Ledger {
    pub fn read(&mut self, floor: Revision, listing: Listing) {
        self.floor = self.floor.max(listing.revision);
        self.reads.push((floor, listing));
    }

    pub fn begin_write(&mut self, write: Write) -> usize {
        self.writes.push(Attempt {
            write,
            began: now(),
            floor: self.floor,
            answer: None,
        });
        self.writes.len() - 1
    }

    pub fn end_write(
        &mut self,
        ticket: usize,
        outcome: Result<Revision, Error>,
        seen: Revision,
        member: MemberId,
    ) {
        if let Ok(revision) = outcome {
            self.floor = self.floor.max(revision);
            self.served.insert(member, self.writes[ticket].began);
        }
        self.writes[ticket].answer = Some((outcome, seen));
    }

    /// A list is never older than what a watch has shown, so a watch raises the floor too.
    pub fn watched(&mut self, after: Revision, upto: Revision, events: Vec<Event>) {
        self.floor = self.floor.max(upto);
        self.cursor = upto;
        self.watches.push((after, upto, events));
    }

    /// Checks what must hold at every moment. Called for each running board after each step.
    pub fn inspect(&mut self, board: usize, store: &Store) -> Verdict {
        let member = &store.member;
        let failure = member.failure();
        require!(
            member.fault() != Some(Fault::Other),
            "a member has stopped: {failure:?}"
        );
        if let Some((term, id)) = member.won_term().zip(member.id()) {
            let first = *self.leaders.entry(term).or_insert(id);
            require!(first == id, "{first} and {id} both lead term {term}");
        }
        match (member.leading_until(), self.lit) {
            (Some(_), Some((other, until))) if other != board && now() < until => {
                return Err(format!("boards {other} and {board} both show `leader`"));
            }
            (Some(until), _) => self.lit = Some((board, now() + (until - Instant::now()))),
            (None, _) => {}
        }

        {
            let contacts = member.contacts();
            let accused = contacts
                .roster
                .nodes
                .keys()
                .find(|id| contacts.differs_at(**id).is_some());
            require!(
                accused.is_none(),
                "board {board} says that {accused:?} differs"
            );
        }

        let applied = member.replica.read();
        let copied = self.copied.insert(board, applied.state.revision());
        let start = match applied.history.after(0) {
            Err(Error::Compacted { oldest, .. }) => oldest,
            _ => 0,
        };
        for event in applied
            .history
            .after(start.max(copied.unwrap_or(0)))
            .unwrap()
        {
            let first = self.history.entry(event.revision).or_insert(event.clone());
            let what = match event.revision <= self.floor {
                true => "an acknowledged write is lost",
                false => "members differ",
            };
            require!(first == event, "{what}: {first:?} has become {event:?}");
        }
        if let Some(digest) = applied.digests.latest() {
            let first = *self.digests.entry(digest.index).or_insert(digest);
            let what = match first.revision <= self.floor {
                true => "an acknowledged write is lost",
                false => "members differ",
            };
            require!(first == digest, "{what}: {first:?} has become {digest:?}");
        }
        Ok(())
    }

    /// Checks every call against the history, given a list that was taken after them all.
    pub fn audit(&self, last: &Listing) -> Verdict {
        let revisions = self.history.keys().copied();
        let latest = self.history.len() as u64 + 1;
        require!(revisions.eq(2..=latest), "the history has a gap");
        require!(
            last.revision >= self.floor,
            "an acknowledged write is lost at the end"
        );
        let mut keys: BTreeMap<&str, Versions> = BTreeMap::new();
        for event in self.history.values() {
            let versions = keys.entry(key_of(event)).or_default();
            versions.insert(event.revision, event.after.clone());
        }
        let past = Past(keys);
        for (floor, listing) in self.reads.iter().chain([&(0, last.clone())]) {
            let revision = listing.revision;
            require!(
                revision >= *floor,
                "a read is stale: it gives {revision} after {floor}"
            );
            let expected = past.0.keys().filter_map(|key| past.entry(key, revision));
            require!(
                expected.eq(&listing.entries),
                "a read is wrong: {listing:?}"
            );
        }
        for (after, upto, events) in &self.watches {
            let between = self
                .history
                .range(after + 1..)
                .take_while(|(r, _)| *r <= upto);
            let expected = between.map(|(_, event)| event);
            let expected = expected.filter(|event| key_of(event).starts_with(WATCHED));
            require!(
                after <= upto && expected.eq(events),
                "a watch is not the history from {after} to {upto}: {events:?}"
            );
        }
        self.writes.iter().try_for_each(|it| it.audit(&past))
    }
}

type Versions = BTreeMap<Revision, Option<Arc<Entry>>>;

/// The history, by key.
struct Past<'a>(BTreeMap<&'a str, Versions>);

impl Past<'_> {
    fn entry(&self, key: &str, at: Revision) -> Option<&Arc<Entry>> {
        self.0.get(key)?.range(..=at).next_back()?.1.as_ref()
    }

    fn fence_holds(&self, write: &Write, at: Revision) -> bool {
        write.fence.as_ref().is_none_or(|fence| {
            let lease = self.entry(&fence.key, at).and_then(|e| e.lease.as_ref());
            lease.is_some_and(|lease| lease.epoch == fence.epoch && !lease.has_expired())
        })
    }

    fn is_as_expected(&self, write: &Write, at: Revision) -> bool {
        self.entry(&write.key, at).map(|entry| entry.revision) == write.expect
    }

    /// The revisions at which a write's value was set. An expiry keeps the value, and is not one.
    fn effects(&self, write: &Write) -> Vec<Revision> {
        let (Change::Put(value) | Change::Claim(value, _)) = &write.change else {
            return Vec::new();
        };
        let entries = self
            .0
            .get(&*write.key)
            .into_iter()
            .flat_map(Versions::values);
        let entries = entries.flatten().filter(|entry| entry.value == value);
        let set = entries.filter(|e| e.lease.as_ref().is_none_or(|lease| !lease.has_expired()));
        set.map(|entry| entry.revision).collect()
    }
}

impl Attempt {
    fn audit(&self, past: &Past<'_>) -> Verdict {
        let Self { write, floor, .. } = self;
        let mut effects = past.effects(write);
        match &self.answer {
            Some((Ok(revision), _)) => {
                let version = past.0.get(&*write.key).and_then(|it| it.get(revision));
                if write.change == Change::Delete && version == Some(&None) {
                    effects.push(*revision);
                }
                require!(
                    effects == [*revision],
                    "an acknowledged write is lost: {write:?}"
                );
            }
            None | Some((Err(Error::UnknownFate(_)), _)) => {}
            Some((Err(error), seen)) => {
                require!(effects.is_empty(), "{write:?} was made, after: {error}");
                let mut moments = *floor..=*seen;
                let is_fair = match error {
                    Error::Conflict { .. } => moments.any(|at| !past.is_as_expected(write, at)),
                    Error::Fenced { .. } => moments.any(|at| !past.fence_holds(write, at)),
                    _ => true,
                };
                require!(is_fair, "{write:?} was refused for no reason: {error}");
            }
        }
        require!(effects.len() <= 1, "{write:?} was made at {effects:?}");
        for at in effects.iter().map(|revision| revision - 1) {
            require!(at >= *floor, "{write:?} was made before it began");
            require!(
                past.is_as_expected(write, at),
                "{write:?} has missed a conflict"
            );
            require!(
                past.fence_holds(write, at),
                "a write has passed a stale fence: {write:?}"
            );
        }
        Ok(())
    }
}
