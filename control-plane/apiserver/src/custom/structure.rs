//! Checks that a definition's schema is *structural*: that it says, with no references and no
//! alternatives, what type each field has. Only then can an object be pruned and defaulted.

use serde::Deserialize;
use serde_json::Value;

use super::{
    check::check,
    schema::{Additional, Schema},
};
use crate::{kinds::Admission, validation::Problems};

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
const UNSUPPORTED: [&str; 6] = [
    "$ref",
    "additionalItems",
    "definitions",
    "dependencies",
    "id",
    "patternProperties",
];
const CEL_RULES: &str = "x-kubernetes-validations";

/// Checks the schema of a whole object, which is at `path` in its definition.
pub fn check_root(json: &Value, path: &str, admission: &mut Admission) {
    let schema = match Schema::deserialize(json) {
        Ok(schema) => schema,
        Err(why) => return admission.problems.invalid(path, "object", why),
    };
    let problems = &mut admission.problems;
    if !matches!(&*schema.sort, "" | "object") {
        problems.invalid(
            format!("{path}.type"),
            &schema.sort,
            "must be object at the root",
        );
    }
    if let Some(metadata) = schema.properties.get("metadata") {
        let is_name = |(name, inner): (&String, &Schema)| {
            matches!(&**name, "name" | "generateName") && inner.default.is_none()
        };
        if !metadata.properties.iter().all(is_name) || metadata.default.is_some() {
            let why = "must not specify anything other than name and generateName, and no default";
            problems.forbidden(format!("{path}.properties[metadata]"), why);
        }
    }
    let mut walk = Walk {
        problems,
        has_rules: false,
    };
    walk.node(&schema, json, path, false);
    if walk.has_rules {
        admission.warnings.push(format!(
            "{CEL_RULES}: quorumpi stores CEL rules, but does not enforce them"
        ));
    }
}

struct Walk<'a> {
    problems: &'a mut Problems,
    has_rules: bool,
}

impl Walk<'_> {
    /// A schema under `allOf`, `anyOf`, `oneOf` or `not` only validates, and so needs no types.
    fn node(&mut self, schema: &Schema, json: &Value, path: &str, only_validates: bool) {
        self.has_rules |= json.get(CEL_RULES).is_some();
        self.keywords(schema, json, path);
        if !only_validates {
            self.structure(schema, path);
            self.list(schema, path);
            self.default(schema, path);
        }
        for (name, inner) in &schema.properties {
            self.node(
                inner,
                &json["properties"][name],
                &format!("{path}.properties[{name}]"),
                only_validates,
            );
        }
        for (name, inner) in [
            ("additionalProperties", schema.entries()),
            ("items", schema.items.as_deref()),
            ("not", schema.not.as_deref()),
        ] {
            if let Some(inner) = inner {
                self.node(
                    inner,
                    &json[name],
                    &format!("{path}.{name}"),
                    only_validates || name == "not",
                );
            }
        }
        for (name, alternatives) in [
            ("allOf", &schema.all_of),
            ("anyOf", &schema.any_of),
            ("oneOf", &schema.one_of),
        ] {
            for (index, inner) in alternatives.iter().enumerate() {
                self.node(
                    inner,
                    &json[name][index],
                    &format!("{path}.{name}[{index}]"),
                    true,
                );
            }
        }
    }

    fn keywords(&mut self, schema: &Schema, json: &Value, path: &str) {
        let problems = &mut *self.problems;
        for keyword in UNSUPPORTED
            .into_iter()
            .filter(|keyword| json.get(keyword).is_some())
        {
            problems.forbidden(
                format!("{path}.{keyword}"),
                format!("{keyword} is not supported"),
            );
        }
        if json["uniqueItems"] == true {
            problems.forbidden(
                format!("{path}.uniqueItems"),
                "use `x-kubernetes-list-type: set`",
            );
        }
        let sort = Some(&*schema.sort).filter(|sort| !sort.is_empty());
        problems.one_of(format!("{path}.type"), sort, &TYPES);
        if let Some(pattern) = &schema.pattern
            && let Err(why) = pattern.regex()
        {
            problems.invalid(
                format!("{path}.pattern"),
                &pattern.text,
                format!("must be a valid regular expression: {why}"),
            );
        }
        let is_open = matches!(
            schema.additional_properties,
            None | Some(Additional::Anything(true))
        );
        if !is_open && !schema.properties.is_empty() {
            let why = "additionalProperties and properties are mutually exclusive";
            problems.forbidden(format!("{path}.additionalProperties"), why);
        }
    }

    fn structure(&mut self, schema: &Schema, path: &str) {
        if schema.sort.is_empty() && !schema.is_int_or_string && !schema.keeps_unknown {
            self.problems
                .required(format!("{path}.type"), "must not be empty");
        } else if schema.sort == "array" && schema.items.is_none() {
            self.problems
                .required(format!("{path}.items"), "must be specified");
        }
        let map_type = schema.map_type.as_deref();
        self.problems.one_of(
            format!("{path}.x-kubernetes-map-type"),
            map_type,
            &["atomic", "granular"],
        );
    }

    fn list(&mut self, schema: &Schema, path: &str) {
        let (list_type, keys) = (
            schema.list_type.as_deref(),
            format!("{path}.x-kubernetes-list-map-keys"),
        );
        self.problems.one_of(
            format!("{path}.x-kubernetes-list-type"),
            list_type,
            &["atomic", "map", "set"],
        );
        let Some(item) = schema.items.as_deref().filter(|_| list_type == Some("map")) else {
            return;
        };
        if schema.list_keys.is_empty() {
            self.problems
                .required(&keys, "must not be empty if x-kubernetes-list-type is map");
        }
        for key in &schema.list_keys {
            match item.properties.get(key) {
                None => self.problems.invalid(
                    &keys,
                    &schema.list_keys,
                    "entries must all be names of item properties",
                ),
                Some(field) if field.default.is_none() && !item.required.contains(key) => {
                    let why = "a key of a list must have a default or be required";
                    self.problems
                        .required(format!("{path}.items.properties[{key}].default"), why);
                }
                Some(_) => {}
            }
        }
    }

    fn default(&mut self, schema: &Schema, path: &str) {
        let Some(given) = &schema.default else { return };
        let (mut value, path) = (given.clone(), format!("{path}.default"));
        if !schema
            .prune(&mut value)
            .is_ok_and(|unknown| unknown.is_empty())
        {
            self.problems
                .invalid(&path, given, "must not have unknown fields");
        }
        schema.fill(&mut value);
        check(schema, &value, None, &path, self.problems);
    }
}
