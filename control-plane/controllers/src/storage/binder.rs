//! The next step for one claim: find it a volume, finish its binding, or notice that it is lost.

use k8s_openapi::api::{
    core::v1::{
        Node, ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimStatus,
    },
    storage::v1::StorageClass,
};
use kube::{Resource, ResourceExt};
use quorumpi_api::{
    cache::Key,
    events::Note,
    volume::{self, NO_PROVISIONER, PROVISIONER, SELECTED_NODE},
};

use super::{BOUND_BY_CONTROLLER, local_path, volume_id};
use crate::{
    cluster::Cluster,
    controller::Observed,
    kind::{Id, Item},
    plan::{Plan, Premise, Write},
};

/// The annotation which says that a claim has had its volume, and so can never have another.
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";

pub fn plan(claim: &PersistentVolumeClaim, seen: &Observed) -> Plan {
    let Some(name) = volume::volume_name(claim) else {
        return search(claim, seen.cluster);
    };
    let was_bound = claim.annotations().contains_key(BIND_COMPLETED);
    let Some(volume) = seen.cluster.get::<PersistentVolume>(&Key::global(name)) else {
        let why = "Bound claim has lost its PersistentVolume. Data on the volume is lost!";
        let gone = Premise::Gone(volume_id(name), None);
        return match was_bound {
            true => lose(claim, "ClaimLost", why).provided([gone]),
            false => Plan::default(),
        };
    };
    let is_free = volume::claimant(volume).is_none();
    if volume::is_kept_for(volume, claim) || (is_free && was_bound) {
        bind(volume, claim)
    } else if was_bound {
        let why = "Two claims are bound to the same volume, this one is bound incorrectly";
        lose(claim, "ClaimMisbound", why).provided([Premise::unchanged(Item::of(volume))])
    } else if !is_free {
        let why = format!("volume {name:?} already bound to a different claim.");
        Plan::note(Note::warning(claim, "FailedBinding", why))
    } else if let Some(why) = volume::mismatch(volume, claim) {
        let why = format!("Cannot bind to requested volume {name:?}: {why}");
        Plan::note(Note::warning(claim, "VolumeMismatch", why))
    } else {
        bind(volume, claim)
    }
}

/// A volume that is kept for the claim comes first, then the smallest that will do, then a new one.
fn search(claim: &PersistentVolumeClaim, cluster: &Cluster) -> Plan {
    if Item::of(claim).is_being_deleted() {
        return Plan::default();
    }
    let volumes = || cluster.all::<PersistentVolume>().iter();
    let kept = volumes().filter(|it| volume::is_kept_for(it, claim));
    let kept = kept.filter(|it| is_taken(it) || volume::mismatch(it, claim).is_none());
    if let Some(volume) = kept.max_by_key(|it| is_taken(it)) {
        return bind(volume, claim);
    }
    let class = cluster.get::<StorageClass>(&Key::global(volume::class_name(claim)));
    let node = match claim
        .annotations()
        .get(SELECTED_NODE)
        .map(|it| Key::global(it))
    {
        None if class.is_some_and(volume::waits_for_pod) => {
            let why = "waiting for first consumer to be created before binding";
            return Plan::note(Note::normal(claim, "WaitForFirstConsumer", why));
        }
        None => None,
        Some(key) => match cluster.get::<Node>(&key) {
            None => return deselect(claim).provided([Premise::Gone(Id::new::<Node>(key), None)]),
            node => node,
        },
    };
    let offers = volumes().filter(|it| volume::is_on_offer(it, claim));
    let offers = offers.filter(|it| node.is_none_or(|node| volume::is_reachable(it, node)));
    if let Some(volume) = offers.min_by_key(|it| volume::capacity(it).value()) {
        return bind(volume, claim);
    }
    match class {
        Some(class) if class.provisioner == PROVISIONER => {
            local_path::provision(claim, class, node)
        }
        // Another claim has taken the volume that the scheduler saw.
        Some(class) if class.provisioner == NO_PROVISIONER && node.is_some() => deselect(claim),
        Some(class) if class.provisioner != NO_PROVISIONER => {
            let why = format!(
                "Waiting for a volume to be created by the external provisioner '{}' or by the \
                 administrator; quorumpi has only {PROVISIONER}",
                class.provisioner
            );
            Plan::note(Note::normal(claim, "ExternalProvisioning", why))
        }
        None if !volume::class_name(claim).is_empty() => {
            let name = volume::class_name(claim);
            let why = format!("storageclass.storage.k8s.io {name:?} not found");
            Plan::note(Note::warning(claim, "ProvisioningFailed", why))
        }
        _ => give_default_class(claim, cluster).unwrap_or_else(|| {
            let why = "no persistent volumes available for this claim, and no class that makes one";
            Plan::note(Note::normal(claim, "FailedBinding", why))
        }),
    }
}

