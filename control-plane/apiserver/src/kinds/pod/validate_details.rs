//! What else upstream refuses in a pod: its references, its host ports, and the fine print of its hooks.
//!
//! Earlier releases stored templates with these mistakes, so a pod that a controller makes from its
//! template is not held to them.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Container, EnvVarSource, PodSpec};

use crate::validation::{NameRule, Problems};

const RESOURCE_FIELDS: &[&str] = &[
    "limits.cpu",
    "limits.ephemeral-storage",
    "limits.memory",
    "requests.cpu",
    "requests.ephemeral-storage",
    "requests.memory",
];

pub fn check(spec: &PodSpec, path: &str, problems: &mut Problems) {
    let group = spec
        .security_context
        .as_ref()
        .and_then(|security| security.fs_group);
    problems.between(
        format!("{path}.securityContext.fsGroup"),
        group,
        0,
        i32::MAX.into(),
    );
    for (index, alias) in spec.host_aliases.iter().flatten().enumerate() {
        for (place, name) in alias.hostnames.iter().flatten().enumerate() {
            problems.name(
                format!("{path}.hostAliases[{index}].hostnames[{place}]"),
                Some(name),
                NameRule::Subdomain,
            );
        }
    }
    host_ports(spec, path, problems);
    let init = spec.init_containers.as_deref().unwrap_or_default();
    for (list, containers) in [
        ("containers", &spec.containers[..]),
        ("initContainers", init),
    ] {
        for (index, container) in containers.iter().enumerate() {
            let path = format!("{path}.{list}[{index}]");
            environment(container, &path, problems);
            devices(container, &path, problems);
            hooks(
                container,
                spec.termination_grace_period_seconds.unwrap_or(30),
                &path,
                problems,
            );
        }
    }
}

fn host_ports(spec: &PodSpec, path: &str, problems: &mut Problems) {
    let mut taken = HashSet::new();
    for (index, container) in spec.containers.iter().enumerate() {
        for (place, port) in container.ports.iter().flatten().enumerate() {
            let (field, Some(number)) = (
                format!("{path}.containers[{index}].ports[{place}].hostPort"),
                port.host_port,
            ) else {
                continue;
            };
            if !taken.insert((&port.protocol, &port.host_ip, number)) {
                problems.duplicate(field, number);
            } else if spec.host_network == Some(true) && number != port.container_port {
                problems.invalid(
                    field,
                    number,
                    "must match `containerPort` when `hostNetwork` is true",
                );
            }
        }
    }
}

fn environment(container: &Container, path: &str, problems: &mut Problems) {
    for (index, variable) in container.env.iter().flatten().enumerate() {
        if let Some(from) = &variable.value_from {
            source(from, &format!("{path}.env[{index}].valueFrom"), problems);
        }
    }
    if container
        .env_from
        .iter()
        .flatten()
        .any(|from| from.config_map_ref.is_some() == from.secret_ref.is_some())
    {
        problems.invalid(
            format!("{path}.envFrom"),
            "",
            "must specify one of `configMapRef` and `secretRef`",
        );
    }
}

fn source(from: &EnvVarSource, path: &str, problems: &mut Problems) {
    let map = from
        .config_map_key_ref
        .as_ref()
        .map(|it| ("configMapKeyRef", &it.name, &it.key));
    let secret = from
        .secret_key_ref
        .as_ref()
        .map(|it| ("secretKeyRef", &it.name, &it.key));
    for (field, name, key) in map.into_iter().chain(secret) {
        if !quorumpi_api::selector::is_dns_subdomain(name) {
            problems.invalid(
                format!("{path}.{field}.name"),
                name,
                "must be an object's name",
            );
        }
        if key.is_empty() {
            problems.required(format!("{path}.{field}.key"), "");
        }
    }
    let resource = from.resource_field_ref.as_ref().map(|it| &*it.resource);
    let resource = resource.filter(|name| !name.contains(".hugepages-"));
    problems.one_of(
        format!("{path}.resourceFieldRef.resource"),
        resource,
        RESOURCE_FIELDS,
    );
}

/// A device cannot be shared out, so what is asked for must also be the limit.
fn devices(container: &Container, path: &str, problems: &mut Problems) {
    let Some(resources) = &container.resources else {
        return;
    };
    let is_limited = |name: &String| {
        resources
            .limits
            .as_ref()
            .is_some_and(|limits| limits.contains_key(name))
    };
    let is_device = |name: &&String| name.contains('/') && !name.contains("kubernetes.io/");
    if !resources
        .requests
        .iter()
        .flat_map(|all| all.keys())
        .filter(is_device)
        .all(is_limited)
    {
        problems.required(
            format!("{path}.resources.limits"),
            "a limit must be set for each device that is requested",
        );
    }
}

fn hooks(container: &Container, grace: i64, path: &str, problems: &mut Problems) {
    if let Some(seconds) = container
        .readiness_probe
        .as_ref()
        .and_then(|probe| probe.termination_grace_period_seconds)
    {
        problems.invalid(
            format!("{path}.readinessProbe.terminationGracePeriodSeconds"),
            seconds,
            "must not be set for readinessProbes",
        );
    }
    let hooks = container
        .lifecycle
        .iter()
        .flat_map(|it| [("postStart", &it.post_start), ("preStop", &it.pre_stop)]);
    for (name, hook) in hooks {
        let seconds = hook
            .as_ref()
            .and_then(|hook| hook.sleep.as_ref())
            .map(|sleep| sleep.seconds);
        if let Some(seconds) = seconds.filter(|seconds| !(0..=grace).contains(seconds)) {
            let rule = format!("must be from 0 to terminationGracePeriodSeconds ({grace})");
            problems.invalid(format!("{path}.lifecycle.{name}.sleep"), seconds, rule);
        }
    }
}
