//! Decides, purely, where each address and port leads on this node.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{Ipv4Addr, SocketAddrV4},
};

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{ObjectReference, ServicePort, ServiceSpec};
use kube::Resource;
use quorumpi_api::{
    cache::Key,
    config::{AGENT_PORT, API_PORT, BoardConfig, PEER_PORT},
    events::Note,
    service::{API_ADDRESS, API_SERVICE_PORT, DNS_ADDRESS, RANGE},
};

use crate::{
    pod::{Pods, Summary},
    traffic::{
        DNS_PORT, HTTP_PORT, HTTPS_PORT,
        known::{Endpoint, Known, Listing, Peer, port_number, targets},
        warning,
    },
};

/// A Service that took one of these from a board would lock out its users, or the cluster itself.
const RESERVED: [u16; 7] = [
    22, PEER_PORT, API_PORT, AGENT_PORT, DNS_PORT, HTTP_PORT, HTTPS_PORT,
];
/// How long a client stays with its pod under `sessionAffinity: ClientIP`, unless the Service says.
const AFFINITY_SECONDS: u32 = 3 * 60 * 60;

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    fn named(name: Option<&str>) -> Option<Self> {
        match name.unwrap_or("TCP") {
            "TCP" => Some(Self::Tcp),
            "UDP" => Some(Self::Udp),
            "SCTP" => Some(Self::Sctp),
            _ => None,
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        })
    }
}

/// What a client asks for.
pub type Frontend = (Protocol, SocketAddrV4);

/// Where one frontend leads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steering {
    /// Whose it is, for people.
    pub owner: String,
    /// If set, the only clients that are let in.
    pub sources: Option<Vec<Ipv4Net>>,
    /// Targets that come first, under a condition.
    pub special: Option<(Condition, Vec<SocketAddrV4>)>,
    /// Otherwise one of these, at random. With none, the client is refused.
    pub targets: Vec<SocketAddrV4>,
    /// Whether `targets` are all on this node, so that their replies pass it whoever the client is.
    pub is_local: bool,
    /// For how many seconds a client goes back to the same target.
    pub affinity: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// This node's agent has a pulse.
    Awake,
    /// The client is a pod, or the board at this address.
    Inside(Ipv4Addr),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub frontends: BTreeMap<Frontend, Steering>,
    /// This node's pods that are targets, and so may be sent their own packets.
    pub own_targets: BTreeSet<Ipv4Addr>,
    /// Every board's address, and the floating one.
    pub boards: BTreeSet<Ipv4Addr>,
    /// The ports that were asked for and are not served.
    pub refusals: Vec<Note>,
}

/// The plan for the board that has `config` and `pods`. A port goes to the first that asks for it:
/// the cluster's own parts, then pods, then Services by age.
pub fn make(config: &BoardConfig, known: &Known, pods: &Pods) -> Plan {
    let members = config.cluster.members.iter().map(|member| member.address);
    let boards = known.peers.iter().map(|peer| peer.address).chain(members);
    let own = [config.address, config.cluster.floating_address];
    let mut planner = Planner {
        config,
        plan: Plan {
            boards: boards.chain(own).collect(),
            ..Plan::default()
        },
    };
    planner.add_own_parts(&known.peers);
    for (uid, pod) in pods {
        planner.add_host_ports(uid, pod);
    }
    let mut listings = Vec::from_iter(&known.listings);
    listings.sort_by_key(|listing| &listing.service.metadata.creation_timestamp);
    for listing in listings {
        for port in listing.ports() {
            planner.add_service_port(listing, port);
        }
    }
    planner.plan
}

struct Planner<'a> {
    config: &'a BoardConfig,
    plan: Plan,
}

