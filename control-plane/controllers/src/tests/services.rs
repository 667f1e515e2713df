//! What lies behind Services, and what leads to them.

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Endpoints, Namespace, Node, Pod, Service},
    discovery::v1::EndpointSlice,
    networking::v1::{Ingress, IngressClass},
};
use kube::api::DeleteParams;
use quorumpi_api::{
    lease::{EPOCH_ANNOTATION, EXPIRED_ANNOTATION},
    route::Route,
};
use serde_json::{Value, json};

use super::world::World;

fn add_node(world: &mut World, name: &str, address: &str) {
    let status = json!({
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": address}],
    });
    world.apply::<Node>(name, json!({"status": status}));
}

fn silence(world: &mut World, node: &str) {
    let annotations = json!({EPOCH_ANNOTATION: "1", EXPIRED_ANNOTATION: "true"});
    let lease = format!("kube-node-lease/{node}");
    world.apply::<Lease>(&lease, json!({"metadata": {"annotations": annotations}}));
}

/// The pod `pN` has the address `10.1.0.N`, and its port `http` this number.
fn add_pod(world: &mut World, number: u8, node: &str, port: u16) {
    let name = format!("p{number}");
    let ports = json!([{"name": "http", "containerPort": port}]);
    let toleration = json!({"operator": "Exists"});
    let pod = json!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {
            "nodeName": node, "hostname": name, "subdomain": "web", "tolerations": [toleration],
            "containers": [{"name": "c", "ports": ports}],
        },
        "status": {"podIP": format!("10.1.0.{number}")},
    });
    world.apply::<Pod>(&name, pod);
}

