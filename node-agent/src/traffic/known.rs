//! What the node last knew of Services, their endpoints and the other nodes.
//!
//! Every change is copied to a file in memory. An agent that restarts while there is no quorum goes
//! on from that, and one that has neither the file nor the API's word leaves the rules alone.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs,
    net::{Ipv4Addr, SocketAddrV4},
    path::Path,
    sync::Arc,
};

use k8s_openapi::api::{
    core::v1::{Node, Service, ServicePort},
    discovery::v1::{self as discovery, EndpointSlice},
};
use kube::ResourceExt;
use quorumpi_api::{cache::Key, join::Role, node::role_label, service::NAME_LABEL};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use crate::{
    Agent,
    failure::{Purpose, if_present},
    layout::write_atomically,
    network::address_of,
};

/// What is known, once anything is.
pub type Feed = watch::Receiver<Option<Arc<Known>>>;
type Publisher = watch::Sender<Option<Arc<Known>>>;

/// The cluster, as far as traffic goes.
#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Known {
    /// By namespace and name.
    pub listings: Vec<Listing>,
    pub peers: Vec<Peer>,
}

/// A Service and its EndpointSlices.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub struct Listing {
    pub service: Arc<Service>,
    slices: Vec<Arc<EndpointSlice>>,
}

/// A node.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Peer {
    pub address: Ipv4Addr,
    pub is_member: bool,
    pub is_ready: bool,
}

/// One of a Service's pods, or whatever else its slices name.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint<'a> {
    pub address: Ipv4Addr,
    pub facts: &'a discovery::Endpoint,
    ports: &'a [discovery::EndpointPort],
}

impl Known {
    /// Gives each Service its slices. `services` come in the order of their keys.
    pub fn new(
        services: Vec<Arc<Service>>,
        slices: Vec<Arc<EndpointSlice>>,
        peers: Vec<Peer>,
    ) -> Self {
        let mut by_service = BTreeMap::<Key, Vec<_>>::new();
        for slice in slices {
            if let Some(name) = slice.labels().get(NAME_LABEL) {
                let key = Key::new(&slice.namespace().unwrap_or_default(), name);
                by_service.entry(key).or_default().push(slice);
            }
        }
        let listings = services.into_iter().map(|service| Listing {
            slices: by_service.remove(&Key::of(&*service)).unwrap_or_default(),
            service,
        });
        Self {
            listings: listings.collect(),
            peers,
        }
    }

    pub fn listing(&self, key: &Key) -> Option<&Listing> {
        let place = self
            .listings
            .binary_search_by_key(key, |listing| Key::of(&*listing.service));
        self.listings.get(place.ok()?)
    }
}

impl Listing {
    pub fn ports(&self) -> impl Iterator<Item = &ServicePort> {
        let specs = self.service.spec.iter();
        specs.flat_map(|spec| &spec.ports).flatten()
    }

    /// A headless or ExternalName Service has none.
    pub fn cluster_ip(&self) -> Option<Ipv4Addr> {
        self.service
            .spec
            .as_ref()?
            .cluster_ip
            .as_ref()?
            .parse()
            .ok()
    }

    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint<'_>> + Clone {
        self.slices.iter().flat_map(|slice| {
            slice.endpoints.iter().filter_map(|facts| {
                let address: Ipv4Addr = facts.addresses.first()?.parse().ok()?;
                let is_special = address.is_loopback() || address.is_unspecified();
                (!is_special).then_some(Endpoint {
                    address,
                    facts,
                    ports: slice.ports.as_deref().unwrap_or_default(),
                })
            })
        })
    }
}

impl Endpoint<'_> {
    /// Where it listens for one of its Service's ports. Slices know a port by the Service's name
    /// for it, and its number may differ from pod to pod.
    pub fn at(&self, port: &ServicePort) -> Option<SocketAddrV4> {
        let name = port.name.as_deref().unwrap_or_default();
        let mut ports = self.ports.iter();
        let own = ports.find(|own| own.name.as_deref().unwrap_or_default() == name)?;
        Some(SocketAddrV4::new(self.address, port_number(own.port?)?))
    }

    pub fn is_ready(&self) -> bool {
        self.facts.conditions.as_ref().and_then(|is| is.ready) != Some(false)
    }

    /// Whether it is on its way out, but still passes its probe.
    fn is_draining(&self) -> bool {
        let conditions = self.facts.conditions.as_ref();
        conditions.is_some_and(|is| is.terminating == Some(true) && is.serving != Some(false))
    }
}

