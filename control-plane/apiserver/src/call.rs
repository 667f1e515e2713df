//! One authorized request on a resource, and the steps that every verb shares: decoding its body,
//! reading its object and committing its write.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use parking_lot::Mutex;
use quorumpi_api::lease::{FENCE_HEADER, Fence};
use quorumpi_store::{self as store, Entry, Revision, Write};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    Server,
    auth::User,
    error::{ApiError, Result},
    kinds::LEASES,
    limits::*,
    object::Object,
    output::Format,
    patch::PatchType,
    route::{Query, Route, Verb},
    schema::{Message, conform::conform, protobuf},
    tunnel::Upgrade,
};

/// A request that has been let in.
pub struct Call {
    pub server: Arc<Server>,
    pub user: User,
    pub route: Route,
    pub query: Query,
    /// How the client wants objects shown.
    pub format: Format,
    /// Whether to do everything but store the result.
    pub dry_run: bool,
    pub body: Bytes,
    pub upgrade: Option<Upgrade>,
    media_type: String,
    fence: Option<Fence>,
    warnings: Mutex<Vec<String>>,
}

/// What became of a write that the store could judge.
pub enum Commit {
    /// It was made, at this revision.
    Done(Revision),
    /// It would have been tried, were this not a dry run.
    Rehearsed,
    /// Something that it relied on had changed, so it must be decided again.
    Overtaken,
}

impl Call {
    /// Reads the rest of a request.
    pub async fn receive(
        server: Arc<Server>,
        user: User,
        route: Route,
        query: Query,
        mut head: Parts,
        body: Body,
    ) -> Result<Self> {
        let fence = match head.headers.get(FENCE_HEADER) {
            Some(text) => Some(lossy(text).parse().map_err(ApiError::bad_request)?),
            None => head.extensions.remove::<Fence>(),
        };
        let upgrade = Upgrade::take(&mut head);
        let header = |name| head.headers.get(name).map(lossy).unwrap_or_default();
        let content_type = header(header::CONTENT_TYPE);
        let media_type = content_type.split(';').next().unwrap_or_default();
        Ok(Self {
            format: Format::negotiate(&header(header::ACCEPT), &query)?,
            dry_run: is_dry_run(query.text("dryRun"))?,
            body: if route.verb.is_read() {
                Bytes::new()
            } else {
                read_body(body, MAX_BODY_BYTES).await?
            },
            media_type: media_type.trim().to_ascii_lowercase(),
            warnings: Mutex::default(),
            server,
            user,
            route,
            query,
            fence,
            upgrade,
        })
    }

    /// The body as JSON, in whichever encoding it came.
    pub fn body_value(&self) -> Result<Value> {
        let decoded = match self.media_type.as_str() {
            "" | "application/json" => {
                serde_json::from_slice(&self.body).map_err(|e| e.to_string())
            }
            "application/yaml" => {
                // Manifests write file modes as `0644`.
                let options = serde_saphyr::options! { legacy_octal_numbers: true };
                serde_saphyr::from_slice_with_options(&self.body, options)
                    .map_err(|e| e.to_string())
            }
            protobuf::MEDIA_TYPE => protobuf::decode(&self.body).map_err(|e| e.to_string()),
            other => {
                return Err(ApiError::unsupported_media(format!(
                    "a body cannot be {other:?}; send application/json, application/yaml or {}",
                    protobuf::MEDIA_TYPE
                )));
            }
        };
        decoded.map_err(|why| {
            ApiError::bad_request(format!("cannot decode the request's body: {why}"))
        })
    }

    /// The body, which must be a `message`.
    pub fn decode(&self, message: &'static Message) -> Result<Object> {
        self.check(self.body_value()?, message)
    }

    /// The body, which must be a `K`, without the status that is the server's to fill in.
    pub fn decode_as<K: k8s_openapi::Resource + DeserializeOwned>(&self) -> Result<K> {
        let message = Message::of_kind(K::API_VERSION, K::KIND).ok_or_else(ApiError::no_route)?;
        let mut object = self.decode(message)?;
        object.rest.remove("status");
        object.to_typed()
    }

    /// What an update or a patch wants in place of `current`, which is a `message`.
    pub fn desired(&self, current: &Object, message: &'static Message) -> Result<Object> {
        if self.route.verb == Verb::Update {
            return self.decode(message);
        }
        let mut value = current.to_value()?;
        PatchType::from_media_type(&self.media_type)?.apply(&self.body, &mut value, message)?;
        self.check(value, message)
    }

    /// Refuses a patch of an unknown format, whether or not its object exists.
    pub fn check_patch_type(&self) -> Result<()> {
        if self.route.verb == Verb::Patch {
            PatchType::from_media_type(&self.media_type)?;
        }
        Ok(())
    }

