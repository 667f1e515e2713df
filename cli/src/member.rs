//! `quorumpi member`: who the store's members are, and changing that.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use quorumpi_api::operations::{Member, MemberList, Role};
use tokio::time::{Instant, sleep};

use crate::{
    client::ClusterArg,
    operations::{Failure, Operations},
    terminal::{self, Style, confirm, say},
    token::board_name,
};

/// How long a change may take to show.
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "A board becomes a member by joining: see `lab add` and add-board.yml.

Examples:
  quorumpi member list
  quorumpi member transfer cp2
  quorumpi member remove cp5 --yes"
)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterArg,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show each member's role, term, log position, lag and last contact; works without a quorum
    #[command(after_help = "Example:\n  quorumpi member list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a member for good, unless the rest would have no quorum
    #[command(after_help = "Example:\n  quorumpi member remove cp5")]
    Remove {
        /// The member, such as cp3
        #[arg(value_parser = board_name)]
        board: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Have the leader hand over to this member
    #[command(after_help = "Example:\n  quorumpi member transfer cp2")]
    Transfer {
        /// The member, such as cp2
        #[arg(value_parser = board_name)]
        board: String,
    },
}

/// Does what the command line asks.
pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = Operations::find(&args.cluster).await?;
    let list = cluster.members().await?;
    match args.command {
        Command::List { json: true } => say(serde_json::to_string_pretty(&list)?)?,
        Command::List { json: false } => say(table(&list))?,
        Command::Transfer { board } => {
            check(&list, &board)?;
            let leads =
                |list: &MemberList| find(list, &board).is_ok_and(|m| m.role == Role::Leader);
            let route = format!("members/{board}/transfer");
            let doing = format!("handing leadership to {board}");
            change(&cluster, (Method::POST, &route), &doing, leads).await?;
            say(format!("{board} leads."))?;
        }
        Command::Remove { board, yes } => {
            check(&list, &board)?;
            if !yes {
                confirm(&format!(
                    "remove {board}, which can come back only with a blank card"
                ))?;
            }
            // Asked through its own API, the member is the one to say that it is gone.
            let is_gone = |list: &MemberList| match list.quorum {
                true => find(list, &board).is_err(),
                false => list.seen_by == board && list.summary.contains("has been removed"),
            };
            let (route, doing) = (format!("members/{board}"), format!("removing {board}"));
            let rest = change(&cluster, (Method::DELETE, &route), &doing, is_gone).await?;
            say(format!(
                "{board} is removed. Its Node stays until you switch it off and run `kubectl delete \
                 node {board}`."
            ))?;
            if rest.quorum {
                say(rest.summary)?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The member of this name.
pub fn find<'a>(list: &'a MemberList, name: &str) -> Result<&'a Member> {
    let names = || Vec::from_iter(list.members.iter().map(|m| &*m.name)).join(", ");
    let member = list.members.iter().find(|member| member.name == name);
    member.with_context(|| format!("{name} is not a member; the members are {}", names()))
}

fn check(list: &MemberList, name: &str) -> Result<()> {
    ensure!(
        list.quorum,
        "nothing was changed: {}. If the others are gone for good, see `quorumpi recover --help`",
        list.summary
    );
    find(list, name).map(drop)
}

/// Asks until the change shows. The answer is often lost, since the floating address moves with
/// the leader, and asking again does no harm.
async fn change(
    cluster: &Operations,
    (method, route): (Method, &str),
    doing: &str,
    is_done: impl Fn(&MemberList) -> bool,
) -> Result<MemberList> {
    let (deadline, spinner) = (Instant::now() + PATIENCE, terminal::spinner());
    spinner.set_message(doing.to_owned());
    let mut outcome = None;
    loop {
        let list = cluster.members().await.ok();
        if let Some(list) = list.filter(&is_done) {
            return Ok(list);
        }
        match &outcome {
            Some(Err(Failure::Refused(why))) => bail!("{why}"),
            Some(Err(Failure::Unsure(why))) if Instant::now() > deadline => {
                bail!("{why}; `quorumpi member list` shows whether the change was made")
            }
            _ => ensure!(
                Instant::now() < deadline,
                "the change does not show after {PATIENCE:?}"
            ),
        }
        if !matches!(outcome, Some(Ok(_))) {
            outcome = Some(cluster.call(method.clone(), route, Vec::new()).await);
        }
        sleep(PAUSE).await;
    }
}

/// The list, for a person.
pub fn table(list: &MemberList) -> String {
    let row = |[name, id, address, role, term, log, lag, contact]: [&str; 8]| {
        format!("{name:<12} {id:<3} {address:<16} {role:<9} {term:<5} {log:<10} {lag:<6} {contact}")
    };
    let heading = [
        "MEMBER",
        "ID",
        "ADDRESS",
        "ROLE",
        "TERM",
        "LOG INDEX",
        "LAG",
        "LAST CONTACT",
    ];
    let mut lines = vec![Style::Bold.paint(row(heading))];
    for member in &list.members {
        let number = |value: Option<u64>| value.map_or("-".into(), |value| value.to_string());
        let contact = match member.last_contact_millis {
            _ if member.name == list.seen_by => "(answering)".into(),
            None => "none yet".into(),
            Some(millis @ ..1000) => format!("{millis}ms ago"),
            Some(millis) => format!("{}s ago", millis / 1000),
        };
        let (role, style) = match member.role {
            Role::Leader => ("leader", Some(Style::Yellow)),
            Role::Follower => ("follower", None),
            Role::Learner => ("learner", None),
        };
        let line = row([
            &member.name,
            &member.id.to_string(),
            &member.address,
            role,
            &number(member.term),
            &number(member.log_index),
            &number(member.lag),
            &contact,
        ]);
        lines.push(
            match if member.reachable {
                style
            } else {
                Some(Style::Red)
            } {
                Some(style) => style.paint(line),
                None => line,
            },
        );
    }
    format!("{}\n\n{}", lines.join("\n"), list.summary)
}
