//! A board's Node as it is first created, by its agent or by the API server that lets it join.

use k8s_openapi::{
    api::core::v1::{Node, NodeSpec, Taint},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::join::Role;
use crate::taint;

/// The annotation that holds the board's MAC address, by which it is known again when reflashed.
pub const HARDWARE_ANNOTATION: &str = "quorumpi.io/hardware-address";

/// The label that marks a role, which is also the key of the control plane's taint.
pub fn role_label(role: Role) -> String {
    format!("node-role.kubernetes.io/{role}")
}

/// The name that Kubernetes and OCI images give to the processor that this program is built for.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        other => other,
    }
}

/// A new Node. A member's is tainted, unless the cluster is `compact`.
pub fn registration(name: &str, role: Role, architecture: &str, compact: bool) -> Node {
    let role_label = role_label(role);
    let labels = [
        ("kubernetes.io/hostname", name),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", architecture),
        ("beta.kubernetes.io/os", "linux"),
        ("beta.kubernetes.io/arch", architecture),
        (&role_label, ""),
    ];
    let taint = Taint {
        key: role_label.clone(),
        effect: taint::NO_SCHEDULE.into(),
        ..Taint::default()
    };
    Node {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
            ..ObjectMeta::default()
        },
        spec: Some(NodeSpec {
            taints: (role == Role::ControlPlane && !compact).then(|| vec![taint]),
            ..NodeSpec::default()
        }),
        status: None,
    }
}
