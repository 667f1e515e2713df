//! Digests: the names that blobs get from their contents.
//!
//! Left out: SHA-512, which the specification allows and the usual tools never write.

use std::{
    fmt,
    io::{self, Read, Write},
    str::FromStr,
};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use super::InvalidName;

const ALGORITHM: &str = "sha256:";

/// `sha256:` and 64 hexadecimal digits. So it is safe in a path and in a URL.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// The digest of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(format!("{ALGORITHM}{}", crate::pki::sha256(bytes)))
    }

    /// The whole text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The digits alone.
    pub fn hex(&self) -> &str {
        &self.0[ALGORITHM.len()..]
    }
}

impl TryFrom<String> for Digest {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        match text.strip_prefix(ALGORITHM) {
            Some(hex) if hex.len() == 64 && hex.bytes().all(is_digit) => Ok(Self(text)),
            _ => Err(InvalidName::Digest),
        }
    }
}

impl FromStr for Digest {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A reader or writer that hashes and counts what passes through it.
pub struct Hashing<T> {
    inner: T,
    hash: Context,
    bytes: u64,
}

impl<T> Hashing<T> {
    /// Wraps `inner`.
    pub fn new(inner: T) -> Self {
        let (hash, bytes) = (Context::new(&SHA256), 0);
        Self { inner, hash, bytes }
    }

    /// What it wraps.
    pub fn inner(&self) -> &T {
        &self.inner
    }

    /// How many bytes have passed.
    pub fn count(&self) -> u64 {
        self.bytes
    }

    /// Their digest.
    pub fn digest(&self) -> Digest {
        let hash = self.hash.clone().finish();
        let hex: String = hash.as_ref().iter().map(|b| format!("{b:02x}")).collect();
        Digest(format!("{ALGORITHM}{hex}"))
    }

    fn note(&mut self, passed: &[u8]) -> usize {
        self.hash.update(passed);
        self.bytes += passed.len() as u64;
        passed.len()
    }
}

impl<T: Read> Read for Hashing<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        Ok(self.note(&buffer[..read]))
    }
}

impl<T: Write> Write for Hashing<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        Ok(self.note(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
