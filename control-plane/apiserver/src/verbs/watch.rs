//! Watch: a list that never ends.
//!
//! The reply is a stream of JSON lines, one for each change after some revision. Revisions are the
//! same on every member, so a client that loses its server resumes on another. An object that
//! starts or stops matching the selectors is reported as added or deleted.
//!
//! Lines are made only as the client takes them. One that falls behind the store's history gets a
//! 410 and lists again, so a slow client costs the server no memory. The first watcher to come to a
//! change looks into it and encodes it, and the others use what that one made.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::body::Body;
use bytes::Bytes;
use futures::{FutureExt, stream};
use http::StatusCode;
use quorumpi_api::metrics::{self, IntCounterVec};
use quorumpi_store::{Entry, Event, Revision, Watch};
use serde_json::json;
use tokio::{
    task::coop::consume_budget,
    time::{Instant, sleep_until},
};

use super::{
    memo::Memo,
    read::{Filter, asked_revision, text_of},
};
use crate::{
    Server,
    auth::{self, User},
    call::Call,
    custom,
    error::{ApiError, Result},
    kinds::DEFINITIONS,
    limits::{BOOKMARK_INTERVAL, MAX_WATCH_TIME},
    output::{self, Encoder, Format, Response},
    share::{self, Share},
};

/// Lines that are ready together are sent together, until they pass this size.
const CHUNK_BYTES: usize = 32 << 10;

static ENCODINGS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Changes encoded for watchers. One encoding serves all who want the same form.";
    metrics::counter("quorumpi_watch_encodings_total", help, &[])
});

/// What all of a server's watchers have made of the latest changes.
#[derive(Default)]
pub struct Shared {
    /// By the change's revision, whether it is the state after it, and the field's path.
    fields: Memo<(Revision, bool, &'static str), String>,
    lines: Memo<Wording, Bytes>,
}

/// All that a change's line depends on.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
struct Wording {
    revision: Revision,
    event_type: &'static str,
    api_version: &'static str,
    format: Format,
    /// The time, for a table, since that shows ages.
    second: Option<i64>,
}

/// What is waiting to be sent.
enum Item {
    /// An object that was there when the watch began.
    Existing(Arc<Entry>),
    Failure(ApiError),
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
        Ok(watcher) => Body::from_stream(stream::unfold(Box::new(watcher), |mut watcher| {
            share::pace(watcher.share.clone(), async move {
                Some((Ok::<_, Infallible>(watcher.next_lines().await?), watcher))
            })
        })),
        // Clients look for these inside the stream, and list again on a 410.
        Err(error) if matches!(error.code, StatusCode::GONE | StatusCode::GATEWAY_TIMEOUT) => {
            error_line(&ApiError::gone(error)).into()
        }
        Err(error) => return Err(error),
    };
    Ok(output::json(StatusCode::OK, body))
}

fn line(event_type: &str, object: &[u8]) -> Bytes {
    [
        br#"{"type":""#,
        event_type.as_bytes(),
        br#"","object":"#,
        object,
        b"}\n",
    ]
    .concat()
    .into()
}

fn error_line(error: &ApiError) -> Bytes {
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
            queue.extend(listing.entries.into_iter().map(Item::Existing));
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

    /// Waits for some lines. There are none once the watch has ended.
    async fn next_lines(&mut self) -> Option<Bytes> {
        loop {
            let (mut lines, mut bytes) = (Vec::new(), 0);
            while bytes < CHUNK_BYTES
                && let Some(item) = self.queue.pop_front()
            {
                match self.encode(item) {
                    Ok(Some(line)) => {
                        bytes += line.len();
                        lines.push(line);
                    }
                    Ok(None) => {}
                    Err(error) => self.fail(error),
                }
                // Raft's pings share this thread.
                consume_budget().await;
            }
            match lines.len() {
                0 => {}
                1 => return lines.pop(),
                _ => return Some(lines.concat().into()),
            }
            if let Err(error) = self.wait(self.deadline?).await {
                self.fail(error);
            }
        }
    }

    fn fail(&mut self, error: ApiError) {
        (self.queue, self.deadline) = ([Item::Failure(error)].into(), None);
    }

    /// Waits until something happens, and queues what follows from it.
    async fn wait(&mut self, deadline: Instant) -> Result<()> {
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
        Ok(())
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

    fn encode(&mut self, item: Item) -> Result<Option<Bytes>> {
        Ok(match item {
            Item::Change(event) => self.encode_change(event)?,
            Item::Existing(entry) if !self.filter.matches(&entry)? => None,
            Item::Existing(entry) => {
                self.note_the_time();
                Some(line("ADDED", &self.encoder.entry(&entry)?))
            }
            Item::Failure(error) => Some(error_line(&error)),
            Item::Bookmark {
                revision,
                ends_initial_events,
            } => {
                let mut metadata = json!({"resourceVersion": revision.to_string()});
                if ends_initial_events {
                    metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
                }
                let object = self.encoder.blank(metadata).to_string();
                Some(line("BOOKMARK", object.as_bytes()))
            }
        })
    }

    fn encode_change(&mut self, event: Event) -> Result<Option<Bytes>> {
        let revision = event.revision;
        let visible = |entry: Option<Arc<Entry>>, is_after| -> Result<_> {
            let Some(entry) = entry else { return Ok(None) };
            let matches = self.filter.matches_by(&entry, |field| {
                let fields = &self.server.watchers.fields;
                fields.get((revision, is_after, field.path), || text_of(&entry, field))
            });
            Ok(matches?.then_some(entry))
        };
        let (event_type, entry) = match (visible(event.before, false)?, visible(event.after, true)?)
        {
            (None, None) => return Ok(None),
            (None, Some(after)) => ("ADDED", after),
            (Some(_), Some(after)) => ("MODIFIED", after),
            (Some(before), None) => (
                "DELETED",
                Arc::new(Entry {
                    revision,
                    ..Entry::clone(&before)
                }),
            ),
        };
        let wording = Wording {
            revision,
            event_type,
            api_version: self.encoder.resource.api_version,
            format: self.encoder.format,
            second: self.note_the_time(),
        };
        let encode = || {
            ENCODINGS.with_label_values::<&str>(&[]).inc();
            Ok(line(event_type, &self.encoder.entry(&entry)?))
        };
        self.server.watchers.lines.get(wording, encode).map(Some)
    }

    /// Brings a table's idea of the time up to date, and gives it in seconds.
    fn note_the_time(&mut self) -> Option<i64> {
        matches!(self.encoder.format, Format::Table(_)).then(|| {
            self.encoder.now = self.server.now();
            self.encoder.now.as_second()
        })
    }
}
