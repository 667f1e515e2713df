//! Deletes an Event an hour after it last happened.
//!
//! Upstream leaves this to a time-to-live in etcd. Here it is an ordinary controller, which keeps
//! the store simple.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::Event,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::api::DeleteParams;
use serde::Deserialize;

use crate::{
    controller::{Controller, Observed, Trigger},
    kind::{Id, partial_view},
    plan::{Plan, Write},
};

/// How long an Event is kept.
const LIFETIME: Duration = Duration::from_secs(3600);

pub struct EventExpiry;

impl Controller for EventExpiry {
    fn name(&self) -> &'static str {
        "event-expiry-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| Vec::from_iter(change.is::<Event>().then(|| change.itself()))
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let event = seen.cluster.get::<DatedEvent>(&id.key);
        let item = seen
            .cluster
            .item(id)
            .filter(|item| !item.is_being_deleted());
        let (Some(event), Some(item)) = (event, item) else {
            return Plan::default();
        };
        // The writer sets `lastTimestamp`, and a date far ahead must not keep an Event for ever.
        let last = event.last_timestamp.as_ref();
        let last = last.filter(|last| last.0.duration_since(seen.now).as_hours() < 1);
        let newest = last.max(event.metadata.creation_timestamp.as_ref());
        match newest.and_then(|newest| seen.remaining(newest.0, LIFETIME)) {
            Some(left) => Plan::wait(left),
            None => Plan::of([Write::delete_unchanged(item, DeleteParams::default())]),
        }
    }
}

/// As much of an Event as is cached. Events are the most numerous kind by far.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DatedEvent {
    metadata: ObjectMeta,
    last_timestamp: Option<Time>,
}

partial_view!(DatedEvent of Event);
