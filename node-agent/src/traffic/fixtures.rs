//! A small cluster for the tests: the Service `shop/web`, and pods in 10.244.1.0/24.

use std::sync::Arc;

use serde_json::{Value, from_value, json};

use super::known::{Known, Peer};

/// A ready endpoint.
pub fn pod(host: u8, node: &str) -> Value {
    json!({"addresses": [format!("10.244.1.{host}")], "nodeName": node})
}

/// `shop/web` at 10.96.1.1, whose port `http` leads from 80 to 8080, unless `spec` says otherwise.
pub fn web(spec: Value, endpoints: Value) -> (Value, Value) {
    service("web", spec, endpoints)
}

/// The same under another name.
pub fn service(name: &str, spec: Value, endpoints: Value) -> (Value, Value) {
    let mut all = json!({"clusterIP": "10.96.1.1", "ports": [{"name": "http", "port": 80}]});
    for (field, value) in spec.as_object().unwrap() {
        all[field] = value.clone();
    }
    let status = json!({"loadBalancer": {"ingress": [{"ip": "10.76.0.11"}]}});
    let labels = json!({"kubernetes.io/service-name": name});
    (
        json!({"metadata": {"namespace": "shop", "name": name}, "spec": all, "status": status}),
        json!({
            "metadata": {"namespace": "shop", "name": name, "labels": labels},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080}],
            "endpoints": endpoints,
        }),
    )
}

/// Those Services, with the members 10.76.0.11 to .13, of which the last is down, and a worker.
pub fn known<const N: usize>(services: [(Value, Value); N]) -> Known {
    let typed = services.into_iter().map(|(service, slice)| {
        let service = Arc::new(from_value(service).unwrap());
        (service, Arc::new(from_value(slice).unwrap()))
    });
    let (services, slices) = typed.unzip();
    let peers = [11, 12, 13, 21].map(|host| Peer {
        address: [10, 76, 0, host].into(),
        is_member: host < 20,
        is_ready: host != 13,
    });
    Known::new(services, slices, peers.into())
}
