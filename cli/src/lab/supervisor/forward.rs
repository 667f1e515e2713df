//! Loopback ports on the host that lead to the API and to ingress on the LAN.
//!
//! A pulled cable gives silence, and TCP would wait out that silence for minutes. So connecting is
//! done in short attempts, each with a fresh ARP request, and an open connection is ended soon
//! after its board stops acknowledging.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddrV4, TcpListener},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::sys::socket::{setsockopt, sockopt};
use quorumpi_api::config::{API_PORT, MAX_MEMBERS};
use serde::de::DeserializeOwned;
use tokio::{
    net::TcpStream,
    sync::Semaphore,
    time::{Instant, sleep_until, timeout_at},
};

use super::lan::Lan;
use crate::lab::{
    control::{IngressPorts, Ports},
    folder::{Entry, Folder, write_private},
    plan::{FLOATING_ADDRESS, Plan},
};

/// How long one attempt to connect lasts. The board's kernel answers, however busy its daemon is.
const ATTEMPT: Duration = Duration::from_millis(100);
/// How long a connection waits for some board to take up the floating address.
const FLOATING_PATIENCE: Duration = Duration::from_secs(8);
/// How long a connection waits for one particular board.
const BOARD_PATIENCE: Duration = Duration::from_secs(1);
/// How long a board may leave a connection's packets unacknowledged.
const SILENCE_LIMIT: Duration = Duration::from_millis(1500);
/// The most connections that are forwarded at once. Further ones wait.
const MAX_CONNECTIONS: usize = 400;
/// The same for ingress, whose clients must not crowd out kubectl.
const MAX_INGRESS_CONNECTIONS: usize = 100;

/// An open loopback port for the API at the floating address, one for each member that a lab can
/// have, two for ingress and one for the dashboard: once the supervisor has left the host's network, it can open no more.
pub struct Listeners {
    api: Vec<(Ipv4Addr, TcpListener)>,
    http: TcpListener,
    https: TcpListener,
    pub dashboard: TcpListener,
}

/// Which port leads where.
pub struct Forwarded {
    pub api: Ports,
    pub ingress: IngressPorts,
    pub dashboard: u16,
}

impl Listeners {
    /// Opens the ports that the lab had last time if they are free, so that kubeconfigs stay good.
    pub fn open(folder: &Folder) -> Result<Self> {
        let records = [Entry::Ports, Entry::IngressPorts, Entry::DashboardPort]
            .map(|entry| folder.path(entry));
        let (saved, ingress): (Ports, IngressPorts) = (recall(&records[0]), recall(&records[1]));
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let open = |port| {
            let listener = bind(port).or_else(|_| bind(0));
            listener.context("cannot open a loopback port")
        };
        let largest = Plan {
            control_planes: MAX_MEMBERS as u8,
            ..Plan::default()
        };
        let members = largest.cluster().members.into_iter().map(|m| m.address);
        let api = [FLOATING_ADDRESS].into_iter().chain(members);
        let api = api.map(|address| Ok((address, open(*saved.get(&address).unwrap_or(&0))?)));
        let listeners = Self {
            api: api.collect::<Result<_>>()?,
            http: open(ingress.http)?,
            https: open(ingress.https)?,
            dashboard: open(recall(&records[2]))?,
        };
        let ports = listeners.ports()?;
        write_private(&records[0], &serde_json::to_string(&ports.api)?)?;
        write_private(&records[1], &serde_json::to_string(&ports.ingress)?)?;
        write_private(&records[2], &ports.dashboard.to_string())?;
        Ok(listeners)
    }

    pub fn ports(&self) -> Result<Forwarded> {
        let port = |listener: &TcpListener| listener.local_addr().map(|at| at.port());
        let api = self.api.iter();
        let api = api.map(|(address, listener)| Ok((*address, port(listener)?)));
        Ok(Forwarded {
            api: api.collect::<Result<_>>()?,
            dashboard: port(&self.dashboard)?,
            ingress: IngressPorts {
                http: port(&self.http)?,
                https: port(&self.https)?,
            },
        })
    }

    /// Forwards every port but the dashboard's, in the background.
    pub fn forward(self, lan: &Lan) -> Result<()> {
        let [for_api, for_ingress] =
            [MAX_CONNECTIONS, MAX_INGRESS_CONNECTIONS].map(|most| Arc::new(Semaphore::new(most)));
        let api = self.api.into_iter();
        let api = api.map(|(address, listener)| (listener, address, API_PORT, &for_api));
        let ingress = [(self.http, 80), (self.https, 443)]
            .map(|(listener, port)| (listener, FLOATING_ADDRESS, port, &for_ingress));
        for (listener, address, port, places) in api.chain(ingress) {
            listener.set_nonblocking(true)?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            let address = SocketAddrV4::new(address, port);
            tokio::spawn(accept(listener, address, lan.clone(), places.clone()));
        }
        Ok(())
    }
}

/// Without a record that can be read, any free ports will do.
fn recall<T: Default + DeserializeOwned>(record: &Path) -> T {
    let json = fs::read(record).unwrap_or_default();
    serde_json::from_slice(&json).unwrap_or_default()
}

async fn accept(
    listener: tokio::net::TcpListener,
    address: SocketAddrV4,
    lan: Lan,
    places: Arc<Semaphore>,
) {
    loop {
        let client = match listener.accept().await {
            Ok((client, _)) => client,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection for {address}");
                tokio::time::sleep(BOARD_PATIENCE).await;
                continue;
            }
        };
        let (place, lan) = (places.clone().acquire_owned().await, lan.clone());
        tokio::spawn(async move {
            if let Err(error) = relay(client, address, &lan).await {
                tracing::debug!("a connection to {address} ended: {error:#}");
            }
            drop(place);
        });
    }
}

async fn relay(mut client: TcpStream, address: SocketAddrV4, lan: &Lan) -> Result<()> {
    let board = connect(address, lan).await?;
    client.set_nodelay(true)?;
    board.set_nodelay(true)?;
    setsockopt(&board, sockopt::KeepAlive, &true)?;
    setsockopt(&board, sockopt::TcpKeepIdle, &1)?;
    setsockopt(&board, sockopt::TcpKeepInterval, &1)?;
    let mut board = quorumpi_api::connection::Connection::new(board, SILENCE_LIMIT)?;
    tokio::io::copy_bidirectional(&mut client, &mut board).await?;
    Ok(())
}

async fn connect(address: SocketAddrV4, lan: &Lan) -> Result<TcpStream> {
    let patience = if *address.ip() == FLOATING_ADDRESS {
        FLOATING_PATIENCE
    } else {
        BOARD_PATIENCE
    };
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline {
        let next_attempt = Instant::now() + ATTEMPT;
        if let Ok(Ok(board)) = timeout_at(next_attempt, TcpStream::connect(address)).await {
            return Ok(board);
        }
        sleep_until(next_attempt).await;
        lan.forget(*address.ip()).await?;
    }
    bail!("nothing answered within {patience:?}")
}
