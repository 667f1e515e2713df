//! A pod's row in `kubectl get pods`.
//!
//! The STATUS column is not the pod's phase. It is the most telling thing known about the pod: why
//! a container is waiting or has ended, how far the init containers have got, or that the pod is on
//! its way out. Sidecars count with the main containers.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodSpec, PodStatus};

use super::defaults::GATED;
use crate::kinds::cell;

pub fn cells(pod: &Pod, now: Timestamp) -> Vec<String> {
    let (spec, status) = (
        pod.spec.clone().unwrap_or_default(),
        pod.status.clone().unwrap_or_default(),
    );
    let inits = status.init_container_statuses.iter().flatten();
    let sidecars = inits.clone().filter(|init| is_sidecar(&spec, &init.name));
    let lasting = sidecars.chain(status.container_statuses.iter().flatten());
    let ready = lasting
        .clone()
        .filter(|container| is_serving(container))
        .count();
    let wanted = spec
        .init_containers
        .iter()
        .flatten()
        .filter(|init| is_sidecar(&spec, &init.name));
    let is_initializing = progress(&spec, &status).is_some() && !holds(&status, "Initialized");
    let counted: Vec<_> = if is_initializing {
        inits.collect()
    } else {
        lasting.collect()
    };
    let gates = spec.readiness_gates.as_ref().map(|gates| {
        let open = gates
            .iter()
            .filter(|gate| holds(&status, &gate.condition_type));
        format!("{}/{}", open.count(), gates.len())
    });
    let first_address = status
        .pod_ips
        .iter()
        .flatten()
        .map(|address| address.ip.as_str())
        .next();
    vec![
        cell::name(&pod.metadata),
        format!("{ready}/{}", spec.containers.len() + wanted.count()),
        summary(&spec, &status, pod.metadata.deletion_timestamp.is_some()),
        restarts(&counted, now),
        cell::age(&pod.metadata, now),
        cell::or_none(status.pod_ip.as_deref().or(first_address)),
        cell::or_none(spec.node_name.as_deref()),
        cell::or_none(status.nominated_node_name.as_deref()),
        cell::or_none(gates.as_deref()),
    ]
}

/// The STATUS column alone.
pub fn status(pod: &Pod) -> String {
    let (spec, status) = (pod.spec.clone(), pod.status.clone());
    let is_leaving = pod.metadata.deletion_timestamp.is_some();
    summary(
        &spec.unwrap_or_default(),
        &status.unwrap_or_default(),
        is_leaving,
    )
}

fn is_serving(container: &ContainerStatus) -> bool {
    container.ready
        && container
            .state
            .as_ref()
            .is_some_and(|state| state.running.is_some())
}

fn holds(status: &PodStatus, condition: &str) -> bool {
    status
        .conditions
        .iter()
        .flatten()
        .any(|c| c.type_ == condition && c.status == "True")
}

/// Why a container is not running.
fn trouble(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    let ended = state
        .terminated
        .as_ref()
        .map(|end| match (&end.reason, end.signal) {
            (Some(reason), _) => reason.clone(),
            (None, Some(signal)) => format!("Signal:{signal}"),
            (None, None) => format!("ExitCode:{}", end.exit_code),
        });
    state
        .waiting
        .as_ref()
        .and_then(|waiting| waiting.reason.clone())
        .or(ended)
}

fn is_sidecar(spec: &PodSpec, name: &str) -> bool {
    let mut inits = spec.init_containers.iter().flatten();
    inits.any(|init| init.name == name && init.restart_policy.as_deref() == Some("Always"))
}

/// The state of the first init container that the others wait for.
fn progress(spec: &PodSpec, status: &PodStatus) -> Option<String> {
    let has_made_way = |init: &ContainerStatus| {
        let end = init
            .state
            .as_ref()
            .and_then(|state| state.terminated.as_ref());
        end.is_some_and(|end| end.exit_code == 0)
            || (is_sidecar(spec, &init.name) && init.started == Some(true))
    };
    let inits = status.init_container_statuses.as_ref()?;
    let place = inits.iter().position(|init| !has_made_way(init))?;
    let trouble = trouble(&inits[place]).filter(|reason| reason != "PodInitializing");
    Some(format!(
        "Init:{}",
        trouble.unwrap_or_else(|| format!("{place}/{}", inits.len()))
    ))
}

fn summary(spec: &PodSpec, status: &PodStatus, deleted: bool) -> String {
    if deleted && !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return "Terminating".into();
    }
    let containers = || status.container_statuses.iter().flatten();
    let conditions = || status.conditions.iter().flatten();
    let progress = progress(spec, status);
    let is_initializing = progress.is_some() && !holds(status, "Initialized");
    match containers()
        .find_map(trouble)
        .filter(|_| !is_initializing)
        .or(progress)
    {
        Some(reason) if reason == "Completed" && containers().any(is_serving) => {
            if holds(status, "Ready") {
                "Running"
            } else {
                "NotReady"
            }
            .into()
        }
        Some(reason) => reason,
        None if conditions().any(|c| c.reason.as_deref() == Some(GATED)) => GATED.into(),
        None => status
            .reason
            .clone()
            .or(status.phase.clone())
            .unwrap_or_default(),
    }
}

fn restarts(containers: &[&ContainerStatus], now: Timestamp) -> String {
    let count: i64 = containers
        .iter()
        .map(|container| i64::from(container.restart_count))
        .sum();
    let ended = |c: &&ContainerStatus| {
        Some(
            c.last_state
                .as_ref()?
                .terminated
                .as_ref()?
                .finished_at
                .as_ref()?
                .0,
        )
    };
    match containers.iter().filter_map(ended).max() {
        Some(last) if count > 0 => format!("{count} ({} ago)", cell::since(Some(last), now)),
        _ => count.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_status_column_shows_the_most_telling_thing() {
        let running = json!({"ready": true, "state": {"running": {}}});
        let crashing = json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}});
        let done = json!({"state": {"terminated": {"reason": "Completed"}}});
        for (phase, containers, deleted, shown) in [
            ("Pending", json!([]), false, "Pending"),
            (
                "Running",
                json!([running, crashing]),
                false,
                "CrashLoopBackOff",
            ),
            ("Running", json!([done, running]), false, "NotReady"),
            ("Running", json!([running]), true, "Terminating"),
            ("Succeeded", json!([done]), true, "Completed"),
            (
                "Failed",
                json!([{"state": {"terminated": {"exitCode": 3}}}]),
                false,
                "ExitCode:3",
            ),
        ] {
            let status = json!({"phase": phase, "containerStatuses": containers});
            assert_eq!(
                summary(
                    &PodSpec::default(),
                    &serde_json::from_value(status).unwrap(),
                    deleted
                ),
                shown
            );
        }
    }
}
