//! The ways to say how an object should change.
//!
//! A *JSON patch* is a list of operations. A *merge patch* is a partial object, in which `null`
//! removes a field and a list replaces the old one. A *strategic merge patch*, Kubernetes' own,
//! also merges some lists item by item: the schema table says which, and by what key. Keys that
//! begin with `$` are its directives:
//!
//! | directive | meaning |
//! |---|---|
//! | `$patch: replace` or `delete` | do that to the object or list that holds it |
//! | `$retainKeys` | remove every field of this object but these |
//! | `$deleteFromPrimitiveList/F` | remove these values from the list `F` |
//! | `$setElementOrder/F` | put the list `F` in this order |
//!
//! The fourth way, server-side apply, is in [`managed`](crate::managed).

use json_patch::PatchOperation;
use serde_json::{Map, Value};

use crate::{
    document::depth,
    error::{ApiError, Result},
    limits::{MAX_BODY_BYTES, MAX_LIST_ITEMS, MAX_PATCH_DEPTH},
    schema::{Field, Message},
};

/// A patch's format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatchType {
    Apply,
    Json,
    Merge,
    Strategic,
}

impl PatchType {
    /// The formats that a kind takes. A custom one has no merge keys for a strategic patch to go by.
    pub fn all(is_custom: bool) -> &'static [Self] {
        &[Self::Strategic, Self::Apply, Self::Json, Self::Merge][usize::from(is_custom)..]
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Apply => "application/apply-patch+yaml",
            Self::Json => "application/json-patch+json",
            Self::Merge => "application/merge-patch+json",
            Self::Strategic => "application/strategic-merge-patch+json",
        }
    }

    pub fn named(media_type: &str, is_custom: bool) -> Result<Self> {
        let all = Self::all(is_custom).iter().copied();
        all.clone()
            .find(|t| t.media_type() == media_type)
            .ok_or_else(|| {
                let all = Vec::from_iter(all.map(Self::media_type)).join(", ");
                ApiError::unsupported_media(format!(
                    "{media_type:?} is not a patch for this kind; use one of {all}"
                ))
            })
    }

    /// Applies a patch of this format to `target`, which is a `message` if its kind is built in.
    pub fn apply(self, patch: Value, target: &mut Value, message: Option<&Message>) -> Result<()> {
        let malformed =
            |why: String| ApiError::bad_request(format!("the patch is malformed: {why}"));
        match (self, patch) {
            (Self::Json, patch) => {
                let operations: Result<Vec<_>, _> = serde_json::from_value(patch);
                apply_operations(
                    &operations.map_err(|why| malformed(why.to_string()))?,
                    target,
                )?;
            }
            (Self::Strategic, Value::Object(patch)) => {
                *target = merge_object(target.take(), &patch, message).map_err(malformed)?;
            }
            (Self::Merge, patch @ Value::Object(_)) => json_patch::merge(target, &patch),
            _ => return Err(malformed("it must be an object".into())),
        }
        Ok(())
    }
}

/// A few operations that copy an object into itself would fill any memory, so each is weighed.
fn apply_operations(operations: &[PatchOperation], target: &mut Value) -> Result<()> {
    let excessive = || {
        ApiError::too_large(format!(
            "a JSON patch may have {MAX_LIST_ITEMS} operations, go {MAX_PATCH_DEPTH} levels deep, \
             and copy or move {MAX_BODY_BYTES} bytes; split this one up"
        ))
    };
    let mut carried = 0;
    for (index, operation) in operations.iter().enumerate() {
        let source = match operation {
            PatchOperation::Copy(copy) => target.pointer(copy.from.as_str()),
            PatchOperation::Move(shift) => target.pointer(shift.from.as_str()),
            _ => None,
        };
        carried += source.map_or(0, |source| source.to_string().len());
        let deepest = source.map_or(0, depth).max(operation.path().count());
        if index >= MAX_LIST_ITEMS || carried > MAX_BODY_BYTES || deepest > MAX_PATCH_DEPTH {
            return Err(excessive());
        }
        json_patch::patch_unsafe(target, std::slice::from_ref(operation)).map_err(|error| {
            let (path, why) = (error.path, error.kind);
            ApiError::unprocessable(format!(
                "the patch's operation {index} fails at {path}: {why}"
            ))
        })?;
    }
    Ok(())
}

