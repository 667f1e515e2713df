//! Turns an image's `USER` into numbers, by the image's own `/etc/passwd` and `/etc/group`.
//!
//! Left out: the further groups that `/etc/group` gives the user.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use super::unpack::{Powers, find};

/// The most of either file that is read.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// `USER[:GROUP]` in numbers. A name that the files do not list stays, for the launch to refuse.
pub fn resolve(named: &str, layers: &[PathBuf], powers: Powers) -> String {
    let read = |path: &str| {
        let mut bytes = Vec::new();
        // Opening a named pipe would wait for ever.
        let path = find(Path::new(path), layers, powers).filter(|path| path.is_file())?;
        File::open(path)
            .ok()?
            .take(MAX_FILE_BYTES)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let [users, groups] = ["etc/passwd", "etc/group"].map(|path| read(path).unwrap_or_default());
    let (user, group) = named.split_once(':').unwrap_or((named, ""));
    let (user, own_group) = line_of(user, &users);
    match (line_of(group, &groups).0, own_group) {
        ("", None) => user.into(),
        ("", Some(group)) | (group, _) => format!("{user}:{group}"),
    }
}

/// The id of a name or number, and the field after it: a user's group.
fn line_of<'a>(named: &'a str, file: &'a str) -> (&'a str, Option<&'a str>) {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    let found = file.lines().find_map(|line| {
        let mut fields = line.split(':');
        let (name, id) = (fields.next()?, fields.nth(1).filter(|id| is_number(id))?);
        let is_meant = !named.is_empty() && named == if is_number(named) { id } else { name };
        is_meant.then(|| (id, fields.next().filter(|group| is_number(group))))
    });
    found.unwrap_or((if named == "root" { "0" } else { named }, None))
}
