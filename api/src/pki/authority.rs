//! The cluster's certificate authority, and the certificates that it issues.
//!
//! Every key is ECDSA P-256. Every certificate is valid from 1970 to 9999, because boards have no
//! clock battery and kits sit in cupboards.
//!
//! Left out: rotation.

use std::net::Ipv4Addr;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth},
    IsCa, Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData,
    SubjectPublicKeyInfo, date_time_ymd,
};

use super::{Credential, Facts, MEMBER_DOMAIN, NODE_USER_PREFIX, NODES_GROUP, sha256};
use crate::{config::BoardConfig, service::API_ADDRESS};

/// A member's user name is this, followed by its board's name.
const MEMBER_USER_PREFIX: &str = "quorumpi:member:";
/// The names, besides its own, by which clients reach any API server.
const API_NAMES: [&str; 6] = [
    "127.0.0.1",
    "localhost",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

/// A certificate and its private key, both in PEM.
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// The key.
    pub key: String,
}

/// Why no key or certificate could be made.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum IssueError {
    #[error("the CA's {0} is damaged; copy it from another member")]
    DamagedCa(&'static str),
    #[error("the public key is not one in PEM that can be certified")]
    PublicKey,
    #[error("cannot make a key or certificate: {0}")]
    Crypto(#[from] rcgen::Error),
}

type Result<T> = std::result::Result<T, IssueError>;

/// A new private key, in PKCS #8 PEM.
pub fn new_key() -> Result<String> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?.serialize_pem())
}

/// The public half of a private key, both in PEM.
pub fn public_key(private_key: &str) -> Result<String> {
    Ok(KeyPair::from_pem(private_key)?.public_key_pem())
}

/// Whether clients take the holder of this name or address for an API server.
pub fn is_api_name(host: &str) -> bool {
    API_NAMES.contains(&host) || host.parse() == Ok(API_ADDRESS)
}

/// The board that a certificate names.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its own address.
    pub address: Ipv4Addr,
    /// The cluster's shared address, which only a member's certificate names.
    pub floating_address: Ipv4Addr,
}

impl<'a> From<&'a BoardConfig> for Subject<'a> {
    fn from(board: &'a BoardConfig) -> Self {
        Self {
            name: &board.name,
            address: board.address,
            floating_address: board.cluster.floating_address,
        }
    }
}

