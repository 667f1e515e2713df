//! Lists the pods behind each Service, and whether each is ready.
//!
//! The list is kept twice. The nodes read it from EndpointSlices (`slices`), and people often from
//! the older Endpoints (`classic`). A Service without a selector has no pods; its user writes the
//! Endpoints, which are copied into slices (`mirror`).
//!
//! A pod that is being deleted stops being *ready* at once, so that it gets no new connections,
//! but is *serving* for as long as its probe passes. A pod on a silent node is neither, from the
//! moment that `node_lifecycle` marks it.
//!
//! Left out: zones and topology hints, and IPv6.

pub mod classic;
pub mod mirror;
pub mod slices;

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ObjectReference, Pod, Service, ServicePort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{Resource, ResourceExt};
use quorumpi_api::pod;

use crate::{
    cluster::Cluster,
    controller::{Change, Wake},
    kind::{Id, Kind},
};

/// The label that tells proxies to pass over a Service that has no cluster IP.
const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";

/// One address behind a Service.
#[derive(Clone, Debug, PartialEq)]
struct Backend {
    address: String,
    hostname: Option<String>,
    node: Option<String>,
    target: Option<ObjectReference>,
    is_ready: bool,
    is_serving: bool,
    is_terminating: bool,
}

/// One of a Service's ports, with the number on which a backend listens for it.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
struct Port {
    name: Option<String>,
    number: i32,
    protocol: Option<String>,
    app_protocol: Option<String>,
}

/// Backends by their ports. A named port may have another number in each pod.
type Groups = BTreeMap<Vec<Port>, Vec<Backend>>;

/// The Services that a change to a Service or a pod concerns.
fn wake_services(change: &Change) -> Vec<Wake> {
    let standing = |pod: &Pod| {
        let address = address(pod).map(String::from)?;
        let state = (pod::is_ready(pod), pod::is_active(pod));
        Some((address, pod.uid(), pod.labels().clone(), state))
    };
    if change.is::<Service>() {
        vec![change.itself()]
    } else if change.alters(standing) && change.states().any(|pod| address(pod).is_some()) {
        vec![Wake::Every(Kind::of::<Service>(), change.key().namespace)]
    } else {
        Vec::new()
    }
}

/// A look at the Service of the changed object's name.
fn namesake(change: &Change) -> Wake {
    Wake::One(Id::new::<Service>(change.key()))
}

fn address(pod: &Pod) -> Option<&str> {
    let address = pod.status.as_ref()?.pod_ip.as_deref();
    address.filter(|_| !pod::has_finished(pod))
}

/// A Service's selector, if it has one that counts.
fn selector(service: &Service) -> Option<&BTreeMap<String, String>> {
    let spec = service.spec.as_ref()?;
    let is_alias = spec.type_.as_deref() == Some("ExternalName");
    spec.selector.as_ref().filter(|_| !is_alias)
}

/// The labels that a Service passes on to its lists.
fn labels(service: &Service) -> BTreeMap<String, String> {
    let mut labels = service.labels().clone();
    if service
        .spec
        .as_ref()
        .and_then(|it| it.cluster_ip.as_deref())
        == Some("None")
    {
        labels.insert(HEADLESS_LABEL.into(), String::new());
    }
    labels
}

/// The pods that a Service selects, if it has a selector.
fn selected(service: &Service, cluster: &Cluster) -> Option<Groups> {
    let (selector, spec) = (selector(service)?, service.spec.as_ref()?);
    let publishes_all = spec.publish_not_ready_addresses == Some(true);
    let mut groups = Groups::new();
    for pod in cluster.all::<Pod>().in_namespace(&service.namespace()?) {
        let matches = |(key, value)| pod.labels().get::<String>(key) == Some(value);
        let Some(address) = address(pod).filter(|_| selector.iter().all(matches)) else {
            continue;
        };
        let ports = spec.ports.iter().flatten();
        let ports = Vec::from_iter(ports.filter_map(|port| resolve(port, pod)));
        let named = pod.spec.as_ref();
        let named = named.filter(|named| named.subdomain == service.metadata.name);
        let (is_serving, is_terminating) = (pod::is_ready(pod), !pod::is_active(pod));
        groups.entry(ports).or_default().push(Backend {
            address: address.into(),
            hostname: named.and_then(|named| named.hostname.clone()),
            node: pod::node_name(pod).map(String::from),
            target: Some(ObjectReference {
                api_version: None,
                resource_version: None,
                ..pod.object_ref(&())
            }),
            is_ready: publishes_all || (is_serving && !is_terminating),
            is_serving,
            is_terminating,
        });
    }
    Some(groups)
}

/// A pod that has no port of the wanted name is not behind that port.
fn resolve(port: &ServicePort, pod: &Pod) -> Option<Port> {
    let number = match &port.target_port {
        None => port.port,
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            let spec = pod.spec.as_ref()?;
            let init = spec.init_containers.iter().flatten();
            let sidecars = init.filter(|container| container.restart_policy.is_some());
            let containers = spec.containers.iter().chain(sidecars);
            let mut offered = containers.flat_map(|container| &container.ports).flatten();
            let found =
                offered.find(|it| it.name.as_ref() == Some(name) && it.protocol == port.protocol);
            found?.container_port
        }
    };
    Some(Port {
        name: port.name.clone(),
        number,
        protocol: port.protocol.clone(),
        app_protocol: port.app_protocol.clone(),
    })
}
