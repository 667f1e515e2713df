//! Processes that are not the agent's children, and may be older than the agent.

use std::{fs, io, os::fd::OwnedFd, path::Path};

use nix::{errno::Errno, sys::signal::Signal};
use serde::{Deserialize, Serialize};
use tokio::io::unix::AsyncFd;

use crate::{
    failure::{Failure, Purpose},
    layout::names_in,
    sys,
};

/// The process id that runc or conmon has written to `file`.
pub fn read_pid(file: &Path) -> Result<i32, Failure> {
    let action = format!("read a process id from {}", file.display());
    let text = fs::read_to_string(file).to(&action)?;
    text.trim().parse().to(action)
}

/// Names one process for as long as the board is on. Its id alone may be given to another.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Identity {
    pid: i32,
    /// When it started, in clock ticks since boot.
    started: u64,
}

impl Identity {
    /// The living process whose id is in `file`.
    pub fn from_file(file: &Path) -> Result<Self, Failure> {
        Self::of(read_pid(file)?)
            .ok_or("it has exited")
            .to(format_args!("find the process named in {}", file.display()))
    }

    /// The process that has this id now.
    pub fn of(pid: i32) -> Option<Self> {
        let started = Stat::of(pid)?.started;
        Some(Self { pid, started })
    }

    /// Its id, unless it is gone.
    pub fn living_pid(self) -> Option<i32> {
        (Self::of(self.pid) == Some(self)).then_some(self.pid)
    }

    /// Takes hold of the process, or of the fact that it has exited.
    pub fn open(self) -> io::Result<Process> {
        match sys::pidfd_open(self.pid) {
            // Checked after the open, so that the pidfd cannot be a later process's.
            _ if Self::of(self.pid) != Some(self) => Ok(Process::GONE),
            Ok(pidfd) => Ok(Process(Some(sys::watch(pidfd)?))),
            Err(errno) => Err(errno.into()),
        }
    }
}

/// Some of what `/proc` says of a process.
struct Stat {
    is_zombie: bool,
    session: i32,
    started: u64,
}

impl Stat {
    fn of(pid: i32) -> Option<Self> {
        // Places among the fields that follow the command's name.
        const STATE: usize = 0;
        const SESSION: usize = 3;
        const START_TIME: usize = 19;
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
        Some(Self {
            is_zombie: *fields.get(STATE)? == "Z",
            session: fields.get(SESSION)?.parse().ok()?,
            started: fields.get(START_TIME)?.parse().ok()?,
        })
    }
}

/// Signals every living process of a session, and counts them. No system call does that.
pub fn signal_session(session: i32, signal: Signal) -> Result<usize, Failure> {
    let is_member = |pid| Stat::of(pid).is_some_and(|it| it.session == session && !it.is_zombie);
    let names = names_in(Path::new("/proc"))?;
    let pids = names.iter().filter_map(|name| name.parse().ok());
    let mut count = 0;
    for pid in pids.filter(|pid| session > 1 && is_member(*pid)) {
        // Checked again after the open, so that the pidfd cannot be a later process's.
        let sent = sys::pidfd_open(pid).and_then(|pidfd| match is_member(pid) {
            true => sys::pidfd_signal(&pidfd, signal),
            false => Err(Errno::ESRCH),
        });
        match sent {
            Ok(()) => count += 1,
            Err(Errno::ESRCH) => {}
            Err(errno) => return Err(Failure::new(format_args!("send {signal} to {pid}"), errno)),
        }
    }
    Ok(count)
}

/// A process that can be waited for and signalled, with no risk of mistaking another for it.
pub struct Process(Option<AsyncFd<OwnedFd>>);

impl Process {
    /// One that has exited.
    pub const GONE: Self = Self(None);

    /// Waits until it has exited.
    pub async fn exited(&self) {
        if let Some(pidfd) = &self.0
            && pidfd.readable().await.is_err()
        {
            // Tokio is shutting down, which says nothing about the process.
            std::future::pending().await
        }
    }

    /// Sends a signal, unless it has exited.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match self
            .0
            .as_ref()
            .map(|pidfd| sys::pidfd_signal(pidfd.get_ref(), signal))
        {
            None | Some(Ok(()) | Err(Errno::ESRCH)) => Ok(()),
            Some(Err(errno)) => Err(errno.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[tokio::test]
    async fn a_process_that_merely_has_the_same_id_is_left_alone() {
        let mut child = std::process::Command::new("sleep")
            .arg("60")
            .spawn()
            .unwrap();
        let identity = Identity::of(child.id() as i32).unwrap();

        let earlier = Identity {
            started: identity.started - 1,
            ..identity
        }
        .open()
        .unwrap();
        earlier.signal(Signal::SIGKILL).unwrap();
        earlier.exited().await;

        let process = identity.open().unwrap();
        process.signal(Signal::SIGTERM).unwrap();
        process.exited().await;
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
    }
}
