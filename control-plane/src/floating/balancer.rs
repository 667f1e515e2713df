//! Spreading the floating address's connections over the API servers.
//!
//! Bytes are passed on as they are, so TLS runs from the client to the API server that answers, and
//! that server sees the client's own certificate.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use quorumpi_api::{config::API_PORT, connection::Connection, crowd::Crowd, task::Task};
use quorumpi_store::{MemberStatus, Status, Store};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    time::{sleep, timeout},
};

use super::DOUBT;

/// The most connections at a time. A further one takes the place of the oldest from the address
/// that has the most.
const MAX_CONNECTIONS: usize = 400;
const CONNECT_TIMEOUT: Duration = Duration::from_millis(150);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long a board, and a client, may acknowledge nothing before its connection is closed.
const BOARD_PATIENCE: Duration = Duration::from_secs(1);
const CLIENT_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Balancer {
    hang_up: Arc<Notify>,
    _accepting: Task,
}

impl Balancer {
    pub fn start(listener: TcpListener, store: Store) -> Self {
        let hang_up = Arc::new(Notify::new());
        Self {
            _accepting: Task::spawn(accept(listener, store, hang_up.clone())),
            hang_up,
        }
    }

    /// Closes every connection. None can outlive the address.
    pub fn hang_up(&self) {
        self.hang_up.notify_one();
    }
}

async fn accept(listener: TcpListener, store: Store, hang_up: Arc<Notify>) {
    let mut connections = Crowd::new(MAX_CONNECTIONS);
    let mut turn = 0_usize;
    loop {
        tokio::select! {
            biased;
            () = hang_up.notified() => connections.disperse(),
            () = connections.tidy() => {}
            accepted = listener.accept() => match accepted {
                Ok((client, from)) => {
                    turn = turn.wrapping_add(1);
                    let relay = relay(client, ready_servers(&store.status(), turn));
                    connections.admit(move || number(from.ip()), async {
                        let ended = relay.await;
                        tracing::debug!(?ended, "a connection has ended");
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection on the floating address");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

fn number(address: IpAddr) -> usize {
    match address {
        IpAddr::V4(address) => address.to_bits() as usize,
        IpAddr::V6(_) => 0,
    }
}

/// The servers to try, in order. If none is ready, any that answers can at least say why.
fn ready_servers(status: &Status, turn: usize) -> Vec<SocketAddr> {
    let heard = status
        .members
        .iter()
        .filter(|m| m.reachable && m.silent_for < DOUBT);
    // A learner would keep its clients waiting until it had caught up.
    let serves = |member: &MemberStatus| member.serving && member.voter;
    let any_serves = heard.clone().any(serves);
    let ready = heard.filter(|m| serves(m) || !any_serves);
    let mut servers: Vec<_> = ready
        .map(|m| SocketAddr::new(m.address.ip(), API_PORT))
        .collect();
    let first = turn.checked_rem(servers.len()).unwrap_or(0);
    servers.rotate_left(first);
    servers
}

async fn relay(client: TcpStream, servers: Vec<SocketAddr>) -> io::Result<()> {
    let mut client = tune(client, CLIENT_PATIENCE)?;
    for address in servers {
        if let Ok(Ok(server)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            let mut server = tune(server, BOARD_PATIENCE)?;
            return tokio::io::copy_bidirectional(&mut client, &mut server)
                .await
                .map(drop);
        }
    }
    Err(io::Error::other("no API server answers"))
}

fn tune(stream: TcpStream, patience: Duration) -> io::Result<Connection> {
    let socket = SockRef::from(&stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new()
            .with_time(patience)
            .with_interval(patience),
    )?;
    Connection::new(stream, patience)
}
