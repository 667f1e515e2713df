//! What a member says of itself and of the cluster, to callers and to other members.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use super::Member;
use crate::{
    Absence, Health, MemberStatus, Status,
    contacts::Pong,
    election::Canvass,
    host,
    peer::Refusal,
    raft::MemberId,
    roster::{Holder, Node},
};

impl Member {
    pub fn status(&self) -> Status {
        let (leader, now) = (self.leader(), Instant::now());
        let (leader, roster, majority, no_quorum) = {
            let contacts = self.contacts();
            (
                leader.and_then(|(id, _)| contacts.name(id)),
                contacts.roster.clone(),
                contacts.has_majority(now) && self.seat().is_some() && self.removal.get().is_none(),
                contacts.no_quorum(now),
            )
        };
        let time = majority.then(|| self.now());
        let members = roster
            .nodes
            .iter()
            .map(|(id, node)| self.describe(*id, node, time));
        let mut members: Vec<_> = members.collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        let stood = self.campaign.lock().active;
        let revision = self.replica.read().state.revision();
        Status {
            name: self.config.name.clone(),
            leading_until: self.leading_until().map(Instant::into_std),
            campaigning: stood && leader.is_none() && !self.has_ended(),
            leader,
            term: self.term(),
            revision,
            no_quorum,
            members,
            failure: self.failure().cloned(),
            outside: self.outside(),
            majority,
        }
    }

    fn describe(&self, id: MemberId, node: &Node, time: Option<SystemTime>) -> MemberStatus {
        let (own, seated) = (node.name == self.config.name, self.seat().is_some());
        let (likeliest, stray) = {
            let whereabouts = self.peers.whereabouts(&node.name);
            let whereabouts = whereabouts.lock();
            (whereabouts.likeliest(), whereabouts.stray())
        };
        let absence = match self.peers.get(id).and_then(|links| links.control.refusal()) {
            Some(Refusal::OtherCluster) => Some(Absence::OtherCluster),
            _ if node.holder == Holder::Nobody => Some(Absence::NeverArrived),
            Some(Refusal::Blank) => Some(Absence::Blank),
            _ => stray.map(Absence::CallsFrom),
        };
        let serves = own && seated && self.check_quorum().is_ok();
        let (contacts, now) = (self.contacts(), Instant::now());
        let reachable = contacts.is_reachable(id, now);
        let clocks = contacts.clock(id, host::clock(), now).zip(time);
        let unknown = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        MemberStatus {
            name: node.name.clone(),
            id: if seated { id } else { 0 },
            voter: contacts.roster.is_voter(id) && (seated || !own),
            address: likeliest.or(node.address).unwrap_or(unknown),
            reachable,
            serving: serves || contacts.pong(id, now).is_some_and(|pong| pong.serving),
            silent_for: contacts.silent_for(id, now),
            absence: absence.filter(|_| !reachable),
            clock_ahead_seconds: clocks.map(|(clock, time)| seconds_ahead(clock, time)),
        }
    }

    pub fn health(&self, name: &str) -> Option<Health> {
        let id = self.contacts().roster.find(name)?.0;
        let (pong, fault) = if name == self.config.name {
            (self.pong(), self.fault())
        } else {
            let fault = match self.peers.get(id).and_then(|links| links.control.refusal()) {
                Some(Refusal::Stopped(fault)) => Some(fault),
                _ => None,
            };
            (self.contacts().last_pong(id), fault)
        };
        Some(Health {
            term: pong.map(|pong| pong.term),
            logged: pong.map(|pong| pong.logged.1),
            applied: pong.map(|pong| pong.applied),
            sync_time: pong.map_or(Duration::ZERO, |pong| pong.sync_time),
            fault,
            differs_at: self.contacts().differs_at(id),
        })
    }

    pub fn pong(&self) -> Option<Pong> {
        let (own, vote, leader) = (self.id()?, self.log.vote(), self.leader());
        let (applied, serving) = (self.applied_index(), !self.outlook.borrow().refusing);
        let (logged_time, digest) = {
            let applied = self.replica.read();
            (since_1970(applied.earliest_now()), applied.digests.latest())
        };
        Some(Pong {
            term: vote.map_or(0, |vote| vote.leader_id.term),
            follows: vote
                .filter(|vote| vote.committed)
                .map(|vote| vote.leader_id.voted_for),
            leading: leader.is_some_and(|(id, _)| id == own),
            led: leader.is_some(),
            applied,
            serving,
            warm: self.is_warm(),
            clock: since_1970(host::clock()),
            logged_time,
            logged: self.log.position(),
            digest,
            sync_time: self.gauge.sync_time(),
        })
    }

    pub fn candidacy(&self) -> Canvass {
        Canvass {
            candidate: self.id().unwrap_or_default(),
            last_log: self.log.last_id(),
        }
    }
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}

fn seconds_ahead(clock: SystemTime, time: SystemTime) -> i64 {
    let seconds = |gap: Duration| i64::try_from(gap.as_secs()).unwrap_or(i64::MAX);
    clock
        .duration_since(time)
        .map_or_else(|behind| -seconds(behind.duration()), seconds)
}
