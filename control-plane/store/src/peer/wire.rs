//! What members say to each other, and how it is framed.
//!
//! A frame is a length of four bytes, then a call number and a message in postcard. An answer
//! carries its request's number, so answers may come in any order. Before those, the caller says
//! hello and is told whether it is heard, in one frame each with no call number.

use std::{
    collections::HashMap,
    io,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures::{Stream, stream};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{
        AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter,
    },
    sync::mpsc,
};

use crate::{
    Revision,
    config::MAX_MESSAGE_BYTES,
    contacts::Pong,
    election::Canvass,
    identity::Seat,
    joining::Answer,
    proposals::Proposal,
    raft::{Types, Vote},
    roster::Mark,
    steward::Errand,
};

/// The protocol's name and version, agreed in the TLS handshake.
pub(super) const PROTOCOL: &[u8] = b"quorumpi-store/3";
/// The most calls that one connection carries at a time.
pub(super) const MAX_CALLS: usize = 1024;
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Any holder of a certificate can send a greeting, so it is kept small.
const MAX_GREETING_BYTES: usize = 1024;
const SEND_BUFFER_BYTES: usize = 32 << 10;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) enum Request {
    Ping,
    Canvass(Canvass),
    Vote(VoteRequest<Types>),
    Append(AppendEntriesRequest<Types>),
    Snapshot {
        vote: Vote,
        file: Bytes,
    },
    Propose(Proposal),
    ReadIndex,
    Renew {
        key: String,
        holder: String,
    },
    Renewals,
    Transfer(TransferLeaderRequest<Types>),
    Errand(Errand),
    /// A blank member asks for a seat.
    Enquire(Mark),
    /// The leader has found that the callee lacks entries that it had acknowledged.
    Forgetful,
    /// The callee is to go on as the only member.
    Recover,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) enum Response {
    /// The request has had no effect, and may be made again.
    NotNow,
    Pong(Pong),
    Support(bool),
    Vote(VoteResponse<Types>),
    Append(AppendEntriesResponse<Types>),
    Snapshot(SnapshotResponse<Types>),
    /// The proposal may be in the log.
    Proposed,
    ReadIndex(u64),
    Renewed(Option<Revision>),
    Renewals(HashMap<String, SystemTime>),
    Transfer(TransferLeaderResponse<Types>),
    Done,
    Declined(String),
    Seat(Seat),
    Enquiry(Answer),
}

pub(super) async fn send_greeting(
    connection: &mut (impl AsyncWrite + Unpin),
    greeting: &impl Serialize,
) -> io::Result<()> {
    let body = postcard::to_stdvec(greeting).map_err(io::Error::other)?;
    let mut connection = BufWriter::new(connection);
    write_frame(&mut connection, &body).await?;
    connection.flush().await
}

pub(super) async fn receive_greeting<T: DeserializeOwned>(
    connection: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    let body = read_frame(connection, MAX_GREETING_BYTES).await?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

pub(super) fn encode(call: u64, message: &impl Serialize) -> io::Result<Bytes> {
    postcard::to_stdvec(&(call, message))
        .map(Bytes::from)
        .map_err(io::Error::other)
}

/// The messages that arrive on a connection, each with its call number.
///
/// Each frame has a buffer of its own. A shared one would stay as large as the largest snapshot.
pub(super) fn receive<T: DeserializeOwned>(
    connection: impl AsyncRead + Unpin,
) -> impl Stream<Item = io::Result<(u64, T)>> + Unpin {
    let next = |mut connection: BufReader<_>| async move {
        if connection.fill_buf().await?.is_empty() {
            return Ok(None);
        }
        let frame = read_frame(&mut connection, MAX_MESSAGE_BYTES).await?;
        let message = postcard::from_bytes(&frame).map_err(io::Error::other)?;
        Ok(Some((message, connection)))
    };
    Box::pin(stream::try_unfold(BufReader::new(connection), next))
}

/// Sends frames as they are queued. Small ones that are waiting together go in one packet.
pub(super) async fn transmit(
    connection: impl AsyncWrite + Unpin,
    mut queue: mpsc::Receiver<Bytes>,
) -> io::Result<()> {
    let mut connection = BufWriter::with_capacity(SEND_BUFFER_BYTES, connection);
    while let Some(frame) = queue.recv().await {
        write_frame(&mut connection, &frame).await?;
        if queue.is_empty() {
            connection.flush().await?;
        }
    }
    Ok(())
}

async fn read_frame(
    connection: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<Vec<u8>> {
    let length = connection.read_u32().await? as usize;
    if length > limit {
        return Err(io::Error::other("a message is too long"));
    }
    let mut frame = vec![0; length];
    connection.read_exact(&mut frame).await?;
    Ok(frame)
}

async fn write_frame(connection: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    if frame.len() > MAX_MESSAGE_BYTES {
        return Err(io::Error::other("a message is too long"));
    }
    connection.write_u32(frame.len() as u32).await?;
    connection.write_all(frame).await
}
