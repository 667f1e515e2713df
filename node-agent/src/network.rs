//! The pod network: every pod has an address, and reaches every other without translation.
//!
//! ```text
//!  pod's namespace      this node's namespace                     another node
//!  eth0 10.244.1.2 ──── pod… ─┐
//!  eth0 10.244.1.3 ──── pod… ─┴─ pods 10.244.1.1 ── routes ── LAN ── 10.244.2.0/24
//!                  veth pairs    bridge
//! ```
//!
//! Each node has one /24 of the pod range and a bridge with its first address. Each pod has a
//! network namespace, kept alive by a bind mount, with one end of a veth pair in it. The kernel
//! holds all of this, so traffic flows whether or not the agent runs.
//!
//! A pod sends everything to the bridge's address, even what is for its neighbour. So the node
//! routes every packet, and can undo a Service's rewriting in each reply. Merely bridged ones would
//! pass its rules by, unless the kernel had `br_netfilter` loaded.
//!
//! Left out: IPv6.

mod netlink;
mod routes;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::Ipv4Addr,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use futures::TryStreamExt;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};
use parking_lot::Mutex;
use quorumpi_api::service;
use rtnetlink::{
    Handle, LinkBridge, LinkBridgePort, LinkUnspec, LinkVeth, RouteMessageBuilder,
    packet_route::{
        address::{AddressAttribute, AddressFlags},
        link::{InfoData, InfoVeth},
        route::{RouteMessage, RouteScope},
    },
};
use tokio::sync::watch;

use crate::{
    failure::{Failure, Purpose},
    layout,
    runtime::unmount,
};
use netlink::{connect, find_link, index_of, on_own_thread};
pub use routes::{Routes, keep_routes, routes_to};

/// The bridge's name.
pub const BRIDGE: &str = "pods";
/// The name of a pod's end of its veth pair.
const POD_LINK: &str = "eth0";
/// The network namespace of the thread that opens this.
const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";

/// A Node's share of the pod range, once a controller has given it one.
pub fn range_of(node: &Node) -> Option<Ipv4Net> {
    let range: Ipv4Net = node.spec.as_ref()?.pod_cidr.as_ref()?.parse().ok()?;
    Some(range.trunc())
}

/// A Node's address on the LAN, once its agent has reported it.
pub fn address_of(node: &Node) -> Option<Ipv4Addr> {
    let mut addresses = node.status.as_ref()?.addresses.iter().flatten();
    let internal = addresses.find(|address| address.type_ == "InternalIP")?;
    internal.address.parse().ok()
}

/// This node's part of the pod network.
#[derive(Default)]
pub struct Network {
    range: watch::Sender<Option<Ipv4Net>>,
    addresses: Mutex<Addresses>,
}

impl Network {
    /// The node's pod range, once it is set up and as it changes.
    pub fn range(&self) -> watch::Receiver<Option<Ipv4Net>> {
        self.range.subscribe()
    }

    /// Sets the node up for `range`, unless that is done, and returns it.
    pub async fn configure(&self, range: Ipv4Net) -> Result<Ipv4Net, Failure> {
        if *self.range.borrow() != Some(range) {
            on_own_thread(move |host| set_up_bridge(host, range)).await?;
            self.range.send_replace(Some(range));
        }
        Ok(range)
    }

    /// Notes that a pod from before the agent's restart has `address`.
    pub fn reserve(&self, address: Ipv4Addr) {
        self.addresses.lock().used.insert(address);
    }

    /// Makes a pod's network namespace at `namespace`, and returns the pod's address.
    pub async fn attach(&self, namespace: PathBuf, range: Ipv4Net) -> Result<Ipv4Addr, Failure> {
        let address = self.addresses.lock().take(range);
        let address = address.ok_or_else(|| format!("every address in {range} is in use"));
        let address = address.to("give the pod an address")?;
        let path = namespace.clone();
        let attached = on_own_thread(move |host| plug(host, path, range, address)).await;
        if attached.is_err() {
            self.detach(namespace, Some(address)).await?;
        }
        attached.map(|()| address)
    }

    /// Removes whatever exists of a pod's network, and frees its address.
    pub async fn detach(
        &self,
        namespace: PathBuf,
        address: Option<Ipv4Addr>,
    ) -> Result<(), Failure> {
        on_own_thread(move |host| async move { unplug(&host, &namespace, address).await }).await?;
        self.addresses
            .lock()
            .used
            .retain(|used| Some(*used) != address);
        Ok(())
    }
}

/// Gives out addresses in rotation, so that traffic for a pod that has gone reaches no new one.
#[derive(Default)]
struct Addresses {
    used: BTreeSet<Ipv4Addr>,
    latest: Option<Ipv4Addr>,
}

impl Addresses {
    fn take(&mut self, range: Ipv4Net) -> Option<Ipv4Addr> {
        let mut free = range
            .hosts()
            .skip(1)
            .filter(|address| !self.used.contains(address));
        let later = free.clone().find(|address| Some(*address) > self.latest);
        let address = later.or_else(|| free.next())?;
        self.latest = Some(address);
        self.used.insert(address);
        Some(address)
    }
}

/// The bridge's address, and so every pod's default route.
fn gateway(range: Ipv4Net) -> Ipv4Addr {
    range.hosts().next().unwrap_or(range.network())
}

/// A hardware address that follows from the IP address, so that no neighbour's cache goes stale.
fn hardware_address(address: Ipv4Addr) -> Vec<u8> {
    const LOCALLY_ADMINISTERED: [u8; 2] = [0x0a, 0x71];
    [&LOCALLY_ADMINISTERED[..], &address.octets()].concat()
}

