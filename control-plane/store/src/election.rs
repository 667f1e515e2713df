//! When to stand for election.
//!
//! openraft counts the votes, but its own timer is switched off. It has one time-out for three
//! things: how long a leader may be silent, how long a vote may take to reach the disk, and how
//! long a leader may write unconfirmed. Fast failover needs the first short, and a slow card needs
//! the others long.
//!
//! So a member that has no live leader (see `contacts`) first *canvasses* the others, which is
//! Raft's pre-vote. Only if a majority has lost its leader too does it raise the term. A member
//! that was merely unplugged is refused, and the leader stays. Each election that fails doubles the
//! time that the next is given, and a member with a slow card allows for its syncs from the first.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    member::Member,
    peer::{Request, Response},
    raft::{self, LogId, MemberId, Raft},
};

const CANVASS_TIMEOUT: Duration = Duration::from_millis(500);
/// The time that the first election is given, and that the last of many is.
const PATIENCE: (Duration, Duration) = (Duration::from_millis(300), Duration::from_secs(5));
/// How many syncs an election waits for: the candidate's vote, a voter's, and the result.
const SYNCS: u32 = 3;

/// "Would you vote for me?"
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Canvass {
    pub candidate: MemberId,
    pub last_log: Option<LogId>,
}

/// This member's part in the search for a leader.
#[derive(Default)]
pub(crate) struct Campaign {
    /// Whether it has begun to ask for support.
    pub active: bool,
    /// Whether a canvass of its own is under way.
    canvassing: bool,
    /// An election is under way, its own or one in which its vote was asked, until this moment.
    wait_until: Option<Instant>,
    attempts: u32,
}

impl Campaign {
    /// Answers a canvass, for a member that has no live leader. A yes binds it to nothing, since
    /// the canvass may fail: among five, its yes may be needed again as soon as a third is back.
    pub fn support(&mut self, theirs: Canvass, own: Canvass, now: Instant) -> bool {
        // Two members that canvass each other at once would split the vote, so one gives way.
        let gives_way = !self.canvassing || theirs.candidate < own.candidate;
        let fit = theirs.last_log > own.last_log || (theirs.last_log == own.last_log && gives_way);
        let yes = fit && !self.is_waiting(now);
        self.canvassing &= !yes;
        yes
    }

    /// Makes room for an election, unless one is under way. `sync` is how long this member's take.
    pub fn begin_election(&mut self, now: Instant, sync: Duration) -> bool {
        if self.is_waiting(now) {
            return false;
        }
        let patience = (PATIENCE.0 * (1 << self.attempts.min(8)) + sync * SYNCS).min(PATIENCE.1);
        self.wait_until = Some(now + patience.mul_f32(1.0 + fastrand::f32() / 4.0));
        self.attempts += 1;
        true
    }

    fn is_waiting(&self, now: Instant) -> bool {
        self.wait_until.is_some_and(|until| now < until)
    }
}

/// Stands for election whenever there is no leader.
pub(crate) async fn run(member: Arc<Member>, raft: Raft, own: MemberId) {
    let mut outlook = member.outlook();
    while outlook
        .wait_for(|outlook| outlook.leader.is_none())
        .await
        .is_ok()
    {
        while outlook.borrow().leader.is_none() {
            // A leader that is cut off has nothing to ask for: it leads again, or learns of its
            // successor, as soon as it is back in touch.
            let votes = member.contacts().roster.is_voter(own);
            if votes && member.won_term().is_none() && member.may_seek_leader() {
                stand(&member, &raft, own).await;
            }
            // A canvass that fails changes nothing and touches no disk, so the next can follow soon.
            tokio::time::sleep(member.config.timers.heartbeat * 2 / 5).await;
        }
        *member.campaign.lock() = Campaign::default();
    }
}

async fn stand(member: &Member, raft: &Raft, own: MemberId) {
    {
        let mut campaign = member.campaign.lock();
        if campaign.is_waiting(Instant::now()) {
            return;
        }
        campaign.active = true;
        campaign.canvassing = true;
    }
    let (supported, sync) = (canvass(member, own).await, member.gauge.sync_time());
    {
        let mut campaign = member.campaign.lock();
        let gave_way = !std::mem::take(&mut campaign.canvassing);
        if gave_way || !(supported && campaign.begin_election(Instant::now(), sync)) {
            return;
        }
    }
    *member.stood.lock() = Some(Instant::now());
    tracing::info!("a majority has no leader; standing for election");
    if let Err(error) = raft::call(raft, async move |raft| raft.trigger().elect(false).await).await
    {
        tracing::warn!(%error, "could not start an election");
    }
}

async fn canvass(member: &Member, own: MemberId) -> bool {
    let (request, roster) = (
        &Request::Canvass(member.candidacy()),
        member.contacts().roster.clone(),
    );
    let voters = roster
        .nodes
        .keys()
        .copied()
        .filter(|id| roster.is_voter(*id));
    let mut answers: FuturesUnordered<_> = voters
        .filter_map(|id| Some((id, member.peers.get(id)?)))
        .map(|(id, links)| async move { (id, links.control.call(request, CANVASS_TIMEOUT).await) })
        .collect();
    let mut supporters = BTreeSet::from([own]);
    while !roster.is_quorum(|id| supporters.contains(&id)) {
        match answers.next().await {
            Some((id, Ok(Response::Support(true)))) => drop(supporters.insert(id)),
            Some(_) => {}
            None => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use openraft::vote::leader_id_std::CommittedLeaderId;

    use super::*;

    fn candidate(candidate: MemberId, index: u64) -> Canvass {
        Canvass {
            candidate,
            last_log: Some(LogId::new(CommittedLeaderId::new(1), index)),
        }
    }

    #[test]
    fn a_candidate_whose_log_is_behind_gets_no_support() {
        assert!(!Campaign::default().support(candidate(1, 8), candidate(2, 9), Instant::now()));
    }

    #[test]
    fn of_two_that_canvass_each_other_exactly_one_gives_way() {
        let canvassing = || Campaign {
            canvassing: true,
            ..Campaign::default()
        };
        let (one, two, now) = (candidate(1, 9), candidate(2, 9), Instant::now());
        assert!(canvassing().support(one, two, now));
        assert!(!canvassing().support(two, one, now));
    }

    #[test]
    fn support_for_a_canvass_that_failed_can_be_given_again_at_once() {
        let (mut campaign, now) = (Campaign::default(), Instant::now());
        assert!((0..3).all(|_| campaign.support(candidate(1, 9), candidate(2, 9), now)));
    }

    #[test]
    fn each_failed_election_gives_the_next_more_time() {
        let (mut campaign, mut now) = (Campaign::default(), Instant::now());
        for attempt in 0..4 {
            assert!(campaign.begin_election(now, Duration::ZERO));
            let patience = PATIENCE.0 * (1 << attempt);
            assert!(!campaign.begin_election(now + patience.mul_f32(0.99), Duration::ZERO));
            now += patience.mul_f32(1.26);
        }
    }

    #[test]
    fn a_slow_card_gives_even_the_first_election_time_for_its_syncs() {
        let (mut campaign, now, sync) =
            (Campaign::default(), Instant::now(), Duration::from_secs(1));
        assert!(campaign.begin_election(now, sync));
        assert!(!campaign.begin_election(now + sync * 3, sync));
        assert!(campaign.begin_election(now + sync * 5, sync));
    }
}
