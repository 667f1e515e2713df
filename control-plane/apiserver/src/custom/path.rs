//! The JSONPath that definitions use: `.spec.size`, `.items[0]`, `.items[*]`, `.labels['a/b']` and
//! `.conditions[?(@.type=="Ready")].status`.
//!
//! Left out: slices, unions, recursive descent, and comparisons other than `==` and `!=`.

use serde_json::{Value, json};

use crate::limits::MAX_PATCH_DEPTH;

/// Whether a path only names fields, as `.spec.size` does.
pub fn is_plain(path: &str) -> bool {
    let is_name = |step: &str| !step.is_empty() && !step.contains(['[', '\\', '"']);
    let steps = path.strip_prefix('.').map(|path| path.split('.'));
    steps.is_some_and(|mut steps| {
        steps.by_ref().take(MAX_PATCH_DEPTH).all(is_name) && steps.next().is_none()
    })
}

/// The value at a plain path, or null.
pub fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.trim_start_matches('.')
        .split('.')
        .fold(value, |value, step| &value[step])
}

/// Sets the value at a plain path, making objects on the way.
pub fn put(mut value: &mut Value, path: &str, new: Value) {
    for step in path.trim_start_matches('.').split('.') {
        if !value.is_object() {
            *value = json!({});
        }
        value = &mut value[step];
    }
    *value = new;
}

/// The values that a path selects, or nothing if it is not understood.
pub fn select<'a>(value: &'a Value, mut path: &str) -> Option<Vec<&'a Value>> {
    let mut found = vec![value];
    while !path.is_empty() {
        let inside;
        if let Some(rest) = path.strip_prefix('.') {
            (inside, path) = name(rest);
            if inside.is_empty() && !path.starts_with('[') {
                return None;
            }
            found = found
                .into_iter()
                .flat_map(|value| child(value, &inside))
                .collect();
        } else if let Some(rest) = path.strip_prefix("[?(@") {
            let (test, rest) = rest.split_once(")]")?;
            let (place, wanted, is_equal) = match (test.split_once("=="), test.split_once("!=")) {
                (Some((place, wanted)), _) => (place.trim(), wanted.trim(), true),
                (_, other) => other.map(|(place, wanted)| (place.trim(), wanted.trim(), false))?,
            };
            let wanted =
                serde_json::from_str(wanted).unwrap_or_else(|_| json!(wanted.trim_matches('\'')));
            let items = found.into_iter().filter_map(Value::as_array).flatten();
            (found, path) = (
                items
                    .filter(|item| (*at(item, place) == wanted) == is_equal)
                    .collect(),
                rest,
            );
        } else {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            let quoted = index
                .strip_prefix(['\'', '"'])
                .and_then(|text| text.strip_suffix(['\'', '"']));
            if quoted.is_none() && index != "*" && index.parse::<isize>().is_err() {
                return None;
            }
            (inside, path) = (quoted.unwrap_or(index).replace('\\', ""), rest);
            found = found
                .into_iter()
                .flat_map(|value| child(value, &inside))
                .collect();
        }
    }
    Some(found)
}

/// Splits off a field's name, in which a dot has a backslash before it.
fn name(path: &str) -> (String, &str) {
    let is_end =
        |(place, c): &(usize, char)| matches!(c, '.' | '[') && !path[..*place].ends_with('\\');
    let (name, rest) = path.split_at(
        path.char_indices()
            .find(is_end)
            .map_or(path.len(), |end| end.0),
    );
    (name.replace('\\', ""), rest)
}

fn child<'a>(value: &'a Value, step: &str) -> Vec<&'a Value> {
    match (value, step, step.parse::<isize>()) {
        (_, "", _) => vec![value],
        (Value::Array(items), "*", _) => items.iter().collect(),
        (Value::Object(fields), "*", _) => fields.values().collect(),
        (Value::Array(items), _, Ok(index)) => {
            let start = if index < 0 { items.len() } else { 0 };
            Vec::from_iter(
                start
                    .checked_add_signed(index)
                    .and_then(|index| items.get(index)),
            )
        }
        _ => Vec::from_iter(value.get(step)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_selects_what_kubectl_would() {
        let value =
            json!({"a.b": 1, "list": [{"type": "Ready", "n": 2}, {"type": "Other", "n": 3}]});
        for (path, expected) in [
            (r".a\.b", json!([1])),
            (".['a.b']", json!([1])),
            (".list[*].n", json!([2, 3])),
            (".list[-1].n", json!([3])),
            (r#".list[?(@.type=="Ready")].n"#, json!([2])),
            (".list[?(@.type != 'Ready')].n", json!([3])),
            (".missing[0].n", json!([])),
            (".list[0:1]", Value::Null),
            ("..n", Value::Null),
        ] {
            assert_eq!(json!(select(&value, path)), expected, "{path}");
        }
    }
}
