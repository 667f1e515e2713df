//! The table, retold as OpenAPI v3.
//!
//! kubectl reads these documents to `explain` a kind, to learn merge keys for `apply`, and to see
//! that the server checks for unknown fields. It caches them, so they are built on request and not
//! kept.
//!
//! Left out: descriptions, subresources, and every query parameter but those of writes.

use serde_json::{Map, Value, json};

use super::{Flags, Message, Type};
use crate::{kinds::Resource, patch::PatchType};

/// The document for resources that share a group and version.
pub fn document(resources: &[&Resource]) -> Value {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for resource in resources.iter().filter(|r| !r.is_measured()) {
        add_paths(resource, &mut paths);
        add_schemas(resource.message(), &mut schemas);
    }
    json!({
        "openapi": "3.0.0",
        "info": {"title": "quorumpi", "version": crate::discovery::GIT_VERSION},
        "paths": paths,
        "components": {"schemas": schemas},
    })
}

fn add_paths(resource: &Resource, paths: &mut Map<String, Value>) {
    let schema = json!({"schema": of_type(Type::Message(resource.message()))});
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
    if resource.is_stored() {
        on_collection["get"] = operation("list", &[]);
        let on_object = json!({
            "get": operation("get", &[]),
            "put": operation("put", &["application/json"]),
            "patch": operation("patch", &PatchType::ALL.map(PatchType::media_type)),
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
        Type::Message(message) => {
            json!({"allOf": [{"$ref": format!("#/components/schemas/io.k8s.{}", message.name)}]})
        }
    }
}
