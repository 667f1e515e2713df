//! The sockets of the DNS and ingress servers.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddrV4},
    time::Duration,
};

use quorumpi_api::connection::Connection;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
    time::sleep,
};

use crate::failure::{Failure, Purpose};

/// The pause after a listener fails, as it does when descriptors run out.
const ACCEPT_RETRY: Duration = Duration::from_secs(1);
/// How long a connection may be quiet before the kernel checks that its other end has power.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// How long that end may acknowledge nothing.
const SILENCE: Duration = Duration::from_secs(30);

/// Listens for connections, on an address that the board may not have yet.
pub fn tcp(address: SocketAddrV4) -> Result<TcpListener, Failure> {
    quorumpi_api::address::listen(address.into()).to(format_args!("listen on {address}"))
}

/// The same for datagrams.
pub fn udp(address: SocketAddrV4) -> Result<UdpSocket, Failure> {
    let open = || {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        socket.set_freebind_v4(true)?;
        socket.bind(&address.into())?;
        UdpSocket::from_std(socket.into())
    };
    open().to(format_args!("listen for UDP on {address}"))
}

/// Has a connection send at once, and end when its other end is unplugged.
pub fn tune(stream: TcpStream) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
    SockRef::from(&stream).set_tcp_keepalive(&keepalive.with_interval(KEEPALIVE))?;
    Connection::new(stream, SILENCE)
}

/// Runs `talk` on each connection, `limit` at a time. Further ones wait in the kernel's queue.
pub async fn accept<F>(
    listener: TcpListener,
    limit: usize,
    talk: impl Fn(Connection, IpAddr) -> F,
) -> Infallible
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(ended) = connections.join_next() => {
                if let Err(error) = ended.map_err(io::Error::other).flatten() {
                    tracing::debug!("a connection failed: {error}");
                }
            }
            accepted = listener.accept(), if connections.len() < limit => match accepted {
                Ok((stream, client)) => match tune(stream) {
                    Ok(stream) => drop(connections.spawn(talk(stream, client.ip()))),
                    Err(error) => tracing::debug!("cannot set a connection up: {error}"),
                },
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
}
