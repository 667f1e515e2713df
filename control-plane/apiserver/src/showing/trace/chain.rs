//! The Deployment, the ReplicaSet and the pod that a trace follows, and where they have stopped.

use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::{ContainerStatus, Pod},
};
use kube::{Resource as _, ResourceExt};
use quorumpi_api::pod::is_ready;
use quorumpi_store::Entry;
use serde::de::DeserializeOwned;

use super::owner;
use crate::{
    Server,
    error::Result,
    kinds::{DEPLOYMENTS, PODS, REPLICA_SETS, Resource},
    object::{peek, typed},
};

const REVISION: &str = "deployment.kubernetes.io/revision";

#[derive(Default)]
pub struct Chain {
    pub deployment: Option<Deployment>,
    pub set: Option<ReplicaSet>,
    pub pod: Option<Pod>,
}

impl Chain {
    /// Goes up from an object to its owners, and down to the pod that has most to tell.
    pub fn find(server: &Server, resource: &Resource, entry: &Entry) -> Result<Self> {
        let mut chain = Self::default();
        if resource.is(&PODS) {
            let pod: Pod = typed(entry)?;
            chain.set = parent(server, &pod)?;
            chain.pod = Some(pod);
        } else if resource.is(&DEPLOYMENTS) {
            let deployment: Deployment = typed(entry)?;
            if is_observed(&deployment) {
                let sets = children::<ReplicaSet>(server, &REPLICA_SETS, &deployment)?;
                let number =
                    |set: &ReplicaSet| set.annotations().get(REVISION)?.parse::<u64>().ok();
                chain.set = sets.into_iter().max_by_key(number);
            }
            chain.deployment = Some(deployment);
        } else {
            chain.set = Some(typed(entry)?);
        }
        let Some(set) = &chain.set else {
            return Ok(chain);
        };
        if chain.deployment.is_none() {
            chain.deployment = parent(server, set)?;
        }
        if chain.pod.is_none() && refusal(set).is_none() {
            let mut pods = children::<Pod>(server, &PODS, set)?;
            pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
            // One that is in trouble, or else the newest.
            let rank = |pod: &Pod| {
                (
                    stuck(pod).is_some(),
                    !is_ready(pod),
                    pod.creation_timestamp(),
                )
            };
            chain.pod = pods.into_iter().max_by_key(rank);
        }
        Ok(chain)
    }

    pub fn uids(&self) -> Vec<String> {
        let uids = [
            self.deployment.as_ref().and_then(ResourceExt::uid),
            self.set.as_ref().and_then(ResourceExt::uid),
            self.pod.as_ref().and_then(ResourceExt::uid),
        ];
        uids.into_iter().flatten().collect()
    }

    pub fn node(&self) -> Option<&str> {
        self.pod.as_ref()?.spec.as_ref()?.node_name.as_deref()
    }

    /// The step at which things stand still, and why.
    pub fn stuck(&self) -> Option<(u8, String)> {
        if let Some(pod) = &self.pod {
            return stuck(pod);
        } else if let Some(set) = &self.set {
            let why = match set.spec.as_ref().and_then(|spec| spec.replicas) {
                Some(0) => "it asks for 0 replicas",
                _ => "the controller manager has made no pod yet",
            };
            return Some((6, refusal(set).unwrap_or(why.into())));
        }
        let deployment = self.deployment.as_ref()?;
        let mut conditions = deployment
            .status
            .iter()
            .flat_map(|it| &it.conditions)
            .flatten();
        let halt = conditions.find(|it| it.type_ == "Progressing" && it.status != "True");
        Some(match halt.and_then(|it| it.message.clone()) {
            Some(why) => (4, why),
            None if is_observed(deployment) => (4, "it has no ReplicaSet yet".into()),
            None => (3, "no controller manager has looked at it yet".into()),
        })
    }

