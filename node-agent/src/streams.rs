//! `exec`, `attach` and `port-forward`: several streams of bytes within one connection.
//!
//! An API server checks the user's rights, passes on the request to upgrade the connection, and from
//! then on only copies bytes. So the client's protocol ends here. The [`handshake`] chooses it, and a
//! [`link`] turns it into frames that are the same for all: a WebSocket's numbered channels, or the
//! streams of [`spdy`]. A session then joins those to a process's [`terminal`], or to the ports that
//! it must [`forward`].
//!
//! Left out: protocols older than `v4.channel.k8s.io`, which cannot report an exit code, and their
//! base64 forms. A session ends with the agent.

mod forward;
mod handshake;
mod link;
mod spdy;
mod terminal;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, Query, Request, State},
    response::Response,
    routing::get,
};
use http::StatusCode;

use crate::{Agent, runtime::ContainerId};
use forward::Target;
use handshake::{Handshake, Purpose};
use terminal::{Input, Wishes};

/// A status code, and the reason in plain text.
type Refusal = (StatusCode, String);

/// A URL's parameters, in order, since `command` and `port` repeat.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        let named = self.0.iter().filter(move |(own, _)| own == name);
        named.map(|(_, value)| value.as_str())
    }

    fn flag(&self, name: &'static str) -> bool {
        self.all(name).any(|value| value == "true")
    }

    fn wishes(&self) -> Wishes {
        Wishes {
            stdin: self.flag("stdin"),
            stdout: self.flag("stdout"),
            // A terminal has one output.
            stderr: self.flag("stderr") && !self.flag("tty"),
            tty: self.flag("tty"),
        }
    }
}

/// The routes on the agent's port. Pods are named by uid, so a namesake is never entered by mistake.
pub fn routes() -> Router<Arc<Agent>> {
    Router::new()
        .route("/exec/{uid}/{container}", get(exec))
        .route("/attach/{uid}/{container}", get(attach))
        .route("/portForward/{uid}", get(port_forward))
}

async fn exec(
    State(agent): State<Arc<Agent>>,
    Path((uid, name)): Path<(String, String)>,
    Query(parameters): Query<Parameters>,
    request: Request,
) -> Result<Response, Refusal> {
    let handshake = Handshake::begin(request, Purpose::Terminal)?;
    let id = running(&agent, uid, name)?;
    let command = parameters.all("command").map(String::from).collect();
    Ok(handshake.accept(move |link| terminal::exec(link, agent, id, command, parameters.wishes())))
}

async fn attach(
    State(agent): State<Arc<Agent>>,
    Path((uid, name)): Path<(String, String)>,
    Query(parameters): Query<Parameters>,
    request: Request,
) -> Result<Response, Refusal> {
    let handshake = Handshake::begin(request, Purpose::Terminal)?;
    let console = agent.runtime.attach(&running(&agent, uid, name)?);
    let console = console.map_err(|failure| (StatusCode::BAD_REQUEST, failure.to_string()))?;
    let input = match parameters.all("input").next() {
        Some("once") => Input::Once,
        Some("shared") => Input::Shared,
        _ => Input::Ignored,
    };
    Ok(handshake.accept(move |link| terminal::attach(link, console, input, parameters.wishes())))
}

async fn port_forward(
    State(agent): State<Arc<Agent>>,
    Path(uid): Path<String>,
    Query(parameters): Query<Parameters>,
    request: Request,
) -> Result<Response, Refusal> {
    let handshake = Handshake::begin(request, Purpose::Ports)?;
    let name = match agent.roster.borrow().get(&uid) {
        Some(pod) => format!("{}/{}", pod.namespace, pod.name),
        None => return Err((StatusCode::NOT_FOUND, "the pod is not on its node".into())),
    };
    let network = (!parameters.flag("hostNetwork")).then(|| agent.layout.pod(&uid).network());
    let ports = parameters.all("port").map(str::parse);
    let ports = ports.collect::<Result<Vec<u16>, _>>();
    let ports = ports.map_err(|error| (StatusCode::BAD_REQUEST, format!("bad port: {error}")))?;
    if handshake.has_channels() && !(1..=forward::MAX_CHANNEL_PORTS).contains(&ports.len()) {
        let most = forward::MAX_CHANNEL_PORTS;
        let why = format!("query parameter \"ports\" must name from 1 to {most} ports");
        return Err((StatusCode::BAD_REQUEST, why));
    }
    Ok(handshake.accept(move |link| forward::serve(link, Target { name, network }, ports)))
}

/// The present run of a container, which must not have ended.
fn running(agent: &Agent, pod: String, name: String) -> Result<ContainerId, Refusal> {
    let pods = agent.roster.borrow();
    let mut running = pods.get(&pod).into_iter().flat_map(|pod| pod.running());
    let status = running.find(|status| status.name == name);
    match status.and_then(|status| ContainerId::attempt_in(status.container_id.as_ref()?)) {
        Some(attempt) => Ok(ContainerId { pod, name, attempt }),
        None => Err((
            StatusCode::NOT_FOUND,
            format!("container not found ({name:?}): it is not running"),
        )),
    }
}
