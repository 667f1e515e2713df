//! Admission: the rules for an object that depend on other objects.
//!
//! A kind's own defaults and validation see that object alone. These rules also read the store: a
//! pod's PriorityClass and service account; its namespace's security level, LimitRanges and
//! ResourceQuotas; the default classes; and the addresses that other Services have.

pub mod allocation;
mod class;
pub mod legacy;
mod limit_range;
pub mod pod_security;
mod priority;
mod quota;
pub mod service_account;
pub mod turn;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;

use crate::{
    call::Call,
    custom::rules,
    error::{ApiError, Result},
    kinds::{
        DEFINITIONS, INGRESSES, LIMIT_RANGES, NAMESPACES, PODS, PRIORITY_CLASSES, Resource,
        SERVICE_ACCOUNTS, VOLUME_CLAIMS, pod,
    },
    object::{Object, peek, typed},
};

/// Fills in what a new object gets from its class, account and namespace, before its own defaults.
pub fn complete(call: &Call, object: Object) -> Result<Object> {
    let resource = call.route.resource;
    if resource.is(&VOLUME_CLAIMS) {
        return class::complete_claim(call, object.to_typed()?);
    } else if resource.is(&INGRESSES) {
        return class::complete_ingress(call, object.to_typed()?);
    } else if !resource.is(&PODS) {
        return Ok(object);
    }
    let mut pod: Pod = object.to_typed()?;
    let spec = pod.spec.get_or_insert_default();
    match priority::resolve(spec, &stored(call, &PRIORITY_CLASSES)?) {
        Err(why) if !legacy::applies(call, &object) => {
            return Err(refusal_of_all(call, &object, why));
        }
        _ => {}
    }
    let key = SERVICE_ACCOUNTS.key(&call.route.namespace, service_account::name(spec));
    let account = call.server.store.local().get(&key);
    let account = account.map(|entry| typed(&entry)).transpose()?;
    service_account::complete(spec, account.unwrap_or_default())?;
    limit_range::complete(&mut pod, &stored(call, &LIMIT_RANGES)?);
    Object::from_typed(&pod)
}

/// Checks a valid object against the others.
pub fn check(call: &Call, object: &Object, old: Option<&Object>) -> Result<()> {
    let resource = call.route.resource;
    if resource.is(&PRIORITY_CLASSES) {
        let verdict = priority::check_default(&object.to_typed()?, &stored(call, resource)?);
        verdict.map_err(|why| refusal(call, object, why))?;
    } else if resource.is(&DEFINITIONS) {
        rules::check_against_others(call, object, old.is_none())?;
    } else if resource.is(&PODS) && old.is_none() {
        pod::check_account(call, object).map_err(|why| refusal_of_all(call, object, why))?;
        let (level, ranges) = (security_level(call)?, stored(call, &LIMIT_RANGES)?);
        if level.is_none() && ranges.is_empty() {
            return Ok(());
        }
        let pod: Pod = object.to_typed()?;
        let verdict = match pod.spec.as_ref().zip(level) {
            Some((spec, level)) => pod_security::check(spec, &level),
            None => Ok(()),
        };
        let verdict = verdict.and(limit_range::check(&pod, &ranges));
        verdict.map_err(|why| refusal(call, object, why))?;
    } else if let Some(old) = old.filter(|_| resource.is(&PODS)) {
        quota::check_change(call, object, old)?;
    } else if resource.is(&VOLUME_CLAIMS) && old.is_none() {
        let verdict = limit_range::check_claim(&object.to_typed()?, &stored(call, &LIMIT_RANGES)?);
        verdict.map_err(|why| refusal(call, object, why))?;
    }
    Ok(())
}

fn security_level(call: &Call) -> Result<Option<String>> {
    let Some(entry) = call
        .server
        .store
        .local()
        .get(&NAMESPACES.key("", &call.route.namespace))
    else {
        return Ok(None);
    };
    let labels: Option<BTreeMap<String, String>> = peek(&entry.value, "metadata.labels")?;
    Ok(labels.and_then(|mut labels| labels.remove(pod_security::LABEL)))
}

/// A resource's objects, in the request's namespace if it has namespaces.
pub fn stored<K: DeserializeOwned>(call: &Call, resource: &Resource) -> Result<Vec<K>> {
    let prefix = resource.prefix(&call.route.namespace);
    let entries = call.server.store.local().list(&prefix).entries;
    entries.iter().map(|entry| typed(entry)).collect()
}

fn refusal(call: &Call, object: &Object, why: String) -> ApiError {
    ApiError::forbidden(call.route.resource, object.name(), why)
}

/// Under the stem of its name, a controller's every try gives the same Event.
fn refusal_of_all(call: &Call, object: &Object, why: String) -> ApiError {
    let name = object.metadata.generate_name.as_deref();
    ApiError::forbidden(call.route.resource, name.unwrap_or(object.name()), why)
}
