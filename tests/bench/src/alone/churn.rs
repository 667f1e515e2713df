//! Real pods that come and go for an hour. Fails if the boards' memory, disk or open files grow.

use std::{fs, path::Path, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::{
    figures::{quantile, record},
    lab::Lab,
    plane::Plane,
    process::{self, Memory},
    work::deploy::{self, DEPLOYMENTS, Pod},
};

const REPLICAS: usize = 10;
const ROUND: Duration = Duration::from_secs(5);
const BOARDS: [&str; 5] = ["cp1", "cp2", "cp3", "worker1", "worker2"];
/// What is watched, and by how much it may rise from the third quarter of the run to the last.
const GAUGES: [(&str, &str, f64); 3] = [
    ("memory", "MB", 1.05),
    ("disk", "MB", 1.1),
    ("open files", "", 1.05),
];

pub async fn run(lab: &Lab, length: Duration) -> Result<()> {
    let client = lab.servers()[0].connect().await?;
    let pids: Result<Vec<_>> = BOARDS
        .iter()
        .map(|name| Ok(lab.board(name)?.pids))
        .collect();
    let (pids, began, mut samples) = (pids?.concat(), Instant::now(), Vec::new());
    while began.elapsed() < length {
        let (name, next) = (format!("churn{}", samples.len()), Instant::now() + ROUND);
        let mut watch = deploy::watch(&client, &name).await?;
        client
            .create(DEPLOYMENTS, &deploy::deployment(&name, REPLICAS, json!({})))
            .await?;
        deploy::count(&mut watch, REPLICAS, Pod::is_running).await?;
        client.delete(&format!("{DEPLOYMENTS}/{name}")).await?;
        for _ in 0..REPLICAS {
            while watch.next::<Pod>().await?.type_ != "DELETED" {}
        }
        // Events are kept for an hour by design, so until then they would pass for a leak.
        client.delete("/api/v1/namespaces/default/events").await?;
        sleep_until(next).await;
        let open = |pid| Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count());
        samples.push([
            process::megabytes(&pids, Memory::Anonymous)?,
            size(&lab.dir.join("boards")) as f64 / 1e6,
            pids.iter().map(open).sum::<Result<usize>>()? as f64,
        ]);
    }
    record("Churn: pods", "", (samples.len() * REPLICAS) as f64);
    let mut grown = Vec::new();
    for (column, (what, unit, allowed)) in GAUGES.into_iter().enumerate() {
        let values = Vec::from_iter(samples.iter().map(|sample| sample[column]));
        let quarters = [0, 1, 2, 3].map(|it| {
            quantile(
                &values[it * values.len() / 4..(it + 1) * values.len() / 4],
                0.5,
            )
        });
        for (number, median) in (1..).zip(quarters) {
            record(
                &format!("Churn: five boards' {what}, quarter {number}"),
                unit,
                median,
            );
        }
        grown.extend((quarters[3] > quarters[2] * allowed).then_some(what));
    }
    ensure!(grown.is_empty(), "still growing: {}", grown.join(", "));
    Ok(())
}

/// The bytes that a folder takes on its disk. What vanishes meanwhile takes none.
fn size(dir: &Path) -> u64 {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let size_of = |entry: fs::DirEntry| match entry.metadata() {
        Ok(about) if about.is_dir() => size(&entry.path()),
        about => about.map_or(0, |about| {
            512 * std::os::unix::fs::MetadataExt::blocks(&about)
        }),
    };
    entries.map(size_of).sum()
}
