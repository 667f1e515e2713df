//! Works out how many of its pods a PodDisruptionBudget can spare. The API server spends that
//! allowance when it evicts one.
//!
//! A budget holds back only those who ask, such as `kubectl drain`. It does not stop a plain
//! deletion, a rollout, or a pulled plug.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::{
        core::v1::Pod,
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec, PodDisruptionBudgetStatus},
    },
    apimachinery::pkg::{
        apis::meta::v1::{Condition, Time},
        util::intstr::IntOrString,
    },
};
use kube::ResourceExt;
use quorumpi_api::{cache::Key, events::Note, pod, quantity::portion, selector::selects};

use crate::{
    cluster::Cluster,
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Item, Kind},
    plan::{Plan, Step, Write},
    pods,
    scale::{self, Scale},
};

/// How long a pod whose eviction was allowed may stay undeleted before it counts again.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(120);
/// The same for a pod that is no older than the eviction, and is most likely a successor by name.
const NAMESAKE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Budgets;

impl Controller for Budgets {
    fn name(&self) -> &'static str {
        "controllermanager"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            if change.is::<Pod>() || scale::KINDS.contains(&change.kind) {
                return vec![Wake::Every(
                    Kind::of::<PodDisruptionBudget>(),
                    change.key().namespace,
                )];
            }
            Vec::from_iter(change.is::<PodDisruptionBudget>().then(|| change.itself()))
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let Some(budget) = seen.cluster.get::<PodDisruptionBudget>(&id.key) else {
            return Plan::default();
        };
        let (spec, before) = (
            budget.spec.clone().unwrap_or_default(),
            budget.status.clone().unwrap_or_default(),
        );
        let nearby = seen.cluster.all::<Pod>().in_namespace(&id.key.namespace);
        let pods =
            Vec::from_iter(nearby.filter(|pod| selects(spec.selector.as_ref(), pod.labels())));
        let (leaving, wait) = still_leaving(&before, &pods, seen);
        let is_healthy = |pod: &Pod| {
            pod::is_active(pod) && pod::is_ready(pod) && !leaving.contains_key(&pod.name_any())
        };
        let (healthy, sizes) = (
            pods::count(&pods, is_healthy),
            sizes(&spec, &pods, seen.cluster),
        );
        let (expected, desired) = sizes.clone().unwrap_or_default();
        let allowed = if expected > 0 {
            (healthy - desired).max(0)
        } else {
            0
        };
        let status = PodDisruptionBudgetStatus {
            conditions: Some(vec![condition(budget, allowed, sizes.as_ref().err(), seen)]),
            current_healthy: healthy,
            desired_healthy: desired,
            disrupted_pods: (!leaving.is_empty()).then_some(leaving),
            disruptions_allowed: allowed,
            expected_pods: expected,
            observed_generation: budget.metadata.generation,
        };
        let saved = match sizes {
            Err(why) => Some(Note::warning(
                budget,
                "CalculateExpectedPodCountFailed",
                why,
            )),
            Ok(_) if pods.is_empty() => {
                Some(Note::normal(budget, "NoPods", "No matching pods found"))
            }
            Ok((0, _))
                if pods
                    .iter()
                    .any(|pod| pod::controller_of(&pod.metadata).is_none()) =>
            {
                let why = "its pods have no controller, so minAvailable must be a number";
                Some(Note::warning(budget, "UnmanagedPods", why))
            }
            Ok(_) => None,
        };
        let report = (status != before).then(|| {
            let write = Write::UpdateStatus(
                PodDisruptionBudget {
                    status: Some(status),
                    ..budget.clone()
                }
                .into(),
            );
            Step {
                saved,
                ..write.into()
            }
        });
        Plan::of(report).waking_after(wait)
    }
}

/// The pods whose eviction has been allowed but does not show yet, and when the first times out.
fn still_leaving(
    status: &PodDisruptionBudgetStatus,
    pods: &[&Pod],
    seen: &Observed,
) -> (BTreeMap<String, Time>, Option<Duration>) {
    let (mut leaving, mut waits) = (
        status.disrupted_pods.clone().unwrap_or_default(),
        Vec::new(),
    );
    leaving.retain(|name, since| {
        let pod = pods
            .iter()
            .find(|pod| pod.name_any() == *name && pod::is_active(pod));
        let timeout = pod.map(
            |pod| match pod.creation_timestamp().as_ref() < Some(since) {
                true => EVICTION_TIMEOUT,
                false => NAMESAKE_TIMEOUT,
            },
        );
        let left = timeout.and_then(|timeout| seen.remaining(since.0, timeout));
        waits.extend(left);
        left.is_some()
    });
    (leaving, waits.into_iter().min())
}

/// How many pods there should be, and how many of those must stay healthy.
fn sizes(
    spec: &PodDisruptionBudgetSpec,
    pods: &[&Pod],
    cluster: &Cluster,
) -> Result<(i32, i32), String> {
    Ok(match (&spec.max_unavailable, &spec.min_available) {
        (Some(most), _) => {
            let all = replicas_asked_for(pods, cluster)?;
            (all, (all - portion(most, all, true)).max(0))
        }
        (None, Some(IntOrString::Int(least))) => (pods::count(pods, |_| true), *least),
        (None, Some(share)) => {
            let all = replicas_asked_for(pods, cluster)?;
            (all, portion(share, all, true))
        }
        (None, None) => (0, 0),
    })
}

/// The sum of the `replicas` of these pods' controllers. A Deployment speaks for its ReplicaSets.
fn replicas_asked_for(pods: &[&Pod], cluster: &Cluster) -> Result<i32, String> {
    let above = |item: Item| {
        let owner = pod::controller_of(item.meta)?;
        Some(Scale::find(
            cluster,
            &owner.kind,
            &Key::new(item.namespace(), &owner.name),
        ))
    };
    let mut sizes = BTreeMap::new();
    for scale in pods.iter().filter_map(|pod| above(Item::of(*pod))) {
        let scale = scale?;
        let top = above(scale.item).and_then(Result::ok).unwrap_or(scale);
        sizes.insert(top.item.uid(), top.replicas);
    }
    Ok(sizes.into_values().fold(0, i32::saturating_add))
}

fn condition(
    budget: &PodDisruptionBudget,
    allowed: i32,
    failure: Option<&String>,
    seen: &Observed,
) -> Condition {
    let (status, reason) = match (failure, allowed) {
        (Some(_), _) => ("False", "SyncFailed"),
        (None, 0) => ("False", "InsufficientPods"),
        (None, _) => ("True", "SufficientPods"),
    };
    let mut before = budget
        .status
        .iter()
        .flat_map(|status| &status.conditions)
        .flatten();
    let since = before
        .find(|known| known.status == status)
        .map(|known| known.last_transition_time.clone());
    Condition {
        type_: "DisruptionAllowed".into(),
        status: status.into(),
        reason: reason.into(),
        message: failure.cloned().unwrap_or_default(),
        observed_generation: budget.metadata.generation,
        last_transition_time: since.unwrap_or(Time(seen.now)),
    }
}
