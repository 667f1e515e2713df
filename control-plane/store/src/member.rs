//! One running member: its parts, and what it makes of the cluster at this moment.

mod account;
mod seating;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use openraft::{ServerState, async_runtime::WatchReceiver};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use self::seating::Seated;
use crate::{
    Config, Error, Fault, QUORUM_TIMEOUT,
    audit::Digest,
    config::{REQUEST_TIMEOUT, SNAPSHOT_AFTER_BYTES},
    contacts::Contacts,
    disk::{Disk, Gauge},
    election::Campaign,
    host,
    identity::Identity,
    leases::Keeper,
    pace::Pace,
    peer::{self, CallError, Peers, Request, Response},
    proposals::Accepted,
    quota::Quota,
    raft::{self, LogId, MemberId, Term, log::Log},
    replica::Replica,
    startup::Files,
    steward::Order,
};

/// How much longer than its predecessor's confirmation a new leader waits before it shows itself.
/// This covers the time that the predecessor's board may take to act on the deadline.
const SUCCESSION_MARGIN: Duration = Duration::from_millis(200);

/// Locks are taken in the order `replica`, `keeper`, `contacts`; the others are taken alone.
pub(crate) struct Member {
    pub config: Config,
    /// What `member.json` says.
    pub identity: Mutex<Identity>,
    pub replica: Arc<Replica>,
    pub peers: Arc<Peers>,
    pub campaign: Mutex<Campaign>,
    /// When it last stood for election.
    pub stood: Mutex<Option<Instant>>,
    pub keeper: Mutex<Keeper>,
    pub accepted: Mutex<Accepted>,
    pub errands: mpsc::Sender<Order>,
    /// Rung when a ping or probe brings something new.
    pub news: Notify,
    pub log: Log,
    pub disk: Arc<dyn Disk>,
    pub gauge: Arc<Gauge>,
    pub quota: Quota,
    /// Cancelled once it has stopped.
    pub stopped: CancellationToken,
    /// Cancelled once its folder holds the seed of a new cluster.
    pub seeded: CancellationToken,
    seated: OnceLock<Seated>,
    /// Beside them, the log entry whose roster they follow.
    contacts: Mutex<(Contacts, Option<LogId>)>,
    pace: Mutex<Pace>,
    outlook: watch::Sender<Outlook>,
    /// The latest term that this member won, and when it noticed.
    won: Mutex<Option<(Term, Instant)>>,
    /// The term whose leadership it is handing over.
    hidden: Mutex<Option<Term>>,
    warm: AtomicBool,
    started: Instant,
    /// Why a blank member has no seat yet, if it does more than wait for its fellow founders.
    waiting: Mutex<Option<String>>,
    removal: OnceLock<String>,
    failure: OnceLock<String>,
}

/// The two facts that requests wait on.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Outlook {
    pub leader: Option<(MemberId, Term)>,
    /// Whether [`Member::check_quorum`] fails.
    pub refusing: bool,
}

impl Member {
    pub fn new(
        config: Config,
        files: &Files,
        (disk, gauge): (Arc<dyn Disk>, Arc<Gauge>),
        peers: Peers,
        errands: mpsc::Sender<Order>,
    ) -> Self {
        Self {
            contacts: Mutex::new((seating::configured(&config), None)),
            config,
            identity: Mutex::new(files.identity.clone()),
            replica: files.machine.replica.clone(),
            peers: Arc::new(peers),
            log: files.log.clone(),
            disk,
            gauge,
            quota: Quota::default(),
            stopped: CancellationToken::new(),
            seeded: CancellationToken::new(),
            errands,
            seated: OnceLock::new(),
            hidden: Mutex::default(),
            started: Instant::now(),
            waiting: Mutex::default(),
            removal: OnceLock::new(),
            campaign: Mutex::default(),
            stood: Mutex::default(),
            keeper: Mutex::default(),
            accepted: Mutex::default(),
            pace: Mutex::default(),
            news: Notify::new(),
            outlook: watch::Sender::default(),
            won: Mutex::default(),
            warm: AtomicBool::new(false),
            failure: OnceLock::new(),
        }
    }

