//! Validates a custom object against its schema.
//!
//! A part that an update leaves as it was is not looked at. So a definition can be made stricter
//! without locking up the objects that there already are.

use std::collections::BTreeSet;

use serde_json::{Map, Number, Value};

use super::{
    pattern::has_format,
    schema::{Schema, join},
};
use crate::validation::Problems;

pub fn check(
    schema: &Schema,
    value: &Value,
    old: Option<&Value>,
    path: &str,
    problems: &mut Problems,
) {
    if old == Some(value) || (value.is_null() && schema.nullable) {
        return;
    }
    let sort = sort_of(value);
    let wanted = if schema.is_int_or_string {
        "integer,string"
    } else {
        &schema.sort
    };
    let fits = wanted
        .split(',')
        .any(|wanted| wanted == sort || (wanted, sort) == ("number", "integer"));
    if !fits && !wanted.is_empty() {
        return problems.wrong_type(
            path,
            sort,
            format!("{path} in body must be of type {wanted}: {sort:?}"),
        );
    }
    if !schema.allowed.is_empty() && !schema.allowed.contains(value) {
        problems.unsupported(path, value, &schema.allowed);
    }
    match value {
        Value::String(text) => check_string(schema, text, path, problems),
        Value::Number(number) => check_number(schema, number, path, problems),
        Value::Array(items) => check_list(schema, items, old, path, problems),
        Value::Object(fields) => check_object(schema, fields, old, path, problems),
        Value::Null | Value::Bool(_) => {}
    }
    check_alternatives(schema, value, old, path, problems);
}

fn sort_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|n| n.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn check_string(schema: &Schema, text: &str, path: &str, problems: &mut Problems) {
    let length = text.chars().count();
    problems.at_most_bytes(path, length, schema.max_length.unwrap_or(usize::MAX));
    if let Some(least) = schema.min_length.filter(|least| length < *least) {
        problems.invalid(
            path,
            text,
            format!("{path} in body should be at least {least} chars long"),
        );
    }
    if let Some(pattern) = &schema.pattern
        && !pattern
            .regex()
            .as_ref()
            .is_ok_and(|regex| regex.is_match(text))
    {
        problems.invalid(
            path,
            text,
            format!("{path} in body should match '{}'", pattern.text),
        );
    }
    if let Some(format) = schema
        .format
        .as_ref()
        .filter(|format| !has_format(text, format))
    {
        problems.wrong_type(
            path,
            text,
            format!("{path} in body must be of type {format}"),
        );
    }
}

fn check_number(schema: &Schema, number: &Number, path: &str, problems: &mut Problems) {
    let real = |number: &Number| number.as_f64().unwrap_or_default();
    let mut refuse =
        |rule: String| problems.invalid(path, number, format!("{path} in body should be {rule}"));
    for (bound, is_exclusive, side, sign) in [
        (&schema.minimum, schema.exclusive_minimum, "greater", 1.0),
        (&schema.maximum, schema.exclusive_maximum, "less", -1.0),
    ] {
        let Some(bound) = bound else { continue };
        match sign * (real(number) - real(bound)) {
            margin if is_exclusive && margin <= 0.0 => refuse(format!("{side} than {bound}")),
            margin if margin < 0.0 => refuse(format!("{side} than or equal to {bound}")),
            _ => {}
        }
    }
    if let Some(step) = &schema.multiple_of {
        let times = real(number) / real(step);
        if (times - times.round()).abs() > 1e-9 {
            refuse(format!("a multiple of {step}"));
        }
    }
    let is_wide = !(f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&real(number));
    if is_wide && schema.format.as_deref() == Some("int32") {
        refuse("a 32-bit integer".into());
    }
}

fn check_size(
    size: usize,
    (least, most): (Option<usize>, Option<usize>),
    path: &str,
    problems: &mut Problems,
) {
    if let Some(least) = least.filter(|least| size < *least) {
        problems.invalid(
            path,
            size,
            format!("{path} in body should have at least {least} items"),
        );
    }
    problems.at_most_items(path, size, most.unwrap_or(usize::MAX));
}

fn check_list(
    schema: &Schema,
    items: &[Value],
    old: Option<&Value>,
    path: &str,
    problems: &mut Problems,
) {
    check_size(
        items.len(),
        (schema.min_items, schema.max_items),
        path,
        problems,
    );
    let identity = |item: &Value| match schema.list_type.as_deref()? {
        "set" => Some(item.clone()),
        "map" => Some(
            schema
                .list_keys
                .iter()
                .map(|key| (key, item[key].clone()))
                .collect(),
        ),
        _ => None,
    };
    let earlier = old.and_then(Value::as_array).into_iter().flatten();
    let earlier = earlier.filter_map(|item| Some((identity(item)?.to_string(), item)));
    let (earlier, mut seen) = (
        std::collections::BTreeMap::from_iter(earlier),
        BTreeSet::new(),
    );
    for (index, item) in items.iter().enumerate() {
        let (path, identity) = (format!("{path}[{index}]"), identity(item));
        let old = identity
            .as_ref()
            .and_then(|identity| earlier.get(&identity.to_string()).copied());
        if let Some(identity) = identity.filter(|identity| !seen.insert(identity.to_string())) {
            problems.duplicate(&path, identity);
        }
        schema
            .items
            .iter()
            .for_each(|each| check(each, item, old, &path, problems));
    }
}

fn check_object(
    schema: &Schema,
    fields: &Map<String, Value>,
    old: Option<&Value>,
    path: &str,
    problems: &mut Problems,
) {
    check_size(
        fields.len(),
        (schema.min_properties, schema.max_properties),
        path,
        problems,
    );
    let implied = ["apiVersion", "kind"]
        .into_iter()
        .filter(|_| schema.is_resource);
    let required: BTreeSet<&str> = schema
        .required
        .iter()
        .map(String::as_str)
        .chain(implied)
        .collect();
    for name in required
        .into_iter()
        .filter(|name| !fields.contains_key(*name))
    {
        problems.required(join(path, name), "");
    }
    for (name, value) in fields {
        if let Some(inner) = schema.field(name) {
            check(
                inner,
                value,
                old.and_then(|old| old.get(name)),
                &join(path, name),
                problems,
            );
        }
    }
}

fn check_alternatives(
    schema: &Schema,
    value: &Value,
    old: Option<&Value>,
    path: &str,
    problems: &mut Problems,
) {
    schema
        .all_of
        .iter()
        .for_each(|part| check(part, value, old, path, problems));
    let holds = |alternative: &&Schema| {
        let mut found = Problems::default();
        check(alternative, value, None, path, &mut found);
        found.is_empty()
    };
    let count = |alternatives: &[Schema]| {
        (!alternatives.is_empty()).then(|| alternatives.iter().filter(holds).count())
    };
    for (is_broken, rule) in [
        (
            count(&schema.any_of) == Some(0),
            "validate at least one schema (anyOf)",
        ),
        (
            count(&schema.one_of).is_some_and(|count| count != 1),
            "validate one and only one schema (oneOf)",
        ),
        (
            schema.not.as_deref().filter(holds).is_some(),
            "not validate the schema (not)",
        ),
    ] {
        if is_broken {
            problems.invalid(path, sort_of(value), format!("{path:?} must {rule}"));
        }
    }
}
