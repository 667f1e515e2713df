//! NetworkPolicies, which are stored and not enforced, as in a cluster whose network plugin has none.
//! Every write earns a warning that says so.

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::{
    api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use quorumpi_api::selector::Selector;

use super::{
    Admission,
    Column::{self, Plain},
    Kind, cell,
};
use crate::validation::Problems;

impl Kind for NetworkPolicy {
    const COLUMNS: &[Column] = &[Plain("Name"), Plain("Pod-Selector"), Plain("Age")];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        let spec = self.spec.get_or_insert_default();
        let types = ["Ingress"]
            .into_iter()
            .chain(spec.egress.is_some().then_some("Egress"));
        spec.policy_types
            .get_or_insert(types.map(String::from).collect());
        let inward = spec
            .ingress
            .iter_mut()
            .flatten()
            .map(|rule| &mut rule.ports);
        let outward = spec.egress.iter_mut().flatten().map(|rule| &mut rule.ports);
        for port in inward.chain(outward).flatten().flatten() {
            port.protocol.get_or_insert("TCP".into());
        }
    }

    fn validate(&self, _: Option<&Self>, admission: &mut Admission) {
        admission.warnings.push("quorumpi stores a NetworkPolicy, but does not enforce it: all pods can still reach each other".into());
        let (spec, problems) = (
            self.spec.clone().unwrap_or_default(),
            &mut admission.problems,
        );
        problems.selector("spec.podSelector", spec.pod_selector.as_ref());
        for (index, sort) in spec.policy_types.iter().flatten().enumerate() {
            problems.one_of(
                format!("spec.policyTypes[{index}]"),
                Some(sort),
                &["Ingress", "Egress"],
            );
        }
        let inward = spec.ingress.iter().flatten().enumerate().map(|(n, rule)| {
            (
                format!("spec.ingress[{n}]"),
                &rule.ports,
                "from",
                &rule.from,
            )
        });
        let outward = spec
            .egress
            .iter()
            .flatten()
            .enumerate()
            .map(|(n, rule)| (format!("spec.egress[{n}]"), &rule.ports, "to", &rule.to));
        for (path, ports, side, peers) in inward.chain(outward) {
            for (index, port) in ports.iter().flatten().enumerate() {
                check_port(port, &format!("{path}.ports[{index}]"), problems);
            }
            for (index, peer) in peers.iter().flatten().enumerate() {
                check_peer(peer, &format!("{path}.{side}[{index}]"), problems);
            }
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let selector = self
            .spec
            .as_ref()
            .and_then(|spec| Selector::try_from(spec.pod_selector.as_ref()?).ok());
        let selector = selector.map(|selector| selector.to_string());
        vec![
            cell::name(&self.metadata),
            cell::or_none(selector.as_deref()),
            cell::age(&self.metadata, now),
        ]
    }
}

fn check_port(port: &NetworkPolicyPort, path: &str, problems: &mut Problems) {
    problems.one_of(
        format!("{path}.protocol"),
        port.protocol.as_deref(),
        &["SCTP", "TCP", "UDP"],
    );
    match (&port.port, port.end_port) {
        (Some(IntOrString::Int(first)), last) => {
            problems.between(format!("{path}.port"), Some(*first), 1, 65535);
            problems.between(format!("{path}.endPort"), last, (*first).into(), 65535);
        }
        (_, Some(last)) => {
            problems.invalid(format!("{path}.endPort"), last, "needs a numeric port")
        }
        _ => {}
    }
}

fn check_peer(peer: &NetworkPolicyPeer, path: &str, problems: &mut Problems) {
    problems.selector(format!("{path}.podSelector"), peer.pod_selector.as_ref());
    problems.selector(
        format!("{path}.namespaceSelector"),
        peer.namespace_selector.as_ref(),
    );
    match (
        &peer.ip_block,
        peer.pod_selector.is_some() || peer.namespace_selector.is_some(),
    ) {
        (None, false) => problems.required(path, "must specify a peer"),
        (Some(_), true) => {
            problems.forbidden(path, "may not specify both ipBlock and another peer")
        }
        (Some(block), _) if block.cidr.parse::<IpNet>().is_err() => {
            problems.invalid(
                format!("{path}.ipBlock.cidr"),
                &block.cidr,
                "must be a range such as 10.9.8.0/24",
            );
        }
        _ => {}
    }
}
