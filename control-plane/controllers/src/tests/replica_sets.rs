//! ReplicaSets.

use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{ConfigMap, Node, Pod},
};
use serde_json::json;

use super::{
    condition, name, web,
    world::{World, id},
};

#[test]
fn pods_are_made_in_doubling_batches() {
    let mut world = World::new(0);
    let status = json!({"replicas": 0, "observedGeneration": 1});
    world.apply::<ReplicaSet>("web", json!({"spec": web(10, "v1"), "status": status}));
    let plan = world.plan("replicaset-controller", &id::<ReplicaSet>("web"), None);
    assert_eq!(
        Vec::from_iter(plan.batches.iter().map(Vec::len)),
        [1, 2, 4, 3]
    );
}

#[test]
fn a_matching_orphan_is_adopted_and_a_relabelled_pod_is_released_and_replaced() {
    let mut world = World::new(0);
    world.apply::<Pod>("stray", json!({"metadata": {"labels": {"app": "web"}}}));
    world.apply::<ReplicaSet>("web", json!({"spec": web(2, "v1")}));
    world.settle();
    let owner = |world: &World| world.get::<Pod>("stray")["metadata"]["ownerReferences"][0].clone();
    assert_eq!(
        (world.all::<Pod>().len(), &owner(&world)["name"]),
        (2, &json!("web"))
    );

    world.apply::<Pod>("stray", json!({"metadata": {"labels": {"app": "debug"}}}));
    world.settle();
    assert_eq!((world.all::<Pod>().len(), owner(&world)), (3, json!(null)));
}

#[test]
fn scaling_down_takes_the_unbound_then_the_unready_then_the_crowded_and_much_younger() {
    let mut world = World::new(0);
    world.apply::<ConfigMap>("parent", json!({}));
    let uid = &world.get::<ConfigMap>("parent")["metadata"]["uid"];
    let parent = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": uid, "controller": true}]);
    for (pod, node) in [
        ("old", "a"),
        ("young", "a"),
        ("alone", "b"),
        ("unready", "c"),
        ("unbound", ""),
    ] {
        world.apply::<Node>(node, json!({}));
        let labelled = json!({"labels": {"app": "web"}});
        world.apply::<Pod>(
            pod,
            json!({"metadata": labelled, "spec": {"containers": [], "nodeName": node}}),
        );
        if !pod.starts_with("un") {
            world.make_ready(pod);
        }
        world.wait(if pod == "old" { 60_000 } else { 1000 });
    }
    world.events.clear();
    world.apply::<ReplicaSet>(
        "web",
        json!({"metadata": {"ownerReferences": parent}, "spec": web(1, "v1")}),
    );
    world.settle();
    let order = ["unbound", "unready", "young", "old"];
    assert_eq!(
        world.events,
        order.map(|pod| format!("SuccessfulDelete: Deleted pod: {pod}"))
    );
}

#[test]
fn a_pod_is_available_once_it_has_been_ready_for_long_enough() {
    let mut world = World::new(0);
    world.apply::<ReplicaSet>("web", json!({"spec": web(1, "v1")}));
    world.apply::<ReplicaSet>("web", json!({"spec": {"minReadySeconds": 10}}));
    world.run();
    let counts = |world: &World| {
        let status = &world.get::<ReplicaSet>("web")["status"];
        json!([status["readyReplicas"], status["availableReplicas"]])
    };
    world.wait(9999);
    assert_eq!(counts(&world), json!([1, null]));
    world.wait(1);
    assert_eq!(counts(&world), json!([1, 1]));
}

#[test]
fn a_refusal_shows_in_the_status_until_the_pods_exist() {
    let mut world = World::new(0);
    world.apply::<ReplicaSet>("web", json!({"spec": web(1, "v1")}));
    let mut plan = world.plan(
        "replicaset-controller",
        &id::<ReplicaSet>("web"),
        Some("no quota"),
    );
    world.write(plan.batches[0].pop().unwrap().write);
    let failure = |world: &World| condition(&world.get::<ReplicaSet>("web"), "ReplicaFailure");
    assert_eq!(failure(&world)["reason"], "FailedCreate");
    assert_eq!(failure(&world)["message"], "no quota");
    world.settle();
    assert!(failure(&world).is_null());
}

#[test]
fn a_long_name_still_gives_pod_names_that_are_host_names() {
    let mut world = World::new(0);
    world.apply::<ReplicaSet>(&"w".repeat(200), json!({"spec": web(1, "v1")}));
    world.settle();
    assert_eq!(name(&world.all::<Pod>()[0]).len(), 63);
}
