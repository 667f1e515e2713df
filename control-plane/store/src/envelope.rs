//! The wrapping of every binary file of ours: snapshots, seeds, seals and backups.
//!
//! | bytes | meaning |
//! |---|---|
//! | 8 | what kind of file it is |
//! | 4 | its format's version, big-endian |
//! | 4 | the CRC-32 of the rest, big-endian |
//! | the rest | the contents, in postcard |

use std::io;

use serde::{Serialize, de::DeserializeOwned};

use crate::disk::{check_format, damaged};

const HEADER_BYTES: usize = 16;

/// A kind of file.
pub(crate) struct Envelope {
    /// What a message calls it.
    pub name: &'static str,
    pub magic: &'static [u8; 8],
    /// The version that this release writes, and the latest that it reads.
    pub format: u32,
}

impl Envelope {
    pub fn wrap(&self, contents: &impl Serialize) -> io::Result<Vec<u8>> {
        let header = [self.magic, &self.format.to_be_bytes()[..], &[0; 4]].concat();
        let mut file = postcard::to_extend(contents, header).map_err(io::Error::other)?;
        let checksum = crc32fast::hash(&file[HEADER_BYTES..]);
        file[HEADER_BYTES - 4..HEADER_BYTES].copy_from_slice(&checksum.to_be_bytes());
        Ok(file)
    }

    /// The file's format and its encoded contents, if it passes its checks.
    pub fn open<'a>(&self, file: &'a [u8]) -> io::Result<(u32, &'a [u8])> {
        let split = || {
            let (format, rest) = file.strip_prefix(self.magic)?.split_first_chunk()?;
            let (checksum, body) = rest.split_first_chunk()?;
            let number = |bytes: &[u8; 4]| u32::from_be_bytes(*bytes);
            Some((number(format), number(checksum), body))
        };
        let (format, checksum, body) = split().ok_or_else(|| self.damaged("it has no header"))?;
        check_format(self.name, format, self.format)?;
        if crc32fast::hash(body) != checksum {
            return Err(self.damaged("its checksum is wrong"));
        }
        Ok((format, body))
    }

    /// Decodes contents to their last byte, which shows that the format's version is the true one.
    pub fn decode<T: DeserializeOwned>(&self, body: &[u8]) -> io::Result<T> {
        match postcard::take_from_bytes(body) {
            Ok((contents, [])) => Ok(contents),
            Ok(_) => Err(self.damaged("it goes on after its end")),
            Err(error) => Err(self.damaged(error)),
        }
    }

    pub fn damaged(&self, why: impl std::fmt::Display) -> io::Error {
        damaged(format!("{} is damaged: {why}", self.name))
    }
}
