//! What a pod needs from the API besides its own object: ConfigMaps, Secrets, claims and tokens.
//!
//! What the agent last saw is kept with the pod, in memory, so that a container can be started
//! again without the API, even by another agent.

use std::{collections::BTreeMap, fs, path::Path};

use k8s_openapi::{
    ByteString,
    api::core::v1::{PersistentVolumeSpec, Pod, Secret},
};
use quorumpi_api::references::Holder;
use serde::{Deserialize, Serialize};

use super::tokens::Tokens;
use crate::{
    failure::{Failure, Purpose},
    layout::write_atomically,
};

pub type Data = BTreeMap<String, ByteString>;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Supplies {
    /// The contents of the ConfigMaps and Secrets that exist.
    contents: BTreeMap<Holder, BTreeMap<String, Data>>,
    /// The volume of each claim that is bound.
    pub claims: BTreeMap<String, PersistentVolumeSpec>,
    pub tokens: Tokens,
}

impl Supplies {
    pub fn load(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    pub fn save(&self, file: &Path) -> Result<(), Failure> {
        write_atomically(
            file,
            &serde_json::to_vec(self).to("encode a pod's configuration")?,
        )
    }

    pub fn insert(&mut self, holder: Holder, name: String, data: Data) {
        self.contents.entry(holder).or_default().insert(name, data);
    }

    /// Those of the pod's pull secrets that exist.
    pub fn pull_secrets(&self, pod: &Pod) -> Vec<Secret> {
        let names = pod
            .spec
            .iter()
            .flat_map(|spec| &spec.image_pull_secrets)
            .flatten();
        let secrets = names.filter_map(|it| {
            let mut secret = Secret {
                data: Some(self.get(Holder::Secret, &it.name, None).ok()??.clone()),
                ..Secret::default()
            };
            secret.metadata.name = Some(it.name.clone());
            Some(secret)
        });
        secrets.collect()
    }

    /// One object's contents, or nothing if it is missing and `optional`.
    pub fn get(
        &self,
        holder: Holder,
        name: &str,
        optional: Option<bool>,
    ) -> Result<Option<&Data>, String> {
        match self.contents.get(&holder).and_then(|all| all.get(name)) {
            None if optional != Some(true) => Err(format!(
                "{} {name:?} not found",
                format!("{holder:?}").to_lowercase()
            )),
            found => Ok(found),
        }
    }

    /// The same for one of its keys.
    pub fn value(
        &self,
        holder: Holder,
        name: &str,
        key: &str,
        optional: Option<bool>,
    ) -> Result<Option<&[u8]>, String> {
        match self
            .get(holder, name, optional)?
            .and_then(|data| data.get(key))
        {
            None if optional != Some(true) => {
                Err(format!("couldn't find key {key} in {holder:?} {name}"))
            }
            found => Ok(found.map(|value| &value.0[..])),
        }
    }
}
