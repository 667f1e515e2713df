//! Owns up to the parts of a pod's spec that quorumpi does not act on.
//!
//! Such a field is stored, and earns a warning. But where going without it would leave the pod less
//! confined than its author asked, the pod is refused. Fields are listed by what *is* supported,
//! so one that nobody thought of is warned of too.

use k8s_openapi::{api::core::v1::PodSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::{Value, json};

use super::{Admission, defaults};

/// The fields that take effect, with all that is under them. Paths leave out list indexes.
const SUPPORTED: &[&str] = &[
    "affinity",
    "containers.args",
    "containers.command",
    "containers.env.name",
    "containers.env.value",
    "containers.env.valueFrom.fieldRef",
    "containers.image",
    "containers.name",
    "containers.ports.containerPort",
    "containers.ports.name",
    "containers.ports.protocol",
    "containers.readinessProbe.exec",
    "containers.readinessProbe.failureThreshold",
    "containers.readinessProbe.httpGet.host",
    "containers.readinessProbe.httpGet.httpHeaders",
    "containers.readinessProbe.httpGet.path",
    "containers.readinessProbe.httpGet.port",
    "containers.readinessProbe.initialDelaySeconds",
    "containers.readinessProbe.periodSeconds",
    "containers.readinessProbe.successThreshold",
    "containers.readinessProbe.tcpSocket",
    "containers.readinessProbe.timeoutSeconds",
    "containers.resources.requests",
    "containers.securityContext.allowPrivilegeEscalation",
    "containers.securityContext.capabilities",
    "containers.securityContext.readOnlyRootFilesystem",
    "containers.securityContext.runAsGroup",
    "containers.securityContext.runAsNonRoot",
    "containers.securityContext.runAsUser",
    "containers.workingDir",
    "hostname",
    "nodeName",
    "nodeSelector",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "restartPolicy",
    "schedulerName",
    "schedulingGates",
    "securityContext.runAsGroup",
    "securityContext.runAsNonRoot",
    "securityContext.runAsUser",
    "serviceAccount",
    "serviceAccountName",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
];

/// The fields that confine a pod, and that quorumpi cannot enforce.
const CONFINING: &[&str] = &[
    "containers.securityContext.appArmorProfile",
    "containers.securityContext.seLinuxOptions",
    "containers.securityContext.seccompProfile",
    "hostUsers",
    "runtimeClassName",
    "securityContext.appArmorProfile",
    "securityContext.seLinuxOptions",
    "securityContext.seccompProfile",
    "securityContext.supplementalGroupsPolicy",
];

/// The older way to ask for an AppArmor profile.
const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";
const REFUSAL: &str = "quorumpi cannot enforce this, and will not run a pod less confined than it asks to be; remove the field";

/// Whether a value is the default, or asks for what happens anyway.
fn asks_nothing(field: &str, value: &Value) -> bool {
    match field.rsplit('.').next().unwrap_or_default() {
        "appArmorProfile" | "seccompProfile" => value["type"] == "Unconfined",
        "automountServiceAccountToken"
        | "privileged"
        | "setHostnameAsFQDN"
        | "shareProcessNamespace" => value == false,
        "dnsPolicy" => value == "ClusterFirst",
        "enableServiceLinks" => true,
        "hostUsers" => value == true,
        "os" => value["name"] == "linux",
        "procMount" => value == "Default",
        "scheme" => value == "HTTP",
        "supplementalGroupsPolicy" => value == "Merge",
        "terminationMessagePath" => value == "/dev/termination-log",
        "terminationMessagePolicy" => value == "File",
        _ => *value == json!({}),
    }
}

pub fn check(metadata: &ObjectMeta, spec: &PodSpec, prefix: &str, admission: &mut Admission) {
    for (key, value) in metadata.annotations.iter().flatten() {
        if key.starts_with(APPARMOR_ANNOTATION) && value != "unconfined" {
            admission
                .problems
                .forbidden(format!("{prefix}metadata.annotations[{key}]"), REFUSAL);
        }
    }
    // Images are never pulled, so only an `Always` that the user chose is a promise not kept.
    let mut spec = spec.clone();
    for container in &mut spec.containers {
        let default = defaults::pull_policy(container.image.as_deref());
        container
            .image_pull_policy
            .take_if(|policy| policy != "Always" || policy == default);
    }
    visit(&json!(spec), "", &format!("{prefix}spec"), admission);
}

/// `field` is the path as the lists above have it, and `path` as the user sees it.
fn visit(value: &Value, field: &str, path: &str, admission: &mut Admission) {
    if SUPPORTED.contains(&field) || asks_nothing(field, value) {
        return;
    }
    let leads_to = |inner: &&str| {
        inner
            .strip_prefix(field)
            .is_some_and(|rest| rest.starts_with('.'))
    };
    let partly_supported = field.is_empty() || SUPPORTED.iter().any(leads_to);
    match value {
        _ if CONFINING.contains(&field) => admission.problems.forbidden(path, REFUSAL),
        Value::Array(items) if partly_supported => {
            for (index, item) in items.iter().enumerate() {
                visit(item, field, &format!("{path}[{index}]"), admission);
            }
        }
        Value::Object(fields) if partly_supported => {
            for (name, inner) in fields {
                let field = format!("{field}.{name}");
                visit(
                    inner,
                    field.trim_start_matches('.'),
                    &format!("{path}.{name}"),
                    admission,
                );
            }
        }
        _ => admission.unheeded(path),
    }
}
