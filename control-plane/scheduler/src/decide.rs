//! One pod's placement: filter, score, and keep the reasons.

use std::{cmp::Reverse, collections::BTreeMap};

use quorumpi_api::{
    cache::Snapshot,
    placement::{ITEMISED, Ranked, Record, Refused},
};

use crate::{
    filter::{Objection, Trial},
    resources::{Demand, Load},
    score,
    site::Site,
};

/// What the scheduler made of every node, for one pod.
#[derive(Debug, Default, PartialEq)]
pub struct Decision<'a> {
    /// The nodes that can run the pod, with their scores, best first.
    pub ranked: Vec<(&'a str, i64)>,
    /// The other nodes, with the reasons against them.
    pub refused: Vec<(&'a str, Vec<String>)>,
}

/// The same, with each filter's and each rule's part in it.
pub(crate) struct Weighing<'s, 'a> {
    ranked: Vec<(&'s Site<'a>, score::Points)>,
    pub refused: Vec<(&'s Site<'a>, Objection)>,
}

/// Weighs every node for a pod. A node that has made room for it comes first. A tie goes to the
/// node with fewer pods, and then to the first.
pub(crate) fn weigh<'s, 'a>(trial: &Trial<'a>, sites: &'s [Site<'a>]) -> Weighing<'s, 'a> {
    let (mut feasible, mut refused) = (Vec::new(), Vec::new());
    for site in sites {
        match trial.objection(site) {
            None => feasible.push(site),
            Some(objection) => refused.push((site, objection)),
        }
    }
    let points = score::points(trial, sites, &feasible);
    let mut ranked = Vec::from_iter(feasible.into_iter().zip(points));
    ranked.sort_by_cached_key(|(site, points)| {
        let is_promised = site
            .nominees
            .iter()
            .any(|other| std::ptr::eq(*other, trial.demand.pod));
        (
            !is_promised,
            Reverse(points.iter().sum::<i64>()),
            site.load.pods,
        )
    });
    Weighing { ranked, refused }
}

impl<'a> Weighing<'_, 'a> {
    pub fn decision(&self) -> Decision<'a> {
        let ranked = self
            .ranked
            .iter()
            .map(|(site, points)| (site.name(), points.iter().sum()));
        let refused = self
            .refused
            .iter()
            .map(|(site, why)| (site.name(), why.reasons.clone()));
        Decision {
            ranked: ranked.collect(),
            refused: refused.collect(),
        }
    }

    pub fn into_record(self) -> Record {
        let mut record = Record::default();
        record.node = self.ranked.first().map(|(site, _)| site.name().into());
        record.ranked.extend(
            self.ranked
                .into_iter()
                .enumerate()
                .map(|(place, (site, points))| Ranked {
                    node: site.name().into(),
                    score: points.iter().sum(),
                    points: if place < ITEMISED {
                        score::itemise(points)
                    } else {
                        BTreeMap::new()
                    },
                }),
        );
        record
            .refused
            .extend(self.refused.into_iter().map(|(site, objection)| Refused {
                node: site.name().into(),
                filter: objection.filter.into(),
                reasons: objection.reasons,
            }));
        record
    }
}

/// Weighs every node for a pod, as far as their loads alone allow.
pub fn decide<'a>(demand: &Demand, loads: &[Load<'a>]) -> Decision<'a> {
    let (sites, namespaces) = (
        Vec::from_iter(loads.iter().cloned().map(Site::from)),
        Snapshot::default(),
    );
    let Decision { ranked, refused } =
        weigh(&Trial::new(demand, &sites, &namespaces), &sites).decision();
    // The names must outlive the pod, so they are taken from the loads again.
    let own = |name: &str| {
        loads
            .iter()
            .map(Load::name)
            .find(|own| *own == name)
            .unwrap_or_default()
    };
    Decision {
        ranked: ranked
            .into_iter()
            .map(|(name, score)| (own(name), score))
            .collect(),
        refused: refused
            .into_iter()
            .map(|(name, why)| (own(name), why))
            .collect(),
    }
}

impl<'a> Decision<'a> {
    /// The best node, or else the message that tells the user why there is none.
    pub fn outcome(&self) -> Result<&'a str, String> {
        if let Some((best, _)) = self.ranked.first() {
            return Ok(best);
        }
        if self.refused.is_empty() {
            return Err("no nodes available to schedule pods".into());
        }
        Err(summary(
            self.refused.len(),
            self.refused.iter().flat_map(|(_, reasons)| reasons),
        ))
    }
}

/// Says for how many nodes each reason holds.
pub(crate) fn summary<'r>(nodes: usize, reasons: impl IntoIterator<Item = &'r String>) -> String {
    let mut tally = BTreeMap::<&str, usize>::new();
    for reason in reasons {
        *tally.entry(reason).or_default() += 1;
    }
    let mut parts = Vec::from_iter(tally.iter().map(|(why, nodes)| format!("{nodes} {why}")));
    parts.sort();
    format!("0/{nodes} nodes are available: {}.", parts.join(", "))
}
