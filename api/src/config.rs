//! A board's configuration: the one TOML file that all three of its daemons read.

mod check;
mod file;
mod firmware;
mod images;
mod mistake;
#[cfg(test)]
mod tests;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{pki::Pki, timing::Profile};

pub use file::BoardFile;
pub use firmware::{BLINKT_PINS, BUTTON, FirmwareConfig, Mode, Wire, kit_line};
pub use images::{ANY_REGISTRY, Endpoint, ImagesConfig, RegistryConfig};

/// Where the daemons look for their configuration unless told otherwise.
pub const DEFAULT_PATH: &str = "/etc/quorumpi/board.toml";
/// The API's port, on each control-plane board and on the floating address.
pub const API_PORT: u16 = 6443;
/// The port on which the store's members talk to each other.
pub const PEER_PORT: u16 = 2380;
/// The port on which an agent serves logs to the API servers.
pub const AGENT_PORT: u16 = 10250;
/// The most control-plane boards that a cluster can have.
pub const MAX_MEMBERS: usize = 7;
/// The prefix length of each node's share of the pod range.
pub const NODE_PREFIX_LEN: u8 = 24;

/// What all of a board's daemons are told. A [`BoardFile`] has the rest.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct BoardConfig {
    /// The board's name, which is also its Node's.
    pub name: String,
    /// The board's own address on the LAN.
    pub address: Ipv4Addr,
    /// The network interface that carries that address.
    pub interface: String,
    /// Where the board keeps its files.
    #[serde(default)]
    pub paths: Paths,
    /// What is the same on every board.
    pub cluster: ClusterConfig,
    /// How the LEDs are driven and the button is read.
    #[serde(default)]
    pub firmware: FirmwareConfig,
}

/// Where a board keeps its files.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Paths {
    /// What outlives a power cut: the store, images and container logs.
    pub data: PathBuf,
    /// What a power cut erases: sockets and the state of running containers.
    pub run: PathBuf,
    /// Certificates and keys.
    pub pki: PathBuf,
}

impl Paths {
    /// The socket on which the firmware listens for signals.
    pub fn firmware_socket(&self) -> PathBuf {
        self.run.join("firmware.sock")
    }

    /// The socket on which the firmware gives its metrics to whoever connects.
    pub fn firmware_metrics_socket(&self) -> PathBuf {
        self.run.join("firmware-metrics.sock")
    }
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            data: "/var/lib/quorumpi".into(),
            run: "/run/quorumpi".into(),
            pki: "/etc/quorumpi/pki".into(),
        }
    }
}

/// The part of the configuration that is the same on every board.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterConfig {
    /// The timing profile.
    #[serde(default)]
    pub timing: Profile,
    /// The address that the control-plane boards float between them.
    pub floating_address: Ipv4Addr,
    /// The addresses that pods get. Each node is given a /24 of it.
    pub pod_range: Ipv4Net,
    /// Whether control-plane boards take ordinary pods, as they do when there are no workers.
    #[serde(default)]
    pub compact: bool,
    /// The control-plane boards that found the cluster, and where to look for it afterwards. A
    /// board is a control-plane board if its own file lists it here.
    pub members: Vec<Member>,
}

/// One control-plane board.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    /// The board's name.
    pub name: String,
    /// The board's own address.
    pub address: Ipv4Addr,
}

impl Member {
    /// Where this board serves the API.
    pub fn api(&self) -> SocketAddr {
        (self.address, API_PORT).into()
    }
}

/// Why a configuration file cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot read the board's configuration {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("the board's configuration {path} is wrong: {problem}")]
    Invalid { path: PathBuf, problem: String },
}

impl BoardConfig {
    /// Reads and checks a configuration file. A mistake is reported with its line and key.
    pub fn load(path: &Path) -> Result<Self, Error> {
        BoardFile::load(path).map(|file| file.board)
    }

    /// Whether this board is one of the control plane's.
    pub fn is_member(&self) -> bool {
        self.cluster.members.iter().any(|m| m.name == self.name)
    }

    /// The board's certificates and keys.
    pub fn pki(&self) -> Pki {
        Pki::new(&self.paths.pki)
    }

    /// The socket on which the firmware listens for signals.
    pub fn firmware_socket(&self) -> PathBuf {
        self.paths.firmware_socket()
    }

    /// The socket on which the control plane listens for [`HAND_OVER`](crate::signal::HAND_OVER).
    pub fn control_plane_socket(&self) -> PathBuf {
        self.paths.run.join("control-plane.sock")
    }

    /// The file whose appearance asks the board's init to shut it down.
    pub fn power_off_file(&self) -> PathBuf {
        self.paths.run.join("power-off")
    }
}
