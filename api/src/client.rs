//! The agents' client: it knows every API server, and moves to another by itself.
//!
//! A pulled cable gives silence, not an error. So the kernel is told to close any connection whose
//! other end stops acknowledging, which ends idle watches too. A request that fails is not sent
//! again here, since only the caller knows whether that is safe; the next one goes elsewhere, and
//! reads and watches still open on the old server are ended.
//!
//! Each watch takes a connection, so a move costs a dozen TLS handshakes. On a busy server they could
//! make the next heartbeat late, which would cause another move, and so on for ever. So heartbeats keep
//! a connection of their own, and reads begin only a few at a time.
//!
//! The board's configuration only says where to begin. Every answer to an agent names the present
//! members, and when none of those that it knows answers, the client tries the floating address.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, future::OptionFuture};
use http::{Method, Request, Response, StatusCode, Uri, header::USER_AGENT};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tower::BoxError;

use crate::{
    config::{API_PORT, BoardConfig},
    lease::CLAIM_SUBRESOURCE,
    pki::{self, Credential},
};

/// The response header that lists the members' addresses, joined by commas.
pub const MEMBERS_HEADER: &str = "x-quorumpi-members";

/// How long a connection may take to open, in the timing profile's heartbeats.
const CONNECT_BEATS: u32 = 6;
/// How long sent data may go unacknowledged. The other board's kernel acknowledges, not its daemon.
const UNACKNOWLEDGED_BEATS: u32 = 14;
/// The time between probes of an idle connection. The kernel counts this in whole seconds.
const KEEPALIVE: Duration = Duration::from_secs(1);
/// How many reads may be waiting for the start of their answers.
const UNANSWERED_READS: usize = 3;

/// A client that acts as this board's node.
pub fn connect(config: &BoardConfig) -> Result<kube::Client, pki::Error> {
    let beat = config.cluster.timing.timing().heartbeat;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(beat * CONNECT_BEATS));
    tcp.set_tcp_user_timeout(Some(beat * UNACKNOWLEDGED_BEATS));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    let https = HttpsConnector::from((tcp, config.pki().client(Credential::Node)?));

    let pool = |idle| {
        Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(idle)
            .build(https.clone())
    };
    let servers = Arc::new(Servers {
        http: pool(2),
        heartbeats: pool(2),
        reads: Semaphore::new(UNANSWERED_READS),
        rota: Mutex::new(Rota::new(config)),
        turn: watch::Sender::new(0),
    });
    let service = tower::service_fn(move |request| servers.clone().send(request));
    Ok(kube::Client::new(service, "default"))
}

struct Servers {
    http: Client<HttpsConnector<HttpConnector>, Body>,
    heartbeats: Client<HttpsConnector<HttpConnector>, Body>,
    reads: Semaphore,
    rota: Mutex<Rota>,
    /// Counts the moves from one server to the next. It changes only while `rota` is locked.
    turn: watch::Sender<usize>,
}

/// Which server is in use, and which comes next.
struct Rota {
    current: Ipv4Addr,
    members: Vec<Ipv4Addr>,
    floating: Ipv4Addr,
    /// How many members in a row have failed.
    failures: usize,
}

impl Rota {
    /// A member begins with itself, and workers spread over all of them.
    fn new(config: &BoardConfig) -> Self {
        let floating = config.cluster.floating_address;
        let members: Vec<_> = config.cluster.members.iter().map(|m| m.address).collect();
        let own = config.is_member().then_some(config.address);
        let current = own.or_else(|| fastrand::choice(&members).copied());
        Self {
            current: current.unwrap_or(floating),
            members,
            floating,
            failures: 0,
        }
    }

    fn move_on(&mut self) {
        let place = self.members.iter().position(|m| *m == self.current);
        self.failures = place.map_or(0, |_| self.failures + 1);
        self.current = if self.failures >= self.members.len() {
            self.floating
        } else {
            self.members[place.map_or(0, |place| place + 1) % self.members.len()]
        };
    }

    /// Notes an answer, and the members that it names.
    fn served(&mut self, members: Option<&str>) {
        self.failures = 0;
        let parsed = members.map(|list| list.split(',').map(str::parse).collect());
        if let Some(Ok(members)) = parsed {
            self.members = members;
        }
    }
}

/// Moves on to the next server when dropped. That covers a caller who gives up waiting, as well as
/// an error. Requests that fail together move on only once.
struct Attempt<'a> {
    servers: &'a Servers,
    turn: usize,
    served: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let mut rota = self.servers.rota.lock();
        if !self.served && *self.servers.turn.borrow() == self.turn {
            rota.move_on();
            self.servers.turn.send_replace(self.turn + 1);
        }
    }
}

type Answer = Response<UnsyncBoxBody<Bytes, BoxError>>;

