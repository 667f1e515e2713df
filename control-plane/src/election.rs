//! Electing the one active scheduler, controller manager and set of operators.
//!
//! Each runs on every control-plane board, and all but one stand by. The one that holds the Lease
//! works through a client that puts the lease's epoch on every write. It may not notice at once
//! that it has lost the lease, and it need not: the store rejects its writes from that moment.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use quorumpi_api::{
    cache::{Cache, Scope},
    chronicle::{self, What},
    clock::Clock,
    config::BoardConfig,
    events::{Note, Recorder},
    lease::{Claim, EPOCH_ANNOTATION, Fence, SYSTEM_NAMESPACE},
    task::Task,
};
use quorumpi_apiserver::ApiServer;
use quorumpi_store::Timers;
use tokio::time::{Instant, sleep};

/// A lease is renewed this many times in its period, so that a few late renewals do no harm.
const RENEWALS_PER_PERIOD: u32 = 5;
/// The pause before a claim that failed, for want of a quorum, is made again.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// One board's candidate for one lease.
pub(crate) struct Candidate {
    lease: &'static str,
    board: String,
    period: Duration,
    timers: Timers,
    ends_with_board: bool,
    server: ApiServer,
    clock: Clock,
    held_until: Mutex<Option<Instant>>,
}

impl Candidate {
    pub fn new(lease: &'static str, config: &BoardConfig, server: ApiServer, clock: Clock) -> Self {
        let timing = config.cluster.timing.timing();
        Self {
            lease,
            board: config.name.clone(),
            period: timing.component_lease,
            timers: crate::timers(config),
            ends_with_board: timing.end_dead_holders_lease,
            server,
            clock,
            held_until: Mutex::new(None),
        }
    }

    /// The user as which the component acts.
    pub fn user(&self) -> String {
        format!("system:{}", self.lease)
    }

    /// Whether this board held the lease less than a period ago.
    pub fn is_active(&self) -> bool {
        self.held_until
            .lock()
            .is_some_and(|until| Instant::now() < until)
    }

    /// Stands by, runs `work` while it holds the lease, and stands by again, for ever.
    pub async fn run<F>(&self, work: impl Fn(Client) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (lease, client) = (self.lease, self.server.client(&self.user(), None));
        let scope = Scope {
            namespace: Some(SYSTEM_NAMESPACE.into()),
            fields: Some(format!("metadata.name={lease}")),
        };
        let leases = Cache::<Lease>::start(client.clone(), scope);
        let events = Recorder::new(client.clone(), lease, "", self.clock.clone());
        loop {
            // A new identity cannot renew the old epoch, so each spell of work has its own. Then a write that is
            // still on its way from the last spell cannot land in the middle of the next.
            let claim = Claim {
                holder_identity: format!("{}_{:08x}", self.board, fastrand::u32(..)),
                lease_duration_seconds: u32::try_from(self.period.as_secs()).unwrap_or(u32::MAX),
                ends_with_board: self.ends_with_board.then(|| self.board.clone()),
                restarting: false,
            };
            let mut granted = Some(self.acquire(&client, &claim, &leases).await);
            while let Some(epoch) = granted {
                tracing::info!(lease, epoch, "took the lease");
                chronicle::note(What::LeaseTaken, &self.board, lease);
                let fence = Fence {
                    namespace: SYSTEM_NAMESPACE.into(),
                    name: lease.into(),
                    epoch,
                };
                let _working = Task::spawn(work(self.server.client(&self.user(), Some(fence))));
                let message = format!("{} became leader", claim.holder_identity);
                let _announcing =
                    Task::spawn(announce(leases.clone(), epoch, events.clone(), message));
                granted = self.hold(&client, &claim, epoch).await;
            }
            *self.held_until.lock() = None;
            tracing::info!(lease, "standing by");
        }
    }

    /// Claims the lease each time that it changes, until the claim is granted.
    async fn acquire(&self, client: &Client, claim: &Claim, leases: &Cache<Lease>) -> u64 {
        let mut changes = leases.subscribe();
        loop {
            match self.claim(client, claim).await {
                Ok(Some(epoch)) => return epoch,
                Ok(None) => {
                    // A Lease that someone wrote by hand has no epoch, and no event marks its end.
                    let claimed =
                        |lease: &Lease| lease.annotations().contains_key(EPOCH_ANNOTATION);
                    let end_is_announced = leases.list().iter().any(|lease| claimed(lease));
                    tokio::select! {
                        _ = changes.changed() => {}
                        () = sleep(self.period), if !end_is_announced => {}
                    }
                }
                Err(error) => {
                    tracing::debug!(lease = self.lease, %error, "a claim has failed");
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Renews the lease until its epoch ends. Gives the next epoch, if a late renewal won that too.
    async fn hold(&self, client: &Client, claim: &Claim, epoch: u64) -> Option<u64> {
        loop {
            self.timers
                .next_tick_of(self.period / RENEWALS_PER_PERIOD)
                .await;
            match self.claim(client, claim).await {
                Ok(Some(current)) if current == epoch => {}
                Ok(next) => return next,
                Err(error) => {
                    tracing::warn!(lease = self.lease, %error, "cannot renew the lease");
                    return None;
                }
            }
        }
    }

    async fn claim(&self, client: &Client, claim: &Claim) -> kube::Result<Option<u64>> {
        let asked = Instant::now();
        let verdict = claim.send(client, SYSTEM_NAMESPACE, self.lease).await?;
        self.clock.set(verdict.now);
        *self.held_until.lock() = verdict.epoch.map(|_| asked + self.period);
        Ok(verdict.epoch)
    }
}

/// Records an Event on the Lease, once the cache shows the grant.
async fn announce(leases: Cache<Lease>, epoch: u64, events: Recorder, message: String) {
    leases.reached(epoch).await;
    if let Some(lease) = leases.list().first() {
        events.record(Note::normal(&**lease, "LeaderElection", message));
    }
}
