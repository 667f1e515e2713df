//! Who owns which field: `metadata.managedFields`.
//!
//! Each writer goes by a name, its *field manager*. An ordinary write takes over the fields that it
//! changes. An [`apply`] owns exactly the fields that it names, and may not change another's.
//!
//! Left out: an object that one of the cluster's own parts made has no record until somebody applies
//! to it. Most objects are of that sort, and the record would nearly double their size.

pub mod apply;
mod fields;
mod parts;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, Time};
use serde_json::{Value, json};

use self::{fields::Fields, parts::Difference};
use crate::{
    call::Call,
    error::Result,
    limits::{MAX_APPLIERS, MAX_MANAGER_BYTES, MAX_UPDATERS, clip},
    object::Object,
    subresources::Subresource,
};

/// An object's record, as it is stored.
pub type Record = Option<Vec<ManagedFieldsEntry>>;

/// The manager that stands for updaters beyond [`MAX_UPDATERS`].
const ANCIENT: &str = "ancient-changes";
/// The fields of `metadata` that can be owned. The rest are the server's.
const OWNABLE: [&str; 5] = [
    "f:annotations",
    "f:finalizers",
    "f:generateName",
    "f:labels",
    "f:ownerReferences",
];

/// One writer, by one route, and what it owns.
#[derive(Clone)]
struct Owner {
    applies: bool,
    name: String,
    subresource: Option<String>,
    api_version: String,
    time: Option<Time>,
    fields: Fields,
}

impl Owner {
    /// The writer of a request, who owns nothing yet.
    fn of(call: &Call) -> Self {
        Self {
            applies: call.is_apply(),
            name: call.manager.clone(),
            subresource: call.route.subresource.map(|part| part.name().into()),
            api_version: call.route.resource.api_version.into(),
            time: Some(Time(call.server.now())),
            fields: Fields::default(),
        }
    }

    fn is(&self, other: &Self) -> bool {
        (self.applies, &self.name, &self.subresource)
            == (other.applies, &other.name, &other.subresource)
            && (self.applies || self.api_version == other.api_version)
    }

    fn read(entry: &ManagedFieldsEntry) -> Option<Self> {
        let fields = entry
            .fields_v1
            .as_ref()
            .map(|json| Fields::from_json(&json.0));
        let is_known = entry.fields_type.as_deref() == Some("FieldsV1");
        let name = entry.manager.clone().unwrap_or_default();
        Some(Self {
            applies: match entry.operation.as_deref() {
                Some(operation @ ("Apply" | "Update")) if is_known => operation == "Apply",
                _ => return None,
            },
            name: Some(name).filter(|name| name.len() <= MAX_MANAGER_BYTES)?,
            subresource: entry.subresource.as_deref().map(|part| clip(part).into()),
            api_version: clip(entry.api_version.as_deref()?).into(),
            time: entry.time.clone(),
            fields: fields.unwrap_or(Some(Fields::default()))?,
        })
    }
}

/// A record, parsed.
#[derive(Default)]
struct Owners(Vec<Owner>);

impl Owners {
    /// Gives nothing for a record that is absent, malformed or too long.
    fn read(record: &Record) -> Option<Self> {
        let owners = record.as_ref()?.iter().map(Owner::read);
        let owners = Self(owners.collect::<Option<_>>()?);
        (owners.appliers() <= MAX_APPLIERS && owners.0.len() <= MAX_APPLIERS + MAX_UPDATERS)
            .then_some(owners)
    }

    fn appliers(&self) -> usize {
        self.0
            .iter()
            .filter(|owner| owner.applies && !owner.fields.is_empty())
            .count()
    }

    fn take(&mut self, writer: &Owner) -> Option<Owner> {
        let place = self.0.iter().position(|owner| owner.is(writer))?;
        Some(self.0.remove(place))
    }

    /// Takes from everyone what has been changed or removed.
    fn dispossess(&mut self, difference: &Difference) {
        for owner in &mut self.0 {
            owner.fields.subtract(&difference.changed);
            owner.fields.subtract(&difference.removed);
        }
    }

    /// Notes an ordinary write from `old` to `new`, both as the route shows them.
    fn update(&mut self, call: &Call, mut writer: Owner, old: &Value, new: &Value) {
        let mut difference = parts::compare(old, new, call.route.form().shape());
        keep_ownable(call, &mut difference.changed);
        self.dispossess(&difference);
        if !difference.changed.is_empty() {
            writer.fields = self.take(&writer).map(|own| own.fields).unwrap_or_default();
            writer.fields.add(&difference.changed);
            self.0.push(writer);
        }
    }

