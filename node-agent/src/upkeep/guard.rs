//! The guard: it restarts a board's daemons with another setup, and keeps that only if they prove healthy.
//!
//! It is a process of its own, and of the release that the board ran before. So the way back depends
//! on nothing that is being tried. It only stops the daemons: the board's init starts them again, as
//! after any exit, and they then find the [trial](quorumpi_api::setup).

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use quorumpi_api::{
    alert::Name,
    board::{self, Report},
    client,
    clock::Uptime,
    config::{BoardConfig, Paths},
    platform::{TRIAL_SECONDS, Turn},
    release::{CONTROL_PLANE, FIRMWARE, NODE_AGENT},
    setup::{Setup, Start, is_locked, read_json, write_json},
    status::Account,
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};

use super::releases;
use crate::failure::{Failure, Purpose, if_present};

/// The pause between looks at the daemons.
const PAUSE: Duration = Duration::from_millis(200);
/// How long they must stay healthy for a trial to succeed.
const SETTLE: Duration = Duration::from_secs(2);
/// How long one has to stop before it is killed.
const STOPPING_TIME: Duration = Duration::from_secs(10);
/// How long the API has to answer one look.
const ASK_DEADLINE: Duration = Duration::from_secs(10);

/// What a guard is to do.
#[derive(Debug, Deserialize, Serialize)]
pub struct Order {
    config: BoardConfig,
    turn: Turn,
}

/// Why the daemons did not prove healthy.
enum Trouble {
    /// The setup is to blame.
    Crash(String),
    /// That may be the setup's doing, or a pulled cable's.
    Delay(String),
}

fn lock_file(paths: &Paths) -> PathBuf {
    paths.run.join("guard.lock")
}

fn failure_file(paths: &Paths) -> PathBuf {
    paths.run.join("failed-trial.json")
}

pub fn is_at_work(paths: &Paths) -> bool {
    is_locked(&lock_file(paths))
}

/// The board's last trial, if that failed.
pub fn failure(paths: &Paths) -> Option<board::Failure> {
    read_json(&failure_file(paths))
}

/// Starts a guard that outlives this agent.
pub async fn spawn(config: BoardConfig, turn: Turn) -> Result<Child, Failure> {
    let program = std::env::current_exe().to("find the agent's own program")?;
    let program = program.with_file_name("quorumpi");
    let action = format!("start {} to guard a restart", program.display());
    let mut command = Command::new(program);
    command
        .args(["upgrade", "guard"])
        .process_group(0)
        .stdin(Stdio::piped());
    let mut guard = command.spawn().to(&action)?;
    let order = serde_json::to_vec(&Order { config, turn }).to(&action)?;
    let mut input = guard.stdin.take().ok_or("it has no input").to(&action)?;
    input.write_all(&order).await.to(&action)?;
    Ok(guard)
}

/// Carries out an order. A setup that fails is no error of the guard's, and is reported by the agent.
pub async fn run(Order { config, turn }: Order) -> Result<(), Failure> {
    let paths = &config.paths;
    let lock = File::create(lock_file(paths)).to("take the guard's lock")?;
    lock.lock().to("take the guard's lock")?;
    if_present(fs::remove_file(failure_file(paths))).to("forget the last trial")?;
    let why = match attempt(&config, &turn).await {
        Ok(None) => return Ok(()),
        Ok(Some(why)) => why,
        Err(failure) => failure.to_string(),
    };
    tracing::error!("the trial has failed: {why}");
    let (turn, setup) = (turn.id, turn.setup);
    let failure = board::Failure { turn, setup, why };
    write_json(&failure_file(paths), &failure)
        .map(drop)
        .to("note the failure")
}

/// Gives the reason, if the setup has proved bad.
async fn attempt(
    config: &BoardConfig,
    Turn {
        setup,
        trial_seconds,
        ..
    }: &Turn,
) -> Result<Option<String>, Failure> {
    let (paths, before) = (&config.paths, Setup::kept(&config.paths));
    if let Some(release) = &setup.release {
        let (folder, digest) = paths
            .release(release)
            .zip(release.digest())
            .ok_or("its name is no checksum")
            .to("use the release")?;
        if let Err(failure) = releases::verify(&folder, digest) {
            // Without its manifest it is in no stock, and is sent again.
            if_present(fs::remove_file(
                folder.join(quorumpi_api::release::MANIFEST),
            ))
            .to("drop a damaged release")?;
            return Err(failure);
        }
    }
    let seconds = trial_seconds.clamp(TRIAL_SECONDS.start(), TRIAL_SECONDS.end());
    let time = Duration::from_secs(seconds.unsigned_abs());
    let has_firmware = Start::latest(paths, FIRMWARE).is_some_and(|it| it.is_alive());
    // The agent goes first, while its own board's API server is there to hear that it will be back.
    let daemons = [
        (NODE_AGENT, true),
        (CONTROL_PLANE, config.is_member()),
        (FIRMWARE, has_firmware),
    ];
    let daemons = Vec::from_iter(daemons.into_iter().filter(|it| it.1).map(|it| it.0));

    tracing::info!(
        version = setup.release_or_package().version,
        setup.timing,
        setup.log_level,
        "restarting the daemons on trial"
    );
    let trial = setup.try_out(paths).to("begin the trial")?;
    let trouble = match restart(config, &daemons, setup, time).await {
        Ok(()) => match keep(paths, &before, setup) {
            Ok(()) => return Ok(None),
            Err(failure) => Trouble::Crash(failure.to_string()),
        },
        Err(trouble) => trouble,
    };
    drop(trial);
    let (Trouble::Crash(why) | Trouble::Delay(why)) = &trouble;
    tracing::warn!("going back, because {why}");
    let is_back = restart(config, &daemons, &before, time).await.is_ok();
    Ok(match trouble {
        Trouble::Delay(_) if !is_back => {
            tracing::warn!("the board is no healthier as it was, so the trial will be made again");
            None
        }
        Trouble::Crash(why) | Trouble::Delay(why) => Some(why),
    })
}

