//! PersistentVolumes. The agents mount those that are a `hostPath` or `local`.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeSpec};
use quorumpi_api::volume::VOLUME_PROTECTION;
use serde_json::{Map, Value, json};

use super::{check_modes, check_size, modes_cell, phase_cell, protect, size_cell};
use crate::{
    kinds::{
        Admission,
        Column::{self, Plain, Wide},
        Kind, cell,
        pod::{validate_placement::node_term, validate_volumes::HOST_PATH_TYPES},
    },
    validation::{NameRule, Problems},
};

/// The fields of the spec that do not say where the data is. Each of the others is a source.
const SETTINGS: [&str; 9] = [
    "accessModes",
    "capacity",
    "claimRef",
    "mountOptions",
    "nodeAffinity",
    "persistentVolumeReclaimPolicy",
    "storageClassName",
    "volumeAttributesClassName",
    "volumeMode",
];

impl Kind for PersistentVolume {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Capacity"),
        Plain("Access Modes"),
        Plain("Reclaim Policy"),
        Plain("Status"),
        Plain("Claim"),
        Plain("StorageClass"),
        Plain("VolumeAttributesClass"),
        Plain("Reason"),
        Plain("Age"),
        Wide("VolumeMode"),
    ];

    fn complete(&mut self, old: Option<&Self>, _: &Admission) {
        let spec = self.spec.get_or_insert_default();
        spec.volume_mode.get_or_insert_with(|| "Filesystem".into());
        spec.persistent_volume_reclaim_policy
            .get_or_insert_with(|| "Retain".into());
        if let Some(host) = &mut spec.host_path {
            host.type_.get_or_insert_default();
        }
        if old.is_none() {
            protect(&mut self.metadata, VOLUME_PROTECTION);
            let status = self.status.get_or_insert_default();
            status.phase = Some("Pending".into());
            status.last_phase_transition_time = self.metadata.creation_timestamp.clone();
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let (Some(spec), old) = (&self.spec, old.and_then(|old| old.spec.as_ref())) else {
            return;
        };
        let problems = &mut admission.problems;
        let (access, mode) = (spec.access_modes.as_deref(), spec.volume_mode.as_deref());
        check_modes("spec", access, mode, problems);
        check_size("spec.capacity", spec.capacity.as_ref(), problems);
        let class = spec.storage_class_name.as_deref();
        problems.name("spec.storageClassName", class, NameRule::Subdomain);
        let (field, policy) = (
            "spec.persistentVolumeReclaimPolicy",
            spec.persistent_volume_reclaim_policy.as_deref(),
        );
        problems.one_of(field, policy, &["Delete", "Recycle", "Retain"]);
        check_place(spec, problems);
        if let Some(old) = old {
            if sources(old) != sources(spec) {
                let why = "spec.persistentvolumesource is immutable after creation";
                problems.forbidden("spec.persistentvolumesource", why);
            }
            if old.node_affinity.is_some() {
                problems.immutable("nodeAffinity", &spec.node_affinity, &old.node_affinity);
            }
        }
        let mut ignored = Vec::from_iter(sources(spec).keys().cloned());
        ignored.retain(|source| source != "hostPath" && source != "local");
        for (field, is_set) in [
            ("mountOptions", spec.mount_options.is_some()),
            (
                "volumeAttributesClassName",
                spec.volume_attributes_class_name.is_some(),
            ),
            (
                "persistentVolumeReclaimPolicy (Recycle)",
                policy == Some("Recycle"),
            ),
        ] {
            ignored.extend(is_set.then(|| field.into()));
        }
        for field in ignored {
            admission.unheeded(&format!("spec.{field}"));
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let claim = spec.claim_ref.map(|claim| {
            let parts = [claim.namespace, claim.name];
            parts.map(Option::unwrap_or_default).join("/")
        });
        vec![
            cell::name(&self.metadata),
            size_cell(spec.capacity.as_ref()),
            modes_cell(spec.access_modes.as_deref()),
            spec.persistent_volume_reclaim_policy.unwrap_or_default(),
            phase_cell(&self.metadata, status.phase),
            claim.unwrap_or_default(),
            spec.storage_class_name.unwrap_or_default(),
            (spec.volume_attributes_class_name).unwrap_or("<unset>".into()),
            status.reason.unwrap_or_default(),
            cell::age(&self.metadata, now),
            spec.volume_mode.unwrap_or_default(),
        ]
    }
}

fn sources(spec: &PersistentVolumeSpec) -> Map<String, Value> {
    let mut fields = json!(spec).as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| !SETTINGS.contains(&name.as_str()));
    fields
}

/// Checks where the data is, and which nodes can reach it.
fn check_place(spec: &PersistentVolumeSpec, problems: &mut Problems) {
    match sources(spec).len() {
        0 => problems.required("spec", "must specify a volume type"),
        1 => {}
        _ => problems.forbidden("spec", "may not specify more than 1 volume type"),
    }
    let host = spec.host_path.as_ref();
    for (field, path) in [
        ("spec.hostPath.path", host.map(|it| &it.path)),
        ("spec.local.path", spec.local.as_ref().map(|it| &it.path)),
    ] {
        let is_plain = |path: &str| path.starts_with('/') && path.split('/').all(|it| it != "..");
        if path.is_some_and(|path| !is_plain(path)) {
            let rule = "must be an absolute path, and must not contain '..'";
            problems.invalid(field, path, rule);
        }
    }
    let type_ = host.and_then(|host| host.type_.as_deref());
    problems.one_of("spec.hostPath.type", type_, HOST_PATH_TYPES);
    let Some(affinity) = &spec.node_affinity else {
        if spec.local.is_some() {
            problems.required("spec.nodeAffinity", "Local volume requires node affinity");
        }
        return;
    };
    let path = "spec.nodeAffinity.required.nodeSelectorTerms";
    let terms = affinity.required.iter();
    let terms = Vec::from_iter(terms.flat_map(|it| &it.node_selector_terms));
    if terms.is_empty() {
        problems.required(path, "must have at least one node selector term");
    }
    for (index, term) in terms.iter().enumerate() {
        node_term(term, &format!("{path}[{index}]"), problems);
    }
}
