//! A node with its pods, which is what most rules look at.

use k8s_openapi::api::{
    core::v1::{Namespace, Node, Pod, PodSpec},
    policy::v1::PodDisruptionBudget,
};
use kube::ResourceExt;
use quorumpi_api::{cache::Snapshot, pod};

use crate::{
    resources::{Demand, Load},
    volumes::Storage,
};

/// All that the scheduler knows.
#[derive(Default)]
pub struct Cluster {
    pub pods: Snapshot<Pod>,
    pub nodes: Snapshot<Node>,
    pub namespaces: Snapshot<Namespace>,
    pub budgets: Snapshot<PodDisruptionBudget>,
    pub storage: Storage,
}

#[derive(Clone)]
pub struct Site<'a> {
    pub load: Load<'a>,
    /// Those that are bound to it or assumed on it, and have not finished.
    pub pods: Vec<&'a Pod>,
    /// Those among them that have wishes about their neighbours.
    pub choosy: Vec<&'a Pod>,
    /// Those for which room is being made on it.
    pub nominees: Vec<&'a Pod>,
}

impl<'a> From<Load<'a>> for Site<'a> {
    fn from(load: Load<'a>) -> Self {
        Self {
            load,
            pods: Vec::new(),
            choosy: Vec::new(),
            nominees: Vec::new(),
        }
    }
}

impl<'a> Site<'a> {
    pub fn node(&self) -> &'a Node {
        self.load.node
    }

    pub fn name(&self) -> &'a str {
        self.load.name()
    }

    /// The zone, rack or other domain that the node is in, by the label that names such domains.
    pub fn domain(&self, key: &str) -> Option<&'a str> {
        self.node().labels().get(key).map(String::as_str)
    }

    pub fn add(&mut self, pod: &'a Pod) {
        self.take(&Demand::of(pod));
    }

    pub fn take(&mut self, demand: &Demand<'a>) {
        self.load.add(demand);
        self.pods.push(demand.pod);
        self.choosy
            .extend(is_choosy(demand.pod).then_some(demand.pod));
    }
}

/// Whether a pod has an affinity or an anti-affinity for others.
pub fn is_choosy(pod: &Pod) -> bool {
    pod.spec
        .iter()
        .flat_map(pod::affinity_terms)
        .next()
        .is_some()
}

/// Whether it has that, or spreading constraints, and so must look at every other pod.
pub fn minds_others(pod: &Pod) -> bool {
    let spreads = |spec: &PodSpec| spec.topology_spread_constraints.is_some();
    is_choosy(pod) || pod.spec.iter().any(spreads)
}
