//! What works now, and what does not. The page puts it into words.

use quorumpi_api::{
    lease::{CONTROLLER_MANAGER, SCHEDULER},
    sight::Sight,
};
use serde::Serialize;

use crate::Leds;

/// Whether something works.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Works {
    Yes,
    /// It will, once an election or a lease is settled.
    Waiting,
    No,
    /// There is nothing for it to do.
    Idle,
    /// Nobody who would know answers.
    #[default]
    Unknown,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// How many members vote, how many of them the witness hears, and how many are a majority.
    pub members: usize,
    pub in_touch: usize,
    pub needed: usize,
    pub reading: Works,
    pub changing: Works,
    pub scheduling: Works,
    pub healing: Works,
    pub running: Works,
}

impl Verdict {
    /// `witness` and `leds` are only what is fresh.
    pub fn of<'a>(witness: Option<&Sight>, leds: impl Iterator<Item = &'a Leds>) -> Self {
        // The LEDs come from the agents, so they tell of the pods when no API server can.
        let has_pod = |leds: &Leds| {
            leds.iter()
                .any(|it| it.0.starts_with("pod") && it.1 == "on")
        };
        let running = match leds.map(has_pod).max() {
            Some(true) => Works::Yes,
            Some(false) => Works::Idle,
            None => Works::Unknown,
        };
        let Some(sight) = witness else {
            return Self {
                running,
                ..Self::default()
            };
        };
        let voters = sight.members.iter().filter(|it| it.voter);
        let hears = |board: &str| {
            sight
                .members
                .iter()
                .any(|it| it.name == board && it.reachable)
        };
        let changing = match sight.leader.as_deref() {
            _ if !sight.quorum => Works::No,
            Some(leader) if hears(leader) => Works::Yes,
            _ => Works::Waiting,
        };
        let under = |name| {
            let mut leases = sight.leases.iter();
            let is_held = leases.any(|it| it.name == name && !it.expired && hears(&it.board));
            match changing {
                Works::Yes if !is_held => Works::Waiting,
                other => other,
            }
        };
        Self {
            members: voters.clone().count(),
            needed: voters.clone().count() / 2 + 1,
            in_touch: voters.filter(|it| it.reachable).count(),
            reading: changing,
            changing,
            scheduling: under(SCHEDULER),
            healing: under(CONTROLLER_MANAGER),
            running,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Works::*, *};

    /// What cp1 makes of it when it hears so many members, and cp3 holds the manager's lease.
    fn works(heard: usize, leader: Option<&str>) -> [Works; 4] {
        let member = |n| json!({"name": format!("cp{n}"), "address": "", "reachable": n <= heard, "silentMillis": 0});
        let sight = json!({
            "quorum": heard >= 2, "leader": leader, "members": ([1, 2, 3].map(member)),
            "leases": [{"name": SCHEDULER, "board": "cp1"}, {"name": CONTROLLER_MANAGER, "board": "cp3"}],
        });
        let leds = Leds::from([("pod1".into(), "on".into())]);
        let sight = serde_json::from_value(sight).unwrap();
        let verdict = Verdict::of(Some(&sight), [&leds].into_iter());
        assert_eq!((verdict.in_touch, verdict.needed), (heard, 2));
        [
            verdict.changing,
            verdict.scheduling,
            verdict.healing,
            verdict.running,
        ]
    }

    #[test]
    fn each_thing_works_while_what_it_rests_on_is_there() {
        assert_eq!(works(3, Some("cp3")), [Yes; 4]);
        assert_eq!(works(2, Some("cp3")), [Waiting, Waiting, Waiting, Yes]);
        assert_eq!(works(2, Some("cp1")), [Yes, Yes, Waiting, Yes]);
        assert_eq!(works(1, None), [No, No, No, Yes]);
    }

    #[test]
    fn silence_is_not_taken_for_an_answer() {
        let verdict = Verdict::of(None, [].into_iter());
        assert_eq!([verdict.changing, verdict.running], [Unknown; 2]);
    }
}
