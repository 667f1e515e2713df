//! The mirror through which a lab's boards pull images.
//!
//! The LAN has no route out, and the supervisor has left the host's network. So before it leaves, it
//! starts this process, which stays behind, and it passes the boards' connections here over a Unix
//! socket. To a board this is a mirror like any other, named in its `board.toml`.
//!
//! The registry is asked about every manifest, with the board's login, so it still decides who may
//! pull what. Blobs come from the [`shelf`]. Only when the registry cannot be reached is a name taken
//! to mean what it last meant to the same login.
//!
//! Left out: mirrors of the host's own. It heeds `HTTPS_PROXY` and `SSL_CERT_FILE`.

mod shelf;

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net,
    },
    process::{Child, Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    extract::{Path, Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode, header};
use quorumpi_api::{
    config::{ANY_REGISTRY, ImagesConfig},
    image::{DOCKER_HUB, Digest, Name},
};
use quorumpi_node_agent::registry::{Login, Refusal, Repository};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, UnixListener, UnixStream},
    sync::Semaphore,
};

use super::{
    control::short_path,
    folder::{Entry, Folder, cache_folder},
    plan::{LAN_PREFIX_LEN, POD_RANGE, USER_ADDRESS},
};
use crate::{allow_missing, daemon};
use shelf::Shelf;

/// The mirror's port, at the user's address on the LAN.
const PORT: u16 = 5001;
/// The most connections that are passed on at once. Further ones wait.
const MAX_CONNECTIONS: usize = 128;

/// What a board is told, so that it pulls through the cache.
pub fn board_settings() -> ImagesConfig {
    let mut config = ImagesConfig::default();
    let any = config.registries.entry(ANY_REGISTRY.into()).or_default();
    any.mirrors = vec![format!("http://{USER_ADDRESS}:{PORT}")];
    any.mirrors_get_credentials = true;
    config
}

/// The cache's process, as the supervisor sees it. It ends when this is dropped, or the supervisor dies.
pub struct ImageCache {
    process: Child,
    lab: Arc<File>,
}

impl ImageCache {
    /// Starts it in the caller's network, with its socket as standard output.
    pub fn start(folder: &Folder) -> Result<Self> {
        let lab = Arc::new(File::open(folder.root())?);
        let path = short_path(&lab, Entry::CacheSocket.name());
        allow_missing(fs::remove_file(&path))?;
        let socket =
            net::UnixListener::bind(path).context("cannot make the image cache's socket")?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("lab")
            .arg("--dir")
            .arg(folder.root())
            .arg("image-cache");
        let process = command
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(socket))
            .spawn();
        Ok(Self {
            process: process.context("cannot start the image cache")?,
            lab,
        })
    }

    /// Passes connections from the LAN on to it, in the background.
    pub async fn offer(&self) -> Result<()> {
        let listener = TcpListener::bind((USER_ADDRESS, PORT)).await;
        let mut listener = listener.context("cannot open the image cache's port")?;
        let (lab, places) = (self.lab.clone(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        tokio::spawn(async move {
            while let Ok(place) = places.clone().acquire_owned().await {
                let (mut board, _) = axum::serve::Listener::accept(&mut listener).await;
                let path = short_path(&lab, Entry::CacheSocket.name());
                tokio::spawn(async move {
                    let relay = async {
                        // A board that loses its power would otherwise keep its place for ever.
                        notice_silence(&board)?;
                        tokio::io::copy_bidirectional(
                            &mut board,
                            &mut UnixStream::connect(path).await?,
                        )
                        .await
                    };
                    if let Err(error) = relay.await {
                        tracing::debug!("a connection to the image cache ended: {error}");
                    }
                    drop(place);
                });
            }
        });
        Ok(())
    }
}

fn notice_silence(board: &impl AsFd) -> io::Result<()> {
    use nix::sys::socket::{setsockopt, sockopt};
    setsockopt(board, sockopt::KeepAlive, &true)?;
    setsockopt(board, sockopt::TcpKeepIdle, &5)?;
    Ok(setsockopt(board, sockopt::TcpKeepInterval, &5)?)
}

impl Drop for ImageCache {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let socket = short_path(&self.lab, Entry::CacheSocket.name());
        if let Err(error) = self
            .process
            .wait()
            .and(allow_missing(fs::remove_file(socket)))
        {
            tracing::warn!("cannot stop the image cache: {error}");
        }
    }
}

/// Serves on standard output, until standard input ends.
pub async fn run() -> Result<()> {
    daemon::start_logging()?;
    let socket = net::UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    socket
        .local_addr()
        .context("only a lab's supervisor runs this")?;
    socket.set_nonblocking(true)?;
    // The challenge makes a board send the login that it has. One without is served too.
    let challenge = (
        StatusCode::UNAUTHORIZED,
        [(header::WWW_AUTHENTICATE, "Basic realm=\"lab\"")],
    );
    let routes = Router::new()
        .route("/v2/", get(challenge))
        .route("/v2/{*path}", get(answer))
        .with_state(Arc::new(Shelf::new(cache_folder()?.join("registry"))));
    let (mut stdin, mut byte) = (tokio::io::stdin(), [0]);
    tokio::select! {
        ended = axum::serve(UnixListener::from_std(socket)?, routes) => ended?,
        _ = stdin.read(&mut byte) => {}
    }
    // A name that is still being looked up would hold up an orderly exit.
    std::process::exit(0)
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
        .and_then(|host| host.parse::<std::net::Ipv4Addr>().ok());
    let lan = ipnet::Ipv4Net::new_assert(USER_ADDRESS, LAN_PREFIX_LEN);
    if address.is_some_and(|address| {
        lan.contains(&address)
            || POD_RANGE.contains(&address)
            || quorumpi_api::service::RANGE.contains(&address)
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
