//! Ingresses and Routes: one address, at which a request's host and path choose its Service.
//!
//! Every control-plane board's agent runs this server, and ports 80 and 443 of the floating address
//! lead to it, so it moves with that address. The objects ([`sites`]) become a [`table`] of rules.
//! An HTTPS connection first says which host it wants ([`tls`]). Each request then goes straight to
//! one of the Service's pods ([`relay`]).
//!
//! Left out: HTTP/2, the reuse of connections to pods, annotations, and `reencrypt` Routes.

mod relay;
mod sites;
mod table;
#[cfg(test)]
mod tests;
mod tls;

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use nix::sys::resource::{Resource, getrlimit};
use quorumpi_api::{connection::Connection, task::Task};
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
    sync::watch,
    time::timeout,
};
use tokio_rustls::server::StartHandshake;

use super::{HTTP_PORT, HTTPS_PORT, known::Feed, listener};
use crate::{Agent, failure::Failure};
use sites::Sites;
use table::{Scheme, Table};
use tls::Certificates;

/// How many connections are served at once on each of the two ports.
const MAX_CONNECTIONS: usize = 1000;
/// How long a client has for each half of the TLS handshake.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

/// What connections are served by.
#[derive(Default)]
struct Server {
    table: watch::Sender<Table>,
    certificates: watch::Sender<Certificates>,
}

/// Opens the sockets, and serves them in the background.
pub fn start(agent: &Arc<Agent>, known: Feed) -> Result<Task, Failure> {
    let open = |port| listener::tcp(SocketAddrV4::new(agent.config.address, port));
    let (plain, secure) = (open(HTTP_PORT)?, open(HTTPS_PORT)?);
    let (agent, server) = (agent.clone(), Arc::new(Server::default()));
    let (publish, sites) = watch::channel(sites::recall(&agent));
    Ok(Task::spawn(async move {
        let talk_plainly =
            |stream, client| relay::serve(server.clone(), stream, client, Scheme::Http);
        let talk_securely = |stream, client| talk_securely(server.clone(), stream, client);
        let most = most_connections();
        tokio::select! {
            biased;
            never = server.follow(&agent, sites, known) => match never {},
            never = sites::follow(&agent, &publish) => match never {},
            never = listener::accept(plain, most, talk_plainly) => match never {},
            never = listener::accept(secure, most, talk_securely) => match never {},
        }
    }))
}

impl Server {
    async fn follow(
        &self,
        agent: &Agent,
        mut sites: watch::Receiver<Sites>,
        mut known: Feed,
    ) -> Infallible {
        let mut said = Vec::new();
        sites.mark_changed();
        loop {
            tokio::select! {
                Ok(()) = sites.changed() => {
                    let (certificates, notes) = Certificates::new(&sites.borrow());
                    self.certificates.send_replace(certificates);
                    for note in notes.iter().filter(|note| !said.contains(*note)) {
                        agent.events.record(note.clone());
                    }
                    said = notes;
                }
                Ok(()) = known.changed() => {}
                else => return std::future::pending().await,
            }
            let known = known.borrow().clone().unwrap_or_default();
            self.table.send_replace(Table::new(&sites.borrow(), &known));
        }
    }
}

/// Each connection takes two descriptors, and the agent's other work must be left some.
fn most_connections() -> usize {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    usize::try_from(descriptors / 6).map_or(MAX_CONNECTIONS, |most| most.min(MAX_CONNECTIONS))
}

async fn talk_securely(
    server: Arc<Server>,
    mut stream: Connection,
    client: IpAddr,
) -> io::Result<()> {
    let (hello, bytes) = timeout(HANDSHAKE_DEADLINE, tls::read_hello(&mut stream)).await??;
    let host = hello.client_hello().server_name().map(str::to_owned);
    let host = host.unwrap_or_default();
    let passthrough = server.table.borrow().passthrough(&host);
    if let Some(rule) = passthrough {
        let mut pod = relay::connect(&rule.choose()).await?;
        pod.write_all(&bytes).await?;
        return copy_bidirectional(&mut stream, &mut pod).await.map(drop);
    }
    let config = server.certificates.borrow().of(&host)?;
    let handshake = StartHandshake::from_parts(hello, stream).into_stream(config);
    let stream = timeout(HANDSHAKE_DEADLINE, handshake).await??;
    relay::serve(server, stream, client, Scheme::Https).await
}
