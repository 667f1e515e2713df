//! The [`Disk`] of a real board: a folder.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{Disk, Item, Owner, Table, seal, table::Sled};

const ASIDE: &str = "set-aside";
/// How many lots of files are kept there. The oldest makes room for a new one.
const MAX_SET_ASIDE: usize = 3;
/// The bytes that must be free for sled to be opened.
const ROOM_TO_OPEN: u64 = 1 << 20;

pub(crate) struct Folder(pub PathBuf);

impl Folder {
    fn path(&self, item: Item) -> PathBuf {
        self.0.join(item.name())
    }

    /// Makes this folder, or one within it, unless it exists.
    fn create(&self, dir: &Path) -> io::Result<()> {
        if fs::exists(dir)? {
            return Ok(());
        }
        let mut folders = fs::DirBuilder::new();
        folders.recursive(true).mode(0o700).create(dir)?;
        self.sync_all()
    }

    /// One call covers any number of new or changed folders.
    fn sync_all(&self) -> io::Result<()> {
        Ok(nix::unistd::syncfs(File::open(&self.0)?)?)
    }

    fn drop_old_lots(&self, current: &Path) -> io::Result<()> {
        let mut lots = Vec::new();
        for entry in fs::read_dir(self.0.join(ASIDE))? {
            let entry = entry?;
            if entry.path() != current {
                lots.push((entry.metadata()?.modified()?, entry.path()));
            }
        }
        lots.sort();
        let mut excess = lots.iter().rev().skip(MAX_SET_ASIDE - 1);
        excess.try_for_each(|(_, path)| delete(path))
    }
}

impl Disk for Folder {
    fn has(&self, item: Item) -> io::Result<bool> {
        fs::exists(self.path(item))
    }

    fn read(&self, item: Item) -> io::Result<Option<Vec<u8>>> {
        read_if_there(&self.path(item))
    }

    fn replace(&self, item: Item, contents: &[u8]) -> io::Result<()> {
        self.create(&self.0)?;
        replace_file(&self.path(item), contents)
    }

    fn remove(&self, item: Item) -> io::Result<()> {
        fs::remove_file(self.path(item))?;
        File::open(&self.0)?.sync_all()
    }

    fn set_aside(&self, item: Item, label: &str) -> io::Result<()> {
        if !self.has(item)? {
            return Ok(());
        }
        let lot = self.0.join(ASIDE).join(label);
        self.create(&lot)?;
        self.drop_old_lots(&lot)?;
        let (from, to) = (self.path(item), lot.join(item.name()));
        match (item, fs::exists(&to)?) {
            (Item::Identity, true) => {}
            (Item::Identity, false) => replace_file(&to, &fs::read(from)?)?,
            (_, true) => delete(&from)?,
            (_, false) => fs::rename(from, to)?,
        }
        self.sync_all()
    }

    fn open_table(&self, owner: Option<Owner>) -> io::Result<Box<dyn Table>> {
        seal::check(&self.path(Item::Log), owner)?;
        self.check_room(ROOM_TO_OPEN)?;
        let table = Sled::open(&self.path(Item::Log))?;
        // sled does not sync all the folders and files that it creates.
        if table.is_new() {
            self.sync_all()?;
        }
        Ok(Box::new(table))
    }

    fn check_room(&self, bytes: u64) -> io::Result<()> {
        self.create(&self.0)?;
        let disk = nix::sys::statvfs::statvfs(&self.0)?;
        if disk.blocks_available().saturating_mul(disk.fragment_size()) < bytes {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let trial = self.0.join("trial");
        replace_file(&trial, b"a trial write")?;
        fs::remove_file(trial)
    }
}

pub(super) fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

fn delete(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path)?.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    }
}

/// Writes a file that only its owner can read. After a failure or a power cut at any moment, it
/// holds either its old contents or the new, whole.
pub(crate) fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    // A draft that was lying there might be open to others, or a link to another file.
    match fs::remove_file(&draft) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let mut options = File::options();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft)?;
    let written = file.write_all(contents).and_then(|()| file.sync_all());
    if let Err(error) = written.and_then(|()| fs::rename(&draft, path)) {
        // Half a file would keep the disk full. The first error is the one to report.
        fs::remove_file(&draft).ok();
        return Err(error);
    }
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty());
    File::open(dir.unwrap_or(Path::new(".")))?.sync_all()
}
