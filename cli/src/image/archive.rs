//! Finds the images in an archive, and their blobs.
//!
//! An OCI archive has an `index.json` that leads to blobs by digest. An older `docker save` has only
//! a `manifest.json` that lists files, so a manifest is made for each of its images. Nothing is
//! unpacked: each file is hashed where it lies, and read again when it is sent.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    os::unix::fs::FileExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{
    ANNOTATION_REF_NAME, Descriptor, ImageConfiguration, ImageIndex, ImageManifest, MediaType,
};
use quorumpi_api::image::{Digest, Hashing, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH, Name, Record};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

/// The annotation in which Docker and containerd give an image's whole name.
const FULL_NAME_ANNOTATION: &str = "io.containerd.image.name";
/// The most files in an archive, and the most indexes and manifests that are followed.
const MAX_FILES: usize = 10_000;
const NOT_AN_ARCHIVE: &str = "it is not what `docker save` writes, nor an OCI archive";

/// Platforms, such as `linux/arm64`.
pub type Platforms = BTreeSet<String>;

pub struct Archive {
    file: File,
    /// The digest of each file's contents.
    paths: HashMap<PathBuf, Digest>,
    blobs: HashMap<Digest, Blob>,
    followed: usize,
}

enum Blob {
    InFile { start: u64, size: u64 },
    Made(Vec<u8>),
}

/// One image in a `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Vec<PathBuf>,
}

/// What has been found under one index or manifest.
#[derive(Default)]
struct Found {
    blobs: BTreeMap<Digest, u64>,
    platforms: Platforms,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let file = plain_file(path)?;
        let (mut paths, mut blobs, mut links) = (HashMap::new(), HashMap::new(), Vec::new());
        let mut tar = tar::Archive::new(BufReader::new(&file));
        for (number, entry) in tar.entries()?.enumerate() {
            ensure!(
                number < MAX_FILES,
                "{NOT_AN_ARCHIVE}: it has more than {MAX_FILES} files"
            );
            let entry = entry.ok().context(if number == 0 {
                NOT_AN_ARCHIVE
            } else {
                "it is damaged or cut short"
            })?;
            let (path, kind) = (tidy(&entry.path()?), entry.header().entry_type());
            let (start, size) = (entry.raw_file_position(), entry.size());
            if let Some(target) = entry.link_name()? {
                let base = path.parent().filter(|_| kind.is_symlink());
                links.push((tidy(&base.unwrap_or(Path::new("")).join(target)), path));
            } else if kind.is_file() {
                let mut contents = Hashing::new(entry);
                io::copy(&mut contents, &mut io::sink())?;
                ensure!(contents.count() == size, "it is cut short, in {path:?}");
                blobs.insert(contents.digest(), Blob::InFile { start, size });
                paths.insert(path, contents.digest());
            }
        }
        // Docker writes a layer that occurs twice as a link.
        for (target, path) in links {
            paths.extend(paths.get(&target).cloned().map(|digest| (path, digest)));
        }
        Ok(Self {
            file,
            paths,
            blobs,
            followed: 0,
        })
    }

    /// A record for each name of each image, or for the only image as `name`.
    pub fn images(&mut self, name: Option<Name>) -> Result<Vec<(Record, Platforms)>> {
        let mut roots = if let Some(index) = self.paths.get(Path::new("index.json")) {
            let index: ImageIndex = self.json(index).context("its index.json is wrong")?;
            let named = index.manifests().iter().map(|it| (name_in(it), it.clone()));
            named.collect()
        } else {
            self.saved_images()?
        };
        ensure!(!roots.is_empty(), "it holds no image");
        if let Some(name) = name {
            let digests =
                BTreeSet::from_iter(roots.iter().map(|(_, root)| root.digest().to_string()));
            ensure!(
                digests.len() == 1,
                "--name is for an archive with one image, and this has {}",
                digests.len()
            );
            roots.truncate(1);
            roots[0].0 = Some(name.to_string());
        }
        // What has no name beside what has one is a signature or the like.
        if roots.iter().any(|(name, _)| name.is_some()) {
            roots.retain(|(name, _)| name.is_some());
        }
        let mut images = Vec::new();
        for (name, root) in roots {
            let name = name.context("its image has no name; give one, such as --name app:v1")?;
            let name: Name = name
                .parse()
                .with_context(|| format!("it calls an image {name:?}; give --name"))?;
            let mut found = Found::default();
            let root = self.gather(&root, 0, &mut found)?;
            let root = root.with_context(|| {
                format!("parts of {name} are missing or damaged; save it again")
            })?;
            let record = Record {
                name,
                digest: digest_of(&root)?,
                blobs: found.blobs,
            };
            record.check().map_err(anyhow::Error::msg)?;
            images.push((record, found.platforms));
        }
        Ok(images)
    }

    /// Up to `limit` bytes of a blob, from `offset`.
    pub fn read(&self, digest: &Digest, offset: u64, limit: u64) -> Result<Vec<u8>> {
        let blob = self
            .blobs
            .get(digest)
            .with_context(|| format!("it lacks {digest}"))?;
        let mut bytes = vec![0; usize::try_from(blob.size().saturating_sub(offset).min(limit))?];
        match blob {
            Blob::InFile { start, .. } => self.file.read_exact_at(&mut bytes, start + offset)?,
            Blob::Made(made) => (&made[usize::try_from(offset)?..]).read_exact(&mut bytes)?,
        }
        Ok(bytes)
    }

    fn json<T: DeserializeOwned>(&self, digest: &Digest) -> Result<T> {
        let bytes = self.read(digest, 0, MAX_DOCUMENT_BYTES)?;
        serde_json::from_slice(&bytes).with_context(|| format!("{digest} cannot be read"))
    }

    fn saved_images(&mut self) -> Result<Vec<(Option<String>, Descriptor)>> {
        let list = self
            .paths
            .get(Path::new("manifest.json"))
            .context(NOT_AN_ARCHIVE)?;
        let mut roots = Vec::new();
        for saved in self
            .json::<Vec<Saved>>(list)
            .context("its manifest.json is wrong")?
        {
            let describe = |kind: MediaType, path: &PathBuf| {
                let digest = self
                    .paths
                    .get(&tidy(path))
                    .with_context(|| format!("it lacks {path:?}"))?;
                self.describe(kind, digest)
            };
            let config = describe(MediaType::ImageConfig, &saved.config)?;
            let layers = saved
                .layers
                .iter()
                .map(|path| describe(MediaType::ImageLayer, path));
            let layers = layers.collect::<Result<Vec<_>>>()?;
            let kind = MediaType::ImageManifest;
            let manifest =
                json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": layers});
            let root = self.make(kind, &manifest)?;
            match saved.repo_tags.filter(|tags| !tags.is_empty()) {
                Some(tags) => roots.extend(tags.into_iter().map(|tag| (Some(tag), root.clone()))),
                None => roots.push((None, root)),
            }
        }
        Ok(roots)
    }

    /// Adds what an index or manifest leads to. Gives nothing if no image under it is whole.
    fn gather(
        &mut self,
        root: &Descriptor,
        depth: usize,
        found: &mut Found,
    ) -> Result<Option<Descriptor>> {
        self.followed += 1;
        ensure!(
            depth <= MAX_INDEX_DEPTH && self.followed <= MAX_FILES,
            "its indexes are nested too much"
        );
        let (digest, mut root) = (digest_of(root)?, root.clone());
        if !self.blobs.contains_key(&digest) {
            return Ok(None);
        } else if let Ok(mut index) = self.json::<ImageIndex>(&digest) {
            let mut whole = Vec::new();
            for entry in index.manifests() {
                whole.extend(self.gather(entry, depth + 1, found)?);
            }
            if whole.is_empty() {
                return Ok(None);
            } else if whole != *index.manifests() {
                // Docker saves the index of all platforms, but only the layers that it has.
                root = self.make(MediaType::ImageIndex, index.set_manifests(whole))?;
            }
        } else {
            let manifest: ImageManifest = self.json(&digest)?;
            let mut parts = Vec::new();
            for part in manifest.layers().iter().chain([manifest.config()]) {
                let digest = digest_of(part)?;
                let Some(blob) = self.blobs.get(&digest) else {
                    return Ok(None);
                };
                parts.push((digest, blob.size()));
            }
            let config = self.json::<ImageConfiguration>(&digest_of(manifest.config())?);
            let platform = config.map(|it| format!("{}/{}", it.os(), it.architecture()));
            found
                .platforms
                .insert(platform.unwrap_or_else(|_| "no platform".into()));
            found.blobs.extend(parts);
        }
        let digest = digest_of(&root)?;
        found
            .blobs
            .insert(digest.clone(), self.blobs[&digest].size());
        Ok(Some(root))
    }

    fn make(&mut self, kind: MediaType, document: &impl Serialize) -> Result<Descriptor> {
        // By way of a value, whose keys are sorted, so that the digest is the same each time.
        let mut value = serde_json::to_value(document)?;
        value.sort_all_objects();
        let bytes = serde_json::to_vec(&value)?;
        let digest = Digest::of(&bytes);
        self.blobs.insert(digest.clone(), Blob::Made(bytes));
        self.describe(kind, &digest)
    }

    fn describe(&self, kind: MediaType, digest: &Digest) -> Result<Descriptor> {
        let own: oci_spec::image::Digest = digest.as_str().parse()?;
        Ok(Descriptor::new(kind, self.blobs[digest].size(), own))
    }
}

