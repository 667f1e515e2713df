//! The downward API: what a pod may learn about itself, through a variable or a file.

use std::{collections::BTreeMap, net::Ipv4Addr};

use k8s_openapi::api::core::v1::{Pod, ResourceFieldSelector};
use kube::ResourceExt;
use quorumpi_api::{quantity::Amount, resources};

/// What the node adds to what the pod's own object says.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub node_address: Ipv4Addr,
    /// What a container with no limit is limited to.
    pub millicores: i64,
    pub memory_bytes: i64,
}

/// A fact about the pod, by its path. Its address is known only once it has a network.
pub fn field(
    pod: &Pod,
    path: &str,
    facts: Facts,
    address: Option<Ipv4Addr>,
) -> Result<String, String> {
    let spec = pod.spec.as_ref();
    let subscript = path
        .strip_suffix("']")
        .and_then(|path| path.split_once("['"));
    let listing = |pairs: &BTreeMap<String, String>| {
        let lines = pairs
            .iter()
            .map(|(key, value)| format!("{key}={}", serde_json::json!(value)));
        Some(Vec::from_iter(lines).join("\n"))
    };
    let value = match (path, subscript) {
        ("metadata.name", _) => pod.metadata.name.clone(),
        ("metadata.namespace", _) => pod.namespace(),
        ("metadata.uid", _) => pod.uid(),
        ("metadata.labels", _) => listing(pod.labels()),
        ("metadata.annotations", _) => listing(pod.annotations()),
        ("spec.nodeName", _) => spec.and_then(|spec| spec.node_name.clone()),
        ("spec.serviceAccountName", _) => spec.and_then(|spec| spec.service_account_name.clone()),
        ("status.hostIP" | "status.hostIPs", _) => Some(facts.node_address.to_string()),
        ("status.podIP" | "status.podIPs", _) => address.map(|address| address.to_string()),
        (_, Some(("metadata.labels", key))) => pod.labels().get(key).cloned(),
        (_, Some(("metadata.annotations", key))) => pod.annotations().get(key).cloned(),
        _ => {
            return Err(format!(
                "a pod cannot be told its field {path:?}; use one such as metadata.name"
            ));
        }
    };
    Ok(value.unwrap_or_default())
}

/// A container's request or limit, in whole units of the divisor, rounded up. `own` is the
/// container that is meant if the selector names none.
pub fn resource(
    pod: &Pod,
    selector: &ResourceFieldSelector,
    own: &str,
    facts: Facts,
) -> Result<String, String> {
    let name = selector.container_name.as_deref().unwrap_or(own);
    let found = super::specs(pod).find(|container| container.name == name);
    let container = found.ok_or_else(|| format!("the pod has no container {name:?}"))?;
    let (amounts, resource, unset) = match selector.resource.split_once('.') {
        Some(("requests", resource)) => (resources::requests(container), resource, 0),
        Some(("limits", "cpu")) => (resources::limits(container), "cpu", facts.millicores),
        Some(("limits", "memory")) => (
            resources::limits(container),
            "memory",
            facts.memory_bytes.saturating_mul(1000),
        ),
        Some(("limits", resource)) => (resources::limits(container), resource, 0),
        _ => {
            return Err(format!(
                "a pod cannot be told {:?}; use one such as limits.memory",
                selector.resource
            ));
        }
    };
    let divisor = selector
        .divisor
        .as_ref()
        .and_then(|divisor| Amount::try_from(divisor).ok());
    let divisor = divisor
        .map(|it| it.milli())
        .filter(|milli| *milli > 0)
        .unwrap_or(1000);
    let milli = amounts.get(resource).map_or(unset, Amount::milli);
    Ok(milli
        .unsigned_abs()
        .div_ceil(divisor.unsigned_abs())
        .to_string())
}
