//! Which host a TLS client wants, and the certificate to show it.
//!
//! A host that has none gets one that the agent signed itself. Browsers warn of it, as they should.
//! The board's own would not do: clients trust that to speak for the cluster, not for its users.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use kube::Resource;
use quorumpi_api::{
    cache::Key,
    connection::Connection,
    events::Note,
    route::{self, Route},
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{Accepted, Acceptor},
};
use tokio::io::AsyncReadExt;

use super::{
    sites::{MAX_SECRETS, Sites, secret_of, secrets_of},
    table::Host,
};

/// The largest ClientHello.
const MAX_HELLO_BYTES: usize = 32 * 1024;

/// A certificate that is ready for use, or why it is not.
type Outcome = Result<Arc<ServerConfig>, String>;

/// Reads a client's first message, which is not encrypted. Its bytes come too, to be passed on.
pub async fn read_hello(stream: &mut Connection) -> io::Result<(Accepted, Vec<u8>)> {
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::with_capacity(2048));
    while bytes.len() < MAX_HELLO_BYTES {
        let start = bytes.len();
        if stream.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut fresh = &bytes[start..];
        while acceptor.read_tls(&mut fresh)? > 0 && !fresh.is_empty() {}
        let hello = acceptor.accept();
        if let Some(hello) = hello.map_err(|(error, _)| io::Error::other(error))? {
            return Ok((hello, bytes));
        }
    }
    Err(io::Error::other("the TLS greeting is too long"))
}

/// The users' certificates, those for the most particular hosts first.
#[derive(Default)]
pub struct Certificates(Vec<(Host, Arc<ServerConfig>)>);

impl Certificates {
    /// Also gives a warning for each certificate that cannot be used.
    pub fn new(sites: &Sites) -> (Self, Vec<Note>) {
        let (mut all, mut notes) = (Vec::new(), Vec::new());
        let mut add = |about: ObjectReference, born, hosts: Vec<Host>, config| match config {
            Ok(config) => all.extend(
                hosts
                    .into_iter()
                    .map(|host| (host, born, Arc::clone(&config))),
            ),
            Err(why) => notes.push((about, why)),
        };
        for ingress in &sites.ingresses {
            for (tls, key) in secrets_of(ingress) {
                let hosts = match tls.hosts.as_deref() {
                    None | Some([]) => vec![Host::Any],
                    Some(hosts) => hosts.iter().map(|host| Host::new(host)).collect(),
                };
                if let Some(config) = from_secret(sites, &key) {
                    let born = &ingress.metadata.creation_timestamp;
                    add(ingress.object_ref(&()), born, hosts, config);
                }
            }
        }
        for route in &sites.routes {
            if let Some(config) = of_route(sites, route) {
                let (born, host) = (&route.metadata.creation_timestamp, Host::of_route(route));
                add(route.object_ref(&()), born, vec![host], config);
            }
        }
        all.sort_by_cached_key(|(host, born, _)| (host.clone(), *born));
        let all = all.into_iter().map(|(host, _, config)| (host, config));
        (
            Self(all.collect()),
            notes.into_iter().map(warning).collect(),
        )
    }

    /// What to answer a client with that asks for `host`.
    pub fn of(&self, host: &str) -> io::Result<Arc<ServerConfig>> {
        static FALLBACK: OnceLock<Outcome> = OnceLock::new();
        match self.0.iter().find(|(own, _)| own.matches(host)) {
            Some((_, config)) => Ok(config.clone()),
            None => (FALLBACK.get_or_init(self_signed).clone()).map_err(io::Error::other),
        }
    }
}

fn warning((about, why): (ObjectReference, String)) -> Note {
    crate::traffic::warning(
        about,
        "BadCertificate",
        format!("showing a self-signed certificate, because of {why}"),
    )
}

fn of_route(sites: &Sites, route: &Route) -> Option<Outcome> {
    if let Some(key) = secret_of(route) {
        return from_secret(sites, &key);
    }
    let tls = route.spec.tls.as_ref()?;
    let own = tls.certificate.as_ref().filter(|pem| !pem.is_empty())?;
    let chain = format!("{own}\n{}", tls.ca_certificate.as_deref().unwrap_or(""));
    let config = config(chain.as_bytes(), tls.key.as_ref().unwrap_or(own).as_bytes());
    Some(config.map_err(|why| format!("spec.tls: {why}")))
}

/// There is no outcome until the API has been heard on the Secret.
fn from_secret(sites: &Sites, key: &Key) -> Option<Outcome> {
    let read = |secret: &Secret| {
        let part = |name| {
            let bytes = secret.data.as_ref().and_then(|data| data.get(name));
            bytes.ok_or_else(|| format!("it has no {name}"))
        };
        config(&part("tls.crt")?.0, &part("tls.key")?.0)
    };
    let config = match sites.secrets.get(&key.to_string()) {
        Some(Some(secret)) => read(secret),
        Some(None) => Err("it does not exist".into()),
        None if sites.secrets.len() < MAX_SECRETS => return None,
        None => Err(format!("ingress can use {MAX_SECRETS} Secrets in all")),
    };
    Some(config.map_err(|why| format!("the Secret {key}: {why}")))
}

fn self_signed() -> Outcome {
    let made = rcgen::generate_simple_self_signed([format!("*.{}", route::DOMAIN)]);
    let made = made.map_err(|error| error.to_string())?;
    let (chain, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    config(chain.as_bytes(), key.as_bytes())
}

fn config(chain: &[u8], key: &[u8]) -> Outcome {
    let chain = Result::<Vec<_>, _>::from_iter(CertificateDer::pem_slice_iter(chain));
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or("it has no certificate in PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "it has no private key in PEM")?;
    let mut config = ServerConfig::builder_with_provider(quorumpi_api::pki::provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("its key and certificate do not go together: {error}"))?;
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    Ok(Arc::new(config))
}
