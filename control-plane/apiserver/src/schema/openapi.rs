//! The table, retold as OpenAPI v3.
//!
//! kubectl reads these documents to `explain` a kind, to learn merge keys for `apply`, and to see
//! that the server checks for unknown fields. It caches them, so they are built on request and not
//! kept.
//!
//! Left out: the descriptions of built-in kinds, subresources, and every query parameter but those of writes.

use quorumpi_store::View;
use serde_json::{Map, Value, json};

use super::{Flags, Message, Type};
use crate::{
    custom::definition::Spec,
    discovery::Listed,
    error::Result,
    kinds::{DEFINITIONS, Nature, Resource},
    object::peek,
    patch::PatchType,
};

/// The document for resources that share a group and version.
pub fn document(state: &View, resources: &[Listed]) -> Result<Value> {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for (resource, custom) in resources {
        if custom.is_some() {
            let group = Vec::from_iter(resource.group.rsplit('.')).join(".");
            let name = format!("{group}.{}.{}", resource.version, resource.kind);
            add_paths(resource, reference(&name), true, &mut paths);
            add_schemas(Message::metadata(), &mut schemas);
            schemas.insert(name, custom_schema(state, resource)?);
        } else if resource.is_described() {
            add_paths(
                resource,
                of_type(Type::Message(resource.message())),
                false,
                &mut paths,
            );
            add_schemas(resource.message(), &mut schemas);
        }
    }
    Ok(json!({
        "openapi": "3.0.0",
        "info": {"title": "quorumpi", "version": crate::discovery::GIT_VERSION},
        "paths": paths,
        "components": {"schemas": schemas},
    }))
}

/// A custom kind's schema as its author wrote it, with the fields that every object has.
fn custom_schema(state: &View, resource: &Resource) -> Result<Value> {
    let entry = state.get(&DEFINITIONS.key("", &resource.to_string()));
    let spec: Option<Spec> = entry
        .map(|entry| peek(&entry.value, "spec"))
        .transpose()?
        .flatten();
    let mut versions = spec.into_iter().flat_map(|spec| spec.versions);
    let version = versions.find(|version| version.name == resource.version);
    let mut schema = version
        .map(|version| version.schema().clone())
        .unwrap_or_default();
    for (field, sort) in [
        ("apiVersion", Type::String),
        ("kind", Type::String),
        ("metadata", Type::Message(Message::metadata())),
    ] {
        crate::custom::path::put(&mut schema, &format!(".properties.{field}"), of_type(sort));
    }
    schema["x-kubernetes-group-version-kind"] =
        json!([{"group": resource.group, "version": resource.version, "kind": resource.kind}]);
    Ok(schema)
}

fn reference(name: &str) -> Value {
    json!({"allOf": [{"$ref": format!("#/components/schemas/{name}")}]})
}

fn add_paths(resource: &Resource, schema: Value, is_custom: bool, paths: &mut Map<String, Value>) {
    let schema = json!({"schema": schema});
    let operation = |action: &str, media_types: &[&str]| {
        let mut operation = json!({
            "responses": {"200": {"description": "OK", "content": {"application/json": schema}}},
            "x-kubernetes-action": action,
            "x-kubernetes-group-version-kind":
                {"group": resource.group, "version": resource.version, "kind": resource.kind},
        });
        if !media_types.is_empty() {
            let parameter =
                |name| json!({"name": name, "in": "query", "schema": {"type": "string"}});
            operation["parameters"] = json!([parameter("dryRun"), parameter("fieldValidation")]);
            for media_type in media_types {
                operation["requestBody"]["content"][media_type] = schema.clone();
            }
        }
        operation
    };
    let scope = if resource.namespaced {
        "namespaces/{namespace}/"
    } else {
        ""
    };
    let collection = format!("/{}/{scope}{}", resource.group_path(), resource.plural);
    let mut on_collection = json!({"post": operation("post", &["application/json"])});
    if resource.nature == Nature::Stored {
        let patches = Vec::from_iter(
            PatchType::all(is_custom)
                .iter()
                .map(|format| format.media_type()),
        );
        on_collection["get"] = operation("list", &[]);
        let on_object = json!({
            "get": operation("get", &[]),
            "put": operation("put", &["application/json"]),
            "patch": operation("patch", &patches),
            "delete": operation("delete", &[]),
        });
        paths.insert(format!("{collection}/{{name}}"), on_object);
    }
    paths.insert(collection, on_collection);
}

fn add_schemas(message: &'static Message, schemas: &mut Map<String, Value>) {
    let name = format!("io.k8s.{}", message.name);
    if schemas.contains_key(&name) {
        return;
    }
    let mut schema = json!({"type": "object", "properties": {}});
    add_extensions(&mut schema, message.flags);
    if let Some(api_version) = message.api_version() {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        schema["x-kubernetes-group-version-kind"] =
            json!([{"group": group, "version": version, "kind": message.kind()}]);
    }
    let required = message.fields.iter().filter(|f| f.flags.has("required"));
    let required: Vec<_> = required.map(|field| field.name).collect();
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    for field in &message.fields {
        let mut property = of_type(field.value_type());
        add_extensions(&mut property, field.flags);
        schema["properties"][field.name] = property;
        if let Some(inner) = field.value_type().message() {
            add_schemas(inner, schemas);
        }
    }
    schemas.insert(name, schema);
}

fn add_extensions(schema: &mut Value, flags: Flags) {
    for (name, value) in flags.pairs().filter(|pair| pair.0 != "api-version") {
        schema[format!("x-kubernetes-{name}")] = match name {
            "list-map-keys" => value.split(',').collect(),
            _ => value.into(),
        };
    }
}

fn of_type(of: Type) -> Value {
    match of {
        Type::String => json!({"type": "string"}),
        Type::Bool => json!({"type": "boolean"}),
        Type::Int32 => json!({"type": "integer", "format": "int32"}),
        Type::Int64 => json!({"type": "integer", "format": "int64"}),
        Type::Bytes => json!({"type": "string", "format": "byte"}),
        Type::Time | Type::MicroTime => json!({"type": "string", "format": "date-time"}),
        Type::Quantity => json!({"type": "string", "format": "quantity"}),
        Type::IntOrString => json!({"type": "string", "format": "int-or-string"}),
        Type::Json => json!({"type": "object"}),
        Type::List(item) => json!({"type": "array", "items": of_type(Type::named(item))}),
        Type::Map(entry) => {
            json!({"type": "object", "additionalProperties": of_type(Type::named(entry))})
        }
        Type::Message(message) => reference(&format!("io.k8s.{}", message.name)),
    }
}