fn merge_object(
    original: Value,
    patch: &Map<String, Value>,
    message: Option<&Message>,
) -> Result<Value, String> {
    let mut merged = match (patch.get("$patch"), original) {
        (Some(directive), _) if directive == "delete" => return Ok(Map::new().into()),
        (Some(directive), _) if directive != "replace" => {
            return Err(format!(
                "$patch must be \"replace\" or \"delete\", not {directive}"
            ));
        }
        (None, Value::Object(original)) => original,
        _ => Map::new(),
    };
    if let Some(kept) = list_at(patch, "$retainKeys")? {
        merged.retain(|key, _| kept.iter().any(|kept| kept == key));
    }
    for (key, change) in patch {
        if key == "$patch" || key == "$retainKeys" {
            continue;
        }
        let list_name = key.strip_prefix("$setElementOrder/");
        let list_name = list_name.or(key.strip_prefix("$deleteFromPrimitiveList/"));
        if list_name.is_some_and(|name| patch.contains_key(name)) {
            continue; // The directive is obeyed when the list's own turn comes.
        }
        let name = list_name.unwrap_or(key);
        let field = message.and_then(|message| message.field(name));
        let original = merged.remove(name).unwrap_or_default();
        let value = match (field, change) {
            (_, Value::Null) if list_name.is_none() => continue,
            (Some(field), Value::Array(_)) if field.is_patched_by("merge") => {
                merge_list(original, patch, field)?
            }
            _ if list_name.is_some() => original,
            (_, Value::Object(change)) => {
                let replace = field.is_some_and(|field| field.is_patched_by("replace"));
                let inner = field.and_then(|field| field.value_type().message());
                merge_object(if replace { Value::Null } else { original }, change, inner)?
            }
            _ => change.clone(),
        };
        merged.insert(name.into(), value);
    }
    Ok(merged.into())
}

fn list_at<'a>(patch: &'a Map<String, Value>, key: &str) -> Result<Option<&'a [Value]>, String> {
    match patch.get(key) {
        None => Ok(None),
        Some(Value::Array(items)) if items.len() <= MAX_LIST_ITEMS => Ok(Some(items)),
        Some(_) => Err(format!(
            "{key} must be a list of at most {MAX_LIST_ITEMS} items"
        )),
    }
}

/// What tells a list's items apart: the merge key's value, or else the whole item.
fn identity<'a>(item: &'a Value, field: &Field) -> &'a Value {
    field.merge_key().map_or(item, |key| &item[key])
}

/// Merges the list `field`. `parent` is the patch of the object that holds it.
fn merge_list(
    original: Value,
    parent: &Map<String, Value>,
    field: &Field,
) -> Result<Value, String> {
    let name = field.name;
    let changes = list_at(parent, name)?.unwrap_or_default();
    let removals = list_at(parent, &format!("$deleteFromPrimitiveList/{name}"))?;
    let order = list_at(parent, &format!("$setElementOrder/{name}"))?;
    let mut items = match original {
        Value::Array(items) if !changes.iter().any(|c| c["$patch"] == "replace") => items,
        _ => Vec::new(),
    };
    let before: Vec<Value> = items.iter().map(|i| identity(i, field).clone()).collect();
    for change in changes
        .iter()
        .filter(|change| change["$patch"] != "replace")
    {
        let id = identity(change, field);
        if id.is_null() {
            let key = field.merge_key().unwrap_or("value");
            return Err(format!(
                "an item of {name} has no {key}, by which that list is merged"
            ));
        }
        if change["$patch"] == "delete" {
            items.retain(|item| identity(item, field) != id);
            continue;
        }
        let place = items.iter().position(|item| identity(item, field) == id);
        let old = place.map(|place| items[place].take()).unwrap_or_default();
        let new = match change {
            Value::Object(change) => merge_object(old, change, field.value_type().message())?,
            scalar => scalar.clone(),
        };
        match place {
            Some(place) => items[place] = new,
            None => items.push(new),
        }
    }
    items.retain(|item| !removals.unwrap_or_default().contains(item));
    Ok(arrange(items, order.unwrap_or(changes), &before, field).into())
}

