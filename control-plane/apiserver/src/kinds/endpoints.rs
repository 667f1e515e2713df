//! Endpoints and EndpointSlices: the addresses behind a Service.
//!
//! Both say the same. The nodes read the slices, and Endpoints are the older form, which people
//! still write for a Service that has no selector.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr},
};

use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{EndpointSubset, Endpoints},
    discovery::v1::EndpointSlice,
};
use quorumpi_api::service::MAX_SLICE_ENDPOINTS;

use super::{
    Admission,
    Column::{self, Plain},
    Kind, cell,
};
use crate::validation::{NameRule, Problems};

/// Checks what the ports of Services, Endpoints and slices have in common.
pub fn check_port(
    path: &str,
    name: Option<&str>,
    number: Option<i32>,
    protocol: Option<&str>,
    problems: &mut Problems,
) {
    let name = name.filter(|name| !name.is_empty());
    problems.name(format!("{path}.name"), name, NameRule::Label);
    problems.between(format!("{path}.port"), number, 1, 65535);
    let protocols = &["SCTP", "TCP", "UDP"];
    problems.one_of(format!("{path}.protocol"), protocol, protocols);
}

/// Checks an address to which nodes will send others' packets. Some would mean the node itself.
pub fn check_address(field: &str, text: &str, problems: &mut Problems) {
    let rule = match text.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Err(_) => "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)",
        Ok(address) if address.is_unspecified() => "may not be unspecified",
        Ok(address) if address.is_loopback() => {
            "may not be in the loopback range (127.0.0.0/8, ::1/128)"
        }
        Ok(address) if address.is_multicast() => "may not be a multicast address",
        Ok(IpAddr::V4(address)) if address.is_link_local() => {
            "may not be in the link-local range (169.254.0.0/16)"
        }
        Ok(_) => return,
    };
    problems.invalid(field, text, rule);
}

impl Kind for Endpoints {
    const COLUMNS: &[Column] = &[Plain("Name"), Plain("Endpoints"), Plain("Age")];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        let subsets = self.subsets.iter_mut().flatten();
        for port in subsets.flat_map(|subset| &mut subset.ports).flatten() {
            port.protocol.get_or_insert_with(|| "TCP".into());
        }
    }

    fn validate(&self, _: Option<&Self>, admission: &mut Admission) {
        for (index, subset) in self.subsets.iter().flatten().enumerate() {
            check_subset(subset, &format!("subsets[{index}]"), admission);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let all = self.subsets.iter().flatten().flat_map(|subset| {
            let ports = subset.ports.iter().flatten();
            let suffixes = ports.map(|port| format!(":{}", port.port));
            let suffixes = suffixes.chain(subset.ports.is_none().then(String::new));
            suffixes.flat_map(|suffix| {
                let addresses = subset.addresses.iter().flatten();
                addresses.map(move |address| format!("{}{suffix}", address.ip))
            })
        });
        vec![
            cell::name(&self.metadata),
            cell::few(all, if self.subsets.is_none() { "<none>" } else { "" }),
            cell::age(&self.metadata, now),
        ]
    }
}

fn check_subset(subset: &EndpointSubset, path: &str, admission: &mut Admission) {
    if subset.addresses.is_none() && subset.not_ready_addresses.is_none() {
        let detail = "must specify `addresses` or `notReadyAddresses`";
        admission.problems.required(path, detail);
    }
    for (list, addresses) in [
        ("addresses", &subset.addresses),
        ("notReadyAddresses", &subset.not_ready_addresses),
    ] {
        for (index, address) in addresses.iter().flatten().enumerate() {
            let at = |field| format!("{path}.{list}[{index}].{field}");
            let problems = &mut admission.problems;
            check_address(&at("ip"), &address.ip, problems);
            problems.name(at("hostname"), address.hostname.as_deref(), NameRule::Label);
            let node = address.node_name.as_deref();
            problems.name(at("nodeName"), node, NameRule::Subdomain);
            if address.ip.contains(':') {
                admission.unheeded(&format!("{} (IPv6)", at("ip")));
            }
        }
    }
    let (ports, problems) = (
        subset.ports.as_deref().unwrap_or_default(),
        &mut admission.problems,
    );
    let mut names = HashSet::new();
    for (index, port) in ports.iter().enumerate() {
        let (path, name) = (format!("{path}.ports[{index}]"), port.name.as_deref());
        let protocol = port.protocol.as_deref();
        check_port(&path, name, Some(port.port), protocol, problems);
        if name.is_none() && ports.len() > 1 {
            problems.required(format!("{path}.name"), "");
        } else if !names.insert(name) {
            problems.duplicate(format!("{path}.name"), name);
        }
    }
}

impl Kind for EndpointSlice {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("AddressType"),
        Plain("Ports"),
        Plain("Endpoints"),
        Plain("Age"),
    ];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        for port in self.ports.iter_mut().flatten() {
            // `kubectl describe` crashes on a port that lacks even an empty name.
            port.name.get_or_insert_default();
            port.protocol.get_or_insert_with(|| "TCP".into());
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let (type_, problems) = (self.address_type.as_str(), &mut admission.problems);
        if type_.is_empty() {
            return problems.required("addressType", "");
        } else if !["FQDN", "IPv4", "IPv6"].contains(&type_) {
            return problems.unsupported("addressType", type_, &["FQDN", "IPv4", "IPv6"]);
        }
        if let Some(old) = old {
            problems.immutable("addressType", &self.address_type, &old.address_type);
        }
        if self.endpoints.len() > MAX_SLICE_ENDPOINTS {
            let rule = format!("must have at most {MAX_SLICE_ENDPOINTS} items");
            problems.invalid("endpoints", self.endpoints.len(), rule);
        }
        for (index, endpoint) in self.endpoints.iter().enumerate() {
            let at = |field: &str| format!("endpoints[{index}].{field}");
            if endpoint.addresses.is_empty() {
                problems.required(at("addresses"), "must contain at least 1 address");
            }
            for (index, address) in endpoint.addresses.iter().enumerate() {
                let field = at(&format!("addresses[{index}]"));
                match type_ {
                    "FQDN" => problems.name(field, Some(address), NameRule::Subdomain),
                    _ if address.parse::<Ipv4Addr>().is_ok() != (type_ == "IPv4") => {
                        problems.invalid(field, address, format!("must be an {type_} address"));
                    }
                    _ => check_address(&field, address, problems),
                }
            }
            let (host, node) = (endpoint.hostname.as_deref(), endpoint.node_name.as_deref());
            problems.name(at("hostname"), host, NameRule::Label);
            problems.name(at("nodeName"), node, NameRule::Subdomain);
        }
        let mut names = HashSet::new();
        for (index, port) in self.ports.iter().flatten().enumerate() {
            let (path, name) = (format!("ports[{index}]"), port.name.as_deref());
            check_port(&path, name, port.port, port.protocol.as_deref(), problems);
            if !names.insert(name) {
                problems.duplicate(format!("{path}.name"), name.unwrap_or_default());
            }
        }
        if type_ != "IPv4" {
            admission.unheeded("endpoints (of an addressType other than IPv4)");
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let ports = self.ports.iter().flatten().map(|port| {
            let number = port.port.map(|number| number.to_string());
            number.unwrap_or("*".into())
        });
        let addresses = self.endpoints.iter().flat_map(|it| it.addresses.clone());
        vec![
            cell::name(&self.metadata),
            self.address_type.clone(),
            cell::few(ports, "<unset>"),
            cell::few(addresses, "<unset>"),
            cell::age(&self.metadata, now),
        ]
    }
}
