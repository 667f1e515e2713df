//! The table of a custom kind: its name, then its `additionalPrinterColumns` or else its age.

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition;
use serde_json::{Value, json};

use super::{Custom, path};
use crate::{
    error::Result,
    kinds::{Admission, cell},
    object::Object,
};

pub fn check(column: &CustomResourceColumnDefinition, field: &str, admission: &mut Admission) {
    let (problems, place) = (&mut admission.problems, &column.json_path);
    if column.name.is_empty() {
        problems.required(format!("{field}.name"), "");
    }
    if !["boolean", "date", "integer", "number", "string"].contains(&&*column.type_) {
        problems.invalid(
            format!("{field}.type"),
            &column.type_,
            "must be one of boolean,date,integer,number,string",
        );
    }
    if !place.starts_with('.') {
        problems.invalid(
            format!("{field}.JSONPath"),
            place,
            "must be a simple json path starting with .",
        );
    } else if path::select(&Value::Null, place).is_none() {
        admission.warnings.push(format!(
            "{field}: quorumpi cannot follow the path {place:?}, so the column stays empty"
        ));
    }
}

impl Custom {
    pub fn column_definitions(&self) -> Vec<Value> {
        let define = |name: &str, sort: &str, format: &str, priority: i32| json!({"name": name, "type": sort, "format": format, "description": "", "priority": priority});
        let own = self.columns.iter().map(|c| {
            define(
                &c.name,
                &c.type_,
                c.format.as_deref().unwrap_or_default(),
                c.priority.unwrap_or(0),
            )
        });
        let age = self
            .columns
            .is_empty()
            .then(|| define("Age", "date", "", 0));
        [define("Name", "string", "name", 0)]
            .into_iter()
            .chain(own)
            .chain(age)
            .collect()
    }

    pub fn cells(&self, stored: &Object, now: Timestamp) -> Result<Vec<Value>> {
        let object = self.show(stored)?.to_value()?;
        let cell = |column: &CustomResourceColumnDefinition| {
            let value = *path::select(&object, &column.json_path)?.first()?;
            Some(match (&*column.type_, value) {
                ("date", Value::String(text)) => cell::since(text.parse().ok(), now).into(),
                ("string", Value::String(_))
                | ("boolean", Value::Bool(_))
                | ("integer" | "number", Value::Number(_)) => value.clone(),
                ("string", other) if !other.is_null() => other.to_string().into(),
                _ => return None,
            })
        };
        let own = self
            .columns
            .iter()
            .map(|column| cell(column).unwrap_or_default());
        let age = self
            .columns
            .is_empty()
            .then(|| cell::age(&stored.metadata, now).into());
        Ok([stored.name().into()]
            .into_iter()
            .chain(own)
            .chain(age)
            .collect())
    }
}
