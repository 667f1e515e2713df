//! Imported images: their records, and which nodes have them. [`quorumpi_api::image`] lists the routes.
//!
//! A record is all of an image that enters the store. Its [`blobs`] go from board to board.
//!
//! Left out: a backup has the records but not the blobs, so a restore leaves the records as they are.

mod blobs;

use std::{collections::BTreeMap, sync::Arc};

use axum::body::Body;
use futures::{StreamExt, future::join_all, stream};
use http::{StatusCode, request::Parts};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use quorumpi_api::{
    image::{AGENT_PATH, Listed, Listing, MAX_IMPORTED, Name, Record, State, States},
    operations::PREFIX,
    pki::NODES_GROUP,
};
use quorumpi_store::{Change, View, Write};
use serde_json::json;
use tracing::info;

use crate::{
    Server,
    auth::User,
    call::read_body,
    error::{ApiError, Result},
    kinds::{NODES, node},
    limits::MAX_WATCH_TIME,
    object::typed,
    operations::authorize,
    output::{self, Response},
    relay,
};

/// What the records' keys begin with.
const KEYS: &str = "/quorumpi/images/";
const MAX_RECORD_BYTES: usize = 64 << 10;

/// The rest of a path after `images`, if it is one of these routes.
pub fn rest(path: &str) -> Option<&str> {
    match path.strip_prefix(PREFIX)?.strip_prefix("images")? {
        "" => Some(""),
        rest => rest.strip_prefix('/'),
    }
}

pub async fn answer(
    server: &Arc<Server>,
    user: &User,
    rest: &str,
    head: &Parts,
    body: Body,
) -> Result<Response> {
    let method = head.method.as_str();
    if !(user.is_in(NODES_GROUP) && method == "GET" && !rest.is_empty()) {
        authorize(server, user, head).await?;
    }
    let state = server.store.read().await?;
    match (method, rest, rest.strip_prefix("blobs/")) {
        ("GET", "", _) => output::ok(&list(server, &state).await?),
        ("POST", "", _) => enter(server, user, body).await,
        ("GET", "records", _) => follow(server, &state),
        ("GET", _, Some(digest)) => blobs::give(server, &state, digest).await,
        ("PUT", _, Some(digest)) => blobs::take(server, digest, head, body).await,
        ("DELETE", name, _) => remove(server, &state, name).await,
        _ => Err(ApiError::wrong_method()),
    }
}

fn records(state: &View) -> Result<Vec<Record>> {
    let entries = state.list(KEYS).entries;
    Ok(entries
        .iter()
        .map(|entry| serde_json::from_slice(&entry.value))
        .collect::<Result<_, _>>()?)
}

fn nodes(state: &View) -> Result<Vec<Node>> {
    let entries = state.list(&NODES.prefix("")).entries;
    entries.iter().map(|entry| typed(entry)).collect()
}

async fn enter(server: &Server, user: &User, body: Body) -> Result<Response> {
    let record = serde_json::from_slice::<Record>(&read_body(body, MAX_RECORD_BYTES).await?);
    let record = record.map_err(ApiError::bad_request)?;
    record.check().map_err(ApiError::bad_request)?;
    let (key, value) = (
        format!("{KEYS}{}", record.name),
        serde_json::to_vec(&record)?,
    );
    let state = server.store.read().await?;
    let old = state.get(&key);
    if old.is_none() && state.list(KEYS).entries.len() >= MAX_IMPORTED {
        return Err(ApiError::bad_request(format!(
            "{MAX_IMPORTED} images are imported, which is the limit; free a place with `quorumpi image remove`"
        )));
    } else if old.as_ref().is_none_or(|old| old.value != value) {
        let write = Write::new(key, Change::Put(value.into()), old.map(|old| old.revision));
        server.store.write(write).await?;
        info!(image = %record.name, user = user.name, "an image is imported");
    }
    output::ok(&output::success(json!({})))
}

async fn remove(server: &Server, state: &View, name: &str) -> Result<Response> {
    let name: Name = name.parse().map_err(ApiError::bad_request)?;
    let Some(old) = state.get(&format!("{KEYS}{name}")) else {
        let why = format!("{name} is not imported; `quorumpi image list` shows what is");
        return Err(ApiError::new(StatusCode::NOT_FOUND, "NotFound", why));
    };
    let write = Write::new(old.key.clone(), Change::Delete, Some(old.revision));
    server.store.write(write).await?;
    output::ok(&output::success(json!({})))
}

/// Like any watch, this ends when the quorum does, and its client then asks again.
fn follow(server: &Arc<Server>, state: &View) -> Result<Response> {
    let changes = server.store.watch(KEYS, state.revision())?;
    let changes = stream::unfold(changes, |mut changes| async move {
        changes.next().await.ok().map(|_| ((), changes))
    });
    let server = server.clone();
    let lines = stream::iter([()]).chain(changes).map(move |()| {
        let line = serde_json::to_string(&records(&server.store.local())?)?;
        Ok::<_, ApiError>(line + "\n")
    });
    let lines = lines.take_until(tokio::time::sleep(MAX_WATCH_TIME));
    Ok(output::json(StatusCode::OK, Body::from_stream(lines)))
}

async fn list(server: &Server, state: &View) -> Result<Listing> {
    let (records, nodes) = (records(state)?, nodes(state)?);
    let ask = async |node: &Node| -> Result<States, String> {
        if node::readiness(node) != Some(true) {
            return Err("it is not Ready".into());
        }
        let agent =
            relay::agent_address(server, &node.name_any()).map_err(|error| error.message)?;
        relay::read(server, agent, AGENT_PATH)
            .await
            .map_err(|error| error.to_string())
    };
    let answers = join_all(nodes.iter().map(ask)).await;
    let images = records.iter().map(|record| {
        let states = answers.iter().map(|answer| match answer {
            Ok(states) => states.get(&record.id()).cloned().unwrap_or(State::Fetching),
            Err(why) => State::Away(why.clone()),
        });
        Listed {
            name: record.name.clone(),
            digest: record.digest.clone(),
            bytes: record.bytes(),
            nodes: nodes.iter().map(Node::name_any).zip(states).collect(),
        }
    });
    let mut answering = BTreeMap::new();
    for (node, _) in nodes
        .iter()
        .zip(&answers)
        .filter(|(_, answer)| answer.is_ok())
    {
        let info = node
            .status
            .as_ref()
            .and_then(|status| status.node_info.as_ref());
        answering.insert(
            node.name_any(),
            info.map(|it| it.architecture.clone()).unwrap_or_default(),
        );
    }
    Ok(Listing {
        images: images.collect(),
        nodes: answering,
    })
}
