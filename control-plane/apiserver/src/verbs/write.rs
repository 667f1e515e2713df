//! Create, update and patch.
//!
//! Each reads, decides, and commits on condition that what it read still stands. If another write
//! got in first it starts again, so patches never conflict. An update that names the
//! `resourceVersion` that it was based on fails instead: only its author can redo that change.

use std::sync::Arc;

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use quorumpi_store::{Change, Entry, Write};
use serde_json::json;

use super::delete;
use crate::{
    admission::{self, allocation, turn},
    auth,
    call::{Call, Commit},
    error::{ApiError, Result},
    kinds::{Admission, NODES, lease, namespace},
    limits::MAX_WRITE_ATTEMPTS,
    object::Object,
    output::{self, Encoder, Response},
    subresources::Subresource,
};

/// What generated names end in. With no vowels, they spell no words.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;

pub async fn create(call: &Call) -> Result<Response> {
    let resource = call.route.resource;
    let given = resource.store(call.decode(resource.message())?, None)?;
    if given.metadata.resource_version.is_some() {
        return Err(ApiError::bad_request(
            "resourceVersion should not be set on objects to be created",
        ));
    }
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let guards = namespace::guard_creation(call, given.name())?;
        let mut object = prepare_creation(call, given.clone())?;
        let key = resource.key(&call.route.namespace, object.name());
        if call.server.store.local().get(&key).is_some() {
            if given.metadata.name.is_none() {
                continue;
            }
            return Err(ApiError::already_exists(resource, object.name()));
        }
        let write = Write::new(key, Change::Put(object.to_stored()?), None);
        match turn::commit(call, &object, None, Write { guards, ..write }).await? {
            Commit::Done(revision) => object.metadata.resource_version = Some(revision.to_string()),
            Commit::Rehearsed => {}
            Commit::Overtaken => continue,
        }
        return Ok(output::json(
            StatusCode::CREATED,
            Encoder::new(call).object(&object)?,
        ));
    }
    Err(call.too_contended())
}

/// Some letters to end a generated name with.
pub fn random_suffix() -> String {
    let letter = || char::from(SUFFIX_ALPHABET[fastrand::usize(..SUFFIX_ALPHABET.len())]);
    std::iter::repeat_with(letter).take(SUFFIX_LENGTH).collect()
}

/// Makes a new object ready for the store.
pub fn prepare_creation(call: &Call, mut object: Object) -> Result<Object> {
    let resource = call.route.resource;
    let metadata = &mut object.metadata;
    if let (None, Some(stem)) = (&metadata.name, &metadata.generate_name) {
        metadata.name = Some(
            stem.chars()
                .take(63 - SUFFIX_LENGTH)
                .chain(random_suffix().chars())
                .collect(),
        );
    }
    let owned = ObjectMeta {
        uid: Some(uuid::Uuid::new_v4().to_string()),
        creation_timestamp: Some(Time(call.server.now())),
        generation: resource.has_generation.then_some(1),
        ..ObjectMeta::default()
    };
    keep_servers_fields(metadata, &owned);
    // An agent registers its node with its status in one write.
    if resource.has_status() && !resource.is(&NODES) {
        object.rest.insert("status".into(), json!({}));
    }
    admit(call, admission::complete(call, object)?, None)
}

/// Overwrites the metadata that is the server's to set.
fn keep_servers_fields(metadata: &mut ObjectMeta, owned: &ObjectMeta) {
    metadata.uid.clone_from(&owned.uid);
    metadata
        .resource_version
        .clone_from(&owned.resource_version);
    metadata
        .creation_timestamp
        .clone_from(&owned.creation_timestamp);
    metadata
        .deletion_timestamp
        .clone_from(&owned.deletion_timestamp);
    metadata.deletion_grace_period_seconds = owned.deletion_grace_period_seconds;
    metadata.generation = owned.generation;
    (metadata.managed_fields, metadata.self_link) = (None, None);
}

/// Defaults, admits and validates an object that is to take the place of `old`.
fn admit(call: &Call, object: Object, old: Option<&Object>) -> Result<Object> {
    let resource = call.route.resource;
    let mut admission = Admission::new(call.route.subresource, call.server.settings.timing);
    admission.is_settled = admission::legacy::applies(call, &object);
    let object = (resource.admit)(&object, old, &mut admission)?;
    let Admission {
        mut problems,
        warnings,
        ..
    } = admission;
    problems.metadata(
        &object.metadata,
        old.map(|old| &old.metadata),
        resource.name_rule,
    );
    problems.into_result(resource.group, resource.kind, object.name())?;
    let object = allocation::allocate(call, object)?;
    admission::check(call, &object, old)?;
    auth::node::check_write(call, Some(&object), old)?;
    auth::rbac::check_escalation(call, &object, old)?;
    warnings.into_iter().for_each(|warning| call.warn(warning));
    Ok(object)
}

/// Updates or patches an object, or its status.
pub async fn update(call: &Call) -> Result<Response> {
    let resource = call.route.resource;
    let desired = |old: &Object| call.desired(&*resource.show(old)?, resource.message());
    let entry = modify(call, |old| resource.store(desired(old)?, Some(old))).await?;
    Ok(output::json(
        StatusCode::OK,
        Encoder::new(call).entry(&entry)?,
    ))
}

/// Replaces the object that the URL names with what `desire` makes of it, and returns the result.
pub async fn modify(call: &Call, desire: impl Fn(&Object) -> Result<Object>) -> Result<Arc<Entry>> {
    call.check_patch_type()?;
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let entry = call.entry()?;
        let old = Object::from_entry(&entry)?;
        let new = prepare_update(call, desire(&old)?, &old)?;
        let mut next = Entry {
            value: new.to_stored()?,
            ..Entry::clone(&entry)
        };
        let change = if delete::is_due(&new) {
            Change::Delete
        } else if next.value == entry.value {
            return Ok(entry);
        } else if lease::changes_holder(&entry, &new) {
            next.lease = None;
            Change::Release(next.value.clone())
        } else {
            Change::Put(next.value.clone())
        };
        let write = Write::new(&entry.key, change, Some(entry.revision));
        match turn::commit(call, &new, Some(&old), write).await? {
            Commit::Done(revision) => next.revision = revision,
            Commit::Rehearsed => {}
            Commit::Overtaken => continue,
        }
        return Ok(Arc::new(next));
    }
    Err(call.too_contended())
}

/// Makes `new` ready to take the place of `old`.
pub fn prepare_update(call: &Call, mut new: Object, old: &Object) -> Result<Object> {
    let (resource, metadata) = (call.route.resource, &mut new.metadata);
    delete::check_uid(call, metadata.uid.as_deref(), old)?;
    if metadata.resource_version.is_some()
        && metadata.resource_version != old.metadata.resource_version
    {
        return Err(call.conflict(
            "the object has been modified; please apply your changes to the latest version and try again",
        ));
    }
    keep_servers_fields(metadata, &old.metadata);
    // Users write the spec and controllers the status, so neither can undo the other's work.
    match call.route.subresource {
        Some(Subresource::Status) => {
            metadata
                .owner_references
                .clone_from(&old.metadata.owner_references);
            new.copy_part("spec", old);
        }
        Some(Subresource::Binding) => {}
        _ => new.copy_part("status", old),
    }
    let mut new = admit(call, new, Some(old))?;
    if resource.has_generation
        && call.route.subresource != Some(Subresource::Binding)
        && new.rest.get("spec") != old.rest.get("spec")
    {
        new.metadata.generation = old.metadata.generation.map(|generation| generation + 1);
    }
    Ok(new)
}
