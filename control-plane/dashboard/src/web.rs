//! The routes.
//!
//! | route | gives | needs a token |
//! |---|---|---|
//! | `GET /`, and the page's files | the page | no |
//! | `GET /feed` | a server-sent event for each picture | for objects; and for anything, unless open |
//! | `GET /trace/NAMESPACE/PLURAL/NAME` | a trace | yes |
//! | `POST /control` | takes a [`Control`], in a lab | yes |

use std::{convert::Infallible, io, net::IpAddr, sync::Arc, time::Duration};

use axum::body::{Body, to_bytes};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use quorumpi_api::{connection::Connection, crowd::Crowd, selector::is_dns_subdomain, trace};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{Control, Site, feed::Feed, guard, line::Line};

/// The most connections to one door. A further one takes the place of the oldest from the address
/// that has the most.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 16 << 10;
const MAX_CONTROL_BYTES: usize = 4 << 10;
/// How long a client has for each part of a request, and a member for a trace.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a viewer's right to look is checked again.
const RECHECK: Duration = Duration::from_secs(2);

const CLOSED: &str =
    "this dashboard needs a token, and `quorumpi dashboard` prints a link that has one";
const BAD_TOKEN: &str = "the token is wrong or has expired; get a new link from `quorumpi dashboard` \
                         or `quorumpi lab status`";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../page/", $name)))),*] };
}
const FILES: &[(&str, &str)] = files! {
    "index.html" "style.css" "icon.svg" "main.js" "dom.js" "feed.js" "words.js" "english.js"
    "japanese.js" "headline.js" "table.js" "views.js" "story.js" "demo.js" "trace.js"
};

type Answer = Result<Response<Body>, (StatusCode, String)>;

/// How a port is reached.
#[derive(Clone)]
pub enum Door {
    /// Over TLS.
    Secure(Arc<rustls::ServerConfig>),
    /// In the clear, from this machine alone.
    Loopback,
    /// In the clear, where anyone can listen. No token counts here.
    Room,
}

/// One site's dashboard. Clones are handles on the same one.
#[derive(Clone)]
pub struct Dashboard {
    site: Arc<dyn Site>,
    feed: Arc<Feed>,
}

impl Dashboard {
    /// A dashboard that has yet to be [served](Self::serve).
    pub fn new(site: impl Site) -> Self {
        Self {
            site: Arc::new(site),
            feed: Arc::default(),
        }
    }

    /// Serves it on each listener, for ever.
    pub async fn serve(self, doors: Vec<(TcpListener, Door)>) {
        let doors = doors
            .into_iter()
            .map(|(listener, door)| self.accept(listener, door));
        tokio::join!(self.feed.run(&self.site), futures::future::join_all(doors));
    }

