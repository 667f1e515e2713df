//! Pulling the cable of the Raft leader, and of the active controller manager.

use std::{pin::pin, time::Duration};

use anyhow::{Result, ensure};
use futures::{Stream, StreamExt, future::ready, stream};
use http::Method;
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::deploy::{self, Order};
use crate::{
    client::{Client, DEADLINE},
    figures::record,
    plane::Plane,
};

/// How often a write is begun, and how long each is waited for.
#[derive(Clone, Copy)]
pub struct Pace(pub Duration, pub Duration);

pub const BRISK: Pace = Pace(Duration::from_millis(10), Duration::from_millis(500));

/// When each write that succeeds was begun, in the order of their answers.
///
/// No write waits for another. So one that was lost with a leader, which etcd leaves hanging for
/// seconds, does not hide the moment at which the next would succeed.
pub fn acknowledged(
    client: &Client,
    namespace: &str,
    Pace(every, patience): Pace,
) -> impl Stream<Item = Instant> {
    let mut ticks = interval(every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    let write = move |_| {
        let path = path.clone();
        async move {
            let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "beat-"}});
            let began = Instant::now();
            let answer = timeout(patience, client.send(Method::POST, &path, Some(&object))).await;
            matches!(answer, Ok(Ok(_))).then_some(began)
        }
    };
    let ticks = stream::poll_fn(move |context| ticks.poll_tick(context).map(Some));
    ticks
        .map(write)
        .buffer_unordered(usize::MAX)
        .filter_map(ready)
}

/// Records the longest wait between acknowledged writes around each pull of the leader's cable.
pub async fn of_leader(plane: &mut impl Plane, name: &str, pulls: usize, pace: Pace) -> Result<()> {
    for _ in 0..pulls {
        let leader = plane.settle().await?;
        // A member that has only just come back may still unseat the leader.
        sleep(Duration::from_secs(1)).await;
        let leader = if plane.leader().await.ok() == Some(leader) {
            leader
        } else {
            plane.settle().await?
        };
        let client = plane.beside(leader).await?;
        let mut writes = pin!(acknowledged(&client, "default", pace));
        let measure = async {
            // The pull must not keep time with the heartbeats.
            writes.by_ref().take(fastrand::usize(5..15)).count().await;
            let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
            plane.set_cable(leader, false)?;
            let (pulled, mut since) = (Instant::now(), 0);
            while since < 10
                && let Some(began) = writes.next().await
            {
                longest = longest.max(last.elapsed());
                (last, since) = (Instant::now(), since + usize::from(began > pulled));
            }
            ensure!(since > 0, "no write was acknowledged");
            Ok(longest)
        };
        record(name, "s", timeout(DEADLINE, measure).await??.as_secs_f64());
        plane.set_cable(leader, true)?;
    }
    Ok(())
}

/// Records the time from each pull of the active controller's cable until a new pod is bound.
pub async fn of_controller(plane: &mut impl Plane, name: &str, pulls: usize) -> Result<()> {
    for _ in 0..pulls {
        plane.settle().await?;
        plane.active().await?;
        deploy::probe(&plane.servers()[0].connect().await?).await?;
        let active = plane.active().await?;
        let client = plane.beside(active).await?;
        let mut order = Order::new(&client, 1).await?;
        // The pull must not keep time with the renewals.
        sleep(Duration::from_millis(fastrand::u64(..2000))).await;
        let began = Instant::now();
        plane.set_cable(active, false)?;
        order.place(&client).await?;
        record(name, "s", began.elapsed().as_secs_f64());
        plane.set_cable(active, true)?;
    }
    plane.settle().await.map(drop)
}
