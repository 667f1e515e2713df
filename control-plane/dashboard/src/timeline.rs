//! The last failure and what followed it, from everybody's notes.
//!
//! A member that is cut off notes that the *others* have gone silent. So of two boards that accuse
//! each other, the one with more accusers is taken to be the absent one.

use std::collections::BTreeSet;

use quorumpi_api::chronicle::{Moment, What};
use serde::Serialize;

/// What happens within so long is one failure.
const TOGETHER_MILLIS: u64 = 1000;
/// The most entries that are shown.
const MAX_ENTRIES: usize = 20;

/// A moment, and the board that noted it. A lab's have no author.
pub type Note<'a> = (&'a str, Moment);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    /// How long ago the failure began.
    ago_millis: u64,
    entries: Vec<Entry>,
}

#[derive(Debug, Serialize)]
struct Entry {
    what: What,
    board: String,
    detail: String,
    /// How long after the beginning.
    millis: u64,
}

fn is_pull(what: What) -> bool {
    matches!(
        what,
        What::CablePulled | What::PowerPulled | What::Partitioned
    )
}

fn are_close(one: &Moment, other: &Moment) -> bool {
    one.ago_millis.abs_diff(other.ago_millis) <= TOGETHER_MILLIS
}

impl Timeline {
    pub fn of(notes: &[Note<'_>]) -> Option<Self> {
        let believed = notes.iter().filter(|note| is_believed(note, notes));
        let mut moments = Vec::from_iter(believed.map(|(_, moment)| moment));
        moments.sort_by_key(|moment| std::cmp::Reverse(moment.ago_millis));
        let moments = &moments[last_onset(&moments)?..];
        let ago_millis = moments.first()?.ago_millis;
        let (mut entries, mut evicted) = (Vec::<Entry>::new(), Vec::new());
        for moment in moments {
            let (mut what, board, mut detail) = (moment.what, &moment.board, moment.detail.clone());
            let told = |what| {
                entries
                    .iter()
                    .any(|it| it.what == what && it.board == *board)
            };
            match what {
                What::PodEvicted if !detail.is_empty() => evicted.push(std::mem::take(&mut detail)),
                What::PodReady => {
                    let Some(place) = evicted.iter().position(|owner| *owner == detail) else {
                        continue;
                    };
                    evicted.swap_remove(place);
                    if !evicted.is_empty() {
                        continue;
                    }
                    (what, detail) = (What::PodsReplaced, String::new());
                }
                What::Heard if !told(What::Silent) => continue,
                What::QuorumBack if !told(What::QuorumLost) => continue,
                What::NodeReady if !told(What::NodeNotReady) => continue,
                What::Committed if !told(What::Leader) => continue,
                What::Other => continue,
                _ => {}
            }
            let is_same = |it: &Entry| (it.what, &it.board, &it.detail) == (what, board, &detail);
            if entries.len() < MAX_ENTRIES && !entries.iter().any(is_same) {
                entries.push(Entry {
                    what,
                    board: board.clone(),
                    detail,
                    millis: ago_millis - moment.ago_millis,
                });
            }
        }
        Some(Self {
            ago_millis,
            entries,
        })
    }
}

/// Whether a note of silence is the best account of it.
fn is_believed((author, moment): &Note<'_>, notes: &[Note<'_>]) -> bool {
    if moment.what != What::Silent {
        return true;
    }
    let near = || {
        notes
            .iter()
            .map(|(_, it)| it)
            .filter(|it| are_close(it, moment))
    };
    let accusers = |board: &str| {
        near()
            .filter(|it| it.what == What::Silent && it.board == board)
            .count()
    };
    !near().any(|it| is_pull(it.what)) && accusers(author) <= accusers(&moment.board)
}

/// Where the last failure begins, among moments in order of time.
fn last_onset(moments: &[&Moment]) -> Option<usize> {
    let (mut onset, mut down) = (None::<usize>, BTreeSet::new());
    for (place, moment) in moments.iter().enumerate() {
        let is_new = match moment.what {
            what if is_pull(what) => {
                down.insert(&moment.board);
                true
            }
            What::Silent | What::NodeNotReady => down.insert(&moment.board),
            What::Plugged | What::Heard | What::NodeReady => {
                down.remove(&moment.board);
                false
            }
            _ => false,
        };
        if is_new && onset.is_none_or(|onset| !are_close(moments[onset], moment)) {
            onset = Some(place);
        }
    }
    onset
}

#[cfg(test)]
mod tests {
    use super::{What::*, *};

    fn told(notes: &[(u64, &'static str, What, &str, &str)]) -> Vec<String> {
        let note = |&(at, author, what, board, detail): &(u64, &'static str, What, &str, &str)| {
            let (board, detail, ago_millis) = (board.into(), detail.into(), 100_000 - at);
            (
                author,
                Moment {
                    what,
                    board,
                    detail,
                    ago_millis,
                },
            )
        };
        let timeline = Timeline::of(&Vec::from_iter(notes.iter().map(note)));
        let entries = timeline.into_iter().flat_map(|it| it.entries);
        entries
            .map(|it| format!("{} {:?} {}", it.millis, it.what, it.board))
            .collect()
    }

    #[test]
    fn an_election_is_no_failure() {
        assert!(told(&[(0, "cp1", Leader, "cp1", "1")]).is_empty());
    }

    #[test]
    fn the_member_that_the_others_miss_is_the_absent_one() {
        let notes = [
            (990, "cp1", Silent, "cp2", ""),
            (995, "cp1", Silent, "cp3", ""),
            (1000, "cp2", Silent, "cp1", ""),
            (1010, "cp3", Silent, "cp1", ""),
            (1200, "cp2", Leader, "cp2", "2"),
            (4000, "cp3", NodeNotReady, "cp1", ""),
            (9000, "cp1", Heard, "cp2", ""),
            (9001, "cp2", Heard, "cp1", ""),
        ];
        assert_eq!(
            told(&notes),
            [
                "0 Silent cp1",
                "200 Leader cp2",
                "3000 NodeNotReady cp1",
                "8001 Heard cp1"
            ]
        );
    }

    #[test]
    fn a_lab_knows_the_moment_better_and_only_the_last_failure_is_told() {
        let notes = [
            (0, "", PowerPulled, "cp3", ""),
            (4960, "cp2", Silent, "cp1", ""),
            (5000, "", CablePulled, "cp1", ""),
            (6500, "cp2", QuorumLost, "cp2", ""),
        ];
        assert_eq!(told(&notes), ["0 CablePulled cp1", "1500 QuorumLost cp2"]);
    }

    #[test]
    fn pods_are_replaced_once_each_has_a_ready_successor() {
        let notes = [
            (0, "cp1", NodeNotReady, "worker1", ""),
            (1000, "cp1", PodEvicted, "worker1", "a"),
            (1001, "cp1", PodEvicted, "worker1", "a"),
            (1200, "cp2", PodReady, "worker2", "a"),
            (1300, "cp2", PodReady, "worker2", "b"),
            (1400, "cp2", PodReady, "worker2", "a"),
        ];
        assert_eq!(told(&notes[..5]).len(), 2);
        assert_eq!(
            told(&notes)[1..],
            ["1000 PodEvicted worker1", "1400 PodsReplaced worker2"]
        );
    }
}
