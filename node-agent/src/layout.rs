//! Where the agent keeps its files.
//!
//! ```text
//! DATA/agent/                     outlives a power cut
//!   format                        the version of this layout
//!   images/                       see `image`
//!   pods/UID/CONTAINER/
//!     ATTEMPT.log                 what the latest two runs printed
//!     changes/                    what the running container has written to its root
//!   pods/UID/.volumes/NAME/       an `emptyDir`
//! RUN/agent/                      in memory: a power cut erases it, along with all it describes
//!   services.json, sites.json     Services, and Ingresses with their keys, as last seen
//!   runc/                         runc's own state (`runc --root RUN/agent/runc list`)
//!   pods/UID/
//!     record.json                 the pod's state machine
//!     supplies.json               its ConfigMaps, Secrets, claims and tokens, as last seen
//!     mounts/                     its volumes in memory, and each `subPath`
//!     net                         its network namespace
//!     last-words/CONTAINER        its termination message
//!     hosts, hostname, resolv.conf  mounted into each container's /etc
//!     containers/CONTAINER/       the OCI bundle, process ids and exit code; `changes/` too, if
//!                                 the disk cannot hold that
//! ```

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use quorumpi_api::config::Paths;

use crate::{
    Error,
    failure::{Failure, Purpose, if_present},
    tree::remove_tree,
};

/// The version of the layout on disk.
const FORMAT: &str = "1";

/// The agent's two folders.
#[derive(Clone, Debug)]
pub struct Layout {
    data: PathBuf,
    run: PathBuf,
}

impl Layout {
    /// Creates the folders, or checks that this release understands them.
    pub fn new(paths: &Paths) -> Result<Self, Error> {
        let create = |parent: &Path| {
            let folder = parent.join("agent");
            fs::create_dir_all(parent)
                .and_then(|()| {
                    DirBuilder::new()
                        .recursive(true)
                        .mode(0o700)
                        .create(&folder)
                })
                .and_then(|()| fs::create_dir_all(folder.join("pods")))
                .and_then(|()| folder.canonicalize())
                .to(format_args!("create {}", folder.display()))
        };
        let (data, run) = (create(&paths.data)?, create(&paths.run)?);
        let file = data.join("format");
        match if_present(fs::read_to_string(&file)).to(format_args!("read {}", file.display()))? {
            Some(found) if found.trim() == FORMAT => {}
            Some(found) => return Err(Error::UnknownFormat { path: data, found }),
            None => write_durably(&file, FORMAT.as_bytes())?,
        }
        Ok(Self { data, run })
    }

    /// Keeps other agents out until the file is dropped.
    pub fn lock(&self) -> Result<File, Error> {
        let path = self.run.join("lock");
        let file = File::create(&path).to(format_args!("create {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => Err(Error::AlreadyRunning(self.run.clone())),
            Err(error) => Err(Failure::new(format_args!("lock {}", path.display()), error).into()),
        }
    }

    /// Does `work` unless an agent has completed it since the power came on.
    pub fn once_per_boot(&self, work: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
        let mark = self.run.join("booted");
        if mark.exists() {
            return Ok(());
        }
        work()?;
        write_atomically(&mark, b"")
    }

    /// The folder that outlives a power cut.
    pub fn data(&self) -> &Path {
        &self.data
    }

    /// The image store.
    pub fn images(&self) -> PathBuf {
        self.data.join("images")
    }

    /// runc's state.
    pub fn runc(&self) -> PathBuf {
        self.run.join("runc")
    }

    /// What was last known of the Services.
    pub fn services(&self) -> PathBuf {
        self.run.join("services.json")
    }

    /// What was last known of the Ingresses and Routes.
    pub fn sites(&self) -> PathBuf {
        self.run.join("sites.json")
    }

    /// One pod's files.
    pub fn pod(&self, uid: &str) -> PodFiles {
        PodFiles {
            data: self.data.join("pods").join(uid),
            run: self.run.join("pods").join(uid),
        }
    }

    /// The pods that have been here since the power came on.
    pub fn pods_in_memory(&self) -> Result<Vec<String>, Failure> {
        names_in(&self.run.join("pods"))
    }

    /// The pods that have files on the disk.
    pub fn pods_on_disk(&self) -> Result<Vec<String>, Failure> {
        names_in(&self.data.join("pods"))
    }
}

/// One pod's two folders.
#[derive(Clone, Debug)]
pub struct PodFiles {
    /// On the disk.
    pub data: PathBuf,
    /// In memory.
    pub run: PathBuf,
}

impl PodFiles {
    /// The saved state machine.
    pub fn record(&self) -> PathBuf {
        self.run.join("record.json")
    }

