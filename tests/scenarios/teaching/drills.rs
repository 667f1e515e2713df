//! Every drill passes on a sound cluster, and fails on one that cannot take its failure.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::Value;

use crate::harness::{Lab, assert_mentions, until};

#[test]
fn every_drill_passes_and_puts_things_back() {
    let lab = Lab::up("");
    let report: Value = serde_json::from_str(&lab.must_run("drill run all --json")).unwrap();
    let drills = report["drills"].as_array().unwrap();
    assert_eq!(drills.len(), lab.must_run("drill list").lines().count());
    assert_eq!((drills.len(), &report["passed"]), (8, &true.into()));
    for drill in drills {
        assert!(drill["steps"][0]["seconds"].is_f64(), "{drill}");
    }
    assert!(lab.boards().iter().all(|board| board.power));
    until(
        "the namespace to go",
        || lab.kubectl("get namespaces"),
        |it| !it.contains("drill"),
    );

    for name in ["leader-cable", "worker"] {
        by_hand(&lab, name);
    }
}

/// Plays the person at the table, who does what the drill asks.
fn by_hand(lab: &Lab, name: &str) {
    let mut command = lab.quorumpi(&format!("drill run {name} --by-hand"));
    let mut drill = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut asked = Vec::new();
    for line in BufReader::new(drill.stderr.take().unwrap()).lines() {
        match line.unwrap().split(' ').collect::<Vec<_>>()[..] {
            [">>>", "Pull", "the", cord, "of", board, "now."] => {
                asked.push(lab.must(&format!("unplug {board} {cord}")))
            }
            [">>>", "Plug", "in", "the", cord, "of", board, "now."] => {
                asked.push(lab.must(&format!("plug {board} {cord}")))
            }
            ref other => eprintln!("{}", other.join(" ")),
        }
    }
    let output = drill.wait_with_output().unwrap();
    assert!(
        output.status.success() && asked.len() == 2,
        "{asked:?} {output:?}"
    );
}

#[track_caller]
fn fails(lab: &Lab, name: &str, at: &str) {
    let report = lab
        .run(&format!("drill run {name} --patience 4s"))
        .unwrap_err();
    assert_mentions(&report, &[at, &format!("FAIL {name}"), "exit status: 1"]);
    assert!(lab.boards().iter().all(|board| board.power));
}

#[test]
fn two_members_fail_every_drill_that_takes_one_away() {
    let lab = Lab::up("--control-planes 2 --workers 1");
    for (name, at) in [
        ("leader-cable", "a write is acknowledged"),
        ("follower-power", "a write is acknowledged"),
        ("active-controller", "another board holds the lease"),
        ("partition", "a write is acknowledged"),
    ] {
        fails(&lab, name, &format!("not so after 4s: {at}"));
    }
}

#[test]
fn the_other_drills_fail_on_a_cluster_with_no_spare_and_spoilt_cards() {
    let lab = Lab::up("--control-planes 1 --workers 1");
    fails(&lab, "worker", "✗ not so after 4s");
    fails(
        &lab,
        "two-members",
        "not so after 4s: a write is refused for want of a quorum",
    );
    let key = lab.path("lab/boards/cp1/etc/pki/ca.key");
    std::fs::rename(&key, lab.path("ca.key")).unwrap();
    fails(&lab, "backup-restore", "no backup was saved");
    std::fs::rename(lab.path("ca.key"), key).unwrap();
    // A daemon reads its certificate when it starts, so only a blackout brings this out.
    std::fs::write(lab.path("lab/boards/worker1/etc/pki/node.key"), "spoilt").unwrap();
    fails(&lab, "blackout", "✗ not so after 4s");
}
