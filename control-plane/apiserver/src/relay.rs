//! Asks another board for what only it knows: an agent for logs, readings and sessions, or a member
//! for its scheduler's reasons.
//!
//! The connection is mutual TLS, and the other end's certificate must name the address that was
//! called. So a node cannot point the API server at anything outside the cluster.

use std::{
    fmt::Display,
    net::{IpAddr, SocketAddr},
};

use axum::body::{Body, to_bytes};
use http::{HeaderMap, Request, StatusCode, header::HOST};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio::{net::TcpStream, time::timeout};
use tracing::debug;

use crate::{
    Server,
    error::{ApiError, Result},
    kinds::{NODES, node},
    limits::{AGENT_CONNECT_TIMEOUT, AGENT_REPLY_TIMEOUT, MAX_BODY_BYTES},
    object::typed,
    serve,
};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The most of an agent's refusal that is read.
const MAX_REFUSAL_BYTES: usize = 4096;

/// Gets one JSON document.
pub async fn read<T: DeserializeOwned>(
    server: &Server,
    board: SocketAddr,
    path: &str,
) -> Result<T, Failure> {
    let exchange = async {
        let reply = ask(server, board, path, HeaderMap::new()).await?;
        if !reply.status().is_success() {
            return Err(format!("it answered {}", reply.status()).into());
        }
        let body = to_bytes(Body::new(reply.into_body()), MAX_BODY_BYTES).await?;
        Ok(serde_json::from_slice(&body)?)
    };
    timeout(AGENT_REPLY_TIMEOUT, exchange).await?
}

pub fn agent_address(server: &Server, name: &str) -> Result<SocketAddr> {
    let entry = server.store.local().get(&NODES.key("", name));
    let node = typed(&*entry.ok_or_else(|| ApiError::not_found(&NODES, name))?)?;
    match node::address(&node, "InternalIP").map(str::parse::<IpAddr>) {
        Some(Ok(address)) => Ok((address, server.settings.agent_port).into()),
        _ => Err(ApiError::unavailable(format!(
            "node {name} has not reported its InternalIP address"
        ))),
    }
}

/// Sends a GET to a node's agent, which must answer with the `wanted` code. A failure is worded for
/// the user, with a `purpose` such as "get logs from".
pub async fn ask_agent(
    server: &Server,
    node: &str,
    purpose: &str,
    path: &str,
    headers: HeaderMap,
    wanted: StatusCode,
) -> Result<http::Response<Incoming>> {
    let agent = agent_address(server, node)?;
    let unreachable = |why: &dyn Display| {
        ApiError::unavailable(format!(
            "cannot {purpose} node {node} at {agent}: {why}; check that the board has power and a cable"
        ))
    };
    let reply = ask(server, agent, path, headers).await;
    let reply = reply.map_err(|error| unreachable(&error))?;
    let code = reply.status();
    if code == wanted {
        return Ok(reply);
    }
    let body = Body::new(reply.into_body());
    let text = timeout(AGENT_REPLY_TIMEOUT, to_bytes(body, MAX_REFUSAL_BYTES)).await;
    let text = text
        .map_err(|error| unreachable(&error))?
        .map_err(|error| unreachable(&error))?;
    let text = String::from_utf8_lossy(&text);
    Err(match (code, text.trim()) {
        (StatusCode::NOT_FOUND, "") => ApiError::unavailable(format!(
            "cannot {purpose} node {node}: its agent is of an earlier release; upgrade it"
        )),
        (StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND, text) => ApiError::bad_request(text),
        (_, text) => ApiError::unavailable(format!("node {node} answered {code}: {text}")),
    })
}

/// Sends a GET, and returns as soon as its answer begins.
async fn ask(
    server: &Server,
    board: SocketAddr,
    path: &str,
    headers: HeaderMap,
) -> Result<http::Response<Incoming>, Failure> {
    let mut request = Request::get(path).body(Body::empty())?;
    *request.headers_mut() = headers;
    send(server, board, request).await
}

/// Sends any request, and returns as soon as its answer begins.
pub async fn send(
    server: &Server,
    board: SocketAddr,
    mut request: Request<Body>,
) -> Result<http::Response<Incoming>, Failure> {
    let stream = timeout(AGENT_CONNECT_TIMEOUT, TcpStream::connect(board)).await;
    let stream = stream.map_err(|_| format!("no answer in {AGENT_CONNECT_TIMEOUT:?}"))??;
    let stream = serve::tune(stream)?;
    let exchange = async {
        let stream = server
            .agent_connector
            .connect(ServerName::from(board.ip()), stream)
            .await?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        // The task ends when the reply's body is finished or dropped, or the connection is upgraded.
        tokio::spawn(async move {
            if let Err(error) = connection.with_upgrades().await {
                debug!(%board, %error, "a relayed answer ended early");
            }
        });
        request
            .headers_mut()
            .insert(HOST, board.to_string().try_into()?);
        Ok(sender.send_request(request).await?)
    };
    let reply = timeout(AGENT_REPLY_TIMEOUT, exchange).await;
    reply.map_err(|_| format!("its agent did not answer in {AGENT_REPLY_TIMEOUT:?}"))?
}
