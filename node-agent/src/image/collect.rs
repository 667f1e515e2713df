//! Removes unused images when the disk fills.
//!
//! Above the high mark, images go one by one, the least recently used first, until the disk is down
//! to the low mark. An image stays if a container of a pod on this node was made from it, or if a
//! pull or a start holds it. Built-in and imported images stay too: no registry would have them.

use std::{collections::BTreeSet, convert::Infallible, fs, sync::Arc, time::Duration};

use quorumpi_api::config::ImagesConfig;
use tokio::time::sleep;

use super::{
    Images,
    store::{BLOBS, LAYERS},
};
use crate::{
    Agent,
    failure::{Failure, Purpose, blocking},
    layout::names_in,
    node::{Space, disk_bytes},
    runtime::images_in_use,
};

/// How often the disk is measured. The kernel does not announce that it fills.
const MEASURE_EVERY: Duration = Duration::from_secs(10);

pub async fn run(agent: &Arc<Agent>) -> Infallible {
    let mut complaint = None;
    loop {
        let failure = attempt(agent, 0).await.err();
        if let Some(failure) = failure.as_ref().filter(|_| failure != complaint) {
            tracing::warn!("{failure}");
        }
        complaint = failure;
        sleep(MEASURE_EVERY).await;
    }
}

/// Collects images as if the disk held `incoming` more bytes.
pub async fn make_room(agent: &Arc<Agent>, incoming: u64) {
    if let Err(failure) = attempt(agent, incoming).await {
        tracing::warn!("{failure}");
    }
}

async fn attempt(agent: &Arc<Agent>, incoming: u64) -> Result<(), Failure> {
    let agent = agent.clone();
    blocking(move || {
        let (store, marks) = (&agent.images, &agent.sources.config);
        let fullness = || disk_bytes(&store.root).map(|disk| percent(&disk, incoming));
        collect(store, marks, fullness, || images_in_use(&agent.layout))
    })
    .await
}

/// How full a disk would be, as `df` counts.
fn percent(disk: &Space, incoming: u64) -> u64 {
    let used = (disk.used + incoming) * 100;
    used.div_ceil((disk.used + disk.free).max(1)).min(100)
}

pub fn collect(
    store: &Images,
    marks: &ImagesConfig,
    fullness: impl Fn() -> Result<u64, Failure>,
    in_use: impl Fn() -> Result<BTreeSet<String>, Failure>,
) -> Result<(), Failure> {
    let _alone = store.collecting.lock();
    if fullness()? <= marks.collect_above_percent.into() {
        return Ok(());
    }
    // If the index was damaged, or an agent died before it wrote it, any layer may be that image's.
    let is_known = |id: &String| {
        store
            .index
            .lock()
            .entries
            .iter()
            .any(|entry| entry.id == *id)
    };
    if let Some(id) = in_use()?.iter().find(|id| !is_known(id)) {
        let why = format!("a container runs on {id}, which the index lacks; delete its pod");
        return Err(Failure::new("remove unused images", why));
    }
    loop {
        store.sweep()?;
        if fullness()? <= marks.collect_down_to_percent.into() {
            return Ok(());
        }
        // The image leaves the index on the disk before any of its parts goes.
        let evicted = store.commit(|index| {
            // Holds come first: a start lets go of its own only once its container is recorded.
            let (held, in_use) = (index.held(), in_use()?);
            let place = index.entries.iter().position(|entry| {
                entry.is_expendable()
                    && !in_use.contains(&entry.id)
                    && !held.contains(entry.manifest.digest().digest())
            });
            Ok::<_, Failure>(place.map(|place| index.entries.remove(place)))
        })??;
        let Some(entry) = evicted else {
            return Ok(());
        };
        let name = entry.name.unwrap_or(entry.id);
        tracing::info!("removing the unused image {name}, to free disk space");
    }
}

impl Images {
    /// Removes the parts that belong to no image and are not held. No container may lie on one.
    pub fn sweep(&self) -> Result<(), Failure> {
        let mut doomed = Vec::new();
        let index = self.index.lock();
        let mut needed = index.held();
        needed.extend(index.entries.iter().flat_map(|entry| entry.parts.clone()));
        for folder in [BLOBS, LAYERS].map(|folder| self.root.join(folder)) {
            let names = names_in(&folder)?;
            for name in names.iter().filter(|name| !needed.contains(*name)) {
                // It loses its name first, so that nobody finds half of it.
                let (path, scratch) = (folder.join(name), self.scratch());
                fs::rename(&path, &scratch.0).to(format_args!("remove {}", path.display()))?;
                doomed.push(scratch);
            }
        }
        // The removal itself is slow, and need keep no pod waiting.
        drop(index);
        drop(doomed);
        Ok(())
    }
}
