//! Questions that the scheduler and the controllers ask of a pod.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Pod, PodAffinityTerm, PodCondition, PodSpec},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time},
};

/// The condition which says that a pod ends through no fault of its own.
pub const DISRUPTION_TARGET: &str = "DisruptionTarget";
/// The annotation in which the API server counts the changes to a DaemonSet's pod template.
pub const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

/// The node to which the pod is bound.
pub fn node_name(pod: &Pod) -> Option<&str> {
    let name = pod.spec.as_ref()?.node_name.as_deref();
    name.filter(|name| !name.is_empty())
}

/// The pod's phase.
pub fn phase(pod: &Pod) -> &str {
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    phase.unwrap_or("Pending")
}

/// Whether the pod's containers have stopped for good, so that it takes no room on its node.
pub fn has_finished(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

/// Whether the pod counts as a replica: it has not finished and is not being deleted.
pub fn is_active(pod: &Pod) -> bool {
    !has_finished(pod) && pod.metadata.deletion_timestamp.is_none()
}

/// The pod's condition of one type.
pub fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|known| known.type_ == type_)
}

/// Whether the pod is ready to serve.
pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// When the pod last turned ready, if it is ready.
pub fn ready_since(pod: &Pod) -> Option<Timestamp> {
    let ready = condition(pod, "Ready").filter(|ready| ready.status == "True")?;
    ready.last_transition_time.as_ref().map(|time| time.0)
}

/// A copy of the pod with this condition, or nothing if it says so already. The time of transition
/// moves only when the condition's status does.
pub fn with_condition(pod: &Pod, mut new: PodCondition, now: Timestamp) -> Option<Pod> {
    new.last_transition_time = Some(Time(now));
    if let Some(old) = condition(pod, &new.type_).filter(|old| old.status == new.status) {
        if (&old.reason, &old.message) == (&new.reason, &new.message) {
            return None;
        }
        new.last_transition_time = old.last_transition_time.clone();
    }
    let mut pod = pod.clone();
    let status = pod.status.get_or_insert_default();
    let conditions = status.conditions.get_or_insert_default();
    match conditions.iter_mut().find(|old| old.type_ == new.type_) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
    Some(pod)
}

/// A copy of the pod that says why it is about to be deleted, or nothing if it says so already.
pub fn disrupted(pod: &Pod, reason: &str, message: &str, now: Timestamp) -> Option<Pod> {
    let condition = PodCondition {
        type_: DISRUPTION_TARGET.into(),
        status: "True".into(),
        reason: Some(reason.into()),
        message: Some(message.into()),
        observed_generation: pod.metadata.generation,
        ..PodCondition::default()
    };
    with_condition(pod, condition, now)
}

/// The pod's priority.
pub fn priority(pod: &Pod) -> i32 {
    pod.spec.as_ref().and_then(|s| s.priority).unwrap_or(0)
}

/// One term of a pod's affinity or anti-affinity to other pods.
#[derive(Clone, Copy, Debug)]
pub struct Wish<'a> {
    /// The pods that it is about, and what counts as near them.
    pub term: &'a PodAffinityTerm,
    /// Whether it wants to be near them, rather than away from them.
    pub near: bool,
    /// How much it matters, unless it is required.
    pub weight: Option<i32>,
}

/// The terms of all four lists.
pub fn affinity_terms(spec: &PodSpec) -> impl Iterator<Item = Wish<'_>> {
    let affinity = spec.affinity.as_ref();
    let near = affinity.and_then(|a| a.pod_affinity.as_ref()).map(|near| {
        let required = &near.required_during_scheduling_ignored_during_execution;
        (
            true,
            required,
            &near.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let away = affinity
        .and_then(|a| a.pod_anti_affinity.as_ref())
        .map(|away| {
            let required = &away.required_during_scheduling_ignored_during_execution;
            (
                false,
                required,
                &away.preferred_during_scheduling_ignored_during_execution,
            )
        });
    near.into_iter()
        .chain(away)
        .flat_map(|(near, required, preferred)| {
            let required = required.iter().flatten().map(|term| (term, None));
            let preferred = preferred.iter().flatten();
            let preferred = preferred.map(|wish| (&wish.pod_affinity_term, Some(wish.weight)));
            required
                .chain(preferred)
                .map(move |(term, weight)| Wish { term, near, weight })
        })
}

/// The one owner that manages a pod, or any other object.
pub fn controller_of(meta: &ObjectMeta) -> Option<&OwnerReference> {
    let mut owners = meta.owner_references.iter().flatten();
    owners.find(|owner| owner.controller == Some(true))
}
