//! `port-forward`: connections to a pod's `localhost`, each carried by a pair of streams.
//!
//! One stream of a pair has the data. The other says why the connection could not be made. A SPDY
//! client opens a pair whenever it likes, with the port and a request id in the headers of both. A
//! client with channels names its ports beforehand, and gets one connection to each.
//!
//! Left out: UDP, and flow control. A connection whose server stops reading holds up the input of the
//! session's other connections, as it does upstream.

#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    fs::File,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use nix::sched::{CloneFlags, setns};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    sync::{mpsc, oneshot},
    task::{AbortHandle, JoinSet},
    time::timeout,
};

use super::{
    link::{Link, Outgoing},
    spdy::{Frame, Headers},
};

/// The most connections that a session has at once, counting those that are half opened.
const MAX_CONNECTIONS: usize = 128;
/// The most ports that a client with channels can name, since a channel's number is one byte.
pub const MAX_CHANNEL_PORTS: usize = 127;
/// How many frames wait for one connection's server to read them.
const QUEUED_FRAMES: usize = 4;
const READ_BYTES: usize = 16 << 10;
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// The pod whose ports are wanted.
pub struct Target {
    pub name: String,
    /// Its network namespace, unless it shares the board's.
    pub network: Option<PathBuf>,
}

/// The streams of one connection.
#[derive(Clone, Copy)]
struct Pair {
    data: u32,
    error: u32,
    /// Whether the client can be told that the server has finished sending, and go on itself.
    can_half_close: bool,
}

/// The first stream of a pair.
struct Half {
    stream: u32,
    is_data: bool,
}

struct Connection {
    pair: Pair,
    /// The way to its server, until the client has sent all that it will.
    input: Option<mpsc::Sender<Bytes>>,
    task: AbortHandle,
}

struct Session {
    target: Arc<Target>,
    outgoing: Outgoing,
    /// By request id.
    halves: HashMap<String, Half>,
    /// By data stream.
    connections: HashMap<u32, Connection>,
    tasks: JoinSet<()>,
}

