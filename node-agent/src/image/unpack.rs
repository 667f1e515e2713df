//! Unpacks a layer's tar archive into a folder that overlayfs can stack.
//!
//! The archive is a stranger's, and the agent is root. So no path from it reaches the kernel as it
//! is. [`path::resolve`] walks each as if the layer's folder were `/`, following links by itself, and what
//! is in an entry's way is removed rather than written through. Nobody else writes to the folder
//! meanwhile, so what was checked stays true.
//!
//! Left out: device files, hard links to a lower layer's files, and folders' modification times.

mod layer;
mod path;
#[cfg(test)]
pub mod tests;

use std::{
    cell::Cell,
    ffi::OsStr,
    io::{self, BufRead, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use flate2::bufread::MultiGzDecoder;
use quorumpi_api::image::{Digest, Hashing};
use rustix::fs::lgetxattr;

use crate::{failure::Failure, runtime::Host};
use layer::Layer;
pub use path::find;
use path::invalid;

/// The most bytes of names and attributes for one entry, which the `tar` crate holds in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// The most that may follow an archive's end.
const MAX_PADDING_BYTES: u64 = 16 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// What this process may do to files.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Powers {
    /// Anything.
    Root,
    /// It has few users to give files to, and no `trusted` attributes.
    UserNamespace,
}

impl Powers {
    pub fn own() -> Result<Self, Failure> {
        let is_root = nix::unistd::geteuid().is_root() && !Host::inspect()?.in_user_namespace;
        Ok(if is_root {
            Self::Root
        } else {
            Self::UserNamespace
        })
    }

    /// The second goes with the mount option `userxattr`.
    fn opaque_attribute(self) -> &'static str {
        match self {
            Self::Root => "trusted.overlay.opaque",
            Self::UserNamespace => "user.overlay.opaque",
        }
    }

    /// Whether a layer's folder hides the lower layers' folders of that name.
    pub fn is_opaque(self, folder: &Path) -> bool {
        let mut value = [0];
        lgetxattr(folder, self.opaque_attribute(), &mut value[..]).is_ok() && value == *b"y"
    }
}

/// What an archive turned out to be.
#[derive(Debug)]
pub struct Unpacked {
    /// Its digest, once decompressed.
    pub digest: Digest,
    pub entries: usize,
}

/// Unpacks a plain, gzip or zstd archive into the new folder `root`, which will lie on `lower`.
pub fn unpack(
    archive: impl Read,
    root: &Path,
    lower: &[PathBuf],
    powers: Powers,
) -> io::Result<Unpacked> {
    let mut archive = BufReader::with_capacity(BUFFER_BYTES, archive);
    // Media types are often wrong about this, and a `docker save` archive has none.
    let plain: Box<dyn Read> = match archive.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(archive)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(archive)?)
        }
        _ => Box::new(archive),
    };
    let mut plain = Hashing::new(plain);
    let mut layer = Layer::create(root, lower, powers)?;
    let (ration, mut entries) = (Cell::new(MAX_HEADER_BYTES), 0);
    for entry in tar::Archive::new(Rationed(&mut plain, &ration)).entries()? {
        let mut entry = entry?;
        let name = PathBuf::from(OsStr::from_bytes(&entry.path_bytes()));
        let about = |error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("{:.200}: {error}", format!("{name:?}")),
            )
        };
        ration.set(u64::MAX);
        layer.add(&name, &mut entry).map_err(about)?;
        ration.set(MAX_HEADER_BYTES);
        entries += 1;
    }
    io::copy(&mut (&mut plain).take(MAX_PADDING_BYTES), &mut io::sink())?;
    let digest = plain.digest();
    Ok(Unpacked { digest, entries })
}

/// A reader that fails once it has given as many bytes as it is allowed.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(read as u64);
        self.1
            .set(left.ok_or_else(|| invalid("an entry's header takes more than 1 MiB"))?);
        Ok(read)
    }
}
