//! Which of a Job's pods to start, and which to stop.
//!
//! After a failure the next pod waits ten seconds, and twice as long after each further one.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, ObjectFieldSelector, Pod};
use kube::ResourceExt;
use quorumpi_api::{job, pod};

use super::{
    Run,
    ending::Ending,
    is_stopping,
    tally::{self, FINALIZER, INDEX, INDEX_FAILURES, Tally},
};
use crate::{
    kind::Item,
    plan::{Plan, Write},
    pods::{self, BURST},
};

const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(600);
/// After so many failures the pause is at its longest, so more need not be remembered.
const COUNTED_FAILURES: usize = 7;
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// How much of a Job's name leaves room in its pods' names for an index and the made-up part.
const STEM_BYTES: usize = 46;

/// A Job's failures since its last success. A new holder of the lease starts without them.
#[derive(Default)]
pub struct Failures {
    job: Option<String>,
    /// When each pod ended, by its uid.
    pods: BTreeMap<String, Timestamp>,
}

impl Failures {
    pub(super) fn learn(&mut self, run: &Run, tally: &Tally) {
        if self.job != run.job.metadata.uid {
            *self = Self {
                job: run.job.uid(),
                ..Self::default()
            };
        }
        let (good, bad): (Vec<&Pod>, Vec<&Pod>) = tally
            .ended
            .iter()
            .partition(|pod| pod::phase(pod) == "Succeeded");
        for pod in bad {
            self.pods
                .entry(Item::of(pod).uid().into())
                .or_insert_with(|| ended_at(pod).min(run.seen.now));
        }
        let last_success = good.into_iter().map(ended_at).max();
        let mut times = Vec::from_iter(self.pods.values().copied());
        times.sort_unstable();
        let oldest = times.iter().rev().nth(COUNTED_FAILURES).copied();
        self.pods
            .retain(|_, time| Some(*time) > last_success && Some(*time) >= oldest);
    }
}

fn ended_at(pod: &Pod) -> Timestamp {
    let containers = pod
        .status
        .iter()
        .flat_map(|s| &s.container_statuses)
        .flatten();
    let exits = containers.filter_map(|c| {
        Some(
            c.state
                .as_ref()?
                .terminated
                .as_ref()?
                .finished_at
                .as_ref()?
                .0,
        )
    });
    let grace = SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0));
    let deleted = || {
        pod.metadata
            .deletion_timestamp
            .as_ref()?
            .0
            .checked_sub(grace)
            .ok()
    };
    let born = pod.creation_timestamp().map(|time| time.0);
    exits.max().or_else(deleted).or(born).unwrap_or_default()
}

