//! Init containers, sidecars, hooks, and the probes that kill.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::{Value, from_value, json};

use super::{ADDRESS, Scenario, delete};
use crate::{
    pod::{
        hook::Hook::{PostStart, PreStop},
        machine::{Action, Input, StartError},
        probe::Question::{self, Liveness, Readiness, Startup},
    },
    runtime::Exit,
};

/// A pod whose main container is at place 0, and whose init containers follow it.
fn pod(policy: &str, main: Value, init: &[Value]) -> Pod {
    let name = |(place, spec): (usize, &Value)| {
        let mut spec = spec.clone();
        spec["name"] = json!(format!("c{place}"));
        spec
    };
    let all = Vec::from_iter([&main].into_iter().chain(init).enumerate().map(name));
    let spec = json!({"containers": all[..1], "initContainers": all[1..], "restartPolicy": policy});
    from_value(json!({"metadata": {"uid": "u"}, "spec": spec})).unwrap()
}

fn sidecar() -> Value {
    json!({"restartPolicy": "Always"})
}

impl Scenario {
    fn start_at(&mut self, index: usize) -> u64 {
        let waited = self.wait_for(Action::Start(index));
        self.observe(Input::Started(index, Ok(Default::default())));
        waited.as_secs()
    }

    fn exit_at(&mut self, index: usize, code: i32) {
        let exit = Exit {
            code,
            age: Duration::ZERO,
            out_of_memory: code == 137,
        };
        self.observe(Input::Exited(index, Some(exit)));
    }

    fn answer(&mut self, question: Question, passes: bool) {
        self.wait_for(Action::Probe(0, question));
        let outcome = if passes { Ok(()) } else { Err("no".into()) };
        self.observe(Input::Probed(
            0,
            self.machine.id(0).attempt,
            question,
            outcome,
        ));
    }

    fn is_initialized(&self) -> bool {
        self.machine.status().conditions.unwrap()[0].status == "True"
    }
}

#[test]
fn init_containers_run_in_order_until_they_succeed_and_again_after_a_power_cut() {
    let mut s = Scenario::attached(pod("Always", json!({}), &[json!({}), json!({})]));
    for (index, code, pause) in [(1, 0, 0), (2, 1, 0), (2, 1, 0), (2, 0, 10)] {
        assert_eq!(s.start_at(index), pause);
        s.restart_agent();
        assert!(s.is_idle() && !s.is_initialized());
        assert_eq!(
            (s.phase(), s.waiting_reason()),
            ("Pending".into(), "PodInitializing".into())
        );
        s.exit_at(index, code);
    }
    s.start();
    s.exit(1);
    s.start();
    assert!(s.is_idle() && s.is_initialized());

    let mut s = Scenario::attached(s.cut_power());
    for index in [1, 2, 0] {
        s.start_at(index);
        s.exit_at(index, 0);
    }
}

#[test]
fn an_init_container_that_may_not_try_again_fails_the_pod() {
    let mut s = Scenario::attached(pod("Never", json!({}), &[sidecar(), json!({})]));
    s.start_at(1);
    s.start_at(2);
    s.exit_at(2, 3);
    assert_eq!(s.next(), Some(Action::Signal(1, SIGTERM)));
    s.exit_at(1, 0);
    assert_eq!(s.next(), Some(Action::Detach(ADDRESS)));
    assert_eq!(
        (s.phase(), s.waiting_reason()),
        ("Failed".into(), "PodInitializing".into())
    );
    let mut s = Scenario::on_a_ready_node(s.cut_power());
    assert!(s.is_idle() && s.phase() == "Failed");
}

#[test]
fn sidecars_restart_whatever_the_policy_stop_last_and_do_not_spoil_a_success() {
    let mut s = Scenario::attached(pod("Never", json!({}), &[sidecar(), sidecar()]));
    assert_eq!([1, 2, 0].map(|index| s.start_at(index)), [0; 3]);
    s.exit_at(1, 0);
    s.start_at(1);
    s.exit(0);
    assert_eq!(
        (s.next(), s.next()),
        (Some(Action::Signal(2, SIGTERM)), None)
    );
    assert_eq!(s.wait_for(Action::Signal(2, SIGKILL)).as_secs(), 30);
    s.exit_at(2, 137);
    assert_eq!(
        (s.next(), s.phase()),
        (Some(Action::Signal(1, SIGTERM)), "Running".into())
    );
    assert_eq!(s.wait_for(Action::Signal(1, SIGKILL)).as_secs(), 2);
    s.exit_at(1, 137);
    assert_eq!(
        (s.next(), s.phase()),
        (Some(Action::Detach(ADDRESS)), "Succeeded".into())
    );
}

