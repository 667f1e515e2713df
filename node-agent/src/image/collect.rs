//! Removes unused images when the disk fills.
//!
//! Above the high mark, images go one by one, the least recently used first, until the disk is down
//! to the low mark. An image stays if a container of a pod on this node was made from it, or if a
//! pull or a start holds it. Built-in and imported images stay too: no registry would have them.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use quorumpi_api::config::ImagesConfig;
use tokio::time::sleep;

use super::Images;
use crate::{
    Agent,
    failure::{Failure, blocking},
    node::{Space, disk_bytes},
    runtime::images_in_use,
};

/// How often the disk is measured. The kernel does not announce that it fills.
const MEASURE_EVERY: Duration = Duration::from_secs(10);

pub async fn run(agent: &Arc<Agent>) -> Infallible {
    loop {
        make_room(agent, 0).await;
        sleep(MEASURE_EVERY).await;
    }
}

/// Collects images as if the disk held `incoming` more bytes.
pub async fn make_room(agent: &Arc<Agent>, incoming: u64) {
    let agent = agent.clone();
    let collected = blocking(move || {
        let (store, marks) = (&agent.images, &agent.sources.config);
        let fullness = || disk_bytes(&store.root).map(|disk| percent(&disk, incoming));
        collect(store, marks, fullness, || images_in_use(&agent.layout))
    });
    if let Err(failure) = collected.await {
        tracing::warn!("{failure}; no images were collected");
    }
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
    if fullness()? <= marks.collect_above_percent.into() {
        return Ok(());
    }
    loop {
        store.remove_loose_parts(&in_use)?;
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