/// Whether a volume's side of a binding has been written.
fn is_taken(volume: &PersistentVolume) -> bool {
    volume::claimant(volume).is_some_and(|(_, uid)| uid.is_some())
}

/// For a claim that was made while no class was the default. An empty name asks for no class.
fn give_default_class(claim: &PersistentVolumeClaim, cluster: &Cluster) -> Option<Plan> {
    let default = volume::default_class(cluster.all::<StorageClass>().iter().map(|it| &**it))?;
    let mut claim = claim.clone();
    let class = &mut claim.spec.as_mut()?.storage_class_name;
    let was_unset = class.replace(default.name_any()).is_none();
    was_unset.then(|| Plan::of([Write::Update(claim.into())]))
}

/// Asks the scheduler to choose again.
fn deselect(claim: &PersistentVolumeClaim) -> Plan {
    let mut claim = claim.clone();
    claim.annotations_mut().remove(SELECTED_NODE);
    Plan::of([Write::Update(claim.into())])
}

/// The pointer to a claim.
pub fn reference_to(claim: &PersistentVolumeClaim) -> ObjectReference {
    ObjectReference {
        resource_version: claim.resource_version(),
        ..claim.object_ref(&())
    }
}

/// The first of a binding's three writes that has not been made.
fn bind(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> Plan {
    let by_controller = || (BOUND_BY_CONTROLLER.to_owned(), "yes".to_owned());
    if !is_taken(volume) {
        let mut volume = volume.clone();
        let pointer = &mut volume.spec.get_or_insert_default().claim_ref;
        if pointer.replace(reference_to(claim)).is_none() {
            volume.annotations_mut().extend([by_controller()]);
        }
        // A volume that is given to a claim which has just gone would be released unused.
        let is_there = Premise::unchanged(Item::of(claim));
        return Plan::of([Write::Update(volume.into())]).provided([is_there]);
    }
    let mut bound = claim.clone();
    let pointer = &mut bound.spec.get_or_insert_default().volume_name;
    if pointer.replace(volume.name_any()).is_none() {
        bound.annotations_mut().extend([by_controller()]);
    }
    (bound.annotations_mut()).insert(BIND_COMPLETED.into(), "yes".into());
    if bound != *claim {
        return Plan::of([Write::Update(bound.into())]);
    }
    let offered = volume.spec.clone().unwrap_or_default();
    let status = bound.status.get_or_insert_default();
    status.phase = Some("Bound".into());
    (status.access_modes, status.capacity) = (offered.access_modes, offered.capacity);
    Plan::of((bound != *claim).then(|| Write::UpdateStatus(bound.into())))
}

fn lose(claim: &PersistentVolumeClaim, reason: &'static str, why: &str) -> Plan {
    let mut lost = claim.clone();
    lost.status = Some(PersistentVolumeClaimStatus {
        phase: Some("Lost".into()),
        ..PersistentVolumeClaimStatus::default()
    });
    let note = Note::warning(claim, reason, why);
    Plan::of((lost != *claim).then(|| Write::UpdateStatus(lost.into()).noting(note)))
}
