//! The file in which a container may say why it ended. Its status then shows that message.

use std::{
    fs::{self, File, Permissions},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::Container as Spec;

use crate::{
    failure::{Failure, Purpose},
    layout::{PodFiles, write_atomically},
    runtime::Bind,
};

/// The longest message.
const MAX_BYTES: u64 = 4096;

fn path(files: &PodFiles, spec: &Spec) -> PathBuf {
    files.run.join("last-words").join(&spec.name)
}

/// Makes an empty file for the container's next run.
pub fn prepare(files: &PodFiles, spec: &Spec) -> Result<Option<Bind>, Failure> {
    let Some(target) = spec
        .termination_message_path
        .as_ref()
        .filter(|it| !it.is_empty())
    else {
        return Ok(None);
    };
    let source = path(files, spec);
    write_atomically(&source, b"")?;
    fs::set_permissions(&source, Permissions::from_mode(0o666))
        .to("open the termination message's file to every user")?;
    Ok(Some(Bind {
        source,
        target: Path::new("/").join(target),
        read_only: false,
    }))
}

/// What the last run wrote there, if anything.
pub fn read(files: &PodFiles, spec: &Spec) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(path(files, spec))
        .ok()?
        .take(MAX_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into())
}
