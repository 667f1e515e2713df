//! `quorumpi drill`: stages a failure, measures the response, and puts things back.
//!
//! Each of the [`plays`] is a few lines that say what is pulled and what must follow. The [`rig`]
//! waits and times, [`hands`] pulls the plugs or has a person do it, and [`workload`] is the small
//! application whose fate is checked. A drill judges what happens, and only reports how fast.

mod hands;
mod plays;
mod rig;
mod workload;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use clap::{ValueEnum, builder::PossibleValuesParser};
use serde::Serialize;
use serde_json::json;

use crate::{
    daemon,
    terminal::{Style, confirm, say},
    token::duration,
    venue::{Venue, VenueArgs},
};
use plays::Drill;
use rig::{Measure, Rig};

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits with 1 if a drill fails.

Examples:
  quorumpi drill list
  quorumpi drill run leader-cable
  quorumpi drill run all --json")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    venue: VenueArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Name the drills
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run one drill, or all
    #[command(after_help = "Example:\n  quorumpi drill run two-members")]
    Run {
        #[arg(value_parser = names())]
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// How long each response may take [default: 60s with fast timing, or else 7m]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        patience: Option<Duration>,
        /// On boards, do not ask before the restore
        #[arg(long, short)]
        yes: bool,
    },
}

fn names() -> PossibleValuesParser {
    let drills = Drill::value_variants()
        .iter()
        .filter_map(Drill::to_possible_value);
    PossibleValuesParser::new(drills.chain(["all".into()]))
}

/// A drill's name, and what it shows.
fn describe(drill: Drill) -> (String, String) {
    let value = drill.to_possible_value().expect("no drill is hidden");
    let about = value.get_help().map(ToString::to_string);
    (value.get_name().into(), about.unwrap_or_default())
}

#[derive(Serialize)]
struct Report {
    name: String,
    passed: bool,
    steps: Vec<Measure>,
    failure: Option<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut drills = Drill::value_variants().to_vec();
    let (name, json, patience, yes) = match args.command {
        Command::List { json } => return list(&drills, json),
        Command::Run {
            name,
            json,
            patience,
            yes,
        } => (name, json, patience, yes),
    };
    drills.retain(|drill| name == "all" || describe(*drill).0 == name);
    let venue = args.venue.find().await?;
    if venue.lab.is_none() && !yes && drills.contains(&Drill::BackupRestore) {
        confirm(
            "restore a backup a moment after saving it, and so undo anyone's writes in between",
        )?;
    }
    let reports = run_all(&venue, &drills, patience, json).await?;
    let passed = reports.iter().filter(|it| it.passed).count();
    if json {
        let all = json!({"passed": passed == reports.len(), "drills": reports});
        say(serde_json::to_string_pretty(&all)?)?;
    } else if reports.len() > 1 {
        say(format!("{passed} of {} drills passed.", reports.len()))?;
    }
    Ok(ExitCode::from(u8::from(passed < reports.len())))
}

fn list(drills: &[Drill], json: bool) -> Result<ExitCode> {
    let drills = drills.iter().copied().map(describe);
    if json {
        let drills =
            Vec::from_iter(drills.map(|(name, about)| json!({"name": name, "about": about})));
        say(serde_json::to_string_pretty(&json!({"drills": drills}))?)?;
    } else {
        for (name, about) in drills {
            say(format!("{name:<18} {about}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn run_all(
    venue: &Venue,
    drills: &[Drill],
    patience: Option<Duration>,
    json: bool,
) -> Result<Vec<Report>> {
    let mut interrupted = Box::pin(daemon::shutdown_signal()?);
    let (rig, mut reports) = (Rig::new(venue, patience, !json).await?, Vec::new());
    for &drill in drills {
        let (name, about) = describe(drill);
        rig.tell(format!("{}: {about}", Style::Bold.paint(&name)));
        let outcome = tokio::select! {
            outcome = plays::play(drill, &rig) => Some(outcome),
            () = &mut interrupted => None,
        };
        let Some(outcome) = outcome else {
            rig.put_back()?;
            workload::remove(&rig).await?;
            bail!("interrupted");
        };
        let outcome = outcome.and(rig.put_back().context("cannot put the plugs back"));
        let failure = outcome.err().map(|error| format!("{error:#}"));
        rig.tell(match &failure {
            Some(why) => format!(
                "  {} {why}\n{} {name}\n",
                Style::Red.paint('✗'),
                Style::Red.paint("FAIL")
            ),
            None => format!("{} {name}\n", Style::Green.paint("PASS")),
        });
        reports.push(Report {
            name,
            passed: failure.is_none(),
            steps: rig.take_measures(),
            failure,
        });
    }
    if let Err(error) = workload::remove(&rig).await {
        eprintln!("warning: {error:#}");
    }
    Ok(reports)
}
