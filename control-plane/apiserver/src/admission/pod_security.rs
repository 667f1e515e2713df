//! The `baseline` Pod Security level, which keeps pods from reaching into their board.
//!
//! Left out: what `restricted` adds to it, and the `warn` and `audit` modes.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{PodSpec, SeccompProfile};

/// The namespace's label that names its level.
pub const LABEL: &str = "pod-security.kubernetes.io/enforce";
/// The capabilities that a pod may add.
const HARMLESS: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

pub fn check(spec: &PodSpec, level: &str) -> Result<(), String> {
    let mut faults = BTreeSet::new();
    let mut note = |is_fault: bool, what: &str, culprit: String| {
        faults.extend(is_fault.then(|| format!("{what} ({culprit})")));
    };
    for (field, value) in [
        ("hostNetwork", spec.host_network),
        ("hostPID", spec.host_pid),
        ("hostIPC", spec.host_ipc),
    ] {
        note(
            value == Some(true),
            "host namespaces",
            format!("{field}=true"),
        );
    }
    let is_unconfined =
        |profile: Option<&SeccompProfile>| profile.is_some_and(|it| it.type_ == "Unconfined");
    let shared = spec
        .security_context
        .as_ref()
        .and_then(|it| it.seccomp_profile.as_ref());
    note(is_unconfined(shared), "seccompProfile", "pod".into());
    for volume in spec.volumes.iter().flatten() {
        note(
            volume.host_path.is_some(),
            "hostPath volumes",
            format!("volume {:?}", volume.name),
        );
    }
    for container in spec
        .containers
        .iter()
        .chain(spec.init_containers.iter().flatten())
    {
        let (own, name) = (
            container.security_context.clone().unwrap_or_default(),
            || format!("container {:?}", container.name),
        );
        let mut added = own.capabilities.iter().flat_map(|it| &it.add).flatten();
        note(
            added.any(|it| !HARMLESS.contains(&it.as_str())),
            "non-default capabilities",
            name(),
        );
        note(
            is_unconfined(own.seccomp_profile.as_ref()),
            "seccompProfile",
            name(),
        );
        note(own.privileged == Some(true), "privileged", name());
        note(
            own.proc_mount.is_some_and(|it| it != "Default"),
            "procMount",
            name(),
        );
        note(
            container
                .ports
                .iter()
                .flatten()
                .any(|port| port.host_port.is_some()),
            "hostPort",
            name(),
        );
        // The agent would send these from the board, to wherever they say.
        let probes = [
            &container.liveness_probe,
            &container.readiness_probe,
            &container.startup_probe,
        ];
        let hooks = container
            .lifecycle
            .iter()
            .flat_map(|it| [&it.post_start, &it.pre_stop])
            .flatten();
        let mut errands = probes
            .into_iter()
            .flatten()
            .map(|it| (&it.http_get, &it.tcp_socket))
            .chain(hooks.map(|it| (&it.http_get, &it.tcp_socket)));
        let aims_elsewhere = errands.any(|(get, socket)| {
            get.iter().any(|it| it.host.is_some()) || socket.iter().any(|it| it.host.is_some())
        });
        note(aims_elsewhere, "probe or lifecycle host", name());
    }
    match level == "privileged" || faults.is_empty() {
        true => Ok(()),
        false => Err(format!(
            "violates PodSecurity \"{level}:latest\": {}",
            Vec::from_iter(faults).join(", ")
        )),
    }
}