/// Where new connections to `port` go: to the ready endpoints, or failing that to draining ones.
pub fn targets<'a>(
    endpoints: impl Iterator<Item = Endpoint<'a>> + Clone,
    port: &ServicePort,
) -> Vec<SocketAddrV4> {
    let those = |wanted: fn(&Endpoint<'a>) -> bool| {
        let endpoints = endpoints.clone().filter(wanted);
        let mut targets = Vec::from_iter(endpoints.filter_map(|endpoint| endpoint.at(port)));
        targets.sort();
        targets.dedup();
        targets
    };
    match those(Endpoint::is_ready) {
        ready if ready.is_empty() => those(Endpoint::is_draining),
        ready => ready,
    }
}

/// One of the API's numbers, if it can be a port.
pub fn port_number(number: i32) -> Option<u16> {
    u16::try_from(number).ok().filter(|number| *number != 0)
}

fn peer(node: &Node) -> Option<Peer> {
    let mut conditions = node.status.iter().flat_map(|s| &s.conditions).flatten();
    Some(Peer {
        address: address_of(node)?,
        is_member: node.labels().contains_key(&role_label(Role::ControlPlane)),
        is_ready: conditions.any(|is| is.type_ == "Ready" && is.status == "True"),
    })
}

/// Publishes what the agent before this one knew, if there was one.
pub fn recall(agent: &Agent, publisher: &Publisher) {
    if let Some(known) = load(&agent.layout.services()) {
        publish(agent, publisher, known);
    }
}

/// Publishes what the API says, whenever that changes.
pub async fn follow(agent: &Agent, publisher: &Publisher) -> Infallible {
    agent.heartbeat.answered().await;
    let services = agent.caches.of::<Service>();
    let slices = agent.caches.of::<EndpointSlice>();
    let nodes = agent.caches.of::<Node>();
    let mut changes = (services.subscribe(), slices.subscribe(), nodes.subscribe());
    tokio::join!(services.synced(), slices.synced(), nodes.synced());
    loop {
        let peers = Vec::from_iter(nodes.list().iter().filter_map(|node| peer(node)));
        let known = Known::new(services.list(), slices.list(), peers);
        if publisher.borrow().as_deref() != Some(&known) {
            save(&agent.layout.services(), &known);
            publish(agent, publisher, known);
        }
        tokio::select! {
            _ = changes.0.changed() => {}
            _ = changes.1.changed() => {}
            _ = changes.2.changed() => {}
        }
    }
}

fn publish(agent: &Agent, publisher: &Publisher, known: Known) {
    let services = known.listings.iter().map(|listing| listing.service.clone());
    agent.services.send_replace(services.collect());
    publisher.send_replace(Some(Arc::new(known)));
}

/// Reads what [`save`] wrote. A file that cannot be used is as good as none.
pub fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let action = format!("read {}", path.display());
    let bytes = if_present(fs::read(path)).to(&action).transpose()?;
    let loaded = bytes.and_then(|bytes| serde_json::from_slice(&bytes).to(&action));
    let complain = |failure: &_| tracing::warn!("{failure}; waiting for the API instead");
    loaded.inspect_err(complain).ok()
}

/// Keeps something for the next agent.
pub fn save(path: &Path, value: &impl Serialize) {
    let json = serde_json::to_vec(value).to(format_args!("encode {}", path.display()));
    if let Err(failure) = json.and_then(|json| write_atomically(path, &json)) {
        tracing::warn!("{failure}; an agent that restarts without a quorum will be out of date");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::traffic::fixtures::{known, pod, web};

    fn hosts(known: &Known) -> Vec<u8> {
        let listing = known.listing(&Key::new("shop", "web")).unwrap();
        let targets = targets(listing.endpoints(), listing.ports().next().unwrap());
        targets.iter().map(|at| at.ip().octets()[3]).collect()
    }

    #[test]
    fn draining_endpoints_are_used_only_when_none_is_ready() {
        let with = |host, conditions| {
            let mut endpoint = pod(host, "worker1");
            endpoint["conditions"] = conditions;
            endpoint
        };
        let draining = with(
            3,
            json!({"ready": false, "serving": true, "terminating": true}),
        );
        let failing = with(
            4,
            json!({"ready": false, "serving": false, "terminating": true}),
        );
        let starting = with(5, json!({"ready": false, "serving": false}));
        let all = json!([pod(2, "worker1"), draining, failing, starting]);
        assert_eq!(hosts(&known([web(json!({}), all)])), [2]);
        let unready = json!([draining, failing, starting]);
        assert_eq!(hosts(&known([web(json!({}), unready)])), [3]);
    }

    #[test]
    fn what_was_saved_comes_back_and_a_damaged_file_is_no_knowledge() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("services.json");
        assert_eq!(load::<Known>(&path), None);
        let before = known([web(json!({}), json!([pod(2, "worker1")]))]);
        save(&path, &before);
        assert_eq!(load(&path), Some(before));
        fs::write(&path, "{").unwrap();
        assert_eq!(load::<Known>(&path), None);
    }
}
