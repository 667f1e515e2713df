//! Failover, and the lack of needless failover, on busy boards and slow cards.

use std::{hint::black_box, process::Command, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use tokio::time::sleep;

use crate::{
    figures::record,
    lab::Lab,
    plane::Plane,
    process::{self, Child},
    work::{
        deploy,
        failover::{self, Pace},
    },
};

/// For a store whose every write takes seconds.
const PATIENT: Pace = Pace(Duration::from_millis(200), Duration::from_secs(20));

/// Keeps two threads spinning for each core, until what it gives is dropped.
fn saturate() -> Result<impl Sized> {
    let alive = Arc::new(());
    for _ in 0..2 * thread::available_parallelism()?.get() {
        let alive = Arc::downgrade(&alive);
        thread::spawn(move || while black_box(alive.strong_count()) > 0 {});
    }
    Ok(alive)
}

/// Holds up each sync of every member's log for 250 ms, until what it gives is dropped.
fn slow_syncs(lab: &Lab) -> Result<Child> {
    let mut strace = Command::new("strace");
    strace.args(["-qq", "-o", "/dev/null", "-e", "trace=fsync,fdatasync"]);
    strace.args(["-e", "inject=fsync,fdatasync:delay_enter=250000"]);
    for pid in lab.control_planes()? {
        let threads = process::named(&format!("/proc/{pid}/task"), "raft-log")?;
        ensure!(!threads.is_empty(), "no thread writes the log");
        strace.args(threads.iter().map(|thread| format!("--attach={thread}")));
    }
    Ok(Child(strace.spawn().context("cannot run strace")?))
}

pub async fn failovers(lab: &mut Lab) -> Result<()> {
    deploy::add_nodes(&lab.servers()[0].connect().await?).await?;
    let busy = saturate()?;
    failover::of_leader(lab, "Busy cores: the leader's cable", 20, failover::BRISK).await?;
    failover::of_controller(lab, "Busy cores: the controller's cable", 5).await?;
    drop(busy);
    let mut slow = slow_syncs(lab)?;
    failover::of_leader(lab, "Slow syncs: the leader's cable", 5, PATIENT).await?;
    failover::of_controller(lab, "Slow syncs: the controller's cable", 1).await?;
    ensure!(slow.0.try_wait()?.is_none(), "strace has ended");
    Ok(())
}

pub async fn elections(lab: &mut Lab, length: Duration) -> Result<()> {
    lab.active().await?;
    let (before, client) = (lab.view(0).await?, lab.servers()[0].connect().await?);
    let (_busy, mut slow) = (saturate()?, slow_syncs(lab)?);
    let writes = failover::acknowledged(&client, "default", PATIENT);
    let writes = writes.take_until(sleep(length)).count().await;
    ensure!(slow.0.try_wait()?.is_none(), "strace has ended");
    let after = lab.view(0).await?;
    let terms = after["term"].as_f64().zip(before["term"].as_f64());
    let (now, then) = terms.context("a member says its term")?;
    let name = format!("Both for {} minutes", length.as_secs() / 60);
    record(&format!("{name}: elections"), "", now - then);
    let moved = (0..2).filter(|lease| before["leases"][lease] != after["leases"][lease]);
    record(&format!("{name}: leases lost"), "", moved.count() as f64);
    record(&format!("{name}: writes acknowledged"), "", writes as f64);
    Ok(())
}
