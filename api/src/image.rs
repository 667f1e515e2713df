//! What the command, the API servers and the agents agree on about images.
//!
//! Besides [names](Name) and [digests](Digest), that is how an image is *imported*. The command
//! uploads its blobs to one node, and then has a small [`Record`] written to the store. Every agent
//! follows the records, and copies the blobs that it lacks from a node that has them. An agent
//! answers only the API servers, so these pass the bytes on, and keep none.
//!
//! | route, after [`PREFIX`](crate::operations::PREFIX) | what it does | the agent's route |
//! |---|---|---|
//! | `PUT images/blobs/DIGEST?node=NODE&`[`Part`] | adds to a blob, and gives [`Received`] | `PUT /imported/DIGEST` |
//! | `POST images` | takes a [`Record`] | |
//! | `GET images` | gives a [`Listing`] | `GET /imported`, for its [`States`] |
//! | `DELETE images/NAME` | removes a record | |
//! | `GET images/records` | gives all records as one line, and again at each change | |
//! | `GET images/blobs/DIGEST` | gives a blob, from any node that has it | `GET /imported/DIGEST` |
//!
//! Agents may use the last two. Anyone else needs a role that allows the verb on the URL.

mod digest;
mod name;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use digest::{Digest, Hashing};
pub use name::{DOCKER_HUB, InvalidName, Name, is_host};

/// Where an agent serves imported images.
pub const AGENT_PATH: &str = "/imported";
/// The most images that a cluster holds as imported.
pub const MAX_IMPORTED: usize = 100;
/// The most blobs in one imported image, over all its architectures.
pub const MAX_BLOBS: usize = 256;
/// The largest blob, and the most that one layer may unpack to.
pub const MAX_BLOB_BYTES: u64 = 16 << 30;
/// The largest index, manifest or image configuration.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
/// How deeply indexes may be nested.
pub const MAX_INDEX_DEPTH: usize = 4;
/// The most bytes of a blob that one request carries.
pub const MAX_PART_BYTES: usize = 2 << 20;

/// Says that an image has been imported.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Record {
    /// What pods call it.
    pub name: Name,
    /// Its index or manifest.
    pub digest: Digest,
    /// The size of that and of every blob that it leads to.
    pub blobs: BTreeMap<Digest, u64>,
}

impl Record {
    /// The image's name by digest, which stands for this version alone.
    pub fn id(&self) -> Name {
        self.name.at(&self.digest)
    }

    /// The size of all its blobs.
    pub fn bytes(&self) -> u64 {
        let sizes = self.blobs.values();
        sizes.fold(0, |sum, size| sum.saturating_add(*size))
    }

    /// Says which limit the record breaks, if any.
    pub fn check(&self) -> Result<(), String> {
        let name = &self.name;
        if name.digest().is_some() {
            Err(format!("{name} has a digest; import it under a tag"))
        } else if !self.blobs.contains_key(&self.digest) {
            Err(format!("{name}'s blobs do not include its manifest"))
        } else if self.blobs.len() > MAX_BLOBS {
            Err(format!("{name} has more than {MAX_BLOBS} blobs"))
        } else if self.blobs.values().any(|size| *size > MAX_BLOB_BYTES) {
            let limit = MAX_BLOB_BYTES >> 30;
            Err(format!("{name} has a blob of more than {limit} GiB"))
        } else {
            Ok(())
        }
    }
}

/// Where in a blob the body of an upload's request belongs.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Part {
    /// A random number that the requests of one upload share.
    pub upload: u64,
    /// How many bytes were sent before.
    pub offset: u64,
    /// The size of the whole blob.
    pub size: u64,
}

impl Part {
    /// The part as a URL's query.
    pub fn query(&self) -> String {
        let (upload, offset, size) = (self.upload, self.offset, self.size);
        format!("upload={upload}&offset={offset}&size={size}")
    }
}

/// The answer to a part.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Received {
    /// Whether the node now has the whole blob on its disk. It may have had it before.
    pub whole: bool,
}

/// How far one node is with one imported image.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", tag = "state", content = "why")]
pub enum State {
    /// It has the image on its disk, ready to run.
    Ready,
    /// It is copying or unpacking it, or has yet to begin.
    Fetching,
    /// It has failed to, and will try again.
    Failed(String),
    /// It can never run it: the image is for another architecture, say.
    Unusable(String),
    /// It cannot be asked.
    Away(String),
}

/// One node's states, by [image id](Record::id).
pub type States = BTreeMap<Name, State>;

/// The imported images, and the nodes that should have them.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Listing {
    /// The images, by name.
    pub images: Vec<Listed>,
    /// The architecture of each node that answers.
    pub nodes: BTreeMap<String, String>,
}

/// One imported image.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Listed {
    /// What pods call it.
    pub name: Name,
    /// Its index or manifest.
    pub digest: Digest,
    /// The size of its blobs.
    pub bytes: u64,
    /// Its state on each node.
    pub nodes: BTreeMap<String, State>,
}
