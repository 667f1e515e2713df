//! The snapshot's format, on disk and between members: [`Contents`] in an [`Envelope`].

use std::{io, sync::Arc, time::SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{MemberId, SnapshotMeta};
use crate::{
    Entry, FORMAT_VERSION, Revision, envelope::Envelope, identity::ClusterId, state::Staged,
};

const SNAPSHOT: Envelope = Envelope {
    name: "the snapshot",
    magic: b"QPISNAP\n",
    format: FORMAT_VERSION,
};

#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Contents {
    /// The last entry included, and the membership. It comes first so that it can be read alone.
    pub meta: SnapshotMeta,
    /// The latest time in the log.
    pub time: SystemTime,
    pub revision: Revision,
    pub entries: Vec<Arc<Entry>>,
    /// The highest id that any member has had. Format 1 ends before it.
    pub highest_id: MemberId,
    /// Whose history this is. Format 2 ends before it.
    pub cluster: Option<ClusterId>,
    pub staged: Staged,
}

pub(crate) fn encode(contents: &Contents) -> io::Result<Bytes> {
    SNAPSHOT.wrap(contents).map(Bytes::from)
}

pub(crate) fn decode(file: &[u8]) -> io::Result<Contents> {
    // A zero stands for each number, option and list that an earlier format lacks. No member could
    // be removed in format 1, so its membership shows the highest id.
    match SNAPSHOT.open(file)? {
        (1, body) => SNAPSHOT.decode(&[body, &[0; 4]].concat()),
        (2, body) => SNAPSHOT.decode(&[body, &[0; 3]].concat()),
        (_, body) => SNAPSHOT.decode(body),
    }
}

pub(crate) fn decode_meta(file: &[u8]) -> io::Result<SnapshotMeta> {
    let (_, body) = SNAPSHOT.open(file)?;
    postcard::from_bytes(body).map_err(|error| SNAPSHOT.damaged(error))
}
