//! A Deployment's status: its sets' counts added up, and the conditions that
//! `kubectl rollout status` and `kubectl wait` read.
//!
//! The `Progressing` condition's `lastUpdateTime` is the last moment at which the rollout moved.
//! The progress deadline counts from there, so it needs no memory and survives a takeover.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::apps::v1::{Deployment, DeploymentCondition, DeploymentStatus, ReplicaSet},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;

use super::{
    Rollout, available,
    revision::{self, REVISION},
    total,
};
use crate::{
    controller::Observed,
    plan::Write,
    pods::shown,
    replica_set::{REPLICA_FAILURE, replicas},
};

const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";
pub const REFUSED: &str = "ReplicaSetCreateError";

pub fn refusal(set: &str, why: &str) -> String {
    format!("Failed to create new replica set {set:?}: {why}")
}

/// What the present step does that the sets do not show yet.
pub enum Milestone {
    /// It makes the set of this name.
    Created(String),
    /// The new set's name is taken, and the next try must hash differently.
    Collision,
}

fn counted(set: &ReplicaSet) -> i32 {
    set.status.as_ref().map_or(0, |status| status.replicas)
}

fn ready(set: &ReplicaSet) -> i32 {
    let status = set.status.as_ref();
    status.and_then(|s| s.ready_replicas).unwrap_or(0)
}

impl Rollout<'_> {
    /// Whether every pod is new and available.
    pub(super) fn is_complete(&self) -> bool {
        let counts = [
            total(self.new, counted),
            total(self.sets(), counted),
            total(self.sets(), available),
        ];
        self.new.is_some() && counts == [self.wanted(); 3]
    }

    /// The Deployment with its status and revision up to date, and the time left to its deadline.
    pub(super) fn report(
        &self,
        milestone: Option<Milestone>,
        seen: &Observed,
    ) -> (Deployment, Option<Duration>) {
        let mut deployment = self.deployment.clone();
        let revision = match (self.new, &milestone) {
            (Some(new), _) => Some(revision::number(new).max(self.next_revision())),
            (None, Some(Milestone::Created(_))) => Some(self.next_revision()),
            (None, _) => None,
        };
        if let Some(revision) = revision {
            let annotations = deployment.annotations_mut();
            annotations.insert(REVISION.into(), revision.to_string());
        }

        let before = deployment.status.take().unwrap_or_default();
        let mut status = self.counts();
        status.collision_count = match milestone {
            Some(Milestone::Collision) => Some(before.collision_count.unwrap_or(0).wrapping_add(1)),
            _ => before.collision_count,
        };
        let mut conditions = Conditions {
            list: before.conditions.clone().unwrap_or_default(),
            now: seen.now,
        };
        self.report_availability(&mut conditions);
        let moved = has_moved(&before, &status);
        let deadline = self.report_progress(&mut conditions, milestone, moved, seen);
        self.report_failure(&mut conditions);
        status.conditions = Some(conditions.list);
        deployment.status = Some(status);
        (deployment, deadline)
    }

    /// The write that says why the new set cannot be made, unless the status says so already.
    pub(super) fn report_refusal(&self, set: &str, why: &str, seen: &Observed) -> Option<Write> {
        let mut deployment = self.deployment.clone();
        let status = deployment.status.get_or_insert_default();
        let mut conditions = Conditions {
            list: status.conditions.take().unwrap_or_default(),
            now: seen.now,
        };
        conditions.set(PROGRESSING, "False", REFUSED, refusal(set, why));
        status.conditions = Some(conditions.list);
        (deployment != *self.deployment).then(|| Write::UpdateStatus(deployment.into()))
    }

    fn counts(&self) -> DeploymentStatus {
        let available = total(self.sets(), available);
        DeploymentStatus {
            observed_generation: self.deployment.metadata.generation,
            replicas: shown(total(self.sets(), counted)),
            updated_replicas: shown(total(self.new, counted)),
            ready_replicas: shown(total(self.sets(), ready)),
            available_replicas: shown(available),
            unavailable_replicas: shown(total(self.sets(), replicas) - available),
            ..DeploymentStatus::default()
        }
    }

    fn report_availability(&self, conditions: &mut Conditions) {
        let (status, reason, verb) = match total(self.sets(), available) {
            up if up >= self.fewest_available() => ("True", "MinimumReplicasAvailable", "has"),
            _ => ("False", "MinimumReplicasUnavailable", "does not have"),
        };
        let message = format!("Deployment {verb} minimum availability.");
        conditions.set("Available", status, reason, message);
    }

    fn report_progress(
        &self,
        conditions: &mut Conditions,
        milestone: Option<Milestone>,
        moved: bool,
        seen: &Observed,
    ) -> Option<Duration> {
        let seconds = self.spec.progress_deadline_seconds;
        let Some(seconds) = seconds.filter(|seconds| *seconds != i32::MAX) else {
            conditions.remove(PROGRESSING);
            return None;
        };
        let subject = match self.new {
            Some(new) => format!("ReplicaSet {:?}", new.name_any()),
            None => format!("Deployment {:?}", self.deployment.name_any()),
        };
        let last = conditions.get(PROGRESSING).and_then(|c| c.reason.clone());
        let last = last.as_deref();
        // Losing a pod after the rollout has ended does not start it again.
        let all_new = total(self.sets(), counted) == total(self.new, counted);
        let news = match milestone {
            _ if self.is_paused() && last == Some(TIMED_OUT) => return None,
            _ if self.is_paused() => Some(("Unknown", PAUSED, "Deployment is paused".into())),
            Some(Milestone::Created(name)) => {
                let message = format!("Created new replica set {name:?}");
                Some(("True", "NewReplicaSetCreated", message))
            }
            _ if last == Some(PAUSED) => Some((
                "Unknown",
                "DeploymentResumed",
                "Deployment is resumed".into(),
            )),
            _ if self.is_complete() => Some((
                "True",
                COMPLETE,
                format!("{subject} has successfully progressed."),
            )),
            _ if last == Some(COMPLETE) && (all_new || self.new.is_none()) => return None,
            _ if moved || matches!(last, None | Some(COMPLETE | REFUSED)) => {
                let message = format!("{subject} is progressing.");
                conditions.renew(PROGRESSING, "True", "ReplicaSetUpdated", message);
                None
            }
            _ => None,
        };
        if let Some((status, reason, message)) = news {
            conditions.set(PROGRESSING, status, reason, message);
        }

        let progressing = conditions.get(PROGRESSING)?;
        if matches!(
            progressing.reason.as_deref(),
            Some(COMPLETE | PAUSED | TIMED_OUT)
        ) {
            return None;
        }
        // Timestamps are cut to whole seconds, so one more keeps the deadline from coming early.
        let period = Duration::from_secs(u64::try_from(seconds).unwrap_or(0) + 1);
        let left = seen.remaining(progressing.last_update_time.as_ref()?.0, period);
        if left.is_none() {
            let message = format!("{subject} has timed out progressing.");
            conditions.set(PROGRESSING, "False", TIMED_OUT, message);
        }
        left
    }

    /// Passes on a set's trouble in making or deleting pods, the new set's first.
    fn report_failure(&self, conditions: &mut Conditions) {
        let sets = self.new.iter().chain(&self.old);
        let mut theirs = sets
            .flat_map(|set| set.status.as_ref()?.conditions.as_ref())
            .flatten();
        match theirs.find(|condition| condition.type_ == REPLICA_FAILURE) {
            Some(failure) => conditions.set(
                REPLICA_FAILURE,
                &failure.status,
                failure.reason.as_deref().unwrap_or("Unknown"),
                failure.message.clone().unwrap_or_default(),
            ),
            None => conditions.remove(REPLICA_FAILURE),
        }
    }
}

