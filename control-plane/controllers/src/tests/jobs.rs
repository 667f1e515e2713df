//! Jobs and CronJobs.

use k8s_openapi::api::{
    batch::v1::{CronJob, Job},
    core::v1::Pod,
};
use kube::api::DeleteParams;
use serde_json::{Value, json};

use super::{condition, name, web, world::World};

fn with_job(seed: u64, fields: Value) -> World {
    let mut world = World::new(seed);
    world.apply::<Job>("work", json!({"spec": web(0, "v1")}));
    world.apply::<Job>("work", json!({"spec": fields}));
    world
}

fn running(world: &World) -> Vec<String> {
    let pods = world.all::<Pod>().into_iter();
    let pods = pods
        .filter(|pod| pod["status"].is_null() && pod["metadata"]["deletionTimestamp"].is_null());
    pods.map(|pod| name(&pod).to_owned()).collect()
}

fn end(world: &mut World, pod: &str, phase: &str) {
    let state = json!({"terminated": {"exitCode": i32::from(phase == "Failed"), "finishedAt": world.now()}});
    world.apply::<Pod>(
        pod,
        json!({"status": {"phase": phase, "containerStatuses": [{"state": state}]}}),
    );
}

fn has(world: &World, type_: &str) -> bool {
    condition(&world.get::<Job>("work"), type_)["status"] == "True"
}

#[test]
fn every_pod_is_counted_once_though_pods_are_deleted_and_the_controller_dies_in_mid_plan() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (completions, parallelism) = (random.usize(1..7), random.usize(1..4));
        let mode = ["Indexed", "NonIndexed"][seed as usize % 2];
        let spec =
            json!({"completions": completions, "parallelism": parallelism, "completionMode": mode});
        let (mut world, mut good, mut bad) = (with_job(seed, spec), 0, 0);
        for turn in 0.. {
            assert!(turn < 20_000, "seed {seed}: {}", world.get::<Job>("work"));
            let pods = running(&world);
            assert!(
                pods.len() <= parallelism.min(completions - good),
                "seed {seed}: {pods:?}"
            );
            match (random.u8(..24), random.choice(&pods)) {
                _ if has(&world, "Complete") => break,
                (0 | 1, Some(pod)) => {
                    end(&mut world, pod, "Succeeded");
                    good += 1;
                    if random.bool() {
                        world.delete::<Pod>(pod, DeleteParams::default());
                    }
                }
                (2, Some(pod)) => {
                    world.delete::<Pod>(pod, DeleteParams::default());
                    bad += 1;
                }
                (3, _) => world.stumble(),
                _ => drop(world.step()),
            }
        }
        let status = &world.get::<Job>("work")["status"];
        let counted = ["succeeded", "failed"].map(|counter| status[counter].as_u64().unwrap_or(0));
        assert_eq!(
            (counted, good),
            ([completions as u64, bad], completions),
            "seed {seed}"
        );
    }
}

#[test]
fn the_pause_doubles_with_each_failure_and_a_success_ends_it() {
    let mut world = with_job(0, json!({"completions": 2, "backoffLimit": 3}));
    for (phase, pause) in [
        ("Failed", 10_000),
        ("Failed", 20_000),
        ("Succeeded", 0),
        ("Failed", 10_000),
    ] {
        world.wait(1000);
        let pod = running(&world).remove(0);
        end(&mut world, &pod, phase);
        if pause > 0 {
            world.wait(pause - 1);
            assert_eq!(running(&world), [""; 0], "after {pause} ms");
        }
        world.wait(1);
    }
    let pod = running(&world).remove(0);
    end(&mut world, &pod, "Failed");
    world.settle();
    assert_eq!(
        condition(&world.get::<Job>("work"), "Failed")["reason"],
        "BackoffLimitExceeded"
    );
}

#[test]
fn a_suspension_restarts_the_deadline_and_the_job_goes_some_time_after_it_ends() {
    let mut world = with_job(
        0,
        json!({"activeDeadlineSeconds": 10, "ttlSecondsAfterFinished": 5}),
    );
    for suspend in [true, false] {
        world.wait(9000);
        world.apply::<Job>("work", json!({"spec": {"suspend": suspend}}));
    }
    world.wait(9999);
    assert!(!has(&world, "Failed"));
    world.wait(1);
    assert!(has(&world, "Failed"));
    world.wait(4999);
    assert!(world.get::<Job>("work").is_object());
    world.wait(1);
    assert_eq!((world.all::<Job>(), world.all::<Pod>()), (vec![], vec![]));
}

#[test]
fn the_pods_of_a_job_that_has_gone_are_not_held_by_its_finalizer() {
    let mut world = with_job(0, json!({"parallelism": 2}));
    world.settle();
    world.delete::<Job>("work", DeleteParams::orphan());
    world.settle();
    let held = |pod: &Value| pod["metadata"]["finalizers"][0].is_string();
    assert_eq!(
        Vec::from_iter(world.all::<Pod>().iter().map(held)),
        [false; 2]
    );
}

fn with_cron_job(mut spec: Value) -> World {
    let mut world = World::new(0);
    spec["jobTemplate"] = json!({"spec": web(0, "v1")});
    world.apply::<CronJob>("tick", json!({"spec": spec}));
    world
}

/// The minutes for which there are Jobs.
fn minutes(world: &World) -> Vec<u32> {
    let minute = |job: &Value| name(job).strip_prefix("tick-").unwrap().parse().unwrap();
    let mut minutes = Vec::from_iter(world.all::<Job>().iter().map(minute));
    minutes.sort_unstable();
    minutes
}

#[test]
fn each_policy_decides_what_becomes_of_a_run_that_overlaps() {
    for (policy, expected) in [("Allow", &[2, 4][..]), ("Forbid", &[2]), ("Replace", &[4])] {
        let mut world =
            with_cron_job(json!({"schedule": "*/2 * * * *", "concurrencyPolicy": policy}));
        for _ in 0..4 {
            world.wait(60_000);
            world.take_over();
        }
        world.settle();
        assert_eq!(minutes(&world), expected, "{policy}");
    }
}

#[test]
fn after_an_outage_only_the_last_run_is_made_up_for_and_only_within_its_deadline() {
    for (deadline, expected) in [(None, &[600][..]), (Some(120), &[600]), (Some(30), &[])] {
        let mut world =
            with_cron_job(json!({"schedule": "*/5 * * * *", "startingDeadlineSeconds": deadline}));
        world.wait(601 * 60_000);
        assert_eq!(minutes(&world), expected, "{deadline:?}");
        let warned = world
            .events
            .iter()
            .any(|event| event.starts_with("TooManyMissedTimes"));
        assert_eq!(warned, deadline.is_none());
    }
}

#[test]
fn a_schedule_follows_its_time_zone_and_history_is_kept_to_its_limit() {
    let spec = json!({"schedule": "0 10 * * *", "timeZone": "Asia/Tokyo", "successfulJobsHistoryLimit": 2});
    let mut world = with_cron_job(spec);
    for hours in [1, 24, 24] {
        world.wait(hours * 3_600_000);
        let pod = running(&world).remove(0);
        end(&mut world, &pod, "Succeeded");
    }
    world.settle();
    assert_eq!(minutes(&world), [25 * 60, 49 * 60]);
}
