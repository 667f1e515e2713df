//! Marks a node that has fallen silent, and keeps its taints in step with its conditions.
//!
//! This controller does not time heartbeats. The store does, because only the Raft leader knows
//! whether anybody was listening, and it marks a silent node's Lease as expired. From that follow,
//! one write at a time: the node's conditions turn `Unknown`, it is tainted as unreachable, and its
//! pods stop being ready. When the node returns, its agent reports `Ready` again, and the taints go.
//!
//! If every node is down, the fault is more likely the network's than theirs, and there is nowhere
//! to move a pod to. No node then has a `NoExecute` taint, and so nothing is evicted. If most are
//! down, no more are given one.
//!
//! Left out: zones, and a limit on how fast nodes are tainted.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Node, NodeCondition, Pod, PodCondition, Taint},
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use quorumpi_api::{
    cache::Key,
    events::Note,
    lease::{EPOCH_ANNOTATION, NODE_NAMESPACE, has_expired},
    pod,
    taint::{self, NO_EXECUTE, NO_SCHEDULE, NOT_READY, UNREACHABLE, UNSCHEDULABLE},
    timing::NODE_STARTUP_GRACE,
};
use tokio::time::Instant;

use crate::{
    cluster::Cluster,
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Item, Kind},
    plan::{Plan, Premise, Step, Write},
    pods::seconds,
};

const READY: &str = "Ready";
/// The other conditions that an agent reports, each with the taint that it brings when true.
const PRESSURES: [(&str, &str); 3] = [
    ("MemoryPressure", taint::MEMORY_PRESSURE),
    ("DiskPressure", taint::DISK_PRESSURE),
    ("PIDPressure", taint::PID_PRESSURE),
];
/// Evictions stop once so many nodes are down, and they are this share of all.
const OUTAGE: (usize, f64) = (3, 0.55);

#[derive(Default)]
pub struct NodeLifecycle {
    /// The nodes that have been seen, each with the version of its Lease and the time when that came.
    known: HashMap<String, (Option<String>, Instant)>,
}

impl Controller for NodeLifecycle {
    fn name(&self) -> &'static str {
        "node-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            // One node's health bears on whether all are down, and so on every node's taints.
            if change.is::<Node>()
                || (change.is::<Lease>() && change.key().namespace == NODE_NAMESPACE)
            {
                let every = Wake::Every(Kind::of::<Node>(), String::new());
                return vec![Wake::global::<Node>(&change.key().name), every];
            }
            let ready = change.states::<Pod>().filter(|pod| pod::is_ready(pod));
            let nodes = ready.filter_map(pod::node_name);
            nodes.map(Wake::global::<Node>).collect()
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let name = &id.key.name;
        let Some(node) = seen.cluster.get::<Node>(&id.key) else {
            let notes = Vec::from_iter(self.known.remove(name).map(|_| farewell(name)));
            return Plan {
                notes,
                ..Plan::default()
            };
        };
        let registered = (!self.known.contains_key(name)).then(|| {
            let message = format!("Node {name} event: Registered Node {name} in Controller");
            Note::normal(node, "RegisteredNode", message)
        });
        let (silence, grace) = self.listen(node, seen);

        // The Node's cache may show the agent's return before the Lease's does. Without the
        // premise, a node that has just come back would be marked as silent again.
        let mut plan = match silence {
            None => Plan::of(retaint(node, seen)),
            Some(premise) => match mark_unknown(node, seen.now) {
                Some(step) => Plan::of([step]),
                None => Plan::of(retaint(node, seen).into_iter().chain(mark_pods(name, seen))),
            }
            .provided([premise]),
        };
        plan.notes.extend(registered);
        plan.waking_after(grace)
    }
}

impl NodeLifecycle {
    /// What shows that a node is silent, or else how long it has left if this controller must time it.
    fn listen(&mut self, node: &Node, seen: &Observed) -> (Option<Premise>, Option<Duration>) {
        let (lease, name) = (lease_of(node, seen.cluster), node.name_any());
        let version = lease.and_then(ResourceExt::resource_version);
        let heard = self
            .known
            .entry(name.clone())
            .or_insert((None, seen.instant));
        if heard.0 != version {
            *heard = (version, seen.instant);
        }
        let (premise, patience) = match lease {
            Some(lease) if has_expired(lease) => {
                (Premise::unchanged(Item::of(lease)), Duration::ZERO)
            }
            Some(lease) if lease.annotations().contains_key(EPOCH_ANNOTATION) => {
                return (None, None);
            }
            // The store cannot expire a Lease that is rewritten, as a kubelet's is, or was never taken.
            Some(lease) => {
                let period = lease
                    .spec
                    .as_ref()
                    .and_then(|spec| spec.lease_duration_seconds);
                (
                    Premise::unchanged(Item::of(lease)),
                    period.map_or(NODE_STARTUP_GRACE, seconds),
                )
            }
            None => (
                Premise::Gone(Id::new::<Lease>(Key::new(NODE_NAMESPACE, &name)), None),
                NODE_STARTUP_GRACE,
            ),
        };
        match patience.saturating_sub(seen.instant - heard.1) {
            Duration::ZERO => (Some(premise), None),
            left => (None, Some(left)),
        }
    }
}

