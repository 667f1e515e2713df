//! Gives each LoadBalancer Service the addresses of the ready nodes, as k3s does.
//!
//! There is no balancer outside the cluster: every node answers on the Service's own ports. So a
//! port can belong to only one Service, and to none if the boards need it themselves. A Service
//! that wants such a port stays `<pending>`, and an Event says why.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use k8s_openapi::api::{
    core::v1::{LoadBalancerIngress, LoadBalancerStatus, Node, Service, ServiceSpec},
    discovery::v1::EndpointSlice,
};
use kube::ResourceExt;
use quorumpi_api::{
    cache::Key,
    config::{AGENT_PORT, API_PORT, PEER_PORT},
    events::Note,
    service::{NAME_LABEL, NODE_PORTS},
};

use crate::{
    cluster::Cluster,
    controller::{Controller, Observed, Trigger, Wake},
    endpoints::slices::wake_for_slice,
    kind::{Id, Kind},
    node_lifecycle::is_ready,
    plan::{Plan, Write},
};

const SSH_PORT: u16 = 22;
/// The TCP ports without which a board could not be reached or take part.
const BOARD_PORTS: [u16; 4] = [SSH_PORT, PEER_PORT, API_PORT, AGENT_PORT];
/// Those on which each agent takes DNS queries and Ingress requests.
const TRAFFIC_PORTS: RangeInclusive<u16> = 10270..=10273;
/// The label that keeps a node out of every list.
const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub struct LoadBalancers;

impl Controller for LoadBalancers {
    fn name(&self) -> &'static str {
        "service-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| match change.states().any(|it| balanced(it).is_some()) || change.alters(address) {
            true => vec![Wake::Every(Kind::of::<Service>(), String::new())],
            false => wake_for_slice(change),
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let service = seen.cluster.get::<Service>(&id.key);
        let Some((service, spec)) = service.zip(service.and_then(balanced)) else {
            return Plan::default();
        };
        let (obstacle, mut points) = (obstacle(&id.key, seen.cluster), Vec::new());
        let hosts = (spec.external_traffic_policy.as_deref() == Some("Local"))
            .then(|| hosts(&id.key, seen.cluster));
        for node in seen
            .cluster
            .all::<Node>()
            .iter()
            .filter(|_| obstacle.is_none())
        {
            let has_pod = hosts.iter().all(|hosts| hosts.contains(&node.name_any()));
            points.extend(
                address(node)
                    .filter(|_| has_pod)
                    .map(|ip| LoadBalancerIngress {
                        ip: Some(ip),
                        ip_mode: Some("VIP".into()),
                        ..LoadBalancerIngress::default()
                    }),
            );
        }
        let (ingress, mut plan) = (Some(points).filter(|it| !it.is_empty()), Plan::default());
        if ingress.as_ref() != addresses(service) {
            let mut service = service.clone();
            let status = service.status.get_or_insert_default();
            status.load_balancer = Some(LoadBalancerStatus { ingress });
            plan = Plan::of([Write::UpdateStatus(service.into())]);
        }
        let note = |why| Note::warning(service, "SyncLoadBalancerFailed", why);
        plan.notes.extend(obstacle.map(note));
        plan
    }
}

/// The spec of a Service that is this controller's to balance.
fn balanced(service: &Service) -> Option<&ServiceSpec> {
    let spec = service.spec.as_ref()?;
    (spec.type_.as_deref() == Some("LoadBalancer") && spec.load_balancer_class.is_none())
        .then_some(spec)
}

fn addresses(service: &Service) -> Option<&Vec<LoadBalancerIngress>> {
    let balancer = service.status.as_ref()?.load_balancer.as_ref();
    balancer?.ingress.as_ref()
}

/// A node's address, if clients should be sent to it.
fn address(node: &Node) -> Option<String> {
    let mut all = node.status.as_ref()?.addresses.iter().flatten();
    let found = all.find(|address| address.type_ == "InternalIP")?;
    (is_ready(node) && !node.labels().contains_key(EXCLUSION_LABEL)).then(|| found.address.clone())
}

/// The nodes on which a Service has a ready endpoint.
fn hosts(service: &Key, cluster: &Cluster) -> BTreeSet<String> {
    let slices = cluster
        .all::<EndpointSlice>()
        .in_namespace(&service.namespace);
    let own = slices.filter(|slice| slice.labels().get(NAME_LABEL) == Some(&service.name));
    let endpoints = own.flat_map(|slice| &slice.endpoints);
    let ready = endpoints.filter(|it| it.conditions.iter().all(|it| it.ready != Some(false)));
    ready.filter_map(|it| it.node_name.clone()).collect()
}

fn is_boards(port: u16, protocol: &str) -> bool {
    TRAFFIC_PORTS.contains(&port) || (protocol == "TCP" && BOARD_PORTS.contains(&port))
}

/// Why a Service cannot have its ports, if it cannot. They go to the oldest, and of two that are as
/// old, to the one that is being served.
fn obstacle(wanted: &Key, cluster: &Cluster) -> Option<String> {
    let all = cluster.all::<Service>().iter();
    let mut all = Vec::from_iter(all.filter_map(|it| Some((&**it, balanced(it)?))));
    all.sort_by_key(|(it, _)| (it.creation_timestamp(), addresses(it).is_none()));
    let mut taken = BTreeMap::new();
    for (service, spec) in all {
        let ports = spec.ports.iter().flatten();
        let ports = ports.map(|port| (port.port, port.protocol.as_deref().unwrap_or("TCP")));
        let obstacle = ports.clone().find_map(|port @ (number, protocol)| {
            let short = u16::try_from(number).unwrap_or_default();
            let holder = match taken.get(&port) {
                Some(other) => format!("the Service {other} has it"),
                None if is_boards(short, protocol) => "the boards need it".into(),
                None if NODE_PORTS.contains(&short) => "it is in the range of node ports".into(),
                None => return None,
            };
            Some(format!(
                "port {number}/{protocol} is not free on the nodes: {holder}; choose another"
            ))
        });
        if Key::of(service) == *wanted {
            return obstacle;
        } else if obstacle.is_none() {
            taken.extend(ports.map(|port| (port, Key::of(service))));
        }
    }
    None
}
