//! Whether a lab's cluster works, judged from its API and its LEDs together.
//!
//! A cluster remembers Ready nodes and held leases from before a board was stopped. The LEDs show
//! whether the daemons that run now have caught up with that. Each check fails with the first thing
//! that is lacking.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use kube::{Api, Client};
use quorumpi_api::{lease, status::ClusterView, taint};
use quorumpi_firmware::{Led, Light};

use super::{
    folder::Folder,
    logs,
    qemu::Machines,
    status::{BoardStatus, LabStatus},
};
use crate::client;

/// How many lines of each log a failure shows.
pub const LINES_SHOWN: usize = 6;

/// How to wait for a cluster or a board.
#[derive(Clone, Copy)]
pub struct Patience {
    /// How long it has to become ready.
    pub limit: Duration,
    /// How long one round of questions to the API may take.
    pub round: Duration,
    /// The pause between rounds. The LEDs are among the things checked, and cannot be watched.
    pub pause: Duration,
}

impl Patience {
    /// What suits the lab in `folder`. Guests take long to boot, and questions slow them further.
    pub fn with(folder: &Folder) -> Result<Self> {
        let (ms, s) = (Duration::from_millis, Duration::from_secs);
        let (limit, round, pause) = match Machines::of(folder)? {
            Some(_) => (s(15 * 60), s(30), s(1)),
            None => (s(60), s(4), ms(50)),
        };
        Ok(Self {
            limit,
            round,
            pause,
        })
    }
}

/// Fails if a board has lost its power, or is a guest in which a daemon keeps failing.
pub fn check_alive(folder: &Folder, board: &BoardStatus) -> Result<()> {
    let name = &board.name;
    ensure!(board.power, "{name} has stopped");
    match logs::failing_unit(&folder.board_log(name)) {
        Some(unit) => bail!("{unit} fails on {name}"),
        None => Ok(()),
    }
}

/// Checks the whole cluster.
pub async fn check_cluster(folder: &Folder, client: &Client, lab: &LabStatus) -> Result<()> {
    let (view, nodes) = look(client).await?;
    ensure!(lab.leader().is_some(), "no board leads");
    for name in [lease::SCHEDULER, lease::CONTROLLER_MANAGER] {
        let lease = view
            .leases
            .iter()
            .find(|lease| lease.name == name && !lease.expired);
        let holder = lease.and_then(|lease| lab.board(lease.holder.split('_').next()?));
        ensure!(
            holder.is_some_and(|board| board.shows(Led::Active, Light::On)),
            "nobody holds the lease {name}"
        );
    }
    for board in &lab.boards {
        // One that has been removed or fenced off stays out until it is reflashed.
        let is_listed = view.members.iter().any(|member| member.name == board.name);
        if board.is_member() && !is_listed && !folder.board_token(&board.name).exists() {
            continue;
        }
        check_part(board, &view, &nodes)?;
        let whole = board.shows(Led::Quorum, Light::On);
        ensure!(whole, "{} is not in touch with every member", board.name);
    }
    let account = Api::<ServiceAccount>::namespaced(client.clone(), "default")
        .get("default")
        .await;
    account
        .map(drop)
        .map_err(client::explain)
        .context("there is no default service account")
}

/// Checks one board, whatever has become of the others.
pub async fn check_board(client: &Client, lab: &LabStatus, name: &str) -> Result<()> {
    let board = lab.board(name).context("the board has left the lab")?;
    let (view, nodes) = look(client).await?;
    check_part(board, &view, &nodes)
}

async fn look(client: &Client) -> Result<(ClusterView, Vec<Node>)> {
    let view = client::view(client)
        .await
        .context("the API does not answer")?;
    ensure!(view.quorum, "{}", view.summary);
    let nodes = Api::all(client.clone()).list(&Default::default()).await;
    Ok((view, nodes.map_err(client::explain)?.items))
}

fn check_part(board: &BoardStatus, view: &ClusterView, nodes: &[Node]) -> Result<()> {
    let name = &board.name;
    let in_touch = !board.shows(Led::Quorum, Light::Off) && board.shows(Led::Fault, Light::Off);
    ensure!(in_touch, "{name} is not in touch with the cluster");
    // A reflashed member is listed under its former id too, until that has been removed.
    let entries: Vec<_> = view.members.iter().filter(|m| m.name == *name).collect();
    let votes = matches!(entries[..], [member] if member.voter && member.reachable);
    ensure!(votes || !board.is_member(), "{name} does not vote yet");
    let node = nodes
        .iter()
        .find(|node| node.metadata.name.as_ref() == Some(name));
    ensure!(node.is_some_and(takes_pods), "the node {name} is not Ready");
    ensure!(board.routed, "the LAN has no route to the pods of {name}");
    Ok(())
}

fn takes_pods(node: &Node) -> bool {
    const UNREADY: [&str; 2] = [taint::NOT_READY, taint::UNREACHABLE];
    let mut conditions = node
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    let mut taints = node
        .spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
        && !taints.any(|taint| UNREADY.contains(&taint.key.as_str()))
}
