//! The drills: what is pulled, and what must follow.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use quorumpi_api::{lease::CONTROLLER_MANAGER, sight::Sight};
use quorumpi_control_plane::Archive;
use quorumpi_firmware::{Led, Light};
use tokio::time::Instant;

use super::{
    hands::Pull,
    rig::{PATIENCE, Rig, until},
    workload::{self, REPLICAS, Running, write},
};
use crate::{
    lab::{Cord, LabStatus},
    operations::Operations,
    venue::{followers, holder, workers},
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Drill {
    /// Pull the leader's cable: another leads, and writes go on
    LeaderCable,
    /// Cut a follower's power: nothing else changes
    FollowerPower,
    /// Unplug the active controller manager: another takes its lease and its work
    ActiveController,
    /// Cut the power of two members of three: changes stop, and pods run on
    TwoMembers,
    /// Cut the leader and a worker off: only the majority takes writes
    Partition,
    /// Cut a worker's power: its pods are replaced
    Worker,
    /// Cut all power: everything comes back, with every write
    Blackout,
    /// Save a backup, lose an object, and restore it
    BackupRestore,
}

const WRITE: &str = "a write is acknowledged";

pub async fn play(drill: Drill, rig: &Rig<'_>) -> Result<()> {
    let whole = until(PATIENCE[0] / 2, async || rig.whole().await).await;
    whole.context("the cluster is not whole to begin with")?;
    let pods = workload::start(rig).await?;
    let before = rig.whole().await?;
    let leader = before.leader.clone().context("there is no leader")?;
    rig.written.take();
    write(rig).await?;
    match drill {
        Drill::LeaderCable => {
            rig.pull(Pull::Cords(Cord::Cable, vec![leader.clone()]))
                .await?;
            another_leads(rig, &leader).await?;
        }
        Drill::FollowerPower => follower_power(rig, &before).await?,
        Drill::ActiveController => active_controller(rig, &before).await?,
        Drill::TwoMembers => two_members(rig, &before, leader).await?,
        Drill::Partition => partition(rig, &before, leader).await?,
        Drill::Worker => worker(rig, &before, &pods).await?,
        Drill::Blackout => {
            let boards = before.nodes.iter().map(|it| it.name.clone());
            rig.pull(Pull::Cords(Cord::Power, boards.collect())).await?;
            rig.plug().await?;
            rig.time(WRITE, async || write(rig).await).await?;
        }
        Drill::BackupRestore => return backup_restore(rig).await,
    }
    rig.plug().await?;
    rig.time("every board is back", async || is_back(rig).await)
        .await?;
    rig.time("the pods answer", async || workload::answers(rig).await)
        .await?;
    if matches!(
        drill,
        Drill::LeaderCable | Drill::FollowerPower | Drill::TwoMembers
    ) {
        spared(rig, &before, &pods).await?;
    }
    let kept = async || workload::has_every_write(rig).await;
    rig.check("no acknowledged write is lost", kept).await
}

/// After a cold start a Node reads Ready before its agent has spoken, so each agent is asked too.
async fn is_back(rig: &Rig<'_>) -> Result<()> {
    for node in rig.whole().await?.nodes {
        let path = format!("/api/v1/nodes/{}/proxy/metrics", node.name);
        let page = rig
            .venue
            .client
            .request_text(http::Request::get(path).body(Vec::new())?)
            .await;
        let is_in_touch = page.is_ok_and(|it| it.contains("\nquorumpi_agent_api_answers 1"));
        ensure!(is_in_touch, "the agent on {} is not in touch", node.name);
    }
    Ok(())
}

async fn spared(rig: &Rig<'_>, before: &Sight, pods: &BTreeSet<Running>) -> Result<()> {
    let workers = workers(before);
    let are_the_same = async || {
        let now = workload::pods(rig, REPLICAS).await?;
        let harmed = pods.difference(&now).find(|it| workers.contains(&it.node));
        harmed.map_or(Ok(()), |it| bail!("one on {} was", it.node))
    };
    rig.check("no pod on a worker was restarted or moved", are_the_same)
        .await
}

async fn another_leads(rig: &Rig<'_>, old: &str) -> Result<()> {
    rig.time(WRITE, async || write(rig).await).await?;
    let successor = async || {
        let leader = rig.venue.sight().await?.leader;
        leader.filter(|it| it != old).context("none does")
    };
    rig.check("another member leads", successor).await.map(drop)
}

async fn follower_power(rig: &Rig<'_>, before: &Sight) -> Result<()> {
    let follower = followers(before)
        .pop()
        .context("this cluster has no follower")?;
    rig.pull(Pull::Cords(Cord::Power, vec![follower.clone()]))
        .await?;
    rig.time(WRITE, async || write(rig).await).await?;
    let missed = async || {
        let sight = rig.venue.sight().await?;
        let is_silent = sight
            .members
            .iter()
            .any(|it| it.name == follower && !it.reachable);
        is_silent.then_some(sight).context("they do not")
    };
    rig.time(&format!("the others miss {follower}"), missed)
        .await?;
    let undisturbed = async || {
        let term = rig.venue.sight().await?.term;
        ensure!(
            term == before.term,
            "the term went from {} to {term}",
            before.term
        );
        Ok(())
    };
    rig.check("there was no election", undisturbed).await
}

async fn active_controller(rig: &Rig<'_>, before: &Sight) -> Result<()> {
    let (old, old_epoch) = holder(before, CONTROLLER_MANAGER)?;
    rig.pull(Pull::Cords(Cord::Cable, vec![old.clone()]))
        .await?;
    let taken = async || {
        let (new, epoch) = holder(&rig.venue.sight().await?, CONTROLLER_MANAGER)?;
        ensure!(new != old && epoch > old_epoch, "{old} still has it");
        Ok(())
    };
    rig.time("another board holds the lease, at a higher epoch", taken)
        .await?;
    let grown = async || {
        workload::scale(rig, REPLICAS + 1).await?;
        workload::pods(rig, REPLICAS + 1).await
    };
    rig.time("a Deployment is scaled, and its new pod is ready", grown)
        .await
        .map(drop)
}

/// Whatever the number of members, one too many goes.
async fn two_members(rig: &Rig<'_>, before: &Sight, leader: String) -> Result<()> {
    let mut boards = [vec![leader], followers(before)].concat();
    boards.truncate(boards.len().div_ceil(2));
    rig.pull(Pull::Cords(Cord::Power, boards)).await?;
    let refused = async || match write(rig).await {
        Ok(_) => bail!("a write was acknowledged"),
        Err(error) if error.to_string().contains("no quorum") => Ok(()),
        Err(error) => Err(error),
    };
    rig.time("a write is refused for want of a quorum", refused)
        .await?;
    rig.check("the pods still answer", async || {
        workload::answers(rig).await
    })
    .await?;
    rig.plug().await?;
    rig.time(WRITE, async || write(rig).await).await.map(drop)
}

async fn partition(rig: &Rig<'_>, before: &Sight, leader: String) -> Result<()> {
    // The last worker stays with the majority, to run the pods.
    let mut boards = vec![leader.clone()];
    boards.extend(workers(before).into_iter().rev().nth(1));
    rig.pull(Pull::Partition(boards)).await?;
    another_leads(rig, &leader).await?;
    // On boards, nothing on this side can see that side. A person can, by its LEDs.
    if let Some(folder) = &rig.venue.lab {
        let gave_up = async || {
            let lab = LabStatus::read(folder)?;
            let old = lab.board(&leader).context("it is not in the lab")?;
            ensure!(
                old.shows(Led::Fault, Light::On) && old.shows(Led::Leader, Light::Off),
                "its LEDs do not say so"
            );
            Ok(())
        };
        rig.time(&format!("{leader} knows that it has no quorum"), gave_up)
            .await?;
    }
    Ok(())
}

async fn worker(rig: &Rig<'_>, before: &Sight, pods: &BTreeSet<Running>) -> Result<()> {
    let (nodes, workers) = (pods.iter().map(|it| &it.node), workers(before));
    let victim = nodes
        .max_by_key(|it| workers.contains(it))
        .context("there is no pod")?;
    rig.pull(Pull::Cords(Cord::Power, vec![victim.clone()]))
        .await?;
    let marked = async || {
        let nodes = rig.venue.sight().await?.nodes;
        ensure!(
            nodes.iter().any(|it| it.name == *victim && !it.ready),
            "it is Ready"
        );
        Ok(())
    };
    rig.time(&format!("{victim} is NotReady"), marked).await?;
    let moved = async || {
        let now = workload::pods(rig, REPLICAS).await?;
        ensure!(
            now.iter().all(|it| it.node != *victim),
            "{victim} still has one"
        );
        Ok(())
    };
    rig.time("its pods are ready on other nodes", moved).await
}

async fn backup_restore(rig: &Rig<'_>) -> Result<()> {
    let cluster = Operations::new(rig.venue.client.clone(), rig.venue.server.clone());
    rig.since.set(Instant::now());
    let file = cluster.call(Method::POST, "backup", Vec::new()).await;
    let file = file.context("no backup was saved")?;
    rig.time("a backup is saved, and is whole", async || {
        Ok(Archive::decode(&file).map(drop)?)
    })
    .await?;
    let later = write(rig).await?;
    rig.written.borrow_mut().remove(&later);
    workload::lose_the_writes(rig).await?;
    rig.since.set(Instant::now());
    cluster
        .call(Method::POST, "restore", file)
        .await
        .context("the backup was not restored")?;
    rig.time("the deleted object is back", async || {
        workload::has_every_write(rig).await
    })
    .await?;
    let undone = async || {
        ensure!(
            !workload::keys(rig).await?.contains(&later),
            "it is still there"
        );
        Ok(())
    };
    rig.check("a write from after the backup is gone", undone)
        .await?;
    rig.time(WRITE, async || write(rig).await).await?;
    rig.time("the pods answer", async || workload::answers(rig).await)
        .await
}
