//! Owner references, and how a controller settles which objects are its own.
//!
//! A selector says which objects a controller *wants*; an owner reference says which it *has*. It
//! adopts a matching object that has no controller, and releases one of its own that no longer
//! matches. Two controllers with overlapping selectors therefore never fight over an object.

use k8s_openapi::{
    api::core::v1::{Pod, ResourceQuota},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference},
};
use kube::{Resource, ResourceExt};
use quorumpi_api::{
    events::Note,
    pod::controller_of,
    selector::{Selector, selects},
};

use crate::{
    cluster::Cluster,
    controller::{Change, Wake},
    kind::{Item, Kind, Typed},
    plan::{Object, Plan, Premise, Write},
};

/// The reference that makes `owner` an object's controller.
pub fn reference_to<K: Resource<DynamicType = ()>>(owner: &K) -> OwnerReference {
    OwnerReference {
        block_owner_deletion: Some(true),
        ..owner.controller_owner_ref(&()).unwrap_or_default()
    }
}

/// Whether `item` names this owner; or, if `blocking`, makes the owner's deletion wait for its own.
pub fn depends_on(item: Item, uid: &str, blocking: bool) -> bool {
    let mut owners = item.owners().iter();
    owners.any(|owner| owner.uid == uid && (!blocking || owner.block_owner_deletion == Some(true)))
}

/// The write that takes one owner off an object.
pub fn release(item: Item, uid: &str) -> Write {
    let others = item.owners().iter().filter(|owner| owner.uid != uid);
    Write::SetOwners(item.into(), others.cloned().collect())
}

/// The `K`s that a change concerns, given that their dependents are `D`s: the one that changed, the
/// one that had or has the dependent, or all in the namespace if that is there to be adopted. A
/// change to a quota concerns all too, since it may leave room for what was refused.
pub fn wake_for<K: k8s_openapi::Resource, D: k8s_openapi::Resource>(change: &Change) -> Vec<Wake> {
    let kind = Kind::of::<K>();
    if change.is::<K>() {
        return vec![change.itself()];
    } else if change.is::<ResourceQuota>() {
        return vec![Wake::Every(kind, change.key().namespace)];
    } else if !change.is::<D>() {
        return Vec::new();
    }
    let controllers = change.items().filter_map(|item| item.controller(kind));
    let mut wakes: Vec<Wake> = controllers.map(Wake::One).collect();
    if let Some((_, after)) = change.after
        && controller_of(after).is_none()
        && (change.alters_lifetime() || change.items().any(|item| item.meta.labels != after.labels))
    {
        wakes.push(Wake::Every(kind, change.key().namespace));
    }
    wakes
}

/// The pods that `owner` has or could adopt.
pub fn within_reach<'a>(
    owner: Item,
    cluster: &'a Cluster,
) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let with = |uid| cluster.all::<Pod>().controlled_by(owner.namespace(), uid);
    with(Some(owner.uid())).chain(with(None))
}

/// The candidates that `owner` controls, or else the plan that must settle that first.
pub fn claim<'a, O, K>(
    owner: &O,
    selector: &LabelSelector,
    candidates: impl Iterator<Item = &'a K>,
) -> Result<Vec<&'a K>, Plan>
where
    O: k8s_openapi::Resource + Resource<DynamicType = ()>,
    K: k8s_openapi::Resource + Resource,
{
    let me = Item::of(owner);
    let selector = Selector::try_from(selector).map_err(|error| {
        tracing::warn!(
            "{} is left alone until its selector is mended: {error}",
            me.id()
        );
        Plan::default()
    })?;
    let (mut own, mut writes) = (Vec::new(), Vec::new());
    for candidate in candidates {
        let item = Item::of(candidate);
        let matches = || selector.matches(candidate.labels());
        match controller_of(item.meta) {
            Some(other) if other.uid != me.uid() => {}
            Some(_) if matches() => own.push(candidate),
            _ if me.is_being_deleted() => {}
            Some(_) => writes.push(release(item, me.uid())),
            None if matches() && !item.is_being_deleted() => {
                let others = item.owners().iter().filter(|other| other.uid != me.uid());
                let owners = others.cloned().chain([reference_to(owner)]);
                writes.push(Write::SetOwners(item.into(), owners.collect()));
            }
            None => {}
        }
    }
    if writes.is_empty() {
        return Ok(own);
    }
    // An owner that has just been deleted must not take back the orphans that it left.
    Err(Plan::of(writes).provided([Premise::unchanged(me)]))
}

/// The plan, unless it would make something that `owner` could not keep. That happens when a
/// selector names a label that the controller overwrites, and would repeat without end.
pub fn if_claimable(owner: &impl Typed, selector: &LabelSelector, plan: Plan) -> Plan {
    let is_stray = |write: &Write| match write {
        // A StatefulSet finds its claims by their names.
        Write::Create(Object::PersistentVolumeClaim(_)) => false,
        Write::Create(new) => !selects(
            Some(selector),
            &new.item().meta.labels.clone().unwrap_or_default(),
        ),
        _ => false,
    };
    if !plan
        .batches
        .iter()
        .flatten()
        .any(|step| is_stray(&step.write))
    {
        return plan;
    }
    let why = "the selector names a label that the controller sets itself, and so would not match \
        what that makes; take the label out of the selector";
    Plan::note(Note::warning(owner, "FailedCreate", why))
}
