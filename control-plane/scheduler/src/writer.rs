//! Writes a verdict: a binding, after those of the pod's claims, or else an explanation and the
//! deletion of any victims.

use std::{sync::LazyLock, time::Duration};

use futures::future::join_all;
use k8s_openapi::{
    api::core::v1::{
        Binding, Node, ObjectReference, PersistentVolume, PersistentVolumeClaim, Pod, PodCondition,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request::Error as BuildError},
};
use quorumpi_api::{
    cache::{Cache, Key, Snapshot},
    clock::Clock,
    delivery::{Fate, deliver},
    events::{Note, Recorder},
    metrics::{self, IntCounterVec},
    pod,
    volume::{self, SELECTED_NODE},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    NAME, preempt,
    verdict::{Verdict, nominated_node},
};

/// How long a pod waits after the API has refused a write for it.
const BACK_OFF: Duration = Duration::from_secs(1);
/// The same after a conflict, which means only that the cache was a moment behind.
const CONFLICT_BACK_OFF: Duration = Duration::from_millis(100);
/// How long the cache may take to show a preemption before it is made to list again.
const CATCH_UP: Duration = Duration::from_secs(2);
/// How long a pod keeps its room on a node while its claims are bound.
const CLAIM_PATIENCE: Duration = Duration::from_secs(10);

static ATTEMPTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Attempts to place a pod.";
    metrics::counter(
        "scheduler_schedule_attempts_total",
        help,
        &["profile", "result"],
    )
});

type Built = Result<http::Request<Vec<u8>>, BuildError>;

/// A verdict was not written in full, and its pod may now be decided afresh.
pub struct Unwritten;

pub struct Writer {
    pub client: Client,
    pub pods: Cache<Pod>,
    pub nodes: Cache<Node>,
    pub claims: Cache<PersistentVolumeClaim>,
    pub volumes: Cache<PersistentVolume>,
    pub recorder: Recorder,
    pub clock: Clock,
}

impl Writer {
    pub async fn write(&self, verdict: &Verdict) -> Result<(), Unwritten> {
        let outcome = self.carry_out(verdict).await;
        let result = match (&outcome, &verdict.placement.node) {
            (Err(_), _) => "error",
            (Ok(()), Ok(_)) => "scheduled",
            (Ok(()), Err(_)) => "unschedulable",
        };
        ATTEMPTS.with_label_values(&[NAME, result]).inc();
        outcome
    }

    async fn carry_out(&self, verdict: &Verdict) -> Result<(), Unwritten> {
        let pod = &*verdict.placement.pod;
        if let Ok(node) = &verdict.placement.node {
            let claims = verdict.claims.iter();
            let outcomes = join_all(claims.map(|claim| self.bind_claim(claim, pod, node))).await;
            outcomes.into_iter().collect::<Result<(), _>>()?;
            self.send(pod, bind(pod, node)).await?;
            let message = format!("Successfully assigned {} to {node}", Key::of(pod));
            self.recorder
                .record(Note::normal(pod, "Scheduled", message));
            return Ok(());
        }
        let why = verdict.record.message.as_deref().unwrap_or_default();
        self.recorder
            .record(Note::warning(pod, "FailedScheduling", why));
        if let Some(request) = self.explain(pod, why, verdict.nominee.as_deref()) {
            self.send(pod, request).await?;
        }
        let victims = verdict
            .victims
            .iter()
            .filter(|victim| pod::is_active(victim));
        let outcomes = join_all(victims.map(|victim| self.preempt(victim, verdict))).await;
        outcomes.into_iter().collect()
    }

    /// Tells a claim its pod's node, and waits until it has a volume that the node can reach.
    async fn bind_claim(
        &self,
        claim: &PersistentVolumeClaim,
        pod: &Pod,
        node: &str,
    ) -> Result<(), Unwritten> {
        let (key, version) = (Key::of(claim), claim.resource_version());
        let metadata = json!({"resourceVersion": version, "annotations": {SELECTED_NODE: node}});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let requests = Request::new(PersistentVolumeClaim::url_path(&(), Some(&key.namespace)));
        let request = requests.patch(&key.name, &PatchParams::default(), &patch);
        self.send(pod, request).await?;

        let is_bound = |claim: &PersistentVolumeClaim| volume::claim_phase(claim) == "Bound";
        let is_open = |now: &PersistentVolumeClaim| {
            let is_selected = now.annotations().contains_key(SELECTED_NODE);
            now.resource_version() == version || (is_selected && !is_bound(now))
        };
        let outcome = async {
            (self
                .claims
                .until(|all| all.get(&key).is_none_or(|now| !is_open(now))))
            .await;
            let claim = self.claims.get(&key).filter(|claim| is_bound(claim))?;
            let name = Key::global(volume::volume_name(&claim)?);
            self.volumes.until(|all| all.get(&name).is_some()).await;
            let (found, node) = (
                self.volumes.get(&name)?,
                self.nodes.get(&Key::global(node))?,
            );
            volume::is_reachable(&found, &node).then_some(())
        };
        let outcome = timeout(CLAIM_PATIENCE, outcome).await;
        outcome.ok().flatten().ok_or(Unwritten)
    }

