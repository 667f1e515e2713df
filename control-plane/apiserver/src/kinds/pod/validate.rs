//! What makes a pod's spec invalid.
//!
//! Left out: the insides of fields that quorumpi does not act on, such as NFS volumes.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Container, EnvVar, PodSpec, ResourceRequirements, Toleration};
use quorumpi_api::{quantity::Amount, taint};

use super::validate_ports::{ports, probe};
use crate::{
    kinds::node::TAINT_EFFECTS,
    validation::{NameRule, Problems},
};

const MAX_ID: i64 = i32::MAX as i64;
/// The fields of a pod that a variable can take its value from, besides one label or annotation.
const DOWNWARD_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];

pub fn spec(spec: &PodSpec, path: &str, problems: &mut Problems) {
    let at = |field| format!("{path}.{field}");
    let mut volumes = HashSet::new();
    for (index, volume) in spec.volumes.iter().flatten().enumerate() {
        let field = format!("{path}.volumes[{index}].name");
        problems.name(&field, Some(&volume.name), NameRule::Label);
        if !volumes.insert(volume.name.as_str()) {
            problems.duplicate(field, &volume.name);
        }
    }
    if spec.containers.is_empty() {
        problems.required(at("containers"), "");
    }
    let (mut names, init) = (
        HashSet::new(),
        spec.init_containers.as_deref().unwrap_or_default(),
    );
    for (list, containers) in [
        ("containers", spec.containers.as_slice()),
        ("initContainers", init),
    ] {
        for (index, item) in containers.iter().enumerate() {
            let path = format!("{path}.{list}[{index}]");
            container(item, &volumes, &path, problems);
            if !names.insert(&item.name) {
                problems.duplicate(format!("{path}.name"), &item.name);
            }
        }
    }
    if spec.ephemeral_containers.is_some() {
        problems.forbidden(at("ephemeralContainers"), "cannot be set on create");
    }
    problems.one_of(
        at("restartPolicy"),
        spec.restart_policy.as_deref(),
        &["Always", "OnFailure", "Never"],
    );
    let dns_policies = ["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"];
    problems.one_of(at("dnsPolicy"), spec.dns_policy.as_deref(), &dns_policies);
    problems.labels(&at("nodeSelector"), spec.node_selector.as_ref());
    problems.name(
        at("nodeName"),
        spec.node_name.as_deref(),
        NameRule::Subdomain,
    );
    problems.name(
        at("serviceAccountName"),
        spec.service_account_name.as_deref(),
        NameRule::Subdomain,
    );
    problems.name(at("hostname"), spec.hostname.as_deref(), NameRule::Label);
    problems.name(at("subdomain"), spec.subdomain.as_deref(), NameRule::Label);
    problems.between(
        at("activeDeadlineSeconds"),
        spec.active_deadline_seconds,
        1,
        MAX_ID,
    );
    if let Some(security) = &spec.security_context {
        problems.between(
            at("securityContext.runAsUser"),
            security.run_as_user,
            0,
            MAX_ID,
        );
        problems.between(
            at("securityContext.runAsGroup"),
            security.run_as_group,
            0,
            MAX_ID,
        );
    }
    for (index, item) in spec.tolerations.iter().flatten().enumerate() {
        toleration(item, &format!("{path}.tolerations[{index}]"), problems);
    }
}

fn container(container: &Container, volumes: &HashSet<&str>, path: &str, problems: &mut Problems) {
    let at = |field| format!("{path}.{field}");
    problems.name(at("name"), Some(&container.name), NameRule::Label);
    match &container.image {
        None => problems.required(at("image"), ""),
        Some(image) if image.trim() != image => {
            problems.invalid(
                at("image"),
                image,
                "must not have leading or trailing whitespace",
            );
        }
        Some(_) => {}
    }
    let (pull, message) = (
        &container.image_pull_policy,
        &container.termination_message_policy,
    );
    problems.one_of(
        at("imagePullPolicy"),
        pull.as_deref(),
        &["Always", "IfNotPresent", "Never"],
    );
    problems.one_of(
        at("terminationMessagePolicy"),
        message.as_deref(),
        &["FallbackToLogsOnError", "File"],
    );
    ports(
        container.ports.as_deref().unwrap_or_default(),
        path,
        problems,
    );
    for (index, item) in container.env.iter().flatten().enumerate() {
        variable(item, &format!("{path}.env[{index}]"), problems);
    }
    for (index, mount) in container.volume_mounts.iter().flatten().enumerate() {
        if !volumes.contains(mount.name.as_str()) {
            problems.not_found(format!("{path}.volumeMounts[{index}].name"), &mount.name);
        }
        if mount.mount_path.is_empty() {
            problems.required(format!("{path}.volumeMounts[{index}].mountPath"), "");
        }
    }
    for (name, item) in [
        ("livenessProbe", &container.liveness_probe),
        ("readinessProbe", &container.readiness_probe),
        ("startupProbe", &container.startup_probe),
    ] {
        item.iter()
            .for_each(|item| probe(item, &at(name), problems));
    }
    container
        .resources
        .iter()
        .for_each(|item| resources(item, &at("resources"), problems));
    if let Some(security) = &container.security_context {
        problems.between(
            at("securityContext.runAsUser"),
            security.run_as_user,
            0,
            MAX_ID,
        );
        problems.between(
            at("securityContext.runAsGroup"),
            security.run_as_group,
            0,
            MAX_ID,
        );
        if (security.privileged, security.allow_privilege_escalation) == (Some(true), Some(false)) {
            let rule = "cannot set `allowPrivilegeEscalation` to false and `privileged` to true";
            problems.invalid(at("securityContext"), security, rule);
        }
    }
}

