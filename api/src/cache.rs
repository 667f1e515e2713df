//! A local copy of every object of one kind, kept fresh by *list and watch*.
//!
//! A [`Cache`] lists the objects once, which also tells it the store's revision, and then watches
//! for every change after that revision. When the watch breaks it resumes from the last revision
//! that it saw, on whichever API server answers. Only when the server no longer has that part of
//! history (`410 Gone`) does it list again. While the API is away it keeps what it last knew.
//!
//! A cache lags behind the store. Whoever must see the result of a write waits until the cache has
//! [reached](Cache::reached) the write's revision, or has it [list again](Cache::relist).
//!
//! Left out: streaming lists, and indexes of its user's choosing.

mod follow;
mod shelf;
mod snapshot;
#[cfg(test)]
pub(crate) mod tests;

use std::{
    any::{Any, TypeId},
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use kube::{Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use crate::task::Task;
pub use snapshot::{Key, Snapshot, revision_of};

/// A kind whose objects can be cached. `PartialObjectMeta<K>` is one, and keeps only metadata.
pub trait Cacheable:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Cacheable for K where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + Sync + 'static
{
}

/// Which objects of its kind a cache holds. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Only those in this namespace.
    pub namespace: Option<String>,
    /// Only those that match this field selector, such as `spec.nodeName=worker1`.
    pub fields: Option<String>,
}

impl Scope {
    /// The objects that match a field selector, in every namespace.
    pub fn fields(selector: impl Into<String>) -> Self {
        Self {
            namespace: None,
            fields: Some(selector.into()),
        }
    }
}

/// Is told an object's state before and after a change.
type Callback<K> = dyn Fn(Option<&K>, Option<&K>) + Send + Sync;

/// What a cache shares with the task that fills it.
struct Shared<K> {
    state: watch::Sender<State<K>>,
    /// How many relists have been asked for. The first list counts as one.
    relists_asked: watch::Sender<u64>,
    /// See [`Caches::lean`].
    is_lean: bool,
}

struct State<K> {
    snapshot: Snapshot<K>,
    /// The value that `relists_asked` had when the last completed list began.
    relists_done: u64,
    observers: Vec<Weak<Callback<K>>>,
}

/// The objects of one kind. Clones share one copy, which is kept fresh until the last is dropped.
pub struct Cache<K>(Arc<Running<K>>);

struct Running<K> {
    shared: Arc<Shared<K>>,
    _follower: Task,
}

impl<K> Clone for Cache<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Cacheable> Cache<K> {
    /// Starts following the objects in `scope`.
    pub fn start(client: Client, scope: Scope) -> Self {
        let path = K::url_path(&(), scope.namespace.as_deref());
        Self::start_at(client, path, scope.fields)
    }

    /// Starts following the objects at a URL's path, which need only have the shape of a `K`.
    pub fn start_at(client: Client, path: String, fields: Option<String>) -> Self {
        Self::follow(client, path, fields, false)
    }

    fn follow(client: Client, path: String, fields: Option<String>, is_lean: bool) -> Self {
        let shared = Arc::new(Shared {
            is_lean,
            state: watch::Sender::new(State {
                snapshot: Snapshot::default(),
                relists_done: 0,
                observers: Vec::new(),
            }),
            relists_asked: watch::Sender::new(1),
        });
        Self(Arc::new(Running {
            _follower: Task::spawn(follow::follow(client, path, fields, shared.clone())),
            shared,
        }))
    }

    /// The cache's contents at this moment. Nothing is copied.
    pub fn snapshot(&self) -> Snapshot<K> {
        self.0.shared.state.borrow().snapshot.clone()
    }

    /// One object.
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.0.shared.state.borrow().snapshot.get(key).cloned()
    }

    /// Every object, by namespace and name.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.snapshot().iter().cloned().collect()
    }

    /// Whether the first list has arrived. Until then, an empty cache means nothing.
    pub fn is_synced(&self) -> bool {
        self.0.shared.state.borrow().relists_done > 0
    }

    /// Waits for the first list.
    pub async fn synced(&self) {
        self.wait(|state| state.relists_done > 0).await;
    }

    /// Waits until the cache shows the write that was given `revision`. The write must have been
    /// to an object that this cache holds, since nothing else need move the cache forward.
    pub async fn reached(&self, revision: u64) {
        self.until(|snapshot| snapshot.revision() >= revision).await;
    }

    /// Waits until the cache's contents meet a condition.
    pub async fn until(&self, mut condition: impl FnMut(&Snapshot<K>) -> bool) {
        self.wait(|state| state.relists_done > 0 && condition(&state.snapshot))
            .await;
    }

    /// Lists again, and returns once the cache shows every write acknowledged before this call.
    pub async fn relist(&self) {
        let mut ticket = 0;
        self.0.shared.relists_asked.send_modify(|asked| {
            *asked += 1;
            ticket = *asked;
        });
        self.wait(|state| state.relists_done >= ticket).await;
    }

    async fn wait(&self, condition: impl FnMut(&State<K>) -> bool) {
        let mut state = self.0.shared.state.subscribe();
        let met = state.wait_for(condition).await.is_ok();
        assert!(met, "a cache holds the sender of its own state");
    }

    /// Calls `callback(before, after)` for each object now held, as if it were new, and then for
    /// every change, until the [`Observer`] is dropped. The callback runs under the cache's lock:
    /// it must be brief, and must not use a cache.
    pub fn observe(
        &self,
        callback: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static,
    ) -> Observer {
        let callback: Arc<Callback<K>> = Arc::new(callback);
        self.0.shared.state.send_modify(|state| {
            for object in state.snapshot.iter() {
                callback(None, Some(object));
            }
            state.observers.retain(|other| other.strong_count() > 0);
            state.observers.push(Arc::downgrade(&callback));
        });
        Observer {
            _held: Box::new((callback, self.clone())),
        }
    }

    /// Reports the key of each object now held, and then of each that appears, changes or goes.
    pub fn subscribe(&self) -> Subscription {
        let pending = Arc::new(Pending::default());
        let inbox = pending.clone();
        let observer = self.observe(move |before, after| {
            inbox.keys.lock().extend(after.or(before).map(Key::of));
            inbox.arrived.notify_one();
        });
        Subscription {
            pending,
            _observer: observer,
        }
    }
}

