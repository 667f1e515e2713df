//! What has happened to the cluster of late, for the dashboard's timeline.
//!
//! Each process notes what it does or sees itself, in memory. A note leaves the process as an *age*
//! by the monotonic clock, so notes from boards whose calendars disagree still fall into line.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock::Uptime;

/// How many moments a process keeps about boards, and how many about pods.
pub const REMEMBERED: usize = 64;

static NOTES: [Mutex<VecDeque<(Uptime, Moment)>>; 2] = [const { Mutex::new(VecDeque::new()) }; 2];

/// Something that happened to a board, or that it did.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum What {
    /// A lab pulled its cable.
    CablePulled,
    /// A lab cut its power.
    PowerPulled,
    /// A lab put it on the far side of a partition.
    Partitioned,
    /// A lab undid one of those.
    Plugged,
    /// It was heard for the last time.
    Silent,
    /// It was heard again.
    Heard,
    /// It stood for election.
    Election,
    /// It became the leader. The detail is the term.
    Leader,
    /// A majority stored the first entry of its term.
    Committed,
    /// It took the lease that the detail names.
    LeaseTaken,
    /// It began to refuse requests.
    QuorumLost,
    /// It stopped refusing them.
    QuorumBack,
    /// Its Node turned NotReady.
    NodeNotReady,
    /// Its Node turned Ready again.
    NodeReady,
    /// One of its pods was evicted by a taint. The detail tells one owner from another.
    PodEvicted,
    /// One of its pods turned ready. The detail is as above.
    PodReady,
    /// Every evicted pod has a ready successor. Only a timeline says this.
    PodsReplaced,
    /// Something that only a later release knows.
    #[serde(other)]
    Other,
}

/// One note.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Moment {
    /// What happened.
    pub what: What,
    /// To which board.
    pub board: String,
    /// What [`What`] says, or nothing.
    pub detail: String,
    /// How long ago.
    pub ago_millis: u64,
}

/// Notes something that happens now.
pub fn note(what: What, board: &str, detail: &str) {
    note_past(what, board, detail, Duration::ZERO);
}

/// Notes something that happened a while ago.
pub fn note_past(what: What, board: &str, detail: &str, ago: Duration) {
    let moment = Moment {
        what,
        board: board.into(),
        detail: detail.into(),
        ago_millis: millis(ago),
    };
    // However many pods come and go, they push out nothing about the boards.
    let mut notes = NOTES[usize::from(matches!(what, What::PodEvicted | What::PodReady))].lock();
    notes.truncate(REMEMBERED - 1);
    notes.push_front((Uptime::now(), moment));
}

/// What this process has noted, in no order.
pub fn recent() -> Vec<Moment> {
    let (now, mut moments) = (Uptime::now(), Vec::new());
    for notes in &NOTES {
        moments.extend(notes.lock().iter().map(|(at, it)| it.later(now.since(*at))));
    }
    moments
}

impl Moment {
    /// This moment, once more time has passed.
    pub fn later(&self, by: Duration) -> Self {
        Self {
            ago_millis: self.ago_millis.saturating_add(millis(by)),
            ..self.clone()
        }
    }
}

/// A duration in whole milliseconds.
pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
