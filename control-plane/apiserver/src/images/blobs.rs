//! Passes an imported image's blobs to and from the agents.
//!
//! Nothing here checks a blob. Whichever agent stores it does, so no node need trust another.

use axum::body::{Body, to_bytes};
use futures::{StreamExt, stream::FuturesUnordered};
use http::{Request, StatusCode, request::Parts};
use kube::ResourceExt;
use quorumpi_api::image::{AGENT_PATH, Digest, MAX_PART_BYTES, Part};
use quorumpi_store::View;
use tokio::time::timeout;

use crate::{
    Server,
    call::read_body,
    error::{ApiError, Result},
    kinds::node,
    limits::AGENT_REPLY_TIMEOUT,
    output::{self, Response},
    relay::{agent_address, send},
    route::Query,
};

/// The most of an agent's answer to an upload that is read.
const MAX_ANSWER_BYTES: usize = 4096;

fn agent_path(digest: &str) -> Result<String> {
    let digest: Digest = digest.parse().map_err(ApiError::bad_request)?;
    Ok(format!("{AGENT_PATH}/{digest}"))
}

/// Streams a blob from one of the nodes that have it.
pub async fn give(server: &Server, state: &View, digest: &str) -> Result<Response> {
    let path = &agent_path(digest)?;
    let nodes = super::nodes(state)?;
    let ready = nodes
        .iter()
        .filter(|node| node::readiness(node) == Some(true));
    let agents = ready.filter_map(|node| agent_address(server, &node.name_any()).ok());
    let call = async |agent, request: http::request::Builder| {
        let answer = send(server, agent, request.body(Body::empty()).ok()?).await;
        answer
            .ok()
            .filter(|answer| answer.status() == StatusCode::OK)
    };
    // All are asked at once, so that a dead board delays nobody, and the least busy answers first.
    let holds = async |agent| call(agent, Request::head(path)).await.map(|_| agent);
    let mut holders: FuturesUnordered<_> = agents.map(holds).collect();
    while let Some(holder) = holders.next().await {
        if let Some(agent) = holder
            && let Some(answer) = call(agent, Request::get(path)).await
        {
            let bytes = Body::new(answer.into_body());
            return Ok(output::respond(
                StatusCode::OK,
                "application/octet-stream",
                bytes,
            ));
        }
    }
    let why = format!("no node that answers has {digest}");
    Err(ApiError::new(StatusCode::NOT_FOUND, "NotFound", why))
}

/// Hands one part of a blob to the node that the query names.
pub async fn take(server: &Server, digest: &str, head: &Parts, body: Body) -> Result<Response> {
    let query = Query::new(head.uri.query());
    let missing = |name| ApiError::bad_request(format!("the query lacks `{name}`"));
    let number = |name| query.parsed::<u64>(name)?.ok_or_else(|| missing(name));
    let part = Part {
        upload: number("upload")?,
        offset: number("offset")?,
        size: number("size")?,
    };
    let node = query.text("node").ok_or_else(|| missing("node"))?;
    let request = Request::put(format!("{}?{}", agent_path(digest)?, part.query()));
    let request = request.body(Body::from(read_body(body, MAX_PART_BYTES).await?));
    let (agent, request) = (
        agent_address(server, node)?,
        request.map_err(ApiError::internal)?,
    );
    let exchange = async {
        let (head, body) = send(server, agent, request).await?.into_parts();
        let body = timeout(
            AGENT_REPLY_TIMEOUT,
            to_bytes(Body::new(body), MAX_ANSWER_BYTES),
        )
        .await??;
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>((head.status, body))
    };
    match exchange.await {
        Ok((StatusCode::OK, body)) => Ok(output::json(StatusCode::OK, body)),
        Ok((code, why)) => {
            let why = format!(
                "node {node} did not take the blob: {}",
                String::from_utf8_lossy(&why)
            );
            Err(if code.is_client_error() {
                ApiError::bad_request(why)
            } else {
                ApiError::unavailable(why)
            })
        }
        Err(why) => Err(ApiError::unavailable(format!(
            "cannot reach node {node}: {why}"
        ))),
    }
}
