//! From Services to rules. The scenarios send real packets through them.

use std::sync::Arc;

use quorumpi_api::clock::Uptime;
use serde_json::{Value, from_value, json};

use super::{
    check_ranges,
    conntrack::Flow,
    plan::{self, Plan, Protocol},
    ruleset,
};
use crate::{
    node::tests::config,
    pod::{Pods, Summary},
    traffic::fixtures::{known, pod, service, web},
};

fn plan_for<const N: usize>(services: [(Value, Value); N]) -> Plan {
    plan::make(&config("cp1"), &known(services), &Pods::new())
}

/// The rules for one frontend, in short.
fn rules(plan: &Plan, frontend: &str) -> Vec<String> {
    let script = ruleset::render(plan, config("cp1").cluster.pod_range);
    let start = format!("ip daddr {frontend} ");
    let rules = script.lines().filter_map(|l| l.trim().strip_prefix(&start));
    let rules = rules.map(|rule| rule.split(" comment").next().unwrap());
    rules
        .map(|rule| rule.replace("meta mark set meta mark | 0x4000", "mark"))
        .collect()
}

fn two_pods() -> Value {
    json!([pod(2, "cp1"), pod(3, "worker1")])
}

fn exposed(kind: &str, port: u16) -> Value {
    json!({"type": kind, "ports": [{"name": "http", "port": port, "nodePort": 30080}]})
}

#[test]
fn a_load_balancer_answers_at_its_cluster_ip_its_node_port_and_its_own_port() {
    let plan = plan_for([web(exposed("LoadBalancer", 80), two_pods())]);
    let expected = [
        "numgen random mod 2 0 mark dnat to 10.244.1.2:8080",
        "mark dnat to 10.244.1.3:8080",
    ];
    for frontend in [
        "10.96.1.1 tcp dport 80",
        "10.76.0.11 tcp dport 30080",
        "10.76.0.10 tcp dport 30080",
        "10.76.0.11 tcp dport 80",
    ] {
        assert_eq!(rules(&plan, frontend), expected, "{frontend}");
    }
    assert_eq!(plan.refusals, []);
    assert_eq!(plan.own_targets, ["10.244.1.2".parse().unwrap()].into());
}

#[test]
fn dns_and_ingress_fall_back_on_boards_that_are_ready() {
    let plan = plan_for([web(exposed("LoadBalancer", 80), two_pods())]);
    let expected = |port, other| {
        [
            format!("ip saddr & 0.0.0.0 @awake mark dnat to 10.76.0.11:{port}"),
            format!("mark dnat to 10.76.0.{other}:{port}"),
        ]
    };
    assert_eq!(rules(&plan, "10.96.0.10 udp dport 53"), expected(10271, 21));
    assert_eq!(rules(&plan, "10.76.0.10 tcp dport 80"), expected(10272, 12));
}

#[test]
fn the_local_policy_keeps_outsiders_on_this_node_and_unmasqueraded() {
    let mut spec = exposed("NodePort", 80);
    spec["externalTrafficPolicy"] = json!("Local");
    let frontend = "10.76.0.11 tcp dport 30080";
    let here = rules(&plan_for([web(spec.clone(), two_pods())]), frontend);
    assert_eq!(here.last().unwrap(), "dnat to 10.244.1.2:8080");
    let elsewhere = plan_for([web(spec, json!([pod(3, "worker1")]))]);
    let expected = [
        "ip saddr 10.244.0.0/16 mark dnat to 10.244.1.3:8080",
        "ip saddr 10.76.0.11 mark dnat to 10.244.1.3:8080",
        "goto refused",
    ];
    assert_eq!(rules(&elsewhere, frontend), expected);
}

