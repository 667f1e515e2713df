//! The images on this board's disk, laid out as OCI lays them out, with each layer unpacked.
//!
//! ```text
//! oci-layout, index.json     the layout's version, and which manifest each name stands for
//! blobs/sha256/DIGEST        manifests and configurations, named by their contents
//! layers/DIGEST/             a layer unpacked, to be stacked by overlayfs
//! imported/DIGEST            the blobs of imported images, for other nodes to copy
//! drafts/                    what is being written or removed
//! ```
//!
//! Power can go at any moment, so `index.json` is the commit point. A blob or layer gets its name only
//! when it is whole, and an image enters the index only when all its parts are synced. At boot,
//! whatever the index does not reach may be torn, and is swept away.
//!
//! Left out: a pulled layer's archive is not kept, so other tools cannot copy images out of here.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use k8s_openapi::api::core::v1::ContainerImage;
use oci_spec::image::{Descriptor, ImageConfiguration, ImageIndex, ImageManifest, MediaType};
use parking_lot::Mutex;
use quorumpi_api::image::{Digest, Name};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use super::{
    Error, Image,
    blob::{Draft, Scratch, sync_tree},
    builtin::Recipe,
    index::{Entry, Hold, Index, Origin, Parts},
    install::Turns,
    unpack::{self, Powers},
    user,
};
use crate::{
    failure::{Failure, Purpose, blocking},
    layout::{self, names_in, write_durably},
};

pub const BLOBS: &str = "blobs/sha256";
pub const LAYERS: &str = "layers";
pub const IMPORTED: &str = "imported";
const DRAFTS: &str = "drafts";

/// The image store. Its locks can wait for the disk, so the agent's main thread takes none of them.
pub struct Images {
    pub(super) root: PathBuf,
    pub(super) busybox: PathBuf,
    pub(super) powers: Powers,
    pub(super) turns: Turns,
    /// Also held while a built-in image is assembled, so that pods which start together share it.
    pub(super) index: Mutex<Index>,
    /// Held while `index.json` is rewritten.
    committing: Mutex<()>,
    drafts_made: AtomicU64,
    listing: watch::Sender<Vec<ContainerImage>>,
}

impl Images {
    /// Opens or creates the store at `root`, which nobody else may be using.
    pub fn open(root: PathBuf, busybox: PathBuf) -> Result<Self, Failure> {
        layout::remove(&root.join(DRAFTS))?;
        for folder in [BLOBS, LAYERS, IMPORTED, DRAFTS].map(|folder| root.join(folder)) {
            fs::create_dir_all(&folder).to(format_args!("create {}", folder.display()))?;
        }
        let store = Self {
            root,
            busybox,
            powers: Powers::own()?,
            turns: Turns::default(),
            index: Mutex::default(),
            committing: Mutex::default(),
            drafts_made: AtomicU64::default(),
            listing: watch::Sender::default(),
        };
        let path = store.root.join("index.json");
        let saved = path
            .exists()
            .then(|| read_json::<ImageIndex>(&path))
            .transpose();
        let saved =
            saved.inspect_err(|failure| tracing::warn!("{failure}; getting the images afresh"));
        for descriptor in saved.iter().flatten().flat_map(ImageIndex::manifests) {
            match read_json(&store.blob(descriptor)) {
                Ok(manifest) => store
                    .index
                    .lock()
                    .entries
                    .push(Entry::new(descriptor.clone(), &manifest)),
                Err(failure) => tracing::warn!("dropping a damaged image: {failure}"),
            }
        }
        store.listing.send_replace(store.index.lock().listing());
        Ok(store)
    }

    /// The images as the Node's status should list them.
    pub fn listing(&self) -> watch::Receiver<Vec<ContainerImage>> {
        self.listing.subscribe()
    }

    /// The built-in image that a pod calls `reference`. A pod should not wait for a slow card, so
    /// it uses a new one at once, from the page cache, while that is synced in the background.
    pub async fn get(self: &Arc<Self>, reference: &str) -> Result<Image, Error> {
        let recipe = Recipe::named(reference).ok_or_else(|| Error::Unknown(reference.into()))?;
        let store = self.clone();
        let (image, fresh) = blocking(move || store.load_or_assemble(&recipe)).await?;
        if let Some(entry) = fresh {
            let store = self.clone();
            tokio::task::spawn_blocking(move || {
                if let Err(failure) = store.sync_and_commit(entry) {
                    tracing::warn!("{failure}; the image will be assembled again after a restart");
                }
            });
        }
        Ok(image)
    }

