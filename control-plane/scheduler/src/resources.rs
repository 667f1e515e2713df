//! What a pod asks for, and what a node has left.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{Container, Node, Pod};
use quorumpi_api::{
    pod,
    quantity::Amount,
    resources::{self, Amounts},
};

/// What a container that requests no CPU or no memory is taken to use when nodes are scored, in
/// thousandths. Without it, such pods would all look free and pile up on one node.
const NOMINAL: [(&str, i64); 2] = [("cpu", 100), ("memory", (200 << 20) * 1000)];

/// Amounts by resource name: CPU in thousandths of a core, all else in whole units.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources(BTreeMap<String, i64>);

impl Resources {
    fn from_amounts(amounts: Amounts) -> Self {
        let convert = |(name, amount): (String, Amount)| {
            let units = if name == "cpu" {
                amount.milli()
            } else {
                amount.value()
            };
            (name, units)
        };
        Self(amounts.into_iter().map(convert).collect())
    }

    /// The amount of one resource.
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Each resource's name and amount.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    fn add(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            match self.0.get_mut(name) {
                Some(own) => *own = own.saturating_add(amount),
                None => drop(self.0.insert(name.into(), amount)),
            }
        }
    }
}

/// A pod, with what it asks for added up.
#[derive(Debug)]
pub struct Demand<'a> {
    /// The pod.
    pub pod: &'a Pod,
    /// What must be free on its node.
    pub requests: Resources,
    /// The same, with nominal amounts for containers that request no CPU or memory.
    pub nominal: Resources,
}

impl<'a> Demand<'a> {
    /// Adds up a pod's requests.
    pub fn of(pod: &'a Pod) -> Self {
        Self {
            pod,
            requests: peak(pod, &[]),
            nominal: peak(pod, &NOMINAL),
        }
    }

    /// The same for another pod. One template's pods ask for the same, and are added up once.
    pub(crate) fn and_then(self, pod: &'a Pod) -> Self {
        fn needs(pod: &Pod) -> impl Iterator<Item = impl PartialEq> {
            let of = |is_init| move |it| (is_init, of_container(it));
            pod.spec.iter().flat_map(move |spec| {
                let inits = spec.init_containers.iter().flatten().map(of(true));
                let all = inits.chain(spec.containers.iter().map(of(false)));
                all.map(|container| (container, &spec.overhead))
            })
        }
        fn of_container(container: &Container) -> impl PartialEq {
            (&container.resources, &container.restart_policy)
        }
        match needs(self.pod).eq(needs(pod)) {
            true => Self { pod, ..self },
            false => Self::of(pod),
        }
    }

    /// The uid of the pod's controller, whose pods are spread over the nodes.
    pub fn owner(&self) -> Option<&'a str> {
        pod::controller_of(&self.pod.metadata).map(|owner| owner.uid.as_str())
    }
}

fn peak(pod: &Pod, defaults: &[(&str, i64)]) -> Resources {
    let requests = |container: &Container| {
        let mut requests = resources::requests(container);
        for (name, milli) in defaults {
            requests
                .entry((*name).into())
                .or_insert(Amount::from_milli(*milli));
        }
        requests
    };
    let peak = pod
        .spec
        .as_ref()
        .map(|spec| resources::peak(spec, requests));
    Resources::from_amounts(peak.unwrap_or_default())
}

/// A node, with the pods that are on it added up.
#[derive(Clone, Debug)]
pub struct Load<'a> {
    /// The node.
    pub node: &'a Node,
    /// What it offers to pods.
    pub allocatable: Resources,
    /// What its pods have requested.
    pub requested: Resources,
    /// The sum of its pods' [`Demand::nominal`].
    pub nominal: Resources,
    /// How many pods it has.
    pub pods: i64,
    /// How many active pods it has of each controller, by the controller's uid.
    pub replicas: HashMap<&'a str, i64>,
}

impl<'a> Load<'a> {
    /// A node without pods.
    pub fn empty(node: &'a Node) -> Self {
        let allocatable = node.status.as_ref().and_then(|s| s.allocatable.as_ref());
        Self {
            node,
            allocatable: Resources::from_amounts(resources::parse(allocatable)),
            requested: Resources::default(),
            nominal: Resources::default(),
            pods: 0,
            replicas: HashMap::new(),
        }
    }

    /// The node's name.
    pub fn name(&self) -> &'a str {
        self.node.metadata.name.as_deref().unwrap_or_default()
    }

    /// Counts a pod on this node. One that is being deleted takes room until it is gone.
    pub fn add(&mut self, demand: &Demand<'a>) {
        self.requested.add(&demand.requests);
        self.nominal.add(&demand.nominal);
        self.pods += 1;
        if let Some(owner) = demand.owner().filter(|_| pod::is_active(demand.pod)) {
            *self.replicas.entry(owner).or_default() += 1;
        }
    }
}
