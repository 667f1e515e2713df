//! Deletes the objects whose owners are gone, whatever their kind.
//!
//! `kubectl delete --cascade` chooses among three ways for an owner to go.
//!
//! - *background*: it goes at once, and its dependents follow.
//! - *foreground*: a finalizer holds it until the dependents that block it have gone.
//! - *orphan*: a finalizer holds it until its name has been struck from its dependents, which stay.
//!
//! An owner that is missing from a cache may only be newer than the cache, so nothing is deleted
//! until a live read has confirmed it. An owner of a kind that is not served counts as present.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::DeleteParams;
use quorumpi_api::cache::Key;

use crate::{
    cluster::{Cluster, KINDS, Scope},
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Item, Kind},
    ownership::{depends_on, release},
    plan::{FOREGROUND, ORPHAN, Plan, Premise, Write, with_dependents},
};

pub struct GarbageCollector;

impl Controller for GarbageCollector {
    fn name(&self) -> &'static str {
        "garbage-collector-controller"
    }

    fn follows_custom_kinds(&self) -> bool {
        true
    }

    fn trigger(&self) -> Trigger {
        |change| {
            let mut wakes = Vec::new();
            for item in change.items().filter(|_| change.alters_lifetime()) {
                wakes.extend(item.owners().iter().map(|owner| {
                    let built_in = locate(item, owner, KINDS.iter().map(|row| row.kind));
                    built_in.map_or_else(|| Wake::WithUid(owner.uid.clone()), Wake::One)
                }));
                if item.is_being_deleted() || !item.owners().is_empty() {
                    wakes.push(change.itself());
                }
                let gone = change.after.is_none_or(|(_, now)| now.uid != item.meta.uid);
                if gone || is_held_by(item, FOREGROUND) {
                    wakes.push(Wake::DependentsOf(item.uid().into()));
                }
            }
            wakes
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let cluster = seen.cluster;
        match cluster.item(id) {
            Some(item) if is_held_by(item, ORPHAN) => orphan_dependents(item, cluster),
            Some(item) if is_held_by(item, FOREGROUND) => await_dependents(item, cluster),
            Some(item) if !item.is_being_deleted() => collect(item, cluster),
            _ => Plan::default(),
        }
    }
}

fn is_held_by(item: Item, finalizer: &str) -> bool {
    item.is_being_deleted() && item.finalizers().iter().any(|held| held == finalizer)
}

/// Where a dependent's owner would be, if there can be such an owner among these kinds.
pub fn locate(
    dependent: Item,
    owner: &OwnerReference,
    kinds: impl IntoIterator<Item = Kind>,
) -> Option<Id> {
    let kind = kinds.into_iter().find(|kind| kind.is_kind_of(owner))?;
    let key = match (kind.scope(), dependent.namespace()) {
        (Scope::Cluster, _) => Key::global(&owner.name),
        (Scope::Namespace, "") => return None,
        (Scope::Namespace, namespace) => Key::new(namespace, &owner.name),
    };
    Some(Id { kind, key })
}

fn dependents<'a>(owner: Item, cluster: &'a Cluster, blocking: bool) -> Vec<Item<'a>> {
    let nearby = cluster.items(owner.namespace());
    let dependents = nearby.filter(|item| depends_on(*item, owner.uid(), blocking));
    dependents.collect()
}

fn orphan_dependents(owner: Item, cluster: &Cluster) -> Plan {
    let dependents = dependents(owner, cluster, false);
    if dependents.is_empty() {
        return let_go(owner, ORPHAN);
    }
    Plan::of(dependents.iter().map(|item| release(*item, owner.uid())))
}

/// Each dependent is deleted by the look that it gets itself.
fn await_dependents(owner: Item, cluster: &Cluster) -> Plan {
    match dependents(owner, cluster, true)[..] {
        [] => let_go(owner, FOREGROUND),
        _ => Plan::default(),
    }
}

fn let_go(owner: Item, finalizer: &str) -> Plan {
    let others = owner.finalizers().iter().filter(|held| *held != finalizer);
    let write = Write::SetFinalizers(owner.into(), others.cloned().collect());
    Plan::of([write]).provided([Premise::NoDependents {
        owner: owner.into(),
        blocking: finalizer == FOREGROUND,
    }])
}

/// Deletes an object that has lost all its owners, or strikes out those that it has lost.
fn collect(item: Item, cluster: &Cluster) -> Plan {
    let (mut remaining, mut gone, mut awaited) = (Vec::new(), Vec::new(), false);
    for owner in item.owners() {
        let Some(id) = locate(item, owner, cluster.kinds()) else {
            remaining.push(owner.clone());
            continue;
        };
        match cluster.item(&id).filter(|found| found.uid() == owner.uid) {
            None => gone.push(Premise::Gone(id, Some(owner.uid.clone()))),
            Some(found) if is_held_by(found, FOREGROUND) => awaited = true,
            Some(_) => remaining.push(owner.clone()),
        }
    }
    let write = if remaining.len() == item.owners().len() {
        return Plan::default();
    } else if !remaining.is_empty() {
        Write::SetOwners(item.into(), remaining)
    } else if awaited {
        delete_in_foreground(item, cluster)
    } else {
        Write::delete_unchanged(item, with_dependents(item))
    };
    Plan::of([write]).provided(gone)
}

/// Passes a foreground deletion down, so that the owner at the top outlasts all below it.
fn delete_in_foreground(item: Item, cluster: &Cluster) -> Write {
    let below = dependents(item, cluster, false);
    if below.is_empty() {
        return Write::delete_unchanged(item, with_dependents(item));
    }
    // Owners in a ring would wait for each other for ever, so this one stops blocking its own.
    let mut unblocked = item.owners().to_vec();
    if below.iter().any(|item| is_held_by(*item, FOREGROUND)) {
        for owner in &mut unblocked {
            owner.block_owner_deletion = owner.block_owner_deletion.and(Some(false));
        }
    }
    if unblocked != item.owners() {
        return Write::SetOwners(item.into(), unblocked);
    }
    Write::delete_unchanged(item, DeleteParams::foreground())
}
