//! Custom resources: kinds that a user adds by storing a CustomResourceDefinition.
//!
//! Each version of a definition becomes a [`Resource`] like any built-in one, and takes the same path.
//! Its [`Schema`] stands in for the table, and for a kind's own module.
//!
//! | module | job |
//! |---|---|
//! | `definition`, `rules`, `structure` | admit a definition, and its schemas |
//! | `schema` | drop an object's unknown fields, and fill in its defaults |
//! | `check`, `pattern` | validate it |
//! | `columns`, `path` | show it in a table |
//!
//! Left out: CEL rules, which earn a warning, and conversion webhooks, which are refused. Versions
//! therefore differ only in their schemas.

mod check;
mod columns;
pub mod definition;
pub mod path;
mod pattern;
pub mod rules;
mod schema;
mod structure;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceSubresourceScale,
};
use parking_lot::Mutex;
use quorumpi_store::{Entry, Revision};
use serde_json::{Value, json};

use self::definition::{Spec, Version};
pub use self::schema::Schema;
use crate::{
    Server,
    call::Call,
    error::{ApiError, Result},
    kinds::{DEFINITIONS, Resource, Selectable},
    object::{Object, peek},
    subresources::Subresource,
    validation::Problems,
};

/// One version of one definition.
pub struct Custom {
    pub resource: &'static Resource,
    /// A version that is not served is still open to the controllers, which must be able to clean up.
    pub is_served: bool,
    pub singular: String,
    pub list_kind: String,
    pub schema: Schema,
    pub scale: Option<CustomResourceSubresourceScale>,
    /// What its users are told, if it is deprecated.
    pub warning: Option<String>,
    columns: Vec<CustomResourceColumnDefinition>,
    /// The `apiVersion` under which objects are stored.
    stored_as: String,
}

/// The versions of one definition.
type Versions = Vec<Arc<Custom>>;

/// The definitions as last parsed, by key, each with the revision that it was parsed at.
#[derive(Default)]
pub struct Definitions(Mutex<BTreeMap<String, (Revision, Versions)>>);

impl Definitions {
    fn parsed(&self, entry: &Entry) -> Result<Versions> {
        if let Some((_, versions)) = self
            .0
            .lock()
            .get(&entry.key)
            .filter(|known| known.0 == entry.revision)
        {
            return Ok(versions.clone());
        }
        let spec: Spec = peek(&entry.value, "spec")?.unwrap_or_default();
        let versions = spec
            .versions
            .iter()
            .map(|version| Custom::new(&spec, version).map(Arc::new));
        let versions = versions.collect::<Result<Versions>>()?;
        self.0
            .lock()
            .insert(entry.key.clone(), (entry.revision, versions.clone()));
        Ok(versions)
    }
}

/// Every version that is served, as far as this member knows.
pub fn all(server: &Server) -> Result<Versions> {
    let entries = server.store.local().list(&DEFINITIONS.prefix("")).entries;
    let exists = |key: &String| {
        entries
            .binary_search_by_key(&key, |entry| &entry.key)
            .is_ok()
    };
    server.definitions.0.lock().retain(|key, _| exists(key));
    let mut all = Vec::new();
    for entry in &entries {
        all.extend(
            server
                .definitions
                .parsed(entry)?
                .into_iter()
                .filter(|custom| custom.is_served),
        );
    }
    Ok(all)
}

/// The version that a URL names, served or not.
pub fn find(
    server: &Server,
    group: &str,
    version: &str,
    plural: &str,
) -> Result<Option<Arc<Custom>>> {
    let entry = server
        .store
        .local()
        .get(&DEFINITIONS.key("", &format!("{plural}.{group}")));
    let versions = entry
        .map(|entry| server.definitions.parsed(&entry))
        .transpose()?;
    let is_named =
        |custom: &Arc<Custom>| (custom.resource.group, custom.resource.version) == (group, version);
    Ok(versions.into_iter().flatten().find(is_named))
}

/// Checks that a custom kind takes new objects, and returns the guard that makes a write depend on
/// that. So none can slip in after the definition's controller has deleted the last.
pub fn guard_creation(call: &Call, name: &str) -> Result<Option<(String, Option<Revision>)>> {
    let resource = call.route.resource;
    if call.route.custom.is_none() {
        return Ok(None);
    }
    let entry = call
        .server
        .store
        .local()
        .get(&DEFINITIONS.key("", &resource.to_string()));
    let entry = entry.ok_or_else(ApiError::no_route)?;
    if peek::<Value>(&entry.value, "metadata.deletionTimestamp")?.is_some() {
        let why = "create not allowed while custom resource definition is terminating";
        return Err(ApiError::forbidden(resource, name, why));
    }
    Ok(Some((entry.key.clone(), Some(entry.revision))))
}

