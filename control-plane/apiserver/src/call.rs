//! One authorized request on a resource, and the steps that every verb shares: reading its object,
//! committing its write and warning its user. [`decode`](crate::decode) adds the reading of its body.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use parking_lot::Mutex;
use quorumpi_api::{
    clock::Uptime,
    lease::{FENCE_HEADER, Fence},
};
use quorumpi_store::{self as store, Entry, Revision, Write};
use tokio::time::timeout;

use crate::{
    Server,
    auth::User,
    error::{ApiError, Result},
    kinds::LEASES,
    limits::*,
    options,
    output::Format,
    patch::PatchType,
    route::{Query, Route, Verb},
    share::Share,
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
    pub media_type: String,
    pub patch_type: Option<PatchType>,
    /// The name under which its fields are owned.
    pub manager: String,
    /// The share of the server that it counts against, if it came over the network.
    pub share: Option<Arc<Share>>,
    /// When it came, and the latest revision then.
    pub arrived: (Uptime, Revision),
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
        let media_type = media_type.trim().to_ascii_lowercase();
        let patch_type = (route.verb == Verb::Patch)
            .then(|| PatchType::named(&media_type, route.custom.is_some()));
        let patch_type = patch_type.transpose()?;
        options::check(route.verb, patch_type, &query)?;
        let program = header(header::USER_AGENT);
        let program = program.split('/').next().filter(|name| !name.is_empty());
        let manager = query
            .text("fieldManager")
            .or(user.own_part())
            .or(program)
            .unwrap_or("unknown");
        Ok(Self {
            manager: manager[..manager.floor_char_boundary(MAX_MANAGER_BYTES)].into(),
            arrived: (Uptime::now(), server.store.local().revision()),
            share: head.extensions.get().cloned(),
            format: Format::negotiate(&header(header::ACCEPT), &query)?,
            dry_run: query.text("dryRun").is_some(),
            body: if route.verb.is_read() {
                Bytes::new()
            } else {
                read_body(body, MAX_BODY_BYTES).await?
            },
            media_type,
            patch_type,
            warnings: Mutex::default(),
            server,
            user,
            route,
            query,
            fence,
            upgrade,
        })
    }

    /// Whether this is a server-side apply.
    pub fn is_apply(&self) -> bool {
        self.patch_type == Some(PatchType::Apply)
    }

    /// A request that the server makes of itself, by the same path as any user's.
    pub async fn of_the_server(server: &Arc<Server>, route: Route, body: String) -> Result<Self> {
        let query = Query::new(Some("fieldValidation=Strict"));
        let (head, body) = http::Request::new(Body::from(body)).into_parts();
        Self::receive(server.clone(), User::the_server(), route, query, head, body).await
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
