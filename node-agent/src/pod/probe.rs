//! Probes: when to send one, what to make of the answers, and the sending itself.
//!
//! A container is probed as soon as it has started. A server is rarely listening by then, so for
//! its first few seconds a failure to start or to be ready is followed by a quick retry rather than a
//! whole period's wait.
//!
//! Left out: following redirects, and gRPC. Such a readiness probe always fails and says so; the
//! other two are passed over, so that they kill nothing.

mod tls;

use std::{net::Ipv4Addr, time::Duration};

use http::{HeaderName, HeaderValue, Request, header};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use k8s_openapi::{
    api::core::v1::{Container as Spec, HTTPGetAction, Probe},
    apimachinery::pkg::util::intstr::IntOrString,
};
use quorumpi_api::clock::Uptime;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};

use crate::{
    failure::{Failure, Purpose},
    runtime::{ContainerId, Runtime},
};

/// For how long after its initial delay a container that is not yet ready is retried quickly.
const EAGER_FOR: Duration = Duration::from_secs(3);
/// The shortest pause between those retries. It grows with the time that the container has taken.
const EAGER_PAUSE: Duration = Duration::from_millis(20);

/// How a failure that is an HTTP status begins.
pub const BAD_STATUS: &str = "HTTP probe failed with statuscode";

/// What a probe asks.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Question {
    /// Has it finished starting? The other two wait for this.
    Startup,
    /// Is it still worth keeping?
    Liveness,
    /// Should it be sent requests?
    Readiness,
}

impl Question {
    pub fn probe(self, spec: &Spec) -> Option<&Probe> {
        match self {
            Self::Startup => spec.startup_probe.as_ref().filter(|it| it.grpc.is_none()),
            Self::Liveness => spec.liveness_probe.as_ref().filter(|it| it.grpc.is_none()),
            Self::Readiness => spec.readiness_probe.as_ref(),
        }
    }
}

/// What one sort of probe has shown of one run.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Verdict {
    #[serde(rename = "ready")]
    pub passes: bool,
    /// How many probes in a row have passed or, below zero, failed.
    #[serde(skip)]
    streak: i32,
    #[serde(skip)]
    turn: Turn,
}

