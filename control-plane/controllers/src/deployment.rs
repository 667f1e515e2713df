//! Moves a Deployment's pods to its newest template.
//!
//! A Deployment never touches a pod. It keeps one ReplicaSet for each template that it has had, and
//! turns their `replicas` up and down: the *new* set, whose template is the Deployment's own, goes
//! up, and the *old* ones go down. The old sets stay, empty, as the history that
//! `kubectl rollout undo` goes back to. An undo is no special case: it puts an old template back
//! into the Deployment, which makes that template's set the new one.
//!
//! Each look takes one small step, and the change that the step causes brings the next look.
//! [`revision`] makes and numbers the sets, [`strategy`] sizes them, and [`status`] reports.

mod revision;
mod status;
mod strategy;

use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentSpec, ReplicaSet},
    core::v1::Pod,
};
use kube::ResourceExt;
use quorumpi_api::{cache::Key, events::Note, pod};

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Item, Kind},
    namespace, ownership,
    plan::{Plan, Premise, Step, Write},
    replica_set::replicas,
    template,
};
use status::Milestone;

/// How many old sets are kept, unless the Deployment says otherwise.
const DEFAULT_HISTORY: i32 = 10;

pub struct Deployments;

impl Controller for Deployments {
    fn name(&self) -> &'static str {
        "deployment-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            if !change.is::<Pod>() {
                return ownership::wake_for::<Deployment, ReplicaSet>(change);
            }
            // A Recreate rollout waits for the last old pod to stop, which no set's status shows.
            let stopped = change.after.is_none() || change.states().any(pod::has_finished);
            let pods = change.items().filter(|_| stopped);
            pods.filter_map(|pod| pod.controller(Kind::of::<ReplicaSet>()))
                .map(|set| Wake::ControllerOf(set, Kind::of::<Deployment>()))
                .collect()
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let Some(deployment) = seen.cluster.get::<Deployment>(&id.key) else {
            return Plan::default();
        };
        let Some(spec) = &deployment.spec else {
            return Plan::default();
        };
        let sets = seen.cluster.all::<ReplicaSet>();
        let sets = sets.in_namespace(&id.key.namespace);
        match ownership::claim(deployment, &spec.selector, sets) {
            Ok(sets) => ownership::if_claimable(
                deployment,
                &spec.selector,
                Rollout::new(deployment, spec, sets).plan(seen),
            ),
            Err(first) => first,
        }
    }
}

/// A Deployment and its ReplicaSets.
struct Rollout<'a> {
    deployment: &'a Deployment,
    spec: &'a DeploymentSpec,
    /// The set that has the Deployment's template.
    new: Option<&'a ReplicaSet>,
    /// The others, oldest first.
    old: Vec<&'a ReplicaSet>,
}

/// A set, and how many pods it should have.
type Resize<'a> = (&'a ReplicaSet, i32);

impl<'a> Rollout<'a> {
    fn new(
        deployment: &'a Deployment,
        spec: &'a DeploymentSpec,
        mut sets: Vec<&'a ReplicaSet>,
    ) -> Self {
        sets.sort_by_key(|set| (set.creation_timestamp(), revision::number(set)));
        let essence = template::essence(&spec.template);
        let new = sets.iter().position(|set| {
            let template = set.spec.as_ref().and_then(|spec| spec.template.as_ref());
            template.is_some_and(|template| template::essence(template) == essence)
        });
        Self {
            deployment,
            spec,
            new: new.map(|index| sets.remove(index)),
            old: sets,
        }
    }

