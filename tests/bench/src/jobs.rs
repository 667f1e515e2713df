//! Which work is given to which cluster.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use crate::{
    alone,
    figures::{Figure, Results, Subject, record},
    lab::{self, Lab},
    plane::Plane,
    process::{Child, run},
    report,
    upstream::Upstream,
    work::{self, deploy, failover, load},
};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub enum Job {
    /// Memory, CPU and disk at rest, and then both failovers
    Failover,
    /// A Deployment of 500
    Deploy,
    /// ConfigMaps over 64 connections
    Writes,
    /// Ours alone, from here on: a worker's memory, a pod's start, and a worker's loss
    Pods,
    /// Writes and reads with one member down, and its return
    Degraded,
    /// Both failovers with busy cores, and with slow syncs
    Strain,
    /// Needless elections under both at once
    Elections,
    /// One change to 1,000 watchers
    Watchers,
    /// 10 nodes and 1,000 pods
    Small,
    /// 100 nodes and 10,000 pods
    Large,
    /// Whether pods that come and go leave anything behind
    Churn,
}

fn word(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value();
    value.map(|it| it.get_name().into()).unwrap_or_default()
}

/// Runs the chosen jobs, or the usual ones. One that fails does not stop the rest.
pub fn run_all(
    jobs: &[Job],
    only: &[Subject],
    minutes: Option<u32>,
    out: &Path,
    results: &mut Results,
) -> Result<()> {
    let is_chosen = |job: &&Job| jobs.contains(job) || (jobs.is_empty() && **job != Job::Churn);
    let mut failed = Vec::new();
    for &job in Job::value_variants().iter().filter(is_chosen) {
        for &subject in Subject::value_variants() {
            let applies = subject == Subject::Ours || job <= Job::Writes;
            if applies && (only.is_empty() || only.contains(&subject)) {
                let name = format!("{}-{}", word(&job), word(&subject));
                eprintln!("{} {name}", jiff::Zoned::now().strftime("%T"));
                let dir = out.join(&name);
                if let Err(error) = run_one(subject, job, minutes, &dir, results) {
                    eprintln!("error: {error:#}; its logs are in {}", dir.display());
                    failed.push(name);
                }
            }
        }
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

fn run_one(
    subject: Subject,
    job: Job,
    minutes: Option<u32>,
    dir: &Path,
    results: &mut Results,
) -> Result<()> {
    if dir.join("boards").exists() {
        run(&mut lab::command(dir, "down --wipe --yes")?)?;
    }
    remove(dir)?;
    fs::create_dir(dir)?;
    let began = Instant::now();
    let mut command = if subject == Subject::Ours {
        let workers = if matches!(job, Job::Pods | Job::Churn) {
            2
        } else {
            0
        };
        run(&mut lab::command(dir, &format!("up --workers {workers}"))?)?;
        lab::command(dir, "exec --")?
    } else {
        // All that it starts is in these namespaces, and ends with them.
        let mut command = Command::new("unshare");
        command.args([
            "--map-root-user",
            "--net",
            "--pid",
            "--kill-child",
            "--mount-proc",
        ]);
        command
    };
    command
        .arg(env::current_exe()?)
        .args(["inside", &word(&subject), &word(&job)]);
    command
        .arg(dir)
        .arg(began.elapsed().as_secs_f64().to_string());
    command.args(minutes.map(|minutes| minutes.to_string()));
    let outcome = gather(&mut command, |figure| results.add(subject, figure));
    if subject == Subject::Ours {
        let wipe = if outcome.is_ok() { " --wipe --yes" } else { "" };
        run(&mut lab::command(dir, &format!("down{wipe}"))?)?;
    }
    outcome?;
    remove(dir)
}

fn remove(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    Ok(())
}

fn gather(command: &mut Command, mut take: impl FnMut(Figure)) -> Result<()> {
    let mut child = Child(command.stdout(Stdio::piped()).spawn()?);
    let output = child.0.stdout.take().context("it has a pipe")?;
    for line in BufReader::new(output).lines() {
        take(serde_json::from_str(&line?)?);
    }
    ensure!(child.0.wait()?.success(), "the job has failed");
    Ok(())
}

/// Does a job, on its cluster's LAN. The cluster's start `began` a little earlier.
pub async fn inside(
    subject: Subject,
    job: Job,
    dir: &Path,
    began: Instant,
    minutes: Option<u32>,
) -> Result<()> {
    if subject != Subject::Ours {
        let mut plane = Upstream::start(dir, subject == Subject::Tuned).await?;
        return compare(&mut plane, job, began).await;
    }
    let lab = &mut Lab::find(dir).await?;
    let length = |usual| Duration::from_secs(60) * minutes.unwrap_or(usual);
    match job {
        Job::Failover | Job::Deploy | Job::Writes => compare(lab, job, began).await,
        Job::Pods => alone::pods::run(lab).await,
        Job::Degraded => alone::degraded::run(lab).await,
        Job::Strain => alone::strain::failovers(lab).await,
        Job::Elections => alone::strain::elections(lab, length(10)).await,
        Job::Watchers => alone::audience::run(lab).await,
        Job::Small => alone::growth::run(lab, 10).await,
        Job::Large => alone::growth::run(lab, 100).await,
        Job::Churn => alone::churn::run(lab, length(60)).await,
    }
}

async fn compare(plane: &mut impl Plane, job: Job, began: Instant) -> Result<()> {
    let client = plane.servers()[0].connect().await?;
    deploy::add_nodes(&client).await?;
    deploy::probe(&client).await?;
    record(report::COLD_START, "s", began.elapsed().as_secs_f64());
    plane.settle().await?;
    match job {
        Job::Failover => {
            // Nodes that never report would be news to the controllers.
            deploy::remove_nodes(&client).await?;
            work::rest::weigh(plane).await?;
            deploy::add_nodes(&client).await?;
            failover::of_leader(plane, report::LEADER, 20, failover::BRISK).await?;
            failover::of_controller(plane, report::CONTROLLER, 5).await
        }
        Job::Deploy => {
            for _ in 0..3 {
                let time = deploy::bind(&client, 500).await?;
                record(report::DEPLOYMENT, "s", time.as_secs_f64());
                work::rest::until_quiet(plane).await?;
            }
            Ok(())
        }
        Job::Writes => {
            for _ in 0..3 {
                work::rest::until_quiet(plane).await?;
                load::writes(plane.servers(), "default")
                    .await?
                    .record(report::WRITES);
            }
            Ok(())
        }
        _ => bail!("only our cluster is given {job:?}"),
    }
}