    async fn accept(&self, listener: TcpListener, door: Door) {
        let mut crowd = Crowd::new(MAX_CONNECTIONS);
        loop {
            tokio::select! {
                () = crowd.tidy() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, from)) => {
                        let owner = match from.ip() {
                            IpAddr::V4(address) => address.to_bits() as usize,
                            IpAddr::V6(_) => 0,
                        };
                        let visit = self.clone().greet(stream, door.clone());
                        crowd.admit(move || owner, async {
                            let ended = visit.await;
                            tracing::debug!(?ended, "a visit to the dashboard has ended");
                        });
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection to the dashboard");
                        sleep(RECHECK).await;
                    }
                },
            }
        }
    }

    async fn greet(self, stream: TcpStream, door: Door) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let stream = Connection::new(stream, PATIENCE)?;
        match door {
            Door::Secure(tls) => {
                let stream = timeout(PATIENCE, TlsAcceptor::from(tls).accept(stream)).await??;
                self.converse(stream, true).await
            }
            Door::Loopback => self.converse(stream, true).await,
            Door::Room => self.converse(stream, false).await,
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        takes_tokens: bool,
    ) -> io::Result<()> {
        let service = service_fn(async |request: Request<hyper::body::Incoming>| {
            Ok::<_, Infallible>(self.answer(request.map(Body::new), takes_tokens).await)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .max_buf_size(MAX_HEADER_BYTES);
        let connection = http.serve_connection(TokioIo::new(stream), service);
        connection.await.map_err(io::Error::other)
    }

    async fn answer(&self, request: Request<Body>, takes_tokens: bool) -> Response<Body> {
        let (members, floating) = (self.site.members(), self.site.floating_address());
        let origin = request.headers().get(header::ORIGIN).cloned();
        let (answer, origin) = match guard::check(request.headers(), &members, floating) {
            Ok(()) => (self.route(request, takes_tokens).await, origin),
            Err(why) => (refuse(StatusCode::FORBIDDEN, why), None),
        };
        let mut response = answer
            .unwrap_or_else(|(code, why)| respond(code, "text/plain; charset=utf-8", why + "\n"));
        let policy = match floating {
            Some(_) => {
                "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; connect-src 'self' *:6444 *:6480"
            }
            None => "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
        };
        let always = [
            (header::CONTENT_SECURITY_POLICY, policy),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization"),
        ];
        let headers = response.headers_mut();
        headers.extend(always.map(|(name, value)| (name, HeaderValue::from_static(value))));
        headers.extend(origin.map(|it| (header::ACCESS_CONTROL_ALLOW_ORIGIN, it)));
        response
    }

    async fn route(&self, request: Request<Body>, takes_tokens: bool) -> Answer {
        let (head, body) = request.into_parts();
        let path = head.uri.path().trim_start_matches('/');
        let name = if path.is_empty() { "index.html" } else { path };
        if let Some((name, text)) = FILES.iter().find(|file| file.0 == name) {
            return Ok(respond(StatusCode::OK, media_type(name), *text));
        }
        let token = match guard::token(&head.headers) {
            Some(_) if !takes_tokens => {
                return refuse(StatusCode::FORBIDDEN, "a token counts only over HTTPS");
            }
            Some(token) if !self.site.admits(token) => {
                return refuse(StatusCode::UNAUTHORIZED, BAD_TOKEN);
            }
            token => token.map(String::from),
        };
        match (&head.method, path.split('/').collect::<Vec<_>>().as_slice()) {
            (&Method::OPTIONS, _) => Ok(respond(StatusCode::OK, "text/plain", "")),
            (&Method::GET, ["feed"]) if token.is_some() || self.site.is_open() => {
                Ok(self.stream(token))
            }
            (_, ["feed" | "control"] | ["trace", ..]) if token.is_none() => {
                refuse(StatusCode::UNAUTHORIZED, CLOSED)
            }
            (&Method::GET, ["trace", target @ ..]) => self.trace(target).await,
            (&Method::POST, ["control"]) => self.control(body).await,
            _ => refuse(StatusCode::NOT_FOUND, "there is no such page"),
        }
    }

    fn stream(&self, token: Option<String>) -> Response<Body> {
        let viewer = (
            self.feed.subscribe(),
            self.site.clone(),
            token,
            Instant::now(),
        );
        let events =
            futures::stream::unfold(viewer, async |(mut frames, site, token, mut checked)| {
                frames.changed().await.ok()?;
                if checked.elapsed() > RECHECK {
                    token
                        .as_ref()
                        .map_or_else(|| site.is_open(), |it| site.admits(it))
                        .then_some(())?;
                    checked = Instant::now();
                }
                let frame = frames.borrow_and_update().clone();
                let event = if token.is_some() {
                    frame.private
                } else {
                    frame.public
                };
                Some((Ok::<_, Infallible>(event), (frames, site, token, checked)))
            });
        respond(
            StatusCode::OK,
            "text/event-stream",
            Body::from_stream(events),
        )
    }

    async fn trace(&self, target: &[&str]) -> Answer {
        if target.len() != 3 || !target.iter().all(|it| is_dns_subdomain(it)) {
            return refuse(
                StatusCode::BAD_REQUEST,
                "a trace is of NAMESPACE/PLURAL/NAME",
            );
        }
        let first = || {
            self.site
                .members()
                .first()
                .map(|it| (it.name.clone(), it.api()))
        };
        let witness = self.feed.known.lock().witness_api();
        let Some((board, address)) = witness.or_else(first) else {
            return refuse(StatusCode::BAD_GATEWAY, "there is no member to ask");
        };
        let mut line = Line::new(self.site.clone(), &board, address, PATIENCE);
        match line
            .get(&format!("{}{}", trace::PREFIX, target.join("/")))
            .await
        {
            Ok(answer) => Ok(respond(
                answer.status(),
                "application/json",
                answer.into_body(),
            )),
            Err(error) => refuse(
                StatusCode::BAD_GATEWAY,
                format!("{board} does not answer: {error}"),
            ),
        }
    }

    async fn control(&self, body: Body) -> Answer {
        let Some(lab) = self.site.lab() else {
            return refuse(
                StatusCode::NOT_FOUND,
                "only a lab has controls; pull the plug by hand",
            );
        };
        let bad = |why: String| {
            (
                StatusCode::BAD_REQUEST,
                format!("that is no control: {why}"),
            )
        };
        let body = timeout(PATIENCE, to_bytes(body, MAX_CONTROL_BYTES)).await;
        let body = body
            .map_err(|it| bad(it.to_string()))?
            .map_err(|it| bad(it.to_string()))?;
        let control: Control = serde_json::from_slice(&body).map_err(|it| bad(it.to_string()))?;
        lab.act(control)
            .await
            .map_err(|why| (StatusCode::CONFLICT, why))?;
        Ok(respond(StatusCode::OK, "text/plain", ""))
    }
}

fn refuse(code: StatusCode, why: impl Into<String>) -> Answer {
    Err((code, why.into()))
}

fn respond(code: StatusCode, media_type: &'static str, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    *response.status_mut() = code;
    let media_type = HeaderValue::from_static(media_type);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, media_type);
    response
}

fn media_type(file: &str) -> &'static str {
    match file.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
