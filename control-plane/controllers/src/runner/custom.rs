//! Keeps a cache of each custom kind's metadata, for the controllers that treat all kinds alike.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use quorumpi_api::cache::{Cache, Caches, Snapshot};
use tokio::time::timeout;

use super::execute::Executor;
use crate::{cluster::AnyCache, definition::Definition, kind::Kind};

/// How long the controllers wait for a new cache to fill.
const FIRST_LIST: Duration = Duration::from_secs(5);

/// An object of a custom kind. The type inside stands for no more than having metadata.
type Custom = PartialObjectMeta<Definition>;

/// The custom kinds, and their caches.
pub struct Kinds {
    definitions: Cache<Definition>,
    caches: Mutex<BTreeMap<Kind, Cache<Custom>>>,
}

fn defined(definitions: &Snapshot<Definition>) -> BTreeSet<Kind> {
    definitions
        .iter()
        .filter_map(|definition| definition.kind())
        .collect()
}

impl Kinds {
    pub fn new(caches: &Caches) -> Self {
        Self {
            definitions: caches.of(),
            caches: Mutex::default(),
        }
    }

    /// Does `work` with an executor that has the custom kinds too, until one of those comes or goes.
    pub async fn while_unchanged<F: Future<Output = ()>>(
        &self,
        built_in: &Executor,
        work: impl FnOnce(Arc<Executor>) -> F,
    ) {
        let kinds = defined(&self.definitions.snapshot());
        let custom = {
            let mut caches = self.caches.lock();
            caches.retain(|kind, _| kinds.contains(kind));
            for kind in &kinds {
                let start =
                    || Cache::start_at(built_in.client.clone(), kind.requests("").url_path, None);
                caches.entry(*kind).or_insert_with(start);
            }
            caches.clone()
        };
        let mut caches = built_in.caches.clone();
        caches.extend(
            custom
                .iter()
                .map(|(kind, cache)| (*kind, Arc::new(cache.clone()) as Arc<dyn AnyCache>)),
        );
        let run = async {
            // A kind that cannot be listed must not stop the rest. No deletion rests on a cache alone.
            drop(timeout(FIRST_LIST, join_all(custom.values().map(Cache::synced))).await);
            work(Arc::new(Executor {
                client: built_in.client.clone(),
                caches,
            }))
            .await;
        };
        tokio::select! {
            () = run => {}
            () = self.definitions.until(|now| defined(now) != kinds) => {}
        }
    }
}