impl Default for Verdict {
    fn default() -> Self {
        Self::new(None)
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum Turn {
    #[default]
    First,
    InFlight {
        sent: Uptime,
    },
    At(Uptime),
}

/// A field that counts something. Unset and zero both mean the default.
fn positive(field: Option<i32>, default: i32) -> i32 {
    field.filter(|number| *number > 0).unwrap_or(default)
}

fn seconds(field: Option<i32>, default: i32) -> Duration {
    Duration::from_secs(positive(field, default).unsigned_abs().into())
}

impl Verdict {
    /// A container fails until its probe says otherwise. With no probe it passes.
    pub fn new(probe: Option<&Probe>) -> Self {
        Self {
            passes: probe.is_none(),
            streak: 0,
            turn: Turn::First,
        }
    }

    /// Whether it has failed as often in a row as the probe allows.
    pub fn has_given_up(&self, probe: &Probe) -> bool {
        -self.streak >= positive(probe.failure_threshold, 3)
    }

    /// When to probe a container that has run `since`.
    pub fn due(&self, probe: Option<&Probe>, since: Uptime) -> Option<Uptime> {
        match self.turn {
            Turn::First => Some(since + seconds(probe?.initial_delay_seconds, 0)),
            Turn::InFlight { .. } => None,
            Turn::At(moment) => probe.and(Some(moment)),
        }
    }

    /// Whether to probe now. If so, the outcome is expected.
    pub fn begin(&mut self, probe: Option<&Probe>, since: Uptime, now: Uptime) -> bool {
        let due = self.due(probe, since).is_some_and(|due| due <= now);
        if due {
            self.turn = Turn::InFlight { sent: now };
        }
        due
    }

    /// Takes in an outcome, and says whether it counts. An early failure does not.
    pub fn conclude(&mut self, probe: &Probe, passed: bool, since: Uptime, now: Uptime) -> bool {
        let Turn::InFlight { sent } = self.turn else {
            return false;
        };
        let waited = now.since(since + seconds(probe.initial_delay_seconds, 0));
        if !passed && !self.passes && waited < EAGER_FOR {
            (self.streak, self.turn) = (0, Turn::At(now + EAGER_PAUSE.max(waited / 4)));
            return false;
        }
        self.streak = match passed {
            true => self.streak.max(0).saturating_add(1),
            false => self.streak.clamp(1 - i32::MAX, 0) - 1,
        };
        if self.streak >= positive(probe.success_threshold, 1) || self.has_given_up(probe) {
            self.passes = passed;
        }
        self.turn = Turn::At(sent + seconds(probe.period_seconds, 10));
        true
    }
}

/// Probes a container of the pod at `address`. An error says why it failed.
pub async fn send(
    runtime: &Runtime,
    id: &ContainerId,
    (probe, spec): (&Probe, &Spec),
    address: Ipv4Addr,
) -> Result<(), String> {
    let limit = seconds(probe.timeout_seconds, 1);
    let Some(exec) = &probe.exec else {
        let outcome = timeout(limit, over_network(probe, spec, address)).await;
        return outcome.unwrap_or_else(|_| Err(format!("no answer in {limit:?}")));
    };
    let command = exec.command.as_deref().unwrap_or_default();
    match runtime
        .exec(id, command, limit)
        .await
        .map_err(|failure| failure.to_string())?
    {
        Some(output) if output.status.success() => Ok(()),
        Some(output) => {
            match String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim() {
                "" => Err(format!("{command:?} ended with {}", output.status)),
                printed => Err(printed.into()),
            }
        }
        None => Err(format!("{command:?} timed out after {limit:?}")),
    }
}

async fn over_network(probe: &Probe, spec: &Spec, address: Ipv4Addr) -> Result<(), String> {
    let (host, port) = match (&probe.http_get, &probe.tcp_socket) {
        (Some(get), _) => (&get.host, &get.port),
        (None, Some(socket)) => (&socket.host, &socket.port),
        _ => return Err("this release sends no gRPC probes; use tcpSocket".into()),
    };
    let host = host
        .clone()
        .filter(|host| !host.is_empty())
        .unwrap_or_else(|| address.to_string());
    let target = format!("{host}:{}", port_number(port, spec)?);
    let stream = TcpStream::connect(&target).await;
    let stream = stream.map_err(|error| format!("cannot connect to {target}: {error}"))?;
    let Some(get) = &probe.http_get else {
        return Ok(());
    };
    let status = if get.scheme.as_deref() == Some("HTTPS") {
        let stream = tls::connect(stream).await;
        let stream = stream.map_err(|error| format!("cannot speak TLS to {target}: {error}"))?;
        status_of(get, &target, stream).await
    } else {
        status_of(get, &target, stream).await
    };
    match status.map_err(|failure| failure.to_string())? {
        200..400 => Ok(()),
        code => Err(format!("{BAD_STATUS}: {code}")),
    }
}

fn port_number(port: &IntOrString, spec: &Spec) -> Result<i32, String> {
    match port {
        IntOrString::Int(number) => Ok(*number),
        IntOrString::String(name) => (spec.ports.iter().flatten())
            .find(|port| port.name.as_ref() == Some(name))
            .map(|port| port.container_port)
            .ok_or_else(|| format!("the container has no port named {name:?}; add it to `ports`")),
    }
}

async fn status_of(
    get: &HTTPGetAction,
    target: &str,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<u16, Failure> {
    let path = get.path.as_deref().unwrap_or_default();
    let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
    let action = format!("get {path} from {target}");
    let mut request = Request::get(path)
        .body(Empty::<bytes::Bytes>::new())
        .to(&action)?;
    let headers = request.headers_mut();
    for own in get.http_headers.iter().flatten() {
        let name = HeaderName::try_from(&own.name).to(&action)?;
        headers
            .try_append(name, HeaderValue::try_from(&own.value).to(&action)?)
            .to(&action)?;
    }
    for (name, value) in [
        (header::HOST, target),
        (header::USER_AGENT, "kube-probe/1.34"),
        (header::ACCEPT, "*/*"),
        (header::CONNECTION, "close"),
    ] {
        headers
            .entry(name)
            .or_insert(HeaderValue::try_from(value).to(&action)?);
    }
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.to(&action)?;
    let response = tokio::select! {
        biased;
        response = sender.send_request(request) => response,
        Err(error) = connection => Err(error),
    };
    Ok(response.to(&action)?.status().as_u16())
}

#[cfg(test)]
mod tests {
    use axum::{Router, http::StatusCode, routing::get};
    use serde_json::{Value, json};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn network_probes_judge_a_real_server() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let routes = Router::new()
            .route("/well", get(|| async { StatusCode::FOUND }))
            .route("/ill", get(|| async { StatusCode::SERVICE_UNAVAILABLE }));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let spec = json!({"name": "web", "ports": [{"name": "http", "containerPort": port}]});
        let spec: Spec = serde_json::from_value(spec).unwrap();
        let send = async |probe: Value| {
            over_network(
                &serde_json::from_value(probe).unwrap(),
                &spec,
                Ipv4Addr::LOCALHOST,
            )
            .await
        };

        assert_eq!(send(json!({"tcpSocket": {"port": port}})).await, Ok(()));
        assert_eq!(
            send(json!({"httpGet": {"port": "http", "path": "well"}})).await,
            Ok(())
        );
        for (probe, complaint) in [
            (
                json!({"httpGet": {"port": port, "path": "/ill"}}),
                "statuscode: 503",
            ),
            (
                json!({"httpGet": {"port": port, "path": "/a\r\nb"}}),
                "invalid uri",
            ),
            (json!({"httpGet": {"port": "web"}}), "no port named \"web\""),
            (json!({"grpc": {"port": port}}), "use tcpSocket"),
        ] {
            let why = send(probe).await.unwrap_err();
            assert!(why.contains(complaint), "{why}");
        }
    }
}
