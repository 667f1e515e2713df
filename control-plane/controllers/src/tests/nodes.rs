//! Silent nodes, evictions and pod ranges.

use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::api::DeleteParams;
use quorumpi_api::lease::{EPOCH_ANNOTATION, EXPIRED_ANNOTATION};
use serde_json::{Value, json};

use super::{
    condition, web,
    world::{World, id},
};
use crate::plan::Premise;

/// Nodes `a` and `b`, and on `a` a ready pod `p` that tolerates silence for a second.
fn cluster() -> World {
    let mut world = World::new(0);
    for node in ["a", "b"] {
        report(&mut world, node, "True");
        expire(&mut world, node, false);
    }
    let toleration = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "tolerationSeconds": 1});
    add_pod(&mut world, "p", "a", json!([toleration]));
    world.run();
    world
}

fn add_pod(world: &mut World, name: &str, node: &str, tolerations: Value) {
    let spec = json!({"containers": [], "nodeName": node, "tolerations": tolerations});
    world.apply::<Pod>(
        name,
        json!({"metadata": {"labels": {"app": "web"}}, "spec": spec}),
    );
}

fn report(world: &mut World, node: &str, ready: &str) {
    let conditions = json!([{"type": "Ready", "status": ready}]);
    world.apply::<Node>(node, json!({"status": {"conditions": conditions}}));
}

fn expire(world: &mut World, node: &str, expired: bool) {
    let annotations = json!({EPOCH_ANNOTATION: "1", EXPIRED_ANNOTATION: expired.to_string()});
    let lease = format!("kube-node-lease/{node}");
    world.apply::<Lease>(&lease, json!({"metadata": {"annotations": annotations}}));
}

fn taints(world: &World, node: &str) -> Vec<String> {
    let node = world.get::<Node>(node);
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    let line = |taint: &Value| format!("{}:{}", taint["key"], taint["effect"]).replace('"', "");
    taints
        .map(|taint| line(taint).replace("node.kubernetes.io/", ""))
        .collect()
}

fn is_evicted(world: &World, pod: &str) -> bool {
    world.get::<Pod>(pod)["metadata"]["deletionTimestamp"].is_string()
}

#[test]
fn a_silent_nodes_pods_are_replaced_when_their_toleration_ends() {
    let mut world = cluster();
    world.apply::<ReplicaSet>("web", json!({"spec": web(1, "v1")}));
    expire(&mut world, "a", true);
    world.wait(999);
    assert_eq!(
        condition(&world.get::<Node>("a"), "Ready")["reason"],
        "NodeStatusUnknown"
    );
    assert_eq!(
        taints(&world, "a"),
        ["unreachable:NoSchedule", "unreachable:NoExecute"]
    );
    assert_eq!(
        condition(&world.get::<Pod>("p"), "Ready")["status"],
        "False"
    );
    assert!(
        world
            .events
            .contains(&"NodeNotReady: Node a status is now: NodeNotReady".into())
    );
    assert!(!is_evicted(&world, "p"));
    world.wait(1);
    assert!(is_evicted(&world, "p"));
    assert_eq!(world.all::<Pod>().len(), 2);
}

#[test]
fn a_node_that_returns_in_time_keeps_its_pods() {
    let mut world = cluster();
    expire(&mut world, "a", true);
    world.wait(900);
    expire(&mut world, "a", false);
    report(&mut world, "a", "True");
    world.wait(60_000);
    assert!(taints(&world, "a").is_empty() && !is_evicted(&world, "p"));
    assert_eq!(
        world.events.last().unwrap(),
        "TaintManagerEviction: Cancelling deletion of Pod ns/p"
    );
}

#[test]
fn a_node_is_marked_only_if_its_lease_is_still_as_the_cache_shows_it() {
    let mut world = cluster();
    expire(&mut world, "a", true);
    let plan = world.plan("node-controller", &id::<Node>("a"), None);
    let lease = id::<Lease>("kube-node-lease/a");
    assert!(matches!(&plan.premises[..], [Premise::Unchanged(seen)] if seen.id == lease));
}

#[test]
fn a_new_holder_counts_a_toleration_from_the_start() {
    let mut world = cluster();
    expire(&mut world, "a", true);
    world.wait(900);
    world.take_over();
    world.wait(900);
    assert!(!is_evicted(&world, "p"));
    world.wait(100);
    assert!(is_evicted(&world, "p"));
}

