//! Services and what leads to them: allocation, changes of type, Ingresses and Routes.

use std::collections::HashSet;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Service;
use kube::{Api, api::PostParams};
use quorumpi_api::service::{NODE_PORTS, RANGE};
use serde_json::{Value, from_value, json};

use crate::{cluster::Cluster, user::User};

const SERVICES: &str = "/api/v1/namespaces/default/services";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const INGRESSES: &str = "/apis/networking.k8s.io/v1/namespaces/default/ingresses";
const ROUTES: &str = "/apis/route.openshift.io/v1/namespaces/default/routes";

pub fn named(name: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": spec})
}

fn service(name: &str, mut spec: Value) -> Value {
    if spec["ports"].is_null() {
        spec["ports"] = json!([{"port": 80}]);
    }
    named(name, spec)
}

/// An object's row in `kubectl get`.
pub async fn row(user: &User, path: &str) -> String {
    let table = user.with("accept", crate::user::AS_TABLE).get(path).await;
    let cells: Vec<String> = from_value(table.ok()["rows"][0]["cells"].take()).unwrap();
    cells.join("|")
}

#[tokio::test(flavor = "multi_thread")]
async fn three_servers_that_race_give_nothing_out_twice() {
    let cluster = Cluster::of(3).await;
    cluster.server.bootstrap().await;
    let clients = cluster.client_of_each_member();
    let attempts = (0..45).map(|number| {
        let spec = match number / 3 % 3 {
            0 => json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}),
            1 => json!({"clusterIP": "10.96.0.80"}),
            _ => json!({"type": "NodePort"}),
        };
        let object = from_value(service(&format!("s{number}"), spec)).unwrap();
        let api = Api::<Service>::namespaced(clients[number % 3].clone(), "default");
        tokio::spawn(async move { api.create(&PostParams::default(), &object).await })
    });
    let (mut addresses, mut ports) = (HashSet::new(), HashSet::new());
    for outcome in join_all(attempts).await {
        match outcome.unwrap().map(|service| service.spec.unwrap()) {
            Err(why) => assert!(why.to_string().contains("is already allocated"), "{why}"),
            Ok(spec) => {
                let address: std::net::Ipv4Addr = spec.cluster_ip.unwrap().parse().unwrap();
                assert!(RANGE.contains(&address) && addresses.insert(address));
                if let Some(port) = spec.ports.unwrap()[0].node_port {
                    assert!(NODE_PORTS.contains(&port.try_into().unwrap()) && ports.insert(port));
                }
            }
        }
    }
    assert_eq!((addresses.len(), ports.len()), (17, 16));
}

#[tokio::test]
async fn a_service_keeps_what_it_was_given_until_its_type_has_no_use_for_it() {
    let cluster = Cluster::start().await;
    let (admin, web) = (&cluster.admin, &format!("{SERVICES}/web"));
    let ports = json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}]);
    let manifest = service("web", json!({"type": "LoadBalancer", "ports": ports}));
    let created = admin.post(SERVICES, manifest.clone()).await.ok();
    let (address, port) = (
        created["spec"]["clusterIP"].as_str().unwrap(),
        &created["spec"]["ports"][0]["nodePort"],
    );
    let shown = format!("web|LoadBalancer|{address}|<pending>|53:{port}/TCP,53:{port}/UDP|");
    assert!(row(admin, web).await.starts_with(&shown));
    assert_eq!(admin.put(web, &manifest).await.ok(), created);

    let rival = json!({"type": "NodePort", "ports": [{"port": 1, "nodePort": port}]});
    let refusal = admin.post(SERVICES, named("rival", rival.clone())).await;
    refusal.refused(422, "provided port is already allocated");
    let moved = json!({"spec": {"clusterIP": "10.96.0.99"}});
    (admin.patch(web, moved).await).refused(422, "may not change once set");
    let inner = json!({"spec": {"type": "ClusterIP"}});
    let spec = admin.patch(web, inner).await.ok()["spec"].take();
    assert_eq!(spec["clusterIPs"], json!([address]));
    assert!(spec["ports"][1]["nodePort"].is_null() && spec["externalTrafficPolicy"].is_null());
    admin.post(SERVICES, named("rival", rival)).await.ok();

    let heir = service("heir", json!({"clusterIP": address}));
    (admin.post(SERVICES, heir.clone()).await).refused(422, "IP is already allocated");
    let alias = json!({"spec": {"type": "ExternalName", "externalName": "example.com"}});
    admin.patch(web, alias).await.ok();
    assert!(row(admin, web).await.contains("|<none>|example.com|"));
    admin.post(SERVICES, heir).await.ok();
    admin.delete(&format!("{SERVICES}/heir")).await.ok();
    let back =
        json!({"spec": {"type": "ClusterIP", "clusterIP": address, "sessionAffinity": "ClientIP"}});
    let spec = admin.patch(web, back).await.ok()["spec"].take();
    let seconds = &spec["sessionAffinityConfig"]["clientIP"]["timeoutSeconds"];
    assert_eq!(
        (&spec["clusterIP"], seconds),
        (&json!(address), &json!(10800))
    );
}

