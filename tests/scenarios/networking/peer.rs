//! Commands in a pod, and `peer.py` on a pod's network. Neither needs the API, which may be down.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

use crate::harness::{Lab, Pod, run, until};

const SCRIPT: &str = include_str!("peer.py");

impl Lab {
    /// Runs a script in a `hello` pod's container, with its files and its network.
    pub fn inside(&self, pod: &Pod, script: &str) -> Result<String, String> {
        let (node, pid) = (&pod.node, self.container_pid(pod)?);
        let enter = format!("lab exec --board {node} -- nsenter -t {pid} -m -n /bin/sh -c");
        run(self.quorumpi(&enter).arg(format!("PATH=/bin; {script}")))
    }

    /// `peer.py WORDS`, on a pod's network or else on the LAN.
    pub fn peer(&self, pod: Option<&Pod>, words: &str) -> Command {
        let place = pod.map_or("--".into(), |Pod { node, uid, .. }| {
            format!("--board {node} -- nsenter --net=/run/quorumpi/agent/pods/{uid}/net")
        });
        let mut command = self.quorumpi(&format!("lab exec {place} python3 -c"));
        command.arg(SCRIPT).args(words.split_whitespace());
        command
    }
}

/// A `peer.py` that runs until this is dropped.
pub struct Peer {
    child: Child,
    reader: Option<JoinHandle<()>>,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Peer {
    /// Returns once it has said something.
    pub fn start(mut command: Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let lines = Arc::new(Mutex::new(Vec::new()));
        let shared = lines.clone();
        let reader = Some(thread::spawn(move || {
            for line in output.lines() {
                shared.lock().unwrap().push(line.unwrap());
            }
        }));
        let peer = Self {
            child,
            reader,
            lines,
        };
        until("the peer", || peer.lines().len(), |count| *count > 0);
        peer
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }

    /// Waits for `count` further lines that have `words` in them.
    #[track_caller]
    pub fn until_it_says(&self, words: &str, count: usize) {
        let start = self.lines().len();
        let look = || {
            let lines = self.lines().split_off(start);
            let matching = lines.iter().filter(|line| line.contains(words)).count();
            (matching, lines.last().cloned())
        };
        until(words, look, |(matching, _)| *matching >= count);
    }

    /// Lets it finish, and gives all that it said.
    pub fn stop(mut self) -> Vec<String> {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
        self.reader.take().unwrap().join().unwrap();
        self.lines()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // This closes its input first.
        self.child.wait().unwrap();
    }
}
