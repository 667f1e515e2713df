//! Who a container runs as, and what it may do.

use std::fs;

use k8s_openapi::api::core::v1::{Pod, SecurityContext};
use oci_spec::{
    image::Config,
    runtime::{Capabilities, Capability},
};
use serde::{Deserialize, de::value::StrDeserializer};

use super::Error;
use crate::runtime::Host;

/// The capabilities that container runtimes grant unless told otherwise.
const DEFAULT_CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD \
    NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
/// All of them, in the order of the kernel's numbers.
const ALL_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID \
    SETPCAP LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER \
    SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE \
    SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN \
    SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";

/// The user, the group and any further groups. The container's security context overrides the
/// pod's, field by field, and both override the image's `USER`.
pub fn identity(
    pod: &Pod,
    own: &SecurityContext,
    image: &Config,
    host: &Host,
) -> Result<(u32, u32, Vec<u32>), Error> {
    let shared = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.security_context.clone());
    let shared = shared.unwrap_or_default();
    let asked = own.run_as_user.or(shared.run_as_user);
    let named = image
        .user()
        .as_deref()
        .filter(|_| asked.is_none())
        .unwrap_or_default();
    let number = |name: &str| match name {
        "" => Ok(0),
        _ => name.parse().map_err(|_| Error::UnknownUser(name.into())),
    };
    let (images_user, images_group) = named.split_once(':').unwrap_or((named, ""));
    let user = asked.map_or_else(|| number(images_user), Ok)?;
    let group = own
        .run_as_group
        .or(shared.run_as_group)
        .map_or_else(|| number(images_group), Ok)?;
    if user == 0 && own.run_as_non_root.or(shared.run_as_non_root) == Some(true) {
        return Err(Error::Root);
    }
    let mapped = |field, id: i64, exists: fn(&Host, u32) -> bool| {
        u32::try_from(id)
            .ok()
            .filter(|id| exists(host, *id))
            .ok_or(Error::Unmapped(field, id))
    };
    let further = shared
        .supplemental_groups
        .iter()
        .flatten()
        .map(|id| ("supplementalGroups", *id));
    let further = further.chain(shared.fs_group.map(|id| ("fsGroup", id)));
    Ok((
        mapped("runAsUser", user, Host::has_user)?,
        mapped("runAsGroup", group, Host::has_group)?,
        further
            .map(|(field, id)| mapped(field, id, Host::has_group))
            .collect::<Result<_, _>>()?,
    ))
}

/// `ALL` is applied first, and then single capabilities; in each case dropping wins over adding.
pub fn capabilities(security: &SecurityContext) -> Result<Capabilities, Error> {
    let is_privileged = security.privileged == Some(true);
    let asked = security
        .capabilities
        .clone()
        .filter(|_| !is_privileged)
        .unwrap_or_default();
    let (add, drop) = (
        asked.add.unwrap_or_default(),
        asked.drop.unwrap_or_default(),
    );
    let is_all = |name: &str| name.eq_ignore_ascii_case("ALL");
    let base = match [&add, &drop].map(|names| names.iter().any(|name| is_all(name))) {
        [_, true] if !is_privileged => Vec::new(),
        [false, false] if !is_privileged => DEFAULT_CAPABILITIES.split_whitespace().collect(),
        _ => available(),
    };
    let parse = |names: &mut dyn Iterator<Item = &str>| -> Result<Capabilities, Error> {
        let one = |name: &str| {
            Capability::deserialize(StrDeserializer::<serde::de::value::Error>::new(name))
                .map_err(|_| Error::Capability(name.into()))
        };
        names.filter(|name| !is_all(name)).map(one).collect()
    };
    let granted = parse(&mut base.into_iter().chain(add.iter().map(String::as_str)))?;
    Ok(&granted - &parse(&mut drop.iter().map(String::as_str))?)
}

/// Every capability that the agent can pass on. In a virtual machine or a container it may lack some.
fn available() -> Vec<&'static str> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let bits = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapBnd:")?.trim(), 16).ok());
    let numbered = ALL_CAPABILITIES.split_whitespace().enumerate();
    numbered
        .filter(|(number, _)| bits.is_none_or(|bits| bits >> number & 1 == 1))
        .map(|(_, name)| name)
        .collect()
}

/// Whether it asks for the runtime's seccomp profile. As upstream, it has none unless it asks.
pub fn is_filtered(pod: &Pod, own: &SecurityContext) -> bool {
    let shared = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.security_context.as_ref()?.seccomp_profile.as_ref());
    let profile = own.seccomp_profile.as_ref().or(shared);
    own.privileged != Some(true) && profile.is_some_and(|profile| profile.type_ != "Unconfined")
}
