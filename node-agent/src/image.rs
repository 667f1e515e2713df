//! Images, in an OCI image layout with each layer unpacked beside it.
//!
//! ```text
//! oci-layout, index.json     the layout's version, and which manifest each name stands for
//! blobs/sha256/DIGEST        manifests, configurations and layers, named by their contents
//! layers/DIGEST/             a layer unpacked, to be stacked by overlayfs
//! drafts/                    what is being written
//! ```
//!
//! Power can go at any moment, and a pod should not wait for a slow card. So `index.json` is the
//! commit point. A blob or layer gets its name only when it is whole, and pods use it at once, from
//! the page cache. In the background it is synced, and only then entered in the index. At boot,
//! whatever the index does not reach may be torn, and is swept away.
//!
//! Left out: registries, compressed layers and whiteouts. The [built-in](builtin) images need none.

mod builtin;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io::{self, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Container, Pod, Secret};
use oci_spec::image::{
    ANNOTATION_REF_NAME, Config, Descriptor, Digest, ImageConfiguration, ImageIndex, ImageManifest,
    MediaType,
};
use parking_lot::Mutex;
use quorumpi_api::events::Note;
use ring::digest;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    failure::{Failure, Purpose, blocking},
    layout::{self, names_in, write_durably},
};
use builtin::Recipe;

/// The annotation that says what an image was made from, so that an upgrade replaces it.
const RECIPE_ANNOTATION: &str = "io.quorumpi.recipe";

/// Why an image cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this node has no image {0:?}, and this release does not pull from registries; \
         use a built-in image: {names}",
        names = builtin::NAMES
    )]
    Unknown(String),
    #[error("Container image {0:?} is not present with pull policy of Never")]
    NeverPull(String),
    #[error(transparent)]
    Store(#[from] Failure),
}

impl Error {
    /// The reason that the waiting container shows.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NeverPull(_) => "ErrImageNeverPull",
            Self::Unknown(_) | Self::Store(_) => "ErrImagePull",
        }
    }
}

/// The image of one of a pod's containers, as its pull policy says.
pub async fn obtain(
    agent: &Arc<crate::Agent>,
    pod: &Pod,
    container: &Container,
    _pull_secrets: &[Secret],
) -> Result<Image, Error> {
    let name = container.image.as_deref().unwrap_or_default();
    let never = container.image_pull_policy.as_deref() == Some("Never");
    let image = match agent.images.get(name).await {
        Err(Error::Unknown(name)) if never => return Err(Error::NeverPull(name)),
        outcome => outcome?,
    };
    let message = format!("Container image {name:?} already present on machine");
    let note = Note::normal(pod, "Pulled", message).in_container(&container.name);
    agent.events.record(note);
    Ok(image)
}

/// An image that is ready to run.
#[derive(Clone, Debug)]
pub struct Image {
    /// Its full name, such as `docker.io/library/busybox:latest`.
    pub name: String,
    /// Its manifest's digest.
    pub id: String,
    /// What it runs, and how.
    pub config: Config,
    /// Its unpacked layers, the base first.
    pub layers: Vec<PathBuf>,
}

/// The image store.
pub struct Images {
    root: PathBuf,
    busybox: PathBuf,
    /// The images in use. Held while one is assembled, so that pods which start together share it.
    loaded: Mutex<HashMap<String, Image>>,
    /// Held while `index.json` is rewritten.
    committing: Mutex<()>,
}

impl Images {
    /// Opens or creates the store at `root`.
    pub fn open(root: PathBuf, busybox: PathBuf) -> Result<Self, Failure> {
        for folder in ["blobs/sha256", "layers", "drafts"].map(|folder| root.join(folder)) {
            fs::create_dir_all(&folder).to(format_args!("create {}", folder.display()))?;
        }
        Ok(Self {
            root,
            busybox,
            loaded: Mutex::default(),
            committing: Mutex::default(),
        })
    }