    fn sets(&self) -> impl Iterator<Item = &'a ReplicaSet> {
        self.old.iter().copied().chain(self.new)
    }

    fn wanted(&self) -> i32 {
        self.spec.replicas.unwrap_or(1)
    }

    fn is_paused(&self) -> bool {
        self.spec.paused == Some(true)
    }

    fn plan(&self, seen: &Observed) -> Plan {
        let (plan, milestone) = match namespace::is_leaving(Item::of(self.deployment), seen.cluster)
        {
            true => (Plan::default(), None),
            false => self.next_step(seen),
        };
        if let (Some(Milestone::Created(name)), Some(why)) = (&milestone, seen.refusal) {
            return plan.alongside(self.report_refusal(name, why, seen));
        }
        let (updated, deadline) = self.report(milestone, seen);
        let report = (updated != *self.deployment).then(|| Write::UpdateStatus(updated.into()));
        plan.then(report).waking_after(deadline)
    }

    fn next_step(&self, seen: &Observed) -> (Plan, Option<Milestone>) {
        if let Some(renumbered) = self.new.and_then(|new| self.refresh(new)) {
            return (Plan::of([Write::Update(renumbered.into())]), None);
        }
        let resizes = if self.is_paused() || self.was_scaled() {
            self.follow_scale()
        } else if self.recreates() && self.old_pods_remain(seen) {
            let running = self.old.iter().filter(|set| replicas(set) > 0);
            running.map(|set| (*set, 0)).collect()
        } else if let Some(new) = self.new {
            self.roll(new)
        } else {
            return self.begin(seen);
        };
        let steps: Vec<Step> = resizes.into_iter().filter_map(|r| self.resize(r)).collect();
        if steps.is_empty() && (self.is_paused() || self.is_complete()) {
            return (Plan::of(self.trim_history()), None);
        }
        (Plan::of(steps), None)
    }

    /// Makes the set for a template that the Deployment has not had before.
    fn begin(&self, seen: &Observed) -> (Plan, Option<Milestone>) {
        let size = self.room_for_new(0);
        let set = self.new_set(size);
        let name = set.name_any();
        if seen.cluster.get::<ReplicaSet>(&Key::of(&set)).is_some() {
            return (Plan::default(), Some(Milestone::Collision));
        }
        let failed = status::refusal(&name, "");
        let step = Step {
            write: Write::Create(set.into()),
            saved: self.scaling_note(&name, 0, size),
            refused: Some(Note::warning(self.deployment, status::REFUSED, failed)),
        };
        let plan = Plan::of([step]).provided([Premise::unchanged(Item::of(self.deployment))]);
        (plan, Some(Milestone::Created(name)))
    }

    /// Whether any old pod may still be running, even one that is being deleted.
    fn old_pods_remain(&self, seen: &Observed) -> bool {
        let old_uids: Vec<&str> = self.old.iter().map(|set| Item::of(*set).uid()).collect();
        let is_old = |pod: &Pod| {
            let owner = pod::controller_of(&pod.metadata);
            owner.is_some_and(|owner| old_uids.contains(&owner.uid.as_str()))
        };
        let pods = seen.cluster.all::<Pod>();
        let mut pods = pods.in_namespace(Item::of(self.deployment).namespace());
        !self.old.iter().all(|set| is_drained(set))
            || pods.any(|pod| is_old(pod) && !pod::has_finished(pod))
    }

    fn resize(&self, (set, size): Resize) -> Option<Step> {
        let resized = self.sized(set.clone(), size);
        (resized != *set).then(|| Step {
            write: Write::Update(resized.into()),
            saved: self.scaling_note(&set.name_any(), replicas(set), size),
            refused: None,
        })
    }

    fn scaling_note(&self, set: &str, from: i32, to: i32) -> Option<Note> {
        let direction = if to > from { "up" } else { "down" };
        let message = format!("Scaled {direction} replica set {set} from {from} to {to}");
        (from != to).then(|| Note::normal(self.deployment, "ScalingReplicaSet", message))
    }

    /// Deletes the empty sets of the lowest revisions, beyond `revisionHistoryLimit`.
    fn trim_history(&self) -> Vec<Write> {
        let limit = self.spec.revision_history_limit.unwrap_or(DEFAULT_HISTORY);
        let mut history = self.old.clone();
        history.retain(|set| !Item::of(*set).is_being_deleted());
        history.sort_by_key(|set| revision::number(set));
        history.truncate(history.len().saturating_sub(limit.try_into().unwrap_or(0)));
        let drained = history.into_iter().filter(|set| is_drained(set));
        drained.map(|set| Write::delete(Item::of(set))).collect()
    }
}

/// Whether a set wants no pods, and its controller has seen that and counts none.
fn is_drained(set: &ReplicaSet) -> bool {
    replicas(set) == 0
        && set.status.as_ref().is_some_and(|status| {
            status.replicas == 0 && status.observed_generation >= set.metadata.generation
        })
}

/// How many of a set's pods have been ready for `minReadySeconds`.
fn available(set: &ReplicaSet) -> i32 {
    let status = set.status.as_ref();
    status.and_then(|s| s.available_replicas).unwrap_or(0)
}

/// Adds up a count over some sets.
fn total<'a>(sets: impl IntoIterator<Item = &'a ReplicaSet>, count: fn(&ReplicaSet) -> i32) -> i32 {
    sets.into_iter().map(count).fold(0, i32::saturating_add)
}
