//! The task that fills a cache: list, watch, and go on from where the watch broke.

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{
    Client,
    api::{ListParams, WatchEvent, WatchParams},
    core::Request,
};
use serde::Deserialize;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Cacheable, Key, Shared, State, revision_of};

/// The least time between the starts of two watches, or of two tries at a list.
const RETRY: Duration = Duration::from_millis(100);
/// The most. The pause grows with an outage, so that boards which are struggling get room to recover.
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// How long a list may take.
const LIST_DEADLINE: Duration = Duration::from_secs(15);
/// The server is asked to end each watch before this, so a longer one has lost its connection.
const WATCH_DEADLINE: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Client(#[from] kube::Error),
    #[error(transparent)]
    Request(#[from] kube::core::request::Error),
    #[error("the API server did not answer in time")]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error("the API server sent a resourceVersion that is not a number")]
    Revision,
}

impl Error {
    /// Whether watching again from the same revision would fail in the same way.
    fn needs_list(&self) -> bool {
        match self {
            // 410: the revision is older than the server's history. 504: it is newer.
            Self::Client(kube::Error::Api(status)) => matches!(status.code, 410 | 504),
            Self::Client(kube::Error::SerdeError(_)) | Self::Revision => true,
            _ => false,
        }
    }
}

#[derive(Deserialize)]
struct List<K> {
    metadata: ListMeta,
    items: Option<Vec<K>>,
}

struct Follower<K> {
    client: Client,
    request: Request,
    fields: Option<String>,
    shared: Arc<Shared<K>>,
    /// When the present outage began.
    failing_since: Option<Instant>,
}

/// Keeps `shared` up to date for ever.
pub(super) async fn follow<K: Cacheable>(
    client: Client,
    path: String,
    fields: Option<String>,
    shared: Arc<Shared<K>>,
) {
    let mut asked = shared.relists_asked.subscribe();
    let mut follower = Follower {
        client,
        request: Request::new(path),
        fields,
        shared,
        failing_since: None,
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

impl<K: Cacheable> Follower<K> {
    /// Lists without naming a revision, which makes the read linearizable.
    async fn list(&mut self, ticket: u64) -> Result<(), Error> {
        let request = self.request.list(&ListParams {
            field_selector: self.fields.clone(),
            ..ListParams::default()
        })?;
        let list: List<K> = timeout(LIST_DEADLINE, self.client.request(request)).await??;
        let revision = list.metadata.resource_version.and_then(|v| v.parse().ok());
        let revision = revision.ok_or(Error::Revision)?;
        self.failing_since = None;
        self.shared.state.send_modify(|state| {
            state.replace(list.items.unwrap_or_default());
            state.snapshot.revision = revision;
            state.relists_done = ticket;
        });
        Ok(())
    }

    /// Applies changes until the server ends the watch.
    async fn watch(&mut self) -> Result<(), Error> {
        let params = WatchParams {
            field_selector: self.fields.clone(),
            ..WatchParams::default()
        };
        let from = self.shared.state.borrow().snapshot.revision;
        let request = self.request.watch(&params, &from.to_string())?;
        let watch = async {
            let mut events = pin!(self.client.request_events(request).await?);
            while let Some(event) = events.next().await {
                self.apply(event?)?;
                self.failing_since = None;
            }
            Ok(())
        };
        timeout(WATCH_DEADLINE, watch).await?
    }

    fn apply(&self, event: WatchEvent<K>) -> Result<(), Error> {
        let revision = match &event {
            WatchEvent::Added(object)
            | WatchEvent::Modified(object)
            | WatchEvent::Deleted(object) => revision_of(object.meta()),
            WatchEvent::Bookmark(mark) => mark.metadata.resource_version.parse().ok(),
            WatchEvent::Error(status) => return Err(kube::Error::Api(status.clone()).into()),
        };
        let revision = revision.ok_or(Error::Revision)?;
        self.shared.state.send_modify(|state| {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => state.put(object),
                WatchEvent::Deleted(object) => state.delete(&Key::of(&object)),
                WatchEvent::Bookmark(_) | WatchEvent::Error(_) => {}
            }
            state.snapshot.revision = state.snapshot.revision.max(revision);
        });
        Ok(())
    }
}

impl<K: Cacheable> State<K> {
    /// Takes on a list's contents, and tells the observers of the differences alone.
    fn replace(&mut self, listed: Vec<K>) {
        let mut gone: BTreeSet<Key> = self.snapshot.iter().map(|o| Key::of(&**o)).collect();
        for object in listed {
            let key = Key::of(&object);
            gone.remove(&key);
            let known = self.snapshot.get(&key).map(|known| known.meta());
            if known.is_none_or(|known| known.resource_version != object.meta().resource_version) {
                self.put(object);
            }
        }
        for key in gone {
            self.delete(&key);
        }
    }

    fn put(&mut self, mut object: K) {
        // Often the larger half of an object, and of no use to those who cache it.
        object.meta_mut().managed_fields = None;
        let after = Arc::new(object);
        let before = self.snapshot.insert(after.clone());
        self.announce(before.as_deref(), Some(&after));
    }

    fn delete(&mut self, key: &Key) {
        if let Some(before) = self.snapshot.remove(key) {
            self.announce(Some(&before), None);
        }
    }

    fn announce(&self, before: Option<&K>, after: Option<&K>) {
        for callback in self.observers.iter().filter_map(Weak::upgrade) {
            callback(before, after);
        }
    }
}
