//! Encoding: objects as they are, as metadata alone, or as the rows of a table.
//!
//! The client chooses in its `Accept` header. `kubectl get` asks for a table, so the columns that
//! it prints are the server's choice. Plain objects are copied from the store without parsing.
//!
//! All of it is JSON. [`transcode`](crate::transcode) makes YAML of that, or compresses it.
//!
//! Left out: replies in protobuf and CBOR.

use std::{borrow::Cow, sync::Arc};

use axum::body::Body;
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use jiff::Timestamp;
use quorumpi_store::{Entry, Revision};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    call::Call,
    custom::Custom,
    error::{ApiError, Result},
    kinds::{Column, Resource, lease},
    object::{self, Object},
    route::Query,
};

pub type Response = http::Response<Body>;

const META_VERSION: &str = "meta.k8s.io/v1";

/// How objects are shown.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Format {
    Whole,
    Metadata,
    Table(RowObject),
}

/// How much of its object each row of a table carries.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum RowObject {
    None,
    Metadata,
    Whole,
}

impl Format {
    /// The first format in an `Accept` header that this server can write.
    pub fn negotiate(accept: &str, query: &Query) -> Result<Self> {
        for offer in accept.split(',') {
            let words: Vec<&str> = offer.split(';').map(str::trim).collect();
            if !matches!(
                words[0],
                "" | "*/*" | "application/*" | "application/json" | "application/yaml"
            ) {
                continue;
            }
            match words.iter().find_map(|word| word.strip_prefix("as=")) {
                None => return Ok(Self::Whole),
                Some(_) if !words.contains(&"v=v1") => {}
                Some("PartialObjectMetadata" | "PartialObjectMetadataList") => {
                    return Ok(Self::Metadata);
                }
                Some("Table") => {
                    return Ok(Self::Table(match query.text("includeObject") {
                        Some("None") => RowObject::None,
                        Some("Object") => RowObject::Whole,
                        _ => RowObject::Metadata,
                    }));
                }
                Some(_) => {}
            }
        }
        let why = "this server replies only in application/json and application/yaml; add one to the Accept header";
        Err(ApiError::new(
            StatusCode::NOT_ACCEPTABLE,
            "NotAcceptable",
            why,
        ))
    }
}

/// Writes one resource's objects in one format.
pub struct Encoder {
    pub resource: &'static Resource,
    pub custom: Option<Arc<Custom>>,
    pub format: Format,
    /// The moment from which tables count ages.
    pub now: Timestamp,
    pub renewals: lease::Renewals,
}

impl Encoder {
    pub fn new(call: &Call) -> Self {
        Self {
            resource: call.route.resource,
            custom: call.route.custom.clone(),
            format: call.format,
            now: call.server.now(),
            renewals: lease::Renewals::default(),
        }
    }

    /// The object in an entry, with what the store knows of its lease.
    pub fn view(&self, entry: &Entry) -> Result<Object> {
        let mut object = Object::from_entry(entry)?;
        lease::overlay(&mut object, entry, &self.renewals);
        Ok(object)
    }

