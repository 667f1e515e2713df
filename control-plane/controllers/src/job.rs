//! Runs a Job's pods until enough of them have succeeded.
//!
//! Each look [counts](tally) the pods that have ended, asks whether that [ends](ending) the Job,
//! and otherwise [starts or stops](workforce) pods. The status is written first, and nothing else
//! happens unless that write is saved.
//!
//! A Job ends in two steps. `SuccessCriteriaMet` or `FailureTarget` says how it will end, and its
//! pods are stopped. `Complete` or `Failed` follows when the last of them has gone.

pub mod cleanup;
mod ending;
mod tally;
mod workforce;

use std::collections::HashMap;

use k8s_openapi::{
    api::{
        batch::v1::{Job, JobCondition, JobSpec, JobStatus},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use quorumpi_api::{cache::Key, events::Note, job, pod};

use crate::{
    controller::{Controller, Observed, Trigger},
    kind::{Id, Item},
    namespace, ownership,
    plan::{Plan, Step, Write},
    pods,
};
use ending::Ending;
use tally::Tally;
use workforce::Failures;

#[derive(Default)]
pub struct Jobs {
    failures: HashMap<Key, Failures>,
}

/// Whether a Job is left to another controller.
fn is_foreign(job: &Job) -> bool {
    let manager = job
        .spec
        .as_ref()
        .and_then(|spec| spec.managed_by.as_deref());
    manager.is_some_and(|manager| manager != "kubernetes.io/job-controller")
}

impl Controller for Jobs {
    fn name(&self) -> &'static str {
        "job-controller"
    }

    fn trigger(&self) -> Trigger {
        ownership::wake_for::<Job, Pod>
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let job = seen.cluster.get::<Job>(&id.key).filter(|job| {
            job::outcome(job).is_none()
                && !is_foreign(job)
                && !namespace::is_leaving(Item::of(*job), seen.cluster)
        });
        let parts = job.and_then(|job| {
            Some((
                job,
                job.spec.as_ref()?,
                job.spec.as_ref()?.selector.as_ref()?,
            ))
        });
        let Some((job, spec, selector)) = parts else {
            self.failures.remove(&id.key);
            return Plan::default();
        };
        let nearby = ownership::within_reach(Item::of(job), seen.cluster);
        let failures = self.failures.entry(id.key.clone()).or_default();
        match ownership::claim(job, selector, nearby) {
            Ok(pods) => ownership::if_claimable(
                job,
                selector,
                Run {
                    job,
                    spec,
                    pods,
                    seen,
                }
                .plan(failures),
            ),
            Err(first) => first,
        }
    }
}

/// A Job and its pods.
struct Run<'a> {
    job: &'a Job,
    spec: &'a JobSpec,
    pods: Vec<&'a Pod>,
    seen: &'a Observed<'a>,
}

impl<'a> Run<'a> {
    fn plan(&self, failures: &mut Failures) -> Plan {
        let mut tally = Tally::of(self);
        failures.learn(self, &tally);
        let active = self.active();
        let mut status = tally.status.clone();
        status.active = pods::shown(pods::count(&active, |_| true));
        status.ready = Some(pods::count(&active, pod::is_ready));
        status.terminating = Some(pods::count(&self.pods, is_stopping));

        let news = self.follow_suspension(&mut status);
        let (work, news) = match Ending::of(self, &tally, &status) {
            None => {
                let work = self.staff(&tally, failures);
                let waits = [work.wake_after, self.time_left(&status).flatten()];
                (work.waking_after(waits.into_iter().flatten().min()), news)
            }
            Some(ending) => (
                self.wind_up(&ending),
                self.conclude(&ending, &tally, &mut status).or(news),
            ),
        };
        let status = Some(status);
        let report = (status != self.job.status).then(|| Step {
            saved: news,
            ..Write::UpdateStatus(
                Job {
                    status,
                    ..self.job.clone()
                }
                .into(),
            )
            .into()
        });
        Plan::of(report)
            .then(tally.releases.drain(..))
            .followed_by(work)
    }

    fn active(&self) -> Vec<&'a Pod> {
        self.pods
            .iter()
            .copied()
            .filter(|pod| pod::is_active(pod))
            .collect()
    }

    fn is_suspended(&self) -> bool {
        self.spec.suspend == Some(true)
    }

    /// The deadline counts from the last start, so a suspension stops its clock.
    fn follow_suspension(&self, status: &mut JobStatus) -> Option<Note> {
        let was_suspended = job::condition(self.job, "Suspended").is_some();
        if !self.is_suspended() && (was_suspended || status.start_time.is_none()) {
            status.start_time = Some(Time(self.seen.now));
        }
        let (truth, reason, message) = match (was_suspended, self.is_suspended()) {
            (false, true) => ("True", "Suspended", "Job suspended"),
            (true, false) => ("False", "Resumed", "Job resumed"),
            _ => return None,
        };
        self.set_condition(
            status,
            ("Suspended", truth),
            &format!("Job{reason}"),
            message,
        );
        Some(Note::normal(self.job, reason, message))
    }

    /// Says how the Job will end, and then, once every pod has stopped and is counted, that it has.
    fn conclude(&self, ending: &Ending, tally: &Tally, status: &mut JobStatus) -> Option<Note> {
        let Ending {
            reason, message, ..
        } = ending;
        let [interim, last] = ending.conditions();
        if job::condition(self.job, interim).is_none() {
            self.set_condition(status, (interim, "True"), reason, message);
            return None;
        } else if status.active.is_some() || status.terminating != Some(0) || !tally.is_settled() {
            return None;
        }
        self.set_condition(status, (last, "True"), reason, message);
        if !ending.is_success {
            return Some(Note::warning(self.job, ending.event_reason(), message));
        }
        status.completion_time = Some(Time(self.seen.now));
        Some(Note::normal(self.job, "Completed", "Job completed"))
    }

    fn set_condition(
        &self,
        status: &mut JobStatus,
        (type_, truth): (&str, &str),
        reason: &str,
        message: &str,
    ) {
        let (conditions, now) = (
            status.conditions.get_or_insert_default(),
            Some(Time(self.seen.now)),
        );
        conditions.retain(|known| known.type_ != type_);
        conditions.push(JobCondition {
            type_: type_.into(),
            status: truth.into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_probe_time: now.clone(),
            last_transition_time: now,
        });
    }
}

/// Whether a pod has been deleted, and may still be running.
fn is_stopping(pod: &Pod) -> bool {
    !pod::has_finished(pod)
        && pod
            .metadata
            .deletion_grace_period_seconds
            .is_some_and(|grace| grace > 0)
}
