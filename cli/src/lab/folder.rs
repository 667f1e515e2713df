//! The folder that holds everything of one lab.
//!
//! `lab.toml` marks it as a lab and carries the format version of all that is in it. A running lab
//! holds a lock on the folder, which the kernel releases however the supervisor ends.

use std::{
    env, fmt,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use quorumpi_node_agent::remove_tree;
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use crate::{allow_missing, terminal::shell_word};

const FORMAT: u32 = 1;
const MARKER: &str = "lab.toml";

/// The things in a lab's folder, besides its marker.
#[derive(Clone, Copy)]
pub enum Entry {
    /// A folder for each board.
    Boards,
    /// The cluster's CA and the administrator's certificate.
    Pki,
    /// A kubeconfig for the host.
    Kubeconfig,
    /// A kubeconfig for programs on the LAN.
    LanKubeconfig,
    /// The loopback ports that were last used.
    Ports,
    /// The same for ingress.
    IngressPorts,
    /// The same for the dashboard.
    DashboardPort,
    /// The token that opens the dashboard's controls.
    DashboardToken,
    /// The lessons' files, and the progress in each.
    Lessons,
    /// The cgroups to remove, should the supervisor be killed.
    Cgroups,
    /// Where the supervisor mounts the memory that holds the pin files.
    Pins,
    /// The supervisor's socket.
    Socket,
    /// The image cache's socket.
    CacheSocket,
    /// The supervisor's log.
    Log,
    /// A QEMU lab's machines, image and package.
    Qemu,
    /// The key with which root logs in to a blank guest.
    SshKey,
    SshPublicKey,
}

impl Entry {
    const ALL: [Self; 17] = [
        Self::Boards,
        Self::Pki,
        Self::Kubeconfig,
        Self::LanKubeconfig,
        Self::Ports,
        Self::IngressPorts,
        Self::DashboardPort,
        Self::DashboardToken,
        Self::Lessons,
        Self::Cgroups,
        Self::Pins,
        Self::Socket,
        Self::CacheSocket,
        Self::Log,
        Self::Qemu,
        Self::SshKey,
        Self::SshPublicKey,
    ];

    /// Its file name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Boards => "boards",
            Self::Pki => "pki",
            Self::Kubeconfig => "kubeconfig",
            Self::LanKubeconfig => "kubeconfig-lan",
            Self::Ports => "ports.json",
            Self::IngressPorts => "ingress-ports.json",
            Self::DashboardPort => "dashboard-port.json",
            Self::DashboardToken => "dashboard-token",
            Self::Lessons => "lessons",
            Self::Cgroups => "cgroups.json",
            Self::Pins => "pins",
            Self::Socket => "control.sock",
            Self::CacheSocket => "image-cache.sock",
            Self::Log => "supervisor.log",
            Self::Qemu => "qemu",
            Self::SshKey => "ssh-key",
            Self::SshPublicKey => "ssh-key.pub",
        }
    }
}

/// The folder for what all of a user's labs share.
pub fn cache_folder() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.filter(|path| path.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.context("there is no home folder to keep images in; set XDG_CACHE_HOME")?;
    Ok(cache.join("quorumpi"))
}

#[derive(Deserialize, Serialize)]
struct Marker<P> {
    quorumpi_lab_format: u32,
    plan: P,
}

