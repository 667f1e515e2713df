//! Agrees on a protocol with the client, and takes its connection over from HTTP.

use std::io;

use axum::{body::Body, extract::Request, response::Response};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::{
    Refusal,
    link::{Framing, Link},
};

/// The most sessions that a node has at once.
const MAX_SESSIONS: usize = 64;
static SESSIONS: Semaphore = Semaphore::const_new(MAX_SESSIONS);

const SPDY: &str = "SPDY/3.1";
const WEBSOCKET: &str = "websocket";
/// Where a SPDY client lists its protocols.
const SPDY_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");

/// What a session is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Terminal,
    Ports,
}

impl Purpose {
    /// Its protocols, the best first.
    fn protocols(self) -> &'static [(&'static str, Framing)] {
        match self {
            // Version 5 adds the message that closes a channel, which is understood in both.
            Self::Terminal => &[
                ("v5.channel.k8s.io", Framing::Channels),
                ("v4.channel.k8s.io", Framing::Channels),
                ("v4.channel.k8s.io", Framing::Spdy),
            ],
            Self::Ports => &[
                ("SPDY/3.1+portforward.k8s.io", Framing::SpdyInWebSocket),
                ("v4.channel.k8s.io", Framing::Channels),
                ("portforward.k8s.io", Framing::Spdy),
            ],
        }
    }
}

/// An upgrade that can be granted.
pub struct Handshake {
    framing: Framing,
    reply: HeaderMap,
    connection: OnUpgrade,
    place: SemaphorePermit<'static>,
}

impl Handshake {
    pub fn begin(mut request: Request, purpose: Purpose) -> Result<Self, Refusal> {
        let (framing, reply) =
            negotiate(request.headers(), purpose).map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        let place = SESSIONS.try_acquire().map_err(|_| {
            let why = format!("it has {MAX_SESSIONS} sessions already, which is its limit");
            (StatusCode::SERVICE_UNAVAILABLE, why)
        })?;
        Ok(Self {
            framing,
            reply,
            connection: hyper::upgrade::on(&mut request),
            place,
        })
    }

    /// Whether the streams will be a WebSocket's numbered channels.
    pub fn has_channels(&self) -> bool {
        self.framing == Framing::Channels
    }

    /// The reply that grants the upgrade. Once that is sent, `session` runs.
    pub fn accept<F>(self, session: impl FnOnce(Link) -> F + Send + 'static) -> Response
    where
        F: Future<Output = io::Result<()>> + Send,
    {
        let run = async move {
            let _place = self.place;
            let connection = self.connection.await.map_err(io::Error::other)?;
            let link = Link::new(TokioIo::new(connection), self.framing).await;
            session(link).await
        };
        tokio::spawn(async {
            if let Err(error) = run.await {
                tracing::debug!("a session ended early: {error}");
            }
        });
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        *response.headers_mut() = self.reply;
        response
    }
}

/// The framing that both sides know, and the headers that tell the client so.
fn negotiate(asked: &HeaderMap, purpose: Purpose) -> Result<(Framing, HeaderMap), String> {
    let offers = |name: &HeaderName, wanted: &str| {
        let lists = asked.get_all(name).into_iter().flat_map(|v| v.to_str());
        let mut words = lists.flat_map(|list| list.split(','));
        words.any(|word| word.trim().eq_ignore_ascii_case(wanted))
    };
    let mut reply = HeaderMap::new();
    let (transport, list) = if offers(&header::UPGRADE, WEBSOCKET) {
        let key = asked.get(header::SEC_WEBSOCKET_KEY);
        let key = key.filter(|_| offers(&header::SEC_WEBSOCKET_VERSION, "13"));
        let key = key.ok_or("a WebSocket needs a key, and version 13")?;
        let proof = HeaderValue::try_from(derive_accept_key(key.as_bytes()));
        let proof = proof.map_err(|error| error.to_string())?;
        reply.insert(header::SEC_WEBSOCKET_ACCEPT, proof);
        (WEBSOCKET, header::SEC_WEBSOCKET_PROTOCOL)
    } else if offers(&header::UPGRADE, SPDY) {
        (SPDY, SPDY_PROTOCOL)
    } else {
        return Err(format!("the upgrade must be to {WEBSOCKET} or {SPDY}"));
    };
    let known = purpose.protocols().iter();
    let known = known.filter(|(_, framing)| (*framing == Framing::Spdy) == (transport == SPDY));
    let Some((name, framing)) = known.clone().find(|(name, _)| offers(&list, name)) else {
        let known = Vec::from_iter(known.map(|(name, _)| *name)).join(" or ");
        return Err(format!(
            "unable to negotiate protocol: {list} must offer {known}"
        ));
    };
    reply.insert(list, HeaderValue::from_static(name));
    reply.insert(header::UPGRADE, HeaderValue::from_static(transport));
    reply.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    Ok((*framing, reply))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn websocket(protocols: &str) -> Request {
        let request = Request::get("/")
            .header("upgrade", "WebSocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ==")
            .header("sec-websocket-protocol", protocols);
        request.body(Body::empty()).unwrap()
    }

    #[test]
    fn the_best_protocol_on_offer_is_chosen_and_an_old_one_is_refused_by_name() {
        let chosen = |offer| negotiate(websocket(offer).headers(), Purpose::Terminal);
        let (_, reply) = chosen("v4.channel.k8s.io, v5.channel.k8s.io").unwrap();
        assert_eq!(reply["sec-websocket-protocol"], "v5.channel.k8s.io");
        assert_eq!(
            reply["sec-websocket-accept"],
            "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
        );
        let why = chosen("base64.channel.k8s.io").unwrap_err();
        assert!(why.ends_with("v5.channel.k8s.io or v4.channel.k8s.io"));
        assert!(negotiate(&HeaderMap::new(), Purpose::Ports).is_err());
    }

    #[test]
    fn a_session_beyond_the_limit_is_refused_until_another_ends() {
        let begin = || Handshake::begin(websocket("v5.channel.k8s.io"), Purpose::Terminal);
        let mut open = Vec::from_iter(std::iter::from_fn(|| begin().ok()).take(1000));
        assert_eq!(open.len(), MAX_SESSIONS);
        assert_eq!(begin().err().unwrap().0, StatusCode::SERVICE_UNAVAILABLE);
        open.pop();
        assert!(begin().is_ok());
    }
}
