//! Puts a built-in image into the store, the first time that a pod asks for it.
//!
//! A pod should not wait for a slow card. So it uses a new image at once, from the page cache. In the
//! background the image is synced, and only then entered in `index.json`.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    sync::Arc,
};

use oci_spec::image::{Descriptor, MediaType};
use serde::Serialize;

use super::{
    Error, Image, Images,
    blob::{Draft, sync_tree},
    builtin::Recipe,
    index::{Entry, Origin},
    store::{BLOBS, LAYERS, read_json},
    unpack,
};
use crate::failure::{Failure, Purpose, blocking};

impl Images {
    /// The built-in image that a pod calls `reference`.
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
