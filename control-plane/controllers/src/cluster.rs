//! The kinds that the controllers follow, and the picture of the cluster that they decide from.
//!
//! A kind that a controller reads is cached whole. Of the rest, which only the garbage collector
//! and the namespace controller care about, only metadata is kept: no Secret's data is held here.

use std::{any::Any, collections::BTreeMap, sync::Arc};

use futures::future::BoxFuture;
use k8s_openapi::{
    api::{
        apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet},
        autoscaling::v2::HorizontalPodAutoscaler,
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
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::core::PartialObjectMeta;
use quorumpi_api::{
    cache::{Cache, Cacheable, Caches, Key, Observer, Snapshot},
    platform::{ClusterConfiguration, ClusterOperator, ClusterVersion},
    route::Route,
};

use crate::{
    definition::Definition,
    event_expiry::DatedEvent,
    kind::{Id, Item, Kind},
    root_ca::TrimmedMap,
};

/// Every built-in kind that the API stores.
pub const KINDS: [Followed; 39] = [
    Followed::new::<CustomResourceDefinition, Definition>(Scope::Cluster),
    Followed::whole::<Namespace>(Scope::Cluster),
    Followed::whole::<Node>(Scope::Cluster),
    Followed::whole::<IngressClass>(Scope::Cluster),
    Followed::whole::<PersistentVolume>(Scope::Cluster),
    Followed::whole::<StorageClass>(Scope::Cluster),
    Followed::whole::<ClusterRole>(Scope::Cluster),
    Followed::metadata::<ClusterRoleBinding>(Scope::Cluster),
    Followed::metadata::<PriorityClass>(Scope::Cluster),
    Followed::whole::<ClusterConfiguration>(Scope::Cluster),
    Followed::whole::<ClusterOperator>(Scope::Cluster),
    Followed::whole::<ClusterVersion>(Scope::Cluster),
    Followed::whole::<ControllerRevision>(Scope::Namespace),
    Followed::whole::<CronJob>(Scope::Namespace),
    Followed::whole::<DaemonSet>(Scope::Namespace),
    Followed::whole::<HorizontalPodAutoscaler>(Scope::Namespace),
    Followed::whole::<Job>(Scope::Namespace),
    Followed::whole::<PodDisruptionBudget>(Scope::Namespace),
    Followed::whole::<ReplicationController>(Scope::Namespace),
    Followed::whole::<ResourceQuota>(Scope::Namespace),
    Followed::whole::<StatefulSet>(Scope::Namespace),
    Followed::whole::<Deployment>(Scope::Namespace),
    Followed::whole::<ReplicaSet>(Scope::Namespace),
    Followed::whole::<Pod>(Scope::Namespace),
    Followed::whole::<Lease>(Scope::Namespace),
    Followed::whole::<Service>(Scope::Namespace),
    Followed::whole::<Endpoints>(Scope::Namespace),
    Followed::whole::<EndpointSlice>(Scope::Namespace),
    Followed::whole::<Ingress>(Scope::Namespace),
    Followed::whole::<Route>(Scope::Namespace),
    Followed::whole::<PersistentVolumeClaim>(Scope::Namespace),
    Followed::new::<ConfigMap, TrimmedMap>(Scope::Namespace),
    Followed::metadata::<LimitRange>(Scope::Namespace),
    Followed::metadata::<NetworkPolicy>(Scope::Namespace),
    Followed::metadata::<Secret>(Scope::Namespace),
    Followed::metadata::<ServiceAccount>(Scope::Namespace),
    Followed::metadata::<Role>(Scope::Namespace),
    Followed::metadata::<RoleBinding>(Scope::Namespace),
    Followed::new::<Event, DatedEvent>(Scope::Namespace),
];

/// Where a kind's objects live.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Scope {
    Cluster,
    Namespace,
}

/// One row of [`KINDS`].
pub struct Followed {
    pub kind: Kind,
    pub scope: Scope,
    pub cache: fn(&Caches) -> Arc<dyn AnyCache>,
    #[cfg(test)]
    pub codec: crate::tests::Codec,
}

impl Followed {
    /// Objects of kind `K`, cached as `Kept`.
    const fn new<K: k8s_openapi::Resource, Kept: Cacheable>(scope: Scope) -> Self {
        Self {
            kind: Kind::of::<K>(),
            scope,
            cache: |caches| Arc::new(caches.of::<Kept>()),
            #[cfg(test)]
            codec: crate::tests::Codec::of::<Kept>(),
        }
    }