fn keep(paths: &Paths, before: &Setup, setup: &Setup) -> Result<(), Failure> {
    if before.release != setup.release {
        write_json(&releases::previous_file(paths), &before.release)
            .to("note the previous release")?;
    }
    setup.keep(paths).to("keep the new setup")?;
    tracing::info!("the trial has succeeded, and the board keeps its new setup");
    Ok(())
}

/// Stops the daemons, and waits until they are back with `setup`, and healthy.
async fn restart(
    config: &BoardConfig,
    daemons: &[&str],
    setup: &Setup,
    time: Duration,
) -> Result<(), Trouble> {
    let (paths, began) = (&config.paths, Uptime::now());
    for daemon in daemons {
        if let Some(start) = Start::latest(paths, daemon).filter(|it| it.at < began) {
            stop(&start).await;
        }
    }
    let (deadline, mut healthy_since) = (Instant::now() + time, None);
    let mut firsts = vec![None::<Start>; daemons.len()];
    loop {
        let mut lack = None;
        for (daemon, first) in daemons.iter().zip(&mut firsts) {
            let latest = Start::latest(paths, daemon).filter(|it| it.at >= began);
            *first = first.take().or(latest.clone());
            let is_gone = first.as_ref().is_some_and(|it| !it.is_alive());
            match latest.and_then(|it| it.setup) {
                _ if is_gone => return Err(Trouble::Crash(format!("{daemon} crashed"))),
                Some(running) if running == *setup => {}
                Some(_) => return Err(Trouble::Crash(format!("{daemon} cannot be run"))),
                None => lack = Some(format!("{daemon} had not started")),
            }
        }
        if lack.is_none() {
            let answer = timeout(ASK_DEADLINE, check_cluster(config, setup)).await;
            lack = answer.unwrap_or(Err("the API did not answer".into())).err();
        }
        match lack {
            None if healthy_since.get_or_insert(Instant::now()).elapsed() >= SETTLE => {
                return Ok(());
            }
            None => {}
            Some(lack) if Instant::now() > deadline => {
                return Err(Trouble::Delay(format!(
                    "after {} s, {lack}",
                    time.as_secs()
                )));
            }
            Some(_) => healthy_since = None,
        }
        sleep(if healthy_since.is_some() {
            SETTLE / 2
        } else {
            PAUSE
        })
        .await;
    }
}

async fn stop(start: &Start) {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let deadline = Instant::now() + STOPPING_TIME;
        if start.pid > 1 && start.is_alive() && kill(Pid::from_raw(start.pid), signal).is_ok() {
            while start.is_alive() && Instant::now() < deadline {
                sleep(PAUSE / 10).await;
            }
        }
    }
}

/// Fails unless the cluster has heard the board's new agent, and a member's own API server serves.
async fn check_cluster(config: &BoardConfig, setup: &Setup) -> Result<(), String> {
    // A member's new client begins with its own board.
    let client = client::connect(config).map_err(|error| error.to_string())?;
    let silent = |error| {
        format!(
            "the API did not answer: {}",
            crate::heartbeat::explain(&error)
        )
    };
    let node = Api::<Node>::all(client.clone())
        .get(&config.name)
        .await
        .map_err(silent)?;
    if !board::is_ready(&node) || Report::of(&node).is_none_or(|it| it.setup != *setup) {
        return Err("its agent had not reported the node ready".into());
    }
    if config.is_member() {
        let Account { view, firing } = Account::of_members(&client).await.map_err(silent)?;
        let is_down = firing
            .iter()
            .any(|it| it.name == Name::MemberDown && it.board == config.name);
        if view.seen_by != config.name || view.leader.is_none() || is_down {
            return Err("its store was not serving".into());
        }
    }
    Ok(())
}
