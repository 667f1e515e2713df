//! Checks JSON against the table, and brings it to one spelling.
//!
//! The same object can be written in many ways: `0.5` or `"500m"`; `null`, `[]` or nothing. After
//! this pass there is one, so later steps can compare objects and tell that an update changes
//! nothing. Unknown fields are removed and reported.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use quorumpi_api::quantity::Amount;
use serde_json::{Map, Value, json};

use super::{Field, Message, Type};
use crate::limits::MAX_LIST_ITEMS;

/// The start of the year 1, in seconds since 1970.
const YEAR_ONE: i64 = -62_135_596_800;

/// A value that its field cannot hold.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct Mismatch {
    pub path: String,
    pub problem: String,
}

/// Conforms `value` to `message`, and returns the paths of the unknown fields that it had.
pub fn conform(value: &mut Value, message: &'static Message) -> Result<Vec<String>, Mismatch> {
    let mut walk = Walk::default();
    match walk.value(value, Type::Message(message)) {
        Ok(()) => Ok(walk.unknown),
        Err(problem) => {
            let path = walk.path.strip_prefix('.').unwrap_or("the body").into();
            Err(Mismatch { path, problem })
        }
    }
}

#[derive(Default)]
struct Walk {
    /// Where the walk is, and after a failure where that happened.
    path: String,
    unknown: Vec<String>,
}

impl Walk {
    fn enter(&mut self, step: &[&str], value: &mut Value, expected: Type) -> Result<(), String> {
        let length = self.path.len();
        self.path.extend(step.iter().copied());
        if value.is_null() {
            *value = match expected {
                Type::Time | Type::MicroTime => json!(Timestamp::UNIX_EPOCH),
                other => zero(other),
            };
        }
        self.value(value, expected)?;
        self.path.truncate(length);
        Ok(())
    }

    fn value(&mut self, value: &mut Value, expected: Type) -> Result<(), String> {
        match (expected, &mut *value) {
            (Type::Message(message), Value::Object(object)) => self.object(object, message)?,
            (Type::List(_), Value::Array(items)) if items.len() > MAX_LIST_ITEMS => {
                return Err(format!("a list may have at most {MAX_LIST_ITEMS} items"));
            }
            (Type::List(inner), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.enter(&["[", &index.to_string(), "]"], item, Type::named(inner))?;
                }
            }
            (Type::Map(inner), Value::Object(entries)) => {
                for (key, entry) in entries {
                    self.enter(&["[", key, "]"], entry, Type::named(inner))?;
                }
            }
            (Type::Quantity, Value::String(text)) => *value = canonical_quantity(text)?,
            (Type::Quantity, Value::Number(n)) => *value = canonical_quantity(&n.to_string())?,
            (_, scalar) if holds(expected, scalar) => {}
            (_, other) => return Err(format!("expected {}, not {}", name(expected), sort(other))),
        }
        Ok(())
    }

    fn object(&mut self, object: &mut Map<String, Value>, message: &Message) -> Result<(), String> {
        object.retain(|key, value| {
            let known = message.field(key).is_some();
            if !known {
                let path = format!("{}.{key}", self.path);
                self.unknown.push(path[1..].into());
            }
            known && !value.is_null()
        });
        for field in &message.fields {
            if !object.contains_key(field.name) && field.flags.has("always") {
                object.insert(field.name.into(), Value::Null);
            }
            // Go's zero time travels as nothing, and a required field's Rust type must have one.
            if matches!(field.value_type(), Type::Time) && field.flags.has("required") {
                object
                    .entry(field.name)
                    .or_insert(json!(Timestamp::UNIX_EPOCH));
            }
            if let Some(value) = object.get_mut(field.name) {
                self.enter(&[".", field.name], value, field.value_type())?;
                if means_unset(field, value) {
                    object.remove(field.name);
                }
            }
        }
        Ok(())
    }
}

fn canonical_quantity(text: &str) -> Result<Value, String> {
    let amount = text.trim().parse::<Amount>();
    Ok(amount
        .map_err(|error| error.to_string())?
        .to_string()
        .into())
}

fn means_unset(field: &Field, value: &Value) -> bool {
    match field.value_type() {
        collection @ (Type::List(_) | Type::Map(_)) => *value == zero(collection),
        scalar => field.flags.has("omit-zero") && *value == zero(scalar),
    }
}

