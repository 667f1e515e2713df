//! The control-plane daemon. It wires the parts together, and they all run in this one process.
//!
//! ```text
//! kubectl ──► floating address ──► API server ──► store ◄──Raft──► the other boards
//!                                      ▲            │
//! scheduler, controllers, operators ───┘            └──► signals to the firmware
//!        (each only while it holds its lease)
//! ```

mod chronicler;
mod components;
mod dashboard;
mod election;
mod floating;
mod handover;
mod signals;
mod store_folder;

use std::{io, net::SocketAddr, sync::Arc};

use quorumpi_api::{
    address,
    config::{API_PORT, BoardConfig, PEER_PORT},
    pki::{self, ClientCertificate, Credential, MEMBER_DOMAIN},
    setup::Setup,
};
pub use quorumpi_apiserver::Archive;
use quorumpi_apiserver::{ApiServer, Settings};
pub use quorumpi_store::Start;
use quorumpi_store::{OpenError, Peer, Store, Timers, Tls};
use tokio::{net::TcpListener, sync::Mutex, task::JoinSet};

pub use crate::store_folder::{is_restoring, prepare_store, restore_store};
use crate::{components::Components, floating::FloatingAddress};

/// Why the daemon could not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("{0} is not in cluster.members, so it runs no control plane")]
    NotAMember(String),
    #[error(transparent)]
    Address(#[from] address::Error),
    #[error(transparent)]
    Pki(#[from] pki::Error),
    #[error(transparent)]
    Store(#[from] OpenError),
    #[error(transparent)]
    ApiServer(Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot serve the API on {address}: {cause}")]
    Listen {
        address: SocketAddr,
        cause: io::Error,
    },
    #[error("cannot manage the floating address on {interface}: {cause}")]
    FloatingAddress { interface: String, cause: io::Error },
    #[error("cannot open a socket to the firmware: {0}")]
    Firmware(io::Error),
}

/// Runs a board's control plane until `shutdown`, or until its store has stopped and would work if
/// started again. Starting it again is then up to the board's init, as after any exit.
pub async fn run(
    mut config: BoardConfig,
    shutdown: impl Future<Output = ()> + Send,
) -> Result<(), Error> {
    if !config.is_member() {
        return Err(Error::NotAMember(config.name));
    }
    // A board that joins is compared with what the files say, and takes the cluster's settings later.
    let (as_written, setup) = (config.cluster.clone(), Setup::running(&config.paths));
    setup.apply(&mut config);
    let outdated = address::watch(&config)?;
    let listener = listen((config.address, API_PORT).into())?;
    let store = store_folder::open(&config, Store::open(store_config(&config)?)).await?;
    let server = Settings::for_board(&config).map_err(|e| Error::ApiServer(e.into()))?;
    let server = ApiServer::in_cluster(store.clone(), server, as_written)
        .map_err(|e| Error::ApiServer(e.into()))?;
    server.set_version(&setup.release_or_package().version);
    let floating = Arc::new(Mutex::new(FloatingAddress::new(&config, store.clone())?));
    let firmware =
        quorumpi_api::signal::Sender::new(config.firmware_socket()).map_err(Error::Firmware)?;

    let components = Components::new(&config, server.clone())?;
    let dashboard = dashboard::open(&config, store.clone(), server.clone())?;
    let button = config.control_plane_socket();
    // All else goes on meanwhile, so the LED darkens and the floating address moves.
    let parting = async {
        shutdown.await;
        handover::before_stopping(&store).await;
    };

    tracing::info!(board = config.name, timing = %config.cluster.timing, "the control plane has started");
    // These wake many times a second. As a task they run on the thread that the timer wakes anyway.
    let (mut busy, timers) = (JoinSet::new(), timers(&config));
    let (member, mut address) = (store.clone(), floating.clone().lock_owned().await);
    busy.spawn(async move {
        tokio::select! {
            () = components.run() => {}
            () = address.run(timers) => {}
            () = signals::run(&firmware, &member, timers, || components.is_active()) => {}
        }
    });
    let mut outcome = Ok(());
    tokio::select! {
        reason = outdated => outcome = Err(reason.into()),
        _ = server.clone().serve(listener) => {}
        Some(Err(failure)) = busy.join_next() => std::panic::resume_unwind(failure.into_panic()),
        () = dashboard => {}
        () = chronicler::elections(&store) => {}
        () = handover::on_button(&button, &store) => {}
        () = server.keep_backups(config.paths.data.join("backups")) => {}
        reason = store.until_mended() => tracing::warn!("stopping, to be started again: {reason}"),
        () = parting => {}
    }
    busy.shutdown().await;
    floating.lock().await.release().await;
    store.shutdown().await;
    outcome
}

fn store_config(config: &BoardConfig) -> Result<quorumpi_store::Config, pki::Error> {
    let pki = config.pki();
    let members = config.cluster.members.iter().map(|member| Peer {
        name: member.name.clone(),
        address: (member.address, PEER_PORT).into(),
    });
    Ok(quorumpi_store::Config {
        name: config.name.clone(),
        members: members.collect(),
        tls: Some(Tls {
            client: pki.client(Credential::Member)?,
            server: pki.server(Credential::Member, ClientCertificate::Required)?,
            domain: MEMBER_DOMAIN.into(),
        }),
        timers: timers(config),
        ..quorumpi_store::Config::single(&store_folder::path(config))
    })
}

fn timers(config: &BoardConfig) -> Timers {
    let timing = config.cluster.timing.timing();
    Timers {
        heartbeat: timing.heartbeat,
        election_if_dead: timing.election_if_dead,
        election_if_alive: timing.election_if_alive,
    }
}

fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    address::listen(address).map_err(|cause| Error::Listen { address, cause })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bundle_names_the_formats_that_the_store_writes() {
        let formats = quorumpi_api::release::formats();
        assert_eq!(formats["store"].writes, quorumpi_store::FORMAT_VERSION);
        assert_eq!(
            formats["store-protocol"].writes,
            quorumpi_store::FORMAT_VERSION
        );
        assert_eq!(
            formats["backup"].writes,
            quorumpi_store::Backup::FORMAT_VERSION
        );
    }
}
