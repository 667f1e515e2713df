//! Binds claims to volumes, and makes a volume for a claim that finds none.
//!
//! A binding is two pointers, and only one object can be written at a time. The volume's `claimRef`
//! comes first and decides the matter: it is written on condition that the volume is unchanged, so
//! two claims cannot both win. The claim's `volumeName` and the two phases follow, each in a look
//! of its own, so a controller that takes over finishes whatever it finds half done.
//!
//! ```text
//! claim    Pending ──► Bound ──► Lost, if its volume goes
//! volume   Available ──► Bound ──► Released, once its claim has gone ──► deleted by its node, or kept
//! ```
//!
//! Left out: resizing, snapshots, recycling, and every provisioner but `local_path`.

mod binder;
mod local_path;
mod phase;
pub mod protection;

use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use quorumpi_api::{cache::Key, volume};

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Kind},
    plan::Plan,
};

/// The annotation which says that the binder wrote an object's pointer, and so may take it back.
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

pub struct Volumes;

impl Controller for Volumes {
    fn name(&self) -> &'static str {
        "persistentvolume-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            let claims = Wake::Every(Kind::of::<PersistentVolumeClaim>(), String::new());
            let volumes = Wake::Every(Kind::of::<PersistentVolume>(), String::new());
            if change.is::<PersistentVolumeClaim>() {
                return vec![change.itself(), volumes];
            }
            let mut wakes = Vec::new();
            for volume in change.states::<PersistentVolume>() {
                wakes.push(change.itself());
                wakes.push(match volume::claimant(volume) {
                    Some((key, _)) => Wake::One(Id::new::<PersistentVolumeClaim>(key)),
                    None => claims.clone(),
                });
            }
            if change.is::<StorageClass>() || (change.is::<Node>() && change.alters_lifetime()) {
                wakes.push(claims);
            }
            wakes
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let plan = match id.kind == Kind::of::<PersistentVolume>() {
            true => (seen.cluster.get(&id.key)).map(|volume| phase::plan(volume, seen)),
            false => (seen.cluster.get(&id.key)).map(|claim| binder::plan(claim, seen)),
        };
        plan.unwrap_or_default()
    }
}

fn volume_id(name: &str) -> Id {
    Id::new::<PersistentVolume>(Key::global(name))
}
