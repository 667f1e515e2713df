//! Filters: the reasons for which a pod cannot run on a node, in upstream's words.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ContainerPort, Namespace, Pod};
use quorumpi_api::{
    affinity,
    cache::Snapshot,
    pod,
    taint::{self, NO_EXECUTE, NO_SCHEDULE, UNSCHEDULABLE},
};

use crate::{
    neighbours::Neighbours,
    resources::{Demand, Load},
    site::{Site, minds_others},
    spread::Spread,
    volumes::Needs,
};

/// The filters that look at the pods on other nodes too.
pub(crate) const SOCIAL: [&str; 2] = ["PodTopologySpread", "InterPodAffinity"];

const VOLUMES: &str = "VolumeBinding";

type Filter = fn(&Trial, &Site) -> Option<Objection>;

/// The filters, by upstream's names and in its order. The first to object has the last word.
const FILTERS: [(&str, Filter); 10] = [
    (VOLUMES, |trial, _| {
        trial.needs.obstacle.as_deref().map(Objection::firm)
    }),
    ("NodeAffinity", named_nodes),
    ("NodeUnschedulable", cordon),
    ("TaintToleration", taints),
    ("NodeAffinity", node_affinity),
    ("NodePorts", ports),
    ("NodeResourcesFit", room),
    (VOLUMES, |trial, site| trial.needs.objection(site)),
    (SOCIAL[0], |trial, site| trial.spread.objection(site)),
    (SOCIAL[1], |trial, site| trial.neighbours.objection(site)),
];

/// Why a filter refuses a node.
pub(crate) struct Objection {
    pub filter: &'static str,
    pub reasons: Vec<String>,
    /// Whether taking pods off the node could help.
    pub is_curable: bool,
}

impl Objection {
    pub fn curable(reason: &str) -> Self {
        Self {
            filter: "",
            reasons: vec![reason.into()],
            is_curable: true,
        }
    }

    pub fn firm(reason: &str) -> Self {
        Self {
            is_curable: false,
            ..Self::curable(reason)
        }
    }
}

/// One pod, with the counts over the whole cluster that its filters need.
#[derive(Clone)]
pub(crate) struct Trial<'a> {
    pub demand: &'a Demand<'a>,
    spread: Spread<'a>,
    pub neighbours: Neighbours<'a>,
    pub needs: Needs<'a>,
}

