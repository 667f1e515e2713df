//! The part of a cache that knows its kind: it parses objects, holds them, and tells observers.

use std::{
    any::Any,
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;

use super::{Cacheable, Key, Shared, State, revision_of};

/// An object of a shelf's kind.
pub(super) type Parsed = Arc<dyn Any + Send + Sync>;

/// What one line of a watch says.
pub(super) enum News {
    Put(Parsed),
    Gone(Key),
    Nothing,
}

/// A cache of any kind, as the task that fills it sees it.
pub(super) trait Shelf: Send + Sync {
    fn relists_asked(&self) -> watch::Receiver<u64>;
    fn revision(&self) -> u64;
    /// An object and its revision.
    fn parse(&self, json: &str) -> serde_json::Result<(Parsed, Option<u64>)>;
    /// An object, if it is held at just this revision.
    fn held(&self, key: &Key, revision: u64) -> Option<Parsed>;
    fn apply(&self, news: News, revision: u64);
    /// Takes on a list's contents, and tells the observers of the differences alone.
    fn replace(&self, listed: Vec<Parsed>, revision: u64, ticket: u64);
}

impl<K: Cacheable> Shelf for Shared<K> {
    fn relists_asked(&self) -> watch::Receiver<u64> {
        self.relists_asked.subscribe()
    }

    fn revision(&self) -> u64 {
        self.state.borrow().snapshot.revision
    }

    fn parse(&self, json: &str) -> serde_json::Result<(Parsed, Option<u64>)> {
        let mut object: K = serde_json::from_str(json)?;
        // Often the larger half of an object, and of no use to those who cache it.
        object.meta_mut().managed_fields = None;
        if self.is_lean {
            slim(&mut object);
        }
        // A parsed list has room for four items, and a clone for just what it has.
        Ok((Arc::new(object.clone()), revision_of(object.meta())))
    }

    fn held(&self, key: &Key, revision: u64) -> Option<Parsed> {
        let object = self.state.borrow().snapshot.get(key).cloned()?;
        (revision_of(object.meta()) == Some(revision)).then_some(object as Parsed)
    }

    fn apply(&self, news: News, revision: u64) {
        self.state.send_modify(|state| {
            match news {
                News::Put(object) => state.put(own(object)),
                News::Gone(key) => state.delete(&key),
                News::Nothing => {}
            }
            state.snapshot.revision = state.snapshot.revision.max(revision);
        });
    }

    fn replace(&self, listed: Vec<Parsed>, revision: u64, ticket: u64) {
        self.state.send_modify(|state| {
            let mut gone = BTreeSet::new();
            for object in state.snapshot.iter() {
                gone.insert(Key::of(&**object));
            }
            for object in listed.into_iter().map(own::<K>) {
                let (key, version) = (Key::of(&*object), &object.meta().resource_version);
                gone.remove(&key);
                let known = state.snapshot.get(&key);
                if known.is_none_or(|known| known.meta().resource_version != *version) {
                    state.put(object);
                }
            }
            for key in gone {
                state.delete(&key);
            }
            state.snapshot.revision = revision;
            state.relists_done = ticket;
        });
    }
}

fn slim(object: &mut dyn Any) {
    let spec = object
        .downcast_mut::<Pod>()
        .and_then(|pod| pod.spec.as_mut());
    if let Some(volumes) = spec.and_then(|spec| spec.volumes.as_mut()) {
        volumes.retain(|volume| volume.projected.is_none());
    }
}

fn own<K: Cacheable>(object: Parsed) -> Arc<K> {
    let own = object.downcast().ok();
    own.expect("a shelf is given only what it has parsed")
}

impl<K: Cacheable> State<K> {
    fn put(&mut self, after: Arc<K>) {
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