pub fn is_ready(node: &Node) -> bool {
    condition(node, READY) == Some("True")
}

/// The Event for a node that has been deleted.
fn farewell(name: &str) -> Note {
    let mut node = Node::default();
    node.metadata.name = Some(name.into());
    let message = format!("Node {name} event: Removing Node {name} from Controller");
    Note::normal(&node, "RemovingNode", message)
}

fn lease_of<'a>(node: &Node, cluster: &'a Cluster) -> Option<&'a Lease> {
    cluster.get(&Key::new(NODE_NAMESPACE, &node.name_any()))
}

/// The status of one of a node's conditions.
fn condition<'a>(node: &'a Node, type_: &str) -> Option<&'a str> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    let found = conditions.iter().find(|known| known.type_ == type_);
    found.map(|known| known.status.as_str())
}

fn mark_unknown(node: &Node, now: Timestamp) -> Option<Step> {
    let mut marked = node.clone();
    let status = marked.status.get_or_insert_default();
    let conditions = status.conditions.get_or_insert_default();
    for type_ in PRESSURES.map(|(type_, _)| type_).into_iter().chain([READY]) {
        let unknown = |reason: &str, message: &str, last_heartbeat_time| NodeCondition {
            type_: type_.into(),
            status: "Unknown".into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_heartbeat_time,
            last_transition_time: Some(Time(now)),
        };
        match conditions.iter_mut().find(|known| known.type_ == type_) {
            Some(known) if known.status == "Unknown" => {}
            Some(known) => {
                let heard = known.last_heartbeat_time.take();
                *known = unknown(
                    "NodeStatusUnknown",
                    "Kubelet stopped posting node status.",
                    heard,
                );
            }
            None => conditions.push(unknown(
                "NodeStatusNeverUpdated",
                "Kubelet never posted node status.",
                node.creation_timestamp(),
            )),
        }
    }
    let message = format!("Node {} status is now: NodeNotReady", node.name_any());
    (marked != *node).then(|| Step {
        write: Write::UpdateStatus(marked.into()),
        saved: is_ready(node).then(|| Note::normal(node, "NodeNotReady", message)),
        refused: None,
    })
}

/// A silent node cannot say that its pods have stopped serving, so this says it for it.
fn mark_pods(node: &str, seen: &Observed) -> Vec<Step> {
    let not_ready = PodCondition {
        type_: READY.into(),
        status: "False".into(),
        ..PodCondition::default()
    };
    let mark = |pod: &Pod| {
        let marked = pod::with_condition(pod, not_ready.clone(), seen.now)?;
        let note = Note::warning(pod, "NodeNotReady", "Node is not ready");
        Some(Write::UpdateStatus(marked.into()).noting(note))
    };
    let pods = seen.cluster.all::<Pod>().on_node(node);
    pods.filter(|pod| pod::is_ready(pod))
        .filter_map(mark)
        .collect()
}

/// Each taint that this controller gives and takes, and whether the node should have it.
fn managed_taints(node: &Node, cluster: &Cluster) -> Vec<(&'static str, &'static str, bool)> {
    let is_down = |node: &Node| !is_ready(node) || lease_of(node, cluster).is_some_and(has_expired);
    let nodes = cluster.all::<Node>();
    let (all, down) = (
        nodes.iter().count(),
        nodes.iter().filter(|node| is_down(node)).count(),
    );
    let is_outage = down >= OUTAGE.0 && down as f64 >= OUTAGE.1 * all as f64;
    let is_evicting = |taint: &Taint| {
        taint.effect == NO_EXECUTE && [NOT_READY, UNREACHABLE].contains(&&*taint.key)
    };
    let may_evict = down < all && (!is_outage || taint::of(node).iter().any(is_evicting));
    let ready = condition(node, READY);
    let (not_ready, unreachable) = (ready == Some("False"), ready == Some("Unknown"));
    let mut managed = vec![
        (NOT_READY, NO_SCHEDULE, not_ready || ready.is_none()),
        (NOT_READY, NO_EXECUTE, not_ready && may_evict),
        (UNREACHABLE, NO_SCHEDULE, unreachable),
        (UNREACHABLE, NO_EXECUTE, unreachable && may_evict),
        (UNSCHEDULABLE, NO_SCHEDULE, taint::is_cordoned(node)),
    ];
    let pressed = |type_| condition(node, type_) == Some("True");
    managed.extend(PRESSURES.map(|(type_, key)| (key, NO_SCHEDULE, pressed(type_))));
    managed
}

fn retaint(node: &Node, seen: &Observed) -> Option<Step> {
    let mut taints = taint::of(node).to_vec();
    for (key, effect, wanted) in managed_taints(node, seen.cluster) {
        let is_it = |taint: &Taint| taint.key == key && taint.effect == effect;
        if !wanted {
            taints.retain(|taint| !is_it(taint));
        } else if !taints.iter().any(is_it) {
            taints.push(Taint {
                time_added: Some(Time(seen.now)),
                ..taint::new(key, effect)
            });
        }
    }
    (taints != taint::of(node)).then(|| {
        let mut node = node.clone();
        node.spec.get_or_insert_default().taints = (!taints.is_empty()).then_some(taints);
        Write::Update(node.into()).into()
    })
}
