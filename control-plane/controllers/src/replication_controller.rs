//! A ReplicationController is a ReplicaSet with a plainer selector, and is run by the same code.

use std::borrow::Cow;

use k8s_openapi::api::{
    apps::v1::{ReplicaSetSpec, ReplicaSetStatus},
    core::v1::ReplicationController,
};
use quorumpi_api::selector;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::replica_set::Replicated;

impl Replicated for ReplicationController {
    const CONTROLLER: &str = "replication-controller";

    fn view(&self) -> Option<(Cow<'_, ReplicaSetSpec>, ReplicaSetStatus)> {
        let spec = self.spec.clone()?;
        let spec = ReplicaSetSpec {
            min_ready_seconds: spec.min_ready_seconds,
            replicas: spec.replicas,
            selector: selector::from_labels(Some(&spec.selector?)),
            template: spec.template,
        };
        Some((Cow::Owned(spec), recast(&self.status).unwrap_or_default()))
    }

    fn with_status(self, status: ReplicaSetStatus) -> Self {
        Self {
            status: recast(&status),
            ..self
        }
    }
}

/// The two kinds' statuses have the same fields under different Rust names.
fn recast<T: DeserializeOwned>(status: &impl Serialize) -> Option<T> {
    serde_json::from_value(json!(status)).ok()
}
