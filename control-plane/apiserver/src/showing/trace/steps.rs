//! Picks, from all the marks about a chain, the one for each step.
//!
//! A Deployment is written many times, so the search runs backwards: the pod's mark names the
//! ReplicaSet's generation that called for it, and that one's mark names the Deployment's.

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use quorumpi_api::{
    placement::Record,
    trace::{Mark, State, Step, Trace},
};

use super::chain::Chain;

/// A mark, with its board and its time.
pub struct Found {
    pub board: String,
    pub time: Timestamp,
    pub mark: Mark,
}

/// One object of the chain, and which of its generations is meant, if that is known.
struct Link {
    name: String,
    uid: String,
    generation: Option<i64>,
}

impl Link {
    /// `called_for` is absent at the end of the chain, and empty if the mark that would say is lost.
    fn new<K: Resource<DynamicType = ()>>(object: &K, called_for: Option<Option<i64>>) -> Self {
        let latest = object.meta().generation;
        Self {
            name: format!("{}/{}", K::kind(&()).to_lowercase(), object.name_any()),
            uid: object.uid().unwrap_or_default(),
            generation: called_for.map_or(latest, |it| it.or(latest.filter(|it| *it == 1))),
        }
    }

    fn pick<'a>(&self, step: u8, marks: &'a [Found]) -> Option<&'a Found> {
        let fits = |Found { mark, .. }: &&Found| {
            (mark.step, &mark.uid) == (step, &self.uid)
                && (step >= 6 || Some(mark.generation) == self.generation)
        };
        match step {
            // The scheduler may have tried many times.
            9 => marks.iter().filter(fits).max_by_key(|it| it.time),
            _ => marks.iter().filter(fits).min_by_key(|it| it.time),
        }
    }
}

pub fn of(chain: &Chain, marks: &[Found], placement: Option<Record>) -> Trace {
    let cause = |link: &Option<Link>, step| {
        Some(
            link.as_ref()?
                .pick(step, marks)
                .and_then(|it| it.mark.cause),
        )
    };
    let pod = chain.pod.as_ref().map(|it| Link::new(it, None));
    let set = chain.set.as_ref().map(|it| Link::new(it, cause(&pod, 6)));
    let deployment = chain.deployment.as_ref();
    let deployment = deployment.map(|it| Link::new(it, cause(&set, 4)));
    let first = match (&deployment, &set) {
        (Some(_), _) => 1,
        (None, Some(_)) => 4,
        (None, None) => 6,
    };
    let stuck = chain.stuck();
    let step = |step| {
        let link = match step {
            1..=3 => deployment.as_ref(),
            4..=5 => set.as_ref(),
            _ => pod.as_ref(),
        };
        let found = link.and_then(|link| link.pick(step, marks));
        let (state, found, reason) = match &stuck {
            Some((at, _)) if step > *at => (State::Waiting, None, None),
            Some((at, why)) if step == *at => (State::Stuck, found, Some(why.clone())),
            _ => (
                found.map_or(State::Unknown, |_| State::Done),
                found,
                placement.as_ref().filter(|_| step == 9).and_then(why_there),
            ),
        };
        Step {
            step,
            state,
            reason,
            object: link.map(|link| link.name.clone()),
            board: found.map(|it| it.board.clone()),
            time: found.map(|it| it.time),
            revision: found.map(|it| it.mark.revision),
        }
    };
    let mut steps = Vec::from_iter((first..=12).map(step));
    put_in_order(&mut steps);
    Trace {
        steps,
        placement,
        afterwards: chain.afterwards(),
    }
}

fn why_there(record: &Record) -> Option<String> {
    let node = record.node.as_ref()?;
    let (fit, all) = (
        record.ranked.len(),
        record.ranked.len() + record.refused.len(),
    );
    let score = record.ranked.iter().find(|it| it.node == *node);
    Some(match score.filter(|_| fit > 1) {
        Some(best) => format!(
            "{node}: {fit} of {all} nodes fit, and none scores above its {}",
            best.score
        ),
        None => format!("{node}: the only one of {all} nodes that fits"),
    })
}

/// A member can hear that its write is stored after another board has already acted on it, and an
/// age is a little late for its trip. Both make a mark late, never early. So a step that seems to
/// follow its own effect is moved back to the time of that effect.
fn put_in_order(steps: &mut [Step]) {
    let mut next = Timestamp::MAX;
    for time in steps.iter_mut().rev().filter_map(|step| step.time.as_mut()) {
        next = next.min(*time);
        *time = next;
    }
}
