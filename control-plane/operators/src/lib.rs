//! The operators: they look after the cluster itself, as controllers look after workloads.
//!
//! | module | its job |
//! |---|---|
//! | `health` | says in a ClusterOperator how each part is |
//! | [`preflight`] | says whether an upgrade may start |
//! | `rollout` | takes a release or a setting to one board at a time |
//! | `configuration` | says how far the settings have got, and has pods' tolerations follow them |
//! | `repair` | puts back the built-in objects |
//!
//! Each decides from what is `seen`, and keeps nothing in memory that matters. So when the board that
//! runs them loses its power, the next holder of their lease carries on from the same place.

mod configuration;
mod health;
pub mod preflight;
mod repair;
mod rollout;
mod runner;
mod seen;
#[cfg(test)]
mod tests;

use kube::Client;
use quorumpi_api::{cache::Caches, clock::Clock, events::Recorder, lease};
use serde_json::Value;

/// Runs the operators for ever. `built_in` are the objects that every cluster should have.
pub async fn run(client: Client, caches: Caches, clock: Clock, built_in: Vec<Value>) {
    let events = Recorder::new(client.clone(), lease::OPERATORS, "", clock.clone());
    tokio::join!(
        repair::run(&client, &events, &built_in),
        runner::run(&client, &caches, &clock, &events),
    );
}
