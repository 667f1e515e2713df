//! What an upgrade needs of an API server: a way to the agents' releases, and a backup on every member.

use std::{fs, net::SocketAddr, os::unix::fs::DirBuilderExt};

use axum::body::{Body, to_bytes};
use futures::future::{join_all, try_join_all};
use http::{Request, StatusCode, request::Parts};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use quorumpi_api::{
    alert::tame,
    board::is_ready,
    config::API_PORT,
    release::{AGENT_PATH, MANIFEST, MAX_PART_BYTES, PROGRAMS, Stocks, is_digest},
};
use tokio::time::timeout;
use tracing::info;

use super::{archive::Archive, aside, schedule::SPARE_BYTES};
use crate::{
    Server,
    call::read_body,
    error::{ApiError, Result},
    kinds::NODES,
    limits::AGENT_REPLY_TIMEOUT,
    object::typed,
    relay,
    route::Query,
};

/// The backup's name, in the folder of scheduled ones. Each upgrade replaces it.
const BACKUP: &str = "before-upgrade.backup";
/// The most of another board's refusal that is read.
const MAX_REFUSAL_BYTES: usize = 4096;

pub async fn stocks(server: &Server) -> Result<Stocks> {
    let entries = server.store.read().await?.list(&NODES.prefix("")).entries;
    let nodes: Vec<Node> = entries.iter().map(|it| typed(it)).collect::<Result<_>>()?;
    let ask = async |node: &Node| {
        if !is_ready(node) {
            return Err("it is not Ready".to_owned());
        }
        let agent = relay::agent_address(server, &node.name_any()).map_err(|it| it.message)?;
        let stock = relay::read(server, agent, AGENT_PATH).await;
        stock.map_err(|error| error.to_string())
    };
    let answers = join_all(nodes.iter().map(ask)).await;
    Ok(nodes.iter().map(Node::name_any).zip(answers).collect())
}

/// Hands a board one part of a release's file or, without a file, tells it that all have come.
pub async fn pass_on(
    server: &Server,
    board: &str,
    digest: &str,
    file: Option<&str>,
    head: &Parts,
    body: Body,
) -> Result<()> {
    if !is_digest(digest) || file.is_some_and(|it| it != MANIFEST && !PROGRAMS.contains(&it)) {
        return Err(ApiError::no_route());
    }
    let offset: Option<u64> = Query::new(head.uri.query()).parsed("offset")?;
    let rest = file.map(|file| format!("/{file}?offset={}", offset.unwrap_or(0)));
    let request = Request::builder()
        .method(&head.method)
        .uri(format!("{AGENT_PATH}/{digest}{}", rest.unwrap_or_default()))
        .body(Body::from(read_body(body, MAX_PART_BYTES).await?));
    let agent = relay::agent_address(server, board)?;
    order(server, board, agent, request.map_err(ApiError::internal)?).await
}

/// Has every member save a backup or, with `?local=true`, this one.
pub async fn back_up(server: &Server, head: &Parts) -> Result<()> {
    if Query::new(head.uri.query()).flag("local") == Some(true) {
        return back_up_here(server).await;
    }
    let members = server.store.status().members;
    let orders = members.iter().map(async |member| {
        let request = Request::post(format!("{}?local=true", head.uri.path())).body(Body::empty());
        let address = (member.address.ip(), API_PORT).into();
        order(
            server,
            &member.name,
            address,
            request.map_err(ApiError::internal)?,
        )
        .await
    });
    try_join_all(orders).await.map(drop)
}

async fn back_up_here(server: &Server) -> Result<()> {
    let dir = server.shelf.lock().dir.clone();
    let dir = dir.ok_or_else(|| ApiError::unavailable("this member has no folder for backups"))?;
    let path = dir.join(BACKUP);
    let failed = |error| ApiError::unavailable(format!("cannot save {}: {error}", path.display()));
    let room = server.store.local().bytes() + SPARE_BYTES;
    server.store.check_room(room).await.map_err(failed)?;
    let _turn = server.archiving.lock().await;
    let archive = Archive::take(server, false).await?;
    let save = move || {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&dir)?;
        archive.save(&dir.join(BACKUP))
    };
    aside(save).await?.map_err(failed)?;
    info!(path = %path.display(), "saved a backup before an upgrade");
    Ok(())
}

/// Sends a request whose answer matters only if it is a refusal.
async fn order(server: &Server, board: &str, at: SocketAddr, request: Request<Body>) -> Result<()> {
    let reply = relay::send(server, at, request).await;
    let reply =
        reply.map_err(|why| ApiError::unavailable(format!("cannot reach {board}: {why}")))?;
    let code = reply.status();
    if code == StatusCode::OK {
        return Ok(());
    }
    let body = to_bytes(Body::new(reply.into_body()), MAX_REFUSAL_BYTES);
    let body = timeout(AGENT_REPLY_TIMEOUT, body).await;
    let body = body.ok().and_then(Result::ok).unwrap_or_default();
    let status = serde_json::from_slice::<kube::core::Status>(&body);
    let why = status.map_or_else(|_| String::from_utf8_lossy(&body).into(), |it| it.message);
    let why = format!("{board} refused ({code}): {}", tame(&why));
    Err(match code.is_client_error() {
        true => ApiError::bad_request(why),
        false => ApiError::unavailable(why),
    })
}
