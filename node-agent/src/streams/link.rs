//! A client's connection as frames, whichever protocol it speaks.
//!
//! On a WebSocket with *channels*, a message's first byte is its stream's number. Streams need no
//! opening, and the message `255 N` ends the client's side of stream N. Otherwise the connection
//! carries [SPDY](super::spdy), either bare or cut into WebSocket messages.
//!
//! One task writes, from a short queue, so a client that reads slowly slows its session down rather
//! than filling memory. That task also sends a heartbeat: a session that has stopped reading, because
//! its process has, would not otherwise learn that the client has gone.

use std::{io, pin::Pin, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use futures::{Sink, SinkExt, StreamExt, TryStreamExt, future, stream::BoxStream};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
    time::timeout,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};
use tokio_util::{
    codec::{BytesCodec, Framed},
    task::AbortOnDropHandle,
};

use super::spdy::{Decoder, Encoder, Frame, MAX_FRAME_BYTES};

/// How many frames wait to be written.
const QUEUED_FRAMES: usize = 4;
/// How long a link is quiet before it sends a heartbeat.
const HEARTBEAT: Duration = Duration::from_secs(5);
const READ_BUFFER_BYTES: usize = 32 << 10;
/// The channel on which a client closes another.
const CLOSE_CHANNEL: u8 = 255;

/// How streams share the connection.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Framing {
    Channels,
    Spdy,
    SpdyInWebSocket,
}

type Writer = Pin<Box<dyn Sink<Message, Error = io::Error> + Send>>;

/// Both directions of a connection. Dropping it closes that.
pub struct Link {
    pub incoming: Incoming,
    pub outgoing: Outgoing,
    _writer: AbortOnDropHandle<()>,
}

impl Link {
    pub async fn new<C>(connection: C, framing: Framing) -> Self
    where
        C: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let (writer, messages) = match framing {
            Framing::Spdy => bare(connection),
            _ => websocket(connection).await,
        };
        let (queue, queued) = mpsc::channel(QUEUED_FRAMES);
        let outgoing = Outgoing(queue);
        let writer = tokio::spawn(async move {
            if let Err(error) = write(writer, queued, framing).await {
                tracing::debug!("cannot write to a session's client: {error}");
            }
        });
        let incoming = Incoming {
            messages,
            spdy: (framing != Framing::Channels).then(Default::default),
            unread: None,
            outgoing: outgoing.clone(),
        };
        Self {
            incoming,
            outgoing,
            _writer: AbortOnDropHandle::new(writer),
        }
    }

    /// Whether streams have fixed numbers, and need no opening.
    pub fn has_channels(&self) -> bool {
        self.incoming.spdy.is_none()
    }

    /// Sends the last frames, and lets the client be the one to hang up. Closing a socket that has
    /// unread input resets it, which would cost the client the end of its output.
    pub async fn finish(mut self, last: Vec<Frame>) -> io::Result<()> {
        let drain = async {
            while self.incoming.messages.try_next().await?.is_some() {}
            Ok(())
        };
        let send = async {
            for frame in last {
                self.outgoing.send(frame).await?;
            }
            self.outgoing.send(Frame::Goodbye).await
        };
        tokio::try_join!(send, drain).map(drop)
    }
}

fn bare(
    connection: impl AsyncRead + AsyncWrite + Send + 'static,
) -> (Writer, BoxStream<'static, io::Result<Bytes>>) {
    let (writer, reader) = Framed::new(connection, BytesCodec::new()).split::<Bytes>();
    let writer = writer.with(|message: Message| future::ok(message.into_data()));
    (Box::pin(writer), reader.map_ok(BytesMut::freeze).boxed())
}

