//! How a value divides into parts that different writers can own.
//!
//! The table says this for built-in kinds, and a definition's schema for custom ones. Where neither
//! does, an object divides by its keys and a list not at all.

use serde_json::Value;

use super::{Flags, Message, Type};
use crate::custom::Schema;

/// What is known of one place in an object.
#[derive(Clone, Copy)]
pub enum Shape<'a> {
    /// A type, and the flags of the field that holds it.
    Table(Type, Flags),
    Custom(&'a Schema),
    Unknown,
}

/// What tells a list's items apart.
pub enum Items<'a> {
    /// Nothing: the list is one value.
    Atomic,
    /// Their whole values.
    Set,
    /// These fields of theirs.
    Keyed(Vec<&'a str>),
}

impl<'a> Shape<'a> {
    pub fn of(message: &'static Message) -> Self {
        Self::Table(Type::Message(message), Flags(""))
    }

    /// A declared field of this object, as opposed to an entry of this map.
    pub fn declared(self, name: &str) -> Option<Self> {
        match self {
            Self::Table(Type::Message(message), _) => {
                let field = message.field(name)?;
                Some(Self::Table(field.value_type(), field.flags))
            }
            Self::Custom(schema) if schema.is_resource && name == "metadata" => {
                Some(Self::of(Message::metadata()))
            }
            Self::Custom(schema) => schema.properties.get(name).map(Self::Custom),
            _ => None,
        }
    }

    /// A field or an entry.
    pub fn field(self, name: &str) -> Self {
        self.declared(name).unwrap_or(match self {
            Self::Table(Type::Map(entry), _) => Self::Table(Type::named(entry), Flags("")),
            Self::Custom(schema) => schema.entries().map_or(Self::Unknown, Self::Custom),
            _ => Self::Unknown,
        })
    }

    /// An item of this list.
    pub fn item(self) -> Self {
        match self {
            Self::Table(Type::List(item), _) => Self::Table(Type::named(item), Flags("")),
            Self::Custom(schema) => schema.items.as_deref().map_or(Self::Unknown, Self::Custom),
            _ => Self::Unknown,
        }
    }

    /// Whether this object is one value, as a selector is.
    pub fn is_atomic(self) -> bool {
        let says_so = |flags: Flags| flags.value("map-type") == Some("atomic");
        match self {
            Self::Table(Type::Message(message), flags) => says_so(flags) || says_so(message.flags),
            Self::Table(Type::Json, _) => true,
            Self::Table(_, flags) => says_so(flags),
            Self::Custom(schema) => schema.map_type.as_deref() == Some("atomic"),
            Self::Unknown => false,
        }
    }

    pub fn items(self) -> Items<'a> {
        let (list_type, keys) = match self {
            Self::Table(_, flags) => (
                flags.value("list-type"),
                flags
                    .value("list-map-keys")
                    .unwrap_or_default()
                    .split(',')
                    .collect(),
            ),
            Self::Custom(schema) => (
                schema.list_type.as_deref(),
                schema.list_keys.iter().map(String::as_str).collect(),
            ),
            Self::Unknown => (None, Vec::new()),
        };
        match list_type {
            Some("set") => Items::Set,
            Some("map") => Items::Keyed(keys),
            _ => Items::Atomic,
        }
    }

    /// What a key field of this list item reads as when it is left out.
    pub fn default_key(self, name: &str) -> Option<Value> {
        match self.declared(name)? {
            Self::Table(..) => (name == "protocol").then(|| "TCP".into()),
            Self::Custom(schema) => schema.default.clone(),
            Self::Unknown => None,
        }
    }

    /// Whether it comes into being with its parent, so that no writer can be said to have added it.
    pub fn is_always_there(self) -> bool {
        matches!(self, Self::Table(_, flags) if flags.has("always") || flags.has("required"))
    }
}
