//! The task that fills a cache: list, watch, and go on from where the watch broke.
//!
//! It knows no kind, and leaves each object's text to its [`Shelf`]. So there is one copy of this
//! code in a program, and not one for each of some forty kinds.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::AsyncBufReadExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{
    Client,
    api::{ListParams, WatchParams},
    core::Request,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    task::coop::consume_budget,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Key,
    shelf::{News, Parsed, Shelf},
};

/// The least time between the starts of two watches, or of two tries at a list.
const RETRY: Duration = Duration::from_millis(100);
/// The most. The pause grows with an outage, so that boards which are struggling get room to recover.
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// How long one page of a list may take.
const LIST_DEADLINE: Duration = Duration::from_secs(15);
/// The server is asked to end each watch before this, so a longer one has lost its connection.
const WATCH_DEADLINE: Duration = Duration::from_secs(300);

/// How many objects are listed at a time. A whole list can be tens of megabytes.
const PAGE: u32 = 1000;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Client(#[from] kube::Error),
    #[error(transparent)]
    Request(#[from] kube::core::request::Error),
    #[error("the API server did not answer in time")]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error("the API server sent what cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("the API server sent a resourceVersion that is not a number")]
    Revision,
}

impl Error {
    /// Whether watching again from the same revision would fail in the same way.
    fn needs_list(&self) -> bool {
        match self {
            // 410: the revision is older than the server's history. 504: it is newer.
            Self::Client(kube::Error::Api(status)) => matches!(status.code, 410 | 504),
            Self::Unreadable(_) | Self::Revision => true,
            _ => false,
        }
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    type_: &'a str,
    object: &'a RawValue,
}

/// As much of an object as says which it is, and in which state.
#[derive(Deserialize)]
struct Head {
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: String,
    name: String,
    resource_version: String,
}

fn identify(object: &RawValue) -> Result<(Key, u64), Error> {
    let Head { metadata } = serde_json::from_str(object.get())?;
    let (namespace, name) = (metadata.namespace, metadata.name);
    Ok((Key { namespace, name }, number(&metadata.resource_version)?))
}

fn number(resource_version: &str) -> Result<u64, Error> {
    resource_version.parse().map_err(|_| Error::Revision)
}

struct Follower {
    client: Client,
    request: Request,
    fields: Option<String>,
    shelf: Arc<dyn Shelf>,
    /// When the present outage began.
    failing_since: Option<Instant>,
    /// Whether the server's history ran out between two pages, so that the next list must be whole.
    outrun: bool,
}

/// Keeps `shelf` up to date for ever.
pub(super) async fn follow(
    client: Client,
    path: String,
    fields: Option<String>,
    shelf: Arc<dyn Shelf>,
) {
    let mut asked = shelf.relists_asked();
    let mut follower = Follower {
        client,
        request: Request::new(path),
        fields,
        shelf,
        failing_since: None,
        outrun: false,
    };
    let mut must_list = true;
    loop {
        let began = Instant::now();
        let outcome = if must_list {
            let ticket = *asked.borrow_and_update();
            follower.list(ticket).await
        } else {
            tokio::select! {
                biased;
                _ = asked.changed() => {
                    must_list = true;
                    continue;
                }
                outcome = follower.watch() => outcome,
            }
        };
        match outcome {
            Ok(()) if must_list => must_list = false,
            Ok(()) => sleep_until(began + RETRY).await,
            Err(error) => {
                must_list |= error.needs_list();
                if follower.failing_since.is_none() {
                    tracing::info!(
                        "cannot follow {}, and keeps trying: {error}",
                        follower.request.url_path
                    );
                }
                let outage = follower
                    .failing_since
                    .get_or_insert_with(Instant::now)
                    .elapsed();
                sleep_until(began + (outage / 8).clamp(RETRY, LONGEST_RETRY)).await;
            }
        }
    }
}

impl Follower {
    /// Lists without naming a revision, which makes the read linearizable.
    async fn list(&mut self, ticket: u64) -> Result<(), Error> {
        let mut params = ListParams {
            field_selector: self.fields.clone(),
            limit: (!std::mem::take(&mut self.outrun)).then_some(PAGE),
            ..ListParams::default()
        };
        let (mut listed, is_again) = (Vec::new(), self.shelf.revision() > 0);
        let revision = loop {
            let answer = self.client.request_text(self.request.list(&params)?);
            let answer = timeout(LIST_DEADLINE, answer).await?;
            self.outrun = matches!(&answer, Err(kube::Error::Api(status)) if status.code == 410);
            let text = answer?;
            let Page { metadata, items } = serde_json::from_str(&text)?;
            for item in items.into_iter().flatten() {
                listed.push(self.read(item, is_again)?);
                // Heartbeats and renewals share this thread.
                consume_budget().await;
            }
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break number(&metadata.resource_version.unwrap_or_default())?;
            }
        };
        self.failing_since = None;
        self.shelf.replace(listed, revision, ticket);
        Ok(())
    }

    /// Most of what is listed again is unchanged, and need not be held twice.
    fn read(&self, item: &RawValue, is_again: bool) -> Result<Parsed, Error> {
        if is_again
            && let Ok((key, revision)) = identify(item)
            && let Some(held) = self.shelf.held(&key, revision)
        {
            return Ok(held);
        }
        Ok(self.shelf.parse(item.get())?.0)
    }

    /// Applies changes until the watch ends.
    async fn watch(&mut self) -> Result<(), Error> {
        let params = WatchParams {
            field_selector: self.fields.clone(),
            ..WatchParams::default()
        };
        let from = self.shelf.revision().to_string();
        let request = self.request.watch(&params, &from)?;
        let watch = async {
            let mut lines = pin!(self.client.request_stream(request).await?);
            loop {
                let mut line = String::new();
                // If the connection broke for a lasting reason, the next watch will name it.
                if lines.read_line(&mut line).await.is_err() || !line.ends_with('\n') {
                    return Ok(());
                }
                self.apply(serde_json::from_str(&line)?)?;
                self.failing_since = None;
                consume_budget().await;
            }
        };
        timeout(WATCH_DEADLINE, watch).await?
    }

    fn apply(&self, Line { type_, object }: Line) -> Result<(), Error> {
        let (news, revision) = match type_ {
            "ADDED" | "MODIFIED" => {
                let (object, revision) = self.shelf.parse(object.get())?;
                (News::Put(object), revision.ok_or(Error::Revision)?)
            }
            "DELETED" => identify(object).map(|(key, revision)| (News::Gone(key), revision))?,
            "BOOKMARK" => (News::Nothing, identify(object)?.1),
            _ => return Err(kube::Error::Api(serde_json::from_str(object.get())?).into()),
        };
        self.shelf.apply(news, revision);
        Ok(())
    }
}
