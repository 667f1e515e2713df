//! A Deployment's ReplicaSets as its revisions: their names, numbers and annotations.
//!
//! The `pod-template-hash` label keeps the sets' selectors apart.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::apps::v1::{ReplicaSet, ReplicaSetSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;

use super::Rollout;
use crate::{
    ownership,
    template::{self, HASH_LABEL},
};

/// A set's place in the history. The Deployment carries its new set's.
pub const REVISION: &str = "deployment.kubernetes.io/revision";
/// The revisions that a set had before it was rolled back to.
const HISTORY: &str = "deployment.kubernetes.io/revision-history";
/// The Deployment's `replicas` when the set was last sized.
pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
/// The same plus the surge.
pub const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
/// The Deployment's annotations that are not handed on to its new set.
const NOT_INHERITED: [&str; 5] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    REVISION,
    HISTORY,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
];
/// How many former revisions a set remembers.
const HISTORY_LENGTH: usize = 100;

/// The number in one of a set's annotations.
pub fn annotated<N: std::str::FromStr>(set: &ReplicaSet, annotation: &str) -> Option<N> {
    set.annotations().get(annotation)?.parse().ok()
}

/// A set's revision.
pub fn number(set: &ReplicaSet) -> i64 {
    annotated(set, REVISION).unwrap_or(0)
}

impl Rollout<'_> {
    /// The revision that follows those of all the old sets.
    pub(super) fn next_revision(&self) -> i64 {
        let last = self.old.iter().map(|set| number(set)).max();
        last.unwrap_or(0).saturating_add(1)
    }

    /// A set for the Deployment's template.
    pub(super) fn new_set(&self, size: i32) -> ReplicaSet {
        let status = self.deployment.status.as_ref();
        let collisions = status.and_then(|status| status.collision_count);
        let hash = template::hash(&self.spec.template, collisions.unwrap_or(0));
        let label = |labels: &mut Option<BTreeMap<String, String>>| {
            let labels = labels.get_or_insert_default();
            labels.insert(HASH_LABEL.into(), hash.clone());
            labels.clone()
        };
        let (mut template, mut selector) = (self.spec.template.clone(), self.spec.selector.clone());
        label(&mut selector.match_labels);
        let set = ReplicaSet {
            metadata: ObjectMeta {
                name: Some(template::name(&self.deployment.name_any(), &hash)),
                namespace: self.deployment.namespace(),
                labels: Some(label(&mut template.metadata.get_or_insert_default().labels)),
                owner_references: Some(vec![ownership::reference_to(self.deployment)]),
                ..ObjectMeta::default()
            },
            spec: Some(ReplicaSetSpec {
                selector,
                template: Some(template),
                ..ReplicaSetSpec::default()
            }),
            status: None,
        };
        self.sized(self.refresh(&set).unwrap_or(set), size)
    }

    /// The new set with the highest revision, and with the Deployment's annotations and
    /// `minReadySeconds`; or nothing if it has them already.
    pub(super) fn refresh(&self, new: &ReplicaSet) -> Option<ReplicaSet> {
        let mut set = new.clone();
        let min_ready = self.spec.min_ready_seconds.filter(|seconds| *seconds != 0);
        let spec = set.spec.get_or_insert_default();
        if spec.min_ready_seconds.unwrap_or(0) != min_ready.unwrap_or(0) {
            spec.min_ready_seconds = min_ready;
        }
        let annotations = set.annotations_mut();
        for (key, value) in self.deployment.annotations() {
            if !NOT_INHERITED.contains(&key.as_str()) {
                annotations.insert(key.clone(), value.clone());
            }
        }
        let revision = self.next_revision();
        if number(new) < revision
            && let Some(former) = annotations.insert(REVISION.into(), revision.to_string())
        {
            let earlier = annotations.get(HISTORY).into_iter();
            let mut history: Vec<&str> = earlier.flat_map(|list| list.split(',')).collect();
            history.push(&former);
            let kept = history[history.len().saturating_sub(HISTORY_LENGTH)..].join(",");
            annotations.insert(HISTORY.into(), kept);
        }
        (set != *new).then_some(set)
    }

    /// A set with this many replicas, and a record of the Deployment's size at the time.
    pub(super) fn sized(&self, mut set: ReplicaSet, size: i32) -> ReplicaSet {
        set.spec.get_or_insert_default().replicas = Some(size);
        set.annotations_mut().extend([
            (DESIRED_REPLICAS.into(), self.wanted().to_string()),
            (MAX_REPLICAS.into(), self.most_pods().to_string()),
        ]);
        set
    }
}
