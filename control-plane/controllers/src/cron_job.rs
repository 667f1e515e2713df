//! Makes a Job each time that a CronJob's schedule comes round.
//!
//! It does not count on being awake at that moment. Each look asks which is the latest time that has
//! come since the last run, so a run that fell into an outage is made up for, once. The Job's name
//! holds that time, so two holders of the lease cannot both make it.

use std::{iter, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::{
        batch::v1::{CronJob, CronJobSpec, CronJobStatus, Job},
        core::v1::ObjectReference,
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{Resource, ResourceExt};
use quorumpi_api::{cache::Key, cron::Schedule, events::Note, job, pod::controller_of};

use crate::{
    controller::{Controller, Observed, Trigger},
    kind::{Id, Item},
    namespace, ownership,
    plan::{Plan, Premise, Step, Write},
};

/// The annotation that says for which time a Job was made. One that was started by hand has none.
const SCHEDULED: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// The longest time between looks, in case cluster time jumps.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// More missed runs than this earn a warning.
const MANY_MISSED: usize = 100;

pub struct CronJobs;

impl Controller for CronJobs {
    fn name(&self) -> &'static str {
        "cronjob-controller"
    }

    fn trigger(&self) -> Trigger {
        ownership::wake_for::<CronJob, Job>
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let cron = seen.cluster.get::<CronJob>(&id.key);
        let cron = cron.filter(|cron| !namespace::is_leaving(Item::of(*cron), seen.cluster));
        let Some((cron, spec)) = cron.zip(cron.and_then(|cron| cron.spec.as_ref())) else {
            return Plan::default();
        };
        let nearby = seen.cluster.all::<Job>().in_namespace(&id.key.namespace);
        let own = nearby.filter(|job| {
            controller_of(&job.metadata).is_some_and(|owner| owner.uid == Item::of(cron).uid())
        });
        let diary = Diary {
            cron,
            spec,
            jobs: own.collect(),
            seen,
        };
        diary
            .catch_up()
            .or_else(|| diary.start())
            .unwrap_or_default()
    }
}

struct Diary<'a> {
    cron: &'a CronJob,
    spec: &'a CronJobSpec,
    jobs: Vec<&'a Job>,
    seen: &'a Observed<'a>,
}

fn reference(job: &Job) -> ObjectReference {
    job.object_ref(&())
}

