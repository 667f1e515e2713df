//! Runs the pods that are bound to this node.
//!
//! Each pod has a [`machine`], which decides and does no I/O; a [`worker`], which does what it
//! decides; a [`provision`]er, which keeps its volumes; and a [`report`]er, which copies its status to
//! the API. A pod's worker waits neither for other pods nor for the API.
//!
//! This module starts the workers and tells each what the API says of its pod. Until the API has
//! been heard, a worker from before an agent restart carries on from its saved machine. After a
//! power cut there are no saved machines, so nothing runs until the API says that it should.

mod container;
mod downward;
mod etc;
mod hook;
mod last_words;
mod launch;
mod machine;
mod probe;
mod provision;
mod report;
mod supplies;
#[cfg(test)]
mod tests;
mod tokens;
mod volumes;
mod watches;
mod worker;

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Container, ContainerPort, ContainerStatus, Pod, PodStatus};
use quorumpi_api::{
    cache::{Cache, Scope},
    clock::Uptime,
    signal::PodLight,
    trace::Mark,
};
use tokio::{sync::watch, task::JoinSet};

use crate::{Agent, Error, failure::Purpose, layout::is_plain_name};
pub use downward::Facts;
use machine::Machine;
pub use watches::Watches;

/// The pods on this node, by uid.
pub type Pods = BTreeMap<String, Summary>;
/// Where the workers show their pods to the rest of the agent.
pub type Roster = watch::Sender<Pods>;

/// One pod, as its worker sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    /// When it came to this node.
    pub since: Uptime,
    /// Its LED. A pod that has completed has none.
    pub light: Option<PodLight>,
    pub status: Arc<PodStatus>,
    /// Its ports that the node's own address should lead to.
    pub ports: Vec<ContainerPort>,
}

impl Summary {
    /// The status of each container, init containers too.
    pub fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        let lists = [
            &self.status.container_statuses,
            &self.status.init_container_statuses,
        ];
        lists.into_iter().flatten().flatten()
    }

    /// Those that are running.
    pub fn running(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.containers()
            .filter(|status| status.state.iter().any(|state| state.running.is_some()))
    }
}

/// A pod's containers, each at the place by which it is known: the main ones, then the init ones.
fn specs(pod: &Pod) -> impl Iterator<Item = &Container> {
    let specs = pod.spec.iter();
    specs.flat_map(|spec| {
        spec.containers
            .iter()
            .chain(spec.init_containers.iter().flatten())
    })
}

fn is_on_host_network(pod: &Pod) -> bool {
    pod.spec
        .as_ref()
        .is_some_and(|spec| spec.host_network == Some(true))
}

/// What the API says of a pod.
#[derive(Clone, Debug)]
enum Assignment {
    /// Nothing yet, to this agent.
    Unheard,
    /// It is bound to this node.
    Bound(Arc<Pod>),
    /// It no longer exists.
    Gone,
}

/// The workers, and the channel to each.
#[derive(Default)]
struct Workers {
    tasks: JoinSet<String>,
    assignments: HashMap<String, watch::Sender<Assignment>>,
}

/// Runs a worker for every pod that is, or was, this node's.
pub async fn supervise(agent: &Arc<Agent>) -> Result<Infallible, Error> {
    let mut workers = Workers::default();
    for uid in agent.layout.pods_in_memory()? {
        match worker::load(agent, &uid) {
            Ok(machine) => workers.start(agent, machine),
            Err(failure) => {
                tracing::warn!("{failure}; the pod's containers will be started afresh");
                worker::clear(agent, &uid).await?;
            }
        }
    }

    tokio::select! {
        failed = follow_pods(agent, &mut workers) => return failed,
        () = agent.heartbeat.revoked() => {}
    }
    // The cluster has given these pods to other boards, and will tell this one nothing more.
    workers.assign(agent, Vec::new());
    while let Some(ended) = workers.tasks.join_next().await {
        ended.to("keep a pod's worker running")?;
    }
    std::future::pending().await
}

async fn follow_pods(agent: &Arc<Agent>, workers: &mut Workers) -> Result<Infallible, Error> {
    agent.heartbeat.answered().await;
    let scope = Scope::fields(format!("spec.nodeName={}", agent.config.name));
    let pods = Cache::<Pod>::start(agent.client.clone(), scope);
    let mut changes = pods.subscribe();
    pods.synced().await;
    workers.assign(agent, pods.list());
    for uid in agent.layout.pods_on_disk()? {
        if !workers.assignments.contains_key(&uid) {
            workers.discard(agent, uid);
        }
    }
    loop {
        tokio::select! {
            _ = changes.changed() => workers.assign(agent, pods.list()),
            Some(ended) = workers.tasks.join_next() => {
                workers.assignments.remove(&ended.to("keep a pod's worker running")?);
            }
        }
    }
}

impl Workers {
    fn start(&mut self, agent: &Arc<Agent>, machine: Machine) {
        let (assign, assignment) = watch::channel(Assignment::Unheard);
        let (agent, uid) = (agent.clone(), machine.uid().to_owned());
        if let Some(address) = machine.held_address() {
            agent.network.reserve(address);
        }
        self.assignments.insert(uid.clone(), assign);
        self.tasks.spawn(async move {
            worker::run(agent, machine, assignment).await;
            uid
        });
    }

    /// Removes the files of a pod that went while the power was off.
    fn discard(&mut self, agent: &Arc<Agent>, uid: String) {
        let agent = agent.clone();
        self.tasks.spawn(async move {
            worker::remove(&agent, &uid).await;
            uid
        });
    }

    fn assign(&mut self, agent: &Arc<Agent>, pods: Vec<Arc<Pod>>) {
        let bound: HashMap<_, _> = pods
            .iter()
            .filter_map(|pod| Some((pod.metadata.uid.as_deref()?, pod)))
            .collect();
        for (uid, pod) in &bound {
            if self.assignments.contains_key(*uid) {
                continue;
            }
            if specs(pod)
                .map(|container| &*container.name)
                .chain([*uid])
                .all(is_plain_name)
            {
                // One that has a status was noticed long ago, before this board lost its power.
                if pod.status.iter().all(|it| it.container_statuses.is_none()) {
                    Mark::of(11, &pod.metadata).leave();
                }
                self.start(agent, Machine::new(Arc::clone(pod), worker::now(agent)));
            } else {
                tracing::warn!(
                    "ignoring the pod {uid:?}: its uid or a container's name is invalid"
                );
            }
        }
        for (uid, assign) in &self.assignments {
            assign.send_if_modified(|old| {
                *old = match (&*old, bound.get(uid.as_str())) {
                    (Assignment::Bound(old), Some(new)) if Arc::ptr_eq(old, new) => return false,
                    (_, Some(new)) => Assignment::Bound(Arc::clone(new)),
                    (_, None) => Assignment::Gone,
                };
                true
            });
        }
    }
}
