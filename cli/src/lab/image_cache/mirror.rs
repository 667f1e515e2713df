//! The part of a registry's API that a pull needs, answered on behalf of any registry.
//!
//! The registry is asked about every manifest, with the board's login, so it still decides who may
//! pull what. Blobs come from the [`Shelf`]. Only when the registry cannot be reached is a name taken
//! to mean what it last meant to the same login.

use std::{net::Ipv4Addr, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode, header};
use ipnet::Ipv4Net;
use quorumpi_api::{
    config::ImagesConfig,
    image::{DOCKER_HUB, Digest, Name},
    service,
};
use quorumpi_node_agent::registry::{Login, Refusal, Repository};
use serde::Deserialize;
use serde_json::{Value, json};

use super::shelf::Shelf;
use crate::lab::plan::{LAN_PREFIX_LEN, POD_RANGE, USER_ADDRESS};

pub fn routes(shelf: Shelf) -> Router {
    // The challenge makes a board send the login that it has. One without is served too.
    let challenge = (
        StatusCode::UNAUTHORIZED,
        [(header::WWW_AUTHENTICATE, "Basic realm=\"lab\"")],
    );
    Router::new()
        .route("/v2/", get(challenge))
        .route("/v2/{*path}", get(answer))
        .with_state(Arc::new(shelf))
}

#[derive(Deserialize)]
struct Upstream {
    ns: Option<String>,
}

async fn answer(
    State(shelf): State<Arc<Shelf>>,
    Path(path): Path<String>,
    Query(upstream): Query<Upstream>,
    headers: HeaderMap,
) -> Response {
    let login = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let login = login.and_then(|value| Login::decode(value.strip_prefix("Basic ")?));
    let serve = async {
        match parse(upstream.ns.as_deref().unwrap_or(DOCKER_HUB), &path)? {
            (Kind::Manifest, name) => manifest(&shelf, &name, login).await,
            (Kind::Blob(digest), name) => {
                let fetch = async move { open(&name, login.as_ref()).await };
                Ok(shelf.blob(digest, fetch).await?.into_response())
            }
        }
    };
    serve.await.unwrap_or_else(|refusal| {
        let (status, code) = match refusal {
            Refusal::Denied(_) => (StatusCode::FORBIDDEN, "DENIED"),
            Refusal::Missing(_) => (StatusCode::NOT_FOUND, "NAME_UNKNOWN"),
            Refusal::Failed(_) => (StatusCode::BAD_GATEWAY, "UNSUPPORTED"),
        };
        let errors = json!({"errors": [{"code": code, "message": refusal.to_string()}]});
        (status, Json(errors)).into_response()
    })
}

#[derive(Debug)]
enum Kind {
    Manifest,
    Blob(Digest),
}

/// Reads `REPOSITORY/manifests/VERSION` or `REPOSITORY/blobs/DIGEST`.
fn parse(registry: &str, path: &str) -> Result<(Kind, Name), Refusal> {
    let missing = |why: &str| Refusal::Missing(why.into());
    // On the host's network, these addresses would be somebody else's.
    let address = registry
        .split(':')
        .next()
        .and_then(|host| host.parse::<Ipv4Addr>().ok());
    let lan = Ipv4Net::new_assert(USER_ADDRESS, LAN_PREFIX_LEN);
    if address.is_some_and(|address| {
        lan.contains(&address) || POD_RANGE.contains(&address) || service::RANGE.contains(&address)
    }) {
        return Err(missing(
            "that registry is in the lab, and the cache is outside",
        ));
    }
    let [version, kind, repository] = Vec::from_iter(path.rsplitn(3, '/'))[..] else {
        return Err(missing("the cache has only manifests and blobs"));
    };
    let joint = if version.contains(':') { '@' } else { ':' };
    let name = format!("{registry}/{repository}{joint}{version}").parse::<Name>();
    let name = name.map_err(|why| missing(&why.to_string()))?;
    match (kind, name.digest().cloned()) {
        _ if name.registry() != registry => Err(missing("that is not a registry's host")),
        ("manifests", _) => Ok((Kind::Manifest, name)),
        ("blobs", Some(digest)) => Ok((Kind::Blob(digest), name)),
        _ => Err(missing("the cache has only manifests and blobs")),
    }
}

async fn open(name: &Name, login: Option<&Login>) -> Result<Repository, Refusal> {
    Repository::open(
        &ImagesConfig::default().origin(name.registry()),
        name,
        login,
    )
    .await
}

async fn manifest(shelf: &Shelf, name: &Name, login: Option<Login>) -> Result<Response, Refusal> {
    let who = login.as_ref().map(|login| (&login.user, &login.password));
    let key = Digest::of(format!("{name} {who:?}").as_bytes());
    let known = shelf.recall(&key);
    let fetch = async {
        let repository = open(name, login.as_ref()).await?;
        match &known {
            Some(known) if repository.digest(name).await == Some(Digest::of(known)) => {
                Ok(known.clone())
            }
            _ => repository
                .manifest(name)
                .await
                .inspect(|bytes| shelf.remember(&key, bytes)),
        }
    };
    let bytes = match (fetch.await, known) {
        (Err(Refusal::Failed(why)), Some(known)) => {
            tracing::info!("serving {name} from the cache: {why}");
            known
        }
        (Err(Refusal::Failed(why)), None) => {
            return Err(Refusal::Failed(format!(
                "the lab's host cannot get it from {}: {why}",
                name.registry()
            )));
        }
        (outcome, _) => outcome?,
    };
    let document: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let kind = document["mediaType"]
        .as_str()
        .unwrap_or("application/json")
        .to_owned();
    let headers = [
        ("content-type", kind),
        ("docker-content-digest", Digest::of(&bytes).to_string()),
    ];
    Ok((headers, bytes).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_manifests_and_blobs_from_outside_the_lab_are_asked_for() {
        let blob = format!("a/blobs/{}", Digest::of(b""));
        assert!(matches!(parse("a.test", &blob), Ok((Kind::Blob(_), _))));
        let (_, name) = parse("a.test:1", "a/blobs/manifests/v1").unwrap();
        assert_eq!(name.to_string(), "a.test:1/a/blobs:v1");
        for (registry, path) in [
            ("10.76.0.1:5000", &*blob),
            ("10.244.1.2", &blob),
            ("10.96.0.7:5000", &blob),
            ("a.test/b", &blob),
            ("plain", &blob),
            ("a.test", "a/blobs/latest"),
            ("a.test", "a/tags/list"),
            ("a.test", "../a/manifests/v1"),
            ("a.test", "_catalog"),
        ] {
            assert!(parse(registry, path).is_err(), "{registry} {path}");
        }
    }
}
