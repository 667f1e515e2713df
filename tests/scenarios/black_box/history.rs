//! What the clients asked and were told, and the verdict on it.

use std::{collections::BTreeMap, sync::Mutex};

use todc_utils::{Action, History as Calls, Specification, WGLChecker};

/// A ConfigMap's content. No two writes give the same, and 0 stands for no ConfigMap.
pub type Value = u64;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Read(Value),
    /// Whether it swapped is unknown if no answer came.
    Swap {
        from: Value,
        to: Value,
        swapped: Option<bool>,
    },
}

struct Register;

impl Specification for Register {
    type State = Value;
    type Operation = Operation;

    fn init() -> Value {
        0
    }

    /// A swap with no answer ends after all else. There it changes nothing that anyone saw, which
    /// covers one that was never made.
    fn apply(operation: &Operation, state: &Value) -> (bool, Value) {
        match *operation {
            Operation::Read(value) => (value == *state, *state),
            Operation::Swap { from, to, swapped } if from == *state => (swapped != Some(false), to),
            Operation::Swap { swapped, .. } => (swapped != Some(true), *state),
        }
    }
}

/// What a watcher saw at one revision.
#[derive(Clone, Debug, PartialEq)]
pub enum Sight {
    Change {
        key: String,
        from: Value,
        to: Value,
    },
    /// It listed, at first or because a member no longer had the changes.
    List(BTreeMap<String, Value>),
}

#[derive(Default)]
pub struct History(Mutex<Notes>);

#[derive(Default)]
struct Notes {
    /// Counts the beginnings and ends of calls, which gives their order in time.
    moment: u64,
    calls: BTreeMap<String, Vec<(u64, u64, Operation)>>,
    /// The revisions of the swaps that were acknowledged.
    acknowledged: Vec<u64>,
    watches: Vec<Vec<(u64, Sight)>>,
}

impl History {
    pub fn now(&self) -> u64 {
        let mut notes = self.0.lock().unwrap();
        notes.moment += 1;
        notes.moment
    }

    /// Notes a call that has just ended.
    pub fn note(&self, key: &str, began: u64, operation: Operation) {
        let ended = match operation {
            Operation::Swap { swapped: None, .. } => u64::MAX,
            _ => self.now(),
        };
        let mut notes = self.0.lock().unwrap();
        notes
            .calls
            .entry(key.into())
            .or_default()
            .push((began, ended, operation));
    }

    pub fn note_revision(&self, revision: u64) {
        self.0.lock().unwrap().acknowledged.push(revision);
    }

    /// Notes all that one watcher saw, from before the first write to after the last.
    pub fn note_watch(&self, sights: Vec<(u64, Sight)>) {
        self.0.lock().unwrap().watches.push(sights);
    }

    /// Panics unless all is well.
    pub fn judge(self) -> String {
        let notes = self.0.into_inner().unwrap();
        let (mut reads, mut conflicts, mut unknown) = (0, 0, 0);
        for (key, calls) in &notes.calls {
            let mut calls = calls.clone();
            // What each watcher ends with is a last read, which shows that no write was lost later.
            for sights in &notes.watches {
                let last = replay(sights, key);
                calls.push((notes.moment + 1, notes.moment + 2, Operation::Read(last)));
            }
            assert!(
                is_linearizable(&calls),
                "{key} is not linearizable: {calls:?}"
            );
            for (.., operation) in calls {
                match operation {
                    Operation::Read(_) => reads += 1,
                    Operation::Swap { swapped: None, .. } => unknown += 1,
                    Operation::Swap { swapped, .. } => {
                        conflicts += usize::from(swapped == Some(false))
                    }
                }
            }
        }
        let (swaps, mut events) = (notes.acknowledged.len(), 0);
        for sights in &notes.watches {
            check_order(sights, &notes.acknowledged);
            events += sights
                .iter()
                .filter(|(_, it)| matches!(it, Sight::Change { .. }))
                .count();
        }
        assert!(swaps > 0 && events > 0);
        format!(
            "{reads} reads, {swaps} swaps, {conflicts} conflicts and {unknown} unanswered swaps are \
             linearizable; {events} watch events are in order"
        )
    }
}

/// A key's last value. Each change must begin where the one before it ended.
fn replay(sights: &[(u64, Sight)], wanted: &str) -> Value {
    sights
        .iter()
        .fold(0, |value, (revision, sight)| match sight {
            Sight::List(values) => values.get(wanted).copied().unwrap_or(0),
            Sight::Change { key, from, to } if key == wanted => {
                assert_eq!(*from, value, "{key} has a gap before revision {revision}");
                *to
            }
            Sight::Change { .. } => value,
        })
}

fn check_order(sights: &[(u64, Sight)], acknowledged: &[u64]) {
    for pair in sights.windows(2) {
        let is_list = matches!(pair[1].1, Sight::List(_));
        assert!(
            pair[0].0 < pair[1].0 + u64::from(is_list),
            "out of order: {pair:?}"
        );
    }
    for revision in acknowledged {
        let (next, sight) = &sights[sights.partition_point(|(seen, _)| seen < revision)];
        let is_seen = next == revision || matches!(sight, Sight::List(_));
        assert!(is_seen, "a watcher has missed revision {revision}");
    }
}

fn is_linearizable(calls: &[(u64, u64, Operation)]) -> bool {
    let mut actions = Vec::new();
    for (caller, &(began, ended, operation)) in calls.iter().enumerate() {
        actions.push((began, (caller, Action::Call(operation))));
        actions.push((ended, (caller, Action::Response(operation))));
    }
    actions.sort_by_key(|(moment, _)| *moment);
    let actions = actions.into_iter().map(|(_, action)| action);
    WGLChecker::<Register>::is_linearizable(Calls::from_actions(actions.collect()))
}

#[test]
fn the_checker_refuses_a_stale_read_and_a_lost_write() {
    let swap = |from, to, swapped| Operation::Swap { from, to, swapped };
    let after = |first, ended, second| is_linearizable(&[(1, ended, first), (3, 4, second)]);
    assert!(!after(swap(0, 1, Some(true)), 2, Operation::Read(0)));
    assert!(!after(swap(0, 1, Some(true)), 2, swap(0, 2, Some(true))));
    for value in [0, 1] {
        assert!(after(swap(0, 1, None), u64::MAX, Operation::Read(value)));
    }
}
