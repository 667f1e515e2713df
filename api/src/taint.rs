//! Taints, by which a node repels pods, and tolerations, by which a pod puts up with them.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod, Taint, Toleration};

use crate::timing::Profile;

/// The effect that keeps new pods off a node.
pub const NO_SCHEDULE: &str = "NoSchedule";
/// The effect that makes a node the scheduler's last choice.
pub const PREFER_NO_SCHEDULE: &str = "PreferNoSchedule";
/// The effect that keeps new pods off a node and evicts those on it.
pub const NO_EXECUTE: &str = "NoExecute";

/// The key for a node whose agent says that it is not ready.
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
/// The key for a node whose agent has fallen silent.
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// The key for a node that is short of memory.
pub const MEMORY_PRESSURE: &str = "node.kubernetes.io/memory-pressure";
/// The key for a node that is short of disk space.
pub const DISK_PRESSURE: &str = "node.kubernetes.io/disk-pressure";
/// The key for a node that is short of process ids.
pub const PID_PRESSURE: &str = "node.kubernetes.io/pid-pressure";
/// The key for a cordoned node.
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// The key by which an administrator vouches that a node is off, and not merely unreachable.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// The taints of a node in trouble, which every pod tolerates for a while.
pub const TROUBLE: [&str; 2] = [NOT_READY, UNREACHABLE];
/// The annotation that lists those of them for which a pod's author wrote what only looks like a
/// default. Defaults follow the timing profile, and these do not.
pub const OWN_TOLERATIONS: &str = "quorumpi.io/own-tolerations";

/// The toleration of a [trouble](TROUBLE) taint that a pod gets by default.
pub fn default_toleration(key: &str, time: Duration) -> Toleration {
    Toleration {
        key: Some(key.into()),
        operator: Some("Exists".into()),
        effect: Some(NO_EXECUTE.into()),
        toleration_seconds: i64::try_from(time.as_secs()).ok(),
        value: None,
    }
}

/// The taint for which a toleration is some profile's default, if there is one.
pub fn looks_default(toleration: &Toleration) -> Option<&'static str> {
    let key = *TROUBLE
        .iter()
        .find(|key| toleration.key.as_deref() == Some(key))?;
    let mut times = Profile::ALL.iter().map(|it| it.timing().default_toleration);
    times
        .any(|time| *toleration == default_toleration(key, time))
        .then_some(key)
}

/// Whether a node has a taint with one of these effects that a pod does not tolerate.
pub fn repels(node: &Node, pod: &Pod, effects: &[&str]) -> bool {
    let mut taints = of(node)
        .iter()
        .filter(|t| effects.contains(&t.effect.as_str()));
    taints.any(|taint| toleration(pod, taint).is_none())
}

/// A taint without a value.
pub fn new(key: &str, effect: &str) -> Taint {
    Taint {
        key: key.into(),
        effect: effect.into(),
        ..Taint::default()
    }
}

/// A node's taints.
pub fn of(node: &Node) -> &[Taint] {
    let taints = node.spec.as_ref().and_then(|spec| spec.taints.as_deref());
    taints.unwrap_or_default()
}

/// Whether `kubectl cordon` has closed the node to new pods.
pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true)
}

/// The first of the pod's tolerations that covers the taint.
pub fn toleration<'a>(pod: &'a Pod, taint: &Taint) -> Option<&'a Toleration> {
    let tolerations = pod.spec.as_ref()?.tolerations.as_ref()?;
    tolerations.iter().find(|offered| covers(offered, taint))
}

/// An empty key or effect stands for every key or effect.
fn covers(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    let value_fits = match text(&toleration.operator) {
        "Exists" => true,
        "Equal" | "" => text(&toleration.value) == text(&taint.value),
        _ => false,
    };
    value_fits
        && ["", &taint.key].contains(&text(&toleration.key))
        && ["", &taint.effect].contains(&text(&toleration.effect))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_toleration_covers_a_taint_when_key_value_and_effect_all_fit() {
        let taint = from_value(json!({"key": "gpu", "value": "big", "effect": NO_EXECUTE}));
        let taint = taint.unwrap();
        for (toleration, expected) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "gpu", "operator": "Exists"}), true),
            (json!({"key": "gpu", "value": "big"}), true),
            (json!({"key": "gpu", "value": "small"}), false),
            (json!({"key": "gpu"}), false),
            (json!({"key": "disk", "operator": "Exists"}), false),
            (json!({"operator": "Exists", "effect": NO_SCHEDULE}), false),
        ] {
            let covered = covers(&from_value(toleration.clone()).unwrap(), &taint);
            assert_eq!(covered, expected, "{toleration}");
        }
    }
}
