//! What makes a Service invalid, and which of its fields have no effect.

use std::{collections::HashSet, net::Ipv4Addr};

use ipnet::Ipv4Net;
use k8s_openapi::{api::core::v1::ServiceSpec, apimachinery::pkg::util::intstr::IntOrString};

use super::{is, is_on_nodes, is_reached_from_outside, needs_health_port};
use crate::{
    kinds::{Admission, endpoints, pod::validate_ports::port_name},
    limits::MAX_SERVICE_PORTS,
    validation::{NameRule, Problems},
};

const TYPES: &[&str] = &["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"];
const TRAFFIC_POLICIES: &[&str] = &["Cluster", "Local"];
const LONGEST_AFFINITY_SECONDS: i64 = 86_400;
const ONLY_IPV4: &str = "IPv6 is not configured on this cluster";

pub fn check(spec: &ServiceSpec, old: Option<&ServiceSpec>, admission: &mut Admission) {
    let problems = &mut admission.problems;
    problems.one_of("spec.type", spec.type_.as_deref(), TYPES);
    problems.labels("spec.selector", spec.selector.as_ref());
    let affinity = spec.session_affinity.as_deref();
    problems.one_of("spec.sessionAffinity", affinity, &["ClientIP", "None"]);
    let config = spec.session_affinity_config.as_ref();
    problems.between(
        "spec.sessionAffinityConfig.clientIP.timeoutSeconds",
        config.and_then(|config| config.client_ip.as_ref()?.timeout_seconds),
        1,
        LONGEST_AFFINITY_SECONDS,
    );
    if is(spec, "ExternalName") {
        external_name(spec, problems);
    } else {
        cluster_ip(spec, old, problems);
    }
    ports(spec, problems);
    outside(spec, problems);
    if let Some(old) = old.filter(|old| needs_health_port(old) && needs_health_port(spec)) {
        let (new, old) = (spec.health_check_node_port, old.health_check_node_port);
        problems.immutable("spec.healthCheckNodePort", &new, &old);
    }
    warn(spec, admission);
}

fn external_name(spec: &ServiceSpec, problems: &mut Problems) {
    let name = spec.external_name.as_deref().unwrap_or_default();
    let name = name.strip_suffix('.').unwrap_or(name);
    problems.name("spec.externalName", Some(name), NameRule::Subdomain);
    for (field, is_set) in [
        (
            "spec.clusterIPs",
            spec.cluster_ip.is_some() || spec.cluster_ips.is_some(),
        ),
        ("spec.ipFamilies", spec.ip_families.is_some()),
        ("spec.ipFamilyPolicy", spec.ip_family_policy.is_some()),
    ] {
        if is_set {
            problems.forbidden(field, "may not be set for ExternalName services");
        }
    }
}

fn cluster_ip(spec: &ServiceSpec, old: Option<&ServiceSpec>, problems: &mut Problems) {
    let (field, address) = ("spec.clusterIPs[0]", spec.cluster_ip.as_deref());
    let before = old.and_then(|old| old.cluster_ip.as_deref());
    match address {
        _ if before.is_some() && before != address => {
            problems.invalid(field, [address], "may not change once set");
        }
        Some("None") if is_on_nodes(spec) => {
            let type_ = spec.type_.as_deref().unwrap_or_default();
            let rule = format!("may not be set to 'None' for {type_} services");
            problems.invalid(field, address, rule);
        }
        Some(text) if text != "None" && text.parse::<Ipv4Addr>().is_err() => {
            problems.invalid(field, text, "must be an IPv4 address, or 'None'");
        }
        _ => {}
    }
    if spec.cluster_ips != address.map(|address| vec![address.into()]) {
        let rule = "must hold `clusterIP`, and nothing else";
        problems.invalid("spec.clusterIPs", &spec.cluster_ips, rule);
    }
    for (index, family) in spec.ip_families.iter().flatten().enumerate() {
        let field = format!("spec.ipFamilies[{index}]");
        match family.as_str() {
            "IPv6" => problems.invalid(field, family, ONLY_IPV4),
            _ => problems.one_of(field, Some(family), &["IPv4", "IPv6"]),
        }
    }
    match (spec.ip_family_policy.as_deref(), "spec.ipFamilyPolicy") {
        (Some(policy @ "RequireDualStack"), field) => problems.invalid(field, policy, ONLY_IPV4),
        (policy, field) => problems.one_of(field, policy, &["PreferDualStack", "SingleStack"]),
    }
    let policy = spec.internal_traffic_policy.as_deref();
    problems.one_of("spec.internalTrafficPolicy", policy, TRAFFIC_POLICIES);
}

