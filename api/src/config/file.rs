//! The whole of a configuration file, and reading it.

use std::{fs::File, io::Read, net::Ipv4Addr, path::Path};

use serde::{Deserialize, Serialize};

use super::{BoardConfig, ClusterConfig, Error, FirmwareConfig, ImagesConfig, Paths, mistake};

/// The largest configuration file that is read.
const MAX_FILE_BYTES: usize = 64 * 1024;

/// All that a configuration file says.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BoardFile {
    /// What every daemon needs.
    #[serde(flatten)]
    pub board: BoardConfig,
    /// How the agent gets and keeps images.
    pub images: ImagesConfig,
}

/// The file's keys. Read through `flatten`, a mistake would lose its line.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    name: String,
    address: Ipv4Addr,
    interface: String,
    #[serde(default)]
    paths: Paths,
    cluster: ClusterConfig,
    #[serde(default)]
    firmware: FirmwareConfig,
    #[serde(default)]
    images: ImagesConfig,
}

impl From<BoardConfig> for BoardFile {
    fn from(board: BoardConfig) -> Self {
        let images = ImagesConfig::default();
        Self { board, images }
    }
}

impl BoardFile {
    /// Reads and checks a configuration file. A mistake is reported with its line and key.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let path = path.to_owned();
        let mut bytes = Vec::new();
        let limit = MAX_FILE_BYTES as u64 + 1;
        match File::open(&path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
            Ok(_) => Self::parse(&bytes).map_err(|problem| Error::Invalid { path, problem }),
            Err(cause) => Err(Error::Read { path, cause }),
        }
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES / 1024;
            return Err(format!(
                "it is larger than {limit} KiB; is it the right file?"
            ));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = mistake::line_number(bytes, error.valid_up_to());
            format!("line {line} is not UTF-8 text; save the file as UTF-8")
        })?;
        let keys: Keys =
            toml::from_str(text).map_err(|error| mistake::explain_refusal(&error, text))?;
        let board = BoardConfig {
            name: keys.name,
            address: keys.address,
            interface: keys.interface,
            paths: keys.paths,
            cluster: keys.cluster,
            firmware: keys.firmware,
        };
        let images = keys.images;
        let checked = board.check().and_then(|()| images.check());
        checked.map_err(|mistake| mistake.explain(text))?;
        Ok(Self { board, images })
    }
}
