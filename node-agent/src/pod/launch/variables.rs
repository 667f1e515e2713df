//! A container's variables, and `$(NAME)` in them and in its command.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Container, EnvVarSource, Pod};
use quorumpi_api::references::Holder;

use super::{Error, Place, links};
use crate::pod::downward;

/// The most that a container's variables and arguments may come to. `$(VAR)` can double their
/// size with every line of a manifest.
pub const EXPANDED_BYTES: usize = 1 << 20;

/// Variables, in the order in which they were first set.
#[derive(Default)]
pub struct Variables {
    pub values: Vec<(String, String)>,
    places: HashMap<String, usize>,
    spent_bytes: usize,
}

impl Variables {
    /// A container's own: those that name Services, those of `envFrom`, and then those of `env`,
    /// each of which may use any before it.
    pub fn of(pod: &Pod, spec: &Container, place: &Place) -> Result<Self, Error> {
        let mut own = Self::default();
        for (name, value) in links::of(pod, place.services) {
            own.set(&name, value);
        }
        for source in spec.env_from.iter().flatten() {
            let maps = source
                .config_map_ref
                .iter()
                .map(|it| (Holder::ConfigMap, &it.name, it.optional));
            let secrets = source
                .secret_ref
                .iter()
                .map(|it| (Holder::Secret, &it.name, it.optional));
            for (holder, name, optional) in maps.chain(secrets) {
                for (key, value) in place
                    .supplies
                    .get(holder, name, optional)
                    .map_err(Error::Source)?
                    .into_iter()
                    .flatten()
                {
                    let name = own.spend(format!(
                        "{}{key}",
                        source.prefix.as_deref().unwrap_or_default()
                    ))?;
                    let value = own.spend(text(&name, &value.0)?)?;
                    own.set(&name, value);
                }
            }
        }
        for variable in spec.env.iter().flatten() {
            let value = match &variable.value_from {
                None => own.expand(variable.value.as_deref().unwrap_or_default())?,
                Some(source) => match look_up(source, pod, spec, place).map_err(Error::Source)? {
                    Some(bytes) => own.spend(text(&variable.name, &bytes)?)?,
                    None => continue,
                },
            };
            own.set(&variable.name, value);
        }
        Ok(own)
    }

    pub fn set(&mut self, name: &str, value: String) {
        match self.places.get(name) {
            Some(place) => self.values[*place].1 = value,
            None => {
                self.places.insert(name.into(), self.values.len());
                self.values.push((name.into(), value));
            }
        }
    }

    fn spend(&mut self, text: String) -> Result<String, Error> {
        self.spent_bytes += text.len();
        if self.spent_bytes > EXPANDED_BYTES {
            Err(Error::TooLong)
        } else {
            Ok(text)
        }
    }

    /// Replaces each `$(NAME)` that is set, and turns `$$` into `$`.
    pub fn expand(&mut self, mut text: &str) -> Result<String, Error> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            expanded += before;
            match after
                .strip_prefix('(')
                .and_then(|inner| inner.split_once(')'))
            {
                Some((name, rest)) => {
                    match self.places.get(name) {
                        Some(place) => expanded += &self.values[*place].1,
                        None => expanded.extend(["$(", name, ")"]),
                    }
                    text = rest;
                }
                None => {
                    expanded.push('$');
                    text = after.strip_prefix('$').unwrap_or(after);
                }
            }
            if expanded.len() > EXPANDED_BYTES {
                return Err(Error::TooLong);
            }
        }
        self.spend(expanded + text)
    }
}

/// The runtime would repeat a value that it cannot use in its complaint, and this may be a Secret's.
fn text(name: &str, bytes: &[u8]) -> Result<String, Error> {
    let text = str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let refusal = || {
        Error::Source(format!(
            "the value for the variable {name} is not text; mount it as a file"
        ))
    };
    text.map(String::from).ok_or_else(refusal)
}

/// A variable's value, or nothing if it is to stay unset.
fn look_up(
    source: &EnvVarSource,
    pod: &Pod,
    spec: &Container,
    place: &Place,
) -> Result<Option<Vec<u8>>, String> {
    let value = if let Some(it) = &source.field_ref {
        return Ok(Some(
            downward::field(pod, &it.field_path, place.facts, Some(place.pod_address))?.into(),
        ));
    } else if let Some(it) = &source.resource_field_ref {
        return Ok(Some(
            downward::resource(pod, it, &spec.name, place.facts)?.into(),
        ));
    } else if let Some(it) = &source.config_map_key_ref {
        place
            .supplies
            .value(Holder::ConfigMap, &it.name, &it.key, it.optional)?
    } else if let Some(it) = &source.secret_key_ref {
        place
            .supplies
            .value(Holder::Secret, &it.name, &it.key, it.optional)?
    } else {
        None
    };
    Ok(value.map(Vec::from))
}