/// The authority that signs every certificate of one cluster.
pub struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    /// The certificate and key of a new authority.
    pub fn generate() -> Result<Identity> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let mut params = params("quorumpi cluster CA", "quorumpi", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Ok(Identity {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// The authority that `ca` describes.
    pub fn load(ca: &Identity) -> Result<Self> {
        let key = KeyPair::from_pem(&ca.key).map_err(|_| IssueError::DamagedCa("key"))?;
        let facts = Facts::from_pem(&ca.certificate).ok_or(IssueError::DamagedCa("certificate"))?;
        // Another key would sign certificates that nobody accepts.
        if facts.key_hash != sha256(&key.subject_public_key_info()) {
            return Err(IssueError::DamagedCa("key"));
        }
        let issuer = Issuer::from_ca_cert_pem(&ca.certificate, key);
        Ok(Self(
            issuer.map_err(|_| IssueError::DamagedCa("certificate"))?,
        ))
    }

    /// One of a board's certificates, with a new key.
    pub fn board(&self, board: &BoardConfig, credential: Credential) -> Result<Identity> {
        let key = new_key()?;
        let certificate = self.certify(board.into(), credential, &public_key(&key)?)?;
        Ok(Identity { certificate, key })
    }

    /// One of a board's certificates, for a key that the board keeps to itself. It is good for both
    /// ends of a connection.
    pub fn certify(
        &self,
        board: Subject<'_>,
        credential: Credential,
        public_key: &str,
    ) -> Result<String> {
        let name = board.name;
        let mut hosts = vec![name.into(), board.address.to_string()];
        let mut params = match credential {
            Credential::Node => params(&format!("{NODE_USER_PREFIX}{name}"), NODES_GROUP, hosts)?,
            Credential::Member => {
                hosts.extend([MEMBER_DOMAIN.into(), format!("{name}.{MEMBER_DOMAIN}")]);
                hosts.push(board.floating_address.to_string());
                hosts.extend(API_NAMES.map(String::from));
                hosts.push(API_ADDRESS.to_string());
                params(
                    &format!("{MEMBER_USER_PREFIX}{name}"),
                    "quorumpi:members",
                    hosts,
                )?
            }
        };
        params.extended_key_usages = vec![ClientAuth, ServerAuth];
        self.sign(params, public_key)
    }

    /// A member's certificate afresh, for the same board and key, with every name that it should have.
    pub(super) fn recertify(&self, old: &Facts, key: &str) -> Option<String> {
        let board = Subject {
            name: old.user.strip_prefix(MEMBER_USER_PREFIX)?,
            address: *old.addresses.first()?,
            floating_address: *old.addresses.get(1)?,
        };
        self.certify(board, Credential::Member, &public_key(key).ok()?)
            .ok()
    }

    /// A client certificate that may do anything.
    pub fn administrator(&self) -> Result<Identity> {
        let mut params = params("admin", "system:masters", Vec::new())?;
        params.extended_key_usages = vec![ClientAuth];
        let key = new_key()?;
        let certificate = self.sign(params, &public_key(&key)?)?;
        Ok(Identity { certificate, key })
    }

    fn sign(&self, mut params: CertificateParams, public_key: &str) -> Result<String> {
        let key = SubjectPublicKeyInfo::from_pem(public_key).map_err(|_| IssueError::PublicKey)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(&key, &self.0)?.pem())
    }
}

/// Kubernetes reads the common name as a user, and the organisation as a group.
fn params(user: &str, group: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::OrganizationName, group);
    params.distinguished_name.push(DnType::CommonName, user);
    params.not_before = date_time_ymd(1970, 1, 1);
    params.not_after = date_time_ymd(9999, 12, 31);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_p256() {
        let ca = Authority::generate().unwrap();
        let admin = Authority::load(&ca).unwrap().administrator().unwrap();
        for key in [ca.key, admin.key, new_key().unwrap()] {
            assert_eq!(
                KeyPair::from_pem(&key).unwrap().algorithm(),
                &PKCS_ECDSA_P256_SHA256
            );
        }
    }

    #[test]
    fn a_member_whose_certificate_lacks_the_apis_cluster_ip_serves_one_that_has_it() {
        let (ca, key, folder) = (
            Authority::generate().unwrap(),
            new_key().unwrap(),
            tempfile::tempdir().unwrap(),
        );
        let hosts = ["cp1", "10.76.0.11", "10.76.0.10"].map(String::from);
        let old = params("quorumpi:member:cp1", "quorumpi:members", hosts.into()).unwrap();
        let old = Authority::load(&ca)
            .unwrap()
            .sign(old, &public_key(&key).unwrap())
            .unwrap();
        for (file, text) in [
            ("ca.crt", &ca.certificate),
            ("ca.key", &ca.key),
            ("member.crt", &old),
            ("member.key", &key),
        ] {
            std::fs::write(folder.path().join(file), text).unwrap();
        }
        let served = crate::pki::Pki::new(folder.path()).recertified().unwrap();
        let (old, served) = (
            Facts::from_pem(&old).unwrap(),
            Facts::from_der(&served).unwrap(),
        );
        assert!(
            served.addresses.starts_with(&old.addresses) && served.addresses.contains(&API_ADDRESS)
        );
        assert_eq!((served.user, served.key_hash), (old.user, old.key_hash));
    }

    #[test]
    fn a_ca_with_another_cas_key_signs_nothing() {
        let mut ca = Authority::generate().unwrap();
        ca.key = new_key().unwrap();
        assert!(matches!(
            Authority::load(&ca),
            Err(IssueError::DamagedCa("key"))
        ));
    }
}
