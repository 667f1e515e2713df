//! Get and list.
//!
//! The store keeps only the present, so every read is of the present. That satisfies any request
//! for "this revision or newer".
//!
//! Left out: pages. A list ignores `limit` and comes whole, as the API allows.

use std::{collections::BTreeMap, sync::Arc};

use http::StatusCode;
use quorumpi_api::selector::{FieldSelector, Selector};
use quorumpi_store::{Entry, Listing, Revision};
use serde_json::Value;

use crate::{
    call::Call,
    error::{ApiError, Result},
    kinds::{LEASES, Resource},
    object::peek,
    output::{self, Encoder, Response},
};

/// The objects that a request's selectors pick out.
pub struct Filter {
    resource: &'static Resource,
    /// What their keys begin with.
    pub prefix: String,
    labels: Selector,
    fields: FieldSelector,
}

impl Filter {
    pub fn new(call: &Call) -> Result<Self> {
        Self::over(call.route.resource, call)
    }

    /// The same, among the objects of a resource other than the request's own.
    pub fn over(resource: &'static Resource, call: &Call) -> Result<Self> {
        let fields: FieldSelector = call.query.parsed("fieldSelector")?.unwrap_or_default();
        if let Some(field) = fields
            .fields()
            .find(|field| resource.field(field).is_none())
        {
            return Err(ApiError::bad_request(format!(
                "field label not supported: {field}"
            )));
        }
        let labels = call.query.parsed("labelSelector")?.unwrap_or_default();
        Ok(Self {
            resource,
            prefix: resource.prefix(&call.route.namespace),
            labels,
            fields,
        })
    }

    pub fn matches(&self, entry: &Entry) -> Result<bool> {
        let mut values = BTreeMap::new();
        for field in self
            .fields
            .fields()
            .filter_map(|name| self.resource.field(name))
        {
            let text = match peek(&entry.value, field.path)? {
                Some(Value::String(text)) => text,
                Some(other) => other.to_string(),
                None => field.unset.into(),
            };
            values.insert(field.name, text);
        }
        if !self
            .fields
            .matches(|name| values.get(name).map_or("", String::as_str))
        {
            return Ok(false);
        }
        let labels = || peek(&entry.value, "metadata.labels").map(Option::unwrap_or_default);
        Ok(self.labels.is_empty() || self.labels.matches(&labels()?))
    }

    /// The matching entries, all at one revision.
    pub fn list(&self, call: &Call) -> Result<Listing> {
        let Listing {
            revision,
            entries: all,
        } = call.server.store.local().list(&self.prefix);
        let mut entries = Vec::new();
        for entry in all {
            if self.matches(&entry)? {
                entries.push(entry);
            }
        }
        Ok(Listing { revision, entries })
    }
}

/// The revision that a request names. Zero means that any will do.
pub fn asked_revision(call: &Call) -> Result<Option<Revision>> {
    let asked = call
        .query
        .parsed("resourceVersion")?
        .filter(|asked| *asked != 0);
    let current = call.server.store.local().revision();
    match asked {
        // This member is up to date, so the client remembers a cluster that has since been wiped.
        Some(asked) if asked > current => Err(ApiError::gone(format!(
            "too large resource version: {asked}, current: {current}; list again"
        ))),
        _ => Ok(asked),
    }
}

pub async fn get(call: &Call) -> Result<Response> {
    let entry = call.entry()?;
    Ok(output::json(
        StatusCode::OK,
        encoder(call).await?.entry(&entry)?,
    ))
}

pub async fn list(call: &Call) -> Result<Response> {
    if call.query.text("continue").is_some() {
        return Err(ApiError::bad_request(
            "this server issues no continue tokens; list without one",
        ));
    }
    let asked = asked_revision(call)?;
    let Listing { revision, entries } = Filter::new(call)?.list(call)?;
    if call.query.text("resourceVersionMatch") == Some("Exact") && asked != Some(revision) {
        return Err(ApiError::gone(format!(
            "only the current resource version, {revision}, can be listed"
        )));
    }
    let json = encoder(call)
        .await?
        .list(entries.iter().map(Arc::as_ref), revision)?;
    Ok(output::json(StatusCode::OK, json))
}

async fn encoder(call: &Call) -> Result<Encoder> {
    let mut encoder = Encoder::new(call);
    if call.route.resource.is(&LEASES) {
        encoder.renewals = call.server.store.renewals().await?;
    }
    Ok(encoder)
}