    /// The image with this name, if it is here and whole.
    pub(super) async fn find(
        self: &Arc<Self>,
        name: &Name,
        origin: Origin,
    ) -> Result<Option<Image>, Failure> {
        let (store, name) = (self.clone(), name.to_string());
        blocking(move || {
            let mut index = store.index.lock();
            let image = index
                .touch(&name, origin)
                .map(|entry| store.load(&entry, &mut index));
            let image = image
                .transpose()
                .inspect_err(|why| tracing::warn!("{name} is damaged: {why}"));
            Ok(image.ok().flatten())
        })
        .await
    }

    /// Removes all that no committed image uses. No container may be running.
    pub fn sweep(&self) -> Result<(), Failure> {
        self.remove_loose_parts(|| Ok(BTreeSet::new()))
    }

    /// Removes the parts that belong to no image, are not held, and lie under no container.
    pub(super) fn remove_loose_parts(
        &self,
        in_use: impl Fn() -> Result<BTreeSet<String>, Failure>,
    ) -> Result<(), Failure> {
        let mut doomed = Vec::new();
        let index = self.index.lock();
        let mut needed = index.held();
        needed.extend(index.entries.iter().flat_map(|entry| entry.parts.clone()));
        // An earlier agent may have started a container, and died before it committed the image.
        for digest in in_use()?.iter().filter_map(|id| id.parse::<Digest>().ok()) {
            let manifest = read_json::<ImageManifest>(&self.root.join(BLOBS).join(digest.hex()));
            let layers = manifest.iter().flat_map(ImageManifest::layers);
            needed.extend(layers.map(|layer| layer.digest().digest().into()));
            needed.insert(digest.hex().into());
        }
        for folder in [BLOBS, LAYERS].map(|folder| self.root.join(folder)) {
            for name in names_in(&folder)?
                .iter()
                .filter(|name| !needed.contains(*name))
            {
                // It loses its name first, so that nobody finds half of it.
                let (path, scratch) = (folder.join(name), self.scratch());
                fs::rename(&path, &scratch.0).to(format_args!("remove {}", path.display()))?;
                doomed.push(scratch);
            }
        }
        drop(index);
        drop(doomed);
        Ok(())
    }

    /// Returns the image, and its entry if that has yet to be committed.
    pub(super) fn load_or_assemble(
        &self,
        recipe: &Recipe,
    ) -> Result<(Image, Option<Entry>), Failure> {
        let mut index = self.index.lock();
        let fingerprint = Some(recipe.fingerprint(&self.busybox)?);
        let stored = index.touch(&recipe.name(), Origin::BuiltIn);
        let stored = stored.filter(|entry| entry.recipe == fingerprint);
        // The recipe is as good a cure for a damaged image as for a missing one.
        if let Some(Ok(image)) = stored.map(|entry| self.load(&entry, &mut index)) {
            return Ok((image, None));
        }
        let descriptor = recipe.assemble(self)?;
        let manifest = read_json(&self.blob(&descriptor))?;
        let entry = Entry {
            name: Some(recipe.name()),
            origin: Origin::BuiltIn,
            recipe: fingerprint,
            is_synced: false,
            ..Entry::new(descriptor, &manifest)
        };
        index.enter(entry.clone());
        Ok((self.load(&entry, &mut index)?, Some(entry)))
    }

    pub(super) fn load(&self, entry: &Entry, index: &mut Index) -> Result<Image, Failure> {
        let manifest: ImageManifest = read_json(&self.blob(&entry.manifest))?;
        let configuration: ImageConfiguration = read_json(&self.blob(manifest.config()))?;
        // overlayfs takes no layer twice, and does not heed a mark of opacity on a layer's root.
        let (mut layers, mut seen) = (Vec::new(), HashSet::new());
        for layer in manifest
            .layers()
            .iter()
            .rev()
            .map(|layer| self.layer(layer))
        {
            layer
                .metadata()
                .to(format_args!("find the layer {}", layer.display()))?;
            let hides_the_rest = self.powers.is_opaque(&layer);
            layers.extend(seen.insert(layer.clone()).then_some(layer));
            if hides_the_rest {
                break;
            }
        }
        layers.reverse();
        let mut config = configuration.config().clone().unwrap_or_default();
        let user = config
            .user()
            .as_deref()
            .map(|user| user::resolve(user, &layers, self.powers));
        config.set_user(user);
        Ok(Image {
            name: entry.name.as_ref().unwrap_or(&entry.id).clone(),
            id: entry.id.clone(),
            config,
            layers,
            bytes: entry.bytes,
            _hold: index.hold(entry.parts.clone()),
        })
    }

