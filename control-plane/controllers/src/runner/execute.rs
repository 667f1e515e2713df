//! Carries a plan out, and waits until the caches show the result.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use kube::{
    Client,
    api::{ListParams, Patch, PatchParams, PostParams},
    core::{Request, request},
};
use quorumpi_api::{
    delivery::{Fate, deliver},
    events::Recorder,
    usage,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::premise;
use crate::{
    cluster::{AnyCache, AnySnapshot, Cluster},
    controller::Readings,
    kind::{Id, Kind},
    plan::{Plan, Step, Target, Write},
};

/// How many writes of one batch may be on their way at once.
const CONCURRENT_WRITES: usize = 64;
/// How long a cache may take to show a write before it is made to list again.
const CATCH_UP: Duration = Duration::from_secs(2);

/// Why a plan was not carried out in full.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("it was decided from a picture that is out of date: {0}")]
    Stale(String),
    #[error("the API refused: {0}")]
    Refused(String),
    #[error("the API did not answer: {0}")]
    Unanswered(String),
}

impl From<request::Error> for Failure {
    fn from(error: request::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

impl Failure {
    pub fn log(&self, controller: &str, id: &Id) {
        match self {
            Self::Stale(_) => tracing::debug!("{controller} will look at {id} again: {self}"),
            _ => tracing::info!("{controller} will look at {id} again: {self}"),
        }
    }
}

/// The controllers' two ends of the API.
pub struct Executor {
    pub client: Client,
    pub caches: BTreeMap<Kind, Arc<dyn AnyCache>>,
}

impl Executor {
    /// What the caches show now.
    pub fn cluster(&self) -> Cluster {
        let caches = self.caches.iter();
        Cluster(caches.map(|(kind, c)| (*kind, c.snapshot())).collect())
    }

    /// Whatever the outcome, the caches show all that was saved by the time this returns.
    pub async fn execute(&self, plan: Plan, recorder: &Recorder) -> Result<(), Failure> {
        for premise in &plan.premises {
            premise::confirm(&self.client, premise).await?;
        }
        let mut sent = Vec::new();
        let mut outcome = Ok(());
        for batch in plan.batches {
            let mut requests = Vec::new();
            for step in batch {
                requests.push(self.take(step, recorder));
            }
            let mut answers = stream::iter(requests).buffer_unordered(CONCURRENT_WRITES);
            while let Some((write, fate)) = answers.next().await {
                outcome = outcome.and(verdict(&fate));
                sent.push((write, fate));
            }
            if outcome.is_err() {
                break;
            }
        }
        self.catch_up(&sent).await;
        outcome
    }

    /// Asks the metrics API about the pods that match a selector.
    pub async fn measure(&self, (namespace, selector): (String, String)) -> Readings {
        let requests = Request::new(format!(
            "/apis/{}/namespaces/{namespace}/pods",
            usage::API_VERSION
        ));
        let request = requests.list(&ListParams::default().labels(&selector));
        let list = async { premise::list(&self.client, request?).await };
        list.await.map_err(|failure| failure.to_string())
    }

    async fn take(&self, step: Step, recorder: &Recorder) -> (Write, Fate) {
        let fate = match encode(&step.write) {
            Ok(request) => deliver(&self.client, request).await,
            Err(error) => {
                let status = kube::core::Status::failure(&error.to_string(), "BadRequest");
                Fate::Refused(status.boxed())
            }
        };
        match (verdict(&fate), step.saved, step.refused) {
            (Ok(()), Some(note), _) => recorder.record(note),
            (Err(Failure::Refused(why)), _, Some(mut note)) => {
                note.message.push_str(&why);
                recorder.record(note);
            }
            _ => {}
        }
        (step.write, fate)
    }

    async fn catch_up(&self, sent: &[(Write, Fate)]) {
        let mut in_doubt = BTreeSet::new();
        for (write, fate) in sent {
            let kind = write.id().kind;
            let shown = match fate {
                Fate::Refused(_) => true,
                Fate::Saved(revision) if !in_doubt.contains(&kind) => {
                    let condition = |snapshot: &dyn AnySnapshot| shows(snapshot, write, *revision);
                    let shown = self.caches[&kind].until(&condition);
                    timeout(CATCH_UP, shown).await.is_ok()
                }
                Fate::Saved(_) | Fate::Unknown(_) => false,
            };
            in_doubt.extend((!shown).then_some(kind));
        }
        for kind in in_doubt {
            self.caches[&kind].relist().await;
        }
    }
}

fn verdict(fate: &Fate) -> Result<(), Failure> {
    Err(match fate {
        Fate::Saved(_) => return Ok(()),
        Fate::Refused(status) if matches!(status.code, 404 | 409) => {
            Failure::Stale(status.message.clone())
        }
        Fate::Refused(status) => Failure::Refused(status.message.clone()),
        Fate::Unknown(why) => Failure::Unanswered(why.clone()),
    })
}

/// Whether a snapshot shows a write that was saved at `revision`.
fn shows(snapshot: &dyn AnySnapshot, write: &Write, revision: Option<u64>) -> bool {
    let reached = revision.is_some_and(|revision| snapshot.revision() >= revision);
    match write {
        // The answer to a deletion need not name the deletion's own revision.
        Write::Delete(target, _) => snapshot.meta(&target.id.key).is_none_or(|meta| {
            meta.uid != target.uid || (reached && meta.deletion_timestamp.is_some())
        }),
        _ => reached,
    }
}

fn encode(write: &Write) -> Result<http::Request<Vec<u8>>, request::Error> {
    let Id { kind, key } = write.id();
    let (requests, name) = (kind.requests(&key.namespace), &key.name);
    let params = PostParams::default();
    let body = |object| serde_json::to_vec(object).map_err(request::Error::SerializeBody);
    let set_metadata = |target: &Target, field: &str, value: Value| {
        let metadata = json!({"resourceVersion": target.resource_version, field: value});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        requests.patch(name, &PatchParams::default(), &patch)
    };
    match write {
        Write::Create(object) => requests.create(&params, body(object)?),
        Write::Update(object) => requests.replace(name, &params, body(object)?),
        Write::UpdateStatus(object) => {
            requests.replace_subresource("status", name, &params, body(object)?)
        }
        Write::Finalize(object) => {
            requests.replace_subresource("finalize", name, &params, body(object)?)
        }
        Write::SetOwners(target, owners) => {
            let owners = (!owners.is_empty()).then_some(owners);
            set_metadata(target, "ownerReferences", json!(owners))
        }
        Write::SetFinalizers(target, finalizers) => {
            let finalizers = (!finalizers.is_empty()).then_some(finalizers);
            set_metadata(target, "finalizers", json!(finalizers))
        }
        Write::Scale(target, replicas) => {
            let metadata = json!({"resourceVersion": target.resource_version});
            let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"replicas": replicas}}));
            requests.patch_subresource("scale", name, &PatchParams::default(), &patch)
        }
        Write::Delete(_, manner) => requests.delete(name, manner),
    }
}