impl Blob {
    fn size(&self) -> u64 {
        match self {
            Self::InFile { size, .. } => *size,
            Self::Made(bytes) => bytes.len() as u64,
        }
    }
}

fn digest_of(blob: &Descriptor) -> Result<Digest> {
    Ok(blob.digest().to_string().parse()?)
}

/// The standard annotation often holds a tag alone, which is no name.
fn name_in(root: &Descriptor) -> Option<String> {
    let notes = root.annotations().as_ref()?;
    let standard = notes
        .get(ANNOTATION_REF_NAME)
        .filter(|name| name.contains([':', '/']));
    notes.get(FULL_NAME_ANNOTATION).or(standard).cloned()
}

/// A path within the archive, without `.` and `..`.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, step| {
        match step {
            Component::Normal(name) => tidy.push(name),
            Component::ParentDir => drop(tidy.pop()),
            _ => {}
        }
        tidy
    })
}

/// The archive as a plain tar file. One that is compressed, or comes down a pipe, is copied first.
fn plain_file(path: &Path) -> Result<File> {
    let file = match path.to_str() {
        Some("-") => File::from(std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?),
        _ => File::open(path)?,
    };
    if file.metadata()?.is_dir() {
        bail!("it is a folder; pack an OCI layout with `tar -C FOLDER -cf FILE .`");
    }
    let mut reader = BufReader::new(&file);
    let mut plain: Box<dyn Read> = match reader.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(reader)?),
        _ if file.metadata()?.is_file() => {
            (&file).rewind()?;
            return Ok(file.try_clone()?);
        }
        _ => Box::new(reader),
    };
    let mut copy = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
    io::copy(&mut plain, &mut copy).context("cannot make a plain copy of it in TMPDIR")?;
    copy.rewind()?;
    Ok(copy)
}

#[cfg(test)]
mod tests;
