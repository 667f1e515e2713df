//! HorizontalPodAutoscalers, with the `fast` profile's timers.

use k8s_openapi::api::{
    apps::v1::ReplicaSet, autoscaling::v2::HorizontalPodAutoscaler, core::v1::Pod,
};
use serde_json::{Value, json};

use super::{name, web, world::World};

/// Ready pods that each request 100m, and are to be kept at half of that.
fn autoscaled(replicas: u32, behavior: Value) -> World {
    let (mut world, mut spec) = (World::new(0), web(replicas, "v1"));
    spec["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "100m"}});
    world.apply::<ReplicaSet>("web", json!({"spec": spec}));
    world.run();
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}});
    let spec = json!({
        "scaleTargetRef": {"kind": "ReplicaSet", "name": "web"}, "maxReplicas": 50,
        "metrics": [{"type": "Resource", "resource": cpu}], "behavior": behavior,
    });
    world.apply::<HorizontalPodAutoscaler>("web", json!({"spec": spec}));
    world
}

/// Gives the first pods these readings in millicores, lets one period pass, and returns the size.
fn period(world: &mut World, millicores: impl IntoIterator<Item = u32>) -> u64 {
    world.run();
    let end = world.now() + std::time::Duration::from_secs(2);
    let reading = |(pod, used): (&Value, u32)| {
        let containers = json!([{"name": "web", "usage": {"cpu": format!("{used}m")}}]);
        json!({"metadata": {"name": name(pod)}, "timestamp": end, "window": "2s", "containers": containers})
    };
    world.readings = world
        .all::<Pod>()
        .iter()
        .zip(millicores)
        .map(reading)
        .collect();
    world.wait(2000);
    world.get::<ReplicaSet>("web")["spec"]["replicas"]
        .as_u64()
        .unwrap()
}

fn all(millicores: u32) -> impl Iterator<Item = u32> {
    std::iter::repeat(millicores)
}

#[test]
fn the_size_follows_the_average_and_pods_without_a_reading_argue_against_change() {
    let at_once = json!({"scaleDown": {"stabilizationWindowSeconds": 0, "policies": [{"type": "Pods", "value": 9}]}});
    for (readings, expected) in [
        (&[55, 55, 55, 55][..], 4),
        (&[45, 45, 45, 45], 4),
        (&[56, 56, 56, 56], 5),
        (&[300, 0, 0, 0], 6),
        (&[10, 10, 10, 10], 1),
        (&[90, 90], 4),
        (&[150, 150], 6),
        (&[0, 0, 0], 2),
        (&[10, 10], 4),
        (&[], 4),
    ] {
        let mut world = autoscaled(4, at_once.clone());
        assert_eq!(
            period(&mut world, readings.iter().copied()),
            expected,
            "{readings:?}"
        );
    }
}

#[test]
fn by_default_it_at_most_doubles_and_comes_down_only_after_a_quiet_window() {
    let mut world = autoscaled(1, json!(null));
    assert_eq!(
        [900, 900, 50].map(|load| period(&mut world, all(load))),
        [4, 8, 8]
    );
    let quiet = [0; 5].map(|load| period(&mut world, all(load)));
    assert_eq!(quiet, [8, 8, 8, 8, 1]);
}

#[test]
fn a_new_holder_waits_a_whole_window_before_it_scales_down() {
    let mut world = autoscaled(4, json!(null));
    assert_eq!([0; 4].map(|load| period(&mut world, all(load))), [4; 4]);
    world.take_over();
    assert_eq!(
        [0; 5].map(|load| period(&mut world, all(load))),
        [4, 4, 4, 4, 1]
    );
}

#[test]
fn policies_bound_the_change_in_each_period() {
    let policies = json!([
        {"type": "Pods", "value": 1, "periodSeconds": 4},
        {"type": "Percent", "value": 50, "periodSeconds": 4},
    ]);
    for (select, expected) in [("Max", [6, 6, 9]), ("Min", [5, 5, 6]), ("Disabled", [4; 3])] {
        let mut world = autoscaled(
            4,
            json!({"scaleUp": {"policies": policies, "selectPolicy": select}}),
        );
        assert_eq!(
            [500; 3].map(|load| period(&mut world, all(load))),
            expected,
            "{select}"
        );
    }
}

#[test]
fn readings_that_only_wobble_are_never_written() {
    let mut world = autoscaled(1, json!(null));
    assert_eq!([20; 9].map(|load| period(&mut world, all(load))), [1; 9]);
    let revision = world.revision;
    assert_eq!(
        [17, 23, 24, 19].map(|load| period(&mut world, all(load))),
        [1; 4]
    );
    assert_eq!(world.revision, revision);
    period(&mut world, all(30));
    assert_eq!(world.revision, revision + 1);
}

#[test]
fn a_faint_load_that_comes_and_goes_is_soon_no_longer_remarked_on() {
    let mut world = autoscaled(1, json!(null));
    let mut flicker = || {
        for load in [1, 0].repeat(10) {
            period(&mut world, all(load));
        }
        world.revision
    };
    assert_eq!(flicker(), flicker());
}

#[test]
fn two_autoscalers_of_one_workload_both_stand_down() {
    let mut world = autoscaled(2, json!(null));
    let spec = world.get::<HorizontalPodAutoscaler>("web")["spec"].take();
    world.apply::<HorizontalPodAutoscaler>("twin", json!({"spec": spec}));
    assert_eq!(period(&mut world, all(900)), 2);
    for autoscaler in world.all::<HorizontalPodAutoscaler>() {
        assert_eq!(
            super::condition(&autoscaler, "ScalingActive")["reason"],
            "AmbiguousSelector"
        );
    }
}
