//! The kinds that this server serves.
//!
//! To add one, give it an entry here and a module that implements [`Kind`]: its defaults, its
//! validation and its table columns. Routing, storage, watching, patching, discovery and OpenAPI
//! then follow from the entry and the schema table.

mod absent;
mod autoscaler;
mod budget;
pub mod cell;
mod config;
mod cron_job;
mod daemon_set;
mod endpoints;
mod event;
mod ingress;
mod job;
pub mod lease;
pub mod namespace;
mod network_policy;
pub mod node;
mod platform;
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
    authentication::v1::{SelfSubjectReview, TokenReview},
    authorization::v1::{
        LocalSubjectAccessReview, SelfSubjectAccessReview, SelfSubjectRulesReview,
        SubjectAccessReview,
    },
    autoscaling,
    batch::v1::{CronJob, Job},
    coordination::v1::Lease,
    core::v1::{
        ConfigMap, Endpoints, Event, LimitRange, Namespace, Node, PersistentVolume,
        PersistentVolumeClaim, Pod, ReplicationController, ResourceQuota, Secret, Service,
        ServiceAccount,
    },
    discovery::v1::EndpointSlice,
    networking::v1::{Ingress, IngressClass, NetworkPolicy},
    policy::v1::PodDisruptionBudget,
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
    scheduling::v1::PriorityClass,
    storage::v1::StorageClass,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use quorumpi_api::{
    platform::{ClusterConfiguration, ClusterOperator, ClusterVersion},
    route::Route,
    usage,
};

pub use self::resource::{Admission, Column, Kind, Nature, Resource, Selectable};
use crate::{
    custom::definition,
    route::Verb,
    subresources::Subresource::{
        Attach, Binding, Claim, Eviction, Exec, Finalize, Log, Placement, PortForward, Scale,
        Status, Token,
    },
    validation::NameRule,
};

/// Every resource that is not custom, even those that are only there to be refused.
pub fn built_in() -> impl Iterator<Item = &'static Resource> {
    RESOURCES.iter().copied().chain(&absent::ALL)
}

/// Whether this server has resources of its own in `group`.
pub fn is_built_in(group: &str) -> bool {
    built_in().any(|resource| resource.group == group)
}

/// Every resource that is served, in the order in which kubectl tries a name against their groups.
pub static RESOURCES: &[&Resource] = &[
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
    &NEW_EVENTS,
    &IDENTITY_REVIEWS,
    &TOKEN_REVIEWS,
    &LOCAL_REVIEWS,
    &ACCESS_REVIEWS,
    &RULES_REVIEWS,
    &SUBJECT_REVIEWS,
    &AUTOSCALERS,
    &AUTOSCALERS_V1,
    &CRON_JOBS,
    &JOBS,
    &LEASES,
    &ENDPOINT_SLICES,
    &INGRESS_CLASSES,
    &INGRESSES,
    &NETWORK_POLICIES,
    &BUDGETS,
    &CLUSTER_ROLE_BINDINGS,
    &CLUSTER_ROLES,
    &ROLE_BINDINGS,
    &ROLES,
    &ROUTES,
    &PRIORITY_CLASSES,
    &STORAGE_CLASSES,
    &DEFINITIONS,
    &CLUSTER_OPERATORS,
    &CLUSTER_VERSIONS,
    &CONFIGURATIONS,
    &PROJECT_REQUESTS,
    &PROJECTS,
    &USERS,
    &NODE_METRICS,
    &POD_METRICS,
];

pub static CONFIG_MAPS: Resource = Resource {
    short_names: &["cm"],
    ..Resource::of::<ConfigMap>()
};
pub static EVENTS: Resource = Resource {
    put_creates: true,
    short_names: &["ev"],
    name_rule: NameRule::PathSegment,
    ..Resource::of::<Event>()
};
pub static NEW_EVENTS: Resource = Resource {
    api_version: "events.k8s.io/v1",
    group: "events.k8s.io",
    view: Some(event::VIEW),
    selectable: event::NEW_SELECTABLE,
    ..EVENTS
};
pub static LIMIT_RANGES: Resource = Resource {
    put_creates: true,
    short_names: &["limits"],
    ..Resource::of::<LimitRange>()
};
pub static NAMESPACES: Resource = Resource {
    filled_in: &["/spec/finalizers"],
    namespaced: false,
    short_names: &["ns"],
    name_rule: NameRule::Label,
    subresources: &[Finalize, Status],
    ..Resource::of::<Namespace>()
};
pub static NODES: Resource = Resource {
    filled_in: &["/spec/taints"],
    namespaced: false,
    short_names: &["no"],
    subresources: &[Status],
    ..Resource::of::<Node>()
};
pub static PODS: Resource = Resource {
    filled_in: &[
        "/spec/serviceAccount",
        "/spec/serviceAccountName",
        "/spec/tolerations",
    ],
    delete_shows_object: true,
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
    delete_shows_object: true,
    short_names: &["quota"],
    subresources: &[Status],
    ..Resource::of::<ResourceQuota>()
};
pub static SECRETS: Resource = Resource::of::<Secret>();
pub static SERVICE_ACCOUNTS: Resource = Resource {
    delete_shows_object: true,
    short_names: &["sa"],
    subresources: &[Token],
    ..Resource::of::<ServiceAccount>()
};

