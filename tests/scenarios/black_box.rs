//! Clients of the Kubernetes API, while plugs are pulled at random.
//!
//! They read and compare-and-swap ConfigMaps through every member, and note when each call began
//! and ended. A linearizability checker then looks for one order of the calls that explains every
//! answer. Watchers move from member to member, and must each see every change once, in order.

mod clients;
mod history;

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use self::{clients::Clients, history::History};
use crate::harness::{Lab, until_ok};

const MEMBERS: [&str; 3] = ["cp1", "cp2", "cp3"];

#[test]
fn a_minute_of_pulled_plugs_leaves_a_linearizable_history() {
    run(Duration::from_secs(60));
}

pub fn run(time: Duration) {
    let lab = Lab::up("--workers 0");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let clients = runtime.block_on(Clients::new(&lab));
    let (history, is_over) = (History::default(), AtomicBool::new(false));
    let pulls = thread::scope(|scope| {
        let working = scope.spawn(|| runtime.block_on(clients.run(&history, &is_over)));
        let pulling = scope.spawn(|| {
            let pulls = pull_plugs(&lab, time);
            lab.healthy();
            until_ok("a last write", || {
                lab.try_kubectl("annotate --overwrite namespace default a=b")
            });
            pulls
        });
        let pulls = pulling.join();
        is_over.store(true, Relaxed);
        working.join().unwrap();
        pulls.unwrap()
    });
    let verdict = history.judge();
    let handovers = lab.leader_handovers();
    println!("{time:?}, {pulls} plugs pulled, {handovers} changes of leader: {verdict}");
}

/// Pulls one plug or several, the leader's as often as not, and puts them back after a while.
fn pull_plugs(lab: &Lab, time: Duration) -> usize {
    let (end, mut pulls) = (Instant::now() + time, 0);
    let pause = |most| thread::sleep(Duration::from_millis(fastrand::u64(..most)));
    while Instant::now() < end {
        let mut boards = MEMBERS;
        fastrand::shuffle(&mut boards);
        if let Some(leader) = lab
            .boards()
            .iter()
            .find(|b| b.led("leader") == "on" && fastrand::bool())
        {
            boards.sort_by_key(|board| *board != leader.name);
        }
        let count = fastrand::choice([1, 1, 1, 1, 2, 3]).unwrap();
        let cord = |board| format!("{board} {}", fastrand::choice(["cable", "power"]).unwrap());
        let mut cords = Vec::from_iter(boards[..count].iter().map(cord));
        for cord in &cords {
            lab.must(&format!("unplug {cord}"));
            pause(200);
        }
        pause(3000);
        fastrand::shuffle(&mut cords);
        for cord in &cords {
            lab.must(&format!("plug {cord}"));
            pause(500);
        }
        pause(3000);
        pulls += count;
    }
    pulls
}
