//! Keeps the two Services that every cluster has, so that they return after `kubectl delete`.
//!
//! `kubernetes` leads to the floating address. `kube-dns` has no endpoints, since each node's agent
//! answers its own pods at that address.

use std::net::Ipv4Addr;

use k8s_openapi::{
    api::core::v1::{EndpointAddress, EndpointPort, EndpointSubset, Endpoints, Namespace, Service},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use quorumpi_api::{
    cache::Key,
    config::API_PORT,
    service::{self, API_PORT_NAME, API_SERVICE, DNS_SERVICE},
};

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::Id,
    plan::{Plan, Write},
};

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
        let wanted = service::built_in()
            .into_iter()
            .find(|it| Key::of(it) == *key);
        let create = wanted
            .filter(|_| is_missing)
            .map(|it| Write::Create(it.into()));
        if key.name == DNS_SERVICE.1 {
            return Plan::of(create);
        }
        let list = self.endpoints(key, seen.cluster.get(key));
        Plan::of(create).alongside(list)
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
            let metadata = ObjectMeta {
                namespace: Some(key.namespace.clone()),
                name: Some(key.name.clone()),
                ..ObjectMeta::default()
            };
            return Some(Write::Create(Endpoints { metadata, subsets }.into()));
        };
        let metadata = existing.metadata.clone();
        (existing.subsets != subsets).then(|| Write::Update(Endpoints { metadata, subsets }.into()))
    }
}
