//! The addresses, ports and names that Services have in every cluster.

use std::{net::Ipv4Addr, ops::RangeInclusive};

use ipnet::Ipv4Net;
use k8s_openapi::{
    api::{
        core::v1::{Service, ServicePort, ServiceSpec},
        networking::v1::Ingress,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{ResourceExt, core::ObjectMeta};

use crate::config::API_PORT;

/// The cluster IPs. No interface has one: each node rewrites packets for them.
pub const RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16);
/// The cluster IP of the Service `default/kubernetes`, which leads to the API servers.
pub const API_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);
/// That Service's port.
pub const API_SERVICE_PORT: u16 = 443;
/// That port's name.
pub const API_PORT_NAME: &str = "https";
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
/// The namespace and name of the Service at [`API_ADDRESS`].
pub const API_SERVICE: (&str, &str) = ("default", "kubernetes");
/// Those of the Service at [`DNS_ADDRESS`].
pub const DNS_SERVICE: (&str, &str) = ("kube-system", "kube-dns");
/// The most endpoints in one EndpointSlice.
pub const MAX_SLICE_ENDPOINTS: usize = 1000;
/// The annotation in which an Ingress named its class before there was a field for that.
pub const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

/// The two Services that every cluster has.
pub fn built_in() -> [Service; 2] {
    let port = |name: &str, protocol: &str, number: u16, target: u16| ServicePort {
        name: Some(name.into()),
        protocol: Some(protocol.into()),
        port: number.into(),
        target_port: Some(IntOrString::Int(target.into())),
        ..ServicePort::default()
    };
    let service = |(namespace, name): (&str, &str),
                   labels: &[(&str, &str)],
                   address: Ipv4Addr,
                   ports| Service {
        metadata: ObjectMeta {
            namespace: Some(namespace.into()),
            name: Some(name.into()),
            labels: Some(labels.iter().map(|&(k, v)| (k.into(), v.into())).collect()),
            ..ObjectMeta::default()
        },
        spec: Some(ServiceSpec {
            type_: Some("ClusterIP".into()),
            cluster_ip: Some(address.to_string()),
            ports: Some(ports),
            ..ServiceSpec::default()
        }),
        status: None,
    };
    let api_labels = [("component", "apiserver"), ("provider", "kubernetes")];
    let api_ports = vec![port(API_PORT_NAME, "TCP", API_SERVICE_PORT, API_PORT)];
    let dns_ports = vec![port("dns", "UDP", 53, 53), port("dns-tcp", "TCP", 53, 53)];
    [
        service(API_SERVICE, &api_labels, API_ADDRESS, api_ports),
        service(
            DNS_SERVICE,
            &[("k8s-app", "kube-dns")],
            DNS_ADDRESS,
            dns_ports,
        ),
    ]
}

/// The IngressClass that an Ingress names, in either place.
pub fn class_of(ingress: &Ingress) -> Option<&str> {
    let spec = ingress.spec.as_ref();
    let field = spec.and_then(|spec| spec.ingress_class_name.as_ref());
    Some(field.or(ingress.annotations().get(CLASS_ANNOTATION))?)
}
