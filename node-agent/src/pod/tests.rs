//! Scenarios for the machine, with the test playing the worker and the clock.

mod lifecycle;

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use quorumpi_api::clock::Uptime;
use serde_json::{Value, json};

use super::{
    container::Now,
    machine::{Action, Input, Machine, StartError},
    probe::Question::Readiness,
    report::merge,
};
use crate::runtime::Exit;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 244, 1, 2);
const NODE: Ipv4Addr = Ipv4Addr::new(10, 76, 0, 21);

struct Scenario {
    machine: Machine,
    elapsed: Duration,
}

/// A pod with one container.
fn pod(restart_policy: &str, probe: Value) -> Pod {
    let container = json!({"name": "web", "image": "busybox", "readinessProbe": probe});
    serde_json::from_value(json!({
        "metadata": {"name": "shop", "namespace": "default", "uid": "u"},
        "spec": {"containers": [container], "restartPolicy": restart_policy},
    }))
    .unwrap()
}

fn at(elapsed: Duration) -> Now {
    let time = Timestamp::from_second(elapsed.as_secs() as i64).unwrap();
    Now {
        uptime: Uptime(0) + elapsed,
        time,
    }
}

impl Scenario {
    fn on_a_ready_node(pod: Pod) -> Self {
        let elapsed = Duration::ZERO;
        let mut scenario = Self {
            machine: Machine::new(Arc::new(pod), at(elapsed)),
            elapsed,
        };
        scenario.observe(Input::Range("10.244.1.0/24".parse().unwrap()));
        scenario.observe(Input::Provided(Ok(())));
        scenario
    }

    fn attached(pod: Pod) -> Self {
        let mut scenario = Self::on_a_ready_node(pod);
        assert!(matches!(scenario.next(), Some(Action::Attach(_))));
        scenario.observe(Input::Attached(Ok(ADDRESS)));
        scenario
    }

    fn running(pod: Pod) -> Self {
        let mut scenario = Self::attached(pod);
        assert_eq!(scenario.start(), 0);
        scenario
    }

    fn observe(&mut self, input: Input) {
        self.machine.observe(input, at(self.elapsed));
    }

    fn next(&mut self) -> Option<Action> {
        self.machine.next(at(self.elapsed))
    }

    /// Lets time pass until the machine does `expected`, and returns how much did.
    fn wait_for(&mut self, expected: Action) -> Duration {
        let before = self.elapsed;
        loop {
            if let Some(action) = self.next() {
                assert_eq!(action, expected);
                return self.elapsed - before;
            }
            let wake = self
                .machine
                .wake_at()
                .expect("the machine waits for nothing");
            assert!(wake > at(self.elapsed).uptime, "the machine would spin");
            self.elapsed = wake.since(Uptime(0));
        }
    }

    /// Starts the container when the machine asks, and returns how many seconds that took.
    fn start(&mut self) -> u64 {
        let waited = self.wait_for(Action::Start(0));
        self.observe(Input::Started(0, Ok(("busybox".into(), "sha256:0".into()))));
        waited.as_secs()
    }

    fn exit(&mut self, code: i32) {
        self.observe(Input::Exited(
            0,
            Some(Exit {
                code,
                age: Duration::ZERO,
                out_of_memory: false,
            }),
        ));
    }

    fn probe(&mut self, passes: bool) -> Duration {
        let waited = self.wait_for(Action::Probe(0, Readiness));
        let outcome = if passes {
            Ok(())
        } else {
            Err("refused".into())
        };
        self.observe(Input::Probed(
            0,
            self.machine.id(0).attempt,
            Readiness,
            outcome,
        ));
        waited
    }

    fn update(&mut self, change: impl FnOnce(&mut Pod)) {
        let mut pod = Pod::clone(self.machine.pod());
        change(&mut pod);
        self.observe(Input::Updated(Arc::new(pod)));
    }

    fn restart_agent(&mut self) {
        self.machine = serde_json::from_slice(&serde_json::to_vec(&self.machine).unwrap()).unwrap();
        self.observe(Input::Provided(Ok(())));
    }

    /// Loses everything but what the API has been told.
    fn cut_power(self) -> Pod {
        Pod {
            status: Some(self.machine.status()),
            ..Pod::clone(self.machine.pod())
        }
    }

    fn phase(&self) -> String {
        self.machine.status().phase.unwrap()
    }

    fn container(&self) -> ContainerStatus {
        self.machine.status().container_statuses.unwrap().remove(0)
    }

    fn waiting_reason(&self) -> String {
        self.container()
            .state
            .unwrap()
            .waiting
            .unwrap()
            .reason
            .unwrap()
    }

    fn events(&mut self) -> Vec<&'static str> {
        self.machine
            .take_notes()
            .iter()
            .map(|note| note.reason)
            .collect()
    }

    fn is_idle(&mut self) -> bool {
        self.next().is_none() && self.machine.wake_at().is_none()
    }
}

