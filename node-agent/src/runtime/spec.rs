//! A container's OCI configuration: `base.json`, which all share, with its own parts filled in.

mod privileged;
mod seccomp;

use std::path::PathBuf;

use oci_spec::runtime::{
    Capabilities, LinuxCapabilities, LinuxNamespace, LinuxNamespaceType, Mount, Root, Spec,
};

use super::{ContainerId, Host, Limits};
use crate::{
    failure::{Failure, Purpose},
    layout::PodFiles,
};

/// The cgroup under which each container gets one.
const CGROUP_PARENT: &str = "/quorumpi";

/// What a container runs, and with which rights.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launch {
    /// The program and its arguments.
    pub arguments: Vec<String>,
    /// Its variables, each as `NAME=value`.
    pub environment: Vec<String>,
    pub working_dir: PathBuf,
    pub hostname: String,
    pub user: u32,
    pub group: u32,
    pub capabilities: Capabilities,
    pub read_only_root: bool,
    pub no_new_privileges: bool,
    pub privileged: bool,
    /// Whether it has the default seccomp profile.
    pub seccomp: bool,
    /// Whether it shares its board's network and name.
    pub host_network: bool,
    /// The groups that it is in besides its own.
    pub groups: Vec<u32>,
    pub binds: Vec<Bind>,
    pub limits: Limits,
    /// Whether its standard input stays open, for a client to attach to.
    pub stdin: bool,
    /// Whether that closes when the first such client leaves.
    pub stdin_once: bool,
    /// Whether it has a terminal.
    pub tty: bool,
}

/// A file or folder of the board, and where the container sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
}

/// The path of a container's cgroup, if the host gives it one.
pub fn cgroup(id: &ContainerId) -> String {
    format!("{CGROUP_PARENT}/{id}")
}

/// The configuration that has runc do `launch` within a pod.
pub fn build(
    id: &ContainerId,
    launch: Launch,
    pod: &PodFiles,
    host: &Host,
) -> Result<Spec, Failure> {
    let mut spec: Spec =
        serde_json::from_str(include_str!("base.json")).to("read the base configuration")?;
    let mut root = Root::default();
    root.set_path("rootfs".into())
        .set_readonly(Some(launch.read_only_root));
    spec.set_root(Some(root))
        .set_hostname(Some(launch.hostname).filter(|_| !launch.host_network));
    let filter = launch
        .seccomp
        .then(|| seccomp::profile(&launch.capabilities));
    let filter = filter.transpose().to("make the seccomp profile")?;

    // None is inheritable or ambient, so a user other than root loses them all at its first exec.
    let mut capabilities = LinuxCapabilities::default();
    capabilities
        .set_bounding(Some(launch.capabilities.clone()))
        .set_permitted(Some(launch.capabilities.clone()))
        .set_effective(Some(launch.capabilities))
        .set_inheritable(None)
        .set_ambient(None);
    let process = spec.process_mut().get_or_insert_default();
    process
        .user_mut()
        .set_uid(launch.user)
        .set_gid(launch.group)
        .set_additional_gids(Some(launch.groups));
    process
        .set_args(Some(launch.arguments))
        .set_env(Some(launch.environment))
        .set_cwd(launch.working_dir)
        .set_terminal(Some(launch.tty))
        .set_oom_score_adj(Some(launch.limits.kill_order))
        .set_capabilities(Some(capabilities))
        .set_no_new_privileges(Some(launch.no_new_privileges));

    let own = ["hosts", "hostname", "resolv.conf"].map(|name| Bind {
        source: pod.run.join(name),
        target: format!("/etc/{name}").into(),
        read_only: launch.read_only_root,
    });
    // A volume may be mounted at /etc, and must not hide these.
    let is_free = |file: &Bind| launch.binds.iter().all(|bind| bind.target != file.target);
    for bind in launch.binds.iter().cloned().chain(
        own.into_iter()
            .filter(|file| is_free(file) && file.source.exists()),
    ) {
        let (mut mount, access) = (Mount::default(), if bind.read_only { "ro" } else { "rw" });
        mount
            .set_destination(bind.target)
            .set_typ(Some("bind".into()))
            .set_source(Some(bind.source))
            .set_options(Some(
                ["rbind", "rprivate", "nosuid", "nodev", access]
                    .map(Into::into)
                    .into(),
            ));
        spec.mounts_mut().get_or_insert_default().push(mount);
    }

    let mut network = LinuxNamespace::default();
    network
        .set_typ(LinuxNamespaceType::Network)
        .set_path(Some(pod.network()));
    let linux = spec.linux_mut().get_or_insert_default();
    let namespaces = linux.namespaces_mut().get_or_insert_default();
    if launch.host_network {
        namespaces.retain(|namespace| namespace.typ() != LinuxNamespaceType::Uts);
    } else {
        namespaces.push(network);
    }
    linux.set_seccomp(filter);
    if host.has_cgroups {
        linux.set_cgroups_path(Some(cgroup(id).into()));
        launch
            .limits
            .apply(linux.resources_mut().get_or_insert_default());
    } else {
        linux.set_resources(None);
    }
    if launch.privileged {
        privileged::grant(&mut spec, host);
    }
    Ok(spec)
}
