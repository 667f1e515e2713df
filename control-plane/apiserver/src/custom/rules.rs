//! What makes a definition invalid, apart from its schemas.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinitionNames, SelectableField,
};
use serde::Deserialize;

use super::{
    Schema, columns,
    definition::{Spec, Version},
    path, structure,
};
use crate::{
    call::Call,
    error::{ApiError, Result},
    kinds::{self, Admission, DEFINITIONS},
    limits::{MAX_DEFINITIONS, MAX_VERSIONS},
    object::{Object, peek},
    validation::{NameRule, Problems},
};

const APPROVAL: &str = "api-approved.kubernetes.io";

pub fn check_names(object: &Object, spec: &Spec, problems: &mut Problems) {
    let (group, names) = (&*spec.group, &spec.names);
    if object.name() != format!("{}.{group}", names.plural) {
        problems.invalid(
            "metadata.name",
            object.name(),
            r#"must be spec.names.plural+"."+spec.group"#,
        );
    }
    problems.name("spec.group", Some(group), NameRule::Subdomain);
    let is_approved = object
        .metadata
        .annotations
        .as_ref()
        .is_some_and(|all| all.contains_key(APPROVAL));
    let is_protected = [".k8s.io", ".kubernetes.io"]
        .iter()
        .any(|end| format!(".{group}").ends_with(end));
    if !group.is_empty() && !group.contains('.') {
        problems.invalid(
            "spec.group",
            group,
            "should be a domain with at least one dot",
        );
    } else if !group.is_empty() && kinds::is_built_in(group) {
        problems.forbidden("spec.group", "quorumpi serves this group itself");
    } else if is_protected && !is_approved {
        problems.required(
            format!("metadata.annotations[{APPROVAL}]"),
            "protected groups must have this annotation",
        );
    }
    match &*spec.scope {
        "" => problems.required("spec.scope", ""),
        scope => problems.one_of("spec.scope", Some(scope), &["Cluster", "Namespaced"]),
    }
    let mut label = |field: &str, name: Option<String>| {
        problems.name(
            format!("spec.names.{field}"),
            name.as_deref(),
            NameRule::LetterLabel,
        )
    };
    label("plural", Some(names.plural.clone()));
    label("singular", names.singular.clone());
    label("kind", Some(names.kind.to_ascii_lowercase()));
    label(
        "listKind",
        names.list_kind.as_deref().map(str::to_ascii_lowercase),
    );
    for (field, list) in [
        ("shortNames", &names.short_names),
        ("categories", &names.categories),
    ] {
        for (index, name) in list.iter().flatten().enumerate() {
            label(&format!("{field}[{index}]"), Some(name.clone()));
        }
    }
}

pub fn check_versions(object: &Object, spec: &Spec, admission: &mut Admission) {
    let (versions, problems) = (&spec.versions, &mut admission.problems);
    let names = BTreeSet::from_iter(versions.iter().map(|version| &*version.name));
    problems.at_most_items("spec.versions", versions.len(), MAX_VERSIONS);
    if names.len() < versions.len() {
        problems.invalid("spec.versions", &names, "must contain unique version names");
    }
    if versions.iter().filter(|version| version.storage).count() != 1 {
        problems.invalid(
            "spec.versions",
            &names,
            "must have exactly one version marked as storage version",
        );
    }
    let stored = object.rest["status"]["storedVersions"]
        .as_array()
        .into_iter()
        .flatten();
    for (index, name) in stored
        .enumerate()
        .filter(|(_, name)| !names.contains(name.as_str().unwrap_or_default()))
    {
        problems.invalid(
            format!("status.storedVersions[{index}]"),
            name,
            "must remain in spec.versions while objects may be stored in it",
        );
    }
    // As upstream, a mistake that all versions share is named once.
    let is_shared = versions
        .iter()
        .all(|version| version.schema() == versions[0].schema());
    for (index, version) in versions.iter().enumerate().take(MAX_VERSIONS) {
        let path = format!("spec.versions[{index}]");
        admission.problems.name(
            format!("{path}.name"),
            Some(&version.name),
            NameRule::LetterLabel,
        );
        if version.schema().is_null() {
            admission
                .problems
                .required(format!("{path}.schema.openAPIV3Schema"), "");
        } else if !is_shared {
            structure::check_root(
                version.schema(),
                &format!("{path}.schema.openAPIV3Schema"),
                admission,
            );
        } else if index == 0 {
            structure::check_root(
                version.schema(),
                "spec.validation.openAPIV3Schema",
                admission,
            );
        }
        check_paths(
            version,
            if versions.len() == 1 { "spec" } else { &path },
            admission,
        );
    }
}

