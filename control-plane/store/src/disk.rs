//! What a member keeps through a power cut: a few whole files, and a table for the log.
//!
//! On a board that is a [`Folder`] with sled in it. The simulation has a model in its place.

mod folder;
mod gauge;
mod seal;
mod table;

use std::io;

use futures::future::BoxFuture;

pub use self::gauge::Fault;
pub(crate) use self::{
    folder::{Folder, replace_file},
    gauge::Gauge,
};
use crate::{identity::ClusterId, raft::MemberId};

/// The version of the store's files: `member.json`, the log and the snapshot.
pub const FORMAT_VERSION: u32 = 3;

/// The things in a member's folder.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Item {
    Identity,
    Log,
    Seed,
    Snapshot,
}

impl Item {
    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "member.json",
            Self::Log => "log",
            Self::Seed => "seed",
            Self::Snapshot => "snapshot",
        }
    }
}

/// The member whose log a table holds.
pub(crate) type Owner = (ClusterId, MemberId);

/// Each change has reached the disk when its call returns, and a power cut keeps it or drops it whole.
pub(crate) trait Disk: Send + Sync {
    fn has(&self, item: Item) -> io::Result<bool>;
    fn read(&self, item: Item) -> io::Result<Option<Vec<u8>>>;
    fn replace(&self, item: Item, contents: &[u8]) -> io::Result<()>;
    fn remove(&self, item: Item) -> io::Result<()>;
    /// Keeps an item under `label`, unless one is there already, for a person to look at. The
    /// identity is copied, since a folder without one might found a cluster. The rest is moved.
    fn set_aside(&self, item: Item, label: &str) -> io::Result<()>;
    /// Opens the log's table, or makes an empty one.
    fn open_table(&self, owner: Option<Owner>) -> io::Result<Box<dyn Table>>;
    /// Fails unless the disk takes writes, and has so many bytes free.
    fn check_room(&self, bytes: u64) -> io::Result<()>;
}

/// Sorted keys and values. A power cut leaves them as they were at some flush: the last that
/// returned, or the one under way.
pub(crate) trait Table: Send {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;
    /// The values whose keys begin with `prefix`, in the order of their keys.
    fn scan(&self, prefix: &[u8]) -> io::Result<Vec<Vec<u8>>>;
    fn insert(&mut self, key: &[u8], value: Vec<u8>) -> io::Result<()>;
    fn remove(&mut self, key: &[u8]) -> io::Result<()>;
    fn flush(&mut self, owner: Option<Owner>) -> BoxFuture<'_, io::Result<()>>;
}

/// A later format is no damage: the file is refused, and left as it is.
pub(crate) fn check_format(file: &str, format: u32, latest: u32) -> io::Result<()> {
    match format {
        0 => Err(damaged(format!("{file} is damaged: it has no format"))),
        _ if format <= latest => Ok(()),
        _ => Err(io::Error::other(format!(
            "{file} is in format {format}, and this release reads formats up to {latest}; \
             run the release that wrote it, or a later one"
        ))),
    }
}

pub(crate) fn damaged(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

pub(crate) fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    matches!(error.kind(), InvalidData | UnexpectedEof)
}

/// Whole files that are not this member's are refused, and left as they are.
pub(crate) fn foreign(file: &str) -> io::Error {
    io::Error::other(format!(
        "{file} is another member's or another cluster's, not the one that member.json names; put \
         this member's own back, or empty the folder to copy everything from the other members"
    ))
}
