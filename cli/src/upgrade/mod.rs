//! `quorumpi upgrade`: checks a bundle, gives it to the boards, and asks the operators to roll it out.

mod bundle;
mod progress;

use std::{
    io,
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use http::Method;
use kube::Client;
use quorumpi_api::release::{MAX_PART_BYTES, SOURCE_VERSION, parse_version};
use quorumpi_operators::preflight::{Facts, Verdict};

use self::bundle::Bundle;
use crate::{
    client::{self, ClusterArg},
    daemon,
    operations::{Failure, Operations},
    terminal::{self, Style, say},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quorumpi upgrade check dist/arm64/quorumpi-arm64.tar
  quorumpi upgrade start dist/arm64/quorumpi-arm64.tar
  quorumpi upgrade status
  quorumpi upgrade rollback")]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArg,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Say whether the cluster can take a bundle, and print the plan; changes nothing
    #[command(
        after_help = "Exits with 1 if a check fails.\n\nExample:\n  quorumpi upgrade check quorumpi-arm64.tar"
    )]
    Check {
        /// The file that `make dist` writes
        bundle: PathBuf,
    },
    /// Make the checks, and upgrade one board at a time
    #[command(
        after_help = "Once it has begun, the cluster goes on without this command.\n\nExample:\n  quorumpi upgrade start quorumpi-arm64.tar"
    )]
    Start {
        /// The file that `make dist` writes
        bundle: PathBuf,
        /// Return as soon as it has begun
        #[arg(long)]
        no_wait: bool,
    },
    /// Show each board's version, and how far an upgrade has got
    #[command(
        after_help = "Exits with 1 if the last upgrade failed.\n\nExample:\n  quorumpi upgrade status --wait"
    )]
    Status {
        /// Print the ClusterVersion as JSON
        #[arg(long)]
        json: bool,
        /// First wait until no upgrade is under way
        #[arg(long)]
        wait: bool,
    },
    /// Go back to the version before the latest upgrade, finished or not
    #[command(after_help = "Example:\n  quorumpi upgrade rollback")]
    Rollback {
        /// Return as soon as it has begun
        #[arg(long)]
        no_wait: bool,
    },
    /// Write this program and the three daemons beside it as a bundle
    #[command(
        after_help = "Example:\n  target/release/quorumpi upgrade pack next.tar --release 0.1.1"
    )]
    Pack {
        /// The file to write
        bundle: PathBuf,
        /// The version that boards will say they run
        #[arg(long, value_name = "VERSION", default_value = SOURCE_VERSION, value_parser = parse_version)]
        release: quorumpi_api::release::Version,
    },
    /// Restart this board's daemons on trial, as its agent orders on standard input
    #[command(hide = true)]
    Guard,
}

impl Args {
    /// Whether the command is about this very program, and so must not be left to another release's.
    pub fn is_own(&self) -> bool {
        matches!(self.command, Command::Pack { .. } | Command::Guard)
    }
}

pub async fn run(Args { cluster, command }: Args) -> Result<ExitCode> {
    let find = async || client::find(&cluster).await.map(|(client, _)| client);
    let is_well = match command {
        Command::Check { bundle } => {
            let bundle = Bundle::open(&bundle)?;
            check(&gather(&find().await?).await?, &bundle)?
        }
        Command::Start { bundle, no_wait } => {
            start(&cluster, &find().await?, &bundle, no_wait).await?
        }
        Command::Status { json, wait } => progress::status(&find().await?, json, wait).await?,
        Command::Rollback { no_wait } => {
            let client = find().await?;
            let status = progress::version(&client).await?.status;
            let previous = status.previous().with_context(|| {
                format!(
                    "the cluster runs {}, and has no upgrade to take back",
                    status.desired.version
                )
            })?;
            progress::request(&client, previous, no_wait).await?
        }
        Command::Pack { bundle, release } => {
            bundle::pack(&crate::lab::daemon_folder()?, release.to_string(), &bundle)?;
            say(format!(
                "Wrote {}, which holds version {release}.",
                bundle.display()
            ))?;
            true
        }
        Command::Guard => {
            daemon::start_logging()?;
            let order =
                serde_json::from_reader(io::stdin()).context("the agent's order cannot be read")?;
            quorumpi_node_agent::guard(order).await?;
            true
        }
    };
    Ok(if is_well {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn gather(client: &Client) -> Result<Facts> {
    progress::ask(Facts::gather(client))
        .await
        .context("cannot make the checks")
}

/// Prints the findings and, if they allow it, the plan.
fn check(
    facts: &Facts,
    Bundle {
        release, manifest, ..
    }: &Bundle,
) -> Result<bool> {
    let line =
        |mark: String, topic: &str, message: &str| say(format!("{mark}  {topic:<19} {message}"));
    let whole = format!(
        "version {} for {}, and its checksums match",
        release.version, manifest.architecture
    );
    line(Style::Green.paint("ok  "), "bundle", &whole)?;
    let findings = facts.check(release, manifest);
    for finding in &findings {
        let mark = match finding.verdict {
            Verdict::Pass => Style::Green.paint("ok  "),
            Verdict::Warn => Style::Yellow.paint("note"),
            Verdict::Fail => Style::Red.paint("FAIL"),
        };
        line(mark, finding.topic, &finding.message)?;
    }
    let passes = findings.iter().all(|it| it.verdict != Verdict::Fail);
    if passes {
        say(format!("\n{}", Style::Bold.paint("PLAN")))?;
        for (number, step) in (1..).zip(facts.plan(release)) {
            say(format!("{number}. {step}"))?;
        }
    }
    Ok(passes)
}

async fn start(cluster: &ClusterArg, client: &Client, path: &Path, no_wait: bool) -> Result<bool> {
    let bundle = Bundle::open(path)?;
    let facts = gather(client).await?;
    ensure!(
        check(&facts, &bundle)?,
        "a check has failed, so nothing was changed"
    );
    say("")?;
    let operations = Operations::find(cluster).await?;
    for board in facts.lacking(&bundle.release) {
        if let Err(error) = send(&operations, board, &bundle).await {
            bail!("cannot give {board} the bundle: {error:#}; the upgrade has not begun");
        }
        say(format!("{board} has the bundle"))?;
    }
    progress::request(client, &bundle.release, no_wait).await
}

/// A part can be written twice, so one that meets an election or a pulled plug is sent again.
async fn put(operations: &Operations, route: &str, part: Vec<u8>) -> Result<(), Failure> {
    const PATIENCE: Duration = Duration::from_secs(120);
    let began = Instant::now();
    loop {
        match operations.call(Method::PUT, route, part.clone()).await {
            Err(Failure::Unsure(_)) if began.elapsed() < PATIENCE => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            outcome => return outcome.map(drop),
        }
    }
}

async fn send(operations: &Operations, board: &str, bundle: &Bundle) -> Result<()> {
    let route = format!(
        "releases/{board}/{}",
        bundle.release.digest().unwrap_or_default()
    );
    let spinner = terminal::spinner();
    for (name, start, size) in &bundle.contents {
        for offset in (0..*size).step_by(MAX_PART_BYTES) {
            spinner.set_message(format!(
                "sending {name} to {board}: {}%",
                offset * 100 / size
            ));
            let count = (size - offset).min(MAX_PART_BYTES as u64);
            let part = bundle.read(start + offset, count as usize)?;
            put(operations, &format!("{route}/{name}?offset={offset}"), part).await?;
        }
    }
    operations.call(Method::POST, &route, Vec::new()).await?;
    Ok(())
}
