//! Each way in which an address and a port lead to a pod.

use std::collections::BTreeSet;

use serde_json::json;

use super::{FLOATING, Shop, fetch, peer::Peer, until_mentions};
use crate::harness::{Lab, Pod, assert_mentions, until};

pub(super) fn check(lab: &Lab, shop: &Shop) {
    cluster_ips(lab, shop);
    neighbours(lab, shop);
    readiness(lab, shop);
    affinity(lab, shop);
    from_outside(lab);
    local_policies(lab, shop);
    datagrams(lab, shop);
}

/// The pods that answer twelve requests, or the errors.
fn answering(lab: &Lab, client: &Pod, url: &str) -> BTreeSet<String> {
    let script = format!("for _ in $(seq 12); do {} 2>&1; done; true", fetch(url));
    let answers = lab.inside(client, &script).unwrap();
    let name = |line: &str| match line.strip_prefix("hello v1 from pod ") {
        Some(rest) => rest.split(' ').next().unwrap().to_owned(),
        None => line.to_owned(),
    };
    answers.lines().map(name).collect()
}

#[track_caller]
fn until_answered_by(lab: &Lab, client: &Pod, url: &str, pods: &[&str]) {
    let look = || answering(lab, client, url);
    until(&format!("{pods:?} at {url}"), look, |seen| {
        seen.iter().eq(pods)
    });
}

fn cluster_ips(lab: &Lab, shop: &Shop) {
    let web = lab.cluster_ip("web");
    until_answered_by(lab, &shop.client, &web, &["far", "near"]);
    for board in ["cp1", "worker2"] {
        let curl = format!("curl -sS --noproxy '*' -m 10 http://{web}/");
        until_mentions(board, || lab.shell(board, &curl), &["hello v1"]);
    }
    let empty = lab.expose("empty", "nobody", json!({}));
    for url in [empty, format!("{web}:81"), "10.96.200.200".into()] {
        lab.until_inside(&shop.client, &fetch(&url), &["Connection refused"]);
    }

    let (node, uid) = (&shop.client.node, &shop.client.uid);
    let api = format!(
        "nsenter --net=/run/quorumpi/agent/pods/{uid}/net curl -sS --noproxy '*' -m 10 \
         --cacert /etc/quorumpi/pki/ca.crt https://10.96.0.1/healthz"
    );
    assert_eq!(lab.shell(node, &api).unwrap().trim(), "ok");
    // The other board could not answer a pod's own address if it were outside the cluster.
    let outside = lab.until_inside(&shop.far, &fetch("10.76.0.21:8081"), &["mirror"]);
    assert_mentions(&outside, &["from 10.76.0.22:"]);
}

/// Pods on one bridge, with and without the kernel showing bridged packets to the rules.
fn neighbours(lab: &Lab, shop: &Shop) {
    let mirror = fetch(&lab.cluster_ip("mirror"));
    let switch = "/proc/sys/net/bridge/bridge-nf-call-iptables";
    for setting in [1, 0] {
        let set = format!("[ ! -e {switch} ] || echo {setting} >{switch}");
        lab.shell("worker1", &set).unwrap();
        for client in [&shop.client, &shop.far] {
            lab.until_inside(client, &mirror, &[&format!("from {}:", client.address)]);
        }
        lab.until_inside(&shop.mirror, &mirror, &["mirror GET"]);
    }
}

fn readiness(lab: &Lab, shop: &Shop) {
    lab.inside(&shop.near, "touch /dev/shm/sick").unwrap();
    until_answered_by(lab, &shop.client, "web", &["far"]);
    let endpoints = || lab.kubectl("get endpoints web -o jsonpath={.subsets[*].addresses[*].ip}");
    until("the Endpoints", endpoints, |ready| {
        *ready == shop.far.address
    });
    lab.inside(&shop.near, "rm /dev/shm/sick").unwrap();
    until_answered_by(lab, &shop.client, "web", &["far", "near"]);
}

