//! Keeps the two Services that every cluster has, so that they return after `kubectl delete`.
//!
//! `kubernetes` leads to the floating address. `kube-dns` has no endpoints, since each node's agent
//! answers its own pods at that address.

use std::net::Ipv4Addr;

use k8s_openapi::{
    api::core::v1::{
        EndpointAddress, EndpointPort, EndpointSubset, Endpoints, Namespace, Service, ServicePort,
        ServiceSpec,
    },
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString},
};
use quorumpi_api::{
    cache::Key,
    config::API_PORT,
    service::{API_ADDRESS, API_SERVICE, API_SERVICE_PORT, DNS_ADDRESS, DNS_SERVICE},
};

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::Id,
    plan::{Plan, Write},
};

const DNS_PORT: u16 = 53;
const API_PORT_NAME: &str = "https";

/// Holds the floating address.
pub struct SystemServices(pub Ipv4Addr);

impl Controller for SystemServices {
    fn name(&self) -> &'static str {
        "system-service-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            let is_list = change.is::<Service>() || change.is::<Endpoints>();
            let concerns = |key: &Key| {
                (is_list && change.key() == *key)
                    || (change.is::<Namespace>() && change.key().name == key.namespace)
            };
            let keys =
                [API_SERVICE, DNS_SERVICE].map(|(namespace, name)| Key::new(namespace, name));
            let woken = keys.into_iter().filter(concerns);
            woken
                .map(|key| Wake::One(Id::new::<Service>(key)))
                .collect()
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let (key, is_missing) = (&id.key, seen.cluster.item(id).is_none());
        let create = |labels, address, ports| {
            is_missing.then(|| Write::Create(service(metadata(key, labels), address, ports).into()))
        };
        if key.name == DNS_SERVICE.1 {
            let ports = [("dns", "UDP"), ("dns-tcp", "TCP")];
            let ports = ports.map(|(name, protocol)| port(name, protocol, DNS_PORT, DNS_PORT));
            return Plan::of(create(
                &[("k8s-app", "kube-dns")],
                DNS_ADDRESS,
                ports.into(),
            ));
        }
        let ports = vec![port(API_PORT_NAME, "TCP", API_SERVICE_PORT, API_PORT)];
        let labels = &[("component", "apiserver"), ("provider", "kubernetes")];
        let list = self.endpoints(key, seen.cluster.get(key));
        Plan::of(create(labels, API_ADDRESS, ports)).alongside(list)
    }
}

impl SystemServices {
    fn endpoints(&self, key: &Key, existing: Option<&Endpoints>) -> Option<Write> {
        let subsets = Some(vec![EndpointSubset {
            addresses: Some(vec![EndpointAddress {
                ip: self.0.to_string(),
                ..EndpointAddress::default()
            }]),
            not_ready_addresses: None,
            ports: Some(vec![EndpointPort {
                name: Some(API_PORT_NAME.into()),
                port: API_PORT.into(),
                protocol: Some("TCP".into()),
                app_protocol: None,
            }]),
        }]);
        let Some(existing) = existing else {
            let metadata = metadata(key, &[]);
            return Some(Write::Create(Endpoints { metadata, subsets }.into()));
        };
        let metadata = existing.metadata.clone();
        (existing.subsets != subsets).then(|| Write::Update(Endpoints { metadata, subsets }.into()))
    }
}

fn metadata(key: &Key, labels: &[(&str, &str)]) -> ObjectMeta {
    let labels = labels
        .iter()
        .map(|&(key, value)| (key.into(), value.into()));
    ObjectMeta {
        namespace: Some(key.namespace.clone()),
        name: Some(key.name.clone()),
        labels: Some(labels.collect()),
        ..ObjectMeta::default()
    }
}

fn service(metadata: ObjectMeta, address: Ipv4Addr, ports: Vec<ServicePort>) -> Service {
    Service {
        metadata,
        spec: Some(ServiceSpec {
            cluster_ip: Some(address.to_string()),
            ports: Some(ports),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}

fn port(name: &str, protocol: &str, number: u16, target: u16) -> ServicePort {
    ServicePort {
        name: Some(name.into()),
        protocol: Some(protocol.into()),
        port: number.into(),
        target_port: Some(IntOrString::Int(target.into())),
        ..ServicePort::default()
    }
}