#[tokio::test]
async fn mistakes_in_services_and_their_lists_are_refused_by_name() {
    let cluster = Cluster::start().await;
    let outer = |port: Value| json!({"type": "NodePort", "ports": [port]});
    for (spec, words) in [
        (json!({"ports": []}), "spec.ports: Required value"),
        (
            json!({"ports": [{"port": 1}, {"port": 2}]}),
            "ports[0].name: Required",
        ),
        (json!({"ports": [{"port": 70000}]}), "between 1 and 65535"),
        (
            json!({"ports": [{"port": 1, "nodePort": 30001}]}),
            "`type` is 'ClusterIP'",
        ),
        (
            outer(json!({"port": 1, "nodePort": 80})),
            "valid ports is 30000-32767",
        ),
        (
            json!({"type": "NodePort", "clusterIP": "None"}),
            "'None' for NodePort",
        ),
        (
            json!({"clusterIP": "10.1.0.1"}),
            "valid IPs is 10.96.0.0/16",
        ),
        (json!({"clusterIP": "10.96.0.10"}), "already allocated"),
        (json!({"ipFamilies": ["IPv6"]}), "IPv6 is not configured"),
        (
            json!({"type": "ExternalName"}),
            "spec.externalName: Required",
        ),
        (json!({"externalIPs": ["127.0.0.1"]}), "loopback"),
        (
            json!({"type": "LoadBalancer", "loadBalancerSourceRanges": ["all"]}),
            "such as 10.240.0.0/24",
        ),
    ] {
        let reply = cluster.admin.post(SERVICES, service("web", spec)).await;
        reply.refused(422, words);
    }
    let admin = &cluster.admin;
    (admin.post(SERVICES, service("1st", json!({}))).await).refused(422, "DNS-1035");
    let headless = json!({"clusterIP": "None", "trafficDistribution": "PreferClose"});
    let reply = admin.post(SERVICES, named("db", headless)).await;
    assert_eq!(reply.ok()["spec"]["clusterIPs"], json!(["None"]));
    assert!(reply.warnings()[0].contains("spec.trafficDistribution"));

    let list = |ips: &[&str]| {
        let addresses = Value::from_iter(ips.iter().map(|ip| json!({"ip": ip})));
        json!({"metadata": {"name": "db"}, "subsets": [{"addresses": addresses, "ports": [{"port": 5}]}]})
    };
    (admin.post(ENDPOINTS, list(&["db"])).await).refused(422, "must be a valid IP address");
    let four = list(&["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"]);
    admin.post(ENDPOINTS, four).await.ok();
    assert!(
        row(admin, ENDPOINTS)
            .await
            .contains("10.0.0.3:5 + 1 more...")
    );
    let slice = json!({"metadata": {"name": "db"}, "addressType": "IPv4", "endpoints": [{"addresses": ["fd00::1"]}]});
    (admin.post(SLICES, slice).await).refused(422, "must be an IPv4 address");
    let slice = json!({"metadata": {"name": "db"}, "addressType": "IPv4", "ports": [{"port": 5}]});
    let stored = admin.post(SLICES, slice).await.ok()["ports"][0].take();
    assert_eq!(stored, json!({"name": "", "port": 5, "protocol": "TCP"}));
}

#[tokio::test]
async fn a_quota_counts_services_and_what_a_change_of_type_adds() {
    let cluster = Cluster::start().await;
    let (admin, quotas) = (&cluster.admin, "/api/v1/namespaces/default/resourcequotas");
    let hard = json!({"services": "2", "services.nodeports": "1", "services.loadbalancers": "0"});
    admin
        .post(quotas, named("q", json!({"hard": hard})))
        .await
        .ok();
    let of_type = |type_| json!({"type": type_});
    admin
        .post(SERVICES, service("a", of_type("NodePort")))
        .await
        .ok();
    admin.post(SERVICES, service("b", json!({}))).await.ok();
    (admin.post(SERVICES, service("c", json!({}))).await).refused(403, "used: services=2");
    let change = async |name, spec| {
        (admin.patch(&format!("{SERVICES}/{name}"), json!({"spec": spec}))).await
    };
    (change("b", of_type("NodePort")).await).refused(403, "used: services.nodeports=1");
    (change("a", of_type("LoadBalancer")).await).refused(403, "services.loadbalancers=0");
    change("a", json!({"selector": {"app": "a"}})).await.ok();
}