#[test]
fn nothing_is_evicted_while_every_node_is_down() {
    let mut world = cluster();
    expire(&mut world, "a", true);
    world.wait(500);
    expire(&mut world, "b", true);
    world.wait(60_000);
    assert_eq!(taints(&world, "a"), ["unreachable:NoSchedule"]);
    assert!(!is_evicted(&world, "p"));
    expire(&mut world, "b", false);
    report(&mut world, "b", "True");
    world.wait(1000);
    assert!(is_evicted(&world, "p"));
}

#[test]
fn once_most_nodes_are_down_no_more_of_them_lose_their_pods() {
    let mut world = cluster();
    for (node, expired) in [("c", true), ("d", true), ("e", false)] {
        report(&mut world, node, "True");
        expire(&mut world, node, expired);
    }
    world.settle();
    expire(&mut world, "a", true);
    world.wait(60_000);
    assert_eq!(
        (taints(&world, "a").len(), taints(&world, "c").len()),
        (1, 2)
    );
    assert!(!is_evicted(&world, "p"));
    expire(&mut world, "c", false);
    report(&mut world, "c", "True");
    world.wait(1000);
    assert!(is_evicted(&world, "p"));
}

#[test]
fn a_lease_that_is_rewritten_as_a_kubelets_is_runs_out_too() {
    let mut world = cluster();
    report(&mut world, "c", "True");
    for (wait, expected) in [(39_999, "True"), (39_999, "True"), (40_000, "Unknown")] {
        world.apply::<Lease>(
            "kube-node-lease/c",
            json!({"spec": {"leaseDurationSeconds": 40}}),
        );
        world.wait(wait);
        assert_eq!(
            condition(&world.get::<Node>("c"), "Ready")["status"],
            expected
        );
    }
}

#[test]
fn a_users_taint_evicts_the_intolerant_at_once_and_outlasts_ours() {
    let mut world = cluster();
    add_pod(&mut world, "tolerant", "a", json!([{"operator": "Exists"}]));
    let spec = json!({"unschedulable": true, "taints": [{"key": "k", "effect": "NoExecute"}]});
    world.apply::<Node>("a", json!({"spec": spec}));
    report(&mut world, "a", "False");
    world.settle();
    assert!(is_evicted(&world, "p"));
    let ours = [
        "not-ready:NoSchedule",
        "not-ready:NoExecute",
        "unschedulable:NoSchedule",
    ];
    assert_eq!(taints(&world, "a")[1..], ours);

    world.apply::<Node>("a", json!({"spec": {"unschedulable": false}}));
    report(&mut world, "a", "True");
    world.wait(600_000);
    assert_eq!(taints(&world, "a"), ["k:NoExecute"]);
    assert!(!is_evicted(&world, "tolerant"));
}

#[test]
fn a_node_that_never_takes_its_lease_has_the_startup_grace() {
    let mut world = cluster();
    report(&mut world, "c", "True");
    world.wait(119_999);
    assert!(taints(&world, "c").is_empty());
    world.wait(1);
    assert_eq!(
        condition(&world.get::<Node>("c"), "Ready")["status"],
        "Unknown"
    );
}

#[test]
fn a_deleted_nodes_pods_go_at_once_but_those_of_an_unknown_node_wait_for_it() {
    let mut world = cluster();
    add_pod(&mut world, "early", "c", json!([]));
    world.delete::<Node>("a", DeleteParams::default());
    world.settle();
    assert!(world.get::<Pod>("p").is_null());
    let removal = "RemovingNode: Node a event: Removing Node a from Controller";
    assert!(world.events.contains(&removal.into()));
    world.wait(39_999);
    assert!(world.get::<Pod>("early").is_object());
    world.wait(1);
    assert!(world.get::<Pod>("early").is_null());
}

#[test]
fn each_node_has_its_own_range_and_a_deleted_nodes_is_used_again() {
    let mut world = cluster();
    report(&mut world, "c", "True");
    world.settle();
    let ranges = |world: &World| {
        json!(["a", "b", "c"].map(|n| world.get::<Node>(n)["spec"]["podCIDR"].clone()))
    };
    assert_eq!(
        ranges(&world),
        json!(["10.244.0.0/24", "10.244.1.0/24", null])
    );
    assert!(
        world
            .events
            .iter()
            .any(|event| event.starts_with("CIDRNotAvailable: Node c"))
    );
    world.delete::<Node>("a", DeleteParams::default());
    world.settle();
    assert_eq!(
        ranges(&world),
        json!([null, "10.244.1.0/24", "10.244.0.0/24"])
    );
}
