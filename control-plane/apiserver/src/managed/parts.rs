//! Divides values into the parts that can be owned, and compares, merges and removes those.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::{Map, Value};

use super::fields::Fields;
use crate::schema::shape::{Items, Shape};

/// A value's parts in order, each with the step that leads to it.
type Parts<'v, 's> = Vec<(String, &'v Value, Shape<'s>)>;

/// The step to a list's item, unless the list is one value.
fn step_to(item: &Value, list: Shape) -> Option<String> {
    match list.items() {
        Items::Atomic => None,
        Items::Set => Some(format!("v:{item}")),
        Items::Keyed(names) => {
            let key = |name: &str| {
                let given = item.get(name).filter(|value| !value.is_null()).cloned();
                Some((
                    name.to_owned(),
                    given.or_else(|| list.item().default_key(name))?,
                ))
            };
            let keys: Map<String, Value> = names.into_iter().filter_map(key).collect();
            Some(format!("k:{}", Value::from(keys)))
        }
    }
}

/// The parts of a value, unless it is indivisible.
fn divide<'v, 's>(value: &'v Value, shape: Shape<'s>) -> Option<Parts<'v, 's>> {
    match (value, shape.items()) {
        (Value::Object(fields), _) if !shape.is_atomic() => {
            let part = |(name, value): (&String, &'v Value)| {
                (format!("f:{name}"), value, shape.field(name))
            };
            Some(fields.iter().map(part).collect())
        }
        (Value::Array(items), Items::Keyed(_)) => {
            let part = |item| Some((step_to(item, shape)?, item, shape.item()));
            items.iter().map(part).collect()
        }
        (Value::Array(items), Items::Set) => {
            let part = |item| Some((step_to(item, shape)?, &Value::Null, Shape::Unknown));
            items.iter().map(part).collect()
        }
        _ => None,
    }
}

/// The places that a configuration has an opinion on. Fails if a list's items cannot be told apart.
pub fn named_by(config: &Value, shape: Shape) -> Result<Fields, String> {
    let Some(parts) = divide(config, shape) else {
        return Ok(Fields::here());
    };
    let (mut fields, mut seen) = (Fields::default(), BTreeSet::new());
    for (step, value, inner) in parts {
        let name = step.strip_prefix("f:");
        if step == "k:{}" {
            return Err(": an item has none of the fields by which this list is merged".into());
        } else if !seen.insert(step.clone()) {
            return Err(format!(": duplicate entries for key {}", &step[2..]));
        }
        let place = |why| {
            name.map_or(format!("[{}]{why}", &step[2..]), |name| {
                format!(".{name}{why}")
            })
        };
        let mut below = named_by(value, inner).map_err(place)?;
        // Naming a field of `spec` is no opinion on whether there should be a `spec`.
        let is_declared = name.is_some_and(|name| shape.declared(name).is_some());
        below.is_member |= !is_declared || value.as_object().is_some_and(Map::is_empty);
        fields.insert(step, below);
    }
    Ok(fields)
}

/// How two values differ.
#[derive(Default)]
pub struct Difference {
    /// The places that were added or given another value.
    pub changed: Fields,
    pub removed: Fields,
}

/// Compares two whole objects.
pub fn compare(old: &Value, new: &Value, shape: Shape) -> Difference {
    compare_at(Some(old), Some(new), shape, true)
}

fn compare_at(old: Option<&Value>, new: Option<&Value>, shape: Shape, existed: bool) -> Difference {
    let mut difference = Difference::default();
    if old == new {
        return difference;
    }
    let parts = |value: Option<_>| value.map_or(Some(Vec::new()), |value| divide(value, shape));
    let (before, after) = (parts(old), parts(new));
    let is_divisible = before.is_some() && after.is_some();
    difference.changed.is_member = new.is_some() && !(existed && is_divisible);
    difference.removed.is_member = new.is_none();
    let mut pairs = BTreeMap::new();
    for (step, value, inner) in before.unwrap_or_default() {
        pairs.insert(step, (Some(value), None, inner));
    }
    for (step, value, inner) in after.unwrap_or_default() {
        pairs.entry(step).or_insert((None, None, inner)).1 = Some(value);
    }
    for (step, (old, new, inner)) in pairs {
        let existed = old.is_some() || (existed && inner.is_always_there());
        let below = compare_at(old, new, inner, existed);
        difference.changed.insert(step.clone(), below.changed);
        difference.removed.insert(step, below.removed);
    }
    difference
}