/// Keeps a callback, and the cache that calls it, alive.
#[must_use = "the callback is no longer called once this is dropped"]
pub struct Observer {
    _held: Box<dyn Any + Send + Sync>,
}

/// The keys of the objects that have changed. Unread changes to one object count as one, so a slow
/// reader misses no object and costs no more memory than a key for each.
pub struct Subscription {
    pending: Arc<Pending>,
    _observer: Observer,
}

#[derive(Default)]
struct Pending {
    keys: Mutex<BTreeSet<Key>>,
    arrived: Notify,
}

impl Subscription {
    /// Waits for a change, and takes the keys of all that changed. Cancelling this loses nothing.
    pub async fn changed(&mut self) -> BTreeSet<Key> {
        loop {
            let keys = std::mem::take(&mut *self.pending.keys.lock());
            if !keys.is_empty() {
                return keys;
            }
            self.pending.arrived.notified().await;
        }
    }
}

/// One cache for each kind, shared by all who ask. A cache starts on first use and stops when its
/// last user drops it, so a board that stands by holds nothing.
#[derive(Clone)]
pub struct Caches {
    client: Client,
    is_lean: bool,
    running: Arc<Mutex<HashMap<TypeId, Weak<dyn Any + Send + Sync>>>>,
}

impl Caches {
    /// Caches that will read through `client`.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            is_lean: false,
            running: Arc::default(),
        }
    }

    /// The same, but pods lack their projected volumes. Nearly every pod has one, for its token. It
    /// is a third of the pod's memory, and only an agent has a use for it. Of such a pod only the
    /// status may be written back.
    pub fn lean(client: Client) -> Self {
        Self {
            is_lean: true,
            ..Self::new(client)
        }
    }

    /// The cache of every object of kind `K`.
    pub fn of<K: Cacheable>(&self) -> Cache<K> {
        let mut running = self.running.lock();
        let known = running.get(&TypeId::of::<K>()).and_then(Weak::upgrade);
        if let Some(Ok(cache)) = known.map(Arc::downcast) {
            return Cache(cache);
        }
        let cache = Cache::<K>::follow(
            self.client.clone(),
            K::url_path(&(), None),
            None,
            self.is_lean,
        );
        let weak = Arc::downgrade(&cache.0);
        running.insert(TypeId::of::<K>(), weak);
        cache
    }
}
