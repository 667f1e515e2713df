//! The controllers, which move the cluster towards what was asked for.
//!
//! A controller looks at one object, compares what is with what should be, and answers with a
//! [`Plan`](plan::Plan) of the writes that would narrow the gap. It does no I/O and looks at no
//! clock; it is never told *what* changed, only that the object deserves another look. So a
//! controller that takes over on another board needs no handover: it looks, and carries on.
//!
//! | module | keeps this true |
//! |---|---|
//! | `deployment` | A Deployment's pods move to its newest template, a few at a time |
//! | `replica_set`, `replication_controller` | Each has as many pods as it asks for |
//! | `daemon_set` | Each node that suits a DaemonSet has one of its pods |
//! | `stateful_set` | Each of a StatefulSet's names has one pod, and never two |
//! | `job` | A Job's pods run until enough have succeeded |
//! | `cron_job` | There is a Job for each time in a schedule |
//! | `autoscaler` | A workload has as many pods as its load needs |
//! | `disruption` | A PodDisruptionBudget says how many pods it can spare |
//! | `resource_quota` | A ResourceQuota says how much of it is used |
//! | `endpoints` | Each Service has a list of its pods, and of which are ready |
//! | `system_services` | The API and the DNS have their Services |
//! | `load_balancer`, `ingress`, `route` | What is reached from outside says where, or why not |
//! | `storage` | Each claim has a volume, and neither goes while it is in use |
//! | `node_lifecycle` | A silent node is marked and tainted |
//! | `taint_eviction` | No pod stays on a tainted node for longer than it tolerates |
//! | `pod_range` | Each node has pod addresses of its own |
//! | `garbage_collector` | Nothing outlives its owners |
//! | `stranded_pods` | No pod waits for a node that is gone for good |
//! | `namespace` | A deleted namespace is emptied before it goes |
//! | `definition` | A deleted CustomResourceDefinition's objects go before it does |
//! | `aggregation` | A ClusterRole has the rules of the roles that it selects |
//! | `service_account` | Each namespace has a `default` service account |
//! | `root_ca` | Each namespace has the CA's certificate |
//! | `event_expiry` | Events go after an hour |
//!
//! One `runner` serves them all, and owns the caches, the queues, the retries and the client.

mod aggregation;
mod autoscaler;
mod cluster;
mod controller;
mod cron_job;
mod daemon_set;
mod definition;
mod deployment;
mod disruption;
mod endpoints;
mod event_expiry;
mod garbage_collector;
mod history;
mod ingress;
mod job;
mod kind;
mod load_balancer;
mod namespace;
mod node_lifecycle;
mod ownership;
mod plan;
mod pod_range;
mod pods;
mod replica_set;
mod replication_controller;
mod resource_quota;
mod root_ca;
mod route;
mod runner;
mod scale;
mod service_account;
mod stateful_set;
mod storage;
mod stranded_pods;
mod system_services;
mod taint_eviction;
mod template;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::ReplicationController};
use kube::Client;
use quorumpi_api::{
    cache::Caches,
    clock::Clock,
    timing::{Autoscaling, Profile},
};

use crate::controller::Controller;

/// What the controllers need to know of the cluster's configuration.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The addresses from which each node is given its pods' range.
    pub pod_range: Ipv4Net,
}

/// How clients reach the cluster.
#[derive(Clone, Debug)]
pub struct Entrance {
    /// The floating address, at which the API and the Ingresses are served.
    pub address: Ipv4Addr,
    /// The cluster CA's certificate, as PEM.
    pub ca: String,
}

/// Runs every controller that needs no [`Entrance`], until the future is dropped. `client`
/// carries the fence of the controller manager's lease.
pub async fn run(client: Client, caches: Caches, clock: Clock, settings: Settings) {
    let timers = Profile::default().autoscaling();
    run_with_timers(client, caches, clock, settings, timers).await;
}

/// The same, with the autoscaler's timers of any profile.
pub async fn run_with_timers(
    client: Client,
    caches: Caches,
    clock: Clock,
    settings: Settings,
    timers: Autoscaling,
) {
    runner::run(client, caches, clock, controllers(settings, timers)).await;
}

/// The same, with the controllers that publish the entrance too.
pub async fn run_all(
    client: Client,
    caches: Caches,
    clock: Clock,
    settings: Settings,
    timers: Autoscaling,
    entrance: Entrance,
) {
    let mut all = controllers(settings, timers);
    all.extend(publishers(entrance));
    runner::run(client, caches, clock, all).await;
}

fn publishers(Entrance { address, ca }: Entrance) -> Vec<Box<dyn Controller>> {
    vec![
        Box::new(root_ca::RootCa(ca)),
        Box::new(system_services::SystemServices(address)),
        Box::new(ingress::Ingresses(address)),
        Box::new(route::Routes(address)),
    ]
}

fn controllers(settings: Settings, timers: Autoscaling) -> Vec<Box<dyn Controller>> {
    vec![
        Box::new(deployment::Deployments),
        Box::new(replica_set::Replicas::<ReplicaSet>::default()),
        Box::new(replica_set::Replicas::<ReplicationController>::default()),
        Box::new(daemon_set::DaemonSets),
        Box::new(stateful_set::StatefulSets),
        Box::new(job::Jobs::default()),
        Box::new(job::cleanup::Uncounted),
        Box::new(job::cleanup::Expiry),
        Box::new(cron_job::CronJobs),
        Box::new(autoscaler::Autoscalers::new(timers)),
        Box::new(disruption::Budgets),
        Box::new(resource_quota::Quotas),
        Box::new(endpoints::slices::Slices),
        Box::new(endpoints::classic::Classic),
        Box::new(endpoints::mirror::Mirror),
        Box::new(load_balancer::LoadBalancers),
        Box::new(storage::Volumes),
        Box::new(storage::protection::Protection),
        Box::new(node_lifecycle::NodeLifecycle::default()),
        Box::new(taint_eviction::TaintEviction::default()),
        Box::new(pod_range::PodRanges(settings.pod_range)),
        Box::new(garbage_collector::GarbageCollector),
        Box::new(stranded_pods::StrandedPods::default()),
        Box::new(namespace::Namespaces),
        Box::new(service_account::DefaultServiceAccounts),
        Box::new(definition::DefinitionCleanup),
        Box::new(aggregation::Aggregation),
        Box::new(event_expiry::EventExpiry),
    ]
}
