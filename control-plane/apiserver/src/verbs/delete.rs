//! Delete, which is often only a request.
//!
//! An object goes when nothing holds it. A *grace period* holds a running pod until its agent has
//! stopped it and deletes it again with none. A *finalizer* holds any object until the controller
//! that owns the finalizer has cleaned up and removed it. Meanwhile the object has a
//! `deletionTimestamp`, and the write that releases the last hold removes it.

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Time};
use quorumpi_store::{Change, Entry, Write};
use serde_json::json;

use super::read::Filter;
use crate::{
    auth,
    call::{Call, Commit},
    custom::definition,
    error::{ApiError, Result},
    kinds::{DEFINITIONS, NAMESPACES, PODS, PRIORITY_CLASSES, namespace, pod, priority::BUILT_IN},
    limits::{MAX_PERIOD_SECONDS, MAX_WRITE_ATTEMPTS},
    object::Object,
    output::{self, Encoder, Response},
    schema::{Message, conform::conform},
    validation::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER, Problems},
};

/// An object after a request to delete it.
pub struct Outcome {
    entry: Entry,
    gone: bool,
}

pub async fn delete(call: &Call) -> Result<Response> {
    let (resource, name) = (call.route.resource, &call.route.name);
    let outcome = delete_key(call, &call.route.key(), &options(call)?).await?;
    let Outcome { entry, gone } = outcome.ok_or_else(|| ApiError::not_found(resource, name))?;
    if gone && !resource.delete_shows_object {
        let uid = Object::from_entry(&entry)?.metadata.uid;
        let details =
            json!({"name": name, "group": resource.group, "kind": resource.plural, "uid": uid});
        return output::ok(&output::success(details));
    }
    Ok(output::json(
        StatusCode::OK,
        Encoder::new(call).entry(&entry)?,
    ))
}

pub async fn delete_collection(call: &Call) -> Result<Response> {
    let (options, listing) = (options(call)?, Filter::new(call)?.list(call)?);
    let mut deleted = Vec::new();
    for entry in &listing.entries {
        deleted.extend(delete_key(call, &entry.key, &options).await?);
    }
    let entries = deleted.iter().map(|outcome| &outcome.entry);
    Ok(output::json(
        StatusCode::OK,
        Encoder::new(call).list(entries, output::list_metadata(listing.revision))?,
    ))
}

/// Options come in the body, or else in the query.
pub fn options(call: &Call) -> Result<DeleteOptions> {
    let mut options = DeleteOptions {
        grace_period_seconds: call.query.parsed("gracePeriodSeconds")?,
        orphan_dependents: call.query.flag("orphanDependents"),
        propagation_policy: call.query.parsed("propagationPolicy")?,
        ..DeleteOptions::default()
    };
    if !call.body.is_empty() {
        let message = Message::of_kind("v1", "DeleteOptions").ok_or_else(ApiError::no_route)?;
        let mut body = call.document()?.value;
        for path in conform(&mut body, message).map_err(ApiError::bad_request)? {
            call.warn(format!("unknown field {path:?}"));
        }
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|name, _| name != "apiVersion" && name != "kind");
        }
        options = serde_json::from_value(body)?;
    }
    check_options(&options)?;
    Ok(options)
}

pub fn check_options(options: &DeleteOptions) -> Result<()> {
    let (mut problems, policy) = (Problems::default(), options.propagation_policy.as_deref());
    for option in options.dry_run.iter().flatten() {
        problems.one_of("dryRun", Some(option), &["All"]);
    }
    problems.one_of(
        "propagationPolicy",
        policy,
        &["Foreground", "Background", "Orphan"],
    );
    if policy.is_some() && options.orphan_dependents.is_some() {
        problems.invalid(
            "propagationPolicy",
            policy,
            "cannot be set together with orphanDependents",
        );
    }
    problems.into_result("meta.k8s.io", "DeleteOptions", "")
}

/// Deletes the object at `key`, or marks it. There is no outcome if there is no such object.
async fn delete_key(call: &Call, key: &str, options: &DeleteOptions) -> Result<Option<Outcome>> {
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let Some(entry) = call.server.store.local().get(key) else {
            return Ok(None);
        };
        let object = Object::from_entry(&entry)?;
        check_preconditions(call, options, &object)?;
        if let Some(outcome) = attempt(call, &entry, object, options).await? {
            return Ok(Some(outcome));
        }
    }
    Err(call.too_contended())
}

/// Deletes or marks `object`, which was read from `entry`. There is no outcome if that has changed.
pub async fn attempt(
    call: &Call,
    entry: &Entry,
    mut object: Object,
    options: &DeleteOptions,
) -> Result<Option<Outcome>> {
    auth::node::check_write(call, None, Some(&object))?;
    if call.route.resource.is(&NAMESPACES) {
        namespace::begin_termination(&mut object)?;
    } else if call.route.resource.is(&DEFINITIONS) {
        definition::begin_termination(&mut object, call.server.now());
    } else if call.route.resource.is(&PRIORITY_CLASSES)
        && BUILT_IN.iter().any(|(name, _)| *name == object.name())
    {
        let why = "this is a system priority class and cannot be deleted";
        return Err(ApiError::forbidden(&PRIORITY_CLASSES, object.name(), why));
    }
    set_propagation_finalizer(call, &mut object, options);
    let grace = match call.route.resource.is(&PODS) {
        true => pod::grace_period(&object.to_typed()?, options.grace_period_seconds),
        false => 0,
    };
    // A pod that is already leaving is hurried only by a request that names a period.
    if object.metadata.deletion_timestamp.is_none() || options.grace_period_seconds.is_some() {
        mark(
            &mut object,
            grace.min(MAX_PERIOD_SECONDS),
            call.server.now(),
        );
    }

    let gone = is_due(&object);
    let mut next = Entry {
        value: object.to_stored()?,
        ..Entry::clone(entry)
    };
    let change = if gone {
        Change::Delete
    } else {
        Change::Put(next.value.clone())
    };
    if options.dry_run.is_none() && (gone || next.value != entry.value) {
        match call
            .commit(Write::new(&entry.key, change, Some(entry.revision)))
            .await?
        {
            Commit::Done(revision) => next.revision = revision,
            Commit::Rehearsed => {}
            Commit::Overtaken => return Ok(None),
        }
    }
    Ok(Some(Outcome { entry: next, gone }))
}

