//! Releases: the four programs of one version, and the manifest that describes them.
//!
//! A bundle is a tar file of the manifest and then the programs. A release is known by its
//! manifest's checksum, and the manifest holds the programs', so that one name vouches for every
//! byte. `quorumpi upgrade` gives it to the boards through these routes, under
//! [`PREFIX`](crate::operations::PREFIX):
//!
//! | route | what it does |
//! |---|---|
//! | `GET releases` | gives the boards' [`Stocks`] |
//! | `PUT releases/BOARD/DIGEST/FILE?offset=N` | takes one part of a file, the manifest first |
//! | `POST releases/BOARD/DIGEST` | checks what has arrived, and keeps it |

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use ring::digest::{Context, SHA256};
pub use semver::Version;
use serde::{Deserialize, Serialize};

/// The version that this source is.
pub const SOURCE_VERSION: &str = env!("CARGO_PKG_VERSION");
/// The programs of a release.
pub const PROGRAMS: [&str; 4] = ["quorumpi", CONTROL_PLANE, NODE_AGENT, FIRMWARE];
/// The control plane's program.
pub const CONTROL_PLANE: &str = "quorumpi-control-plane";
/// The agent's.
pub const NODE_AGENT: &str = "quorumpi-node-agent";
/// The firmware's.
pub const FIRMWARE: &str = "quorumpi-firmware";
/// The manifest's name, in a bundle and on a board.
pub const MANIFEST: &str = "manifest.json";
/// Where an agent serves the routes for its own board.
pub const AGENT_PATH: &str = "/releases";
/// The largest manifest.
pub const MAX_MANIFEST_BYTES: u64 = 16 << 10;
/// The largest program.
pub const MAX_PROGRAM_BYTES: u64 = 512 << 20;
/// The largest part of a file that is sent at once.
pub const MAX_PART_BYTES: usize = 1 << 20;
/// The longest version.
pub const MAX_VERSION_BYTES: usize = 64;
/// What a release must leave free on a board's card.
pub const SPARE_BYTES: u64 = 100 << 20;
/// The version of the manifest's own format.
const MANIFEST_FORMAT: u32 = 1;
const DIGEST_PREFIX: &str = "sha256:";

/// The name of a release.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct Release {
    /// Its version.
    pub version: String,
    /// `sha256:` and its manifest's checksum, or empty for the programs of the board's package.
    /// OpenShift ships a release as an image, which gives the field its name.
    pub image: String,
}

impl Release {
    /// Its manifest's checksum, if it has one that is well formed.
    pub fn digest(&self) -> Option<&str> {
        let digest = self.image.strip_prefix(DIGEST_PREFIX);
        digest.filter(|digest| is_digest(digest))
    }
}

/// Whether text is a SHA-256 checksum, and so is safe in a path.
pub fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

/// What a release makes of one format, on disk or on the wire.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Format {
    /// The oldest version of it that the release reads.
    pub reads_from: u32,
    /// The newest.
    pub reads_to: u32,
    /// The one that it writes.
    pub writes: u32,
}

impl Format {
    /// Whether this release reads what `other` writes.
    pub fn reads(self, other: Self) -> bool {
        (self.reads_from..=self.reads_to).contains(&other.writes)
    }
}

/// Each format, by name.
pub type Formats = BTreeMap<String, Format>;

/// This source's formats.
///
/// A release is refused unless it and every running board read what the other writes. So a new format
/// takes two releases: one that raises `reads_to`, and a later one that raises `writes`.
pub fn formats() -> Formats {
    let format = |(name, reads_from, reads_to, writes): (&str, _, _, _)| {
        let format = Format {
            reads_from,
            reads_to,
            writes,
        };
        (name.to_owned(), format)
    };
    [
        ("store", 1, 3, 3),
        ("store-protocol", 3, 3, 3),
        ("backup", 1, 1, 1),
        ("agent", 1, 1, 1),
    ]
    .map(format)
    .into()
}

/// A file's size and checksum.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Checksum {
    /// Its size.
    pub bytes: u64,
    /// Its SHA-256, in hexadecimal.
    pub sha256: String,
}

impl Checksum {
    /// Reads a file to its end.
    pub fn of(mut file: impl Read) -> io::Result<Self> {
        let (mut hash, mut bytes, mut buffer) = (Context::new(&SHA256), 0, vec![0; 64 << 10]);
        loop {
            let count = file.read(&mut buffer)?;
            if count == 0 {
                let hash = hash.finish();
                let sha256 = hash.as_ref().iter().map(|b| format!("{b:02x}")).collect();
                return Ok(Self { bytes, sha256 });
            }
            hash.update(&buffer[..count]);
            bytes += count as u64;
        }
    }
}

