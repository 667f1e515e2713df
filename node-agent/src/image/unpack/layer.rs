//! Turns each entry of an archive into a file of its layer.
//!
//! A layer deletes what lower ones have with *whiteouts*, which overlayfs spells differently:
//!
//! | in the archive | on the disk | hides |
//! |---|---|---|
//! | `FOLDER/.wh.NAME` | `FOLDER/NAME`, a character device numbered 0:0 | that name |
//! | `FOLDER/.wh..wh..opq` | the attribute `overlay.opaque` on `FOLDER` | all in that folder |

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt, lchown, symlink},
    },
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use rustix::fs::{CWD, FileType, Mode, XattrFlags, lsetxattr, mknodat};
use tar::{Entry, EntryType};

use super::{
    BUFFER_BYTES, Powers,
    path::{find, invalid, is_whiteout, resolve},
};
use crate::{failure::if_present, image::blob::Room, tree::remove_tree};

/// What each entry counts as taking on the disk, besides its contents.
const ENTRY_BYTES: usize = 4096;

/// A layer's folder, while it is filled.
pub struct Layer<'a> {
    root: &'a Path,
    lower: &'a [PathBuf],
    powers: Powers,
    room: Room,
    buffer: Vec<u8>,
}

impl<'a> Layer<'a> {
    pub fn create(root: &'a Path, lower: &'a [PathBuf], powers: Powers) -> io::Result<Self> {
        fs::create_dir(root)?;
        Ok(Self {
            root,
            lower,
            powers,
            room: Room::at(root),
            buffer: vec![0; BUFFER_BYTES],
        })
    }

