//! What the API server, the binder, the scheduler and the agents agree on about persistent volumes.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        core::v1::{
            Node, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimVolumeSource,
            PodSpec, Volume,
        },
        storage::v1::StorageClass,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

use crate::{affinity, cache::Key, quantity::Amount, selector::selects};

/// The provisioner that the default StorageClass names.
pub const PROVISIONER: &str = "quorumpi.io/local-path";
/// The annotation in which a PersistentVolume names the provisioner that made it.
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The label in which such a volume names the node that holds it.
pub const NODE_LABEL: &str = "quorumpi.io/node";
/// The folder in which that node has a folder for each, under the volume's name.
pub const FOLDER: &str = "/var/lib/quorumpi/volumes";
/// What a class whose volumes are all made by people has in place of a provisioner.
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// The annotation in which the scheduler tells the binder where a claim's first pod is to run.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The finalizer that keeps a claim while a pod uses it.
pub const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";
/// The one that keeps a volume while it is bound.
pub const VOLUME_PROTECTION: &str = "kubernetes.io/pv-protection";
const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

/// Whether a class is marked as the default.
pub fn is_default(class: &StorageClass) -> bool {
    let mark = class.annotations().get(DEFAULT_CLASS);
    mark.is_some_and(|mark| mark == "true")
}

/// The class of a claim that names none: the newest that is marked as the default.
pub fn default_class<'a>(
    classes: impl IntoIterator<Item = &'a StorageClass>,
) -> Option<&'a StorageClass> {
    let defaults = classes.into_iter().filter(|class| is_default(class));
    defaults.max_by_key(|class| class.creation_timestamp())
}

/// Whether a class's claims stay unbound until a pod that uses them has been given a node.
pub fn waits_for_pod(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

/// The size in a volume's capacity, or in a claim's requests.
pub fn storage(amounts: Option<&BTreeMap<String, Quantity>>) -> Option<Amount> {
    amounts?.get("storage")?.try_into().ok()
}

/// The size that a claim asks for.
pub fn request(claim: &PersistentVolumeClaim) -> Amount {
    let resources = claim.spec.as_ref().and_then(|it| it.resources.as_ref());
    storage(resources.and_then(|it| it.requests.as_ref())).unwrap_or_default()
}

/// A volume's size.
pub fn capacity(volume: &PersistentVolume) -> Amount {
    storage(volume.spec.as_ref().and_then(|it| it.capacity.as_ref())).unwrap_or_default()
}

/// The name of a claim's class, which is empty if it has none.
pub fn class_name(claim: &PersistentVolumeClaim) -> &str {
    let spec = claim.spec.as_ref();
    let name = spec.and_then(|spec| spec.storage_class_name.as_deref());
    name.unwrap_or_default()
}

/// The volume that a claim names.
pub fn volume_name(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref()
}

/// A claim's phase.
pub fn claim_phase(claim: &PersistentVolumeClaim) -> &str {
    let phase = claim.status.as_ref().and_then(|it| it.phase.as_deref());
    phase.unwrap_or("Pending")
}

/// A volume's phase.
pub fn phase(volume: &PersistentVolume) -> &str {
    let phase = volume.status.as_ref().and_then(|it| it.phase.as_deref());
    phase.unwrap_or("Pending")
}

/// The claim that a volume names, and its uid unless the volume is only being kept for that name.
pub fn claimant(volume: &PersistentVolume) -> Option<(Key, Option<&String>)> {
    let named = volume.spec.as_ref()?.claim_ref.as_ref()?;
    let [namespace, name] = [&named.namespace, &named.name].map(|it| it.as_deref().unwrap_or(""));
    Some((Key::new(namespace, name), named.uid.as_ref()))
}

/// Whether a volume names this claim, and not an earlier one of the same name.
pub fn is_kept_for(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    claimant(volume).is_some_and(|(key, uid)| {
        key == Key::of(claim) && (uid.is_none() || uid == claim.metadata.uid.as_ref())
    })
}

/// Why a volume is not what a claim asks for, unless it is.
pub fn mismatch(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> Option<&'static str> {
    let (offered, wanted) = (volume.spec.as_ref()?, claim.spec.as_ref()?);
    let modes = offered.access_modes.as_deref().unwrap_or_default();
    let class = offered.storage_class_name.as_deref().unwrap_or_default();
    if volume.metadata.deletion_timestamp.is_some() {
        Some("the volume is marked for deletion")
    } else if capacity(volume) < request(claim) {
        Some("requested PV is too small")
    } else if class != class_name(claim) {
        Some("storageClassName does not match")
    } else if !(wanted.access_modes.iter().flatten()).all(|mode| modes.contains(mode)) {
        Some("incompatible accessMode")
    } else {
        None
    }
}

/// Whether a volume is nobody's, and will do for a claim that names none.
pub fn is_on_offer(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let selector = claim.spec.as_ref().and_then(|it| it.selector.as_ref());
    claimant(volume).is_none()
        && mismatch(volume, claim).is_none()
        && (selector.is_none() || selects(selector, volume.labels()))
}

/// Whether a node can reach a volume.
pub fn is_reachable(volume: &PersistentVolume, node: &Node) -> bool {
    let spec = volume.spec.as_ref();
    let required = spec.and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    required.is_none_or(|required| {
        let mut terms = required.node_selector_terms.iter();
        terms.any(|term| affinity::matches(term, node))
    })
}

/// The names of the claims that a pod uses.
pub fn claims(spec: &PodSpec) -> impl Iterator<Item = &str> {
    let volumes = spec.volumes.iter().flatten();
    volumes.filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
}

/// Gives a pod a claim as its volume `name`, in place of any other of that name.
pub fn attach(spec: &mut PodSpec, name: &str, claim: &str) {
    let volumes = spec.volumes.get_or_insert_default();
    volumes.retain(|volume| volume.name != name);
    volumes.push(Volume {
        name: name.into(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: claim.into(),
            read_only: None,
        }),
        ..Volume::default()
    });
}