#[test]
fn no_service_takes_a_port_from_a_board_or_from_an_older_service() {
    let balancer = |port| json!({"type": "LoadBalancer", "ports": [{"port": port}]});
    let external = |ip, port| json!({"externalIPs": [ip], "ports": [{"port": port}]});
    let plan = plan_for([
        service("a", balancer(6443), two_pods()),
        service("b", balancer(81), two_pods()),
        service("c", balancer(81), two_pods()),
        service("d", external("10.76.0.12", 2380), two_pods()),
        service("e", external("10.96.0.1", 443), two_pods()),
    ]);
    let expected = [
        "service shop/a cannot have tcp 10.76.0.11:6443: the board itself needs that port",
        "service shop/c cannot have tcp 10.76.0.11:81: service shop/b has it",
        "service shop/d cannot have tcp 10.76.0.12:2380: the board itself needs that port",
        "service shop/e cannot have tcp 10.96.0.1:443: that address is the cluster's own",
    ];
    assert_eq!(
        Vec::from_iter(plan.refusals.iter().map(|r| &r.message)),
        expected
    );
    assert!(rules(&plan, "10.76.0.10 tcp dport 6443").is_empty());
}

#[test]
fn a_users_text_never_becomes_a_rule() {
    let evil = "x\"\nflush ruleset;";
    let mut spec = exposed("LoadBalancer", 80);
    (spec["externalIPs"], spec["loadBalancerSourceRanges"]) = (json!([evil]), json!([evil]));
    let endpoints = json!([{"addresses": [evil]}, pod(2, "cp1")]);
    let plan = plan_for([service(evil, spec, endpoints)]);
    let script = ruleset::render(&plan, config("cp1").cluster.pod_range);
    let mut mentions = script.lines().filter(|line| line.contains("ruleset"));
    assert!(mentions.all(|line| line.ends_with(r#" comment "service shop/xflush ruleset""#)));
    assert_eq!(rules(&plan, "10.76.0.11 tcp dport 80")[0], "drop");
}

#[test]
fn a_host_port_leads_to_its_pod_until_that_has_ended() {
    let with = |phase| {
        let summary = Summary {
            namespace: "shop".into(),
            name: "till".into(),
            since: Uptime::now(),
            light: None,
            status: Arc::new(from_value(json!({"podIP": "10.244.1.9", "phase": phase})).unwrap()),
            ports: from_value(json!([{"containerPort": 8080, "hostPort": 81}])).unwrap(),
        };
        let pods = Pods::from([("uid".into(), summary)]);
        let plan = plan::make(&config("cp1"), &known([]), &pods);
        rules(&plan, "10.76.0.11 tcp dport 81")
    };
    assert_eq!(with("Running"), ["dnat to 10.244.1.9:8080"]);
    assert!(with("Succeeded").is_empty());
}

#[test]
fn flows_to_a_pod_that_has_gone_are_stale_unless_they_are_open_connections() {
    let ports = ["TCP", "UDP"].map(|p| json!({"name": "http", "port": 80, "protocol": p}));
    let before = plan_for([web(json!({"ports": ports}), two_pods())]);
    let after = plan_for([web(json!({"ports": ports}), json!([pod(2, "cp1")]))]);
    let flow = |protocol, frontend: &str, target: &str, is_answered| Flow {
        source: "10.244.1.9:40000".parse().unwrap(),
        frontend: (protocol, frontend.parse().unwrap()),
        target: target.parse().unwrap(),
        is_answered,
    };
    let (service, stays, gone) = ("10.96.1.1:80", "10.244.1.2:8080", "10.244.1.3:8080");
    for (flow, is_stale) in [
        (flow(Protocol::Udp, service, gone, true), true),
        (flow(Protocol::Udp, service, stays, true), false),
        (flow(Protocol::Udp, service, service, false), true),
        (flow(Protocol::Udp, gone, gone, true), false),
        (flow(Protocol::Tcp, service, gone, true), false),
        (flow(Protocol::Tcp, service, gone, false), true),
    ] {
        assert_eq!(flow.is_stale(&before, &after), is_stale, "{flow:?}");
    }
    assert!(flow(Protocol::Udp, service, stays, true).is_stale(&before, &plan_for([])));
}

#[test]
fn a_lan_or_pod_range_among_the_cluster_ips_gets_no_rules() {
    let (mut lan, mut pods) = (config("cp1"), config("cp1"));
    assert_eq!(check_ranges(&lan), Ok(()));
    lan.address = [10, 96, 4, 2].into();
    pods.cluster.pod_range = "10.96.0.0/12".parse().unwrap();
    assert!(check_ranges(&lan).unwrap_err().contains("10.96.4.2"));
    assert!(check_ranges(&pods).unwrap_err().contains("pod_range"));
}
