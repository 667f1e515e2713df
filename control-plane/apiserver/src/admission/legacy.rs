//! ReplicaSets from before the cluster had PriorityClasses.
//!
//! The release that stored them accepted any priority, class name and affinity. Their pods are still
//! admitted as they were then, so that an upgrade does not stop them from healing. Such a set is
//! older than the built-in classes, which are made at the first start and cannot be deleted.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use quorumpi_api::pod::controller_of;

use crate::{
    CONTROLLER_MANAGER_USER,
    call::Call,
    kinds::{PODS, PRIORITY_CLASSES, REPLICA_SETS, priority::BUILT_IN},
    object::{Object, peek},
};

/// Whether an object is a pod that is being made for such a set.
pub fn applies(call: &Call, object: &Object) -> bool {
    let born = |key: String| {
        let entry = call.server.store.local().get(&key)?;
        peek::<Time>(&entry.value, "metadata.creationTimestamp").ok()?
    };
    let is_ours = call.route.resource.is(&PODS) && call.user.name == CONTROLLER_MANAGER_USER;
    let owner =
        controller_of(&object.metadata).filter(|owner| is_ours && owner.kind == REPLICA_SETS.kind);
    let set = owner.and_then(|owner| born(REPLICA_SETS.key(&call.route.namespace, &owner.name)));
    set.is_some_and(|set| {
        born(PRIORITY_CLASSES.key("", BUILT_IN[0].0)).is_none_or(|classes| set < classes)
    })
}
