//! A container's root file system: its image's layers, with a private writable one on top.

use std::{
    fs::{self, File, Permissions},
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    mount::{MntFlags, MsFlags, umount2},
};

use crate::failure::{Failure, Purpose};

/// The most layers that are given by their paths. The kernel reads 4096 bytes of mount options.
const MAX_NAMED_LAYERS: usize = 8;

/// Stacks `layers`, the base first, at `root`. What the container writes goes under `changes`.
pub fn mount(
    root: &Path,
    layers: &[PathBuf],
    changes: &Path,
    in_user_namespace: bool,
) -> Result<(), Failure> {
    let (upper, work) = (changes.join("upper"), changes.join("work"));
    for folder in [root, &upper, &work] {
        // The upper folder's mode becomes that of the container's `/`, whatever the agent's umask.
        fs::create_dir_all(folder)
            .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))
            .to(format_args!("create {}", folder.display()))?;
    }
    let (mut lower, mut opened) = (Vec::new(), Vec::new());
    for layer in layers.iter().rev() {
        if lower.len() < MAX_NAMED_LAYERS {
            lower.push(escape(layer));
        } else {
            let folder = File::open(layer).to(format_args!("open {}", layer.display()))?;
            lower.push(format!("/proc/self/fd/{}", folder.as_raw_fd()));
            opened.push(folder);
        }
    }
    let (lower, upper, work) = (lower.join(":"), escape(&upper), escape(&work));
    // No restart keeps a container's changes, so `volatile` spares the card from syncing them.
    let mut options = format!("lowerdir={lower},upperdir={upper},workdir={work},volatile");
    if in_user_namespace {
        options += ",userxattr";
    }
    nix::mount::mount(
        Some("overlay"),
        root,
        Some("overlay"),
        MsFlags::empty(),
        Some(&*options),
    )
    .to(format_args!(
        "mount the image, which needs Linux 5.11 with the `overlay` module, \
             and {} on a file system such as ext4",
        changes.display()
    ))
}

/// Unmounts what is mounted at `path`, if anything is.
pub fn unmount(path: &Path) -> Result<(), Failure> {
    match umount2(path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
        Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => Ok(()),
        Err(errno) => Err(Failure::new(
            format_args!("unmount {}", path.display()),
            errno,
        )),
    }
}

fn escape(path: &Path) -> String {
    path.to_string_lossy()
        .replace('\\', r"\\")
        .replace(',', r"\,")
        .replace(':', r"\:")
}
