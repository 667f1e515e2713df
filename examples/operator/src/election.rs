//! Leader election with a Lease, by the rules that Kubernetes' own components follow.
//!
//! The holder writes the Lease every second. A candidate that has seen no write for the Lease's
//! duration, by its own clock, puts its own name in. Each write names the version that it read, so of
//! two candidates only one succeeds. The holder gives up sooner than any candidate will take over.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const RENEW_EVERY: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(4);
const LEASE_SECONDS: u8 = 6;

/// One candidate's part in the election.
pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease's last `resourceVersion`, and when that was first seen.
    seen: (Option<String>, Instant),
    /// When the last write that succeeded was begun.
    renewed: Instant,
}

impl Election {
    pub fn new(leases: Api<Lease>, name: &str, identity: &str) -> Self {
        let now = Instant::now();
        Self {
            leases,
            name: name.into(),
            identity: identity.into(),
            seen: (None, now),
            renewed: now,
        }
    }

    /// Returns once this candidate holds the Lease.
    pub async fn win(&mut self) {
        loop {
            match timeout(GIVE_UP_AFTER, self.claim()).await {
                Ok(Ok(true)) => return,
                Ok(Ok(false)) => {}
                Ok(Err(error)) => eprintln!("cannot claim the lease: {error}"),
                Err(_) => eprintln!("cannot claim the lease: the API does not answer"),
            }
            sleep(RENEW_EVERY).await;
        }
    }

    /// Renews the Lease, and returns when that has failed for too long.
    pub async fn keep(&mut self) {
        loop {
            let deadline = self.renewed + GIVE_UP_AFTER;
            let renew = async {
                sleep(RENEW_EVERY).await;
                self.claim().await
            };
            if let Err(_) | Ok(Ok(false)) = timeout_at(deadline, renew).await {
                return;
            }
        }
    }

    /// Writes this candidate's name in the Lease, unless another still holds it.
    async fn claim(&mut self) -> kube::Result<bool> {
        let began = Instant::now();
        let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_default();
        if self.seen.0 != lease.metadata.resource_version {
            self.seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let spec = lease.spec.get_or_insert_default();
        let is_anothers = spec
            .holder_identity
            .as_ref()
            .is_some_and(|holder| *holder != self.identity);
        if is_anothers && self.seen.1.elapsed().as_secs() < LEASE_SECONDS.into() {
            return Ok(false);
        }
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds = Some(LEASE_SECONDS.into());
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        lease.metadata.name = Some(self.name.clone());
        match lease.metadata.resource_version {
            Some(_) => {
                self.leases
                    .replace(&self.name, &PostParams::default(), &lease)
                    .await?
            }
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        self.renewed = began;
        Ok(true)
    }
}
