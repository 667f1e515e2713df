//! What a pod gets without asking.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::core::v1::{Container, Pod, PodCondition, PodSpec, Probe, Toleration, Volume},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;
use quorumpi_api::{quantity::Amount, taint};

use crate::admission::service_account;

/// Why a pod that still has `schedulingGates` has no node.
pub const GATED: &str = "SchedulingGated";
const DEFAULT_FILE_MODE: i32 = 0o644;

fn fill(field: &mut Option<String>, default: &str) {
    field.get_or_insert_with(|| default.into());
}

fn containers(spec: &mut PodSpec) -> impl Iterator<Item = &mut Container> {
    spec.containers
        .iter_mut()
        .chain(spec.init_containers.iter_mut().flatten())
}

/// The defaults that pods and templates share.
pub fn complete_spec(spec: &mut PodSpec) {
    fill(&mut spec.dns_policy, "ClusterFirst");
    fill(&mut spec.restart_policy, "Always");
    fill(&mut spec.scheduler_name, "default-scheduler");
    spec.security_context.get_or_insert_default();
    if *spec.termination_grace_period_seconds.get_or_insert(30) < 0 {
        spec.termination_grace_period_seconds = Some(1);
    }
    // `serviceAccount` is the field's older name.
    spec.service_account_name = spec
        .service_account_name
        .take()
        .or(spec.service_account.take());
    spec.service_account.clone_from(&spec.service_account_name);
    containers(spec).for_each(complete_container);
    spec.volumes.iter_mut().flatten().for_each(complete_volume);
}

/// An image with no tag, or with `latest`, may change under its name, so it is pulled every time.
fn pull_policy(image: Option<&str>) -> &'static str {
    let Some(image) = image else {
        return "IfNotPresent";
    };
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    match name
        .rsplit('/')
        .next()
        .and_then(|last| last.split_once(':'))
    {
        Some((_, "latest")) => "Always",
        None if digest.is_empty() => "Always",
        _ => "IfNotPresent",
    }
}

fn complete_container(container: &mut Container) {
    fill(
        &mut container.image_pull_policy,
        pull_policy(container.image.as_deref()),
    );
    fill(
        &mut container.termination_message_path,
        "/dev/termination-log",
    );
    fill(&mut container.termination_message_policy, "File");
    for port in container.ports.iter_mut().flatten() {
        fill(&mut port.protocol, "TCP");
    }
    let sources = container
        .env
        .iter_mut()
        .flatten()
        .filter_map(|env| env.value_from.as_mut());
    for field in sources.filter_map(|source| source.field_ref.as_mut()) {
        fill(&mut field.api_version, "v1");
    }
    let probes = [
        &mut container.readiness_probe,
        &mut container.liveness_probe,
        &mut container.startup_probe,
    ];
    probes.into_iter().flatten().for_each(complete_probe);
}

fn complete_probe(probe: &mut Probe) {
    probe.timeout_seconds.get_or_insert(1);
    probe.period_seconds.get_or_insert(10);
    probe.success_threshold.get_or_insert(1);
    probe.failure_threshold.get_or_insert(3);
    if let Some(get) = &mut probe.http_get {
        fill(&mut get.path, "/");
        fill(&mut get.scheme, "HTTP");
    }
}

fn complete_volume(volume: &mut Volume) {
    if *volume
        == (Volume {
            name: volume.name.clone(),
            ..Volume::default()
        })
    {
        volume.empty_dir = Some(Default::default());
    }
    if let Some(host_path) = &mut volume.host_path {
        fill(&mut host_path.type_, "");
    }
    let modes = [
        volume
            .config_map
            .as_mut()
            .map(|source| &mut source.default_mode),
        volume
            .secret
            .as_mut()
            .map(|source| &mut source.default_mode),
        volume
            .downward_api
            .as_mut()
            .map(|source| &mut source.default_mode),
        volume
            .projected
            .as_mut()
            .map(|source| &mut source.default_mode),
    ];
    for mode in modes.into_iter().flatten() {
        mode.get_or_insert(DEFAULT_FILE_MODE);
    }
}