/// What a bundle says of itself.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Manifest {
    /// The version of this file's own format.
    pub manifest: u32,
    /// The release's version.
    pub version: String,
    /// The processor that it is for, as Kubernetes names it.
    pub architecture: String,
    /// What it reads and writes.
    pub formats: Formats,
    /// Each of the [`PROGRAMS`].
    pub programs: BTreeMap<String, Checksum>,
}

/// Why a manifest cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{MANIFEST} is wrong: {0}")]
pub struct BadManifest(String);

impl Manifest {
    /// The manifest of programs that were built from this source, for this processor.
    pub fn new(version: String, programs: BTreeMap<String, Checksum>) -> Self {
        Self {
            manifest: MANIFEST_FORMAT,
            version,
            architecture: crate::node::architecture().into(),
            formats: formats(),
            programs,
        }
    }

    /// Reads and checks a manifest, and names its release.
    pub fn parse(file: &[u8]) -> Result<(Release, Self), BadManifest> {
        let wrong = |why: String| Err(BadManifest(why));
        if file.len() as u64 > MAX_MANIFEST_BYTES {
            return wrong(format!("it is over {MAX_MANIFEST_BYTES} bytes"));
        }
        let this: Self = serde_json::from_slice(file).map_err(|e| BadManifest(e.to_string()))?;
        let is_word = |text: &String| {
            let plain = |b: u8| b.is_ascii_alphanumeric() || b == b'-';
            (1..=32).contains(&text.len()) && text.bytes().all(plain)
        };
        let fits = |name: &&str| {
            let program = this.programs.get(*name);
            program.is_some_and(|it| (1..=MAX_PROGRAM_BYTES).contains(&it.bytes))
        };
        if this.manifest != MANIFEST_FORMAT {
            return wrong(format!(
                "it is in format {}, and this release reads {MANIFEST_FORMAT}; upgrade to an earlier \
                 release first",
                this.manifest
            ));
        } else if let Err(why) = parse_version(&this.version) {
            return wrong(why);
        } else if !this.formats.keys().chain([&this.architecture]).all(is_word) {
            return wrong("the architecture and the formats' names must be single words".into());
        } else if this.programs.len() != PROGRAMS.len() || !PROGRAMS.iter().all(fits) {
            return wrong(format!(
                "it must list {}, each of at most {} MiB",
                PROGRAMS.join(", "),
                MAX_PROGRAM_BYTES >> 20
            ));
        }
        let release = Release {
            version: this.version.clone(),
            image: format!("{DIGEST_PREFIX}{}", crate::pki::sha256(file)),
        };
        Ok((release, this))
    }

    /// The size of all its programs.
    pub fn bytes(&self) -> u64 {
        let sizes = self.programs.values().map(|program| program.bytes);
        sizes.fold(0, u64::saturating_add)
    }
}

/// Reads a semantic version, or says what is wrong with it.
pub fn parse_version(text: &str) -> Result<Version, String> {
    if text.len() > MAX_VERSION_BYTES {
        return Err(format!("a version has at most {MAX_VERSION_BYTES} bytes"));
    }
    Version::parse(text).map_err(|error| format!("{text:?} is no version such as 1.2.3: {error}"))
}

/// What one board has on its card.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stock {
    /// The room that is left.
    pub free_bytes: u64,
    /// Its releases, by [image](Release::image).
    pub releases: BTreeMap<String, Manifest>,
}

/// Each board's stock, or why it is unknown.
pub type Stocks = BTreeMap<String, Result<Stock, String>>;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manifest_is_refused_with_the_reason() {
        let sum = Checksum::of(&b"abc"[..]).unwrap();
        assert!(sum.sha256.starts_with("ba7816bf") && sum.bytes == 3);
        let programs = PROGRAMS.map(|name| (name.to_owned(), sum.clone()));
        let good = json!(Manifest::new("1.2.3".into(), programs.into()));
        let (release, _) = Manifest::parse(good.to_string().as_bytes()).unwrap();
        assert!(release.digest().is_some());
        for (pointer, value, words) in [
            ("/manifest", json!(2), "in format 2"),
            ("/version", json!("latest"), "no version"),
            ("/architecture", json!("a\nb"), "single words"),
            ("/programs", json!({"../x": sum}), "must list"),
            ("/programs/quorumpi/bytes", json!(u64::MAX), "at most 512"),
            ("/formats", json!(7), "expected a map"),
        ] {
            let mut bad = good.clone();
            *bad.pointer_mut(pointer).unwrap() = value;
            let error = Manifest::parse(bad.to_string().as_bytes()).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
