//! The dashboard, as a control-plane board serves it.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use quorumpi_api::{
    address,
    config::{BoardConfig, Member},
    pki::{self, ClientCertificate, Credential},
    sight::{PORT, ROOM_PORT},
};
use quorumpi_apiserver::ApiServer;
use quorumpi_dashboard::{Dashboard, Door, Site};
use quorumpi_store::Store;

struct Board {
    name: String,
    floating: Ipv4Addr,
    tls: Arc<rustls::ClientConfig>,
    store: Store,
    server: ApiServer,
}

/// Opens the ports, and gives the future that serves them. A cluster works without its dashboard,
/// so a port that is taken is only logged.
pub(crate) fn open(
    config: &BoardConfig,
    store: Store,
    server: ApiServer,
) -> Result<impl Future<Output = ()> + use<>, pki::Error> {
    let (pki, floating) = (config.pki(), config.cluster.floating_address);
    let secure = Door::Secure(
        pki.server(Credential::Member, ClientCertificate::Optional)?
            .into(),
    );
    let mut doors = Vec::new();
    for host in [config.address, floating] {
        for (port, door) in [(PORT, secure.clone()), (ROOM_PORT, Door::Room)] {
            match address::listen((host, port).into()) {
                Ok(listener) => doors.push((listener, door)),
                Err(error) => tracing::warn!(%error, "cannot serve the dashboard on {host}:{port}"),
            }
        }
    }
    let board = Board {
        name: config.name.clone(),
        tls: pki.client(Credential::Member)?.into(),
        floating,
        store,
        server,
    };
    Ok(Dashboard::new(board).serve(doors))
}

impl Site for Board {
    fn board(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn members(&self) -> Vec<Member> {
        let members = self.store.status().members.into_iter();
        let members = members.filter_map(|it| match it.address.ip() {
            IpAddr::V4(address) => Some(Member {
                name: it.name,
                address,
            }),
            IpAddr::V6(_) => None,
        });
        members.collect()
    }

    fn floating_address(&self) -> Option<Ipv4Addr> {
        Some(self.floating)
    }

    fn tls(&self) -> Arc<rustls::ClientConfig> {
        self.tls.clone()
    }

    fn admits(&self, token: &str) -> bool {
        self.server.admits_to_dashboard(token)
    }

    fn is_open(&self) -> bool {
        self.server.dashboard_is_open()
    }
}
