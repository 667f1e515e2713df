//! ConfigMaps, Secrets and ServiceAccounts: what pods are given, and who they run as.
//!
//! Left out: Secrets are stored as they are, without encryption.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret, ServiceAccount},
};

use super::{
    Admission,
    Column::{self, Plain},
    Kind, Selectable, cell,
};
use crate::{limits::MAX_DATA_BYTES, validation::Problems};

/// A key may become a file's name.
fn check_key(field: &str, key: &str, problems: &mut Problems) {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if !(1..=253).contains(&key.len())
        || !key.chars().all(allowed)
        || key == "."
        || key.starts_with("..")
    {
        let rule =
            "a key must be up to 253 letters, digits, '-', '_' or '.', and not begin with '..'";
        problems.invalid(format!("{field}[{key}]"), key, rule);
    }
}

fn check_frozen<const N: usize>(changed: [(&str, bool); N], problems: &mut Problems) {
    for (field, _) in changed.into_iter().filter(|field| field.1) {
        problems.forbidden(field, "field is immutable when `immutable` is set");
    }
}

fn size<T>(map: Option<&BTreeMap<String, T>>) -> usize {
    map.map_or(0, BTreeMap::len)
}

impl Kind for ConfigMap {
    const COLUMNS: &[Column] = &[Plain("Name"), Plain("Data"), Plain("Age")];

    fn validate(&self, old: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        let mut bytes = 0;
        for (key, value) in self.data.iter().flatten() {
            check_key("data", key, problems);
            bytes += value.len();
        }
        for (key, value) in self.binary_data.iter().flatten() {
            check_key("binaryData", key, problems);
            if self
                .data
                .as_ref()
                .is_some_and(|data| data.contains_key(key))
            {
                problems.invalid(
                    format!("data[{key}]"),
                    key,
                    "duplicate of key present in binaryData",
                );
            }
            bytes += value.0.len();
        }
        problems.at_most_bytes("data", bytes, MAX_DATA_BYTES);
        if let Some(old) = old.filter(|old| old.immutable == Some(true)) {
            let changed = [
                ("immutable", self.immutable != old.immutable),
                ("data", self.data != old.data),
                ("binaryData", self.binary_data != old.binary_data),
            ];
            check_frozen(changed, problems);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let keys = size(self.data.as_ref()) + size(self.binary_data.as_ref());
        vec![
            cell::name(&self.metadata),
            keys.to_string(),
            cell::age(&self.metadata, now),
        ]
    }
}

impl Kind for Secret {
    const COLUMNS: &[Column] = &[Plain("Name"), Plain("Type"), Plain("Data"), Plain("Age")];
    const SELECTABLE: &[Selectable] = &[Selectable::text("type")];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        self.type_.get_or_insert_with(|| "Opaque".into());
        for (key, text) in self.string_data.take().into_iter().flatten() {
            self.data
                .get_or_insert_default()
                .insert(key, ByteString(text.into()));
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        if self.type_.as_deref() == Some("kubernetes.io/service-account-token") {
            let warning =
                "type: quorumpi puts no token in such a secret; use `kubectl create token`";
            admission.warnings.push(warning.into());
            let owner = "kubernetes.io/service-account.name";
            if self
                .metadata
                .annotations
                .as_ref()
                .is_none_or(|all| !all.contains_key(owner))
            {
                admission
                    .problems
                    .required(format!("metadata.annotations[{owner}]"), "");
            }
        }
        let problems = &mut admission.problems;
        let mut bytes = 0;
        for (key, value) in self.data.iter().flatten() {
            check_key("data", key, problems);
            bytes += value.0.len();
        }
        problems.at_most_bytes("data", bytes, MAX_DATA_BYTES);
        let has = |key: &str| {
            self.data
                .as_ref()
                .is_some_and(|data| data.contains_key(key))
        };
        let needed: &[&str] = match self.type_.as_deref() {
            Some("kubernetes.io/tls") => &["tls.crt", "tls.key"],
            Some("kubernetes.io/dockercfg") => &[".dockercfg"],
            Some("kubernetes.io/dockerconfigjson") => &[".dockerconfigjson"],
            Some("kubernetes.io/ssh-auth") => &["ssh-privatekey"],
            Some("kubernetes.io/basic-auth") if !has("username") && !has("password") => {
                &["username", "password"]
            }
            _ => &[],
        };
        for key in needed.iter().filter(|key| !has(key)) {
            problems.required(format!("data[{key}]"), "");
        }
        let logins = self
            .data
            .iter()
            .flatten()
            .filter(|(key, _)| key.starts_with(".docker") && needed.contains(&key.as_str()));
        for (key, value) in logins {
            if serde_json::from_slice::<serde_json::Map<_, _>>(&value.0).is_err() {
                problems.invalid(
                    format!("data[{key}]"),
                    "<secret contents redacted>",
                    "must be a JSON object",
                );
            }
        }
        let Some(old) = old else { return };
        problems.immutable("type", &self.type_, &old.type_);
        if old.immutable == Some(true) {
            let changed = [
                ("immutable", self.immutable != old.immutable),
                ("data", self.data != old.data),
            ];
            check_frozen(changed, problems);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        vec![
            cell::name(&self.metadata),
            self.type_.clone().unwrap_or_default(),
            size(self.data.as_ref()).to_string(),
            cell::age(&self.metadata, now),
        ]
    }
}

impl Kind for ServiceAccount {
    const COLUMNS: &[Column] = &[Plain("Name"), Plain("Secrets"), Plain("Age")];

    fn validate(&self, _: Option<&Self>, _: &mut Admission) {}

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let secrets = self.secrets.as_ref().map_or(0, Vec::len);
        vec![
            cell::name(&self.metadata),
            secrets.to_string(),
            cell::age(&self.metadata, now),
        ]
    }
}
