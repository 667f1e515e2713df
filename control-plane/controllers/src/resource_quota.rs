//! Shows in a ResourceQuota's status how much of it is used. The API server enforces the quota, and
//! does its own sums.

use std::time::Duration;

use k8s_openapi::api::core::v1::{
    Event, PersistentVolumeClaim, Pod, ResourceQuota, ResourceQuotaStatus, Service,
};
use quorumpi_api::{
    pod, quota,
    resources::{self, Amounts},
};

use crate::{
    cluster::Scope,
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Kind},
    plan::{Plan, Write},
};

/// The kinds that are not simply counted.
const UNCOUNTED: [Kind; 2] = [Kind::of::<Event>(), Kind::of::<Pod>()];

pub struct Quotas;

impl Controller for Quotas {
    fn name(&self) -> &'static str {
        "resourcequota-controller"
    }

    fn follows_custom_kinds(&self) -> bool {
        true
    }

    fn trigger(&self) -> Trigger {
        |change| {
            let namespace = change.key().namespace;
            let matters = change.is::<ResourceQuota>()
                || change.is::<Service>()
                || change.is::<PersistentVolumeClaim>()
                || change.alters(pod::has_finished)
                || (change.alters_lifetime() && !change.is::<Event>() && !namespace.is_empty());
            Vec::from_iter(matters.then(|| Wake::Every(Kind::of::<ResourceQuota>(), namespace)))
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let Some(quota) = seen.cluster.get::<ResourceQuota>(&id.key) else {
            return Plan::default();
        };
        let (namespace, mut sums, mut waits) = (&id.key.namespace, Amounts::new(), Vec::new());
        for pod in seen.cluster.all::<Pod>().in_namespace(namespace) {
            resources::add(&mut sums, &quota::of_pod(quota, pod, seen.now));
            let deadline = pod.metadata.deletion_timestamp.as_ref();
            waits.extend(deadline.and_then(|end| seen.remaining(end.0, Duration::ZERO)));
        }
        for service in seen.cluster.all::<Service>().in_namespace(namespace) {
            resources::add(&mut sums, &quota::of_service(quota, service));
        }
        let claims = seen.cluster.all::<PersistentVolumeClaim>();
        for claim in claims.in_namespace(namespace) {
            resources::add(&mut sums, &quota::of_claim(quota, claim));
        }
        let kinds = seen.cluster.kinds();
        for kind in
            kinds.filter(|kind| kind.scope() == Scope::Namespace && !UNCOUNTED.contains(kind))
        {
            let count = seen.cluster.items_of(kind, namespace).count();
            sums.extend(quota::of_objects(quota, kind.group, kind.plural, count));
        }
        let hard = quota.spec.as_ref().and_then(|spec| spec.hard.clone());
        let used = |name: &String| {
            (
                name.clone(),
                sums.get(name).copied().unwrap_or_default().into(),
            )
        };
        let used = hard.as_ref().map(|hard| hard.keys().map(used).collect());
        let status = Some(ResourceQuotaStatus { hard, used });
        let report = (status != quota.status).then(|| {
            Write::UpdateStatus(
                ResourceQuota {
                    status,
                    ..quota.clone()
                }
                .into(),
            )
        });
        Plan::of(report).waking_after(waits.into_iter().min())
    }
}