/// The path of a lab's folder, which need not exist.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl Folder {
    /// The lab at `path`.
    pub fn new(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path);
        Ok(Self(absolute.with_context(|| {
            format!("cannot use {path:?} as a lab's folder")
        })?))
    }

    /// The folder itself.
    pub fn root(&self) -> &Path {
        &self.0
    }

    /// Where one of its entries is.
    pub fn path(&self, entry: Entry) -> PathBuf {
        self.0.join(entry.name())
    }

    /// Where lessons keep their files.
    pub fn lessons(&self) -> PathBuf {
        self.path(Entry::Lessons)
    }

    /// The kubeconfig for programs on the host.
    pub fn kubeconfig(&self) -> PathBuf {
        self.path(Entry::Kubeconfig)
    }

    /// What a board sees as `/etc/quorumpi`.
    pub fn board_config(&self, board: &str) -> PathBuf {
        self.path(Entry::Boards).join(board).join("etc")
    }

    /// The token of a board that has yet to join.
    pub fn board_token(&self, board: &str) -> PathBuf {
        self.board_config(board).join("join-token")
    }

    /// What a board sees as `/var/lib/quorumpi`, or where a guest's card is.
    pub fn board_disk(&self, board: &str) -> PathBuf {
        self.path(Entry::Boards).join(board).join("disk")
    }

    /// What a board's daemons have logged.
    pub fn board_log(&self, board: &str) -> PathBuf {
        self.path(Entry::Boards).join(board).join("log")
    }

    /// A board's pin file, as the supervisor sees it.
    pub fn board_pins(&self, board: &str) -> PathBuf {
        self.path(Entry::Pins).join(board)
    }

    /// The name, in [`Entry::Pins`], of the socket that stands in for a board's button.
    pub fn button_name(board: &str) -> String {
        format!("{board}.button")
    }

    /// A `lab` command for this folder, to show to the user.
    pub fn command(&self, words: &str) -> String {
        format!("quorumpi lab --dir {} {words}", shell_word(self))
    }

    /// Whether the folder holds a lab. If not, it is missing or empty; anything else is an error.
    pub fn holds_lab(&self) -> Result<bool> {
        Ok(self.marker()?.is_some())
    }

    fn marker(&self) -> Result<Option<Marker<toml::Value>>> {
        let mut entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            listing => listing.with_context(|| self.cannot("read"))?,
        };
        if entries.next().is_none() {
            return Ok(None);
        }
        let text = match fs::read_to_string(self.0.join(MARKER)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.with_context(|| self.cannot("read"))?,
        };
        match toml::from_str(&text) {
            Ok(marker) => Ok(Some(marker)),
            Err(error) if text.contains("quorumpi_lab_format") => {
                bail!("{self}/{MARKER} is damaged, and needs correcting: {error}")
            }
            Err(_) => bail!(
                "{self} is not a lab: it has files, but no {MARKER} that quorumpi wrote; \
                 give --dir a lab's folder, or a new or empty one"
            ),
        }
    }

    /// The lab's plan.
    pub fn plan(&self) -> Result<Plan> {
        let Some(Marker {
            quorumpi_lab_format: format,
            plan,
        }) = self.marker()?
        else {
            bail!(
                "there is no lab in {self}; start one with `{}`",
                self.command("up")
            );
        };
        let start_over = self.command("down --wipe");
        ensure!(
            format == FORMAT,
            "the lab in {self} has format {format}, and this quorumpi reads format {FORMAT}; \
             use the version that made it, or delete it with `{start_over}`"
        );
        let plan = plan
            .try_into::<Plan>()
            .map_err(|error| error.message().to_owned());
        plan.and_then(Plan::within_limits).map_err(|problem| {
            anyhow!(
                "the plan in {self}/{MARKER} is wrong: {problem}; correct it, or delete the lab \
                 with `{start_over}`"
            )
        })
    }

    /// Records the plan, which makes the folder a lab.
    pub fn save_plan(&self, plan: Plan) -> Result<()> {
        let marker = Marker {
            quorumpi_lab_format: FORMAT,
            plan,
        };
        write_private(&self.0.join(MARKER), &toml::to_string(&marker)?)
    }

    /// Makes the folder if it is missing, closed to other users.
    pub fn create(&self) -> Result<()> {
        // KUBECONFIG is a list, which kubectl would split at a colon.
        ensure!(
            self.0.to_str().is_some_and(|path| !path.contains(':')),
            "KUBECONFIG cannot name a file in {self}; give --dir a path in UTF-8 with no colon"
        );
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0);
        created.with_context(|| self.cannot("create"))
    }

    /// Takes the lab's lock, unless it is held. It lasts while any copy of the file stays open.
    pub fn try_lock(&self) -> Result<Option<File>> {
        let folder = File::open(&self.0).with_context(|| self.cannot("open"))?;
        match folder.try_lock() {
            Ok(()) => Ok(Some(folder)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| self.cannot("lock")),
        }
    }

    /// Deletes what the lab put in the folder, and then the folder, unless it holds anything else.
    pub fn wipe(&self) -> Result<()> {
        ensure!(self.holds_lab()?, "there is no lab in {self}");
        // The marker goes last, so that an interrupted wipe can be repeated.
        for name in Entry::ALL.map(Entry::name).into_iter().chain([MARKER]) {
            let path = self.0.join(name);
            let removed = allow_missing(remove_tree(&path));
            removed.with_context(|| format!("cannot delete {}", path.display()))?;
        }
        use io::ErrorKind::{DirectoryNotEmpty, NotADirectory, ResourceBusy};
        match fs::remove_dir(&self.0) {
            // The user's own files, symbolic link or mount point are theirs to keep.
            Err(error)
                if matches!(
                    error.kind(),
                    DirectoryNotEmpty | NotADirectory | ResourceBusy
                ) =>
            {
                Ok(())
            }
            removed => removed.with_context(|| self.cannot("delete")),
        }
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the lab's folder {self} (--dir chooses another)")
    }
}