#[test]
fn the_other_probes_wait_for_startup_and_failed_liveness_restarts_the_container() {
    let probe = json!({"initialDelaySeconds": 0, "failureThreshold": 2, "terminationGracePeriodSeconds": 5});
    let main = json!({"startupProbe": probe, "livenessProbe": probe, "readinessProbe": {"periodSeconds": 999}});
    let mut s = Scenario::running(pod("OnFailure", main, &[]));
    s.answer(Startup, false);
    assert_eq!(s.container().started, Some(false));
    s.answer(Startup, true);
    s.answer(Liveness, false);
    s.answer(Readiness, true);
    for passes in [true, false, false] {
        assert!(s.container().ready);
        s.answer(Liveness, passes);
    }
    assert_eq!(s.next(), Some(Action::Signal(0, SIGTERM)));
    assert_eq!(s.wait_for(Action::Signal(0, SIGKILL)).as_secs(), 5);
    s.exit(0);
    s.start();

    s.elapsed += Duration::from_secs(3);
    s.answer(Startup, false);
    s.answer(Startup, false);
    assert_eq!(s.next(), Some(Action::Signal(0, SIGTERM)));
    assert_eq!(
        s.machine.take_notes().pop().unwrap().message,
        "Container c0 failed startup probe, will be restarted"
    );
}

#[test]
fn a_container_is_not_ready_before_its_post_start_hook_and_is_killed_if_that_fails() {
    let mut s = Scenario::running(pod("Always", json!({"lifecycle": {"postStart": {}}}), &[]));
    for _ in 0..2 {
        assert_eq!(
            (s.next(), s.next()),
            (Some(Action::Hook(0, PostStart)), None)
        );
        s.restart_agent();
    }
    s.observe(Input::Hooked(0, 0, PostStart, Err("no".into())));
    assert_eq!(
        (s.next(), s.container().ready),
        (Some(Action::Signal(0, SIGTERM)), false)
    );
    s.exit(143);
    s.start();
    s.wait_for(Action::Hook(0, PostStart));
    s.observe(Input::Hooked(0, 1, PostStart, Ok(())));
    assert!(s.container().ready);
}

#[test]
fn sigterm_waits_for_the_pre_stop_hook_but_not_past_the_grace_period() {
    for (hook_ends, sigterm, sigkill) in [(true, 0, 10), (false, 10, 2)] {
        let mut s = Scenario::running(pod("Always", json!({"lifecycle": {"preStop": {}}}), &[]));
        s.update(delete(10));
        assert_eq!((s.next(), s.next()), (Some(Action::Hook(0, PreStop)), None));
        if hook_ends {
            s.observe(Input::Hooked(0, 0, PreStop, Err("no".into())));
        }
        assert_eq!(s.wait_for(Action::Signal(0, SIGTERM)).as_secs(), sigterm);
        assert_eq!(s.wait_for(Action::Signal(0, SIGKILL)).as_secs(), sigkill);
    }
}

#[test]
fn a_pod_fails_when_its_deadline_passes_and_a_power_cut_gives_it_no_more_time() {
    let mut pod = pod("Always", json!({}), &[]);
    pod.spec.as_mut().unwrap().active_deadline_seconds = Some(60);
    pod.status = from_value(json!({"startTime": "1969-12-31T23:59:20Z"})).unwrap();
    let mut s = Scenario::running(pod);
    assert_eq!(s.wait_for(Action::Signal(0, SIGTERM)).as_secs(), 20);
    s.exit(0);
    assert_eq!(
        (s.phase(), s.machine.status().reason.unwrap()),
        ("Failed".into(), "DeadlineExceeded".into())
    );
}

#[test]
fn a_container_that_lacked_its_configuration_starts_when_that_comes() {
    let mut s = Scenario::attached(pod("Never", json!({}), &[]));
    s.wait_for(Action::Start(0));
    s.observe(Input::Started(
        0,
        Err(StartError::Config("secret \"x\" not found".into())),
    ));
    assert_eq!(
        (s.next(), s.waiting_reason()),
        (None, "CreateContainerConfigError".into())
    );
    s.observe(Input::Provided(Ok(())));
    assert_eq!(s.start(), 0);
    s.exit_at(0, 137);
    assert_eq!(
        s.container()
            .state
            .unwrap()
            .terminated
            .unwrap()
            .reason
            .unwrap(),
        "OOMKilled"
    );
}

#[test]
fn a_record_from_before_init_containers_and_probes_carries_on() {
    let running = json!({"started": "1970-01-01T00:00:00Z", "since": 0, "readiness": {"ready": true}, "outdated": false, "stopping_since": null});
    let container = json!({"stage": {"Running": running}, "runs": 1, "image": null, "last": null, "crashes": 0, "refusals": 0});
    let record = json!({
        "pod": pod("Always", json!({}), &[json!({})]), "gone": false, "since": 0, "start_time": "1970-01-01T00:00:00Z",
        "address": ADDRESS, "attached": true, "attach_at": 0, "range": "10.244.1.0/24", "containers": [container],
    });
    let mut s = Scenario {
        machine: from_value(record).unwrap(),
        elapsed: Duration::ZERO,
    };
    s.observe(Input::Provided(Ok(())));
    assert!(s.is_idle() && s.is_initialized() && s.container().ready);
    s.exit(1);
    assert_eq!(s.start(), 0);
}
