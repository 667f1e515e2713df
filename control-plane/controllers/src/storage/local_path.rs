//! The local-path provisioner. Its volumes are folders on the node that the scheduler has selected.
//!
//! It only writes the PersistentVolume. The node's agent makes the folder when a pod first mounts
//! it, and removes both once the volume is released. The name comes from the claim's uid, so no
//! failover can make two volumes for one claim.

use k8s_openapi::{
    api::{
        core::v1::{
            HostPathVolumeSource, Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
            PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec, VolumeNodeAffinity,
        },
        storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;
use quorumpi_api::{
    affinity::NAME_FIELD,
    events::Note,
    volume::{self, FOLDER, NODE_LABEL, PROVISIONED_BY, PROVISIONER},
};

use super::binder::reference_to;
use crate::plan::{Plan, Write};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

pub fn provision(claim: &PersistentVolumeClaim, class: &StorageClass, node: Option<&Node>) -> Plan {
    let failure = |why: &str| {
        let class = class.name_any();
        let message = format!("failed to provision volume with StorageClass {class:?}: {why}");
        Note::warning(claim, "ProvisioningFailed", message)
    };
    if let Some(why) = obstacle(claim) {
        return Plan::note(failure(why));
    }
    let Some(node) = node else {
        let why = "no node was selected; the class needs volumeBindingMode: WaitForFirstConsumer";
        return Plan::note(failure(why));
    };
    let name = format!("pvc-{}", claim.uid().unwrap_or_default());
    let done = format!("Successfully provisioned volume {name}");
    let wanted = claim.spec.clone().unwrap_or_default();
    let made = PersistentVolume {
        spec: Some(PersistentVolumeSpec {
            access_modes: wanted.access_modes,
            capacity: Some([("storage".into(), volume::request(claim).into())].into()),
            claim_ref: Some(reference_to(claim)),
            host_path: Some(HostPathVolumeSource {
                path: format!("{FOLDER}/{name}"),
                type_: Some("DirectoryOrCreate".into()),
            }),
            node_affinity: Some(only_on(node)),
            persistent_volume_reclaim_policy: class.reclaim_policy.clone(),
            storage_class_name: Some(class.name_any()),
            ..PersistentVolumeSpec::default()
        }),
        metadata: ObjectMeta {
            name: Some(name),
            labels: Some([(NODE_LABEL.into(), node.name_any())].into()),
            annotations: Some([(PROVISIONED_BY.into(), PROVISIONER.into())].into()),
            ..ObjectMeta::default()
        },
        status: None,
    };
    let step =
        Write::Create(made.into()).noting(Note::normal(claim, "ProvisioningSucceeded", done));
    Plan::of([step.or_noting(failure(""))])
}

/// What a claim asks for that an empty folder on one node cannot give.
fn obstacle(claim: &PersistentVolumeClaim) -> Option<&'static str> {
    let spec = claim.spec.as_ref()?;
    let mut modes = spec.access_modes.iter().flatten();
    if modes.any(|mode| mode.ends_with("Many")) {
        Some("a folder on one node supports only ReadWriteOnce and ReadWriteOncePod")
    } else if spec.selector.is_some() {
        Some("a claim with a selector is only bound to a volume that exists")
    } else if spec.data_source.is_some() || spec.data_source_ref.is_some() {
        Some("a volume cannot be filled from a dataSource")
    } else {
        None
    }
}

/// By the label that people expect to see here, unless somebody has changed it on this node.
fn only_on(node: &Node) -> VolumeNodeAffinity {
    let test = |key: &str| {
        Some(vec![NodeSelectorRequirement {
            key: key.into(),
            operator: "In".into(),
            values: Some(vec![node.name_any()]),
        }])
    };
    let mut term = NodeSelectorTerm::default();
    match node.labels().get(HOSTNAME_LABEL) == node.metadata.name.as_ref() {
        true => term.match_expressions = test(HOSTNAME_LABEL),
        false => term.match_fields = test(NAME_FIELD),
    }
    VolumeNodeAffinity {
        required: Some(NodeSelector {
            node_selector_terms: vec![term],
        }),
    }
}
