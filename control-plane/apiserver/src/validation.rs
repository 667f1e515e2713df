//! Collects what is wrong with an object, and checks what all kinds share.
//!
//! Validation does not stop at the first mistake. Each is noted with its field's path, and the
//! user gets them all in one 422.

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use quorumpi_api::selector::{Selector, is_dns_subdomain, is_label_key, is_label_value};
use serde::Serialize;
use serde_json::json;

use crate::{
    error::{ApiError, Result},
    limits::{MAX_ANNOTATION_BYTES, MAX_REMARK_CHARS, MAX_REMARKS},
};

/// The finalizer under which the garbage collector sets an object's dependents free.
pub const ORPHAN_FINALIZER: &str = "orphan";
/// The finalizer under which it deletes them before their owner.
pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

const KEY_RULE: &str = "must be up to 63 letters, digits and inner '-', '_' or '.', after an \
    optional DNS name and '/' (e.g. 'app' or 'example.com/tier')";

/// What a name may look like.
#[derive(Clone, Copy, Debug)]
pub enum NameRule {
    /// One part of a DNS name.
    Label,
    /// The same, beginning with a letter.
    LetterLabel,
    /// A whole DNS name.
    Subdomain,
    /// Anything that can be one step of a URL's path.
    PathSegment,
}

/// The mistakes found so far.
#[derive(Debug, Default)]
pub struct Problems(Vec<Cause>);

#[derive(Debug, PartialEq, Serialize)]
struct Cause {
    reason: &'static str,
    message: String,
    field: String,
}

/// A value as JSON, cut short if it is long.
fn quote(value: impl Serialize) -> String {
    json!(value)
        .to_string()
        .chars()
        .take(MAX_REMARK_CHARS)
        .collect()
}

impl Problems {
    fn add(&mut self, reason: &'static str, field: impl Display, message: String) {
        if self.0.len() < MAX_REMARKS {
            let field = field.to_string();
            self.0.push(Cause {
                reason,
                message,
                field,
            });
        }
    }

    pub fn required(&mut self, field: impl Display, detail: &str) {
        let colon = if detail.is_empty() { "" } else { ": " };
        self.add(
            "FieldValueRequired",
            field,
            format!("Required value{colon}{detail}"),
        );
    }

    pub fn invalid(&mut self, field: impl Display, value: impl Serialize, rule: impl Display) {
        let message = format!("Invalid value: {}: {rule}", quote(value));
        self.add("FieldValueInvalid", field, message);
    }

    pub fn forbidden(&mut self, field: impl Display, why: impl Display) {
        self.add("FieldValueForbidden", field, format!("Forbidden: {why}"));
    }

    pub fn duplicate(&mut self, field: impl Display, value: impl Serialize) {
        self.add(
            "FieldValueDuplicate",
            field,
            format!("Duplicate value: {}", quote(value)),
        );
    }

    pub fn not_found(&mut self, field: impl Display, value: impl Serialize) {
        self.add(
            "FieldValueNotFound",
            field,
            format!("Not found: {}", quote(value)),
        );
    }

    pub fn at_most_bytes(&mut self, field: impl Display, size: usize, limit: usize) {
        if size > limit {
            let message = format!("Too long: may not be more than {limit} bytes");
            self.add("FieldValueTooLong", field, message);
        }
    }

    /// Checks that a value, if there is one, is among the `allowed`.
    pub fn one_of(&mut self, field: impl Display, value: Option<&str>, allowed: &[&str]) {
        if let Some(value) = value.filter(|value| !allowed.contains(value)) {
            self.unsupported(field, value, allowed);
        }
    }

    pub fn unsupported(
        &mut self,
        field: impl Display,
        value: impl Serialize,
        allowed: &[impl Serialize],
    ) {
        let allowed = Vec::from_iter(allowed.iter().take(MAX_REMARKS).map(quote)).join(", ");
        let message = format!(
            "Unsupported value: {}: supported values: {allowed}",
            quote(value)
        );
        self.add("FieldValueNotSupported", field, message);
    }

    pub fn wrong_type(&mut self, field: impl Display, value: impl Serialize, rule: impl Display) {
        self.add(
            "FieldValueTypeInvalid",
            field,
            format!("Invalid value: {}: {rule}", quote(value)),
        );
    }

