//! Loopback ports on the host that lead to the API on the LAN.
//!
//! A pulled cable gives silence, and TCP would wait out that silence for minutes. So connecting is
//! done in short attempts, each with a fresh ARP request, and an open connection is ended soon
//! after its board stops acknowledging.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::sys::socket::{setsockopt, sockopt};
use quorumpi_api::config::{API_PORT, MAX_MEMBERS};
use tokio::{
    net::TcpStream,
    sync::Semaphore,
    time::{Instant, sleep_until, timeout_at},
};

use super::lan::Lan;
use crate::lab::{
    control::Ports,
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

/// An open loopback port for the floating address, and one for each member that a lab can have: once
/// the supervisor has left the host's network, it can open no more.
pub struct Listeners(Vec<(Ipv4Addr, TcpListener)>);

impl Listeners {
    /// Opens the ports that the lab had last time if they are free, so that kubeconfigs stay good.
    pub fn open(folder: &Folder) -> Result<Self> {
        let record = folder.path(Entry::Ports);
        let saved = fs::read(&record)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        let saved: Ports = saved.unwrap_or_default();
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let mut listeners = Self(Vec::new());
        let largest = Plan {
            control_planes: MAX_MEMBERS as u8,
            ..Plan::default()
        };
        let members = largest.cluster().members.into_iter().map(|m| m.address);
        for address in [FLOATING_ADDRESS].into_iter().chain(members) {
            let listener = bind(saved.get(&address).copied().unwrap_or(0)).or_else(|_| bind(0));
            listeners
                .0
                .push((address, listener.context("cannot open a loopback port")?));
        }
        write_private(&record, &serde_json::to_string(&listeners.ports()?)?)?;
        Ok(listeners)
    }

    /// Which port leads where.
    pub fn ports(&self) -> Result<Ports> {
        self.0
            .iter()
            .map(|(address, listener)| Ok((*address, listener.local_addr()?.port())))
            .collect()
    }

    /// Forwards every port, in the background.
    pub fn forward(self, lan: &Lan) -> Result<()> {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        for (address, listener) in self.0 {
            listener.set_nonblocking(true)?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            tokio::spawn(accept(listener, address, lan.clone(), places.clone()));
        }
        Ok(())
    }
}

async fn accept(
    listener: tokio::net::TcpListener,
    address: Ipv4Addr,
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

async fn relay(mut client: TcpStream, address: Ipv4Addr, lan: &Lan) -> Result<()> {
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

async fn connect(address: Ipv4Addr, lan: &Lan) -> Result<TcpStream> {
    let patience = if address == FLOATING_ADDRESS {
        FLOATING_PATIENCE
    } else {
        BOARD_PATIENCE
    };
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline {
        let next_attempt = Instant::now() + ATTEMPT;
        if let Ok(Ok(board)) =
            timeout_at(next_attempt, TcpStream::connect((address, API_PORT))).await
        {
            return Ok(board);
        }
        sleep_until(next_attempt).await;
        lan.forget(address).await?;
    }
    bail!("nothing answered within {patience:?}")
}
