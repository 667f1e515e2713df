//! A user's command in a running container.
//!
//! It gets a conmon of its own, which holds its pipes or its terminal and learns its exit code. Its
//! description is a copy of the container's, so it has the same user, variables and capabilities, and
//! runc puts it in the same namespaces and cgroups.
//!
//! runc also makes it the leader of a *session*, which all that it starts belongs to. That is how
//! they are found when the client goes. One that calls `setsid` has asked to stay, and does.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use nix::sys::signal::Signal;
use oci_spec::runtime::{BoxBuilder, Spec};
use tokio::time::timeout;

use super::{
    Console, ContainerId, Runtime, Size,
    calls::{Reports, succeed},
    console::name_terminal,
    process::{Identity, Process, signal_session},
};
use crate::{
    failure::{Failure, Purpose, blocking, if_present},
    layout::{self, names_in, write_atomically},
    sys,
};

/// How the names of commands' folders begin, in their container's bundle.
const PREFIX: &str = "command-";
const PROCESS_FILE: &str = "process.json";
/// The file in which the next agent finds the command.
const LEADER_FILE: &str = "leader.json";
/// How long a command has between SIGHUP and SIGKILL.
const HANG_UP_GRACE: Duration = Duration::from_secs(2);
/// How often a session is swept for processes that were started during the last sweep.
const MAX_SWEEPS: usize = 16;

/// A command that has been started.
pub struct Command {
    session: i32,
    leader: Process,
    reports: Reports,
    _folder: Folder,
}

/// A command's files, which go when it does.
struct Folder(PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(failure) = layout::remove(&self.0) {
            tracing::warn!("{failure}");
        }
    }
}

impl Runtime {
    /// Connects to the input and output of a container's first process.
    pub fn attach(&self, id: &ContainerId) -> Result<Console, Failure> {
        let action = format!("attach to container {}", id.name);
        // Its socket goes a moment before the pod's status says that it has ended.
        let console = if_present(Console::connect(&self.bundle(id))).to(&action)?;
        console.ok_or("it is not running").to(action)
    }

    /// Starts a command, with a terminal of this size if there is one.
    pub async fn launch(
        &self,
        id: &ContainerId,
        arguments: Vec<String>,
        stdin: bool,
        terminal: Option<Size>,
    ) -> Result<(Command, Console), Failure> {
        const ACTION: &str = "start the command";
        let folder = describe(&self.bundle(id), arguments, terminal)?;
        let mut conmon = self.conmon(id, &folder.0);
        conmon
            .current_dir(&folder.0)
            .args(["--exec", "--exec-attach", "--log-path=none"])
            .args(["--exec-process-spec", PROCESS_FILE])
            .args(stdin.then_some("--stdin"))
            .args(terminal.map(|_| "--terminal"));
        let mut reports = Reports::new(&mut conmon, "_OCI_SYNCPIPE")?;
        let mut listening = Reports::new(&mut conmon, "_OCI_ATTACHPIPE")?;
        // conmon waits for a byte before it does anything, and for another before it runs runc. So
        // no output comes before the console is there to take it.
        let (theirs, mut go) = io::pipe().to(ACTION)?;
        let theirs = sys::bequeath(&mut conmon, theirs.into());
        conmon.env("_OCI_STARTPIPE", theirs.to_string());
        go.write_all(b"\n").to(ACTION)?;
        succeed(conmon, "start conmon").await?;
        listening.next(ACTION).await?;
        let console = Console::connect(&folder.0).to(ACTION);
        go.write_all(b"\n").to(ACTION)?;

        let session = reports.next(ACTION).await?;
        let leader = Identity::of(session);
        let noted = serde_json::to_vec(&leader).to(ACTION);
        let noted = noted.and_then(|json| write_atomically(&folder.0.join(LEADER_FILE), &json));
        let leader = leader.map_or(Ok(Process::GONE), Identity::open).to(ACTION);
        match noted.and(console).and_then(|it| Ok((it, leader?))) {
            Ok((console, leader)) => {
                let command = Command {
                    session,
                    leader,
                    reports,
                    _folder: folder,
                };
                Ok((command, console))
            }
            Err(failure) => kill(session).await.and(Err(failure)),
        }
    }

    /// Ends the commands that lost their clients along with an earlier agent.
    pub(super) async fn end_stray_commands(&self, id: &ContainerId) -> Result<(), Failure> {
        let bundle = self.bundle(id);
        for name in names_in(&bundle)?.iter().filter(|n| n.starts_with(PREFIX)) {
            let folder = Folder(bundle.join(name));
            let saved = fs::read(folder.0.join(LEADER_FILE)).unwrap_or_default();
            let leader = serde_json::from_slice::<Identity>(&saved).ok();
            if let Some(session) = leader.and_then(Identity::living_pid) {
                kill(session).await?;
            }
        }
        Ok(())
    }
}

/// Makes a folder with the description of the container's process, changed to run `arguments`.
fn describe(
    bundle: &Path,
    arguments: Vec<String>,
    terminal: Option<Size>,
) -> Result<Folder, Failure> {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    const ACTION: &str = "read the container's configuration";
    let saved = fs::read(bundle.join("config.json")).to(ACTION)?;
    let spec: Spec = serde_json::from_slice(&saved).to(ACTION)?;
    let mut process = spec.process().clone().ok_or("it is empty").to(ACTION)?;
    process
        .set_args(Some(arguments))
        .set_terminal(Some(terminal.is_some()));
    if let Some(size) = terminal {
        let window = BoxBuilder::default().height(size.height).width(size.width);
        process.set_console_size(Some(window.build().to("size the terminal")?));
        name_terminal(process.env_mut().get_or_insert_default());
    }
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let folder = Folder(bundle.join(format!("{PREFIX}{}-{count}", std::process::id())));
    let json = serde_json::to_vec(&process).to("describe the command")?;
    write_atomically(&folder.0.join(PROCESS_FILE), &json)?;
    Ok(folder)
}

impl Command {
    /// Waits until its first process has exited.
    pub async fn exited(&self) {
        self.leader.exited().await;
    }

    /// Its exit code, or 128 plus the signal that killed it. Its console must have ended.
    pub async fn exit_code(&mut self) -> Result<i32, Failure> {
        self.reports.next("learn the command's exit code").await
    }

    /// Ends it and all that it started, as a terminal does when its line drops, and then by force.
    pub async fn hang_up(self) {
        let session = self.session;
        let ended = async {
            blocking(move || signal_session(session, Signal::SIGHUP)).await?;
            if timeout(HANG_UP_GRACE, self.exited()).await.is_err() {
                tracing::debug!("a command has ignored SIGHUP");
            }
            kill(session).await
        };
        if let Err(failure) = ended.await {
            tracing::warn!("{failure}");
        }
    }
}

async fn kill(session: i32) -> Result<(), Failure> {
    blocking(move || {
        for _ in 0..MAX_SWEEPS {
            if signal_session(session, Signal::SIGKILL)? == 0 {
                break;
            }
        }
        Ok(())
    })
    .await
}
