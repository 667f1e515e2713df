//! A cluster of many nodes, with a hundred pods for each.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::agents::{Fleet, POOL};
use crate::{
    client::until,
    figures::record,
    lab::Lab,
    plane::Plane,
    process::{self, Memory},
    work::{
        deploy::{self, DEPLOYMENTS},
        failover, rest,
    },
};

const PODS_FOR_A_NODE: usize = 100;

pub async fn run(lab: &mut Lab, nodes: usize) -> Result<()> {
    let (client, fleet) = (
        lab.servers()[0].connect().await?,
        Fleet::start(lab, nodes).await?,
    );
    let (pods, pids) = (nodes * PODS_FOR_A_NODE, lab.control_planes()?);
    let name = |what: &str| format!("{nodes} nodes, {pods} pods: {what}");
    let weigh = |what, memory| {
        let each: Result<Vec<_>> = pids
            .iter()
            .map(|pid| process::megabytes(&[*pid], memory))
            .collect();
        record(&name(what), "MB", each?.into_iter().fold(0.0, f64::max));
        anyhow::Ok(())
    };
    rest::until_quiet(lab).await?;

    let (began, used) = (Instant::now(), process::cpu_time(&pids)?);
    let spec = json!({"nodeSelector": {"pool": POOL}});
    let deployment =
        |number| deploy::deployment(&format!("app{number}"), PODS_FOR_A_NODE, spec.clone());
    let deployments = Vec::from_iter((0..nodes).map(deployment));
    try_join_all(deployments.iter().map(|it| client.create(DEPLOYMENTS, it))).await?;
    until("every pod", Duration::from_secs(1), async || {
        ensure!(fleet.started() >= pods, "{} are running", fleet.started());
        Ok(())
    })
    .await?;
    record(&name("until all run"), "s", began.elapsed().as_secs_f64());
    record(
        &name("the members' CPU time for that"),
        "s",
        (process::cpu_time(&pids)? - used).as_secs_f64(),
    );
    rest::until_quiet(lab).await?;
    weigh("the largest member's peak", Memory::Peak)?;
    sleep(rest::CALM).await;
    weigh("the largest member, at rest", Memory::Resident)?;

    deploy::add_nodes(&client).await?;
    for _ in 0..5 {
        failover::of_leader(lab, &name("the leader's cable"), 1, failover::BRISK).await?;
        rest::until_quiet(lab).await?;
        failover::of_controller(lab, &name("the controller's cable"), 1).await?;
        rest::until_quiet(lab).await?;
    }
    weigh("its peak, with those failovers", Memory::Peak)?;
    record(
        &name("pods needlessly replaced"),
        "",
        (fleet.started() - pods) as f64,
    );
    Ok(())
}
