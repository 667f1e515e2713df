//! The nodes' part: heartbeats, and what a kubelet would say of its pods. Nothing runs.
//!
//! A pod's image chooses its fate: `broken` never turns ready, `exit:N` ends at once with that
//! code, `crash:N` has been restarted N times, and any other runs until it is told to `finish`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, Preconditions},
};
use parking_lot::Mutex;
use quorumpi_api::{
    cache::{Cache, Key, Scope},
    lease::NODE_NAMESPACE,
    pod,
    selector::Selector,
    taint,
    task::Task,
};
use serde_json::{Value, from_value, json};
use tokio::time::{sleep, timeout};

use crate::{
    planes::DEADLINE,
    usage::{Reading, Readings},
};

/// What the script has decreed.
#[derive(Default)]
pub struct Orders {
    /// The nodes that report.
    awake: BTreeSet<String>,
    /// Exit codes, by the pods' uids.
    exits: BTreeMap<String, i32>,
    /// Whether deleted pods take their time to stop.
    pub linger: bool,
    /// The millicores that the running pods share, and the mebibytes that each of them uses.
    pub load: Option<(u64, u64)>,
}

#[derive(Clone)]
pub struct Nodes {
    client: Client,
    pods: Cache<Pod>,
    nodes: Cache<Node>,
    pub orders: Arc<Mutex<Orders>>,
    /// Held during a round of heartbeats, so that none follows a node's last.
    beating: Arc<tokio::sync::Mutex<()>>,
}

/// A write may lose a race with a controller, and is then made again in the next round.
fn unless_overtaken<T>(outcome: kube::Result<T>) {
    match outcome {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
        outcome => drop(outcome.unwrap()),
    }
}

impl Nodes {
    pub fn start(client: &Client, readings: Readings) -> (Self, [Task; 2]) {
        let nodes = Self {
            client: client.clone(),
            pods: Cache::start(client.clone(), Scope::default()),
            nodes: Cache::start(client.clone(), Scope::default()),
            orders: Arc::default(),
            beating: Arc::default(),
        };
        let tasks = [
            Task::spawn(nodes.clone().beat()),
            Task::spawn(nodes.clone().run_pods(readings)),
        ];
        (nodes, tasks)
    }

