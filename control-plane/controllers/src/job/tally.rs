//! Counts each pod of a Job exactly once, though pods are deleted and controllers die.
//!
//! Every pod is born with a finalizer, so it cannot vanish uncounted. When it ends, three writes
//! follow, each of which can be repeated without harm:
//!
//! 1. its uid is put on the Job's list of *uncounted* pods;
//! 2. its finalizer is removed;
//! 3. its uid is struck from the list, and the counter goes up, in one write.
//!
//! An index that has succeeded needs no such list, since adding it to a set twice changes nothing.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    batch::v1::{JobStatus, PodFailurePolicyRule, UncountedTerminatedPods},
    core::v1::Pod,
};
use kube::ResourceExt;
use quorumpi_api::{cache::Key, indexes::Indexes, job, pod};

use super::{Run, ending::Ending, is_stopping};
use crate::{
    kind::Item,
    plan::Write,
    pods::{BURST, shown},
};

pub const FINALIZER: &str = "batch.kubernetes.io/job-tracking";
/// The annotation, and the label, that holds a pod's index.
pub const INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// The annotation that says how often a pod's index had failed before it.
pub const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";

pub fn is_tracked(pod: &Pod) -> bool {
    pod.finalizers().iter().any(|held| held == FINALIZER)
}

/// Takes the finalizer off a pod.
pub fn release(pod: &Pod) -> Write {
    let others = pod.finalizers().iter().filter(|held| *held != FINALIZER);
    Write::SetFinalizers(Item::of(pod).into(), others.cloned().collect())
}

pub fn annotated(pod: &Pod, annotation: &str) -> Option<i32> {
    pod.annotations()
        .get(annotation)?
        .parse()
        .ok()
        .filter(|number| *number >= 0)
}

#[derive(Default)]
pub struct Tally<'a> {
    /// The Job's status, with the counters and lists brought up to date.
    pub status: JobStatus,
    /// The writes that may follow once that status is saved.
    pub releases: Vec<Write>,
    /// The totals, with the pods that are still on the lists.
    pub succeeded: i32,
    pub failed: i32,
    pub completed_indexes: Indexes,
    pub failed_indexes: Indexes,
    /// Those that have ended and still have their finalizer.
    pub ended: Vec<&'a Pod>,
    /// The last failure of each index that is to be tried again. The pod is kept until its successor
    /// exists, since it alone knows how often the index has failed.
    pub retries: BTreeMap<i32, &'a Pod>,
    /// Why the failure policy ends the Job, if it does.
    pub fatal: Option<String>,
}

impl<'a> Tally<'a> {
    pub fn of(run: &Run<'a>) -> Self {
        let status = run.job.status.clone().unwrap_or_default();
        let indexes = |text: &Option<String>| {
            let indexes: Indexes = text
                .as_ref()
                .and_then(|t| t.parse().ok())
                .unwrap_or_default();
            indexes.below(run.spec.completions.unwrap_or(0))
        };
        let ended = run
            .pods
            .iter()
            .copied()
            .filter(|pod| is_tracked(pod) && run.has_ended(pod));
        let mut tally = Self {
            completed_indexes: indexes(&status.completed_indexes),
            failed_indexes: indexes(&status.failed_indexes),
            ended: ended.collect(),
            status,
            ..Self::default()
        };
        if job::is_indexed(run.spec) {
            tally.follow_indexes(run);
        }
        tally.follow_lists(run);
        tally
    }

    /// Whether nothing remains to be counted.
    pub fn is_settled(&self) -> bool {
        self.ended.is_empty() && self.status.uncounted_terminated_pods == Some(Default::default())
    }

    fn follow_indexes(&mut self, run: &Run<'a>) {
        let indexed = self
            .ended
            .iter()
            .filter_map(|pod| Some((run.index(pod)?, *pod)));
        let (good, mut bad): (Vec<_>, Vec<_>) =
            indexed.partition(|(_, pod)| pod::phase(pod) == "Succeeded");
        for (index, _) in good
            .iter()
            .filter(|(index, _)| !self.failed_indexes.contains(*index))
        {
            self.completed_indexes.insert(*index);
        }
        self.status.completed_indexes =
            Some(self.completed_indexes.to_string()).filter(|text| !text.is_empty());
        let Some(limit) = run.spec.backoff_limit_per_index else {
            return;
        };
        bad.retain(|(index, _)| !self.completed_indexes.contains(*index));
        bad.sort_by_key(|(_, pod)| (annotated(pod, INDEX_FAILURES), pod.creation_timestamp()));
        for (index, pod) in bad {
            if run.index_failures(pod) > limit || run.action(pod) == "FailIndex" {
                self.failed_indexes.insert(index);
            }
            self.retries.insert(index, pod);
        }
        let busy = Vec::from_iter(run.active().iter().filter_map(|pod| run.index(pod)));
        let is_ending = Ending::recorded(run.job).is_some();
        self.retries.retain(|index, _| {
            !is_ending && !busy.contains(index) && !self.failed_indexes.contains(*index)
        });
        self.status.failed_indexes = Some(self.failed_indexes.to_string());
    }