impl Diary<'_> {
    fn status(&self) -> CronJobStatus {
        self.cron.status.clone().unwrap_or_default()
    }

    fn report(&self, status: CronJobStatus) -> Write {
        Write::UpdateStatus(
            CronJob {
                status: Some(status),
                ..self.cron.clone()
            }
            .into(),
        )
    }

    fn running(&self) -> impl Iterator<Item = &Job> {
        self.jobs
            .iter()
            .copied()
            .filter(|job| job::outcome(job).is_none() && job.annotations().contains_key(SCHEDULED))
    }

    /// Brings the status up to date with the Jobs, and then trims their history.
    fn catch_up(&self) -> Option<Plan> {
        let (before, mut status) = (self.status(), self.status());
        status.active =
            Some(Vec::from_iter(self.running().map(reference))).filter(|all| !all.is_empty());
        let completions = self
            .jobs
            .iter()
            .filter_map(|job| job.status.as_ref()?.completion_time.clone());
        status.last_successful_time = completions.max().max(status.last_successful_time);
        if status != before {
            let was_active = |job: &&&Job| {
                before
                    .active
                    .iter()
                    .flatten()
                    .any(|it| it.name == job.metadata.name)
            };
            let notes = self.jobs.iter().filter(was_active).filter_map(|job| {
                let message = format!(
                    "Saw completed job: {}, condition: {}",
                    job.name_any(),
                    job::outcome(job)?.type_
                );
                Some(Note::normal(self.cron, "SawCompletedJob", message))
            });
            return Some(Plan {
                notes: notes.collect(),
                ..Plan::of([self.report(status)])
            });
        }

        let mut surplus = Vec::new();
        for (outcome, limit) in [
            ("Complete", self.spec.successful_jobs_history_limit),
            ("Failed", self.spec.failed_jobs_history_limit),
        ] {
            let mut ended = self.jobs.clone();
            ended.retain(|job| {
                job::condition(job, outcome).is_some() && !Item::of(*job).is_being_deleted()
            });
            ended.sort_by_key(|job| {
                job.status
                    .as_ref()
                    .and_then(|status| status.start_time.clone())
            });
            let kept = limit
                .and_then(|limit| limit.try_into().ok())
                .unwrap_or(usize::MAX);
            surplus.extend(
                ended
                    .into_iter()
                    .rev()
                    .skip(kept)
                    .map(|job| self.delete(job)),
            );
        }
        (!surplus.is_empty()).then(|| Plan::of(surplus))
    }

    fn delete(&self, job: &Job) -> Step {
        let message = format!("Deleted job {}", job.name_any());
        Write::delete(Item::of(job)).noting(Note::normal(self.cron, "SuccessfulDelete", message))
    }

    /// Makes the Job that is due, or waits for the next.
    fn start(&self) -> Option<Plan> {
        let schedule = Schedule::new(&self.spec.schedule, self.spec.time_zone.as_deref());
        let schedule = schedule.ok().filter(|_| self.spec.suspend != Some(true))?;
        let (now, last) = (self.seen.now, self.status().last_schedule_time);
        let last = last.or(self.cron.creation_timestamp())?.0;
        let deadline = self
            .spec
            .starting_deadline_seconds
            .map(SignedDuration::from_secs);
        let too_late = deadline.and_then(|deadline| now.checked_sub(deadline).ok());
        let latest = schedule.last(last, now);
        let next = schedule
            .next(latest.unwrap_or(last))
            .filter(|next| *next > now);
        let wait = next.and_then(|next| self.seen.remaining(next, Duration::ZERO));
        let wait = Some(wait.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT));
        let Some(due) = latest.filter(|due| Some(*due) > too_late) else {
            return Some(Plan::default().waking_after(wait));
        };

        let mut plan = self.run(due).waking_after(wait);
        let missed = iter::successors(schedule.next(last.max(too_late.unwrap_or(last))), |time| {
            schedule.next(*time)
        });
        if missed
            .take_while(|time| *time <= now)
            .nth(MANY_MISSED)
            .is_some()
        {
            let why = "too many missed start times. Set or decrease .spec.startingDeadlineSeconds or check clock skew";
            plan.notes
                .push(Note::warning(self.cron, "TooManyMissedTimes", why));
        }
        Some(plan)
    }

    fn run(&self, due: Timestamp) -> Plan {
        let (job, mut status) = (self.job(due), self.status());
        status.last_schedule_time = Some(Time(due));
        if self.seen.cluster.get::<Job>(&Key::of(&job)).is_some() {
            return Plan::of([self.report(status)]);
        }
        let mut plan = Plan::default().provided([Premise::unchanged(Item::of(self.cron))]);
        match self
            .spec
            .concurrency_policy
            .as_deref()
            .filter(|_| status.active.is_some())
        {
            Some("Forbid") => {
                let why = "Not starting job because prior execution is running and concurrency policy is Forbid";
                plan.notes
                    .push(Note::normal(self.cron, "JobAlreadyActive", why));
                return plan;
            }
            Some("Replace") => {
                plan = plan.then(self.running().map(|job| self.delete(job)));
                status.active = None;
            }
            _ => {}
        }
        status.active.get_or_insert_default().push(reference(&job));
        let created = Note::normal(
            self.cron,
            "SuccessfulCreate",
            format!("Created job {}", job.name_any()),
        );
        let refused = Note::warning(self.cron, "FailedCreate", "Error creating job: ");
        let create = Write::Create(job.into()).noting(created).or_noting(refused);
        plan.then([create]).then([self.report(status)])
    }

    fn job(&self, due: Timestamp) -> Job {
        let template = self.spec.job_template.clone();
        let meta = template.metadata.unwrap_or_default();
        let mut annotations = meta.annotations.unwrap_or_default();
        annotations.insert(SCHEDULED.into(), format!("{due:.0}"));
        Job {
            metadata: ObjectMeta {
                name: Some(format!("{}-{}", self.cron.name_any(), due.as_second() / 60)),
                namespace: self.cron.namespace(),
                labels: meta.labels,
                annotations: Some(annotations),
                owner_references: Some(vec![ownership::reference_to(self.cron)]),
                ..ObjectMeta::default()
            },
            spec: template.spec,
            status: None,
        }
    }
}
