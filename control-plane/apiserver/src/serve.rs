//! Connections: TCP, then TLS, then HTTP/1.1 or HTTP/2.
//!
//! A client whose cable is pulled never says goodbye. TCP keepalive finds it out, which ends its
//! watches and frees its place.

use std::{
    convert::Infallible,
    error::Error,
    io,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use axum::body::Body;
use hyper::{Request, body::Incoming, server::conn, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use quorumpi_api::{connection::Connection, crowd::Crowd};
use quorumpi_store::Error as StoreError;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{debug, warn};

use crate::{
    Server,
    auth::User,
    limits::*,
    share::{Purpose, pace},
    visitor::Visitor,
};

/// The pause after a failed accept, which mostly means that no file descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

pub async fn accept_all(server: Arc<Server>, listener: TcpListener) {
    let mut connections = Crowd::new(MAX_CONNECTIONS);
    loop {
        tokio::select! {
            () = connections.tidy() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, client)) => {
                    let (server, visitor) = (server.clone(), Arc::new(Visitor::new(server.clone())));
                    let seated = visitor.clone();
                    connections.admit(move || Arc::as_ptr(&seated.share()).addr(), async move {
                        if let Err(error) = converse(server, visitor, stream).await {
                            debug!(%client, %error, "a connection ended early");
                        }
                    });
                }
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

/// Makes a socket send small writes at once, and notice when the other end has vanished.
pub fn tune(stream: TcpStream) -> io::Result<Connection> {
    let socket = SockRef::from(&stream);
    let probes = TcpKeepalive::new().with_time(KEEPALIVE_INTERVAL);
    socket.set_tcp_keepalive(&probes.with_interval(KEEPALIVE_INTERVAL))?;
    stream.set_nodelay(true)?;
    Connection::new(stream, DEAD_PEER_TIMEOUT)
}

async fn converse(
    server: Arc<Server>,
    visitor: Arc<Visitor>,
    stream: TcpStream,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let stream = tune(stream)?;
    let handshake = pace(Some(visitor.share()), server.acceptor.accept(stream));
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
    let session = stream.get_ref().1;
    let certificate = session.peer_certificates().and_then(<[_]>::first);
    let user = certificate.and_then(|certificate| User::from_certificate(certificate));
    let http2 = session.alpn_protocol() == Some(b"h2");
    let is_useless = Arc::new(Notify::new());
    let (useless, asker) = (is_useless.clone(), visitor.clone());
    visitor.is(user.as_ref(), Purpose::Reading);
    let service = service_fn(move |request: Request<Incoming>| {
        // A client that kept its connection would never find the members that still serve.
        if let Err(StoreError::Stopped(_) | StoreError::NotAMember(_)) = server.store.check_quorum()
        {
            useless.notify_one();
        }
        let (asker, user) = (asker.clone(), user.clone());
        async move { Ok::<_, Infallible>(asker.answer(user, request.map(Body::new)).await) }
    });
    if http2 {
        let connection = conn::http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            // With less, the bodies of requests that wait their turn could keep out those being read.
            .initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS_PER_CONNECTION)
            .max_header_list_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let hang_up_if_idle = async {
            visitor.idle().await;
            is_useless.notify_one();
            sleep(HANDSHAKE_TIMEOUT).await;
        };
        tokio::select! {
            ended = drive(connection, &is_useless, |it| it.graceful_shutdown()) => ended?,
            () = hang_up_if_idle => {}
        }
    } else {
        let connection = conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        drive(connection, &is_useless, |it| it.graceful_shutdown()).await?;
    }
    Ok(())
}

/// Runs a connection. Once it is useless, `close` lets it end after the requests that it has.
async fn drive<C: Future>(
    connection: C,
    is_useless: &Notify,
    close: impl FnOnce(Pin<&mut C>),
) -> C::Output {
    let mut connection = pin!(connection);
    tokio::select! {
        ended = &mut connection => return ended,
        () = is_useless.notified() => close(connection.as_mut()),
    }
    connection.await
}