async fn websocket(
    connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> (Writer, BoxStream<'static, io::Result<Bytes>>) {
    // A message may hold a whole SPDY frame, with its header.
    let most = Some(MAX_FRAME_BYTES + 8);
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_message_size(most)
        .max_frame_size(most);
    let socket = WebSocketStream::from_raw_socket(connection, Role::Server, Some(config)).await;
    let (writer, reader) = socket.split();
    // Some clients send a channel's data as text.
    let reader = reader
        .try_filter(|message| future::ready(message.is_binary() || message.is_text()))
        .map_ok(Message::into_data);
    (
        Box::pin(writer.sink_map_err(io::Error::other)),
        reader.map_err(io::Error::other).boxed(),
    )
}

async fn write(
    mut writer: Writer,
    mut queued: mpsc::Receiver<Frame>,
    framing: Framing,
) -> io::Result<()> {
    let spdy = (framing != Framing::Channels).then(Encoder::new);
    let mut spdy = spdy.transpose()?;
    loop {
        let frame = timeout(HEARTBEAT, queued.recv()).await;
        // A server's pings have even numbers.
        let frame = frame.unwrap_or(Some(Frame::Ping(2)));
        let message = match (frame.unwrap_or(Frame::Goodbye), &mut spdy) {
            (Frame::Goodbye, _) => break,
            (frame, Some(spdy)) => Message::Binary(spdy.encode(&frame)?),
            (Frame::Data { stream, bytes, .. }, None) if !bytes.is_empty() => {
                Message::Binary([&[stream as u8], &bytes[..]].concat().into())
            }
            // An unasked pong needs no answer, and kubectl takes it for the answer to its pings.
            (Frame::Ping(_), None) => Message::Pong(Bytes::new()),
            (_, None) => continue,
        };
        writer.send(message).await?;
    }
    if framing != Framing::Spdy {
        let (code, reason) = (CloseCode::Normal, "".into());
        let close = Message::Close(Some(CloseFrame { code, reason }));
        writer.send(close).await?;
    }
    writer.close().await
}

/// The frames that the client sends.
pub struct Incoming {
    messages: BoxStream<'static, io::Result<Bytes>>,
    spdy: Option<Decoder>,
    unread: Option<Frame>,
    outgoing: Outgoing,
}

impl Incoming {
    /// The next frame that concerns a stream. It is an error if the client has gone. No frame is
    /// lost if this is cancelled.
    pub async fn next(&mut self) -> io::Result<Frame> {
        if let Some(frame) = self.unread.take() {
            return Ok(frame);
        }
        loop {
            while let Some(frame) = self.spdy.as_mut().map_or(Ok(None), Decoder::next)? {
                match frame {
                    // If the queue is full, the client is about to hear from this end anyway.
                    Frame::Ping(id) if id % 2 == 1 => drop(self.outgoing.0.try_send(frame)),
                    Frame::Ping(_) | Frame::Goodbye => {}
                    _ => return Ok(frame),
                }
            }
            let message = self.messages.try_next().await?.ok_or_else(gone)?;
            match &mut self.spdy {
                Some(spdy) => spdy.feed(&message),
                None if message.is_empty() => {}
                None => return Ok(on_channel(message)),
            }
        }
    }

    /// Has [`next`](Self::next) give this frame again.
    pub fn unread(&mut self, frame: Frame) {
        self.unread = Some(frame);
    }
}

fn on_channel(mut message: Bytes) -> Frame {
    match (message.get_u8(), &message[..]) {
        (CLOSE_CHANNEL, &[channel]) => Frame::end(channel.into()),
        (channel, _) => Frame::data(channel.into(), message),
    }
}

fn gone() -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, "the client has gone")
}

/// The way to the client.
#[derive(Clone)]
pub struct Outgoing(mpsc::Sender<Frame>);

impl Outgoing {
    /// Queues a frame, waiting for room. If this is cancelled, the frame is not sent.
    pub async fn send(&self, frame: Frame) -> io::Result<()> {
        self.0.send(frame).await.map_err(|_| gone())
    }

    /// Waits until nothing can be sent any more.
    pub async fn broken(&self) -> io::Error {
        self.0.closed().await;
        gone()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{DuplexStream, duplex};

    use super::*;

    async fn connected(framing: Framing) -> (Link, WebSocketStream<DuplexStream>) {
        let (near, far) = duplex(4 << 20);
        let client = WebSocketStream::from_raw_socket(far, Role::Client, None).await;
        (Link::new(near, framing).await, client)
    }

    #[tokio::test]
    async fn channels_carry_data_and_closes_and_the_goodbye_is_a_normal_one() {
        let (mut link, mut client) = connected(Framing::Channels).await;
        for message in [&b""[..], b"\0in", b"\xff\0"] {
            client.send(Message::binary(message)).await.unwrap();
        }
        assert_eq!(link.incoming.next().await.unwrap(), Frame::data(0, "in"));
        assert_eq!(link.incoming.next().await.unwrap(), Frame::end(0));
        let finish = link.finish(vec![Frame::data(1, "out"), Frame::end(1)]);
        let (finished, heard) = tokio::join!(finish, client.try_collect::<Vec<_>>());
        finished.unwrap();
        let [data, Message::Close(Some(close))] = &heard.unwrap()[..] else {
            panic!("expected one message and a goodbye");
        };
        assert_eq!(*data, Message::binary(&b"\x01out"[..]));
        assert_eq!(close.code, CloseCode::Normal);
    }

    #[tokio::test]
    async fn spdy_may_be_cut_anywhere_and_its_pings_are_answered() {
        let (mut link, mut client) = connected(Framing::SpdyInWebSocket).await;
        let mut spdy = Encoder::new().unwrap();
        let frames = [Frame::Ping(7), Frame::data(1, "in")];
        let [ping, data] = frames.map(|frame| spdy.encode(&frame).unwrap());
        for piece in [&ping[..], &data[..]].concat().chunks(5) {
            client.send(Message::binary(piece.to_vec())).await.unwrap();
        }
        assert_eq!(link.incoming.next().await.unwrap(), Frame::data(1, "in"));
        assert_eq!(client.next().await.unwrap().unwrap().into_data(), ping);
    }

    #[tokio::test]
    async fn a_message_beyond_the_limit_ends_the_session() {
        let (mut link, mut client) = connected(Framing::Channels).await;
        let message = Message::binary(vec![0; 2 * MAX_FRAME_BYTES]);
        client.send(message).await.unwrap();
        let error = link.incoming.next().await.unwrap_err();
        assert!(error.to_string().contains("too long"), "{error}");
    }
}
