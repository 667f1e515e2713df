//! The scheduler's decisions, without a cluster.

mod rules;
mod volumes;

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use quorumpi_api::cache::{Key, Snapshot};
use serde_json::{Value, from_value, json};

use crate::{
    queue::{Queue, alters_filters, frees_room},
    resources::Demand,
};

/// A node with two cores, 1 GiB and room for ten pods.
fn node(name: &str, spec: Value) -> Node {
    let allocatable = json!({"cpu": "2", "memory": "1Gi", "pods": "10"});
    let metadata = json!({"name": name, "labels": {"name": name}});
    from_value(json!({"metadata": metadata, "spec": spec, "status": {"allocatable": allocatable}}))
        .unwrap()
}

fn nodes(names: &[&str]) -> Snapshot<Node> {
    names.iter().map(|name| node(name, json!({}))).collect()
}

fn container(cpu: &str) -> Value {
    json!({"name": "c", "resources": {"requests": {"cpu": cpu}}})
}

fn pod(name: &str, cpu: &str, mut spec: Value) -> Pod {
    spec["containers"] = json!([container(cpu)]);
    let metadata = json!({"namespace": "ns", "name": name, "uid": name});
    from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn replica(name: &str, spec: Value) -> Pod {
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web",
        "uid": "web", "controller": true}]);
    let mut pod = pod(name, "0", spec);
    pod.metadata.owner_references = from_value(owner).unwrap();
    pod
}

/// Each waiting pod's node, or the reason why it has none.
fn place(queue: &mut Queue, pods: &Snapshot<Pod>, nodes: &Snapshot<Node>) -> Vec<String> {
    let placements = queue.next(pods, nodes, usize::MAX).into_iter();
    placements
        .map(|p| p.node.unwrap_or_else(|why| why))
        .collect()
}

fn place_once(pods: impl IntoIterator<Item = Pod>, nodes: &Snapshot<Node>) -> Vec<String> {
    place(&mut Queue::default(), &pods.into_iter().collect(), nodes)
}

#[test]
fn a_pod_that_fits_nowhere_is_told_each_reason_with_its_count() {
    let tainted = || json!({"taints": [{"key": "role", "value": "cp", "effect": "NoSchedule"}]});
    let cluster = Snapshot::from_iter([
        node("cp1", tainted()),
        node("cp2", tainted()),
        node("cordoned", json!({"unschedulable": true})),
        node("other", json!({})),
        node("small", json!({})),
    ]);
    let big = pod("big", "3", json!({"nodeSelector": {"name": "small"}}));
    let expected = "0/5 nodes are available: 1 Insufficient cpu, \
        1 node(s) didn't match Pod's node affinity/selector, 1 node(s) were unschedulable, \
        2 node(s) had untolerated taint(s).";
    assert_eq!(place_once([big.clone()], &cluster), [expected]);
    let expected = "no nodes available to schedule pods";
    assert_eq!(place_once([big], &nodes(&[])), [expected]);
}

#[test]
fn a_toleration_opens_a_tainted_or_cordoned_node() {
    let spec = json!({"unschedulable": true, "taints": [{"key": "k", "effect": "NoExecute"}]});
    let tolerant = pod("p", "1", json!({"tolerations": [{"operator": "Exists"}]}));
    let cluster = Snapshot::from_iter([node("a", spec)]);
    assert_eq!(place_once([tolerant], &cluster), ["a"]);
}

#[test]
fn a_node_that_prefers_no_pods_gets_them_last() {
    let reluctant = json!({"taints": [{"key": "k", "effect": "PreferNoSchedule"}]});
    let cluster = Snapshot::from_iter([node("a", reluctant), node("b", json!({}))]);
    let pods = ["1", "2", "3"].map(|name| pod(name, "1", json!({})));
    assert_eq!(place_once(pods, &cluster), ["b", "b", "a"]);
}

#[test]
fn replicas_spread_even_to_a_busier_node_and_other_pods_go_where_most_is_free() {
    let busy = || pod("busy", "1500m", json!({"nodeName": "a"}));
    let replicas = ["1", "2", "3", "4"].map(|name| replica(name, json!({})));
    let placed = place_once(replicas.into_iter().chain([busy()]), &nodes(&["a", "b"]));
    assert_eq!(placed, ["b", "a", "b", "a"]);
    let loners = ["1", "2"].map(|name| pod(name, "0", json!({})));
    let placed = place_once(loners.into_iter().chain([busy()]), &nodes(&["a", "b"]));
    assert_eq!(placed, ["b", "b"]);
}

