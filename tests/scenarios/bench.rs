//! The figures in `docs/measurements.md`, for `make bench-outages`. Only the network's are judged.

mod networking;

use std::time::Instant;

use crate::harness::Lab;

fn report(what: &str, unit: &str, mut samples: Vec<f64>) {
    samples.sort_by(f64::total_cmp);
    let (runs, median) = (samples.len(), samples[samples.len() / 2]);
    let (least, most) = (samples[0], samples[runs - 1]);
    println!("| {what} | {median:.2} {unit} | {least:.2} to {most:.2} | {runs} |");
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

#[test]
#[ignore = "a measurement; run it with `make bench-outages`"]
fn figures() {
    println!("\n| what | median | range | samples |\n|---|---|---|---|");
    for (profile, pulls) in [("fast", 20), ("upstream", 5), ("slow", 3)] {
        let lab = Lab::up(&format!("--timing {profile}"));
        let what = format!("leader's cable pulled, to an acknowledged write (`{profile}`)");
        report(
            &what,
            "s",
            (0..pulls).map(|pull| failover(&lab, pull)).collect(),
        );
    }

    let lab = Lab::up("");
    lab.hello();
    let what = "second board's power pulled, to kubectl's \"no quorum\"";
    report(what, "s", (0..5).map(|_| no_quorum(&lab)).collect());
}

/// From before the pull until kubectl exits, so the starts of both programs are counted.
fn failover(lab: &Lab, pull: u32) -> f64 {
    lab.healthy();
    let leader = lab.leader(&[]);
    let time = seconds(|| {
        lab.must(&format!("unplug {leader} cable"));
        lab.kubectl(&format!("create configmap pull-{pull}"));
    });
    lab.until_leds(&leader, &[("fault", "on")]);
    lab.must(&format!("plug {leader} cable"));
    time
}

fn no_quorum(lab: &Lab) -> f64 {
    lab.healthy();
    let first = lab.leader(&[]);
    lab.must(&format!("unplug {first} cable"));
    let second = lab.leader(&[&first]);
    lab.until_leds(&first, &[("fault", "on")]);
    let time = seconds(|| {
        lab.must(&format!("unplug {second} power"));
        assert!(
            lab.try_kubectl("get pods")
                .unwrap_err()
                .contains("no quorum")
        );
    });
    lab.must(&format!("plug {first} cable"));
    lab.must(&format!("plug {second} power"));
    time
}
