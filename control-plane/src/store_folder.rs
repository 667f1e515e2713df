//! The store's folder: preparing it, and keeping another cluster's out.
//!
//! Members refuse a peer with another history, but only after it has opened its files, and a lone
//! member has no peer. So the folder also holds an empty file that is named for the cluster's CA.

use std::{fs, io, path::PathBuf};

use quorumpi_api::{config::BoardConfig, pki};
use quorumpi_apiserver::Archive;
use quorumpi_store::{OpenError, Start};

use crate::Error;

const LABEL_PREFIX: &str = "ca-";
/// How many digits of the CA's hash are in the label.
const LABEL_DIGITS: usize = 16;

pub(crate) fn path(config: &BoardConfig) -> PathBuf {
    config.paths.data.join("store")
}

/// Says how this board's store is to start, before the daemon first runs. A board that already
/// holds a store is left as it is.
pub fn prepare_store(config: &BoardConfig, start: Start) -> io::Result<()> {
    let prepared = quorumpi_store::prepare(&path(config), &config.name, start);
    prepared.map_err(|cause| unprepared(config, &cause))
}

/// Has this board's blank store found a new cluster on a backup's state, when the daemon first
/// runs. See [`Archive::plant`] for `boards`.
pub fn restore_store(
    config: &BoardConfig,
    archive: Archive,
    boards: Option<&[String]>,
) -> io::Result<()> {
    let planted = archive.plant(&path(config), config, boards);
    planted.map_err(|cause| unprepared(config, &cause))
}

/// Whether [`restore_store`] has been done, and the daemon has not run since.
pub fn is_restoring(config: &BoardConfig) -> io::Result<bool> {
    quorumpi_store::Backup::is_planted(&path(config))
}

fn unprepared(config: &BoardConfig, cause: &io::Error) -> io::Error {
    let dir = path(config);
    let message = format!("cannot prepare the store in {}: {cause}", dir.display());
    io::Error::new(cause.kind(), message)
}

/// Opens the store, unless its folder is labelled as another cluster's.
pub(crate) async fn open<T>(
    config: &BoardConfig,
    store: impl Future<Output = Result<T, OpenError>>,
) -> Result<T, Error> {
    let (dir, hash) = (path(config), pki::sha256(&config.pki().ca()?));
    let own = format!("{LABEL_PREFIX}{hash:.LABEL_DIGITS$}");
    // A folder that cannot be read is for the store to explain.
    let names = fs::read_dir(&dir).into_iter().flatten().flatten();
    let names = names.filter_map(|entry| entry.file_name().into_string().ok());
    let labels = Vec::from_iter(names.filter(|name| name.starts_with(LABEL_PREFIX)));
    if let Some(other) = labels.iter().find(|label| **label != own) {
        let cause = io::Error::other(format!(
            "it is another cluster's: it is labelled {other}, and this board's CA gives {own}; put \
             this board's own back, or empty the folder to copy everything from the other members"
        ));
        return Err(OpenError::Disk { dir, cause }.into());
    }
    let store = store.await?;
    if labels.is_empty()
        && let Err(error) = fs::write(dir.join(own), [])
    {
        tracing::warn!(%error, "cannot label the store's folder");
    }
    Ok(store)
}
