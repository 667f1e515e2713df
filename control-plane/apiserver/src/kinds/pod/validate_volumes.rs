//! What makes a pod's volumes, the names in its `/etc`, or its containers' hooks invalid.

use std::{collections::HashSet, net::IpAddr};

use k8s_openapi::api::core::v1::{Container, KeyToPath, PodSpec, Volume};
use quorumpi_api::references::is_inner_path;
use serde_json::json;

use crate::validation::{NameRule, Problems};

pub const HOST_PATH_TYPES: &[&str] = &[
    "",
    "BlockDevice",
    "CharDevice",
    "Directory",
    "DirectoryOrCreate",
    "File",
    "FileOrCreate",
    "Socket",
];

pub fn check(spec: &PodSpec, path: &str, problems: &mut Problems) {
    for (index, item) in spec.volumes.iter().flatten().enumerate() {
        volume(item, &format!("{path}.volumes[{index}]"), problems);
    }
    names(spec, path, problems);
    let init = spec.init_containers.as_deref().unwrap_or_default();
    for (list, containers) in [
        ("containers", &spec.containers[..]),
        ("initContainers", init),
    ] {
        for (index, container) in containers.iter().enumerate() {
            let path = format!("{path}.{list}[{index}]");
            mounts(container, &path, problems);
            hooks(container, list == "initContainers", &path, problems);
        }
    }
}

fn names(spec: &PodSpec, path: &str, problems: &mut Problems) {
    let servers = spec
        .dns_config
        .as_ref()
        .and_then(|it| it.nameservers.as_deref())
        .unwrap_or_default();
    if servers.is_empty() && spec.dns_policy.as_deref() == Some("None") {
        problems.required(
            format!(
                "{path}.dnsConfig{}",
                spec.dns_config.as_ref().map_or("", |_| ".nameservers")
            ),
            "must provide at least one DNS nameserver when `dnsPolicy` is None",
        );
    }
    let servers = servers
        .iter()
        .enumerate()
        .map(|(index, address)| (format!("dnsConfig.nameservers[{index}]"), address));
    let aliases = spec.host_aliases.iter().flatten().enumerate();
    for (field, address) in
        servers.chain(aliases.map(|(index, alias)| (format!("hostAliases[{index}].ip"), &alias.ip)))
    {
        if address.parse::<IpAddr>().is_err() {
            problems.invalid(
                format!("{path}.{field}"),
                address,
                "must be a valid IP address",
            );
        }
    }
}

fn volume(volume: &Volume, path: &str, problems: &mut Problems) {
    let at = |field: &str| format!("{path}.{field}");
    let fields = json!(volume);
    let types = fields
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys());
    for extra in types.filter(|field| *field != "name").skip(1) {
        problems.forbidden(at(extra), "may not specify more than 1 volume type");
    }
    if let Some(host) = &volume.host_path {
        problems.one_of(at("hostPath.type"), host.type_.as_deref(), HOST_PATH_TYPES);
        if host.path.is_empty() {
            problems.required(at("hostPath.path"), "");
        } else if !host.path.starts_with('/') || !is_inner_path(host.path.trim_start_matches('/')) {
            problems.invalid(
                at("hostPath.path"),
                &host.path,
                "must be absolute, and must not contain '..'",
            );
        }
    }
    if volume
        .persistent_volume_claim
        .as_ref()
        .is_some_and(|it| it.claim_name.is_empty())
    {
        problems.required(at("persistentVolumeClaim.claimName"), "");
    }
    if let Some(map) = &volume.config_map {
        problems.name(at("configMap.name"), Some(&map.name), NameRule::Subdomain);
        files(&map.items, map.default_mode, &at("configMap"), problems);
    }
    if let Some(secret) = &volume.secret {
        problems.name(
            at("secret.secretName"),
            secret.secret_name.as_deref().or(Some("")),
            NameRule::Subdomain,
        );
        files(&secret.items, secret.default_mode, &at("secret"), problems);
    }
    for (index, source) in volume
        .projected
        .iter()
        .flat_map(|it| &it.sources)
        .flatten()
        .enumerate()
    {
        let at = |field| at(&format!("projected.sources[{index}].{field}"));
        source
            .config_map
            .iter()
            .for_each(|it| files(&it.items, None, &at("configMap"), problems));
        source
            .secret
            .iter()
            .for_each(|it| files(&it.items, None, &at("secret"), problems));
        if let Some(token) = &source.service_account_token {
            inner_path(&token.path, at("serviceAccountToken.path"), problems);
            problems.between(
                at("serviceAccountToken.expirationSeconds"),
                token.expiration_seconds,
                600,
                1 << 32,
            );
        }
    }
    for (index, item) in volume
        .downward_api
        .iter()
        .flat_map(|it| &it.items)
        .flatten()
        .enumerate()
    {
        inner_path(
            &item.path,
            at(&format!("downwardAPI.items[{index}].path")),
            problems,
        );
    }
}

fn files(
    items: &Option<Vec<KeyToPath>>,
    default_mode: Option<i32>,
    path: &str,
    problems: &mut Problems,
) {
    problems.between(format!("{path}.defaultMode"), default_mode, 0, 0o777);
    for (index, item) in items.iter().flatten().enumerate() {
        problems.between(format!("{path}.items[{index}].mode"), item.mode, 0, 0o777);
        inner_path(&item.path, format!("{path}.items[{index}].path"), problems);
    }
}

fn inner_path(path: &str, field: String, problems: &mut Problems) {
    if path.is_empty() {
        problems.required(field, "");
    } else if !is_inner_path(path) {
        problems.invalid(
            field,
            path,
            "must be a relative path, and must not contain '..'",
        );
    }
}

fn mounts(container: &Container, path: &str, problems: &mut Problems) {
    let mut targets = HashSet::new();
    for (index, mount) in container.volume_mounts.iter().flatten().enumerate() {
        let at = |field| format!("{path}.volumeMounts[{index}].{field}");
        if !targets.insert(&mount.mount_path) {
            problems.invalid(at("mountPath"), &mount.mount_path, "must be unique");
        }
        mount
            .sub_path
            .iter()
            .for_each(|inner| inner_path(inner, at("subPath"), problems));
    }
}

fn hooks(container: &Container, is_init: bool, path: &str, problems: &mut Problems) {
    for (name, probe) in [
        ("livenessProbe", &container.liveness_probe),
        ("startupProbe", &container.startup_probe),
    ] {
        problems.between(
            format!("{path}.{name}.successThreshold"),
            probe.as_ref().and_then(|it| it.success_threshold),
            1,
            1,
        );
    }
    let hooks = container
        .lifecycle
        .iter()
        .flat_map(|it| [("postStart", &it.post_start), ("preStop", &it.pre_stop)]);
    for (name, hook) in hooks.filter_map(|(name, hook)| Some((name, hook.as_ref()?))) {
        if json!(hook)
            .as_object()
            .is_none_or(|handlers| handlers.len() != 1)
        {
            problems.required(
                format!("{path}.lifecycle.{name}"),
                "must specify exactly one handler type",
            );
        }
    }
    if is_init && container.restart_policy.as_deref() != Some("Always") {
        for (field, is_set) in [
            ("lifecycle", container.lifecycle.is_some()),
            ("livenessProbe", container.liveness_probe.is_some()),
            ("readinessProbe", container.readiness_probe.is_some()),
            ("startupProbe", container.startup_probe.is_some()),
        ] {
            if is_set {
                problems.forbidden(
                    format!("{path}.{field}"),
                    "may not be set for init containers without restartPolicy=Always",
                );
            }
        }
    }
}
