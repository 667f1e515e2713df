//! What this member has heard from the others, and what follows from it.
//!
//! Members ping each other outside Raft, so an answer never waits behind a disk. When a ping goes
//! unanswered, the pinger asks the other board's *kernel*, which answers however busy the daemon
//! is. That tells a dead board from a slow one: a dead leader is replaced at once, and a slow one
//! is given time. Everything here is a pure function of the answers and the moment.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    NoQuorum, QUORUM_TIMEOUT, Revision, Timers,
    audit::Digest,
    raft::{MemberId, Term},
    roster::Roster,
};

/// The longest that a member which has found a majority waits for word of the others.
const ROLL_CALL: Duration = Duration::from_secs(2);

/// What a member says of itself in answer to a ping.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Pong {
    pub term: Term,
    /// The winner of that term's election, if it knows one.
    pub follows: Option<MemberId>,
    /// Whether it is that winner, and hears a majority.
    pub leading: bool,
    /// Whether it is in touch with a leader, or is one.
    pub led: bool,
    /// The index of the last log entry that it has applied.
    pub applied: u64,
    /// Whether it takes requests.
    pub serving: bool,
    /// Whether the cluster has been working at any time since it started.
    pub warm: bool,
    /// Its board's own idea of the time, as the time since 1970.
    pub clock: Duration,
    /// The latest time in its log, carried forward, in the same terms.
    pub logged_time: Duration,
    /// The term and index of the last entry in its log.
    pub logged: (Term, u64),
    pub digest: Option<Digest>,
    /// How long its disk takes to sync.
    pub sync_time: Duration,
}

#[derive(Clone, Copy)]
struct Answer {
    pong: Pong,
    asked: Instant,
    heard: Instant,
}

struct Contact {
    /// When it came onto this member's roster.
    since: Instant,
    answer: Option<Answer>,
    /// When its kernel last failed to answer, or said that no daemon listens, since that answer.
    dead: Option<Instant>,
    /// The revision at which its state was last compared with this member's, if they differed.
    differs_at: Option<Revision>,
}

pub(crate) struct Contacts {
    own: MemberId,
    timers: Timers,
    pub roster: Arc<Roster>,
    /// Everyone on the roster but this member.
    members: BTreeMap<MemberId, Contact>,
    /// When this member last found a majority, after having none, until it has tried the rest.
    gathered: Option<Instant>,
}

impl Answer {
    /// A time that came in this answer, carried forward.
    fn carry(&self, time: Duration, now: Instant) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(time.checked_add(now - self.heard)?)
    }
}

impl Contacts {
    pub fn new(own: MemberId, roster: Roster, timers: Timers, now: Instant) -> Self {
        let mut contacts = Self {
            own,
            timers,
            roster: Arc::default(),
            members: BTreeMap::new(),
            gathered: None,
        };
        contacts.follow(roster, now);
        contacts
    }

    /// Takes up a new roster, and forgets those who are not on it.
    pub fn follow(&mut self, roster: Roster, now: Instant) {
        self.members.retain(|id, _| roster.nodes.contains_key(id));
        for id in roster.nodes.keys().filter(|id| **id != self.own) {
            self.members.entry(*id).or_insert(Contact {
                since: now,
                answer: None,
                dead: None,
                differs_at: None,
            });
        }
        self.roster = Arc::new(roster);
    }

    /// Records the answer to a ping that was sent at `asked`.
    pub fn heard(&mut self, id: MemberId, pong: Pong, asked: Instant, heard: Instant) {
        let had_majority = self.has_majority(heard);
        if let Some(contact) = self.members.get_mut(&id) {
            contact.answer = Some(Answer { pong, asked, heard });
            contact.dead = None;
        }
        if !had_majority && self.has_majority(heard) {
            self.gathered = Some(heard);
        }
        self.end_roll_call();
    }

    /// Records what came of comparing a member's state with this one's.
    pub fn compared(&mut self, id: MemberId, differs_at: Option<Revision>) {
        if let Some(contact) = self.members.get_mut(&id) {
            contact.differs_at = differs_at;
        }
    }

    pub fn differs_at(&self, id: MemberId) -> Option<Revision> {
        self.members.get(&id)?.differs_at
    }

    /// Whether every other member has been tried since this one found a majority.
    ///
    /// While they had none, one of the others may have been recovered. Two that come back together
    /// must hear that from it before they elect a leader of their own.
    pub fn has_called_the_roll(&self, now: Instant) -> bool {
        self.gathered.is_none_or(|since| now - since >= ROLL_CALL)
    }

    fn end_roll_call(&mut self) {
        let was_tried = |contact: &Contact, since| {
            let heard = contact.answer.map(|answer| answer.heard);
            heard.max(contact.dead) >= Some(since)
        };
        let members = &self.members;
        self.gathered
            .take_if(|since| members.values().all(|contact| was_tried(contact, *since)));
    }

    /// Records that a member's kernel did not accept a connection. Only its next answer undoes
    /// this: a daemon that has started again has forgotten that it led.
    pub fn found_dead(&mut self, id: MemberId, asked: Instant) {
        if let Some(contact) = self.members.get_mut(&id) {
            contact.dead = Some(asked);
        }
        self.end_roll_call();
    }

    pub fn name(&self, id: MemberId) -> Option<String> {
        Some(self.roster.nodes.get(&id)?.name.clone())
    }

    /// Whether a member has answered of late. This one always has.
    pub fn is_reachable(&self, id: MemberId, now: Instant) -> bool {
        id == self.own || self.pong(id, now).is_some()
    }

