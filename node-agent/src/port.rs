//! The agent's port, on which the API servers fetch logs, readings and marks, and open sessions.
//!
//! It speaks mutual TLS, and answers only a control-plane member's certificate: the API server has
//! checked the user's rights, and nobody may go around it.

use std::{collections::HashMap, convert::Infallible, io, sync::Arc, time::Duration};

use axum::{Json, Router, extract::Query, routing::get};
use http::StatusCode;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::sys::socket::{setsockopt, sockopt};
use quorumpi_api::{
    config::AGENT_PORT,
    connection::Connection,
    pki::{self, ClientCertificate, Credential},
    trace,
    usage::AGENT_PATH,
};
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{Agent, Error, failure::Purpose, logs, monitoring, streams, upkeep, usage};

/// How many connections are served at once, apart from sessions. Further ones wait.
const MAX_CONNECTIONS: usize = 64;
/// How long a client has for the TLS handshake.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// How long a connection may be quiet before the kernel checks that its other end has power.
const KEEPALIVE_SECONDS: u32 = 10;
/// How long the other end may leave data or probes unacknowledged before it is dropped.
const DEAD_PEER_TIMEOUT: Duration = Duration::from_secs(20);
/// The pause after the listener fails, as it does when descriptors run out.
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

/// Serves the agent's port.
pub async fn serve(agent: &Arc<Agent>) -> Result<Infallible, Error> {
    let tls = agent
        .config
        .pki()
        .server(Credential::Node, ClientCertificate::Required)?;
    let tls = TlsAcceptor::from(Arc::new(tls));
    let address = agent.config.address;
    let listener = quorumpi_api::address::listen((address, AGENT_PORT).into())
        .to(format_args!("listen on {address}:{AGENT_PORT}"))?;
    let routes = Router::new()
        .route(
            "/containerLogs/{namespace}/{pod}/{container}",
            get(logs::container_logs),
        )
        .merge(streams::routes())
        .route(AGENT_PATH, get(usage::report))
        .route(trace::MARKS_PATH, get(marks))
        .merge(crate::image::routes())
        .merge(monitoring::routes())
        .merge(upkeep::releases::routes())
        .with_state(agent.clone());
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(ended) = connections.join_next() => {
                if let Err(error) = ended.map_err(io::Error::other).flatten() {
                    tracing::debug!("a connection failed: {error}");
                }
            }
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(talk(stream, tls.clone(), routes.clone()))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
}

async fn marks(Query(query): Query<HashMap<String, String>>) -> Json<Vec<trace::Mark>> {
    Json(trace::marks(query.get("uids").map_or("", String::as_str)))
}

async fn talk(stream: TcpStream, tls: TlsAcceptor, mut routes: Router) -> io::Result<()> {
    stream.set_nodelay(true)?;
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &KEEPALIVE_SECONDS)?;
    setsockopt(&stream, sockopt::TcpKeepInterval, &KEEPALIVE_SECONDS)?;
    let stream = Connection::new(stream, DEAD_PEER_TIMEOUT)?;
    let stream = timeout(HANDSHAKE_DEADLINE, tls.accept(stream)).await??;
    let certificate = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(|chain| chain.first());
    if !certificate.is_some_and(pki::is_member_certificate) {
        let why = "an agent answers only the API servers; use kubectl";
        routes = Router::new().fallback((StatusCode::FORBIDDEN, why));
    }
    hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .with_upgrades()
        .await
        .map_err(io::Error::other)
}