/// Checks the places in an object that a version names.
fn check_paths(version: &Version, path: &str, admission: &mut Admission) {
    for (index, column) in version.additional_printer_columns.iter().enumerate() {
        columns::check(
            column,
            &format!("{path}.additionalPrinterColumns[{index}]"),
            admission,
        );
    }
    let problems = &mut admission.problems;
    if let Some(scale) = &version.subresources.scale {
        for (field, place, roots) in [
            (
                "specReplicasPath",
                Some(&scale.spec_replicas_path),
                &[".spec."][..],
            ),
            (
                "statusReplicasPath",
                Some(&scale.status_replicas_path),
                &[".status."],
            ),
            (
                "labelSelectorPath",
                scale.label_selector_path.as_ref(),
                &[".spec.", ".status."],
            ),
        ] {
            let is_good = |place: &&String| {
                path::is_plain(place) && roots.iter().any(|root| place.starts_with(root))
            };
            if let Some(place) = place.filter(|place| !is_good(place)) {
                let rule = format!("should be a simple path under {}", roots.join(" or "));
                problems.invalid(format!("{path}.subresources.scale.{field}"), place, rule);
            }
        }
    }
    let schema = Schema::of_resource(version.schema()).unwrap_or_default();
    for (index, SelectableField { json_path }) in version.selectable_fields.iter().enumerate() {
        let field = json_path
            .split('.')
            .skip(1)
            .try_fold(&schema, Schema::field);
        if !path::is_plain(json_path)
            || !field.is_some_and(|field| matches!(&*field.sort, "boolean" | "integer" | "string"))
        {
            let rule = "must be a simple path to a string, a boolean or an integer";
            problems.invalid(
                format!("{path}.selectableFields[{index}].jsonPath"),
                json_path,
                rule,
            );
        }
    }
}

/// Checks a definition against the others. Upstream stores one whose names are taken, and never serves it.
pub fn check_against_others(call: &Call, object: &Object, is_new: bool) -> Result<()> {
    let others = call
        .server
        .store
        .local()
        .list(&DEFINITIONS.prefix(""))
        .entries;
    let refuse = |why: String| Err(ApiError::forbidden(&DEFINITIONS, object.name(), why));
    if is_new && others.len() >= MAX_DEFINITIONS {
        return refuse(format!("a cluster may have {MAX_DEFINITIONS} definitions"));
    }
    let words = |names: CustomResourceDefinitionNames| {
        let all = [names.kind, names.plural]
            .into_iter()
            .chain(names.singular)
            .chain(names.list_kind);
        BTreeSet::from_iter(all.chain(names.short_names.into_iter().flatten()))
    };
    let (own, key) = (
        words(Deserialize::deserialize(object.spec("names"))?),
        DEFINITIONS.key("", object.name()),
    );
    let group = |key: &str| {
        key.rsplit('/')
            .next()
            .and_then(|name| name.split_once('.'))
            .map(|name| name.1.to_owned())
    };
    for other in others
        .iter()
        .filter(|other| other.key != key && group(&other.key) == group(&key))
    {
        let theirs = words(peek(&other.value, "spec.names")?.unwrap_or_default());
        if let Some(name) = own.intersection(&theirs).next() {
            return refuse(format!(
                "another definition in its group already uses the name {name:?}"
            ));
        }
    }
    Ok(())
}
