//! Keeps a Service's EndpointSlices: one for each set of ports, and always at least one.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        core::v1::Service,
        discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;
use quorumpi_api::{
    cache::Key,
    service::{MAX_SLICE_ENDPOINTS, NAME_LABEL},
};

use super::{Backend, Groups, Port};
use crate::{
    controller::{Change, Controller, Observed, Trigger, Wake},
    kind::{Id, Item, Typed},
    namespace, ownership,
    plan::{Plan, Write},
    pods,
};

/// The label in which a slice names who keeps it. Each controller leaves the others' alone.
const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
const MANAGER: &str = "endpointslice-controller.k8s.io";

pub struct Slices;

impl Controller for Slices {
    fn name(&self) -> &'static str {
        "endpoint-slice-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| [super::wake_services(change), wake_for_slice(change)].concat()
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        // The garbage collector removes the slices of a Service that has gone.
        let Some(service) = seen.cluster.get::<Service>(&id.key) else {
            return Plan::default();
        };
        let Some(mut groups) = super::selected(service, seen.cluster) else {
            return remove(&id.key, MANAGER, seen);
        };
        if groups.is_empty() {
            groups.insert(Vec::new(), Vec::new());
        }
        keep(service, super::labels(service), &groups, MANAGER, seen)
    }
}

/// A look at the Service that a changed slice names.
pub fn wake_for_slice(change: &Change) -> Vec<Wake> {
    let slices = change.states::<EndpointSlice>();
    let names = slices.filter_map(|slice| slice.labels().get(NAME_LABEL));
    let keys = names.map(|name| Key::new(&change.key().namespace, name));
    keys.map(|key| Wake::One(Id::new::<Service>(key))).collect()
}

fn managed<'a>(service: &Key, manager: &str, seen: &Observed<'a>) -> Vec<&'a EndpointSlice> {
    let nearby = seen.cluster.all::<EndpointSlice>();
    let own = nearby.in_namespace(&service.namespace).filter(|slice| {
        let label = |key| slice.labels().get(key).map(String::as_str);
        label(NAME_LABEL) == Some(&service.name) && label(MANAGER_LABEL) == Some(manager)
    });
    own.filter(|slice| !Item::of(*slice).is_being_deleted())
        .collect()
}

/// Deletes the slices that `manager` has kept for a Service.
pub(super) fn remove(service: &Key, manager: &str, seen: &Observed) -> Plan {
    let slices = managed(service, manager, seen).into_iter();
    Plan::of(slices.map(|slice| Write::delete(Item::of(slice))))
}

/// Makes the slices of `owner` list these groups. A slice is rewritten rather than replaced, and a
/// spare one goes last, so that the nodes never see a Service lose all its backends for a moment.
pub(super) fn keep(
    owner: &impl Typed,
    mut labels: BTreeMap<String, String>,
    groups: &Groups,
    manager: &str,
    seen: &Observed,
) -> Plan {
    if namespace::is_leaving(Item::of(owner), seen.cluster) {
        return Plan::default();
    }
    labels.insert(NAME_LABEL.into(), owner.name_any());
    labels.insert(MANAGER_LABEL.into(), manager.into());
    let metadata = ObjectMeta {
        namespace: owner.namespace(),
        generate_name: Some(format!("{}-", owner.name_any())),
        labels: Some(labels),
        owner_references: Some(vec![ownership::reference_to(owner)]),
        ..ObjectMeta::default()
    };
    let mut spare = managed(&Key::of(owner), manager, seen);
    let mut pairs = Vec::new();
    for (ports, backends) in groups {
        let parts = backends.chunks(MAX_SLICE_ENDPOINTS);
        for part in parts.chain(backends.is_empty().then_some(&[][..])) {
            let wanted = slice(metadata.clone(), ports, part);
            let same = spare.iter().position(|it| it.ports == wanted.ports);
            pairs.push((wanted, same.map(|index| spare.remove(index))));
        }
    }
    let (mut random, mut writes) = (fastrand::Rng::with_seed(seen.seed), Vec::new());
    for (mut wanted, existing) in pairs {
        let Some(existing) = existing.or_else(|| spare.pop()) else {
            wanted.metadata.name = Some(pods::make_up_name(&wanted.metadata, &mut random));
            writes.push(Write::Create(wanted.into()));
            continue;
        };
        wanted.metadata = ObjectMeta {
            labels: wanted.metadata.labels,
            owner_references: wanted.metadata.owner_references,
            ..existing.metadata.clone()
        };
        writes.extend((wanted != *existing).then(|| Write::Update(wanted.into())));
    }
    Plan::of(writes).then(spare.into_iter().map(|it| Write::delete(Item::of(it))))
}

fn slice(metadata: ObjectMeta, ports: &[Port], backends: &[Backend]) -> EndpointSlice {
    let port = |port: Port| EndpointPort {
        name: Some(port.name.unwrap_or_default()),
        port: Some(port.number),
        protocol: port.protocol,
        app_protocol: port.app_protocol,
    };
    let endpoint = |backend: Backend| Endpoint {
        addresses: vec![backend.address],
        conditions: Some(EndpointConditions {
            ready: Some(backend.is_ready),
            serving: Some(backend.is_serving),
            terminating: Some(backend.is_terminating),
        }),
        hostname: backend.hostname,
        node_name: backend.node,
        target_ref: backend.target,
        ..Endpoint::default()
    };
    EndpointSlice {
        metadata,
        address_type: "IPv4".into(),
        endpoints: backends.iter().cloned().map(endpoint).collect(),
        ports: (!ports.is_empty()).then(|| ports.iter().cloned().map(port).collect()),
    }
}
