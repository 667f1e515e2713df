//! The boards as someone at the table sees them: LEDs, and their history.

use std::{collections::BTreeMap, ops::Range, path::PathBuf};

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde::Deserialize;

use super::{Lab, until};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Board {
    pub name: String,
    pub role: String,
    pub address: String,
    pub power: bool,
    pub pids: Vec<i32>,
    leds: BTreeMap<String, String>,
    pin_file: PathBuf,
}

impl Board {
    /// Its agent's process id, which comes after any control plane's.
    pub fn agent(&self) -> i32 {
        self.pids[usize::from(self.role == "control-plane")]
    }

    pub fn led(&self, name: &str) -> &str {
        &self.leds[name]
    }

    /// The spans of the monotonic clock, in microseconds, in which an LED was in a mode: `steady`
    /// or `blink`, and lit.
    pub fn lit(&self, led: &str, mode: &str) -> Vec<Range<u64>> {
        let mut spans: Vec<Range<u64>> = Vec::new();
        for line in std::fs::read_to_string(&self.pin_file).unwrap().lines() {
            let [at, name, level, how] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{}: {line:?} is not a pin change", self.name);
            };
            let at = at.parse().unwrap();
            if name == led {
                if let Some(open) = spans.last_mut().filter(|span| span.end == u64::MAX) {
                    open.end = at;
                }
                if (level, how) == ("1", mode) {
                    spans.push(at..u64::MAX);
                }
            }
        }
        spans
    }
}

/// Signals one of the lab's own daemons.
pub fn signal(pid: i32, signal: Signal) {
    nix::sys::signal::kill(Pid::from_raw(pid), signal).unwrap();
}

impl Lab {
    pub(super) fn try_boards(&self) -> Result<Vec<Board>, String> {
        #[derive(Deserialize)]
        struct Status {
            boards: Vec<Board>,
        }
        // The exit status says whether the lab is healthy, and often it is not meant to be.
        let output = self.quorumpi("lab status --json").output().unwrap();
        let status = serde_json::from_slice::<Status>(&output.stdout);
        status
            .map(|status| status.boards)
            .map_err(|error| format!("{error}: {output:?}"))
    }

    pub fn boards(&self) -> Vec<Board> {
        self.try_boards().unwrap()
    }

    pub fn board(&self, name: &str) -> Board {
        self.boards()
            .into_iter()
            .find(|board| board.name == name)
            .unwrap()
    }

    /// Waits until a board's LEDs are in these states.
    #[track_caller]
    pub fn until_leds(&self, board: &str, leds: &[(&str, &str)]) {
        let matches = |board: &Board| leds.iter().all(|(led, state)| board.led(led) == *state);
        until(
            &format!("{board} to show {leds:?}"),
            || self.board(board),
            matches,
        );
    }

    /// Waits until a `leader` LED is on, on a board that is not among `except`, and names it.
    #[track_caller]
    pub fn leader(&self, except: &[&str]) -> String {
        let leads = |b: &Board| {
            b.role == "control-plane" && b.led("leader") == "on" && !except.contains(&&*b.name)
        };
        let boards = until(
            "a leader",
            || self.boards(),
            |boards| boards.iter().any(leads),
        );
        boards.into_iter().find(leads).unwrap().name
    }

    /// How often the `leader` LED has moved to another board. Fails if two were ever on together.
    #[track_caller]
    pub fn leader_handovers(&self) -> usize {
        let boards = self.boards();
        let mut spans = Vec::new();
        for board in &boards {
            let lit = board.lit("leader", "steady").into_iter();
            spans.extend(lit.map(|span| (span, &board.name)));
        }
        spans.sort_by_key(|(span, _)| span.start);
        for pair in spans.windows(2) {
            assert!(pair[0].0.end <= pair[1].0.start, "both were on: {pair:?}");
        }
        let moved = spans.windows(2).filter(|pair| pair[0].1 != pair[1].1);
        moved.count()
    }

    /// Runs a script on a board between one run of its control plane and the next.
    pub fn between_runs(&self, board: &str, script: &str) {
        let pid = self.board(board).pids[0];
        signal(pid, Signal::SIGSTOP);
        self.shell(board, script).unwrap();
        signal(pid, Signal::SIGKILL);
    }

    /// The control-plane boards that are not among `except`.
    pub fn members(&self, except: &[&str]) -> Vec<String> {
        let members = self
            .boards()
            .into_iter()
            .filter(|board| board.role == "control-plane");
        members
            .map(|board| board.name)
            .filter(|name| !except.contains(&&**name))
            .collect()
    }

    #[track_caller]
    pub fn until_logged(&self, board: &str, words: &str) {
        let log = || self.must(&format!("logs {board}"));
        until(&format!("{board} to log {words:?}"), log, |log| {
            log.contains(words)
        });
    }
}