/// Items that the patch names go in its `order`. Each of the others stays ahead of those that it
/// was ahead of `before`.
fn arrange(items: Vec<Value>, order: &[Value], before: &[Value], field: &Field) -> Vec<Value> {
    let asked = |item: &Value| {
        order
            .iter()
            .position(|o| identity(o, field) == identity(item, field))
    };
    let was = |item: &Value| before.iter().position(|id| id == identity(item, field));
    let (mut named, others): (Vec<_>, Vec<_>) = items.into_iter().partition(|i| asked(i).is_some());
    named.sort_by_cached_key(asked);
    let (mut others, mut arranged) = (others.into_iter().peekable(), Vec::new());
    for item in named {
        let place = was(&item);
        while let Some(other) = others.next_if(|other| was(other).is_some() && was(other) < place) {
            arranged.push(other);
        }
        arranged.push(item);
    }
    arranged.extend(others);
    arranged
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(format: PatchType, patch: Value) -> Result<Value> {
        let mut pod = json!({
            "metadata": {"finalizers": ["a", "b"], "labels": {"x": "1", "y": "2"}},
            "spec": {
                "containers": [{"name": "a", "args": ["1"]}, {"name": "b"}, {"name": "c"}],
                "volumes": [{"name": "v", "emptyDir": {}}],
            },
        });
        let message = Message::of_kind("v1", "Pod").unwrap();
        format.apply(patch, &mut pod, Some(message))?;
        Ok(pod)
    }

    #[test]
    fn lists_merge_by_key_and_keep_upstreams_order() {
        let named = |names: &str| Value::from_iter(names.chars().map(|n| json!({"name": n})));
        for (spec, expected) in [
            (json!({"containers": named("b")}), "abc"),
            (json!({"containers": named("n")}), "nabc"),
            (json!({"containers": named("ca")}), "bca"),
            (
                json!({"containers": [{"name": "b", "$patch": "delete"}]}),
                "ac",
            ),
            (
                json!({"containers": [{"name": "n"}, {"$patch": "replace"}]}),
                "n",
            ),
            (json!({"$setElementOrder/containers": named("cba")}), "cba"),
            (
                json!({"$setElementOrder/containers": named("acn"), "containers": named("n")}),
                "abcn",
            ),
        ] {
            let pod = patched(PatchType::Strategic, json!({"spec": spec})).unwrap();
            let containers = pod["spec"]["containers"].as_array().unwrap();
            let names: String = containers
                .iter()
                .filter_map(|c| c["name"].as_str())
                .collect();
            assert_eq!(names, expected, "{spec}");
        }
    }

    #[test]
    fn directives_remove_what_they_name() {
        let patch = json!({
            "metadata": {"$deleteFromPrimitiveList/finalizers": ["a"], "labels": {"x": null}},
            "spec": {
                "containers": [{"name": "a", "args": ["2"]}],
                "volumes": [{"name": "v", "$retainKeys": ["name", "secret"], "secret": {}}],
            },
        });
        let pod = patched(PatchType::Strategic, patch).unwrap();
        assert_eq!(
            pod["metadata"],
            json!({"finalizers": ["b"], "labels": {"y": "2"}})
        );
        assert_eq!(pod["spec"]["containers"][0]["args"], json!(["2"]));
        assert_eq!(pod["spec"]["volumes"], json!([{"name": "v", "secret": {}}]));
    }

    #[test]
    fn an_item_without_its_merge_key_is_refused() {
        let error = patched(
            PatchType::Strategic,
            json!({"spec": {"containers": [{"image": "x"}]}}),
        );
        assert!(
            error
                .unwrap_err()
                .message
                .contains("containers has no name")
        );
    }

    #[test]
    fn a_json_patch_cannot_grow_without_bound() {
        let copy = |n| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{n}")});
        let error = patched(PatchType::Json, (0..40).map(copy).collect()).unwrap_err();
        assert_eq!(error.code, 413);
    }
}
