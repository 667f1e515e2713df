//! Why the scheduler put a pod where it did.
//!
//! The reasons stay in the memory of the board that decided, and go with its daemon. The API serves
//! them as a pod's `placement` subresource, which `quorumpi trace` shows.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The subresource's name.
pub const SUBRESOURCE: &str = "placement";
/// For how many pods a board remembers its last decision.
pub const REMEMBERED: usize = 256;
/// For how many nodes a decision keeps each rule's points.
pub const ITEMISED: usize = 16;

/// One decision.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// The board whose scheduler made it.
    pub board: String,
    /// When, in cluster time.
    pub time: Timestamp,
    /// The revision of the pods that it knew.
    pub revision: u64,
    /// The node that it chose, if any.
    pub node: Option<String>,
    /// What it told the user, if it chose none.
    pub message: Option<String>,
    /// The nodes that passed the filters, best first.
    pub ranked: Vec<Ranked>,
    /// The others.
    pub refused: Vec<Refused>,
    /// The pods that must go to make room, as `NAMESPACE/NAME`. Whoever may read this pod need
    /// not see into other namespaces, so a pod there is given by its uid.
    pub victims: Vec<String>,
}

/// A node that can run the pod.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Ranked {
    /// Its name.
    pub node: String,
    /// The sum of its points.
    pub score: i64,
    /// Its points from each rule, after weighting, by upstream's name for the rule. Only the best
    /// [`ITEMISED`] nodes have them.
    pub points: BTreeMap<String, i64>,
}

/// A node that cannot.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Refused {
    /// Its name.
    pub node: String,
    /// Upstream's name for the first filter that objected.
    pub filter: String,
    /// That filter's reasons.
    pub reasons: Vec<String>,
}

/// One board's latest decisions, by the pods' uids. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Journal(Arc<Mutex<VecDeque<(String, Record)>>>);

impl Journal {
    /// Keeps a decision, in place of any earlier one about the pod.
    pub fn keep(&self, uid: &str, record: Record) {
        let mut records = self.0.lock();
        records.retain(|(other, _)| other != uid);
        if records.len() == REMEMBERED {
            records.pop_front();
        }
        records.push_back((uid.into(), record));
    }

    /// The last decision about a pod.
    pub fn get(&self, uid: &str) -> Option<Record> {
        let records = self.0.lock();
        let found = records.iter().find(|(other, _)| other == uid);
        found.map(|(_, record)| record.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_decisions_are_kept() {
        let journal = Journal::default();
        for uid in (0..REMEMBERED).chain([0, REMEMBERED]) {
            journal.keep(&uid.to_string(), Record::default());
        }
        let kept = |uid: usize| journal.get(&uid.to_string()).is_some();
        assert_eq!([0, 1, 2, REMEMBERED].map(kept), [true, false, true, true]);
    }
}
