//! What a cluster costs when nothing is asked of it.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::{
    figures::record,
    plane::{MEMBERS, Plane},
    process::{self, Memory},
    report,
};

/// How long a cluster is left alone before it counts as idle.
pub const CALM: Duration = Duration::from_secs(20);
/// How long each sample is watched for.
const WATCH: Duration = Duration::from_secs(10);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Records the memory, CPU and disk writes of the member whose controller manager is active.
pub async fn weigh(plane: &mut impl Plane) -> Result<()> {
    let member = plane.active().await?;
    let pids = &plane.pids(member)?;
    sleep(CALM).await;
    let written = || anyhow::Ok(process::bytes_written(pids)? + plane.bytes_logged(member)? as f64);
    let (before, samples) = (written()?, 3);
    for _ in 0..samples {
        let used = process::cpu_time(pids)?;
        sleep(WATCH).await;
        let share = (process::cpu_time(pids)? - used).div_duration_f64(WATCH);
        record(report::CPU, "% of a core", 100.0 * share);
        record(
            report::MEMORY,
            "MB",
            process::megabytes(pids, Memory::Resident)?,
        );
        record(
            report::ANONYMOUS,
            "MB",
            process::megabytes(pids, Memory::Anonymous)?,
        );
    }
    let daily = (written()? - before) * DAY.div_duration_f64(WATCH * samples);
    record(report::DISK, "MB a day", daily / 1e6);
    Ok(())
}

/// Waits, for at most a minute, until what the last work set going has ended.
pub async fn until_quiet(plane: &impl Plane) -> Result<()> {
    let pids: Result<Vec<_>> = (0..MEMBERS).map(|member| plane.pids(member)).collect();
    let (pids, second) = (pids?.concat(), Duration::from_secs(1));
    for _ in 0..60 {
        let used = process::cpu_time(&pids)?;
        sleep(second).await;
        if process::cpu_time(&pids)? - used < second / 2 {
            break;
        }
    }
    Ok(())
}
