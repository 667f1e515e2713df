//! Refuses a new object that would take its namespace over a ResourceQuota.
//!
//! Usage is added up from the objects themselves, not read from the quota's status, so it is never
//! out of date. But two API servers could each find room for one last pod. So only the server that
//! last wrote the *turn* key admits objects to namespaces with quotas, one at a time, and each such
//! write is guarded by that key's revision. Another server takes the turn by writing the key again.
//! That spoils whatever the first still has on its way, so what the second then counts is complete.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use kube::ResourceExt;
use quorumpi_api::{
    quantity::Amount,
    quota,
    resources::{self, Amounts},
};
use quorumpi_store::{Change, Revision, Write};

use super::{refusal, stored};
use crate::{
    call::{Call, Commit},
    error::Result,
    kinds::{EVENTS, PODS, RESOURCE_QUOTAS},
    object::Object,
};

const TURN_KEY: &str = "/quorumpi/quota-turn";

/// The revision at which this server took the turn, if all its writes since have had an answer.
pub type Turn = tokio::sync::Mutex<Option<Revision>>;

/// Commits the write that creates `object`, if every quota has room for it.
pub async fn commit(call: &Call, object: &Object, mut write: Write) -> Result<Commit> {
    if !check(call, object)? || call.dry_run {
        return call.commit(write).await;
    }
    let (store, mut turn) = (&call.server.store, call.server.quota_turn.lock().await);
    let current = store.local().get(TURN_KEY).map(|entry| entry.revision);
    let revision = match turn.take().filter(|own| Some(*own) == current) {
        Some(own) => own,
        None => {
            let take = Write::new(TURN_KEY, Change::Put("{}".into()), current);
            let Commit::Done(revision) = call.commit(take).await? else {
                return Ok(Commit::Overtaken);
            };
            revision
        }
    };
    store.read().await?;
    if let Err(refusal) = check(call, object) {
        *turn = Some(revision);
        return Err(refusal);
    }
    write.guards.push((TURN_KEY.into(), Some(revision)));
    let outcome = call.commit(write).await?;
    *turn = Some(revision);
    Ok(outcome)
}

/// Giving a pod a deadline moves it into the scope of other quotas, which must have room for it.
pub fn check_change(call: &Call, new: &Object, old: &Object) -> Result<()> {
    if new.spec("activeDeadlineSeconds") == old.spec("activeDeadlineSeconds") {
        return Ok(());
    }
    let (before, mut quotas) = (old.to_typed()?, stored(call, &RESOURCE_QUOTAS)?);
    quotas.retain(|quota| !quota::covers(quota, &before));
    check_against(call, new, &quotas).map(drop)
}

/// Fails if a quota has no room. Otherwise says whether any has a stake in the object.
fn check(call: &Call, object: &Object) -> Result<bool> {
    let resource = call.route.resource;
    if !resource.namespaced || resource.is(&EVENTS) {
        return Ok(false);
    }
    check_against(call, object, &stored(call, &RESOURCE_QUOTAS)?)
}

fn check_against(call: &Call, object: &Object, quotas: &[ResourceQuota]) -> Result<bool> {
    let resource = call.route.resource;
    if quotas.is_empty() {
        return Ok(false);
    }
    let pods: Option<(Pod, Vec<Pod>)> = match resource.is(&PODS) {
        true => Some((object.to_typed()?, stored(call, &PODS)?)),
        false => None,
    };
    let (now, mut counts) = (call.server.now(), false);
    for quota in quotas {
        let (mut wanted, used) = match &pods {
            Some((new, others)) => {
                check_stated(quota, new).map_err(|why| refusal(call, object, why))?;
                let mut used = Amounts::new();
                for pod in others {
                    resources::add(&mut used, &quota::of_pod(quota, pod, now));
                }
                (quota::of_pod(quota, new, now), used)
            }
            None => {
                let others = call
                    .server
                    .store
                    .local()
                    .list(&resource.prefix(&call.route.namespace));
                let of = |count| quota::of_objects(quota, resource.group, resource.plural, count);
                (of(1), of(others.entries.len()))
            }
        };
        let hard = quota::hard(quota);
        wanted.retain(|name, amount| hard.contains_key(name) && *amount > Amount::default());
        counts |= !wanted.is_empty();
        check_room(quota, &wanted, &used).map_err(|why| refusal(call, object, why))?;
    }
    Ok(counts)
}

/// A container that does not say what it needs would slip under a quota on CPU or memory.
fn check_stated(quota: &ResourceQuota, pod: &Pod) -> Result<(), String> {
    let spec = pod.spec.iter().filter(|_| quota::covers(quota, pod));
    let containers = spec.flat_map(|s| {
        s.containers
            .iter()
            .chain(s.init_containers.iter().flatten())
    });
    let mut missing = Vec::new();
    for name in quota::hard(quota).keys() {
        let (side, resource) = name.split_once('.').unwrap_or(("requests", name));
        let stated = if side == "limits" {
            resources::limits
        } else {
            resources::requests
        };
        let silent = containers
            .clone()
            .filter(|c| !stated(c).contains_key(resource));
        let silent = BTreeSet::from_iter(silent.map(|c| c.name.as_str()));
        if ["cpu", "memory"].contains(&resource) && !silent.is_empty() {
            missing.push(format!("{name} for: {}", Vec::from_iter(silent).join(",")));
        }
    }
    match missing.is_empty() {
        true => Ok(()),
        false => Err(format!(
            "failed quota: {}: must specify {}",
            quota.name_any(),
            missing.join("; ")
        )),
    }
}

fn check_room(quota: &ResourceQuota, wanted: &Amounts, used: &Amounts) -> Result<(), String> {
    let hard = quota::hard(quota);
    let amount = |amounts: &Amounts, name: &String| amounts.get(name).copied().unwrap_or_default();
    let is_over = |name: &&String| amount(used, name) + amount(wanted, name) > amount(&hard, name);
    let over = Vec::from_iter(wanted.keys().filter(is_over));
    let list = |amounts: &Amounts| {
        let parts = over
            .iter()
            .map(|name| format!("{name}={}", amount(amounts, name)));
        Vec::from_iter(parts).join(",")
    };
    if over.is_empty() {
        return Ok(());
    }
    Err(format!(
        "exceeded quota: {}, requested: {}, used: {}, limited: {}",
        quota.name_any(),
        list(wanted),
        list(used),
        list(&hard)
    ))
}
