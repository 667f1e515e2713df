//! Measuring a cluster that somebody has built, whose plugs only they can pull.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::config::Kubeconfig;
use quorumpi_api::status;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{failover, load};
use crate::client::{Server, credentials, until};

const NAMESPACES: &str = "/api/v1/namespaces";
const PATIENCE: Duration = Duration::from_secs(2);
const PULLING: Duration = Duration::from_secs(30);
const WORTH_TELLING: Duration = Duration::from_millis(100);

pub async fn run() -> Result<()> {
    let (config, tls) = credentials(Kubeconfig::read()?).await?;
    let view = kube::Client::try_from(config)?;
    let view: status::ClusterView = view
        .request(http::Request::get(status::PATH).body(Vec::new())?)
        .await?;
    let (mut servers, mut follower) = (Vec::new(), None);
    for member in &view.members {
        let (address, tls) = (member.address.parse()?, tls.clone());
        servers.push(Server { address, tls });
        if Some(&member.name) != view.leader.as_ref() {
            follower = servers.last().cloned();
        }
    }
    let client = follower
        .context("this needs at least two members")?
        .connect()
        .await?;
    let name = &format!("bench-{:x}", fastrand::u32(..));
    client
        .create(NAMESPACES, &json!({"metadata": {"name": name}}))
        .await?;
    println!("Working in the namespace {name}, which is deleted at the end.");
    let measure = async {
        let [writes, reads] = [
            load::writes(&servers, name).await?,
            load::reads(&servers, name).await?,
        ];
        for (what, load) in [("writes", writes), ("reads", reads)] {
            println!(
                "{:.0} {what} a second; 99 in 100 within {:.0} ms",
                load.rate, load.p99_millis
            );
        }
        let leader = view.leader.as_deref().context("there is no leader")?;
        println!("Pull {leader}'s cable within {PULLING:?}.");
        let pace = failover::Pace(Duration::from_millis(20), PATIENCE);
        let mut writes =
            pin!(failover::acknowledged(&client, name, pace).take_until(sleep(PULLING)));
        let mut last = Instant::now();
        while writes.next().await.is_some() {
            if last.elapsed() > WORTH_TELLING {
                println!("No write was acknowledged for {:.2?}", last.elapsed());
            }
            last = Instant::now();
        }
        Ok(())
    };
    let (outcome, path) = (measure.await, format!("{NAMESPACES}/{name}"));
    until("deleting the namespace", PATIENCE, async || {
        client.delete(&path).await
    })
    .await?;
    outcome
}