/// Lays a configuration over the live value. Nothing is taken away.
pub fn merge(live: Value, config: &Value, shape: Shape) -> Value {
    let is_divisible = divide(&live, shape).is_some();
    match (live, config) {
        (live, Value::Null) if is_divisible => live,
        (Value::Object(mut fields), Value::Object(wanted)) if is_divisible => {
            for (name, wanted) in wanted {
                let live = fields.remove(name).unwrap_or_default();
                fields.insert(name.clone(), merge(live, wanted, shape.field(name)));
            }
            fields.into()
        }
        (Value::Array(items), Value::Array(wanted)) if is_divisible => {
            merge_items(&items, wanted, shape).into()
        }
        _ => config.clone(),
    }
}

/// The wanted items go in their own order. Each of the others stays where it was among them.
fn merge_items(live: &[Value], wanted: &[Value], list: Shape) -> Vec<Value> {
    let labelled = |item| (step_to(item, list), item);
    let mut live: VecDeque<_> = live.iter().map(labelled).collect();
    let wanted: Vec<_> = wanted.iter().map(labelled).collect();
    let by_step: BTreeMap<_, _> = live.iter().cloned().collect();
    let named: BTreeSet<_> = wanted.iter().map(|(step, _)| step).collect();
    let steps = wanted.iter().map(|(step, _)| step);
    let mut shared = steps.filter(|step| by_step.contains_key(*step)).peekable();
    let mut merged = Vec::new();
    for (step, item) in &wanted {
        while let Some((passed, other)) =
            live.pop_front_if(|(next, _)| shared.peek() != Some(&&*next))
        {
            merged.extend((!named.contains(&passed)).then(|| other.clone()));
        }
        shared.next_if_eq(&step);
        let old = by_step.get(step).copied().cloned().unwrap_or_default();
        merged.push(merge(old, item, list.item()));
    }
    live.retain(|(step, _)| !named.contains(step));
    merged.extend(live.into_iter().map(|(_, item)| item.clone()));
    merged
}

/// Removes what a writer had `applied` before, unless it is still `owned` by anybody.
pub fn prune(value: &mut Value, applied: &Fields, owned: &Fields, shape: Shape) {
    let stays =
        |step: &str, part: &mut Value, inner: Shape| match (applied.get(step), owned.get(step)) {
            (None, _) => true,
            // An item goes with its last owner, even if others have written within it.
            (Some(applied), Some(owned))
                if step.starts_with("f:") || owned.is_member || !applied.is_member =>
            {
                prune(part, applied, owned, inner);
                true
            }
            (Some(applied), _) => !step.starts_with("f:") && !applied.is_member,
        };
    match value {
        Value::Object(fields) if !shape.is_atomic() => {
            fields.retain(|name, part| stays(&format!("f:{name}"), part, shape.field(name)));
        }
        Value::Array(items) => {
            items.retain_mut(|item| {
                step_to(item, shape).is_none_or(|step| stays(&step, item, shape.item()))
            });
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema::Message;

    #[test]
    fn items_that_the_configuration_does_not_name_keep_their_places() {
        let metadata = Shape::of(Message::metadata());
        let object = |names: &str| json!({"finalizers": Vec::from_iter(names.chars())});
        for (live, wanted, expected) in [
            ("abc", "b", "abc"),
            ("abc", "n", "abcn"),
            ("abc", "nb", "anbc"),
            ("abc", "ca", "bca"),
            ("aab", "a", "ab"),
        ] {
            assert_eq!(
                merge(object(live), &object(wanted), metadata),
                object(expected),
                "{wanted}"
            );
        }
    }
}
