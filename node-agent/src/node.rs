//! Keeps this board's Node object in the API, and true.
//!
//! The agent creates the Node, a controller gives it a pod range, the agent sets that up, and only
//! then does the node turn Ready. From then on its status is written only when it differs from
//! what the API shows: when the node controller has marked it Unknown, say, and it is back.
//!
//! Left out: reserving memory for the daemons, and evicting pods under pressure.

mod board;

use std::{convert::Infallible, time::Duration};

use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{
        DaemonEndpoint, Node, NodeAddress, NodeCondition, NodeDaemonEndpoints, NodeStatus,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, ResourceExt, api::PostParams};
use quorumpi_api::{
    address::hardware_address,
    board::ANNOTATION,
    config::{AGENT_PORT, BoardConfig},
    events::Note,
    join::Role,
    node::{self, HARDWARE_ANNOTATION, architecture},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Agent, Error,
    failure::blocking,
    heartbeat::{Missed, explain},
    network::{self, Routes},
};
use board::{Board, Pressure};
pub use board::{MemoryCgroupOff, Space, check_memory_cgroup, disk_bytes, facts};

/// How often free memory, disk and process ids are measured. The kernel announces none of them.
const MEASURE_EVERY: Duration = Duration::from_secs(10);
/// How long one write may take.
const WRITE_DEADLINE: Duration = Duration::from_secs(5);
/// The pause after one that failed.
const RETRY: Duration = Duration::from_millis(250);

/// Maintains the Node, and the routes to the other Nodes' pods.
pub async fn maintain(agent: &Agent) -> Result<Infallible, Error> {
    let (wanted, routes) = watch::channel(None);
    tokio::select! {
        failed = network::keep_routes(agent, routes) => Ok(failed?),
        failed = follow_nodes(agent, wanted) => failed,
    }
}

async fn follow_nodes(
    agent: &Agent,
    routes: watch::Sender<Option<Routes>>,
) -> Result<Infallible, Error> {
    let board = Board::inspect(agent.layout.data(), agent.runtime.version().await?)?;
    agent.heartbeat.answered().await;
    let nodes = agent.caches.of::<Node>();
    let mut changes = nodes.subscribe();
    nodes.synced().await;
    let mut images = agent.images.listing();
    let mut reports = agent.upkeep.report.subscribe();
    let mut complaint = None;
    loop {
        let all = nodes.list();
        routes.send_replace(Some(network::routes_to(
            all.iter().map(|n| &**n),
            &agent.config,
        )));
        let own = all
            .iter()
            .find(|node| node.metadata.name.as_ref() == Some(&agent.config.name));
        let problem = match timeout(WRITE_DEADLINE, sync(agent, &board, own.map(|n| &**n))).await {
            Ok(Ok(())) => None,
            // The cache is behind, and the change that it lacks will wake this loop.
            Ok(Err(Missed::Api(kube::Error::Api(status)))) if status.code == 409 => None,
            Ok(Err(Missed::Api(error))) => Some(explain(&error)),
            Ok(Err(missed)) => Some(missed.to_string()),
            Err(_) => Some(format!("no answer in {WRITE_DEADLINE:?}")),
        };
        if let Some(problem) = problem.as_ref().filter(|_| problem != complaint) {
            tracing::warn!("cannot update the Node, and will keep trying: {problem}");
        }
        complaint = problem;
        tokio::select! {
            _ = changes.changed() => {}
            _ = images.changed() => {}
            _ = reports.changed() => {}
            () = sleep(if complaint.is_some() { RETRY } else { MEASURE_EVERY }) => {}
        }
        agent.heartbeat.answered().await;
    }
}

