//! A pod's volumes: folders on the board that are mounted into its containers.
//!
//! | volume | where it is |
//! |---|---|
//! | `emptyDir` | On the disk, until the pod goes. With `medium: Memory`, in a tmpfs of its own |
//! | `hostPath` | Wherever it says |
//! | `persistentVolumeClaim` | Wherever its volume's `hostPath` or `local` says |
//! | `configMap`, `secret`, `downwardAPI`, `projected` | In a tmpfs of its own, so that no Secret reaches the card |
//!
//! Left out: every other sort, which is not mounted, and a limit on an `emptyDir` on the disk.

mod contents;
mod sub_path;
mod writer;

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::{
    Container, HostPathVolumeSource, PersistentVolumeClaimVolumeSource, Pod, Volume,
};
use nix::mount::{MsFlags, mount};
use quorumpi_api::{quantity::Amount, volume};

use super::{downward::Facts, supplies::Supplies};
use crate::{
    failure::{Failure, Purpose, if_present},
    layout::{PodFiles, is_plain_name, names_in},
    runtime::{Bind, unmount},
};

/// A file takes at least a page, and an update holds two copies for a moment.
const PROJECTION_BYTES: i64 = 32 << 20;

enum Sort<'a> {
    Disk,
    /// With its size, unless that is left to the kernel.
    Memory(Option<i64>),
    Host(&'a HostPathVolumeSource),
    Claim(&'a PersistentVolumeClaimVolumeSource),
    Projection,
}

fn sort(volume: &Volume) -> Option<Sort<'_>> {
    let is_projection = volume.config_map.is_some()
        || volume.secret.is_some()
        || volume.downward_api.is_some()
        || volume.projected.is_some();
    Some(match (&volume.empty_dir, &volume.host_path) {
        _ if !is_plain_name(&volume.name) => return None,
        _ if is_projection => Sort::Projection,
        (Some(empty), _) if empty.medium.as_deref() == Some("Memory") => {
            let size = empty
                .size_limit
                .as_ref()
                .and_then(|size| Amount::try_from(size).ok());
            Sort::Memory(size.map(|size| size.value()).filter(|bytes| *bytes > 0))
        }
        (Some(_), _) => Sort::Disk,
        (None, Some(host)) => Sort::Host(host),
        (None, None) => Sort::Claim(volume.persistent_volume_claim.as_ref()?),
    })
}

/// A volume's path on the board, and what a `hostPath` must be.
fn place(
    volume: &Volume,
    sort: &Sort,
    files: &PodFiles,
    supplies: &Supplies,
) -> io::Result<(PathBuf, String)> {
    let host = match sort {
        Sort::Disk => return Ok((files.volumes().join(&volume.name), String::new())),
        Sort::Memory(_) | Sort::Projection => {
            return Ok((files.mounts().join(&volume.name), String::new()));
        }
        Sort::Host(host) => HostPathVolumeSource::clone(host),
        Sort::Claim(claim) => {
            let lacks = |what| io::Error::other(format!("the claim {:?} {what}", claim.claim_name));
            let bound = supplies
                .claims
                .get(&claim.claim_name)
                .ok_or_else(|| lacks("is not bound"))?;
            let local = bound.local.as_ref().map(|local| HostPathVolumeSource {
                path: local.path.clone(),
                type_: Some("Directory".into()),
            });
            local
                .or(bound.host_path.clone())
                .ok_or_else(|| lacks("has a volume that is neither hostPath nor local"))?
        }
    };
    Ok((
        Path::new("/").join(host.path),
        host.type_.unwrap_or_default(),
    ))
}

/// The volumes that some container mounts.
fn used(pod: &Pod) -> impl Iterator<Item = (&Volume, Sort<'_>)> {
    let is_used = |volume: &&Volume| {
        super::specs(pod)
            .flat_map(|c| &c.volume_mounts)
            .flatten()
            .any(|it| it.name == volume.name)
    };
    let all = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
    all.filter(is_used)
        .filter_map(|volume| Some((volume, sort(volume)?)))
}

/// Makes each volume, or brings it up to date. One that fails does not hold up the others.
pub fn set_up(
    pod: &Pod,
    files: &PodFiles,
    supplies: &Supplies,
    facts: Facts,
) -> Result<(), String> {
    let group = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.security_context.as_ref()?.fs_group?.try_into().ok());
    let mut outcome = Ok(());
    for (volume, sort) in used(pod) {
        let made = place(volume, &sort, files, supplies).and_then(|(folder, wanted)| match sort {
            Sort::Claim(_) if folder.parent() == Some(Path::new(volume::FOLDER)) => {
                make_lasting_folder(&folder, group)
            }
            Sort::Host(_) | Sort::Claim(_) => check_host_path(&folder, &wanted),
            Sort::Disk => make_folder(&folder, None, group),
            Sort::Memory(size) => make_folder(&folder, Some(size), group),
            Sort::Projection => contents::of(volume, pod, supplies, facts)
                .map_err(io::Error::other)
                .and_then(|contents| {
                    make_folder(&folder, Some(Some(PROJECTION_BYTES)), group)?;
                    writer::write(&folder, &contents, group)
                }),
        });
        outcome = outcome.and(made.map_err(|why| {
            format!(
                "MountVolume.SetUp failed for volume {:?} : {why}",
                volume.name
            )
        }));
    }
    outcome
}

