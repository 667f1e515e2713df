//! What a pod's spec asks of its node: volumes, variables, hooks, probes and limits.

mod lives;
mod rights;

use serde_json::{Value, json};

use crate::harness::{Lab, Signal, assert_mentions, signal, until, until_ok};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/configured.yaml");

fn container(script: &str, mut fields: Value) -> Value {
    (fields["name"], fields["image"]) = (json!("main"), json!("busybox"));
    fields["command"] = json!(["sh", "-c", script]);
    fields
}

impl Lab {
    fn run_pod(&self, name: &str, container: Value, mut spec: Value) {
        spec["containers"] = json!([container]);
        spec["terminationGracePeriodSeconds"] = spec
            .get("terminationGracePeriodSeconds")
            .cloned()
            .unwrap_or(json!(1));
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"stage": "one"}}, "spec": spec});
        self.apply(&pod.to_string()).unwrap();
    }

    /// Runs a script in a pod, and waits until it has printed all of `parts`.
    #[track_caller]
    fn until_printed(&self, name: &str, container: Value, mut spec: Value, parts: &[&str]) {
        spec["restartPolicy"] = json!("Never");
        self.run_pod(name, container, spec);
        self.until_kubectl_says(&format!("logs {name}"), parts);
    }
}

/// All that works with and without root.
fn volumes(lab: &Lab) {
    lab.kubectl(&format!("apply --warnings-as-errors -f {EXAMPLE}"));
    lab.until_kubectl_says("logs configured", &["hello, or hello world"]);
    lab.kubectl(r#"patch configmap settings -p {"data":{"greeting":"bonjour"}}"#);
    lab.until_kubectl_says("logs configured", &["hello, or bonjour world"]);
    assert_mentions(&lab.kubectl("get pod configured"), &["2/2", "Running"]);
    assert_eq!(lab.kubectl("logs configured -c prepare"), "");

    let labels =
        json!({"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]});
    let key =
        json!({"name": "key", "items": [{"key": "password", "path": "in/side", "mode": 0o400}]});
    let spec = json!({"volumes": [{"name": "all", "projected": {"sources": [{"secret": key}, {"downwardAPI": labels}]}}]});
    let mounts = json!([{"name": "all", "mountPath": "/all"}, {"name": "all", "mountPath": "/one", "subPath": "in/side"}]);
    let script = "stat -Lc %a /one; stat -fc %T /all; touch /all/x; while sleep 0.5; do cat /one /all/labels; done";
    lab.run_pod(
        "waits",
        container(script, json!({"volumeMounts": mounts})),
        spec,
    );
    lab.run_pod(
        "lacks",
        container(
            "echo $X_password; sleep 999",
            json!({"envFrom": [{"prefix": "X_", "secretRef": {"name": "key"}}]}),
        ),
        json!({}),
    );
    lab.until_kubectl_says(
        "get pods,events",
        &[
            "ContainerCreating",
            "FailedMount",
            "CreateContainerConfigError",
            "secret \"key\" not found",
        ],
    );
    lab.kubectl("create secret generic key --from-literal=password=swordfish");
    lab.until_kubectl_says("logs lacks", &["swordfish"]);
    lab.until_kubectl_says(
        "logs waits",
        &[
            "400",
            "tmpfs",
            "Read-only file system",
            "swordfishstage=\"one\"",
        ],
    );
    lab.kubectl("label pod waits stage=two --overwrite");
    lab.until_kubectl_says("logs waits", &["stage=\"two\""]);

    let spec = json!({
        "volumes": [{"name": "v", "emptyDir": {}}],
        "initContainers": [{"name": "trap", "image": "busybox", "command": ["ln", "-s", "/etc", "/v/way"], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}],
    });
    lab.run_pod(
        "escapes",
        container(
            "true",
            json!({"volumeMounts": [{"name": "v", "mountPath": "/out", "subPath": "way"}]}),
        ),
        spec,
    );
    lab.until_kubectl_says("describe pod escapes", &["it leads out of the volume"]);

    let spec = json!({"volumes": [{"name": "v", "hostPath": {"path": "/var/lib/quorumpi/shared", "type": "DirectoryOrCreate"}}]});
    let mounts = json!({"volumeMounts": [{"name": "v", "mountPath": "/v", "subPath": "mine"}]});
    lab.until_printed(
        "host",
        container("echo kept | tee /v/file", mounts),
        spec,
        &["kept"],
    );
    lab.kubectl("delete pods --all");
    let leftovers = "grep /agent/pods/ /proc/mounts; ls /run/quorumpi/agent/pods /var/lib/quorumpi/agent/pods | grep -";
    until(
        "a tidy board",
        || lab.shell("cp1", &format!("{leftovers}; true")).unwrap(),
        String::is_empty,
    );
    assert_eq!(
        lab.shell("cp1", "cat /var/lib/quorumpi/shared/mine/file")
            .unwrap(),
        "kept\n"
    );
}

#[test]
fn volumes_and_variables_reach_containers_and_leave_nothing_behind() {
    volumes(&Lab::up("--control-planes 1 --workers 0"));
}

#[test]
fn without_root_volumes_work_too_and_limits_say_that_they_do_not() {
    let lab = Lab::for_an_ordinary_user();
    lab.must("up --control-planes 1 --workers 0");
    volumes(&lab);
    lab.until_kubectl_says(
        "get events",
        &["LimitsNotEnforced", "start the lab as root"],
    );
}

#[test]
fn limits_throttle_and_kill_and_a_group_owns_the_volumes() {
    if !nix::unistd::geteuid().is_root() {
        return eprintln!("NOT RUN: limits and other users need root");
    }
    let lab = Lab::up("--control-planes 1 --workers 0");
    let limited = |limits| json!({"resources": {"limits": limits}});
    lab.run_pod(
        "hog",
        container(
            "head -c 200m /dev/zero | tail",
            limited(json!({"memory": "32Mi"})),
        ),
        json!({"restartPolicy": "Never"}),
    );
    lab.run_pod(
        "spinner",
        container("while :; do :; done", limited(json!({"cpu": "50m"}))),
        json!({}),
    );
    lab.until_kubectl_says("get pod hog", &["OOMKilled"]);
    lab.until_kubectl_says("get pod spinner", &["Running"]);
    let throttled = "cat /sys/fs/cgroup/cpu/quorumpi/*/cpu.stat /sys/fs/cgroup/quorumpi/*/cpu.stat 2>/dev/null | grep 'nr_throttled [1-9]'";
    until_ok("throttling", || lab.shell("cp1", throttled));

    lab.kubectl("create secret generic key --from-literal=password=swordfish");
    let spec = json!({
        "securityContext": {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 2000},
        "volumes": [{"name": "key", "secret": {"secretName": "key", "defaultMode": 0o400}}, {"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}],
    });
    let mounts = json!({"volumeMounts": [{"name": "key", "mountPath": "/key"}, {"name": "small", "mountPath": "/small"}]});
    let script = "cat /key/password; head -c 2m /dev/zero > /small/f; stat -c ' %u:%g %s' /small/f";
    lab.until_printed(
        "grouped",
        container(script, mounts),
        spec,
        &["swordfish", "1000:2000 1048576"],
    );
}

#[test]
fn hooks_run_at_each_end_and_a_container_that_fails_its_liveness_probe_is_restarted() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    let say =
        |word| json!({"exec": {"command": ["sh", "-c", format!("echo {word} > /proc/1/fd/1")]}});
    let check = json!({"exec": {"command": ["test", "-e", "/well"]}, "periodSeconds": 1, "timeoutSeconds": 60});
    let fields = json!({"lifecycle": {"postStart": say("begun"), "preStop": say("warned")}, "startupProbe": {"exec": check["exec"], "failureThreshold": 99}, "livenessProbe": check});
    let script = "trap 'echo asked; exit' TERM; touch /well; while sleep 0.1; do :; done";
    lab.run_pod(
        "frail",
        container(script, fields),
        json!({"terminationGracePeriodSeconds": 60}),
    );
    let pod = lab.ready_pods(1).remove(0);
    lab.shell(
        "cp1",
        &format!(
            "rm /run/quorumpi/agent/pods/{}/containers/main/rootfs/well",
            pod.uid
        ),
    )
    .unwrap();
    lab.until_kubectl_says("logs frail --previous", &["begun\nwarned\nasked\n"]);
    lab.until_kubectl_says(
        "get events",
        &[
            "Liveness probe failed",
            "failed liveness probe, will be restarted",
        ],
    );
}

#[test]
fn with_no_api_a_new_agent_still_restarts_a_container_with_its_secret() {
    let lab = Lab::up("--control-planes 1 --workers 1");
    lab.kubectl("create secret generic key --from-literal=password=swordfish");
    let fields = json!({"envFrom": [{"secretRef": {"name": "key"}}], "volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    let script = "echo $password >> /v/runs; while [ ! -e /stop ]; do sleep 0.1; done";
    lab.run_pod(
        "loyal",
        container(script, fields),
        json!({"volumes": [{"name": "v", "emptyDir": {}}]}),
    );
    let uid = lab.ready_pods(1).remove(0).uid;
    lab.must("unplug cp1 power");
    let agent = lab.board("worker1").pids[0];
    signal(agent, Signal::SIGKILL);
    until(
        "a new agent",
        || lab.board("worker1").pids,
        |pids| pids.len() == 2 && !pids.contains(&agent),
    );
    lab.shell(
        "worker1",
        &format!("touch /run/quorumpi/agent/pods/{uid}/containers/main/rootfs/stop"),
    )
    .unwrap();
    let runs = || {
        lab.shell(
            "worker1",
            &format!("cat /var/lib/quorumpi/agent/pods/{uid}/.volumes/v/runs"),
        )
        .unwrap()
    };
    until("a second run", runs, |runs| {
        runs == "swordfish\nswordfish\n"
    });
    assert!(
        lab.shell("worker1", "grep -rl c3dvcmRmaXNo /var/lib/quorumpi")
            .is_err()
    );
}
