//! Joins a client's upgraded connection to an agent's.
//!
//! Only the headers that choose a protocol pass between the two, so an agent never sees a user's
//! credentials, and cannot send a user anywhere else.

use axum::body::Body;
use http::{HeaderMap, StatusCode, header, request::Parts};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional_with_sizes;
use tracing::debug;

use crate::{
    call::Call,
    error::{ApiError, Result},
    limits::MAX_TUNNELS,
    output::Response,
    relay,
    share::Share,
};

const PROTOCOL_HEADERS: [&str; 7] = [
    "connection",
    "upgrade",
    "sec-websocket-accept",
    "sec-websocket-key",
    "sec-websocket-protocol",
    "sec-websocket-version",
    "x-stream-protocol-version",
];
/// The most that is copied at a time, which is what one TLS record holds.
const BUFFER_BYTES: usize = 16 << 10;

/// A client's wish to speak another protocol than HTTP.
pub struct Upgrade {
    headers: HeaderMap,
    connection: OnUpgrade,
}

impl Upgrade {
    /// Takes it out of a request that has one.
    pub fn take(head: &mut Parts) -> Option<Self> {
        head.headers.get(header::UPGRADE)?;
        Some(Self {
            connection: head.extensions.remove()?,
            headers: protocol_headers(&head.headers),
        })
    }
}

fn protocol_headers(all: &HeaderMap) -> HeaderMap {
    let kept = all
        .iter()
        .filter(|(name, _)| PROTOCOL_HEADERS.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Puts a call's upgrade to a node's agent at `path`, and gives the client its answer.
pub async fn open(call: &Call, node: &str, path: &str) -> Result<Response> {
    let upgrade = call.upgrade.as_ref().ok_or_else(|| {
        ApiError::bad_request("Upgrade request required: ask for a WebSocket over HTTP/1.1")
    })?;
    let own_place = call.share.as_ref().map(Share::tunnel).transpose()?;
    let place = call.server.tunnels.clone().try_acquire_owned();
    let place = place.map_err(|_| {
        ApiError::unavailable(format!(
            "this API server has {MAX_TUNNELS} sessions already, which is its limit"
        ))
    })?;
    let (headers, wanted) = (upgrade.headers.clone(), StatusCode::SWITCHING_PROTOCOLS);
    let reply = relay::ask_agent(
        &call.server,
        node,
        "open a session on",
        path,
        headers,
        wanted,
    );
    let reply = reply.await?;

    let mut response = Response::new(Body::empty());
    *response.status_mut() = wanted;
    *response.headers_mut() = protocol_headers(reply.headers());
    let (client, agent) = (upgrade.connection.clone(), hyper::upgrade::on(reply));
    let copy = async move {
        let _places = (place, own_place);
        let (client, agent) = tokio::try_join!(client, agent).map_err(std::io::Error::other)?;
        let (mut client, mut agent) = (TokioIo::new(client), TokioIo::new(agent));
        copy_bidirectional_with_sizes(&mut client, &mut agent, BUFFER_BYTES, BUFFER_BYTES).await
    };
    tokio::spawn(async {
        if let Err(error) = copy.await {
            debug!(%error, "a session ended early");
        }
    });
    Ok(response)
}
