//! The command lines of `runc` and `conmon`, and what comes back from them.

use std::{
    os::fd::OwnedFd,
    path::Path,
    pin::pin,
    process::{Output, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, Take},
    net::unix::pipe,
    process::{Child, Command},
    time::{sleep, timeout},
};

use super::{ContainerId, Runtime, process::read_pid};
use crate::{
    failure::{Failure, Purpose, blocking},
    layout::{self, log_name},
    sys,
};

/// The size at which a container's log starts afresh.
const LOG_BYTES: u64 = 10 << 20;
/// How long `runc` may take over anything but a user's command.
const RUNC_DEADLINE: Duration = Duration::from_secs(60);
/// How often to look for the process id of a command that is overdue before it has begun.
const PID_FILE_RETRY: Duration = Duration::from_millis(50);
/// How long `runc` has to exit once such a command has been killed.
const EXIT_AFTER_KILL: Duration = Duration::from_secs(1);
/// How much is kept of what a command prints.
const OUTPUT_BYTES: u64 = 10 << 10;

/// A pipe on which conmon reports: each line has a number, or a negative one and runc's complaint.
pub struct Reports(BufReader<Take<pipe::Receiver>>);

impl Reports {
    /// Gives `conmon` the pipe that it looks for under this variable.
    pub fn new(conmon: &mut Command, variable: &str) -> Result<Self, Failure> {
        let (ours, theirs) = std::io::pipe().to("make a pipe for conmon")?;
        let theirs = sys::bequeath(conmon, theirs.into());
        conmon.env(variable, theirs.to_string());
        let ours = pipe::Receiver::from_owned_fd(OwnedFd::from(ours)).to("hear from conmon")?;
        Ok(Self(BufReader::new(ours.take(OUTPUT_BYTES))))
    }

    /// The next number, for which conmon had to do `action`.
    pub async fn next(&mut self, action: &str) -> Result<i32, Failure> {
        #[derive(Deserialize)]
        struct Report {
            data: i32,
            #[serde(default)]
            message: String,
        }
        let mut line = String::new();
        let read = timeout(RUNC_DEADLINE, self.0.read_line(&mut line)).await;
        if read.to(action)?.to(action)? == 0 {
            return Err(Failure::new(action, "conmon has exited"));
        }
        match serde_json::from_str(&line).to("hear from conmon")? {
            Report {
                data: data @ 0.., ..
            } => Ok(data),
            Report { message, .. } => Err(Failure::new(action, plain(&message))),
        }
    }
}

impl Runtime {
    /// A conmon for a process of a container, which keeps its files in `folder`.
    pub(super) fn conmon(&self, id: &ContainerId, folder: &Path) -> Command {
        let name = id.to_string();
        let mut command = Command::new(&self.programs.conmon);
        command
            .env_clear()
            .args(["--api-version=1", "--full-attach", "--no-sync-log"])
            .args(["--cid", &name, "--cuuid", &name, "--name", &name])
            .args([Path::new("--runtime"), &self.programs.runc])
            .args(
                self.runc_options()
                    .map(|option| format!("--runtime-arg={option}")),
            )
            .args([Path::new("--bundle"), folder])
            .args([Path::new("--container-pidfile"), &folder.join("pid")]);
        command
    }

    /// Has conmon run `runc create`, which sets everything up and stops short of the command.
    pub(super) async fn create(&self, id: &ContainerId, console: &[&str]) -> Result<(), Failure> {
        let bundle = self.bundle(id);
        let mut command = self.conmon(id, &bundle);
        command
            // conmon would cut a full path short at its first colon.
            .current_dir(self.layout.pod(&id.pod).data.join(&id.name))
            .args(["--log-path", &format!("k8s-file:{}", log_name(id.attempt))])
            .args(["--log-size-max", &LOG_BYTES.to_string()])
            .args([Path::new("--exit-dir"), &bundle])
            .args([Path::new("--conmon-pidfile"), &bundle.join("conmon.pid")])
            .args(console);
        if self.host.in_user_namespace {
            // Keyrings would count against the small quota of the one real user behind every board.
            command.arg("--no-new-keyring");
        }
        let mut reports = Reports::new(&mut command, "_OCI_SYNCPIPE")?;
        // conmon forks, and the process that the agent started exits at once.
        succeed(command, "start conmon").await?;
        reports.next("create the container").await.map(drop)
    }

