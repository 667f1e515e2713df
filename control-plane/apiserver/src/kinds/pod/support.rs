//! Owns up to the parts of a pod's spec that quorumpi does not act on.
//!
//! Such a field is stored, and earns a warning. But where going without it would leave the pod less
//! confined than its author asked, the pod is refused. Fields are listed by what *is* supported,
//! so one that nobody thought of is warned of too.

use k8s_openapi::{api::core::v1::PodSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::{Value, json};

use super::Admission;

/// The fields that take effect, with all that is under them. Paths leave out list indexes, and
/// are [generalised](general).
const SUPPORTED: &[&str] = &[
    "activeDeadlineSeconds",
    "affinity",
    "automountServiceAccountToken",
    "containers.args",
    "containers.command",
    "containers.env.name",
    "containers.env.value",
    "containers.env.valueFrom.configMapKeyRef",
    "containers.env.valueFrom.fieldRef",
    "containers.env.valueFrom.resourceFieldRef",
    "containers.env.valueFrom.secretKeyRef",
    "containers.envFrom",
    "containers.hook.exec",
    "containers.hook.httpGet",
    "containers.hook.sleep",
    "containers.image",
    "containers.imagePullPolicy",
    "containers.name",
    "containers.ports",
    "containers.probe.exec",
    "containers.probe.failureThreshold",
    "containers.probe.httpGet",
    "containers.probe.initialDelaySeconds",
    "containers.probe.periodSeconds",
    "containers.probe.successThreshold",
    "containers.probe.tcpSocket",
    "containers.probe.terminationGracePeriodSeconds",
    "containers.probe.timeoutSeconds",
    "containers.resources.limits.cpu",
    "containers.resources.limits.memory",
    "containers.resources.requests",
    "containers.securityContext.allowPrivilegeEscalation",
    "containers.securityContext.capabilities",
    "containers.securityContext.privileged",
    "containers.securityContext.readOnlyRootFilesystem",
    "containers.securityContext.runAsGroup",
    "containers.securityContext.runAsNonRoot",
    "containers.securityContext.runAsUser",
    "containers.stdin",
    "containers.stdinOnce",
    "containers.terminationMessagePath",
    "containers.tty",
    "containers.volumeMounts.mountPath",
    "containers.volumeMounts.name",
    "containers.volumeMounts.readOnly",
    "containers.volumeMounts.subPath",
    "containers.volumeMounts.subPathExpr",
    "containers.workingDir",
    "dnsConfig",
    "dnsPolicy",
    "enableServiceLinks",
    "hostAliases",
    "hostNetwork",
    "hostname",
    "imagePullSecrets",
    "initContainers.restartPolicy",
    "nodeName",
    "nodeSelector",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "readinessGates",
    "restartPolicy",
    "schedulerName",
    "schedulingGates",
    "securityContext.fsGroup",
    "securityContext.runAsGroup",
    "securityContext.runAsNonRoot",
    "securityContext.runAsUser",
    "securityContext.supplementalGroups",
    "serviceAccount",
    "serviceAccountName",
    "subdomain",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
    "volumes.configMap",
    "volumes.downwardAPI",
    "volumes.emptyDir.medium",
    "volumes.hostPath",
    "volumes.name",
    "volumes.persistentVolumeClaim",
    "volumes.projected.defaultMode",
    "volumes.projected.sources.configMap",
    "volumes.projected.sources.downwardAPI",
    "volumes.projected.sources.secret",
    "volumes.projected.sources.serviceAccountToken",
    "volumes.secret",
];

/// The fields that confine a pod, and that quorumpi cannot enforce.
const CONFINING: &[&str] = &[
    "containers.securityContext.appArmorProfile",
    "containers.securityContext.seLinuxOptions",
    "containers.securityContext.seccompProfile",
    "containers.volumeMounts.recursiveReadOnly",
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

/// What holds for one sort of container, probe or hook holds for all.
fn general(field: &str) -> String {
    const SAME: [(&str, &str); 6] = [
        ("initContainers", "containers"),
        ("livenessProbe", "probe"),
        ("readinessProbe", "probe"),
        ("startupProbe", "probe"),
        ("lifecycle.postStart", "hook"),
        ("lifecycle.preStop", "hook"),
    ];
    SAME.iter().fold(field.into(), |field, (own, general)| {
        field.replace(own, general)
    })
}

/// Whether a value is the default, or asks for what happens anyway.
fn asks_nothing(field: &str, value: &Value) -> bool {
    match field.rsplit('.').next().unwrap_or_default() {
        "appArmorProfile" => value["type"] == "Unconfined",
        "seccompProfile" => value["type"] == "Unconfined" || value["type"] == "RuntimeDefault",
        "setHostnameAsFQDN" | "shareProcessNamespace" => value == false,
        "hostUsers" => value == true,
        "os" => value["name"] == "linux",
        "procMount" => value == "Default",
        "recursiveReadOnly" => value != "Enabled",
        "supplementalGroupsPolicy" => value == "Merge",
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
    let mut spec = spec.clone();
    // Only a tmpfs can be given a size.
    for empty in spec
        .volumes
        .iter_mut()
        .flatten()
        .flat_map(|volume| &mut volume.empty_dir)
    {
        empty
            .size_limit
            .take_if(|_| empty.medium.as_deref() == Some("Memory"));
    }
    visit(&json!(spec), "", &format!("{prefix}spec"), admission);
}

/// `own` is the path without its indexes, and `path` as the user sees it.
fn visit(value: &Value, own: &str, path: &str, admission: &mut Admission) {
    let field = &*general(own);
    if SUPPORTED.contains(&own) || SUPPORTED.contains(&field) || asks_nothing(field, value) {
        return;
    }
    let leads_to = |inner: &&str| {
        inner
            .strip_prefix(field)
            .is_some_and(|rest| rest.starts_with('.'))
    };
    let partly_supported =
        ["", "containers.lifecycle"].contains(&field) || SUPPORTED.iter().any(leads_to);
    match value {
        _ if CONFINING.contains(&field) => admission.problems.forbidden(path, REFUSAL),
        Value::Array(items) if partly_supported => {
            for (index, item) in items.iter().enumerate() {
                visit(item, own, &format!("{path}[{index}]"), admission);
            }
        }
        Value::Object(fields) if partly_supported => {
            for (name, inner) in fields {
                let field = format!("{own}.{name}");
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
