//! How pods begin, fail and end, and what they leave behind.

use serde_json::{Value, json};

use super::container;
use crate::harness::{Lab, assert_mentions, until};

fn named(name: &str, script: &str) -> Value {
    json!({"name": name, "image": "busybox", "command": ["sh", "-c", script]})
}

#[test]
fn each_restart_policy_and_each_failure_reads_as_it_does_upstream() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    let run = |name, script, spec| lab.run_pod(name, container(script, json!({})), spec);
    let (fails, stays) = ("echo sorry > /dev/termination-log; exit 3", "sleep 999");
    run("always", "true", json!({}));
    run("never", fails, json!({"restartPolicy": "Never"}));
    let mounts = json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    let spec = json!({"restartPolicy": "OnFailure", "volumes": [{"name": "v", "emptyDir": {}}]});
    lab.run_pod(
        "second",
        container("rm /v/tried || ! touch /v/tried", mounts),
        spec,
    );
    run(
        "waits",
        stays,
        json!({"initContainers": [named("a", "true"), named("b", stays)]}),
    );
    run(
        "stuck",
        stays,
        json!({"initContainers": [named("a", fails)]}),
    );
    run(
        "doomed",
        stays,
        json!({"restartPolicy": "Never", "initContainers": [named("a", fails)]}),
    );
    let mut server = named("server", "echo neighbour > /index.html; httpd -fp 80 -h /");
    server["restartPolicy"] = json!("Always");
    server["startupProbe"] =
        json!({"tcpSocket": {"port": 80}, "periodSeconds": 1, "failureThreshold": 99});
    run(
        "shares",
        "wget -qO- 127.0.0.1",
        json!({"restartPolicy": "Never", "initContainers": [server]}),
    );
    let probe = |path| json!({"httpGet": {"port": 80, "path": path}, "periodSeconds": 1, "timeoutSeconds": 60});
    let script = "touch /here; httpd -fp 80 -h /";
    lab.run_pod(
        "unready",
        container(script, json!({"readinessProbe": probe("/gone")})),
        json!({}),
    );
    lab.run_pod(
        "ready",
        container(script, json!({"readinessProbe": probe("/here")})),
        json!({}),
    );

    for (name, row) in [
        ("always", "0/1 CrashLoopBackOff"),
        ("never", "0/1 Error 0"),
        ("second", "0/1 Completed 1"),
        ("waits", "0/1 Init:1/2 0"),
        ("stuck", "0/1 Init:CrashLoopBackOff"),
        ("doomed", "0/1 Init:Error 0"),
        ("shares", "0/2 Completed 0"),
        ("unready", "0/1 Running 0"),
        ("ready", "1/1 Running 0"),
    ] {
        let look =
            || Vec::from_iter(lab.kubectl(&format!("get pod {name}")).split_whitespace()).join(" ");
        until(row, look, |seen| seen.contains(row));
    }
    assert_eq!(lab.kubectl("logs shares -c main"), "neighbour\n");
    let described = lab.kubectl("describe pod never");
    assert_mentions(
        &described,
        &[
            "sorry",
            "Exit Code:    3",
            "BestEffort",
            "Started container main",
        ],
    );
    let events = [
        "Back-off restarting failed container",
        "Readiness probe failed: HTTP probe failed with statuscode: 404",
    ];
    lab.until_kubectl_says("get events", &events);
}

/// All that a pod takes from its board, in a form that is the same again once it is given back.
const INVENTORY: &str = "
    cut -d' ' -f2 /proc/mounts
    tail -n +3 /proc/net/dev | cut -d: -f1 | sort
    grep -o '[0-9.]*$' /proc/net/fib_trie | grep '^10.244' | sort -u
    cat /proc/[0-9]*/comm | grep -E 'conmon|runc|sleep|nft'
    find /sys/fs/cgroup -type d -path '*/quorumpi/*'
    find /run/quorumpi/agent/pods /run/quorumpi/agent/runc /var/lib/quorumpi/agent/pods -mindepth 1
    true";

#[test]
fn two_hundred_pods_come_and_go_and_leave_nothing_on_their_board() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    let inventory = || lab.shell("cp1", INVENTORY).unwrap();
    let idle = |name| lab.run_pod(name, container("sleep 999", json!({})), json!({}));
    idle("first");
    let first = lab.ready_pods(1).remove(0);
    let busy = inventory();
    assert_mentions(&busy, &["conmon", &first.uid]);
    lab.kubectl("delete pod first");
    let tidy = until("a tidy board", inventory, |seen| !seen.contains(&first.uid));

    let job = |name, count, at_once, script| {
        let mounts = json!({"volumeMounts": [{"name": "v", "mountPath": "/v", "subPath": "in"}]});
        let pod = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": [container(script, mounts)],
            "volumes": [{"name": "v", "emptyDir": {"medium": "Memory"}}],
        });
        let spec = json!({"completions": count, "parallelism": at_once, "template": {"spec": pod}});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec});
        lab.apply(&job.to_string()).unwrap();
    };
    job("killed", 20, 20, "sleep 999 & sleep 999");
    for batch in ["a", "b", "c"] {
        job(batch, 60, 6, "sleep 999 &");
        lab.until_kubectl_says(&format!("get job {batch}"), &["Complete ", "60/60"]);
    }
    lab.kubectl("delete jobs --all");
    lab.ready_pods(0);
    until("the board as it was", inventory, |seen| *seen == tidy);
}
