//! Custom kinds: which there are, and the deletion of their objects before their definition goes.

use std::collections::BTreeSet;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceDefinition, CustomResourceDefinitionNames,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use parking_lot::Mutex;
use quorumpi_api::definition::CLEANUP_FINALIZER;
use serde::Deserialize;

use crate::{
    cluster::{KINDS, Scope},
    controller::{Controller, Observed, Trigger, Wake},
    garbage_collector::locate,
    kind::{Id, Item, Kind, partial_view},
    plan::{Plan, Premise, Write},
};

/// The kind of a [`Definition`].
pub const DEFINITIONS: Kind = Kind::of::<CustomResourceDefinition>();

/// A CustomResourceDefinition without its schemas, which can be large.
#[derive(Clone, Debug, Deserialize)]
pub struct Definition {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Clone, Debug, Deserialize)]
struct Spec {
    group: String,
    names: CustomResourceDefinitionNames,
    scope: String,
    versions: Vec<Version>,
}

#[derive(Clone, Debug, Deserialize)]
struct Version {
    name: String,
    storage: bool,
}

impl Definition {
    /// The kind that it defines, in the version that is stored.
    pub fn kind(&self) -> Option<Kind> {
        let Spec {
            group,
            names,
            scope,
            versions,
        } = &self.spec;
        Some(Kind {
            group: keep(group),
            name: keep(&names.kind),
            plural: keep(&names.plural),
            version: keep(&versions.iter().find(|version| version.storage)?.name),
            custom: Some(if scope == "Cluster" {
                Scope::Cluster
            } else {
                Scope::Namespace
            }),
        })
    }
}

/// A [`Kind`]'s names last for ever, so each distinct one is copied once and never freed.
fn keep(name: &str) -> &'static str {
    static KEPT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut kept = KEPT.lock();
    let name = kept
        .get(name)
        .copied()
        .unwrap_or_else(|| name.to_owned().leak());
    kept.insert(name);
    name
}

partial_view!(Definition of CustomResourceDefinition);

pub struct DefinitionCleanup;

impl Controller for DefinitionCleanup {
    fn name(&self) -> &'static str {
        "crd-finalizer"
    }

    fn follows_custom_kinds(&self) -> bool {
        true
    }

    fn trigger(&self) -> Trigger {
        |change| {
            let is_built_in = |owner| KINDS.iter().any(|row| row.kind.is_kind_of(owner));
            let has_custom_owner = change
                .items()
                .any(|item| !item.owners().iter().all(is_built_in));
            let matters =
                change.kind == DEFINITIONS || change.kind.custom.is_some() || has_custom_owner;
            Vec::from_iter(
                (matters && change.alters_lifetime())
                    .then(|| Wake::Every(DEFINITIONS, String::new())),
            )
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let cluster = seen.cluster;
        let is_held = |item: &Item| {
            item.is_being_deleted()
                && item
                    .finalizers()
                    .iter()
                    .any(|held| held == CLEANUP_FINALIZER)
        };
        let kind = cluster
            .get::<Definition>(&id.key)
            .and_then(Definition::kind);
        let (Some(item), Some(kind)) = (cluster.item(id).filter(is_held), kind) else {
            return Plan::default();
        };
        let objects = Vec::from_iter(cluster.items_of(kind, ""));
        if !objects.is_empty() {
            let untouched = objects
                .into_iter()
                .filter(|object| !object.is_being_deleted());
            return Plan::of(untouched.map(Write::delete)).provided([Premise::unchanged(item)]);
        }
        // Once the kind is unknown, an owner of that kind counts as present, and nothing is collected.
        let is_uncollected = |other: Item| {
            let mut owners = other
                .owners()
                .iter()
                .filter_map(|owner| locate(other, owner, [kind]));
            !other.is_being_deleted() && owners.next().is_some()
        };
        if cluster.items("").any(is_uncollected) {
            return Plan::default();
        }
        let others = item
            .finalizers()
            .iter()
            .filter(|held| *held != CLEANUP_FINALIZER);
        Plan::of([Write::SetFinalizers(item.into(), others.cloned().collect())])
            .provided([Premise::Extinct(kind)])
    }
}
