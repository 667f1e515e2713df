//! The kernel and the cards that every guest starts from, built once and kept in the user's [cache].
//!
//! The slow part is Debian, which holds nothing of quorumpi. A package costs only a thin layer over
//! that, which spares each new card installing it for itself.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::cache::{self, Recipe};
use crate::{allow_missing, daemon, lab::folder::cache_folder};

pub const KERNEL: &str = "kernel";
pub const INITRAMFS: &str = "initramfs";
pub const PI_DEVICE_TREE: &str = "pi.dtb";
/// A stock system.
pub const BLANK_CARD: &str = "blank.qcow2";
/// A layer over that with runc and the rest.
const RUNTIME_CARD: &str = "runtime.qcow2";
/// A layer over that with the package that the lab was made with.
pub const PACKAGE_CARD: &str = "package.qcow2";

const DEBIAN: Recipe = Recipe {
    name: "image",
    notice: "The guests' image is built once, which takes some minutes.",
    inputs: &[
        ("build.sh", include_bytes!("image/build.sh")),
        ("install.sh", include_bytes!("image/install.sh")),
    ],
    outputs: &[KERNEL, INITRAMFS, PI_DEVICE_TREE, BLANK_CARD, RUNTIME_CARD],
};
/// How many packages' layers the cache keeps.
const LAYERS_KEPT: usize = 4;

/// Whether the lab whose files are in `dir` has its image.
pub fn is_in(dir: &Path, blank: bool) -> bool {
    let mut files = DEBIAN
        .outputs
        .iter()
        .chain((!blank).then_some(&PACKAGE_CARD));
    files.all(|name| dir.join(name).is_file())
}

/// Puts the cache's `files` in `dir`: as hard links, or as copies on another file system.
pub fn share(files: &[PathBuf], dir: &Path) -> Result<()> {
    for from in files {
        let to = dir.join(
            from.file_name()
                .context("a file of the image has no name")?,
        );
        let draft = to.with_added_extension("new");
        allow_missing(fs::remove_file(&draft))
            .and_then(|()| {
                fs::hard_link(from, &draft).or_else(|_| fs::copy(from, &draft).map(drop))
            })
            .and_then(|()| fs::rename(&draft, &to))
            .with_context(|| format!("cannot copy {} to {}", from.display(), dir.display()))?;
    }
    Ok(())
}

/// The files in the cache for a lab with `package`, or a blank one. What is missing is built.
pub async fn cached(package: Option<&Path>) -> Result<Vec<PathBuf>> {
    let cache = cache_folder()?;
    let files = async {
        let image = cache::kept_or_built(&cache, &DEBIAN).await;
        let image =
            image.with_context(|| format!("cannot build an image in {}", cache.display()))?;
        let mut files: Vec<_> = DEBIAN.outputs.iter().map(|name| image.join(name)).collect();
        if let Some(package) = package {
            let layer = layer(&image, package).await;
            files.push(layer.with_context(|| format!("cannot install {}", package.display()))?);
        }
        Ok(files)
    };
    let interrupted = daemon::shutdown_signal()?;
    tokio::select! {
        files = files => files,
        () = interrupted => bail!("interrupted; the guests' image was not built"),
    }
}

/// A layer is kept inside its image's folder, since it suits no other build of the same recipe.
async fn layer(image: &Path, package: &Path) -> Result<PathBuf> {
    let recipe = Recipe {
        name: "package",
        notice: "This package is new, and is installed once for all the boards.",
        inputs: &[
            ("package.sh", include_bytes!("image/package.sh")),
            ("package.deb", &fs::read(package)?),
        ],
        outputs: &[PACKAGE_CARD],
    };
    let layer = cache::kept_or_built(image, &recipe).await?;
    let mut others = Vec::new();
    for entry in fs::read_dir(image)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with("package-") && entry.path() != layer {
            others.push((entry.metadata()?.modified()?, entry.path()));
        }
    }
    others.sort();
    for (_, old) in others.iter().rev().skip(LAYERS_KEPT - 1) {
        allow_missing(fs::remove_dir_all(old))?;
    }
    Ok(layer.join(PACKAGE_CARD))
}
