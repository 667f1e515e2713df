//! Sessions to a server on this machine's loopback, from clients that kubectl cannot play.

use futures::{SinkExt, TryStreamExt};
use tokio::{
    io::{DuplexStream, duplex},
    net::TcpListener,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::Role},
};

use super::*;
use crate::streams::link::Framing;

async fn session(framing: Framing, ports: Vec<u16>) -> DuplexStream {
    let (near, far) = duplex(1 << 20);
    let (name, network) = ("default/p".into(), None);
    let link = Link::new(near, framing).await;
    tokio::spawn(serve(link, Target { name, network }, ports));
    far
}

/// Asks for a stream, and says whether it was accepted.
async fn open(client: &mut Link, stream: u32, kind: &str, request: usize, port: &str) -> bool {
    let request = request.to_string();
    let headers = [
        ("streamtype", kind),
        ("requestid", &request),
        ("port", port),
    ];
    let headers = headers.map(|(name, value)| (name.into(), value.into()));
    let headers = headers.into();
    let sent = client.outgoing.send(Frame::Open { stream, headers });
    sent.await.unwrap();
    client.incoming.next().await.unwrap() == Frame::Accept(stream)
}

#[tokio::test]
async fn a_client_with_channels_gets_one_labelled_connection_for_each_port() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let far = session(Framing::Channels, vec![port]).await;
    let mut client = WebSocketStream::from_raw_socket(far, Role::Client, None).await;
    client.send(Message::binary(&b"\0ping"[..])).await.unwrap();
    let (mut server, _) = listener.accept().await.unwrap();
    assert_eq!(server.read_u32().await.unwrap().to_be_bytes(), *b"ping");
    server.write_all(b"pong").await.unwrap();
    drop(server);

    let heard = client.try_filter(|message| std::future::ready(message.is_binary()));
    let heard: Vec<_> = heard
        .map_ok(Message::into_data)
        .try_collect()
        .await
        .unwrap();
    let [low, high] = port.to_le_bytes();
    assert_eq!(heard, [&[0, low, high][..], &[1, low, high], b"\0pong"]);
}

#[tokio::test]
async fn streams_beyond_the_limit_or_of_no_known_kind_are_refused() {
    let mut client = Link::new(session(Framing::Spdy, vec![]).await, Framing::Spdy).await;
    assert!(!open(&mut client, 1, "video", 0, "0").await);
    for request in 0..=MAX_CONNECTIONS {
        let accepted = open(&mut client, 3 + 2 * request as u32, "error", request, "0").await;
        assert_eq!(accepted, request < MAX_CONNECTIONS);
    }
    assert!(!open(&mut client, 1001, "error", 0, "0").await);

    assert!(open(&mut client, 1003, "data", 0, "http").await);
    let why = "error forwarding port http to pod default/p: a port is a number from 1 to 65535";
    for expected in [Frame::data(3, why), Frame::end(1003), Frame::end(3)] {
        assert_eq!(client.incoming.next().await.unwrap(), expected);
    }
}