fn ports(spec: &ServiceSpec, problems: &mut Problems) {
    let ports = spec.ports.as_deref().unwrap_or_default();
    if ports.is_empty() && !is(spec, "ExternalName") && spec.cluster_ip.as_deref() != Some("None") {
        problems.required("spec.ports", "");
    } else if ports.len() > MAX_SERVICE_PORTS {
        let rule = format!("must have at most {MAX_SERVICE_PORTS} items");
        problems.invalid("spec.ports", ports.len(), rule);
    }
    let (mut names, mut numbers, mut node_ports) = (HashSet::new(), HashSet::new(), HashSet::new());
    for (index, port) in ports.iter().enumerate() {
        let path = format!("spec.ports[{index}]");
        let at = |field| format!("{path}.{field}");
        let (name, protocol) = (port.name.as_deref(), port.protocol.as_deref());
        endpoints::check_port(&path, name, Some(port.port), protocol, problems);
        if name.is_none() && ports.len() > 1 {
            problems.required(at("name"), "");
        } else if !names.insert(name) {
            problems.duplicate(at("name"), name);
        }
        match &port.target_port {
            Some(IntOrString::Int(number)) => {
                problems.between(at("targetPort"), Some(*number), 1, 65535);
            }
            Some(IntOrString::String(name)) => port_name(name, &at("targetPort"), problems),
            None => {}
        }
        if !numbers.insert((port.port, protocol)) {
            problems.duplicate(&path, (port.port, protocol));
        }
        match port.node_port {
            Some(_) if !is_on_nodes(spec) => {
                let type_ = spec.type_.as_deref().unwrap_or_default();
                let why = format!("may not be used when `type` is '{type_}'");
                problems.forbidden(at("nodePort"), why);
            }
            Some(number)
                if !node_ports.insert((number, protocol))
                    || spec.health_check_node_port == Some(number) =>
            {
                problems.duplicate(at("nodePort"), number);
            }
            _ => {}
        }
    }
}

fn outside(spec: &ServiceSpec, problems: &mut Problems) {
    for (index, address) in spec.external_ips.iter().flatten().enumerate() {
        endpoints::check_address(&format!("spec.externalIPs[{index}]"), address, problems);
    }
    let (field, policy) = (
        "spec.externalTrafficPolicy",
        spec.external_traffic_policy.as_deref(),
    );
    problems.one_of(field, policy, TRAFFIC_POLICIES);
    if policy.is_some() && !is_reached_from_outside(spec) {
        let rule = "may only be set for externally-accessible services";
        problems.invalid(field, policy, rule);
    }
    if spec.health_check_node_port.is_some() && !needs_health_port(spec) {
        let rule = "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is \
            'Local'";
        let number = spec.health_check_node_port;
        problems.invalid("spec.healthCheckNodePort", number, rule);
    }
    for (field, is_set) in [
        (
            "spec.allocateLoadBalancerNodePorts",
            spec.allocate_load_balancer_node_ports.is_some(),
        ),
        (
            "spec.loadBalancerSourceRanges",
            spec.load_balancer_source_ranges.is_some(),
        ),
        ("spec.loadBalancerClass", spec.load_balancer_class.is_some()),
    ] {
        if is_set && !is(spec, "LoadBalancer") {
            problems.forbidden(field, "may only be used when `type` is 'LoadBalancer'");
        }
    }
    for (index, range) in spec
        .load_balancer_source_ranges
        .iter()
        .flatten()
        .enumerate()
    {
        if range.trim().parse::<Ipv4Net>().is_err() {
            let field = format!("spec.loadBalancerSourceRanges[{index}]");
            problems.invalid(field, range, "must be an IPv4 range, such as 10.240.0.0/24");
        }
    }
}

fn warn(spec: &ServiceSpec, admission: &mut Admission) {
    for (field, is_set) in [
        ("spec.loadBalancerIP", spec.load_balancer_ip.is_some()),
        (
            "spec.trafficDistribution",
            spec.traffic_distribution.is_some(),
        ),
        (
            "spec.healthCheckNodePort",
            spec.health_check_node_port.is_some(),
        ),
    ] {
        if is_set {
            admission.unheeded(field);
        }
    }
    for (index, port) in spec.ports.iter().flatten().enumerate() {
        if port.protocol.as_deref() == Some("SCTP") {
            admission.unheeded(&format!("spec.ports[{index}] (SCTP)"));
        }
    }
}
