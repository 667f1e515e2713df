//! Deployments and ReplicaSets: a pod template, and a number of replicas.

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentStrategy, ReplicaSet},
        autoscaling::v1::Scale,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{
    Admission,
    Column::{self, Plain, Wide},
    Kind, Selectable, cell, template,
};
use crate::{subresources::Subresource, validation::Problems};

impl Kind for Deployment {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Ready"),
        Plain("Up-to-date"),
        Plain("Available"),
        Plain("Age"),
        Wide("Containers"),
        Wide("Images"),
        Wide("Selector"),
    ];

    fn complete(&mut self, old: Option<&Self>, admission: &Admission) {
        let spec = self.spec.get_or_insert_default();
        spec.replicas.get_or_insert(1);
        spec.revision_history_limit.get_or_insert(10);
        spec.progress_deadline_seconds.get_or_insert(600);
        let strategy = spec.strategy.get_or_insert_default();
        if strategy.type_.get_or_insert_with(|| "RollingUpdate".into()) == "RollingUpdate" {
            let rolling = strategy.rolling_update.get_or_insert_default();
            for bound in [&mut rolling.max_surge, &mut rolling.max_unavailable] {
                bound.get_or_insert_with(|| IntOrString::String("25%".into()));
            }
        }
        template::complete(&mut spec.template);
        let Some(old) = old else { return };
        if admission.subresource == Some(Subresource::Status) {
            self.metadata.labels.clone_from(&old.metadata.labels);
        } else if self.metadata.annotations != old.metadata.annotations {
            // Its controller copies annotations to ReplicaSets, so they count as part of the spec.
            self.metadata.generation = old.metadata.generation.map(|generation| generation + 1);
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let (Some(spec), old) = (&self.spec, old.and_then(|old| old.spec.as_ref())) else {
            return;
        };
        if old.is_none_or(|old| old.template != spec.template || old.selector != spec.selector) {
            template::check_replicas(&spec.template, &spec.selector, admission);
        }
        let problems = &mut admission.problems;
        problems.not_negative("spec.replicas", spec.replicas);
        problems.not_negative("spec.minReadySeconds", spec.min_ready_seconds);
        problems.not_negative("spec.revisionHistoryLimit", spec.revision_history_limit);
        if let Some(status) = &self.status {
            problems.not_negative("status.replicas", status.replicas);
            problems.not_negative("status.updatedReplicas", status.updated_replicas);
            problems.not_negative("status.readyReplicas", status.ready_replicas);
            problems.not_negative("status.availableReplicas", status.available_replicas);
        }
        if spec.progress_deadline_seconds <= spec.min_ready_seconds.or(Some(0)) {
            let rule = "must be greater than minReadySeconds";
            problems.invalid(
                "spec.progressDeadlineSeconds",
                spec.progress_deadline_seconds,
                rule,
            );
        }
        if let Some(strategy) = &spec.strategy {
            check_strategy(strategy, problems);
        }
        if let Some(old) = old {
            problems.immutable("spec.selector", &spec.selector, &old.selector);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let (spec, status) = (
            self.spec.clone().unwrap_or_default(),
            self.status.clone().unwrap_or_default(),
        );
        let mut cells = vec![
            cell::name(&self.metadata),
            format!(
                "{}/{}",
                cell::count(status.ready_replicas),
                cell::count(spec.replicas)
            ),
            cell::count(status.updated_replicas),
            cell::count(status.available_replicas),
            cell::age(&self.metadata, now),
        ];
        cells.extend(template::cells(spec.template, Some(&spec.selector)));
        cells
    }
}

impl Kind for ReplicaSet {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Desired"),
        Plain("Current"),
        Plain("Ready"),
        Plain("Age"),
        Wide("Containers"),
        Wide("Images"),
        Wide("Selector"),
    ];
    const SELECTABLE: &[Selectable] = &[Selectable::text("status.replicas")];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        let spec = self.spec.get_or_insert_default();
        spec.replicas.get_or_insert(1);
        template::complete(spec.template.get_or_insert_default());
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let (Some(spec), old) = (&self.spec, old.and_then(|old| old.spec.as_ref())) else {
            return;
        };
        if let Some(template) = &spec.template
            && old.is_none_or(|old| old.template != spec.template || old.selector != spec.selector)
        {
            template::check_replicas(template, &spec.selector, admission);
        }
        let problems = &mut admission.problems;
        problems.not_negative("spec.replicas", spec.replicas);
        problems.not_negative("spec.minReadySeconds", spec.min_ready_seconds);
        if let Some(status) = &self.status {
            problems.not_negative("status.replicas", Some(status.replicas));
            problems.not_negative("status.readyReplicas", status.ready_replicas);
            problems.not_negative("status.availableReplicas", status.available_replicas);
        }
        if let Some(old) = old {
            problems.immutable("spec.selector", &spec.selector, &old.selector);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let (spec, status) = (
            self.spec.clone().unwrap_or_default(),
            self.status.clone().unwrap_or_default(),
        );
        let mut cells = vec![
            cell::name(&self.metadata),
            cell::count(spec.replicas),
            status.replicas.to_string(),
            cell::count(status.ready_replicas),
            cell::age(&self.metadata, now),
        ];
        cells.extend(template::cells(
            spec.template.unwrap_or_default(),
            Some(&spec.selector),
        ));
        cells
    }
}

impl Kind for Scale {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Desired"),
        Plain("Available"),
        Plain("Age"),
    ];

    /// A Scale is never stored. The workload that it changes is validated instead.
    fn validate(&self, _: Option<&Self>, _: &mut Admission) {}

    fn cells(&self, now: Timestamp) -> Vec<String> {
        vec![
            cell::name(&self.metadata),
            cell::count(self.spec.as_ref().and_then(|spec| spec.replicas)),
            cell::count(self.status.as_ref().map(|status| status.replicas)),
            cell::age(&self.metadata, now),
        ]
    }
}

fn check_strategy(strategy: &DeploymentStrategy, problems: &mut Problems) {
    problems.one_of(
        "spec.strategy",
        strategy.type_.as_deref(),
        &["Recreate", "RollingUpdate"],
    );
    let Some(rolling) = &strategy.rolling_update else {
        return;
    };
    let path = "spec.strategy.rollingUpdate";
    if strategy.type_.as_deref() == Some("Recreate") {
        return problems.forbidden(
            path,
            "may not be specified when strategy `type` is 'Recreate'",
        );
    }
    let (field, value) = (
        format!("{path}.maxUnavailable"),
        rolling.max_unavailable.as_ref(),
    );
    let surge = template::check_portion(
        &format!("{path}.maxSurge"),
        rolling.max_surge.as_ref(),
        false,
        problems,
    );
    if (
        surge,
        template::check_portion(&field, value, true, problems),
    ) == (Some(0), Some(0))
    {
        problems.invalid(field, value, "may not be 0 when `maxSurge` is 0");
    }
}
