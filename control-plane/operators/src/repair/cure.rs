//! What it takes to make a built-in object right again.
//!
//! As in Kubernetes, a role gets back the rules that it has lost and a binding its subjects, while
//! what an administrator has added stays.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// Either annotation, with its value, has an object left as an administrator has made it.
const HANDS_OFF: [(&str, &str); 2] = [
    ("quorumpi.io/unmanaged", "true"),
    ("rbac.authorization.kubernetes.io/autoupdate", "false"),
];
/// What the annotations that mark a default class end with.
const DEFAULT_MARK: &str = "/is-default-class";
/// The fields that cannot change. An object that has one wrong must be made anew.
const FIXED: [&str; 5] = [
    "/roleRef/name",
    "/provisioner",
    "/spec/controller",
    "/spec/clusterIP",
    "/value",
];
/// The fields that decide where a Service leads.
const ROUTING: [&str; 5] = ["ports", "selector", "type", "externalIPs", "externalName"];

#[derive(Debug, PartialEq)]
pub enum Cure {
    /// It is right.
    None,
    /// An administrator has taken it over.
    Leave,
    /// A controller will mend it.
    Wait,
    Create(Value),
    Update(Value),
    /// Deletes it, if it is still at this resource version.
    Delete(String),
}

/// Whether annotations make a class the default one.
pub fn is_default(annotations: &BTreeMap<String, String>) -> bool {
    annotations
        .iter()
        .any(|(key, value)| key.ends_with(DEFAULT_MARK) && value == "true")
}

pub fn is_damaged(wanted: &Value, found: &Value) -> bool {
    !matches!(
        of(wanted, Some(found.clone()), true),
        Cure::None | Cure::Leave
    )
}

/// `has_rival` says that another class is the default, which is an administrator's to choose.
pub fn of(wanted: &Value, found: Option<Value>, has_rival: bool) -> Cure {
    let mut wanted = wanted.clone();
    if has_rival && let Some(metadata) = wanted["metadata"].as_object_mut() {
        metadata.remove("annotations");
    }
    let is_service = wanted["kind"] == "Service";
    let Some(found) = found else {
        return if is_service {
            Cure::Wait
        } else {
            Cure::Create(wanted)
        };
    };
    let annotations = &found["metadata"]["annotations"];
    if HANDS_OFF
        .iter()
        .any(|(key, value)| annotations[key] == *value)
    {
        return Cure::Leave;
    }
    let differs = |path: &&str| {
        wanted
            .pointer(path)
            .is_some_and(|it| found.pointer(path) != Some(it))
    };
    if FIXED.iter().any(differs) {
        let version = found["metadata"]["resourceVersion"].as_str();
        return Cure::Delete(version.unwrap_or_default().into());
    }

    let mut mended = found.clone();
    for map in ["labels", "annotations"] {
        for (key, value) in wanted["metadata"][map].as_object().into_iter().flatten() {
            mended["metadata"][map][key] = value.clone();
        }
    }
    let is_same = |a: &Value, b: &Value| (&a["kind"], &a["name"]) == (&b["kind"], &b["name"]);
    restore(&mut mended, &wanted, "subjects", is_same);
    if is_service {
        for field in ROUTING
            .iter()
            .filter(|field| found["spec"][field] != wanted["spec"][field])
        {
            mended["spec"][field] = wanted["spec"][field].clone();
        }
    }
    let mut with_rules = mended.clone();
    restore(&mut with_rules, &wanted, "rules", Value::eq);
    if wanted["aggregationRule"].is_null() {
        mended = with_rules;
    } else if found["aggregationRule"].is_null() {
        mended["aggregationRule"] = wanted["aggregationRule"].clone();
    } else if mended == found && with_rules != found {
        return Cure::Wait;
    }
    if mended == found {
        Cure::None
    } else {
        Cure::Update(mended)
    }
}

/// Adds to one of an object's lists the wanted items that it lacks.
fn restore(
    object: &mut Value,
    wanted: &Value,
    list: &str,
    is_same: impl Fn(&Value, &Value) -> bool,
) {
    for item in wanted[list].as_array().into_iter().flatten() {
        let mut items = object[list].as_array().cloned().unwrap_or_default();
        if !items.iter().any(|had| is_same(had, item)) {
            items.push(item.clone());
            object[list] = json!(items);
        }
    }
}
