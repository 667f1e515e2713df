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
    collections::HashSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use k8s_openapi::api::core::v1::ContainerImage;
use oci_spec::image::{Descriptor, ImageConfiguration, ImageIndex, ImageManifest};
use parking_lot::Mutex;
use quorumpi_api::image::Name;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{
    Image,
    blob::Scratch,
    index::{Entry, Hold, Index, Origin, Parts},
    install::Turns,
    unpack::Powers,
    user,
};
use crate::{
    failure::{Failure, Purpose, blocking},
    layout::{self, write_durably},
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
    /// Held by a collection. A second would count what the first is removing as used.
    pub(super) collecting: Mutex<()>,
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
            collecting: Mutex::default(),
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
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Failure> {
    let read = || -> io::Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    read().to(format_args!("read {}", path.display()))
}
