//! Ingresses, which lead HTTP requests to Services by host and path, and the classes that say who
//! serves them.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::networking::v1::{HTTPIngressPath, Ingress, IngressBackend, IngressClass};
use kube::ResourceExt;
use quorumpi_api::service::INGRESS_CONTROLLER;

use super::{
    Admission,
    Column::{self, Plain},
    Kind, cell,
    pod::validate_ports::port_name,
};
use crate::validation::{NameRule, Problems};

const PATH_TYPES: &[&str] = &["Exact", "ImplementationSpecific", "Prefix"];
/// What the annotations of the ingress controllers that tutorials assume have in their names.
const FOREIGN_ANNOTATIONS: [&str; 2] = ["ingress.kubernetes.io/", "haproxy.router.openshift.io/"];

impl Kind for Ingress {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Class"),
        Plain("Hosts"),
        Plain("Address"),
        Plain("Ports"),
        Plain("Age"),
    ];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        self.spec.get_or_insert_default();
        let status = self.status.get_or_insert_default();
        status.load_balancer.get_or_insert_default();
    }

    fn validate(&self, _: Option<&Self>, admission: &mut Admission) {
        let Some(spec) = &self.spec else { return };
        warn_of_annotations(self, admission);
        if spec.rules.is_none() && spec.default_backend.is_none() {
            let rule = "either `defaultBackend` or `rules` must be specified";
            admission.problems.invalid("spec", spec, rule);
        }
        if let Some(backend) = &spec.default_backend {
            check_backend(backend, "spec.defaultBackend", admission);
        }
        for (index, rule) in spec.rules.iter().flatten().enumerate() {
            let path = format!("spec.rules[{index}]");
            if let Some(host) = &rule.host {
                check_host(host, &format!("{path}.host"), &mut admission.problems);
            }
            let Some(http) = &rule.http else { continue };
            if http.paths.is_empty() {
                let field = format!("{path}.http.paths");
                admission.problems.required(field, "");
            }
            for (index, entry) in http.paths.iter().enumerate() {
                let path = format!("{path}.http.paths[{index}]");
                check_path(entry, &path, &mut admission.problems);
                check_backend(&entry.backend, &format!("{path}.backend"), admission);
            }
        }
        let (class, problems) = (spec.ingress_class_name.as_deref(), &mut admission.problems);
        problems.name("spec.ingressClassName", class, NameRule::Subdomain);
        for (index, tls) in spec.tls.iter().flatten().enumerate() {
            let (path, secret) = (format!("spec.tls[{index}]"), tls.secret_name.as_deref());
            problems.name(format!("{path}.secretName"), secret, NameRule::Subdomain);
            for (index, host) in tls.hosts.iter().flatten().enumerate() {
                check_host(host, &format!("{path}.hosts[{index}]"), problems);
            }
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let hosts = spec.rules.into_iter().flatten().filter_map(|it| it.host);
        let balancer = self.status.iter().flat_map(|it| &it.load_balancer);
        let points = balancer.flat_map(|it| &it.ingress).flatten();
        let addresses = points.filter_map(|point| point.ip.clone().or(point.hostname.clone()));
        vec![
            cell::name(&self.metadata),
            cell::or_none(spec.ingress_class_name.as_deref()),
            cell::few(hosts, "*"),
            cell::few(addresses, ""),
            if spec.tls.is_some() { "80, 443" } else { "80" }.into(),
            cell::age(&self.metadata, now),
        ]
    }
}

/// Warns of the settings that are meant for another ingress controller or router.
pub fn warn_of_annotations(object: &impl ResourceExt, admission: &mut Admission) {
    for key in object.annotations().keys() {
        if FOREIGN_ANNOTATIONS.iter().any(|part| key.contains(part)) {
            admission.unheeded(&format!("metadata.annotations[{key}]"));
        }
    }
}

fn check_host(host: &str, field: &str, problems: &mut Problems) {
    if host.parse::<IpAddr>().is_ok() {
        return problems.invalid(field, host, "must be a DNS name, not an IP address");
    }
    let name = host.strip_prefix("*.").unwrap_or(host);
    problems.name(field, Some(name), NameRule::Subdomain);
}

fn check_path(entry: &HTTPIngressPath, at: &str, problems: &mut Problems) {
    let (field, path) = (format!("{at}.path"), entry.path.as_deref().unwrap_or(""));
    match entry.path_type.as_str() {
        "" => problems.required(format!("{at}.pathType"), "pathType must be specified"),
        "ImplementationSpecific" if path.is_empty() => {}
        _ if !path.starts_with('/') => problems.invalid(field, path, "must be an absolute path"),
        "Exact" | "Prefix" => {
            let inner = ["//", "/./", "/../", "%2f", "%2F"];
            for part in inner.iter().filter(|part| path.contains(**part)) {
                problems.invalid(&field, path, format!("must not contain '{part}'"));
            }
            for end in ["/..", "/."].iter().filter(|end| path.ends_with(**end)) {
                problems.invalid(&field, path, format!("cannot end with '{end}'"));
            }
        }
        other => problems.one_of(format!("{at}.pathType"), Some(other), PATH_TYPES),
    }
}

fn check_backend(backend: &IngressBackend, path: &str, admission: &mut Admission) {
    let problems = &mut admission.problems;
    let service = match (&backend.service, &backend.resource) {
        (Some(service), None) => service,
        (None, Some(_)) => return admission.unheeded(&format!("{path}.resource")),
        (None, None) => {
            return problems.invalid(path, "", "resource or service backend is required");
        }
        _ => return problems.invalid(path, "", "cannot set both resource and service backends"),
    };
    let at = |field| format!("{path}.service.{field}");
    problems.name(at("name"), Some(&service.name), NameRule::Label);
    let port = service.port.clone().unwrap_or_default();
    match (port.name, port.number) {
        (Some(name), None) => port_name(&name, &at("port.name"), problems),
        (None, Some(number)) => problems.between(at("port.number"), Some(number), 1, 65535),
        (None, None) => problems.required(path, "port name or number is required"),
        _ => problems.invalid(path, "", "cannot set both port name & port number"),
    }
}

impl Kind for IngressClass {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Controller"),
        Plain("Parameters"),
        Plain("Age"),
    ];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        if let Some(parameters) = &mut self.spec.get_or_insert_default().parameters {
            parameters.scope.get_or_insert_with(|| "Cluster".into());
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let Some(spec) = &self.spec else { return };
        let (field, problems) = ("spec.controller", &mut admission.problems);
        match spec.controller.as_deref().map(|name| name.split_once('/')) {
            None => problems.required(field, ""),
            Some(Some((domain, path))) if !path.is_empty() => {
                problems.name(field, Some(domain), NameRule::Subdomain);
            }
            Some(_) => {
                let rule = "must be a domain-prefixed path (such as \"acme.io/foo\")";
                problems.invalid(field, &spec.controller, rule);
            }
        }
        if let Some(old) = old.and_then(|old| old.spec.as_ref()) {
            problems.immutable(field, &spec.controller, &old.controller);
        }
        if spec.parameters.is_some() && spec.controller.as_deref() == Some(INGRESS_CONTROLLER) {
            admission.unheeded("spec.parameters");
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let parameters = spec.parameters.map(|named| {
            let group = named.api_group.map(|group| format!(".{group}"));
            format!("{}{}/{}", named.kind, group.unwrap_or_default(), named.name)
        });
        vec![
            cell::name(&self.metadata),
            spec.controller.unwrap_or_default(),
            cell::or_none(parameters.as_deref()),
            cell::age(&self.metadata, now),
        ]
    }
}