pub static SERVICES: Resource = Resource {
    filled_in: &["/spec/ipFamilies", "/spec/ipFamilyPolicy"],
    delete_shows_object: true,
    put_creates: true,
    short_names: &["svc"],
    name_rule: NameRule::Label,
    has_generation: false,
    ..Resource::workload::<Service>()
};
pub static ENDPOINTS: Resource = Resource {
    put_creates: true,
    short_names: &["ep"],
    ..Resource::of::<Endpoints>()
};
pub static ENDPOINT_SLICES: Resource = Resource {
    has_generation: true,
    ..Resource::of::<EndpointSlice>()
};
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
pub static NETWORK_POLICIES: Resource = Resource {
    short_names: &["netpol"],
    has_generation: true,
    ..Resource::of::<NetworkPolicy>()
};
pub static ROUTES: Resource = Resource::workload::<Route>();

pub static VOLUMES: Resource = Resource {
    filled_in: &["/metadata/finalizers"],
    delete_shows_object: true,
    namespaced: false,
    short_names: &["pv"],
    subresources: &[Status],
    ..Resource::of::<PersistentVolume>()
};
pub static VOLUME_CLAIMS: Resource = Resource {
    filled_in: &["/metadata/finalizers"],
    delete_shows_object: true,
    short_names: &["pvc"],
    subresources: &[Status],
    ..Resource::of::<PersistentVolumeClaim>()
};
pub static STORAGE_CLASSES: Resource = Resource {
    delete_shows_object: true,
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
    filled_in: &["/spec/serviceName"],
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
pub static TOKEN_REVIEWS: Resource = Resource::question::<TokenReview>();
pub static SUBJECT_REVIEWS: Resource = Resource::question::<SubjectAccessReview>();
pub static LOCAL_REVIEWS: Resource = Resource {
    namespaced: true,
    ..Resource::question::<LocalSubjectAccessReview>()
};

pub static DEFINITIONS: Resource = Resource {
    nature: Nature::Stored,
    short_names: &["crd", "crds"],
    categories: &["api-extensions"],
    has_generation: true,
    put_needs_version: true,
    subresources: &[Status],
    columns: definition::COLUMNS,
    admit: definition::admit,
    cells: definition::cells,
    ..Resource::question::<CustomResourceDefinition>()
};

pub static PROJECTS: Resource = Resource {
    nature: Nature::Derived(&[Verb::Delete, Verb::Get, Verb::List]),
    columns: namespace::PROJECT_COLUMNS,
    cells: namespace::project_cells,
    view: Some(namespace::AS_PROJECT),
    ..Resource::question::<Node>().named("project.openshift.io/v1", "Project", "projects")
};
pub static PROJECT_REQUESTS: Resource = Resource {
    nature: Nature::Derived(&[Verb::Create, Verb::List]),
    ..Resource::question::<Node>().named(
        "project.openshift.io/v1",
        "ProjectRequest",
        "projectrequests",
    )
};
pub static USERS: Resource = Resource {
    nature: Nature::Derived(&[Verb::Get]),
    ..Resource::question::<Node>().named("user.openshift.io/v1", "User", "users")
};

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
    filled_in: &[
        "/metadata/labels",
        "/spec/selector",
        "/spec/template/metadata",
    ],
    orphans_by_default: true,
    ..Resource::workload::<Job>()
};

pub static BUDGETS: Resource = Resource {
    put_needs_version: true,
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

pub static CLUSTER_OPERATORS: Resource = Resource {
    short_names: &["co"],
    ..Resource::of_the_platform::<ClusterOperator>()
};
pub static CLUSTER_VERSIONS: Resource = Resource::of_the_platform::<ClusterVersion>();
pub static CONFIGURATIONS: Resource = Resource {
    short_names: &["clusterconfig"],
    ..Resource::of_the_platform::<ClusterConfiguration>()
};

pub static NODE_METRICS: Resource = Resource {
    nature: Nature::Measured,
    ..Resource::question::<Node>().named(usage::API_VERSION, "NodeMetrics", "nodes")
};
pub static POD_METRICS: Resource = Resource {
    kind: "PodMetrics",
    plural: "pods",
    namespaced: true,
    ..NODE_METRICS
};

pub static LEASES: Resource = Resource {
    put_needs_version: true,
    put_creates: true,
    subresources: &[Claim],
    ..Resource::of::<Lease>()
};

pub static CLUSTER_ROLE_BINDINGS: Resource = Resource {
    put_creates: true,
    namespaced: false,
    name_rule: NameRule::PathSegment,
    ..Resource::of::<ClusterRoleBinding>()
};
pub static CLUSTER_ROLES: Resource = Resource {
    put_creates: true,
    namespaced: false,
    name_rule: NameRule::PathSegment,
    ..Resource::of::<ClusterRole>()
};
pub static ROLE_BINDINGS: Resource = Resource {
    put_creates: true,
    name_rule: NameRule::PathSegment,
    ..Resource::of::<RoleBinding>()
};
pub static ROLES: Resource = Resource {
    put_creates: true,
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
        for resource in RESOURCES.iter().filter(|r| r.nature != Nature::Measured) {
            assert_eq!(resource.message().kind(), resource.kind);
            let cells = (resource.cells)(&Object::default(), Timestamp::UNIX_EPOCH).unwrap();
            assert_eq!(cells.len(), resource.columns.len(), "{resource}");
        }
    }
}
