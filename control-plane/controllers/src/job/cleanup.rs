//! What is left to do when a Job is over.

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::api::DeleteParams;
use quorumpi_api::{job, pod};

use super::{is_foreign, tally};
use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Item, Kind},
    namespace,
    plan::{Plan, Premise, Write},
    pods::seconds,
};

/// Takes the finalizer off the pods that no Job will count any more.
pub struct Uncounted;

impl Controller for Uncounted {
    fn name(&self) -> &'static str {
        "job-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            let ended =
                change.alters(|job: &Job| job::outcome(job).is_some()) || change.alters_lifetime();
            let jobs = change.states::<Job>().filter(|_| ended);
            let pods = jobs.map(|job| Wake::DependentsOf(Item::of(job).uid().into()));
            let itself = change
                .states::<Pod>()
                .any(tally::is_tracked)
                .then(|| change.itself());
            pods.chain(itself).collect()
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let pod = seen
            .cluster
            .get::<Pod>(&id.key)
            .filter(|_| id.kind == Kind::of::<Pod>());
        let Some(pod) = pod.filter(|pod| tally::is_tracked(pod)) else {
            return Plan::default();
        };
        let plan = Plan::of([tally::release(pod)]);
        let Some(owner) = Item::of(pod).controller(Kind::of::<Job>()) else {
            return plan;
        };
        let uid = pod::controller_of(&pod.metadata).map(|owner| owner.uid.clone());
        match seen
            .cluster
            .get::<Job>(&owner.key)
            .filter(|job| job.metadata.uid == uid)
        {
            None => plan.provided([Premise::Gone(owner, uid)]),
            Some(job) if is_foreign(job) => Plan::default(),
            Some(job)
                if job::outcome(job).is_some()
                    || namespace::is_leaving(Item::of(job), seen.cluster) =>
            {
                plan
            }
            Some(_) => Plan::default(),
        }
    }
}

/// Deletes a Job, and its pods, `ttlSecondsAfterFinished` after it has ended.
pub struct Expiry;

impl Controller for Expiry {
    fn name(&self) -> &'static str {
        "ttl-after-finished-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| Vec::from_iter(change.is::<Job>().then(|| change.itself()))
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let expire = |job: &Job| {
            let item = Some(Item::of(job)).filter(|item| !item.is_being_deleted())?;
            let ended = job::outcome(job)?.last_transition_time.as_ref()?.0;
            Some(
                match seen.remaining(
                    ended,
                    seconds(job.spec.as_ref()?.ttl_seconds_after_finished?),
                ) {
                    Some(left) => Plan::wait(left),
                    None => Plan::of([Write::delete_unchanged(item, DeleteParams::foreground())]),
                },
            )
        };
        seen.cluster
            .get(&id.key)
            .and_then(expire)
            .unwrap_or_default()
    }
}
