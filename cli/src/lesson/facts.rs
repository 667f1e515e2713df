//! What a lesson's scripts can ask with `fact NAME`. All are answered without a quorum.

use anyhow::{Context, Result};
use quorumpi_api::lease::{CONTROLLER_MANAGER, SCHEDULER};

use crate::venue::{Venue, ailment, followers, holder, workers};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Fact {
    Leader,
    Follower,
    Followers,
    Members,
    Silent,
    Worker,
    Term,
    Quorum,
    Scheduler,
    Manager,
    Epoch,
    Whole,
}

pub async fn find(fact: Fact, venue: &Venue) -> Result<String> {
    let sight = venue.sight().await?;
    let members = |silent_only: bool| {
        let members = sight
            .members
            .iter()
            .filter(|it| !silent_only || !it.reachable);
        Vec::from_iter(members.map(|it| &*it.name)).join(" ")
    };
    Ok(match fact {
        Fact::Leader => sight.leader.context("there is no leader")?,
        Fact::Follower => followers(&sight).pop().context("there is no follower")?,
        Fact::Followers => followers(&sight).join(" "),
        Fact::Members => members(false),
        Fact::Silent => members(true),
        Fact::Worker => workers(&sight)
            .pop()
            .context("this lesson needs a worker")?,
        Fact::Term => sight.term.to_string(),
        Fact::Quorum => if sight.quorum { "yes" } else { "no" }.into(),
        Fact::Scheduler => holder(&sight, SCHEDULER)?.0,
        Fact::Manager => holder(&sight, CONTROLLER_MANAGER)?.0,
        Fact::Epoch => holder(&sight, CONTROLLER_MANAGER)?.1.to_string(),
        Fact::Whole => ailment(&sight).map_or(Ok("yes".into()), |why| Err(anyhow::anyhow!(why)))?,
    })
}
