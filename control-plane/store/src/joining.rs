//! How a blank member gets a seat: by being taken into a cluster, or else by founding one.
//!
//! It runs no Raft until then, so it can neither vote nor acknowledge. It asks each member that it
//! knows of, again and again, showing its folder's mark. A member passes the question to the
//! leader, which logs the mark beside an id. The same mark always gets the same id, so the power
//! may be cut at any step.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Peer, QUORUM_TIMEOUT, Start,
    founding::{self, Blank, Step},
    host::blocking,
    identity::{Identity, Seat},
    member::Member,
    peer::{Request, Response},
    roster::{Holder, Mark, majority},
    steward::{self, Errand},
};

/// How long a majority of founders waits for the rest, one of which may hold a cluster.
const WAIT_FOR_THE_REST: Duration = Duration::from_secs(2);
/// How long a member that lists only itself listens, in case a cluster that has grown calls it.
const WAIT_FOR_A_CALL: Duration = Duration::from_millis(300);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// The time between questions at first, and once the member has begun to refuse requests.
const PAUSE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(100));

/// What a member says to a blank one.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) enum Answer {
    /// It is blank too.
    Blank(Blank),
    /// It is in a cluster, which cannot take the asker now, for this reason.
    Formed {
        serving: bool,
        reason: String,
    },
    Welcome(Seat),
}

/// The member's side of the question.
pub(crate) async fn answer(member: &Member, asker: Peer, mark: Mark) -> Answer {
    let Some(seat) = member.committed_seat() else {
        return Answer::Blank(describe(member));
    };
    let seat = match seat.roster.find(&asker.name) {
        Some((id, node)) if node.holder == Holder::Folder(mark) => Ok(Seat { id, ..seat }),
        _ => enrol(member, Errand::Enrol(asker, mark)).await,
    };
    seat.map_or_else(
        |reason| Answer::Formed {
            serving: member.check_quorum().is_ok(),
            reason,
        },
        Answer::Welcome,
    )
}

async fn enrol(member: &Member, errand: Errand) -> Result<Seat, String> {
    let response = match member.leader() {
        Some((id, _)) if Some(id) == member.id() => Some(steward::send(member, errand).await),
        Some((id, _)) => member.call(id, Request::Errand(errand)).await.ok(),
        None => None,
    };
    match response {
        Some(Response::Seat(seat)) => Ok(seat),
        Some(Response::Declined(reason)) => Err(reason),
        _ => Err(
            "the cluster has no leader, and needs a majority of its present members to take one in"
                .into(),
        ),
    }
}

fn describe(member: &Member) -> Blank {
    let identity = member.identity.lock();
    let founders = match identity.start {
        None => member.config.members.as_slice(),
        Some(_) => &[],
    };
    Blank {
        mark: identity.mark,
        founders: founders.iter().map(|peer| peer.name.clone()).collect(),
        backs: identity.backs.clone(),
    }
}

/// The seat of a member that need ask nobody: it has one, or founds alone.
pub(crate) async fn seat_at_once(member: &Member) -> std::io::Result<Option<Seat>> {
    let identity = member.identity.lock().clone();
    let alone = identity
        .start
        .map_or(member.config.tls.is_none(), |start| start == Start::Alone);
    if identity.seat.is_some() || !alone {
        return Ok(identity.seat);
    }
    let (own, blank) = ([member.peers.own.clone()], describe(member));
    let seat = founding::found(&identity.name, &own, &[(&identity.name, &blank)]);
    record(member, Identity { seat, ..identity }).await
}

/// Asks until there is a seat, and records it. `stop` never interrupts a write.
pub(crate) async fn seek(
    member: &Arc<Member>,
    stop: &CancellationToken,
) -> std::io::Result<Option<Seat>> {
    let (answers, mut inbox) = mpsc::channel(1);
    let (mut asking, mut asked) = (JoinSet::new(), BTreeSet::new());
    let mut search = Search::default();
    loop {
        for name in member.peers.acquaintances() {
            if asked.insert(name.clone()) {
                asking.spawn(ask(member.clone(), name, answers.clone()));
            }
        }
        tokio::select! {
            () = stop.cancelled() => return Ok(None),
            () = sleep(PAUSE.1) => {}
            Some((name, answer)) = inbox.recv() => {
                search.heard.insert(name, (answer, Instant::now()));
            }
        }
        if let Some(changed) = search.next(member)
            && let Some(seat) = record(member, changed).await?
        {
            return Ok(Some(seat));
        }
    }
}

