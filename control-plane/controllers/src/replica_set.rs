//! Keeps as many pods as a ReplicaSet, or a ReplicationController, asks for.
//!
//! It counts the set's active pods, and makes or deletes the difference. A pod that is being
//! deleted does not count, so one evicted from a dead node is replaced at once. It never looks
//! inside a pod, so a changed template touches only those that are made afterwards.

use std::{borrow::Cow, collections::HashMap, marker::PhantomData};

use k8s_openapi::{
    api::{
        apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetSpec, ReplicaSetStatus},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use quorumpi_api::pod;

use crate::{
    controller::{Controller, Observed, Trigger},
    kind::{Id, Item, Typed},
    namespace, ownership,
    plan::{Object, Plan, Premise, Write},
    pods::{self, Availability, BURST},
};

/// The condition that says why pods could not be made or deleted.
pub const REPLICA_FAILURE: &str = "ReplicaFailure";

/// A kind that can be seen as a ReplicaSet.
pub trait Replicated: Typed + Into<Object> {
    const CONTROLLER: &str;

    fn view(&self) -> Option<(Cow<'_, ReplicaSetSpec>, ReplicaSetStatus)>;

    fn with_status(self, status: ReplicaSetStatus) -> Self;
}

impl Replicated for ReplicaSet {
    const CONTROLLER: &str = "replicaset-controller";

    fn view(&self) -> Option<(Cow<'_, ReplicaSetSpec>, ReplicaSetStatus)> {
        Some((
            Cow::Borrowed(self.spec.as_ref()?),
            self.status.clone().unwrap_or_default(),
        ))
    }

    fn with_status(self, status: ReplicaSetStatus) -> Self {
        Self {
            status: Some(status),
            ..self
        }
    }
}

#[derive(Default)]
pub struct Replicas<K>(PhantomData<K>);

impl<K: Replicated> Controller for Replicas<K> {
    fn name(&self) -> &'static str {
        K::CONTROLLER
    }

    fn trigger(&self) -> Trigger {
        ownership::wake_for::<K, Pod>
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let set = seen.cluster.get::<K>(&id.key);
        let Some((set, (spec, before))) = set.zip(set.and_then(K::view)) else {
            return Plan::default();
        };
        let pods = ownership::within_reach(Item::of(set), seen.cluster);
        let active = pods.filter(|pod| pod::is_active(pod));
        let pods = match ownership::claim(set, &spec.selector, active) {
            Ok(pods) => pods,
            Err(first) => return first,
        };

        let wanted = usize::try_from(spec.replicas.unwrap_or(1)).unwrap_or(0);
        let (plan, failure) = match wanted.abs_diff(pods.len()).min(BURST) {
            count if count == 0 || namespace::is_leaving(Item::of(set), seen.cluster) => {
                (Plan::default(), None)
            }
            count if wanted > pods.len() => {
                (grow(set, &spec, count, seen.seed), Some("FailedCreate"))
            }
            count => (shrink(set, &pods, count, seen), Some("FailedDelete")),
        };
        let available = Availability::new(spec.min_ready_seconds, seen);
        let status = ReplicaSetStatus {
            observed_generation: set.meta().generation,
            conditions: conditions(&before, failure.zip(seen.refusal), seen),
            ..counts(&spec, &pods, &available)
        };
        let report =
            (status != before).then(|| Write::UpdateStatus(set.clone().with_status(status).into()));
        plan.alongside(report).waking_after(available.next(&pods))
    }
}

/// How many pods a set asks for.
pub fn replicas(set: &ReplicaSet) -> i32 {
    set.spec.as_ref().and_then(|s| s.replicas).unwrap_or(1)
}

fn grow(set: &impl Typed, spec: &ReplicaSetSpec, count: usize, seed: u64) -> Plan {
    let mut random = fastrand::Rng::with_seed(seed);
    let pod = pods::from_template(set, &spec.template.clone().unwrap_or_default());
    pods::slow_start(
        set,
        (0..count).map(|_| pods::create(set, pod.clone(), &mut random)),
    )
}

/// Deletes the pods that will be missed least.
fn shrink(set: &impl Typed, pods: &[&Pod], count: usize, seen: &Observed) -> Plan {
    let (crowding, mut pods) = (crowding(Item::of(set), seen), pods.to_vec());
    let around = |pod| crowding.get(&pod::node_name(pod)).copied().unwrap_or(0);
    pods.sort_by_cached_key(|pod| pods::worth(pod, around(pod), seen.now));
    let steps = pods.iter().take(count).map(|pod| pods::delete(set, pod));
    Plan::of(steps).provided([Premise::unchanged(Item::of(set))])
}

/// How many active pods each node has of the Deployment that a set is part of.
fn crowding<'a>(set: Item, seen: &Observed<'a>) -> HashMap<Option<&'a str>, usize> {
    let parent = pod::controller_of(set.meta);
    let sets = seen
        .cluster
        .all::<ReplicaSet>()
        .in_namespace(set.namespace());
    let related =
        sets.filter(|other| parent.is_some() && pod::controller_of(&other.metadata) == parent);
    let (all, mut crowding) = (seen.cluster.all::<Pod>(), HashMap::new());
    let pods = related.flat_map(|it| all.controlled_by(set.namespace(), Some(Item::of(it).uid())));
    for pod in pods.filter(|pod| pod::is_active(pod)) {
        *crowding.entry(pod::node_name(pod)).or_default() += 1;
    }
    crowding
}

fn counts(spec: &ReplicaSetSpec, pods: &[&Pod], available: &Availability) -> ReplicaSetStatus {
    let labels = spec
        .template
        .as_ref()
        .and_then(|t| t.metadata.as_ref()?.labels.as_ref());
    let fully_labelled = |pod: &Pod| {
        let mut wanted = labels.into_iter().flatten();
        wanted.all(|(key, value)| pod.labels().get(key) == Some(value))
    };
    ReplicaSetStatus {
        replicas: pods::count(pods, |_| true),
        fully_labeled_replicas: pods::shown(pods::count(pods, fully_labelled)),
        ready_replicas: pods::shown(pods::count(pods, pod::is_ready)),
        available_replicas: pods::shown(pods::count(pods, |pod| available.has(pod))),
        ..ReplicaSetStatus::default()
    }
}

fn conditions(
    before: &ReplicaSetStatus,
    failure: Option<(&str, &str)>,
    seen: &Observed,
) -> Option<Vec<ReplicaSetCondition>> {
    let mut conditions = before.conditions.clone().unwrap_or_default();
    match failure {
        None => conditions.retain(|known| known.type_ != REPLICA_FAILURE),
        // Each refusal names another pod. Writing each would wake this controller without end.
        Some(_)
            if conditions
                .iter()
                .any(|known| known.type_ == REPLICA_FAILURE) => {}
        Some((reason, message)) => conditions.push(ReplicaSetCondition {
            type_: REPLICA_FAILURE.into(),
            status: "True".into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_transition_time: Some(Time(seen.now)),
        }),
    }
    (!conditions.is_empty()).then_some(conditions)
}
