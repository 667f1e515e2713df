//! A board's certificates and keys, and the names in them.
//!
//! One CA signs everything. Every board has a *node* certificate, for its agent. A control-plane
//! board also has a *member* certificate, for its store and API server. Both kinds serve as client
//! and as server certificates, and both name the board's address.

mod authority;
mod facts;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
};

pub use authority::{Authority, Identity, IssueError, Subject, is_api_name, new_key, public_key};
pub use facts::{Facts, sha256};

/// The file that holds the cluster CA's certificate.
pub const CA_FILE: &str = "ca.crt";
/// The file that holds the cluster CA's key, on members.
pub const CA_KEY_FILE: &str = "ca.key";
/// The file that holds the PKCS #8 P-256 key with which members sign service account tokens.
pub const TOKEN_KEY_FILE: &str = "service-account.key";
/// Member certificates, and no others, carry this DNS name and `BOARD.` followed by it.
pub const MEMBER_DOMAIN: &str = "member.quorumpi.internal";
/// The group (certificate organisation) of agents.
pub const NODES_GROUP: &str = "system:nodes";
/// An agent's user name (certificate common name) is this, followed by its board's name.
pub const NODE_USER_PREFIX: &str = "system:node:";

/// Which of a board's certificates to use.
#[derive(Clone, Copy, Debug)]
pub enum Credential {
    /// The store's and API server's.
    Member,
    /// The agent's.
    Node,
}

impl Credential {
    /// The names of the certificate's file and the key's file.
    pub fn files(self) -> (&'static str, &'static str) {
        match self {
            Self::Member => ("member.crt", "member.key"),
            Self::Node => ("node.crt", "node.key"),
        }
    }
}

/// Whether a server insists on a client certificate. One that is presented is always verified.
#[derive(Clone, Copy, Debug)]
pub enum ClientCertificate {
    /// The handshake fails without one.
    Required,
    /// The client may identify itself in another way.
    Optional,
}

/// A certificate or key that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path}: {problem}; restore the board's certificates and keys")]
pub struct Error {
    path: PathBuf,
    problem: String,
}

/// A folder of PEM files.
#[derive(Clone, Debug)]
pub struct Pki {
    dir: PathBuf,
}

impl Pki {
    /// The certificates and keys in `dir`.
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into() }
    }

    /// TLS for a client that presents `credential` and trusts the cluster's CA alone.
    pub fn client(&self, credential: Credential) -> Result<ClientConfig, Error> {
        let (certificate, key) = credential.files();
        ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports TLS 1.2 and 1.3")
            .with_root_certificates(self.roots()?)
            .with_client_auth_cert(vec![self.read(certificate)?], self.read(key)?)
            .map_err(|error| self.error(key, error))
    }

    /// TLS for a server that presents `credential`. It sends the CA's certificate along, for a
    /// joining board that knows only its hash.
    pub fn server(
        &self,
        credential: Credential,
        clients: ClientCertificate,
    ) -> Result<ServerConfig, Error> {
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots()?, provider());
        let verifier = match clients {
            ClientCertificate::Required => verifier,
            ClientCertificate::Optional => verifier.allow_unauthenticated(),
        };
        let (certificate, key) = credential.files();
        let is_api = matches!(
            (credential, clients),
            (Credential::Member, ClientCertificate::Optional)
        );
        let fresh = is_api.then(|| self.recertified()).flatten();
        let certificate = fresh.map_or_else(|| self.read(certificate), Ok)?;
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports TLS 1.2 and 1.3")
            .with_client_cert_verifier(verifier.build().map_err(|e| self.error(CA_FILE, e))?)
            .with_single_cert(vec![certificate, self.ca()?], self.read(key)?)
            .map_err(|error| self.error(key, error))
    }

    /// The cluster CA's certificate.
    pub fn ca(&self) -> Result<CertificateDer<'static>, Error> {
        self.read(CA_FILE)
    }

    /// The key that signs service account tokens.
    pub fn token_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        self.read(TOKEN_KEY_FILE)
    }

    /// The CA's certificate and key, which only members hold.
    pub fn ca_identity(&self) -> Result<Identity, Error> {
        Ok(Identity {
            certificate: self.text(CA_FILE)?,
            key: self.text(CA_KEY_FILE)?,
        })
    }

    /// What one of the board's certificates says.
    pub fn facts(&self, credential: Credential) -> Result<Facts, Error> {
        let (file, _) = credential.files();
        let facts = Facts::from_pem(&self.text(file)?);
        facts.ok_or_else(|| self.error(file, "it is not a certificate"))
    }

    /// One of the files, as it is.
    pub fn text(&self, file: &str) -> Result<String, Error> {
        fs::read_to_string(self.dir.join(file)).map_err(|error| self.error(file, error))
    }

    /// Pods reach the API at a cluster IP, which a certificate from a release without Services does
    /// not name. A member holds the CA's key, so it makes itself one that does, in memory.
    fn recertified(&self) -> Option<CertificateDer<'static>> {
        let old = self.facts(Credential::Member).ok();
        let old = old.filter(|old| !old.addresses.contains(&crate::service::API_ADDRESS))?;
        let key = self.text(Credential::Member.files().1).ok()?;
        let new = Authority::load(&self.ca_identity().ok()?)
            .ok()?
            .recertify(&old, &key)?;
        CertificateDer::from_pem_slice(new.as_bytes()).ok()
    }

    fn roots(&self) -> Result<Arc<RootCertStore>, Error> {
        let mut roots = RootCertStore::empty();
        roots.add(self.ca()?).map_err(|e| self.error(CA_FILE, e))?;
        Ok(Arc::new(roots))
    }

    fn read<T: PemObject>(&self, file: &str) -> Result<T, Error> {
        T::from_pem_file(self.dir.join(file)).map_err(|error| self.error(file, error))
    }

    fn error(&self, file: &str, problem: impl ToString) -> Error {
        Error {
            path: self.dir.join(file),
            problem: problem.to_string(),
        }
    }
}

/// The cryptography that all of quorumpi's TLS uses.
// rustls would rather have its post-quantum provider, which is a far larger C build for a Pi.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    let mut ring = rustls::crypto::ring::default_provider();
    // Its first choice is P-384, which would be most of what a handshake costs.
    ring.kx_groups
        .sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    Arc::new(ring)
}

/// Whether a certificate, already verified by the handshake, is a member's.
pub fn is_member_certificate(certificate: &CertificateDer<'_>) -> bool {
    let name = ServerName::try_from(MEMBER_DOMAIN).expect("the member domain is a DNS name");
    ParsedCertificate::try_from(certificate)
        .is_ok_and(|parsed| rustls::client::verify_server_name(&parsed, &name).is_ok())
}
