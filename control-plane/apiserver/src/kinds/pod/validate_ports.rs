//! What makes a container's ports invalid, and the probes that use them.

use std::collections::HashSet;

use k8s_openapi::{
    api::core::v1::{ContainerPort, Probe},
    apimachinery::pkg::util::intstr::IntOrString,
};
use quorumpi_api::selector::is_dns_subdomain;

use crate::validation::Problems;

pub fn ports(ports: &[ContainerPort], path: &str, problems: &mut Problems) {
    let mut names = HashSet::new();
    for (index, port) in ports.iter().enumerate() {
        let at = |field| format!("{path}.ports[{index}].{field}");
        if let Some(name) = &port.name {
            port_name(name, &at("name"), problems);
            if !names.insert(name) {
                problems.duplicate(at("name"), name);
            }
        }
        match port.container_port {
            0 => problems.required(at("containerPort"), ""),
            number => problems.between(at("containerPort"), Some(number), 1, 65535),
        }
        problems.between(at("hostPort"), port.host_port, 1, 65535);
        problems.one_of(
            at("protocol"),
            port.protocol.as_deref(),
            &["SCTP", "TCP", "UDP"],
        );
    }
}

pub fn port_name(name: &str, field: &str, problems: &mut Problems) {
    let plain = is_dns_subdomain(name) && !name.contains('.') && !name.contains("--");
    if !plain || name.len() > 15 || !name.contains(|c: char| c.is_ascii_lowercase()) {
        let rule = "a port's name must be up to 15 lower-case letters, digits and single inner '-', \
            with at least one letter";
        problems.invalid(field, name, rule);
    }
}

pub fn probe(probe: &Probe, path: &str, problems: &mut Problems) {
    let at = |field| format!("{path}.{field}");
    let handlers = [
        probe.exec.as_ref().map(|_| "exec"),
        probe.http_get.as_ref().map(|_| "httpGet"),
        probe.tcp_socket.as_ref().map(|_| "tcpSocket"),
        probe.grpc.as_ref().map(|_| "grpc"),
    ];
    let mut handlers = handlers.into_iter().flatten();
    if handlers.next().is_none() {
        problems.required(path, "must specify a handler type");
    }
    handlers.for_each(|extra| {
        problems.forbidden(at(extra), "may not specify more than 1 handler type")
    });
    if probe
        .exec
        .as_ref()
        .is_some_and(|exec| exec.command.is_none())
    {
        problems.required(at("exec.command"), "");
    }
    if let Some(get) = &probe.http_get {
        problems.one_of(
            at("httpGet.scheme"),
            get.scheme.as_deref(),
            &["HTTP", "HTTPS"],
        );
        for header in get.http_headers.iter().flatten() {
            if header.name.parse::<http::HeaderName>().is_err() {
                problems.invalid(
                    at("httpGet.httpHeaders"),
                    &header.name,
                    "is not a header's name",
                );
            }
        }
    }
    for (field, port) in [
        ("httpGet.port", probe.http_get.as_ref().map(|get| &get.port)),
        (
            "tcpSocket.port",
            probe.tcp_socket.as_ref().map(|socket| &socket.port),
        ),
    ] {
        match port {
            Some(IntOrString::Int(number)) => problems.between(at(field), Some(*number), 1, 65535),
            Some(IntOrString::String(name)) => port_name(name, &at(field), problems),
            None => {}
        }
    }
    problems.not_negative(at("initialDelaySeconds"), probe.initial_delay_seconds);
    problems.not_negative(at("timeoutSeconds"), probe.timeout_seconds);
    problems.not_negative(at("periodSeconds"), probe.period_seconds);
    problems.not_negative(at("successThreshold"), probe.success_threshold);
    problems.not_negative(at("failureThreshold"), probe.failure_threshold);
}