#[test]
fn a_node_takes_no_more_pods_than_it_offers() {
    let pods = (0..11).map(|n| pod(&n.to_string(), "0", json!({})));
    let placed = place_once(pods, &nodes(&["a"]));
    assert_eq!(
        placed[9..],
        ["a", "0/1 nodes are available: 1 Too many pods."]
    );
}

#[test]
fn init_containers_count_one_at_a_time_and_sidecars_throughout() {
    let mut sidecar = container("200m");
    sidecar["restartPolicy"] = json!("Always");
    let cpu = |init: Value| {
        let pod = pod("p", "500m", json!({"initContainers": init}));
        Demand::of(&pod).requests.get("cpu")
    };
    assert_eq!(cpu(json!([container("100m"), container("1")])), 1000);
    assert_eq!(cpu(json!([sidecar])), 700);
    assert_eq!(cpu(json!([sidecar, container("1")])), 1200);
}

#[test]
fn the_highest_priority_goes_first_and_pods_that_are_not_ours_stay() {
    let pods = Snapshot::from_iter([
        pod("a", "2", json!({})),
        pod("b", "2", json!({"priority": 5})),
        pod("c", "0", json!({"schedulerName": "another"})),
        pod("d", "0", json!({"schedulingGates": [{"name": "wait"}]})),
    ]);
    let placements = Queue::default().next(&pods, &nodes(&["n"]), 9);
    let outcomes = placements
        .iter()
        .map(|p| (Key::of(&*p.pod).name, p.node.is_ok()));
    assert_eq!(
        Vec::from_iter(outcomes),
        [("b".into(), true), ("a".into(), false)]
    );
}

#[test]
fn an_assumed_pod_holds_its_room_until_its_binding_fails() {
    let (mut queue, nodes) = (Queue::default(), nodes(&["a"]));
    let mut pods = Snapshot::from_iter([pod("second", "2", json!({}))]);
    let assumed = queue.next(&pods, &nodes, 1).remove(0);
    pods.insert(Arc::new(pod("first", "2", json!({}))));
    let full = "0/1 nodes are available: 1 Insufficient cpu.";
    assert_eq!(place(&mut queue, &pods, &nodes), [full]);
    assert!(place(&mut queue, &pods, &nodes).is_empty());
    queue.retract(&assumed);
    assert_eq!(place(&mut queue, &pods, &nodes), ["a", full]);
}

#[test]
fn only_a_change_that_could_help_unparks_a_pod() {
    let running = pod("p", "1", json!({"nodeName": "a"}));
    let mut finished = running.clone();
    finished.status = from_value(json!({"phase": "Succeeded"})).unwrap();
    assert!(frees_room(Some(&running), None) && frees_room(Some(&running), Some(&finished)));
    assert!(!frees_room(None, Some(&running)) && !frees_room(Some(&running), Some(&running)));
    assert_eq!(
        place_once([finished, pod("q", "2", json!({}))], &nodes(&["a"])),
        ["a"]
    );

    let (open, closed) = (
        node("a", json!({})),
        node("a", json!({"unschedulable": true})),
    );
    let ranged = node("a", json!({"podCIDR": "10.244.0.0/24"}));
    assert!(alters_filters(Some(&closed), Some(&open)) && alters_filters(None, Some(&open)));
    assert!(!alters_filters(Some(&open), Some(&ranged)));
}

#[test]
fn no_node_is_overcommitted_however_late_the_cache_shows_bindings() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut queue, nodes) = (Queue::default(), nodes(&["a", "b", "c"]));
        let (mut pods, mut bound) = (Snapshot::default(), Vec::<Arc<Pod>>::new());
        for name in 0..40 {
            let cpu = format!("{}m", random.u32(100..900));
            pods.insert(Arc::new(pod(&name.to_string(), &cpu, json!({}))));
            for placement in queue.next(&pods, &nodes, random.usize(..4)) {
                match &placement.node {
                    Ok(node) if random.u8(..5) > 0 => {
                        let mut pod = (*placement.pod).clone();
                        pod.spec.as_mut().unwrap().node_name = Some(node.clone());
                        bound.push(Arc::new(pod));
                    }
                    _ => queue.retract(&placement),
                }
            }
            random
                .choice(&bound)
                .map(|shown| pods.insert(shown.clone()));
        }
        for node in ["a", "b", "c"] {
            let here = bound
                .iter()
                .filter(|p| quorumpi_api::pod::node_name(p) == Some(node));
            let cpu: i64 = here.map(|pod| Demand::of(pod).requests.get("cpu")).sum();
            assert!((1..=2000).contains(&cpu), "seed {seed}: {node} has {cpu}m");
        }
    }
}