    /// Checks that `value` is a `message`, and that it is the object that the URL names.
    fn check(&self, mut value: Value, message: &'static Message) -> Result<Object> {
        let (kind, api_version) = (message.kind(), message.api_version().unwrap_or_default());
        let refuse = |why| self.misshapen(kind, why);
        for (field, expected) in [("kind", kind), ("apiVersion", api_version)] {
            if let Some(given) = value[field]
                .as_str()
                .filter(|g| !g.is_empty() && *g != expected)
            {
                return Err(refuse(format!(
                    "its {field} is {given:?}, and must be {expected:?}"
                )));
            }
        }
        let unknown = conform(&mut value, message).map_err(|error| refuse(error.to_string()))?;
        let unknown = unknown
            .iter()
            .take(MAX_REMARKS)
            .map(|path| format!("unknown field {path:?}"));
        let unknown: Vec<String> = unknown.collect();
        match self.query.text("fieldValidation").unwrap_or("Warn") {
            "Strict" if !unknown.is_empty() => {
                return Err(refuse(format!(
                    "strict decoding error: {}",
                    unknown.join(", ")
                )));
            }
            "Warn" => unknown.into_iter().for_each(|warning| self.warn(warning)),
            "Strict" | "Ignore" => {}
            _ => {
                return Err(ApiError::bad_request(
                    "fieldValidation must be Ignore, Warn or Strict",
                ));
            }
        }
        (value["kind"], value["apiVersion"]) = (kind.into(), api_version.into());
        let mut object = Object::from_value(value)?;
        let Route {
            namespace, name, ..
        } = &self.route;
        let metadata = &mut object.metadata;
        if namespace.is_empty() {
            metadata.namespace = None;
        }
        for (field, given, in_url) in [
            ("namespace", &mut metadata.namespace, namespace),
            ("name", &mut metadata.name, name),
        ] {
            if !in_url.is_empty() && given.get_or_insert_with(|| in_url.clone()) != in_url {
                let given = given.as_deref().unwrap_or_default();
                return Err(ApiError::bad_request(format!(
                    "the {field} of the object ({given}) does not match the {field} on the URL ({in_url})"
                )));
            }
        }
        Ok(object)
    }

    /// The refusal of a body that is no `kind`, or of a patch whose result is none. The second is
    /// a 422, on which `kubectl edit` opens the editor again.
    fn misshapen(&self, kind: &str, why: String) -> ApiError {
        let why = format!("the object cannot be handled as a {kind}: {why}");
        if self.route.verb != Verb::Patch {
            return ApiError::bad_request(why);
        }
        let cause = json!({"reason": "FieldValueInvalid", "field": "patch", "message": why});
        ApiError::unprocessable(why).with_details(json!({"causes": [cause]}))
    }

    /// The entry of the object that the URL names.
    pub fn entry(&self) -> Result<Arc<Entry>> {
        let entry = self.server.store.local().get(&self.route.key());
        entry.ok_or_else(|| ApiError::not_found(self.route.resource, &self.route.name))
    }

    /// Sends a write to the store, under the request's fence.
    pub async fn commit(&self, mut write: Write) -> Result<Commit> {
        if self.dry_run {
            return Ok(Commit::Rehearsed);
        }
        write.fence = self.fence.as_ref().map(|fence| store::Fence {
            key: LEASES.key(&fence.namespace, &fence.name),
            epoch: fence.epoch,
        });
        match self.server.store.write(write).await {
            Ok(revision) => Ok(Commit::Done(revision)),
            Err(store::Error::Conflict { .. }) => Ok(Commit::Overtaken),
            Err(error) => Err(error.into()),
        }
    }

    /// The refusal of a write that was [overtaken](Commit::Overtaken) at every attempt.
    pub fn too_contended(&self) -> ApiError {
        self.conflict("other writers kept getting in first; try again")
    }

    /// A conflict over the object that the URL names.
    pub fn conflict(&self, why: impl std::fmt::Display) -> ApiError {
        ApiError::conflict(self.route.resource, &self.route.name, why)
    }

    /// Notes something that the client should show its user.
    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.lock();
        if warnings.len() < MAX_REMARKS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Adds a `Warning` header for each warning.
    pub fn add_warnings(&self, headers: &mut HeaderMap) {
        for warning in self.warnings.lock().iter() {
            headers.append(header::WARNING, warning_header(warning));
        }
    }
}

/// A warning can repeat a user's text, so all but printable ASCII is replaced.
fn warning_header(warning: &str) -> HeaderValue {
    let printable = |c| if matches!(c, ' '..='~') { c } else { '?' };
    let text: String = warning
        .chars()
        .take(MAX_REMARK_CHARS)
        .map(printable)
        .collect();
    let quoted = text.replace('\\', "\\\\").replace('"', "\\\"");
    HeaderValue::try_from(format!("299 - \"{quoted}\"")).expect("a header takes printable ASCII")
}

/// A header's value as text.
pub fn lossy(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).into_owned()
}

/// Reads a `dryRun` option.
pub fn is_dry_run(option: Option<&str>) -> Result<bool> {
    match option {
        None | Some("All") => Ok(option.is_some()),
        Some(other) => Err(ApiError::bad_request(format!(
            "dryRun must be \"All\", not {other:?}"
        ))),
    }
}

/// Reads a body of at most `limit` bytes.
pub async fn read_body(body: Body, limit: usize) -> Result<Bytes> {
    match timeout(READ_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(ApiError::too_large(format!(
            "a request's body may take {limit} bytes"
        ))),
        Ok(Err(error)) => Err(ApiError::bad_request(format!(
            "cannot read the body: {error}"
        ))),
        Err(_) => {
            let why = format!("the request's body did not arrive within {READ_TIMEOUT:?}");
            Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "Timeout", why))
        }
    }
}