    /// Keeps the [`Outlook`] current, until Raft stops.
    pub async fn observe(self: Arc<Self>) {
        let raft = loop {
            if let Some(raft) = self.raft() {
                break raft;
            }
            self.publish();
            tokio::select! {
                () = self.config.timers.next_heartbeat() => {}
                () = self.news.notified() => {}
            }
        };
        let mut changes = raft.server_metrics();
        loop {
            if let Err(fatal) = &raft.metrics().borrow_watched().running_state {
                return self.stop(fatal.to_string());
            }
            self.publish();
            let log_is_large = self.replica.read().bytes_since_snapshot > SNAPSHOT_AFTER_BYTES;
            if log_is_large
                && let Err(fatal) =
                    raft::call(raft, async move |raft| raft.trigger().snapshot().await).await
            {
                return self.stop(fatal.to_string());
            }
            tokio::select! {
                () = self.config.timers.next_heartbeat() => {}
                () = self.news.notified() => {}
                changed = changes.changed() => if changed.is_err() {
                    let state = raft.metrics().borrow_watched().running_state.clone();
                    return self.stop(state.map_or_else(|e| e.to_string(), |()| "Raft ended".into()));
                }
            }
        }
    }

    fn publish(&self) {
        let (leader, applied, now) = (self.leader(), self.applied_index(), Instant::now());
        let behind = self
            .contacts()
            .has_overtaken(applied, leader.is_some(), now);
        self.pace.lock().observe(behind, applied, now);
        let quorum = self.check_quorum();
        let new = Outlook {
            leader,
            refusing: quorum.is_err(),
        };
        self.outlook.send_if_modified(|outlook| {
            let old = std::mem::replace(outlook, new);
            if old.leader != new.leader
                && let Some((id, term)) = new.leader
            {
                tracing::info!(
                    leader = self.contacts().name(id),
                    term,
                    "the store has a leader"
                );
            }
            if !old.refusing
                && let Err(error) = &quorum
            {
                tracing::warn!("{error}");
            }
            old != new
        });
    }

    /// Takes this member out of the cluster for good. The first reason given stands.
    pub fn stop(&self, reason: String) {
        self.failure.get_or_init(|| match self.gauge.fault() {
            Some(fault) => {
                tracing::error!(reason, "the disk has failed");
                fault.to_string()
            }
            None => reason,
        });
        self.stopped.cancel();
        self.publish();
    }

    /// Why it has stopped, in the few words that other members are told.
    pub fn fault(&self) -> Option<Fault> {
        self.failure()?;
        Some(self.gauge.fault().unwrap_or(Fault::Other))
    }

    /// Compares another member's state with this one's, at the last of its digests that can be.
    pub fn audit(&self, id: MemberId, theirs: impl DoubleEndedIterator<Item = Digest>) {
        let applied = self.replica.read();
        let judge = |digest| Some((digest, applied.digests.agrees(digest)?));
        if let Some((digest, agrees)) = theirs.rev().find_map(judge) {
            let mut contacts = self.contacts();
            if !agrees && contacts.differs_at(id).is_none() {
                let (member, revision) = (contacts.name(id), digest.revision);
                tracing::error!(member, revision, "its state differs from this member's");
            }
            contacts.compared(id, (!agrees).then_some(digest.revision));
        }
    }

    pub fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    pub fn outlook(&self) -> watch::Receiver<Outlook> {
        self.outlook.subscribe()
    }

    pub fn check_quorum(&self) -> Result<(), Error> {
        if let Some(reason) = self.failure() {
            return Err(Error::Stopped(reason.clone()));
        }
        // Requests wait out a join that goes well, as they do an election.
        let overdue = self.has_ended() || self.started.elapsed() >= QUORUM_TIMEOUT;
        if let Some(reason) = self.outside().filter(|_| overdue) {
            return Err(Error::NotAMember(reason));
        }
        let no_quorum = self.contacts().no_quorum(Instant::now());
        match no_quorum {
            Some(no_quorum) => Err(Error::NoQuorum(no_quorum)),
            None if self.pace.lock().is_stuck() => Err(Error::LeftBehind),
            None => Ok(()),
        }
    }

    pub fn applied_index(&self) -> u64 {
        self.replica
            .read()
            .meta
            .last_log_id
            .map_or(0, |id| id.index)
    }

    pub async fn quorum_lost(&self) -> Error {
        let mut outlook = self.outlook();
        loop {
            if outlook.borrow_and_update().refusing
                && let Err(error) = self.check_quorum()
            {
                return error;
            }
            outlook
                .changed()
                .await
                .expect("a member outlives its outlook");
        }
    }

