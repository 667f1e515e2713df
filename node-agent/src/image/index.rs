//! Which images the store has, and which of their parts somebody needs.
//!
//! A board has no clock to tell when an image was last used. So the entries are kept in the order of
//! their use, and that order reaches the disk whenever `index.json` has to be written anyway.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use k8s_openapi::api::core::v1::ContainerImage;
use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor, ImageIndex, ImageManifest};

/// The annotation that says what a built-in image was made from, so that an upgrade replaces it.
const RECIPE_ANNOTATION: &str = "io.quorumpi.recipe";
/// The annotation that gives an image's name by digest.
const ID_ANNOTATION: &str = "io.quorumpi.id";
/// The annotation that marks an imported image.
const IMPORTED_ANNOTATION: &str = "io.quorumpi.imported";
/// The most images that a Node's status lists.
const MAX_LISTED: usize = 50;

/// The file names of blobs and layers.
pub type Parts = BTreeSet<String>;
/// Keeps parts from being removed until it is dropped.
pub type Hold = Arc<Parts>;

/// Where an image came from. Each origin has names of its own.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Origin {
    BuiltIn,
    Imported,
    Pulled,
}

/// One image.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name, until a later version takes that.
    pub name: Option<String>,
    pub id: String,
    pub origin: Origin,
    /// A built-in image's fingerprint.
    pub recipe: Option<String>,
    pub manifest: Descriptor,
    pub parts: Parts,
    pub bytes: u64,
    /// Whether all its parts are known to be on the disk.
    pub is_synced: bool,
}

impl Entry {
    /// The entry for what `index.json` says of a manifest.
    pub fn new(descriptor: Descriptor, manifest: &ImageManifest) -> Self {
        let note = |key| descriptor.annotations().as_ref()?.get(key).cloned();
        let parts = manifest
            .layers()
            .iter()
            .chain([manifest.config(), &descriptor]);
        Self {
            name: note(ANNOTATION_REF_NAME),
            id: note(ID_ANNOTATION).unwrap_or_else(|| descriptor.digest().to_string()),
            origin: match (note(RECIPE_ANNOTATION), note(IMPORTED_ANNOTATION)) {
                (Some(_), _) => Origin::BuiltIn,
                (_, Some(_)) => Origin::Imported,
                _ => Origin::Pulled,
            },
            recipe: note(RECIPE_ANNOTATION),
            parts: parts
                .clone()
                .map(|part| part.digest().digest().into())
                .collect(),
            bytes: parts.fold(0, |sum, part| sum.saturating_add(part.size())),
            is_synced: true,
            manifest: descriptor,
        }
    }

    fn describe(&self) -> Descriptor {
        let notes = [
            (ANNOTATION_REF_NAME, self.name.clone()),
            (ID_ANNOTATION, Some(self.id.clone())),
            (RECIPE_ANNOTATION, self.recipe.clone()),
            (
                IMPORTED_ANNOTATION,
                (self.origin == Origin::Imported).then(|| "true".into()),
            ),
        ];
        let notes = notes
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)));
        let mut descriptor = self.manifest.clone();
        descriptor.set_annotations(Some(HashMap::from_iter(notes)));
        descriptor
    }

    /// Whether it could be had again, or is no longer asked for.
    pub fn is_expendable(&self) -> bool {
        self.origin == Origin::Pulled || self.name.is_none()
    }
}

/// The images, the least recently used first.
#[derive(Default)]
pub struct Index {
    pub entries: Vec<Entry>,
    holds: Vec<Weak<Parts>>,
}

impl Index {
    /// The image with this name or id, which counts as a use of it.
    pub fn touch(&mut self, name: &str, origin: Origin) -> Option<Entry> {
        let place = self.entries.iter().rposition(|entry| {
            let is_withdrawn = origin == Origin::Imported && entry.name.is_none();
            let is_meant = entry.name.as_deref() == Some(name) || entry.id == name;
            entry.origin == origin && is_meant && !is_withdrawn
        })?;
        self.entries[place..].rotate_left(1);
        self.entries.last().cloned()
    }

    /// Adds an image. An earlier version loses the name but stays, since containers may run on it.
    pub fn enter(&mut self, new: Entry) {
        for old in &mut self.entries {
            old.name
                .take_if(|name| old.origin == new.origin && Some(&*name) == new.name.as_ref());
        }
        self.entries
            .retain(|old| old.name.is_some() || old.id != new.id);
        self.entries.push(new);
    }

    pub fn hold(&mut self, parts: Parts) -> Hold {
        let hold = Arc::new(parts);
        self.holds.retain(|hold| hold.strong_count() > 0);
        self.holds.push(Arc::downgrade(&hold));
        hold
    }

    /// The parts that are held.
    pub fn held(&self) -> Parts {
        let holds = self.holds.iter().filter_map(Weak::upgrade);
        holds.flat_map(|hold| Parts::clone(&hold)).collect()
    }

    /// What `index.json` should say.
    pub fn document(&self) -> ImageIndex {
        let synced = self.entries.iter().filter(|entry| entry.is_synced);
        let mut document = ImageIndex::default();
        document.set_manifests(synced.map(Entry::describe).collect());
        document
    }

    /// The images as a Node's status lists them, the largest first.
    pub fn listing(&self) -> Vec<ContainerImage> {
        let mut images: HashMap<_, (u64, BTreeSet<&String>)> = HashMap::new();
        for entry in &self.entries {
            let (_, names) = images
                .entry(&entry.id)
                .or_insert((entry.bytes, BTreeSet::new()));
            names.extend(entry.name.iter().filter(|name| **name != entry.id));
        }
        let mut images = Vec::from_iter(images);
        images.sort_by_key(|(id, (bytes, _))| (std::cmp::Reverse(*bytes), *id));
        let listed = images.into_iter().take(MAX_LISTED);
        let listed = listed.map(|(id, (bytes, names))| ContainerImage {
            names: Some([id].into_iter().chain(names).cloned().collect()),
            size_bytes: bytes.try_into().ok(),
        });
        listed.collect()
    }
}
