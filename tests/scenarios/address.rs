//! The floating address.

use std::collections::BTreeSet;

use crate::harness::{Lab, until};

/// Waits until exactly these boards have the address on their interface.
#[track_caller]
fn until_holders(lab: &Lab, wanted: &[&str]) {
    let holds = |board: &String| {
        lab.shell(board, "grep -q 10.76.0.10$ /proc/net/fib_trie")
            .is_ok()
    };
    let holders = || {
        lab.members(&[])
            .into_iter()
            .filter(holds)
            .collect::<Vec<_>>()
    };
    until(
        &format!("{wanted:?} to hold the address"),
        holders,
        |holders| holders == wanted,
    );
}

#[test]
fn the_address_has_one_holder_through_every_loss_and_return() {
    let lab = Lab::up("--workers 0");
    let first = lab.leader(&[]);
    until_holders(&lab, &[&first]);

    lab.must(&format!("unplug {first} cable"));
    let second = lab.leader(&[&first]);
    until_holders(&lab, &[&second]);

    lab.must(&format!("unplug {second} cable"));
    until_holders(&lab, &[&lab.members(&[&first, &second])[0]]);

    lab.must(&format!("plug {first} cable"));
    lab.must(&format!("plug {second} cable"));
    lab.healthy();
    until_holders(&lab, &[&lab.leader(&[])]);
}

/// A move would cut every client's connection.
#[test]
fn a_leader_that_is_plugged_straight_back_in_leaves_the_address_to_its_successor() {
    let lab = Lab::up("--workers 0");
    let old = lab.leader(&[]);
    until_holders(&lab, &[&old]);
    let takings = || {
        let log = lab.must(&format!("logs {old}"));
        log.matches("taking the floating address").count()
    };
    let before = takings();
    lab.must(&format!("unplug {old} cable"));
    let new = lab.leader(&[&old]);
    lab.must(&format!("plug {old} cable"));
    lab.healthy();
    until_holders(&lab, &[&new]);
    assert_eq!(takings(), before);
}

#[test]
fn a_minority_holder_yields_when_a_partition_heals() {
    let lab = Lab::up("--workers 0");
    let leader = lab.leader(&[]);
    let others = lab.members(&[&leader]);
    lab.must(&format!("partition {} {},{leader}", others[0], others[1]));
    let both = lab.members(&[&others[1]]);
    until_holders(&lab, &[&both[0], &both[1]]);
    lab.must("heal");
    until_holders(&lab, &[&leader]);
}

#[test]
fn its_connections_are_spread_over_every_api_server() {
    let lab = Lab::up("--workers 0");
    let mut seen = BTreeSet::new();
    let ask = || {
        seen.insert(lab.status("")["seenBy"].as_str().unwrap().to_owned());
        seen.clone()
    };
    until("an answer from each member", ask, |seen| seen.len() == 3);
}