    fn term(&self) -> Term {
        self.log.vote().map_or(0, |vote| vote.leader_id.term)
    }

    /// The term whose election this member won, if Raft has not heard of a later one.
    pub fn won_term(&self) -> Option<Term> {
        let metrics = self.raft()?.server_metrics();
        let (state, vote) = {
            let metrics = metrics.borrow_watched();
            (metrics.state, metrics.vote)
        };
        let term = vote.leader_id.term;
        let current = state == ServerState::Leader && term == self.term();
        (current && !self.has_ended()).then_some(term)
    }

    /// The live leader, which may be this member.
    pub fn leader(&self) -> Option<(MemberId, Term)> {
        let own = self.id()?;
        let (now, term, won) = (Instant::now(), self.term(), self.won_term());
        let contacts = self.contacts();
        match won {
            _ if !contacts.has_called_the_roll(now) => None,
            Some(term) if contacts.has_majority(now) && !contacts.outdated(term) => {
                Some((own, term))
            }
            _ => contacts
                .live_leader(term, now)
                .filter(|_| !self.has_ended()),
        }
    }

    /// Whether it has no live leader, and nothing else keeps it from an election.
    pub fn may_seek_leader(&self) -> bool {
        self.leader().is_none()
            && !self.has_ended()
            && self.contacts().has_called_the_roll(Instant::now())
    }

    /// This member's term as leader, and when the majority's latest confirmation of it runs out.
    fn confirmation(&self) -> Option<(Term, Instant)> {
        let (term, now) = (self.won_term()?, Instant::now());
        let until = self.contacts().confirmed_at(term, now)? + self.config.timers.confirmation();
        (now < until).then_some((term, until))
    }

    /// The term in which this member may judge leases: it leads, a majority has just confirmed
    /// that, and it has applied all that its predecessors committed.
    pub fn listening_term(&self) -> Option<Term> {
        let (term, _) = self.confirmation()?;
        let applied = self.replica.read().meta.last_log_id?;
        (applied.leader_id.term == term).then_some(term)
    }

    /// A predecessor's last confirmation came from a majority that has since voted for this
    /// member, so it began before this member won, and has run out one confirmation later.
    ///
    /// That holds while the membership changes. Each judges by the latest roster in its own log,
    /// and a change waits until the last is committed. So the rosters of a leader and of the next
    /// to be elected differ by at most one voter, and their majorities overlap.
    pub fn leading_until(&self) -> Option<Instant> {
        let hidden = *self.hidden.lock();
        let (term, until) = self
            .confirmation()
            .filter(|(term, _)| Some(*term) != hidden)?;
        let mut won = self.won.lock();
        won.take_if(|(earlier, _)| *earlier != term);
        let (_, since) = won.get_or_insert((term, Instant::now()));
        (since.elapsed() > self.config.timers.confirmation() + SUCCESSION_MARGIN).then_some(until)
    }

    /// Stops claiming to lead in a term, or with `None` claims it again.
    pub fn hide_leadership(&self, term: Option<Term>) {
        *self.hidden.lock() = term;
    }

    /// Whether the cluster has been working at any time since this member started. A leader that
    /// is not warm, and has met no member that is, knows that the whole cluster was off.
    pub fn is_warm(&self) -> bool {
        self.warm.load(Ordering::Relaxed)
    }

    pub fn set_warm(&self) {
        self.warm.store(true, Ordering::Relaxed);
    }

    /// Cluster time.
    pub fn now(&self) -> SystemTime {
        let earliest = self.replica.read().earliest_now();
        self.contacts()
            .time(host::clock(), earliest, Instant::now())
    }

    /// The longest that a request waits while a majority is reachable.
    pub fn patience(&self) -> Duration {
        REQUEST_TIMEOUT + self.config.timers.election_if_alive
    }

    /// Puts a request to a member, which may be this one.
    pub async fn ask(&self, id: MemberId, request: Request) -> Result<Response, CallError> {
        if Some(id) == self.id() {
            return Ok(peer::answer(self, request).await);
        }
        self.call(id, request).await
    }

    /// Puts a request to another member.
    pub async fn call(&self, id: MemberId, request: Request) -> Result<Response, CallError> {
        let links = self.peers.get(id).ok_or(CallError::NotSent)?;
        links
            .for_request(&request)
            .call(&request, self.patience())
            .await
    }
}