    /// Whether it has, and nothing since suggests that it is gone.
    pub fn is_in_touch(&self, id: MemberId, now: Instant) -> bool {
        self.is_reachable(id, now)
            && self
                .members
                .get(&id)
                .is_none_or(|contact| contact.dead.is_none())
    }

    /// The latest answer of another member that is reachable.
    pub fn pong(&self, id: MemberId, now: Instant) -> Option<Pong> {
        let contact = self.members.get(&id).filter(|c| self.reachable(c, now))?;
        Some(contact.answer?.pong)
    }

    /// The latest answer of another member, however old.
    pub fn last_pong(&self, id: MemberId) -> Option<Pong> {
        Some(self.members.get(&id)?.answer?.pong)
    }

    pub fn silent_for(&self, id: MemberId, now: Instant) -> Duration {
        let contact = self.members.get(&id);
        contact.map_or(Duration::ZERO, |contact| self.silence(contact, now))
    }

    pub fn has_majority(&self, now: Instant) -> bool {
        self.roster.is_quorum(|id| self.is_reachable(id, now))
    }

    /// Who is missing, if too many of some set of voters have been silent for too long.
    pub fn no_quorum(&self, now: Instant) -> Option<NoQuorum> {
        self.roster.voters.iter().find_map(|voters| {
            let unreachable = voters.iter().filter(|id| !self.is_reachable(**id, now));
            let silent =
                unreachable.filter_map(|id| Some((self.name(*id)?, self.silent_for(*id, now))));
            NoQuorum::among(voters.len(), silent.collect())
        })
    }

    /// Whether the named member's board, or its daemon, is known to be dead.
    pub fn is_dead(&self, name: &str, now: Instant) -> bool {
        let contact = self
            .roster
            .find(name)
            .and_then(|(id, _)| self.members.get(&id));
        contact.is_some_and(|contact| self.known_dead(contact, now))
    }

    /// The other member that leads in `term` or a later one, unless it has been silent too long.
    pub fn live_leader(&self, term: Term, now: Instant) -> Option<(MemberId, Term)> {
        let trusted = self.members.iter().filter(|(_, contact)| {
            self.silence(contact, now) < self.timers.election_if_alive
                && !self.known_dead(contact, now)
        });
        trusted
            .filter_map(|(id, contact)| Some((*id, contact.answer?.pong)))
            .filter(|(_, pong)| pong.leading && pong.term >= term)
            .map(|(id, pong)| (id, pong.term))
            .max_by_key(|(_, term)| *term)
    }

    /// Whether a reachable member has what this one lacks: later entries, or a leader.
    pub fn has_overtaken(&self, applied: u64, led: bool, now: Instant) -> bool {
        self.recent(now)
            .any(|Answer { pong, .. }| pong.applied > applied || (pong.led && !led))
    }

    /// Whether any member has moved on from `term`.
    pub fn outdated(&self, term: Term) -> bool {
        self.answers().any(|answer| answer.pong.term > term)
    }

    /// The latest moment at which a majority is known to have followed this member in `term`.
    /// It is when a ping was *sent*, since an answer may be old by the time that it arrives.
    pub fn confirmed_at(&self, term: Term, now: Instant) -> Option<Instant> {
        let follows = |a: &Answer| a.pong.term == term && a.pong.follows == Some(self.own);
        self.roster.agreed(|id| match self.members.get(&id) {
            Some(contact) => contact.answer.filter(follows).map(|answer| answer.asked),
            None => Some(now),
        })
    }

    /// A reachable member's clock, given this one's.
    pub fn clock(&self, id: MemberId, own: SystemTime, now: Instant) -> Option<SystemTime> {
        let Some(contact) = self.members.get(&id) else {
            return Some(own);
        };
        let answer = contact.answer.filter(|_| self.reachable(contact, now))?;
        answer.carry(answer.pong.clock, now)
    }

    /// Cluster time, given this member's clock and the time in its log.
    ///
    /// It is the latest time that the clocks of a majority of all voters have reached: their lower
    /// median, if all answer. So no minority can move it on, whoever is off. Nor can any clock hold
    /// it back, since it is never before the latest time in a log. That comes from the others too,
    /// as a member that has just replayed its log does not know how long ago the last write was.
    pub fn time(&self, own: SystemTime, logged: SystemTime, now: Instant) -> SystemTime {
        let agreed = self.roster.agreed(|id| self.clock(id, own, now));
        let theirs = self
            .answers()
            .filter_map(|a| a.carry(a.pong.logged_time, now));
        theirs.chain(agreed).fold(logged, SystemTime::max)
    }

    fn answers(&self) -> impl Iterator<Item = Answer> {
        self.members.values().filter_map(|contact| contact.answer)
    }

    fn recent(&self, now: Instant) -> impl Iterator<Item = Answer> {
        let reachable = self
            .members
            .values()
            .filter(move |c| self.reachable(c, now));
        reachable.filter_map(|contact| contact.answer)
    }

    fn reachable(&self, contact: &Contact, now: Instant) -> bool {
        contact.answer.is_some() && self.silence(contact, now) < QUORUM_TIMEOUT
    }

    fn known_dead(&self, contact: &Contact, now: Instant) -> bool {
        contact.dead.is_some() && self.silence(contact, now) >= self.timers.election_if_dead
    }

    fn silence(&self, contact: &Contact, now: Instant) -> Duration {
        now - contact.answer.map_or(contact.since, |answer| answer.heard)
    }
}

#[cfg(test)]
mod tests;
