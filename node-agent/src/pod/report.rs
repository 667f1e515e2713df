//! Copies a pod's status to the API, and lets a deleted pod go once its containers have stopped.
//!
//! The reporter compares what the machine knows with what the API shows, whenever either changes,
//! and writes only a difference. So it catches up by itself after an outage, and it puts back a
//! Ready condition that the node controller took away while the node was silent.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{HostIP, Pod, PodCondition, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Assignment, machine::has_ended};
use crate::{Agent, heartbeat::explain};

/// How long one report may take.
const DEADLINE: Duration = Duration::from_secs(5);
/// The pause after one that failed.
const RETRY: Duration = Duration::from_millis(250);

/// Reports each status in `known`, until the pod is gone.
pub async fn report(
    agent: Arc<Agent>,
    mut assignment: watch::Receiver<Assignment>,
    mut known: watch::Receiver<Option<Arc<PodStatus>>>,
) {
    let mut shown: Option<Arc<Pod>> = None;
    let mut written = None;
    let mut complaint = None;
    assignment.mark_changed();
    loop {
        tokio::select! {
            biased;
            changed = assignment.changed() => {
                let pod = match assignment.borrow_and_update().clone() {
                    _ if changed.is_err() => return,
                    Assignment::Unheard => continue,
                    Assignment::Bound(pod) => pod,
                    Assignment::Gone => return,
                };
                let is_echo = written.is_some() && pod.metadata.resource_version == written;
                shown = Some(pod);
                if is_echo && complaint.is_none() {
                    continue;
                }
            }
            Ok(()) = known.changed() => {}
            () = sleep(RETRY), if complaint.is_some() => {}
        }
        agent.heartbeat.answered().await;
        let status = known.borrow_and_update().clone();
        let (Some(pod), Some(status)) = (&mut shown, status) else {
            continue;
        };
        let problem = match timeout(DEADLINE, write(&agent, pod, &status)).await {
            Ok(Ok(())) => {
                written = pod.resource_version();
                None
            }
            // The pod has changed or gone, and the watch is about to say how.
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
                written = None;
                None
            }
            Ok(Err(error)) => Some(explain(&error)),
            Err(_) => Some(format!("no answer in {DEADLINE:?}")),
        };
        if let (Some(problem), None) = (&problem, &complaint) {
            tracing::warn!(
                "cannot report on the pod {}, and will keep trying: {problem}",
                pod.name_any()
            );
        }
        complaint = problem;
    }
}

async fn write(agent: &Agent, pod: &mut Arc<Pod>, known: &PodStatus) -> kube::Result<()> {
    let api = Api::<Pod>::namespaced(agent.client.clone(), &pod.namespace().unwrap_or_default());
    let status = Some(merge(pod, known, agent.config.address, agent.clock.now()));
    if status != pod.status {
        let update = Pod {
            status,
            ..Pod::clone(pod)
        };
        *pod = Arc::new(
            api.replace_status(&pod.name_any(), &PostParams::default(), &update)
                .await?,
        );
    }
    // With no grace left, only finalizers keep the pod, and they are not the agent's to remove.
    if has_ended(known) && pod.metadata.deletion_grace_period_seconds > Some(0) {
        let this_pod = Preconditions {
            uid: pod.uid(),
            resource_version: None,
        };
        let at_once = DeleteParams::default()
            .grace_period(0)
            .preconditions(this_pod);
        api.delete(&pod.name_any(), &at_once).await?;
    }
    Ok(())
}

/// The pod's status with what the agent knows laid over it. Other writers' parts stay.
pub fn merge(pod: &Pod, known: &PodStatus, node: Ipv4Addr, now: Timestamp) -> PodStatus {
    let (shown, known) = (pod.status.clone().unwrap_or_default(), known.clone());
    let mut merged = shown.conditions.clone().unwrap_or_default();
    for mut new in conditions(pod, &known, &merged) {
        new.last_transition_time = Some(Time(now));
        match merged.iter_mut().find(|old| old.type_ == new.type_) {
            Some(old) if old.status == new.status => {
                *old = PodCondition {
                    last_transition_time: old.last_transition_time.take(),
                    ..new
                };
            }
            Some(old) => *old = new,
            None => merged.push(new),
        }
    }
    PodStatus {
        phase: if has_ended(&shown) {
            shown.phase.clone()
        } else {
            known.phase
        },
        conditions: Some(merged),
        container_statuses: known.container_statuses,
        init_container_statuses: known.init_container_statuses,
        reason: known.reason.or(shown.reason.clone()),
        message: known.message.or(shown.message.clone()),
        host_ip: Some(node.to_string()),
        host_ips: Some(vec![HostIP {
            ip: node.to_string(),
        }]),
        observed_generation: known.observed_generation,
        pod_ip: known.pod_ip,
        pod_ips: known.pod_ips,
        start_time: known.start_time,
        ..shown
    }
}

/// The conditions that the agent owns, without their times.
fn conditions(pod: &Pod, known: &PodStatus, shown: &[PodCondition]) -> [PodCondition; 5] {
    let condition = |type_: &str, unmet: Option<(&str, String)>| PodCondition {
        type_: type_.into(),
        status: if unmet.is_some() { "False" } else { "True" }.into(),
        observed_generation: known.observed_generation,
        reason: unmet
            .as_ref()
            .map(|(reason, _)| (*reason).into())
            .filter(|r: &String| !r.is_empty()),
        message: unmet
            .map(|(_, message)| message)
            .filter(|message| !message.is_empty()),
        ..PodCondition::default()
    };
    let lists = [&known.init_container_statuses, &known.container_statuses];
    let unready = lists
        .into_iter()
        .flatten()
        .flatten()
        .filter(|container| !container.ready);
    let unready: Vec<_> = unready.map(|container| container.name.as_str()).collect();
    let containers = match known.phase.as_deref() {
        Some("Succeeded") => Some(("PodCompleted", String::new())),
        Some("Failed") => Some(("PodFailed", String::new())),
        _ if unready.is_empty() => None,
        _ => {
            let message = format!("containers with unready status: [{}]", unready.join(" "));
            Some(("ContainersNotReady", message))
        }
    };
    let mut gates = pod
        .spec
        .iter()
        .flat_map(|spec| spec.readiness_gates.iter().flatten());
    let is_open = |gate: &str| shown.iter().any(|c| c.type_ == gate && c.status == "True");
    let gate = gates
        .find(|gate| !is_open(&gate.condition_type))
        .map(|gate| {
            (
                "ReadinessGatesNotReady",
                format!("the condition {:?} is not True", gate.condition_type),
            )
        });
    let no_network = known.pod_ip.is_none() || has_ended(known);
    [
        condition(
            "PodReadyToStartContainers",
            no_network.then(|| ("", String::new())),
        ),
        known
            .conditions
            .iter()
            .flatten()
            .next()
            .cloned()
            .unwrap_or_else(|| condition("Initialized", None)),
        condition("Ready", containers.clone().or(gate)),
        condition("ContainersReady", containers),
        condition("PodScheduled", None),
    ]
}
