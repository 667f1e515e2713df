//! Puts a trace together: the objects say how far things have got, and the boards' marks say when.

mod chain;
mod steps;
#[cfg(test)]
mod tests;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use quorumpi_api::{
    config::API_PORT,
    trace::{self, MARKS_PATH, Mark, Trace},
};
use quorumpi_store::Entry;
use tokio::time::{Instant, timeout};

use self::{chain::Chain, steps::Found};
use crate::{
    Server,
    auth::{User, rbac::Action},
    error::{ApiError, Result},
    kinds::{DEPLOYMENTS, PODS, REPLICA_SETS},
    relay,
    subresources::placement,
};

/// How long a board has to give its marks.
const PATIENCE: Duration = Duration::from_secs(2);

/// `target` is `NAMESPACE/PLURAL/NAME`.
pub async fn build(server: &Server, user: &User, target: &str) -> Result<Trace> {
    let [namespace, plural, name] = target.split('/').collect::<Vec<_>>()[..] else {
        return Err(ApiError::no_route());
    };
    let kinds = [&DEPLOYMENTS, &REPLICA_SETS, &PODS];
    let resource = kinds.into_iter().find(|it| it.plural == plural);
    let resource = resource.filter(|_| !namespace.is_empty());
    let resource = resource.ok_or_else(ApiError::no_route)?;
    server.store.read().await?;
    if super::may_see_all(server, user).is_err() {
        for kind in kinds {
            let action = Action {
                verb: "list",
                group: kind.group,
                resource: kind.plural,
                namespace,
                ..Action::default()
            };
            super::may(server, user, &action)?;
        }
    }
    let entry = server.store.local().get(&resource.key(namespace, name));
    let entry = entry.ok_or_else(|| ApiError::not_found(resource, name))?;
    let chain = Chain::find(server, resource, &entry)?;
    let placement = async {
        let pod = &chain.pod.as_ref()?.metadata;
        let (name, uid) = pod.name.as_deref().zip(pod.uid.as_deref())?;
        let latest = placement::latest(server, namespace, name, uid, false);
        timeout(PATIENCE, latest).await.ok()?
    };
    let (marks, placement) = tokio::join!(collect(server, &chain), placement);
    Ok(steps::of(&chain, &marks, placement))
}

/// The Deployment or ReplicaSet that controls an object.
pub fn owner(server: &Server, object: &ObjectMeta) -> Option<Arc<Entry>> {
    let owner = quorumpi_api::pod::controller_of(object)?;
    let kinds = [&DEPLOYMENTS, &REPLICA_SETS];
    let resource = kinds.into_iter().find(|it| it.kind == owner.kind)?;
    let key = resource.key(object.namespace.as_deref()?, &owner.name);
    server.store.local().get(&key)
}

/// Every mark about the chain that this member, the others and the pod's agent have.
async fn collect(server: &Server, chain: &Chain) -> Vec<Found> {
    let (status, uids) = (server.store.status(), chain.uids().join(","));
    let (now, began) = (server.now(), Instant::now());
    let others = status.members.iter();
    let others = others.filter(|it| it.reachable && it.name != status.name);
    let mut boards =
        Vec::from_iter(others.map(|it| (&*it.name, SocketAddr::new(it.address.ip(), API_PORT))));
    let agent = |node| Some((node, relay::agent_address(server, node).ok()?));
    boards.extend(chain.node().and_then(agent));

    let mut found = place(&status.name, trace::marks(&uids), now);
    let path = &format!("{MARKS_PATH}?uids={uids}");
    let answers = boards.into_iter().map(async |(board, address)| {
        let answer = timeout(PATIENCE, relay::read(server, address, path)).await;
        // The ages were read just before they were sent, so each is late by one way of the trip.
        let heard = now.checked_add(began.elapsed()).ok()?;
        Some(place(board, answer.ok()?.ok()?, heard))
    });
    found.extend(join_all(answers).await.into_iter().flatten().flatten());
    found
}

fn place(board: &str, marks: Vec<Mark>, now: Timestamp) -> Vec<Found> {
    let place = |mark: Mark| {
        let age = SignedDuration::from_micros(mark.ago_micros.try_into().ok()?);
        Some(Found {
            board: board.into(),
            time: now.checked_sub(age).ok()?,
            mark,
        })
    };
    marks.into_iter().filter_map(place).collect()
}
