//! Services, DNS and ingress: how a packet or a name finds a pod.
//!
//! | module | its job |
//! |---|---|
//! | [`known`] | follows Services, their endpoints and the nodes, and remembers them over a restart |
//! | [`proxy`] | has the kernel rewrite a Service's address to one of its pods' |
//! | [`dns`] | answers this node's pods with those addresses |
//! | [`ingress`] | on a control-plane board, passes HTTP requests on by host and path |
//! | [`pulse`] | lets the kernel hand those two to another board while this agent is away |
//!
//! A Service's packets never pass through the agent, so they flow whether or not it runs.
//!
//! Left out: IPv6, network policies and topology-aware routing.

mod dns;
#[cfg(test)]
mod fixtures;
mod ingress;
mod known;
mod listener;
mod proxy;
mod pulse;

use std::{convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use quorumpi_api::{
    events::{Note, Severity},
    task::Task,
};
use tokio::{runtime::Handle, sync::watch};

use crate::{Agent, Error};
pub use proxy::check_nft;

/// The agent's own ports. Rules lead to them from 53, 80 and 443, which stay free for pods on the
/// host's network.
const PULSE_PORT: u16 = 10270;
const DNS_PORT: u16 = 10271;
const HTTP_PORT: u16 = 10272;
const HTTPS_PORT: u16 = 10273;
/// How long a stopping agent may go on answering what had already reached it.
const LINGER: Duration = Duration::from_secs(1);

/// Steers this node's traffic.
pub async fn serve(agent: &Arc<Agent>) -> Result<Infallible, Error> {
    let (publish, known) = watch::channel(None);
    known::recall(agent, &publish);
    let mut servers = Servers(vec![dns::start(&agent.config, known.clone())?]);
    if agent.config.is_member() {
        servers.0.push(ingress::start(agent, known.clone())?);
    }
    tokio::select! {
        never = known::follow(agent, &publish) => Ok(never),
        failed = proxy::maintain(agent, known) => Ok(failed?),
    }
}

/// A warning that is equal to the last one about the same object, however that has changed since.
fn warning(about: ObjectReference, reason: &'static str, message: String) -> Note {
    Note {
        about: ObjectReference {
            resource_version: None,
            ..about
        },
        severity: Severity::Warning,
        reason,
        message,
    }
}

/// The servers, which outlast the pulse so that they finish what it drew to them.
struct Servers(Vec<Task>);

impl Drop for Servers {
    fn drop(&mut self) {
        let servers = std::mem::take(&mut self.0);
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move {
                tokio::time::sleep(LINGER).await;
                drop(servers);
            });
        }
    }
}
