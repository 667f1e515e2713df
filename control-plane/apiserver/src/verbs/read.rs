//! Get and list.
//!
//! A read is of the present, which satisfies any request for "this revision or newer". An earlier
//! revision is worked out by undoing the store's recent history. That is how every page of a list
//! shows the moment at which its first was read, on whichever member.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use http::StatusCode;
use memchr::memmem::Finder;
use quorumpi_api::selector::{FieldSelector, Selector};
use quorumpi_store::{Entry, Listing, Revision};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::coop::consume_budget;

use crate::{
    call::Call,
    error::{ApiError, Result},
    kinds::{LEASES, Resource, Selectable},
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
    /// Text that each of them holds, and that takes far less time to look for than parsing does.
    clues: Vec<Finder<'static>>,
}

/// How a field with this value reads in stored JSON, if there is only one way.
fn clue(field: &Selectable, value: &str) -> Option<Finder<'static>> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let is_text = value.bytes().all(is_plain) && serde_json::from_str::<Value>(value).is_err();
    let key = field.path.rsplit('.').next()?;
    let text = format!(r#""{key}":"{value}""#);
    (is_text && value != field.unset).then(|| Finder::new(&text).into_owned())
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
        let clue_to = |name| clue(resource.field(name)?, fields.required(name)?);
        Ok(Self {
            clues: fields.fields().filter_map(clue_to).collect(),
            resource,
            prefix: resource.prefix(&call.route.namespace),
            labels,
            fields,
        })
    }

    pub fn matches(&self, entry: &Entry) -> Result<bool> {
        self.matches_by(entry, |field| text_of(entry, field))
    }

    /// The same, for a caller who has a quicker way to an entry's fields than [`text_of`].
    pub fn matches_by(
        &self,
        entry: &Entry,
        text: impl Fn(&Selectable) -> Result<String>,
    ) -> Result<bool> {
        if self.clues.iter().any(|it| it.find(&entry.value).is_none()) {
            return Ok(false);
        }
        let mut values = BTreeMap::new();
        for field in self
            .fields
            .fields()
            .filter_map(|name| self.resource.field(name))
        {
            values.insert(field.name, text(field)?);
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

/// A field, as a selector sees it.
pub fn text_of(entry: &Entry, field: &Selectable) -> Result<String> {
    Ok(match peek(&entry.value, field.path)? {
        Some(Value::String(text)) => text,
        Some(other) => other.to_string(),
        None => field.unset.into(),
    })
}

/// Where the next page of a list begins. It travels as the `continue` token.
#[derive(Deserialize, Serialize)]
struct Bookmark {
    /// None lets the list go on in the present.
    revision: Option<Revision>,
    /// The rest of the last key shown, after the list's prefix.
    after: String,
}

impl Bookmark {
    fn read(token: &str) -> Result<Self> {
        let json = BASE64.decode(token).unwrap_or_default();
        serde_json::from_slice(&json)
            .map_err(|_| ApiError::bad_request("invalid continue token; list again without it"))
    }

    fn token(&self) -> String {
        BASE64.encode(json!(self).to_string())
    }
}

/// The revision that a request names. Zero means that any will do.
pub fn asked_revision(call: &Call) -> Result<Option<Revision>> {
    let asked = call
        .query
        .parsed("resourceVersion")?
        .filter(|asked| *asked != 0);
    asked.map_or(Ok(()), |asked| check_reached(call, asked))?;
    Ok(asked)
}

/// This member is up to date, so a later revision is from a cluster that has since been wiped.
fn check_reached(call: &Call, asked: Revision) -> Result<()> {
    let current = call.server.store.local().revision();
    if asked <= current {
        return Ok(());
    }
    let why = "Too large resource version";
    let error = ApiError::new(
        StatusCode::GATEWAY_TIMEOUT,
        "Timeout",
        format!("{why}: {asked}, current: {current}"),
    );
    Err(error
        .with_details(json!({"causes": [{"reason": "ResourceVersionTooLarge", "message": why}]})))
}

pub async fn get(call: &Call) -> Result<Response> {
    asked_revision(call)?;
    let entry = call.entry()?;
    Ok(output::json(
        StatusCode::OK,
        encoder(call).await?.entry(&entry)?,
    ))
}

pub async fn list(call: &Call) -> Result<Response> {
    let (filter, asked) = (Filter::new(call)?, asked_revision(call)?);
    let limit = call.query.parsed::<i64>("limit")?;
    let limit = limit
        .and_then(|limit| usize::try_from(limit).ok())
        .filter(|limit| *limit > 0);
    let start = match call.query.text("continue") {
        Some(_) if asked.is_some() => {
            return Err(ApiError::bad_request(
                "specifying resource version is not allowed when using continue",
            ));
        }
        Some(token) => Bookmark::read(token)?,
        None => {
            let matching = call.query.text("resourceVersionMatch");
            let is_exact = matching.map_or(limit.is_some(), |matching| matching == "Exact");
            Bookmark {
                revision: asked.filter(|_| is_exact),
                after: String::new(),
            }
        }
    };
    let Listing { revision, entries } = listing(call, &filter.prefix, &start)?;
    let name = |entry: &Entry| entry.key[filter.prefix.len()..].to_owned();
    let mut rest = entries[entries.partition_point(|entry| name(entry) <= start.after)..].iter();
    let mut page = Vec::new();
    while Some(page.len()) != limit
        && let Some(entry) = rest.next()
    {
        page.extend(filter.matches(entry)?.then_some(entry));
        // Raft's pings share this thread.
        consume_budget().await;
    }
    let mut metadata = output::list_metadata(revision);
    if let (Some(last), remaining @ 1..) = (page.last(), rest.len()) {
        metadata["continue"] = Bookmark {
            revision: Some(revision),
            after: name(last),
        }
        .token()
        .into();
        if filter.labels.is_empty() && filter.fields.fields().next().is_none() {
            metadata["remainingItemCount"] = remaining.into();
        }
    }
    let json = encoder(call)
        .await?
        .list(page.into_iter().map(Arc::as_ref), metadata)?;
    Ok(output::json(StatusCode::OK, json))
}

fn listing(call: &Call, prefix: &str, start: &Bookmark) -> Result<Listing> {
    let state = call.server.store.local();
    let Some(revision) = start.revision else {
        return Ok(state.list(prefix));
    };
    check_reached(call, revision)?;
    match state.list_at(prefix, revision) {
        Err(_) if !start.after.is_empty() => {
            let why = "the continue token is too old for a consistent list; list again without it, \
                       or go on in the present with the token in this reply";
            let onward = Bookmark {
                revision: None,
                after: start.after.clone(),
            };
            Err(ApiError::gone(why).with_metadata(json!({"continue": onward.token()})))
        }
        listing => Ok(listing?),
    }
}

async fn encoder(call: &Call) -> Result<Encoder> {
    let mut encoder = Encoder::new(call);
    if call.route.resource.is(&LEASES) {
        encoder.renewals = call.server.store.renewals().await?;
    }
    Ok(encoder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_that_must_be_there_as_plain_text_gives_a_clue() {
        let text = |value| {
            Some(
                clue(&Selectable::text("spec.nodeName"), value)?
                    .needle()
                    .to_vec(),
            )
        };
        assert_eq!(text("worker1").unwrap(), br#""nodeName":"worker1""#);
        for other in ["", "true", "12", "1e3", "a\"b", "[a]", "é"] {
            assert_eq!(text(other), None, "{other}");
        }
    }
}
