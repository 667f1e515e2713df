//! The workloads that have a number of replicas, in one shape.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, ReplicaSet, StatefulSet},
        core::v1::ReplicationController,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use quorumpi_api::{cache::Key, selector};

use crate::{
    cluster::Cluster,
    kind::{Item, Kind},
};

pub const KINDS: [Kind; 4] = [
    Kind::of::<Deployment>(),
    Kind::of::<ReplicaSet>(),
    Kind::of::<StatefulSet>(),
    Kind::of::<ReplicationController>(),
];

pub struct Scale<'a> {
    pub item: Item<'a>,
    pub replicas: i32,
    pub selector: LabelSelector,
}

impl<'a> Scale<'a> {
    /// The workload of this kind and name, or why there is none.
    pub fn find(cluster: &'a Cluster, kind: &str, key: &Key) -> Result<Self, String> {
        let Some(kind) = KINDS.iter().find(|known| known.name == kind) else {
            return Err(format!("{kind} does not implement the scale subresource"));
        };
        let found = match kind.name {
            "Deployment" => cluster.get::<Deployment>(key).and_then(|it| {
                it.spec
                    .as_ref()
                    .map(|spec| (Item::of(it), spec.replicas, spec.selector.clone()))
            }),
            "ReplicaSet" => cluster.get::<ReplicaSet>(key).and_then(|it| {
                it.spec
                    .as_ref()
                    .map(|spec| (Item::of(it), spec.replicas, spec.selector.clone()))
            }),
            "StatefulSet" => cluster.get::<StatefulSet>(key).and_then(|it| {
                it.spec
                    .as_ref()
                    .map(|spec| (Item::of(it), spec.replicas, spec.selector.clone()))
            }),
            _ => cluster.get::<ReplicationController>(key).and_then(|it| {
                let spec = it.spec.as_ref()?;
                Some((
                    Item::of(it),
                    spec.replicas,
                    selector::from_labels(spec.selector.as_ref()),
                ))
            }),
        };
        let resource = format!("{}.{}", kind.plural, kind.group);
        let missing = || {
            format!(
                "{} {:?} not found",
                resource.trim_end_matches('.'),
                key.name
            )
        };
        let (item, replicas, selector) = found.ok_or_else(missing)?;
        Ok(Self {
            item,
            replicas: replicas.unwrap_or(1),
            selector,
        })
    }
}
