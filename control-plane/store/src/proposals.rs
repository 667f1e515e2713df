//! How a writer learns what became of its write.
//!
//! The leader's answer can be lost with its cable, so a writer does not rely on it. It watches its
//! own member apply the log instead. A proposal counts only if it is logged in the term for which
//! it was made, and terms only rise along the log. So once an entry of a later term is applied and
//! the proposal has not appeared, it never will, and it is safe to propose again. That is how a
//! write waits out an election without being lost or done twice.
//!
//! If only the connection breaks, the same proposal is sent again, and the leader logs it once.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    time::{Duration, SystemTime},
};

use openraft::errors::{ClientWriteError, ForwardReason, RaftError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use crate::{
    Error, Revision,
    member::Member,
    peer::{CallError, Request, Response},
    raft::{self, MemberId, Raft, Term},
    state::Command,
};

/// The pause before a proposal whose connection broke is sent again.
const RESEND_PAUSE: Duration = Duration::from_millis(50);
/// The least time for which a leader remembers a proposal. No writer resends for so long.
const MEMORY: Duration = Duration::from_secs(30);

/// Offers a command to one leader in one term. `None` means that it has had no effect and never
/// will, so it may be offered again.
pub(crate) async fn propose(
    member: &Member,
    command: Command,
    (leader, term): (MemberId, Term),
) -> Option<Result<Revision, Error>> {
    let proposal = Proposal {
        id: fastrand::u64(..),
        term,
        time: member.now(),
        command,
    };
    let ticket = member.replica.proposals.open(&proposal);
    let refused = async {
        let send = || member.ask(leader, Request::Propose(proposal.clone()));
        let mut answer = send().await;
        if matches!(answer, Ok(Response::NotNow) | Err(CallError::NotSent)) {
            return;
        }
        // From here on it may be in the leader's log, and only our own log can tell.
        while !matches!(answer, Ok(Response::Proposed)) {
            sleep(RESEND_PAUSE).await;
            answer = send().await;
        }
        std::future::pending().await
    };
    let unknown = |cause| Some(Err(Error::UnknownFate(Box::new(cause))));
    tokio::select! {
        biased;
        fate = ticket.fate() => match fate {
            Fate::Applied(result) => Some(result),
            Fate::Dropped => None,
            Fate::Unknown => unknown(Error::NoLeader),
        },
        () = refused => None,
        cause = member.quorum_lost() => unknown(cause),
        () = sleep(member.patience()) => unknown(Error::NoLeader),
    }
}

/// The leader's side: appends a proposal, unless it has already. False if it surely is not logged.
pub(crate) async fn accept(member: &Member, raft: &Raft, proposal: Proposal) -> bool {
    let id = proposal.id;
    if !member.accepted.lock().insert(id, Instant::now()) {
        return true;
    }
    match raft::call(raft, async move |raft| raft.client_write(proposal).await).await {
        // Only this refusal is sure to have come before the entry was appended.
        Err(RaftError::APIError(ClientWriteError::ForwardToLeader(refusal)))
            if refusal.reason == ForwardReason::LeaseExpired =>
        {
            member.accepted.lock().remove(id);
            false
        }
        _ => true,
    }
}

/// The ids of the proposals that this member has lately taken as leader, in two generations.
#[derive(Default)]
pub(crate) struct Accepted {
    older: HashSet<u64>,
    newer: HashSet<u64>,
    turned: Option<Instant>,
}

impl Accepted {
    /// Whether the id is new.
    fn insert(&mut self, id: u64, now: Instant) -> bool {
        if self.turned.is_none_or(|then| now - then >= MEMORY) {
            self.older = std::mem::take(&mut self.newer);
            self.turned = Some(now);
        }
        !self.older.contains(&id) && self.newer.insert(id)
    }

    fn remove(&mut self, id: u64) {
        self.older.remove(&id);
        self.newer.remove(&id);
    }
}

/// A log entry's content. Part of the format on disk: see [`crate::model`].
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct Proposal {
    /// A random number by which the proposer recognises it.
    pub id: u64,
    /// The only term in which it may be logged.
    pub term: Term,
    /// Cluster time when it was made.
    pub time: SystemTime,
    pub command: Command,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "proposal {:x} for term {}", self.id, self.term)
    }
}

