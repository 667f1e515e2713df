//! A pull: each mirror and then the registry, each with every login that fits, until one works.

use std::sync::Arc;

use quorumpi_api::{config::Endpoint, image::Name};

use super::{
    Error, Image,
    credentials::Keyring,
    errands::Errands,
    index::Origin,
    install::{Source, install},
    registry::{Login, Repository},
};
use crate::Agent;

/// The pulls that are under way. Pods share one only if they have the same logins.
pub type Pulls = Errands<(Name, Keyring), Image>;

/// The image that `name` stands for now. If the node has that already, nothing is fetched or written.
pub async fn pull(agent: &Arc<Agent>, name: Name, keyring: Keyring) -> Result<Image, Error> {
    let (key, own) = ((name.clone(), keyring.clone()), agent.clone());
    let work = async move { try_each(&own, &name, &keyring).await };
    agent.sources.pulls.join(key, work).await
}

async fn try_each(agent: &Arc<Agent>, name: &Name, keyring: &Keyring) -> Result<Image, Error> {
    let mut complaints = Vec::new();
    for endpoint in agent.sources.config.endpoints(name.registry()) {
        let mut logins = keyring.logins(&endpoint.host, name.repository());
        if endpoint.is_mirror && endpoint.gets_credentials {
            logins.extend(keyring.logins(name.registry(), name.repository()));
        }
        for turn in 0..logins.len().max(1) {
            match try_one(agent, name, &endpoint, logins.get(turn)).await {
                Err(Error::Unavailable(why)) => complaints.push(format!("{endpoint}: {why}")),
                outcome => return outcome,
            }
        }
    }
    complaints.dedup();
    Err(Error::Unavailable(format!(
        "cannot pull {name}: {}",
        complaints.join("; then ")
    )))
}

async fn try_one(
    agent: &Arc<Agent>,
    name: &Name,
    endpoint: &Endpoint,
    login: Option<&Login>,
) -> Result<Image, Error> {
    let repository = Repository::open(endpoint, name, login).await?;
    if let Some(present) = agent.images.find(name, Origin::Pulled).await?
        && let Some(digest) = repository.digest(name).await
        && present.id == name.at(&digest).to_string()
    {
        return Ok(present);
    }
    let image = install(agent, name, name, Source::Registry(&repository)).await?;
    tracing::info!("pulled {name} from {endpoint}");
    Ok(image)
}
