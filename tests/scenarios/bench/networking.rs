//! For how long a client that calls 50 times a second, and never retries, sees failures.

use std::{
    thread::sleep,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use super::report;
use crate::{
    harness::{Lab, Pod, Signal, signal, until},
    networking::{EXAMPLE, FLOATING, outages::call_through_outages, peer::Peer},
};

/// How many times each thing is lost.
const ROUNDS: usize = 5;
/// For how long the client goes on after that.
const WATCH: Duration = Duration::from_secs(7);
/// How many seconds a call may take. That is less than TCP waits before it tries again by itself.
const PATIENCE: f64 = 0.9;

/// The seconds from just before `loss` to the start of the last call that failed.
fn failures(lab: &Lab, from: Option<&Pod>, target: &str, loss: impl FnOnce()) -> f64 {
    let words = format!("steady {target} hello.example {PATIENCE}");
    let caller = Peer::start(lab.peer(from, &words));
    caller.until_it_says(" 200 ", 25);
    let lost = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    loss();
    sleep(WATCH);
    let failed = caller
        .stop()
        .into_iter()
        .filter(|call| !call.contains(" 200 "));
    let began = failed.map(|call| call.split(' ').next().unwrap().parse::<f64>().unwrap());
    began.fold(0.0, |last, at| last.max(at - lost.as_secs_f64()))
}

fn judge(what: &str, target: f64, round: impl FnMut(usize) -> f64) {
    let samples = Vec::from_iter((0..ROUNDS).map(round));
    report(what, "s", samples.clone());
    assert!(
        samples.iter().all(|time| *time < target),
        "{what}: {samples:?}"
    );
}

/// A lab with the examples, and a client on a board that runs none of `hello`'s pods.
fn lab_with_a_client() -> (Lab, Pod) {
    let lab = Lab::up("");
    lab.hello();
    lab.kubectl(&format!("apply -f {EXAMPLE}"));
    let client = lab.client_on("cp1");
    (lab, client)
}

#[test]
#[ignore = "a measurement; run it with `make bench-outages`"]
fn a_services_failures_end_within_4_s_of_a_workers_power_pull() {
    let (lab, client) = lab_with_a_client();
    let hello = lab.cluster_ip("hello");
    judge(
        "worker's power pulled, to a Service's last failure",
        4.0,
        |_| {
            let spread = |pods: &Vec<Pod>| {
                let on = |node| pods.iter().any(|pod| pod.node == node);
                on("worker1") && on("worker2")
            };
            let deal = || {
                lab.kubectl("delete pods -l app=hello");
                lab.ready_pods(4)
            };
            until("pods on both workers", deal, spread);
            let time = failures(&lab, Some(&client), &hello, || {
                drop(lab.must("unplug worker2 power"))
            });
            lab.must("plug worker2 power");
            lab.healthy();
            time
        },
    );
}

#[test]
#[ignore = "a measurement; run it with `make bench-outages`"]
fn ingress_and_dns_answer_within_2_s_of_losing_their_board_or_agent() {
    let (lab, client) = lab_with_a_client();
    let kill_agent = |board: &str| signal(lab.board(board).agent(), Signal::SIGKILL);
    judge("a pod's agent killed, to DNS's last failure", 2.0, |_| {
        lab.healthy();
        let name = "hello.default.svc.cluster.local";
        failures(&lab, Some(&client), name, || kill_agent("cp1"))
    });
    judge(
        "leader's agent killed, to ingress's last failure",
        2.0,
        |_| {
            lab.healthy();
            let leader = lab.leader(&[]);
            failures(&lab, None, FLOATING, || kill_agent(&leader))
        },
    );
    judge(
        "leader's power pulled, to ingress's last failure",
        2.0,
        |_| {
            lab.healthy();
            let leader = lab.leader(&[]);
            let pull = || drop(lab.must(&format!("unplug {leader} power")));
            let time = failures(&lab, None, FLOATING, pull);
            lab.must(&format!("plug {leader} power"));
            time
        },
    );
}

#[test]
#[ignore = "it needs an idle machine; run it with `make bench-outages`"]
fn no_request_fails_with_the_default_timing_and_the_example_as_it_is() {
    println!(
        "{} calls, of which none failed",
        call_through_outages("fast", 3)
    );
}