impl Run<'_> {
    /// Brings the number of pods to what the Job can use.
    pub(super) fn staff(&self, tally: &Tally, failures: &Failures) -> Plan {
        let mut active = self.active();
        active.sort_by_cached_key(|pod| std::cmp::Reverse(pods::worth(pod, 0, self.seen.now)));
        let (wanted, mut indexes) = (self.wanted(tally, active.len()), BTreeSet::new());
        let (mut kept, mut surplus): (Vec<&Pod>, Vec<&Pod>) = active.iter().partition(|pod| {
            !job::is_indexed(self.spec)
                || self.index(pod).is_some_and(|index| indexes.insert(index))
        });
        surplus.extend(kept.drain(wanted.min(kept.len())..));
        if !surplus.is_empty() {
            return self.dismiss(&surplus);
        }
        // One that was adopted has no finalizer yet. Nor has one whose dismissal was cut short.
        let untracked = kept
            .iter()
            .filter(|pod| !tally::is_tracked(pod))
            .map(|pod| {
                let finalizers = [pod.finalizers(), &[FINALIZER.into()]].concat();
                Write::SetFinalizers(Item::of(*pod).into(), finalizers)
            });
        let tracking = Plan::of(untracked);
        if !tracking.batches.is_empty() {
            return tracking;
        }

        let awaited = self
            .pods
            .iter()
            .filter(|pod| self.awaits_stopping_pods() && is_stopping(pod));
        indexes.extend(awaited.clone().filter_map(|pod| self.index(pod)));
        let vacancies = wanted
            .saturating_sub(kept.len() + awaited.count())
            .min(BURST);
        let last = failures
            .pods
            .values()
            .max()
            .filter(|_| self.spec.backoff_limit_per_index.is_none());
        match last.and_then(|last| self.pause(failures.pods.len(), *last)) {
            _ if vacancies == 0 => Plan::default(),
            Some(left) => Plan::wait(left),
            None => self.hire(vacancies, &indexes, tally),
        }
    }

    fn wanted(&self, tally: &Tally, active: usize) -> usize {
        let size = |count: i32| usize::try_from(count).unwrap_or(0);
        let left = match self.spec.completions {
            _ if self.is_suspended() => 0,
            Some(all) => {
                size(all).saturating_sub(size(tally.succeeded) + size(tally.failed_indexes.count()))
            }
            None if tally.succeeded > 0 => active,
            None => usize::MAX,
        };
        left.min(size(self.spec.parallelism.unwrap_or(1)))
    }

    fn pause(&self, failures: usize, last: Timestamp) -> Option<Duration> {
        let pause = FIRST_BACK_OFF * (1 << (failures.clamp(1, COUNTED_FAILURES) - 1));
        self.seen.remaining(last, pause.min(LONGEST_BACK_OFF))
    }

    fn hire(&self, vacancies: usize, busy: &BTreeSet<i32>, tally: &Tally) -> Plan {
        let mut model = pods::from_template(self.job, &self.spec.template);
        model.finalizers_mut().push(FINALIZER.into());
        let (mut recruits, mut waits) = (Vec::new(), Vec::new());
        if job::is_indexed(self.spec) {
            let done = tally.completed_indexes.union(&tally.failed_indexes);
            let open = done.gaps(self.spec.completions.unwrap_or(0));
            for index in open.filter(|index| !busy.contains(index)).take(vacancies) {
                let last = tally.retries.get(&index);
                let failures = last.map_or(0, |pod| self.index_failures(pod));
                match last
                    .and_then(|pod| self.pause(failures.try_into().unwrap_or(1), ended_at(pod)))
                {
                    Some(left) => waits.push(left),
                    None => recruits.push(self.with_index(model.clone(), index, failures)),
                }
            }
        } else {
            recruits.resize(vacancies, model);
        }
        let mut random = fastrand::Rng::with_seed(self.seen.seed);
        let steps = recruits
            .into_iter()
            .map(|pod| pods::create(self.job, pod, &mut random));
        pods::slow_start(self.job, steps).waking_after(waits.into_iter().min())
    }

    fn with_index(&self, mut pod: Pod, index: i32, failures: i32) -> Pod {
        let name = self.job.name_any();
        let stem = name[..name.floor_char_boundary(STEM_BYTES)].trim_end_matches('.');
        pod.metadata.generate_name = Some(format!("{stem}-{index}-"));
        pod.labels_mut().insert(INDEX.into(), index.to_string());
        let failures = self
            .spec
            .backoff_limit_per_index
            .map(|_| (INDEX_FAILURES, failures));
        let notes = failures.into_iter().chain([(INDEX, index)]);
        pod.annotations_mut()
            .extend(notes.map(|(key, number)| (key.into(), number.to_string())));

        let field = ObjectFieldSelector {
            field_path: format!("metadata.labels['{INDEX}']"),
            api_version: None,
        };
        let variable = EnvVar {
            name: INDEX_VARIABLE.into(),
            value: None,
            value_from: Some(EnvVarSource {
                field_ref: Some(field),
                ..EnvVarSource::default()
            }),
        };
        let spec = pod.spec.get_or_insert_default();
        spec.hostname = Some(format!("{name}-{index}"));
        for container in spec
            .containers
            .iter_mut()
            .chain(spec.init_containers.iter_mut().flatten())
        {
            let variables = container.env.get_or_insert_default();
            if variables.iter().all(|own| own.name != INDEX_VARIABLE) {
                variables.push(variable.clone());
            }
        }
        pod
    }

    /// Stops pods that are not needed. They lose their finalizer first, so as not to count as failed.
    fn dismiss(&self, surplus: &[&Pod]) -> Plan {
        let surplus = surplus.iter().take(BURST);
        let releases = surplus
            .clone()
            .filter(|pod| tally::is_tracked(pod))
            .map(|pod| tally::release(pod));
        Plan::of(releases).then(surplus.map(|pod| pods::delete(self.job, pod)))
    }

    /// Stops every pod of a Job that is over. If it has failed, so have they.
    pub(super) fn wind_up(&self, ending: &Ending) -> Plan {
        match ending.is_success {
            true => self.dismiss(&self.active()),
            false => Plan::of(
                self.active()
                    .iter()
                    .take(BURST)
                    .map(|pod| pods::delete(self.job, pod)),
            ),
        }
    }
}
