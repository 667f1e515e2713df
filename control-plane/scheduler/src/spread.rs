//! Topology spread: keeping a group of pods even across zones, racks or nodes.
//!
//! The nodes that share a value of the *topology key* are one *domain*. A domain's *skew* is how many
//! more of the group's pods it has than the emptiest. A `DoNotSchedule` constraint refuses a node
//! where the pod would take the skew past `maxSkew`, and a `ScheduleAnyway` one only scores it lower.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::{Pod, TopologySpreadConstraint};
use kube::ResourceExt;
use quorumpi_api::{
    affinity, pod,
    selector::Selector,
    taint::{self, NO_EXECUTE, NO_SCHEDULE},
};

use crate::{filter::Objection, score::FULL_MARKS, site::Site};

const UNEVEN: &str = "node(s) didn't match pod topology spread constraints";
const HOST: &str = "kubernetes.io/hostname";
/// The keys and skews by which a controller's pods are spread, if they state none of their own.
const DEFAULTS: [(&str, i32); 2] = [(HOST, 3), ("topology.kubernetes.io/zone", 5)];
/// The controllers whose pods are spread so.
const SPREAD_BY_DEFAULT: [&str; 3] = ["ReplicaSet", "ReplicationController", "StatefulSet"];

/// One constraint, and how many of its group each domain has.
#[derive(Clone)]
struct Tally<'a> {
    rule: &'a TopologySpreadConstraint,
    selector: Option<Selector>,
    /// The nodes that the constraint is about.
    nodes: BTreeSet<&'a str>,
    domains: HashMap<&'a str, i64>,
}

/// A pod's constraints of one sort.
#[derive(Clone)]
pub struct Spread<'a> {
    pod: &'a Pod,
    tallies: Vec<Tally<'a>>,
}

fn constraints(pod: &Pod) -> &[TopologySpreadConstraint] {
    let rules = pod
        .spec
        .as_ref()
        .and_then(|s| s.topology_spread_constraints.as_deref());
    rules.unwrap_or_default()
}

impl<'a> Spread<'a> {
    /// The constraints that must hold, with no pods counted yet.
    pub fn new(pod: &'a Pod, sites: &[Site<'a>]) -> Self {
        Self::of_sort("DoNotSchedule", pod, sites)
    }

    fn of_sort(sort: &str, pod: &'a Pod, sites: &[Site<'a>]) -> Self {
        let rules = constraints(pod)
            .iter()
            .filter(|rule| rule.when_unsatisfiable == sort);
        let has_keys = |site: &&Site| {
            rules
                .clone()
                .all(|rule| site.domain(&rule.topology_key).is_some())
        };
        let tally = |rule: &'a TopologySpreadConstraint| {
            let counted = sites
                .iter()
                .filter(has_keys)
                .filter(|site| is_counted(rule, pod, site));
            let domains = counted
                .clone()
                .filter_map(|site| Some((site.domain(&rule.topology_key)?, 0)));
            Tally {
                rule,
                selector: rule.label_selector.as_ref().and_then(|s| s.try_into().ok()),
                domains: domains.collect(),
                nodes: counted.map(Site::name).collect(),
            }
        };
        Self {
            pod,
            tallies: rules.clone().map(tally).collect(),
        }
    }

    pub fn count(&mut self, other: &Pod, site: &Site<'a>, change: i64) {
        for tally in &mut self.tallies {
            if tally.nodes.contains(site.name())
                && other.metadata.deletion_timestamp.is_none()
                && tally.is_in_group(self.pod, other)
                && let Some(domain) = site.domain(&tally.rule.topology_key)
            {
                *tally.domains.entry(domain).or_default() += change;
            }
        }
    }

    pub fn objection(&self, site: &Site) -> Option<Objection> {
        self.tallies.iter().find_map(|tally| {
            let Some(here) = tally.count_around(site) else {
                return Some(Objection::firm(&format!(
                    "{UNEVEN} (missing required label)"
                )));
            };
            // Domains that should exist, and do not, count as empty.
            let enough = tally.domains.len() as i64 >= tally.rule.min_domains.unwrap_or(1).into();
            let least = tally.domains.values().min().filter(|_| enough);
            let skew =
                here + i64::from(tally.is_in_group(self.pod, self.pod)) - least.unwrap_or(&0);
            (skew > tally.rule.max_skew.into()).then(|| Objection::curable(UNEVEN))
        })
    }
}

