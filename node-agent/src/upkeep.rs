//! The agent's part in looking after the cluster: it reports on its board, and takes the board's turn.
//!
//! | module | its job |
//! |---|---|
//! | [`sensors`] | finds what is wrong with the board |
//! | [`releases`] | keeps the releases that are sent to it |
//! | [`guard`] | in a process of its own, restarts the daemons with another setup, and goes back if need be |

pub mod guard;
pub mod releases;
mod sensors;

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use kube::Api;
use parking_lot::Mutex;
use quorumpi_api::{
    board::Report,
    cache::Key,
    platform::{ClusterVersion, Turn, VERSION_NAME},
    release,
    setup::Setup,
    status::Account,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Agent,
    failure::{Failure, Purpose, blocking},
};
use sensors::Sensors;

/// How often the board is looked at. The kernel's under-voltage alarm lasts this long.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// The same while a guard is at work.
const LOOK_ON_TRIAL: Duration = Duration::from_millis(200);
/// How long the cluster has to confirm a turn.
const ASK_DEADLINE: Duration = Duration::from_secs(5);

/// What the rest of the agent shares with this part.
pub struct Upkeep {
    /// What this agent started with.
    pub setup: Setup,
    /// What the Node should say, once that is known.
    pub report: watch::Sender<Option<Report>>,
    pub readings: Mutex<sensors::Readings>,
    /// What is wrong with the rules, and with the routes.
    network_faults: Mutex<BTreeMap<&'static str, String>>,
}

impl Upkeep {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            report: watch::Sender::new(None),
            readings: Mutex::default(),
            network_faults: Mutex::default(),
        }
    }

    /// Notes how the last try at one `part` of the network went.
    pub fn note_network(&self, part: &'static str, failure: Option<&Failure>) {
        let mut faults = self.network_faults.lock();
        match failure {
            Some(failure) => faults.insert(part, failure.to_string()),
            None => faults.remove(part),
        };
    }
}

pub async fn run(agent: &Agent) -> Infallible {
    tokio::select! {
        never = report(agent) => never,
        never = take_turns(agent) => never,
    }
}

async fn report(agent: &Agent) -> Infallible {
    let (upkeep, mut sensors, mut was_kept) = (&agent.upkeep, Sensors::default(), false);
    loop {
        let config = agent.config.clone();
        // A card that hangs must not take the heartbeat with it.
        let look = blocking(move || {
            let (paths, readings) = (&config.paths, sensors::read(&config));
            Ok((
                guard::is_at_work(paths),
                Setup::kept(paths),
                guard::failure(paths),
                readings,
            ))
        });
        let mut pause = LOOK_EVERY;
        if let Ok((is_guarded, mut kept, failure, readings)) = look.await {
            // A kept release that cannot be run leaves the package's programs running, for good.
            kept.release.take_if(|_| upkeep.setup.release.is_none());
            was_kept |= kept == upkeep.setup;
            let faults = Vec::from_iter(upkeep.network_faults.lock().values().cloned());
            let report = Some(Report {
                version: upkeep.setup.release_or_package().version,
                timing: agent.config.cluster.timing.to_string(),
                setup: upkeep.setup.clone(),
                on_trial: is_guarded || !was_kept,
                formats: release::formats(),
                failure,
                alerts: sensors.alerts(&agent.config.name, &readings, &faults),
            });
            *upkeep.readings.lock() = readings;
            upkeep
                .report
                .send_if_modified(|old| std::mem::replace(old, report.clone()) != report);
            pause = if is_guarded { LOOK_ON_TRIAL } else { pause };
        }
        sleep(pause).await;
    }
}

async fn take_turns(agent: &Agent) -> Infallible {
    agent.heartbeat.answered().await;
    let versions = agent.caches.of::<ClusterVersion>();
    let mut changes = versions.subscribe();
    loop {
        let version = versions.get(&Key::global(VERSION_NAME));
        let turn = version.and_then(|it| it.status.turn.clone());
        let Some(turn) = turn.filter(|turn| turn.board == agent.config.name) else {
            changes.changed().await;
            continue;
        };
        if is_due(agent, &turn)
            && let Err(failure) = take(agent, turn).await
        {
            tracing::warn!("{failure}");
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Whether a turn has yet to be tried.
fn is_due(agent: &Agent, turn: &Turn) -> bool {
    let paths = &agent.config.paths;
    // A guard writes its files before it ends, so they are read after its lock.
    !guard::is_at_work(paths)
        && (agent.upkeep.setup != turn.setup || Setup::kept(paths) != turn.setup)
        && guard::failure(paths).is_none_or(|failure| failure.turn != turn.id)
}

/// The turn may have waited for this board's power, so the cluster is first asked whether it still
/// stands, and whether it can spare the board now.
async fn take(agent: &Agent, turn: Turn) -> Result<(), Failure> {
    let config = &agent.config;
    let ask = async {
        let version = Api::<ClusterVersion>::all(agent.client.clone())
            .get(VERSION_NAME)
            .await?;
        Ok::<_, kube::Error>((
            version.status.turn,
            Account::of_members(&agent.client).await?,
        ))
    };
    let action = "ask whether this board may restart";
    let (current, account) = timeout(ASK_DEADLINE, ask).await.to(action)?.to(action)?;
    if current.as_ref() != Some(&turn) || (config.is_member() && !account.can_spare(&config.name)) {
        return Ok(());
    }
    let mut guard = guard::spawn(config.clone(), turn).await?;
    guard.wait().await.map(drop).to("wait for the guard")
}