    fn into_record(mut self) -> Record {
        self.0.retain(|owner| !owner.fields.is_empty());
        let second = |owner: &Owner| owner.time.as_ref().map(|time| time.0.as_second());
        self.0
            .sort_by_cached_key(|o| (!o.applies, second(o), o.name.clone(), o.subresource.clone()));
        let first_updater = self.0.partition_point(|owner| owner.applies);
        while self.0.len() > first_updater + MAX_UPDATERS {
            let mut gathered = self.0.remove(first_updater).fields;
            let next = &mut self.0[first_updater];
            gathered.add(&next.fields);
            next.fields = gathered;
            (next.name, next.subresource) = (ANCIENT.into(), None);
        }
        let entry = |owner: Owner| ManagedFieldsEntry {
            api_version: Some(owner.api_version),
            fields_type: Some("FieldsV1".into()),
            fields_v1: Some(FieldsV1(owner.fields.to_json())),
            manager: Some(owner.name),
            operation: Some(if owner.applies { "Apply" } else { "Update" }.into()),
            subresource: owner.subresource,
            time: owner.time,
        };
        Some(Vec::from_iter(self.0.into_iter().map(entry))).filter(|record| !record.is_empty())
    }
}

/// Drops the places that are the server's, or that this route does not write.
fn keep_ownable(call: &Call, fields: &mut Fields) {
    let mut metadata = fields.take("f:metadata");
    metadata.is_member = false;
    metadata.retain(|step| OWNABLE.contains(&step));
    fields.insert("f:metadata".into(), metadata);
    let is_status = call.route.subresource == Some(Subresource::Status);
    fields.retain(|step| match step {
        "f:apiVersion" | "f:kind" => false,
        "f:metadata" => !is_status || call.route.custom.is_none(),
        "f:status" => is_status || !call.route.resource.has_status(),
        _ => !is_status,
    });
}

/// An object as the route shows it, without its record.
fn shown(call: &Call, object: &Object) -> Result<Value> {
    let mut shown = call.route.show(object)?.into_owned();
    shown.metadata.managed_fields = None;
    shown.to_value()
}

/// The record of a new object. `defaulted` gives the `given` object with its kind's defaults.
pub fn on_creation(
    call: &Call,
    sent: Record,
    given: &Object,
    defaulted: impl FnOnce() -> Result<Object>,
) -> Result<Record> {
    if call.is_apply() {
        return Ok(sent);
    } else if call.user.own_part().is_some() {
        return Ok(None);
    }
    let mut owners = Owners::read(&sent).unwrap_or_default();
    let (given, mut own) = (shown(call, given)?, shown(call, &defaulted()?)?);
    for place in call.route.resource.filled_in {
        let (parent, name) = place.rsplit_once('/').unwrap_or_default();
        if let Some(Value::Object(parent)) = own.pointer_mut(parent) {
            parent.remove(name);
            parent.extend(
                given
                    .pointer(place)
                    .map(|value| (name.into(), value.clone())),
            );
        }
    }
    owners.update(call, Owner::of(call), &json!({}), &own);
    Ok(owners.into_record())
}

/// The record of `new`, which takes the place of `old`. A writer may send a record of its own, and
/// clears it by sending one empty entry.
pub fn on_update(call: &Call, sent: Record, new: &Object, old: &Object) -> Result<Record> {
    let kept = &old.metadata.managed_fields;
    let record = match call.route.subresource {
        _ if call.is_apply() => sent,
        Some(Subresource::Binding | Subresource::Claim) => return Ok(kept.clone()),
        None if sent == Some(vec![ManagedFieldsEntry::default()]) => return Ok(None),
        subresource => {
            let sent = sent.filter(|_| subresource.is_none());
            let Some(mut owners) = Owners::read(&sent).or_else(|| Owners::read(kept)) else {
                return Ok(None);
            };
            owners.update(
                call,
                Owner::of(call),
                &shown(call, old)?,
                &shown(call, new)?,
            );
            owners.into_record()
        }
    };
    // If the times were all that had changed, a write that changes nothing would not be free.
    let timeless = |record: &Record| {
        let entries = record.iter().flatten().cloned();
        let mut entries = Vec::from_iter(entries.map(|entry| ManagedFieldsEntry {
            time: None,
            ..entry
        }));
        entries.sort_by_cached_key(|e| {
            (
                e.manager.clone(),
                e.operation.clone(),
                e.subresource.clone(),
            )
        });
        entries
    };
    let is_same = timeless(&record) == timeless(kept) && shown(call, new)? == shown(call, old)?;
    Ok(if is_same { kept.clone() } else { record })
}
