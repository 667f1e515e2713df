//! An object of any kind, and its form in the store.
//!
//! The store holds JSON that names its own `apiVersion`. It has no `resourceVersion`: that is the
//! entry's revision, known only once the write is done, and is added on the way out.

use std::collections::BTreeMap;

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use quorumpi_store::{Entry, Revision};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, value::MapDeserializer},
};
use serde_json::{Map, Value, value::RawValue};

use crate::error::Result;

/// Typed metadata, which all kinds share, and the rest as it came.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub metadata: ObjectMeta,
    pub rest: Map<String, Value>,
}

impl Object {
    pub fn from_value(value: Value) -> Result<Self> {
        let mut rest = match value {
            Value::Object(fields) => fields,
            other => serde_json::from_value(other)?,
        };
        let metadata = rest.remove("metadata").map(serde_json::from_value);
        let metadata = metadata.transpose()?.unwrap_or_default();
        Ok(Self { metadata, rest })
    }

    pub fn from_typed(typed: &impl Serialize) -> Result<Self> {
        Self::from_value(serde_json::to_value(typed)?)
    }

    /// The object in an entry, with its `resourceVersion`.
    pub fn from_entry(entry: &Entry) -> Result<Self> {
        let mut object = Self::from_value(serde_json::from_slice(&entry.value)?)?;
        object.metadata.resource_version = Some(entry.revision.to_string());
        Ok(object)
    }

    pub fn to_value(&self) -> Result<Value> {
        let mut all = self.rest.clone();
        all.insert("metadata".into(), serde_json::to_value(&self.metadata)?);
        Ok(all.into())
    }

    pub fn to_typed<K: DeserializeOwned>(&self) -> Result<K> {
        let metadata = serde_json::to_value(&self.metadata)?;
        let rest = self.rest.iter().map(|(name, value)| (name.as_str(), value));
        let fields = rest.chain([("metadata", &metadata)]);
        Ok(K::deserialize(
            MapDeserializer::<_, serde_json::Error>::new(fields),
        )?)
    }

    /// What the store is given. Equal objects give equal bytes, and `metadata` comes first.
    pub fn to_stored(&self) -> Result<Bytes> {
        #[derive(Serialize)]
        struct Stored<'a> {
            metadata: ObjectMeta,
            #[serde(flatten)]
            rest: &'a Map<String, Value>,
        }
        let metadata = ObjectMeta {
            resource_version: None,
            ..self.metadata.clone()
        };
        let json = serde_json::to_vec(&Stored {
            metadata,
            rest: &self.rest,
        })?;
        // The store keeps this allocation, so it should have no spare room.
        Ok(json.into_boxed_slice().into())
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn finalizers(&self) -> &[String] {
        self.metadata.finalizers.as_deref().unwrap_or_default()
    }

    /// A field of `spec`, or null.
    pub fn spec(&self, field: &str) -> &Value {
        self.rest
            .get("spec")
            .map_or(&Value::Null, |spec| &spec[field])
    }

    /// Makes the top-level field `part` the same as `other`'s.
    pub fn copy_part(&mut self, part: &str, other: &Self) {
        match other.rest.get(part) {
            Some(value) => self.rest.insert(part.into(), value.clone()),
            None => self.rest.remove(part),
        };
    }
}

/// The typed object in an entry.
pub fn typed<K: DeserializeOwned>(entry: &Entry) -> Result<K> {
    Object::from_entry(entry)?.to_typed()
}

/// Stored JSON with a `resourceVersion` put in, at the cost of a copy and no parsing.
pub fn with_revision(stored: &[u8], revision: Revision) -> Option<Vec<u8>> {
    let rest = stored.strip_prefix(br#"{"metadata":{"#)?;
    let start = format!(r#"{{"metadata":{{"resourceVersion":"{revision}","#);
    Some([start.as_bytes(), rest].concat())
}

/// The value at a dotted path in stored JSON, parsing no more than the way there.
pub fn peek<T: DeserializeOwned>(stored: &[u8], path: &str) -> Result<Option<T>> {
    let mut json = stored;
    let mut steps = path.split('.').peekable();
    // The metadata comes first, so the rest need not even be skipped.
    if let Some(rest) = stored.strip_prefix(br#"{"metadata":"#)
        && steps.next_if_eq(&"metadata").is_some()
    {
        let metadata = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(rest))?;
        json = metadata.get().as_bytes();
    }
    while let Some(step) = steps.peek() {
        // A custom object can have a key with an escape, which cannot be borrowed, or no object here.
        let Ok(fields) = serde_json::from_slice::<BTreeMap<&str, &RawValue>>(json) else {
            let rest: Value = serde_json::from_slice(json)?;
            return Ok(Deserialize::deserialize(
                steps.fold(&rest, |value, step| &value[step]),
            )?);
        };
        match fields.get(step) {
            Some(&inner) => json = inner.get().as_bytes(),
            None => return Ok(None),
        }
        steps.next();
    }
    Ok(serde_json::from_slice(json)?)
}
