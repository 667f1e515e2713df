//! The twelve steps from a Deployment to a container.
//!
//! Whoever takes a step leaves a [`Mark`] in its own process's memory. Nothing goes into the Raft
//! log, so a step is forgotten with its board. An API server that is asked for a [`Trace`] collects
//! the marks. They travel as ages by the monotonic clock, so no board's calendar matters.

use std::collections::VecDeque;

use jiff::Timestamp;
use kube::core::ObjectMeta;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{clock::Uptime, placement::Record};

/// The route that gives a [`Trace`] is this, and then `NAMESPACE/PLURAL/NAME`.
pub const PREFIX: &str = "/quorumpi/v1/trace/";
/// The route at which a member or an agent gives its [`Mark`]s about `?uids=A,B`.
pub const MARKS_PATH: &str = "/quorumpi/v1/marks";
/// How many marks a process keeps about pods, and how many about their owners.
pub const REMEMBERED: usize = 2048;

static MARKS: [Mutex<VecDeque<(Uptime, Mark)>>; 2] = [const { Mutex::new(VecDeque::new()) }; 2];

/// One step, as its board recorded it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mark {
    /// Which of the twelve.
    pub step: u8,
    /// The object that was written, or seen.
    pub uid: String,
    /// Its generation. Each change to a spec sets the steps off again.
    pub generation: i64,
    /// For steps 4 and 6, the generation that its owner had.
    pub cause: Option<i64>,
    /// The revision that the write was given, or else the latest that the board knew.
    pub revision: u64,
    /// How long ago.
    pub ago_micros: u64,
}

impl Mark {
    /// A step that is about an object in this state.
    pub fn of(step: u8, object: &ObjectMeta) -> Self {
        let revision = object.resource_version.as_deref();
        Self {
            step,
            uid: object.uid.clone().unwrap_or_default(),
            generation: object.generation.unwrap_or_default(),
            revision: revision.and_then(|it| it.parse().ok()).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// Records that the step is taken now.
    pub fn leave(self) {
        self.leave_at(Uptime::now());
    }

    /// Records that it was taken earlier.
    pub fn leave_at(self, moment: Uptime) {
        // A large Deployment's pods do not push out the steps that they all share.
        let mut marks = MARKS[usize::from(self.step >= 6)].lock();
        marks.truncate(REMEMBERED - 1);
        marks.push_front((moment, self));
    }
}

/// This process's marks about some objects, whose uids are joined by commas.
pub fn marks(uids: &str) -> Vec<Mark> {
    let (uids, mut found) = (Vec::from_iter(uids.split(',').take(3)), Vec::new());
    for marks in &MARKS {
        let (marks, now) = (marks.lock(), Uptime::now());
        let wanted = marks.iter().filter(|(_, mark)| uids.contains(&&*mark.uid));
        found.extend(wanted.map(|(moment, mark)| Mark {
            ago_micros: now.0.saturating_sub(moment.0),
            ..mark.clone()
        }));
    }
    found
}

/// How an object became a container, or how far it got.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Trace {
    /// The steps that apply to it, in order. A pod that no Deployment made begins later than 1.
    pub steps: Vec<Step>,
    /// The scheduler's reasons, if its board remembers them.
    pub placement: Option<Record>,
    /// What is wrong, if the container started and all is still not well.
    pub afterwards: Option<String>,
}

/// One of the twelve steps.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Step {
    /// Which.
    pub step: u8,
    /// Whether it was taken.
    pub state: State,
    /// What it is about, as `KIND/NAME`, if that exists.
    pub object: Option<String>,
    /// The board that took it. This and the next two are known only from its mark.
    pub board: Option<String>,
    /// When, in the cluster time of the member that answers. No step is earlier than the one before.
    pub time: Option<Timestamp>,
    /// See [`Mark::revision`].
    pub revision: Option<u64>,
    /// Why it is stuck, or for step 9 why that node.
    pub reason: Option<String>,
}

/// Whether a step was taken.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// It was, and its mark was found.
    Done,
    /// The objects show that it is past, but no board that answers has a mark of it.
    #[default]
    Unknown,
    /// This is where it has stopped.
    Stuck,
    /// An earlier step is stuck.
    Waiting,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_push_out_only_the_marks_of_other_pods() {
        let mark = |step, uid: &str| Mark {
            step,
            uid: uid.into(),
            ..Mark::default()
        };
        mark(2, "owner").leave();
        mark(7, "first").leave();
        (0..REMEMBERED).for_each(|_| mark(7, "others").leave());
        let counts = ["owner", "first", "others"].map(|uid| marks(uid).len());
        assert_eq!(counts, [1, 0, REMEMBERED]);
    }
}
