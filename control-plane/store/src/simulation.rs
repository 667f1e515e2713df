//! Whole clusters of real members on a model network, disk and clock, under random faults.
//!
//! All that is random follows from one seed, and all runs on one thread, so a failure replays
//! exactly. Time is skipped whenever everyone waits, so a run takes a fraction of a second.
//!
//! | module | its job |
//! |---|---|
//! | `host`, `network`, `card` | what the members run on |
//! | `board` | one member's process: starting, pausing and killing it |
//! | `clients` | reads, writes, leases and watches |
//! | `faults` | what goes wrong, and when |
//! | `ledger` | what happened, and whether the store's promises allow it |
//! | `world` | one run, from its seed to its verdict |
//!
//! `make simulate` runs it. `SEEDS=17..18` replays one seed, and `QUORUMPI_LOG=debug` adds the
//! members' logs.
//!
//! The network is our own because turmoil's neither resends what is lost nor pauses a host.
//!
//! Left out: sled, which `tests/cluster/power.rs` cuts the power to; clocks that run at different
//! speeds; restores and recoveries, which break the promises checked here on purpose.
#![allow(clippy::unwrap_used)]

mod board;
mod card;
mod clients;
mod faults;
pub(crate) mod host;
mod ledger;
mod network;
mod world;

use std::{
    cell::Cell,
    env,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use futures::FutureExt;
use parking_lot::Mutex;

use self::world::{Tally, World};
use crate::{flaw::Flaw, raft::Runtime};

thread_local! {
    pub(crate) static PLANTED: Cell<Option<Flaw>> = const { Cell::new(None) };
}

/// Runs one seed on a thread of its own. A broken promise, or a panic anywhere, is an error.
fn run(seed: u64, flaw: Option<Flaw>) -> Result<Tally, String> {
    let thread = thread::spawn(move || {
        fastrand::seed(seed);
        PLANTED.set(flaw);
        let _logging = host::log_if_asked();
        let run = Runtime::scope(seed, async { World::new().run() });
        run.now_or_never().unwrap()
    });
    thread.join().unwrap_or_else(|_| Err("a panic".into()))
}

fn seeds() -> Range<u64> {
    let text = env::var("SEEDS").unwrap_or("0..200".into());
    let (first, end) = text.split_once("..").expect("write SEEDS like 0..200");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
#[ignore = "needs a build of its own; `make simulate` runs it"]
fn every_promise_holds_whatever_goes_wrong() {
    let seeds = seeds();
    let next = AtomicU64::new(seeds.start);
    let (total, failures) = (Mutex::new(Tally::default()), Mutex::new(Vec::new()));
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seeds.contains(&seed)
        {
            match run(seed, None) {
                Ok(tally) => total.lock().add(&tally),
                Err(failure) => {
                    let end = seed + 1;
                    eprintln!("seed {seed} (`make simulate SEEDS={seed}..{end}`): {failure}");
                    failures.lock().push(seed);
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    println!("seeds {seeds:?}: {:#?}", total.lock().counts);
    assert_eq!(failures.into_inner(), [0; 0], "these seeds fail");
}

#[test]
#[ignore = "needs a build of its own; `make simulate` runs it"]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(run(seed, None), run(seed, None), "seed {seed}");
    }
}

#[test]
#[ignore = "needs a build of its own; `make simulate` runs it"]
fn each_planted_flaw_is_caught_by_the_check_that_is_there_for_it() {
    for (flaw, complaint) in [
        (Flaw::AcknowledgeBeforeSync, "an acknowledged write is lost"),
        (Flaw::ReadWithoutConfirming, "a read is stale"),
        (Flaw::SkipEpochCheck, "a write has passed a stale fence"),
        (Flaw::DropWatchEvent, "a watch is not the history"),
    ] {
        let catches = |seed: &u64| run(*seed, Some(flaw)).is_err_and(|f| f.contains(complaint));
        let seed = (0..200).find(catches);
        let seed = seed.unwrap_or_else(|| panic!("no seed catches {flaw:?}"));
        println!("{flaw:?}: seed {seed} says that {complaint}");
    }
}
