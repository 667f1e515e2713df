//! Pinging the other members, and asking a silent one's kernel whether it is still there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use openraft::async_runtime::WatchReceiver;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{CallError, Links, Refusal, Request, Response, gate::Between};
use crate::{
    contacts::Pong,
    host,
    identity::Seat,
    member::{Member, Outlook},
    raft::{MemberId, Raft},
    tick::next_multiple,
};

/// How long a ping waits on a board whose kernel answers.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// How many times as often members ping while there is no leader, so that a new one is known at once.
const EAGERNESS: u32 = 5;
/// The time between one follower's pings of another, unless the heartbeat is slower still.
const BETWEEN_FOLLOWERS: Duration = Duration::from_millis(250);

/// Keeps a link up to each member on the roster, and the member's contacts current.
pub(crate) async fn keep_in_touch(member: Arc<Member>, raft: Raft, seat: Seat) {
    let (mut changes, mut tasks) = (raft.server_metrics(), JoinSet::new());
    let mut kept = BTreeMap::new();
    loop {
        let nodes = member.contacts().roster.nodes.clone();
        let gone = kept.extract_if(.., |id, (name, _)| {
            nodes.get(id).is_none_or(|n| n.name != *name)
        });
        for (id, (_, task)) in gone {
            member.peers.links.lock().remove(&id);
            tokio::task::AbortHandle::abort(&task);
        }
        for (id, node) in nodes.into_iter().filter(|(id, _)| *id != seat.id) {
            member.peers.whereabouts(&node.name).lock().logged = node.address;
            let between = Between {
                cluster: seat.cluster,
                from: seat.id,
                to: id,
            };
            if !kept.contains_key(&id)
                && let Some(links) = member.peers.add(&node.name, between)
            {
                kept.insert(
                    id,
                    (node.name, tasks.spawn(attend(member.clone(), id, links))),
                );
            }
        }
        tokio::select! {
            Ok(()) = changes.changed() => {}
            Some(ended) = tasks.join_next() => if ended.is_ok() {
                return;
            },
            else => return,
        }
    }
}

/// Ends only when this member learns that it has been removed or fenced off.
async fn attend(member: Arc<Member>, id: MemberId, links: Arc<Links>) {
    tokio::select! {
        _ = async { tokio::join!(links.control.maintain(), links.bulk.maintain()) } => {}
        () = ping(&member, id, &links) => {}
    }
}

async fn ping(member: &Member, id: MemberId, links: &Links) {
    let name = &links.control.name;
    let mut last: Option<Pong> = None;
    let mut last_refusal = None;
    let mut outlook = member.outlook();
    loop {
        let asked = Instant::now();
        let answer = tokio::select! {
            biased;
            answer = links.control.call(&Request::Ping, PING_TIMEOUT) => answer,
            () = until_dead(member, id, links) => Err(CallError::NoAnswer),
        };
        let refusal = links.control.refusal();
        match (std::mem::replace(&mut last_refusal, refusal), refusal) {
            (_, Some(Refusal::Removed)) => return member.dismiss(name),
            (_, Some(Refusal::Superseded)) => return member.fence_off(name).await,
            (before, Some(Refusal::OtherCluster)) if before != refusal => {
                tracing::error!(
                    member = name,
                    "it holds another cluster's history; `quorumpi status` says what to do"
                );
            }
            _ => {}
        }
        match answer {
            Ok(Response::Pong(pong)) => {
                if pong.warm {
                    member.set_warm();
                }
                member.contacts().heard(id, pong, asked, Instant::now());
                let before = last.replace(pong);
                // If it is ahead of this member, its answer before this one may not be.
                member.audit(
                    id,
                    before.iter().chain([&pong]).filter_map(|pong| pong.digest),
                );
                if before.is_none() {
                    announce(links);
                }
                if before.is_none_or(|old| (old.term, old.leading) != (pong.term, pong.leading)) {
                    member.news.notify_one();
                }
            }
            failed => {
                if last.take().is_some() {
                    tracing::warn!(member = name, "out of touch");
                }
                match failed {
                    Err(CallError::NoAnswer) => {
                        links.control.hang_up();
                        links.bulk.hang_up();
                    }
                    Err(CallError::NotSent) if refusal.is_some() => {
                        member.contacts().found_dead(id, asked)
                    }
                    Err(CallError::NotSent) => tokio::select! {
                        _ = probe(member, id, links) => {}
                        () = links.control.connected() => {}
                    },
                    // It answers, but its store has stopped.
                    Ok(_) => member.contacts().found_dead(id, asked),
                }
            }
        }
        let seen = *outlook.borrow_and_update();
        tokio::select! {
            () = rest(member, id, seen, last.is_some()) => {}
            _ = outlook.changed() => {}
        }
    }
}

/// Waits until the next ping is due. Only the loss of a leader must be noticed at once.
async fn rest(member: &Member, id: MemberId, seen: Outlook, has_answered: bool) {
    let timers = member.config.timers;
    let period = match seen.leader {
        None if !seen.refusing => return sleep(timers.heartbeat / EAGERNESS).await,
        Some((leader, _)) if has_answered && leader != id => match member.id() == Some(leader) {
            true => timers.confirmation() / 3,
            false => BETWEEN_FOLLOWERS.max(timers.heartbeat),
        },
        _ => timers.heartbeat,
    };
    next_multiple(period).await;
}

fn announce(links: &Links) {
    let (member, whereabouts) = (&links.control.name, links.control.whereabouts.lock());
    match whereabouts.found.zip(whereabouts.configured) {
        Some((found, configured)) if found != configured => tracing::warn!(
            member,
            "in touch at {}, not at {}; put that right in this board's cluster.members",
            found.ip(),
            configured.ip()
        ),
        _ => tracing::info!(member, "in touch"),
    }
}

/// Runs beside a ping. Once the answer is overdue, it probes until the kernel is silent too.
async fn until_dead(member: &Member, id: MemberId, links: &Links) {
    sleep(member.config.timers.overdue()).await;
    while probe(member, id, links).await {
        sleep(member.config.timers.heartbeat * 2).await;
    }
}

async fn probe(member: &Member, id: MemberId, links: &Links) -> bool {
    let Some(address) = links.control.whereabouts.lock().likeliest() else {
        return false;
    };
    let asked = Instant::now();
    let alive = host::kernel_accepts(address, member.config.timers.probe_wait())
        .await
        .unwrap_or_else(|error| {
            tracing::debug!(%error, "could not probe a member");
            false
        });
    if !alive {
        member.contacts().found_dead(id, asked);
        member.news.notify_one();
    }
    alive
}
