//! The cache's files, which all of a user's labs share.
//!
//! A blob is downloaded once, however many boards want it. Each of them reads the file as it grows,
//! so none waits in silence. It gets its name only once its digest has been checked and it is synced.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt},
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use axum::body::Body;
use futures::{TryStreamExt, stream};
use quorumpi_api::image::{Digest, MAX_BLOB_BYTES};
use quorumpi_node_agent::registry::{Refusal, Repository};
use tempfile::NamedTempFile;
use tokio::sync::{Mutex, watch};

use crate::allow_missing;

/// Above this, the files that were used longest ago are removed.
const MAX_BYTES: u64 = 10 << 30;
/// A draft that has not grown for this long was left by a lab that has stopped.
const DRAFT_LIFE: Duration = Duration::from_secs(3600);
const DRAFT_PREFIX: &str = "draft-";
const CHUNK_BYTES: u64 = 256 << 10;

/// How much of a blob's file can be read, and whether that is all of it.
type Progress = Result<(u64, bool), Refusal>;
/// A blob's file, whole or growing.
type Growing = (Arc<File>, watch::Receiver<Progress>);

pub struct Shelf {
    folder: PathBuf,
    downloads: Mutex<HashMap<Digest, Growing>>,
}

impl Shelf {
    /// The folder is made when it is first needed.
    pub fn new(folder: PathBuf) -> Self {
        let downloads = Mutex::default();
        Self { folder, downloads }
    }

    /// The manifest that was last remembered under `key`.
    pub fn recall(&self, key: &Digest) -> Option<Vec<u8>> {
        io::read_to_string(self.open(&format!("name-{}", key.hex()))?)
            .ok()
            .map(Vec::from)
    }

    pub fn remember(&self, key: &Digest, manifest: &[u8]) {
        let write = || {
            let mut draft = self.draft()?;
            draft.write_all(manifest)?;
            keep(draft, self.folder.join(format!("name-{}", key.hex())))
        };
        if let Err(error) = write() {
            tracing::warn!(
                "cannot keep a manifest in {}: {error}",
                self.folder.display()
            );
        }
    }

    /// A blob's bytes. If it is not here, they come from the repository that `source` gives.
    pub async fn blob(
        self: &Arc<Self>,
        digest: Digest,
        source: impl Future<Output = Result<Repository, Refusal>> + Send + 'static,
    ) -> Result<Body, Refusal> {
        let (file, mut progress) = self
            .find_or_fetch(digest, source)
            .await
            .map_err(|error| self.blame(error.into()))?;
        // A refusal can still be an answer of its own, until the first byte has been sent.
        let begun = progress.wait_for(|it| !matches!(it, Ok((0, false)))).await;
        begun.map_err(|error| self.blame(error.into()))?.clone()?;
        let chunks = stream::try_unfold(
            (file, progress, 0),
            |(file, mut progress, sent)| async move {
                let more =
                    progress.wait_for(|it| !matches!(it, Ok((size, false)) if *size == sent));
                let (size, _) = more.await?.clone()?;
                let mut chunk = vec![0; usize::try_from((size - sent).min(CHUNK_BYTES))?];
                file.read_exact_at(&mut chunk, sent)?;
                let sent = sent + chunk.len() as u64;
                anyhow::Ok((!chunk.is_empty()).then_some((chunk, (file, progress, sent))))
            },
        );
        Ok(Body::from_stream(chunks))
    }

