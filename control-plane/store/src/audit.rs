//! Noticing that two members hold different state.
//!
//! Raft makes their logs the same, but a bug or bad memory could still make their states differ.
//! The state keeps a hash of itself, and each answer to a ping gives it, with the log entry at which
//! it held. The pinger compares that with its own hash at the same entry. Nothing is written.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::Revision;

/// For how many entries a member remembers its hash.
const REMEMBERED: usize = 2048;

/// The state after one log entry.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct Digest {
    pub index: u64,
    pub revision: Revision,
    pub hash: u64,
}

/// This member's latest digests.
#[derive(Default)]
pub(crate) struct Digests(VecDeque<Digest>);

impl Digests {
    pub fn push(&mut self, digest: Digest) {
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(digest);
    }

    pub fn latest(&self) -> Option<Digest> {
        self.0.back().copied()
    }

    /// Whether another member's digest is this one's, if this one has one for that entry.
    pub fn agrees(&self, theirs: Digest) -> Option<bool> {
        let at = self.0.binary_search_by_key(&theirs.index, |own| own.index);
        Some(self.0[at.ok()?] == theirs)
    }
}
