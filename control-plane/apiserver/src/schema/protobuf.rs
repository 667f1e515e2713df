//! Turns a protobuf request body into JSON.
//!
//! `kubectl create deployment` and its kin send protobuf, and do not fall back to JSON. A body is
//! the magic `k8s\0`, then an envelope that names the kind and holds its bytes. Those are a run of
//! numbered fields, which the table gives names and types.
//!
//! Left out: encoding. Every client accepts JSON in reply.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use prost::encoding::decode_varint;
use serde_json::{Map, Value, json};

use super::{Message, Type, conform::zero};
use crate::limits::MAX_LIST_ITEMS;

/// The media type of a protobuf body.
pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";

/// Why a body is not the protobuf of a known kind.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it does not begin with the four bytes \"k8s\\0\"")]
    Magic,
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("a field does not hold what its number promises")]
    WrongType,
    #[error("a list has more than {MAX_LIST_ITEMS} items")]
    LongList,
    #[error("it holds a {1:?} of {0:?}, a kind that this server does not know")]
    UnknownKind(String, String),
}

type Result<T> = std::result::Result<T, Error>;

/// A field's content, before its type is known.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// Decodes a request body.
pub fn decode(body: &[u8]) -> Result<Value> {
    let envelope = Wire::Bytes(body.strip_prefix(MAGIC).ok_or(Error::Magic)?);
    let type_meta = envelope.part(1)?;
    let (api_version, kind) = (type_meta.part(1)?.text()?, type_meta.part(2)?.text()?);
    let message = Message::of_kind(api_version, kind)
        .ok_or_else(|| Error::UnknownKind(api_version.into(), kind.into()))?;
    let mut object = value(envelope.part(2)?, Type::Message(message))?;
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    Ok(object)
}

fn next_field<'a>(bytes: &mut &'a [u8]) -> Result<(u64, Wire<'a>)> {
    let varint = |bytes: &mut &[u8]| decode_varint(bytes).map_err(|_| Error::Truncated);
    let key = varint(bytes)?;
    let length = match key & 7 {
        0 => return Ok((key >> 3, Wire::Number(varint(bytes)?))),
        1 => 8,
        2 => usize::try_from(varint(bytes)?).map_err(|_| Error::Truncated)?,
        5 => 4,
        _ => return Err(Error::WrongType),
    };
    let content = bytes.split_off(..length).ok_or(Error::Truncated)?;
    Ok((key >> 3, Wire::Bytes(content)))
}

impl<'a> Wire<'a> {
    fn bytes(self) -> Result<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Number(_) => Err(Error::WrongType),
        }
    }

    fn text(self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Error::WrongType)
    }

    fn number(self) -> Result<i64> {
        match self {
            Self::Number(number) => Ok(number.cast_signed()),
            Self::Bytes([]) => Ok(0),
            Self::Bytes(_) => Err(Error::WrongType),
        }
    }

    /// One field of this message. An absent one reads as empty, or as zero.
    fn part(self, wanted: u64) -> Result<Self> {
        let (mut rest, mut found) = (self.bytes()?, Self::Bytes(&[]));
        while !rest.is_empty() {
            let (number, content) = next_field(&mut rest)?;
            if number == wanted {
                found = content;
            }
        }
        Ok(found)
    }
}

fn value(wire: Wire<'_>, expected: Type) -> Result<Value> {
    Ok(match expected {
        Type::String => wire.text()?.into(),
        Type::Bool => (wire.number()? != 0).into(),
        Type::Int32 | Type::Int64 => wire.number()?.into(),
        Type::Bytes => BASE64_STANDARD.encode(wire.bytes()?).into(),
        Type::Time | Type::MicroTime if wire.bytes()?.is_empty() => Value::Null,
        Type::Time => format!("{:.0}", time(wire)?).into(),
        Type::MicroTime => format!("{:.6}", time(wire)?).into(),
        Type::Quantity => wire.part(1)?.text()?.into(),
        Type::IntOrString if wire.part(1)?.number()? == 0 => wire.part(2)?.number()?.into(),
        Type::IntOrString => wire.part(3)?.text()?.into(),
        Type::Json => match wire.part(1)?.bytes()? {
            [] => Value::Null,
            text => serde_json::from_slice(text).map_err(|_| Error::WrongType)?,
        },
        Type::Message(message) => {
            let mut object = Map::new();
            read_fields(wire.bytes()?, message, "", &mut object)?;
            object.into()
        }
        // A list that is a map's value travels in a message of its own.
        Type::List(item) => {
            let (mut rest, mut items) = (wire.bytes()?, json!([]));
            while !rest.is_empty() {
                add(&mut items, next_field(&mut rest)?.1, Type::List(item))?;
            }
            items
        }
        Type::Map(_) => return Err(Error::WrongType),
    })
}

