//! How blank members agree on one new cluster.
//!
//! Once a majority of the configured members is there, each *backs* the first of them, and writes
//! that down. The first founds the cluster when a majority backs it. A member backs one founder at
//! a time, and never founds while it does, so no two can both have a majority.
//!
//! A promise ends only when its founder can no longer use it: that one has backed another, or lost
//! its folder. The backer then starts afresh under a new mark, which ends the promises made to it.
//!
//! Nobody founds while any member is known to be in a cluster. But blank members cannot tell a
//! blank board that is off from the last holder of an old history. If they found without such a
//! one, the two clusters have different ids, and refuse each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Peer,
    identity::Seat,
    roster::{Holder, Mark, Node, Roster, majority},
};

/// What a blank member says of itself.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct Blank {
    pub mark: Mark,
    /// Those with whom it would found a cluster, in order. Empty if it only joins.
    pub founders: Vec<String>,
    pub backs: Option<(String, Mark)>,
}

#[derive(Debug, Eq, PartialEq)]
pub(crate) enum Step {
    Wait,
    Back(String, Mark),
    StartAfresh,
    Found,
}

/// The next step for the founder `name`. `present` holds the blank members that answer, itself
/// included. `impatient` is whether it has waited long enough for the others.
pub(crate) fn decide(name: &str, present: &BTreeMap<String, Blank>, impatient: bool) -> Step {
    let Some(own) = present.get(name) else {
        return Step::Wait;
    };
    if let Some((founder, mark)) = &own.backs {
        return match present.get(founder) {
            Some(now) if now.mark != *mark || now.backs.is_some() => Step::StartAfresh,
            _ => Step::Wait,
        };
    }
    let (fellows, all) = (fellows(own, present), own.founders.len());
    let promise = Some((name.to_owned(), own.mark));
    let backers = fellows.iter().filter(|(_, it)| it.backs == promise).count();
    let ready = fellows.len() == all || (impatient && fellows.len() >= majority(all));
    match fellows.iter().find(|(_, it)| it.backs.is_none()) {
        _ if !ready => Step::Wait,
        _ if 1 + backers >= majority(all) => Step::Found,
        Some((first, it)) if *first != name => Step::Back((*first).into(), it.mark),
        _ => Step::Wait,
    }
}

/// Those present that list the same founders, in that list's order.
pub(crate) fn fellows<'a>(
    own: &'a Blank,
    present: &'a BTreeMap<String, Blank>,
) -> Vec<(&'a str, &'a Blank)> {
    let listed = own.founders.iter();
    listed
        .filter_map(|name| Some((name.as_str(), present.get(name)?)))
        .filter(|(_, it)| it.founders == own.founders)
        .collect()
}

/// The seat of `name` in a new cluster of `founders`. The ids of those absent are kept for them.
pub(crate) fn found(name: &str, founders: &[Peer], present: &[(&str, &Blank)]) -> Option<Seat> {
    let roster = Roster::of_founders(founders.iter().map(|peer| {
        let here = present.iter().find(|(name, _)| *name == peer.name);
        let holder = here.map_or(Holder::Nobody, |(_, it)| Holder::Folder(it.mark));
        Node::new(peer, holder)
    }));
    Some(Seat {
        cluster: fastrand::u64(1..),
        id: roster.find(name)?.0,
        roster,
        former: Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    type Boards = BTreeMap<String, Blank>;

    fn blank(count: u64) -> Boards {
        let founders: Vec<_> = (1..=count).map(|n| format!("cp{n}")).collect();
        let board = |(mark, name): (Mark, &String)| {
            let blank = Blank {
                mark,
                founders: founders.clone(),
                backs: None,
            };
            (name.clone(), blank)
        };
        (1..).zip(&founders).map(board).collect()
    }

    #[test]
    fn a_majority_waits_a_while_for_the_rest_and_a_minority_for_ever() {
        let mut present = blank(3);
        assert_eq!(decide("cp3", &present, false), Step::Back("cp1".into(), 1));
        present.remove("cp1");
        assert_eq!(decide("cp3", &present, false), Step::Wait);
        assert_eq!(decide("cp3", &present, true), Step::Back("cp2".into(), 2));
        present.get_mut("cp2").unwrap().founders.reverse();
        assert_eq!(decide("cp3", &present, true), Step::Wait);
    }

    /// Boards act in a random order on answers of any age, and then on fresh ones.
    #[test]
    fn whoever_hears_whom_and_however_late_exactly_one_board_founds() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut boards = blank(random.u64(2..=7));
            let names: Vec<_> = boards.keys().cloned().collect();
            let mut heard = vec![Boards::new(); names.len()];
            let mut founded = Vec::new();
            for turn in 0..400 {
                let n = random.usize(..names.len());
                for name in &names {
                    if turn >= 200 || *name == names[n] || random.u8(..4) == 0 {
                        heard[n].insert(name.clone(), boards[name].clone());
                    } else if random.u8(..4) == 0 {
                        heard[n].remove(name);
                    }
                }
                let own = boards.get_mut(&names[n]).unwrap();
                match decide(&names[n], &heard[n], true) {
                    _ if founded.contains(&n) => {}
                    Step::Wait => {}
                    Step::Back(name, mark) => own.backs = Some((name, mark)),
                    Step::StartAfresh => (own.mark, own.backs) = (random.u64(..), None),
                    Step::Found => founded.push(n),
                }
            }
            assert_eq!(founded.len(), 1, "seed {seed}");
        }
    }
}
