//! The controllers and the scheduler, with real containers and pulled plugs.

use std::{fs, time::Duration};

use serde_json::Value;

use crate::harness::{Lab, Pod, assert_mentions, manager, run, throughout, until, until_ok};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

impl Lab {
    fn example(&self, name: &str) {
        let mut apply = self.kubectl_command("apply --warnings-as-errors -f");
        run(apply.arg(format!("{EXAMPLES}/{name}"))).unwrap();
    }

    fn pods_of(&self, stem: &str) -> Vec<Pod> {
        let pods = self.pods().into_iter();
        pods.filter(|pod| pod.name.starts_with(stem)).collect()
    }

    /// Pulls the power of the board whose controllers are at work, and waits for another's.
    fn unplug_the_controllers(&self) {
        let (active, _) = manager(&self.healthy()).unwrap();
        self.must(&format!("unplug {active} power"));
        let taken_over =
            |now: &Option<(String, u64)>| now.iter().any(|(board, _)| *board != active);
        until("a takeover", || manager(&self.status("")), taken_over);
    }

    #[track_caller]
    fn assert_serving(&self, count: usize, version: &str) {
        let serving = Vec::from_iter(
            self.pods()
                .into_iter()
                .filter(|pod| pod.ready && !pod.terminating),
        );
        assert_eq!(serving.len(), count, "{serving:?}");
        for pod in &serving {
            assert_mentions(&self.greeting(pod).unwrap(), &[version]);
        }
    }
}

