//! A cluster on loopback, with an API server on its first member.

use std::{fs, net::SocketAddr, path::PathBuf};

use quorumpi_api::{
    pki::{CA_FILE, ClientCertificate, Credential, MEMBER_DOMAIN, Pki, TOKEN_KEY_FILE},
    timing::Profile,
};
use quorumpi_apiserver::{ApiServer, CONTROLLER_MANAGER_USER, Settings};
use quorumpi_store::{Config, Peer, Store, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::user::User;

/// How many changes a watch can go back.
pub const HISTORY: usize = 64;

pub struct Cluster {
    pub server: ApiServer,
    pub stores: Vec<Store>,
    pub admin: User,
    /// Where the API server looks for the agent of a node at 127.0.0.1.
    pub agent_listener: TcpListener,
    pub authority: Authority,
}

/// The cluster's CA.
pub struct Authority {
    dir: TempDir,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, new_key()).unwrap();
        Self {
            dir: TempDir::new().unwrap(),
            issuer,
        }
    }

    fn folder(&self, name: &str) -> PathBuf {
        let folder = self.dir.path().join(name);
        fs::create_dir_all(&folder).unwrap();
        folder
    }

    /// A folder of keys whose member credential names this user and group.
    pub fn issue(&self, name: &str, group: &str) -> Pki {
        let hosts = [
            "127.0.0.1".into(),
            format!("{name}.{MEMBER_DOMAIN}").replace(':', "-"),
        ];
        let (mut params, key) = (CertificateParams::new(hosts).unwrap(), new_key());
        params.distinguished_name.push(DnType::CommonName, name);
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
        let (folder, (certificate_file, key_file)) =
            (self.folder(name), Credential::Member.files());
        for (file, pem) in [
            (CA_FILE, self.issuer.pem()),
            (
                certificate_file,
                params.signed_by(&key, &self.issuer).unwrap().pem(),
            ),
            (key_file, key.serialize_pem()),
            (TOKEN_KEY_FILE, new_key().serialize_pem()),
        ] {
            fs::write(folder.join(file), pem).unwrap();
        }
        Pki::new(&folder)
    }
}

impl Cluster {
    /// One member, ready for use.
    pub async fn start() -> Self {
        let cluster = Self::of(1).await;
        cluster.server.bootstrap().await;
        cluster
    }

    /// Several members, before the bootstrap.
    pub async fn of(members: u8) -> Self {
        let authority = Authority::new();
        // Each cluster has its own corner of 127/8, so that members' ports are free.
        let (a, b) = (fastrand::u8(1..), fastrand::u8(..));
        let peer = |n| Peer {
            name: format!("cp{n}"),
            address: SocketAddr::from(([127, a, b, n], 23801)),
        };
        let peers: Vec<Peer> = (1..=members).map(peer).collect();
        let mut stores = Vec::new();
        for Peer { name, .. } in &peers {
            let mut config = Config::single(&authority.folder(&format!("{name}-store")));
            config.history_events = HISTORY;
            if members > 1 {
                let pki = authority.issue(name, "members");
                (config.name, config.members) = (name.clone(), peers.clone());
                config.tls = Some(Tls {
                    client: pki.client(Credential::Member).unwrap(),
                    server: pki
                        .server(Credential::Member, ClientCertificate::Required)
                        .unwrap(),
                    domain: MEMBER_DOMAIN.into(),
                });
            }
            stores.push(Store::open(config).await.unwrap());
        }
        let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (listener, agent_listener) = (listen().await, listen().await);
        let settings = Settings {
            pki: authority.issue("api", "members"),
            timing: Profile::Fast.timing(),
            agent_port: agent_listener.local_addr().unwrap().port(),
        };
        let server = ApiServer::new(stores[0].clone(), settings).unwrap();
        let admin = User::new(
            listener.local_addr().unwrap(),
            &authority.issue("admin", "system:masters"),
        );
        tokio::spawn(server.clone().serve(listener));
        Self {
            server,
            stores,
            admin,
            agent_listener,
            authority,
        }
    }

    /// The controller manager's client of a new API server on each member.
    pub fn client_of_each_member(&self) -> Vec<kube::Client> {
        let settings = Settings {
            pki: self.authority.issue("others", "members"),
            timing: Profile::Fast.timing(),
            agent_port: 0,
        };
        let start = |store: &Store| ApiServer::new(store.clone(), settings.clone()).unwrap();
        let servers = self.stores.iter().map(start);
        Vec::from_iter(servers.map(|server| server.client(CONTROLLER_MANAGER_USER, None)))
    }

    /// A user with a client certificate.
    pub fn user(&self, name: &str, group: &str) -> User {
        User::new(self.admin.server, &self.authority.issue(name, group))
    }

    /// The agent of a node.
    pub fn agent(&self, node: &str) -> User {
        self.user(&format!("system:node:{node}"), "system:nodes")
    }

    pub fn revision(&self) -> u64 {
        self.stores[0].local().revision()
    }
}