/// Nobody hears of a change before it is on disk.
pub(crate) async fn record(member: &Member, identity: Identity) -> std::io::Result<Option<Seat>> {
    let (disk, copy) = (member.disk.clone(), identity.clone());
    let saved = blocking(move || copy.save(&*disk)).await;
    saved.inspect_err(|error| member.gauge.note(error))?;
    member.identity.lock().clone_from(&identity);
    Ok(identity.seat)
}

async fn ask(member: Arc<Member>, name: String, answers: mpsc::Sender<(String, Answer)>) {
    let Some(link) = member.peers.link_from_outside(&name) else {
        return;
    };
    let asking = async {
        loop {
            link.connected().await;
            let request = Request::Enquire(member.identity.lock().mark);
            match link.call(&request, ANSWER_TIMEOUT).await {
                Ok(Response::Enquiry(answer)) => {
                    let serving = matches!(answer, Answer::Formed { serving: true, .. });
                    member.heard_from_outside(&name, serving);
                    // The search is over if nobody listens, and this task is about to end.
                    answers.send((name.clone(), answer)).await.ok();
                }
                _ => link.hang_up(),
            }
            let refusing = member.outlook().borrow().refusing;
            sleep(if refusing { PAUSE.1 } else { PAUSE.0 }).await;
        }
    };
    tokio::join!(link.maintain(), asking);
}

#[derive(Default)]
struct Search {
    /// Each member's latest answer. One that was in a cluster is taken to be so while it is off.
    heard: BTreeMap<String, (Answer, Instant)>,
    /// Since when a majority of founders has been present.
    gathered: Option<Instant>,
}

impl Search {
    /// What this member must write down next, if anything.
    fn next(&mut self, member: &Member) -> Option<Identity> {
        let identity = member.identity.lock().clone();
        let mut present = BTreeMap::from([(identity.name.clone(), describe(member))]);
        let mut formed = None;
        for (name, (answer, when)) in &self.heard {
            match answer {
                Answer::Welcome(seat) if is_for(seat, &identity) => {
                    let seat = Some(seat.clone());
                    return Some(Identity { seat, ..identity });
                }
                Answer::Blank(blank) if when.elapsed() < QUORUM_TIMEOUT => {
                    present.insert(name.clone(), blank.clone());
                }
                // The reason to trust is that of a member that is there and has a quorum.
                Answer::Formed { serving, reason } => {
                    formed = formed.max(Some((when.elapsed() < QUORUM_TIMEOUT, *serving, reason)));
                }
                Answer::Welcome(_) | Answer::Blank(_) => {}
            }
        }
        // A member of a cluster has called, and has yet to answer.
        let called =
            (member.peers.callers().into_iter()).any(|name| !self.heard.contains_key(&name));
        if formed.is_some() || called || identity.start.is_some() {
            let nobody = "no member of a cluster answers at the addresses in its configuration";
            member.wait_outside(Some(formed.map_or(nobody, |(.., reason)| reason).into()));
            self.gathered = None;
            return None;
        }
        self.found(member, identity, &present)
    }

    fn found(
        &mut self,
        member: &Member,
        identity: Identity,
        present: &BTreeMap<String, Blank>,
    ) -> Option<Identity> {
        let (name, founders) = (&member.config.name, &member.config.members);
        let fellows = founding::fellows(&present[name], present);
        if fellows.len() < majority(founders.len()) {
            let at_odds =
                |it: &Blank| !it.founders.is_empty() && it.founders != present[name].founders;
            let other = present.iter().find(|(_, it)| at_odds(it));
            member.wait_outside(other.map(|(other, it)| {
                format!(
                    "{other} lists the members as {:?}; make the lists the same",
                    it.founders
                )
            }));
            self.gathered = None;
            return None;
        }
        member.wait_outside(None);
        let waited = self.gathered.get_or_insert_with(Instant::now).elapsed();
        if founders.len() == 1 && waited < WAIT_FOR_A_CALL {
            return None;
        }
        match founding::decide(name, present, waited >= WAIT_FOR_THE_REST) {
            Step::Wait => None,
            Step::Back(founder, mark) => Some(Identity {
                backs: Some((founder, mark)),
                ..identity
            }),
            Step::StartAfresh => Some(Identity::blank(name, None)),
            Step::Found => Some(Identity {
                seat: founding::found(name, founders, &fellows),
                ..identity
            }),
        }
    }
}

/// An answer may be to a question that was asked under an earlier mark.
fn is_for(seat: &Seat, identity: &Identity) -> bool {
    let node = seat.roster.nodes.get(&seat.id);
    node.is_some_and(|node| node.holder == Holder::Folder(identity.mark))
}
