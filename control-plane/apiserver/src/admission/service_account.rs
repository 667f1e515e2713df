//! What a new pod gets from its service account: pull secrets, and a volume with a token.
//!
//! The volume holds all that a client library needs to reach the API from inside a pod: the token,
//! the cluster's CA certificate and the pod's namespace.

use k8s_openapi::api::core::v1::{PodSpec, ServiceAccount, Volume, VolumeMount};
use serde_json::json;

use crate::{error::Result, verbs::write::random_suffix};

/// Where client libraries look.
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// What the volume's name begins with.
const VOLUME_STEM: &str = "kube-api-access-";
/// Upstream's lifetime for this token. Its odd length tells it from one that a user has asked for.
const SECONDS: i64 = 3607;

/// The account that a pod runs as. `serviceAccount` is the field's older name.
pub fn name(spec: &PodSpec) -> &str {
    let names = [&spec.service_account_name, &spec.service_account];
    let mut names = names.into_iter().flatten().filter(|name| !name.is_empty());
    names.next().map_or("default", String::as_str)
}

pub fn complete(spec: &mut PodSpec, account: ServiceAccount) -> Result<()> {
    if spec.image_pull_secrets.is_none() {
        spec.image_pull_secrets = account.image_pull_secrets;
    }
    let wish = spec.automount_service_account_token;
    if wish.or(account.automount_service_account_token) == Some(false) {
        return Ok(());
    }
    let own = token_volume(spec).map(|volume| volume.name.clone());
    let name = own
        .clone()
        .unwrap_or_else(|| format!("{VOLUME_STEM}{}", random_suffix()));
    let mut is_mounted = false;
    for container in spec
        .containers
        .iter_mut()
        .chain(spec.init_containers.iter_mut().flatten())
    {
        let mounts = container.volume_mounts.get_or_insert_default();
        if mounts.iter().all(|mount| mount.mount_path != MOUNT_PATH) {
            mounts.push(VolumeMount {
                name: name.clone(),
                mount_path: MOUNT_PATH.into(),
                read_only: Some(true),
                ..VolumeMount::default()
            });
            is_mounted = true;
        }
    }
    if is_mounted && own.is_none() {
        let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
        let volume = json!({"name": name, "projected": {"sources": [
            {"serviceAccountToken": {"path": "token", "expirationSeconds": SECONDS}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace}]}},
        ]}});
        spec.volumes
            .get_or_insert_default()
            .push(serde_json::from_value(volume)?);
    }
    Ok(())
}

/// Carries what an account gave the `old` pod over to a manifest that replaces it.
pub fn keep(spec: &mut PodSpec, old: &PodSpec) {
    if spec.image_pull_secrets.is_none() {
        spec.image_pull_secrets.clone_from(&old.image_pull_secrets);
    }
    let (Some(token), None) = (token_volume(old), token_volume(spec)) else {
        return;
    };
    spec.volumes.get_or_insert_default().push(token.clone());
    let now = spec
        .containers
        .iter_mut()
        .chain(spec.init_containers.iter_mut().flatten());
    let before = old
        .containers
        .iter()
        .chain(old.init_containers.iter().flatten());
    for (container, old) in now.zip(before) {
        for mount in old
            .volume_mounts
            .iter()
            .flatten()
            .filter(|it| it.name == token.name)
        {
            container
                .volume_mounts
                .get_or_insert_default()
                .push(mount.clone());
        }
    }
}

fn token_volume(spec: &PodSpec) -> Option<&Volume> {
    spec.volumes
        .iter()
        .flatten()
        .find(|volume| volume.name.starts_with(VOLUME_STEM))
}