    pub fn add(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        self.room.take(ENTRY_BYTES)?;
        let kind = entry.header().entry_type();
        let (Some(path), false) = (self.place(name)?, kind.is_pax_global_extensions()) else {
            return Ok(());
        };
        let own = path.file_name().unwrap_or_default().as_bytes();
        if let Some(hidden) = own.strip_prefix(b".wh.") {
            return self.white_out(&path, hidden);
        }
        // Old archives mark a folder only by a slash.
        if kind.is_dir() || (kind.is_file() && entry.path_bytes().ends_with(b"/")) {
            self.make_folder(&path)?;
            return self.describe(&path, entry);
        }
        if_present(remove_tree(&path))?;
        let link = entry
            .link_name_bytes()
            .map(|link| PathBuf::from(OsStr::from_bytes(&link)));
        let link = link.unwrap_or_default();
        match kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.write(&path, entry)?
            }
            EntryType::Symlink => symlink(link, &path)?,
            // A second name shares the first's owner and mode.
            EntryType::Link => {
                let target = self
                    .place(&link)?
                    .filter(|target| target.symlink_metadata().is_ok_and(|it| !it.is_dir()));
                return fs::hard_link(
                    target.ok_or_else(|| invalid("it links to no file of its own layer"))?,
                    &path,
                );
            }
            EntryType::Fifo => mknodat(CWD, &path, FileType::Fifo, Mode::empty(), 0)?,
            // A container gets its devices from the runtime.
            EntryType::Char | EntryType::Block => return Ok(()),
            _ => return Err(invalid("it is of an unknown kind")),
        }
        self.describe(&path, entry)
    }

    /// Where a name from the archive belongs, with the folders above it made. The root has no place.
    fn place(&mut self, name: &Path) -> io::Result<Option<PathBuf>> {
        if name.iter().any(|step| step == "..") {
            return Err(invalid("a path in a layer may not have `..` in it"));
        }
        let (Some(parent), Some(own)) = (name.parent(), name.file_name()) else {
            return Ok(None);
        };
        let root = self.root;
        let parent = resolve(parent, |inside| {
            let path = root.join(inside);
            match if_present(path.symlink_metadata())? {
                Some(found) if found.is_symlink() => fs::read_link(path).map(Some),
                Some(found) if found.is_dir() => Ok(None),
                Some(found) if !is_whiteout(&found) => {
                    Err(invalid("a file is where its folder should be"))
                }
                _ => self.imply_folder(inside).map(|()| None),
            }
        })?;
        Ok(Some(root.join(parent).join(own)))
    }

    /// Makes a folder that the archive does not list. In the stack it takes the place of the lower
    /// layers' folder, so it gets that one's owner and mode: `/tmp` must stay open to all.
    fn imply_folder(&mut self, inside: &Path) -> io::Result<()> {
        self.room.take(ENTRY_BYTES)?;
        let path = self.root.join(inside);
        self.make_folder(&path)?;
        let below = find(inside, self.lower, self.powers).and_then(|it| it.metadata().ok());
        let below = below
            .filter(|it| it.is_dir())
            .map(|it| (it.uid(), it.gid(), it.mode()));
        let (user, group, mode) = below.unwrap_or((0, 0, 0o755));
        self.give(&path, user, group)?;
        fs::set_permissions(path, Permissions::from_mode(mode & 0o7777))
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        match if_present(path.symlink_metadata())? {
            Some(found) if found.is_dir() => Ok(()),
            // What was there hid the lower layers' folder, and so must this.
            Some(_) => fs::remove_file(path)
                .and_then(|()| fs::create_dir(path))
                .and_then(|()| self.make_opaque(path)),
            None => fs::create_dir(path),
        }
    }

    fn make_opaque(&self, folder: &Path) -> io::Result<()> {
        Ok(lsetxattr(
            folder,
            self.powers.opaque_attribute(),
            b"y",
            XattrFlags::empty(),
        )?)
    }

    /// A whiteout hides only what lower layers have, wherever in the archive it comes.
    fn white_out(&self, marker: &Path, hidden: &[u8]) -> io::Result<()> {
        let path = match hidden {
            b".wh..opq" => return self.make_opaque(marker.parent().unwrap_or(self.root)),
            b"" | b"." | b".." => return Err(invalid("it hides no name")),
            _ => marker.with_file_name(OsStr::from_bytes(hidden)),
        };
        match if_present(path.symlink_metadata())? {
            Some(found) if found.is_dir() => self.make_opaque(&path),
            Some(_) => Ok(()),
            None => Ok(mknodat(
                CWD,
                &path,
                FileType::CharacterDevice,
                Mode::empty(),
                0,
            )?),
        }
    }

    fn write(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let (mut file, mut left) = (File::create_new(path)?, entry.size());
        while left > 0 {
            let read = entry.read(&mut self.buffer)?;
            if read == 0 {
                return Err(invalid("the archive ends in the middle of it"));
            }
            self.room.take(read)?;
            file.write_all(&self.buffer[..read])?;
            left = left.saturating_sub(read as u64);
        }
        let age = entry
            .header()
            .mtime()
            .map(Duration::from_secs)
            .unwrap_or_default();
        file.set_modified(UNIX_EPOCH.checked_add(age).unwrap_or(UNIX_EPOCH))
    }

    /// Sets owner, mode and attributes, in that order: a change of owner clears the others' powers.
    fn describe(&self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let header = entry.header();
        // Some tools leave these blank.
        let id = |id: io::Result<u64>| {
            u32::try_from(id.unwrap_or(0)).map_err(|_| invalid("its owner's id is too large"))
        };
        self.give(path, id(header.uid())?, id(header.gid())?)?;
        if header.entry_type().is_symlink() {
            return Ok(());
        }
        fs::set_permissions(path, Permissions::from_mode(header.mode()? & 0o7777))?;
        // A record that cannot be parsed, as one with a line break in its value cannot, is passed over.
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let name = record
                .key()
                .ok()
                .and_then(|key| key.strip_prefix("SCHILY.xattr."));
            // With overlayfs' own attributes, a layer could redirect a path.
            let is_harmless = |name: &&str| {
                *name == "security.capability"
                    || (name.starts_with("user.") && !name.starts_with("user.overlay."))
            };
            if let Some(name) = name.filter(is_harmless)
                && let Err(error) = lsetxattr(path, name, record.value_bytes(), XattrFlags::empty())
            {
                tracing::warn!("cannot set {name:?} on {path:?}: {error}");
            }
        }
        Ok(())
    }

    fn give(&self, path: &Path, user: u32, group: u32) -> io::Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied};
        match lchown(path, Some(user), Some(group)) {
            // No container here can run as that user either.
            Err(error)
                if self.powers == Powers::UserNamespace
                    && matches!(error.kind(), InvalidInput | PermissionDenied) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }
}
