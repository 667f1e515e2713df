//! DaemonSets and StatefulSets.

use k8s_openapi::api::{
    apps::v1::{ControllerRevision, DaemonSet, StatefulSet},
    core::v1::{Node, Pod},
};
use kube::api::DeleteParams;
use serde_json::{Value, json};

use super::{condition, name, web, world::World};

fn image(pod: &Value) -> &str {
    pod["spec"]["containers"][0]["image"].as_str().unwrap()
}

fn template(image: &str) -> Value {
    json!({"spec": {"template": web(0, image)["template"]}})
}

fn is_ready(pod: &Value) -> bool {
    condition(pod, "Ready")["status"] == "True"
}

/// Lets events happen in a random order, with takeovers, and checks the pods after each.
fn roll(world: &mut World, random: &mut fastrand::Rng, check: impl Fn(&[Value])) {
    loop {
        let startable = world.startable();
        match (random.u8(..20), random.choice(&startable)) {
            (0..4, Some(pod)) => world.make_ready(pod),
            (4, _) => world.stumble(),
            _ if !world.step() && startable.is_empty() => return,
            _ => {}
        }
        check(&world.all::<Pod>());
    }
}

#[test]
fn a_daemon_sets_rollout_stays_between_its_fences_in_any_order_of_events() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (nodes, room) = (random.usize(1..6), random.usize(1..3));
        let (surge, unavailable) = if seed % 2 == 0 { (room, 0) } else { (0, room) };
        let mut world = World::new(seed);
        for node in 0..nodes {
            let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            world.apply::<Node>(&format!("n{node}"), json!({"status": status}));
        }
        let strategy = json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        world.apply::<DaemonSet>("agent", json!({"spec": web(0, "v1")}));
        world.apply::<DaemonSet>(
            "agent",
            json!({"spec": {"updateStrategy": strategy, "revisionHistoryLimit": 1}}),
        );
        world.run();
        for version in ["broken", "v2"] {
            world.apply::<DaemonSet>("agent", template(version));
            roll(&mut world, &mut random, |pods| {
                let ready = pods.iter().filter(|pod| is_ready(pod)).count();
                assert!(
                    pods.len() <= nodes + surge && ready + unavailable >= nodes,
                    "seed {seed}"
                );
            });
        }
        let pods = world.all::<Pod>();
        assert_eq!(
            Vec::from_iter(pods.iter().map(image)),
            vec!["v2"; nodes],
            "seed {seed}"
        );
        assert_eq!(world.all::<ControllerRevision>().len(), 2, "seed {seed}");
    }
}

#[test]
fn a_stateful_sets_pods_start_in_order_and_are_updated_one_at_a_time_from_the_top() {
    for seed in 0..20 {
        let (mut world, mut random) = (World::new(seed), fastrand::Rng::with_seed(seed));
        world.apply::<StatefulSet>("db", json!({"spec": web(4, "v1")}));
        roll(&mut world, &mut random, |pods| {
            let names = (0..pods.len()).map(|ordinal| format!("db-{ordinal}"));
            assert!(
                names.eq(pods.iter().map(name)) && pods.iter().rev().skip(1).all(is_ready),
                "seed {seed}"
            );
        });
        world.apply::<StatefulSet>("db", template("v2"));
        roll(&mut world, &mut random, |pods| {
            assert!(
                pods.iter().filter(|pod| is_ready(pod)).count() >= 3,
                "seed {seed}"
            );
            assert!(pods.iter().map(image).is_sorted(), "seed {seed}");
        });
        assert_eq!(
            Vec::from_iter(world.all::<Pod>().iter().map(image)),
            ["v2"; 4],
            "seed {seed}"
        );
    }
}

#[test]
fn a_pod_that_may_still_run_has_no_successor_until_its_node_is_vouched_for() {
    let mut world = World::new(0);
    let silent = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    world.apply::<Node>("a", json!({"status": silent}));
    world.apply::<StatefulSet>("db", json!({"spec": web(1, "v1")}));
    world.run();
    world.apply::<Pod>("db-0", json!({"spec": {"nodeName": "a"}}));
    let uid = |world: &World| {
        world.get::<Pod>("db-0")["metadata"]["uid"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let first = uid(&world);
    world.delete::<Pod>("db-0", DeleteParams::default());
    world.wait(86_400_000);
    assert_eq!((world.all::<Pod>().len(), &uid(&world)), (1, &first));

    let off = json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]);
    world.apply::<Node>("a", json!({"spec": {"taints": off}}));
    world.settle();
    assert_ne!(uid(&world), first);
}

#[test]
fn a_stranger_with_a_members_name_is_reported_and_a_huge_set_is_made_in_bursts() {
    let mut world = World::new(0);
    world.apply::<Pod>("db-0", json!({}));
    world.apply::<StatefulSet>("db", json!({"spec": web(i32::MAX as u32, "v1")}));
    world.settle();
    assert!(
        world.events[0].ends_with("the name is another pod's"),
        "{:?}",
        world.events
    );
    world.apply::<StatefulSet>("db", json!({"spec": {"podManagementPolicy": "Parallel"}}));
    let plan = world.plan(
        "statefulset-controller",
        &super::world::id::<StatefulSet>("db"),
        None,
    );
    assert_eq!(plan.batches.iter().flatten().count(), crate::pods::BURST);
}

#[test]
fn a_selector_that_names_the_controllers_own_label_makes_nothing_and_says_why() {
    fn check<K: k8s_openapi::Resource>(label: &str) {
        let (mut world, mut spec) = (World::new(0), web(1, "v1"));
        spec["selector"]["matchLabels"][label] = json!("copied");
        spec["template"]["metadata"]["labels"][label] = json!("copied");
        world.apply::<K>("web", json!({"spec": spec}));
        world.settle();
        assert_eq!(world.all::<Pod>().len(), 0);
        assert!(
            world
                .events
                .last()
                .unwrap()
                .ends_with("take the label out of the selector")
        );
    }
    check::<DaemonSet>("controller-revision-hash");
    check::<StatefulSet>("controller-revision-hash");
    check::<k8s_openapi::api::apps::v1::Deployment>("pod-template-hash");
}
