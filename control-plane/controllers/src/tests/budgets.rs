//! PodDisruptionBudgets and ResourceQuotas.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Node, Pod, ResourceQuota},
    policy::v1::PodDisruptionBudget,
};
use kube::api::DeleteParams;
use serde_json::{Value, json};

use super::{name, web, world::World};

fn budgeted(mut spec: Value) -> World {
    let mut world = World::new(0);
    world.apply::<Deployment>("web", json!({"spec": web(5, "v1")}));
    spec["selector"] = json!({"matchLabels": {"app": "web"}});
    world.apply::<PodDisruptionBudget>("web", json!({"spec": spec}));
    world.run();
    world
}

fn allowed(world: &World) -> Value {
    world.get::<PodDisruptionBudget>("web")["status"]["disruptionsAllowed"].clone()
}

#[test]
fn a_budget_spares_what_it_does_not_need_and_percentages_round_up() {
    for (spec, expected) in [
        (json!({"minAvailable": 2}), 3),
        (json!({"minAvailable": 9}), 0),
        (json!({"minAvailable": "50%"}), 2),
        (json!({"maxUnavailable": 1}), 1),
        (json!({"maxUnavailable": "50%"}), 3),
    ] {
        assert_eq!(allowed(&budgeted(spec.clone())), expected, "{spec}");
    }
}

#[test]
fn a_pod_whose_eviction_was_allowed_does_not_count_until_that_has_plainly_failed() {
    let mut world = budgeted(json!({"maxUnavailable": 1}));
    world.wait(1000);
    let status = json!({"disruptionsAllowed": 0, "disruptedPods": {name(&world.all::<Pod>()[0]): world.now()}});
    world.apply::<PodDisruptionBudget>("web", json!({"status": status}));
    world.wait(119_999);
    assert_eq!(allowed(&world), 0);
    world.wait(1);
    assert_eq!(allowed(&world), 1);
}

#[test]
fn a_pod_that_has_outstayed_its_grace_period_uses_no_quota() {
    let mut world = World::new(0);
    world.apply::<Node>("a", json!({}));
    let hard =
        json!({"pods": "9", "count/pods": "9", "requests.memory": "1Gi", "resourcequotas": "1"});
    world.apply::<ResourceQuota>("share", json!({"spec": {"hard": hard}}));
    let container = json!({"resources": {"requests": {"memory": "256Mi"}}});
    for pod in ["p", "q"] {
        world.apply::<Pod>(
            pod,
            json!({"spec": {"nodeName": "a", "containers": [container]}}),
        );
    }
    world.delete::<Pod>("q", DeleteParams::default());
    world.apply::<Pod>(
        "q",
        json!({"metadata": {"deletionTimestamp": "1970-01-01T00:00:30Z"}}),
    );
    for (wait, pods, memory) in [(29_999, "2", "512Mi"), (1, "1", "256Mi")] {
        world.wait(wait);
        let used = json!({"pods": pods, "count/pods": "2", "requests.memory": memory, "resourcequotas": "1"});
        assert_eq!(world.get::<ResourceQuota>("share")["status"]["used"], used);
    }
}
