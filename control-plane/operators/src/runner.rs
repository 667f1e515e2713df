//! The operators' loop: it looks, has the other modules decide, and writes what has changed.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::{Api, Client, ResourceExt, api::PostParams};
use quorumpi_api::{
    alert,
    board::is_ready,
    cache::{Cache, Cacheable, Caches, Key, revision_of},
    clock::Clock,
    events::{Note, Recorder},
    operations::PREFIX,
    platform::*,
    release::Release,
    status::Account,
    volume,
};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::{
    configuration,
    health::{Evidence, PARTS},
    preflight::{Facts, Verdict},
    rollout::{self, Progress},
    seen::Seen,
};

/// How often the members are looked at. What they know of each other is no object, and has no watch.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How long a cache may take to show a write, before the next round goes on without it.
const CATCH_UP: Duration = Duration::from_secs(2);

struct Runner<'a> {
    client: &'a Client,
    clock: &'a Clock,
    events: &'a Recorder,
    nodes: Cache<Node>,
    volumes: Cache<PersistentVolume>,
    operators: Cache<ClusterOperator>,
    versions: Cache<ClusterVersion>,
    configurations: Cache<ClusterConfiguration>,
}

pub async fn run(client: &Client, caches: &Caches, clock: &Clock, events: &Recorder) {
    let runner = Runner {
        client,
        clock,
        events,
        nodes: caches.of(),
        volumes: caches.of(),
        operators: caches.of(),
        versions: caches.of(),
        configurations: caches.of(),
    };
    let Runner {
        nodes,
        volumes,
        operators,
        versions,
        configurations,
        ..
    } = &runner;
    tokio::join!(
        nodes.relist(),
        volumes.relist(),
        operators.relist(),
        versions.relist(),
        configurations.relist()
    );
    let (mut boards, mut requests, mut settings) = (
        nodes.subscribe(),
        versions.subscribe(),
        configurations.subscribe(),
    );
    loop {
        if let Err(error) = runner.round().await {
            tracing::debug!(%error, "a round of the operators has failed, and will be made again");
        }
        tokio::select! {
            _ = boards.changed() => {}
            _ = requests.changed() => {}
            _ = settings.changed() => {}
            () = sleep(LOOK_EVERY) => {}
        }
    }
}

