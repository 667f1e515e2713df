//! Handing leadership to another member, with no wait for an election time-out.
//!
//! The leader first stops showing itself. Then openraft holds back new writes, and tells the
//! successor to stand as soon as it has the whole log. The writes are proposed again in its term.

use std::time::Duration;

use openraft::raft::VoteRequest;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    member::Member,
    peer::Response,
    raft::{self, MemberId, Raft, Term, Vote},
};

/// The ticks that a board has to darken its LED. Safety does not rest on them: the successor stays
/// dark for as long as after any election.
const DARKENING_TICKS: u32 = 2;
/// How long writes are held back for a successor that does not stand.
const PATIENCE: Duration = Duration::from_secs(1);

/// Ends this member's leadership of `term`, unless it is the one asked for.
pub(crate) async fn run(member: &Member, raft: &Raft, term: Term, to: Option<&str>) -> Response {
    if to == Some(&member.config.name) {
        return Response::Done;
    }
    if let Err(reason) = successor(member, to) {
        return Response::Declined(reason);
    }
    member.hide_leadership(Some(term));
    sleep(member.config.timers.tick() * DARKENING_TICKS).await;
    let successor = match successor(member, to) {
        Ok(successor) => successor,
        Err(reason) => {
            member.hide_leadership(None);
            return Response::Declined(reason);
        }
    };
    let name = member.contacts().name(successor);
    tracing::info!(to = name, "handing leadership over");
    if raft::call(raft, async move |raft| {
        raft.trigger().transfer_leader(successor).await
    })
    .await
    .is_err()
    {
        return Response::NotNow;
    }
    let succeeded = async {
        while member.won_term() == Some(term) {
            sleep(PATIENCE / 100).await;
        }
    };
    if timeout(PATIENCE, succeeded).await.is_err() {
        tracing::warn!(
            to = name,
            "the successor has not stood; leaving it to an election"
        );
        abdicate(member, raft, term, successor).await;
    }
    Response::Done
}

fn successor(member: &Member, to: Option<&str>) -> Result<MemberId, String> {
    let roster = member.contacts().roster.clone();
    let fit = |id: &MemberId| roster.is_voter(*id) && member.has_caught_up(*id);
    let Some(name) = to else {
        let fit: Vec<_> = roster.nodes.keys().copied().filter(fit).collect();
        // Taking turns lets a button pass leadership round all the boards.
        let next = fit
            .iter()
            .find(|id| Some(**id) > member.id())
            .or(fit.first());
        return next
            .copied()
            .ok_or_else(|| "no other voter is in touch and up to date".into());
    };
    match roster.find(name) {
        None => Err(format!("{name} is not a member")),
        Some((id, _)) if fit(&id) => Ok(id),
        Some((id, _)) if !roster.is_voter(id) => Err(format!(
            "{name} is a learner, and cannot lead until it has caught up"
        )),
        Some((id, _)) if member.contacts().is_in_touch(id, Instant::now()) => Err(format!(
            "{name} is behind the leader; try again when it has caught up"
        )),
        Some(_) => Err(format!("{name} does not answer; check its cable and power")),
    }
}

/// openraft cannot take a transfer back, and has no call to step down. So this member casts the
/// vote that its successor would have asked for. The answer goes nowhere, so it elects nobody.
async fn abdicate(member: &Member, raft: &Raft, term: Term, successor: MemberId) {
    let request = VoteRequest {
        vote: Vote::new(term + 1, successor),
        last_log_id: member.log.last_id(),
        leadership_transfer: true,
    };
    if let Err(error) = raft::call(raft, async move |raft| raft.vote(request).await).await {
        tracing::warn!(%error, "could not step down");
    }
}
