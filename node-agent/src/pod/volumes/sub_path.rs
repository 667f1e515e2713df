//! Mounts one file or folder of a volume.
//!
//! A container can fill its volume with links that lead to the board's own files, and change them
//! at any moment. So the path is opened once, by a call that refuses to leave the volume, and what
//! was opened is mounted at a place that no container can reach. The runtime is given that place.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::Path,
};

use nix::mount::{MsFlags, mount};
use rustix::{
    fs::{AtFlags, Mode, OFlags, ResolveFlags, chmodat, mkdirat, openat2},
    io::Errno,
};

pub fn pin(volume: &Path, inner: &str, point: &Path) -> io::Result<()> {
    let found = open(volume, inner)?;
    super::release(point).map_err(io::Error::other)?;
    fs::create_dir_all(point.parent().unwrap_or(point))?;
    if found.metadata()?.is_dir() {
        fs::create_dir(point)?;
    } else {
        File::create(point)?;
    }
    let source = format!("/proc/self/fd/{}", found.as_raw_fd());
    Ok(mount(
        Some(&*source),
        point,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )?)
}

/// Opens a path within a volume. The folders that it lacks are made, as open as the volume is.
fn open(volume: &Path, inner: &str) -> io::Result<File> {
    let root = File::open(volume)?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&root)?.st_mode);
    let beneath = |path: &str| {
        openat2(
            &root,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::BENEATH,
        )
    };
    let (mut path, mut found) = (String::from("."), beneath(".")?);
    for step in inner.split('/').filter(|step| !step.is_empty()) {
        path = format!("{path}/{step}");
        let is_new =
            beneath(&path).err() == Some(Errno::NOENT) && mkdirat(&found, step, mode).is_ok();
        found = beneath(&path).map_err(|errno| match errno {
            Errno::XDEV => io::Error::other("it leads out of the volume"),
            other => other.into(),
        })?;
        if is_new {
            chmodat(
                rustix::fs::CWD,
                format!("/proc/self/fd/{}", found.as_raw_fd()),
                mode,
                AtFlags::empty(),
            )?;
        }
    }
    Ok(found.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_only_within_the_volume_and_missing_folders_are_made() {
        let board = tempfile::tempdir().unwrap();
        let volume = board.path().join("volume");
        fs::create_dir_all(volume.join("real")).unwrap();
        for (link, target) in [
            ("inside", Path::new("real")),
            ("up", Path::new("..")),
            ("root", board.path()),
        ] {
            symlink(target, volume.join(link)).unwrap();
        }
        open(&volume, "inside/new/newer").unwrap();
        assert!(volume.join("real/new/newer").is_dir());
        for path in ["up", "root/made", "real/../../made"] {
            assert_eq!(
                open(&volume, path).unwrap_err().to_string(),
                "it leads out of the volume",
                "{path}"
            );
        }
        assert!(!board.path().join("made").exists());
    }
}
