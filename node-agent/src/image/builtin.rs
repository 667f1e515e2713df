//! The images that every node can make for itself, from the distribution's static busybox and the
//! files in `examples/images`.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
    process::Command,
};

use oci_spec::image::{
    Config, Descriptor, ImageConfiguration, ImageManifestBuilder, MediaType, SCHEMA_VERSION,
};
use quorumpi_api::{
    image::{DOCKER_HUB, Name},
    node::architecture,
    pki::sha256,
};
use tar::{Builder, EntryType, Header};

use super::Images;
use crate::failure::{Failure, Purpose};

/// The built-in images, for messages.
pub const NAMES: &str = "busybox, quorumpi/hello:v1, quorumpi/hello:v2 or quorumpi/hello:broken";

/// A file's path in an image, its mode and its contents.
type Entry = (&'static str, u32, &'static str);

const BASE_FOLDERS: [(&str, u32); 8] = [
    ("bin", 0o755),
    ("dev", 0o755),
    ("etc", 0o755),
    ("home", 0o755),
    ("proc", 0o555),
    ("root", 0o700),
    ("sys", 0o555),
    ("tmp", 0o1777),
];
const BASE_FILES: [Entry; 2] = [
    (
        "etc/passwd",
        0o644,
        include_str!("../../../examples/images/busybox/passwd"),
    ),
    (
        "etc/group",
        0o644,
        include_str!("../../../examples/images/busybox/group"),
    ),
];
const HELLO_FILES: [Entry; 2] = [
    (
        "bin/hello",
        0o755,
        include_str!("../../../examples/images/hello/hello.sh"),
    ),
    (
        "bin/answer",
        0o755,
        include_str!("../../../examples/images/hello/answer.sh"),
    ),
];

/// How to make one built-in image.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Recipe {
    /// One layer: busybox, and a link to it for each of its commands.
    Busybox,
    /// That layer, and the web server's scripts on top. The tag differs only in the configuration.
    Hello(&'static str),
}

impl Recipe {
    /// The recipe for an image, however its name is spelt.
    pub fn named(reference: &str) -> Option<Self> {
        let name = reference
            .parse::<Name>()
            .ok()
            .filter(|name| name.registry() == DOCKER_HUB)?;
        match (name.repository(), name.version()) {
            ("library/busybox", "latest") => Some(Self::Busybox),
            ("quorumpi/hello", "latest" | "v1") => Some(Self::Hello("v1")),
            ("quorumpi/hello", "v2") => Some(Self::Hello("v2")),
            ("quorumpi/hello", "broken") => Some(Self::Hello("broken")),
            _ => None,
        }
    }

    /// Whether no registry should be asked for a name. A mistyped tag of `hello` is such a name:
    /// whatever Docker Hub has under it is a stranger's.
    pub fn claims(name: &Name) -> bool {
        (name.registry(), name.repository()) == (DOCKER_HUB, "quorumpi/hello")
            || Self::named(&name.to_string()).is_some()
    }

    /// The image's full name.
    pub fn name(self) -> String {
        match self {
            Self::Busybox => "docker.io/library/busybox:latest".into(),
            Self::Hello(tag) => format!("docker.io/quorumpi/hello:{tag}"),
        }
    }

    /// Text that changes whenever the image would, and is cheaper to work out than the image.
    pub fn fingerprint(self, busybox: &Path) -> Result<String, Failure> {
        let file = busybox
            .metadata()
            .to(format_args!("read {}", busybox.display()))?;
        let compiled_in = (BASE_FOLDERS, BASE_FILES, HELLO_FILES, self.config());
        Ok(sha256(
            format!("{:?}", (file.len(), file.mtime(), compiled_in)).as_bytes(),
        ))
    }

    /// Writes the image into the store, and returns its manifest. Nodes that have the same busybox
    /// get the same digests, since no time goes into them.
    pub fn assemble(self, store: &Images) -> Result<Descriptor, Failure> {
        let commands = commands_of(&store.busybox)?;
        let mut layers = vec![store.add_layer(|out| base_layer(out, &store.busybox, &commands))?];
        if let Self::Hello(_) = self {
            layers.push(store.add_layer(hello_layer)?);
        }
        let mut configuration = ImageConfiguration::default();
        configuration
            .set_architecture(architecture().into())
            .set_config(Some(self.config()));
        let digests = layers.iter().map(|layer| layer.digest().to_string());
        configuration.rootfs_mut().set_diff_ids(digests.collect());
        let manifest = ImageManifestBuilder::default()
            .schema_version(SCHEMA_VERSION)
            .media_type(MediaType::ImageManifest)
            .config(store.add_json(MediaType::ImageConfig, &configuration)?)
            .layers(layers)
            .build();
        store.add_json(
            MediaType::ImageManifest,
            &manifest.to("describe the image")?,
        )
    }

    fn config(self) -> Config {
        let mut config = Config::default();
        match self {
            Self::Busybox => config.set_cmd(Some(vec!["sh".into()])),
            Self::Hello(tag) => config
                .set_cmd(Some(vec!["/bin/hello".into()]))
                .set_env(Some(vec![format!("VERSION={tag}")]))
                .set_exposed_ports(Some(vec!["8080/tcp".into()])),
        };
        config
    }
}

fn commands_of(busybox: &Path) -> Result<String, Failure> {
    let action = format!("list the commands of {}", busybox.display());
    let listed = Command::new(busybox).arg("--list").output().to(&action)?;
    if !listed.status.success() {
        return Err(Failure::new(action, listed.status));
    }
    String::from_utf8(listed.stdout).to(action)
}

fn base_layer(out: &mut dyn Write, busybox: &Path, commands: &str) -> io::Result<()> {
    let mut layer = Builder::new(out);
    add_entries(&mut layer, &BASE_FOLDERS, &BASE_FILES)?;
    let program = File::open(busybox)?;
    let mut file = header(EntryType::Regular, 0o755, program.metadata()?.len());
    layer.append_data(&mut file, "bin/busybox", program)?;
    for command in commands.lines().filter(|command| *command != "busybox") {
        let mut link = header(EntryType::Symlink, 0o777, 0);
        layer.append_link(&mut link, format!("bin/{command}"), "busybox")?;
    }
    layer.finish()
}

fn hello_layer(out: &mut dyn Write) -> io::Result<()> {
    let mut layer = Builder::new(out);
    add_entries(&mut layer, &[("bin", 0o755)], &HELLO_FILES)?;
    layer.finish()
}

fn add_entries(
    layer: &mut Builder<&mut dyn Write>,
    folders: &[(&str, u32)],
    files: &[Entry],
) -> io::Result<()> {
    for (path, mode) in folders {
        layer.append_data(
            &mut header(EntryType::Directory, *mode, 0),
            path,
            io::empty(),
        )?;
    }
    for (path, mode, text) in files {
        let mut file = header(EntryType::Regular, *mode, text.len() as u64);
        layer.append_data(&mut file, path, text.as_bytes())?;
    }
    Ok(())
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
