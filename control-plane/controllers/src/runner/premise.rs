//! Confirms a plan's premises by asking the API rather than a cache.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client,
    api::{GetParams, ListParams},
    core::PartialObjectMeta,
};
use quorumpi_api::delivery::ANSWER_DEADLINE;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;

use super::execute::Failure;
use crate::{
    cluster::{KINDS, Scope},
    definition::{DEFINITIONS, Definition},
    kind::{Id, Item, Kind},
    ownership,
    plan::Premise,
    storage::protection,
};

#[derive(Deserialize)]
struct List<T> {
    items: Option<Vec<T>>,
}

/// Succeeds if the premise holds at this moment.
pub async fn confirm(client: &Client, premise: &Premise) -> Result<(), Failure> {
    let holds = match premise {
        Premise::Unchanged(target) => get(client, &target.id)
            .await?
            .is_some_and(|live| live.metadata.resource_version == target.resource_version),
        Premise::Gone(id, uid) => get(client, id)
            .await?
            .is_none_or(|live| uid.is_some() && live.metadata.uid != *uid),
        Premise::Empty(namespace) => !any(client, namespace, |_| true).await?,
        Premise::Extinct(kind) => all::<PartialObjectMeta>(client, *kind, "")
            .await?
            .is_empty(),
        Premise::Unused(claim) => {
            let pods: Vec<Pod> = all(client, Kind::of::<Pod>(), &claim.namespace).await?;
            !pods.iter().any(|pod| protection::holds(pod, &claim.name))
        }
        Premise::NoDependents { owner, blocking } => {
            let uid = owner.uid.as_deref().unwrap_or_default();
            let depends = |item: Item| ownership::depends_on(item, uid, *blocking);
            !any(client, &owner.id.key.namespace, depends).await?
        }
    };
    let stale = || Failure::Stale(format!("{premise:?} does not hold"));
    holds.then_some(()).ok_or_else(stale)
}

async fn get(client: &Client, id: &Id) -> Result<Option<PartialObjectMeta>, Failure> {
    // The name may come from an owner reference, where a user can write anything. No object has a
    // name that is not one segment of a path.
    let name = &id.key.name;
    if ["", ".", ".."].contains(&name.as_str()) || name.contains(['/', '%']) {
        return Ok(None);
    }
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let segment: String = name.bytes().map(escape).collect();
    let requests = id.kind.requests(&id.key.namespace);
    read(client, requests.get(&segment, &GetParams::default())?).await
}

/// Whether any object passes a test, in a namespace, or in the whole cluster if that is empty.
async fn any(
    client: &Client,
    namespace: &str,
    test: impl Fn(Item) -> bool,
) -> Result<bool, Failure> {
    let definitions: Vec<Definition> = all(client, DEFINITIONS, "").await?;
    let custom = Vec::from_iter(definitions.iter().filter_map(Definition::kind));
    for kind in [&KINDS.map(|row| row.kind)[..], &custom].concat() {
        if kind.scope() == Scope::Cluster && !namespace.is_empty() {
            continue;
        }
        let objects: Vec<PartialObjectMeta> = all(client, kind, namespace).await?;
        let mut metas = objects.iter().map(|object| &object.metadata);
        if metas.any(|meta| test(Item { kind, meta })) {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn all<T: DeserializeOwned>(
    client: &Client,
    kind: Kind,
    namespace: &str,
) -> Result<Vec<T>, Failure> {
    list(
        client,
        kind.requests(namespace).list(&ListParams::default())?,
    )
    .await
}

pub async fn list<T: DeserializeOwned>(
    client: &Client,
    request: http::Request<Vec<u8>>,
) -> Result<Vec<T>, Failure> {
    let list = read::<List<T>>(client, request).await?;
    Ok(list.and_then(|list| list.items).unwrap_or_default())
}

async fn read<T: DeserializeOwned>(
    client: &Client,
    request: http::Request<Vec<u8>>,
) -> Result<Option<T>, Failure> {
    match timeout(ANSWER_DEADLINE, client.request(request)).await {
        Ok(Ok(found)) => Ok(Some(found)),
        Ok(Err(kube::Error::Api(status))) if status.is_not_found() => Ok(None),
        Ok(Err(error)) => Err(Failure::Unanswered(error.to_string())),
        Err(late) => Err(Failure::Unanswered(late.to_string())),
    }
}