    pub fn at_most_items(&mut self, field: impl Display, count: usize, limit: usize) {
        if count > limit {
            self.add(
                "FieldValueTooMany",
                field,
                format!("Too many: {count}: must have at most {limit} items"),
            );
        }
    }

    /// Like [`one_of`](Self::one_of), for the fields where upstream calls another value invalid.
    pub fn among(&mut self, field: impl Display, value: Option<&str>, allowed: &[&str]) {
        if let Some(value) = value.filter(|value| !allowed.contains(value)) {
            self.invalid(
                field,
                value,
                format!("must be one of {}", allowed.join(", ")),
            );
        }
    }

    /// Forgets the mistakes that were there `before`, unless there are too many to tell.
    pub fn forgive(&mut self, before: &Self) {
        if self.0.len() < MAX_REMARKS {
            self.0.retain(|cause| !before.0.contains(cause));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn not_negative(&mut self, field: impl Display, value: Option<impl Into<i64>>) {
        if let Some(value) = value.map(Into::into).filter(|value| *value < 0) {
            self.invalid(field, value, "must be greater than or equal to 0");
        }
    }

    pub fn between(
        &mut self,
        field: impl Display,
        value: Option<impl Into<i64>>,
        low: i64,
        high: i64,
    ) {
        if let Some(value) = value.map(Into::into).filter(|v| !(low..=high).contains(v)) {
            self.invalid(
                field,
                value,
                format!("must be between {low} and {high}, inclusive"),
            );
        }
    }

    pub fn immutable<T: PartialEq + Serialize>(&mut self, field: impl Display, new: &T, old: &T) {
        if new != old {
            self.invalid(field, new, "field is immutable");
        }
    }

    /// Checks a name, if there is one.
    pub fn name(&mut self, field: impl Display, name: Option<&str>, rule: NameRule) {
        let Some(name) = name else { return };
        let (good, rule) = match rule {
            _ if name.is_empty() => return self.required(field, ""),
            NameRule::Label => (
                name.len() <= 63 && !name.contains('.') && is_dns_subdomain(name),
                "a lowercase RFC 1123 label must be up to 63 lower-case letters, digits and inner \
                 '-' (e.g. 'my-name')",
            ),
            NameRule::LetterLabel => (
                name.len() <= 63
                    && !name.contains('.')
                    && is_dns_subdomain(name)
                    && name.starts_with(char::is_alphabetic),
                "a DNS-1035 label must be up to 63 lower-case letters, digits and inner '-', and begin \
                 with a letter (e.g. 'my-name')",
            ),
            NameRule::Subdomain => (
                is_dns_subdomain(name),
                "a lowercase RFC 1123 subdomain must be up to 253 lower-case letters, digits and \
                 inner '-' or '.' (e.g. 'my-name' or 'example.com')",
            ),
            NameRule::PathSegment => (
                name.len() <= 253 && !matches!(name, "." | "..") && !name.contains(['/', '%']),
                "must be up to 253 bytes, with no '/' or '%', and may not be '.' or '..'",
            ),
        };
        if !good {
            self.invalid(field, name, rule);
        }
    }

    pub fn label_key(&mut self, field: impl Display, key: &str) {
        if !is_label_key(key) {
            self.invalid(field, key, KEY_RULE);
        }
    }

    pub fn label_value(&mut self, field: impl Display, value: &str) {
        if !is_label_value(value) {
            let rule = "a label's value must be up to 63 letters, digits and inner '-', '_' or '.'";
            self.invalid(field, value, rule);
        }
    }

    pub fn labels(&mut self, field: &str, labels: Option<&BTreeMap<String, String>>) {
        for (key, value) in labels.into_iter().flatten() {
            self.label_key(field, key);
            self.label_value(field, value);
        }
    }

    pub fn selector(&mut self, field: impl Display, selector: Option<&LabelSelector>) {
        let expressions = selector
            .iter()
            .flat_map(|it| &it.match_expressions)
            .flatten();
        for (index, test) in expressions.enumerate() {
            let values = format!("{field}.matchExpressions[{index}].values");
            match (&*test.operator, &test.values) {
                ("In" | "NotIn", None) => self.required(values, "this operator needs at least one"),
                ("Exists" | "DoesNotExist", Some(_)) => {
                    self.forbidden(values, "this operator takes none")
                }
                _ => {}
            }
        }
        if let Some(Err(error)) = selector.map(Selector::try_from) {
            self.invalid(field, selector, error);
        }
    }

    /// Checks the labels and annotations of the metadata at `path`.
    pub fn labels_and_annotations(&mut self, path: &str, metadata: &ObjectMeta) {
        self.labels(&format!("{path}.labels"), metadata.labels.as_ref());
        let (field, mut size) = (format!("{path}.annotations"), 0);
        for (key, value) in metadata.annotations.iter().flatten() {
            self.label_key(&field, &key.to_ascii_lowercase());
            size += key.len() + value.len();
        }
        self.at_most_bytes(field, size, MAX_ANNOTATION_BYTES);
    }

    /// Checks an object's own metadata, against the `old` if this is an update.
    pub fn metadata(&mut self, new: &ObjectMeta, old: Option<&ObjectMeta>, rule: NameRule) {
        if new.name.is_none() {
            self.required("metadata.name", "name or generateName is required");
        }
        self.name("metadata.name", new.name.as_deref(), rule);
        let stem = new.generate_name.as_ref().filter(|_| old.is_none());
        self.name(
            "metadata.generateName",
            stem.map(|stem| {
                stem.strip_suffix('-')
                    .map_or(stem.clone(), |stem| format!("{stem}a"))
            })
            .as_deref(),
            rule,
        );
        self.labels_and_annotations("metadata", new);
        self.owners(new);
        let finalizers = new.finalizers.as_deref().unwrap_or_default();
        for finalizer in finalizers {
            self.label_key("metadata.finalizers", finalizer);
        }
        let has = |name| finalizers.iter().any(|finalizer| finalizer == name);
        if has(ORPHAN_FINALIZER) && has(FOREGROUND_FINALIZER) {
            let rule = "orphan and foregroundDeletion cannot both be set";
            self.invalid("metadata.finalizers", finalizers, rule);
        }
        if let Some(old) = old.filter(|old| old.deletion_timestamp.is_some()) {
            let before = old.finalizers.as_deref().unwrap_or_default();
            if finalizers
                .iter()
                .any(|finalizer| !before.contains(finalizer))
            {
                let why = "no new finalizers can be added if the object is being deleted";
                self.forbidden("metadata.finalizers", why);
            }
        }
    }

    /// Upstream's oldest kinds take only finalizers that are Kubernetes' own or have a domain.
    pub fn finalizer_domains(&mut self, metadata: &ObjectMeta) {
        let standard = ["kubernetes", ORPHAN_FINALIZER, FOREGROUND_FINALIZER];
        for (index, finalizer) in metadata.finalizers.iter().flatten().enumerate() {
            if !finalizer.contains('/') && !standard.contains(&finalizer.as_str()) {
                let rule = "a finalizer of your own needs a domain, as in 'example.com/hold'";
                self.invalid(format!("metadata.finalizers[{index}]"), finalizer, rule);
            }
        }
    }

    fn owners(&mut self, metadata: &ObjectMeta) {
        let owners = metadata.owner_references.as_deref().unwrap_or_default();
        for owner in owners {
            let parts = [&owner.api_version, &owner.kind, &owner.name, &owner.uid];
            for (part, value) in ["apiVersion", "kind", "name", "uid"].into_iter().zip(parts) {
                if value.is_empty() {
                    self.invalid(
                        format!("metadata.ownerReferences.{part}"),
                        "",
                        "must not be empty",
                    );
                }
            }
        }
        if owners.iter().filter(|o| o.controller == Some(true)).count() > 1 {
            let rule = "only one reference can have controller set to true";
            self.invalid("metadata.ownerReferences", owners, rule);
        }
    }

    /// Fails with a 422 if anything was found.
    pub fn into_result(self, group: &str, kind: &str, name: &str) -> Result<()> {
        let lines = self
            .0
            .iter()
            .map(|cause| format!("{}: {}", cause.field, cause.message));
        let list = match lines.collect::<Vec<_>>().as_slice() {
            [] => return Ok(()),
            [only] => only.clone(),
            several => format!("[{}]", several.join(", ")),
        };
        let dot = if group.is_empty() { "" } else { "." };
        let error =
            ApiError::unprocessable(format!("{kind}{dot}{group} {name:?} is invalid: {list}"));
        Err(error
            .with_details(json!({"name": name, "group": group, "kind": kind, "causes": self.0})))
    }
}
