//! The objects on the dashboard, as this member last knew them.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodSpec},
};
use kube::ResourceExt;
use quorumpi_api::{
    alert::tame,
    platform::{AVAILABLE, ClusterOperator, DEGRADED, PROGRESSING},
    pod::is_ready,
    sight::*,
};
use serde::de::DeserializeOwned;

use crate::{
    Server, cluster_view,
    error::Result,
    kinds::{CLUSTER_OPERATORS, DEPLOYMENTS, PODS, Resource, pod::row},
    object::typed,
};

/// More ClusterOperators than these are not ours.
const MAX_OPERATORS: usize = 20;

pub fn build(server: &Server) -> Result<Objects> {
    let (pods, more_pods) = first(server, &PODS, MAX_PODS, pod)?;
    Ok(Objects {
        pods,
        more_pods,
        deployments: first(server, &DEPLOYMENTS, MAX_DEPLOYMENTS, deployment)?.0,
        operators: first(server, &CLUSTER_OPERATORS, MAX_OPERATORS, operator)?.0,
        alerts: cluster_view::build(server, false)?.firing,
    })
}

/// The first objects of a kind, and how many are left.
fn first<K: DeserializeOwned, T>(
    server: &Server,
    resource: &Resource,
    limit: usize,
    show: fn(&K) -> T,
) -> Result<(Vec<T>, usize)> {
    let entries = server.store.local().list(&resource.prefix("")).entries;
    let shown = entries.iter().take(limit).map(|it| Ok(show(&typed(it)?)));
    Ok((
        shown.collect::<Result<_>>()?,
        entries.len().saturating_sub(limit),
    ))
}

fn pod(pod: &Pod) -> PodSight {
    let spec = pod.spec.as_ref();
    PodSight {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        node: spec.and_then(|it| it.node_name.clone()).unwrap_or_default(),
        version: version(spec),
        ready: is_ready(pod) && pod.metadata.deletion_timestamp.is_none(),
        status: tame(&row::status(pod)),
    }
}

fn deployment(deployment: &Deployment) -> DeploymentSight {
    let (spec, status) = (deployment.spec.as_ref(), deployment.status.as_ref());
    DeploymentSight {
        namespace: deployment.namespace().unwrap_or_default(),
        name: deployment.name_any(),
        version: version(spec.and_then(|it| it.template.spec.as_ref())),
        wanted: spec.and_then(|it| it.replicas).unwrap_or_default(),
        ready: status.and_then(|it| it.ready_replicas).unwrap_or_default(),
    }
}

fn operator(operator: &ClusterOperator) -> OperatorSight {
    let is = |condition| operator.status.conditions.when(condition, true).is_some();
    OperatorSight {
        name: operator.name_any(),
        available: is(AVAILABLE),
        progressing: is(PROGRESSING),
        degraded: is(DEGRADED),
    }
}

/// The tag of the first container's image.
fn version(spec: Option<&PodSpec>) -> String {
    let image = spec.and_then(|it| it.containers.first()?.image.as_deref());
    let name = image.and_then(|it| it.split('@').next()?.rsplit('/').next());
    let tag = name.and_then(|it| it.split_once(':'));
    tame(tag.map_or("latest", |(_, tag)| tag))
}
