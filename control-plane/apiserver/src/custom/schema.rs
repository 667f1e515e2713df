//! A definition's schema, and the two changes that it makes to an object: pruning and defaults.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Number, Value};

use super::pattern::Pattern;
use crate::{
    limits::{MAX_LIST_ITEMS, MAX_REMARKS, clip},
    schema::{
        Message,
        conform::{Mismatch, conform},
    },
};

/// The part of OpenAPI that has any effect on an object. Descriptions stay in the store.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Schema {
    #[serde(rename = "type")]
    pub sort: String,
    pub format: Option<String>,
    pub nullable: bool,
    pub default: Option<Value>,
    #[serde(rename = "enum")]
    pub allowed: Vec<Value>,

    pub properties: BTreeMap<String, Schema>,
    pub additional_properties: Option<Additional>,
    pub required: Vec<String>,
    pub min_properties: Option<usize>,
    pub max_properties: Option<usize>,
    pub items: Option<Box<Schema>>,
    pub min_items: Option<usize>,
    pub max_items: Option<usize>,
    pub pattern: Option<Pattern>,
    pub min_length: Option<usize>,
    pub max_length: Option<usize>,
    pub minimum: Option<Number>,
    pub maximum: Option<Number>,
    pub exclusive_minimum: bool,
    pub exclusive_maximum: bool,
    pub multiple_of: Option<Number>,

    pub all_of: Vec<Schema>,
    pub any_of: Vec<Schema>,
    pub one_of: Vec<Schema>,
    pub not: Option<Box<Schema>>,

    /// Whether it is a whole object, with an `apiVersion`, a `kind` and `metadata`.
    #[serde(rename = "x-kubernetes-embedded-resource")]
    pub is_resource: bool,
    #[serde(rename = "x-kubernetes-int-or-string")]
    pub is_int_or_string: bool,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    pub keeps_unknown: bool,
    #[serde(rename = "x-kubernetes-list-type")]
    pub list_type: Option<String>,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    pub list_keys: Vec<String>,
    #[serde(rename = "x-kubernetes-map-type")]
    pub map_type: Option<String>,
}

/// What an object may have besides its `properties`.
#[derive(Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "additionalProperties must be a valid schema, or true"
)]
pub enum Additional {
    Anything(bool),
    Each(Box<Schema>),
}

impl Schema {
    /// Reads the schema of a whole object.
    pub fn of_resource(json: &Value) -> serde_json::Result<Self> {
        Ok(Self {
            is_resource: true,
            ..Self::deserialize(json)?
        })
    }

    /// The schema of this map's entries.
    pub fn entries(&self) -> Option<&Self> {
        match &self.additional_properties {
            Some(Additional::Each(schema)) => Some(schema),
            _ => None,
        }
    }

    /// The schema of a field or an entry.
    pub fn field(&self, name: &str) -> Option<&Self> {
        self.properties.get(name).or(self.entries())
    }

    /// Whether `name` is one of the three fields that every object has, whatever its schema says.
    fn is_implied(&self, name: &str) -> bool {
        self.is_resource && matches!(name, "apiVersion" | "kind" | "metadata")
    }

    /// Removes the fields that the schema does not have, and returns the paths of the first few.
    pub fn prune(&self, value: &mut Value) -> Result<Vec<String>, Mismatch> {
        if self.is_resource && !value.is_object() {
            return Err(Mismatch {
                path: "the body".into(),
                problem: "expected an object".into(),
            });
        }
        let mut unknown = Vec::new();
        self.prune_at(value, "", self.keeps_unknown, &mut unknown)?;
        Ok(unknown)
    }

    fn prune_at(
        &self,
        value: &mut Value,
        path: &str,
        keeps: bool,
        unknown: &mut Vec<String>,
    ) -> Result<(), Mismatch> {
        match (value, &self.items) {
            (Value::Array(items), _) if items.len() > MAX_LIST_ITEMS => {
                let problem = format!("a list may have at most {MAX_LIST_ITEMS} items");
                return Err(Mismatch {
                    path: path.into(),
                    problem,
                });
            }
            (Value::Array(items), Some(each)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    each.prune_at(
                        item,
                        &format!("{path}[{index}]"),
                        keeps || each.keeps_unknown,
                        unknown,
                    )?;
                }
            }
            (Value::Object(fields), _) => {
                let keeps =
                    keeps || matches!(self.additional_properties, Some(Additional::Anything(true)));
                fields.retain(|name, value| match self.field(name) {
                    _ if self.is_implied(name) => !value.is_null(),
                    Some(inner) => inner.nullable || !value.is_null(),
                    None => {
                        unknown.extend(
                            (!keeps && unknown.len() < MAX_REMARKS).then(|| join(path, name)),
                        );
                        keeps
                    }
                });
                for (name, value) in fields {
                    let path = join(path, name);
                    if self.is_implied(name) && name == "metadata" {
                        let strays = conform(value, Message::metadata());
                        let strays = strays.map_err(|why| Mismatch {
                            path: join(&path, &why.path),
                            ..why
                        })?;
                        let room = MAX_REMARKS.saturating_sub(unknown.len());
                        unknown.extend(strays.iter().take(room).map(|stray| join(&path, stray)));
                    } else if let Some(inner) = self.field(name) {
                        inner.prune_at(value, &path, inner.keeps_unknown, unknown)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives each missing field its default, if its parent is there.
    pub fn fill(&self, value: &mut Value) {
        match (value, &self.items) {
            (Value::Array(items), Some(each)) => items.iter_mut().for_each(|item| each.fill(item)),
            (Value::Object(fields), _) => {
                for (name, inner) in &self.properties {
                    if let Some(default) = &inner.default {
                        fields.entry(name).or_insert_with(|| default.clone());
                    }
                }
                for (name, value) in fields {
                    self.field(name)
                        .into_iter()
                        .for_each(|inner| inner.fill(value));
                }
            }
            _ => {}
        }
    }
}

/// The path of a field, as refusals spell it.
pub fn join(path: &str, name: &str) -> String {
    let dot = if path.is_empty() { "" } else { "." };
    format!("{path}{dot}{}", clip(name))
}
