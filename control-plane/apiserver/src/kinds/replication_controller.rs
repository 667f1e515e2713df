//! ReplicationControllers: the ReplicaSet's forerunner, whose selector is a plain set of labels.

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::ReplicationController};
use quorumpi_api::selector;

use super::{Admission, Column, Kind, Selectable, cell, template};

impl Kind for ReplicationController {
    const COLUMNS: &[Column] = ReplicaSet::COLUMNS;
    const SELECTABLE: &[Selectable] = ReplicaSet::SELECTABLE;

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        let spec = self.spec.get_or_insert_default();
        spec.replicas.get_or_insert(1);
        let Some(pods) = &mut spec.template else {
            return;
        };
        template::complete(pods);
        let labels = pods.metadata.as_ref().and_then(|m| m.labels.clone());
        for unset in [&mut spec.selector, &mut self.metadata.labels] {
            *unset = unset.take().or_else(|| labels.clone());
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let (Some(spec), old) = (&self.spec, old.and_then(|old| old.spec.as_ref())) else {
            return;
        };
        match &spec.template {
            None => admission.problems.required("spec.template", ""),
            _ if old.is_some_and(|old| {
                old.template == spec.template && old.selector == spec.selector
            }) => {}
            Some(pods) => {
                let selector = selector::from_labels(spec.selector.as_ref());
                template::check_replicas(pods, &selector, admission);
            }
        }
        let problems = &mut admission.problems;
        problems.not_negative("spec.replicas", spec.replicas);
        problems.not_negative("spec.minReadySeconds", spec.min_ready_seconds);
        problems.not_negative("status.replicas", self.status.as_ref().map(|s| s.replicas));
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let mut cells = vec![
            cell::name(&self.metadata),
            cell::count(spec.replicas),
            status.replicas.to_string(),
            cell::count(status.ready_replicas),
            cell::age(&self.metadata, now),
        ];
        let selector = selector::from_labels(spec.selector.as_ref());
        cells.extend(template::cells(
            spec.template.unwrap_or_default(),
            Some(&selector),
        ));
        cells
    }
}
