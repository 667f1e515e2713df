//! What a board's daemons start with: which release, and which of the cluster's settings.
//!
//! ```text
//! DATA/releases/DIGEST/     a release's manifest and programs
//! DATA/releases/setup.json  the setup that has proved itself
//! RUN/trial.json            one that is being tried, for as long as its guard holds a lock on it
//! RUN/daemons/PROGRAM.json  each daemon's latest start
//! ```
//!
//! A trial is kept in memory. So after a power cut, or without its guard, a board starts as it did
//! before. One rename makes a setup last.

mod start;

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::start::Start;
use crate::{
    config::{BoardConfig, Paths},
    platform::DEFAULT_LOG_LEVEL,
    release::{Release, SOURCE_VERSION},
};

/// What a board runs, where that is not what its package and `board.toml` say.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Setup {
    /// The release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// The timing profile's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<String>,
    /// The log level's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_level: Option<String>,
}

impl Paths {
    /// The folder of releases.
    pub fn releases(&self) -> PathBuf {
        self.data.join("releases")
    }

    /// The folder of one release, if its name is well formed.
    pub fn release(&self, release: &Release) -> Option<PathBuf> {
        Some(self.releases().join(release.digest()?))
    }

    fn kept_setup(&self) -> PathBuf {
        self.releases().join("setup.json")
    }

    fn trial_setup(&self) -> PathBuf {
        self.run.join("trial.json")
    }
}

/// Keeps a setup on trial until it is dropped, or its process ends.
#[derive(Debug)]
pub struct Trial {
    _lock: File,
}

impl Setup {
    /// The setup that has proved itself. If its file is damaged, the package is still there to run.
    pub fn kept(paths: &Paths) -> Self {
        read_json(&paths.kept_setup()).unwrap_or_default()
    }

    /// The one with which a daemon should start now.
    pub fn wanted(paths: &Paths) -> Self {
        let path = paths.trial_setup();
        let trial = is_locked(&path).then(|| read_json(&path)).flatten();
        trial.unwrap_or_else(|| Self::kept(paths))
    }

    /// The same, but without a release that this process is no program of.
    pub fn running(paths: &Paths) -> Self {
        let mut setup = Self::wanted(paths);
        let own = std::env::current_exe().ok();
        setup.release.take_if(|release| {
            let folder = own.as_deref().and_then(Path::parent);
            folder.and_then(Path::file_name) != release.digest().map(AsRef::as_ref)
        });
        setup
    }

    /// Makes it the one with which daemons start, for now.
    pub fn try_out(&self, paths: &Paths) -> io::Result<Trial> {
        let file = write_json(&paths.trial_setup(), self)?;
        file.lock()?;
        Ok(Trial { _lock: file })
    }

    /// Makes it the one with which they start for good.
    pub fn keep(&self, paths: &Paths) -> io::Result<()> {
        write_json(&paths.kept_setup(), self)?;
        File::open(paths.releases())?.sync_all()
    }

    /// Puts its settings in place of the file's.
    pub fn apply(&self, config: &mut BoardConfig) {
        if let Some(Ok(profile)) = self.timing.as_deref().map(str::parse) {
            config.cluster.timing = profile;
        }
    }

    /// The release's name. A package's programs are taken to be of this source.
    pub fn release_or_package(&self) -> Release {
        self.release.clone().unwrap_or_else(|| Release {
            version: SOURCE_VERSION.into(),
            image: String::new(),
        })
    }

    /// The log level's name, or the default's.
    pub fn log_level(&self) -> &str {
        self.log_level.as_deref().unwrap_or(DEFAULT_LOG_LEVEL)
    }
}

/// Whether some process holds an exclusive lock on a file.
pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A file's contents, if it is there and whole.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Replaces a file in one step, and gives it, open.
pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trial_lasts_only_while_it_is_held() {
        let folder = tempfile::tempdir().unwrap();
        let paths = Paths {
            data: folder.path().join("data"),
            run: folder.path().join("run"),
            ..Paths::default()
        };
        let timed = |name: &str| Setup {
            timing: Some(name.into()),
            ..Setup::default()
        };
        assert_eq!(Setup::wanted(&paths), Setup::default());
        timed("slow").keep(&paths).unwrap();
        let trial = timed("upstream").try_out(&paths).unwrap();
        assert_eq!(Setup::wanted(&paths), timed("upstream"));
        drop(trial);
        assert_eq!(Setup::wanted(&paths), timed("slow"));
        fs::write(paths.kept_setup(), "{\"tim").unwrap();
        assert_eq!(Setup::wanted(&paths), Setup::default());
    }
}