impl Tally<'_> {
    /// With `matchLabelKeys`, only pods of the same version, say, are one group.
    fn is_in_group(&self, own: &Pod, other: &Pod) -> bool {
        let selector = self
            .selector
            .as_ref()
            .filter(|selector| !selector.is_empty());
        let agree = |key| {
            own.labels()
                .get(key)
                .is_none_or(|value| other.labels().get(key) == Some(value))
        };
        own.metadata.namespace == other.metadata.namespace
            && selector.is_some_and(|selector| selector.matches(other.labels()))
            && self.rule.match_label_keys.iter().flatten().all(agree)
    }

    fn count_around(&self, site: &Site) -> Option<i64> {
        let domain = site.domain(&self.rule.topology_key)?;
        Some(self.domains.get(domain).copied().unwrap_or(0))
    }
}

fn is_counted(rule: &TopologySpreadConstraint, pod: &Pod, site: &Site) -> bool {
    let heeds_affinity = rule.node_affinity_policy.as_deref() != Some("Ignore");
    let heeds_taints = rule.node_taints_policy.as_deref() == Some("Honor");
    (!heeds_affinity
        || pod
            .spec
            .iter()
            .all(|spec| affinity::allows(spec, site.node())))
        && !(heeds_taints && taint::repels(site.node(), pod, &[NO_SCHEDULE, NO_EXECUTE]))
}

/// Points for each of the `feasible` nodes: the fewer of the group around it, the more.
pub fn scores<'a>(pod: &'a Pod, sites: &[Site<'a>], feasible: &[&Site<'a>]) -> Vec<i64> {
    let crowding = match constraints(pod) {
        [] => default_crowding(pod, sites, feasible),
        _ => stated_crowding(pod, sites, feasible),
    };
    let crowding = Vec::from_iter(
        crowding
            .iter()
            .map(|sum| Some(sum.as_ref()?.round() as i64)),
    );
    let least = crowding.iter().flatten().min().unwrap_or(&0);
    let most = crowding.iter().flatten().max().unwrap_or(&0);
    let points = |own: &Option<i64>| match own {
        None => 0,
        Some(_) if *most == 0 => FULL_MARKS,
        Some(own) => FULL_MARKS * (most + least - own) / most,
    };
    crowding.iter().map(points).collect()
}

/// A pod weighs more where there are more domains to choose from. A larger skew evens the scores.
fn crowding(pods: i64, domains: usize, max_skew: i32) -> f64 {
    pods as f64 * (domains as f64 + 2.0).ln() + f64::from(max_skew) - 1.0
}

fn stated_crowding<'a>(
    pod: &'a Pod,
    sites: &[Site<'a>],
    feasible: &[&Site<'a>],
) -> Vec<Option<f64>> {
    let mut spread = Spread::of_sort("ScheduleAnyway", pod, sites);
    for site in sites {
        site.pods
            .iter()
            .for_each(|other| spread.count(other, site, 1));
    }
    let mut sums = vec![(!spread.tallies.is_empty()).then_some(0.0); feasible.len()];
    for tally in &spread.tallies {
        let domains = BTreeSet::from_iter(
            feasible
                .iter()
                .filter_map(|s| s.domain(&tally.rule.topology_key)),
        );
        for (sum, site) in sums.iter_mut().zip(feasible) {
            let more = tally
                .count_around(site)
                .map(|pods| crowding(pods, domains.len(), tally.rule.max_skew));
            *sum = sum.zip(more).map(|(sum, more)| sum + more);
        }
    }
    sums
}

fn default_crowding<'a>(pod: &Pod, sites: &[Site<'a>], feasible: &[&Site<'a>]) -> Vec<Option<f64>> {
    let owner = pod::controller_of(&pod.metadata);
    let Some(owner) = owner.filter(|owner| SPREAD_BY_DEFAULT.contains(&owner.kind.as_str())) else {
        return vec![None; feasible.len()];
    };
    let mut sums = vec![0.0; feasible.len()];
    for (key, max_skew) in DEFAULTS {
        let domain = |site: &Site<'a>| {
            if key == HOST {
                Some(site.name())
            } else {
                site.domain(key)
            }
        };
        let domains = BTreeSet::from_iter(feasible.iter().map(|site| domain(site))).len();
        let mut siblings = HashMap::<_, i64>::new();
        for site in sites {
            if let Some(count) = site.load.replicas.get(owner.uid.as_str()) {
                *siblings.entry(domain(site)).or_default() += count;
            }
        }
        for (sum, site) in sums.iter_mut().zip(feasible) {
            if let domain @ Some(_) = domain(site) {
                *sum += crowding(
                    siblings.get(&domain).copied().unwrap_or(0),
                    domains,
                    max_skew,
                );
            }
        }
    }
    sums.into_iter().map(Some).collect()
}