/// Nodes `a` and `b`, and a Service `web`.
fn cluster(mut spec: Value) -> World {
    let mut world = World::with_entrance(0);
    add_node(&mut world, "a", "10.0.0.1");
    add_node(&mut world, "b", "10.0.0.2");
    spec["selector"] = json!({"app": "web"});
    spec["ports"] = json!([{"port": 80, "targetPort": "http"}]);
    world.apply::<Service>("web", json!({"spec": spec}));
    world
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Every endpoint in a slice, with its port and the conditions that hold.
fn listed(world: &mut World) -> Vec<String> {
    world.settle();
    let mut lines = Vec::new();
    for slice in world.all::<EndpointSlice>() {
        for endpoint in items(&slice["endpoints"]) {
            let (address, port) = (&endpoint["addresses"][0], &slice["ports"][0]["port"]);
            let mut line = format!("{}:{port}", address.as_str().unwrap());
            for condition in ["ready", "serving", "terminating"] {
                if endpoint["conditions"][condition] == true {
                    line = format!("{line} {condition}");
                }
            }
            lines.push(line);
        }
    }
    lines.sort();
    lines
}

#[test]
fn endpoints_follow_readiness_deletion_and_a_silent_node() {
    let mut world = cluster(json!({}));
    assert_eq!(
        (listed(&mut world).len(), world.all::<EndpointSlice>().len()),
        (0, 1)
    );
    add_pod(&mut world, 1, "a", 8080);
    add_pod(&mut world, 2, "b", 9090);
    world.make_ready("p1");
    assert_eq!(
        listed(&mut world),
        ["10.1.0.1:8080 ready serving", "10.1.0.2:9090"]
    );
    let subsets = world.get::<Endpoints>("web")["subsets"].take();
    let first = &subsets[0]["addresses"][0];
    assert_eq!(
        json!([first["hostname"], first["nodeName"]]),
        json!(["p1", "a"])
    );
    assert_eq!(subsets[1]["notReadyAddresses"][0]["ip"], "10.1.0.2");

    world.make_ready("p2");
    world.delete::<Pod>("p1", DeleteParams::default());
    let expected = [
        "10.1.0.1:8080 serving terminating",
        "10.1.0.2:9090 ready serving",
    ];
    assert_eq!(listed(&mut world), expected);
    assert_eq!(items(&world.get::<Endpoints>("web")["subsets"]).count(), 1);
    world.delete::<Pod>("p1", DeleteParams::default().grace_period(0));
    silence(&mut world, "b");
    assert_eq!(listed(&mut world), ["10.1.0.2:9090"]);
    assert_eq!(world.all::<EndpointSlice>().len(), 1);

    world.apply::<Service>("web", json!({"spec": {"publishNotReadyAddresses": true}}));
    assert_eq!(listed(&mut world), ["10.1.0.2:9090 ready"]);
    let revision = world.revision;
    world.take_over();
    world.settle();
    assert_eq!(
        world.revision, revision,
        "a new leader has nothing to write"
    );
    world.delete::<Service>("web", DeleteParams::default());
    world.settle();
    assert!(world.all::<EndpointSlice>().is_empty() && world.all::<Endpoints>().is_empty());
}

#[test]
fn endpoints_that_a_person_wrote_are_mirrored_while_their_service_has_no_selector() {
    let mut world = World::new(0);
    let subset = json!({
        "addresses": [{"ip": "10.9.0.1"}, {"ip": "fd00::1"}], "notReadyAddresses": [{"ip": "10.9.0.2"}],
        "ports": [{"port": 5432}],
    });
    world.apply::<Endpoints>("db", json!({"subsets": [subset]}));
    assert_eq!(listed(&mut world), [""; 0]);
    world.apply::<Service>("db", json!({"spec": {"ports": [{"port": 5432}]}}));
    assert_eq!(
        listed(&mut world),
        ["10.9.0.1:5432 ready serving", "10.9.0.2:5432"]
    );
    world.apply::<Service>("db", json!({"spec": {"selector": {"app": "db"}}}));
    assert_eq!(listed(&mut world), [""; 0]);
}

#[test]
fn a_load_balancer_has_the_ready_nodes_addresses_if_its_ports_are_free() {
    let mut world = cluster(json!({"type": "LoadBalancer"}));
    let addresses = |world: &mut World, name| {
        world.settle();
        let service = world.get::<Service>(name);
        let points = items(&service["status"]["loadBalancer"]["ingress"]);
        Vec::from_iter(points.map(|point| point["ip"].as_str().unwrap())).join(" ")
    };
    assert_eq!(addresses(&mut world, "web"), "10.0.0.1 10.0.0.2");
    world.wait(1000);
    for (name, port, why) in [
        ("rival", 80, "ns/web has it"),
        ("api", 6443, "the boards need it"),
    ] {
        let spec = json!({"type": "LoadBalancer", "ports": [{"port": port}]});
        world.apply::<Service>(name, json!({"spec": spec}));
        assert_eq!(addresses(&mut world, name), "");
        assert!(world.events.concat().contains(why), "{:?}", world.events);
    }
    world.apply::<Service>("web", json!({"spec": {"externalTrafficPolicy": "Local"}}));
    add_pod(&mut world, 1, "b", 8080);
    world.make_ready("p1");
    assert_eq!(addresses(&mut world, "web"), "10.0.0.2");
    world.delete::<Service>("web", DeleteParams::default());
    silence(&mut world, "b");
    assert_eq!(addresses(&mut world, "rival"), "10.0.0.1");
}

#[test]
fn only_an_ingress_of_our_class_is_given_the_floating_address() {
    let mut world = World::with_entrance(0);
    let address = |world: &mut World| {
        world.settle();
        world.get::<Ingress>("web")["status"]["loadBalancer"]["ingress"][0]["ip"].clone()
    };
    world.apply::<Ingress>("web", json!({"spec": {"ingressClassName": "nginx"}}));
    assert_eq!(address(&mut world), Value::Null);
    world.apply::<IngressClass>(
        "nginx",
        json!({"spec": {"controller": "quorumpi.io/ingress"}}),
    );
    assert_eq!(address(&mut world), "10.0.0.9");
    world.delete::<IngressClass>("nginx", DeleteParams::default());
    assert_eq!(address(&mut world), Value::Null);
}

#[test]
fn the_oldest_route_has_its_host_and_the_next_inherits_it() {
    let mut world = World::with_entrance(0);
    let routes = [
        ("z/first", "/"),
        ("a/thief", "/pay"),
        ("z/copy", "/"),
        ("z/shop", "/shop"),
    ];
    for (name, path) in routes {
        world.apply::<Route>(name, json!({"spec": {"host": "shop.test", "path": path}}));
        world.wait(1000);
    }
    let admitted = |world: &mut World| {
        world.settle();
        let status = |name| world.get::<Route>(name)["status"]["ingress"][0].clone();
        routes.map(|(name, _)| status(name)["conditions"][0]["status"] == "True")
    };
    assert_eq!(admitted(&mut world), [true, false, false, true]);
    world.delete::<Route>("a/thief", DeleteParams::default());
    world.delete::<Route>("z/first", DeleteParams::default());
    assert_eq!(admitted(&mut world), [false, false, true, true]);
}

#[test]
fn the_ca_and_the_system_services_return_when_they_are_deleted_or_spoiled() {
    let mut world = World::with_entrance(0);
    let ca = "default/kube-root-ca.crt";
    for namespace in ["default", "kube-system"] {
        world.apply::<Namespace>(namespace, json!({}));
    }
    for _ in 0..2 {
        assert_eq!(listed(&mut world), ["10.0.0.9:6443 ready serving"]);
        assert_eq!(
            world.get::<ConfigMap>(ca)["data"],
            json!({"ca.crt": "the CA"})
        );
        let services = world.all::<Service>();
        let addresses = Value::from_iter(services.iter().map(|it| it["spec"]["clusterIP"].clone()));
        assert_eq!(addresses, json!(["10.96.0.1", "10.96.0.10"]));
        world.apply::<ConfigMap>(ca, json!({"data": {"ca.crt": "another"}}));
        world.apply::<Endpoints>("default/kubernetes", json!({"subsets": null}));
        world.delete::<Service>("default/kubernetes", DeleteParams::default());
    }
}
