//! The note that a daemon leaves as it starts, by which others on its board find and judge it.

use std::{fs, io, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Setup, read_json, write_json};
use crate::{clock::Uptime, config::Paths};

/// A daemon that starts again sooner than this has crashed, and one that lasts so long has stopped crashing.
const STEADY: Duration = Duration::from_secs(10);
/// So many such starts in a row are a crash loop.
const LOOP: u32 = 3;

/// A daemon's latest start.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Start {
    /// Its process id.
    pub pid: i32,
    /// When the kernel made that process, which tells it from a later one with the same id.
    born: String,
    /// When it started.
    pub at: Uptime,
    /// How many starts in a row have come soon after the last.
    hasty: u32,
    /// What it runs with, once it has got as far as knowing.
    pub setup: Option<Setup>,
}

impl Start {
    /// Notes that this process is `program`.
    pub fn note(paths: &Paths, program: &str, setup: Option<Setup>) -> io::Result<()> {
        let (pid, now) = (std::process::id().cast_signed(), Uptime::now());
        let born = birth(pid).ok_or_else(|| io::Error::other("/proc is not mounted"))?;
        let (at, hasty) = match Self::latest(paths, program) {
            Some(own) if (own.pid, &own.born) == (pid, &born) => (own.at, own.hasty),
            Some(last) if now.since(last.at) < STEADY => (now, last.hasty.saturating_add(1)),
            _ => (now, 0),
        };
        let start = Self {
            pid,
            born,
            at,
            hasty,
            setup,
        };
        write_json(&path(paths, program), &start).map(drop)
    }

    /// Notes that `program` ends in good order, so that its next start is no sign of a crash.
    pub fn forget(paths: &Paths, program: &str) -> io::Result<()> {
        fs::remove_file(path(paths, program))
    }

    /// The latest start of `program` since the board was switched on.
    pub fn latest(paths: &Paths, program: &str) -> Option<Self> {
        read_json(&path(paths, program))
    }

    /// Whether its process is still there.
    pub fn is_alive(&self) -> bool {
        birth(self.pid).as_ref() == Some(&self.born)
    }

    /// Whether the daemon keeps ending soon after it starts.
    pub fn is_crash_looping(&self) -> bool {
        self.hasty >= LOOP && Uptime::now().since(self.at) < STEADY
    }
}

fn path(paths: &Paths, program: &str) -> PathBuf {
    paths.run.join(format!("daemons/{program}.json"))
}

/// The kernel's start time of a process that has not ended.
fn birth(pid: i32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| *state != "Z")?;
    fields.nth(18).map(String::from)
}
