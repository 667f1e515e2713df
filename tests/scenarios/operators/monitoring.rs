//! The shipped configuration and rules, in a real Prometheus.

use std::{
    fs,
    process::{Child, Stdio},
};

use crate::{
    harness::{Lab, assert_mentions, run, until},
    peers::peer,
};

const SHIPPED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../monitoring");

/// Prometheus runs on the lab's LAN until its input closes.
struct Prometheus(Child);

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

pub fn with_prometheus() {
    let lab = Lab::up("--workers 1");
    lab.hello();
    // These are the steps of docs/monitoring.md.
    lab.kubectl(&format!("apply -f {SHIPPED}/account.yaml"));
    let ca = r"get configmap kube-root-ca.crt -o jsonpath={.data.ca\.crt}";
    for (file, words) in [
        ("token", "-n kube-system create token prometheus"),
        ("ca.crt", ca),
    ] {
        fs::write(lab.path(file), lab.kubectl(words)).unwrap();
    }
    for file in ["prometheus.yml", "alerts.yml"] {
        fs::copy(format!("{SHIPPED}/{file}"), lab.path(file)).unwrap();
    }
    let promtool = || lab.command(peer("promtool"));
    // Debian 12 builds promtool without Kubernetes discovery. Prometheus itself reads the configuration below.
    let said = run(promtool()
        .args(["check", "rules"])
        .arg(lab.path("alerts.yml")));
    assert_mentions(&said.unwrap(), &["18 rules found"]);
    let agent = "/api/v1/nodes/worker1/proxy/metrics";
    for page in ["/metrics", agent, &format!("{agent}/firmware")] {
        fs::write(lab.path("page"), lab.kubectl(&format!("get --raw {page}"))).unwrap();
        let page = fs::File::open(lab.path("page")).unwrap();
        run(promtool().args(["check", "metrics"]).stdin(page)).unwrap();
    }
    for page in ["/metrics", agent] {
        let refusal = lab.try_kubectl(&format!("get --raw {page} --as ann"));
        assert_mentions(&refusal.unwrap_err(), &["Forbidden"]);
    }

    let script = r#"cd "$1" && { "$0" --web.listen-address 127.0.0.1:9090 2>prometheus.log & read -r _; kill $!; wait; }"#;
    let mut command = lab.quorumpi("lab exec -- sh -c");
    command
        .arg(script)
        .arg(peer("prometheus"))
        .arg(lab.path(""));
    let _running = Prometheus(command.stdin(Stdio::piped()).spawn().unwrap());
    let until_is = |query: &str, value: &str| {
        let ask = || {
            lab.curl(&format!(
                "127.0.0.1:9090/api/v1/query --data-urlencode query={query}"
            ))
        };
        until(query, ask, |it| {
            it.as_ref()
                .is_ok_and(|json| json.contains(&format!(",\"{value}\"]")))
        })
        .unwrap();
    };
    for (query, value) in [
        ("sum(up)", "11"),
        ("sum(etcd_server_is_leader)", "1"),
        ("sum(kubelet_running_pods)", "3"),
        ("sum(leader_election_master_status)", "2"),
        (
            r#"sum(scheduler_schedule_attempts_total{result="scheduled"})"#,
            "3",
        ),
        (r#"sum(quorumpi_led{led="leader",state="on"})"#, "1"),
        ("count(etcd_disk_wal_fsync_duration_seconds_count>0)", "3"),
        ("count(process_resident_memory_bytes>1e6)", "11"),
    ] {
        until_is(query, value);
    }
    lab.must("unplug cp2 power");
    until_is(
        r#"ALERTS{alertname="MemberDown",board="cp2",alertstate="firing"}"#,
        "1",
    );
    lab.must("unplug cp3 power");
    until_is(r#"ALERTS{alertname="NoQuorum",alertstate="firing"}"#, "1");
    lab.must("plug cp2 power");
    lab.must("plug cp3 power");
    until_is("absent(ALERTS)", "1");
}
