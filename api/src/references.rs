//! The ConfigMaps, Secrets and claims that a pod uses. Its node's agent may read these, and no others.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{PersistentVolume, PodSpec};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::volume::{PROVISIONED_BY, PROVISIONER};

/// The kinds that a pod can name.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[allow(missing_docs)]
pub enum Holder {
    ConfigMap,
    Secret,
    Claim,
}

/// Each that a pod's volumes, variables or pull secrets name.
pub fn of(spec: &PodSpec) -> BTreeSet<(Holder, &str)> {
    let (mut maps, mut secrets) = (Vec::<&String>::new(), Vec::<&String>::new());
    let mut claims = Vec::new();
    secrets.extend(spec.image_pull_secrets.iter().flatten().map(|it| &it.name));
    for volume in spec.volumes.iter().flatten() {
        claims.extend(
            volume
                .persistent_volume_claim
                .iter()
                .map(|it| &it.claim_name),
        );
        maps.extend(volume.config_map.iter().map(|it| &it.name));
        secrets.extend(volume.secret.iter().flat_map(|it| &it.secret_name));
        for source in volume.projected.iter().flat_map(|it| &it.sources).flatten() {
            maps.extend(source.config_map.iter().map(|it| &it.name));
            secrets.extend(source.secret.iter().map(|it| &it.name));
        }
    }
    for container in spec
        .containers
        .iter()
        .chain(spec.init_containers.iter().flatten())
    {
        for source in container.env_from.iter().flatten() {
            maps.extend(source.config_map_ref.iter().map(|it| &it.name));
            secrets.extend(source.secret_ref.iter().map(|it| &it.name));
        }
        for source in container.env.iter().flatten().flat_map(|it| &it.value_from) {
            maps.extend(source.config_map_key_ref.iter().map(|it| &it.name));
            secrets.extend(source.secret_key_ref.iter().map(|it| &it.name));
        }
    }
    let all = [
        (Holder::ConfigMap, maps),
        (Holder::Secret, secrets),
        (Holder::Claim, claims),
    ];
    all.into_iter()
        .flat_map(|(holder, names)| names.into_iter().map(move |name| (holder, name.as_str())))
        .collect()
}

/// Whether a path that a pod gives within a volume stays inside it.
pub fn is_inner_path(path: &str) -> bool {
    !path.starts_with('/') && !path.contains('\0') && path.split('/').all(|step| step != "..")
}

/// Whether a local-path volume's claim has gone, and its node is to remove it.
pub fn is_spent(volume: &PersistentVolume) -> bool {
    let phase = volume
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    let policy = volume
        .spec
        .as_ref()
        .and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    volume
        .annotations()
        .get(PROVISIONED_BY)
        .is_some_and(|by| by == PROVISIONER)
        && (phase, policy) == (Some("Released"), Some("Delete"))
}
