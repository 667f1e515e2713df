//! One route for each other node: its pod range, by way of its address on the LAN.
//!
//! The kernel drops a link's routes when the link goes down, and does not restore them. So the
//! agent listens to the kernel as well as to the API, and compares the table with what it wants
//! after every change to either. Routes name the wired interface, or the kernel would pick Wi-Fi
//! on the same LAN while the cable is out, and stay with it.

use std::{collections::BTreeMap, convert::Infallible, net::Ipv4Addr};

use futures::{FutureExt, StreamExt, TryStreamExt};
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use quorumpi_api::config::BoardConfig;
use rtnetlink::{
    Handle, MulticastGroup, RouteMessageBuilder,
    packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol},
};
use tokio::sync::watch;

use super::{
    address_of,
    netlink::{find_link, on_own_thread},
    range_of,
};
use crate::failure::{Failure, Purpose};

/// Marks our routes, so that no other is ever touched. `ip route show proto 113` lists them.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(113);

/// The address of the node that has each range.
pub type Routes = BTreeMap<Ipv4Net, Ipv4Addr>;

/// The routes that this board needs. A Node cannot draw traffic from outside the pod range.
pub fn routes_to<'a>(nodes: impl Iterator<Item = &'a Node>, config: &BoardConfig) -> Routes {
    let route = |node: &Node| {
        let range = range_of(node).filter(|range| config.cluster.pod_range.contains(range))?;
        Some((range, address_of(node)?))
    };
    let others = nodes.filter(|node| node.metadata.name.as_ref() != Some(&config.name));
    others.filter_map(route).collect()
}

/// Keeps the kernel's table as `wanted` says. Until that says anything, the routes that an earlier
/// agent left are kept up.
pub async fn keep_routes(
    interface: &str,
    mut wanted: watch::Receiver<Option<Routes>>,
) -> Result<Infallible, Failure> {
    let groups = [MulticastGroup::Ipv4Ifaddr, MulticastGroup::Ipv4Route];
    let (connection, _handle, mut news) =
        rtnetlink::new_multicast_connection(&groups).to("listen for changes to the network")?;
    let _listening = quorumpi_api::task::Task::spawn(connection);
    let inherited = on_own_thread(|host| async move { installed(&host).await }).await?;
    let mut complaint = None;
    loop {
        let routes = wanted
            .borrow_and_update()
            .clone()
            .unwrap_or_else(|| inherited.clone());
        let interface = interface.to_owned();
        let failure = on_own_thread(|host| install(host, interface, routes))
            .await
            .err();
        if let Some(failure) = failure.as_ref().filter(|_| failure != complaint) {
            tracing::warn!("{failure}; trying again when the network changes");
        }
        complaint = failure;
        tokio::select! {
            Ok(()) = wanted.changed() => {}
            heard = news.next() => {
                heard.ok_or("the socket closed").to("listen for changes to the network")?;
            }
        }
        while let Some(Some(_)) = news.next().now_or_never() {}
    }
}

async fn installed(host: &Handle) -> Result<Routes, Failure> {
    let all = host
        .route()
        .get(RouteMessageBuilder::<Ipv4Addr>::new().build())
        .execute();
    let all: Vec<_> = all.try_collect().await.to("list the routes")?;
    Ok(all
        .iter()
        .filter(|route| route.header.protocol == PROTOCOL)
        .filter_map(decode)
        .collect())
}

/// Makes every change that it can, and reports the first that it cannot.
async fn install(host: Handle, interface: String, wanted: Routes) -> Result<(), Failure> {
    let link = find_link(&host, &interface).await?;
    let installed = installed(&host).await?;
    let mut outcome = Ok(());
    for (range, node) in installed
        .iter()
        .filter(|(range, _)| !wanted.contains_key(range))
    {
        let removed = host.route().del(encode(*range, *node)).execute().await;
        outcome = outcome.and(removed.to(format_args!("remove the route to {range}")));
    }
    for (range, node) in wanted
        .iter()
        .filter(|(range, node)| installed.get(range) != Some(node))
    {
        let mut route = encode(*range, *node);
        route.attributes.extend(link.map(RouteAttribute::Oif));
        let added = host.route().add(route).replace().execute().await;
        outcome = outcome.and(added.to(format_args!("route {range} by way of {node}")));
    }
    outcome
}

fn encode(range: Ipv4Net, node: Ipv4Addr) -> RouteMessage {
    RouteMessageBuilder::<Ipv4Addr>::new()
        .destination_prefix(range.network(), range.prefix_len())
        .gateway(node)
        .protocol(PROTOCOL)
        .build()
}

fn decode(route: &RouteMessage) -> Option<(Ipv4Net, Ipv4Addr)> {
    let (mut network, mut node) = (None, None);
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(address)) => network = Some(*address),
            RouteAttribute::Gateway(RouteAddress::Inet(address)) => node = Some(*address),
            _ => {}
        }
    }
    Some((
        Ipv4Net::new(network?, route.header.destination_prefix_length).ok()?,
        node?,
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::node::tests::config;

    #[test]
    fn only_other_nodes_within_the_pod_range_get_a_route() {
        let node = |name: &str, range: Option<&str>| -> Node {
            serde_json::from_value(json!({
                "metadata": {"name": name},
                "spec": {"podCIDR": range},
                "status": {"addresses": [{"type": "InternalIP", "address": "10.76.0.21"}]},
            }))
            .unwrap()
        };
        let nodes = [
            node("cp1", Some("10.244.0.0/24")),
            node("worker1", Some("10.244.1.0/24")),
            node("new", None),
            node("greedy", Some("10.76.0.0/25")),
        ];
        let only = (
            "10.244.1.0/24".parse().unwrap(),
            Ipv4Addr::new(10, 76, 0, 21),
        );
        assert_eq!(
            routes_to(nodes.iter(), &config("cp1")),
            Routes::from([only])
        );
    }
}
