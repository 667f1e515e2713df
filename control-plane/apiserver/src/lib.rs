//! The Kubernetes API: HTTP in, store operations out.
//!
//! Every request, for every kind, takes one path:
//!
//! | step | where |
//! |---|---|
//! | accept a TLS connection | `serve` |
//! | wait for the user's share of the server | `visitor`, `share` |
//! | authenticate, find the route, authorize | `router`, `auth` |
//! | decode the body, or apply the patch | `decode`, `document`, `schema`, `patch`, `managed` |
//! | default, admit and validate | `kinds` or `custom`, `admission`, `validation` |
//! | store | `verbs`, `subresources` |
//! | encode | `output`, `transcode` |
//!
//! The exceptions are `join`, where a board that has only a token gets its certificates;
//! `operations`, which are on the store itself: members, backups and recovery; `monitoring`; `showing`,
//! for the dashboard and traces; and `metrics` and imported `images`, which come from the agents.
//!
//! A server keeps no state that matters, so any member can answer any request. A write is
//! optimistic: read, decide, and ask the store to make the change only if nothing that was read
//! has changed since. If something has, start again.
//!
//! Left out: admission webhooks, CEL, and the other kinds in `kinds::absent`.

mod admission;
mod alerts;
mod auth;
mod bootstrap;
mod call;
mod cluster_view;
mod custom;
mod decode;
mod discovery;
mod document;
mod error;
#[cfg(test)]
mod fuzz;
mod health;
mod images;
mod join;
mod kinds;
mod limits;
mod managed;
mod metrics;
mod monitoring;
mod object;
mod operations;
mod options;
mod output;
mod patch;
mod projects;
mod relay;
mod route;
mod router;
mod schema;
mod serve;
mod settings;
mod share;
mod showing;
mod subresources;
mod transcode;
mod tunnel;
mod validation;
mod verbs;
mod visitor;

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use axum::body::Body;
use http::Request;
use jiff::Timestamp;
use quorumpi_api::{config::ClusterConfig, lease::Fence, pki, placement::Journal};
use quorumpi_store::Store;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::auth::{User, rbac::PolicyCache, token::TokenKey};
pub use crate::{
    operations::archive::Archive,
    settings::{Settings, SetupError},
};

/// The user as whom the scheduler acts.
pub const SCHEDULER_USER: &str = "system:kube-scheduler";
/// The user as whom the controllers act.
pub const CONTROLLER_MANAGER_USER: &str = "system:kube-controller-manager";
/// The user as whom the operators act. In memory it may do anything, since it must mend roles whose
/// loss would otherwise stop it.
pub const OPERATORS_USER: &str = "system:quorumpi-operators";

/// The objects that every cluster starts with.
pub fn built_in_objects() -> Vec<serde_json::Value> {
    bootstrap::objects()
}

/// One member's API server. Clones are handles on the same server.
#[derive(Clone)]
pub struct ApiServer(Arc<Server>);

/// What all requests share.
struct Server {
    store: Store,
    settings: Settings,
    /// What a joining board must agree with. Without it, none can join.
    cluster: Option<ClusterConfig>,
    ca_hash: String,
    acceptor: TlsAcceptor,
    agent_connector: TlsConnector,
    token_key: TokenKey,
    policy: PolicyCache,
    definitions: custom::Definitions,
    shares: share::Shares,
    watchers: verbs::watch::Shared,
    bootstrapped: AtomicBool,
    /// Held while a backup is in memory, since each is as large as the store.
    archiving: tokio::sync::Mutex<()>,
    shelf: parking_lot::Mutex<operations::schedule::Shelf>,
    elections: alerts::Elections,
    /// The version that this daemon runs.
    version: OnceLock<String>,
    turn: admission::turn::Turn,
    placements: Journal,
    /// One permit for each session that may yet be opened.
    tunnels: Arc<tokio::sync::Semaphore>,
}

impl ApiServer {
    /// A server over `store`. It is not ready until [`bootstrap`](Self::bootstrap) has returned.
    pub fn new(store: Store, settings: Settings) -> Result<Self, SetupError> {
        Self::build(store, settings, None)
    }

    /// A server like [`new`](Self::new)'s that also lets boards join `cluster`.
    pub fn in_cluster(
        store: Store,
        settings: Settings,
        cluster: ClusterConfig,
    ) -> Result<Self, SetupError> {
        Self::build(store, settings, Some(cluster))
    }

    fn build(
        store: Store,
        settings: Settings,
        cluster: Option<ClusterConfig>,
    ) -> Result<Self, SetupError> {
        Ok(Self(Arc::new(Server {
            store,
            cluster,
            ca_hash: pki::sha256(&settings.pki.ca()?),
            acceptor: settings.acceptor()?,
            agent_connector: settings.agent_connector()?,
            token_key: settings.token_key()?,
            settings,
            policy: PolicyCache::default(),
            definitions: Default::default(),
            shares: Default::default(),
            watchers: Default::default(),
            bootstrapped: AtomicBool::new(false),
            archiving: Default::default(),
            shelf: Default::default(),
            elections: Default::default(),
            version: OnceLock::new(),
            turn: Default::default(),
            placements: Default::default(),
            tunnels: Arc::new(tokio::sync::Semaphore::new(limits::MAX_TUNNELS)),
        })))
    }

    /// Serves HTTPS on `listener`. Dropping the future closes every connection.
    pub async fn serve(self, listener: tokio::net::TcpListener) {
        tokio::select! {
            () = serve::accept_all(self.0.clone(), listener) => {}
            () = self.0.elections.count(&self.0.store) => {}
        }
    }

    /// Names the release that this server is part of, if that is not the source's own version.
    pub fn set_version(&self, version: &str) {
        self.0.version.get_or_init(|| version.into());
    }

    /// Creates whichever of the built-in objects and rules are missing, waiting for a quorum
    /// as long as that takes.
    pub async fn bootstrap(&self) {
        bootstrap::run(&self.0).await;
    }

    /// Saves backups to `dir` as the cluster's schedule says, for ever.
    pub async fn keep_backups(&self, dir: std::path::PathBuf) {
        operations::schedule::run(&self.0, dir).await;
    }

    /// Where this board's scheduler should keep its reasons, for this server to show.
    pub fn placements(&self) -> Journal {
        self.0.placements.clone()
    }

    /// A client that calls this server in memory as `user`, with its writes under `fence`.
    pub fn client(&self, user: &str, fence: Option<Fence>) -> kube::Client {
        let groups = (user == OPERATORS_USER).then(|| auth::MASTERS_GROUP.into());
        let (server, user) = (self.0.clone(), User::new(user, groups));
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let mut request = request.map(Body::new);
            if let Some(fence) = &fence {
                request.extensions_mut().insert(fence.clone());
            }
            let response = router::answer(server.clone(), Some(user.clone()), request);
            async move { Ok::<_, Infallible>(response.await) }
        });
        kube::Client::new(service, "default")
    }
}

impl Server {
    /// Cluster time.
    fn now(&self) -> Timestamp {
        Timestamp::try_from(self.store.now()).unwrap_or(Timestamp::MAX)
    }
}
