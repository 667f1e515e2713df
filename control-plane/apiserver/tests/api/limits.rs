//! One user reaches each limit, and the others do not notice.

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use http_body_util::StreamBody;
use hyper::{body::Frame, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::{cluster::Cluster, objects::named, user::User};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// One HTTP/2 connection, for many requests.
async fn connect<B>(user: &User) -> http2::SendRequest<B>
where
    B: hyper::body::Body<Data: Send, Error: Into<axum::BoxError>> + Send + Unpin + 'static,
{
    let stream = TcpStream::connect(user.server).await.unwrap();
    let stream = tokio_rustls::TlsConnector::from(std::sync::Arc::new(user.tls.clone()))
        .connect(user.server.ip().into(), stream);
    let (sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(stream.await.unwrap()))
            .await
            .unwrap();
    tokio::spawn(connection);
    sender
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_wait_their_turn_do_not_block_their_connection() {
    let cluster = Cluster::start().await;
    let user = cluster.admin.over_http2();
    let (mut sender, mut replies) = (connect(&user).await, Vec::new());
    let body = json!({"metadata": {"name": "a"}, "data": {"a": "x".repeat(200_000)}}).to_string();
    for _ in 0..100 {
        let request = http::Request::post(format!("https://{}{MAPS}?dryRun=All", user.server));
        sender.ready().await.unwrap();
        let reply = sender.send_request(request.body(body.clone()).unwrap());
        replies.push(async { reply.await.unwrap().status().as_u16() });
    }
    assert_eq!(join_all(replies).await, [201; 100]);
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_beyond_a_users_share_are_told_to_come_back() {
    let cluster = Cluster::start().await;
    let hog = cluster.user("hog", "system:masters").over_http2();
    let mut sender = connect(&hog).await;
    let mut stalled = FuturesUnordered::new();
    for _ in 0..201 {
        let endless = StreamBody::new(futures::stream::pending::<
            std::io::Result<Frame<bytes::Bytes>>,
        >());
        sender.ready().await.unwrap();
        stalled.push(
            sender.send_request(
                http::Request::post(format!("https://{}{MAPS}", hog.server))
                    .body(endless)
                    .unwrap(),
            ),
        );
    }
    let first = stalled.next().await.unwrap().unwrap();
    assert_eq!(
        (
            first.status().as_u16(),
            first.headers()["retry-after"].to_str().unwrap()
        ),
        (429, "1")
    );
    hog.get(MAPS).await.refused(429, "a user may have 200");
    cluster.admin.post(MAPS, named("a")).await.ok();
    assert_eq!(hog.anonymous().get("/livez").await.code, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_users_watches_are_counted() {
    let cluster = Cluster::start().await;
    let (hog, path) = (
        cluster.user("hog", "system:masters"),
        format!("{MAPS}?watch=1"),
    );
    let mut watches = Vec::new();
    for _ in 0..256 {
        watches.push(hog.watch(&path).await);
    }
    hog.get(&path).await.refused(429, "too many watches");
    let mut other = cluster.admin.watch(&path).await;
    hog.post(MAPS, named("a")).await.ok();
    join_all(
        watches
            .iter_mut()
            .chain([&mut other])
            .map(|events| events.expect("ADDED")),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn silent_connections_make_way_for_others() {
    let cluster = Cluster::start().await;
    let limit = nix::sys::resource::Resource::RLIMIT_NOFILE;
    let most = nix::sys::resource::getrlimit(limit).unwrap().1;
    nix::sys::resource::setrlimit(limit, most, most).unwrap();
    let mut events = cluster.admin.watch(&format!("{MAPS}?watch=1")).await;
    let mut silent = Vec::new();
    for _ in 0..520 {
        silent.push(TcpStream::connect(cluster.admin.server).await.unwrap());
    }
    cluster.admin.post(MAPS, named("a")).await.ok();
    events.expect("ADDED").await;
    assert_eq!(silent[0].read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn oversized_input_is_refused_with_its_limit() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    admin.post(MAPS, named("a")).await.ok();
    admin
        .send("POST", MAPS, "[".repeat(100_000))
        .await
        .refused(400, "100 levels");
    admin
        .get(&format!("{MAPS}?labelSelector={}", "a,".repeat(5_000)))
        .await
        .refused(400, "8192 bytes");
    let operations = vec![json!({"op": "test", "path": "/kind", "value": "ConfigMap"}); 5_001];
    let patcher = admin.with("content-type", "application/json-patch+json");
    patcher
        .send("PATCH", &format!("{MAPS}/a"), json!(operations))
        .await
        .refused(413, "5000 operations");
    let yaml = admin.with("content-type", "application/yaml");
    for (levels, complaint) in [(64, "unknown field"), (65, "depth")] {
        let nested = "{a: ".repeat(levels) + "1" + &"}".repeat(levels);
        yaml.send("POST", &format!("{MAPS}?fieldValidation=Strict"), nested)
            .await
            .refused(400, complaint);
    }
    let tenfold = |n| {
        format!(
            "a{}: &a{} [{}]\n",
            n + 1,
            n + 1,
            format!("*a{n},").repeat(10)
        )
    };
    let bomb = "a0: &a0 x\n".to_owned() + &String::from_iter((0..9).map(tenfold));
    yaml.send("POST", MAPS, bomb).await.refused(400, "alias");
}

#[tokio::test]
async fn a_conflict_repeats_little_of_what_was_sent() {
    let cluster = Cluster::start().await;
    let config = |amount: &str| {
        let limits =
            serde_json::Map::from_iter((0..500).map(|n| (format!("a.b/{n}"), json!(amount))));
        let variable = json!({"name": "x".repeat(100_000), "value": amount});
        let pods = json!({"containers": [{"name": "a", "image": "a", "env": [variable], "resources": {"limits": limits}}]});
        json!({"apiVersion": "v1", "kind": "Pod", "spec": pods})
    };
    let path = "/api/v1/namespaces/default/pods/a";
    cluster.admin.apply(path, "one", &config("1")).await.ok();
    let refusal = cluster.admin.apply(path, "two", &config("2")).await;
    refusal.refused(409, "501 conflicts");
    assert!(refusal.text.len() < 20_000, "{}", refusal.text.len());
}