/// The value that a field has before anything is put in it.
pub(super) fn zero(of: Type) -> Value {
    match of {
        Type::String | Type::Bytes => json!(""),
        Type::Bool => json!(false),
        Type::Int32 | Type::Int64 | Type::IntOrString => json!(0),
        Type::Quantity => json!("0"),
        Type::Time | Type::MicroTime => Value::Null,
        Type::List(_) => json!([]),
        Type::Json | Type::Message(_) | Type::Map(_) => json!({}),
    }
}

fn holds(scalar: Type, value: &Value) -> bool {
    let int32 = || value.as_i64().is_some_and(|n| i32::try_from(n).is_ok());
    // Times before the year 1 can be parsed, but not written in a form that clients can read.
    let time = |text: &str| {
        text.parse()
            .is_ok_and(|t: Timestamp| t.as_second() >= YEAR_ONE)
    };
    match scalar {
        Type::String => value.is_string(),
        Type::Bool => value.is_boolean(),
        Type::Int32 => int32(),
        Type::Int64 => value.is_i64(),
        Type::IntOrString => value.is_string() || int32(),
        Type::Bytes => value
            .as_str()
            .is_some_and(|s| BASE64_STANDARD.decode(s).is_ok()),
        Type::Time | Type::MicroTime => value.as_str().is_some_and(time),
        Type::Json => value.is_object(),
        Type::Quantity | Type::Message(_) | Type::List(_) | Type::Map(_) => false,
    }
}

fn name(expected: Type) -> &'static str {
    match expected {
        Type::String => "a string (in YAML, put it in quotes)",
        Type::Bool => "true or false",
        Type::Int32 => "a 32-bit whole number",
        Type::Int64 => "a whole number",
        Type::IntOrString => "a whole number or a string",
        Type::Bytes => "base64",
        Type::Time | Type::MicroTime => "a time such as 2030-01-31T12:00:00Z",
        Type::Quantity => "a quantity",
        Type::List(_) => "a list",
        Type::Json | Type::Message(_) | Type::Map(_) => "an object",
    }
}

/// Describes a value without repeating it, since it may be a secret.
fn sort(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "this number",
        Value::String(_) => "this string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod() -> &'static Message {
        Message::of_kind("v1", "Pod").unwrap()
    }

    /// Every message that can be nested in `of`, with none of its plain fields set.
    fn skeleton(of: Type) -> Value {
        match of {
            Type::Message(message) => {
                let fields = message.fields.iter();
                fields.map(|f| (f.name, skeleton(f.value_type()))).collect()
            }
            Type::List(item) if of.message().is_some() => json!([skeleton(Type::named(item))]),
            _ => Value::Null,
        }
    }

    /// Protobuf clients send every required field, set or not.
    #[test]
    fn whatever_conforms_reaches_its_kinds_validation() {
        for resource in crate::kinds::RESOURCES
            .iter()
            .filter(|r| r.is_described() && !r.is(&crate::kinds::PROJECTS))
        {
            let mut value = skeleton(Type::Message(resource.message()));
            conform(&mut value, resource.message()).unwrap();
            let object = crate::object::Object::from_value(value).unwrap();
            let object = resource.store(object, None).unwrap();
            let timing = quorumpi_api::timing::Profile::Fast.timing();
            let mut admission = crate::kinds::Admission::new(None, timing);
            let admitted = (resource.admit)(&object, None, &mut admission);
            assert!(admitted.is_ok(), "{resource}: {admitted:?}");
        }
    }

    #[test]
    fn zeroes_stay_only_where_they_mean_something() {
        let mut value = json!({"spec": {
            "hostNetwork": false, "hostUsers": false, "nodeName": "", "volumes": [], "os": null,
            "containers": [{"name": "a", "imagee": "b", "resources": {"requests": {"cpu": 0.5}}}],
        }});
        assert_eq!(
            conform(&mut value, pod()).unwrap(),
            ["spec.containers[0].imagee"]
        );
        let container = json!({"name": "a", "resources": {"requests": {"cpu": "500m"}}});
        assert_eq!(
            value["spec"],
            json!({"hostUsers": false, "containers": [container]})
        );
    }

    #[test]
    fn a_value_of_the_wrong_type_is_reported_with_its_path() {
        let mut value = json!({"spec": {"containers": [{"env": [{"name": "a", "value": 1}]}]}});
        let error = conform(&mut value, pod()).unwrap_err();
        assert_eq!(error.path, "spec.containers[0].env[0].value");
    }
}
