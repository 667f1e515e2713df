//! Storage that outlives a pod. A *volume* is a place for data, a *claim* is a namespace's request
//! for one, and a *class* says how to make a volume for a claim that finds none.

pub mod claim;
mod class;
mod volume;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta};
use quorumpi_api::{quantity::Amount, volume::storage};

use crate::validation::Problems;

/// The access modes, and what tables call them.
const MODES: [(&str, &str); 4] = [
    ("ReadWriteOnce", "RWO"),
    ("ReadOnlyMany", "ROX"),
    ("ReadWriteMany", "RWX"),
    ("ReadWriteOncePod", "RWOP"),
];

/// Gives a new object the finalizer that keeps it while it is in use.
fn protect(metadata: &mut ObjectMeta, finalizer: &str) {
    let finalizers = metadata.finalizers.get_or_insert_default();
    if !finalizers.iter().any(|held| held == finalizer) {
        finalizers.push(finalizer.into());
    }
}

/// Checks `accessModes` and `volumeMode` in the spec at `path`.
fn check_modes(path: &str, access: Option<&[String]>, mode: Option<&str>, problems: &mut Problems) {
    let (field, access) = (format!("{path}.accessModes"), access.unwrap_or_default());
    if access.is_empty() {
        problems.required(&field, "at least 1 access mode is required");
    } else if access.len() > 1 && access.iter().any(|mode| mode == "ReadWriteOncePod") {
        let why = "may not use ReadWriteOncePod with other access modes";
        problems.forbidden(&field, why);
    }
    for mode in access {
        problems.one_of(&field, Some(mode), &MODES.map(|(name, _)| name));
    }
    match (format!("{path}.volumeMode"), mode) {
        (field, Some("Block")) => {
            problems.forbidden(field, "quorumpi has no raw block volumes; use Filesystem");
        }
        (field, mode) => problems.one_of(field, mode, &["Filesystem"]),
    }
}

fn check_size(field: &str, amounts: Option<&BTreeMap<String, Quantity>>, problems: &mut Problems) {
    match storage(amounts) {
        None => problems.required(field, ""),
        Some(size) if size > Amount::default() => {}
        Some(size) => problems.invalid(field, size.to_string(), "must be greater than zero"),
    }
}

fn modes_cell(access: Option<&[String]>) -> String {
    let has = |name: &str| access.unwrap_or_default().iter().any(|mode| mode == name);
    let short = MODES.iter().filter(|mode| has(mode.0)).map(|mode| mode.1);
    Vec::from_iter(short).join(",")
}

fn size_cell(amounts: Option<&BTreeMap<String, Quantity>>) -> String {
    let size = storage(amounts).map(|size| size.to_string());
    size.unwrap_or_default()
}

/// An object's phase, or else that it is being deleted.
fn phase_cell(metadata: &ObjectMeta, phase: Option<String>) -> String {
    match metadata.deletion_timestamp {
        Some(_) => "Terminating".into(),
        None => phase.unwrap_or_default(),
    }
}