/// What became of a proposal.
#[derive(Debug, Eq, PartialEq)]
pub(crate) enum Fate {
    /// It reached the state machine, with this result.
    Applied(Result<Revision, Error>),
    /// It has had no effect and never will.
    Dropped,
    /// A snapshot took the place of the entries among which it might be.
    Unknown,
}

/// This member's proposals whose fate is still open.
#[derive(Default)]
pub(crate) struct Proposals(Mutex<Open>);

#[derive(Default)]
struct Open {
    applied_term: Term,
    waiting: BTreeMap<u64, (Term, oneshot::Sender<Fate>)>,
}

/// A writer's place among the open proposals, given up when dropped.
pub(crate) struct Ticket<'a> {
    proposals: &'a Proposals,
    id: u64,
    fate: oneshot::Receiver<Fate>,
}

impl Proposals {
    pub fn open(&self, proposal: &Proposal) -> Ticket<'_> {
        let (sender, fate) = oneshot::channel();
        let mut open = self.0.lock();
        if proposal.term < open.applied_term {
            tell(sender, Fate::Dropped);
        } else {
            open.waiting.insert(proposal.id, (proposal.term, sender));
        }
        Ticket {
            proposals: self,
            id: proposal.id,
            fate,
        }
    }

    pub fn applied(&self, id: u64, result: Result<Revision, Error>) {
        if let Some((_, sender)) = self.0.lock().waiting.remove(&id) {
            tell(sender, Fate::Applied(result));
        }
    }

    /// The log has reached `term`, so the open proposals of earlier terms are dead.
    pub fn reached(&self, term: Term) {
        let mut open = self.0.lock();
        if term > open.applied_term {
            open.applied_term = term;
            for (_, (_, sender)) in open.waiting.extract_if(.., |_, (made, _)| *made < term) {
                tell(sender, Fate::Dropped);
            }
        }
    }

    /// A snapshot has skipped part of the log.
    pub fn lose_track(&self) {
        let waiting = std::mem::take(&mut self.0.lock().waiting);
        for (_, sender) in waiting.into_values() {
            tell(sender, Fate::Unknown);
        }
    }
}

/// A writer that has stopped waiting needs no answer.
fn tell(writer: oneshot::Sender<Fate>, fate: Fate) {
    writer.send(fate).ok();
}

impl Ticket<'_> {
    pub async fn fate(mut self) -> Fate {
        (&mut self.fate).await.unwrap_or(Fate::Unknown)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.proposals.0.lock().waiting.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proposal(id: u64, term: Term) -> Proposal {
        Proposal {
            id,
            term,
            time: SystemTime::UNIX_EPOCH,
            command: Command::ColdStart,
        }
    }

    #[test]
    fn a_leader_knows_a_resent_proposal_and_forgets_old_ones() {
        let (mut accepted, start) = (Accepted::default(), Instant::now());
        let is_new = [0, 0, 1, 2].map(|periods| accepted.insert(7, start + MEMORY * periods));
        assert_eq!(is_new, [true, false, false, true]);
    }

    #[tokio::test]
    async fn a_later_term_drops_only_the_proposals_of_earlier_ones() {
        let proposals = Proposals::default();
        let (old, new) = (
            proposals.open(&proposal(1, 3)),
            proposals.open(&proposal(2, 4)),
        );
        proposals.reached(4);
        proposals.applied(2, Ok(9));
        assert_eq!(old.fate().await, Fate::Dropped);
        assert_eq!(new.fate().await, Fate::Applied(Ok(9)));
        assert_eq!(proposals.open(&proposal(3, 3)).fate().await, Fate::Dropped);
    }
}
