//! Jobs: pods that run to completion.
//!
//! A Job's selector is made from its uid, so that two Jobs with one template never share a pod.

mod policies;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use quorumpi_api::job;

use super::{
    Admission,
    Column::{self, Plain, Wide},
    Kind, Selectable, cell, template,
};
use crate::validation::{NameRule, Problems};

/// The most pods that an indexed Job may run at once.
const MAX_INDEXED_PARALLELISM: i64 = 100_000;
const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

impl Kind for Job {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Status"),
        Plain("Completions"),
        Plain("Duration"),
        Plain("Age"),
        Wide("Containers"),
        Wide("Images"),
        Wide("Selector"),
    ];
    const SELECTABLE: &[Selectable] = &[Selectable {
        name: "status.successful",
        path: "status.succeeded",
        unset: "0",
    }];

    fn complete(&mut self, old: Option<&Self>, _: &Admission) {
        let spec = self.spec.get_or_insert_default();
        complete_spec(spec);
        let labels = &mut spec.template.metadata.get_or_insert_default().labels;
        if old.is_none() && spec.manual_selector != Some(true) {
            let name = self.metadata.name.clone().unwrap_or_default();
            let uid = self.metadata.uid.clone().unwrap_or_default();
            for (key, value) in [
                ("job-name", &name),
                ("batch.kubernetes.io/job-name", &name),
                ("controller-uid", &uid),
                (UID_LABEL, &uid),
            ] {
                let labels = labels.get_or_insert_default();
                labels.entry(key.into()).or_insert_with(|| value.clone());
            }
            let wanted = spec.selector.get_or_insert_default();
            wanted
                .match_labels
                .get_or_insert_default()
                .insert(UID_LABEL.into(), uid);
        }
        if self.metadata.labels.is_none() {
            self.metadata.labels.clone_from(labels);
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let (Some(spec), before) = (&self.spec, old.and_then(|old| old.spec.as_ref())) else {
            return;
        };
        if before != Some(spec) {
            check_spec(spec, "spec", admission);
        }
        let problems = &mut admission.problems;
        if let (Some(old), Some(before)) = (old, before) {
            return check_change(spec, before, old, problems);
        }
        match &spec.selector {
            Some(selector) => template::check_selector(&spec.template, selector, problems),
            None => problems.required("spec.selector", ""),
        }
        if let Some(last) = spec.completions.filter(|n| *n > 0 && job::is_indexed(spec)) {
            // The pods' host names are made so.
            let host = format!("{}-{}", cell::name(&self.metadata), last - 1);
            problems.name("metadata.name", Some(&host), NameRule::Label);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let is = |type_: &&str| job::condition(self, type_).is_some();
        let leaving = self
            .metadata
            .deletion_timestamp
            .as_ref()
            .map(|_| "Terminating");
        let interim = ["Suspended", "FailureTarget", "SuccessCriteriaMet"];
        let state = ["Complete", "Failed"].into_iter().find(is).or(leaving);
        let state = state.or(interim.into_iter().find(is)).unwrap_or("Running");
        let done = cell::count(status.succeeded);
        let completions = match (spec.completions, spec.parallelism) {
            (Some(wanted), _) => format!("{done}/{wanted}"),
            (None, Some(pods @ 2..)) => format!("{done}/1 of {pods}"),
            (None, _) => format!("{done}/1"),
        };
        let end = status.completion_time.map_or(now, |end| end.0);
        let duration = status
            .start_time
            .map(|start| cell::since(Some(start.0), end));
        let mut cells = vec![
            cell::name(&self.metadata),
            state.into(),
            completions,
            duration.unwrap_or_default(),
            cell::age(&self.metadata, now),
        ];
        cells.extend(template::cells(spec.template, spec.selector.as_ref()));
        cells
    }
}

fn complete_spec(spec: &mut JobSpec) {
    if spec.parallelism.is_none() {
        spec.parallelism = Some(1);
        spec.completions.get_or_insert(1);
    }
    let overall = spec.backoff_limit_per_index.map_or(6, |_| i32::MAX);
    spec.backoff_limit.get_or_insert(overall);
    spec.completion_mode
        .get_or_insert_with(|| "NonIndexed".into());
    spec.suspend.get_or_insert(false);
    spec.manual_selector.get_or_insert(false);
    // A policy judges a pod by how it ended, so it must be allowed to end.
    let replacement = spec
        .pod_failure_policy
        .as_ref()
        .map_or("TerminatingOrFailed", |_| "Failed");
    spec.pod_replacement_policy
        .get_or_insert_with(|| replacement.into());
    let rules = spec
        .pod_failure_policy
        .iter_mut()
        .flat_map(|p| &mut p.rules);
    for pattern in rules.flat_map(|rule| &mut rule.on_pod_conditions).flatten() {
        if pattern.status.is_empty() {
            pattern.status = "True".into();
        }
    }
    template::complete(&mut spec.template);
}

/// Checks the spec of a Job, or of the Jobs that a CronJob will make.
pub fn check_spec(spec: &JobSpec, path: &str, admission: &mut Admission) {
    let mut spec = spec.clone();
    complete_spec(&mut spec);
    let at = |field| format!("{path}.{field}");
    template::check(
        &spec.template,
        &at("template"),
        &["OnFailure", "Never"],
        admission,
    );
    let problems = &mut admission.problems;
    problems.not_negative(at("activeDeadlineSeconds"), spec.active_deadline_seconds);
    for (field, number) in [
        ("parallelism", spec.parallelism),
        ("completions", spec.completions),
        ("backoffLimit", spec.backoff_limit),
        ("backoffLimitPerIndex", spec.backoff_limit_per_index),
        ("maxFailedIndexes", spec.max_failed_indexes),
        ("ttlSecondsAfterFinished", spec.ttl_seconds_after_finished),
    ] {
        problems.not_negative(at(field), number);
    }
    let mode = spec.completion_mode.as_deref();
    problems.one_of(at("completionMode"), mode, &["NonIndexed", "Indexed"]);
    if job::is_indexed(&spec) {
        problems.between(
            at("parallelism"),
            spec.parallelism,
            0,
            MAX_INDEXED_PARALLELISM,
        );
        if spec.completions.is_none() {
            problems.required(at("completions"), "when completion mode is Indexed");
        }
    }
    policies::check(&spec, path, problems);
}

fn check_change(new: &JobSpec, old: &JobSpec, job: &Job, problems: &mut Problems) {
    // An indexed Job can grow and shrink, if it runs all its indexes at once.
    if !job::is_indexed(new) || new.completions != new.parallelism {
        problems.immutable("spec.completions", &new.completions, &old.completions);
    }
    problems.immutable("spec.selector", &new.selector, &old.selector);
    problems.immutable(
        "spec.completionMode",
        &new.completion_mode,
        &old.completion_mode,
    );
    problems.immutable(
        "spec.podFailurePolicy",
        &new.pod_failure_policy,
        &old.pod_failure_policy,
    );
    problems.immutable(
        "spec.successPolicy",
        &new.success_policy,
        &old.success_policy,
    );
    problems.immutable("spec.managedBy", &new.managed_by, &old.managed_by);
    let limits = (&new.backoff_limit_per_index, &old.backoff_limit_per_index);
    problems.immutable("spec.backoffLimitPerIndex", limits.0, limits.1);

    // Until a suspended Job first starts, a queue may still choose where it is to run.
    let mut allowed = old.template.clone();
    if old.suspend == Some(true)
        && job.status.iter().all(|status| status.start_time.is_none())
        && let (Some(allowed), Some(wanted)) = (&mut allowed.spec, &new.template.spec)
    {
        allowed.node_selector.clone_from(&wanted.node_selector);
        allowed.affinity.clone_from(&wanted.affinity);
        allowed.tolerations.clone_from(&wanted.tolerations);
        allowed
            .scheduling_gates
            .clone_from(&wanted.scheduling_gates);
    }
    problems.immutable("spec.template", &new.template, &allowed);
}