impl Runner<'_> {
    async fn round(&self) -> kube::Result<()> {
        let version = self.versions.get(&Key::global(VERSION_NAME));
        let settings = self.configurations.get(&Key::global(CONFIGURATION_NAME));
        // `repair` is about to make them.
        let Some((version, settings)) = version.zip(settings) else {
            return Ok(());
        };
        let mut account = Account::of_members(self.client).await?;
        let nodes = self.nodes.list();
        let nodes = Vec::from_iter(nodes.iter().map(|node| &**node));
        account
            .firing
            .extend(alert::of_nodes(nodes.iter().copied()));
        let (seen, now) = (Seen::new(account, nodes.iter().copied()), self.clock.now());

        let mut status = version.status.clone();
        let generation = version.metadata.generation.unwrap_or_default();
        if std::mem::replace(&mut status.observed_generation, generation) != generation
            && let Some(release) = &version.spec.desired_update
        {
            self.consider(&mut status, release).await?;
        }
        let id = format!("{:016x}", fastrand::u64(..));
        let decision = rollout::decide(&status, &settings.spec, &seen, &id, now);
        if decision.status != version.status {
            let status = decision.status;
            let new = ClusterVersion {
                status,
                ..(*version).clone()
            };
            self.write(&self.versions, &new).await?;
            self.announce(&version.status, &new);
        }

        let stranding = self.stranding(&nodes);
        let (seen, progress) = (&seen, &decision.progress);
        let evidence = Evidence {
            seen,
            progress,
            stranding: &stranding,
            now,
        };
        let reports = PARTS
            .iter()
            .map(async |part| self.report(part, &evidence).await);
        let (reported, configured, led) = tokio::join!(
            futures::future::try_join_all(reports),
            self.configure(&settings, progress, seen),
            self.hand_over(decision.new_leader),
        );
        reported.and(configured).and(led)
    }

    /// Accepts or refuses a request. A way back skips the checks, since it may be the cure.
    async fn consider(&self, status: &mut VersionStatus, release: &Release) -> kube::Result<()> {
        let facts = Facts::gather(self.client).await?;
        let lacking = facts.lacking(release).join(", ");
        let manifest = facts
            .manifest(release)
            .filter(|it| it.version == release.version);
        let refusal = if !lacking.is_empty() {
            Some(format!(
                "it is not on {lacking}; give its bundle to `quorumpi upgrade start`"
            ))
        } else if status.previous() == Some(release) {
            None
        } else if let Some(manifest) = manifest {
            let mut findings = facts.check(release, manifest).into_iter();
            match findings.find(|it| it.verdict == Verdict::Fail) {
                Some(finding) => Some(finding.message),
                None => match self.post("backup-on-members").await {
                    Err(kube::Error::Api(status)) => {
                        Some(format!("the backup failed: {}", status.message))
                    }
                    outcome => outcome.map(|()| None)?,
                },
            }
        } else {
            Some("no board has it; give its bundle to `quorumpi upgrade start`".into())
        };
        let (version, now) = (&release.version, self.clock.now());
        if let Some(why) = refusal {
            let message = format!("{version} is refused: {why}");
            status.conditions.set(
                RELEASE_ACCEPTED,
                false,
                ("PreconditionChecks", &message),
                now,
            );
        } else {
            let message = format!("{version} is accepted");
            status
                .conditions
                .set(RELEASE_ACCEPTED, true, ("PayloadLoaded", &message), now);
            status
                .conditions
                .set(FAILING, false, ("AsExpected", ""), now);
            rollout::begin(status, release.clone(), now);
        }
        Ok(())
    }

    fn announce(&self, old: &VersionStatus, version: &ClusterVersion) {
        let new = &version.status;
        if let Some(failing) = new.conditions.when(FAILING, true)
            && old.conditions.get(FAILING) != Some(failing)
        {
            tracing::warn!("{}", failing.message);
            self.events
                .record(Note::warning(version, "UpdateFailed", &failing.message));
        }
        if let Some(turn) = new.turn.as_ref().filter(|_| old.turn != new.turn) {
            let what = match new.under_way() {
                Some(update) => format!("version {}", update.release.version),
                None => "the new settings".into(),
            };
            let message = format!("{} is told to take {what}", turn.board);
            tracing::info!("{message}");
            self.events
                .record(Note::normal(version, "UpdatingBoard", message));
        }
        if old.under_way().is_some() && new.under_way().is_none() {
            let message = format!("the cluster's version is {}", new.desired.version);
            self.events
                .record(Note::normal(version, "UpdateEnded", message));
        }
    }

    async fn hand_over(&self, to: Option<String>) -> kube::Result<()> {
        match to {
            Some(member) => self.post(&format!("members/{member}/transfer")).await,
            None => Ok(()),
        }
    }

    async fn configure(
        &self,
        old: &ClusterConfiguration,
        progress: &Progress,
        seen: &Seen,
    ) -> kube::Result<()> {
        let status = configuration::status(old, progress, seen, self.clock.now());
        if status == old.status {
            return Ok(());
        }
        // The pods go first, so that a successor would find this still to be done.
        if let Some(profile) = configuration::new_profile(&old.status, &status) {
            configuration::retime_pods(self.client, profile).await?;
        }
        self.write(
            &self.configurations,
            &ClusterConfiguration {
                status,
                ..old.clone()
            },
        )
        .await
    }

    async fn report(
        &self,
        part: &crate::health::Part,
        evidence: &Evidence<'_>,
    ) -> kube::Result<()> {
        let mut operator = match self.operators.get(&Key::global(part.name)) {
            Some(operator) => (*operator).clone(),
            None => {
                let mut new = ClusterOperator::default();
                new.metadata.name = Some(part.name.into());
                Api::all(self.client.clone())
                    .create(&PostParams::default(), &new)
                    .await?
            }
        };
        let status = part.status(&operator.status, evidence);
        if status != operator.status {
            operator.status = status;
            self.write(&self.operators, &operator).await?;
        }
        Ok(())
    }

    fn stranding(&self, nodes: &[&Node]) -> BTreeSet<String> {
        let (ready, absent): (Vec<&Node>, _) = nodes.iter().partition(|node| is_ready(node));
        let holds_one = |node: &&Node| {
            self.volumes.list().iter().any(|it| {
                volume::is_reachable(it, node)
                    && !ready.iter().any(|other| volume::is_reachable(it, other))
            })
        };
        absent
            .into_iter()
            .filter(holds_one)
            .map(Node::name_any)
            .collect()
    }

    /// Writes a status, unless the object has changed since it was read.
    async fn write<K: Cacheable + Serialize>(
        &self,
        cache: &Cache<K>,
        object: &K,
    ) -> kube::Result<()> {
        let (api, name) = (Api::<K>::all(self.client.clone()), object.name_any());
        let written = api
            .replace_status(&name, &PostParams::default(), object)
            .await?;
        if timeout(
            CATCH_UP,
            cache.reached(revision_of(written.meta()).unwrap_or(0)),
        )
        .await
        .is_err()
        {
            tracing::debug!(name, "a cache is slow to show a write");
        }
        Ok(())
    }

    async fn post(&self, route: &str) -> kube::Result<()> {
        let request = http::Request::post(format!("{PREFIX}{route}")).body(Vec::new());
        self.client
            .request_text(request.map_err(kube::Error::HttpError)?)
            .await
            .map(drop)
    }
}
