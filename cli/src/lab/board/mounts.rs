//! The file systems that a board sees.
//!
//! A board shares the host's programs and libraries. It has its own `/proc`, `/sys` and `/run`,
//! and its configuration and disk are where a real board has them. All of this happens in the
//! board's mount namespace, so nothing is created on the host.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
};
use quorumpi_api::config::{self, Paths};

use super::{LAB_FOLDER, PROGRAMS};
use crate::lab::{
    cgroups::{self, Hierarchy},
    daemon_folder,
    folder::Folder,
    namespaces,
};

/// The flags with which the kernel's own file systems are usually mounted.
const NO_PROGRAMS: MsFlags = MsFlags::MS_NOSUID
    .union(MsFlags::MS_NODEV)
    .union(MsFlags::MS_NOEXEC);

/// Mounts everything. The caller is the board's first process, in a new mount namespace.
pub fn make(folder: &Folder, board: &str) -> Result<()> {
    // These may lie under a folder that is about to be covered.
    let lab = Source::open(folder.root())?;
    let programs = Source::open(&daemon_folder()?)?;
    let configuration = Source::open(&folder.board_config(board))?;
    let disk = Source::open(&folder.board_disk(board))?;

    mount_new("proc", Path::new("/proc"), "")?;
    make_sys()?;
    mount_new("tmpfs", Path::new("/run"), "mode=755")?;
    lab.bind(Path::new(LAB_FOLDER))?;
    programs.bind(Path::new(PROGRAMS))?;
    let etc = Path::new(config::DEFAULT_PATH)
        .parent()
        .context("the configuration has no folder")?;
    for (source, target) in [(configuration, etc), (disk, &Paths::default().data)] {
        make_room_for(target)
            .with_context(|| format!("cannot make room for {}", target.display()))?;
        source.bind(target)?;
    }
    Ok(())
}

fn make_sys() -> Result<()> {
    let (sys, root) = (Path::new("/sys"), Path::new(cgroups::ROOT));
    let hierarchies = cgroups::hierarchies("self")?;
    let is_root = namespaces::is_real_root();
    if !is_root && !hierarchies.iter().any(Hierarchy::is_in_a_lab) {
        // runc looks at the cgroup mounts even when it may not use them.
        let hosts = Source::open(root)?;
        mount_new("sysfs", sys, "")?;
        hosts.bind(root)?;
        return hierarchies.iter().try_for_each(protect_cgroups);
    }
    unshare(CloneFlags::CLONE_NEWCGROUP).context("cannot make a cgroup namespace")?;
    // Covered mounts stay in the mount table, where runc would find the host's cgroups first.
    // An ordinary user may not unmount them, but they have the same paths as the board's.
    if is_root {
        umount2(sys, MntFlags::MNT_DETACH).context("cannot unmount the host's /sys")?;
    }
    mount_new("sysfs", sys, "")?;
    if hierarchies
        .iter()
        .any(|hierarchy| hierarchy.mount_point != root)
    {
        mount_new("tmpfs", root, "mode=755")?;
    }
    hierarchies.iter().try_for_each(mount_cgroups)
}

/// Without root, runc still makes cgroups wherever it can, and a power cut would leave them behind.
fn protect_cgroups(Hierarchy { mount_point, .. }: &Hierarchy) -> Result<()> {
    let flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | NO_PROGRAMS;
    mount(None::<&str>, mount_point, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("cannot make {} read-only", mount_point.display()))
}

fn mount_cgroups(hierarchy: &Hierarchy) -> Result<()> {
    let Hierarchy {
        mount_point,
        controllers,
        ..
    } = hierarchy;
    fs::create_dir_all(mount_point)?;
    if hierarchy.is_v2() {
        mount_new("cgroup2", mount_point, "")?;
        return cgroups::step_into_leaf(mount_point);
    }
    if controllers.starts_with("name=") {
        return mount_new("cgroup", mount_point, &format!("none,{controllers}"));
    }
    for alias in controllers
        .split(',')
        .map(|name| mount_point.with_file_name(name))
    {
        if !alias.exists() {
            symlink(mount_point, alias)?;
        }
    }
    mount_new("cgroup", mount_point, controllers)
}

/// Lets `path` be created without touching the host, by covering its parent with a tmpfs that
/// links to everything else in there. An overlay would be neater, but the kernel refuses an
/// ordinary user one over a folder with mounts in it, as `/etc` has in a container.
fn make_room_for(path: &Path) -> Result<()> {
    const ORIGINAL: &str = ".host";
    let parent = path.parent().context("it has no parent")?;
    let original = Source::open(parent)?;
    let entries = fs::read_dir(parent)?.collect::<Result<Vec<_>, _>>()?;
    // Mounted elsewhere first, or binding the original would bring the cover along.
    let cover = Path::new("/run/lab/cover");
    fs::create_dir_all(cover)?;
    mount_new("tmpfs", cover, "mode=755")?;
    original.bind(&cover.join(ORIGINAL))?;
    for entry in entries
        .iter()
        .filter(|entry| entry.path() != path && entry.file_name() != ORIGINAL)
    {
        // A link is copied, so that a relative one keeps its meaning.
        let target = fs::read_link(entry.path())
            .unwrap_or_else(|_| Path::new(ORIGINAL).join(entry.file_name()));
        symlink(target, cover.join(entry.file_name()))?;
    }
    mount(
        Some(cover),
        parent,
        None::<&str>,
        MsFlags::MS_MOVE,
        None::<&str>,
    )?;
    Ok(fs::remove_dir(cover)?)
}

fn mount_new(kind: &str, target: &Path, options: &str) -> Result<()> {
    let flags = match kind {
        "tmpfs" => MsFlags::empty(),
        _ => NO_PROGRAMS,
    };
    mount(Some(kind), target, Some(kind), flags, Some(options)).with_context(|| {
        format!(
            "cannot mount {kind} on {} (inside a container, the lab needs --privileged)",
            target.display()
        )
    })
}

/// A folder that stays within reach after its path is covered.
struct Source(File);

impl Source {
    fn open(path: &Path) -> Result<Self> {
        File::open(path)
            .map(Self)
            .with_context(|| format!("cannot open {}", path.display()))
    }

    fn bind(&self, target: &Path) -> Result<()> {
        let source = PathBuf::from(format!("/proc/self/fd/{}", self.0.as_raw_fd()));
        let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
        fs::create_dir_all(target)
            .and_then(|()| {
                Ok(mount(
                    Some(&source),
                    target,
                    None::<&str>,
                    flags,
                    None::<&str>,
                )?)
            })
            .with_context(|| format!("cannot mount {}", target.display()))
    }
}
