//! The phase of one volume, which follows from the claim that it names.
//!
//! `Released` is what makes a node delete the data. A claim that is missing from the cache may only
//! be newer than the cache, so nothing is released until a live read has confirmed it.

use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use quorumpi_api::{
    events::Note,
    volume::{self, PROVISIONED_BY},
};

use super::BOUND_BY_CONTROLLER;
use crate::{
    controller::Observed,
    kind::Id,
    plan::{Plan, Premise, Step, Write},
};

pub fn plan(volume: &PersistentVolume, seen: &Observed) -> Plan {
    let Some((key, Some(uid))) = volume::claimant(volume) else {
        return Plan::of(enter(volume, "Available", None, seen));
    };
    let claim = seen.cluster.get::<PersistentVolumeClaim>(&key);
    let Some(claim) = claim.filter(|claim| volume::is_kept_for(volume, claim)) else {
        let gone = Premise::Gone(Id::new::<PersistentVolumeClaim>(key), Some(uid.clone()));
        return Plan::of(release(volume, seen)).provided([gone]);
    };
    match volume::volume_name(claim) {
        None => Plan::default(),
        Some(name) if name == volume.name_any() => Plan::of(enter(volume, "Bound", None, seen)),
        // The claim has had another volume meanwhile, so this one was never used.
        Some(_) if volume.annotations().contains_key(PROVISIONED_BY) => {
            Plan::of(release(volume, seen))
        }
        Some(_) => {
            let mut freed = volume.clone();
            let was_chosen = freed.annotations_mut().remove(BOUND_BY_CONTROLLER);
            let pointer = &mut freed.spec.get_or_insert_default().claim_ref;
            pointer.take_if(|pointer| {
                pointer.uid = None;
                was_chosen.is_some()
            });
            Plan::of([Write::Update(freed.into())])
        }
    }
}

/// Only its provisioner deletes a volume. A folder that a person has named is never emptied.
fn release(volume: &PersistentVolume, seen: &Observed) -> Option<Step> {
    let spec = volume.spec.as_ref();
    let policy = spec.and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    let is_provisioned = volume.annotations().contains_key(PROVISIONED_BY);
    let (reason, why) = match policy {
        Some("Delete") if !is_provisioned => (
            "VolumeFailedDelete",
            "no provisioner made this volume, so none deletes it; remove the data, and then the \
             PersistentVolume",
        ),
        Some("Recycle") => (
            "VolumeFailedRecycle",
            "quorumpi does not recycle volumes; remove the data, and then `spec.claimRef`",
        ),
        _ => return enter(volume, "Released", None, seen),
    };
    let step = enter(volume, "Failed", Some(why), seen)?;
    Some(step.write.noting(Note::warning(volume, reason, why)))
}

fn enter(
    volume: &PersistentVolume,
    phase: &str,
    message: Option<&str>,
    seen: &Observed,
) -> Option<Step> {
    if volume::phase(volume) == phase {
        return None;
    }
    let mut volume = volume.clone();
    volume.status = Some(PersistentVolumeStatus {
        phase: Some(phase.into()),
        message: message.map(String::from),
        reason: None,
        last_phase_transition_time: Some(Time(seen.now)),
    });
    Some(Write::UpdateStatus(volume.into()).into())
}
