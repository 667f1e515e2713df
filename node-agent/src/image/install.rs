//! Brings an image into the store, from a registry or from an import's blobs.
//!
//! Nothing is unpacked before its digest has been checked, and a layer is synced before it gets its
//! name. So a pull that fails leaves whole layers, which the next one need not fetch again.
//!
//! Left out: fetching one layer while another is unpacked. A board's card is the bottleneck for both.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use oci_spec::image::{Descriptor, ImageManifest, MediaType};
use parking_lot::Mutex;
use quorumpi_api::{
    image::{Digest, MAX_BLOB_BYTES, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH, Name},
    node::architecture,
};
use tokio::sync::{OwnedMutexGuard, Semaphore};

use super::{
    Error, Image, Images,
    blob::{self, Draft, sync_tree},
    collect,
    index::{Entry, Origin},
    manifest::{self, Document, digest_of},
    registry::Repository,
    store::{BLOBS, IMPORTED},
    unpack::unpack,
};
use crate::{
    Agent,
    failure::{Failure, Purpose, blocking},
};

/// Limits how many layers are unpacked at once. Each takes a core, and with zstd up to 128 MiB.
static UNPACKERS: Semaphore = Semaphore::const_new(2);
/// With more files than this, one sync of the whole file system is quicker than one for each.
const MAX_SINGLE_SYNCS: usize = 256;
/// What a layer is taken to need while it is unpacked, in multiples of its archive's size.
const GROWTH: u64 = 3;

/// Where an image's blobs are.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Registry(&'a Repository),
    /// In the store's folder for imported blobs.
    Imported,
}

/// Lets one at a time work on a blob, so that images which share it fetch it once.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<Digest, Weak<tokio::sync::Mutex<()>>>>);

impl Turns {
    pub async fn take(&self, blob: &Digest) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.0.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(blob).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(blob.clone(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }
}

/// Installs the image that `source` has as `version`, under `name`.
pub async fn install(
    agent: &Arc<Agent>,
    name: &Name,
    version: &Name,
    source: Source<'_>,
) -> Result<Image, Error> {
    let store = &agent.images;
    let first = source.manifest(store, version).await?;
    let id = name.at(&Digest::of(&first));
    let (bytes, manifest) = descend(store, name, first, source).await?;
    manifest::check(&manifest)?;
    let digest = oci_spec::image::Digest::try_from(Digest::of(&bytes).to_string());
    let digest = digest.to("name the manifest")?;
    let entry = Entry {
        name: Some(name.to_string()),
        id: id.to_string(),
        origin: match source {
            Source::Registry(_) => Origin::Pulled,
            Source::Imported => Origin::Imported,
        },
        ..Entry::new(
            Descriptor::new(MediaType::ImageManifest, bytes.len() as u64, digest),
            &manifest,
        )
    };
    let _hold = store.hold(entry.parts.clone()).await?;

    let (path, _draft) = source.file(store, manifest.config()).await?;
    let configuration =
        read_document(path, digest_of(manifest.config(), MAX_DOCUMENT_BYTES)?).await?;
    let contents = manifest::contents(&configuration, manifest.layers().len(), architecture())?;
    let mut lower = Vec::new();
    for (layer, content) in manifest.layers().iter().zip(contents) {
        let digest = digest_of(layer, MAX_BLOB_BYTES)?;
        let _turn = store.turns.take(&digest).await;
        let folder = store.layer(layer);
        if !exists(&folder).await? {
            collect::make_room(agent, layer.size() * GROWTH).await;
            let (archive, draft) = source.file(store, layer).await?;
            let permit = UNPACKERS.acquire().await.to("wait to unpack a layer")?;
            let (store, folder, lower) = (store.clone(), folder.clone(), lower.clone());
            let unpacked = blocking(move || {
                let _kept = (draft, permit);
                Ok(add_layer(&store, &archive, &content, &lower, &folder))
            });
            unpacked.await?.map_err(|error| blame(&digest, &error))?;
        }
        lower.push(folder);
    }

    let store = store.clone();
    let committed = blocking(move || {
        for document in [bytes, configuration] {
            let mut draft = Draft::create(store.scratch())?;
            io::Write::write_all(&mut draft, &document).to("save a manifest")?;
            draft.keep_in(&store.root.join(BLOBS))?;
        }
        let image = store.load(&entry, &mut store.index.lock())?;
        store.commit(|index| index.enter(entry)).map(|()| image)
    });
    Ok(committed.await?)
}

/// Follows indexes down to the manifest for this node.
async fn descend(
    store: &Images,
    name: &Name,
    mut bytes: Vec<u8>,
    source: Source<'_>,
) -> Result<(Vec<u8>, ImageManifest), Error> {
    for _ in 0..=MAX_INDEX_DEPTH {
        let next = match Document::parse(&bytes)? {
            Document::Manifest(manifest) => return Ok((bytes, *manifest)),
            Document::Index(index) => manifest::choose(&index, architecture())?,
        };
        bytes = source.manifest(store, &name.at(&next)).await?;
    }
    let why = format!("its indexes are nested more than {MAX_INDEX_DEPTH} deep");
    Err(Error::Unusable(why))
}

impl Source<'_> {
    async fn manifest(self, store: &Images, version: &Name) -> Result<Vec<u8>, Error> {
        match (self, version.digest()) {
            (Self::Registry(repository), _) => Ok(repository.manifest(version).await?),
            (Self::Imported, Some(digest)) => {
                read_document(store.root.join(IMPORTED).join(digest.hex()), digest.clone()).await
            }
            (Self::Imported, None) => Err(Error::Unusable("its record has no digest".into())),
        }
    }