/// The defaults of a real pod. It stays on a troubled node for `toleration`.
pub fn complete_pod(pod: &mut Pod, old: Option<&Pod>, toleration: Duration) {
    mark_own_tolerations(pod, old, toleration);
    let spec = pod.spec.get_or_insert_default();
    if spec.service_account.is_none() {
        fill(&mut spec.service_account_name, "default");
    }
    complete_spec(spec);
    spec.enable_service_links.get_or_insert(true);
    // Admission has given a new pod these, and a manifest that replaces it need not repeat them.
    if let Some(old) = old.and_then(|old| old.spec.as_ref()) {
        spec.priority = spec.priority.or(old.priority);
        spec.preemption_policy = spec
            .preemption_policy
            .take()
            .or(old.preemption_policy.clone());
        spec.priority_class_name = spec
            .priority_class_name
            .take()
            .or(old.priority_class_name.clone());
        service_account::keep(spec, old);
    }
    // A pod from a release that did not default these must still accept its own spec.
    let lacks_host_port = |old: &PodSpec| {
        let mut ports = old.containers.iter().flat_map(|it| &it.ports).flatten();
        ports.any(|port| port.host_port.is_none())
    };
    if spec.host_network == Some(true)
        && !old
            .and_then(|old| old.spec.as_ref())
            .is_some_and(lacks_host_port)
    {
        for port in containers(spec)
            .flat_map(|container| &mut container.ports)
            .flatten()
        {
            port.host_port.get_or_insert(port.container_port);
        }
    }
    for resources in containers(spec).filter_map(|container| container.resources.as_mut()) {
        for (name, limit) in resources.limits.clone().into_iter().flatten() {
            resources
                .requests
                .get_or_insert_default()
                .entry(name)
                .or_insert(limit);
        }
    }
    tolerate_trouble(spec, toleration);

    let status = pod.status.get_or_insert_default();
    fill(&mut status.phase, "Pending");
    if old.is_none() && spec.scheduling_gates.is_some() {
        status.conditions = Some(vec![PodCondition {
            type_: "PodScheduled".into(),
            status: "False".into(),
            reason: Some(GATED.into()),
            message: Some("Scheduling is blocked due to non-empty scheduling gates".into()),
            last_transition_time: pod.metadata.creation_timestamp.clone(),
            ..PodCondition::default()
        }]);
    }
    let before = old.and_then(|old| old.status.as_ref()?.qos_class.clone());
    status.qos_class = before.or_else(|| Some(quality_of_service(spec).into()));
}

/// Marks what the pod's author has written, where it could be taken for a default. A change to the
/// present default is not marked, since that is how defaults follow the timing profile.
fn mark_own_tolerations(pod: &mut Pod, old: Option<&Pod>, time: Duration) {
    fn of(pod: &Pod) -> impl Iterator<Item = &Toleration> {
        pod.spec.iter().flat_map(|it| &it.tolerations).flatten()
    }
    let mark = |pod: &Pod| pod.annotations().get(taint::OWN_TOLERATIONS).cloned();
    let marked = old.and_then(mark).unwrap_or_default();
    let is_own = |key: &&str| {
        of(pod).any(|it| {
            let is_new = old.is_none_or(|old| {
                !of(old).any(|had| had == it) && *it != taint::default_toleration(key, time)
            });
            taint::looks_default(it) == Some(key) && (is_new || marked.contains(key))
        })
    };
    let own = Vec::from_iter(taint::TROUBLE.into_iter().filter(is_own)).join(",");
    if !own.is_empty() {
        pod.annotations_mut()
            .insert(taint::OWN_TOLERATIONS.into(), own);
    }
}

fn tolerate_trouble(spec: &mut PodSpec, time: Duration) {
    let tolerations = spec.tolerations.get_or_insert_default();
    for taint in taint::TROUBLE {
        let decides = |own: &Toleration| {
            own.key.as_ref().is_none_or(|key| key == taint)
                && own
                    .effect
                    .as_ref()
                    .is_none_or(|effect| effect == taint::NO_EXECUTE)
        };
        if !tolerations.iter().any(decides) {
            tolerations.push(taint::default_toleration(taint, time));
        }
    }
}

fn quality_of_service(spec: &mut PodSpec) -> &'static str {
    let amount = |list: &Option<BTreeMap<String, Quantity>>, name: &str| {
        let amount = Amount::try_from(list.as_ref()?.get(name)?).ok();
        amount.filter(|amount| *amount > Amount::default())
    };
    let (mut any, mut all) = (false, true);
    for container in containers(spec) {
        let resources = container.resources.get_or_insert_default();
        for name in ["cpu", "memory"] {
            let (request, limit) = (
                amount(&resources.requests, name),
                amount(&resources.limits, name),
            );
            any |= request.or(limit).is_some();
            all &= limit.is_some() && request == limit;
        }
    }
    match (any, all) {
        (false, _) => "BestEffort",
        (true, false) => "Burstable",
        (true, true) => "Guaranteed",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_moving_tag_is_pulled_every_time() {
        for (image, policy) in [
            ("busybox", "Always"),
            ("busybox:latest", "Always"),
            ("host:5000/busybox", "Always"),
            ("host:5000/busybox:1", "IfNotPresent"),
            ("busybox@sha256:00", "IfNotPresent"),
        ] {
            assert_eq!(pull_policy(Some(image)), policy, "{image}");
        }
    }
}
