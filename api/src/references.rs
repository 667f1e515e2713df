//! The ConfigMaps and Secrets that a pod uses. Its node's agent may read these, and no others.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::PodSpec;
use serde::{Deserialize, Serialize};

/// The two kinds that hold configuration.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[allow(missing_docs)]
pub enum Holder {
    ConfigMap,
    Secret,
}

/// Each that a pod's volumes or variables name.
pub fn of(spec: &PodSpec) -> BTreeSet<(Holder, &str)> {
    let (mut maps, mut secrets) = (Vec::<&String>::new(), Vec::<&String>::new());
    for volume in spec.volumes.iter().flatten() {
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
    let maps = maps
        .into_iter()
        .map(|name| (Holder::ConfigMap, name.as_str()));
    maps.chain(
        secrets
            .into_iter()
            .map(|name| (Holder::Secret, name.as_str())),
    )
    .collect()
}

/// Whether a path that a pod gives within a volume stays inside it.
pub fn is_inner_path(path: &str) -> bool {
    !path.starts_with('/') && !path.contains('\0') && path.split('/').all(|step| step != "..")
}
