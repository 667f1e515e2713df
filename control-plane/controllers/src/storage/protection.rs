//! Lets a deleted claim go once no pod uses it, and a deleted volume once it is not bound.
//!
//! The API server gives each its finalizer. A pod that has no node yet holds no claim: the
//! scheduler will not place it with one that is being deleted.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use quorumpi_api::{
    cache::Key,
    pod,
    volume::{self, CLAIM_PROTECTION, VOLUME_PROTECTION},
};

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Kind},
    plan::{Plan, Premise, Write},
};

pub struct Protection;

impl Controller for Protection {
    fn name(&self) -> &'static str {
        "volume-protection-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            if change.is::<PersistentVolumeClaim>() || change.is::<PersistentVolume>() {
                return vec![change.itself()];
            }
            let pods = change.states::<Pod>().filter(|_| change.alters_lifetime());
            let names = pods.flat_map(|pod| &pod.spec).flat_map(volume::claims);
            let keys = names.map(|name| Key::new(&change.key().namespace, name));
            let ids = keys.map(Id::new::<PersistentVolumeClaim>);
            ids.map(Wake::One).collect()
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let Some(item) = seen.cluster.item(id).filter(|item| item.is_being_deleted()) else {
            return Plan::default();
        };
        let (finalizer, is_in_use, premise) = if id.kind == Kind::of::<PersistentVolume>() {
            let volume = seen.cluster.get::<PersistentVolume>(&id.key);
            let is_bound = volume.is_some_and(|volume| volume::phase(volume) == "Bound");
            (VOLUME_PROTECTION, is_bound, None)
        } else {
            let mut pods = seen.cluster.all::<Pod>().in_namespace(&id.key.namespace);
            let is_held = pods.any(|pod| holds(pod, &id.key.name));
            (
                CLAIM_PROTECTION,
                is_held,
                Some(Premise::Unused(id.key.clone())),
            )
        };
        let mut others = item.finalizers().to_vec();
        others.retain(|held| held != finalizer);
        let is_due = !is_in_use && others != item.finalizers();
        Plan::of(is_due.then(|| Write::SetFinalizers(item.into(), others))).provided(premise)
    }
}

/// Whether a pod keeps the claim of this name in its namespace from going.
pub fn holds(pod: &Pod, claim: &str) -> bool {
    let mut claims = pod.spec.iter().flat_map(volume::claims);
    pod::node_name(pod).is_some() && claims.any(|name| name == claim)
}
