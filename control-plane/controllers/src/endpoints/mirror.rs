//! Copies the Endpoints of a Service that has no selector into slices, which are what nodes read.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{Endpoints, Service};
use kube::ResourceExt;

use super::{Backend, Groups, Port, slices};
use crate::{
    controller::{Controller, Observed, Trigger},
    kind::Id,
    plan::Plan,
};

const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";
/// Set to `true` on Endpoints whose author writes the slices too.
const SKIP_LABEL: &str = "endpointslice.kubernetes.io/skip-mirror";

pub struct Mirror;

impl Controller for Mirror {
    fn name(&self) -> &'static str {
        "endpoint-slice-mirroring-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| match change.is::<Endpoints>() || change.is::<Service>() {
            true => vec![super::namesake(change)],
            false => slices::wake_for_slice(change),
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let service = seen.cluster.get::<Service>(&id.key);
        let service = service.filter(|it| it.spec.iter().all(|spec| spec.selector.is_none()));
        let endpoints = seen.cluster.get::<Endpoints>(&id.key);
        let endpoints = endpoints.filter(|it| {
            it.labels()
                .get(SKIP_LABEL)
                .is_none_or(|skip| skip != "true")
        });
        match service.and(endpoints) {
            Some(it) => slices::keep(it, it.labels().clone(), &groups(it), MANAGER, seen),
            None => slices::remove(&id.key, MANAGER, seen),
        }
    }
}

fn groups(endpoints: &Endpoints) -> Groups {
    let mut groups = Groups::new();
    for subset in endpoints.subsets.clone().unwrap_or_default() {
        let ports = subset.ports.into_iter().flatten().map(|port| Port {
            name: port.name,
            number: port.port,
            protocol: port.protocol,
            app_protocol: port.app_protocol,
        });
        let backends = groups.entry(ports.collect()).or_default();
        for (list, is_ready) in [
            (subset.addresses, true),
            (subset.not_ready_addresses, false),
        ] {
            let usable = list.into_iter().flatten();
            let usable = usable.filter(|address| address.ip.parse::<Ipv4Addr>().is_ok());
            backends.extend(usable.map(|address| Backend {
                address: address.ip,
                hostname: address.hostname,
                node: address.node_name,
                target: address.target_ref,
                is_ready,
                is_serving: is_ready,
                is_terminating: false,
            }));
        }
    }
    groups
}
