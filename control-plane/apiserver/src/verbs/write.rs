//! Create, update, patch and apply.
//!
//! Each reads, decides, and commits on condition that what it read still stands. If another write
//! got in first it starts again, so patches never conflict. An update that names the
//! `resourceVersion` that it was based on fails instead: only its author can redo that change.

use std::sync::Arc;

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use quorumpi_store::{Change, Entry, Write};
use serde_json::{Value, json};

use super::delete;
use crate::{
    CONTROLLER_MANAGER_USER,
    admission::{self, allocation, turn},
    auth,
    call::{Call, Commit},
    custom,
    error::{ApiError, Result},
    kinds::{Admission, DEFINITIONS, NODES, PRIORITY_CLASSES, lease, namespace},
    limits::MAX_WRITE_ATTEMPTS,
    managed::{self, apply::apply},
    object::Object,
    output::{self, Encoder, Response},
    route::{Route, Verb},
    showing::witness,
    subresources::Subresource,
    validation::Problems,
};

/// What generated names end in. With no vowels, they spell no words.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;

pub async fn create(call: &Call) -> Result<Response> {
    let given = call.decode(call.route.form())?;
    if given.metadata.resource_version.is_some() {
        return Err(ApiError::bad_request(
            "resourceVersion should not be set on objects to be created",
        ));
    }
    insert(call, given).await
}

/// Stores a new object, which is given as the route shows it.
async fn insert(call: &Call, given: Object) -> Result<Response> {
    let (resource, given) = (call.route.resource, call.route.store(given, None)?);
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let mut guards = namespace::guard_creation(call, given.name())?;
        guards.extend(custom::guard_creation(call, given.name())?);
        let mut object = prepare_creation(call, given.clone())?;
        let key = resource.key(&call.route.namespace, object.name());
        if call.server.store.local().get(&key).is_some() {
            if given.metadata.name.is_none() {
                continue;
            }
            return Err(ApiError::already_exists(resource, object.name()));
        }
        let stored = object.to_stored()?;
        let write = Write::new(key, Change::Put(stored.clone()), None);
        let json = match turn::commit(call, &object, None, Write { guards, ..write }).await? {
            Commit::Done(revision) => {
                witness::stored(call, &object, None, revision);
                object.metadata.resource_version = Some(revision.to_string());
                let encoder = Encoder::new(call);
                let copy = encoder.copy(&stored, revision);
                copy.map_or_else(|| encoder.object(&object), Ok)?
            }
            Commit::Rehearsed => Encoder::new(call).object(&object)?,
            Commit::Overtaken => continue,
        };
        return Ok(output::json(StatusCode::CREATED, json));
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
    let sent = metadata.managed_fields.take();
    keep_servers_fields(metadata, &owned);
    // An agent registers its node with its status in one write.
    if resource.has_status() && !resource.is(&NODES) {
        object.rest.remove("status");
        object.rest.extend(
            call.route
                .custom
                .is_none()
                .then(|| ("status".into(), json!({}))),
        );
    }
    let record =
        managed::on_creation(call, sent, &object, || Ok(complete(call, &object, None)?.0))?;
    let mut object = admit(call, admission::complete(call, object)?, None)?;
    object.metadata.managed_fields = record;
    Ok(object)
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

/// Gives an object its kind's defaults, and finds what is wrong with it by its kind's own rules.
fn complete(call: &Call, object: &Object, old: Option<&Object>) -> Result<(Object, Admission)> {
    let mut admission = Admission::new(call.route.subresource, call.server.settings.timing);
    admission.is_settled = admission::legacy::applies(call, object);
    admission.is_derived = call.user.name == CONTROLLER_MANAGER_USER;
    admission.now = call.server.now();
    let object = match &call.route.custom {
        Some(custom) => custom.admit(object, old, &mut admission.problems)?,
        None => (call.route.resource.admit)(object, old, &mut admission)?,
    };
    Ok((object, admission))
}

/// Defaults, admits and validates an object that is to take the place of `old`.
fn admit(call: &Call, object: Object, old: Option<&Object>) -> Result<Object> {
    let resource = call.route.resource;
    let (object, admission) = complete(call, &object, old)?;
    let Admission {
        mut problems,
        warnings,
        ..
    } = admission;
    // An earlier release may have let it through, and it must not now be frozen for that.
    if let Some(old) = old.filter(|_| !problems.is_empty()) {
        problems.forgive(&complete(call, old, Some(old))?.1.problems);
    }
    problems.metadata(
        &object.metadata,
        old.map(|old| &old.metadata),
        resource.name_rule,
    );
    if call.route.custom.is_none() && !resource.is(&DEFINITIONS) {
        problems.finalizer_domains(&object.metadata);
    }
    problems.into_result(resource.group, resource.kind, object.name())?;
    let object = allocation::allocate(call, object)?;
    admission::check(call, &object, old)?;
    auth::node::check_write(call, Some(&object), old)?;
    auth::rbac::check_escalation(call, &object, old)?;
    warnings.into_iter().for_each(|warning| call.warn(warning));
    Ok(object)
}

/// Updates or patches an object, or its status. An apply creates it if need be, and for some kinds
/// so does an update.
pub async fn update(call: &Call) -> Result<Response> {
    let (route, form) = (&call.route, call.route.form());
    let config = call
        .is_apply()
        .then(|| call.configuration(form))
        .transpose()?;
    let desired = |old: &Object| {
        let shown = route.show(old)?;
        let desired = match &config {
            Some(config) => apply(call, config, Some(&shown))?,
            None => call.desired(&shown, form)?,
        };
        route.store(desired, Some(old))
    };
    for _ in 0..MAX_WRITE_ATTEMPTS {
        if call.entry().is_err()
            && let Some(given) = in_place_of_none(call, config.as_ref())?
        {
            match insert(call, given).await {
                Err(error) if error.reason == "AlreadyExists" => continue,
                created => return created,
            }
        }
        let entry = match modify(call, desired).await {
            // It was deleted meanwhile.
            Err(_) if call.is_apply() && route.subresource.is_none() && call.entry().is_err() => {
                continue;
            }
            modified => modified?,
        };
        return Ok(output::json(
            StatusCode::OK,
            Encoder::new(call).entry(&entry)?,
        ));
    }
    Err(call.too_contended())
}

/// The object that an update or an apply makes where there is none, if it makes one.
fn in_place_of_none(call: &Call, config: Option<&Value>) -> Result<Option<Object>> {
    let route = &call.route;
    let given = match config {
        _ if route.subresource.is_some() => return Ok(None),
        Some(config) => apply(call, config, None)?,
        None if route.verb == Verb::Update && route.resource.put_creates => {
            call.decode(route.form())?
        }
        None => return Ok(None),
    };
    if let Some(uid) = &given.metadata.uid {
        return Err(call.conflict(format!(
            "it names the UID {uid}, and there is no such object"
        )));
    }
    let creation = Route {
        verb: Verb::Create,
        ..route.clone()
    };
    auth::authorize(&call.server, &call.user, &creation)?;
    Ok(Some(given))
}

/// Replaces the object that the URL names with what `desire` makes of it, and returns the result.
pub async fn modify(call: &Call, desire: impl Fn(&Object) -> Result<Object>) -> Result<Arc<Entry>> {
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
            Commit::Done(revision) => {
                witness::stored(call, &new, Some(&old), revision);
                next.revision = revision;
            }
            Commit::Rehearsed => {}
            Commit::Overtaken => continue,
        }
        return Ok(Arc::new(next));
    }
    Err(call.too_contended())
}