/// Refuses a write that is meant for an earlier object of the same name.
pub fn check_uid(call: &Call, expected: Option<&str>, object: &Object) -> Result<()> {
    match expected {
        Some(uid) if uid != object.uid() => Err(call.conflict(format!(
            "Precondition failed: UID in precondition: {uid}, UID in object meta: {}",
            object.uid()
        ))),
        _ => Ok(()),
    }
}

pub fn check_preconditions(call: &Call, options: &DeleteOptions, object: &Object) -> Result<()> {
    let Some(expected) = &options.preconditions else {
        return Ok(());
    };
    check_uid(call, expected.uid.as_deref(), object)?;
    match (
        &expected.resource_version,
        &object.metadata.resource_version,
    ) {
        (Some(expected), Some(actual)) if expected != actual => Err(call.conflict(format!(
            "Precondition failed: ResourceVersion in precondition: {expected}, \
             ResourceVersion in object meta: {actual}"
        ))),
        _ => Ok(()),
    }
}

/// Sets the deadline `grace` seconds after the first request. It can only ever come closer.
fn mark(object: &mut Object, grace: i64, now: Timestamp) {
    let metadata = &mut object.metadata;
    let (start, shift) = match (
        &metadata.deletion_timestamp,
        metadata.deletion_grace_period_seconds,
    ) {
        (Some(deadline), Some(earlier)) if grace < earlier => (deadline.0, grace - earlier),
        (Some(_), _) => return,
        (None, _) => {
            metadata.generation = metadata.generation.map(|generation| generation + 1);
            (now, grace)
        }
    };
    let deadline = start
        .checked_add(SignedDuration::from_secs(shift))
        .unwrap_or(start);
    metadata.deletion_timestamp = Some(Time(deadline.max(now)));
    metadata.deletion_grace_period_seconds =
        Some(if deadline < now { grace.min(1) } else { grace });
}

/// Leaves the garbage collector a note of what should become of the object's dependents.
fn set_propagation_finalizer(call: &Call, object: &mut Object, options: &DeleteOptions) {
    let undecided = object.metadata.deletion_timestamp.is_none()
        && !object
            .finalizers()
            .iter()
            .any(|name| name == FOREGROUND_FINALIZER);
    let wanted = match (
        options.propagation_policy.as_deref(),
        options.orphan_dependents,
    ) {
        (None, None) if undecided && call.route.resource.orphans_by_default => {
            call.warn("its pods stay; to remove them too, set propagationPolicy=Background".into());
            Some(ORPHAN_FINALIZER)
        }
        (None, None) => return,
        (Some("Orphan"), _) | (_, Some(true)) => Some(ORPHAN_FINALIZER),
        (Some("Foreground"), _) => Some(FOREGROUND_FINALIZER),
        _ => None,
    };
    let mut finalizers = object.finalizers().to_vec();
    let unwanted = |name: &str| {
        [ORPHAN_FINALIZER, FOREGROUND_FINALIZER].contains(&name) && Some(name) != wanted
    };
    finalizers.retain(|name| !unwanted(name));
    if let Some(wanted) = wanted.filter(|wanted| !finalizers.iter().any(|name| name == wanted)) {
        finalizers.push(wanted.into());
    }
    object.metadata.finalizers = Some(finalizers).filter(|finalizers| !finalizers.is_empty());
}

/// Whether an object has been asked to go, and nothing holds it any longer.
pub fn is_due(object: &Object) -> bool {
    // Namespaces keep a second list of finalizers in their spec.
    let is = |field, value: &str| object.rest.get(field).is_some_and(|own| own == value);
    let is_namespace = is("kind", NAMESPACES.kind) && is("apiVersion", NAMESPACES.api_version);
    let held =
        !object.finalizers().is_empty() || (is_namespace && !object.spec("finalizers").is_null());
    object.metadata.deletion_grace_period_seconds == Some(0) && !held
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grace_period_can_be_shortened_but_not_stretched() {
        let mut object = Object::default();
        for (now, grace, deadline, kept) in [
            (100, 30, 130, 30),
            (105, 60, 130, 30),
            (105, 20, 120, 20),
            (110, 5, 110, 1),
            (111, 0, 111, 0),
        ] {
            assert!(!is_due(&object));
            mark(&mut object, grace, Timestamp::from_second(now).unwrap());
            let metadata = &object.metadata;
            assert_eq!(
                metadata.deletion_timestamp.as_ref().unwrap().0.as_second(),
                deadline
            );
            assert_eq!(metadata.deletion_grace_period_seconds, Some(kept));
        }
        assert!(is_due(&object));
    }
}
