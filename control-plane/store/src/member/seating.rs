//! A member's place in the cluster: none while it is blank, then a seat, until it is removed.

use std::net::SocketAddr;

use openraft::async_runtime::WatchReceiver;
use parking_lot::{MappedMutexGuard, MutexGuard};
use tokio::time::Instant;

use super::Member;
use crate::{
    Config,
    contacts::{Contacts, Pong},
    identity::{Identity, Seat},
    joining,
    raft::{MemberId, Raft},
    roster::{Holder, Node, Roster},
};

/// A member this many entries behind the leader, or fewer, can vote or lead without a long wait.
const CAUGHT_UP_WITHIN: u64 = 256;

pub(super) struct Seated {
    seat: Seat,
    raft: Raft,
}

/// A blank member's contacts: those in its configuration.
pub(super) fn configured(config: &Config) -> Contacts {
    let nodes = config
        .members
        .iter()
        .map(|peer| Node::new(peer, Holder::Unmarked));
    let roster = Roster::of_founders(nodes);
    let own = roster.find(&config.name).map_or(0, |(id, _)| id);
    Contacts::new(own, roster, config.timers, Instant::now())
}

impl Member {
    pub fn sit(&self, seat: Seat, raft: Raft) {
        let mut contacts = self.contacts.lock();
        contacts.0 = Contacts::new(
            seat.id,
            seat.roster.clone(),
            self.config.timers,
            Instant::now(),
        );
        self.seated.get_or_init(|| Seated { seat, raft });
        self.news.notify_one();
    }

    pub fn seat(&self) -> Option<&Seat> {
        self.seated.get().map(|seated| &seated.seat)
    }

    pub fn id(&self) -> Option<MemberId> {
        self.seat().map(|seat| seat.id)
    }

    pub fn raft(&self) -> Option<&Raft> {
        self.seated.get().map(|seated| &seated.raft)
    }

    /// This member's seat, with the latest roster that it knows to be committed.
    pub fn committed_seat(&self) -> Option<Seat> {
        let mut seat = self.identity.lock().seat.clone()?;
        let applied = Roster::logged(&self.replica.read().meta.last_membership);
        if let Some(later) = applied.filter(|roster| roster.index > seat.roster.index) {
            seat.roster = later;
        }
        Some(seat)
    }

    /// The contacts, on the latest roster in the log. As in Raft, that counts even uncommitted.
    pub fn contacts(&self) -> MappedMutexGuard<'_, Contacts> {
        MutexGuard::map(self.contacts.lock(), |(contacts, followed)| {
            if let Some(Seated { seat, raft }) = self.seated.get() {
                let latest = raft
                    .server_metrics()
                    .borrow_watched()
                    .membership_config
                    .clone();
                if std::mem::replace(followed, *latest.log_id()) != *followed {
                    // A newcomer replays rosters from before its time.
                    let roster = Roster::logged(&latest).filter(|it| it.index >= seat.roster.index);
                    let roster = roster.unwrap_or_else(|| seat.roster.clone());
                    report(&contacts.roster, &roster);
                    contacts.follow(roster, Instant::now());
                }
            }
            contacts
        })
    }

    /// Where a member that is in touch listens.
    pub fn address_of(&self, id: MemberId) -> Option<SocketAddr> {
        if Some(id) == self.id() {
            return Some(self.peers.own.address);
        }
        let name = self.contacts().name(id)?;
        self.peers.whereabouts(&name).lock().found
    }

    /// Whether another member is in touch, and has applied its own arrival and nearly all else.
    pub fn has_caught_up(&self, id: MemberId) -> bool {
        let (applied, now) = (self.applied_index(), Instant::now());
        let contacts = self.contacts();
        let mut needed = applied.saturating_sub(CAUGHT_UP_WITHIN);
        if !contacts.roster.is_voter(id) {
            needed = needed.max(contacts.roster.index);
        }
        let pong = contacts.pong(id, now);
        contacts.is_in_touch(id, now) && pong.is_some_and(|pong| pong.applied >= needed)
    }

    /// Notes that a member has answered this blank one.
    pub fn heard_from_outside(&self, name: &str, serving: bool) {
        let (mut contacts, now) = (self.contacts(), Instant::now());
        let listed = contacts.roster.find(name).map(|(id, _)| id);
        if let Some(id) = listed.filter(|_| self.seat().is_none()) {
            let pong = Pong {
                serving,
                ..Pong::default()
            };
            contacts.heard(id, pong, now, now);
        }
    }

    pub fn wait_outside(&self, reason: Option<String>) {
        let mut waiting = self.waiting.lock();
        if *waiting != reason
            && let Some(reason) = &reason
        {
            tracing::info!(reason, "waiting to be taken in");
        }
        *waiting = reason;
    }

    /// Takes this member out for good, on the word of one that has applied its removal.
    pub fn dismiss(&self, informant: &str) {
        let reason = self.removal.get_or_init(|| {
            format!(
                "{informant} says that {} (Raft id {}) has been removed from the cluster, or \
                 replaced by another board of that name; to bring it back, empty {} and join it again",
                self.config.name,
                self.id().unwrap_or_default(),
                self.config.dir.display(),
            )
        });
        tracing::error!("{reason}");
        self.publish();
    }

    /// Takes this member out for good, since another cluster has taken the place of its own. That is
    /// written down, so that it forms no majority with other former members after a restart either.
    pub async fn fence_off(&self, informant: &str) {
        let identity = {
            let mut identity = self.identity.lock();
            identity.fenced_by.get_or_insert_with(|| informant.into());
            Identity::clone(&identity)
        };
        self.mind_the_fence();
        if let Err(error) = joining::record(self, identity).await {
            self.stop(error.to_string());
        }
    }

    pub fn is_fenced(&self) -> bool {
        self.identity.lock().fenced_by.is_some()
    }

    /// Ends this member's part, if it has been fenced off.
    pub fn mind_the_fence(&self) {
        let Some(informant) = self.identity.lock().fenced_by.clone() else {
            return;
        };
        let reason = self.removal.get_or_init(|| {
            format!(
                "{} is fenced off: {informant} says that the cluster has been recovered or rebuilt \
                 without it; to bring it back, reflash it and join it again",
                self.config.name,
            )
        });
        tracing::error!("{reason}");
        self.publish();
    }

    /// Why this board is not a member, if there is more to say than that founders are missing.
    pub(super) fn outside(&self) -> Option<String> {
        if self.seat().is_some() {
            return self.removal.get().cloned();
        }
        let (name, reason) = (&self.config.name, self.waiting.lock().clone()?);
        Some(format!("{name} is waiting to become a member: {reason}"))
    }

    /// Whether it has stopped, or been removed.
    pub fn has_ended(&self) -> bool {
        self.failure().is_some() || self.removal.get().is_some()
    }
}

fn report(old: &Roster, new: &Roster) {
    for (&id, node) in &new.nodes {
        let voter = new.is_voter(id);
        if !old.nodes.contains_key(&id) || voter != old.is_voter(id) {
            let role = if voter { "voter" } else { "learner" };
            tracing::info!(member = node.name, id, "it is now a {role}");
        }
    }
    for (id, node) in old
        .nodes
        .iter()
        .filter(|(id, _)| !new.nodes.contains_key(id))
    {
        tracing::info!(member = node.name, id, "it has been removed");
    }
}
