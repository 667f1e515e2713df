//! StatefulSets, and the ControllerRevisions in which they and DaemonSets keep their templates.

use std::collections::HashSet;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ControllerRevision, StatefulSet, StatefulSetSpec};
use quorumpi_api::{pod::controller_of, volume};

use super::{
    Admission,
    Column::{self, Plain, Wide},
    Kind, cell, storage, template,
};
use crate::validation::{NameRule, Problems};

impl Kind for StatefulSet {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Ready"),
        Plain("Age"),
        Wide("Containers"),
        Wide("Images"),
    ];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        let spec = self.spec.get_or_insert_default();
        spec.replicas.get_or_insert(1);
        spec.revision_history_limit.get_or_insert(10);
        spec.service_name.get_or_insert_default();
        spec.pod_management_policy
            .get_or_insert_with(|| "OrderedReady".into());
        let strategy = spec.update_strategy.get_or_insert_default();
        if strategy.type_.is_none() {
            strategy.type_ = Some("RollingUpdate".into());
            strategy.rolling_update.get_or_insert_default();
        }
        if let Some(rolling) = &mut strategy.rolling_update {
            rolling.partition.get_or_insert(0);
        }
        let claims = spec
            .persistent_volume_claim_retention_policy
            .get_or_insert_default();
        for when in [&mut claims.when_deleted, &mut claims.when_scaled] {
            when.get_or_insert_with(|| "Retain".into());
        }
        let claims = spec.volume_claim_templates.iter_mut().flatten();
        claims.for_each(storage::claim::complete);
        template::complete(&mut spec.template);
        self.status
            .get_or_insert_default()
            .available_replicas
            .get_or_insert(0);
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let (Some(spec), old) = (&self.spec, old.and_then(|old| old.spec.as_ref())) else {
            return;
        };
        if old.is_none_or(|old| old.template != spec.template) {
            check_template(spec, admission);
        }
        let rolling = spec
            .update_strategy
            .as_ref()
            .and_then(|s| s.rolling_update.as_ref());
        if rolling.is_some_and(|rolling| rolling.max_unavailable.is_some()) {
            admission.unheeded("spec.updateStrategy.rollingUpdate.maxUnavailable");
        }
        let problems = &mut admission.problems;
        problems.not_negative("spec.replicas", spec.replicas);
        problems.not_negative("spec.minReadySeconds", spec.min_ready_seconds);
        problems.not_negative(
            "spec.ordinals.start",
            spec.ordinals.as_ref().and_then(|o| o.start),
        );
        let service = spec.service_name.as_deref().filter(|name| !name.is_empty());
        problems.name("spec.serviceName", service, NameRule::Label);
        let policy = spec.pod_management_policy.as_deref();
        problems.among(
            "spec.podManagementPolicy",
            policy,
            &["OrderedReady", "Parallel"],
        );
        check_strategy(spec, problems);
        if let Some(policy) = &spec.persistent_volume_claim_retention_policy {
            for (field, fate) in [
                ("whenDeleted", &policy.when_deleted),
                ("whenScaled", &policy.when_scaled),
            ] {
                let field = format!("spec.persistentVolumeClaimRetentionPolicy.{field}");
                problems.one_of(field, fate.as_deref(), &["Delete", "Retain"]);
            }
        }
        if old.is_some_and(|old| frozen(old) != frozen(spec)) {
            let why = "updates to statefulset spec for fields other than 'replicas', 'ordinals', \
                'template', 'updateStrategy', 'revisionHistoryLimit', \
                'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden";
            problems.forbidden("spec", why);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let ready = self
            .status
            .as_ref()
            .and_then(|status| status.ready_replicas);
        let [containers, images, _] = template::cells(spec.template, None);
        vec![
            cell::name(&self.metadata),
            format!("{}/{}", cell::count(ready), cell::count(spec.replicas)),
            cell::age(&self.metadata, now),
            containers,
            images,
        ]
    }
}

/// The pods' template is checked as the controller will use it, with a volume for each claim.
fn check_template(spec: &StatefulSetSpec, admission: &mut Admission) {
    let (mut template, mut names) = (spec.template.clone(), HashSet::new());
    for (index, claim) in spec.volume_claim_templates.iter().flatten().enumerate() {
        let (path, name) = (
            format!("spec.volumeClaimTemplates[{index}]"),
            cell::name(&claim.metadata),
        );
        let (field, problems) = (format!("{path}.metadata.name"), &mut admission.problems);
        problems.name(&field, Some(&name), NameRule::Label);
        problems.labels_and_annotations(&format!("{path}.metadata"), &claim.metadata);
        if !names.insert(name.clone()) {
            problems.duplicate(field, &name);
        }
        let wanted = claim.spec.clone().unwrap_or_default();
        storage::claim::check(&wanted, &format!("{path}.spec"), admission);
        volume::attach(template.spec.get_or_insert_default(), &name, &name);
    }
    template::check_replicas(&template, &spec.selector, admission);
}

fn check_strategy(spec: &StatefulSetSpec, problems: &mut Problems) {
    let Some(strategy) = &spec.update_strategy else {
        return;
    };
    let (type_, path) = (
        strategy.type_.as_deref(),
        "spec.updateStrategy.rollingUpdate",
    );
    problems.among("spec.updateStrategy", type_, &["OnDelete", "RollingUpdate"]);
    match &strategy.rolling_update {
        Some(rolling) if type_ == Some("OnDelete") => {
            problems.invalid(
                path,
                rolling,
                "only allowed for updateStrategy 'RollingUpdate'",
            );
        }
        Some(rolling) => problems.not_negative(format!("{path}.partition"), rolling.partition),
        None => {}
    }
}

/// The fields that cannot change.
fn frozen(spec: &StatefulSetSpec) -> impl PartialEq {
    let claims = &spec.volume_claim_templates;
    (
        &spec.selector,
        &spec.service_name,
        &spec.pod_management_policy,
        claims,
    )
}

impl Kind for ControllerRevision {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Controller"),
        Plain("Revision"),
        Plain("Age"),
    ];

    fn validate(&self, old: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        problems.not_negative("revision", Some(self.revision));
        if self.data.is_none() {
            problems.required("data", "");
        }
        if let Some(old) = old {
            problems.immutable("data", &self.data, &old.data);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let owner = controller_of(&self.metadata).map(|owner| {
            let group = owner
                .api_version
                .split_once('/')
                .map(|(group, _)| format!(".{group}"));
            format!(
                "{}{}/{}",
                owner.kind.to_lowercase(),
                group.unwrap_or_default(),
                owner.name
            )
        });
        vec![
            cell::name(&self.metadata),
            cell::or_none(owner.as_deref()),
            self.revision.to_string(),
            cell::age(&self.metadata, now),
        ]
    }
}
