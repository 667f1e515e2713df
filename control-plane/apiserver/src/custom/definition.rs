//! CustomResourceDefinitions themselves.
//!
//! Every member serves a definition from the moment that it is stored, so it is `Established` at
//! once. Deleting one adds a finalizer, under which a controller deletes its objects first.

use jiff::Timestamp;
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceColumnDefinition, CustomResourceDefinitionNames,
        CustomResourceSubresourceScale, SelectableField,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use quorumpi_api::definition::CLEANUP_FINALIZER;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    path,
    rules::{check_names, check_versions},
};
use crate::{
    error::Result,
    kinds::{Admission, Column},
    object::Object,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub group: String,
    pub names: CustomResourceDefinitionNames,
    pub scope: String,
    pub versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Version {
    pub name: String,
    pub served: bool,
    pub storage: bool,
    pub deprecated: bool,
    pub deprecation_warning: Option<String>,
    schema: Value,
    pub subresources: Subresources,
    pub additional_printer_columns: Vec<CustomResourceColumnDefinition>,
    pub selectable_fields: Vec<SelectableField>,
}

#[derive(Default, Deserialize)]
pub struct Subresources {
    pub status: Option<Value>,
    pub scale: Option<CustomResourceSubresourceScale>,
}

impl Version {
    pub fn schema(&self) -> &Value {
        &self.schema["openAPIV3Schema"]
    }
}

pub const COLUMNS: &[Column] = &[Column::Plain("Name"), Column::Plain("Created At")];

pub fn cells(object: &Object, _: Timestamp) -> Result<Vec<String>> {
    let created = object.metadata.creation_timestamp.as_ref();
    Ok(vec![
        object.name().into(),
        created
            .map(|time| format!("{:.0}", time.0))
            .unwrap_or_default(),
    ])
}

/// Fills in a definition's defaults and its status, and notes what is wrong with it.
pub fn admit(object: &Object, old: Option<&Object>, admission: &mut Admission) -> Result<Object> {
    let mut value = object.to_value()?;
    let kind = value["spec"]["names"]["kind"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    for (place, default) in [
        (".spec.names.singular", kind.to_lowercase()),
        (".spec.names.listKind", format!("{kind}List")),
        (".spec.conversion.strategy", "None".into()),
    ] {
        if path::at(&value, place).is_null() {
            path::put(&mut value, place, default.into());
        }
    }
    let spec = Spec::deserialize(&value["spec"])?;
    let stored = spec
        .versions
        .iter()
        .filter(|version| version.storage)
        .map(|version| json!(version.name));
    let mut versions = value["status"]["storedVersions"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    versions.extend(Vec::from_iter(
        stored.filter(|name| !versions.contains(name)).take(1),
    ));
    value["status"]["storedVersions"] = versions.into();
    value["status"]["acceptedNames"] = value["spec"]["names"].clone();
    let mut new = Object::from_value(value)?;
    note(
        &mut new,
        "NamesAccepted",
        "NoConflicts",
        "no conflicts found",
        admission.now,
    );
    note(
        &mut new,
        "Established",
        "InitialNamesAccepted",
        "the initial names have been accepted",
        admission.now,
    );

    check_names(&new, &spec, &mut admission.problems);
    check_versions(&new, &spec, admission);
    let problems = &mut admission.problems;
    match new.spec("conversion")["strategy"].as_str() {
        Some("Webhook") => problems.forbidden(
            "spec.conversion.strategy",
            "quorumpi calls no conversion webhooks; use None",
        ),
        strategy => problems.one_of("spec.conversion.strategy", strategy, &["None", "Webhook"]),
    }
    if new.spec("preserveUnknownFields") == true {
        problems.invalid(
            "spec.preserveUnknownFields",
            true,
            "set x-kubernetes-preserve-unknown-fields in the schema instead",
        );
    }
    if let Some(old) = old {
        for place in ["group", "scope", "names.kind", "names.plural"] {
            let part = |object: &Object| path::at(&object.rest["spec"], place).clone();
            problems.immutable(format!("spec.{place}"), &part(&new), &part(old));
        }
    }
    Ok(new)
}

/// Gives a definition a true condition, unless it has one of this type.
fn note(object: &mut Object, type_: &str, reason: &str, message: &str, now: Timestamp) {
    let status = object.rest.entry("status").or_insert(json!({}));
    let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
    if !conditions
        .iter()
        .any(|condition| condition["type"] == type_)
    {
        conditions.push(json!({"type": type_, "status": "True", "reason": reason, "message": message, "lastTransitionTime": Time(now)}));
    }
    status["conditions"] = conditions.into();
}

/// Holds a definition until its objects have gone.
pub fn begin_termination(object: &mut Object, now: Timestamp) {
    if object.metadata.deletion_timestamp.is_none() {
        object
            .metadata
            .finalizers
            .get_or_insert_default()
            .push(CLEANUP_FINALIZER.into());
        let message =
            "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon";
        note(
            object,
            "Terminating",
            "InstanceDeletionPending",
            message,
            now,
        );
    }
}