fn delete(grace_seconds: i64) -> impl FnOnce(&mut Pod) {
    move |pod| {
        pod.metadata.deletion_timestamp = Some(Timestamp::UNIX_EPOCH.into());
        pod.metadata.deletion_grace_period_seconds = Some(grace_seconds);
    }
}

fn set_image(pod: &mut Pod) {
    pod.spec.as_mut().unwrap().containers[0].image = Some("quorumpi/hello".into());
}

#[test]
fn a_running_pod_needs_nothing_more_even_from_a_new_agent() {
    let mut s = Scenario::running(pod("Always", Value::Null));
    assert_eq!((s.phase(), s.container().ready), ("Running".into(), true));
    assert_eq!(s.events(), ["Created", "Started"]);
    let before = s.machine.status();
    s.restart_agent();
    assert!(s.is_idle());
    assert_eq!(s.machine.status(), before);
}

#[test]
fn crashes_back_off_up_to_five_minutes_and_a_long_run_is_forgiven() {
    let mut s = Scenario::running(pod("Always", Value::Null));
    for pause in [0, 10, 20, 40, 80, 160, 300, 300] {
        s.exit(1);
        s.restart_agent();
        assert!(pause == 0 || s.waiting_reason() == "CrashLoopBackOff");
        assert_eq!(s.start(), pause);
    }
    assert_eq!(s.container().restart_count, 8);
    assert_eq!(
        s.container()
            .last_state
            .unwrap()
            .terminated
            .unwrap()
            .exit_code,
        1
    );
    s.elapsed += Duration::from_secs(600);
    s.exit(1);
    assert_eq!(s.start(), 0);
}

#[test]
fn each_restart_policy_is_kept() {
    for (policy, code, phase) in [
        ("Always", 0, "Running"),
        ("OnFailure", 1, "Running"),
        ("OnFailure", 0, "Succeeded"),
        ("Never", 0, "Succeeded"),
        ("Never", 1, "Failed"),
    ] {
        let mut s = Scenario::running(pod(policy, Value::Null));
        s.exit(code);
        assert_eq!(s.phase(), phase, "{policy} {code}");
        let action = if phase == "Running" {
            Action::Start(0)
        } else {
            Action::Detach(ADDRESS)
        };
        assert_eq!(s.next(), Some(action), "{policy} {code}");
    }
}

#[test]
fn a_deleted_pod_gets_its_grace_period_once_though_the_agent_restarts() {
    let mut s = Scenario::running(pod("Always", Value::Null));
    s.update(delete(30));
    assert_eq!(s.next(), Some(Action::Signal(0, SIGTERM)));
    s.elapsed += Duration::from_secs(20);
    s.restart_agent();
    assert_eq!(s.next(), Some(Action::Signal(0, SIGTERM)));
    assert_eq!(s.wait_for(Action::Signal(0, SIGKILL)).as_secs(), 10);
    assert!(s.is_idle());
    s.exit(137);
    assert_eq!(
        (s.next(), s.phase()),
        (Some(Action::Detach(ADDRESS)), "Failed".into())
    );
    assert!(!s.machine.is_over());
    s.observe(Input::Gone);
    assert!(s.machine.is_over());
}

#[test]
fn a_pod_that_has_vanished_from_the_api_gets_two_seconds() {
    let mut s = Scenario::running(pod("Always", Value::Null));
    s.observe(Input::Gone);
    assert_eq!(s.next(), Some(Action::Signal(0, SIGTERM)));
    assert_eq!(s.wait_for(Action::Signal(0, SIGKILL)).as_secs(), 2);
}

#[test]
fn a_new_image_restarts_the_container_at_once_whatever_the_policy() {
    let mut s = Scenario::running(pod("Never", Value::Null));
    s.update(set_image);
    assert_eq!(s.next(), Some(Action::Signal(0, SIGTERM)));
    s.exit(143);
    assert_eq!((s.start(), s.container().restart_count), (0, 1));
    assert!(s.is_idle());
}

#[test]
fn a_missing_image_backs_off_until_the_pod_is_mended() {
    let mut s = Scenario::attached(pod("Always", Value::Null));
    for pause in [0, 10, 20] {
        assert_eq!(s.wait_for(Action::Start(0)).as_secs(), pause);
        assert!(pause == 0 || s.waiting_reason() == "ImagePullBackOff");
        s.observe(Input::Started(
            0,
            Err(StartError::Image("ErrImagePull", "no such image".into())),
        ));
        assert_eq!(
            (s.waiting_reason(), s.phase()),
            ("ErrImagePull".into(), "Pending".into())
        );
    }
    assert_eq!(
        s.events(),
        ["Failed", "BackOff", "Failed", "BackOff", "Failed"]
    );
    s.update(set_image);
    assert_eq!((s.start(), s.container().restart_count), (0, 0));
}

