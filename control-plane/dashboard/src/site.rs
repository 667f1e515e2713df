//! What the dashboard needs from whoever serves it.

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use futures::future::BoxFuture;
use quorumpi_api::{chronicle::Moment, config::Member};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

/// `on`, `off` or `blink`, by the LED's name.
pub type Leds = BTreeMap<String, String>;

/// A board or a lab.
pub trait Site: Send + Sync + 'static {
    /// The board's name. A lab has none.
    fn board(&self) -> Option<&str>;

    /// The members to ask.
    fn members(&self) -> Vec<Member>;

    /// The floating address, if the page is served there too.
    fn floating_address(&self) -> Option<Ipv4Addr>;

    /// The certificate with which to ask them.
    fn tls(&self) -> Arc<rustls::ClientConfig>;

    /// Connects to a port of a board.
    fn dial<'a>(&'a self, _board: &'a str, at: SocketAddr) -> BoxFuture<'a, io::Result<TcpStream>> {
        Box::pin(TcpStream::connect(at))
    }

    /// Whether a token opens the whole page.
    fn admits(&self, token: &str) -> bool;

    /// Whether boards and Raft are shown without one.
    fn is_open(&self) -> bool;

    /// The lab, if this is one.
    fn lab(&self) -> Option<&dyn Lab> {
        None
    }
}

/// What only a lab can see and do.
pub trait Lab: Send + Sync {
    /// Looks at the cords and the LEDs.
    fn bench(&self) -> BoxFuture<'_, Result<Bench, String>>;

    /// Does what a user has clicked.
    fn act(&self, control: Control) -> BoxFuture<'_, Result<(), String>>;

    /// Sends one request to the demo. Gives nothing if no Ingress leads to it.
    fn knock(&self) -> BoxFuture<'_, Option<Knock>>;
}

/// A lab's boards, as someone at the table sees them.
#[derive(Clone, Debug, Default)]
pub struct Bench {
    /// The boards.
    pub boards: Vec<BenchBoard>,
    /// When plugs were pulled and put back.
    pub moments: Vec<Moment>,
}

/// One of them.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct BenchBoard {
    pub name: String,
    pub address: Ipv4Addr,
    pub is_member: bool,
    pub cords: Cords,
    pub leds: Leds,
}

/// How a board is plugged in.
#[derive(Clone, Copy, Debug, Serialize)]
#[allow(missing_docs)]
pub struct Cords {
    pub cable: bool,
    pub power: bool,
    /// Its side of a partition. The user's is 0.
    pub segment: usize,
}

/// One of a board's two cords.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub enum Cord {
    Cable,
    Power,
}

/// A click.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "do", rename_all = "camelCase", deny_unknown_fields)]
#[allow(missing_docs)]
pub enum Control {
    /// Plug a cord in, or pull it.
    Cord {
        board: String,
        cord: Cord,
        plugged: bool,
    },
    /// Cut these boards off from the rest. With none, make the LAN whole.
    Partition { boards: Vec<String> },
    /// Make whichever of the demo's objects are missing.
    Deploy {},
    /// Give the demo so many pods.
    Scale { replicas: u8 },
    /// Give it this tag of its image.
    Update { version: String },
}

/// The outcome of a request to the demo.
#[derive(Clone, Debug, Serialize)]
pub struct Knock {
    /// Whether a pod answered.
    pub ok: bool,
    /// Its answer, or why there was none.
    pub text: String,
}
