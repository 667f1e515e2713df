//! The addresses, ports and names that Services have in every cluster.

use std::{net::Ipv4Addr, ops::RangeInclusive};

use ipnet::Ipv4Net;

/// The cluster IPs. No interface has one: each node rewrites packets for them.
pub const RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16);
/// The cluster IP of the Service `default/kubernetes`, which leads to the API servers.
pub const API_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);
/// That Service's port.
pub const API_SERVICE_PORT: u16 = 443;
/// The cluster IP of the Service `kube-system/kube-dns`, at which each node answers its own pods.
pub const DNS_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 10);
/// The domain under which Services and pods have their names.
pub const DOMAIN: &str = "cluster.local";
/// The node ports.
pub const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;
/// The label in which an EndpointSlice names its Service.
pub const NAME_LABEL: &str = "kubernetes.io/service-name";
/// The IngressClass that every cluster has.
pub const INGRESS_CLASS: &str = "quorumpi";
/// The controller that an IngressClass names, for its Ingresses to be served by the agents.
pub const INGRESS_CONTROLLER: &str = "quorumpi.io/ingress";