async fn sync(agent: &Agent, board: &Board, own: Option<&Node>) -> Result<(), Missed> {
    let api = Api::<Node>::all(agent.client.clone());
    let mut node = own.cloned().unwrap_or_else(|| registration(&agent.config));
    let network = match network::range_of(&node) {
        Some(range) => agent
            .network
            .configure(range)
            .await
            .map_err(|error| error.to_string()),
        None => Err("the controller manager has not given this node a pod range yet".into()),
    };
    let data = agent.layout.data().to_owned();
    let pressure = blocking(move || Pressure::measure(&data)).await;
    let pressure = pressure
        .inspect_err(|failure| tracing::debug!("{failure}"))
        .ok();
    let before = node.status.take().unwrap_or_default();
    let conditions = conditions(&network, pressure);
    let mut after = status(&before, &agent.config, board, conditions, agent.clock.now());
    after.images = Some(agent.images.listing().borrow().clone()).filter(|all| !all.is_empty());
    // The card may have been moved to another board, which is then the one to know again.
    let hardware = hardware_address(&agent.config.interface);
    let report = agent.upkeep.report.borrow().clone();
    let report = report.and_then(|report| serde_json::to_string(&report).ok());
    let mut is_current = after == before;
    for (key, text) in [(HARDWARE_ANNOTATION, hardware), (ANNOTATION, report)] {
        if let Some(text) = text.filter(|it| node.annotations().get(key) != Some(it)) {
            node.annotations_mut().insert(key.into(), text);
            is_current = false;
        }
    }
    if is_current {
        return Ok(());
    }
    // Ready is true only of a node whose Lease is live, or the controller would undo it.
    agent.heartbeat.claim().await?;
    let turned_ready = is_ready(&after) && !is_ready(&before);
    node.status = Some(after);
    let (name, params) = (node.name_any(), PostParams::default());
    if own.is_none() {
        node = api.create(&params, &node).await?;
        tracing::info!("registered the Node {name}");
    } else {
        node = api.replace_status(&name, &params, &node).await?;
    }
    if turned_ready {
        tracing::info!("the node is Ready");
        let message = format!("Node {name} status is now: NodeReady");
        agent
            .events
            .record(Note::normal(&node, "NodeReady", message));
        if let Err(off) = check_memory_cgroup() {
            let note = Note::warning(&node, "MemoryCgroupOff", off.to_string());
            agent.events.record(note);
        }
    }
    Ok(())
}

fn is_ready(status: &NodeStatus) -> bool {
    status
        .conditions
        .iter()
        .flatten()
        .any(|c| c.type_ == "Ready" && c.status == "True")
}

/// The Node as the agent first creates it.
fn registration(config: &BoardConfig) -> Node {
    let (role, compact) = (Role::of(config), config.cluster.compact);
    node::registration(&config.name, role, architecture(), compact)
}

/// The conditions that the agent owns, without their times.
fn conditions(network: &Result<Ipv4Net, String>, pressure: Option<Pressure>) -> Vec<NodeCondition> {
    let condition = |type_: &str, holds: bool, reason: &str, message: &str| NodeCondition {
        type_: type_.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason: Some(reason.into()),
        message: Some(message.into()),
        ..NodeCondition::default()
    };
    let mut conditions = Vec::new();
    for (type_, short, what, bad, good) in pressure.iter().flat_map(|p| {
        [
            (
                "MemoryPressure",
                p.memory,
                "memory",
                "InsufficientMemory",
                "SufficientMemory",
            ),
            (
                "DiskPressure",
                p.disk,
                "disk space",
                "DiskPressure",
                "NoDiskPressure",
            ),
            (
                "PIDPressure",
                p.pids,
                "process ids",
                "InsufficientPID",
                "SufficientPID",
            ),
        ]
    }) {
        let (reason, amount) = if short {
            (bad, "is short of")
        } else {
            (good, "has enough")
        };
        let message = format!("the board {amount} {what}");
        conditions.push(condition(
            type_,
            short,
            &format!("KubeletHas{reason}"),
            &message,
        ));
    }
    conditions.push(match network {
        Ok(_) => condition(
            "Ready",
            true,
            "KubeletReady",
            "the agent is ready to run pods",
        ),
        Err(why) => condition("Ready", false, "KubeletNotReady", why),
    });
    conditions
}

