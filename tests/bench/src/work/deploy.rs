//! Deployments, on Nodes that have no agents.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::client::{Client, DEADLINE, Watch, until};

pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

/// As much of a pod as is looked at.
#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub deletion_timestamp: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
}

#[derive(Deserialize)]
pub struct Status {
    pub phase: String,
    #[serde(rename = "podIP")]
    pub address: Option<std::net::Ipv4Addr>,
}

impl Pod {
    pub fn is_running(&self) -> bool {
        self.status.phase == "Running"
    }
}

/// A Node that is ready, roomy, and chosen by the pods that ask for this `pool`.
pub fn node(name: &str, pool: &str) -> Value {
    let room = json!({"cpu": "64", "memory": "256Gi", "pods": "500"});
    let ready = json!({"type": "Ready", "status": "True", "reason": "KubeletReady"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"pool": pool, "kubernetes.io/hostname": name}},
        "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
    })
}

fn bare_nodes() -> impl Iterator<Item = String> {
    (0..10).map(|number| format!("bare{number}"))
}

pub async fn add_nodes(client: &Client) -> Result<()> {
    for name in bare_nodes() {
        client.create(NODES, &node(&name, "bare")).await?;
    }
    Ok(())
}

pub async fn remove_nodes(client: &Client) -> Result<()> {
    for name in bare_nodes() {
        client.delete(&format!("{NODES}/{name}")).await?;
    }
    Ok(())
}

/// A Deployment of `hello`, whose pods have these further fields.
pub fn deployment(name: &str, replicas: usize, mut spec: Value) -> Value {
    let requests = json!({"cpu": "10m", "memory": "4Mi"});
    spec["containers"] = json!([{"name": "hello", "image": "quorumpi/hello:v1", "resources": {"requests": requests}}]);
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
        },
    })
}

/// Follows the pods of a Deployment, which need not exist yet.
pub async fn watch(client: &Client, name: &str) -> Result<Watch> {
    client
        .watch(&format!("{PODS}?labelSelector=app%3D{name}"))
        .await
}

/// Waits until so many different pods have been seen to pass a test, and gives the last.
pub async fn count(watch: &mut Watch, wanted: usize, test: impl Fn(&Pod) -> bool) -> Result<Pod> {
    let mut seen = HashSet::new();
    let counting = async {
        loop {
            let pod: Pod = watch.next().await?.object;
            if test(&pod) && seen.insert(pod.metadata.name.clone()) && seen.len() == wanted {
                return Ok(pod);
            }
        }
    };
    let outcome = timeout(DEADLINE, counting).await;
    outcome.with_context(|| format!("only {} of {wanted} pods came", seen.len()))?
}

/// A Deployment for the bare nodes, and a watch that is ready for its pods.
pub struct Order {
    name: String,
    replicas: usize,
    watch: Watch,
}

impl Order {
    pub async fn new(client: &Client, replicas: usize) -> Result<Self> {
        let name = format!("bench-{:x}", fastrand::u32(..));
        let watch = watch(client, &name).await?;
        Ok(Self {
            name,
            replicas,
            watch,
        })
    }

    /// Makes the Deployment, and waits until each pod is bound. A write that hangs is sent again.
    pub async fn place(&mut self, client: &Client) -> Result<()> {
        // These nodes never report, so they are soon tainted, and would never end a pod.
        let spec = json!({
            "nodeSelector": {"pool": "bare"}, "tolerations": [{"operator": "Exists"}],
            "terminationGracePeriodSeconds": 0,
        });
        let object = deployment(&self.name, self.replicas, spec);
        let create = async || client.create(DEPLOYMENTS, &object).await;
        until("a Deployment", Duration::from_millis(250), create).await?;
        let is_bound = |pod: &Pod| pod.spec.node_name.is_some();
        // Kubernetes ends a watch that falls behind. A new one begins with every pod as it is then.
        until("its pods", DEADLINE, async || {
            let outcome = count(&mut self.watch, self.replicas, is_bound).await;
            if outcome.is_err() {
                self.watch = watch(client, &self.name).await?;
            }
            outcome.map(drop)
        })
        .await
    }
}

/// How long a new Deployment takes to have all of its pods bound.
pub async fn bind(client: &Client, replicas: usize) -> Result<Duration> {
    let mut order = Order::new(client, replicas).await?;
    let began = Instant::now();
    order.place(client).await?;
    Ok(began.elapsed())
}

/// Waits until the controllers and the scheduler work, and leaves nothing behind.
pub async fn probe(client: &Client) -> Result<()> {
    let mut order = Order::new(client, 1).await?;
    order.place(client).await?;
    client
        .delete(&format!("{DEPLOYMENTS}/{}", order.name))
        .await
}