    /// What is wrong with a pod whose container has started.
    pub fn afterwards(&self) -> Option<String> {
        let pod = self
            .pod
            .as_ref()
            .filter(|pod| !is_ready(pod) && stuck(pod).is_none())?;
        let status = pod
            .status
            .as_ref()
            .filter(|it| it.phase.as_deref() != Some("Succeeded"))?;
        let waiting = status.container_statuses.iter().flatten().find_map(waits);
        Some(waiting.unwrap_or("the pod is not ready; `kubectl describe` shows its Events".into()))
    }
}

fn parent<K: kube::Resource + DeserializeOwned>(
    server: &Server,
    child: &impl kube::Resource,
) -> Result<Option<K>> {
    // An owner of the other kind is no link in this chain.
    let parent = owner(server, child.meta()).and_then(|entry| typed::<K>(&entry).ok());
    let owns = |parent: &K| {
        let mut owners = child.owner_references().iter();
        owners.any(|it| Some(&it.uid) == parent.meta().uid.as_ref())
    };
    Ok(parent.filter(owns))
}

fn children<K: DeserializeOwned>(
    server: &Server,
    resource: &Resource,
    parent: &impl kube::Resource,
) -> Result<Vec<K>> {
    let prefix = resource.prefix(&parent.namespace().unwrap_or_default());
    let (uid, mut found) = (parent.uid().unwrap_or_default(), Vec::new());
    for entry in server.store.local().list(&prefix).entries {
        let owners: Option<Vec<serde_json::Value>> =
            peek(&entry.value, "metadata.ownerReferences")?;
        if owners.iter().flatten().any(|owner| owner["uid"] == uid) {
            found.push(typed(&entry)?);
        }
    }
    Ok(found)
}

fn is_observed(deployment: &Deployment) -> bool {
    let status = deployment.status.as_ref();
    status.and_then(|it| it.observed_generation) == deployment.meta().generation
}

/// Why the API refuses a ReplicaSet's pods.
fn refusal(set: &ReplicaSet) -> Option<String> {
    let mut conditions = set.status.iter().flat_map(|it| &it.conditions).flatten();
    conditions
        .find(|it| it.type_ == "ReplicaFailure")?
        .message
        .clone()
}

fn stuck(pod: &Pod) -> Option<(u8, String)> {
    let (spec, status) = (pod.spec.as_ref()?, pod.status.clone().unwrap_or_default());
    let Some(node) = &spec.node_name else {
        let mut conditions = status.conditions.iter().flatten();
        let verdict = conditions.find(|it| it.type_ == "PodScheduled");
        let scheduler = spec.scheduler_name.as_deref().unwrap_or_default();
        return Some(match verdict.and_then(|it| it.message.clone()) {
            Some(why) if spec.scheduling_gates.is_some() => (8, why),
            Some(why) => (9, why),
            None => (
                8,
                format!("the scheduler {scheduler:?} has not looked at it"),
            ),
        });
    };
    let Some(containers) = &status.container_statuses else {
        let silence = format!("the agent on {node} has said nothing of it; is that node Ready?");
        return Some(status.message.map_or((11, silence), |why| (12, why)));
    };
    let has_run = |it: &&ContainerStatus| {
        let mut states = it.state.iter().chain(&it.last_state);
        let ends = states.clone().filter_map(|state| state.terminated.as_ref());
        let mut reasons = ends.map(|end| end.reason.as_deref());
        states.any(|state| state.running.is_some()) || reasons.any(|it| it != Some("StartError"))
    };
    let late = containers.iter().find(|it| !has_run(it))?;
    let mut inits = status.init_container_statuses.iter().flatten();
    let why = inits.find_map(waits).or_else(|| waits(late));
    Some((
        12,
        why.unwrap_or_else(|| format!("{} failed to start", late.name)),
    ))
}

fn waits(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let words = [&waiting.reason, &waiting.message].into_iter().flatten();
    let words = Vec::from_iter([&container.name].into_iter().chain(words).cloned());
    Some(words.join(": "))
}
