//! PersistentVolumeClaims.
//!
//! Left out: resizing. A folder has no size to change.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use quorumpi_api::volume::CLAIM_PROTECTION;

use super::{check_modes, check_size, modes_cell, phase_cell, protect, size_cell};
use crate::{
    kinds::{
        Admission,
        Column::{self, Plain, Wide},
        Kind, cell,
    },
    validation::NameRule,
};

impl Kind for PersistentVolumeClaim {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Status"),
        Plain("Volume"),
        Plain("Capacity"),
        Plain("Access Modes"),
        Plain("StorageClass"),
        Plain("VolumeAttributesClass"),
        Plain("Age"),
        Wide("VolumeMode"),
    ];

    fn complete(&mut self, old: Option<&Self>, _: &Admission) {
        complete(self);
        if old.is_none() {
            protect(&mut self.metadata, CLAIM_PROTECTION);
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let Some(spec) = &self.spec else { return };
        let Some(mut allowed) = old.and_then(|old| old.spec.clone()) else {
            return check(spec, "spec", admission);
        };
        // Binding fills in the volume, and a class that becomes the default fills in the class.
        allowed.volume_name = allowed.volume_name.or(spec.volume_name.clone());
        allowed.storage_class_name = allowed
            .storage_class_name
            .or(spec.storage_class_name.clone());
        check_names(spec, "spec", admission);
        if allowed.resources != spec.resources {
            let why = "quorumpi does not resize claims; nor does it hold a pod to its claim's size";
            admission.problems.forbidden("spec", why);
        } else if allowed != *spec {
            let why = "spec is immutable after creation";
            admission.problems.forbidden("spec", why);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        vec![
            cell::name(&self.metadata),
            phase_cell(&self.metadata, status.phase),
            spec.volume_name.unwrap_or_default(),
            size_cell(status.capacity.as_ref()),
            modes_cell(status.access_modes.as_deref()),
            spec.storage_class_name.unwrap_or_default(),
            (spec.volume_attributes_class_name).unwrap_or("<unset>".into()),
            cell::age(&self.metadata, now),
            spec.volume_mode.unwrap_or_default(),
        ]
    }
}

/// The defaults of a claim, or of a template for claims.
pub fn complete(claim: &mut PersistentVolumeClaim) {
    let spec = claim.spec.get_or_insert_default();
    spec.volume_mode.get_or_insert_with(|| "Filesystem".into());
    let status = claim.status.get_or_insert_default();
    status.phase.get_or_insert_with(|| "Pending".into());
}

/// Checks the spec of either.
pub fn check(spec: &PersistentVolumeClaimSpec, path: &str, admission: &mut Admission) {
    let problems = &mut admission.problems;
    let (access, mode) = (spec.access_modes.as_deref(), spec.volume_mode.as_deref());
    check_modes(path, access, mode, problems);
    let requests = spec.resources.as_ref().and_then(|it| it.requests.as_ref());
    check_size(&format!("{path}.resources[storage]"), requests, problems);
    problems.selector(format!("{path}.selector"), spec.selector.as_ref());
    check_names(spec, path, admission);
    for (field, is_set) in [
        ("dataSource", spec.data_source.is_some()),
        ("dataSourceRef", spec.data_source_ref.is_some()),
        (
            "volumeAttributesClassName",
            spec.volume_attributes_class_name.is_some(),
        ),
    ] {
        if is_set {
            admission.unheeded(&format!("{path}.{field}"));
        }
    }
}

fn check_names(spec: &PersistentVolumeClaimSpec, path: &str, admission: &mut Admission) {
    for (field, name) in [
        ("storageClassName", &spec.storage_class_name),
        ("volumeName", &spec.volume_name),
    ] {
        let (field, name) = (format!("{path}.{field}"), name.as_deref());
        let name = name.filter(|name| !name.is_empty());
        admission.problems.name(field, name, NameRule::Subdomain);
    }
}
