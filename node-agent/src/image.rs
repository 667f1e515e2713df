//! Images: where a container's comes from, and how it is kept.
//!
//! A name is looked for in this order:
//!
//! | an image that is | comes from | and its pull policy |
//! |---|---|---|
//! | [`imported`] | another node, through an API server | does not matter |
//! | [`builtin`] | this board's busybox | does not matter |
//! | anything else | a [`registry`] or its mirror, by a [`pull`] | is obeyed |
//!
//! Whatever the source, [`install`] follows the [`manifest`], checks each [`blob`] and has each layer
//! [`unpack`]ed into the [`store`]. When the disk fills, unused images are [`collect`]ed.
//!
//! Left out: signatures, encrypted and lazily fetched layers, and resuming half a layer.

mod assemble;
mod blob;
mod builtin;
mod collect;
mod credentials;
mod errands;
mod imported;
mod index;
mod install;
mod manifest;
mod pull;
pub mod registry;
mod store;
#[cfg(test)]
mod tests;
mod unpack;
mod user;

use std::{convert::Infallible, path::PathBuf, sync::Arc};

use k8s_openapi::api::core::v1::{Container, Pod, Secret};
use oci_spec::image::Config;
use quorumpi_api::{
    config::ImagesConfig,
    events::Note,
    image::{InvalidName, Name},
};
use tokio::time::Instant;

use crate::{Agent, failure::Failure};
use builtin::Recipe;
pub use imported::routes;
use index::{Hold, Origin};
pub use store::Images;

/// Why an image cannot be had.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("Failed to apply default image tag {0:?}: couldn't parse image name {0:?}: {1}")]
    InvalidName(String, InvalidName),
    #[error("no built-in image is called {0:?}; use {names}", names = builtin::NAMES)]
    Unknown(String),
    #[error("Container image {0:?} is not present with pull policy of Never")]
    NeverPull(String),
    /// Another source, or a later try, may do better.
    #[error("{0}")]
    Unavailable(String),
    /// The image itself is at fault.
    #[error("{0}")]
    Unusable(String),
    #[error(transparent)]
    Store(#[from] Failure),
}

impl Error {
    /// The reason that the waiting container shows.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidName(..) => "InvalidImageName",
            Self::NeverPull(_) => "ErrImageNeverPull",
            _ => "ErrImagePull",
        }
    }
}

/// An image that is ready to run. It is not collected while this exists.
#[derive(Clone, Debug)]
pub struct Image {
    /// Its full name, such as `docker.io/library/busybox:latest`.
    pub name: String,
    /// Its name by digest. A built-in image has the digest alone, since no registry knows it.
    pub id: String,
    /// What it runs, and how. A user or group that the image's own files name is given as a number.
    pub config: Config,
    /// Its unpacked layers, the base first.
    pub layers: Vec<PathBuf>,
    /// Its size as it travels.
    bytes: u64,
    _hold: Hold,
}

/// What the agent needs to get images from elsewhere.
pub struct Sources {
    config: ImagesConfig,
    pulls: pull::Pulls,
    imports: imported::Imports,
}

impl Sources {
    pub fn new(config: ImagesConfig) -> Self {
        Self {
            config,
            pulls: Default::default(),
            imports: Default::default(),
        }
    }
}

/// Keeps the imported images on this node, and room on its disk.
pub async fn maintain(agent: &Arc<Agent>) -> Result<Infallible, crate::Error> {
    Ok(tokio::select! {
        never = imported::keep(agent) => never,
        never = collect::run(agent) => never,
    })
}

/// The image of one of a pod's containers, as its pull policy says.
pub async fn obtain(
    agent: &Arc<Agent>,
    pod: &Pod,
    container: &Container,
    pull_secrets: &[Secret],
) -> Result<Image, Error> {
    let tell = |note: Note| agent.events.record(note.in_container(&container.name));
    let warn = |reason, error: Error| {
        tell(Note::warning(pod, reason, error.to_string()));
        error
    };
    let text = container.image.as_deref().unwrap_or_default();
    let name: Name = text
        .parse()
        .map_err(|why| warn("InspectFailed", Error::InvalidName(text.into(), why)))?;
    let policy = container.image_pull_policy.as_deref();

    let present = if let Some(image) = imported::obtain(agent, &name).await? {
        Some(image)
    } else if Recipe::claims(&name) {
        Some(agent.images.get(text).await?)
    } else if policy == Some("Always") {
        None
    } else {
        agent.images.find(&name, Origin::Pulled).await?
    };
    if let Some(image) = present {
        let message = format!("Container image {text:?} already present on machine");
        tell(Note::normal(pod, "Pulled", message));
        return Ok(image);
    } else if policy == Some("Never") {
        return Err(warn("ErrImageNeverPull", Error::NeverPull(text.into())));
    }

    let (keyring, complaint) = credentials::Keyring::of(pod, pull_secrets);
    if let Some(complaint) = complaint {
        let note = Note::warning(pod, "FailedToRetrieveImagePullSecret", complaint);
        agent.events.record(note);
    }
    tell(Note::normal(
        pod,
        "Pulling",
        format!("Pulling image {text:?}"),
    ));
    let began = Instant::now();
    let image = pull::pull(agent, name, keyring).await?;
    let (took, bytes) = (began.elapsed().as_secs_f64(), image.bytes);
    let message = format!(
        "Successfully pulled image {text:?} in {took:.3}s ({took:.3}s including waiting). \
         Image size: {bytes} bytes."
    );
    tell(Note::normal(pod, "Pulled", message));
    Ok(image)
}
