//! Scores: how well each of the nodes that passed the filters suits a pod.
//!
//! Each rule gives each node 0 to 100 points, and a node's score is the weighted sum.

use std::collections::BTreeMap;

use quorumpi_api::{
    affinity,
    cache::Snapshot,
    taint::{self, PREFER_NO_SCHEDULE},
};

use crate::{
    filter::Trial,
    resources::{Demand, Load},
    site::Site,
    spread,
};

pub(crate) const FULL_MARKS: i64 = 100;

/// Given all nodes, and those that passed the filters, gives points to the latter in their order.
type Rule = for<'a> fn(&Trial<'a>, &[Site<'a>], &[&Site<'a>]) -> Vec<i64>;

/// The rules, with upstream's names and weights.
const RULES: [(&str, i64, Rule); 6] = [
    ("TaintToleration", 3, few_taints),
    ("NodeAffinity", 2, preferred_nodes),
    ("PodTopologySpread", 2, |trial, all, feasible| {
        spread::scores(trial.demand.pod, all, feasible)
    }),
    ("InterPodAffinity", 2, preferred_company),
    ("NodeResourcesFit", 1, least_allocated),
    ("NodeResourcesBalancedAllocation", 1, balanced),
];

/// One node's weighted points from each rule, in their order.
pub(crate) type Points = [i64; RULES.len()];

/// The same, by the rules' names.
pub(crate) fn itemise(points: Points) -> BTreeMap<String, i64> {
    RULES.iter().map(|rule| rule.0.into()).zip(points).collect()
}

/// Each feasible node's points.
pub(crate) fn points<'a>(
    trial: &Trial<'a>,
    all: &[Site<'a>],
    feasible: &[&Site<'a>],
) -> Vec<Points> {
    let mut table = vec![Points::default(); feasible.len()];
    for (column, (_, weight, rule)) in RULES.into_iter().enumerate() {
        for (row, points) in table.iter_mut().zip(rule(trial, all, feasible)) {
            row[column] = weight * points;
        }
    }
    table
}

/// The score of each of the nodes, in their order, as far as their loads alone show it.
pub fn scores(demand: &Demand, loads: &[&Load]) -> Vec<i64> {
    let sites = Vec::from_iter(loads.iter().map(|load| Site::from((*load).clone())));
    let namespaces = Snapshot::default();
    let table = points(
        &Trial::new(demand, &sites, &namespaces),
        &sites,
        &Vec::from_iter(&sites),
    );
    table.iter().map(|row| row.iter().sum()).collect()
}

/// Scales amounts so that `floor` gets no points, and the largest gets full marks.
fn scaled(amounts: &[i64], floor: i64) -> Vec<i64> {
    let range = amounts.iter().max().map_or(0, |most| most - floor).max(1);
    amounts
        .iter()
        .map(|amount| FULL_MARKS * (amount - floor) / range)
        .collect()
}

/// Avoids the nodes that would rather not have the pod.
fn few_taints(trial: &Trial, _: &[Site], feasible: &[&Site]) -> Vec<i64> {
    let counts = feasible.iter().map(|site| {
        let taints = taint::of(site.node())
            .iter()
            .filter(|taint| taint.effect == PREFER_NO_SCHEDULE);
        taints
            .filter(|taint| taint::toleration(trial.demand.pod, taint).is_none())
            .count() as i64
    });
    let blame = scaled(&Vec::from_iter(counts), 0);
    blame.iter().map(|blame| FULL_MARKS - blame).collect()
}

fn preferred_nodes(trial: &Trial, _: &[Site], feasible: &[&Site]) -> Vec<i64> {
    let wishes = trial.demand.pod.spec.iter().filter_map(affinity::of);
    let wishes = wishes
        .flat_map(|a| &a.preferred_during_scheduling_ignored_during_execution)
        .flatten();
    let weights = feasible.iter().map(|site| {
        let met = wishes
            .clone()
            .filter(|wish| affinity::matches(&wish.preference, site.node()));
        met.map(|wish| i64::from(wish.weight)).sum()
    });
    scaled(&Vec::from_iter(weights), 0)
}

fn preferred_company(trial: &Trial, _: &[Site], feasible: &[&Site]) -> Vec<i64> {
    let pulls = Vec::from_iter(feasible.iter().map(|site| trial.neighbours.pull(site)));
    scaled(&pulls, pulls.iter().copied().min().unwrap_or(0))
}

/// Prefers the node with the largest share of its CPU and memory still free.
fn least_allocated(Trial { demand, .. }: &Trial, _: &[Site], feasible: &[&Site]) -> Vec<i64> {
    let free_share = |load: &Load, name| {
        let offered = i128::from(load.allocatable.get(name));
        let taken = i128::from(load.nominal.get(name)) + i128::from(demand.nominal.get(name));
        ((offered - taken).max(0) * i128::from(FULL_MARKS) / offered.max(1)) as i64
    };
    let points =
        |site: &&Site| (free_share(&site.load, "cpu") + free_share(&site.load, "memory")) / 2;
    feasible.iter().map(points).collect()
}

/// Prefers the node whose CPU and memory would be about equally full, so that neither is stranded.
fn balanced(Trial { demand, .. }: &Trial, _: &[Site], feasible: &[&Site]) -> Vec<i64> {
    let asks = demand.requests.get("cpu") > 0 || demand.requests.get("memory") > 0;
    let share = |load: &Load, name| {
        let taken = load.requested.get(name) as f64 + demand.requests.get(name) as f64;
        (taken / load.allocatable.get(name).max(1) as f64).min(1.0)
    };
    let points = |site: &&Site| {
        let deviation = (share(&site.load, "cpu") - share(&site.load, "memory")).abs() / 2.0;
        ((1.0 - deviation) * FULL_MARKS as f64) as i64 * i64::from(asks)
    };
    feasible.iter().map(points).collect()
}
