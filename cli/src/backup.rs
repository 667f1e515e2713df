//! `quorumpi backup`: saving, checking and restoring the whole cluster as one file.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::value_parser;
use http::Method;
use jiff::SignedDuration;
use quorumpi_api::operations::{MAX_KEEP, Restored, Schedule, Scheduled};
use quorumpi_control_plane::Archive;

use crate::{
    client::ClusterArg,
    operations::{Failure, Operations},
    terminal::{self, confirm, say},
    token,
};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Whoever holds a backup holds the cluster's keys and Secrets.

Examples:
  quorumpi backup save monday.backup
  quorumpi backup verify monday.backup
  quorumpi backup restore monday.backup
  quorumpi backup schedule --every 1h --keep 24"
)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterArg,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Save every object, and the keys that blank boards need, in a file that only you can read
    #[command(after_help = "Example:\n  quorumpi backup save monday.backup")]
    Save {
        /// Where to save it
        file: PathBuf,
        /// Save what the answering member holds, which may lack the latest writes
        #[arg(long)]
        without_quorum: bool,
        /// Do not ask before replacing a file
        #[arg(long, short)]
        yes: bool,
    },
    /// Check a backup and say what it holds; needs no cluster
    #[command(after_help = "Example:\n  quorumpi backup verify monday.backup")]
    Verify {
        /// The backup
        file: PathBuf,
    },
    /// Take the running cluster's objects back to a backup of it
    #[command(
        after_help = "If the cluster itself is gone, use `lab up --from-backup` or rebuild.yml.

Example:
  quorumpi backup restore monday.backup"
    )]
    Restore {
        /// The backup
        file: PathBuf,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Show or set when every member saves a backup to its own card
    #[command(after_help = "Examples:
  quorumpi backup schedule
  quorumpi backup schedule --every 1h --keep 24
  quorumpi backup schedule --off")]
    Schedule {
        /// The time between backups, such as 30m or 24h
        #[arg(long, value_name = "DURATION", value_parser = token::duration)]
        every: Option<Duration>,
        /// How many of the latest each member keeps
        #[arg(long, value_name = "N", default_value_t = 7, requires = "every",
              value_parser = value_parser!(u16).range(1..=i64::from(MAX_KEEP)))]
        keep: u16,
        /// Make no more, and keep those that there are
        #[arg(long, conflicts_with = "every")]
        off: bool,
    },
}

/// Does what the command line asks.
pub async fn run(args: Args) -> Result<ExitCode> {
    let find = || Operations::find(&args.cluster);
    match args.command {
        Command::Verify { file } => {
            let archive = load(&file)?;
            say(format!(
                "{} is whole.\n{}",
                file.display(),
                describe(&archive)
            ))?;
        }
        Command::Save {
            file,
            without_quorum,
            yes,
        } => save(&find().await?, &file, without_quorum, yes).await?,
        Command::Restore { file, yes } => restore(&find().await?, &file, yes).await?,
        Command::Schedule { every, keep, off } => {
            let (method, body) = match every.map(|every| every.as_secs()) {
                Some(every_seconds) => {
                    let schedule = Schedule {
                        every_seconds,
                        keep,
                    };
                    (Method::PUT, serde_json::to_vec(&schedule)?)
                }
                None if off => (Method::DELETE, Vec::new()),
                None => (Method::GET, Vec::new()),
            };
            let scheduled = find().await?.ask(method, "backup-schedule", body).await?;
            say(describe_schedule(&scheduled)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads and checks a backup.
pub fn load(path: &Path) -> Result<Archive> {
    read(path).map(|(archive, _)| archive)
}

fn read(path: &Path) -> Result<(Archive, Vec<u8>)> {
    let read = || {
        let (mut bytes, limit) = (Vec::new(), Archive::MAX_BYTES);
        File::open(path)?
            .take(limit as u64 + 1)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() <= limit,
            "no backup is larger than {} MiB",
            limit >> 20
        );
        Ok((Archive::decode(&bytes)?, bytes))
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

async fn save(cluster: &Operations, path: &Path, is_local: bool, yes: bool) -> Result<()> {
    let name = path.display();
    if let Ok(there) = path.symlink_metadata() {
        ensure!(
            there.is_file(),
            "{name} is there, and is no plain file; give a file's name"
        );
        if !yes {
            confirm(&format!("replace {name}"))?;
        }
    }
    let spinner = terminal::spinner();
    spinner.set_message("fetching a backup");
    let route = format!("backup?local={is_local}");
    let file = cluster.call(Method::POST, &route, Vec::new()).await;
    let file = file.map_err(|failure| match failure.to_string() {
        why if why.starts_with("no quorum") || why.contains("fenced off") => {
            anyhow!("{why}. With --without-quorum, the member saves what it has")
        }
        why => anyhow!(why),
    })?;
    let archive = Archive::decode(&file).context("nothing was saved")?;
    archive
        .save(path)
        .with_context(|| format!("cannot write {name}"))?;
    drop(spinner);
    say(format!(
        "Saved {name}. It holds the cluster's keys and Secrets, so keep it safe.\n{}",
        describe(&archive)
    ))
}

async fn restore(cluster: &Operations, path: &Path, yes: bool) -> Result<()> {
    let (archive, file) = read(path)?;
    let list = cluster.members().await?;
    ensure!(
        list.quorum,
        "nothing was changed: {}. If the others are gone for good, run `quorumpi recover` first",
        list.summary
    );
    say(describe(&archive))?;
    if !yes {
        confirm(&format!("undo every change since {:.0}", archive.time()))?;
    }
    let spinner = terminal::spinner();
    spinner.set_message("restoring");
    let answer = cluster.ask(Method::POST, "restore", file).await;
    let Restored { revision } = answer.map_err(|error| match error.downcast_ref() {
        Some(Failure::Unsure(why)) => anyhow!(
            "{why}. A restore is made whole or not at all; if it was, the revision in `quorumpi \
             status` has jumped by a billion"
        ),
        _ => error,
    })?;
    drop(spinner);
    say(format!(
        "Restored. The revision has jumped to {revision}, so every watcher lists again."
    ))
}

fn describe(archive: &Archive) -> String {
    let counts = archive.counts().into_iter();
    let counts = Vec::from_iter(counts.map(|(resource, count)| format!("{count} {resource}")));
    let lines = [
        format!(
            "  taken     {:.0}, at revision {}",
            archive.time(),
            archive.revision()
        ),
        format!("  members   {}", archive.members().join(", ")),
        format!("  nodes     {}", archive.nodes().join(", ")),
        format!("  objects   {}", counts.join(", ")),
    ];
    // The names come from a file, and must not steer the terminal.
    lines
        .map(|line| line.replace(char::is_control, "?"))
        .join("\n")
}

fn describe_schedule(scheduled: &Scheduled) -> Result<String> {
    let mut lines = vec![match scheduled.schedule {
        Some(Schedule {
            every_seconds,
            keep,
        }) => format!(
            "Every member saves a backup every {:#}, if anything has changed, and keeps {keep}.",
            SignedDuration::try_from(Duration::from_secs(every_seconds))?
        ),
        None => "No backups are scheduled.".into(),
    }];
    if !scheduled.files.is_empty() {
        lines.push(format!("On {}:", scheduled.seen_by));
        lines.extend(
            scheduled
                .files
                .iter()
                .map(|file| format!("  {}", file.path)),
        );
    }
    Ok(lines.join("\n"))
}