    /// Makes a built-in image outlive a power cut.
    pub(super) fn sync_and_commit(&self, mut entry: Entry) -> Result<(), Failure> {
        for folder in [BLOBS, LAYERS].map(|folder| self.root.join(folder)) {
            let parts = entry.parts.iter().map(|part| folder.join(part));
            let synced = parts
                .filter(|part| part.exists())
                .try_for_each(|part| sync_tree(&part));
            synced.to(format_args!("sync {}", folder.display()))?;
        }
        entry.is_synced = true;
        self.commit(|index| index.enter(entry))
    }

    /// Changes the index, and puts it on the disk unless it is as it was.
    pub(super) fn commit<T>(&self, change: impl FnOnce(&mut Index) -> T) -> Result<T, Failure> {
        let _alone = self.committing.lock();
        let mut index = self.index.lock();
        let before = index.document();
        let outcome = change(&mut index);
        let (after, listing) = (index.document(), index.listing());
        drop(index);
        if after != before {
            self.listing.send_replace(listing);
            for folder in [BLOBS, LAYERS].map(|folder| self.root.join(folder)) {
                let synced = File::open(&folder).and_then(|folder| folder.sync_all());
                synced.to(format_args!("sync {}", folder.display()))?;
            }
            let marker = self.root.join("oci-layout");
            if !marker.exists() {
                write_durably(&marker, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
            }
            let after = serde_json::to_vec(&after).to("encode the image index")?;
            write_durably(&self.root.join("index.json"), &after)?;
        }
        Ok(outcome)
    }

    pub(super) async fn hold(self: &Arc<Self>, parts: Parts) -> Result<Hold, Failure> {
        let store = self.clone();
        blocking(move || Ok(store.index.lock().hold(parts))).await
    }

    pub(super) fn blob(&self, blob: &Descriptor) -> PathBuf {
        self.root.join(BLOBS).join(blob.digest().digest())
    }

    pub(super) fn layer(&self, layer: &Descriptor) -> PathBuf {
        self.root.join(LAYERS).join(layer.digest().digest())
    }

    /// A new path among the drafts.
    pub(super) fn scratch(&self) -> Scratch {
        let number = self.drafts_made.fetch_add(1, Ordering::Relaxed);
        Scratch(self.root.join(DRAFTS).join(number.to_string()))
    }

    /// Stores what `write` writes, under its digest, without syncing it.
    fn add_blob(
        &self,
        media_type: MediaType,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Descriptor, Failure> {
        let mut file = BufWriter::new(Draft::create(self.scratch())?);
        let add = || -> io::Result<_> {
            write(&mut file)?;
            let draft = file.into_inner().map_err(|error| error.into_error())?;
            let digest = oci_spec::image::Digest::try_from(draft.digest().to_string());
            let blob = Descriptor::new(media_type, draft.size(), digest.map_err(io::Error::other)?);
            // A committed blob must not give way to a copy that is not yet synced.
            if !self.blob(&blob).exists() {
                fs::rename(draft.path(), self.blob(&blob))?;
            }
            Ok(blob)
        };
        add().to(format_args!("write an image to {}", self.root.display()))
    }

    pub(super) fn add_json(
        &self,
        kind: MediaType,
        value: &impl Serialize,
    ) -> Result<Descriptor, Failure> {
        self.add_blob(kind, |blob| Ok(serde_json::to_writer(blob, value)?))
    }

    /// Stores and unpacks the tar archive that `write` writes, without syncing it.
    pub(super) fn add_layer(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Descriptor, Failure> {
        let layer = self.add_blob(MediaType::ImageLayer, write)?;
        let (draft, path) = (self.scratch(), self.layer(&layer));
        if !path.exists() {
            File::open(self.blob(&layer))
                .and_then(|archive| unpack::unpack(archive, &draft.0, &[], self.powers))
                .and_then(|_| fs::rename(&draft.0, &path))
                .to(format_args!("unpack a layer into {}", path.display()))?;
        }
        Ok(layer)
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Failure> {
    let read = || -> io::Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    read().to(format_args!("read {}", path.display()))
}