    /// The image that a pod calls `reference`.
    pub async fn get(self: &Arc<Self>, reference: &str) -> Result<Image, Error> {
        let recipe = Recipe::named(reference).ok_or_else(|| Error::Unknown(reference.into()))?;
        let store = self.clone();
        let (image, fresh) = blocking(move || store.load_or_assemble(&recipe)).await?;
        if let Some(manifest) = fresh {
            let store = self.clone();
            tokio::task::spawn_blocking(move || {
                if let Err(failure) = store.commit(manifest) {
                    tracing::warn!("{failure}; the image will be assembled again after a restart");
                }
            });
        }
        Ok(image)
    }

    /// Removes all that no whole, committed image uses. No container may be running.
    pub fn sweep(&self) -> Result<(), Failure> {
        let images = self.index().into_iter().filter_map(|manifest| {
            let parts = self.parts(&manifest);
            parts
                .inspect_err(|failure| tracing::warn!("dropping a damaged image: {failure}"))
                .ok()
        });
        let used: BTreeSet<_> = images.flatten().collect();
        for folder in ["blobs/sha256", "layers", "drafts"].map(|folder| self.root.join(folder)) {
            let paths = names_in(&folder)?.into_iter().map(|name| folder.join(name));
            paths
                .filter(|path| !used.contains(path))
                .try_for_each(|path| layout::remove(&path))?;
        }
        Ok(())
    }

    /// Returns the image, and its manifest if that has yet to be committed.
    fn load_or_assemble(&self, recipe: &Recipe) -> Result<(Image, Option<Descriptor>), Failure> {
        let mut loaded = self.loaded.lock();
        let name = recipe.name();
        if let Some(image) = loaded.get(&name) {
            return Ok((image.clone(), None));
        }
        let annotations = Some(HashMap::from([
            (ANNOTATION_REF_NAME.into(), name.clone()),
            (RECIPE_ANNOTATION.into(), recipe.fingerprint(&self.busybox)?),
        ]));
        let stored = self
            .index()
            .into_iter()
            .find(|entry| *entry.annotations() == annotations);
        let (image, fresh) = match stored.map(|manifest| self.load(&name, &manifest)) {
            Some(Ok(image)) => (image, None),
            // The recipe is as good a cure for a damaged image as for a missing one.
            Some(Err(_)) | None => {
                let mut manifest = recipe.assemble(self)?;
                manifest.set_annotations(annotations);
                (self.load(&name, &manifest)?, Some(manifest))
            }
        };
        loaded.insert(name, image.clone());
        Ok((image, fresh))
    }

    fn load(&self, name: &str, entry: &Descriptor) -> Result<Image, Failure> {
        let manifest: ImageManifest = read_json(&self.blob(entry))?;
        let configuration: ImageConfiguration = read_json(&self.blob(manifest.config()))?;
        let layers: Vec<_> = manifest
            .layers()
            .iter()
            .map(|layer| self.layer(layer))
            .collect();
        for layer in &layers {
            layer
                .metadata()
                .to(format_args!("find the layer {}", layer.display()))?;
        }
        Ok(Image {
            name: name.into(),
            id: entry.digest().to_string(),
            config: configuration.config().clone().unwrap_or_default(),
            layers,
        })
    }

    /// Makes an image outlive a power cut.
    fn commit(&self, manifest: Descriptor) -> Result<(), Failure> {
        let _alone = self.committing.lock();
        for part in self.parts(&manifest)? {
            let folder = part.parent().unwrap_or(&self.root);
            let synced = sync_tree(&part).and_then(|()| File::open(folder)?.sync_all());
            synced.to(format_args!("sync {}", part.display()))?;
        }
        let name = |entry: &Descriptor| {
            entry
                .annotations()
                .as_ref()?
                .get(ANNOTATION_REF_NAME)
                .cloned()
        };
        let mut manifests = self.index();
        manifests.retain(|other| name(other) != name(&manifest));
        manifests.push(manifest);
        let mut index = ImageIndex::default();
        index.set_manifests(manifests);
        write_durably(
            &self.root.join("oci-layout"),
            br#"{"imageLayoutVersion":"1.0.0"}"#,
        )?;
        let index = serde_json::to_vec(&index).to("encode the image index")?;
        write_durably(&self.root.join("index.json"), &index)
    }

