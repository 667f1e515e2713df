//! Cluster DNS. Every node answers its own pods, so no name depends on another board.
//!
//! A question is looked up in the cluster's [`zone`], and if it is not the cluster's to answer it
//! is [`forward`]ed to the board's own resolvers.
//!
//! Left out: a cache of forwarded answers, and zone transfers.

mod forward;
#[cfg(test)]
mod tests;
mod zone;

use std::{convert::Infallible, io, net::SocketAddrV4, sync::Arc, time::Duration};

use hickory_proto::op::{Edns, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use quorumpi_api::{config::BoardConfig, connection::Connection, task::Task};
use tokio::{
    net::UdpSocket,
    sync::{Semaphore, watch},
    task::JoinSet,
    time::timeout,
};

use super::{DNS_PORT, known::Feed, listener};
use crate::failure::Failure;
use forward::{Transport, read_frame, write_frame};
use zone::{Verdict, Zone};

/// How many TCP connections are served at once.
const MAX_CONNECTIONS: usize = 64;
/// How many questions may wait for the board's resolvers. Further ones fail at once.
const MAX_FORWARDED: usize = 128;
/// How long a TCP client has for each question and its answer.
const TCP_DEADLINE: Duration = Duration::from_secs(10);
/// The largest question that is read from a datagram, and the largest answer of ours put in one.
const MAX_DATAGRAM_BYTES: u16 = 1232;

struct Server {
    zone: watch::Sender<Zone>,
    forwarding: Semaphore,
}

/// Opens the sockets, and serves them in the background.
pub fn start(config: &BoardConfig, mut known: Feed) -> Result<Task, Failure> {
    let address = SocketAddrV4::new(config.address, DNS_PORT);
    let (datagrams, connections) = (listener::udp(address)?, listener::tcp(address)?);
    let cluster = config.cluster.clone();
    let server = Arc::new(Server {
        zone: watch::Sender::new(Zone::unknown(&cluster)),
        forwarding: Semaphore::new(MAX_FORWARDED),
    });
    Ok(Task::spawn(async move {
        let follow = async {
            loop {
                if let Some(known) = &*known.borrow_and_update() {
                    server.zone.send_replace(Zone::new(&cluster, known));
                }
                if known.changed().await.is_err() {
                    return std::future::pending::<Infallible>().await;
                }
            }
        };
        let talk = |stream, _| talk(server.clone(), stream);
        tokio::select! {
            biased;
            never = follow => match never {},
            never = listener::accept(connections, MAX_CONNECTIONS, talk) => match never {},
            never = serve_datagrams(&server, Arc::new(datagrams)) => match never {},
        }
    }))
}

async fn serve_datagrams(server: &Arc<Server>, socket: Arc<UdpSocket>) -> Infallible {
    let (mut buffer, mut answering) = ([0; MAX_DATAGRAM_BYTES as usize], JoinSet::new());
    loop {
        let (length, client) = tokio::select! {
            biased;
            Some(_) = answering.join_next() => continue,
            received = socket.recv_from(&mut buffer), if answering.len() < 2 * MAX_FORWARDED => {
                let Ok(received) = received else { continue };
                received
            }
        };
        let (server, socket, question) =
            (server.clone(), socket.clone(), buffer[..length].to_vec());
        answering.spawn(async move {
            if let Some(answer) = server.answer(&question, Transport::Udp).await
                && let Err(error) = socket.send_to(&answer, client).await
            {
                tracing::debug!("cannot answer {client}: {error}");
            }
        });
    }
}

async fn talk(server: Arc<Server>, mut stream: Connection) -> io::Result<()> {
    loop {
        let exchange = async {
            let question = read_frame(&mut stream).await?;
            let answer = server.answer(&question, Transport::Tcp).await;
            write_frame(&mut stream, &answer.ok_or(io::ErrorKind::InvalidData)?).await
        };
        timeout(TCP_DEADLINE, exchange).await??;
    }
}

impl Server {
    /// The answer to a message, unless that is no question at all.
    async fn answer(&self, bytes: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let request = Message::from_vec(bytes).ok()?;
        if request.metadata.message_type != MessageType::Query {
            return None;
        }
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        response.metadata = Metadata::response_from_request(&request.metadata);
        response.metadata.recursion_available = true;
        response.queries = request.queries.clone();
        if request.edns.is_some() {
            let mut edns = Edns::new();
            edns.set_max_payload(MAX_DATAGRAM_BYTES);
            response.set_edns(edns);
        }
        response.metadata.response_code = match &request.queries[..] {
            _ if request.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
            [query] => {
                let verdict = self.zone.borrow().look_up(query, &mut response);
                match verdict {
                    Verdict::Settled(code) => code,
                    Verdict::Elsewhere(name) if !response.answers.is_empty() => {
                        let query = Query::query(name, query.query_type);
                        self.follow_alias(query, transport, &mut response).await;
                        ResponseCode::NoError
                    }
                    Verdict::Elsewhere(_) => match self.forward(bytes, transport).await {
                        Some(answer) => return Some(answer),
                        None => ResponseCode::ServFail,
                    },
                }
            }
            _ => ResponseCode::FormErr,
        };
        let room = match transport {
            Transport::Udp => request.max_payload().min(MAX_DATAGRAM_BYTES),
            Transport::Tcp => u16::MAX,
        };
        encode(response, room.into())
    }

    /// Adds what the world says of an ExternalName's target. The alias is an answer even without it.
    async fn follow_alias(
        &self,
        query: Query,
        transport: Transport,
        response: &mut Message,
    ) -> Option<()> {
        let mut question = Message::query();
        question.metadata.recursion_desired = true;
        question.edns = response.edns.clone();
        question.add_query(query);
        let answer = self.forward(&question.to_vec().ok()?, transport).await?;
        let answer = Message::from_vec(&answer).ok()?;
        response.metadata.truncation = answer.metadata.truncation;
        response.answers.extend(answer.answers);
        Some(())
    }

    async fn forward(&self, question: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let _place = self.forwarding.try_acquire().ok()?;
        forward::ask(&forward::resolvers(), question, transport).await
    }
}

/// Leaves out what does not fit. If that is part of the answer, the client is told to use TCP.
fn encode(mut response: Message, room: usize) -> Option<Vec<u8>> {
    loop {
        let bytes = response.to_vec().ok()?;
        if bytes.len() <= room {
            return Some(bytes);
        }
        if std::mem::take(&mut response.additionals).is_empty() {
            let count = response.answers.len().checked_sub(1)?;
            response.answers.truncate(count * room / bytes.len());
            response.metadata.truncation = true;
        }
    }
}