/// Forwards connections until the client goes, or the ones that it named beforehand have ended.
pub async fn serve(mut link: Link, target: Target, ports: Vec<u16>) -> io::Result<()> {
    let mut session = Session {
        target: Arc::new(target),
        outgoing: link.outgoing.clone(),
        halves: HashMap::new(),
        connections: HashMap::new(),
        tasks: JoinSet::new(),
    };
    let has_channels = link.has_channels();
    for (data, port) in (0..).step_by(2).zip(ports).filter(|_| has_channels) {
        let error = data + 1;
        for channel in [data, error] {
            let label = Frame::data(channel, port.to_le_bytes().to_vec());
            link.outgoing.send(label).await?;
        }
        let can_half_close = false;
        session.start(
            Pair {
                data,
                error,
                can_half_close,
            },
            port.to_string(),
        );
    }
    let work = async {
        while !(has_channels && session.tasks.is_empty()) {
            tokio::select! {
                biased;
                Some(_) = session.tasks.join_next() => {
                    session.connections.retain(|_, it| !it.task.is_finished());
                }
                frame = link.incoming.next() => session.take(frame?).await?,
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = work => ended,
        gone = link.outgoing.broken() => Err(gone),
    }?;
    link.finish(Vec::new()).await
}

impl Session {
    async fn take(&mut self, frame: Frame) -> io::Result<()> {
        match frame {
            Frame::Open { stream, headers } => return self.open(stream, headers).await,
            Frame::Data {
                stream,
                bytes,
                last,
            } => {
                if let Some(connection) = self.connections.get_mut(&stream)
                    && let Some(input) = &connection.input
                    && (input.send(bytes).await.is_err() || last)
                {
                    connection.input = None;
                }
            }
            Frame::Reset(stream) => {
                self.halves.retain(|_, half| half.stream != stream);
                if let Some(connection) = self.connections.remove(&stream) {
                    connection.task.abort();
                    // kubectl keeps its own end open until it hears this.
                    return self.outgoing.send(Frame::end(connection.pair.error)).await;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn open(&mut self, stream: u32, mut headers: Headers) -> io::Result<()> {
        let mut header = |name| headers.remove(name).unwrap_or_default();
        let (kind, port, request) = (header("streamtype"), header("port"), header("requestid"));
        let is_data = kind == "data";
        let has_room = self.halves.len() + self.tasks.len() < MAX_CONNECTIONS;
        let other = self.halves.get(&request);
        let is_welcome = (is_data || kind == "error")
            && !self.connections.contains_key(&stream)
            && other.map_or(has_room, |other| other.is_data != is_data);
        if !is_welcome {
            return self.outgoing.send(Frame::Reset(stream)).await;
        }
        self.outgoing.send(Frame::Accept(stream)).await?;
        match self.halves.remove(&request) {
            Some(Half { stream: other, .. }) => {
                let (data, error) = if is_data {
                    (stream, other)
                } else {
                    (other, stream)
                };
                let can_half_close = true;
                self.start(
                    Pair {
                        data,
                        error,
                        can_half_close,
                    },
                    port,
                );
            }
            None => drop(self.halves.insert(request, Half { stream, is_data })),
        }
        Ok(())
    }

    fn start(&mut self, pair: Pair, port: String) {
        let (input, queued) = mpsc::channel(QUEUED_FRAMES);
        let (target, outgoing) = (self.target.clone(), self.outgoing.clone());
        let task = self.tasks.spawn(async move {
            if let Err(error) = carry(&target, &port, pair, queued, &outgoing).await {
                tracing::debug!("a forwarded connection ended early: {error}");
            }
        });
        let input = Some(input);
        self.connections
            .insert(pair.data, Connection { pair, input, task });
    }
}

/// Makes one connection, and copies both ways until both sides have finished.
///
/// kubectl ends its whole session at any error, so a server's reset is passed on as a plain end.
async fn carry(
    target: &Target,
    port: &str,
    pair: Pair,
    mut queued: mpsc::Receiver<Bytes>,
    outgoing: &Outgoing,
) -> io::Result<()> {
    let end = async || {
        outgoing.send(Frame::end(pair.data)).await?;
        outgoing.send(Frame::end(pair.error)).await
    };
    let mut server = match target.connect(port).await {
        Ok(server) => server,
        Err(error) => {
            let pod = &target.name;
            let why = format!("error forwarding port {port:.8} to pod {pod}: {error}");
            outgoing.send(Frame::data(pair.error, why)).await?;
            return end().await;
        }
    };
    server.set_nodelay(true)?;
    let (mut reader, mut writer) = server.split();
    let upload = async move {
        while let Some(bytes) = queued.recv().await {
            writer.write_all(&bytes).await?;
        }
        writer.shutdown().await
    };
    let download = async {
        loop {
            let mut bytes = BytesMut::with_capacity(READ_BYTES);
            let Ok(1..) = reader.read_buf(&mut bytes).await else {
                return end().await;
            };
            outgoing.send(Frame::data(pair.data, bytes)).await?;
        }
    };
    let (mut upload, mut download) = (pin!(upload), pin!(download));
    tokio::select! {
        uploaded = &mut upload => download.await.and(uploaded),
        downloaded = &mut download => match downloaded {
            Ok(()) if pair.can_half_close => upload.await,
            _ => downloaded,
        },
    }
}

impl Target {
    async fn connect(&self, port: &str) -> io::Result<TcpStream> {
        let Ok(port @ 1..) = port.parse::<u16>() else {
            return Err(io::Error::other("a port is a number from 1 to 65535"));
        };
        let attempt = async |address: IpAddr| {
            let socket = self.socket(address).await?;
            timeout(CONNECT_DEADLINE, socket.connect((address, port).into())).await?
        };
        match attempt(Ipv4Addr::LOCALHOST.into()).await {
            Ok(server) => Ok(server),
            Err(error) => attempt(Ipv6Addr::LOCALHOST.into()).await.map_err(|_| {
                io::Error::other(format!("failed to connect to localhost:{port}: {error}"))
            }),
        }
    }

    /// A socket stays in the network namespace in which it was made. A namespace belongs to a
    /// thread, so one is started to enter it.
    async fn socket(&self, address: IpAddr) -> io::Result<TcpSocket> {
        let network = self.network.clone();
        let make = move || {
            if let Some(network) = network {
                let gone = |_| io::Error::other("the pod's network is gone");
                setns(File::open(network).map_err(gone)?, CloneFlags::CLONE_NEWNET)?;
            }
            match address {
                IpAddr::V4(_) => TcpSocket::new_v4(),
                IpAddr::V6(_) => TcpSocket::new_v6(),
            }
        };
        let (done, made) = oneshot::channel();
        std::thread::Builder::new().spawn(move || done.send(make()).is_ok())?;
        made.await.map_err(io::Error::other)?
    }
}
