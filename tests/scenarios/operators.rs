//! ClusterOperators, the cluster's configuration, and repair.

pub mod alerts;
pub mod monitoring;
mod repair;

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Lab, Signal, assert_mentions, signal, throughout, until};

const OF_MEMBERS: [&str; 4] = [
    "store",
    "kube-apiserver",
    "kube-scheduler",
    "kube-controller-manager",
];
const OF_AGENTS: [&str; 5] = ["nodes", "network", "dns", "ingress", "storage"];

impl Lab {
    /// Each ClusterOperator's conditions, as lines such as `store Degraded=True member cp2 …`.
    fn conditions(&self) -> Vec<String> {
        let json = self.try_kubectl("get --raw /apis/config.openshift.io/v1/clusteroperators");
        let list: Value = serde_json::from_str(&json.unwrap_or_default()).unwrap_or_default();
        let mut lines = Vec::new();
        for operator in list["items"].as_array().into_iter().flatten() {
            for it in operator["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten()
            {
                let [name, type_, status, message] = [
                    &operator["metadata"]["name"],
                    &it["type"],
                    &it["status"],
                    &it["message"],
                ]
                .map(|text| text.as_str().unwrap_or_default());
                lines.push(format!("{name} {type_}={status} {message}"));
            }
        }
        lines
    }

    #[track_caller]
    pub fn until_condition(&self, operators: &[&str], condition: &str, words: &str) {
        let holds = |lines: &Vec<String>| {
            let starts = operators.iter().map(|name| format!("{name} {condition}"));
            starts.into_iter().all(|start| {
                lines
                    .iter()
                    .any(|it| it.starts_with(&start) && it.contains(words))
            })
        };
        until(
            &format!("{operators:?} to be {condition}: {words}"),
            || self.conditions(),
            holds,
        );
    }

    #[track_caller]
    pub fn until_all_is_well(&self) {
        let good = [
            "Available=True",
            "Progressing=False",
            "Degraded=False",
            "Upgradeable=True",
        ];
        let is_good = |line: &&String| good.iter().any(|it| line.contains(it));
        until(
            "nine healthy operators",
            || self.conditions(),
            |lines| lines.iter().filter(is_good).count() == 36,
        );
    }

    fn configure(&self, spec: Value) -> Result<String, String> {
        self.try_kubectl(&format!(
            "patch clusterconfig cluster --type merge -p {}",
            json!({"spec": spec})
        ))
    }
}

#[test]
fn every_operator_turns_degraded_or_unavailable_for_its_own_causes_and_recovers() {
    let lab = Lab::up("--workers 1");
    lab.apply(r#"{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": {
        "capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [
            {"key": "kubernetes.io/hostname", "operator": "In", "values": ["worker1"]}]}]}}}}"#).unwrap();
    lab.until_all_is_well();

    let gone = lab.leader(&[]);
    lab.must(&format!("unplug {gone} power"));
    for condition in ["Degraded=True", "Upgradeable=False"] {
        lab.until_condition(
            &OF_MEMBERS,
            condition,
            &format!("member {gone} does not answer"),
        );
        lab.until_condition(
            &OF_AGENTS[..4],
            condition,
            &format!("node {gone} is not ready"),
        );
    }
    lab.until_condition(&["store"], "Available=True", "2 of 3 boards");
    lab.until_condition(&["storage"], "Degraded=False", "");
    assert_mentions(
        &lab.run("status").unwrap_err(),
        &["[MemberDown]", "[NodeNotReady]"],
    );
    // The time for which it has been silent grows, and must not be written down each second.
    let versions = || lab.kubectl("get co store -o jsonpath={.metadata.resourceVersion}");
    let before = versions();
    throughout(Duration::from_secs(3), || assert_eq!(versions(), before));
    lab.must(&format!("plug {gone} power"));
    lab.until_all_is_well();

    let agents = Vec::from_iter(lab.boards().iter().map(|board| board.agent()));
    agents.iter().for_each(|pid| signal(*pid, Signal::SIGSTOP));
    lab.until_condition(&OF_AGENTS, "Available=False", "none of cp");
    lab.until_condition(
        &["storage"],
        "Degraded=True",
        "node worker1 is not ready, so its volumes",
    );
    lab.until_condition(&["storage"], "Upgradeable=False", "worker1");
    agents.iter().for_each(|pid| signal(*pid, Signal::SIGCONT));
    lab.until_all_is_well();

    for name in &OF_MEMBERS[2..] {
        let role = format!("clusterrole system:{name}");
        lab.kubectl(&format!("annotate {role} quorumpi.io/unmanaged=true"));
        let rules: Value =
            serde_json::from_str(&lab.kubectl(&format!("get {role} -o jsonpath={{.rules}}")))
                .unwrap();
        let rules = rules
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| !it.to_string().contains("leases/claim"));
        lab.kubectl(&format!(
            "patch {role} -p {}",
            json!({"rules": Vec::from_iter(rules)})
        ));
        lab.until_condition(&[name], "Available=False", "no board holds the lease");
        lab.until_alert("", &format!("the {name} lease has expired"));
        lab.kubectl(&format!("annotate {role} quorumpi.io/unmanaged-"));
        lab.until_all_is_well();
    }
    lab.healthy();
}