    /// A file that holds a blob, and what keeps that file if it is only a draft.
    async fn file(
        self,
        store: &Images,
        blob: &Descriptor,
    ) -> Result<(PathBuf, Option<Draft>), Error> {
        let digest = digest_of(blob, MAX_BLOB_BYTES)?;
        let Self::Registry(repository) = self else {
            return Ok((store.root.join(IMPORTED).join(digest.hex()), None));
        };
        let chunks = repository.blob(&digest).await?;
        let draft = Draft::receive(store.scratch(), chunks, (&digest, blob.size())).await?;
        Ok((draft.path().into(), Some(draft)))
    }
}

async fn read_document(path: PathBuf, digest: Digest) -> Result<Vec<u8>, Error> {
    let bytes = blocking(move || {
        let mut bytes = Vec::new();
        let read =
            |file| io::Read::read_to_end(&mut io::Read::take(file, MAX_DOCUMENT_BYTES), &mut bytes);
        File::open(&path)
            .and_then(read)
            .to(format_args!("read {}", path.display()))?;
        Ok(bytes)
    });
    let bytes = bytes.await?;
    blob::check(&digest, &Digest::of(&bytes)).map(|()| bytes)
}

pub async fn exists(path: &Path) -> Result<bool, Failure> {
    let found = tokio::fs::try_exists(path).await;
    found.to(format_args!("look for {}", path.display()))
}

fn add_layer(
    store: &Images,
    archive: &Path,
    content: &Digest,
    lower: &[PathBuf],
    folder: &Path,
) -> io::Result<()> {
    let draft = store.scratch();
    let unpacked = unpack(File::open(archive)?, &draft.0, lower, store.powers)?;
    if unpacked.digest != *content {
        let why = format!(
            "it unpacks to {}, and its image says {content}",
            unpacked.digest
        );
        return Err(io::Error::new(io::ErrorKind::InvalidData, why));
    } else if unpacked.entries > MAX_SINGLE_SYNCS {
        rustix::fs::syncfs(File::open(&draft.0)?)?;
    } else {
        sync_tree(&draft.0)?;
    }
    // A pull that was cancelled may have finished this layer all the same.
    match fs::rename(&draft.0, folder) {
        Err(_) if folder.exists() => Ok(()),
        renamed => renamed,
    }
}

/// Whether a layer that did not unpack is itself at fault, or the disk.
fn blame(layer: &Digest, error: &io::Error) -> Error {
    use io::ErrorKind::{InvalidData, InvalidFilename, InvalidInput, Other, UnexpectedEof};
    let failure = Failure::new(
        format_args!("unpack the layer {layer}"),
        format_args!("{:.500}", error.to_string()),
    );
    match error.kind() {
        InvalidData | InvalidFilename | InvalidInput | Other | UnexpectedEof => {
            Error::Unusable(failure.to_string())
        }
        _ => failure.into(),
    }
}
