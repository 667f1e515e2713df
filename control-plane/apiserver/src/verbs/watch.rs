//! Watch: a list that never ends.
//!
//! The reply is a stream of JSON lines, one for each change after some revision. Revisions are the
//! same on every member, so a client that loses its server resumes on another. An object that
//! starts or stops matching the selectors is reported as added or deleted.
//!
//! Lines are made only as the client takes them. One that falls behind the store's history gets a
//! 410 and lists again, so a slow client costs the server no memory.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use axum::body::Body;
use futures::{FutureExt, stream};
use http::StatusCode;
use quorumpi_store::{Entry, Event, Revision, Watch};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::read::{Filter, asked_revision};
use crate::{
    Server,
    auth::{self, User},
    call::Call,
    custom,
    error::{ApiError, Result},
    kinds::DEFINITIONS,
    limits::{BOOKMARK_INTERVAL, MAX_WATCH_TIME},
    output::{self, Encoder, Response},
    share::{self, Share},
};

/// What is waiting to be sent.
enum Item {
    Change(Event),
    Bookmark {
        revision: Revision,
        ends_initial_events: bool,
    },
}

struct Watcher {
    server: Arc<Server>,
    user: User,
    share: Option<Arc<Share>>,
    filter: Filter,
    encoder: Encoder,
    changes: Watch,
    /// The changes to a custom kind's definition.
    definition: Option<Watch>,
    queue: VecDeque<Item>,
    /// The revision of the last bookmark, if the client wants them.
    bookmarked: Option<Revision>,
    next_bookmark: Instant,
    /// When the watch ends, or nothing once it has.
    deadline: Option<Instant>,
}

pub fn watch(call: &Call) -> Result<Response> {
    let body = match Watcher::start(call) {
        Ok(watcher) => Body::from_stream(stream::unfold(Some(watcher), |watcher| async {
            let mut watcher = watcher?;
            share::pace(watcher.share.clone(), async move {
                let (line, rest) = match watcher.next_line().await {
                    Ok(line) => (line?, Some(watcher)),
                    Err(error) => (error_line(&error), None),
                };
                Some((Ok::<_, Infallible>(line), rest))
            })
            .await
        })),
        // Clients look for these inside the stream, and list again on a 410.
        Err(error) if matches!(error.code, StatusCode::GONE | StatusCode::GATEWAY_TIMEOUT) => {
            error_line(&ApiError::gone(error)).into()
        }
        Err(error) => return Err(error),
    };
    Ok(output::json(StatusCode::OK, body))
}

fn line(event_type: &str, object: &[u8]) -> Vec<u8> {
    [
        br#"{"type":""#,
        event_type.as_bytes(),
        br#"","object":"#,
        object,
        b"}\n",
    ]
    .concat()
}

fn error_line(error: &ApiError) -> Vec<u8> {
    line("ERROR", error.status().to_string().as_bytes())
}

async fn next_change(watch: &mut Option<Watch>) -> Result<()> {
    match watch {
        Some(watch) => Ok(watch.next().await.map(drop)?),
        None => std::future::pending().await,
    }
}

impl Watcher {
    fn start(call: &Call) -> Result<Self> {
        let (filter, asked, store) = (
            Filter::new(call)?,
            asked_revision(call)?,
            &call.server.store,
        );
        let send_initial = call.query.flag("sendInitialEvents");
        let mut queue = VecDeque::new();
        let after = if send_initial.unwrap_or(asked.is_none()) {
            let listing = store.local().list(&filter.prefix);
            let added = |entry: Arc<Entry>| Event {
                revision: entry.revision,
                before: None,
                after: Some(entry),
            };
            queue.extend(listing.entries.into_iter().map(added).map(Item::Change));
            listing.revision
        } else {
            asked.unwrap_or_else(|| store.local().revision())
        };
        let bookmarks = call.query.flag("allowWatchBookmarks") == Some(true);
        if bookmarks && send_initial == Some(true) {
            queue.push_back(Item::Bookmark {
                revision: after,
                ends_initial_events: true,
            });
        }
        let seconds = call
            .query
            .parsed("timeoutSeconds")?
            .filter(|seconds| *seconds > 0);
        let lifetime = seconds
            .map_or(MAX_WATCH_TIME, Duration::from_secs)
            .min(MAX_WATCH_TIME);
        let definition = call
            .route
            .custom
            .as_ref()
            .map(|custom| DEFINITIONS.key("", &custom.resource.to_string()));
        Ok(Self {
            server: call.server.clone(),
            user: call.user.clone(),
            share: call.share.clone(),
            encoder: Encoder::new(call),
            changes: store.watch(&filter.prefix, after)?,
            definition: definition
                .map(|key| store.watch(&key, store.local().revision()))
                .transpose()?,
            filter,
            queue,
            bookmarked: bookmarks.then_some(after),
            next_bookmark: Instant::now() + BOOKMARK_INTERVAL,
            deadline: Some(Instant::now() + lifetime),
        })
    }

