//! Which object a controller looks at next.
//!
//! An object is in the line at most once, however often it is woken, and is never looked at while
//! a plan for it is under way. One whose plan fails comes back after a pause that doubles each time.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::execute::Failure;
use crate::kind::Id;

/// The pause after a first failure.
const FIRST_BACK_OFF: Duration = Duration::from_millis(5);
/// The longest pause after a failure.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Queue {
    line: VecDeque<Id>,
    /// Those in the line, and those that will join it when their plan ends.
    woken: BTreeSet<Id>,
    under_way: BTreeSet<Id>,
    timer_of: BTreeMap<Id, Instant>,
    timers: BTreeSet<(Instant, Id)>,
    setbacks: BTreeMap<Id, Setback>,
}

#[derive(Default)]
struct Setback {
    pause: Duration,
    refusal: Option<String>,
}

impl Queue {
    /// Wakes these objects, and those whose timers have run out.
    pub fn wake(&mut self, ids: impl IntoIterator<Item = Id>, now: Instant) {
        ids.into_iter().for_each(|id| self.push(id));
        while let Some((_, id)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.set_timer(&id, None);
            self.push(id);
        }
    }

    fn push(&mut self, id: Id) {
        if self.woken.insert(id.clone()) && !self.under_way.contains(&id) {
            self.line.push_back(id);
        }
    }

    /// The next object, which is under way until it is [finished](Self::finish).
    pub fn pop(&mut self) -> Option<Id> {
        let id = self.line.pop_front()?;
        self.woken.remove(&id);
        self.under_way.insert(id.clone());
        Some(id)
    }

    /// Takes note of how an object's plan ended.
    pub fn finish(&mut self, id: Id, outcome: Result<(), Failure>, now: Instant) {
        self.under_way.remove(&id);
        match outcome {
            Ok(()) => drop(self.setbacks.remove(&id)),
            Err(failure) => {
                let setback = self.setbacks.entry(id.clone()).or_default();
                setback.pause = (setback.pause * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
                if let Failure::Refused(why) = failure {
                    setback.refusal = Some(why);
                }
                let retry = now + setback.pause;
                let due = self.timer_of.get(&id).map_or(retry, |due| retry.min(*due));
                self.set_timer(&id, Some(due));
            }
        }
        if self.woken.contains(&id) {
            self.line.push_back(id);
        }
    }

    /// Puts an object back in the line, its plan having been only a question.
    pub fn resume(&mut self, id: Id) {
        self.under_way.remove(&id);
        self.woken.remove(&id);
        self.push(id);
    }

    /// Sets or clears an object's one timer.
    pub fn set_timer(&mut self, id: &Id, due: Option<Instant>) {
        if let Some((id, old)) = self.timer_of.remove_entry(id) {
            self.timers.remove(&(old, id));
        }
        if let Some(due) = due {
            self.timer_of.insert(id.clone(), due);
            self.timers.insert((due, id.clone()));
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// The last refusal of a plan for this object, unless one has succeeded since.
    pub fn refusal(&self, id: &Id) -> Option<&str> {
        self.setbacks.get(id)?.refusal.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use quorumpi_api::cache::Key;

    use super::*;

    fn id(name: &str) -> Id {
        Id::new::<Node>(Key::global(name))
    }

    #[test]
    fn an_object_woken_during_its_plan_is_looked_at_once_more_afterwards() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.wake([id("a"), id("a")], now);
        assert_eq!(queue.pop(), Some(id("a")));
        queue.wake([id("a"), id("b"), id("a")], now);
        assert_eq!((queue.pop(), queue.pop()), (Some(id("b")), None));
        queue.finish(id("a"), Ok(()), now);
        assert_eq!((queue.pop(), queue.pop()), (Some(id("a")), None));
    }

    #[test]
    fn failures_double_the_pause_up_to_a_limit_and_a_success_forgets_them() {
        let (mut queue, mut now) = (Queue::default(), Instant::now());
        queue.wake([id("a")], now);
        let mut pauses = Vec::new();
        for _ in 0..20 {
            let popped = queue.pop().unwrap();
            queue.finish(popped, Err(Failure::Refused("no".into())), now);
            let due = queue.next_timer().unwrap();
            pauses.push((due - now).as_millis());
            now = due;
            queue.wake([], now);
        }
        assert_eq!((&pauses[..3], pauses[19]), (&[5, 10, 20][..], 30_000));
        assert_eq!(queue.refusal(&id("a")), Some("no"));
        let popped = queue.pop().unwrap();
        queue.finish(popped, Ok(()), now);
        assert_eq!((queue.refusal(&id("a")), queue.next_timer()), (None, None));
    }
}
