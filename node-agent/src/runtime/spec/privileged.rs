//! What `privileged: true` takes away: the walls between a container and its board's devices and
//! kernel settings. On a Pi, this is how a pod reaches the GPIO pins.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use nix::sys::stat::{major, minor};
use oci_spec::runtime::{LinuxDevice, LinuxDeviceCgroup, LinuxDeviceType, Spec};

use crate::runtime::Host;

/// What a container has its own of, under `/dev`.
const OWN: [&str; 5] = ["console", "mqueue", "ptmx", "pts", "shm"];

pub fn grant(spec: &mut Spec, host: &Host) {
    let linux = spec.linux_mut().get_or_insert_default();
    linux.set_masked_paths(None).set_readonly_paths(None);
    // Root in name only can neither make devices nor write to `/sys`.
    if host.in_user_namespace {
        return;
    }
    linux.set_devices(Some(devices_in(Path::new("/dev"))));
    if let Some(resources) = linux.resources_mut() {
        let mut any = LinuxDeviceCgroup::default();
        any.set_allow(true).set_access(Some("rwm".into()));
        resources.set_devices(Some(vec![any]));
    }
    for mount in spec.mounts_mut().iter_mut().flatten() {
        let wall = match mount.typ().as_deref() {
            Some("sysfs") => "ro",
            Some("bind") => "nodev",
            _ => continue,
        };
        let kept = mount
            .options()
            .iter()
            .flatten()
            .filter(|option| *option != wall);
        mount.set_options(Some(kept.cloned().collect()));
    }
}

/// Devices come and go while this looks, so what cannot be read is passed over.
fn devices_in(folder: &Path) -> Vec<LinuxDevice> {
    let mut devices = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_own = OWN.iter().any(|name| entry.file_name() == *name);
        let Some(found) = entry.metadata().ok().filter(|_| !is_own) else {
            continue;
        };
        let sort = match found.file_type() {
            sort if sort.is_char_device() => LinuxDeviceType::C,
            sort if sort.is_block_device() => LinuxDeviceType::B,
            sort if sort.is_dir() => {
                devices.extend(devices_in(&entry.path()));
                continue;
            }
            _ => continue,
        };
        let mut device = LinuxDevice::default();
        device
            .set_path(entry.path())
            .set_typ(sort)
            .set_major(major(found.rdev()).cast_signed())
            .set_minor(minor(found.rdev()).cast_signed())
            .set_file_mode(Some(found.mode() & 0o777))
            .set_uid(Some(found.uid()))
            .set_gid(Some(found.gid()));
        devices.push(device);
    }
    devices
}
