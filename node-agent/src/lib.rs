//! The node agent: quorumpi's kubelet, container runtime and network plugin in one.
//!
//! It tells the cluster that its board exists (`node`) and is alive (`heartbeat`), and runs the
//! pods that the scheduler binds to it (`pod`). To run one it needs an `image`, an address on the
//! pod `network`, and the container `runtime`. It steers the `traffic` for Services, names and
//! Ingresses, and it removes volumes that it may `reclaim`. It serves the pods' `logs`, `streams` and
//! `usage` to the API servers on its `port`, and shows their state on the board's `lights`. For the
//! cluster's `upkeep` and `monitoring`, it reports on the board and restarts it with new releases.
//!
//! Nothing that runs depends on the agent or on the API. Containers belong to `conmon`, and links
//! and routes to the kernel, so the agent can be killed and pick them up again. Without the API it
//! goes on from what it last knew.
//!
//! Left out: the plugin interfaces by which a kubelet uses other runtimes, networks and storage.

mod failure;
mod heartbeat;
mod image;
mod layout;
mod lights;
mod logs;
mod monitoring;
mod network;
mod node;
mod pod;
mod port;
mod programs;
mod reclaim;
mod runtime;
mod streams;
mod sys;
mod traffic;
mod tree;
mod upkeep;
mod usage;

use std::{convert::Infallible, path::PathBuf, sync::Arc};

use k8s_openapi::api::core::v1::{Node, Service};
use quorumpi_api::{
    address,
    cache::{Caches, Key},
    client,
    clock::Clock,
    config::{BoardConfig, BoardFile},
    events::{Note, Recorder},
    pki,
    setup::Setup,
};
use tokio::sync::watch;

pub use failure::Failure;
pub use image::registry;
pub use node::{MemoryCgroupOff, check_memory_cgroup};
pub use programs::{MissingProgram, missing_programs};
pub use traffic::check_nft;
pub use tree::remove_tree;
pub use upkeep::guard::{Order, run as guard};

use crate::{
    heartbeat::Heartbeat, image::Images, layout::Layout, network::Network, pod::Roster,
    programs::Programs, runtime::Runtime,
};

/// Why the agent cannot run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    MissingPrograms(Vec<MissingProgram>),
    #[error("the node agent needs root to make containers and networks; start it with sudo")]
    NotRoot,
    #[error("another node agent is using {0}; stop it first")]
    AlreadyRunning(PathBuf),
    #[error(
        "{path} has format {found:?}, which this release cannot read; \
         install the release that wrote it, or remove the folder to drop its images and logs"
    )]
    UnknownFormat { path: PathBuf, found: String },
    #[error(transparent)]
    Address(#[from] address::Error),
    #[error(transparent)]
    Pki(#[from] pki::Error),
    #[error(transparent)]
    System(#[from] Failure),
}

/// What the agent's tasks share.
struct Agent {
    config: BoardConfig,
    client: kube::Client,
    clock: Clock,
    events: Recorder,
    heartbeat: Heartbeat,
    layout: Layout,
    images: Arc<Images>,
    sources: image::Sources,
    network: Network,
    runtime: Runtime,
    roster: Roster,
    meter: usage::Meter,
    caches: Caches,
    watches: pod::Watches,
    /// The Services, as last known.
    services: watch::Sender<Vec<Arc<Service>>>,
    facts: pod::Facts,
    upkeep: upkeep::Upkeep,
}

impl Agent {
    /// Says, in the log and in an Event on the Node, that something has been put back.
    fn note_repair(&self, reason: &'static str, message: &str) {
        tracing::warn!("{message}");
        if let Some(node) = self
            .caches
            .of::<Node>()
            .get(&Key::global(&self.config.name))
        {
            self.events.record(Note::warning(&*node, reason, message));
        }
    }
}

/// Runs the agent until `shutdown` completes. It then announces a restart, so that the cluster
/// waits for it, and leaves the containers running. If the whole board is going down, it announces
/// nothing, so that its pods are replaced.
pub async fn run(
    config: BoardConfig,
    shutdown: impl Future<Output = ()> + Send,
) -> Result<(), Error> {
    run_with_file(config.into(), shutdown).await
}

/// Runs the agent as [`run`] does, with all that its configuration file says.
pub async fn run_with_file(
    file: BoardFile,
    shutdown: impl Future<Output = ()> + Send,
) -> Result<(), Error> {
    let mut config = file.board;
    let setup = Setup::running(&config.paths);
    setup.apply(&mut config);
    let programs = Programs::find().map_err(Error::MissingPrograms)?;
    if !nix::unistd::geteuid().is_root() {
        return Err(Error::NotRoot);
    }
    let layout = Layout::new(&config.paths)?;
    let _lock = layout.lock()?;
    let images = Images::open(layout.images(), programs.busybox.clone())?;
    layout.once_per_boot(|| images.sweep())?;

    let outdated = address::watch(&config)?;
    if let Err(off) = check_memory_cgroup() {
        tracing::warn!("{off}");
    }
    let client = client::connect(&config)?;
    let clock = Clock::default();
    let agent = Arc::new(Agent {
        events: Recorder::new(client.clone(), "kubelet", &config.name, clock.clone()),
        heartbeat: Heartbeat::new(&config, client.clone(), clock.clone()),
        images: Arc::new(images),
        sources: image::Sources::new(file.images),
        network: Network::default(),
        runtime: Runtime::new(programs, layout.clone())?,
        roster: Roster::default(),
        meter: usage::Meter::default(),
        caches: Caches::new(client.clone()),
        watches: pod::Watches::default(),
        services: watch::Sender::default(),
        facts: node::facts(config.address)?,
        upkeep: upkeep::Upkeep::new(setup),
        config,
        client,
        clock,
        layout,
    });
    tracing::info!("the agent of node {} has started", agent.config.name);

    let Err(error): Result<Infallible, Error> = tokio::select! {
        never = agent.heartbeat.beat() => Ok(never),
        never = reclaim::run(&agent) => Ok(never),
        never = upkeep::run(&agent) => Ok(never),
        failed = node::maintain(&agent) => failed,
        failed = pod::supervise(&agent) => failed,
        failed = traffic::serve(&agent) => failed,
        failed = image::maintain(&agent) => failed,
        failed = port::serve(&agent) => failed,
        failed = lights::show(&agent) => failed,
        reason = outdated => Err(reason.into()),
        () = shutdown => {
            if !board_is_stopping(&agent.config) {
                agent.heartbeat.announce_restart().await;
            }
            return Ok(());
        }
    };
    Err(error)
}

/// Whether the button or the init system has marked the board as shutting down.
fn board_is_stopping(config: &BoardConfig) -> bool {
    config.power_off_file().exists() || config.paths.run.join("board-stopping").exists()
}
