//! How fast a command starts, and how fast its streams flow. Printed, not judged.

use std::{process::Stdio, time::Instant};

use serde_json::json;

use super::idle;
use crate::harness::Lab;

const MEBIBYTES: u32 = 256;

#[test]
#[ignore = "a measurement; run it with `make bench-outages`"]
fn exec() {
    let lab = Lab::up("");
    lab.start_pods(&[idle("shell", json!({}))]);
    let median_seconds = |script: &str, runs: usize| {
        let time = |_| {
            let (mut kubectl, began) = (lab.in_pod("shell", script), Instant::now());
            assert!(kubectl.stdout(Stdio::null()).status().unwrap().success());
            began.elapsed()
        };
        let mut times = Vec::from_iter((0..runs).map(time));
        times.sort();
        times[runs / 2].as_secs_f64()
    };
    let start = median_seconds("true", 21);
    println!("\n`kubectl exec` of `true`: {start:.2} s at the median of 21");
    let flood = median_seconds(&format!("head -c {MEBIBYTES}m /dev/zero"), 5);
    let rate = f64::from(MEBIBYTES) / flood;
    println!("its output: {rate:.0} MiB/s at the median of 5");
}