/// Replaces a file in one step with one that only its owner can read, making its folder if need be.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || {
        if let Some(parent) = path.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(parent)?;
        }
        let draft = path.with_added_extension("new");
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        options.open(&draft)?.write_all(text.as_bytes())?;
        fs::rename(draft, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn lab() -> (tempfile::TempDir, Folder) {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::new(&dir.path().join("lab")).unwrap();
        folder.save_plan(Plan::default()).unwrap();
        (dir, folder)
    }

    #[test]
    fn a_folder_that_is_not_a_lab_is_never_wiped() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("kubeconfig"), "precious").unwrap();
        fs::write(dir.path().join(MARKER), "subject = 'chemistry'").unwrap();
        let error = Folder::new(dir.path()).unwrap().wipe().unwrap_err();
        assert!(error.to_string().contains("is not a lab"), "{error}");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_wipe_spares_the_users_files_and_what_links_point_to() {
        let (dir, folder) = lab();
        let outside = dir.path().join("outside/file");
        write_private(&outside, "precious").unwrap();
        write_private(&folder.root().join("notes"), "precious").unwrap();
        let work = folder.board_disk("cp1").join("work");
        fs::create_dir_all(&work).unwrap();
        std::os::unix::fs::symlink(dir.path().join("outside"), work.join("link")).unwrap();
        fs::set_permissions(&work, fs::Permissions::from_mode(0o000)).unwrap();
        folder.wipe().unwrap();
        assert!(outside.exists() && folder.root().join("notes").exists());
        assert_eq!(fs::read_dir(folder.root()).unwrap().count(), 1);
    }

    #[test]
    fn a_lab_of_another_format_is_refused_but_can_be_wiped() {
        let (_dir, folder) = lab();
        assert_eq!(folder.plan().unwrap(), Plan::default());
        fs::write(
            folder.root().join(MARKER),
            "quorumpi_lab_format = 2\nplan = 'new'",
        )
        .unwrap();
        let error = folder.plan().unwrap_err();
        assert!(error.to_string().contains("has format 2"), "{error}");
        folder.wipe().unwrap();
        assert!(!folder.root().exists());
    }

    #[test]
    fn a_mistake_in_an_edited_marker_is_named() {
        let (_dir, folder) = lab();
        let marker = folder.root().join(MARKER);
        let text = fs::read_to_string(&marker).unwrap();
        for (right, wrong, complaint) in [
            ("\"fast\"", "fast", "line 6"),
            ("fast", "FAST", "expected one of `fast`"),
            ("workers", "worker", "missing field `workers`"),
            ("workers = 2", "workers = 99", "up to 20 workers"),
        ] {
            fs::write(&marker, text.replace(right, wrong)).unwrap();
            let error = folder.plan().unwrap_err();
            assert!(error.to_string().contains(complaint), "{error}");
        }
    }

    #[test]
    fn a_folder_that_kubeconfig_cannot_name_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::new(&dir.path().join("lesson 10:30")).unwrap();
        let error = folder.create().unwrap_err();
        assert!(error.to_string().contains("no colon"), "{error}");
        assert!(!folder.root().exists());
    }

    #[test]
    fn the_lock_has_one_holder() {
        let (_dir, folder) = lab();
        let held = folder.try_lock().unwrap();
        assert!(held.is_some() && folder.try_lock().unwrap().is_none());
    }
}