#[tokio::test]
async fn an_ingress_gets_the_default_class_or_a_warning_that_nothing_serves_it() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let spec = |host: &str, path: &str, port: Value| {
        let backend = json!({"service": {"name": "web", "port": port}});
        let paths = json!([{"path": path, "pathType": "Prefix", "backend": backend}]);
        json!({"rules": [{"host": host, "http": {"paths": paths}}]})
    };
    let http = || json!({"name": "http", "number": 0});
    for (spec, words) in [
        (json!({}), "either `defaultBackend` or `rules`"),
        (spec("10.0.0.1", "/", http()), "not an IP address"),
        (spec("a.*.test", "/", http()), "RFC 1123"),
        (spec("a.test", "shop", http()), "must be an absolute path"),
        (spec("a.test", "/a/../b", http()), "must not contain '/../'"),
        (
            spec("a.test", "/", json!({})),
            "port name or number is required",
        ),
    ] {
        (admin.post(INGRESSES, named("web", spec)).await).refused(422, words);
    }
    let mut good = named("web", spec("*.test", "/", http()));
    let reply = admin.post(INGRESSES, good.clone()).await;
    assert_eq!((reply.code, reply.warnings().len()), (201, 0), "{reply:?}");
    assert!(
        row(admin, INGRESSES)
            .await
            .starts_with("web|quorumpi|*.test||80|")
    );
    good["spec"]["ingressClassName"] = json!("nginx");
    good["metadata"] = json!({"name": "other", "annotations": {"nginx.ingress.kubernetes.io/rewrite-target": "/"}});
    let warnings = admin.post(INGRESSES, good).await.warnings().concat();
    assert!(
        warnings.contains("no IngressClass") && warnings.contains("rewrite-target"),
        "{warnings}"
    );
}

#[tokio::test]
async fn a_route_is_given_a_host_and_keeps_it() {
    let cluster = Cluster::start().await;
    let (admin, web) = (&cluster.admin, &format!("{ROUTES}/web"));
    let to = json!({"kind": "", "name": "web", "weight": null});
    for (tls, words) in [
        (
            json!({"termination": "reencrypt"}),
            "does not support reencrypt",
        ),
        (
            json!({"termination": "passthrough"}),
            "spec.path: Forbidden",
        ),
        (
            json!({"certificate": "x", "key": "secret"}),
            r#"spec.tls.key: Invalid value: "redacted""#,
        ),
    ] {
        let spec = json!({"to": to, "path": "/shop", "tls": tls});
        (admin.post(ROUTES, named("web", spec)).await).refused(422, words);
    }
    let others = json!([{"name": "next", "weight": 25}]);
    let tls = json!({"termination": "edge", "insecureEdgeTerminationPolicy": "Redirect"});
    let spec =
        json!({"to": to, "alternateBackends": others, "port": {"targetPort": 8080}, "tls": tls});
    admin.post(ROUTES, named("web", spec)).await.ok();
    let shown =
        "web|web-default.apps.quorumpi.internal||web(80%),next(20%)|8080|edge/Redirect|None";
    assert_eq!(row(admin, web).await, shown);
    admin
        .patch(web, json!({"spec": {"host": "shop.test"}}))
        .await
        .ok();
    let replaced = admin.put(web, &named("web", json!({"to": to}))).await;
    assert_eq!(replaced.ok()["spec"]["host"], "shop.test");
}

#[tokio::test]
async fn nodes_read_what_they_serve_and_editors_write_no_endpoints() {
    let cluster = Cluster::start().await;
    let (node, editor) = (cluster.agent("worker1"), cluster.user("ann", "class"));
    let binding = json!({
        "metadata": {"name": "ann"}, "roleRef": {"kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "User", "name": "ann"}],
    });
    let bindings = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings";
    cluster.admin.post(bindings, binding).await.ok();
    for path in [SERVICES, SLICES, INGRESSES, ROUTES] {
        node.get(path).await.ok();
        node.post(path, json!({}))
            .await
            .refused(403, "cannot create");
        editor.get(path).await.ok();
    }
    editor.post(SERVICES, service("web", json!({}))).await.ok();
    for path in [ENDPOINTS, SLICES, "/api/v1/persistentvolumes"] {
        editor
            .post(path, json!({}))
            .await
            .refused(403, "cannot create");
    }
}
