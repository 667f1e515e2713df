//! An administrator's work on the store itself. [`quorumpi_api::operations`] lists the routes.

pub mod archive;
mod members;
pub mod schedule;
mod upgrades;

use std::sync::Arc;

use axum::body::Body;
use http::{StatusCode, request::Parts};
use quorumpi_api::operations::{PREFIX, Restored};
use quorumpi_store::{Backup, Error as StoreError};
use serde_json::json;
use tracing::warn;

use self::archive::Archive;
use crate::{
    Server,
    auth::{User, rbac::Action},
    call::read_body,
    error::{ApiError, Result},
    output::{self, Response},
    route::Query,
};

/// The steps of a path after the prefix, if it is one of these routes.
pub fn steps(path: &str) -> Option<Vec<&str>> {
    let steps: Vec<_> = path.strip_prefix(PREFIX)?.split('/').collect();
    let known = [
        "members",
        "backup",
        "restore",
        "backup-schedule",
        "backup-on-members",
        "releases",
    ];
    known.contains(steps.first()?).then_some(steps)
}

pub async fn answer(
    server: &Arc<Server>,
    user: &User,
    steps: &[&str],
    head: &Parts,
    body: Body,
) -> Result<Response> {
    let (method, store) = (head.method.as_str(), server.store.clone());
    if (method, steps) == ("GET", &["members"]) {
        return output::ok(&members::list(server));
    }
    authorize(server, user, head).await?;
    let name = steps.get(1).copied().unwrap_or_default().to_owned();
    match (method, steps) {
        ("DELETE", ["members", _]) => {
            warn!(member = name, user = user.name, "removing a member");
            to_the_end(async move { store.remove(&name).await }).await?;
        }
        ("POST", ["members", _, "transfer"]) => {
            to_the_end(async move { store.transfer_leadership(Some(&name)).await }).await?;
        }
        ("POST", ["members", _, "recover"]) => {
            warn!(member = name, user = user.name, "asked to recover");
            to_the_end(async move { store.recover(&name).await }).await?;
        }
        ("POST", ["backup"]) => {
            let is_local = Query::new(head.uri.query()).flag("local") == Some(true);
            return save(server, is_local).await;
        }
        ("POST", ["restore"]) => return restore(server, user, body).await,
        (_, ["backup-schedule"]) => return schedule::answer(server, method, body).await,
        ("POST", ["backup-on-members"]) => upgrades::back_up(server, head).await?,
        ("GET", ["releases"]) => return output::ok(&upgrades::stocks(server).await?),
        ("PUT", ["releases", board, digest, file]) => {
            upgrades::pass_on(server, board, digest, Some(file), head, body).await?;
        }
        ("POST", ["releases", board, digest]) => {
            upgrades::pass_on(server, board, digest, None, head, body).await?;
        }
        (_, [_] | ["members", _] | ["members", _, "transfer" | "recover"]) => {
            return Err(ApiError::wrong_method());
        }
        _ => return Err(ApiError::no_route()),
    }
    output::ok(&output::success(json!({})))
}

/// Without a quorum, rights are as this member last knew them.
pub async fn authorize(server: &Server, user: &User, head: &Parts) -> Result<()> {
    if server.store.check_quorum().is_ok() {
        server.store.read().await?;
    }
    let action = Action {
        verb: &head.method.as_str().to_lowercase(),
        path: Some(head.uri.path()),
        ..Action::default()
    };
    match server.policy.current(&server.store)?.allows(user, &action) {
        true => Ok(()),
        false => Err(ApiError::denied(format!(
            "forbidden: {}",
            action.refusal(user)
        ))),
    }
}

/// Finishes the work even if the caller's connection ends, as it does when leadership moves.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, StoreError>> + Send + 'static,
) -> Result<T> {
    match tokio::spawn(work).await.map_err(ApiError::internal)? {
        Err(StoreError::Declined(why)) => Err(ApiError::new(StatusCode::CONFLICT, "Conflict", why)),
        outcome => Ok(outcome?),
    }
}

/// Keeps work on a whole backup off the threads that answer heartbeats.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(ApiError::internal)
}

async fn save(server: &Server, is_local: bool) -> Result<Response> {
    let _turn = server.archiving.lock().await;
    let archive = Archive::take(server, is_local).await?;
    let file = aside(move || archive.encode()).await?;
    let file = file.map_err(ApiError::internal)?;
    Ok(output::respond(
        StatusCode::OK,
        "application/octet-stream",
        file,
    ))
}

async fn restore(server: &Arc<Server>, user: &User, body: Body) -> Result<Response> {
    let _turn = server.archiving.lock().await;
    let file = read_body(body, Backup::MAX_BYTES).await?;
    let archive = aside(move || Archive::decode(&file)).await?;
    let backup = archive
        .map_err(ApiError::bad_request)?
        .fit_to(server)
        .await?;
    warn!(
        revision = backup.revision,
        user = user.name,
        "restoring a backup"
    );
    let server = server.clone();
    let revision = to_the_end(async move {
        let revision = server.store.restore(backup).await?;
        // The backup's roles may be an earlier release's.
        tokio::spawn(async move { crate::bootstrap::run(&server).await });
        Ok(revision)
    })
    .await?;
    output::ok(&Restored { revision })
}
