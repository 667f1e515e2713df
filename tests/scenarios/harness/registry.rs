//! Debian's `docker-registry`, with images that a test makes up.

mod image;

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command},
};

use quorumpi_api::image::Digest;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Lab, until};
pub use image::{Image, Layer, Packing};

/// The user's address on a lab's LAN.
pub const LAN_ADDRESS: &str = "10.76.0.1";

/// A running registry, which stops when dropped.
pub struct Registry {
    /// Its address and port, with which its images' names begin.
    pub host: String,
    folder: TempDir,
    process: Child,
}

impl Registry {
    /// An open registry on the host's loopback. A lab's boards reach it through the lab's cache.
    pub fn start() -> Self {
        Self::with(json!({}))
    }

    /// The same, with further settings, such as `auth`.
    pub fn with(settings: Value) -> Self {
        Self::launch(Command::new("docker-registry"), "127.0.0.1", settings)
    }

    /// A registry on a lab's LAN. Boards reach it directly, if their `board.toml` says how.
    pub fn on_lan(lab: &Lab, settings: Value) -> Self {
        Self::launch(
            lab.quorumpi("lab exec -- docker-registry"),
            LAN_ADDRESS,
            settings,
        )
    }

    fn launch(mut command: Command, address: &str, mut settings: Value) -> Self {
        let folder = TempDir::with_prefix("quorumpi-registry-").unwrap();
        settings["version"] = json!("0.1");
        settings["storage"] = json!({"filesystem": {"rootdirectory": folder.path()}});
        settings["http"]["addr"] = json!(format!("{address}:0"));
        let (config, log) = (folder.path().join("config.yml"), folder.path().join("log"));
        fs::write(&config, settings.to_string()).unwrap();
        let log = File::options().create(true).append(true).open(log).unwrap();
        command
            .arg("serve")
            .arg(config)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let mut registry = Self {
            host: String::new(),
            process: command.spawn().expect("docker-registry is not installed"),
            folder,
        };
        let log = until(
            "the registry to listen",
            || registry.log(),
            |log| log.contains("listening on "),
        );
        let (_, rest) = log.split_once("listening on ").unwrap();
        registry.host = rest.split(['"', ',']).next().unwrap().into();
        registry
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// How many requests it has answered whose line, such as `GET /v2/app/blobs/`, begins so.
    pub fn requests(&self, start: &str) -> usize {
        self.log().matches(&format!("] \"{start}")).count()
    }

    /// Adds an image as `REPOSITORY:TAG`, and gives the name by which a pod pulls it.
    pub fn push(&self, name: &str, image: &Image) -> String {
        let manifest = self.add_manifest(name, image);
        self.tag(name, &manifest)
    }

    /// Adds an index of images, each for its own architecture.
    pub fn push_index(&self, name: &str, images: &[Image]) -> String {
        let manifests = images.iter().map(|image| {
            let mut manifest = self.add_manifest(name, image);
            manifest["platform"] = json!({"os": "linux", "architecture": image.architecture});
            manifest
        });
        let index = json!({"manifests": Vec::from_iter(manifests)});
        self.tag(name, &self.add_document(name, "index", index))
    }

    /// The file in which it keeps a blob.
    pub fn blob_file(&self, digest: &Digest) -> PathBuf {
        let hex = digest.hex();
        self.storage(&format!("blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    fn add_manifest(&self, name: &str, image: &Image) -> Value {
        let layers = image.layers.iter().map(|layer| {
            let (kind, bytes) = layer.packed();
            self.add_blob(name, kind, &bytes, "_layers")
        });
        let config = image.configuration().to_string();
        let config = self.add_blob(name, "config.v1+json", config.as_bytes(), "_layers");
        self.add_document(
            name,
            "manifest",
            json!({"config": config, "layers": Vec::from_iter(layers)}),
        )
    }

    fn add_document(&self, name: &str, kind: &str, mut document: Value) -> Value {
        let kind = format!("{kind}.v1+json");
        document["schemaVersion"] = json!(2);
        document["mediaType"] = json!(format!("application/vnd.oci.image.{kind}"));
        self.add_blob(
            name,
            &kind,
            document.to_string().as_bytes(),
            "_manifests/revisions",
        )
    }

    /// Blobs go straight into its storage, so that no login is needed and any image can be made.
    fn add_blob(&self, name: &str, kind: &str, bytes: &[u8], links: &str) -> Value {
        let digest = Digest::of(bytes);
        fs::write(self.blob_file(&digest), bytes).unwrap();
        self.link(
            name,
            &format!("{links}/sha256/{}", digest.hex()),
            digest.as_str(),
        );
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len()})
    }

    fn tag(&self, name: &str, document: &Value) -> String {
        let (_, tag) = name.split_once(':').unwrap();
        self.link(
            name,
            &format!("_manifests/tags/{tag}/current"),
            document["digest"].as_str().unwrap(),
        );
        format!("{}/{name}", self.host)
    }

    fn link(&self, name: &str, place: &str, digest: &str) {
        let (repository, _) = name.split_once(':').unwrap();
        fs::write(
            self.storage(&format!("repositories/{repository}/{place}/link")),
            digest,
        )
        .unwrap();
    }

    fn storage(&self, file: &str) -> PathBuf {
        let path = self.folder.path().join("docker/registry/v2").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