impl Custom {
    fn new(spec: &Spec, version: &Version) -> Result<Self> {
        let resource = resource(spec, version);
        let stored = spec
            .versions
            .iter()
            .find(|version| version.storage)
            .unwrap_or(version);
        let deprecation = || format!("{} {} is deprecated", resource.api_version, resource.kind);
        Ok(Self {
            resource,
            is_served: version.served,
            singular: spec.names.singular.clone().unwrap_or_default(),
            list_kind: spec.names.list_kind.clone().unwrap_or_default(),
            schema: Schema::of_resource(version.schema())?,
            scale: version.subresources.scale.clone(),
            warning: version.deprecated.then(|| {
                version
                    .deprecation_warning
                    .clone()
                    .unwrap_or_else(deprecation)
            }),
            columns: version.additional_printer_columns.clone(),
            stored_as: format!("{}/{}", spec.group, stored.name),
        })
    }

    /// A stored object in this version. It has the defaults of today's schema, and only its fields.
    pub fn show(&self, stored: &Object) -> Result<Object> {
        let mut value = Value::from(stored.rest.clone());
        // What is stored must stay readable, even where today's schema would refuse it.
        drop(self.schema.prune(&mut value));
        self.schema.fill(&mut value);
        (value["apiVersion"], value["kind"]) =
            (self.resource.api_version.into(), self.resource.kind.into());
        Ok(Object {
            metadata: stored.metadata.clone(),
            ..Object::from_value(value)?
        })
    }

    pub fn store(&self, mut shown: Object) -> Object {
        shown
            .rest
            .insert("apiVersion".into(), self.stored_as.clone().into());
        shown
    }

    /// Fills in an object's defaults, and notes what is wrong with it.
    pub fn admit(
        &self,
        object: &Object,
        old: Option<&Object>,
        problems: &mut Problems,
    ) -> Result<Object> {
        let new = self.show(object)?;
        let (value, old) = (
            new.to_value()?,
            old.map(|old| self.show(old)?.to_value()).transpose()?,
        );
        check::check(&self.schema, &value, old.as_ref(), "", problems);
        for place in self
            .scale
            .iter()
            .flat_map(|scale| [&scale.spec_replicas_path, &scale.status_replicas_path])
        {
            let count = path::at(&value, place);
            if !count.is_null()
                && count
                    .as_i64()
                    .is_none_or(|count| !(0..=i32::MAX.into()).contains(&count))
            {
                problems.invalid(place, count, "should be a non-negative 32-bit integer");
            }
        }
        if crate::document::is_too_deep(&value) {
            problems.forbidden(
                "<root>",
                "with its defaults, the object is nested too deeply",
            );
        }
        Ok(self.store(new))
    }
}

/// A version's entry in the table of resources. The rest of the server takes such entries to last for
/// ever, so each distinct one is made once and never freed. It takes a few hundred bytes.
fn resource(spec: &Spec, version: &Version) -> &'static Resource {
    use Subresource::{Scale, Status};
    static MADE: Mutex<BTreeMap<String, &'static Resource>> = Mutex::new(BTreeMap::new());
    let keep = |text: &str| -> &'static str { text.to_owned().leak() };
    let keep_all = |texts: &Option<Vec<String>>| -> &'static [&'static str] {
        Vec::from_iter(texts.iter().flatten().map(|text| keep(text))).leak()
    };
    let subresources: &[Subresource] =
        match (&version.subresources.scale, &version.subresources.status) {
            (None, None) => &[],
            (None, Some(_)) => &[Status],
            (Some(_), None) => &[Scale],
            (Some(_), Some(_)) => &[Scale, Status],
        };
    let (names, fields) = (&spec.names, &version.selectable_fields);
    let identity = json!([
        spec.group,
        spec.scope,
        names,
        version.name,
        fields,
        format!("{subresources:?}")
    ]);
    MADE.lock().entry(identity.to_string()).or_insert_with(|| {
        let paths = fields
            .iter()
            .map(|field| keep(field.json_path.trim_start_matches('.')));
        let group = keep(&spec.group);
        Box::leak(Box::new(Resource {
            api_version: keep(&format!("{group}/{}", version.name)),
            group,
            home: group,
            version: keep(&version.name),
            kind: keep(&names.kind),
            plural: keep(&names.plural),
            namespaced: spec.scope == "Namespaced",
            short_names: keep_all(&names.short_names),
            categories: keep_all(&names.categories),
            subresources,
            selectable: Vec::from_iter(paths.map(Selectable::text)).leak(),
            delete_shows_object: false,
            ..DEFINITIONS
        }))
    })
}
