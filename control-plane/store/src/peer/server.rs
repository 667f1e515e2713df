//! Listening for other members.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use rustls::{client::verify_server_name, server::ParsedCertificate};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    answer, certified_name,
    gate::{Hello, judge},
    wire::{self, HANDSHAKE_TIMEOUT, MAX_CALLS, Request, Response},
};
use crate::{
    Config, OpenError,
    host::{self, Stream},
    joining,
    member::Member,
};

/// The most connections at a time, counting those still in their handshake.
const MAX_CONNECTIONS: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    socket: host::Listener,
    door: Arc<Door>,
}

/// Lets in only callers whose certificate proves a member's name.
struct Door {
    tls: TlsAcceptor,
    domain: String,
}

impl Listener {
    /// Listens on this member's address, unless it is a lone member without TLS.
    pub fn bind(address: SocketAddr, config: &Config) -> Result<Option<Self>, OpenError> {
        let Some(tls) = &config.tls else {
            return Ok(None);
        };
        let mut server = tls.server.clone();
        server.alpn_protocols = vec![wire::PROTOCOL.into()];
        let door = Door {
            tls: Arc::new(server).into(),
            domain: tls.domain.clone(),
        };
        let socket = host::listen(address).map_err(|cause| OpenError::Listen { address, cause })?;
        Ok(Some(Self {
            socket,
            door: Arc::new(door),
        }))
    }

    pub async fn serve(self, member: Arc<Member>) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = self.socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, from)) => {
                        let (door, member) = (self.door.clone(), member.clone());
                        connections.spawn(async move {
                            let ended = converse(&door, &member, stream, from.ip()).await;
                            tracing::debug!(%from, ?ended, "a member's connection has ended");
                        });
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a member's connection");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    }
}

impl Door {
    async fn open(&self, stream: Stream) -> io::Result<(TlsStream<Stream>, Hello)> {
        let mut stream = self.tls.accept(stream).await?;
        let hello: Hello = wire::receive_greeting(&mut stream).await?;
        let certificate = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first);
        let parsed = certificate.and_then(|der| ParsedCertificate::try_from(der).ok());
        let claim = parsed.zip(certified_name(&hello.caller.name, &self.domain));
        if claim.is_none_or(|(certificate, name)| verify_server_name(&certificate, &name).is_err())
        {
            return Err(io::Error::other("its certificate is not that member's"));
        }
        Ok((stream, hello))
    }
}

async fn converse(door: &Door, member: &Member, stream: Stream, from: IpAddr) -> io::Result<()> {
    host::tune(&stream)?;
    let (mut stream, hello) = timeout(HANDSHAKE_TIMEOUT, door.open(stream)).await??;
    let verdict = judge(member, &hello);
    member.peers.greeted(&hello, verdict);
    wire::send_greeting(&mut stream, &verdict).await?;
    if verdict.is_err() {
        return Ok(());
    }

    let (reader, writer) = tokio::io::split(stream);
    let (outbox, queue) = mpsc::channel(MAX_CALLS);
    let (outbox, hello) = (&outbox, &hello);
    let requests = wire::receive(reader).boxed();
    let answering = requests.try_for_each_concurrent(MAX_CALLS, |(call, request)| async move {
        let frame = wire::encode(call, &respond(member, hello, from, request).await?)?;
        outbox.send(frame).await.map_err(io::Error::other)
    });
    tokio::select! {
        ended = answering => ended,
        ended = wire::transmit(writer, queue) => ended,
    }
}

async fn respond(
    member: &Member,
    hello: &Hello,
    from: IpAddr,
    request: Request,
) -> io::Result<Response> {
    let caller = &hello.caller;
    match (request, hello.between) {
        (Request::Enquire(mark), None) => Ok(Response::Enquiry(
            joining::answer(member, caller.clone(), mark).await,
        )),
        (request, Some(_)) if judge(member, hello).is_ok() => {
            if matches!(request, Request::Ping) {
                let whereabouts = member.peers.whereabouts(&caller.name);
                whereabouts.lock().called = Some((from, Instant::now()));
            }
            Ok(answer(member, request).await)
        }
        // It is told why when it calls again.
        _ => Err(io::Error::other("the caller is not a member")),
    }
}
