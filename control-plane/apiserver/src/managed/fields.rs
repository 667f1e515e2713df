//! A set of places in an object, as a tree.
//!
//! In JSON a step is `f:NAME` into a field, `k:{KEYS}` to a list's item by its keys, or `v:VALUE` to
//! an item by its value. A place with nothing under it is in the set, and so is one that has `.`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::limits::clip;

/// The places at and below one place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields {
    /// Whether this place itself is in the set.
    pub is_member: bool,
    /// None of these is empty.
    steps: BTreeMap<String, Fields>,
}

impl Fields {
    /// The set of this place alone.
    pub fn here() -> Self {
        Self {
            is_member: true,
            steps: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.is_member && self.steps.is_empty()
    }

    pub fn get(&self, step: &str) -> Option<&Self> {
        self.steps.get(step)
    }

    pub fn insert(&mut self, step: String, below: Self) {
        if !below.is_empty() {
            self.steps.insert(step, below);
        }
    }

    pub fn take(&mut self, step: &str) -> Self {
        self.steps.remove(step).unwrap_or_default()
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.steps.retain(|step, _| keep(step));
    }

    pub fn add(&mut self, other: &Self) {
        self.is_member |= other.is_member;
        for (step, below) in &other.steps {
            self.steps.entry(step.clone()).or_default().add(below);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        self.is_member &= !other.is_member;
        self.steps.retain(|step, below| {
            other
                .get(step)
                .into_iter()
                .for_each(|theirs| below.subtract(theirs));
            !below.is_empty()
        });
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        let mut shared = Self {
            is_member: self.is_member && other.is_member,
            ..Self::default()
        };
        for (step, below) in &self.steps {
            if let Some(theirs) = other.get(step) {
                shared.insert(step.clone(), below.shared_with(theirs));
            }
        }
        shared
    }

    pub fn count(&self) -> usize {
        usize::from(self.is_member) + self.steps.values().map(Self::count).sum::<usize>()
    }

    /// The first few places as a person would write them, such as `.spec.containers[name="web"].image`.
    pub fn paths(&self, most: usize) -> Vec<String> {
        let mut paths = Vec::from_iter((self.is_member && most > 0).then(String::new));
        for (step, below) in &self.steps {
            if paths.len() == most {
                break;
            }
            let step = match step.split_once(':') {
                Some(("f", name)) => format!(".{name}"),
                Some(("k", keys)) => {
                    let keys: Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
                    let keys = keys.iter().map(|(name, value)| format!("{name}={value}"));
                    format!("[{}]", Vec::from_iter(keys).join(","))
                }
                other => format!("[={}]", other.unwrap_or_default().1),
            };
            let below = below.paths(most - paths.len());
            paths.extend(below.iter().map(|rest| format!("{}{rest}", clip(&step))));
        }
        paths
    }

    pub fn to_json(&self) -> Value {
        let steps = self
            .steps
            .iter()
            .map(|(step, below)| (step.clone(), below.to_json()));
        let mut json: Map<String, Value> = steps.collect();
        if self.is_member && !json.is_empty() {
            json.insert(".".into(), Map::new().into());
        }
        json.into()
    }

    /// Reads the places in a whole object, if `json` is a set of them.
    pub fn from_json(json: &Value) -> Option<Self> {
        Some(Self {
            is_member: false,
            ..Self::read(json)?
        })
    }

    fn read(json: &Value) -> Option<Self> {
        let json = json.as_object()?;
        let mut fields = Self {
            is_member: json.is_empty(),
            ..Self::default()
        };
        for (step, below) in json {
            match step.split_once(':') {
                None if step == "." => fields.is_member = true,
                Some(("f", _)) => fields.insert(step.clone(), Self::read(below)?),
                // Other programs spell the same JSON in other ways.
                Some((sort @ ("k" | "v"), text)) => {
                    let value: Value = serde_json::from_str(text).ok()?;
                    fields.insert(format!("{sort}:{value}"), Self::read(below)?);
                }
                _ => return None,
            }
        }
        Some(fields)
    }
}