#[test]
fn a_pull_holds_up_the_start_but_neither_a_new_image_nor_a_deletion() {
    let mut s = Scenario::attached(pod("Always", Value::Null));
    let pull = |s: &mut Scenario| {
        assert_eq!(s.next(), Some(Action::Start(0)));
        s.observe(Input::Pulling(0));
        assert!(s.is_idle() && s.machine.is_pulling());
    };
    pull(&mut s);
    s.observe(Input::Pulled);
    pull(&mut s);
    s.update(set_image);
    pull(&mut s);
    s.update(delete(30));
    assert_eq!(s.next(), Some(Action::Detach(ADDRESS)));
    assert!(!s.machine.is_pulling());
}

#[test]
fn a_command_that_cannot_start_counts_as_a_crash() {
    let mut s = Scenario::attached(pod("Never", Value::Null));
    s.wait_for(Action::Start(0));
    s.observe(Input::Started(0, Err(StartError::Run("not found".into()))));
    let how = s.container().state.unwrap().terminated.unwrap();
    assert_eq!(
        (how.exit_code, how.reason.unwrap()),
        (128, "StartError".into())
    );
    assert_eq!(s.phase(), "Failed");
}

#[test]
fn a_power_cut_counts_as_a_restart() {
    let mut s = Scenario::running(pod("Always", Value::Null));
    s.exit(1);
    s.start();
    let s = Scenario::running(s.cut_power());
    assert_eq!(s.container().restart_count, 2);
    assert_eq!(
        s.container()
            .last_state
            .unwrap()
            .terminated
            .unwrap()
            .exit_code,
        255
    );
}

#[test]
fn a_power_cut_revives_no_pod_that_is_evicted_done_or_never_to_restart() {
    let mut evicted = Scenario::running(pod("Always", Value::Null));
    evicted.update(delete(30));
    let mut done = Scenario::running(pod("OnFailure", Value::Null));
    done.exit(0);
    let never = Scenario::running(pod("Never", Value::Null));
    for (before, phase) in [(evicted, "Failed"), (done, "Succeeded"), (never, "Failed")] {
        let mut s = Scenario::on_a_ready_node(before.cut_power());
        assert!(s.is_idle());
        assert_eq!(s.phase(), phase);
    }
}

#[test]
fn a_pod_follows_its_node_into_a_new_range() {
    let mut s = Scenario::running(pod("Always", Value::Null));
    let range = "10.244.7.0/24".parse().unwrap();
    s.observe(Input::Range(range));
    assert_eq!(s.next(), Some(Action::Signal(0, SIGTERM)));
    s.exit(0);
    assert_eq!(s.next(), Some(Action::Detach(ADDRESS)));
    assert_eq!(s.next(), Some(Action::Attach(range)));
}

#[test]
fn probes_are_eager_at_first_and_then_keep_their_period_and_threshold() {
    let mut s = Scenario::running(pod(
        "Always",
        json!({"periodSeconds": 5, "failureThreshold": 2}),
    ));
    s.events();
    assert_eq!(s.probe(false), Duration::ZERO);
    assert_eq!(s.probe(true), Duration::from_millis(20));
    assert!(s.container().ready && s.events().is_empty());
    for (passes, ready) in [(false, true), (true, true), (false, true), (false, false)] {
        assert_eq!(s.probe(passes).as_secs(), 5);
        assert_eq!(s.container().ready, ready);
    }
    assert_eq!(s.events(), ["Unhealthy"; 3]);
}

#[test]
fn a_probe_of_an_earlier_run_says_nothing_about_this_one() {
    let mut s = Scenario::running(pod("Always", json!({"initialDelaySeconds": 4})));
    assert_eq!(s.wait_for(Action::Probe(0, Readiness)).as_secs(), 4);
    s.exit(1);
    s.start();
    s.wait_for(Action::Probe(0, Readiness));
    s.observe(Input::Probed(0, 0, Readiness, Ok(())));
    assert!(!s.container().ready);
}

#[test]
fn a_report_changes_nothing_unless_the_api_is_wrong() {
    let s = Scenario::running(pod("Always", Value::Null));
    let (mut pod, known) = (Pod::clone(s.machine.pod()), s.machine.status());
    let report = |pod: &Pod, second| merge(pod, &known, NODE, at(Duration::from_secs(second)).time);
    let ready = |status: &PodStatus| {
        let ready = status
            .conditions
            .iter()
            .flatten()
            .find(|c| c.type_ == "Ready")
            .unwrap();
        (
            ready.status.clone(),
            ready.last_transition_time.clone().unwrap().0.as_second(),
        )
    };
    pod.status = Some(report(&pod, 1));
    assert_eq!(Some(report(&pod, 2)), pod.status);

    let shown = pod.status.as_mut().unwrap();
    shown
        .conditions
        .iter_mut()
        .flatten()
        .for_each(|condition| condition.status = "False".into());
    assert_eq!(ready(&report(&pod, 3)), ("True".into(), 3));

    let gate = serde_json::from_value(json!({"conditionType": "example.com/open"})).unwrap();
    pod.spec.as_mut().unwrap().readiness_gates = Some(vec![gate]);
    assert_eq!(ready(&report(&pod, 4)).0, "False");
}
