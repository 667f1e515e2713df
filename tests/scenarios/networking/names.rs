//! Cluster DNS, as a pod's own resolver sees it.

use serde_json::json;

use super::{Shop, fetch, peer::Peer};
use crate::harness::{Lab, assert_mentions, run};

pub(super) fn check(lab: &Lab, shop: &Shop) {
    records(lab, shop);
    forwarding(lab, shop);
}

fn records(
    lab: &Lab,
    Shop {
        client, near, far, ..
    }: &Shop,
) {
    lab.expose("fleet", "web", json!({"clusterIP": "None"}));
    let alias = json!({"type": "ExternalName", "externalName": "web.default.svc.cluster.local"});
    lab.make("v1", "Service", "alias", alias);
    for name in [
        "web",
        "web.default",
        "web.default.svc",
        "web.default.svc.cluster.local",
        "alias",
    ] {
        lab.until_inside(client, &fetch(name), &["hello v1"]);
    }
    let by_address = format!("{}.default.pod:8080", far.address.replace('.', "-"));
    for url in ["far.fleet:8080", &by_address] {
        lab.until_inside(client, &fetch(url), &["from pod far"]);
    }
    let (web, zone) = (lab.cluster_ip("web"), "default.svc.cluster.local");
    for (question, parts) in [
        (
            format!("-type=a fleet.{zone}"),
            [&*near.address, &far.address],
        ),
        (
            format!("-type=a kubernetes.{zone}"),
            ["10.96.0.10", "10.96.0.1\n"],
        ),
        (
            format!("-type=srv _http._tcp.web.{zone}"),
            [" 80 ", "web.default"],
        ),
        (
            format!("-type=srv _http._tcp.fleet.{zone}"),
            ["8080 near.fleet", "8080 far.fleet"],
        ),
        (format!("-type=a nobody.{zone}"), ["nobody", "NXDOMAIN"]),
        (
            web.clone(),
            ["in-addr.arpa", "web.default.svc.cluster.local"],
        ),
    ] {
        lab.until_inside(client, &format!("nslookup {question}"), &parts);
    }
    let by_tcp = run(&mut lab.peer(Some(client), &format!("resolve_by_tcp web.{zone}")));
    assert_eq!(by_tcp.unwrap().trim(), web);

    // The LAN is not answered, or every board would be an open resolver.
    let stranger = lab.curl("telnet://10.76.0.21:10271").unwrap_err();
    assert_mentions(&stranger, &["(7)"]);
}

fn forwarding(lab: &Lab, shop: &Shop) {
    // A board's /etc is a folder of its own, with links to the host's files.
    let set_resolvers = |text: &str| {
        let script =
            format!("echo {text} >/etc/resolv.new && mv -T /etc/resolv.new /etc/resolv.conf");
        lab.shell("worker1", &script).unwrap();
    };
    let ask = "nslookup -type=a shop.example.";
    set_resolvers("");
    lab.until_inside(&shop.client, ask, &["SERVFAIL"]);

    let answer = format!("resolver {}", lab.cluster_ip("web"));
    let _resolver = Peer::start(lab.peer(Some(&shop.far), &answer));
    set_resolvers(&format!("nameserver {}", shop.far.address));
    let alias = json!({"type": "ExternalName", "externalName": "shop.example"});
    lab.make("v1", "Service", "abroad", alias);
    lab.until_inside(&shop.client, ask, &[&lab.cluster_ip("web")]);
    lab.until_inside(&shop.client, &fetch("abroad"), &["hello v1"]);
    set_resolvers("");
}
