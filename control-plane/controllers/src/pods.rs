//! Making, counting and deleting pods, as every controller of pods does it.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Pod, PodTemplateSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;
use quorumpi_api::{events::Note, pod};

use crate::{
    controller::Observed,
    kind::{Item, Typed},
    ownership,
    plan::{Plan, Premise, Step, Write},
};

/// How many pods one plan makes or deletes.
pub const BURST: usize = 500;
/// The characters of made-up names. Without vowels they spell no words.
pub const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
/// How much of an owner's name goes into its pods' names, which also serve as host names.
const PREFIX_BYTES: usize = 58;
/// The annotation by which a pod asks to be deleted sooner (lower) or later (higher).
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// A pod of `owner`'s, as yet without a name.
pub fn from_template(owner: &impl Typed, template: &PodTemplateSpec) -> Pod {
    let meta = template.metadata.clone().unwrap_or_default();
    Pod {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", owner.name_any())),
            namespace: owner.namespace(),
            labels: meta.labels,
            annotations: meta.annotations,
            finalizers: meta.finalizers,
            owner_references: Some(vec![ownership::reference_to(owner)]),
            ..ObjectMeta::default()
        },
        spec: template.spec.clone(),
        status: None,
    }
}

/// A name is made up here, not by the API server, so that the request can be sent twice.
pub fn make_up_name(meta: &ObjectMeta, random: &mut fastrand::Rng) -> String {
    let prefix = meta.generate_name.as_deref().unwrap_or_default();
    let mut name = prefix[..prefix.floor_char_boundary(PREFIX_BYTES)].to_owned();
    name.extend((0..5).map(|_| char::from(NAME_ALPHABET[random.usize(..NAME_ALPHABET.len())])));
    name
}

pub fn create(owner: &impl Typed, mut pod: Pod, random: &mut fastrand::Rng) -> Step {
    let name = make_up_name(&pod.metadata, random);
    let created = Note::normal(owner, "SuccessfulCreate", format!("Created pod: {name}"));
    pod.metadata.name = Some(name);
    let step = Write::Create(pod.into()).noting(created);
    step.or_noting(Note::warning(owner, "FailedCreate", "Error creating: "))
}

pub fn delete(owner: &impl Typed, pod: &Pod) -> Step {
    let message = format!("Deleted pod: {}", pod.name_any());
    Write::delete(Item::of(pod))
        .noting(Note::normal(owner, "SuccessfulDelete", message))
        .or_noting(Note::warning(owner, "FailedDelete", "Error deleting: "))
}

/// Takes steps in batches of 1, 2, 4, …, so that a template that the API refuses costs one request,
/// not hundreds. They are taken only if the owner is still as it was seen.
pub fn slow_start(owner: &impl Typed, steps: impl IntoIterator<Item = Step>) -> Plan {
    let (mut steps, mut plan) = (steps.into_iter().take(BURST), Plan::default());
    for doubling in 0..=BURST.ilog2() {
        plan = plan.then(steps.by_ref().take(1 << doubling));
    }
    let premise = (!plan.batches.is_empty()).then(|| Premise::unchanged(Item::of(owner)));
    plan.provided(premise)
}

/// A pod is *available* once it has been ready for `minReadySeconds`.
pub struct Availability<'a> {
    min_ready: Duration,
    seen: &'a Observed<'a>,
}

impl<'a> Availability<'a> {
    pub fn new(min_ready_seconds: Option<i32>, seen: &'a Observed) -> Self {
        let min_ready = seconds(min_ready_seconds.unwrap_or(0));
        Self { min_ready, seen }
    }

    pub fn has(&self, pod: &Pod) -> bool {
        pod::is_ready(pod) && self.probation(pod).is_none()
    }

    /// How long it is until the next of these pods turns available.
    pub fn next(&self, pods: &[&Pod]) -> Option<Duration> {
        pods.iter().filter_map(|pod| self.probation(pod)).min()
    }

    fn probation(&self, pod: &Pod) -> Option<Duration> {
        let since = pod::ready_since(pod).filter(|_| !self.min_ready.is_zero())?;
        self.seen.remaining(since, self.min_ready)
    }
}

/// A field that counts seconds.
pub fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().try_into().unwrap_or(0))
}

/// How many pods pass a test.
pub fn count(pods: &[&Pod], test: impl Fn(&Pod) -> bool) -> i32 {
    let count = pods.iter().filter(|pod| test(pod)).count();
    count.try_into().unwrap_or(i32::MAX)
}

/// A count as a status shows it, which is not at all if it is zero.
pub fn shown(count: i32) -> Option<i32> {
    (count > 0).then_some(count)
}

/// Orders pods from the first to be deleted to the last, given how many of its kin share a pod's
/// node. Each line breaks the ties of those above.
pub fn worth(pod: &Pod, crowding: usize, now: Timestamp) -> impl Ord + use<> {
    let cost = pod.annotations().get(DELETION_COST);
    let containers = pod.status.iter().flat_map(|s| &s.container_statuses);
    // Ages within a factor of two are as good as equal. Otherwise the pods that were made after a
    // node came back would always be the first to go, and leave it empty again.
    let age = |since: Timestamp| now.duration_since(since).as_nanos().max(1).ilog2();
    (
        pod::node_name(pod).is_some(),
        ["Pending", "Unknown", "Running"]
            .iter()
            .position(|phase| *phase == pod::phase(pod)),
        pod::is_ready(pod),
        cost.and_then(|cost| cost.parse::<i32>().ok()).unwrap_or(0),
        Reverse(crowding),
        pod::ready_since(pod).map(age),
        Reverse(containers.flatten().map(|c| c.restart_count).max()),
        pod.creation_timestamp().map(|time| age(time.0)),
        pod.uid(),
    )
}
