//! The leader's work on the membership: one change at a time, each committed before the next.
//!
//! It runs errands for the other members, promotes learners that have caught up, and logs addresses
//! that have changed. It remembers nothing, so a new leader goes on from what the log says.

use std::sync::Arc;

use openraft::{ChangeMembers, EntryPayload, Membership, raft::Precondition};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use crate::{
    Peer,
    changes::Situation,
    handover,
    identity::Seat,
    member::Member,
    peer::Response,
    proposals::propose,
    raft::{self, LogId, Raft, Term},
    roster::{Mark, Node, Roster},
    state::Command,
};

/// The most errands that wait. Further ones are told to ask again.
pub(crate) const MAX_ERRANDS: usize = 32;

/// Something that only the leader can do. Each is safe to repeat.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) enum Errand {
    Admit(Peer),
    Enrol(Peer, Mark),
    Remove(String),
    HandOver(Option<String>),
}

pub(crate) type Order = (Errand, oneshot::Sender<Response>);

/// Has this member's steward run an errand. Once begun, it is finished even if nobody waits.
pub(crate) async fn send(member: &Member, errand: Errand) -> Response {
    let (reply, response) = oneshot::channel();
    match member.errands.try_send((errand, reply)) {
        Ok(()) => response.await.unwrap_or(Response::NotNow),
        Err(_) => Response::NotNow,
    }
}

pub(crate) async fn run(member: Arc<Member>, raft: Raft, mut orders: mpsc::Receiver<Order>) {
    let mut outlook = member.outlook();
    loop {
        let leader = outlook.borrow_and_update().leader;
        let leads = leader.is_some_and(|(id, _)| Some(id) == member.id());
        tokio::select! {
            Some((errand, reply)) = orders.recv() => if !reply.is_closed() {
                let response = match Turn::begin(&member, &raft) {
                    Some(turn) => turn.run(errand).await,
                    None => Response::NotNow,
                };
                drop(reply.send(response));
            },
            () = member.config.timers.next_heartbeat(), if leads => {}
            _ = outlook.changed() => {}
        }
        if let Some(turn) = Turn::begin(&member, &raft) {
            turn.tend().await;
        }
    }
}

/// A confirmed leader's chance to make one change.
struct Turn<'a> {
    member: &'a Member,
    raft: &'a Raft,
    term: Term,
    /// The entry that gave the roster. A change is refused if another has followed it.
    basis: Option<LogId>,
    now: Situation,
}

impl<'a> Turn<'a> {
    fn begin(member: &'a Member, raft: &'a Raft) -> Option<Self> {
        let term = member.listening_term()?;
        let applied = member.replica.read();
        let roster = Roster::logged(&applied.meta.last_membership)?;
        let contacts = member.contacts();
        let ids = roster.nodes.keys().copied();
        let in_touch = ids.filter(|id| contacts.is_in_touch(*id, Instant::now()));
        (contacts.roster.index == roster.index).then(|| Self {
            member,
            raft,
            term,
            basis: *applied.meta.last_membership.log_id(),
            now: Situation {
                in_touch: in_touch.collect(),
                fresh_id: applied.highest_id + 1,
                roster: roster.clone(),
            },
        })
    }

    async fn run(self, errand: Errand) -> Response {
        let (member, raft, term) = (self.member, self.raft, self.term);
        let verdict = match &errand {
            Errand::Admit(peer) => self.now.admit(peer),
            Errand::Enrol(peer, mark) => self.now.enrol(peer, *mark),
            Errand::Remove(name) => self.now.remove(name),
            Errand::HandOver(to) => return handover::run(member, raft, term, to.as_deref()).await,
        };
        let next = match verdict {
            Ok(next) => next,
            Err(reason) => return Response::Declined(reason),
        };
        if next.find(&member.config.name).is_none() {
            // A leader does not remove itself. Its successor is asked to.
            return match handover::run(member, raft, term, None).await {
                Response::Done => Response::NotNow,
                other => other,
            };
        }
        if next != self.now.roster && !self.commit(next).await {
            return Response::NotNow;
        }
        let Errand::Enrol(peer, _) = errand else {
            return Response::Done;
        };
        let seat = member.committed_seat().and_then(|seat| {
            let (id, _) = seat.roster.find(&peer.name)?;
            Some(Seat { id, ..seat })
        });
        seat.map_or(Response::NotNow, Response::Seat)
    }

    /// Makes one change that nobody has asked for, if one is due.
    async fn tend(self) {
        let (member, roster) = (self.member, &self.now.roster);
        for &id in &self.now.in_touch {
            let (node, address) = (&roster.nodes[&id], member.address_of(id));
            let next = if address.is_some() && address != node.address {
                let moved = Node {
                    address,
                    ..node.clone()
                };
                roster.clone().with_node(id, moved)
            } else if !roster.is_voter(id) && member.has_caught_up(id) && self.stamp().await {
                roster.clone().with_voter(id)
            } else {
                continue;
            };
            self.commit(next).await;
            return;
        }
    }

    /// Logs the time, so that a new voter's clock cannot pull cluster time back.
    async fn stamp(&self) -> bool {
        let Some(own) = self.member.id() else {
            return false;
        };
        let stamped = propose(self.member, Command::Stamp, (own, self.term)).await;
        matches!(stamped, Some(Ok(_)))
    }

    /// Whether the roster is known to be committed and applied.
    async fn commit(&self, next: Roster) -> bool {
        let unchanged = [Precondition::LastMembershipLogId {
            last_membership_log_id: self.basis,
        }];
        let same_ids = next.nodes.keys().eq(self.now.roster.nodes.keys());
        let same_members = same_ids && next.voters == self.now.roster.voters;
        let change = raft::call(self.raft, async move |raft| {
            // openraft has a separate call for a change of what is known about a member.
            if same_members {
                let nodes = ChangeMembers::SetNodes(next.nodes);
                raft.change_membership_if(nodes, true, unchanged).await?;
            } else {
                let members = Membership::new(next.voters, next.nodes)?;
                raft.append_membership(members, EntryPayload::Blank, unchanged)
                    .await?;
            }
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
        });
        let outcome = timeout(self.member.patience(), change).await;
        let committed = matches!(outcome, Ok(Ok(())));
        if !committed {
            tracing::debug!(
                ?outcome,
                "a change of membership is not known to be committed"
            );
        }
        committed
    }
}
