//! A cache against a server whose every answer the test dictates.

use std::{convert::Infallible, time::Duration};

use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::*;

type Reply = oneshot::Sender<http::Response<Body>>;

/// The server's end of a client.
pub(crate) struct Script(mpsc::UnboundedReceiver<(String, Reply)>);

impl Script {
    pub(crate) fn new() -> (Client, Self) {
        let (sender, requests) = mpsc::unbounded_channel();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let (reply, answer) = oneshot::channel();
            sender.send((request.uri().to_string(), reply)).unwrap();
            async { Ok::<_, Infallible>(answer.await.unwrap()) }
        });
        (Client::new(service, "default"), Self(requests))
    }

    async fn request(&mut self) -> (String, Reply) {
        let request = timeout(Duration::from_secs(60), self.0.recv()).await;
        request.expect("a request").unwrap()
    }

    /// Answers the next request with lines of JSON, and returns its address.
    pub(crate) async fn answer(&mut self, code: u16, lines: &[Value]) -> String {
        let (address, reply) = self.request().await;
        let body: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let response = http::Response::builder().status(code);
        let response = response.body(Body::from(body.into_bytes())).unwrap();
        assert!(reply.send(response).is_ok(), "{address} was given up");
        address
    }
}

pub(crate) fn status(code: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "no"})
}

fn object(name: &str, revision: u64) -> Value {
    json!({"metadata": {"namespace": "ns", "name": name, "resourceVersion": revision.to_string()}})
}

fn list(revision: u64, items: &[Value]) -> Value {
    json!({"metadata": {"resourceVersion": revision.to_string()}, "items": items})
}

fn names(keys: BTreeSet<Key>) -> Vec<String> {
    keys.into_iter().map(|key| key.name).collect()
}

#[tokio::test(start_paused = true)]
async fn a_broken_watch_resumes_from_its_last_revision_and_keeps_what_it_knew() {
    let (client, mut server) = Script::new();
    let cache = Cache::<ConfigMap>::start(client, Scope::fields("metadata.namespace=ns"));
    assert!(!cache.is_synced());
    let listed = server.answer(200, &[list(5, &[object("a", 3)])]).await;
    assert!(listed.contains("fieldSelector=") && !listed.contains("resourceVersion"));
    let added = json!({"type": "ADDED", "object": object("b", 7)});
    let watched = server.answer(200, &[added]).await;
    assert!(watched.contains("fieldSelector=") && watched.contains("resourceVersion=5"));
    cache.reached(7).await;
    for _ in 0..3 {
        let resumed = server.answer(503, &[status(503)]).await;
        assert!(resumed.contains("watch=true") && resumed.contains("resourceVersion=7"));
    }
    assert_eq!(cache.list().len(), 2);
    assert!(cache.reached(8).now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn after_lost_history_subscribers_hear_of_the_differences_alone() {
    let (client, mut server) = Script::new();
    let cache = Cache::<ConfigMap>::start(client, Scope::default());
    let before = [object("changed", 1), object("gone", 2), object("same", 3)];
    server.answer(200, &[list(5, &before)]).await;
    cache.synced().await;
    let mut changes = cache.subscribe();
    assert_eq!(names(changes.changed().await), ["changed", "gone", "same"]);

    let gone = json!({"type": "ERROR", "object": status(410)});
    server.answer(200, &[gone]).await;
    let after = [object("changed", 8), object("new", 9), object("same", 3)];
    server.answer(200, &[list(9, &after)]).await;
    assert_eq!(names(changes.changed().await), ["changed", "gone", "new"]);
    assert!(cache.get(&Key::new("ns", "gone")).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_list_that_began_before_a_relist_does_not_satisfy_it() {
    let (client, mut server) = Script::new();
    let cache = Cache::<ConfigMap>::start(client, Scope::default());
    let (_, early) = server.request().await;
    let mut relist = Box::pin(cache.relist());
    assert!((&mut relist).now_or_never().is_none());
    let body = Body::from(list(1, &[]).to_string().into_bytes());
    assert!(early.send(http::Response::new(body)).is_ok());
    cache.synced().await;
    assert!((&mut relist).now_or_never().is_none());

    server.answer(200, &[list(2, &[object("a", 2)])]).await;
    relist.await;
    assert_eq!(cache.list().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_shared_cache_lives_as_long_as_its_last_user() {
    let (client, mut server) = Script::new();
    let caches = Caches::new(client);
    let (first, second) = (caches.of::<ConfigMap>(), caches.of::<ConfigMap>());
    server.answer(200, &[list(1, &[object("a", 1)])]).await;
    first.synced().await;
    drop(first);
    assert_eq!(second.list().len(), 1);

    let (_, mut watch) = server.request().await;
    drop(second);
    watch.closed().await;
    assert!(!caches.of::<ConfigMap>().is_synced());
}

#[tokio::test(start_paused = true)]
async fn a_list_comes_in_pages_and_whole_if_history_runs_out_between_them() {
    let (client, mut server) = Script::new();
    let cache = Cache::<ConfigMap>::start(client, Scope::default());
    let mut first = list(5, &[object("a", 1)]);
    first["metadata"]["continue"] = "next".into();
    let first = [first];
    assert!(server.answer(200, &first).await.contains("limit="));
    let second = server.answer(200, &[list(5, &[object("b", 2)])]).await;
    assert!(second.contains("continue=next"));
    cache.synced().await;
    assert_eq!(cache.list().len(), 2);

    let gone = json!({"type": "ERROR", "object": status(410)});
    server.answer(200, &[gone]).await;
    server.answer(200, &first).await;
    server.answer(410, &[status(410)]).await;
    assert_eq!(cache.list().len(), 2, "half a list replaces nothing");
    let whole = server.answer(200, &[list(9, &[object("c", 9)])]).await;
    assert!(!whole.contains("limit=") && !whole.contains("continue="));
    cache.reached(9).await;
    assert_eq!(cache.list().len(), 1);
}