    const fn whole<K: k8s_openapi::Resource + Cacheable>(scope: Scope) -> Self {
        Self::new::<K, K>(scope)
    }

    const fn metadata<K: k8s_openapi::Resource + Cacheable>(scope: Scope) -> Self {
        Self::new::<K, PartialObjectMeta<K>>(scope)
    }
}

/// The cluster as the caches show it. Each kind is a true picture of some moment, but the moments
/// differ: a pod may show before the ReplicaSet that made it.
#[derive(Clone, Default)]
pub struct Cluster(pub BTreeMap<Kind, Arc<dyn AnySnapshot>>);

impl Cluster {
    /// The objects that are cached as `K`.
    pub fn all<K: Cacheable>(&self) -> &Snapshot<K> {
        let mut snapshots = self.0.values().map(|snapshot| &**snapshot as &dyn Any);
        let found = snapshots.find_map(|snapshot| snapshot.downcast_ref());
        found.expect("a controller reads only the types in KINDS")
    }

    /// One object that is cached as `K`.
    pub fn get<K: Cacheable>(&self, key: &Key) -> Option<&K> {
        self.all::<K>().get(key).map(|object| &**object)
    }

    /// The kinds that it shows.
    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.0.keys().copied()
    }

    /// One object of any kind.
    pub fn item(&self, id: &Id) -> Option<Item<'_>> {
        let (kind, meta) = (id.kind, self.0.get(&id.kind)?.meta(&id.key)?);
        Some(Item { kind, meta })
    }

    /// The objects of every kind in a namespace, or in the whole cluster if it is empty.
    pub fn items(&self, namespace: &str) -> impl Iterator<Item = Item<'_>> {
        let kinds = self.0.keys();
        kinds.flat_map(move |kind| self.items_of(*kind, namespace))
    }

    /// The objects of one kind in a namespace, or in the whole cluster if it is empty.
    pub fn items_of<'a>(
        &'a self,
        kind: Kind,
        namespace: &str,
    ) -> impl Iterator<Item = Item<'a>> + use<'a> {
        let metas = self.0.get(&kind).map(|snapshot| snapshot.metas(namespace));
        let metas = metas.into_iter().flatten();
        metas.map(move |meta| Item { kind, meta })
    }
}

/// A [`Snapshot`] of any kind.
pub trait AnySnapshot: Any + Send + Sync {
    fn revision(&self) -> u64;
    fn meta(&self, key: &Key) -> Option<&ObjectMeta>;
    fn metas(&self, namespace: &str) -> Box<dyn Iterator<Item = &ObjectMeta> + '_>;
}

impl<K: Cacheable> AnySnapshot for Snapshot<K> {
    fn revision(&self) -> u64 {
        self.revision()
    }

    fn meta(&self, key: &Key) -> Option<&ObjectMeta> {
        self.get(key).map(|object| object.meta())
    }

    fn metas(&self, namespace: &str) -> Box<dyn Iterator<Item = &ObjectMeta> + '_> {
        match namespace {
            "" => Box::new(self.iter().map(|object| object.meta())),
            _ => Box::new(self.in_namespace(namespace).map(K::meta)),
        }
    }
}

/// An object as a cache holds it, with its metadata at hand.
pub type Held<'a> = (&'a dyn Any, &'a ObjectMeta);
/// Is told an object's state before and after a change.
pub type Callback = Box<dyn Fn(Option<Held>, Option<Held>) + Send + Sync>;
/// Says whether a snapshot shows what is waited for.
pub type Condition<'a> = &'a (dyn Fn(&dyn AnySnapshot) -> bool + Sync);

/// A [`Cache`] of any kind.
pub trait AnyCache: Send + Sync {
    fn snapshot(&self) -> Arc<dyn AnySnapshot>;
    fn observe(&self, callback: Callback) -> Observer;
    fn relist(&self) -> BoxFuture<'_, ()>;
    fn until<'a>(&'a self, condition: Condition<'a>) -> BoxFuture<'a, ()>;
}

impl<K: Cacheable> AnyCache for Cache<K> {
    fn snapshot(&self) -> Arc<dyn AnySnapshot> {
        Arc::new(self.snapshot())
    }

    fn observe(&self, callback: Callback) -> Observer {
        fn held<K: Cacheable>(object: &K) -> Held<'_> {
            (object, object.meta())
        }
        self.observe(move |before, after| callback(before.map(held), after.map(held)))
    }

    fn relist(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.relist())
    }

    fn until<'a>(&'a self, condition: Condition<'a>) -> BoxFuture<'a, ()> {
        Box::pin(self.until(|snapshot| condition(snapshot)))
    }
}