    /// The committed images' manifests.
    fn index(&self) -> Vec<Descriptor> {
        let path = self.root.join("index.json");
        match path.exists().then(|| read_json::<ImageIndex>(&path)) {
            Some(Ok(index)) => return index.manifests().clone(),
            Some(Err(failure)) => tracing::warn!("{failure}; assembling the images afresh"),
            None => {}
        }
        Vec::new()
    }

    /// Every blob and unpacked layer of an image.
    fn parts(&self, entry: &Descriptor) -> Result<Vec<PathBuf>, Failure> {
        let manifest: ImageManifest = read_json(&self.blob(entry))?;
        let layers = manifest
            .layers()
            .iter()
            .flat_map(|l| [self.blob(l), self.layer(l)]);
        Ok(layers
            .chain([self.blob(entry), self.blob(manifest.config())])
            .collect())
    }

    fn blob(&self, blob: &Descriptor) -> PathBuf {
        self.root.join("blobs/sha256").join(blob.digest().digest())
    }

    fn layer(&self, layer: &Descriptor) -> PathBuf {
        self.root.join("layers").join(layer.digest().digest())
    }

    /// Stores what `write` writes, under its digest.
    fn add_blob(
        &self,
        media_type: MediaType,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Descriptor, Failure> {
        let draft = self.root.join("drafts/blob");
        let add = || -> io::Result<_> {
            let mut file = BufWriter::new(Hashing(File::create(&draft)?, sha256()));
            write(&mut file)?;
            let Hashing(file, hash) = file.into_inner()?;
            let digest = Digest::try_from(format!("sha256:{}", hex(hash)));
            let digest = digest.map_err(io::Error::other)?;
            let blob = Descriptor::new(media_type, file.metadata()?.len(), digest);
            // A committed blob must not give way to a copy that is not yet synced.
            match self.blob(&blob) {
                path if path.exists() => fs::remove_file(&draft)?,
                path => fs::rename(&draft, path)?,
            }
            Ok(blob)
        };
        add().to(format_args!("write an image to {}", self.root.display()))
    }

    fn add_json(&self, kind: MediaType, value: &impl Serialize) -> Result<Descriptor, Failure> {
        self.add_blob(kind, |blob| Ok(serde_json::to_writer(blob, value)?))
    }

    /// Stores and unpacks the tar archive that `write` writes.
    fn add_layer(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Descriptor, Failure> {
        let layer = self.add_blob(MediaType::ImageLayer, write)?;
        let (draft, path) = (self.root.join("drafts/layer"), self.layer(&layer));
        if !path.exists() {
            layout::remove(&draft)?;
            let unpack = || {
                let mut archive = tar::Archive::new(BufReader::new(File::open(self.blob(&layer))?));
                archive.set_preserve_permissions(true);
                archive.set_preserve_mtime(false);
                archive.unpack(&draft)?;
                fs::rename(&draft, &path)
            };
            unpack().to(format_args!("unpack a layer into {}", path.display()))?;
        }
        Ok(layer)
    }
}

/// A file that hashes what is written to it.
struct Hashing(File, digest::Context);

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.1.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn sha256() -> digest::Context {
    digest::Context::new(&digest::SHA256)
}

fn hex(hash: digest::Context) -> String {
    hash.finish()
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Failure> {
    let read = || -> io::Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    read().to(format_args!("read {}", path.display()))
}

/// Syncs a file or a folder's whole contents. A symbolic link is synced with its folder.
fn sync_tree(path: &Path) -> io::Result<()> {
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

pub async fn maintain(_: &Arc<crate::Agent>) -> Result<std::convert::Infallible, crate::Error> {
    std::future::pending().await
}

pub fn routes() -> axum::Router<Arc<crate::Agent>> {
    axum::Router::new()
}
