//! Writing blobs. A file is a *draft* until it is whole, has the right digest, and is synced.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    pin::pin,
};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use quorumpi_api::image::{Digest, Hashing, MAX_BLOB_BYTES};

use super::Error;
use crate::{
    failure::{Failure, Purpose, blocking},
    layout,
    node::disk_bytes,
};

/// What images leave free for the store and the logs, unless that is over a twentieth of the disk.
const SPARE_BYTES: u64 = 256 << 20;
/// How much is written between looks at the free space, and gathered for one write.
const STRIDE_BYTES: usize = 512 << 10;

/// A path among the drafts. Whatever is still there when this is dropped is removed.
pub struct Scratch(pub PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(failure) = layout::remove(&self.0) {
            tracing::warn!("{failure}; the agent will try again when it next starts");
        }
    }
}

/// Stops one blob or layer from outgrowing its limit, or filling the disk.
pub struct Room {
    place: PathBuf,
    taken: u64,
    next_look: u64,
}

impl Room {
    /// The room on the file system of `place`.
    pub fn at(place: &Path) -> Self {
        Self {
            place: place.into(),
            taken: 0,
            next_look: STRIDE_BYTES as u64,
        }
    }

    /// Asks to write this much more.
    pub fn take(&mut self, bytes: usize) -> io::Result<()> {
        self.taken += bytes as u64;
        if self.taken > MAX_BLOB_BYTES {
            let why = format!("it takes more than {} GiB", MAX_BLOB_BYTES >> 30);
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        } else if self.taken >= self.next_look {
            self.next_look = self.taken + STRIDE_BYTES as u64;
            let disk = disk_bytes(&self.place).map_err(io::Error::other)?;
            let spare = SPARE_BYTES.min(disk.total / 20);
            if disk.free < spare + bytes as u64 {
                let why = format!(
                    "the disk is full, but for {} MiB that images leave free",
                    spare >> 20
                );
                return Err(io::Error::new(io::ErrorKind::StorageFull, why));
            }
        }
        Ok(())
    }
}

/// A blob that is being written.
pub struct Draft {
    scratch: Scratch,
    file: Hashing<File>,
    room: Room,
}

impl Draft {
    pub fn create(scratch: Scratch) -> Result<Self, Failure> {
        let file = File::create(&scratch.0).to(format_args!("create {}", scratch.0.display()))?;
        Ok(Self {
            file: Hashing::new(file),
            room: Room::at(&scratch.0),
            scratch,
        })
    }

    /// Writes what a source sends, and checks that it is the blob that was asked for.
    pub async fn receive(
        scratch: Scratch,
        chunks: impl Stream<Item = Result<Bytes, impl Display + Send>>,
        (digest, size): (&Digest, u64),
    ) -> Result<Self, Error> {
        let mut draft = blocking(move || Self::create(scratch)).await?;
        let (mut chunks, mut gathered) = (pin!(chunks), Vec::new());
        loop {
            let chunk = chunks.next().await.transpose();
            let chunk =
                chunk.map_err(|why| Error::Unavailable(format!("{digest} broke off: {why}")))?;
            gathered.extend_from_slice(chunk.as_deref().unwrap_or_default());
            if draft.size() + gathered.len() as u64 > size {
                let why = format!("{digest} is longer than the {size} bytes that it should have");
                return Err(Error::Unavailable(why));
            } else if chunk.is_none() || gathered.len() >= STRIDE_BYTES {
                let bytes = std::mem::take(&mut gathered);
                draft = blocking(move || draft.write_all(&bytes).map(|()| draft).to("save a blob"))
                    .await?;
            }
            if chunk.is_none() {
                return check(digest, &draft.digest()).map(|()| draft);
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.scratch.0
    }

    pub fn size(&self) -> u64 {
        self.file.count()
    }

    pub fn digest(&self) -> Digest {
        self.file.digest()
    }

    /// Puts what has been written so far on the disk.
    pub fn sync(&self) -> io::Result<()> {
        self.file.inner().sync_all()
    }

    /// Syncs the blob, and then gives it its name in `folder`.
    pub fn keep_in(self, folder: &Path) -> Result<(), Failure> {
        self.sync()
            .and_then(|()| fs::rename(self.path(), folder.join(self.digest().hex())))
            .and_then(|()| File::open(folder)?.sync_all())
            .to(format_args!("keep a blob in {}", folder.display()))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room.take(bytes.len())?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Fails unless what came has the digest that was asked for.
pub fn check(wanted: &Digest, found: &Digest) -> Result<(), Error> {
    if wanted == found {
        return Ok(());
    }
    Err(Error::Unavailable(format!(
        "what came for {wanted} has the digest {found}, so it is damaged or forged"
    )))
}

/// Syncs a file or a folder's whole contents. A symbolic link is synced with its folder.
pub fn sync_tree(path: &Path) -> io::Result<()> {
    let kind = path.symlink_metadata()?.file_type();
    if kind.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    if kind.is_dir() || kind.is_file() {
        File::open(path)?.sync_all()
    } else {
        Ok(())
    }
}
