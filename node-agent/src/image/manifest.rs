//! The documents that describe an image, and choosing among architectures.
//!
//! An *index* lists one *manifest* for each platform. A manifest lists the layers and the
//! *configuration*, which says what to run. Each names the next by digest, so whoever has checked the
//! first can check all. Docker's older formats have the same shape, and are read as these.

use oci_spec::image::{Descriptor, ImageConfiguration, ImageIndex, ImageManifest};
use quorumpi_api::image::{Digest, MAX_BLOB_BYTES, MAX_DOCUMENT_BYTES};
use serde_json::Value;

use super::Error;

/// The most layers in an image, as with Docker.
const MAX_LAYERS: usize = 127;
/// The most platforms that a message lists.
const MAX_NAMED: usize = 12;

/// What a name or digest leads to.
pub enum Document {
    Index(Box<ImageIndex>),
    Manifest(Box<ImageManifest>),
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let unreadable = |why| Error::Unusable(format!("its manifest cannot be read: {why:.200}"));
        let value: Value =
            serde_json::from_slice(bytes).map_err(|why| unreadable(why.to_string()))?;
        if value["schemaVersion"] == 1 {
            let why =
                "it has Docker's first format, which is retired; push it again with a newer tool";
            return Err(Error::Unusable(why.into()));
        }
        let document = match value.get("manifests") {
            Some(_) => serde_json::from_value(value).map(Self::Index),
            None => serde_json::from_value(value).map(Self::Manifest),
        };
        document.map_err(|why| unreadable(why.to_string()))
    }
}

/// The entry of an index that suits a node of this architecture best.
pub fn choose(index: &ImageIndex, architecture: &str) -> Result<Digest, Error> {
    // The variants that every board or PC of an architecture can run, the best first.
    let variants: &[&str] = match architecture {
        "arm" => &["v7", "", "v6", "v5"],
        "arm64" => &["v8", "", "v8.0"],
        _ => &["", "v1"],
    };
    let rank = |entry: &Descriptor| {
        let Some(platform) = entry.platform() else {
            return Some(variants.len());
        };
        let variant = platform.variant().as_deref().unwrap_or_default();
        let fits = platform.os().to_string() == "linux"
            && platform.architecture().to_string() == architecture;
        variants.iter().position(|known| fits && *known == variant)
    };
    let ranked = index
        .manifests()
        .iter()
        .filter_map(|entry| Some((rank(entry)?, entry)));
    if let Some((_, entry)) = ranked.min_by_key(|(rank, _)| *rank) {
        return digest_of(entry, MAX_DOCUMENT_BYTES);
    }
    let offered = index
        .manifests()
        .iter()
        .flat_map(Descriptor::platform)
        .map(|it| {
            let variant = it.variant().as_ref().map(|variant| format!("/{variant}"));
            format!(
                "{}/{}{}",
                it.os(),
                it.architecture(),
                variant.unwrap_or_default()
            )
        });
    // Attestations pose as images for this platform.
    let offered = offered.filter(|platform| platform != "unknown/unknown");
    let offered = Vec::from_iter(offered.take(MAX_NAMED)).join(", ");
    Err(foreign(
        if offered.is_empty() {
            "nothing"
        } else {
            &offered
        },
        architecture,
    ))
}

/// Checks that a manifest is a container image's, and within the limits.
pub fn check(manifest: &ImageManifest) -> Result<(), Error> {
    let kind = manifest.config().media_type().to_string();
    let count = manifest.layers().len();
    if !kind.ends_with("image.config.v1+json") && !kind.ends_with("container.image.v1+json") {
        return Err(Error::Unusable(format!(
            "it is not a container image, but {kind:.100}"
        )));
    } else if !(1..=MAX_LAYERS).contains(&count) {
        return Err(Error::Unusable(format!(
            "it has {count} layers, and 1 to {MAX_LAYERS} are allowed"
        )));
    }
    let mut layers = manifest.layers().iter();
    layers.try_for_each(|layer| digest_of(layer, MAX_BLOB_BYTES).map(drop))?;
    digest_of(manifest.config(), MAX_DOCUMENT_BYTES).map(drop)
}

