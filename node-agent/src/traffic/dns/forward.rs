//! Asks the board's own resolvers about names outside the cluster.
//!
//! A board with no resolver, or no route to one, fails at once rather than keep a pod waiting.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use quorumpi_api::service::DNS_ADDRESS;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

/// How many resolvers are tried, as in the C library.
const MAX_RESOLVERS: usize = 3;
/// How long they have between them. A client gives up after five seconds.
const DEADLINE: Duration = Duration::from_secs(4);
/// The largest answer that is read from a datagram.
const MAX_ANSWER_BYTES: usize = 4096;

/// How a question came, and so how it is passed on.
#[derive(Clone, Copy, Debug)]
pub enum Transport {
    Udp,
    Tcp,
}

/// The board's resolvers as they are now, since DHCP may change them.
pub fn resolvers() -> Vec<SocketAddr> {
    match fs::read("/etc/resolv.conf") {
        Ok(text) => resolvers_in(&String::from_utf8_lossy(&text)),
        Err(error) => {
            tracing::debug!("cannot read /etc/resolv.conf: {error}");
            Vec::new()
        }
    }
}

/// A board that uses the cluster's DNS itself must not have its questions sent in a circle.
pub fn resolvers_in(text: &str) -> Vec<SocketAddr> {
    let lines = text.lines().filter_map(|l| l.strip_prefix("nameserver"));
    let named = lines.filter_map(|line| line.split_whitespace().next()?.parse::<IpAddr>().ok());
    let others = named.filter(|address| *address != DNS_ADDRESS);
    others.take(MAX_RESOLVERS).map(|a| (a, 53).into()).collect()
}

/// The first answer that any of `resolvers` gives, as it came.
pub async fn ask(resolvers: &[SocketAddr], question: &[u8], by: Transport) -> Option<Vec<u8>> {
    for resolver in resolvers {
        let share = DEADLINE / resolvers.len() as u32;
        let answer = timeout(share, exchange(*resolver, question, by)).await;
        match answer.map_err(io::Error::from).flatten() {
            Ok(answer) => return Some(answer),
            Err(error) => tracing::debug!("the resolver {resolver} does not answer: {error}"),
        }
    }
    None
}

async fn exchange(resolver: SocketAddr, question: &[u8], by: Transport) -> io::Result<Vec<u8>> {
    if let Transport::Tcp = by {
        let mut stream = TcpStream::connect(resolver).await?;
        write_frame(&mut stream, question).await?;
        return read_frame(&mut stream).await;
    }
    // Each question has a port of its own, which a forger would have to guess as well as its id.
    let any: IpAddr = match resolver {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(resolver).await?;
    socket.send(question).await?;
    loop {
        let mut answer = Vec::with_capacity(MAX_ANSWER_BYTES);
        socket.recv_buf(&mut answer).await?;
        if answer.get(..2) == question.get(..2) {
            return Ok(answer);
        }
    }
}

/// Reads one message from a connection, where each follows its length.
pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

/// Writes one.
pub async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    let frame = [&length.to_be_bytes(), message].concat();
    stream.write_all(&frame).await
}
