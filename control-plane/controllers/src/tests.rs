//! Scenarios that need no cluster.
//!
//! A [`World`] holds objects, shows each change to the controllers' real triggers, and applies the
//! plans that they make, until all is quiet. Time passes only when a test says so.

mod autoscalers;
mod budgets;
mod cleanup;
mod deployments;
mod jobs;
mod nodes;
mod replica_sets;
mod runner;
mod services;
mod sets;
mod storage;
mod world;

pub use world::Codec;

use serde_json::{Value, json};

/// The spec of a Deployment or ReplicaSet whose pods are labelled `app=web`.
fn web(replicas: u32, image: &str) -> Value {
    json!({
        "replicas": replicas,
        "selector": {"matchLabels": {"app": "web"}},
        "template": {
            "metadata": {"labels": {"app": "web"}},
            "spec": {"containers": [{"name": "web", "image": image}]},
        },
    })
}

/// The condition of one type in an object's status, or null.
fn condition(object: &Value, type_: &str) -> Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    let found = conditions.find(|condition| condition["type"] == type_);
    found.cloned().unwrap_or_default()
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
