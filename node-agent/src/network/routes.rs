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
use quorumpi_api::{config::BoardConfig, service};
use rtnetlink::{
    Handle, MulticastGroup, RouteMessageBuilder,
    packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol},
};
use tokio::sync::watch;

use super::{
    BRIDGE, address_of,
    netlink::{find_link, index_of, on_own_thread},
    on_link, range_of,
};
use crate::{
    Agent,
    failure::{Failure, Purpose},
};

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
    agent: &Agent,
    mut wanted: watch::Receiver<Option<Routes>>,
) -> Result<Infallible, Failure> {
    let groups = [MulticastGroup::Ipv4Ifaddr, MulticastGroup::Ipv4Route];
    let (connection, _handle, mut news) =
        rtnetlink::new_multicast_connection(&groups).to("listen for changes to the network")?;
    let _listening = quorumpi_api::task::Task::spawn(connection);
    let inherited = on_own_thread(|host| async move { installed(&host).await }).await?;
    let (mut complaint, mut earlier) = (None, Routes::new());
    loop {
        let routes = wanted
            .borrow_and_update()
            .clone()
            .unwrap_or_else(|| inherited.clone());
        let (interface, own) = (
            agent.config.interface.clone(),
            *agent.network.range().borrow(),
        );
        let to_install = routes.clone();
        let outcome = on_own_thread(move |host| async move {
            let lost = mend_bridge(&host, own).await;
            Ok((install(host, interface, to_install).await?, lost?))
        });
        let failure = match outcome.await {
            Ok((added, mut lost)) => {
                lost.extend(
                    added
                        .into_iter()
                        .filter(|it| earlier.get(it) == routes.get(it)),
                );
                if !lost.is_empty() {
                    let ranges = Vec::from_iter(lost.iter().map(Ipv4Net::to_string)).join(", ");
                    let message = format!(
                        "the routes to {ranges} were removed or changed, and have been put back"
                    );
                    agent.note_repair("RoutesRestored", &message);
                }
                earlier = routes;
                None
            }
            Err(failure) => Some(failure),
        };
        agent.upkeep.note_network("routes", failure.as_ref());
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

/// Puts back the two routes that lead to the bridge, once that is set up, and gives those that were lost.
async fn mend_bridge(host: &Handle, own: Option<Ipv4Net>) -> Result<Vec<Ipv4Net>, Failure> {
    let Some(own) = own else {
        return Ok(Vec::new());
    };
    let (bridge, all) = (index_of(host, BRIDGE).await?, all_routes(host).await?);
    let is_lost = |range: &Ipv4Net| {
        let to = RouteAttribute::Destination(RouteAddress::Inet(range.network()));
        !all.iter().any(|route| {
            route.header.destination_prefix_length == range.prefix_len()
                && route.attributes.contains(&to)
                && route.attributes.contains(&RouteAttribute::Oif(bridge))
                && decode(route).is_none()
        })
    };
    let lost = Vec::from_iter([own, service::RANGE].into_iter().filter(is_lost));
    for range in &lost {
        let added = host
            .route()
            .add(on_link(*range, bridge))
            .replace()
            .execute()
            .await;
        added.to(format_args!("route {range} to the bridge"))?;
    }
    Ok(lost)
}

async fn all_routes(host: &Handle) -> Result<Vec<RouteMessage>, Failure> {
    let all = host
        .route()
        .get(RouteMessageBuilder::<Ipv4Addr>::new().build())
        .execute();
    all.try_collect().await.to("list the routes")
}

async fn installed(host: &Handle) -> Result<Routes, Failure> {
    Ok(all_routes(host)
        .await?
        .iter()
        .filter(|route| route.header.protocol == PROTOCOL)
        .filter_map(decode)
        .collect())
}

/// Makes every change that it can, and reports the first that it cannot. Gives the routes that it added.
async fn install(host: Handle, interface: String, wanted: Routes) -> Result<Vec<Ipv4Net>, Failure> {
    let link = find_link(&host, &interface).await?;
    let installed = installed(&host).await?;
    let (mut outcome, mut new) = (Ok(()), Vec::new());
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
        new.push(*range);
    }
    outcome.map(|()| new)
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
