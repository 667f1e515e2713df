//! The `quorumpi` command, the lab that it runs, and the daemons' shared `main`.
//!
//! Exit status: 0 when done or healthy, 1 when failed or unhealthy, 2 for wrong usage.

mod args;
mod backup;
mod client;
pub mod daemon;
mod dashboard;
mod demo;
mod doctor;
mod drill;
mod image;
mod init;
mod join;
mod kubeconfig;
mod lab;
mod lesson;
mod member;
mod operations;
mod pki;
mod recover;
mod role;
mod self_test;
mod status;
mod student;
mod terminal;
mod token;
mod trace;
mod upgrade;
mod venue;
mod visit;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use quorumpi_api::{config::DEFAULT_PATH, setup::Setup};

use args::{Args, Command};
use daemon::launch;

/// Runs the `quorumpi` command.
pub fn main() -> ExitCode {
    let args = Args::try_parse();
    // On a board that has been upgraded, this command is that release's too.
    let is_own = args.as_ref().is_ok_and(|args| match &args.command {
        Command::Lab { .. } | Command::Demo { .. } => true,
        Command::Upgrade(args) => args.is_own(),
        _ => false,
    });
    if let Some(paths) = launch::paths(DEFAULT_PATH.as_ref()).filter(|_| !is_own) {
        launch::become_release(&paths, &Setup::kept(&paths), "quorumpi");
    }
    report(|| match args.unwrap_or_else(|usage| usage.exit()).command {
        Command::Lab { folder, command } => lab::run(&folder.resolve()?, command),
        Command::Status { json, cluster } => block_on(status::run(&cluster, json)),
        Command::Trace(args) => block_on(trace::run(args)),
        Command::Dashboard(args) => block_on(dashboard::run(args)),
        Command::Drill(args) => block_on(drill::run(args)),
        Command::Lesson(args) => block_on(lesson::run(args)),
        Command::Image(args) => block_on(image::run(args)),
        Command::Member(args) => block_on(member::run(args)),
        Command::Backup(args) => block_on(backup::run(args)),
        Command::Recover(args) => block_on(recover::run(args)),
        Command::Upgrade(args) => block_on(upgrade::run(args)),
        Command::Doctor(board) => doctor::run(&board),
        Command::Init(args) => init::run(&args),
        Command::Kubeconfig(args) => kubeconfig::run(&args),
        Command::Token(args) => block_on(token::run(args)),
        Command::Student(args) => block_on(student::run(args)),
        Command::Join(args) => block_on(join::run(&args)),
        Command::Role(args) => role::run(&args),
        Command::SelfTest(args) => block_on(self_test::run(args)),
        Command::Demo { folder, kubectl } => block_on(demo::run(&folder.resolve()?, kubectl)),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "quorumpi", &mut script);
            terminal::say(String::from_utf8_lossy(&script).trim_end())?;
            Ok(ExitCode::SUCCESS)
        }
    })
}

/// Turns a failure into a message and an exit status.
fn report(work: impl FnOnce() -> Result<ExitCode>) -> ExitCode {
    work().unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if !error.is::<terminal::ReaderLeft>() {
            eprintln!("error: {error:#}");
        }
        ExitCode::FAILURE
    })
}

/// Runs a future on this thread alone, which is what changing namespaces requires.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(work)
}

/// Treats a file that is already gone as removed.
fn allow_missing(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