/// Makes a folder that any user may write to, with a tmpfs of some size on it if `memory` is given.
/// One that is there already is the pod's own by now, and is left as it is.
fn make_folder(folder: &Path, memory: Option<Option<i64>>, group: Option<u32>) -> io::Result<()> {
    let is_new = !folder.exists();
    fs::create_dir_all(folder)?;
    match memory {
        Some(size) if folder.metadata()?.dev() == folder.join("..").metadata()?.dev() => {
            let options = size.map(|bytes| format!("size={bytes}"));
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
            mount(
                Some("tmpfs"),
                folder,
                Some("tmpfs"),
                flags,
                options.as_deref(),
            )?;
        }
        _ if !is_new => return Ok(()),
        _ => {}
    }
    // With the set-group bit, what is made inside belongs to the group too.
    fs::set_permissions(
        folder,
        Permissions::from_mode(group.map_or(0o777, |_| 0o2777)),
    )?;
    give_to(folder, group)
}

/// Gives a file to the pod's `fsGroup`, if it has one.
fn give_to(path: &Path, group: Option<u32>) -> io::Result<()> {
    chown(path, None, group).map_err(|error| match (group, error.kind()) {
        (Some(group), io::ErrorKind::InvalidInput) => io::Error::other(format!(
            "fsGroup {group} does not exist on this node, whose agent runs in a user namespace that \
             does not map it; remove fsGroup, or run the node as the real root"
        )),
        _ => error,
    })
}

/// Makes a local-path volume's folder. What a pod syncs inside it is safe only once its name is.
fn make_lasting_folder(folder: &Path, group: Option<u32>) -> io::Result<()> {
    if folder.exists() {
        return Ok(());
    }
    // Any user may write inside, so only root may get there from the board.
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(volume::FOLDER)?;
    make_folder(folder, None, group)?;
    folder
        .ancestors()
        .take(3)
        .try_for_each(|folder| File::open(folder)?.sync_all())
}

fn check_host_path(path: &Path, wanted: &str) -> io::Result<()> {
    if !path.exists() {
        match wanted {
            "" | "DirectoryOrCreate" => fs::create_dir_all(path)
                .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))?,
            "FileOrCreate" => File::create(path)?.set_permissions(Permissions::from_mode(0o644))?,
            _ => {}
        }
    }
    let found = path.metadata().map(|found| found.file_type());
    let (fits, word): (fn(&fs::FileType) -> bool, _) = match wanted {
        "Directory" | "DirectoryOrCreate" => (fs::FileType::is_dir, "directory"),
        "File" | "FileOrCreate" => (fs::FileType::is_file, "file"),
        "Socket" => (FileTypeExt::is_socket, "socket file"),
        "CharDevice" => (FileTypeExt::is_char_device, "character device"),
        "BlockDevice" => (FileTypeExt::is_block_device, "block device"),
        _ => return found.map(drop),
    };
    match found.is_ok_and(|found| fits(&found)) {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "hostPath type check failed: {} is not a {word}",
            path.display()
        ))),
    }
}

/// What to mount into one container, outer folders first.
pub fn binds(
    pod: &Pod,
    container: &Container,
    files: &PodFiles,
    supplies: &Supplies,
) -> Result<Vec<Bind>, Failure> {
    let (volumes, mut binds) = (Vec::from_iter(used(pod)), Vec::new());
    for (number, wish) in container.volume_mounts.iter().flatten().enumerate() {
        let Some((volume, sort)) = volumes.iter().find(|(volume, _)| volume.name == wish.name)
        else {
            continue;
        };
        let (mut source, _) = place(volume, sort, files, supplies)
            .to(format_args!("mount the volume {}", wish.name))?;
        if let Some(inner) = &wish.sub_path {
            let pin = files.mounts().join(format!("{}.{number}", container.name));
            sub_path::pin(&source, inner, &pin).to(format_args!(
                "mount the subPath {inner:?} of the volume {}",
                wish.name
            ))?;
            source = pin;
        }
        let read_only = match sort {
            Sort::Projection => true,
            Sort::Claim(claim) if claim.read_only == Some(true) => true,
            _ => wish.read_only == Some(true),
        };
        binds.push(Bind {
            source,
            target: Path::new("/").join(&wish.mount_path),
            read_only,
        });
    }
    binds.sort_by_key(|bind| bind.target.components().count());
    Ok(binds)
}

/// Unmounts all that a pod has mounted. Until this succeeds its folders must not be removed, since
/// one may lead into the board's own files.
pub fn tear_down(files: &PodFiles) -> Result<(), Failure> {
    names_in(&files.mounts())?
        .iter()
        .try_for_each(|name| release(&files.mounts().join(name)))
}

/// The kernel refuses to remove a mount point, so this fails rather than leave one.
fn release(point: &Path) -> Result<(), Failure> {
    unmount(point)?;
    let removal = if point.is_dir() {
        fs::remove_dir(point)
    } else {
        fs::remove_file(point)
    };
    if_present(removal)
        .map(drop)
        .to(format_args!("remove {}", point.display()))
}
