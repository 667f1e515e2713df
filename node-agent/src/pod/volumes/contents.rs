//! The files that a `configMap`, `secret`, `downwardAPI` or `projected` volume should hold.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{DownwardAPIVolumeFile, KeyToPath, Pod, Volume};
use quorumpi_api::references::{Holder, is_inner_path};

use crate::pod::{
    downward::{self, Facts},
    supplies::Supplies,
};

/// The most that one volume holds. A list of items can name one large key many times.
const MAX_BYTES: usize = 8 << 20;
const DEFAULT_MODE: i32 = 0o644;

/// Each file's mode and bytes, by its path.
pub type Contents = BTreeMap<String, (u32, Vec<u8>)>;

struct Builder<'a> {
    files: Contents,
    bytes: usize,
    default_mode: i32,
    supplies: &'a Supplies,
}

pub fn of(
    volume: &Volume,
    pod: &Pod,
    supplies: &Supplies,
    facts: Facts,
) -> Result<Contents, String> {
    let modes = [
        volume.config_map.as_ref().and_then(|it| it.default_mode),
        volume.secret.as_ref().and_then(|it| it.default_mode),
        volume.downward_api.as_ref().and_then(|it| it.default_mode),
        volume.projected.as_ref().and_then(|it| it.default_mode),
    ];
    let default_mode = modes.into_iter().flatten().next().unwrap_or(DEFAULT_MODE);
    let mut builder = Builder {
        files: Contents::new(),
        bytes: 0,
        default_mode,
        supplies,
    };
    if let Some(it) = &volume.config_map {
        builder.add_keys(Holder::ConfigMap, &it.name, &it.items, it.optional)?;
    }
    if let Some(it) = &volume.secret {
        builder.add_keys(
            Holder::Secret,
            it.secret_name.as_deref().unwrap_or_default(),
            &it.items,
            it.optional,
        )?;
    }
    let mut facts_wanted = Vec::from_iter(
        volume
            .downward_api
            .iter()
            .flat_map(|it| &it.items)
            .flatten(),
    );
    for source in volume.projected.iter().flat_map(|it| &it.sources).flatten() {
        if let Some(it) = &source.config_map {
            builder.add_keys(Holder::ConfigMap, &it.name, &it.items, it.optional)?;
        }
        if let Some(it) = &source.secret {
            builder.add_keys(Holder::Secret, &it.name, &it.items, it.optional)?;
        }
        if let Some(it) = &source.service_account_token {
            builder.add(&it.path, None, supplies.tokens.get(it)?.as_bytes())?;
        }
        facts_wanted.extend(
            source
                .downward_api
                .iter()
                .flat_map(|it| &it.items)
                .flatten(),
        );
    }
    for DownwardAPIVolumeFile {
        path,
        mode,
        field_ref,
        resource_field_ref,
    } in facts_wanted
    {
        let text = match (field_ref, resource_field_ref) {
            (Some(field), _) => downward::field(pod, &field.field_path, facts, None)?,
            (None, Some(resource)) => downward::resource(pod, resource, "", facts)?,
            (None, None) => String::new(),
        };
        builder.add(path, *mode, text.as_bytes())?;
    }
    Ok(builder.files)
}

impl Builder<'_> {
    fn add_keys(
        &mut self,
        holder: Holder,
        name: &str,
        items: &Option<Vec<KeyToPath>>,
        optional: Option<bool>,
    ) -> Result<(), String> {
        let (supplies, Some(items)) = (self.supplies, items) else {
            let mut all = self
                .supplies
                .get(holder, name, optional)?
                .into_iter()
                .flatten();
            return all.try_for_each(|(key, value)| self.add(key, None, &value.0));
        };
        for item in items {
            if let Some(value) = supplies.value(holder, name, &item.key, optional)? {
                self.add(&item.path, item.mode, value)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &str, mode: Option<i32>, bytes: &[u8]) -> Result<(), String> {
        let steps = Vec::from_iter(path.split('/').filter(|step| !["", "."].contains(step)));
        self.bytes += bytes.len();
        if !is_inner_path(path) || steps.first().is_none_or(|first| first.starts_with("..")) {
            return Err(format!(
                "the path {path:?} must be relative, and may not begin with or hold '..'"
            ));
        } else if self.bytes > MAX_BYTES {
            return Err(format!("a volume of this sort can hold {MAX_BYTES} bytes"));
        }
        let mode = mode.unwrap_or(self.default_mode).unsigned_abs() & 0o777;
        self.files.insert(steps.join("/"), (mode, bytes.into()));
        Ok(())
    }
}
