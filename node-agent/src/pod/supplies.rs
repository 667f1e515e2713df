//! The ConfigMaps and Secrets that a pod uses.
//!
//! The agent watches each by its name, which is all that the API lets it do. What it last saw is
//! kept with the pod, in memory, so that a container can be started again without the API, even by
//! another agent.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::Path,
    sync::{Arc, Weak},
};

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Pod, Secret},
};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use quorumpi_api::{
    cache::{Cache, Key, Observer, Scope},
    references::{self, Holder},
    selector::is_dns_subdomain,
};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::{
    failure::{Failure, Purpose},
    layout::write_atomically,
};

/// How many objects one node watches. The API gives its connection 250 streams, and the heartbeat
/// must always find one.
const MAX_WATCHED: usize = 128;

pub type Data = BTreeMap<String, ByteString>;

/// The contents of those that exist.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Supplies(BTreeMap<Holder, BTreeMap<String, Data>>);

impl Supplies {
    pub fn load(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    pub fn save(&self, file: &Path) -> Result<(), Failure> {
        write_atomically(
            file,
            &serde_json::to_vec(self).to("encode a pod's configuration")?,
        )
    }

    /// One object's contents, or nothing if it is missing and `optional`.
    pub fn get(
        &self,
        holder: Holder,
        name: &str,
        optional: Option<bool>,
    ) -> Result<Option<&Data>, String> {
        match self.0.get(&holder).and_then(|all| all.get(name)) {
            None if optional != Some(true) => Err(format!(
                "{} {name:?} not found",
                format!("{holder:?}").to_lowercase()
            )),
            found => Ok(found),
        }
    }

    /// The same for one of its keys.
    pub fn value(
        &self,
        holder: Holder,
        name: &str,
        key: &str,
        optional: Option<bool>,
    ) -> Result<Option<&[u8]>, String> {
        match self
            .get(holder, name, optional)?
            .and_then(|data| data.get(key))
        {
            None if optional != Some(true) => {
                Err(format!("couldn't find key {key} in {holder:?} {name}"))
            }
            found => Ok(found.map(|value| &value.0[..])),
        }
    }
}

enum Watch {
    ConfigMap(Cache<ConfigMap>),
    Secret(Cache<Secret>),
}

impl Watch {
    fn start(client: &Client, holder: Holder, key: &Key) -> Self {
        let scope = Scope {
            namespace: Some(key.namespace.clone()),
            fields: Some(format!("metadata.name={}", key.name)),
        };
        match holder {
            Holder::ConfigMap => Self::ConfigMap(Cache::start(client.clone(), scope)),
            Holder::Secret => Self::Secret(Cache::start(client.clone(), scope)),
        }
    }

    fn observe(&self, changed: Arc<Notify>) -> Observer {
        match self {
            Self::ConfigMap(cache) => cache.observe(move |_, _| changed.notify_one()),
            Self::Secret(cache) => cache.observe(move |_, _| changed.notify_one()),
        }
    }

    async fn data(&self) -> Option<Data> {
        match self {
            Self::ConfigMap(cache) => {
                cache.synced().await;
                let map = ConfigMap::clone(&*cache.list().pop()?);
                let texts = map
                    .data
                    .into_iter()
                    .flatten()
                    .map(|(key, text)| (key, ByteString(text.into())));
                Some(texts.chain(map.binary_data.into_iter().flatten()).collect())
            }
            Self::Secret(cache) => {
                cache.synced().await;
                Some(cache.list().pop()?.data.clone().unwrap_or_default())
            }
        }
    }
}

/// The node's watches. Pods that use the same object share one, which ends with the last of them.
#[derive(Default)]
pub struct Watches(Mutex<HashMap<(Holder, Key), Weak<Watch>>>);

/// One pod's share of them.
pub struct Subscription {
    watches: Vec<(Holder, String, Arc<Watch>, Observer)>,
    pub changed: Arc<Notify>,
}

impl Watches {
    pub fn subscribe(&self, client: &Client, pod: &Pod) -> Result<Subscription, String> {
        let (mut running, changed) = (self.0.lock(), Arc::new(Notify::new()));
        running.retain(|_, watch| watch.strong_count() > 0);
        let namespace = pod.namespace().unwrap_or_default();
        // Nothing exists under any other name.
        let wanted = pod
            .spec
            .iter()
            .flat_map(references::of)
            .filter(|(_, name)| is_dns_subdomain(name));
        let wanted =
            Vec::from_iter(wanted.map(|(holder, name)| (holder, Key::new(&namespace, name))));
        if running.len() + wanted.iter().filter(|id| !running.contains_key(id)).count()
            > MAX_WATCHED
        {
            return Err(format!(
                "the pods of one node can use {MAX_WATCHED} ConfigMaps and Secrets in all"
            ));
        }
        let watches = wanted.into_iter().map(|(holder, key)| {
            let slot = running.entry((holder, key.clone())).or_default();
            let watch = slot
                .upgrade()
                .unwrap_or_else(|| Arc::new(Watch::start(client, holder, &key)));
            *slot = Arc::downgrade(&watch);
            let observer = watch.observe(changed.clone());
            (holder, key.name, watch, observer)
        });
        Ok(Subscription {
            watches: watches.collect(),
            changed,
        })
    }
}

impl Subscription {
    /// Waits until the API has been heard on each.
    pub async fn supplies(&self) -> Supplies {
        let mut supplies = Supplies::default();
        for (holder, name, watch, _) in &self.watches {
            let found = watch.data().await.map(|data| (name.clone(), data));
            supplies.0.entry(*holder).or_default().extend(found);
        }
        supplies
    }
}
