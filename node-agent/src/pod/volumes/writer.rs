//! Replaces all of a volume's files at once, as a kubelet does.
//!
//! ```text
//! ..5f0c…/greeting          the files themselves, in a folder named after their contents
//! ..data -> ..5f0c…         one rename of this link is the update
//! greeting -> ..data/greeting
//! ```

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use super::{contents::Contents, give_to};
use crate::{failure::if_present, tree::remove_tree};

const LINK: &str = "..data";

/// With a `group`, that group owns the files and may read them.
pub fn write(folder: &Path, contents: &Contents, group: Option<u32>) -> io::Result<()> {
    let name = format!(
        "..{:016x}",
        BuildHasherDefault::<DefaultHasher>::default().hash_one(contents)
    );
    if fs::read_link(folder.join(LINK)).ok() != Some(name.clone().into()) {
        let (version, draft) = (folder.join(&name), folder.join("..data_tmp"));
        for leftover in [&version, &draft] {
            if_present(remove_tree(leftover))?;
        }
        make_open_folder(&version)?;
        for (path, (mode, bytes)) in contents {
            for (end, _) in path.match_indices('/') {
                make_open_folder(&version.join(&path[..end]))?;
            }
            let file = version.join(path);
            fs::write(&file, bytes)?;
            give_to(&file, group)?;
            fs::set_permissions(
                file,
                Permissions::from_mode(mode | group.map_or(0, |_| 0o440)),
            )?;
        }
        symlink(&name, &draft)?;
        fs::rename(draft, folder.join(LINK))?;
    }

    let mut shown = BTreeSet::from_iter(contents.keys().filter_map(|path| path.split('/').next()));
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let own = entry.file_name().to_string_lossy().into_owned();
        // Any other folder is where a container has another volume mounted inside this one.
        let is_ours = own.starts_with("..") || entry.file_type()?.is_symlink();
        if !shown.remove(own.as_str()) && is_ours && own != name && own != LINK {
            remove_tree(&entry.path())?;
        }
    }
    shown
        .into_iter()
        .try_for_each(|top| symlink(Path::new(LINK).join(top), folder.join(top)))
}

fn make_open_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_replaces_adds_and_removes_and_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        let update = |files: &[(&str, &str)]| {
            let files = files
                .iter()
                .map(|(path, text)| (path.to_string(), (0o400, text.as_bytes().into())));
            write(folder.path(), &files.collect(), None).unwrap();
            fs::read_link(folder.path().join(LINK)).unwrap()
        };
        let read = |path| fs::read_to_string(folder.path().join(path)).ok();
        let first = update(&[("kept", "1"), ("dropped", "1")]);
        assert_eq!(update(&[("kept", "1"), ("dropped", "1")]), first);
        update(&[("kept", "2"), ("deep/added", "2")]);
        assert_eq!(
            ["kept", "deep/added", "dropped"].map(read),
            [Some("2".into()), Some("2".into()), None]
        );
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
    }
}