/// The digest that each layer has once it is decompressed, if the image is for this architecture.
pub fn contents(
    configuration: &[u8],
    layers: usize,
    architecture: &str,
) -> Result<Vec<Digest>, Error> {
    let wrong = |why: String| Error::Unusable(format!("its configuration is wrong: {why:.200}"));
    let configuration: ImageConfiguration =
        serde_json::from_slice(configuration).map_err(|why| wrong(why.to_string()))?;
    let platform = format!("{}/{}", configuration.os(), configuration.architecture());
    let digests = configuration.rootfs().diff_ids();
    if platform != format!("linux/{architecture}") {
        return Err(foreign(&platform, architecture));
    } else if digests.len() != layers {
        return Err(wrong(format!(
            "it lists {} layers, and its manifest {layers}",
            digests.len()
        )));
    }
    let digests = digests.iter().map(|digest| digest.parse::<Digest>());
    digests
        .collect::<Result<_, _>>()
        .map_err(|why| wrong(why.to_string()))
}

/// The digest of a blob that may take up to `limit` bytes.
pub fn digest_of(blob: &Descriptor, limit: u64) -> Result<Digest, Error> {
    let digest = blob.digest().to_string().parse::<Digest>();
    let digest = digest.map_err(|why| Error::Unusable(format!("its manifest has an {why}")))?;
    if blob.size() > limit {
        let why = format!(
            "{digest} has {} bytes, and the limit is {limit}",
            blob.size()
        );
        return Err(Error::Unusable(why));
    }
    Ok(digest)
}

fn foreign(offered: &str, architecture: &str) -> Error {
    Error::Unusable(format!(
        "no match for platform in manifest: the image is for {offered:.300}, and this node is \
         linux/{architecture}; build it with --platform linux/{architecture}"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chosen(platforms: &[&str], architecture: &str) -> Result<String, String> {
        let entries = platforms.iter().map(|platform| {
            let steps: Vec<_> = platform.split('/').collect();
            json!({"mediaType": "x", "size": 1, "digest": Digest::of(platform.as_bytes()),
                "platform": {"os": steps[0], "architecture": steps[1], "variant": steps.get(2)}})
        });
        let index = json!({"schemaVersion": 2, "manifests": Vec::from_iter(entries)});
        let digest = choose(&serde_json::from_value(index).unwrap(), architecture);
        let digest = digest.map_err(|error| error.to_string())?;
        Ok(platforms
            .iter()
            .find(|it| Digest::of(it.as_bytes()) == digest)
            .unwrap()
            .to_string())
    }

    #[test]
    fn each_architecture_gets_the_best_variant_that_it_is_sure_to_run() {
        let all = [
            "unknown/unknown",
            "windows/amd64",
            "linux/amd64/v3",
            "linux/amd64",
            "linux/arm/v5",
            "linux/arm/v7",
            "linux/arm64/v9",
            "linux/arm64/v8",
        ];
        assert_eq!(chosen(&all, "amd64").unwrap(), "linux/amd64");
        assert_eq!(chosen(&all, "arm").unwrap(), "linux/arm/v7");
        assert_eq!(chosen(&all, "arm64").unwrap(), "linux/arm64/v8");
        let refusal = chosen(&all[..4], "arm64").unwrap_err();
        let words =
            "is for windows/amd64, linux/amd64/v3, linux/amd64, and this node is linux/arm64";
        assert!(refusal.contains(words), "{refusal}");
    }

    #[test]
    fn what_is_not_an_image_within_the_limits_is_refused() {
        let blob =
            |kind, size: u64| json!({"mediaType": kind, "size": size, "digest": Digest::of(b"")});
        let image = "application/vnd.oci.image.config.v1+json";
        let manifest =
            |config, layers| json!({"schemaVersion": 2, "config": config, "layers": layers});
        for (document, words) in [
            (json!([]), "cannot be read"),
            (json!({"schemaVersion": 1}), "retired"),
            (
                manifest(blob("a/chart", 1), vec![]),
                "not a container image",
            ),
            (manifest(blob(image, 1), vec![]), "0 layers"),
            (
                manifest(blob(image, 1), vec![blob("x", 1); 128]),
                "128 layers",
            ),
            (
                manifest(blob(image, 1), vec![blob("x", u64::MAX)]),
                "the limit is",
            ),
            (
                manifest(blob(image, 5 << 20), vec![blob("x", 1)]),
                "the limit is",
            ),
        ] {
            let refusal =
                Document::parse(document.to_string().as_bytes()).and_then(|it| match it {
                    Document::Manifest(manifest) => check(&manifest),
                    Document::Index(_) => Ok(()),
                });
            let refusal = refusal.unwrap_err().to_string();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}
