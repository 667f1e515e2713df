//! Asks a registry for manifests and blobs, with `oci-client`.
//!
//! A registry says at `/v2/` how it wants to be asked: with no login, with the login itself
//! (*basic*), or with a short-lived *token* that another server gives for the login. A mirror is asked
//! the same, with `?ns=REGISTRY` to say whom it stands in for.
//!
//! A client lasts for one pull, so an idle agent holds no connections or certificates, and one pod's
//! token never serves another.
//!
//! Left out: client certificates, and layers that a manifest places at other URLs.

use std::{error::Error as StdError, fs, io, time::Duration};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http::HeaderValue;
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol},
    errors::OciDistributionError,
    manifest::{
        IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
        OCI_IMAGE_MEDIA_TYPE,
    },
    secrets::RegistryAuth,
};
use quorumpi_api::{
    config::Endpoint,
    image::{DOCKER_HUB, Digest, MAX_DOCUMENT_BYTES, Name},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::failure::{Failure, Purpose, blocking};

/// How long a connection may take to open.
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// How long an answer may take to begin, and the longest silence within a blob.
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
/// How much this process may grow while it waits for a short answer, and how often that is measured.
const MAX_GROWTH_BYTES: u64 = 192 << 20;
const GROWTH_CHECK: Duration = Duration::from_millis(20);
const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];

/// A user's name and password.
#[derive(Clone, Eq, Hash, PartialEq)]
#[allow(missing_docs)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// Why a registry did not give what it was asked for.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    /// It wants a login, or a better one.
    #[error("{0}")]
    Denied(String),
    /// It has no such thing.
    #[error("{0}")]
    Missing(String),
    /// It cannot be reached, or does not work.
    #[error("{0}")]
    Failed(String),
}

/// One repository at one endpoint, asked with one login or none.
pub struct Repository {
    client: Client,
    endpoint: Endpoint,
    name: Name,
    auth: RegistryAuth,
}

impl Repository {
    /// Greets the endpoint, and gets a token for `name`'s repository if it takes one.
    pub async fn open(
        endpoint: &Endpoint,
        name: &Name,
        login: Option<&Login>,
    ) -> Result<Self, Refusal> {
        let own = endpoint.clone();
        let client = blocking(move || client(&own)).await;
        let repository = Self {
            client: client.map_err(|failure| Refusal::Failed(failure.to_string()))?,
            endpoint: endpoint.clone(),
            name: name.clone(),
            auth: login.map_or(RegistryAuth::Anonymous, |it| {
                RegistryAuth::Basic(it.user.clone(), it.password.clone())
            }),
        };
        let reference = repository.reference(name);
        let token = repository
            .client
            .auth(&reference, &repository.auth, RegistryOperation::Pull);
        match briefly(token).await? {
            // The client would panic.
            Some(token) if HeaderValue::try_from(&token).is_err() => {
                Err(Refusal::Failed("its token cannot go in a header".into()))
            }
            _ => Ok(repository),
        }
    }

    /// The digest that a name stands for now. Registries that ration pulls do not count this.
    pub async fn digest(&self, name: &Name) -> Option<Digest> {
        let reference = self.reference(name);
        let digest = briefly(self.client.fetch_manifest_digest(&reference, &self.auth));
        digest.await.ok()?.parse().ok()
    }

    /// An index or manifest. If `name` has a digest, it has been checked.
    pub async fn manifest(&self, name: &Name) -> Result<Vec<u8>, Refusal> {
        let reference = self.reference(name);
        let asked = self
            .client
            .pull_manifest_raw(&reference, &self.auth, &MANIFEST_TYPES);
        let (bytes, _) = briefly(asked).await?;
        if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
            let why = format!(
                "its manifest is larger than {} MiB",
                MAX_DOCUMENT_BYTES >> 20
            );
            return Err(Refusal::Failed(why));
        }
        Ok(bytes.into())
    }

    /// A blob's bytes, which end with an error unless they have this digest.
    pub async fn blob(
        &self,
        digest: &Digest,
    ) -> Result<impl Stream<Item = Result<Bytes, Refusal>> + use<>, Refusal> {
        let reference = self.reference(&self.name);
        let stream = briefly(self.client.pull_blob_stream(&reference, digest.as_str())).await?;
        Ok(stream.map_err(|error: io::Error| Refusal::Failed(root_cause(&error))))
    }

    fn reference(&self, name: &Name) -> Reference {
        let registry = match name.registry() {
            DOCKER_HUB if !self.endpoint.is_mirror => "registry-1.docker.io",
            other => other,
        };
        let (registry, repository) = (registry.into(), name.repository().into());
        let mut reference = match name.digest() {
            Some(digest) => Reference::with_digest(registry, repository, digest.to_string()),
            None => Reference::with_tag(registry, repository, name.version().into()),
        };
        if self.endpoint.is_mirror {
            reference.set_mirror_registry(self.endpoint.host.clone());
        }
        reference
    }
}

