//! Long runs, for `make soak`.

use std::{
    hint::black_box,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use crate::{
    black_box,
    harness::{Lab, run, throughout},
};

#[test]
#[ignore = "takes thirty minutes; run it with `make soak`"]
fn half_an_hour_of_pulled_plugs_leaves_a_linearizable_history() {
    black_box::run(Duration::from_secs(30 * 60));
}

#[test]
#[ignore = "takes five minutes; run it with `make soak`"]
fn busy_cores_cause_no_election_and_no_lease_change() {
    const SOAK: Duration = Duration::from_secs(300);
    let lab = Lab::up("--timing fast");
    let pods = lab.hello();
    let before = lab.healthy();
    let epochs = || lab.kubectl(r"get leases -A -o jsonpath={..annotations.quorumpi\.io/epoch}");
    let epochs_before = epochs();
    assert_eq!(
        epochs_before.split(' ').count(),
        8,
        "five nodes and three components"
    );

    let end = Instant::now() + SOAK;
    let spinners = 2 * thread::available_parallelism().unwrap().get();
    let mut writes = 0;
    thread::scope(|scope| {
        for _ in 0..spinners {
            scope.spawn(|| while black_box(Instant::now()) < end {});
        }
        throughout(SOAK, || {
            writes += 1;
            lab.kubectl(&format!(
                "annotate --overwrite namespace default soak={writes}"
            ));
        });
    });

    let after = lab.healthy();
    for field in ["leader", "term", "leases"] {
        assert_eq!(after[field], before[field], "{field}");
    }
    assert_eq!(epochs(), epochs_before);
    assert_eq!(lab.pods(), pods);
    println!(
        "{spinners} spinning threads and {writes} writes in {SOAK:?}: no election, no lease change"
    );
}

#[test]
#[ignore = "builds everything again; run it with `make soak`"]
fn cargo_install_from_a_clone_gives_a_lab_that_runs_hello() {
    let place = tempfile::tempdir().unwrap();
    let clone = place.path().join("clone");
    let checkout = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    run(Command::new("git").args(["clone", checkout]).arg(&clone)).unwrap();
    let mut install = Command::new("cargo");
    install.args([
        "install",
        "quorumpi",
        "--root",
        ".",
        "--git",
        &format!("file://{}", clone.display()),
    ]);
    install
        .current_dir(&place)
        .env("CARGO_TARGET_DIR", clone.join("target"));
    run(&mut install).unwrap_or_else(|error| panic!("{error}"));
    std::fs::remove_dir_all(clone).unwrap();

    let lab = Lab::with_programs(place.path().join("bin"));
    lab.must("up");
    lab.hello().iter().for_each(|pod| lab.assert_answers(pod));
}