fn variable(variable: &EnvVar, path: &str, problems: &mut Problems) {
    if variable.name.is_empty() {
        problems.required(format!("{path}.name"), "");
    } else if !variable
        .name
        .chars()
        .all(|c| matches!(c, ' '..='~') && c != '=')
    {
        let rule = "must be printable ASCII characters other than '='";
        problems.invalid(format!("{path}.name"), &variable.name, rule);
    }
    let Some(source) = &variable.value_from else {
        return;
    };
    let sources = [
        variable.value.is_some(),
        source.field_ref.is_some(),
        source.resource_field_ref.is_some(),
        source.config_map_key_ref.is_some(),
        source.secret_key_ref.is_some(),
        source.file_key_ref.is_some(),
    ];
    if sources[1..].iter().all(|set| !set) || sources.iter().filter(|set| **set).count() > 1 {
        problems.invalid(
            format!("{path}.valueFrom"),
            "",
            "must name exactly one source, with no `value`",
        );
    }
    if let Some(field) = source
        .field_ref
        .as_ref()
        .map(|field| field.field_path.as_str())
    {
        let at = format!("{path}.valueFrom.fieldRef.fieldPath");
        match field
            .strip_suffix("']")
            .and_then(|field| field.split_once("['"))
        {
            Some(("metadata.labels" | "metadata.annotations", key)) => problems.label_key(at, key),
            _ => problems.among(at, Some(field), DOWNWARD_FIELDS),
        }
    }
}

fn resources(resources: &ResourceRequirements, path: &str, problems: &mut Problems) {
    for (list, amounts) in [
        ("limits", &resources.limits),
        ("requests", &resources.requests),
    ] {
        for (name, quantity) in amounts.iter().flatten() {
            let field = format!("{path}.{list}[{name}]");
            let standard = ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str());
            if !standard && !name.starts_with("hugepages-") && !name.contains('/') {
                problems.invalid(
                    &field,
                    name,
                    "must be a standard resource type or fully qualified",
                );
            }
            if quantity.0.starts_with('-') {
                problems.invalid(field, quantity, "must be greater than or equal to 0");
            }
        }
    }
    for (name, request) in resources.requests.iter().flatten() {
        if let Some(limit) = resources
            .limits
            .as_ref()
            .and_then(|limits| limits.get(name))
            && Amount::try_from(request).ok() > Amount::try_from(limit).ok()
        {
            let rule = format!("must be less than or equal to {name} limit of {}", limit.0);
            problems.invalid(format!("{path}.requests"), request, rule);
        }
    }
}

fn toleration(toleration: &Toleration, path: &str, problems: &mut Problems) {
    let at = |field| format!("{path}.{field}");
    let (operator, effect) = (toleration.operator.as_deref(), toleration.effect.as_deref());
    problems.one_of(at("operator"), operator, &["Equal", "Exists"]);
    problems.one_of(at("effect"), effect, TAINT_EFFECTS);
    match &toleration.key {
        Some(key) => problems.label_key(at("key"), key),
        None if operator == Some("Exists") => {}
        None => problems.invalid(
            at("operator"),
            operator,
            "must be Exists when `key` is empty",
        ),
    }
    match &toleration.value {
        Some(value) if operator == Some("Exists") => {
            problems.invalid(
                at("operator"),
                value,
                "value must be empty when `operator` is 'Exists'",
            );
        }
        Some(value) => problems.label_value(at("value"), value),
        None => {}
    }
    if toleration.toleration_seconds.is_some() && effect != Some(taint::NO_EXECUTE) {
        problems.invalid(
            at("effect"),
            effect,
            "must be 'NoExecute' when `tolerationSeconds` is set",
        );
    }
}

/// Checks that an update touches only the few fields that may change.
pub fn change(new: &PodSpec, old: &PodSpec, problems: &mut Problems) {
    let timeless = |toleration: &Toleration| Toleration {
        toleration_seconds: None,
        ..toleration.clone()
    };
    let kept: Vec<_> = new.tolerations.iter().flatten().map(timeless).collect();
    if !old
        .tolerations
        .iter()
        .flatten()
        .all(|old| kept.contains(&timeless(old)))
    {
        let why = "existing toleration can not be modified except its tolerationSeconds";
        problems.forbidden("spec.tolerations", why);
    }
    if let Some(before) = old.active_deadline_seconds
        && new.active_deadline_seconds.is_none_or(|now| now > before)
    {
        let rule = "can be lowered, but neither raised nor removed";
        problems.invalid(
            "spec.activeDeadlineSeconds",
            new.active_deadline_seconds,
            rule,
        );
    }
    let gates_before = old.scheduling_gates.as_deref().unwrap_or_default();
    for (index, gate) in new.scheduling_gates.iter().flatten().enumerate() {
        if !gates_before.contains(gate) {
            let field = format!("spec.schedulingGates[{index}].name");
            problems.forbidden(field, "a gate can be removed, but not added");
        }
    }
    let frozen = |spec: &PodSpec| {
        let mut spec = PodSpec {
            tolerations: None,
            active_deadline_seconds: None,
            scheduling_gates: None,
            ..spec.clone()
        };
        for container in spec
            .containers
            .iter_mut()
            .chain(spec.init_containers.iter_mut().flatten())
        {
            container.image = None;
        }
        spec
    };
    if frozen(new) != frozen(old) {
        let why = "pod updates may not change fields other than `spec.containers[*].image`, \
            `spec.initContainers[*].image`, `spec.activeDeadlineSeconds` and `spec.tolerations` \
            (only additions); delete the pod and create it again";
        problems.forbidden("spec", why);
    }
}