    /// Registers a node with two cores and 2 GiB, and waits until it takes pods.
    pub async fn add(&self, name: &str, mut labels: BTreeMap<&str, &str>) {
        let cpu = labels.remove("cpu").unwrap_or("2");
        labels.insert("kubernetes.io/hostname", name);
        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "status": {
                "capacity": {"cpu": cpu, "memory": "2Gi", "pods": "20"},
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            },
        });
        let api = Api::<Node>::all(self.client.clone());
        let node = from_value(node).unwrap();
        api.create(&Default::default(), &node).await.unwrap();
        let lease = json!({"metadata": {"name": name}, "spec": {"holderIdentity": name}});
        let (leases, lease) = (self.leases(), from_value(lease).unwrap());
        leases.create(&Default::default(), &lease).await.unwrap();
        self.revive(name).await;
        self.nodes.relist().await;
        let open = self.nodes.until(|nodes| {
            let node = nodes.get(&Key::global(name));
            node.is_some_and(|node| taint::of(node).is_empty())
        });
        timeout(DEADLINE, open).await.unwrap();
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), NODE_NAMESPACE)
    }

    async fn renew(&self, node: &str, seconds: u32) {
        let now = format!("{:.6}", Timestamp::now());
        let renewal = json!({"spec": {"renewTime": now, "leaseDurationSeconds": seconds}});
        let (leases, patch) = (self.leases(), Patch::Merge(renewal));
        unless_overtaken(leases.patch(node, &Default::default(), &patch).await);
    }

    /// A lease is long, so that a busy machine cannot silence a node by accident.
    async fn beat(self) {
        loop {
            let round = self.beating.lock().await;
            let awake = self.orders.lock().awake.clone();
            for node in awake {
                self.renew(&node, 3600).await;
            }
            drop(round);
            sleep(Duration::from_secs(2)).await;
        }
    }

    pub async fn silence(&self, nodes: &[&str]) {
        let _between_rounds = self.beating.lock().await;
        for node in nodes {
            self.orders.lock().awake.remove(*node);
        }
        futures::future::join_all(nodes.iter().map(|node| self.renew(node, 3))).await;
    }

    pub async fn revive(&self, node: &str) {
        self.renew(node, 3600).await;
        self.orders.lock().awake.insert(node.into());
        for pressure in ["MemoryPressure", "DiskPressure", "PIDPressure"] {
            self.report(node, pressure, "False").await;
        }
        self.report(node, "Ready", "True").await;
    }

    /// Sets one of a node's conditions.
    pub async fn report(&self, node: &str, type_: &str, status: &str) {
        let now = Timestamp::now();
        let condition = json!({
            "type": type_, "status": status, "reason": "Reported", "message": "The test says so",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        });
        let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        let api = Api::<Node>::all(self.client.clone());
        api.patch_status(node, &Default::default(), &patch)
            .await
            .unwrap();
    }

    /// Ends at most so many of the running pods that match a selector.
    pub async fn finish(&self, selector: &str, code: i32, most: usize) {
        self.pods.relist().await;
        let selector: Selector = selector.parse().unwrap();
        let mut pods = self.pods.list();
        pods.retain(|pod| pod::is_active(pod) && selector.matches(pod.labels()));
        assert!(!pods.is_empty(), "no running pod matches {selector}");
        let exits = pods.iter().take(most).map(|pod| (pod.uid().unwrap(), code));
        self.orders.lock().exits.extend(exits);
    }

    async fn run_pods(self, readings: Readings) {
        loop {
            let mut pods = self.pods.list();
            let awake = self.orders.lock().awake.clone();
            pods.retain(|pod| pod::node_name(pod).is_some_and(|node| awake.contains(node)));
            for pod in &pods {
                self.tend(pod).await;
            }
            pods.retain(|pod| pod::is_active(pod) && pod::phase(pod) == "Running");
            let read = |pod: &Arc<Pod>| {
                let (millicores, mebibytes) = self.orders.lock().load?;
                let reading = Reading {
                    uid: pod.uid()?,
                    container: pod.spec.as_ref()?.containers[0].name.clone(),
                    millicores: millicores / pods.len() as u64,
                    mebibytes,
                };
                Some((pod.name_any(), reading))
            };
            *readings.lock() = pods.iter().filter_map(read).collect();
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn tend(&self, pod: &Pod) {
        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap());
        let leaving = pod.metadata.deletion_timestamp.is_some() && !self.orders.lock().linger;
        let container = &pod.spec.as_ref().unwrap().containers[0];
        let image = container.image.as_deref().unwrap();
        let number = |prefix| {
            image
                .strip_prefix(prefix)
                .map(|n| n.parse::<i32>().unwrap())
        };
        let ordered = self.orders.lock().exits.get(&pod.uid().unwrap()).copied();
        // Only a pod that outlives its deletion is seen to have been killed.
        let killed = (leaving && !pod.finalizers().is_empty()).then_some(143);
        let exit = ordered.or(number("exit:")).or(killed);
        let ready = exit.is_none() && image != "broken" && number("crash:").is_none();
        let (now, phase) = (Timestamp::now(), phase_after(exit));
        if !pod::has_finished(pod) && (pod::phase(pod), pod::is_ready(pod)) != (phase, ready) {
            let state = match exit {
                Some(code) => json!({"terminated": {"exitCode": code, "finishedAt": now}}),
                None => json!({"running": {"startedAt": now}}),
            };
            let status = json!({
                "phase": phase, "startTime": pod.creation_timestamp(),
                "conditions": [ready_condition(ready)],
                "containerStatuses": [{
                    "name": container.name, "image": image, "imageID": "", "ready": ready,
                    "restartCount": number("crash:").unwrap_or(0), "state": state,
                }],
            });
            let metadata = json!({"resourceVersion": pod.resource_version()});
            let patch = Patch::Strategic(json!({"metadata": metadata, "status": status}));
            unless_overtaken(
                api.patch_status(&pod.name_any(), &Default::default(), &patch)
                    .await,
            );
        } else if leaving && pod.metadata.deletion_grace_period_seconds != Some(0) {
            let this_one = Preconditions {
                uid: pod.uid(),
                resource_version: None,
            };
            let manner = DeleteParams::default()
                .grace_period(0)
                .preconditions(this_one);
            unless_overtaken(api.delete(&pod.name_any(), &manner).await);
        }
    }
}

fn phase_after(exit: Option<i32>) -> &'static str {
    match exit {
        None => "Running",
        Some(0) => "Succeeded",
        Some(_) => "Failed",
    }
}

fn ready_condition(ready: bool) -> Value {
    let status = if ready { "True" } else { "False" };
    json!({"type": "Ready", "status": status, "lastTransitionTime": Timestamp::now()})
}