    async fn send(&self, pod: &Pod, request: Built) -> Result<(), Unwritten> {
        let key = Key::of(pod);
        let refusal = match request {
            Err(error) => error.to_string(),
            Ok(request) => match deliver(&self.client, request).await {
                Fate::Saved(_) => return Ok(()),
                Fate::Refused(status) if matches!(status.code, 404 | 409) => {
                    sleep(CONFLICT_BACK_OFF).await;
                    return Err(Unwritten);
                }
                Fate::Refused(status) => status.message,
                // The pod stays assumed until the cache can say whether it was bound.
                Fate::Unknown(why) => {
                    tracing::info!("lists again to learn whether {key} was written: {why}");
                    self.pods.relist().await;
                    return Err(Unwritten);
                }
            },
        };
        tracing::warn!("cannot write {key}, and will retry: {refusal}");
        sleep(BACK_OFF).await;
        Err(Unwritten)
    }

    /// The write that says in the pod's status why it has no node, unless it says so already.
    fn explain(&self, pod: &Pod, why: &str, nominee: Option<&str>) -> Option<Built> {
        let condition = PodCondition {
            type_: "PodScheduled".into(),
            status: "False".into(),
            reason: Some("Unschedulable".into()),
            message: Some(why.into()),
            observed_generation: pod.metadata.generation,
            ..PodCondition::default()
        };
        let explained = pod::with_condition(pod, condition, self.clock.now());
        let mut explained =
            explained.or_else(|| (nominated_node(pod) != nominee).then(|| pod.clone()))?;
        explained.status.get_or_insert_default().nominated_node_name = nominee.map(String::from);
        let body = serde_json::to_vec(&explained).map_err(BuildError::SerializeBody);
        let (name, params) = (pod.name_any(), PostParams::default());
        Some(
            body.and_then(|body| requests(pod).replace_subresource("status", &name, &params, body)),
        )
    }

    /// Tells a victim why, deletes it, and waits until the cache shows that.
    async fn preempt(&self, victim: &Pod, verdict: &Verdict) -> Result<(), Unwritten> {
        let (name, uid) = (victim.name_any(), victim.uid());
        let why = format!("{NAME}: preempting to accommodate a higher priority pod");
        if let Some(marked) = pod::disrupted(victim, preempt::REASON, &why, self.clock.now()) {
            let status = json!({"conditions": [pod::condition(&marked, pod::DISRUPTION_TARGET)]});
            let patch = Patch::Strategic(json!({"metadata": {"uid": uid}, "status": status}));
            let request = requests(victim).patch_subresource(
                "status",
                &name,
                &PatchParams::default(),
                &patch,
            );
            self.send(victim, request).await?;
        }
        let this_one = Preconditions {
            uid: uid.clone(),
            resource_version: None,
        };
        let manner = DeleteParams::default().preconditions(this_one);
        self.send(victim, requests(victim).delete(&name, &manner))
            .await?;
        let message = format!(
            "Preempted by pod {} on node {}",
            verdict.placement.pod.uid().unwrap_or_default(),
            verdict.nominee.as_deref().unwrap_or_default()
        );
        self.recorder
            .record(Note::normal(victim, "Preempted", message));

        let key = Key::of(victim);
        let shown = |pods: &Snapshot<Pod>| {
            pods.get(&key)
                .is_none_or(|now| now.uid() != uid || !pod::is_active(now))
        };
        if timeout(CATCH_UP, self.pods.until(shown)).await.is_err() {
            self.pods.relist().await;
        }
        Ok(())
    }
}

fn requests(pod: &Pod) -> Request {
    Request::new(Pod::url_path(&(), pod.metadata.namespace.as_deref()))
}

/// The write that binds a pod. The uid keeps it from binding a later pod of the same name.
fn bind(pod: &Pod, node: &str) -> Built {
    let binding = Binding {
        metadata: ObjectMeta {
            name: pod.metadata.name.clone(),
            namespace: pod.metadata.namespace.clone(),
            uid: pod.metadata.uid.clone(),
            ..ObjectMeta::default()
        },
        target: ObjectReference {
            kind: Some("Node".into()),
            name: Some(node.into()),
            ..ObjectReference::default()
        },
    };
    let body = serde_json::to_vec(&binding).map_err(BuildError::SerializeBody)?;
    requests(pod).create_subresource("binding", &pod.name_any(), &PostParams::default(), body)
}