    fn follow_lists(&mut self, run: &Run<'a>) {
        let lists = self
            .status
            .uncounted_terminated_pods
            .take()
            .unwrap_or_default();
        let is_held = |uid: &String| self.ended.iter().any(|pod| Item::of(*pod).uid() == uid);
        let [(mut good, good_before), (mut bad, bad_before)] = [
            (lists.succeeded, self.status.succeeded),
            (lists.failed, self.status.failed),
        ]
        .map(|(list, counter)| {
            let (held, freed): (Vec<_>, Vec<_>) = list.into_iter().flatten().partition(is_held);
            (held, plus(counter.unwrap_or(0), &freed))
        });
        for pod in &self.ended {
            let uid = pod.uid().unwrap_or_default();
            let is_success = pod::phase(pod) == "Succeeded";
            self.fatal = self
                .fatal
                .take()
                .or_else(|| run.fatal_failure(pod).filter(|_| !is_success));
            if good.contains(&uid) || bad.contains(&uid) {
                // It is at the second step.
            } else if good.len() + bad.len() >= BURST
                || self.retries.values().any(|kept| std::ptr::eq(*kept, *pod))
            {
                continue;
            } else if is_success && !job::is_indexed(run.spec) {
                good.push(uid);
            } else if !is_success && run.action(pod) != "Ignore" {
                bad.push(uid);
            }
            self.releases.push(release(pod));
        }
        let counted = match job::is_indexed(run.spec) {
            true => self.completed_indexes.count(),
            false => good_before,
        };
        (self.succeeded, self.failed) = (plus(counted, &good), plus(bad_before, &bad));
        (self.status.succeeded, self.status.failed) = (shown(counted), shown(bad_before));
        let [succeeded, failed] = [good, bad].map(|list| (!list.is_empty()).then_some(list));
        self.status.uncounted_terminated_pods = Some(UncountedTerminatedPods { succeeded, failed });
    }
}

fn plus(counter: i32, more: &[String]) -> i32 {
    counter.saturating_add(more.len().try_into().unwrap_or(i32::MAX))
}

impl Run<'_> {
    /// A pod that is deleted has failed, unless the Job waits to see how its pods end.
    fn has_ended(&self, pod: &Pod) -> bool {
        let is_awaited = self.awaits_stopping_pods() && Ending::recorded(self.job).is_none();
        !(pod::is_active(pod) || is_awaited && is_stopping(pod))
    }

    pub(super) fn awaits_stopping_pods(&self) -> bool {
        self.spec.pod_replacement_policy.as_deref() == Some("Failed")
    }

    pub(super) fn index(&self, pod: &Pod) -> Option<i32> {
        annotated(pod, INDEX).filter(|index| Some(*index) < self.spec.completions)
    }

    /// How often a failed pod's index has failed, with this time.
    pub(super) fn index_failures(&self, pod: &Pod) -> i32 {
        let before = annotated(pod, INDEX_FAILURES).unwrap_or(0);
        before.saturating_add((self.action(pod) != "Ignore").into())
    }

    /// The first rule of the failure policy that fits a failed pod, with its place and what fitted.
    fn rule(&self, pod: &Pod) -> Option<(usize, &PodFailurePolicyRule, String)> {
        let mut rules = self
            .spec
            .pod_failure_policy
            .as_ref()?
            .rules
            .iter()
            .enumerate();
        rules.find_map(|(place, rule)| Some((place, rule, evidence(rule, pod)?)))
    }

    fn action(&self, pod: &Pod) -> &str {
        self.rule(pod).map_or("Count", |(_, rule, _)| &rule.action)
    }

    fn fatal_failure(&self, pod: &Pod) -> Option<String> {
        let (place, _, evidence) = self
            .rule(pod)
            .filter(|(_, rule, _)| rule.action == "FailJob")?;
        Some(format!("{evidence} matching FailJob rule at index {place}"))
    }
}

fn evidence(rule: &PodFailurePolicyRule, pod: &Pod) -> Option<String> {
    let key = Key::of(pod);
    if let Some(codes) = &rule.on_exit_codes {
        let status = pod.status.as_ref()?;
        let containers = status
            .container_statuses
            .iter()
            .chain(&status.init_container_statuses)
            .flatten();
        let mut watched =
            containers.filter(|c| codes.container_name.iter().all(|name| *name == c.name));
        return watched.find_map(|container| {
            let code = container.state.as_ref()?.terminated.as_ref()?.exit_code;
            (code != 0 && codes.values.contains(&code) == (codes.operator == "In")).then(|| {
                format!(
                    "Container {} for pod {key} failed with exit code {code}",
                    container.name
                )
            })
        });
    }
    let mut patterns = rule.on_pod_conditions.iter().flatten();
    let found = patterns
        .find(|p| pod::condition(pod, &p.type_).is_some_and(|has| has.status == p.status))?;
    Some(format!("Pod {key} has condition {}", found.type_))
}