fn time(wire: Wire<'_>) -> Result<Timestamp> {
    let nanos = i32::try_from(wire.part(2)?.number()?).map_err(|_| Error::WrongType)?;
    Timestamp::new(wire.part(1)?.number()?, nanos).map_err(|_| Error::WrongType)
}

/// Reads the fields whose numbers in the table begin with `outer`. Unknown numbers are skipped.
fn read_fields(
    mut bytes: &[u8],
    message: &Message,
    outer: &str,
    object: &mut Map<String, Value>,
) -> Result<()> {
    while !bytes.is_empty() {
        let (number, wire) = next_field(&mut bytes)?;
        let inlined = format!("{outer}{number}.");
        let number = inlined.trim_end_matches('.');
        if let Some(field) = message.fields.iter().find(|f| f.number == number) {
            let expected = field.value_type();
            add(
                object.entry(field.name).or_insert_with(|| zero(expected)),
                wire,
                expected,
            )?;
        } else if message
            .fields
            .iter()
            .any(|f| f.number.starts_with(&inlined))
        {
            read_fields(wire.bytes()?, message, &inlined, object)?;
        }
    }
    Ok(())
}

/// Lists and maps arrive an item at a time, each under the field's number.
fn add(slot: &mut Value, wire: Wire<'_>, expected: Type) -> Result<()> {
    match (expected, slot) {
        (Type::List(_), Value::Array(items)) if items.len() >= MAX_LIST_ITEMS => {
            return Err(Error::LongList);
        }
        (Type::List(item), Value::Array(items)) => items.push(value(wire, Type::named(item))?),
        (Type::Map(entry), Value::Object(entries)) => {
            let entry = value(wire.part(2)?, Type::named(entry))?;
            entries.insert(wire.part(1)?.text()?.into(), entry);
        }
        (_, slot) => *slot = value(wire, expected)?,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use super::{super::conform::conform, *};

    #[test]
    #[ignore = "needs QUORUMPI_WIRE_FIXTURES, a folder of upstream's NAME.pb and NAME.json pairs"]
    fn every_wire_fixture_decodes_to_its_json() {
        let folder = env::var("QUORUMPI_WIRE_FIXTURES").expect("QUORUMPI_WIRE_FIXTURES is unset");
        let paths = fs::read_dir(&folder)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let paths: Vec<_> = paths
            .filter(|p| p.extension().is_some_and(|e| e == "pb"))
            .collect();
        assert!(!paths.is_empty(), "{folder} has no .pb files");
        for path in paths {
            let text = fs::read(path.with_extension("json")).unwrap();
            let mut expected: Value = serde_json::from_slice(&text).unwrap();
            let mut decoded = decode(&fs::read(&path).unwrap()).unwrap();
            assert_eq!(decoded, expected, "{path:?}");

            let name = |key| expected[key].as_str().unwrap();
            let message = Message::of_kind(name("apiVersion"), name("kind")).unwrap();
            assert_eq!(conform(&mut decoded, message).unwrap(), [""; 0], "{path:?}");
            // Our types have no room for a null time in a map.
            if let Some(time) = expected.pointer_mut("/status/disruptedPods/disruptedPodsKey") {
                assert!(time.is_null());
                *time = json!("1970-01-01T00:00:00Z");
            }
            assert_eq!(decoded, expected, "{path:?} changed when conformed");
        }
    }

    #[test]
    fn a_damaged_body_is_an_error_and_never_a_panic() {
        let body = b"k8s\0\x0a\x0f\x0a\x02v1\x12\x09ConfigMap\x12\x08\x12\x06\x0a\x01k\x12\x01v";
        assert_eq!(decode(body).unwrap()["data"], json!({"k": "v"}));
        assert!(matches!(
            decode(&body[..body.len() - 1]),
            Err(Error::Truncated)
        ));
        assert!(matches!(decode(b"{}"), Err(Error::Magic)));
        for (place, byte) in (0..body.len()).flat_map(|p| (0..=255).map(move |b| (p, b))) {
            let mut damaged = *body;
            damaged[place] = byte;
            assert!(decode(&damaged).map_or(true, |value| value.is_object()));
        }
    }
}