    fn show<'a>(&self, stored: &'a Object) -> Result<Cow<'a, Object>> {
        match &self.custom {
            Some(custom) => custom.show(stored).map(Cow::Owned),
            None => self.resource.show(stored),
        }
    }

    /// Stored JSON and its revision, if that is all that this format needs.
    pub fn copy(&self, stored: &[u8], revision: Revision) -> Option<Vec<u8>> {
        let is_plain =
            self.format == Format::Whole && self.resource.view.is_none() && self.custom.is_none();
        is_plain.then(|| object::with_revision(stored, revision))?
    }

    pub fn entry(&self, entry: &Entry) -> Result<Vec<u8>> {
        if entry.lease.is_none()
            && let Some(json) = self.copy(&entry.value, entry.revision)
        {
            return Ok(json);
        }
        self.object(&self.view(entry)?)
    }

    pub fn object(&self, object: &Object) -> Result<Vec<u8>> {
        let value = match self.format {
            Format::Whole => self.show(object)?.to_value()?,
            Format::Metadata => metadata_only(object),
            Format::Table(carried) => {
                let mut table =
                    self.table(json!({"resourceVersion": object.metadata.resource_version}));
                table["rows"] = json!([self.row(object, carried)?]);
                table
            }
        };
        Ok(serde_json::to_vec(&value)?)
    }

    /// Items are encoded one at a time, so only one is ever held in parsed form.
    pub fn list<'a>(
        &self,
        entries: impl Iterator<Item = &'a Entry>,
        metadata: Value,
    ) -> Result<Vec<u8>> {
        let (head, items) = match self.format {
            Format::Table(_) => (self.table(metadata), "rows"),
            _ => (self.envelope("List", metadata), "items"),
        };
        let mut json = serde_json::to_vec(&head)?;
        json.pop(); // Reopens the object.
        json.extend(format!(r#","{items}":["#).bytes());
        for (index, entry) in entries.enumerate() {
            json.extend((index > 0).then_some(b','));
            match self.format {
                Format::Table(carried) => {
                    serde_json::to_writer(&mut json, &self.row(&self.view(entry)?, carried)?)?;
                }
                _ => json.extend(self.entry(entry)?),
            }
        }
        json.extend(b"]}");
        Ok(json)
    }

    /// An object with nothing but `metadata`, as a watch's bookmark carries.
    pub fn blank(&self, metadata: Value) -> Value {
        match self.format {
            Format::Table(_) => self.table(metadata),
            _ => self.envelope("", metadata),
        }
    }

    fn envelope(&self, suffix: &str, metadata: Value) -> Value {
        let (api_version, kind) = match self.format {
            Format::Metadata => (META_VERSION, "PartialObjectMetadata"),
            _ => (self.resource.api_version, self.resource.kind),
        };
        let kind = match &self.custom {
            Some(custom) if self.format == Format::Whole && suffix == "List" => {
                custom.list_kind.clone()
            }
            _ => format!("{kind}{suffix}"),
        };
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    fn table(&self, metadata: Value) -> Value {
        let define = |column: &Column| {
            let (name, priority) = match column {
                Column::Plain(name) => (name, 0),
                Column::Wide(name) => (name, 1),
            };
            let format = if *name == "Name" { "name" } else { "" };
            json!({"name": name, "type": "string", "format": format, "description": "", "priority": priority})
        };
        let columns = match &self.custom {
            Some(custom) => custom.column_definitions(),
            None => self.resource.columns.iter().map(define).collect(),
        };
        json!({"apiVersion": META_VERSION, "kind": "Table", "metadata": metadata, "columnDefinitions": columns})
    }

    fn row(&self, object: &Object, carried: RowObject) -> Result<Value> {
        let carried = match carried {
            RowObject::None => Value::Null,
            RowObject::Metadata => metadata_only(object),
            RowObject::Whole => self.show(object)?.to_value()?,
        };
        let cells = match &self.custom {
            Some(custom) => json!(custom.cells(object, self.now)?),
            None => json!((self.resource.cells)(object, self.now)?),
        };
        Ok(json!({"cells": cells, "object": carried}))
    }
}

/// The metadata of a list that is whole.
pub fn list_metadata(revision: Revision) -> Value {
    json!({"resourceVersion": revision.to_string()})
}

fn metadata_only(object: &Object) -> Value {
    json!({"apiVersion": META_VERSION, "kind": "PartialObjectMetadata", "metadata": object.metadata})
}

pub fn respond(code: StatusCode, media_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = code;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// A reply whose body is already JSON.
pub fn json(code: StatusCode, body: impl Into<Body>) -> Response {
    respond(code, "application/json", body)
}

pub fn ok(value: &impl Serialize) -> Result<Response> {
    Ok(json(StatusCode::OK, serde_json::to_vec(value)?))
}

pub fn created(value: &impl Serialize) -> Result<Response> {
    Ok(json(StatusCode::CREATED, serde_json::to_vec(value)?))
}

/// The `Status` of a request that succeeded and has no object to show.
pub fn success(details: Value) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details})
}
