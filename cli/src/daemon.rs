//! What the three daemons' `main`s share: arguments, the release to run, logging, the watchdog and stopping on a signal.

mod heap;
mod journal;
pub(crate) mod launch;
mod watchdog;

use std::{
    fmt::Display,
    io::{self, IsTerminal},
    path::PathBuf,
    pin::Pin,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use clap::{CommandFactory, FromArgMatches, Parser};
use quorumpi_api::{
    config::{self, BoardConfig, BoardFile},
    release,
    setup::{Setup, Start},
};
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// The environment variable that sets how much is logged.
pub(crate) const LOG_VARIABLE: &str = "QUORUMPI_LOG";
/// How long blocking work may delay a daemon's exit.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// One of the programs that run on a board.
#[derive(Clone, Copy, Debug)]
pub struct Daemon {
    /// The name of its executable.
    pub program: &'static str,
    about: &'static str,
}

/// The store, API server, scheduler and controllers.
pub const CONTROL_PLANE: Daemon = Daemon {
    program: release::CONTROL_PLANE,
    about: "Runs this board's store, API server, scheduler and controllers",
};
/// The node agent.
pub const NODE_AGENT: Daemon = Daemon {
    program: release::NODE_AGENT,
    about: "Runs this board's pods",
};
/// The firmware.
pub const FIRMWARE: Daemon = Daemon {
    program: release::FIRMWARE,
    about: "Drives this board's LEDs",
};

/// The daemons that a control-plane board or a worker runs.
pub(crate) fn on_board(is_member: bool) -> &'static [Daemon] {
    if is_member {
        &[CONTROL_PLANE, NODE_AGENT, FIRMWARE]
    } else {
        &[NODE_AGENT, FIRMWARE]
    }
}

#[derive(Parser)]
#[command(
    version,
    after_help = "QUORUMPI_LOG sets the log level: error, warn, info or debug."
)]
struct Args {
    /// The board's configuration
    #[arg(long, value_name = "FILE", default_value = config::DEFAULT_PATH)]
    config: PathBuf,
}

/// A future that ends when the process is asked to stop.
pub type Shutdown = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Runs a daemon with the configuration that the command line names, until it is told to stop.
pub fn main<F, E>(
    daemon: Daemon,
    runtime: runtime::Builder,
    run: impl FnOnce(BoardConfig, Shutdown) -> F,
) -> ExitCode
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    main_with_file(daemon, runtime, |file, shutdown| run(file.board, shutdown))
}

/// Runs a daemon as [`main`] does, with all that its configuration file says.
pub fn main_with_file<F, E>(
    daemon: Daemon,
    mut runtime: runtime::Builder,
    run: impl FnOnce(BoardFile, Shutdown) -> F,
) -> ExitCode
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    let command = Args::command().name(daemon.program).about(daemon.about);
    let args = Args::from_arg_matches(&command.get_matches()).unwrap_or_else(|usage| usage.exit());
    let serve = || {
        if let Some(paths) = launch::paths(&args.config) {
            // The note comes first, so that a guard can stop a release that hangs before it says anything.
            let _ = Start::note(&paths, daemon.program, None);
            launch::become_release(&paths, &Setup::wanted(&paths), daemon.program);
        }
        let config = BoardFile::load(&args.config)?;
        let paths = config.board.paths.clone();
        let setup = Setup::running(&paths);
        start_logging_at(setup.log_level().parse().unwrap_or(LevelFilter::INFO))?;
        if let Err(error) = Start::note(&paths, daemon.program, Some(setup)) {
            tracing::warn!(%error, "cannot note this start, so no upgrade can restart this daemon");
        }
        let runtime = runtime.enable_all().build()?;
        let outcome = runtime.block_on(async {
            tokio::select! {
                // A daemon that fails before it first waits is never reported as started.
                biased;
                stopped = run(config, shutdown_signal()?) => {
                    stopped.map_err(|error| anyhow!("{error}"))
                }
                never = watchdog::reassure() => match never {},
                never = heap::keep_trim() => match never {},
            }
        });
        runtime.shutdown_timeout(EXIT_GRACE);
        outcome?;
        if let Err(error) = Start::forget(&paths, daemon.program) {
            tracing::debug!(%error, "cannot remove the note of this start");
        }
        Ok(ExitCode::SUCCESS)
    };
    crate::report(serve)
}

/// Catches SIGTERM and SIGINT from now on. Needs a runtime.
pub(crate) fn shutdown_signal() -> Result<Shutdown> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot catch SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot catch SIGINT")?;
    Ok(Box::pin(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }))
}

/// Sends logs to the journal under systemd, and otherwise to standard error.
pub(crate) fn start_logging() -> Result<()> {
    start_logging_at(LevelFilter::INFO)
}

/// The environment has the last word on the level.
fn start_logging_at(level: LevelFilter) -> Result<()> {
    let level = match std::env::var(LOG_VARIABLE) {
        Ok(name) if !name.is_empty() => name.parse().map_err(|_| {
            anyhow!("{LOG_VARIABLE} is {name:?}; set it to error, warn, info or debug")
        })?,
        _ => level,
    };
    let mut filter = Targets::new().with_default(level);
    if level < LevelFilter::DEBUG {
        // These log every failed call to an unplugged board, which is no news here.
        filter = filter
            .with_target("openraft", LevelFilter::OFF)
            .with_target("kube_client", LevelFilter::OFF)
            .with_target("netlink_packet_route", LevelFilter::ERROR);
    }
    let output = match journal::layer() {
        Some(journal) => journal.boxed(),
        None => fmt::layer()
            .with_writer(io::stderr)
            .with_ansi(io::stderr().is_terminal())
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(filter)
        .with(output)
        .init();
    Ok(())
}
