//! The figures in `docs/measurements.md`, for `make bench`. Only the network's are judged.

mod networking;

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::harness::{Lab, Pod, until, until_ok};

/// How long a cluster is left alone before it counts as idle, and then how long it is watched.
const IDLE: Duration = Duration::from_secs(20);
/// The unit of the CPU times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

fn report(what: &str, unit: &str, mut samples: Vec<f64>) {
    samples.sort_by(f64::total_cmp);
    let (runs, median) = (samples.len(), samples[samples.len() / 2]);
    let (least, most) = (samples[0], samples[runs - 1]);
    println!("| {what} | {median:.2} {unit} | {least:.2} to {most:.2} | {runs} |");
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

#[test]
#[ignore = "a measurement; run it with `make bench`"]
fn figures() {
    println!("\n| what | median | range | samples |\n|---|---|---|---|");
    let start = |_| {
        let lab = Lab::new();
        seconds(|| drop(lab.must("up")))
    };
    report("`lab up` of a new lab", "s", (0..5).map(start).collect());
    for (profile, pulls) in [("fast", 20), ("upstream", 5), ("slow", 3)] {
        let lab = Lab::up(&format!("--timing {profile}"));
        let what = format!("leader's cable pulled, to an acknowledged write (`{profile}`)");
        report(
            &what,
            "s",
            (0..pulls).map(|pull| failover(&lab, pull)).collect(),
        );
    }

    let lab = Lab::up("");
    lab.hello();
    let what = "`kubectl apply` of a pod, to its being shown as running";
    report(what, "s", (0..20).map(|_| pod_start(&lab)).collect());
    let what = "second board's power pulled, to kubectl's \"no quorum\"";
    report(what, "s", (0..5).map(|_| no_quorum(&lab)).collect());
    let what = "worker's power pulled, to its pods ready elsewhere";
    report(what, "s", (0..5).map(|_| lost_worker(&lab)).collect());
    idle(&lab);
}

/// From before the pull until kubectl exits, so the starts of both programs are counted.
fn failover(lab: &Lab, pull: u32) -> f64 {
    lab.healthy();
    let leader = lab.leader(&[]);
    let time = seconds(|| {
        lab.must(&format!("unplug {leader} cable"));
        lab.kubectl(&format!("create configmap pull-{pull}"));
    });
    lab.until_leds(&leader, &[("fault", "on")]);
    lab.must(&format!("plug {leader} cable"));
    time
}

/// From before kubectl starts, until a watch that was already open shows the pod running.
fn pod_start(lab: &Lab) -> f64 {
    let watch =
        "get pods --watch --no-headers --output=custom-columns=:metadata.name,:status.phase";
    let mut watch = lab
        .kubectl_command(watch)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    lines.next().unwrap();
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: quick}, spec: {containers: [{name: c, image: 'quorumpi/hello:v1'}]}}";
    let time = seconds(|| {
        lab.apply(&format!("---\n{pod}")).unwrap();
        lines
            .find(|line| line.starts_with("quick") && line.ends_with("Running"))
            .unwrap();
    });
    watch.kill().unwrap();
    watch.wait().unwrap();
    lab.kubectl("delete pod quick");
    time
}

fn no_quorum(lab: &Lab) -> f64 {
    lab.healthy();
    let first = lab.leader(&[]);
    lab.must(&format!("unplug {first} cable"));
    let second = lab.leader(&[&first]);
    lab.until_leds(&first, &[("fault", "on")]);
    let time = seconds(|| {
        lab.must(&format!("unplug {second} power"));
        assert!(
            lab.try_kubectl("get pods")
                .unwrap_err()
                .contains("no quorum")
        );
    });
    lab.must(&format!("plug {first} cable"));
    lab.must(&format!("plug {second} power"));
    time
}

fn lost_worker(lab: &Lab) -> f64 {
    lab.healthy();
    let worker = lab.ready_pods(3).remove(0).node;
    let moved = |pod: &&Pod| pod.ready && pod.node != worker;
    let time = seconds(|| {
        lab.must(&format!("unplug {worker} power"));
        until(
            "replacements",
            || lab.pods(),
            |pods| pods.iter().filter(moved).count() == 3,
        );
    });
    lab.must(&format!("plug {worker} power"));
    time
}

/// A board's memory is the sum of its daemons' resident sets, so shared pages count many times.
fn idle(lab: &Lab) {
    lab.healthy();
    until_ok("the rollout", || {
        lab.try_kubectl("rollout status deployment/hello")
    });
    sleep(IDLE);
    let boards = lab.boards();
    let total = |read: fn(i32) -> f64| -> Vec<f64> {
        boards
            .iter()
            .map(|board| board.pids.iter().map(|pid| read(*pid)).sum())
            .collect()
    };
    let before = total(cpu_seconds);
    sleep(IDLE);
    let percent = |(after, before): (f64, f64)| 100.0 * (after - before) / IDLE.as_secs_f64();
    let cpu: Vec<_> = total(cpu_seconds)
        .into_iter()
        .zip(before)
        .map(percent)
        .collect();
    let memory = total(resident_megabytes);
    for role in ["control-plane", "worker"] {
        let of_role = |values: &[f64]| {
            let values = boards
                .iter()
                .zip(values)
                .filter(|(board, _)| board.role == role);
            values.map(|(_, value)| *value).collect()
        };
        report(
            &format!("idle {role} board's memory"),
            "MB",
            of_role(&memory),
        );
        report(
            &format!("idle {role} board's CPU"),
            "% of a core",
            of_role(&cpu),
        );
    }
}

fn resident_megabytes(pid: i32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let resident = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .unwrap();
    resident
        .trim()
        .trim_end_matches(" kB")
        .parse::<f64>()
        .unwrap()
        * 1024.0
        / 1e6
}

fn cpu_seconds(pid: i32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let user_and_system = stat.split(' ').skip(13).take(2);
    user_and_system
        .map(|ticks| ticks.parse::<f64>().unwrap() / TICKS_PER_SECOND)
        .sum()
}
