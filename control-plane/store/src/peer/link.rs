//! One connection to another member, made again whenever it breaks.
//!
//! A pulled cable gives silence, not an error, and TCP's retries grow to minutes apart. So every
//! step has a time-out, and a link to a board that has stopped answering is dropped and redialled.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::TryStreamExt;
use parking_lot::Mutex;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    gate::{Hello, Refusal},
    whereabouts::Whereabouts,
    wire::{self, HANDSHAKE_TIMEOUT, MAX_CALLS, Request, Response},
};
use crate::host::{self, Stream};

/// How long a connection may take to open, in heartbeats.
const CONNECT_BEATS: u32 = 4;
/// The pause after a failed handshake or a refusal, unless the member calls first.
const REFUSED_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("there is no connection to the member")]
    NotSent,
    #[error("the member did not answer")]
    NoAnswer,
}

pub(crate) struct Link {
    pub(super) name: String,
    certified: ServerName<'static>,
    tls: TlsConnector,
    hello: Hello,
    /// The pause between tries at connecting.
    heartbeat: Duration,
    pub(super) whereabouts: Arc<Mutex<Whereabouts>>,
    refusal: Mutex<Option<Refusal>>,
    next_call: AtomicU64,
    connection: Mutex<Option<Connection>>,
    connected: watch::Sender<bool>,
    hang_up: Notify,
    redial: Notify,
}

/// Takes a link down when dropped, which fails the calls that wait on it.
struct Session<'a>(&'a Link);

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.0.connected.send_replace(false);
        *self.0.connection.lock() = None;
    }
}

struct Connection {
    outbox: mpsc::Sender<Bytes>,
    calls: BTreeMap<u64, oneshot::Sender<Response>>,
}

impl Link {
    pub(super) fn new(
        name: &str,
        certified: ServerName<'static>,
        tls: Arc<ClientConfig>,
        hello: Hello,
        heartbeat: Duration,
        whereabouts: Arc<Mutex<Whereabouts>>,
    ) -> Self {
        Self {
            name: name.into(),
            certified,
            tls: tls.into(),
            hello,
            heartbeat,
            whereabouts,
            refusal: Mutex::new(None),
            next_call: AtomicU64::new(0),
            connection: Mutex::new(None),
            connected: watch::Sender::new(false),
            hang_up: Notify::new(),
            redial: Notify::new(),
        }
    }

    /// Sends a request and waits for its answer. Fails at once if the link is down.
    pub async fn call(&self, request: &Request, limit: Duration) -> Result<Response, CallError> {
        let answer = self.send(request).ok_or(CallError::NotSent)?;
        match timeout(limit, answer).await {
            Ok(Ok(response)) => Ok(response),
            _ => Err(CallError::NoAnswer),
        }
    }

    fn send(&self, request: &Request) -> Option<oneshot::Receiver<Response>> {
        if !*self.connected.borrow() {
            return None;
        }
        let call = self.next_call.fetch_add(1, Ordering::Relaxed);
        let frame = wire::encode(call, request)
            .inspect_err(|error| tracing::error!(%error, "cannot encode a request"))
            .ok()?;
        let mut connection = self.connection.lock();
        let Connection { outbox, calls } = connection.as_mut()?;
        if calls.len() >= MAX_CALLS {
            calls.retain(|_, caller| !caller.is_closed());
        }
        if calls.len() >= MAX_CALLS {
            return None;
        }
        outbox.try_send(frame).ok()?;
        let (caller, answer) = oneshot::channel();
        calls.insert(call, caller);
        Some(answer)
    }

    /// Waits until the link is up.
    pub async fn connected(&self) {
        let up = self.connected.subscribe().wait_for(|up| *up).await.is_ok();
        assert!(up, "a link holds the sender of its own state");
    }

    /// Drops the connection, which fails the calls that wait on it.
    pub fn hang_up(&self) {
        self.hang_up.notify_waiters();
    }

    /// Cuts short the pause before the next try.
    pub(super) fn redial(&self) {
        self.redial.notify_one();
    }

    /// Why the member turned the latest try away, if it did.
    pub fn refusal(&self) -> Option<Refusal> {
        *self.refusal.lock()
    }

    /// Keeps the link connected, for ever.
    pub async fn maintain(&self) {
        let member = &self.name;
        let mut complaint = None;
        loop {
            let (mut pause, mut refusal) = (self.heartbeat, None);
            let candidates = self.whereabouts.lock().candidates();
            for address in candidates {
                match self.visit(address).await {
                    Ok(None) => break,
                    Ok(refused) => (pause, refusal) = (REFUSED_PAUSE, refused),
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                        if complaint.replace(error.to_string()) != complaint {
                            tracing::warn!(member, %address, %error, "TLS failed; are both boards of one cluster and one release?");
                        }
                        pause = REFUSED_PAUSE;
                    }
                    Err(error) => tracing::trace!(member, %address, %error, "cannot connect"),
                }
            }
            *self.refusal.lock() = refusal;
            tokio::select! {
                () = sleep(pause) => {}
                () = self.redial.notified() => {}
            }
        }
    }

    /// Connects, and unless refused carries calls for as long as the connection lasts.
    async fn visit(&self, address: SocketAddr) -> io::Result<Option<Refusal>> {
        let stream = timeout(self.heartbeat * CONNECT_BEATS, Stream::connect(address)).await??;
        host::tune(&stream)?;
        let session = async {
            let (stream, verdict) = timeout(HANDSHAKE_TIMEOUT, self.handshake(stream)).await??;
            *self.refusal.lock() = verdict.err();
            if verdict.is_ok() {
                self.whereabouts.lock().found = Some(address);
                let ended = self.converse(stream).await;
                tracing::debug!(member = self.name, ?ended, "a connection has ended");
            }
            Ok(verdict.err())
        };
        tokio::select! {
            ended = session => ended,
            () = self.hang_up.notified() => Ok(None),
        }
    }

    async fn handshake(
        &self,
        stream: Stream,
    ) -> io::Result<(TlsStream<Stream>, Result<(), Refusal>)> {
        let mut stream = self.tls.connect(self.certified.clone(), stream).await?;
        wire::send_greeting(&mut stream, &self.hello).await?;
        let verdict = wire::receive_greeting(&mut stream).await?;
        Ok((stream, verdict))
    }

    async fn converse(&self, stream: TlsStream<Stream>) -> io::Result<()> {
        let _session = Session(self);
        let (reader, writer) = tokio::io::split(stream);
        let (outbox, queue) = mpsc::channel(MAX_CALLS);
        *self.connection.lock() = Some(Connection {
            outbox,
            calls: BTreeMap::new(),
        });
        self.connected.send_replace(true);
        let deliver = wire::receive(reader).try_for_each(|(call, response)| {
            let caller = self
                .connection
                .lock()
                .as_mut()
                .and_then(|c| c.calls.remove(&call));
            // A caller that has given up needs no answer.
            if let Some(caller) = caller {
                drop(caller.send(response));
            }
            std::future::ready(Ok(()))
        });
        tokio::select! {
            ended = deliver => ended,
            ended = wire::transmit(writer, queue) => ended,
        }
    }
}
