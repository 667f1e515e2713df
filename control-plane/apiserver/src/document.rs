//! Reads a JSON or YAML document, within limits, and notes the keys that it has twice.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::DuplicateKeyPolicy;

use crate::limits::{
    MAX_BODY_BYTES, MAX_DEPTH, MAX_OBJECT_DEPTH, MAX_REMARKS, MAX_YAML_DEPTH, MAX_YAML_REPEATS,
    clip,
};

/// What some editors put at the start of a file.
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A parsed body.
#[derive(Debug, Default)]
pub struct Document {
    pub value: Value,
    /// The paths of the first few repeated keys. Of each, the last value counts.
    pub duplicates: Vec<String>,
}

pub fn from_json(text: &[u8]) -> Result<Document, String> {
    let (mut reader, text) = (Reader::default(), utf8(text)?);
    let mut parser = serde_json::Deserializer::from_slice(text);
    let value = reader
        .deserialize(&mut parser)
        .and_then(|value| parser.end().map(|()| value));
    reader.finish(value)
}

pub fn from_yaml(text: &[u8]) -> Result<Document, String> {
    let (mut reader, text) = (Reader::default(), utf8(text)?);
    // Programs send JSON under YAML's name, and its parser is far quicker.
    if text.starts_with(b"{\"")
        && let Ok(document) = from_json(text)
    {
        return Ok(document);
    }
    let options = serde_saphyr::options! {
        // Manifests write file modes as `0644`.
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        // A snippet could repeat a Secret's data.
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_YAML_REPEATS },
        budget: serde_saphyr::budget! { max_depth: MAX_YAML_DEPTH, max_total_scalar_bytes: MAX_BODY_BYTES },
    };
    let value = serde_saphyr::with_deserializer_from_slice_with_options(text, options, |parser| {
        reader.deserialize(parser)
    });
    reader.finish(value)
}

fn utf8(text: &[u8]) -> Result<&[u8], String> {
    match text {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => Err("it is in UTF-16; save it as UTF-8".into()),
        _ => Ok(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)),
    }
}

/// How many lists and objects surround a value's innermost part.
pub fn depth(value: &Value) -> usize {
    let inner = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => None,
    };
    inner.map_or(0, |inner| inner + 1)
}

/// Whether an object, with the record of its owners, could be too deep to be sent back.
pub fn is_too_deep(object: &Value) -> bool {
    let mut fields = object.as_object().into_iter().flatten();
    fields.any(|(name, value)| {
        depth(value)
            >= if name == "metadata" {
                MAX_DEPTH
            } else {
                MAX_OBJECT_DEPTH
            }
    })
}

#[derive(Default)]
struct Reader {
    path: String,
    depth: usize,
    /// The bytes of text so far, which aliases can make more than the body's.
    bytes: usize,
    duplicates: Vec<String>,
}

impl Reader {
    fn finish(self, value: Result<Value, impl fmt::Display>) -> Result<Document, String> {
        let (value, duplicates) = (value.map_err(|error| error.to_string())?, self.duplicates);
        Ok(Document { value, duplicates })
    }

    fn weigh<E: Error>(&mut self, text: &str) -> Result<(), E> {
        self.bytes += text.len();
        match self.bytes > MAX_BODY_BYTES {
            true => Err(E::custom(format!(
                "its aliases expand to more than {MAX_BODY_BYTES} bytes"
            ))),
            false => Ok(()),
        }
    }

    fn within<T, E: Error>(
        &mut self,
        step: fmt::Arguments,
        read: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format!(
                "it is nested more than {MAX_DEPTH} levels deep"
            )));
        }
        let length = self.path.len();
        fmt::write(&mut self.path, step).map_err(E::custom)?;
        self.depth += 1;
        let value = read(self)?;
        self.depth -= 1;
        self.path.truncate(length);
        Ok(value)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reader {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        self.weigh(text).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = self.within(format_args!("[{}]", items.len()), |own| {
            list.next_element_seed(own)
        })? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            self.weigh(&key)?;
            let value = self.within(format_args!(".{}", clip(&key)), |own| {
                map.next_value_seed(own)
            })?;
            if fields.contains_key(&key) && self.duplicates.len() < MAX_REMARKS {
                let path = format!("{}.{}", self.path, clip(&key));
                self.duplicates
                    .push(path.strip_prefix('.').unwrap_or(&path).into());
            }
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_repeated_key_is_noted_and_its_last_value_counts() {
        for document in [
            from_json(br#"{"a": [{"b": 1, "b": 2}]}"#),
            from_yaml(b"a:\n- b: 1\n  b: 2\n"),
        ] {
            let document = document.unwrap();
            assert_eq!(document.value, json!({"a": [{"b": 2}]}));
            assert_eq!(document.duplicates, ["a[0].b"]);
        }
    }

    #[test]
    fn a_key_may_override_one_that_is_merged_in() {
        let document = from_yaml(b"a: &a {x: 1, z: 1}\nb: {<<: *a, x: 2}\n").unwrap();
        assert_eq!(document.value["b"], json!({"x": 2, "z": 1}));
        assert!(document.duplicates.is_empty());
    }

    #[test]
    fn nesting_and_aliases_are_bounded() {
        let nested = |levels| "{\"a\":".repeat(levels) + "1" + &"}".repeat(levels);
        let deepest = from_json(nested(MAX_DEPTH).as_bytes()).unwrap();
        assert_eq!(depth(&deepest.value), MAX_DEPTH);
        assert!(
            from_json(nested(MAX_DEPTH + 1).as_bytes())
                .unwrap_err()
                .contains("levels deep")
        );
        let tenfold = |n| {
            format!(
                "a{}: &a{} [{}]\n",
                n + 1,
                n + 1,
                format!("*a{n},").repeat(10)
            )
        };
        let many = "a0: &a0 x\n".to_owned() + &String::from_iter((0..9).map(tenfold));
        let long = format!("a: &a {}\nb: [*a, *a, *a, *a]", "x".repeat(1 << 20));
        for bomb in [many, long] {
            let error = from_yaml(bomb.as_bytes()).unwrap_err();
            assert!(
                error.contains("alias") || error.contains("budget"),
                "{error}"
            );
        }
    }
}
