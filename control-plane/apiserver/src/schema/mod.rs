//! What every kind looks like, as one generated table.
//!
//! Protobuf decoding, strict validation, strategic merging and OpenAPI all need the same facts, so
//! they all read `table.txt`, which `generate-schema.py` writes. An unindented line names a
//! message. Each indented line after it is a field: its JSON name, its protobuf number, its type,
//! and flags.
//!
//! ```text
//! api.core.v1.Probe
//!   httpGet 1.2 api.core.v1.HTTPGetAction
//!   periodSeconds 4 int32 omit-zero
//! ```
//!
//! A dotted number leads through a message that protobuf nests and JSON does not. `[]T` is a list
//! and `{}T` a map. `omit-zero` marks a field whose zero means "unset", and `always` one that is
//! shown even when unset. `NAME=VALUE` flags are OpenAPI's `x-kubernetes-NAME` extensions.
//!
//! `openshift.txt` adds OpenShift's kinds and our own in the same form. The index holds only slices of the compiled-in text.
//!
//! Left out: descriptions, and enumerations, which each kind's validation checks.

pub mod conform;
pub mod openapi;
pub mod protobuf;
pub mod shape;

use std::sync::LazyLock;

const TABLE: &str = concat!(include_str!("table.txt"), include_str!("openshift.txt"));
/// Sorted by name.
static MESSAGES: LazyLock<Vec<Message>> = LazyLock::new(|| index(TABLE));

/// A JSON object with known fields.
#[derive(Debug)]
pub struct Message {
    /// Its name in OpenAPI, without the leading `io.k8s.`.
    pub name: &'static str,
    flags: Flags,
    fields: Vec<Field>,
}

/// One field of a [`Message`].
#[derive(Debug)]
pub struct Field {
    /// Its name in JSON.
    pub name: &'static str,
    number: &'static str,
    type_name: &'static str,
    flags: Flags,
}

/// The words after a message's name, or after a field's type.
#[derive(Clone, Copy, Debug)]
pub struct Flags(&'static str);

/// What a value is.
#[derive(Clone, Copy, Debug)]
pub enum Type {
    String,
    Bool,
    Int32,
    Int64,
    /// Base64 in JSON.
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// Any JSON at all.
    Json,
    Message(&'static Message),
    /// A list, with the name of its items' type.
    List(&'static str),
    /// A map from strings, with the name of its values' type.
    Map(&'static str),
}

fn index(table: &'static str) -> Vec<Message> {
    let mut messages: Vec<Message> = Vec::new();
    for line in table.lines().filter(|line| !line.starts_with('#')) {
        let mut words = line
            .trim_start()
            .splitn(if line.starts_with(' ') { 4 } else { 2 }, ' ');
        let mut word = || words.next().unwrap_or_default();
        match messages.last_mut() {
            Some(message) if line.starts_with(' ') => message.fields.push(Field {
                name: word(),
                number: word(),
                type_name: word(),
                flags: Flags(word()),
            }),
            _ => messages.push(Message {
                name: word(),
                flags: Flags(word()),
                fields: Vec::new(),
            }),
        }
    }
    messages.iter_mut().for_each(|m| m.fields.shrink_to_fit());
    messages
}

impl Flags {
    fn has(self, flag: &str) -> bool {
        self.0.split(' ').any(|word| word == flag)
    }

    fn pairs(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.0.split(' ').filter_map(|word| word.split_once('='))
    }

    fn value(self, flag: &str) -> Option<&'static str> {
        self.pairs().find(|pair| pair.0 == flag).map(|pair| pair.1)
    }
}

impl Message {
    /// The message of a kind, if the table has it.
    pub fn of_kind(api_version: &str, kind: &str) -> Option<&'static Self> {
        // DeleteOptions belongs to every group, so the table gives it none.
        let in_group = |m: &Self| kind == "DeleteOptions" || m.api_version() == Some(api_version);
        let mut alike = MESSAGES.iter().filter(|m| m.name.ends_with(kind));
        alike.find(|m| m.kind() == kind && in_group(m))
    }

    /// The message of every object's `metadata`.
    pub fn metadata() -> &'static Self {
        let metadata = Type::named("apimachinery.pkg.apis.meta.v1.ObjectMeta");
        metadata.message().expect("it is no scalar's name")
    }

    /// The last part of its name.
    pub fn kind(&self) -> &'static str {
        self.name.rsplit_once('.').map_or(self.name, |name| name.1)
    }

    /// Its `apiVersion`, if it is a kind and not only a part of one.
    pub fn api_version(&self) -> Option<&'static str> {
        self.flags.value("api-version")
    }

    /// The field with this JSON name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

impl Field {
    /// What it holds.
    pub fn value_type(&self) -> Type {
        Type::named(self.type_name)
    }

    /// Whether a strategic patch has this strategy for it: `merge`, `replace` or `retainKeys`.
    pub fn is_patched_by(&self, strategy: &str) -> bool {
        let strategies = self.flags.value("patch-strategy").unwrap_or_default();
        strategies.split(',').any(|name| name == strategy)
    }

    /// The field by which a strategic patch tells this list's items apart.
    pub fn merge_key(&self) -> Option<&'static str> {
        self.flags.value("patch-merge-key")
    }
}

impl Type {
    /// The type that the table calls `name`.
    pub fn named(name: &'static str) -> Self {
        match name {
            "string" => Self::String,
            "bool" => Self::Bool,
            "int32" => Self::Int32,
            "int64" => Self::Int64,
            "bytes" => Self::Bytes,
            "time" => Self::Time,
            "microtime" => Self::MicroTime,
            "quantity" => Self::Quantity,
            "int-or-string" => Self::IntOrString,
            "json" => Self::Json,
            _ if name.starts_with("[]") => Self::List(&name[2..]),
            _ if name.starts_with("{}") => Self::Map(&name[2..]),
            _ => {
                let place = MESSAGES.binary_search_by_key(&name, |message| message.name);
                Self::Message(&MESSAGES[place.expect("the table has each type that it names")])
            }
        }
    }

    /// The message inside, however many lists and maps surround it.
    pub fn message(self) -> Option<&'static Message> {
        match self {
            Self::Message(message) => Some(message),
            Self::List(inner) | Self::Map(inner) => Self::named(inner).message(),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Decoding recurses along the table, so a cycle would let a request choose the depth.
    #[test]
    fn the_table_is_closed_and_has_no_cycles() {
        fn visit(message: &Message, depth: usize) {
            assert!(depth < 16, "{} contains itself", message.name);
            let inner = message
                .fields
                .iter()
                .filter_map(|f| f.value_type().message());
            inner.for_each(|inner| visit(inner, depth + 1));
        }
        assert!(MESSAGES.is_sorted_by_key(|message| message.name));
        MESSAGES.iter().for_each(|message| visit(message, 0));
    }
}