/// The name of the node's end of a pod's veth pair.
fn port_name(address: Ipv4Addr) -> String {
    format!("pod{:08x}", address.to_bits())
}

fn set_sysctl(name: &str, value: &str) -> Result<(), Failure> {
    fs::write(Path::new("/proc/sys").join(name.replace('.', "/")), value)
        .to(format_args!("set {name}"))
}

async fn set_up_bridge(host: Handle, range: Ipv4Net) -> Result<(), Failure> {
    set_sysctl("net.ipv4.ip_forward", "1")?;
    let gateway = gateway(range);
    if find_link(&host, BRIDGE).await?.is_none() {
        let bridge = LinkBridge::new(BRIDGE)
            .address(hardware_address(gateway))
            .up();
        let created = host.link().add(bridge.build()).execute().await;
        created.to("create the pods' bridge, which needs the kernel's `bridge` module")?;
    }
    let bridge = index_of(&host, BRIDGE).await?;
    let addresses = host.address().get().set_link_index_filter(bridge).execute();
    for old in addresses
        .try_collect::<Vec<_>>()
        .await
        .to("list the bridge's addresses")?
    {
        let stale = |a: &_| matches!(a, AddressAttribute::Local(local) if *local != gateway);
        if old.attributes.iter().any(stale) {
            host.address()
                .del(old)
                .execute()
                .await
                .to("remove the bridge's old address")?;
        }
    }
    let add = host
        .address()
        .add(bridge, gateway.into(), range.prefix_len());
    add.replace()
        .execute()
        .await
        .to("give the bridge its address")?;
    // The kernel would tell pods to take the short way to their neighbours. Either setting lets it.
    for link in ["all", BRIDGE] {
        set_sysctl(&format!("net.ipv4.conf.{link}.send_redirects"), "0")?;
    }
    // A board has no default route, and its own programs need one to reach the rules at all.
    let route = host.route().add(on_link(service::RANGE, bridge));
    route.replace().execute().await.to("route the cluster IPs")
}

/// A route that needs no gateway.
fn on_link(range: Ipv4Net, link: u32) -> RouteMessage {
    RouteMessageBuilder::<Ipv4Addr>::new()
        .destination_prefix(range.network(), range.prefix_len())
        .output_interface(link)
        .scope(RouteScope::Link)
        .build()
}

/// Moves this thread into a new network namespace, and wires that to the bridge.
async fn plug(
    host: Handle,
    namespace: PathBuf,
    range: Ipv4Net,
    address: Ipv4Addr,
) -> Result<(), Failure> {
    // An agent that was killed while doing this may have left a part behind.
    unplug(&host, &namespace, Some(address)).await?;
    unshare(CloneFlags::CLONE_NEWNET).to("create the pod's network namespace")?;
    layout::write_atomically(&namespace, b"")?;
    mount(
        Some(OWN_NAMESPACE),
        &namespace,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .to("mount the pod's network namespace")?;
    set_sysctl("net.ipv4.ip_unprivileged_port_start", "0")?;

    let inside = File::open(OWN_NAMESPACE).to("open the pod's network namespace")?;
    let peer = LinkUnspec::new_with_name(POD_LINK)
        .address(hardware_address(address))
        .setns_by_fd(inside.as_raw_fd());
    let pair = LinkVeth::new(&port_name(address), POD_LINK)
        .set_info_data(InfoData::Veth(InfoVeth::Peer(peer.build())))
        .controller(index_of(&host, BRIDGE).await?)
        .up();
    let created = host.link().add(pair.build()).execute().await;
    created.to("create the pod's link, which needs the kernel's `veth` module")?;
    // With `br_netfilter`, a pod's packet for its own Service is bridged back the way that it came.
    let port = LinkBridgePort::new(index_of(&host, &port_name(address)).await?);
    let hairpin = host.link().set_port(port.hairpin(true).build());
    hairpin.execute().await.to("let the pod reach itself")?;

    let pod = connect()?;
    let link = index_of(&pod, POD_LINK).await?;
    for index in [index_of(&pod, "lo").await?, link] {
        let up = LinkUnspec::new_with_index(index).up().build();
        pod.link()
            .set(up)
            .execute()
            .await
            .to("bring the pod's links up")?;
    }
    let mut add = pod.address().add(link, address.into(), range.prefix_len());
    let no_neighbours = AddressAttribute::Flags(AddressFlags::Noprefixroute);
    add.message_mut().attributes.push(no_neighbours);
    add.execute().await.to("give the pod its address")?;
    let add = pod.route().add(on_link(gateway(range).into(), link));
    add.execute().await.to("give the pod a route to its node")?;
    let route = RouteMessageBuilder::<Ipv4Addr>::new()
        .gateway(gateway(range))
        .build();
    pod.route()
        .add(route)
        .execute()
        .await
        .to("give the pod its default route")
}

async fn unplug(host: &Handle, namespace: &Path, address: Option<Ipv4Addr>) -> Result<(), Failure> {
    if let Some(address) = address
        && let Some(port) = find_link(host, &port_name(address)).await?
    {
        host.link()
            .del(port)
            .execute()
            .await
            .to("remove the pod's link")?;
    }
    unmount(namespace)?;
    layout::remove(namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_rotate_skip_the_bridge_and_run_out() {
        let range = "10.244.1.0/29".parse().unwrap();
        let mut addresses = Addresses::default();
        let first = addresses.take(range).unwrap();
        assert_eq!(first, Ipv4Addr::new(10, 244, 1, 2));
        addresses.used.remove(&first);
        let rest: Vec<_> =
            std::iter::from_fn(|| Some(addresses.take(range)?.octets()[3])).collect();
        assert_eq!(rest, [3, 4, 5, 6, 2]);
    }
}
