//! Evicts the pods that do not, or no longer, tolerate their node's `NoExecute` taints.
//!
//! A toleration's seconds are counted on the monotonic clock, from when this holder of the lease
//! first saw the pod under the taint. The taint's own `timeAdded` is not used: after an outage it
//! would count the time in which the node had nobody to report to.
//!
//! An eviction is an ordinary graceful deletion. On a dead node the pod stays `Terminating`, since
//! only its agent can say that it has stopped, but it no longer counts as a replica.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use quorumpi_api::{
    cache::Key,
    events::Note,
    pod,
    taint::{self, NO_EXECUTE},
};
use tokio::time::Instant;

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Item},
    plan::{Plan, Premise, Write},
};

const REASON: &str = "TaintManagerEviction";

#[derive(Default)]
pub struct TaintEviction {
    /// For each tainted node, when the time began to run for each of its pods, by uid.
    countdowns: HashMap<Key, HashMap<String, Instant>>,
}

impl Controller for TaintEviction {
    fn name(&self) -> &'static str {
        "taint-eviction-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            let nodes = change.states::<Pod>().filter_map(pod::node_name);
            let itself = change.is::<Node>().then(|| change.itself());
            nodes.map(Wake::global::<Node>).chain(itself).collect()
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let earlier = self.countdowns.remove(&id.key).unwrap_or_default();
        let Some(node) = seen.cluster.get::<Node>(&id.key) else {
            return Plan::default();
        };
        let taints = taint::of(node).iter();
        let taints: Vec<&Taint> = taints.filter(|taint| taint.effect == NO_EXECUTE).collect();
        if taints.is_empty() && earlier.is_empty() {
            return Plan::default();
        }

        let (mut due, mut waits, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for pod in seen.cluster.all::<Pod>().on_node(&id.key.name) {
            let item = Item::of(pod);
            if item.is_being_deleted() {
                continue;
            }
            let began = earlier.get(item.uid()).copied();
            let Some(patience) = patience(pod, &taints) else {
                notes.extend(began.map(|_| note(pod, "Cancelling deletion of")));
                continue;
            };
            let began = began.unwrap_or(seen.instant);
            let countdowns = self.countdowns.entry(id.key.clone()).or_default();
            countdowns.insert(item.uid().into(), began);
            match patience.saturating_sub(seen.instant - began) {
                Duration::ZERO => due.push(pod),
                left => waits.push(left),
            }
        }
        let evict =
            |pod: &&Pod| Write::delete(Item::of(*pod)).noting(note(pod, "Marking for deletion"));
        let plan = Plan::of(due.iter().filter_map(|pod| mark(pod, seen)))
            .then(due.iter().map(evict))
            .provided([Premise::unchanged(Item::of(node))])
            .waking_after(waits.into_iter().min());
        Plan { notes, ..plan }
    }
}

/// How long a pod may stay under these taints, or nothing if it may stay for ever.
fn patience(pod: &Pod, taints: &[&Taint]) -> Option<Duration> {
    let seconds = |taint: &&Taint| match taint::toleration(pod, taint) {
        Some(toleration) => toleration.toleration_seconds,
        None => Some(0),
    };
    let least = taints.iter().filter_map(seconds).min()?;
    Some(Duration::from_secs(least.try_into().unwrap_or(0)))
}

/// Says in the pod's status that it ends through no fault of its own.
fn mark(pod: &Pod, seen: &Observed) -> Option<Write> {
    let why = "Taint manager: deleting due to NoExecute taint";
    let marked = pod::disrupted(pod, "DeletionByTaintManager", why, seen.now)?;
    Some(Write::UpdateStatus(marked.into()))
}

fn note(pod: &Pod, action: &str) -> Note {
    Note::normal(pod, REASON, format!("{action} Pod {}", Key::of(pod)))
}