    async fn find_or_fetch(
        self: &Arc<Self>,
        digest: Digest,
        source: impl Future<Output = Result<Repository, Refusal>> + Send + 'static,
    ) -> io::Result<Growing> {
        let mut downloads = self.downloads.lock().await;
        if let Some(file) = self.open(digest.hex()) {
            let (_, progress) = watch::channel(Ok((file.metadata()?.len(), true)));
            return Ok((Arc::new(file), progress));
        } else if let Some(growing) = downloads.get(&digest) {
            return Ok(growing.clone());
        }
        let (draft, (tell, progress)) = (self.draft()?, watch::channel(Ok((0, false))));
        let growing = (Arc::new(draft.reopen()?), progress);
        downloads.insert(digest.clone(), growing.clone());
        let shelf = self.clone();
        tokio::spawn(async move {
            let outcome = shelf.download(&digest, source, draft, &tell).await;
            shelf.downloads.lock().await.remove(&digest);
            let outcome = outcome
                .map(|size| (size, true))
                .map_err(|error| shelf.blame(error));
            tell.send_modify(|progress| *progress = outcome);
        });
        Ok(growing)
    }

    async fn download(
        &self,
        digest: &Digest,
        source: impl Future<Output = Result<Repository, Refusal>>,
        mut draft: NamedTempFile,
        tell: &watch::Sender<Progress>,
    ) -> Result<u64> {
        let (mut chunks, mut size) = (pin!(source.await?.blob(digest).await?), 0);
        while let Some(chunk) = chunks.try_next().await? {
            size += chunk.len() as u64;
            ensure!(
                size <= MAX_BLOB_BYTES,
                "{digest} is larger than {} GiB",
                MAX_BLOB_BYTES >> 30
            );
            draft.write_all(&chunk)?;
            tell.send_modify(|progress| *progress = Ok((size, false)));
        }
        let path = self.folder.join(digest.hex());
        tokio::task::spawn_blocking(move || keep(draft, path)).await??;
        if let Err(error) = self.trim(MAX_BYTES) {
            tracing::warn!("cannot trim {}: {error}", self.folder.display());
        }
        Ok(size)
    }

    /// Opens a file, which counts as a use of it.
    fn open(&self, name: &str) -> Option<File> {
        let file = File::open(self.folder.join(name)).ok()?;
        if let Err(error) = file.set_modified(SystemTime::now()) {
            tracing::debug!("cannot mark {name} as used: {error}");
        }
        Some(file)
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        // Private images are kept here too.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)?;
        NamedTempFile::with_prefix_in(DRAFT_PREFIX, &self.folder)
    }

    fn trim(&self, limit: u64) -> io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            // Another lab may have just renamed or removed it.
            if let Ok(file) = entry.metadata() {
                files.push((file.modified()?, file.len(), entry.file_name()));
            }
        }
        files.sort();
        let mut total = 0;
        for (used, size, name) in files.into_iter().rev() {
            let is_draft = name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes());
            total += if is_draft { 0 } else { size };
            let is_stale = used.elapsed().is_ok_and(|age| age > DRAFT_LIFE);
            if if is_draft { is_stale } else { total > limit } {
                allow_missing(fs::remove_file(self.folder.join(name)))?;
            }
        }
        Ok(())
    }

    fn blame(&self, error: anyhow::Error) -> Refusal {
        error.downcast().unwrap_or_else(|error| {
            Refusal::Failed(format!(
                "the cache in {} failed: {error}",
                self.folder.display()
            ))
        })
    }
}

fn keep(draft: NamedTempFile, path: PathBuf) -> io::Result<()> {
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_used_longest_ago_goes_first_and_so_do_abandoned_drafts() {
        let folder = tempfile::tempdir().unwrap();
        let shelf = Shelf::new(folder.path().into());
        for (name, hours) in [
            ("used", 4),
            ("old", 3),
            ("new", 2),
            ("draft-left", 2),
            ("draft-live", 0),
        ] {
            let mut file = File::create(folder.path().join(name)).unwrap();
            file.write_all(b"12345").unwrap();
            file.set_modified(SystemTime::now() - DRAFT_LIFE * hours)
                .unwrap();
        }
        shelf.open("used").unwrap();
        shelf.trim(10).unwrap();
        let mut left = Vec::from_iter(
            fs::read_dir(folder.path())
                .unwrap()
                .map(|it| it.unwrap().file_name()),
        );
        left.sort();
        assert_eq!(left, ["draft-live", "new", "used"]);
    }
}