impl<'a> Trial<'a> {
    pub fn new(
        demand: &'a Demand<'a>,
        sites: &[Site<'a>],
        namespaces: &'a Snapshot<Namespace>,
    ) -> Self {
        let mut trial = Self {
            demand,
            spread: Spread::new(demand.pod, sites),
            neighbours: Neighbours::new(demand.pod, namespaces),
            needs: Needs::default(),
        };
        let minds_others = minds_others(demand.pod);
        for site in sites {
            let others = if minds_others {
                &site.pods
            } else {
                &site.choosy
            };
            others.iter().for_each(|other| trial.count(other, site, 1));
        }
        trial
    }

    /// Counts another pod on a node, or with -1 takes it away again.
    pub fn count(&mut self, other: &'a Pod, site: &Site<'a>, change: i64) {
        self.spread.count(other, site, change);
        self.neighbours.count(other, site, change);
    }

    /// The pod must fit both with and without those, no less important, that are promised the node.
    pub fn objection(&self, site: &Site<'a>) -> Option<Objection> {
        let own = self.demand.pod;
        let is_ahead = |other: &&&Pod| {
            !std::ptr::eq(**other, own) && pod::priority(other) >= pod::priority(own)
        };
        let mut ahead = site.nominees.iter().filter(is_ahead).peekable();
        if ahead.peek().is_none() {
            return self.ask_filters(site);
        }
        let (mut trial, mut fuller) = (self.clone(), site.clone());
        for other in ahead {
            trial.count(other, site, 1);
            fuller.add(other);
        }
        trial
            .ask_filters(&fuller)
            .or_else(|| self.ask_filters(site))
    }

    fn ask_filters(&self, site: &Site) -> Option<Objection> {
        FILTERS.iter().find_map(|(filter, ask)| {
            Some(Objection {
                filter,
                ..ask(self, site)?
            })
        })
    }
}

/// The reasons against a node that its load alone shows, or none if the pod can run there.
pub fn objections(demand: &Demand, load: &Load) -> Vec<String> {
    let (sites, namespaces) = ([Site::from(load.clone())], Snapshot::default());
    let objection = Trial::new(demand, &sites, &namespaces).objection(&sites[0]);
    objection.map(|found| found.reasons).unwrap_or_default()
}

fn named_nodes(trial: &Trial, site: &Site) -> Option<Objection> {
    let names = affinity::named_nodes(trial.demand.pod.spec.as_ref()?)?;
    (!names.contains(&site.name()))
        .then(|| Objection::firm("node(s) didn't satisfy plugin(s) [NodeAffinity]"))
}

fn cordon(trial: &Trial, site: &Site) -> Option<Objection> {
    let refused = taint::is_cordoned(site.node())
        && taint::toleration(trial.demand.pod, &taint::new(UNSCHEDULABLE, NO_SCHEDULE)).is_none();
    refused.then(|| Objection::firm("node(s) were unschedulable"))
}

/// The taint goes unnamed: whoever reads the pod may have no right to read nodes.
fn taints(trial: &Trial, site: &Site) -> Option<Objection> {
    let refused = taint::repels(site.node(), trial.demand.pod, &[NO_SCHEDULE, NO_EXECUTE]);
    refused.then(|| Objection::firm("node(s) had untolerated taint(s)"))
}

fn node_affinity(trial: &Trial, site: &Site) -> Option<Objection> {
    let refused = !affinity::allows(trial.demand.pod.spec.as_ref()?, site.node());
    refused.then(|| Objection::firm("node(s) didn't match Pod's node affinity/selector"))
}

/// Each port that a pod takes on its node: the number, the protocol, and the address, if only one.
fn host_ports(pod: &Pod) -> impl Iterator<Item = (i32, &str, Option<&str>)> {
    pod.spec.iter().flat_map(|spec| {
        let sidecars = spec
            .init_containers
            .iter()
            .flatten()
            .filter(|c| c.restart_policy.is_some());
        let ports = spec
            .containers
            .iter()
            .chain(sidecars)
            .flat_map(|c| &c.ports)
            .flatten();
        ports.filter_map(|port: &ContainerPort| {
            let shared = (spec.host_network == Some(true)).then_some(port.container_port);
            let address = port
                .host_ip
                .as_deref()
                .filter(|address| *address != "0.0.0.0");
            Some((
                port.host_port.or(shared)?,
                port.protocol.as_deref().unwrap_or("TCP"),
                address,
            ))
        })
    })
}

fn ports(trial: &Trial, site: &Site) -> Option<Objection> {
    let mut wanted = host_ports(trial.demand.pod).peekable();
    wanted.peek()?;
    let taken = BTreeSet::from_iter(site.pods.iter().flat_map(|other| host_ports(other)));
    let refused = wanted.any(|(number, protocol, address)| {
        let first = taken.range((number, protocol, None)..).next();
        let first = first.filter(|other| (other.0, other.1) == (number, protocol));
        first.is_some_and(|other| {
            address.and(other.2).is_none() || taken.contains(&(number, protocol, address))
        })
    });
    refused
        .then(|| Objection::curable("node(s) didn't have free ports for the requested pod ports"))
}

fn room(trial: &Trial, Site { load, .. }: &Site) -> Option<Objection> {
    let full = load.pods >= load.allocatable.get("pods");
    let (mut reasons, mut is_curable) =
        (Vec::from_iter(full.then(|| "Too many pods".into())), true);
    for (name, wanted) in trial.demand.requests.iter() {
        let (offered, taken) = (load.allocatable.get(name), load.requested.get(name));
        if wanted > 0 && wanted > offered.saturating_sub(taken) {
            reasons.push(format!("Insufficient {name}"));
            is_curable &= wanted <= offered;
        }
    }
    (!reasons.is_empty()).then_some(Objection {
        filter: "",
        reasons,
        is_curable,
    })
}
