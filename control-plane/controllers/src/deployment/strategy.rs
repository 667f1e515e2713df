//! How many pods each of a Deployment's sets should have next.
//!
//! A rolling update moves between two fences. The sets together never ask for more than
//! `replicas + maxSurge` pods, and old pods are taken away only while `replicas - maxUnavailable`
//! stay available. So a new version whose pods never turn ready stalls, with the old one serving.

use std::cmp::Reverse;

use k8s_openapi::{api::apps::v1::ReplicaSet, apimachinery::pkg::util::intstr::IntOrString};
use quorumpi_api::quantity::portion;

use super::{
    Resize, Rollout, available,
    revision::{self, DESIRED_REPLICAS, MAX_REPLICAS},
    total,
};
use crate::replica_set::replicas;

/// `maxSurge` and `maxUnavailable`, unless the Deployment says otherwise.
const DEFAULT_PORTION: &str = "25%";

fn pods(amount: Option<&IntOrString>, whole: i32, round_up: bool) -> i32 {
    portion(
        amount.unwrap_or(&IntOrString::String(DEFAULT_PORTION.into())),
        whole,
        round_up,
    )
}

/// A set's available pods, without those that it has been told to delete and still counts.
fn staying(set: &ReplicaSet) -> i32 {
    available(set).min(replicas(set))
}

impl<'a> Rollout<'a> {
    /// Whether the old pods must all stop before a new one starts.
    pub(super) fn recreates(&self) -> bool {
        let strategy = self.spec.strategy.as_ref();
        strategy.and_then(|strategy| strategy.type_.as_deref()) == Some("Recreate")
    }

    /// `maxSurge` and `maxUnavailable`, in pods.
    fn fences(&self) -> (i32, i32) {
        if self.recreates() {
            return (0, 0);
        }
        let strategy = self.spec.strategy.as_ref();
        let given = strategy.and_then(|strategy| strategy.rolling_update.as_ref());
        let surge = given.and_then(|given| given.max_surge.as_ref());
        let unavailable = given.and_then(|given| given.max_unavailable.as_ref());
        let wanted = self.wanted();
        match (pods(surge, wanted, true), pods(unavailable, wanted, false)) {
            // Rounding has left no room to move.
            (0, 0) => (0, 1),
            fences => fences,
        }
    }

    /// The upper fence.
    pub(super) fn most_pods(&self) -> i32 {
        self.wanted().saturating_add(self.fences().0)
    }

    /// The lower fence.
    pub(super) fn fewest_available(&self) -> i32 {
        (self.wanted() - self.fences().1).max(0)
    }

    /// The size to which the new set may go from its present one.
    pub(super) fn room_for_new(&self, present: i32) -> i32 {
        let room = self.most_pods() - total(self.old.iter().copied(), replicas);
        room.max(present).min(self.wanted())
    }

    /// One step of a rollout: the new set grows if it can, and otherwise the old ones shrink.
    pub(super) fn roll(&self, new: &'a ReplicaSet) -> Vec<Resize<'a>> {
        let size = self.room_for_new(replicas(new));
        if size != replicas(new) {
            return vec![(new, size)];
        }
        // Old pods that serve nobody go first, but no faster than new ones turn available.
        let old = || self.old.iter().copied();
        let fewest = self.fewest_available();
        let mut removable = (total(old(), replicas).saturating_add(staying(new)) - fewest).max(0);
        let mut spare = (total(self.sets(), staying) - fewest).max(0);
        let mut resizes = Vec::new();
        for set in old() {
            let unhealthy = (replicas(set) - staying(set)).min(removable);
            removable -= unhealthy;
            resizes.push((set, replicas(set) - unhealthy));
        }
        for (_, size) in &mut resizes {
            let healthy = spare.min(*size);
            spare -= healthy;
            *size -= healthy;
        }
        resizes.retain(|(set, size)| *size != replicas(set));
        resizes
    }

    /// Whether the Deployment's `replicas` has changed since its sets were last sized.
    pub(super) fn was_scaled(&self) -> bool {
        self.sets().filter(|set| replicas(set) > 0).any(|set| {
            let then = revision::annotated::<i32>(set, DESIRED_REPLICAS);
            then.is_some_and(|then| then != self.wanted())
        })
    }

    /// Follows a change of `replicas` without moving the rollout on.
    pub(super) fn follow_scale(&self) -> Vec<Resize<'a>> {
        let wanted = self.wanted();
        let active: Vec<_> = self.sets().filter(|set| replicas(set) > 0).collect();
        let is_new = |set: &ReplicaSet| self.new.is_some_and(|new| std::ptr::eq(new, set));
        let done = self
            .new
            .is_some_and(|new| replicas(new) == wanted && staying(new) == wanted);
        match active[..] {
            [] => Vec::from_iter(self.sets().last().map(|latest| (latest, wanted))),
            [only] => vec![(only, wanted)],
            _ if done || self.recreates() => {
                let size = |set| {
                    if is_new(set) {
                        replicas(set).min(wanted)
                    } else {
                        0
                    }
                };
                active.iter().map(|set| (*set, size(set))).collect()
            }
            _ => self.in_proportion(active),
        }
    }

    /// Shares the change among the sets by their sizes, so that scaling in the middle of a rollout
    /// puts no more weight on an unproven version than it had.
    fn in_proportion(&self, mut sets: Vec<&'a ReplicaSet>) -> Vec<Resize<'a>> {
        let allowed = if self.wanted() > 0 {
            self.most_pods()
        } else {
            0
        };
        let present = total(sets.iter().copied(), replicas);
        let mut left = allowed - present;
        // Among sets of one size, the newer is first to grow and the older first to shrink.
        if left > 0 {
            sets.reverse();
        }
        sets.sort_by_key(|set| Reverse(replicas(set)));
        let mut resizes = Vec::new();
        for set in sets {
            let then = revision::annotated(set, MAX_REPLICAS).filter(|then| *then > 0);
            let factor = f64::from(allowed) / f64::from(then.unwrap_or(present));
            let share = (f64::from(replicas(set)) * factor).round() as i32 - replicas(set);
            let share = share.clamp(left.min(0), left.max(0));
            left -= share;
            resizes.push((set, replicas(set) + share));
        }
        if let Some((_, largest)) = resizes.first_mut() {
            *largest = (*largest + left).max(0);
        }
        resizes
    }
}