/// The status that the Node should have. What is already right in `before` stays as it is.
fn status(
    before: &NodeStatus,
    config: &BoardConfig,
    board: &Board,
    conditions: Vec<NodeCondition>,
    now: Timestamp,
) -> NodeStatus {
    let mut merged = before.conditions.clone().unwrap_or_default();
    for mut new in conditions {
        new.last_heartbeat_time = Some(Time(now));
        new.last_transition_time = Some(Time(now));
        match merged.iter_mut().find(|old| old.type_ == new.type_) {
            Some(old) if old.status != new.status => *old = new,
            Some(old) => (old.reason, old.message) = (new.reason, new.message),
            None => merged.push(new),
        }
    }
    let addresses = [
        ("InternalIP", config.address.to_string()),
        ("Hostname", config.name.clone()),
    ];
    let addresses = addresses.map(|(type_, address)| NodeAddress {
        type_: type_.into(),
        address,
    });
    NodeStatus {
        addresses: Some(addresses.into()),
        allocatable: Some(board.capacity.clone()),
        capacity: Some(board.capacity.clone()),
        conditions: Some(merged),
        daemon_endpoints: Some(NodeDaemonEndpoints {
            kubelet_endpoint: Some(DaemonEndpoint {
                port: AGENT_PORT.into(),
            }),
        }),
        node_info: Some(board.info.clone()),
        ..before.clone()
    }
}

#[cfg(test)]
pub mod tests {
    use quorumpi_api::config::{ClusterConfig, Member};

    use super::*;

    /// The configuration of a board in a cluster whose only member is `cp1`.
    pub fn config(name: &str) -> BoardConfig {
        BoardConfig {
            name: name.into(),
            address: [10, 76, 0, 11].into(),
            interface: "eth0".into(),
            paths: Default::default(),
            cluster: ClusterConfig {
                timing: Default::default(),
                floating_address: [10, 76, 0, 10].into(),
                pod_range: "10.244.0.0/16".parse().unwrap(),
                compact: false,
                members: vec![Member {
                    name: "cp1".into(),
                    address: [10, 76, 0, 11].into(),
                }],
            },
            firmware: Default::default(),
        }
    }

    #[test]
    fn only_control_plane_boards_with_workers_are_tainted() {
        let taints = |config: &BoardConfig| registration(config).spec.unwrap().taints;
        let mut member = config("cp1");
        assert_eq!(
            taints(&member).unwrap()[0].key,
            "node-role.kubernetes.io/control-plane"
        );
        member.cluster.compact = true;
        assert_eq!(taints(&member), None);
        assert_eq!(taints(&config("worker1")), None);
        assert!(
            registration(&config("worker1"))
                .labels()
                .contains_key("node-role.kubernetes.io/worker")
        );
    }

    #[test]
    fn the_status_changes_only_when_it_is_wrong() {
        let (config, folder) = (config("cp1"), std::env::temp_dir());
        let board = Board::inspect(&folder, "runc://1".into()).unwrap();
        let pressure = Pressure::measure(&folder).unwrap();
        let at = |before: &NodeStatus, network: &Result<_, _>, second| {
            let now = Timestamp::from_second(second).unwrap();
            status(
                before,
                &config,
                &board,
                conditions(network, Some(pressure)),
                now,
            )
        };
        let network = Ok(config.cluster.pod_range);
        let waiting = at(&NodeStatus::default(), &Err("no range".into()), 1);
        assert!(!is_ready(&waiting));
        let ready = at(&waiting, &network, 2);
        assert!(is_ready(&ready));
        assert_eq!(at(&ready, &network, 3), ready);

        let mut marked = ready;
        marked
            .conditions
            .iter_mut()
            .flatten()
            .for_each(|c| c.status = "Unknown".into());
        assert!(is_ready(&at(&marked, &network, 4)));
    }
}