    /// Waits for the next line. There is none once the watch's time is up.
    async fn next_line(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            while let Some(item) = self.queue.pop_front() {
                if let Some(line) = self.encode(item)? {
                    return Ok(Some(line));
                }
            }
            let Some(deadline) = self.deadline else {
                return Ok(None);
            };
            tokio::select! {
                events = self.changes.next() => {
                    auth::check_standing(&self.server, &self.user)?;
                    self.queue.extend(events?.into_iter().map(Item::Change));
                    self.follow_definition()?;
                }
                changed = next_change(&mut self.definition) => {
                    changed?;
                    self.follow_definition()?;
                }
                () = sleep_until(deadline) => {
                    self.deadline = None;
                    self.queue_bookmark();
                }
                () = sleep_until(self.next_bookmark), if self.bookmarked.is_some() => self.queue_bookmark(),
            }
        }
    }

    /// Takes up any change to a custom kind's definition, and ends once there is none.
    fn follow_definition(&mut self) -> Result<()> {
        if self.encoder.custom.is_some() {
            let resource = self.encoder.resource;
            match custom::find(
                &self.server,
                resource.group,
                resource.version,
                resource.plural,
            )? {
                Some(custom) => self.encoder.custom = Some(custom),
                // The deletions of its last objects are still owed to the client.
                None => {
                    while let Some(events) = self.changes.next().now_or_never() {
                        self.queue.extend(events?.into_iter().map(Item::Change));
                    }
                    self.deadline = None;
                }
            }
        }
        Ok(())
    }

    /// A bookmark lets the watcher of a quiet resource resume from a revision still in history.
    fn queue_bookmark(&mut self) {
        let revision = self.changes.progress();
        self.next_bookmark = Instant::now() + BOOKMARK_INTERVAL;
        if self.bookmarked.is_some_and(|last| last < revision) {
            self.bookmarked = Some(revision);
            self.queue.push_back(Item::Bookmark {
                revision,
                ends_initial_events: false,
            });
        }
    }

    fn encode(&mut self, item: Item) -> Result<Option<Vec<u8>>> {
        let event = match item {
            Item::Change(event) => event,
            Item::Bookmark {
                revision,
                ends_initial_events,
            } => {
                let mut metadata = json!({"resourceVersion": revision.to_string()});
                if ends_initial_events {
                    metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
                }
                let object = self.encoder.blank(metadata).to_string();
                return Ok(Some(line("BOOKMARK", object.as_bytes())));
            }
        };
        let visible = |entry: Option<Arc<Entry>>| -> Result<_> {
            Ok(match entry {
                Some(entry) if self.filter.matches(&entry)? => Some(entry),
                _ => None,
            })
        };
        let (event_type, entry) = match (visible(event.before)?, visible(event.after)?) {
            (None, None) => return Ok(None),
            (None, Some(after)) => ("ADDED", after),
            (Some(_), Some(after)) => ("MODIFIED", after),
            (Some(before), None) => (
                "DELETED",
                Arc::new(Entry {
                    revision: event.revision,
                    ..Entry::clone(&before)
                }),
            ),
        };
        self.encoder.now = self.server.now();
        Ok(Some(line(event_type, &self.encoder.entry(&entry)?)))
    }
}
