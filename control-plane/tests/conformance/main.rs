//! Scenarios that must end here as they do on Kubernetes 1.34.
//!
//! Each file in `scenarios/` is a [script] of kubectl commands. It runs against a control plane of
//! its own, whose [nodes] the test plays. At each `check` the test takes a [picture] of the objects,
//! their conditions and the reasons of their Events.
//!
//! `make record-upstream` runs the scripts against upstream's programs, and writes what it sees to
//! `upstream/`. `make test` runs them against ours, and waits for the same pictures. `SCENARIO=job`
//! limits either to the files whose names begin so.
//!
//! The [differential] suite does the same for single requests to the API server.
#![cfg(test)]

mod differential;
mod nodes;
mod picture;
mod planes;
mod script;
mod usage;

use std::{env, fs, path::PathBuf};

use futures::{StreamExt, TryFutureExt, stream};

use crate::{planes::Plane, script::Run};

/// Runs the scenarios, so many at a time, and fails with the names of those that failed.
async fn run_all<F>(at_once: usize, run: impl Fn(String) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let wanted = env::var("SCENARIO").unwrap_or_default();
    let files = fs::read_dir(file("scenarios", "").parent().unwrap()).unwrap();
    let names = files.map(|file| file.unwrap().path().with_extension(""));
    let names = names.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned());
    let mut names: Vec<String> = names.collect();
    names.retain(|name| wanted.split(',').any(|start| name.starts_with(start)));
    assert!(!names.is_empty(), "no scenario is named {wanted}…");
    names.sort();
    let attempt = |name: String| tokio::spawn(run(name.clone())).map_err(|_| name);
    let outcomes = stream::iter(names).map(attempt).buffer_unordered(at_once);
    let outcomes: Vec<_> = outcomes.collect().await;
    let failed: Vec<_> = outcomes.iter().filter_map(|o| o.as_ref().err()).collect();
    assert!(failed.is_empty(), "these scenarios failed: {failed:?}");
    println!("{} scenarios passed", outcomes.len());
}

fn file(folder: &str, name: &str) -> PathBuf {
    let root = env!("CARGO_MANIFEST_DIR");
    format!("{root}/tests/conformance/{folder}/{name}.txt").into()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_scenario_ends_as_it_does_upstream() {
    run_all(6, |name| async move {
        let recorded = fs::read_to_string(file("upstream", &name));
        let recorded = recorded.unwrap_or_else(|_| panic!("{name}: run `make record-upstream`"));
        Run::play(&name, Plane::ours().await, Some(&recorded)).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs upstream's programs; run `make record-upstream`"]
async fn record_upstream() {
    run_all(3, |name| async move {
        let transcript = Run::play(&name, Plane::upstream().await, None).await;
        fs::write(file("upstream", &name), transcript).unwrap();
    })
    .await;
}