#[test]
fn a_patch_changes_the_timing_one_board_at_a_time_and_defaulted_tolerations_follow() {
    let lab = Lab::up("--workers 1");
    for (spec, words) in [
        (
            json!({"timing": "quick"}),
            r#"supported values: "fast", "upstream", "slow""#,
        ),
        (json!({"logLevel": "loud"}), "spec.logLevel"),
        (
            json!({"backups": {"everySeconds": 1, "keep": 1}}),
            "must be from 10 to",
        ),
    ] {
        assert_mentions(&lab.configure(spec).unwrap_err(), &[words]);
    }
    let own = json!({"spec": {"tolerations": [
        {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 15}]}});
    lab.kubectl(&format!(
        "run own --image=quorumpi/hello:v1 --overrides={own}"
    ));
    lab.kubectl("run plain --image=quorumpi/hello:v1");
    let pods = lab.ready_pods(2);
    let seconds = || {
        lab.try_kubectl("get pods -o jsonpath={..tolerationSeconds}")
            .unwrap_or_default()
    };
    assert_eq!(seconds(), "15 1 1 1");

    lab.configure(json!({"timing": "upstream", "backups": {"everySeconds": 3600, "keep": 2}}))
        .unwrap();
    lab.until_condition(
        &[&OF_MEMBERS[..], &OF_AGENTS].concat(),
        "Progressing=True",
        "has yet to take the new settings",
    );
    lab.until_kubectl_says(
        "get clusterconfig",
        &["True", "of 4 boards have the settings"],
    );
    until("the tolerations", seconds, |now| now == "15 300 300 300");
    lab.until_all_is_well();
    let row = lab.kubectl("get clusterconfig --no-headers");
    assert_mentions(&row, &["upstream", "2 kept, 3600s apart", "False"]);
    assert_mentions(&lab.must_run("backup schedule"), &["2"]);
    let periods = lab.kubectl("get leases -A -o jsonpath={..leaseDurationSeconds}");
    assert_eq!(periods, "50 50 50 50 15 15 15");
    assert_eq!(lab.pods(), pods);
    for member in lab.members(&[]) {
        let log = lab.must(&format!("logs {member}"));
        assert_eq!(
            log.matches("the control plane has started").count(),
            2,
            "{log}"
        );
        assert!(!log.contains("no quorum"), "{log}");
    }
}

#[test]
fn a_board_that_joins_later_takes_the_settings_and_a_power_cut_keeps_them() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    lab.configure(json!({"timing": "slow", "logLevel": "debug"}))
        .unwrap();
    lab.until_kubectl_says(
        "get clusterconfig --no-headers",
        &["slow", "debug", "False"],
    );
    lab.must("add worker");
    lab.until_logged("worker1", "the trial has succeeded");
    lab.until_logged("worker1", "DEBUG");
    lab.must("unplug worker1 power");
    lab.must("plug worker1 power");
    let log = || lab.must("logs worker1");
    until("its start", log, |log| {
        log.rsplit("power on").next().unwrap().contains("DEBUG")
    });
    assert_eq!(lab.turns("the new settings"), ["cp1", "worker1"]);
}
