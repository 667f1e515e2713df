//! Keeps the Endpoints of each Service that has a selector, under the Service's own name.

use k8s_openapi::api::core::v1::{
    EndpointAddress, EndpointPort, EndpointSubset, Endpoints, Service,
};
use kube::ResourceExt;

use super::{Backend, Port};
use crate::{
    controller::{Controller, Observed, Trigger},
    kind::{Id, Item},
    namespace,
    plan::{Plan, Premise, Write},
};

const MANAGER_LABEL: &str = "endpoints.kubernetes.io/managed-by";
const MANAGER: &str = "endpoint-controller";

pub struct Classic;

impl Controller for Classic {
    fn name(&self) -> &'static str {
        MANAGER
    }

    fn trigger(&self) -> Trigger {
        |change| match change.is::<Endpoints>() {
            true => vec![super::namesake(change)],
            false => super::wake_services(change),
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let existing = seen.cluster.get::<Endpoints>(&id.key);
        let Some(service) = seen.cluster.get::<Service>(&id.key) else {
            // Those that a person wrote may be waiting for their Service.
            let own = existing.filter(|it| {
                it.labels()
                    .get(MANAGER_LABEL)
                    .is_some_and(|by| by == MANAGER)
            });
            let own = own.map(Item::of).filter(|item| !item.is_being_deleted());
            return Plan::of(own.map(Write::delete)).provided([Premise::Gone(id.clone(), None)]);
        };
        let groups = super::selected(service, seen.cluster);
        let Some(groups) =
            groups.filter(|_| !namespace::is_leaving(Item::of(service), seen.cluster))
        else {
            return Plan::default();
        };
        let has_ports = service.spec.iter().any(|spec| spec.ports.is_some());
        let groups = groups.iter().filter(|it| !(has_ports && it.0.is_empty()));
        let subsets = groups.filter_map(|(ports, backends)| subset(ports, backends));
        let mut wanted = existing.cloned().unwrap_or_default();
        wanted.subsets = unless_empty(subsets);
        wanted.metadata.namespace = service.namespace();
        wanted.metadata.name = Some(service.name_any());
        *wanted.labels_mut() = super::labels(service);
        (wanted.labels_mut()).insert(MANAGER_LABEL.into(), MANAGER.into());
        Plan::of(match existing {
            None => Some(Write::Create(wanted.into())),
            Some(existing) => (wanted != *existing).then(|| Write::Update(wanted.into())),
        })
    }
}

fn unless_empty<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}

/// This form has no word for a pod that is being deleted, and leaves it out.
fn subset(ports: &[Port], backends: &[Backend]) -> Option<EndpointSubset> {
    let those = |wanted: fn(&&Backend) -> bool| {
        let chosen = backends.iter().filter(wanted).cloned();
        unless_empty(chosen.map(|backend| EndpointAddress {
            ip: backend.address,
            hostname: backend.hostname,
            node_name: backend.node,
            target_ref: backend.target,
        }))
    };
    let subset = EndpointSubset {
        addresses: those(|it| it.is_ready),
        not_ready_addresses: those(|it| !it.is_ready && !it.is_terminating),
        ports: unless_empty(ports.iter().cloned().map(|port| EndpointPort {
            name: port.name,
            port: port.number,
            protocol: port.protocol,
            app_protocol: port.app_protocol,
        })),
    };
    (subset.addresses.is_some() || subset.not_ready_addresses.is_some()).then_some(subset)
}
