//! Whether a Job is over, and how.

use std::time::Duration;

use k8s_openapi::api::batch::v1::{Job, JobStatus, SuccessPolicyRule};
use quorumpi_api::{indexes::Indexes, job};

use super::{Run, tally::Tally};
use crate::pods::seconds;

const POLICY: &str = "PodFailurePolicy";
const BACK_OFF: &str = "BackoffLimitExceeded";
const DEADLINE: &str = "DeadlineExceeded";
const TOO_MANY_INDEXES: &str = "MaxFailedIndexesExceeded";
const SOME_INDEXES: &str = "FailedIndexes";

pub struct Ending {
    pub is_success: bool,
    pub reason: String,
    pub message: String,
}

impl Ending {
    fn new(is_success: bool, reason: &str, message: &str) -> Self {
        Self {
            is_success,
            reason: reason.into(),
            message: message.into(),
        }
    }

    /// The condition that announces it, and the one that completes it.
    pub fn conditions(&self) -> [&'static str; 2] {
        match self.is_success {
            true => ["SuccessCriteriaMet", "Complete"],
            false => ["FailureTarget", "Failed"],
        }
    }

    pub fn event_reason(&self) -> &'static str {
        let known = [POLICY, BACK_OFF, DEADLINE, TOO_MANY_INDEXES, SOME_INDEXES];
        known
            .into_iter()
            .find(|reason| *reason == self.reason)
            .unwrap_or("Failed")
    }

    /// The ending that a Job's status has announced. Nothing that happens later alters it.
    pub fn recorded(job: &Job) -> Option<Self> {
        [true, false].into_iter().find_map(|is_success| {
            let found = job::condition(job, Self::new(is_success, "", "").conditions()[0])?.clone();
            let (reason, message) = (
                found.reason.unwrap_or_default(),
                found.message.unwrap_or_default(),
            );
            Some(Self {
                is_success,
                reason,
                message,
            })
        })
    }

    pub fn of(run: &Run, tally: &Tally, status: &JobStatus) -> Option<Self> {
        let failure = || {
            failure(run, tally, status).map(|(reason, message)| Self::new(false, reason, message))
        };
        Self::recorded(run.job)
            .or_else(failure)
            .or_else(|| success(run, tally))
    }
}

fn failure<'a>(run: &Run, tally: &'a Tally, status: &JobStatus) -> Option<(&'static str, &'a str)> {
    let (spec, lost) = (run.spec, tally.failed_indexes.count());
    let limit = spec.backoff_limit.unwrap_or(i32::MAX);
    Some(if let Some(why) = &tally.fatal {
        (POLICY, why)
    } else if tally.failed > limit || run.restarts() >= i64::from(limit.max(1)) {
        (BACK_OFF, "Job has reached the specified backoff limit")
    } else if run.time_left(status) == Some(None) {
        (DEADLINE, "Job was active longer than specified deadline")
    } else if spec.max_failed_indexes.is_some_and(|most| lost > most) {
        (
            TOO_MANY_INDEXES,
            "Job has exceeded the specified maximal number of failed indexes",
        )
    } else if lost > 0 && Some(lost.saturating_add(tally.succeeded)) >= spec.completions {
        (SOME_INDEXES, "Job has failed indexes")
    } else {
        return None;
    })
}

fn success(run: &Run, tally: &Tally) -> Option<Ending> {
    let mut rules = run
        .spec
        .success_policy
        .iter()
        .flat_map(|policy| &policy.rules);
    if let Some(place) = rules.position(|rule| is_met(rule, &tally.completed_indexes)) {
        return Some(Ending::new(
            true,
            "SuccessPolicy",
            &format!("Matched rules at index {place}"),
        ));
    }
    // Without a number, the pods share a queue, and one that succeeds has found it empty.
    let is_done = tally.succeeded >= run.spec.completions.unwrap_or(1) && run.active().is_empty();
    is_done.then(|| {
        Ending::new(
            true,
            "CompletionsReached",
            "Reached expected number of succeeded pods",
        )
    })
}

fn is_met(rule: &SuccessPolicyRule, completed: &Indexes) -> bool {
    let named: Option<Indexes> = rule
        .succeeded_indexes
        .as_ref()
        .and_then(|text| text.parse().ok());
    let done = named
        .as_ref()
        .map_or(completed.count(), |named| completed.count_shared(named));
    let needed = rule.succeeded_count.or(named.map(|named| named.count()));
    done > 0 && needed.is_some_and(|needed| done >= needed)
}

impl Run<'_> {
    /// If the deadline is running: how long is left, or nothing once it has passed.
    pub(super) fn time_left(&self, status: &JobStatus) -> Option<Option<Duration>> {
        let start = status
            .start_time
            .as_ref()
            .filter(|_| !self.is_suspended())?;
        Some(
            self.seen
                .remaining(start.0, seconds(self.spec.active_deadline_seconds?)),
        )
    }

    /// With `OnFailure` a pod does not fail. Its containers are started again, and that counts.
    fn restarts(&self) -> i64 {
        let policy = self
            .spec
            .template
            .spec
            .as_ref()
            .and_then(|pod| pod.restart_policy.as_deref());
        let active = self
            .active()
            .into_iter()
            .filter(|_| policy == Some("OnFailure"));
        let statuses = active.flat_map(|pod| &pod.status);
        let containers = statuses.flat_map(|s| {
            s.container_statuses
                .iter()
                .chain(&s.init_container_statuses)
        });
        containers
            .flatten()
            .map(|container| i64::from(container.restart_count))
            .sum()
    }
}