    /// Runs a command in a container. Returns nothing if it had to be killed after `limit`.
    pub async fn exec(
        &self,
        id: &ContainerId,
        arguments: &[String],
        limit: Duration,
    ) -> Result<Option<Output>, Failure> {
        // A hook and several probes may be running at once.
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!(
            "exec-{}-{}.pid",
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        );
        let pid_file = self.bundle(id).join(name);
        let outcome = self.exec_noting_pid(id, arguments, limit, &pid_file).await;
        layout::remove(&pid_file).and(outcome)
    }

    async fn exec_noting_pid(
        &self,
        id: &ContainerId,
        arguments: &[String],
        limit: Duration,
        pid_file: &Path,
    ) -> Result<Option<Output>, Failure> {
        let mut command = self.runc_command();
        command
            .arg("exec")
            .arg("--pid-file")
            .arg(pid_file)
            .arg(id.to_string())
            .args(arguments);
        let mut runc = spawn(command).await?;
        let mut output = pin!(output_of(&mut runc));
        if let Ok(output) = timeout(limit, &mut output).await {
            return output.map(Some);
        }
        // On a busy board the command may not have begun yet.
        let begun = async {
            loop {
                match read_pid(pid_file) {
                    Ok(pid) => break pid,
                    Err(_) => sleep(PID_FILE_RETRY).await,
                }
            }
        };
        let action = "kill a command that took too long";
        let pid = tokio::select! {
            ended = &mut output => return ended.map(|_| None),
            pid = timeout(RUNC_DEADLINE, begun) => pid.to(action)?,
        };
        // Killing runc would leave the command running, and killing only a shell would leave what
        // that started. runc gives the command a process group of its own.
        match killpg(Pid::from_raw(pid), Signal::SIGKILL) {
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(errno) => return Err(Failure::new(action, errno)),
        }
        // A process that has left the group can hold runc up for ever. Returning kills runc.
        let ended = timeout(EXIT_AFTER_KILL, output).await;
        ended.ok().transpose().map(|_| None)
    }

    fn runc_options(&self) -> [String; 2] {
        let root = format!("--root={}", self.layout.runc().display());
        let is_rootless = self.host.in_user_namespace || !self.host.has_cgroups;
        [root, format!("--rootless={is_rootless}")]
    }

    fn runc_command(&self) -> Command {
        let mut command = Command::new(&self.programs.runc);
        command.env_clear().args(self.runc_options());
        command
    }

    /// Runs runc, and returns what it printed.
    pub(super) async fn runc(&self, arguments: &[&str]) -> Result<String, Failure> {
        let mut command = self.runc_command();
        command.args(arguments);
        succeed(command, &format!("run `runc {}`", arguments.join(" "))).await
    }
}

/// Starts a program from another thread, since that waits until the disk has delivered it.
async fn spawn(mut command: Command) -> Result<Child, Failure> {
    sys::reset_signals(&mut command);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    let program = command.as_std().get_program().to_owned();
    blocking(move || {
        command
            .spawn()
            .to(format_args!("start {}", program.display()))
    })
    .await
}

/// Runs a program that is expected to succeed, and returns what it printed.
pub async fn succeed(command: Command, action: &str) -> Result<String, Failure> {
    let mut child = spawn(command).await?;
    let output = timeout(RUNC_DEADLINE, output_of(&mut child))
        .await
        .to(action)??;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let complaint = plain(&String::from_utf8_lossy(&output.stderr));
    Err(Failure::new(
        action,
        format_args!("{complaint} ({})", output.status),
    ))
}

async fn output_of(child: &mut Child) -> Result<Output, Failure> {
    async fn head(stream: Option<impl AsyncRead + Unpin>) -> std::io::Result<Vec<u8>> {
        let mut kept = Vec::new();
        if let Some(mut stream) = stream {
            (&mut stream)
                .take(OUTPUT_BYTES)
                .read_to_end(&mut kept)
                .await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        }
        Ok(kept)
    }
    let (stdout, stderr) = (head(child.stdout.take()), head(child.stderr.take()));
    let (stdout, stderr, status) =
        tokio::try_join!(stdout, stderr, child.wait()).to("read a program's output")?;
    Ok(Output {
        status,
        stdout,
        stderr,
    })
}

/// runc's complaint, without the dress of a log line.
fn plain(complaint: &str) -> String {
    let complaint = complaint.trim();
    match complaint.rsplit_once(" msg=") {
        Some((_, quoted)) => serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into()),
        None => complaint.into(),
    }
}