/// Whether there are more new, ready or available pods than before, or fewer old ones.
fn has_moved(before: &DeploymentStatus, after: &DeploymentStatus) -> bool {
    let old = |s: &DeploymentStatus| {
        let all = s.replicas.unwrap_or(0);
        all.saturating_sub(s.updated_replicas.unwrap_or(0))
    };
    after.updated_replicas > before.updated_replicas
        || after.ready_replicas > before.ready_replicas
        || after.available_replicas > before.available_replicas
        || old(after) < old(before)
}

struct Conditions {
    list: Vec<DeploymentCondition>,
    now: Timestamp,
}

impl Conditions {
    fn get(&self, type_: &str) -> Option<&DeploymentCondition> {
        self.list.iter().find(|known| known.type_ == type_)
    }

    fn remove(&mut self, type_: &str) {
        self.list.retain(|known| known.type_ != type_);
    }

    /// Sets a condition, unless it says this already.
    fn set(&mut self, type_: &str, status: &str, reason: &str, message: String) {
        let said = self.get(type_).is_some_and(|known| {
            known.status == status
                && known.reason.as_deref() == Some(reason)
                && known.message.as_deref().unwrap_or_default() == message
        });
        if !said {
            self.renew(type_, status, reason, message);
        }
    }

    /// Sets a condition and its time of update.
    fn renew(&mut self, type_: &str, status: &str, reason: &str, message: String) {
        let unturned = self.get(type_).filter(|known| known.status == status);
        let since = unturned.and_then(|known| known.last_transition_time.clone());
        self.remove(type_);
        self.list.push(DeploymentCondition {
            type_: type_.into(),
            status: status.into(),
            reason: Some(reason.into()),
            message: Some(message),
            last_update_time: Some(Time(self.now)),
            last_transition_time: since.or(Some(Time(self.now))),
        });
    }
}
