//! What a Service gets unasked, what it keeps through an update, and what it loses with its type.
//!
//! A manifest seldom names the address and ports that the server chose. So an update that leaves
//! them out keeps them, and one that changes the type need not clear those that no longer apply.

use k8s_openapi::{api::core::v1::ServiceSpec, apimachinery::pkg::util::intstr::IntOrString};

use super::{is, is_on_nodes, is_reached_from_outside, needs_health_port, needs_node_ports};

/// How long a client keeps its pod under session affinity: three hours.
const AFFINITY_SECONDS: i32 = 10_800;

fn fill(field: &mut Option<String>, default: &str) {
    field.get_or_insert_with(|| default.into());
}

pub fn complete(spec: &mut ServiceSpec, old: Option<&ServiceSpec>) {
    fill(&mut spec.type_, "ClusterIP");
    fill(&mut spec.session_affinity, "None");
    if spec.session_affinity.as_deref() == Some("ClientIP") {
        let config = spec.session_affinity_config.get_or_insert_default();
        let client = config.client_ip.get_or_insert_default();
        client.timeout_seconds.get_or_insert(AFFINITY_SECONDS);
    } else {
        spec.session_affinity_config = None;
    }
    for port in spec.ports.iter_mut().flatten() {
        fill(&mut port.protocol, "TCP");
        let is_unset = port.target_port.as_ref().is_none_or(|target| match target {
            IntOrString::Int(number) => *number == 0,
            IntOrString::String(name) => name.is_empty(),
        });
        if is_unset {
            port.target_port = Some(IntOrString::Int(port.port));
        }
    }
    if let Some(old) = old {
        shed(spec, old);
        keep(spec, old);
    }
    if is_reached_from_outside(spec) {
        fill(&mut spec.external_traffic_policy, "Cluster");
    }
    if is(spec, "LoadBalancer") {
        spec.allocate_load_balancer_node_ports.get_or_insert(true);
    }
    if is(spec, "ExternalName") {
        spec.internal_traffic_policy = None;
        return;
    }
    fill(&mut spec.internal_traffic_policy, "Cluster");
    fill(&mut spec.ip_family_policy, "SingleStack");
    spec.ip_families.get_or_insert_with(|| vec!["IPv4".into()]);
    // A client that knows only the singular field changes that one alone.
    if spec.cluster_ips.is_none() || old.is_some_and(|old| old.cluster_ips == spec.cluster_ips) {
        spec.cluster_ips = spec.cluster_ip.clone().map(|address| vec![address]);
    }
}

/// Clears what only the old type had a use for, unless the user has changed it too.
fn shed(spec: &mut ServiceSpec, old: &ServiceSpec) {
    fn clear<T: PartialEq>(field: &mut Option<T>, old: &Option<T>) {
        field.take_if(|value| Some(&*value) == old.as_ref());
    }
    if is(spec, "ExternalName") {
        clear(&mut spec.cluster_ip, &old.cluster_ip);
        clear(&mut spec.cluster_ips, &old.cluster_ips);
        clear(&mut spec.ip_families, &old.ip_families);
        clear(&mut spec.ip_family_policy, &old.ip_family_policy);
    }
    if !is_on_nodes(spec) {
        for port in spec.ports.iter_mut().flatten() {
            for old in old.ports.iter().flatten() {
                clear(&mut port.node_port, &old.node_port);
            }
        }
    }
    if !is_reached_from_outside(spec) {
        clear(
            &mut spec.external_traffic_policy,
            &old.external_traffic_policy,
        );
    }
    if !is(spec, "LoadBalancer") {
        clear(&mut spec.load_balancer_class, &old.load_balancer_class);
        clear(
            &mut spec.allocate_load_balancer_node_ports,
            &old.allocate_load_balancer_node_ports,
        );
    }
    if !needs_health_port(spec) {
        clear(
            &mut spec.health_check_node_port,
            &old.health_check_node_port,
        );
    }
}

fn keep(spec: &mut ServiceSpec, old: &ServiceSpec) {
    if !is(spec, "ExternalName") && spec.cluster_ip.is_none() {
        spec.cluster_ip.clone_from(&old.cluster_ip);
    }
    if needs_health_port(spec) && spec.health_check_node_port.is_none() {
        spec.health_check_node_port = old.health_check_node_port;
    }
    if !needs_node_ports(spec) {
        return;
    }
    let named = Vec::from_iter(spec.ports.iter().flatten().filter_map(|it| it.node_port));
    for port in spec.ports.iter_mut().flatten() {
        let before = old.ports.iter().flatten().find(|it| it.name == port.name);
        let before = before.and_then(|before| before.node_port);
        port.node_port = port.node_port.or(before.filter(|it| !named.contains(it)));
    }
}
