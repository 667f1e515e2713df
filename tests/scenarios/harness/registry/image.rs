//! Images, made from the host's own programs and a few files.

use std::{collections::BTreeSet, fs, io::Write, path::Path, process::Command};

use flate2::{Compression, write::GzEncoder};
use quorumpi_api::{image::Digest, node::architecture};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::harness::run;

#[derive(Clone)]
pub struct Image {
    pub architecture: &'static str,
    /// What it runs and how, under keys such as `Cmd` and `User`.
    pub config: Value,
    pub layers: Vec<Layer>,
}

impl Image {
    /// These programs of the host's in `/bin`, with the libraries that they load. It runs the first.
    pub fn of_programs(names: &[&str]) -> Self {
        let (mut layer, mut libraries) = (Layer::default().folder("tmp", 0o1777), BTreeSet::new());
        for name in names {
            let path = run(Command::new("sh").args(["-c", "command -v \"$0\"", name]));
            let path = path.unwrap_or_else(|_| panic!("{name} is not installed"));
            layer = layer.program(&format!("bin/{name}"), path.trim());
            // It fails for a static program, which needs none.
            let needs = run(Command::new("ldd").arg(path.trim())).unwrap_or_default();
            libraries.extend(
                needs
                    .split_whitespace()
                    .filter(|word| word.starts_with('/'))
                    .map(String::from),
            );
        }
        for library in libraries {
            layer = layer.program(&library[1..], &library);
        }
        Self {
            architecture: architecture(),
            config: json!({"Env": ["PATH=/bin"], "Cmd": [names[0]]}),
            layers: vec![layer],
        }
    }

    /// The same image, with one more layer.
    pub fn under(mut self, layer: Layer) -> Self {
        self.layers.push(layer);
        self
    }

    pub(super) fn configuration(&self) -> Value {
        let contents = self.layers.iter().map(|layer| Digest::of(&layer.plain()));
        json!({"os": "linux", "architecture": self.architecture, "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": Vec::from_iter(contents)}})
    }
}

#[derive(Clone, Copy, Default)]
pub enum Packing {
    #[default]
    Plain,
    Gzip,
    Zstd,
}

#[derive(Clone, Default)]
pub struct Layer {
    entries: Vec<u8>,
    owner: u64,
    packing: Packing,
}

impl Layer {
    pub fn packed_as(packing: Packing) -> Self {
        Self {
            packing,
            ..Self::default()
        }
    }

    /// Gives the entries that follow to this user, and to the group of that number.
    pub fn owner(self, owner: u64) -> Self {
        Self { owner, ..self }
    }

    pub fn file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, [path, ""], 0o644, contents.as_ref())
    }

    pub fn folder(self, path: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, [path, ""], mode, &[])
    }

    pub fn link(self, kind: EntryType, path: &str, target: &str) -> Self {
        self.entry(kind, [path, target], 0o777, &[])
    }

    pub fn program(self, path: &str, source: impl AsRef<Path>) -> Self {
        self.entry(
            EntryType::Regular,
            [path, ""],
            0o755,
            &fs::read(source).unwrap(),
        )
    }

    /// The names go into the header as they are, even those that the builder would refuse.
    fn entry(
        mut self,
        kind: EntryType,
        [path, target]: [&str; 2],
        mode: u32,
        contents: &[u8],
    ) -> Self {
        let mut header = Header::new_ustar();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(self.owner);
        header.set_gid(self.owner);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        let mut builder = Builder::new(Vec::new());
        builder.append(&header, contents).unwrap();
        self.entries.append(builder.get_mut());
        self
    }

    /// Its digest in a registry.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.packed().1)
    }

    fn plain(&self) -> Vec<u8> {
        [&self.entries[..], &[0; 1024]].concat()
    }

    /// The end of its media type, and its bytes.
    pub(super) fn packed(&self) -> (&'static str, Vec<u8>) {
        match self.packing {
            Packing::Plain => ("layer.v1.tar", self.plain()),
            Packing::Zstd => (
                "layer.v1.tar+zstd",
                zstd::encode_all(&*self.plain(), 1).unwrap(),
            ),
            Packing::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(&self.plain()).unwrap();
                ("layer.v1.tar+gzip", encoder.finish().unwrap())
            }
        }
    }
}
