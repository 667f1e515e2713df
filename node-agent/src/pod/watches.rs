//! Follows the ConfigMaps, Secrets and claims that the node's pods use.
//!
//! The agent watches each by its name, which is all that the API lets it do.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, PersistentVolume, PersistentVolumeClaim, Pod, Secret},
};
use kube::ResourceExt;
use parking_lot::Mutex;
use quorumpi_api::{
    cache::{Cache, Cacheable, Key, Observer, Scope},
    references::{self, Holder},
    selector::is_dns_subdomain,
};
use tokio::sync::Notify;

use super::supplies::Supplies;
use crate::Agent;

/// How many objects one node watches. The API gives its connection 250 streams, and the heartbeat
/// must always find one.
const MAX_WATCHED: usize = 128;

enum Watch {
    ConfigMap(Cache<ConfigMap>),
    Secret(Cache<Secret>),
    Claim(Cache<PersistentVolumeClaim>, Cache<PersistentVolume>),
}

impl Watch {
    fn start(agent: &Agent, holder: Holder, key: &Key) -> Self {
        let (client, scope) = (
            agent.client.clone(),
            Scope {
                namespace: Some(key.namespace.clone()),
                fields: Some(format!("metadata.name={}", key.name)),
            },
        );
        match holder {
            Holder::ConfigMap => Self::ConfigMap(Cache::start(client, scope)),
            Holder::Secret => Self::Secret(Cache::start(client, scope)),
            Holder::Claim => Self::Claim(Cache::start(client, scope), agent.caches.of()),
        }
    }

    fn observe(&self, changed: &Arc<Notify>) -> Vec<Observer> {
        fn tell<K: Cacheable>(cache: &Cache<K>, changed: &Arc<Notify>) -> Observer {
            let changed = changed.clone();
            cache.observe(move |_, _| changed.notify_one())
        }
        match self {
            Self::ConfigMap(cache) => vec![tell(cache, changed)],
            Self::Secret(cache) => vec![tell(cache, changed)],
            Self::Claim(claims, volumes) => vec![tell(claims, changed), tell(volumes, changed)],
        }
    }

    /// Adds the object to `supplies`, if it exists.
    async fn supply(&self, supplies: &mut Supplies) -> Option<()> {
        match self {
            Self::ConfigMap(cache) => {
                let map = ConfigMap::clone(&*only(cache).await?);
                let (name, texts) = (map.name_any(), map.data.into_iter().flatten());
                let texts = texts.map(|(key, text)| (key, ByteString(text.into())));
                let data = texts.chain(map.binary_data.into_iter().flatten());
                supplies.insert(Holder::ConfigMap, name, data.collect());
            }
            Self::Secret(cache) => {
                let secret = only(cache).await?;
                let data = secret.data.clone().unwrap_or_default();
                supplies.insert(Holder::Secret, secret.name_any(), data);
            }
            Self::Claim(claims, volumes) => {
                let claim = only(claims).await?;
                volumes.synced().await;
                let volume =
                    volumes.get(&Key::new("", claim.spec.as_ref()?.volume_name.as_ref()?))?;
                // Anyone can write a volume's name into a claim. Only the volume's word counts.
                let spec = volume.spec.clone()?;
                (spec.claim_ref.as_ref()?.uid == claim.uid()).then_some(())?;
                supplies.claims.insert(claim.name_any(), spec);
            }
        }
        Some(())
    }
}

async fn only<K: Cacheable>(cache: &Cache<K>) -> Option<Arc<K>> {
    cache.synced().await;
    cache.list().pop()
}

/// The node's watches. Pods that use the same object share one, which ends with the last of them.
#[derive(Default)]
pub struct Watches(Mutex<HashMap<(Holder, Key), Weak<Watch>>>);

/// One pod's share of them.
pub struct Subscription {
    watches: Vec<(Arc<Watch>, Vec<Observer>)>,
    pub changed: Arc<Notify>,
}

impl Subscription {
    pub fn new(agent: &Agent, pod: &Pod) -> Result<Self, String> {
        let (mut running, changed) = (agent.watches.0.lock(), Arc::new(Notify::new()));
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
                "the pods of one node can use {MAX_WATCHED} ConfigMaps, Secrets and claims in all"
            ));
        }
        let watches = wanted.into_iter().map(|(holder, key)| {
            let slot = running.entry((holder, key.clone())).or_default();
            let watch = slot
                .upgrade()
                .unwrap_or_else(|| Arc::new(Watch::start(agent, holder, &key)));
            *slot = Arc::downgrade(&watch);
            let observers = watch.observe(&changed);
            (watch, observers)
        });
        Ok(Self {
            watches: watches.collect(),
            changed,
        })
    }

    /// Waits until the API has been heard on each.
    pub async fn supplies(&self) -> Supplies {
        let mut supplies = Supplies::default();
        for (watch, _) in &self.watches {
            watch.supply(&mut supplies).await;
        }
        supplies
    }
}
