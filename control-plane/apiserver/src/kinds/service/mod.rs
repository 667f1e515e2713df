//! Services: one lasting address in front of pods that come and go.
//!
//! Each type builds on the one before. `ClusterIP` has an address inside the cluster, `NodePort`
//! adds a port on every node, and `LoadBalancer` an address outside. `ExternalName` is only a name
//! in the DNS. Addresses and ports that the user leaves out are chosen by `admission::allocation`.
//!
//! Left out: IPv6.

mod defaults;
mod validate;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};

use super::{
    Admission,
    Column::{self, Plain, Wide},
    Kind, Selectable, cell,
};

impl Kind for Service {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Type"),
        Plain("Cluster-IP"),
        Plain("External-IP"),
        Plain("Port(s)"),
        Plain("Age"),
        Wide("Selector"),
    ];
    const SELECTABLE: &[Selectable] = &[
        Selectable::text("spec.clusterIP"),
        Selectable::text("spec.type"),
    ];

    fn complete(&mut self, old: Option<&Self>, _: &Admission) {
        let spec = self.spec.get_or_insert_default();
        defaults::complete(spec, old.and_then(|old| old.spec.as_ref()));
        let balancer = &mut self.status.get_or_insert_default().load_balancer;
        if balancer.is_none() || !is(spec, "LoadBalancer") {
            *balancer = Some(Default::default());
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let (Some(spec), old) = (&self.spec, old.and_then(|old| old.spec.as_ref())) else {
            return;
        };
        let name = cell::name(&self.metadata);
        if name.starts_with(|first: char| first.is_ascii_digit()) {
            let rule = "a DNS-1035 label must start with a lower-case letter (e.g. 'my-name')";
            admission.problems.invalid("metadata.name", name, rule);
        }
        if old != Some(spec) {
            validate::check(spec, old, admission);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let port = |port: &ServicePort| {
            let node_port = port.node_port.map(|number| format!(":{number}"));
            let protocol = port.protocol.as_deref().unwrap_or_default();
            format!("{}{}/{protocol}", port.port, node_port.unwrap_or_default())
        };
        let selector = spec.selector.iter().flatten();
        vec![
            cell::name(&self.metadata),
            spec.type_.clone().unwrap_or_default(),
            cell::or_none(spec.cluster_ip.as_deref()),
            external_addresses(self, &spec),
            cell::list(spec.ports.iter().flatten().map(port)),
            cell::age(&self.metadata, now),
            cell::list(selector.map(|(key, value)| format!("{key}={value}"))),
        ]
    }
}

fn external_addresses(service: &Service, spec: &ServiceSpec) -> String {
    let balancer = service.status.iter().flat_map(|it| &it.load_balancer);
    let points = balancer.flat_map(|it| &it.ingress).flatten();
    let points = points.filter_map(|point| point.ip.clone().or(point.hostname.clone()));
    let all = Vec::from_iter(points.chain(spec.external_ips.clone().unwrap_or_default()));
    match spec.type_.as_deref() {
        Some("ExternalName") => spec.external_name.clone().unwrap_or_default(),
        Some("LoadBalancer") if all.is_empty() => "<pending>".into(),
        _ => cell::list(all),
    }
}

pub fn is(spec: &ServiceSpec, type_: &str) -> bool {
    spec.type_.as_deref() == Some(type_)
}

/// Whether its ports may have node ports.
fn is_on_nodes(spec: &ServiceSpec) -> bool {
    is(spec, "NodePort") || is(spec, "LoadBalancer")
}

/// Whether its ports are given node ports unasked.
pub fn needs_node_ports(spec: &ServiceSpec) -> bool {
    is_on_nodes(spec) && spec.allocate_load_balancer_node_ports != Some(false)
}

pub fn needs_health_port(spec: &ServiceSpec) -> bool {
    is(spec, "LoadBalancer") && spec.external_traffic_policy.as_deref() == Some("Local")
}

fn is_reached_from_outside(spec: &ServiceSpec) -> bool {
    is_on_nodes(spec) || (is(spec, "ClusterIP") && spec.external_ips.is_some())
}