/// Makes `new` ready to take the place of `old`.
pub fn prepare_update(call: &Call, mut new: Object, old: &Object) -> Result<Object> {
    let (route, resource) = (&call.route, call.route.resource);
    check_identity(call, &new.metadata, old)?;
    let sent = new.metadata.managed_fields.take();
    keep_servers_fields(&mut new.metadata, &old.metadata);
    // Users write the spec and controllers the status, so neither can undo the other's work.
    match route.subresource {
        Some(Subresource::Status) if route.custom.is_some() => {
            let given = std::mem::replace(&mut new, old.clone());
            new.copy_part("status", &given);
        }
        Some(Subresource::Status) => {
            new.metadata
                .owner_references
                .clone_from(&old.metadata.owner_references);
            new.copy_part("spec", old);
        }
        Some(Subresource::Binding) => {}
        _ if resource.has_status() => new.copy_part("status", old),
        _ => {}
    }
    let mut new = admit(call, new, Some(old))?;
    if resource.has_generation
        && route.subresource != Some(Subresource::Binding)
        && wishes_differ(route, &*route.show(&new)?, &*route.show(old)?)
    {
        new.metadata.generation = old.metadata.generation.map(|generation| generation + 1);
    }
    new.metadata.managed_fields = managed::on_update(call, sent, &new, old)?;
    Ok(new)
}

/// Compares what the user asks for, as opposed to what is reported. `generation` counts the changes to it.
fn wishes_differ(route: &Route, new: &Object, old: &Object) -> bool {
    let is_wish = |(name, _): &(&String, &Value)| match name.as_str() {
        "status" => !route.resource.has_status(),
        name => name == "spec" || !route.resource.is(&PRIORITY_CLASSES),
    };
    new.rest
        .iter()
        .filter(is_wish)
        .ne(old.rest.iter().filter(is_wish))
}

/// Checks that a write is meant for this object, as it now stands.
fn check_identity(call: &Call, new: &ObjectMeta, old: &Object) -> Result<()> {
    let (resource, mut problems) = (call.route.resource, Problems::default());
    match &new.uid {
        Some(uid)
            if call.route.verb == Verb::Patch
                && call.route.subresource != Some(Subresource::Scale) =>
        {
            problems.immutable("metadata.uid", &uid.as_str(), &old.uid());
        }
        uid => delete::check_uid(call, uid.as_deref(), old)?,
    }
    if old.metadata.deletion_timestamp.is_none() {
        problems.immutable("metadata.deletionTimestamp", &new.deletion_timestamp, &None);
    }
    match &new.resource_version {
        None if resource.put_needs_version
            && call.route.verb == Verb::Update
            && call.route.subresource.is_none() =>
        {
            problems.invalid(
                "metadata.resourceVersion",
                0,
                "must be specified for an update",
            );
        }
        Some(_) if new.resource_version != old.metadata.resource_version => {
            return Err(call.conflict(
                "the object has been modified; please apply your changes to the latest version and try again",
            ));
        }
        _ => {}
    }
    problems.into_result(resource.group, resource.kind, old.name())
}
