//! What a client notices while things are updated, unplugged and restarted: nothing.

use super::{fetch, ingress::at, peer::Peer};
use crate::harness::{HELLO, Lab, Signal, assert_mentions, signal, until};

/// A second's worth of the client's calls.
const SECOND: usize = 50;

impl Lab {
    /// Signals a board's agent, and waits until the next one has started.
    fn restart_agent(&self, board: &str, how: Signal) {
        let starts = || {
            let log = self.must(&format!("logs {board}"));
            log.matches(&format!("the agent of node {board} has started"))
                .count()
        };
        let before = starts();
        signal(self.board(board).agent(), how);
        until("the next agent", starts, |now| *now > before);
    }

    /// Waits until a board's rules lead DNS and ingress to its own agent again.
    fn until_awake(&self, board: &str) {
        let awake = || self.shell(board, "PATH=$PATH:/usr/sbin nft list set ip quorumpi awake");
        until(
            "its pulse",
            || awake().unwrap(),
            |set| set.contains("expires"),
        );
    }
}

#[test]
fn a_resolver_that_keeps_its_port_is_answered_while_agents_hang() {
    let lab = Lab::up("--control-planes 1 --workers 2 --timing upstream");
    let client = lab.client_on("worker1");
    let words = "dns_client kubernetes.default.svc.cluster.local";
    let resolver = Peer::start(lab.peer(Some(&client), words));
    let is_answered = || resolver.until_it_says("at 10.96.0.1", 5);
    lab.until_awake("worker1");
    is_answered();
    signal(lab.board("worker1").agent(), Signal::SIGSTOP);
    is_answered();
    signal(lab.board("worker1").agent(), Signal::SIGCONT);
    lab.until_awake("worker1");
    signal(lab.board("worker2").agent(), Signal::SIGSTOP);
    is_answered();

    // The flow to that stand-in is forgotten with its node, before the next change is taken up.
    let rules = || {
        let list = "PATH=$PATH:/usr/sbin nft list chain ip quorumpi steer";
        lab.shell("worker1", list).unwrap()
    };
    lab.kubectl("delete node worker2");
    until("new stand-ins", rules, |now| !now.contains("10.76.0.22"));
    lab.kubectl("create service clusterip next --tcp=80");
    lab.kubectl("label pods --all app=next --overwrite");
    until("the next change", rules, |now| now.contains("next"));
    signal(lab.board("worker1").agent(), Signal::SIGSTOP);
    is_answered();
}

#[test]
fn a_client_that_never_retries_sees_no_failed_request() {
    // A busy machine must not cost a node its lease, which is 3 s with `fast` timing. Nor must it take
    // longer to spread the news of a pod's end than the pod waits for that.
    call_through_outages("upstream", 8);
}

/// Gives the number of calls, all of which were answered.
pub fn call_through_outages(timing: &str, pre_stop_seconds: u32) -> usize {
    let lab = Lab::up(&format!("--timing {timing}"));
    let hello = std::fs::read_to_string(HELLO).unwrap();
    assert_mentions(&hello, &["seconds: 3"]);
    lab.apply(&hello.replace("seconds: 3", &format!("seconds: {pre_stop_seconds}")))
        .unwrap();
    lab.ready_pods(3);
    let [certificate, key] = lab.certificate("hello.test");
    lab.kubectl(&format!(
        "create secret tls hello --cert={certificate} --key={key}"
    ));
    lab.kubectl("create ingress hello --rule=hello.test/*=hello:80,tls=hello");
    let site = format!("--cacert {certificate} {}", at("https://hello.test/"));
    let client = lab.client_on("worker1");
    lab.until_curl(&site, &["hello v1"]);
    lab.until_inside(&client, &fetch("hello"), &["hello v1"]);
    // Each call looks the name up too.
    let caller =
        Peer::start(lab.peer(Some(&client), "steady hello.default.svc.cluster.local - 20"));
    caller.until_it_says("hello v1", SECOND);

    lab.kubectl("set image deployment/hello hello=quorumpi/hello:v2");
    lab.kubectl("rollout status deployment/hello --timeout=90s");
    lab.ready_pods(4);
    caller.until_it_says("hello v2", SECOND);

    lab.restart_agent("worker1", Signal::SIGTERM);
    lab.until_awake("worker1");

    // Another member's agent serves ingress while that of the address's holder hangs.
    let first = lab.leader(&[]);
    let agent = lab.board(&first).agent();
    signal(agent, Signal::SIGSTOP);
    lab.until_curl(&format!("--max-time 1 {site}"), &["hello v2"]);
    lab.must(&format!("unplug {first} power"));
    let second = lab.leader(&[&first]);
    lab.until_curl(&site, &["hello v2"]);
    caller.until_it_says("hello v2", SECOND);

    lab.must(&format!("unplug {second} power"));
    let survivor = lab.members(&[&first, &second]).remove(0);
    for board in [&*survivor, "worker1", "worker2"] {
        lab.until_leds(board, &[("fault", "on")]);
    }
    lab.until_curl(&site, &["hello v2"]);
    std::thread::scope(|both| {
        both.spawn(|| lab.restart_agent(&survivor, Signal::SIGKILL));
        lab.restart_agent("worker1", Signal::SIGTERM);
    });
    // With the other worker's agent stopped too, the answers are the restarted agent's own.
    lab.until_awake("worker1");
    caller.until_it_says("hello v2", SECOND);
    let calls = caller.stop();
    signal(lab.board("worker2").agent(), Signal::SIGSTOP);
    assert_mentions(
        &lab.inside(&client, &fetch("hello")).unwrap(),
        &["hello v2"],
    );
    signal(lab.board("worker2").agent(), Signal::SIGCONT);
    lab.until_curl(&site, &["hello v2"]);
    lab.until_kubectl_says("get pods", &["no quorum"]);

    let failed = Vec::from_iter(calls.iter().filter(|call| !call.contains(" 200 hello v")));
    assert!(failed.is_empty(), "of {} calls: {failed:#?}", calls.len());
    calls.len()
}
