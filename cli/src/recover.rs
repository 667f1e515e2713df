//! `quorumpi recover`: going on from one survivor, when the other members are gone for good.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail, ensure};
use http::Method;
use quorumpi_api::operations::{MemberList, Role};
use tokio::time::{Instant, sleep};

use crate::{
    client::ClusterArg,
    member,
    operations::{Failure, Operations},
    terminal::{self, confirm, say},
    token::board_name,
};

/// How long the survivor has to start again.
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Only for when a majority of the members will never come back. A member that is \
merely unplugged is mended by plugging it in, and then nothing is lost.

Example:
  quorumpi member list
  quorumpi recover cp1"
)]
pub struct Args {
    /// The member that has survived
    #[arg(value_parser = board_name)]
    board: String,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterArg,
}

/// Says what may be lost, asks, and waits until the survivor leads.
pub async fn run(args: Args) -> Result<ExitCode> {
    let (cluster, board) = (Operations::find(&args.cluster).await?, &args.board);
    let list = cluster.members().await?;
    ensure!(
        !list.quorum,
        "nothing was changed, since the cluster has a quorum ({}); take out members that are gone \
         with `quorumpi member remove`",
        list.summary
    );
    ensure!(
        member::find(&list, board)?.reachable,
        "nothing was changed, since {board} does not answer {}; name a member that has survived",
        list.seen_by
    );
    say(format!(
        "{}\n\n{}\n",
        member::table(&list),
        stakes(&list, board)?
    ))?;
    if !args.yes {
        confirm(&format!(
            "make {board} the only member, and fence the others off for good"
        ))?;
    }

    let (deadline, spinner) = (Instant::now() + PATIENCE, terminal::spinner());
    spinner.set_message(format!("waiting for {board} to start again, alone"));
    let route = format!("members/{board}/recover");
    if let Err(Failure::Refused(why)) = cluster.call(Method::POST, &route, Vec::new()).await {
        bail!("nothing was changed: {why}");
    }
    loop {
        let seen = match cluster.members().await {
            Ok(list) => match &list.members[..] {
                [only] if only.name == *board && only.role == Role::Leader => break,
                _ => list.summary,
            },
            Err(error) => error.to_string(),
        };
        ensure!(
            Instant::now() < deadline,
            "{board} is not seen to lead after {PATIENCE:?} ({seen}); its log says why"
        );
        sleep(PAUSE).await;
    }
    drop(spinner);
    say(format!(
        "{board} is the only member, and takes writes. One more failure stops them, so reflash the \
         others and add them again."
    ))?;
    Ok(ExitCode::SUCCESS)
}

fn stakes(list: &MemberList, board: &str) -> Result<String> {
    let survivor = member::find(list, board)?;
    let others = Vec::from_iter(list.members.iter().filter(|m| m.name != board));
    let names = Vec::from_iter(others.iter().map(|m| &*m.name)).join(", ");
    let own = survivor.log_index.unwrap_or_default();
    let furthest = others.iter().filter_map(|m| m.log_index).max();
    let known = match furthest.map(|index| index.saturating_sub(own)) {
        None => "None of them has been heard since the answering member started".into(),
        Some(0) => "When last heard, none of them was ahead of it".into(),
        Some(count) => format!("When last heard, one of them was {count} entries ahead of it"),
    };
    Ok(format!(
        "What may be lost: every write that {names} acknowledged without {board}, whose log ends at \
         entry {own}. {known}. If they are running and only cut off, all that they have written \
         since is lost too.\n\
         What is kept: all of {board}'s log, with any write whose fate was unknown. Pods keep running."
    ))
}
