//! Notes the writes that a trace or the timeline will want to know of.

use quorumpi_api::{
    chronicle::{self, What},
    pod::{DISRUPTION_TARGET, controller_of},
    trace::Mark,
};
use quorumpi_store::Revision;
use serde_json::Value;

use crate::{
    call::Call,
    kinds::{DEPLOYMENTS, NODES, PODS, REPLICA_SETS},
    object::{Object, peek},
};

/// `new` has been stored at `revision`, in place of `old`.
pub fn stored(call: &Call, new: &Object, old: Option<&Object>, revision: Revision) {
    let resource = call.route.resource;
    let has_new_spec = old.is_none_or(|old| old.metadata.generation != new.metadata.generation);
    let mark = |step| Mark {
        revision,
        ..Mark::of(step, &new.metadata)
    };
    let sent_and_stored = |step, cause| {
        let sent = Mark {
            cause,
            revision: call.arrived.1,
            ..mark(step)
        };
        sent.leave_at(call.arrived.0);
        mark(step + 1).leave();
    };
    if resource.is(&DEPLOYMENTS) && has_new_spec {
        sent_and_stored(1, None);
    } else if resource.is(&REPLICA_SETS) && has_new_spec {
        sent_and_stored(4, owners_generation(call, new));
    } else if resource.is(&PODS) {
        let Some(old) = old else {
            return sent_and_stored(6, owners_generation(call, new));
        };
        if old.spec("nodeName") != new.spec("nodeName") {
            mark(10).leave();
        }
        note_pod(new, old);
    } else if let Some(old) = old.filter(|_| resource.is(&NODES)) {
        match [old, new].map(|node| holds(node, "Ready").is_some()) {
            [true, false] => chronicle::note(What::NodeNotReady, new.name(), ""),
            [false, true] => chronicle::note(What::NodeReady, new.name(), ""),
            _ => {}
        }
    }
}

fn owners_generation(call: &Call, object: &Object) -> Option<i64> {
    let owner = super::trace::owner(&call.server, &object.metadata)?;
    peek(&owner.value, "metadata.generation").ok()?
}

fn note_pod(new: &Object, old: &Object) {
    let turned = |condition| holds(new, condition).filter(|_| holds(old, condition).is_none());
    let what = match turned(DISRUPTION_TARGET) {
        Some(condition) if condition["reason"] == "DeletionByTaintManager" => What::PodEvicted,
        _ if turned("Ready").is_some() => What::PodReady,
        _ => return,
    };
    let owner = controller_of(&new.metadata);
    let owner = owner.map_or("", |it| &it.uid[..it.uid.floor_char_boundary(8)]);
    chronicle::note(what, new.spec("nodeName").as_str().unwrap_or(""), owner);
}

/// An object's condition, if that is true.
fn holds<'a>(object: &'a Object, type_: &str) -> Option<&'a Value> {
    let conditions = object.rest.get("status")?["conditions"].as_array()?;
    let mut conditions = conditions.iter();
    conditions.find(|it| it["type"] == type_ && it["status"] == "True")
}
