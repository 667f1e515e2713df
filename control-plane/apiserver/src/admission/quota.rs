//! Refuses an object that would take its namespace over a ResourceQuota.
//!
//! Usage is added up from the objects themselves, not read from the quota's status, so it is never
//! out of date. That two API servers do not each find room for one last pod is the work of
//! [`turn`](super::turn).

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use kube::ResourceExt;
use quorumpi_api::{
    quantity::Amount,
    quota,
    resources::{self, Amounts},
};

use super::{refusal, stored};
use crate::{
    call::Call,
    error::Result,
    kinds::{EVENTS, PODS, RESOURCE_QUOTAS, SERVICES, VOLUME_CLAIMS},
    object::Object,
};

/// Giving a pod a deadline moves it into the scope of other quotas, which must have room for it.
pub fn check_change(call: &Call, new: &Object, old: &Object) -> Result<()> {
    if new.spec("activeDeadlineSeconds") == old.spec("activeDeadlineSeconds") {
        return Ok(());
    }
    let (before, mut quotas) = (old.to_typed()?, stored(call, &RESOURCE_QUOTAS)?);
    quotas.retain(|quota| !quota::covers(quota, &before));
    check_against(call, new, None, &quotas).map(drop)
}

/// Fails if a quota has no room. Otherwise says whether any has a stake in the object.
pub fn check(call: &Call, object: &Object, old: Option<&Object>) -> Result<bool> {
    let resource = call.route.resource;
    // Of the changes that are allowed, only one to a Service can take more.
    if !resource.namespaced || resource.is(&EVENTS) || (old.is_some() && !resource.is(&SERVICES)) {
        return Ok(false);
    }
    check_against(call, object, old, &stored(call, &RESOURCE_QUOTAS)?)
}

fn check_against(
    call: &Call,
    object: &Object,
    old: Option<&Object>,
    quotas: &[ResourceQuota],
) -> Result<bool> {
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
            None => usage(call, quota, object, old)?,
        };
        let hard = quota::hard(quota);
        wanted.retain(|name, amount| hard.contains_key(name) && *amount > Amount::default());
        counts |= !wanted.is_empty();
        check_room(quota, &wanted, &used).map_err(|why| refusal(call, object, why))?;
    }
    Ok(counts)
}

/// What an object other than a pod wants more of than `old` did, and what the others use.
fn usage(
    call: &Call,
    quota: &ResourceQuota,
    object: &Object,
    old: Option<&Object>,
) -> Result<(Amounts, Amounts)> {
    let (resource, namespace) = (call.route.resource, &call.route.namespace);
    let count = |count| quota::of_objects(quota, resource.group, resource.plural, count);
    let besides = |object: &Object| -> Result<Amounts> {
        Ok(match resource.is(&SERVICES) {
            true => quota::of_service(quota, &object.to_typed()?),
            false => quota::of_claim(quota, &object.to_typed()?),
        })
    };
    let store = call.server.store.local();
    let mut others = store.list(&resource.prefix(namespace)).entries;
    let own = resource.key(namespace, object.name());
    others.retain(|entry| entry.key != own);
    let (mut wanted, mut used) = (count(usize::from(old.is_none())), count(others.len()));
    if resource.is(&SERVICES) || resource.is(&VOLUME_CLAIMS) {
        let before = old.map(besides).transpose()?.unwrap_or_default();
        let grows = |(name, amount): &(_, _)| before.get(name).is_none_or(|had| amount > had);
        wanted.extend(besides(object)?.into_iter().filter(grows));
        for entry in &others {
            resources::add(&mut used, &besides(&Object::from_entry(entry)?)?);
        }
    }
    Ok((wanted, used))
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
