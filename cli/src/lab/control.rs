//! How commands talk to the supervisor: one line of JSON each way over a Unix socket.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    net::Ipv4Addr,
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::{
    folder::{Entry, Folder},
    plan::Board,
};

/// How long the supervisor has to answer.
const PATIENCE: Duration = Duration::from_secs(60);

/// One of the two things that are plugged into a board.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, clap::ValueEnum)]
pub enum Cord {
    /// The network cable
    Cable,
    /// The power cord
    Power,
}

impl fmt::Display for Cord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cable => "cable",
            Self::Power => "power",
        })
    }
}

/// What a command wants of the supervisor.
#[derive(Deserialize, Serialize)]
pub enum Request {
    /// Nothing but the answer.
    Describe,
    /// Plug or pull a cord.
    SetCord {
        board: String,
        cord: Cord,
        plugged: bool,
    },
    /// Split the LAN. With no groups, make it whole.
    Partition { groups: Vec<String> },
    /// Put a new board in the rack, with a card that holds this join token, and power it on.
    Add { board: Board, token: String },
    /// Give a board such a card in place of its own, and power it on.
    Reflash { board: String, token: String },
}

/// The answer to every request: the lab once it has been carried out, or why it was not.
pub type Reply = Result<Description, String>;

/// The loopback port that leads to the API at each address on the LAN.
pub type Ports = BTreeMap<Ipv4Addr, u16>;

/// The loopback ports that lead to ingress, at the floating address.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct IngressPorts {
    pub http: u16,
    pub https: u16,
}

/// A running lab.
#[derive(Debug, Deserialize, Serialize)]
pub struct Description {
    /// The supervisor's process id.
    pub supervisor: u32,
    pub ports: Ports,
    /// A supervisor of an earlier release has none.
    pub ingress: Option<IngressPorts>,
    /// The dashboard's loopback port. The same holds.
    pub dashboard: Option<u16>,
    pub boards: Vec<BoardState>,
    /// The boards whose pods can be reached from the LAN.
    pub routed: BTreeSet<String>,
}

impl Description {
    /// The lab's folder as the supervisor sees it. Only there is the tmpfs that holds the pins.
    pub fn folder_inside(&self, folder: &Folder) -> Result<Folder> {
        let root = PathBuf::from(format!("/proc/{}/root", self.supervisor));
        Folder::new(&root.join(folder.root().canonicalize()?.strip_prefix("/")?))
    }
}

/// A board and its cords.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BoardState {
    pub board: Board,
    /// The host's id of the board's first process, while it has power.
    pub init: Option<u32>,
    pub cable: bool,
    /// The segment of the LAN that its cable leads to. The user's is 0.
    pub segment: usize,
}

/// A path to a socket in the open folder `dir`. The plain path may be longer than the 107 bytes
/// that a socket's address allows.
pub fn short_path(dir: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()).into()
}

/// A path to the supervisor's socket in the open lab folder `dir`.
pub fn socket_path(dir: &File) -> PathBuf {
    short_path(dir, Entry::Socket.name())
}

/// Connects to the supervisor, if there is one.
pub fn connect(folder: &Folder) -> Result<Option<UnixStream>> {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    match File::open(folder.root()).and_then(|dir| UnixStream::connect(socket_path(&dir))) {
        Ok(stream) => Ok(Some(stream)),
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
        Err(error) => Err(error).with_context(|| {
            format!("cannot reach the lab in {folder}; run this as the user who started it")
        }),
    }
}

/// Has the supervisor carry out `request`.
pub fn ask(folder: &Folder, request: &Request) -> Result<Description> {
    folder.plan()?;
    let mut stream = connect(folder)?.with_context(|| {
        format!(
            "the lab in {folder} is not running; start it with `{}`",
            folder.command("up")
        )
    })?;
    let mut exchange = || -> Result<Reply> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
        let mut line = String::new();
        BufReader::new(&stream).read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    };
    let reply = exchange().with_context(|| {
        let log = folder.path(Entry::Log);
        format!(
            "the lab's supervisor did not answer (its log is {})",
            log.display()
        )
    })?;
    reply.map_err(|refusal| anyhow!(refusal))
}
