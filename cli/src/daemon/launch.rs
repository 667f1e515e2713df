//! Turns a program from the board's package into the same program of the release that the board should run.
//!
//! The package's files are never touched. So an upgrade changes one small file, and the package is
//! always there to fall back on.

use std::{env, fs, os::unix::process::CommandExt, path::Path, process::Command};

use quorumpi_api::{config::Paths, setup::Setup};
use serde::Deserialize;

/// The board's paths. The rest of its file may have keys that only a later release knows.
pub(crate) fn paths(config: &Path) -> Option<Paths> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default)]
        paths: Paths,
    }
    let is_file = fs::metadata(config).is_ok_and(|it| it.is_file() && it.len() < 1 << 20);
    let text = fs::read_to_string(Some(config).filter(|_| is_file)?).ok()?;
    toml::from_str(&text).ok().map(|file: File| file.paths)
}

/// Returns only if this process should go on as it is.
pub(crate) fn become_release(paths: &Paths, setup: &Setup, program: &str) {
    let Some(folder) = setup.release.as_ref().and_then(|it| paths.release(it)) else {
        return;
    };
    let own = env::current_exe().unwrap_or_default();
    let releases = fs::canonicalize(paths.releases());
    if releases.is_ok_and(|releases| own.starts_with(releases)) {
        return;
    }
    let path = folder.join(program);
    let error = Command::new(&path).args(env::args_os().skip(1)).exec();
    eprintln!(
        "warning: cannot run {}: {error}; running the package's program",
        path.display()
    );
}