#[test]
fn a_rollout_outlives_its_controller_and_a_broken_one_stalls_until_it_is_undone() {
    let lab = Lab::up("");
    lab.example("rolling-update.yaml");
    lab.kubectl("rollout status deployment/rolling --timeout=90s");
    // A long `minReadySeconds` holds the rollout, so the plug is sure to be pulled in the middle.
    let hold = |seconds| {
        format!(
            r#"patch deployment rolling -p {{"spec":{{"minReadySeconds":{seconds},"progressDeadlineSeconds":9999}}}}"#
        )
    };
    lab.kubectl("set image deployment/rolling hello=quorumpi/hello:v2");
    let updated = || lab.kubectl("get deployment rolling -o jsonpath={.status.updatedReplicas}");
    until("the second new pod", updated, |count| {
        count == "2" || count == "3"
    });
    lab.kubectl(&hold(600));
    lab.unplug_the_controllers();
    until_ok("the API", || lab.try_kubectl(&hold(1)));
    lab.kubectl("rollout status deployment/rolling --timeout=90s");
    let v2 = lab.ready_pods(4);
    lab.assert_serving(4, "hello v2");

    lab.kubectl("set image deployment/rolling hello=quorumpi/hello:broken");
    lab.kubectl(r#"patch deployment rolling -p {"spec":{"progressDeadlineSeconds":3}}"#);
    let stalled = lab.try_kubectl("rollout status deployment/rolling --timeout=90s");
    assert_mentions(&stalled.unwrap_err(), &["exceeded its progress deadline"]);
    lab.assert_serving(4, "hello v2");
    lab.kubectl("rollout undo deployment/rolling");
    assert_eq!(lab.ready_pods(4), v2);
}

#[test]
fn a_job_does_each_piece_once_across_a_takeover() {
    let lab = Lab::up("");
    lab.example("job.yaml");
    until("its first pods", || lab.pods(), |pods| !pods.is_empty());
    lab.unplug_the_controllers();
    until_ok("its end", || {
        lab.try_kubectl("wait --for=condition=Complete job/count --timeout=5s")
    });
    let counts = lab.kubectl("get job count -o jsonpath={.status.succeeded},{.status.failed}");
    assert_eq!((counts.as_str(), lab.pods().len()), ("4,", 4));
    let said = lab.kubectl("logs --selector job-name=count");
    let mut lines = Vec::from_iter(said.lines());
    lines.sort_unstable();
    assert_eq!(
        lines,
        [0, 1, 2, 3].map(|piece| format!("piece {piece} is done"))
    );
}

#[test]
fn load_scales_one_pod_to_four_and_back_and_readings_are_never_written() {
    let lab = Lab::up("--control-planes 1");
    lab.example("autoscaler.yaml");
    let first = lab.ready_pods(1).remove(0);
    let burn = format!("while wget -qO- {}:8080/burn; do :; done", first.address);
    run(lab
        .kubectl_command("run load --image=busybox -- sh -c")
        .arg(burn))
    .unwrap();
    let ready = || {
        lab.pods_of("elastic")
            .iter()
            .filter(|pod| pod.ready)
            .count()
    };
    until("four pods", ready, |count| *count == 4);
    let top = until_ok("readings", || {
        lab.try_kubectl(&format!("top pod {} --no-headers", first.name))
    });
    let millicores = top
        .split_whitespace()
        .nth(1)
        .and_then(|cpu| cpu.strip_suffix('m'));
    assert!(millicores.unwrap().parse::<u32>().unwrap() > 0, "{top}");
    assert_mentions(
        &lab.kubectl("top nodes"),
        &["cp1", "worker1", "worker2", "Mi"],
    );

    lab.kubectl("delete pod load --now");
    lab.ready_pods(1);
    lab.until_kubectl_says(
        "describe hpa elastic",
        &["New size: 4", "New size: 1", "TooFewReplicas"],
    );
    let revision = || lab.healthy()["revision"].as_u64().unwrap();
    let calm = || {
        let before = revision();
        throughout(Duration::from_secs(5), || drop(lab.kubectl("top pods")));
        (before, revision())
    };
    until(
        "five seconds of readings without a write",
        calm,
        |(before, after)| before == after,
    );
}

#[test]
fn a_stateful_pod_on_an_unplugged_board_is_replaced_only_once_that_is_vouched_for() {
    let lab = Lab::up("--control-planes 1");
    lab.example("stateful-set.yaml");
    let first = lab.ready_pods(2).remove(0);
    lab.must(&format!("unplug {} cable", first.node));
    until("its eviction", || lab.pods(), |pods| pods[0].terminating);
    throughout(Duration::from_secs(2), || {
        assert_eq!(lab.pods()[0].uid, first.uid)
    });
    lab.container_pid(&first).unwrap();

    lab.must(&format!("unplug {} power", first.node));
    lab.kubectl(&format!(
        "taint node {} node.kubernetes.io/out-of-service=off:NoExecute",
        first.node
    ));
    let second = lab.ready_pods(2).remove(0);
    assert!(
        second.name == first.name && second.node != first.node,
        "{second:?}"
    );
}

#[test]
fn every_example_does_what_it_says() {
    let lab = Lab::up("");
    let mut names = Vec::from_iter(
        fs::read_dir(EXAMPLES)
            .unwrap()
            .map(|file| file.unwrap().file_name().into_string().unwrap()),
    );
    names.retain(|name| name.ends_with(".yaml") && !name.starts_with("replica"));
    // Its image is a public registry's. `application` runs it with one of its own.
    names.retain(|name| name != "redis.yaml");
    for name in &names {
        lab.example(name);
    }
    for workload in [
        "deployment/hello",
        "deployment/rolling",
        "deployment/even",
        "deployment/elastic",
        "daemonset/everywhere",
        "statefulset/db",
    ] {
        lab.kubectl(&format!("rollout status {workload} --timeout=90s"));
    }
    assert_eq!(lab.pods_of("everywhere").len(), 5);
    assert_eq!(
        lab.pods_of("even")
            .iter()
            .filter(|pod| pod.node == "worker1")
            .count(),
        2
    );
    lab.until_kubectl_says(
        "get pod urgent -o jsonpath={.status.phase},{.spec.priority}",
        &["Running,1000"],
    );
    hand_over(&lab);
    explain(&lab);

    lab.kubectl("-n student create deployment greedy --image=quorumpi/hello:v1 --replicas=9");
    lab.until_kubectl_says(
        "-n student get quota,events",
        &["pods: 3/5", "exceeded quota"],
    );
    lab.kubectl("wait --for=condition=Complete job/count --timeout=90s");
    lab.until_kubectl_says(
        "get cronjob chime -o jsonpath={.status}",
        &["lastSuccessfulTime"],
    );
    lab.kubectl("drain worker1 --ignore-daemonsets --delete-emptydir-data --force --timeout=90s");
    let left = Vec::from_iter(lab.pods().into_iter().filter(|pod| pod.node == "worker1"));
    assert!(
        left.len() == 1 && left[0].name.starts_with("everywhere"),
        "{left:?}"
    );
    for kind in [
        "all",
        "pdb",
        "pc",
        "controllerrevisions",
        "limitranges,quota -A",
    ] {
        lab.kubectl(&format!("get {kind} -o wide"));
        lab.kubectl(&format!(
            "describe {}",
            kind.replace("all", "ds,sts,hpa,jobs,cj")
        ));
    }
}

/// A ReplicaSet takes over a ReplicationController's containers as they run.
fn hand_over(lab: &Lab) {
    lab.example("replication-controller.yaml");
    let veterans = until(
        "two pods",
        || lab.pods_of("veteran"),
        |pods| pods.iter().filter(|pod| pod.ready).count() == 2,
    );
    lab.kubectl("delete replicationcontroller veteran --cascade=orphan");
    lab.example("replica-set.yaml");
    lab.until_kubectl_says(
        "get replicaset greeter -o jsonpath={.status.readyReplicas}",
        &["2"],
    );
    assert_eq!(
        (lab.pods_of("veteran"), lab.pods_of("greeter")),
        (veterans, vec![])
    );
}

/// Every member can say why a pod has its node, or has none, though only one has decided.
fn explain(lab: &Lab) {
    let placed =
        |pods: &Vec<Pod>| pods.len() == 3 && pods.iter().filter(|pod| pod.ready).count() == 2;
    let mut pods = until("two of three", || lab.pods_of("apart"), placed);
    pods.sort_by_key(|pod| pod.node.clone());
    for member in lab.members(&[]) {
        let trace = |pod: &Pod, flags| {
            lab.must_run(&format!(
                "trace pod/{} {} {flags}",
                pod.name,
                lab.via(&member)
            ))
        };
        assert_mentions(
            &trace(&pods[0], ""),
            &[
                "found no node",
                "3 node(s) had untolerated taint",
                "InterPodAffinity",
            ],
        );
        let step = &serde_json::from_str::<Value>(&trace(&pods[2], "--json")).unwrap()["steps"][0];
        assert_eq!(
            (&step["node"], &step["ranked"][0]["points"]["NodeAffinity"]),
            (&"worker2".into(), &200.into())
        );
    }
    assert_mentions(&lab.run("trace pod/nothing").unwrap_err(), &["not found"]);
    assert_mentions(
        &lab.run("trace service/x").unwrap_err(),
        &["write pod/NAME"],
    );
}