fn client(endpoint: &Endpoint) -> Result<Client, Failure> {
    // It is an error only if the provider is installed already.
    drop(std::sync::Arc::unwrap_or_clone(quorumpi_api::pki::provider()).install_default());
    let config = |extra_root_certificates| ClientConfig {
        protocol: if endpoint.plain_http {
            ClientProtocol::Http
        } else {
            ClientProtocol::Https
        },
        extra_root_certificates,
        connect_timeout: Some(CONNECT_DEADLINE),
        read_timeout: Some(ANSWER_DEADLINE),
        user_agent: "quorumpi",
        // What has no TLS is near by. Naming a proxy that nothing uses turns the environment's off.
        http_proxy: endpoint.plain_http.then(|| "http://localhost".into()),
        no_proxy: endpoint.plain_http.then(|| "*,0.0.0.0/0".into()),
        ..ClientConfig::default()
    };
    // This comes first because, given authorities of ours and none of the system's, it would panic.
    let client = Client::try_from(config(Vec::new())).map_err(|error| root_cause(&error));
    let client =
        client.to("load the system's authorities, which the package ca-certificates has")?;
    let Some(file) = &endpoint.ca_file else {
        return Ok(client);
    };
    let action = format!("use the authorities in {}", file.display());
    let pem = fs::read(file).to(&action)?;
    let found = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
    let authorities = Vec::from_iter(found.to(&action)?.iter().map(|der| Certificate {
        encoding: CertificateEncoding::Der,
        data: der.to_vec(),
    }));
    if authorities.is_empty() {
        return Err(Failure::new(action, "it holds no PEM certificate"));
    }
    Client::try_from(config(authorities))
        .map_err(|error| root_cause(&error))
        .to(action)
}

/// Waits for an answer that should be short. `oci-client` reads manifests, tokens and refusals into
/// memory with no limit, so an endless one is known only by what it does to this process.
async fn briefly<T>(
    answer: impl Future<Output = Result<T, OciDistributionError>>,
) -> Result<T, Refusal> {
    let resident_bytes = || {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let field = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:"));
        let kibibytes =
            field.and_then(|field| field.split_whitespace().next()?.parse::<u64>().ok());
        kibibytes.unwrap_or(0) << 10
    };
    let limit = resident_bytes() + MAX_GROWTH_BYTES;
    let swollen = async {
        while resident_bytes() < limit {
            sleep(GROWTH_CHECK).await;
        }
    };
    tokio::select! {
        answer = timeout(ANSWER_DEADLINE, answer) => match answer {
            Ok(answer) => answer.map_err(Refusal::from),
            Err(_) => Err(Refusal::Failed(format!("it did not answer in {ANSWER_DEADLINE:?}"))),
        },
        () = swollen => Err(Refusal::Failed("its answer is far too long".into())),
    }
}

impl From<OciDistributionError> for Refusal {
    fn from(error: OciDistributionError) -> Self {
        use OciDistributionError::*;
        // Of a body, only a registry's own messages are repeated: a pod can name any server.
        let (status, body) = match error {
            UnauthorizedError { .. } | AuthenticationFailure(_) => (401, Value::Null),
            RegistryError { envelope, .. } => {
                (400, serde_json::to_value(envelope).unwrap_or_default())
            }
            ServerError { code, message, .. } => {
                (code, serde_json::from_str(&message).unwrap_or_default())
            }
            RegistryTokenDecodeError(_) => {
                return Self::Failed("its token server gave no token".into());
            }
            other => return Self::Failed(root_cause(&other)),
        };
        let said = body["errors"][0]["message"].as_str().map(printable);
        match (status, body["errors"][0]["code"].as_str().unwrap_or_default()) {
            (401 | 403, _) | (_, "DENIED" | "UNAUTHORIZED") => Self::Denied(said.unwrap_or_else(|| {
                "pull access denied: the repository does not exist, or takes a pull secret with the right login".into()
            })),
            (404, _) | (_, "MANIFEST_UNKNOWN" | "NAME_UNKNOWN" | "BLOB_UNKNOWN" | "NOT_FOUND") => {
                Self::Missing(said.unwrap_or_else(|| "not found".into()))
            }
            _ => Self::Failed(said.unwrap_or_else(|| format!("it answered with HTTP status {status}"))),
        }
    }
}

impl From<Refusal> for super::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Unavailable(refusal.to_string())
    }
}

/// The innermost cause, which is the one that says what happened.
fn root_cause(error: &(dyn StdError + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let cause = printable(&causes.last().unwrap_or(error).to_string());
    let hint = [
        (
            "corrupt message",
            "if it has no TLS, set plain_http for it in board.toml",
        ),
        (
            "UnknownIssuer",
            "if it has an authority of its own, set ca_file for it in board.toml",
        ),
        ("not valid yet", "set this board's clock"),
    ];
    match hint.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, hint)) => format!("{cause} ({hint})"),
        None => cause,
    }
}

fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(400).collect()
}
