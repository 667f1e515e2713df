//! Passes HTTP requests to pods, and their answers back.
//!
//! Bodies stream in both directions. If a pod answers `101 Switching Protocols`, as it does for a
//! WebSocket, the two connections are joined and carry whatever they like from then on.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use axum::response::{IntoResponse, Response};
use http::{
    HeaderMap, HeaderValue, Request, StatusCode, Version,
    header::{CONNECTION, FORWARDED, HOST, LOCATION, TE, TRANSFER_ENCODING, UPGRADE},
    uri::Authority,
};
use hyper::{body::Incoming, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use quorumpi_api::connection::Connection;
use tokio::{
    io::{AsyncRead, AsyncWrite, copy_bidirectional},
    net::TcpStream,
    time::timeout,
};

use super::{
    Server,
    table::{Handling, Scheme},
};
use crate::traffic::listener;

/// How long a client has to send a request's headers, and so how long it may idle between requests.
const HEADER_DEADLINE: Duration = Duration::from_secs(30);
/// The most that a request's line and headers may take up.
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// How many pods are tried for one request. Nothing has been sent to one that did not connect.
const MAX_TRIES: usize = 4;
/// How long a pod's kernel has to answer while there are other pods to try, and when there are not.
const CONNECT_DEADLINE: Duration = Duration::from_millis(400);
const LAST_CONNECT_DEADLINE: Duration = Duration::from_secs(3);

/// One client's connection.
struct Visit {
    server: Arc<Server>,
    client: IpAddr,
    scheme: Scheme,
    /// Its own end and the pod's, once they have agreed to leave HTTP.
    switch: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

/// Serves a connection until it ends.
pub async fn serve(
    server: Arc<Server>,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    client: IpAddr,
    scheme: Scheme,
) -> io::Result<()> {
    let visit = Arc::new(Visit {
        server,
        client,
        scheme,
        switch: Mutex::default(),
    });
    let shared = visit.clone();
    let service = service_fn(move |request| {
        let visit = shared.clone();
        async move { Ok::<_, Infallible>(visit.answer(request).await) }
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_DEADLINE)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(2 * MAX_HEAD_BYTES)
        .preserve_header_case(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service);
    connection.with_upgrades().await.map_err(io::Error::other)?;
    let Some((client, pod)) = visit.switch.lock().take() else {
        return Ok(());
    };
    let (client, pod) = tokio::try_join!(client, pod).map_err(io::Error::other)?;
    let (mut client, mut pod) = (TokioIo::new(client), TokioIo::new(pod));
    copy_bidirectional(&mut client, &mut pod).await.map(drop)
}

/// Connects to the first of `targets` that answers.
pub async fn connect(targets: &[SocketAddrV4]) -> io::Result<Connection> {
    let targets = &targets[..targets.len().min(MAX_TRIES)];
    let mut last = io::Error::other("the Service has no ready pod");
    for target in targets {
        let deadline = match Some(target) == targets.last() {
            true => LAST_CONNECT_DEADLINE,
            false => CONNECT_DEADLINE,
        };
        let connected = timeout(deadline, TcpStream::connect(target)).await;
        match connected.map_err(io::Error::from).flatten() {
            Ok(stream) => return listener::tune(stream),
            Err(error) => last = io::Error::other(format!("{target}: {error}")),
        }
    }
    Err(last)
}

impl Visit {
    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (Some(authority), Some(target)) = (authority(&request), request.uri().path_and_query())
        else {
            return refusal(
                StatusCode::BAD_REQUEST,
                "the request needs one Host, and a path",
            );
        };
        let (host, path) = (authority.host().trim_end_matches('.'), target.path());
        if climbs(path) {
            return refusal(StatusCode::BAD_REQUEST, "the path has `..` in it");
        }
        let Some(rule) = self.server.table.borrow().find(self.scheme, host, path) else {
            let scheme = self.scheme.name();
            let why = format!("no Ingress or Route is for {scheme}://{host}{path}");
            return refusal(StatusCode::NOT_FOUND, &why);
        };
        if rule.handling(self.scheme) == Handling::Redirect {
            let location = [(LOCATION, format!("https://{host}{target}"))];
            return (StatusCode::FOUND, location).into_response();
        }
        let targets = rule.choose();
        if targets.is_empty() {
            let why = "the Service or its port does not exist, or it has no ready pod";
            return refusal(StatusCode::SERVICE_UNAVAILABLE, why);
        }
        let passed = self.pass_on(request, &authority, &targets).await;
        passed.unwrap_or_else(|error| {
            refusal(StatusCode::BAD_GATEWAY, &format!("no pod answers: {error}"))
        })
    }

    async fn pass_on(
        &self,
        mut request: Request<Incoming>,
        authority: &Authority,
        targets: &[SocketAddrV4],
    ) -> io::Result<Response> {
        let upgrade = request.headers().get(UPGRADE).cloned();
        // After a switch to HTTP/2 a client could ask the pod for paths that no rule allows.
        let is_http = |value: &HeaderValue| {
            let text = String::from_utf8_lossy(value.as_bytes()).to_lowercase();
            text.contains("h2") || text.contains("http/")
        };
        let upgrade = upgrade.filter(|value| !is_http(value));
        let own_end = upgrade.is_some().then(|| hyper::upgrade::on(&mut request));
        if let Some(target) = request.uri().path_and_query().cloned() {
            *request.uri_mut() = target.into();
        }
        *request.version_mut() = Version::HTTP_11;
        next_hop(request.headers_mut(), upgrade);
        self.introduce(request.headers_mut(), authority)?;

        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .handshake(TokioIo::new(connect(targets).await?))
            .await
            .map_err(io::Error::other)?;
        // It ends with the answer's body, and its errors show there.
        tokio::spawn(connection.with_upgrades());
        let response = sender.send_request(request).await;
        let mut response = response.map_err(io::Error::other)?;

        let mut upgrade = None;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let unasked = || io::Error::other("it switched protocols unasked");
            let ends = (
                own_end.ok_or_else(unasked)?,
                hyper::upgrade::on(&mut response),
            );
            *self.switch.lock() = Some(ends);
            upgrade = response.headers().get(UPGRADE).cloned();
        }
        *response.version_mut() = Version::HTTP_11;
        next_hop(response.headers_mut(), upgrade);
        Ok(response.map(axum::body::Body::new))
    }

    /// Tells the pod who asked, and for what. What the client itself said of that is not believed.
    fn introduce(&self, headers: &mut HeaderMap, authority: &Authority) -> io::Result<()> {
        let usual_port = match self.scheme {
            Scheme::Http => 80,
            Scheme::Https => 443,
        };
        let port = authority.port_u16().unwrap_or(usual_port).to_string();
        let client = self.client.to_string();
        headers.remove(FORWARDED);
        for (name, value) in [
            ("host", authority.as_str()),
            ("x-forwarded-host", authority.as_str()),
            ("x-forwarded-port", &port),
            ("x-forwarded-proto", self.scheme.name()),
            ("x-forwarded-for", &client),
            ("x-real-ip", &client),
        ] {
            headers.insert(name, value.parse().map_err(io::Error::other)?);
        }
        Ok(())
    }
}

impl Scheme {
    fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

fn authority<B>(request: &Request<B>) -> Option<Authority> {
    let named = match Vec::from_iter(request.headers().get_all(HOST))[..] {
        _ if request.uri().authority().is_some() => request.uri().authority().cloned(),
        [host] => host.as_bytes().try_into().ok(),
        _ => None,
    };
    named.filter(|authority| !authority.as_str().contains('@'))
}

/// Whether a pod that tidies the path could end up outside the prefix that its rule allows.
fn climbs(path: &str) -> bool {
    let plain = path.to_lowercase().replace("%2e", ".").replace("%2f", "/");
    plain.split('/').any(|segment| segment == "..")
}

/// Removes the headers that describe one connection rather than the message.
fn next_hop(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    let listed = headers.get_all(CONNECTION).iter().flat_map(|v| v.to_str());
    let listed = Vec::from_iter(
        listed
            .flat_map(|v| v.split(','))
            .map(|n| n.trim().to_owned()),
    );
    // hyper frames the body afresh, but takes a GET with no length for empty unless this says not.
    let framing = headers.remove(TRANSFER_ENCODING);
    let always = [
        CONNECTION.as_str(),
        TE.as_str(),
        UPGRADE.as_str(),
        "keep-alive",
        "proxy-connection",
    ];
    for name in listed.iter().map(String::as_str).chain(always) {
        headers.remove(name);
    }
    if let Some(framing) = framing {
        headers.remove(http::header::CONTENT_LENGTH);
        headers.insert(TRANSFER_ENCODING, framing);
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

fn refusal(status: StatusCode, why: &str) -> Response {
    (status, format!("{status}: {why}\n")).into_response()
}
