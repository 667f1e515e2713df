//! Removes the pods whose end no agent will ever confirm.
//!
//! Such a pod is marked as failed, and deleted without a grace period. There are two ways to say that
//! a board is off for good, and so to clear its `Terminating` pods: delete its Node, or taint that
//! as out of service.
//!
//! Left out: a limit on the number of finished pods that are kept.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::{Node, Pod};
use quorumpi_api::{
    cache::Key,
    pod,
    taint::{self, OUT_OF_SERVICE},
};
use tokio::time::Instant;

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Item},
    node_lifecycle::is_ready,
    plan::{Plan, Premise, Write},
};

/// How long pods wait for a node that has never been seen, and may be about to register.
const QUARANTINE: Duration = Duration::from_secs(40);

#[derive(Default)]
pub struct StrandedPods {
    /// For each node, the time from which its pods are removed if it is missing.
    due: HashMap<Key, Instant>,
}

impl Controller for StrandedPods {
    fn name(&self) -> &'static str {
        "pod-garbage-collector"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            let nodes = change.states::<Pod>().filter_map(pod::node_name);
            let itself = change.is::<Node>().then(|| change.itself());
            nodes.map(Wake::global::<Node>).chain(itself).collect()
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        // A pod with no grace left is held only by its finalizers.
        let pods = seen
            .cluster
            .all::<Pod>()
            .on_node(&id.key.name)
            .filter(|pod| pod.metadata.deletion_grace_period_seconds != Some(0));
        if let Some(node) = seen.cluster.get::<Node>(&id.key) {
            self.due.insert(id.key.clone(), seen.instant);
            if is_ready(node)
                || taint::of(node)
                    .iter()
                    .all(|taint| taint.key != OUT_OF_SERVICE)
            {
                return Plan::default();
            }
            let stuck = pods
                .filter(|pod| Item::of(*pod).is_being_deleted())
                .cloned();
            return remove(stuck.collect()).provided([Premise::unchanged(Item::of(node))]);
        }
        let explain = |pod: &Pod| {
            let explained = pod::disrupted(
                pod,
                "DeletionByPodGC",
                "PodGC: node no longer exists",
                seen.now,
            );
            explained.unwrap_or_else(|| pod.clone())
        };
        let stranded = Vec::from_iter(pods.map(explain));
        if stranded.is_empty() {
            self.due.remove(&id.key);
            return Plan::default();
        }
        let due = self.due.entry(id.key.clone());
        match *due.or_insert(seen.instant + QUARANTINE) - seen.instant {
            Duration::ZERO => remove(stranded).provided([Premise::Gone(id.clone(), None)]),
            left => Plan::wait(left),
        }
    }
}

fn remove(pods: Vec<Pod>) -> Plan {
    let deletions = Vec::from_iter(pods.iter().map(|pod| Write::force_delete(Item::of(pod))));
    let failures = pods
        .into_iter()
        .filter(|pod| !pod::has_finished(pod))
        .map(|mut pod| {
            pod.status.get_or_insert_default().phase = Some("Failed".into());
            Write::UpdateStatus(pod.into())
        });
    Plan::of(failures).then(deletions)
}
