//! The kinds that this server serves.
//!
//! To add one, give it an entry here and a module that implements [`Kind`]: its defaults, its
//! validation and its table columns. Routing, storage, watching, patching, discovery and OpenAPI
//! then follow from the entry and the schema table.

mod autoscaler;
mod budget;
mod cell;
mod config;
mod cron_job;
mod daemon_set;
mod endpoints;
mod event;
mod ingress;
mod job;
pub mod lease;
pub mod namespace;
pub mod node;
pub mod pod;
pub mod priority;
mod rbac;
mod replication_controller;
mod resource;
mod route;
pub mod service;
mod sharing;
mod stateful_set;
mod storage;
mod template;
mod workload;

use k8s_openapi::api::{
    apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet},
    authentication::v1::SelfSubjectReview,
    authorization::v1::{SelfSubjectAccessReview, SelfSubjectRulesReview},
    autoscaling,
    batch::v1::{CronJob, Job},
    coordination::v1::Lease,
    core::v1::{
        ConfigMap, Endpoints, Event, LimitRange, Namespace, Node, PersistentVolume,
        PersistentVolumeClaim, Pod, ReplicationController, ResourceQuota, Secret, Service,
        ServiceAccount,
    },
    discovery::v1::EndpointSlice,
    networking::v1::{Ingress, IngressClass},
    policy::v1::PodDisruptionBudget,
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
    scheduling::v1::PriorityClass,
    storage::v1::StorageClass,
};
use quorumpi_api::{route::Route, usage};

pub use self::resource::{Admission, Column, Kind, Resource, Selectable};
use crate::{
    subresources::Subresource::{
        Attach, Binding, Claim, Eviction, Exec, Finalize, Log, Placement, PortForward, Scale,
        Status, Token,
    },
    validation::NameRule,
};

/// Every resource, with those of one group together, and its preferred version first.
pub static RESOURCES: [&Resource; 40] = [
    &CONFIG_MAPS,
    &ENDPOINTS,
    &EVENTS,
    &LIMIT_RANGES,
    &NAMESPACES,
    &NODES,
    &VOLUME_CLAIMS,
    &VOLUMES,
    &PODS,
    &REPLICATION_CONTROLLERS,
    &RESOURCE_QUOTAS,
    &SECRETS,
    &SERVICE_ACCOUNTS,
    &SERVICES,
    &CONTROLLER_REVISIONS,
    &DAEMON_SETS,
    &DEPLOYMENTS,
    &REPLICA_SETS,
    &STATEFUL_SETS,
    &IDENTITY_REVIEWS,
    &ACCESS_REVIEWS,
    &RULES_REVIEWS,
    &AUTOSCALERS,
    &AUTOSCALERS_V1,
    &CRON_JOBS,
    &JOBS,
    &LEASES,
    &ENDPOINT_SLICES,
    &INGRESS_CLASSES,
    &INGRESSES,
    &BUDGETS,
    &CLUSTER_ROLE_BINDINGS,
    &CLUSTER_ROLES,
    &ROLE_BINDINGS,
    &ROLES,
    &ROUTES,
    &PRIORITY_CLASSES,
    &STORAGE_CLASSES,
    &NODE_METRICS,
    &POD_METRICS,
];

pub static CONFIG_MAPS: Resource = Resource {
    short_names: &["cm"],
    ..Resource::of::<ConfigMap>()
};
pub static EVENTS: Resource = Resource {
    short_names: &["ev"],
    name_rule: NameRule::PathSegment,
    ..Resource::of::<Event>()
};
pub static LIMIT_RANGES: Resource = Resource {
    short_names: &["limits"],
    ..Resource::of::<LimitRange>()
};
pub static NAMESPACES: Resource = Resource {
    namespaced: false,
    short_names: &["ns"],
    name_rule: NameRule::Label,
    subresources: &[Finalize, Status],
    ..Resource::of::<Namespace>()
};
pub static NODES: Resource = Resource {
    namespaced: false,
    short_names: &["no"],
    subresources: &[Status],
    ..Resource::of::<Node>()
};
pub static PODS: Resource = Resource {
    short_names: &["po"],
    categories: &["all"],
    has_generation: true,
    subresources: &[
        Attach,
        Binding,
        Eviction,
        Exec,
        Log,
        Placement,
        PortForward,
        Status,
    ],
    ..Resource::of::<Pod>()
};
pub static REPLICATION_CONTROLLERS: Resource = Resource {
    short_names: &["rc"],
    orphans_by_default: true,
    subresources: &[Scale, Status],
    ..Resource::workload::<ReplicationController>()
};
pub static RESOURCE_QUOTAS: Resource = Resource {
    short_names: &["quota"],
    subresources: &[Status],
    ..Resource::of::<ResourceQuota>()
};
pub static SECRETS: Resource = Resource::of::<Secret>();
pub static SERVICE_ACCOUNTS: Resource = Resource {
    short_names: &["sa"],
    subresources: &[Token],
    ..Resource::of::<ServiceAccount>()
};

