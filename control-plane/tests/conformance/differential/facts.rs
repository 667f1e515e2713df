//! An answer as a set of one-line facts, without what differs from run to run.

use std::{collections::BTreeSet, sync::LazyLock};

use http::response::Parts;
use regex::Regex;
use serde_json::{Value, json};

pub type Facts = BTreeSet<String>;

/// The fields whose values a server picks.
const PICKED: [&str; 6] = [
    "continue",
    "healthCheckNodePort",
    "nodePort",
    "resourceVersion",
    "token",
    "uid",
];

/// Times, ages, UIDs, Services' addresses, node ports and generated names.
static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"20[2-9]\d-\d\d-\d\dT[\d:.]+Z",
        r"^(\d+[smhdy]){1,2}$",
        r"[0-9a-f]{8}-[0-9a-f-]{27}",
        r"10\.96\.\d+\.\d+",
        r":3\d{4}/",
        "(access|stem)-[a-z0-9]{5}",
    ];
    Regex::new(&patterns.join("|")).unwrap()
});

pub fn of(head: &Parts, body: &Value) -> Facts {
    let mut facts = Facts::from([format!("code = {}", head.status.as_u16())]);
    let warnings = head
        .headers
        .get_all("warning")
        .iter()
        .map(|value| value.to_str().unwrap());
    facts.extend(
        warnings
            .filter(|text| text.contains(" field \\\""))
            .map(|text| format!("warning = {text}")),
    );
    match body["kind"].as_str() {
        Some("Status") => {
            facts.insert(format!(
                "reason = {}",
                body["reason"].as_str().unwrap_or("none")
            ));
            facts.extend(each(&body["details"]["causes"]).iter().map(|cause| {
                format!(
                    "cause = {} {}",
                    text(&cause["field"]),
                    text(&cause["reason"])
                )
            }));
        }
        Some("Table") => {
            let cells = each(&body["rows"][0]["cells"]);
            for (index, (column, cell)) in each(&body["columnDefinitions"])
                .iter()
                .zip(cells)
                .enumerate()
            {
                let wide = if column["priority"] == 0 {
                    ""
                } else {
                    " (wide)"
                };
                flatten(
                    &format!("column {index} {}{wide}", text(&column["name"])),
                    &text(&cell).into(),
                    &mut facts,
                );
            }
        }
        Some("APIResourceList") => resources(body, &mut facts),
        _ if body["items"].is_array() => {
            let names = Value::from_iter(
                each(&body["items"])
                    .iter()
                    .map(|item| item["metadata"]["name"].clone()),
            );
            let list = json!({"kind": body["kind"], "names": names, "metadata": body["metadata"]});
            flatten("", &list, &mut facts);
        }
        _ => {
            let mut body = body.clone();
            let record = body.pointer_mut("/metadata/managedFields").map(Value::take);
            for owner in each(&record.unwrap_or_default()) {
                let who = ["manager", "operation", "subresource"]
                    .map(|field| owner[field].as_str().unwrap_or_default());
                places(
                    &format!("owner {}: ", who.join(" ").trim()),
                    &owner["fieldsV1"],
                    &mut facts,
                );
            }
            flatten("", &body, &mut facts);
        }
    }
    facts
}

fn each(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}

fn resources(body: &Value, facts: &mut Facts) {
    for resource in each(&body["resources"])
        .iter()
        .filter(|own| !text(&own["name"]).contains('/'))
    {
        for field in [
            "kind",
            "singularName",
            "namespaced",
            "shortNames",
            "categories",
            "verbs",
        ] {
            let mut words = resource[field]
                .as_array()
                .map_or(vec![text(&resource[field])], |all| {
                    all.iter().map(text).collect()
                });
            words.retain(|word| word != "null");
            words.sort();
            facts.insert(format!(
                "{} {field} = {}",
                text(&resource["name"]),
                words.join(",")
            ));
        }
    }
}

/// A null or an empty string says no more than a missing field.
fn flatten(path: &str, value: &Value, facts: &mut Facts) {
    let is_empty = |value: &Value| value.is_null() || value == "";
    let shown = match value {
        _ if is_empty(value) => return,
        Value::Object(fields) if fields.values().all(is_empty) => "{}".into(),
        Value::Object(fields) => {
            return fields
                .iter()
                .for_each(|(name, value)| flatten(&format!("{path}.{name}"), value, facts));
        }
        Value::Array(items) => {
            return items
                .iter()
                .enumerate()
                .for_each(|(n, item)| flatten(&format!("{path}[{n}]"), item, facts));
        }
        _ if PICKED.contains(&path.rsplit('.').next().unwrap()) => "*".into(),
        Value::String(text) => format!("{:?}", VARYING.replace_all(text, "*")),
        other => other.to_string(),
    };
    facts.insert(format!("{path} = {shown}"));
}

fn places(path: &str, fields: &Value, facts: &mut Facts) {
    let steps = fields.as_object().into_iter().flatten();
    for (step, below) in steps.clone() {
        places(
            &format!("{path}/{}", step.trim_start_matches("f:")),
            below,
            facts,
        );
    }
    facts.extend((steps.count() == 0).then(|| VARYING.replace_all(path, "*").into_owned()));
}

/// What sets the answer for an altered object apart from that for the `plain` one, owners aside.
pub fn beyond(facts: Facts, plain: &Facts) -> Facts {
    if facts.iter().any(|fact| fact.starts_with("reason = ")) {
        return facts;
    }
    let path = |fact: &str| fact.split(" = ").next().unwrap().to_owned();
    let paths = Facts::from_iter(facts.iter().map(|fact| path(fact)));
    let lost = plain
        .iter()
        .map(|fact| path(fact))
        .filter(|path| !paths.contains(path));
    let new = facts
        .iter()
        .filter(|fact| !plain.contains(*fact) || fact.starts_with("code"));
    let all = new
        .cloned()
        .chain(lost.map(|path| format!("{path} is gone")));
    all.filter(|fact| !fact.starts_with("owner ")).collect()
}

/// Only how the request ended.
pub fn outcome(mut facts: Facts) -> Facts {
    facts.retain(|fact| {
        ["code", "reason", "cause", ".kind", ".metadata.finalizers"]
            .iter()
            .any(|start| fact.starts_with(start))
    });
    facts
}
