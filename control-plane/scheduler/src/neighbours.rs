//! Pod affinity and anti-affinity: running near some pods, and away from others.
//!
//! *Near* means on a node with the same value of the term's topology key. The wishes of the pods
//! that are there already count too: a required anti-affinity keeps newcomers out, and the rest
//! draw or repel them in the scores.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use quorumpi_api::{
    cache::{Key, Snapshot},
    pod::{self, Wish},
    selector::{Selector, selects},
};

use crate::{filter::Objection, site::Site};

/// What another pod's required affinity for this one is worth in the scores.
const REQUIRED_WEIGHT: i32 = 1;

/// A number for each domain, by its topology key and value.
#[derive(Clone, Default)]
struct Counts<'a>(HashMap<(&'a str, &'a str), i64>);

impl<'a> Counts<'a> {
    fn add(&mut self, term: &Term<'a>, site: &Site<'a>, amount: i64) {
        if let Some(domain) = site.domain(term.key()) {
            *self.0.entry((term.key(), domain)).or_default() += amount;
        }
    }

    /// The sum over the domains that a node is in.
    fn around(&self, site: &Site) -> i64 {
        let here = self
            .0
            .iter()
            .filter(|((key, domain), _)| site.domain(key) == Some(domain));
        here.map(|(_, count)| count).sum()
    }
}

/// One wish of one pod.
#[derive(Clone)]
struct Term<'a> {
    owner: &'a Pod,
    wish: Wish<'a>,
    selector: Option<Selector>,
}

impl<'a> Term<'a> {
    fn all_of(owner: &'a Pod) -> impl Iterator<Item = Self> {
        owner
            .spec
            .iter()
            .flat_map(pod::affinity_terms)
            .map(move |wish| Self {
                owner,
                wish,
                selector: wish
                    .term
                    .label_selector
                    .as_ref()
                    .and_then(|s| s.try_into().ok()),
            })
    }

    fn key(&self) -> &'a str {
        &self.wish.term.topology_key
    }

    fn is_need(&self) -> bool {
        self.wish.near && self.wish.weight.is_none()
    }

    fn is_about(&self, other: &Pod, namespaces: &Snapshot<Namespace>) -> bool {
        let (term, theirs) = (self.wish.term, other.metadata.namespace.as_ref());
        let is_in_scope = match (&term.namespaces, &term.namespace_selector) {
            (None, None) => theirs == self.owner.metadata.namespace.as_ref(),
            (names, selector) => theirs.is_some_and(|name| {
                let namespace = namespaces.get(&Key::global(name));
                names.iter().flatten().any(|listed| listed == name)
                    || namespace.is_some_and(|found| selects(selector.as_ref(), found.labels()))
            }),
        };
        let agrees = |key| Some(other.labels().get(key) == Some(self.owner.labels().get(key)?));
        is_in_scope
            && self
                .selector
                .as_ref()
                .is_some_and(|selector| selector.matches(other.labels()))
            && term
                .match_label_keys
                .iter()
                .flatten()
                .all(|key| agrees(key) != Some(false))
            && term
                .mismatch_label_keys
                .iter()
                .flatten()
                .all(|key| agrees(key) != Some(true))
    }
}

/// Where the pods are that one pod cares about, or that care about it.
#[derive(Clone)]
pub struct Neighbours<'a> {
    pod: &'a Pod,
    terms: Vec<Term<'a>>,
    namespaces: &'a Snapshot<Namespace>,
    /// Those that meet all of its required affinities.
    needed: Counts<'a>,
    /// Those that it must keep away from.
    shunned: Counts<'a>,
    /// Those that must keep away from it.
    hostile: Counts<'a>,
    /// The weights of all preferences, either way.
    pull: Counts<'a>,
}

impl<'a> Neighbours<'a> {
    pub fn new(pod: &'a Pod, namespaces: &'a Snapshot<Namespace>) -> Self {
        Self {
            pod,
            terms: Term::all_of(pod).collect(),
            namespaces,
            needed: Counts::default(),
            shunned: Counts::default(),
            hostile: Counts::default(),
            pull: Counts::default(),
        }
    }

    fn meets_needs(&self, other: &Pod) -> bool {
        let mut needs = self.terms.iter().filter(|term| term.is_need());
        needs.all(|term| term.is_about(other, self.namespaces))
    }

    pub fn count(&mut self, other: &'a Pod, site: &Site<'a>, change: i64) {
        let is_needed = self.meets_needs(other);
        let signed =
            |wish: Wish, weight: i32| change * i64::from(weight) * if wish.near { 1 } else { -1 };
        for term in self
            .terms
            .iter()
            .filter(|term| term.is_about(other, self.namespaces))
        {
            match (term.wish.near, term.wish.weight) {
                (true, None) => self.needed.add(term, site, change * i64::from(is_needed)),
                (false, None) => self.shunned.add(term, site, change),
                (_, Some(weight)) => self.pull.add(term, site, signed(term.wish, weight)),
            }
        }
        for term in Term::all_of(other).filter(|term| term.is_about(self.pod, self.namespaces)) {
            match (term.wish.near, term.wish.weight) {
                (false, None) => self.hostile.add(&term, site, change),
                (_, weight) => self.pull.add(
                    &term,
                    site,
                    signed(term.wish, weight.unwrap_or(REQUIRED_WEIGHT)),
                ),
            }
        }
    }

    pub fn objection(&self, site: &Site) -> Option<Objection> {
        // The first of a group that wants its own company must be able to start somewhere.
        let is_first =
            self.needed.0.values().all(|count| *count == 0) && self.meets_needs(self.pod);
        let is_met = |term: &Term| {
            let domain = site.domain(term.key());
            domain.is_some_and(|domain| {
                is_first || self.needed.0.get(&(term.key(), domain)) > Some(&0)
            })
        };
        if !self.terms.iter().filter(|term| term.is_need()).all(is_met) {
            Some(Objection::firm("node(s) didn't match pod affinity rules"))
        } else if self.shunned.around(site) > 0 {
            Some(Objection::curable(
                "node(s) didn't match pod anti-affinity rules",
            ))
        } else if self.hostile.around(site) > 0 {
            Some(Objection::curable(
                "node(s) didn't satisfy existing pods anti-affinity rules",
            ))
        } else {
            None
        }
    }

    /// How strongly the pod is drawn to a node. Below zero it is repelled.
    pub fn pull(&self, site: &Site) -> i64 {
        self.pull.around(site)
    }
}