fn affinity(lab: &Lab, shop: &Shop) {
    let sticky = lab.expose("sticky", "web", json!({"sessionAffinity": "ClientIP"}));
    lab.until_inside(&shop.client, &fetch(&sticky), &["hello v1"]);
    let first = answering(lab, &shop.client, &sticky);
    assert_eq!(first.len(), 1, "{first:?}");
    // What the kernel has noted outlasts a change of the rules.
    let later = lab.expose("later", "web", json!({}));
    lab.until_inside(&shop.client, &fetch(&later), &["hello v1"]);
    let noted = lab.shell(
        "worker1",
        "PATH=$PATH:/usr/sbin nft list set ip quorumpi affinity",
    );
    assert_mentions(&noted.unwrap(), &[&shop.client.address]);
    assert_eq!(answering(lab, &shop.client, &sticky), first);
}

fn from_outside(lab: &Lab) {
    let ports = json!([{"port": 80, "targetPort": 8080, "nodePort": 30080}]);
    lab.expose(
        "node-port",
        "web",
        json!({"type": "NodePort", "ports": ports}),
    );
    lab.kubectl(
        "expose service web --name=balanced --type=LoadBalancer --port=80 --target-port=8080",
    );
    for board in lab.boards() {
        for port in [30080, 80] {
            lab.until_curl(&format!("http://{}:{port}/", board.address), &["hello v1"]);
        }
    }
    lab.until_curl(&format!("http://{FLOATING}:30080/"), &["hello v1"]);
    lab.until_kubectl_says("get service balanced", &["10.76.0.21"]);
    lab.until_curl(
        "http://10.76.0.21:8081/",
        &["mirror GET", "from 10.76.0.1:"],
    );

    let ports = json!([{"port": 82, "targetPort": 8080}]);
    lab.expose(
        "external",
        "web",
        json!({"externalIPs": ["10.76.0.22"], "ports": ports}),
    );
    lab.until_curl("http://10.76.0.22:82/", &["hello v1"]);
    let ports = json!([{"port": 6443, "targetPort": 8080}]);
    lab.expose(
        "greedy",
        "web",
        json!({"externalIPs": ["10.76.0.11"], "ports": ports}),
    );
    lab.until_kubectl_says(
        "describe service greedy",
        &["the board itself needs that port"],
    );
}

fn local_policies(lab: &Lab, shop: &Shop) {
    let ports = json!([{"port": 80, "targetPort": 8080, "nodePort": 30081}]);
    let spec = json!({"type": "NodePort", "externalTrafficPolicy": "Local", "ports": ports});
    lab.expose("outer", "mirror", spec);
    lab.until_curl(
        "http://10.76.0.21:30081/",
        &["mirror GET", "from 10.76.0.1:"],
    );
    lab.until_inside(&shop.far, &fetch("10.76.0.22:30081"), &["mirror GET"]);
    assert!(lab.curl("http://10.76.0.22:30081/").is_err());

    let inner = lab.expose("inner", "web", json!({"internalTrafficPolicy": "Local"}));
    until_answered_by(lab, &shop.client, &inner, &["near"]);
    until_answered_by(lab, &shop.far, &inner, &["far"]);
}

/// A client that never changes its port is moved off a pod that has left the Service.
fn datagrams(lab: &Lab, shop: &Shop) {
    let greeter =
        |pod: &Pod| Peer::start(lab.peer(Some(pod), &format!("udp_greeter {}", pod.name)));
    let _servers = [&shop.near, &shop.far].map(greeter);
    let spec = || json!({"ports": [{"port": 9000, "protocol": "UDP"}]});
    let address = lab.expose("datagrams", "nobody", spec());
    let client = Peer::start(lab.peer(Some(&shop.client), &format!("udp_client {address}")));
    for name in ["near", "far"] {
        lab.kubectl(&format!("label pod {name} name={name}"));
        lab.kubectl(&format!("set selector service datagrams name={name}"));
        client.until_it_says(name, 2);
    }
    lab.kubectl("delete service datagrams");
    client.until_it_says("timed out", 2);
}