impl Servers {
    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Answer, BoxError> {
        let is_read = request.method() == Method::GET;
        let _place = OptionFuture::from(is_read.then(|| self.reads.acquire())).await;
        let pool = match request.uri().path().rsplit('/').next() {
            Some(CLAIM_SUBRESOURCE) if !is_read => &self.heartbeats,
            _ => &self.http,
        };
        let mut turns = self.turn.subscribe();
        let (server, turn) = {
            let rota = self.rota.lock();
            (rota.current, *turns.borrow())
        };
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        *request.uri_mut() = Uri::try_from(format!("https://{server}:{API_PORT}{path}"))?;
        request
            .headers_mut()
            .insert(USER_AGENT, "quorumpi-node-agent".try_into()?);

        // A daemon that hangs keeps its connections open, so a watch on it would look merely quiet.
        let mut abandoned = Box::pin(async move {
            if !is_read || turns.wait_for(|now| *now != turn).await.is_err() {
                std::future::pending::<()>().await;
            }
            BoxError::from("the client has moved to another API server")
        });

        let mut attempt = Attempt {
            servers: &self,
            turn,
            served: false,
        };
        let response = tokio::select! {
            response = pool.request(request) => response?,
            error = &mut abandoned => return Err(error),
        };
        // A member without a quorum answers 503, and another may be on the majority's side.
        attempt.served = response.status() != StatusCode::SERVICE_UNAVAILABLE;
        if attempt.served {
            let members = response.headers().get(MEMBERS_HEADER);
            self.rota
                .lock()
                .served(members.and_then(|list| list.to_str().ok()));
        }
        Ok(response.map(|body| match attempt.served {
            true => StreamBody::new(frames_until(body, abandoned)).boxed_unsync(),
            // The move that this answer causes must not cut off its reason.
            false => body.map_err(BoxError::from).boxed_unsync(),
        }))
    }
}

/// A body's frames, ending with an error if `abandoned` gives one first.
fn frames_until(
    body: Incoming,
    abandoned: impl Future<Output = BoxError> + Unpin,
) -> impl Stream<Item = Result<Frame<Bytes>, BoxError>> {
    futures::stream::try_unfold((body, abandoned), |(mut body, mut abandoned)| async move {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame.transpose()?,
            error = &mut abandoned => return Err(error),
        };
        Ok(frame.map(|frame| (frame, (body, abandoned))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::{Authority, CA_FILE};

    #[tokio::test]
    async fn a_heartbeat_does_not_wait_behind_a_crowd_of_reads() {
        // The server is too busy to shake hands. It has a corner of 127/8 to itself.
        let address = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), 1);
        let server = tokio::net::TcpListener::bind((address, API_PORT))
            .await
            .unwrap();
        let keys = tempfile::tempdir().unwrap();
        let config: BoardConfig = toml::from_str(&format!(
            "name = 'cp1'\naddress = '{address}'\ninterface = 'lo'\npaths.pki = {:?}\n\
             cluster = {{ timing = 'slow', floating_address = '{address}', pod_range = '10.244.0.0/16', members = [] }}",
            keys.path()
        ))
        .unwrap();
        let ca = Authority::generate().unwrap();
        let own = Authority::load(&ca)
            .unwrap()
            .board(&config, Credential::Node)
            .unwrap();
        let (certificate, key) = Credential::Node.files();
        for (file, text) in [
            (CA_FILE, ca.certificate),
            (certificate, own.certificate),
            (key, own.key),
        ] {
            std::fs::write(keys.path().join(file), text).unwrap();
        }
        let client = connect(&config).unwrap();
        let send = |method, path| {
            let request = Request::builder().method(method).uri(path).body(Vec::new());
            let client = client.clone();
            tokio::spawn(async move { client.request_text(request.unwrap()).await })
        };
        let _reads = [(); 12].map(|()| send(Method::GET, "/api/v1/pods"));
        let _heartbeat = send(Method::POST, "/leases/cp1/claim");
        let mut calls = Vec::new();
        while calls.len() <= UNANSWERED_READS {
            calls.push(server.accept().await.unwrap());
        }
        let further = tokio::time::timeout(Duration::from_millis(200), server.accept()).await;
        assert!(further.is_err(), "{further:?}");
    }

    #[test]
    fn the_floating_address_is_tried_once_every_known_member_has_failed() {
        let host = |last| Ipv4Addr::new(10, 76, 0, last);
        let mut rota = Rota {
            current: host(11),
            members: vec![host(11)],
            floating: host(10),
            failures: 0,
        };
        let next = |rota: &mut Rota| {
            rota.move_on();
            rota.current.octets()[3]
        };
        assert_eq!([(); 2].map(|()| next(&mut rota)), [10, 11]);
        rota.served(Some("10.76.0.11,10.76.0.12,10.76.0.13"));
        rota.served(Some(""));
        assert_eq!([(); 5].map(|()| next(&mut rota)), [12, 13, 10, 11, 12]);
    }
}