pub static SERVICES: Resource = Resource {
    short_names: &["svc"],
    name_rule: NameRule::Label,
    has_generation: false,
    ..Resource::workload::<Service>()
};
pub static ENDPOINTS: Resource = Resource {
    short_names: &["ep"],
    ..Resource::of::<Endpoints>()
};
pub static ENDPOINT_SLICES: Resource = Resource::of::<EndpointSlice>();
pub static INGRESSES: Resource = Resource {
    short_names: &["ing"],
    categories: &[],
    ..Resource::workload::<Ingress>()
};
pub static INGRESS_CLASSES: Resource = Resource {
    namespaced: false,
    has_generation: true,
    ..Resource::of::<IngressClass>()
};
pub static ROUTES: Resource = Resource::workload::<Route>();

pub static VOLUMES: Resource = Resource {
    namespaced: false,
    short_names: &["pv"],
    subresources: &[Status],
    ..Resource::of::<PersistentVolume>()
};
pub static VOLUME_CLAIMS: Resource = Resource {
    short_names: &["pvc"],
    subresources: &[Status],
    ..Resource::of::<PersistentVolumeClaim>()
};
pub static STORAGE_CLASSES: Resource = Resource {
    namespaced: false,
    short_names: &["sc"],
    ..Resource::of::<StorageClass>()
};

pub static CONTROLLER_REVISIONS: Resource = Resource::of::<ControllerRevision>();
pub static DAEMON_SETS: Resource = Resource {
    short_names: &["ds"],
    ..Resource::workload::<DaemonSet>()
};
pub static DEPLOYMENTS: Resource = Resource {
    short_names: &["deploy"],
    subresources: &[Scale, Status],
    ..Resource::workload::<Deployment>()
};
pub static REPLICA_SETS: Resource = Resource {
    short_names: &["rs"],
    subresources: &[Scale, Status],
    ..Resource::workload::<ReplicaSet>()
};
pub static STATEFUL_SETS: Resource = Resource {
    short_names: &["sts"],
    name_rule: NameRule::Label,
    subresources: &[Scale, Status],
    ..Resource::workload::<StatefulSet>()
};
/// What their `scale` subresource shows. It has no routes of its own.
pub static SCALES: Resource = Resource::of::<autoscaling::v1::Scale>();

pub static IDENTITY_REVIEWS: Resource = Resource::question::<SelfSubjectReview>();
pub static ACCESS_REVIEWS: Resource = Resource::question::<SelfSubjectAccessReview>();
pub static RULES_REVIEWS: Resource = Resource::question::<SelfSubjectRulesReview>();

pub static AUTOSCALERS: Resource = Resource {
    short_names: &["hpa"],
    has_generation: false,
    ..Resource::workload::<autoscaling::v2::HorizontalPodAutoscaler>()
};
pub static AUTOSCALERS_V1: Resource = Resource {
    api_version: "autoscaling/v1",
    version: "v1",
    view: Some(autoscaler::v1::VIEW),
    ..AUTOSCALERS
};

pub static CRON_JOBS: Resource = Resource {
    short_names: &["cj"],
    ..Resource::workload::<CronJob>()
};
pub static JOBS: Resource = Resource {
    orphans_by_default: true,
    ..Resource::workload::<Job>()
};

pub static BUDGETS: Resource = Resource {
    short_names: &["pdb"],
    has_generation: true,
    subresources: &[Status],
    ..Resource::of::<PodDisruptionBudget>()
};
pub static PRIORITY_CLASSES: Resource = Resource {
    namespaced: false,
    short_names: &["pc"],
    has_generation: true,
    ..Resource::of::<PriorityClass>()
};

pub static NODE_METRICS: Resource = Resource {
    api_version: usage::API_VERSION,
    group: usage::GROUP,
    version: "v1beta1",
    kind: "NodeMetrics",
    ..Resource::question::<Node>()
};
pub static POD_METRICS: Resource = Resource {
    kind: "PodMetrics",
    plural: "pods",
    namespaced: true,
    ..NODE_METRICS
};

pub static LEASES: Resource = Resource {
    subresources: &[Claim],
    ..Resource::of::<Lease>()
};

pub static CLUSTER_ROLE_BINDINGS: Resource = Resource {
    namespaced: false,
    name_rule: NameRule::PathSegment,
    ..Resource::of::<ClusterRoleBinding>()
};
pub static CLUSTER_ROLES: Resource = Resource {
    namespaced: false,
    name_rule: NameRule::PathSegment,
    ..Resource::of::<ClusterRole>()
};
pub static ROLE_BINDINGS: Resource = Resource {
    name_rule: NameRule::PathSegment,
    ..Resource::of::<RoleBinding>()
};
pub static ROLES: Resource = Resource {
    name_rule: NameRule::PathSegment,
    ..Resource::of::<Role>()
};

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::object::Object;

    #[test]
    fn every_kind_has_a_schema_and_a_cell_for_each_column() {
        for resource in RESOURCES.iter().filter(|r| !r.is_measured()) {
            assert_eq!(resource.message().kind(), resource.kind);
            let cells = (resource.cells)(&Object::default(), Timestamp::UNIX_EPOCH).unwrap();
            assert_eq!(cells.len(), resource.columns.len(), "{resource}");
        }
    }
}
