//! The benchmark behind `docs/performance.md`.
//!
//! A *job* gets a new cluster of its own: our lab, or Kubernetes with etcd. This program starts
//! itself again on that cluster's private LAN, and the copy prints what it has measured.
//!
//! | module | its job |
//! |---|---|
//! | `jobs` | which work is given to which cluster |
//! | `plane`, `lab`, `upstream` | three members whose cables can be pulled |
//! | `work` | what both kinds of cluster are given |
//! | `alone` | what only ours is |
//! | `client`, `process` | talking to a cluster, and weighing its programs |
//! | `figures`, `report`, `chart` | the results |

mod alone;
mod chart;
mod client;
mod figures;
mod jobs;
mod lab;
mod plane;
mod process;
mod report;
mod upstream;
mod work;

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::{
    figures::{Results, Subject},
    jobs::Job,
};

/// Measures quorumpi, beside Kubernetes
#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs jobs, each on a new cluster. QUORUMPI_BIN_DIR, UPSTREAM_BIN and KUBECTL name the programs
    Run {
        /// Where the clusters' disks and results.json go. It must be on a real disk
        #[arg(long)]
        out: PathBuf,
        /// Where to draw the comparison
        #[arg(long)]
        chart: Option<PathBuf>,
        /// Whose clusters to measure [default: all]
        #[arg(long, value_delimiter = ',')]
        only: Vec<Subject>,
        /// The length of the jobs that only wait and see [default: 10 for elections, 60 for churn]
        #[arg(long)]
        minutes: Option<u32>,
        /// [default: all but churn]
        jobs: Vec<Job>,
    },
    /// Measures the cluster that KUBECONFIG names, and then times the plugs that you pull
    Own,
    #[command(hide = true)]
    Inside {
        subject: Subject,
        job: Job,
        dir: PathBuf,
        /// How many seconds the cluster has already spent on starting
        spent: f64,
        minutes: Option<u32>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Args::parse().command {
        Command::Run {
            out,
            chart,
            only,
            minutes,
            jobs,
        } => {
            fs::create_dir_all(&out)?;
            let (out, mut results) = (out.canonicalize()?, Results::new()?);
            let outcome = jobs::run_all(&jobs, &only, minutes, &out, &mut results);
            fs::write(
                out.join("results.json"),
                serde_json::to_vec_pretty(&results)?,
            )?;
            print!("{}", report::tables(&results));
            if let Some((path, drawing)) = chart.zip(chart::draw(&results)) {
                fs::write(path, drawing)?;
            }
            outcome
        }
        Command::Own => work::own::run().await,
        Command::Inside {
            subject,
            job,
            dir,
            spent,
            minutes,
        } => {
            let began = Instant::now() - Duration::from_secs_f64(spent);
            jobs::inside(subject, job, &dir, began, minutes).await
        }
    }
}
