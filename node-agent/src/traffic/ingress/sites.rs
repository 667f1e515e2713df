//! The Ingresses and Routes that are to be served, and the Secrets with their certificates.
//!
//! Like the Services, they are kept in memory for an agent that restarts without a quorum.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::{
    core::v1::Secret,
    networking::v1::{Ingress, IngressClass, IngressTLS},
};
use kube::ResourceExt;
use quorumpi_api::{
    cache::{Cache, Key, Scope, Subscription},
    route::Route,
    selector::is_dns_subdomain,
    service::{INGRESS_CONTROLLER, class_of},
};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    Agent,
    traffic::known::{load, save},
};

/// How many Secrets are followed. Each takes one of the 250 streams of the agent's connection.
pub const MAX_SECRETS: usize = 64;

/// The oldest come first, and win where two ask for the same.
#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Sites {
    pub ingresses: Vec<Arc<Ingress>>,
    pub routes: Vec<Arc<Route>>,
    /// By `NAMESPACE/NAME`, each that the API has been heard on, and `None` if it does not exist.
    pub secrets: BTreeMap<String, Option<Arc<Secret>>>,
}

/// The entries of an Ingress's `tls` that name a Secret.
pub fn secrets_of(ingress: &Ingress) -> impl Iterator<Item = (&IngressTLS, Key)> {
    let entries = ingress.spec.iter().flat_map(|spec| &spec.tls).flatten();
    entries.filter_map(|tls| {
        let name = tls.secret_name.as_ref().filter(|n| is_dns_subdomain(n))?;
        Some((tls, Key::new(&ingress.namespace()?, name)))
    })
}

/// The Secret that a Route names in place of a certificate of its own.
pub fn secret_of(route: &Route) -> Option<Key> {
    let name = &route.spec.tls.as_ref()?.external_certificate.as_ref()?.name;
    is_dns_subdomain(name).then_some(Key::new(&route.namespace()?, name))
}

/// What the agent before this one served.
pub fn recall(agent: &Agent) -> Sites {
    load(&agent.layout.sites()).unwrap_or_default()
}

/// Publishes what the API says, whenever that changes.
pub async fn follow(agent: &Agent, publisher: &watch::Sender<Sites>) -> Infallible {
    agent.heartbeat.answered().await;
    let ingresses = agent.caches.of::<Ingress>();
    let classes = agent.caches.of::<IngressClass>();
    let routes = agent.caches.of::<Route>();
    let mut changes = (
        ingresses.subscribe(),
        classes.subscribe(),
        routes.subscribe(),
    );
    tokio::join!(ingresses.synced(), classes.synced(), routes.synced());
    let mut secrets = Secrets::default();
    loop {
        let is_ours = |name| {
            let class = classes.get(&Key::global(name));
            let controller = class.and_then(|class| class.spec.clone()?.controller);
            controller.as_deref() == Some(INGRESS_CONTROLLER)
        };
        let all = ingresses.list();
        let ours = all.iter().filter(|it| class_of(it).is_none_or(is_ours));
        let mut sites = Sites {
            ingresses: ours.cloned().collect(),
            routes: routes.list(),
            secrets: BTreeMap::new(),
        };
        sites.routes.retain(|route| route.is_admitted());
        sites.routes.sort_by_key(|it| it.creation_timestamp());
        sites.ingresses.sort_by_key(|it| it.creation_timestamp());
        secrets.follow(agent, &sites);
        sites.secrets = secrets.read(&publisher.borrow());
        if *publisher.borrow() != sites {
            save(&agent.layout.sites(), &sites);
            publisher.send_replace(sites);
        }
        tokio::select! {
            _ = changes.0.changed() => {}
            _ = changes.1.changed() => {}
            _ = changes.2.changed() => {}
            Some(()) = secrets.changed() => {}
        }
    }
}

/// A watch on each Secret by its name, which is all that the API lets a node have.
#[derive(Default)]
struct Secrets(BTreeMap<Key, Watch>);

struct Watch {
    cache: Cache<Secret>,
    changes: Subscription,
    /// Whether its first list has been read. An empty one is news too, but no change.
    is_heard: bool,
}

impl Secrets {
    fn follow(&mut self, agent: &Agent, sites: &Sites) {
        let mut before = std::mem::take(&mut self.0);
        let of_ingresses = sites.ingresses.iter().flat_map(|it| secrets_of(it));
        let of_routes = sites.routes.iter().filter_map(|it| secret_of(it));
        for key in of_ingresses.map(|(_, key)| key).chain(of_routes) {
            if self.0.len() == MAX_SECRETS || self.0.contains_key(&key) {
                continue;
            }
            let watch = before.remove(&key).unwrap_or_else(|| {
                let scope = Scope {
                    namespace: Some(key.namespace.clone()),
                    fields: Some(format!("metadata.name={}", key.name)),
                };
                let cache = Cache::start(agent.client.clone(), scope);
                Watch {
                    changes: cache.subscribe(),
                    is_heard: false,
                    cache,
                }
            });
            self.0.insert(key, watch);
        }
    }

    fn read(&mut self, before: &Sites) -> BTreeMap<String, Option<Arc<Secret>>> {
        let each = self.0.iter_mut().filter_map(|(key, watch)| {
            watch.is_heard = watch.cache.is_synced();
            let secret = match watch.is_heard {
                true => watch.cache.get(key),
                false => before.secrets.get(&key.to_string())?.clone(),
            };
            Some((key.to_string(), secret))
        });
        each.collect()
    }

    async fn changed(&mut self) -> Option<()> {
        let mut each = FuturesUnordered::new();
        for watch in self.0.values_mut() {
            each.push(async {
                match watch.is_heard {
                    true => drop(watch.changes.changed().await),
                    false => watch.cache.synced().await,
                }
            });
        }
        each.next().await
    }
}
