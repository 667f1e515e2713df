//! Following an image's paths without leaving the image.

use std::{
    ffi::OsString,
    fs::{self, Metadata},
    io,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use super::Powers;

/// The most symbolic links in one path, as in Linux.
const MAX_LINKS: usize = 40;
/// The most folders that may lie above a file.
const MAX_DEPTH: usize = 128;

/// Turns a path into a relative one without links or `..`, as the kernel would after a `chroot`.
/// `look` is asked about each step, which has only real folders above it, and gives a link's target.
pub fn resolve(
    path: &Path,
    mut look: impl FnMut(&Path) -> io::Result<Option<PathBuf>>,
) -> io::Result<PathBuf> {
    let steps = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
    let (mut ahead, mut behind, mut links) = (steps(path), PathBuf::new(), 0);
    while let Some(step) = ahead.pop() {
        match step.as_encoded_bytes() {
            b"/" => behind.clear(),
            b"." => {}
            // At the root there is nothing to take off, so `..` leads no higher.
            b".." => drop(behind.pop()),
            _ if behind.iter().count() == MAX_DEPTH => {
                return Err(invalid(&format!(
                    "it lies more than {MAX_DEPTH} folders deep"
                )));
            }
            _ => match look(&behind.join(&step))? {
                None => behind.push(step),
                Some(_) if links == MAX_LINKS => return Err(invalid("its links lead in a circle")),
                Some(target) => {
                    links += 1;
                    ahead.extend(steps(&target));
                }
            },
        }
    }
    Ok(behind)
}

/// The file or folder that a container on these layers would find at `path`. It is never a link.
pub fn find(path: &Path, layers: &[PathBuf], powers: Powers) -> Option<PathBuf> {
    let inside = resolve(path, |inside| {
        let found = topmost(inside, layers, powers).ok_or(io::ErrorKind::NotFound)?;
        found.is_symlink().then(|| fs::read_link(found)).transpose()
    });
    topmost(&inside.ok()?, layers, powers).filter(|found| !found.is_symlink())
}

/// What overlayfs would show at a path that has no links before its last step.
fn topmost(inside: &Path, layers: &[PathBuf], powers: Powers) -> Option<PathBuf> {
    'layers: for layer in layers.iter().rev() {
        let (mut path, mut hides_the_rest) = (layer.clone(), false);
        let mut is_folder = true;
        for step in inside {
            if !is_folder {
                return None;
            }
            hides_the_rest |= powers.is_opaque(&path);
            path.push(step);
            match path.symlink_metadata() {
                Ok(found) if !is_whiteout(&found) => is_folder = found.is_dir(),
                Err(_) if !hides_the_rest => continue 'layers,
                _ => return None,
            }
        }
        return Some(path);
    }
    None
}

/// A layer has no other devices.
pub fn is_whiteout(file: &Metadata) -> bool {
    file.file_type().is_char_device()
}

/// An error for which the archive is to blame.
pub fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
