//! An import: uploads each image to one node, records it, and waits for the other nodes.
//!
//! The command succeeds only once every node that answers has the image on its disk. From then on,
//! any one of them is enough to keep it.

use std::{collections::BTreeSet, path::Path, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use http::Method;
use indicatif::{HumanBytes, ProgressBar};
use quorumpi_api::image::{Listed, Listing, MAX_PART_BYTES, Name, Part, Received, Record, State};
use tokio::time::{Instant, sleep};

use super::{archive::Archive, exceptions, list, ready};
use crate::{
    operations::{Failure, Operations},
    terminal::{say, spinner},
};

/// How long the cluster may fail to answer, or a node fail to get the image, before this gives up.
const PATIENCE: Duration = Duration::from_secs(30);
/// The pause between looks at the nodes.
const PAUSE: Duration = Duration::from_millis(250);

pub async fn run(cluster: &Operations, file: &Path, name: Option<Name>) -> Result<ExitCode> {
    let listing = list(cluster).await?;
    let progress = spinner();
    progress.set_message(format!("reading {}", file.display()));
    let read = Archive::open(file).and_then(|mut archive| Ok((archive.images(name)?, archive)));
    let (images, archive) = read.with_context(|| format!("cannot import {}", file.display()))?;
    ensure!(
        !listing.nodes.is_empty(),
        "no node is Ready to take the image; see `kubectl get nodes`"
    );
    let here = BTreeSet::from_iter(listing.nodes.values().map(|it| format!("linux/{it}")));
    for (record, platforms) in &images {
        let words = |set: &BTreeSet<String>| Vec::from_iter(set.iter().cloned()).join(", ");
        ensure!(
            !platforms.is_disjoint(&here),
            "{} is for {}, and the nodes are {}; build or save it with --platform",
            record.name,
            words(platforms).escape_debug(),
            words(&here)
        );
    }

    let mut outcome = ExitCode::SUCCESS;
    for (record, _) in &images {
        upload_to_any(cluster, &listing, &archive, record, &progress).await?;
        cluster
            .call(Method::POST, "images", serde_json::to_vec(record)?)
            .await?;
        let image = spread(cluster, record, &progress).await?;
        let (have, all) = (ready(&image), image.nodes.len());
        let summary = format!(
            "{} ({}) is on {have} of {all} nodes.",
            image.name,
            HumanBytes(image.bytes)
        );
        let lines = Vec::from_iter([summary].into_iter().chain(exceptions(&image)));
        progress.suspend(|| say(lines.join("\n")))?;
        if have == 0
            || image
                .nodes
                .values()
                .any(|state| matches!(state, State::Failed(_)))
        {
            outcome = ExitCode::FAILURE;
        }
    }
    Ok(outcome)
}

/// A node may lose its power halfway, or have a full disk, so each is tried in turn.
async fn upload_to_any(
    cluster: &Operations,
    listing: &Listing,
    archive: &Archive,
    record: &Record,
    progress: &ProgressBar,
) -> Result<()> {
    let mut failure = anyhow!("no node is Ready");
    for node in listing.nodes.keys() {
        match upload(cluster, node, archive, record, progress).await {
            Err(error) if matches!(error.downcast_ref(), Some(Failure::Unsure(_))) => {
                failure = error
            }
            outcome => return outcome,
        }
    }
    Err(failure.context(format!("no node took {}", record.name)))
}

async fn upload(
    cluster: &Operations,
    node: &str,
    archive: &Archive,
    record: &Record,
    progress: &ProgressBar,
) -> Result<()> {
    let (name, total, mut sent) = (&record.name, HumanBytes(record.bytes()), 0);
    for (digest, &size) in &record.blobs {
        let upload = fastrand::u64(..);
        for offset in (0..size.max(1)).step_by(MAX_PART_BYTES) {
            progress.set_message(format!(
                "sending {name} to {node}: {} of {total}",
                HumanBytes(sent + offset)
            ));
            let query = Part {
                upload,
                offset,
                size,
            }
            .query();
            let route = format!("images/blobs/{digest}?node={node}&{query}");
            let bytes = archive.read(digest, offset, MAX_PART_BYTES as u64)?;
            if cluster
                .ask::<Received>(Method::PUT, &route, bytes)
                .await?
                .whole
            {
                break;
            }
        }
        sent += size;
    }
    Ok(())
}

/// Waits until no node is still at work on the image.
async fn spread(cluster: &Operations, record: &Record, progress: &ProgressBar) -> Result<Listed> {
    let mut deadline = Instant::now() + PATIENCE;
    loop {
        let is_late = Instant::now() > deadline;
        match list(cluster).await {
            Ok(Listing { images, .. }) => {
                let mut images = images.into_iter();
                let image =
                    images.find(|it| (&it.name, &it.digest) == (&record.name, &record.digest));
                let image = image.context("the image was removed or replaced meanwhile")?;
                let any = |wanted: fn(&State) -> bool| image.nodes.values().any(wanted);
                if any(|state| *state == State::Fetching) {
                    deadline = Instant::now() + PATIENCE;
                } else if is_late || !any(|state| matches!(state, State::Failed(_))) {
                    return Ok(image);
                }
                let (have, all) = (ready(&image), image.nodes.len());
                progress.set_message(format!("{} is on {have} of {all} nodes", image.name));
            }
            Err(error) if is_late => {
                return Err(error.context(
                    "the image is recorded, but `quorumpi image list` must say who has it",
                ));
            }
            Err(error) => progress.set_message(format!("waiting for the cluster: {error}")),
        }
        sleep(PAUSE).await;
    }
}
