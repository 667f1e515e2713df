//! DaemonSets: one pod on each node.

use jiff::Timestamp;
use k8s_openapi::{
    api::apps::v1::{DaemonSet, DaemonSetUpdateStrategy},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use quorumpi_api::pod::TEMPLATE_GENERATION;

use super::{
    Admission,
    Column::{self, Plain, Wide},
    Kind, cell, template,
};
use crate::validation::Problems;

impl Kind for DaemonSet {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Desired"),
        Plain("Current"),
        Plain("Ready"),
        Plain("Up-to-date"),
        Plain("Available"),
        Plain("Node Selector"),
        Plain("Age"),
        Wide("Containers"),
        Wide("Images"),
        Wide("Selector"),
    ];

    fn complete(&mut self, old: Option<&Self>, _: &Admission) {
        let spec = self.spec.get_or_insert_default();
        spec.revision_history_limit.get_or_insert(10);
        let strategy = spec.update_strategy.get_or_insert_default();
        if strategy.type_.get_or_insert_with(|| "RollingUpdate".into()) == "RollingUpdate" {
            let rolling = strategy.rolling_update.get_or_insert_default();
            rolling.max_unavailable.get_or_insert(IntOrString::Int(1));
            rolling.max_surge.get_or_insert(IntOrString::Int(0));
        }
        template::complete(&mut spec.template);
        let changed = old
            .and_then(|old| old.spec.as_ref())
            .is_none_or(|old| old.template != spec.template);
        let before = old.and_then(|old| old.annotations().get(TEMPLATE_GENERATION)?.parse().ok());
        let generation = before.unwrap_or(0_i64).saturating_add(changed.into());
        self.annotations_mut()
            .insert(TEMPLATE_GENERATION.into(), generation.to_string());
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let (Some(spec), old) = (&self.spec, old.and_then(|old| old.spec.as_ref())) else {
            return;
        };
        if old.is_none_or(|old| old.template != spec.template) {
            template::check_replicas(&spec.template, &spec.selector, admission);
        }
        let problems = &mut admission.problems;
        problems.not_negative("spec.minReadySeconds", spec.min_ready_seconds);
        problems.not_negative("spec.revisionHistoryLimit", spec.revision_history_limit);
        if let Some(strategy) = &spec.update_strategy {
            check_strategy(strategy, problems);
        }
        if let Some(old) = old {
            problems.immutable("spec.selector", &spec.selector, &old.selector);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let labels = spec.template.spec.iter().flat_map(|pod| &pod.node_selector);
        let labels = Vec::from_iter(
            labels
                .flatten()
                .map(|(key, value)| format!("{key}={value}")),
        );
        let mut cells = vec![
            cell::name(&self.metadata),
            status.desired_number_scheduled.to_string(),
            status.current_number_scheduled.to_string(),
            status.number_ready.to_string(),
            cell::count(status.updated_number_scheduled),
            cell::count(status.number_available),
            cell::or_none(Some(&labels.join(","))),
            cell::age(&self.metadata, now),
        ];
        cells.extend(template::cells(spec.template, Some(&spec.selector)));
        cells
    }
}

fn check_strategy(strategy: &DaemonSetUpdateStrategy, problems: &mut Problems) {
    let type_ = strategy.type_.as_deref();
    problems.one_of("spec.updateStrategy", type_, &["OnDelete", "RollingUpdate"]);
    let Some(rolling) = strategy
        .rolling_update
        .as_ref()
        .filter(|_| type_ == Some("RollingUpdate"))
    else {
        return;
    };
    let at = |field| format!("spec.updateStrategy.rollingUpdate.{field}");
    let surge =
        template::check_portion(&at("maxSurge"), rolling.max_surge.as_ref(), true, problems);
    let unavailable = rolling.max_unavailable.as_ref();
    match (
        surge,
        template::check_portion(&at("maxUnavailable"), unavailable, true, problems),
    ) {
        (Some(0), Some(0)) => {
            problems.required(at("maxUnavailable"), "cannot be 0 when maxSurge is 0")
        }
        (Some(1..), Some(1..)) => {
            let rule = "may not be set when maxUnavailable is non-zero";
            problems.invalid(at("maxSurge"), &rolling.max_surge, rule);
        }
        _ => {}
    }
}