impl Planner<'_> {
    fn add_own_parts(&mut self, peers: &[Peer]) {
        let (own, floating) = (self.config.address, self.config.cluster.floating_address);
        let mut add = |protocol, address, port, steering| {
            let frontend = (protocol, SocketAddrV4::new(address, port));
            self.plan.frontends.insert(frontend, steering);
        };
        let api = Steering {
            owner: "the API".into(),
            targets: vec![SocketAddrV4::new(floating, API_PORT)],
            ..Steering::default()
        };
        add(Protocol::Tcp, API_ADDRESS, API_SERVICE_PORT, api);

        let others = peers.iter().filter(|p| p.is_ready && p.address != own);
        let (members, workers): (Vec<Peer>, Vec<_>) = others.partition(|peer| peer.is_member);
        let agent = |owner: &str, port, stand_ins: &[Peer]| {
            let at = |address| SocketAddrV4::new(address, port);
            Steering {
                owner: owner.into(),
                special: (!stand_ins.is_empty()).then(|| (Condition::Awake, vec![at(own)])),
                targets: match stand_ins {
                    [] => vec![at(own)],
                    _ => stand_ins.iter().map(|peer| at(peer.address)).collect(),
                },
                ..Steering::default()
            }
        };
        // Without a quorum most members are gone, and nobody is left to mark them so.
        let stand_ins = if workers.is_empty() {
            &members
        } else {
            &workers
        };
        for protocol in [Protocol::Udp, Protocol::Tcp] {
            add(protocol, DNS_ADDRESS, 53, agent("DNS", DNS_PORT, stand_ins));
        }
        if self.config.is_member() {
            for (port, own_port) in [(80, HTTP_PORT), (443, HTTPS_PORT)] {
                let ingress = agent("ingress", own_port, &members);
                add(Protocol::Tcp, floating, port, ingress);
            }
        }
    }

    fn add_host_ports(&mut self, uid: &str, pod: &Summary) -> Option<()> {
        let address: Ipv4Addr = pod.status.pod_ip.as_ref()?.parse().ok()?;
        if matches!(pod.status.phase.as_deref(), Some("Succeeded" | "Failed")) {
            return None;
        }
        let about = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(pod.namespace.clone()),
            name: Some(pod.name.clone()),
            uid: Some(uid.into()),
            ..ObjectReference::default()
        };
        let own = self.config.address;
        for port in &pod.ports {
            let (Some(protocol), Some(outer), Some(inner)) = (
                Protocol::named(port.protocol.as_deref()),
                port.host_port.and_then(port_number),
                port_number(port.container_port),
            ) else {
                continue;
            };
            let host = port.host_ip.as_deref().unwrap_or_default();
            if !["", "0.0.0.0", &own.to_string()].contains(&host) {
                let why = format!("host port {outer} can be served at {own}, but not at {host}");
                self.refuse(&about, why);
                continue;
            }
            let steering = Steering {
                owner: format!("pod {}/{}", pod.namespace, pod.name),
                targets: vec![SocketAddrV4::new(address, inner)],
                is_local: true,
                ..Steering::default()
            };
            self.plan.own_targets.insert(address);
            self.claim(&about, (protocol, SocketAddrV4::new(own, outer)), steering);
        }
        Some(())
    }

    fn add_service_port(&mut self, listing: &Listing, port: &ServicePort) -> Option<()> {
        let (spec, config) = (listing.service.spec.as_ref()?, self.config);
        let cluster_ip = listing.cluster_ip().filter(|ip| RANGE.contains(ip))?;
        let protocol = Protocol::named(port.protocol.as_deref())?;
        let number = port_number(port.port)?;

        let is_here = |e: &Endpoint| e.facts.node_name.as_ref() == Some(&config.name);
        let everywhere = targets(listing.endpoints(), port);
        let here = targets(listing.endpoints().filter(is_here), port);
        // A slice that a user has written need not say where its pods are.
        let maybe_here = |e: &Endpoint| is_here(e) || e.facts.node_name.is_none();
        let own = listing.endpoints().filter(maybe_here).map(|e| e.address);
        let own = own.filter(|address| config.cluster.pod_range.contains(address));
        self.plan.own_targets.extend(own);

        let steering = |policy: &Option<String>| {
            let is_local = policy.as_deref() == Some("Local");
            Steering {
                owner: format!("service {}", Key::of(&*listing.service)),
                targets: if is_local { &here } else { &everywhere }.clone(),
                is_local,
                affinity: affinity(spec),
                ..Steering::default()
            }
        };
        let frontend = (protocol, SocketAddrV4::new(cluster_ip, number));
        let internal = steering(&spec.internal_traffic_policy);
        self.plan.frontends.entry(frontend).or_insert(internal);

        let mut external = steering(&spec.external_traffic_policy);
        if external.is_local {
            external.special = Some((Condition::Inside(config.address), everywhere.clone()));
        }
        let about = listing.service.object_ref(&());
        if let Some(node_port) = port.node_port.and_then(port_number) {
            self.claim_on_board(&about, protocol, node_port, &external);
        }
        for address in spec.external_ips.iter().flatten().flat_map(|ip| ip.parse()) {
            let frontend = (protocol, SocketAddrV4::new(address, number));
            self.claim(&about, frontend, external.clone());
        }
        // A controller lists no address while another has the port.
        let status = listing.service.status.as_ref();
        let listed = status.and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
        if spec.type_.as_deref() == Some("LoadBalancer") && listed.is_some_and(|l| !l.is_empty()) {
            let ranges = spec.load_balancer_source_ranges.as_ref();
            let ranges = ranges.filter(|ranges| !ranges.is_empty());
            external.sources =
                ranges.map(|all| all.iter().flat_map(|r| r.trim().parse()).collect());
            self.claim_on_board(&about, protocol, number, &external);
        }
        Some(())
    }

    /// Claims a port at the board's address and, if it is free there too, at the floating one.
    fn claim_on_board(
        &mut self,
        about: &ObjectReference,
        protocol: Protocol,
        port: u16,
        steering: &Steering,
    ) {
        let at = |address| (protocol, SocketAddrV4::new(address, port));
        if self.claim(about, at(self.config.address), steering.clone()) && self.config.is_member() {
            let floating = at(self.config.cluster.floating_address);
            let entry = self.plan.frontends.entry(floating);
            entry.or_insert_with(|| steering.clone());
        }
    }

    fn claim(&mut self, about: &ObjectReference, frontend: Frontend, steering: Steering) -> bool {
        let (protocol, at) = frontend;
        let holder = self.plan.frontends.get(&frontend);
        let why = if self.plan.boards.contains(at.ip()) && RESERVED.contains(&at.port()) {
            "the board itself needs that port".into()
        } else if RANGE.contains(at.ip()) || self.config.cluster.pod_range.contains(at.ip()) {
            "that address is the cluster's own".into()
        } else if let Some(other) = holder.filter(|other| other.owner != steering.owner) {
            format!("{} has it", other.owner)
        } else {
            self.plan.frontends.entry(frontend).or_insert(steering);
            return true;
        };
        let owner = steering.owner;
        self.refuse(about, format!("{owner} cannot have {protocol} {at}: {why}"));
        false
    }

    fn refuse(&mut self, about: &ObjectReference, why: String) {
        let note = warning(about.clone(), "PortNotServed", why);
        self.plan.refusals.push(note);
    }
}

fn affinity(spec: &ServiceSpec) -> Option<u32> {
    let config = spec.session_affinity_config.as_ref();
    let seconds = config.and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
    let seconds = seconds.and_then(|seconds| u32::try_from(seconds).ok());
    let seconds = seconds.filter(|seconds| (1..=86400).contains(seconds));
    (spec.session_affinity.as_deref() == Some("ClientIP"))
        .then_some(seconds.unwrap_or(AFFINITY_SECONDS))
}