    /// The saved supplies.
    pub fn supplies(&self) -> PathBuf {
        self.run.join("supplies.json")
    }

    /// The folder of the volumes on the disk. No container can have this name.
    pub fn volumes(&self) -> PathBuf {
        self.data.join(".volumes")
    }

    /// The folder of the mount points for volumes.
    pub fn mounts(&self) -> PathBuf {
        self.run.join("mounts")
    }

    /// Where the network namespace is mounted.
    pub fn network(&self) -> PathBuf {
        self.run.join("net")
    }

    /// The folder that holds each container's bundle.
    pub fn bundles(&self) -> PathBuf {
        self.run.join("containers")
    }

    /// What one run of a container printed.
    pub fn log(&self, container: &str, attempt: u32) -> PathBuf {
        self.data.join(container).join(log_name(attempt))
    }
}

/// The name of one run's log, within its container's folder.
pub fn log_name(attempt: u32) -> String {
    format!("{attempt}.log")
}

/// Whether a uid or container name from the API can be a file's name and part of a runc id.
pub fn is_plain_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

/// The names in a folder, or none if it does not exist.
pub fn names_in(folder: &Path) -> Result<Vec<String>, Failure> {
    let list = || -> io::Result<_> {
        let entries = if_present(fs::read_dir(folder))?.into_iter().flatten();
        entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    };
    list().to(format_args!("list {}", folder.display()))
}

/// Removes a file or a whole folder, if it exists.
pub fn remove(path: &Path) -> Result<(), Failure> {
    if_present(remove_tree(path))
        .map(drop)
        .to(format_args!("remove {}", path.display()))
}

/// Replaces a file so that a killed agent leaves either the old contents or the new.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<(), Failure> {
    replace(path, contents, |_| Ok(()))
}

/// Replaces a file so that a power cut leaves either the old contents or the new.
pub fn write_durably(path: &Path, contents: &[u8]) -> Result<(), Failure> {
    replace(path, contents, File::sync_all)
}

fn replace(path: &Path, contents: &[u8], sync: fn(&File) -> io::Result<()>) -> Result<(), Failure> {
    let (draft, folder) = (path.with_extension("draft"), path.parent().unwrap_or(path));
    let write = || {
        fs::create_dir_all(folder)?;
        let mut file = File::create(&draft)?;
        // Whatever the agent's umask, every user in a container must be able to read its `hosts`.
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(contents)?;
        sync(&file)?;
        fs::rename(&draft, path)?;
        sync(&File::open(folder)?)
    };
    write().to(format_args!("write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(root: &Path) -> Paths {
        Paths {
            data: root.join("data"),
            run: root.join("run"),
            pki: root.join("pki"),
        }
    }

    #[test]
    fn a_later_format_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::new(&paths(root.path())).unwrap();
        fs::write(layout.data().join("format"), "2").unwrap();
        assert!(matches!(
            Layout::new(&paths(root.path())),
            Err(Error::UnknownFormat { .. })
        ));
    }

    #[test]
    fn a_second_agent_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::new(&paths(root.path())).unwrap();
        let _first = layout.lock().unwrap();
        assert!(matches!(layout.lock(), Err(Error::AlreadyRunning(_))));
    }

    #[test]
    fn a_name_cannot_leave_its_folder() {
        assert!(is_plain_name("4f1c2a9e-77aa-4b0e-9d55-0123456789ab"));
        for name in ["", "..", "a/b", "a,b", &"a".repeat(64)] {
            assert!(!is_plain_name(name), "{name}");
        }
    }
}
