//! Empties a namespace that is being deleted, and then lets it go.
//!
//! The `kubernetes` entry in `spec.finalizers` holds the namespace, and the API admits nothing new
//! to it meanwhile. The pods go first, so that none runs on without its configuration or its
//! rights. The namespace's conditions say what it is still waiting for.
//!
//! Left out: upstream's three conditions about failures of discovery and of deletion.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Namespace, NamespaceCondition, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use quorumpi_api::cache::Key;

use crate::{
    cluster::Cluster,
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Item, Kind},
    plan::{Plan, Premise, Write},
};

const FINALIZER: &str = "kubernetes";

/// Whether an object, or the namespace that it is in, is being deleted. It should then make nothing.
pub fn is_leaving(item: Item, cluster: &Cluster) -> bool {
    let namespace = cluster.get::<Namespace>(&Key::global(item.namespace()));
    item.is_being_deleted()
        || namespace.is_some_and(|namespace| Item::of(namespace).is_being_deleted())
}

pub struct Namespaces;

impl Controller for Namespaces {
    fn name(&self) -> &'static str {
        "namespace-controller"
    }

    fn follows_custom_kinds(&self) -> bool {
        true
    }

    fn trigger(&self) -> Trigger {
        |change| match change.key().namespace {
            _ if change.is::<Namespace>() => vec![change.itself()],
            name if name.is_empty() || !change.alters_lifetime() => Vec::new(),
            name => vec![Wake::global::<Namespace>(&name)],
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let namespace = seen.cluster.get::<Namespace>(&id.key);
        let Some(namespace) = namespace.filter(|found| Item::of(*found).is_being_deleted()) else {
            return Plan::default();
        };
        let mut finalized = namespace.clone();
        let spec = finalized.spec.get_or_insert_default();
        let finalizers = spec.finalizers.get_or_insert_default();
        let Some(ours) = finalizers.iter().position(|held| held == FINALIZER) else {
            return Plan::default();
        };
        finalizers.remove(ours);

        let pods = seen.cluster.items_of(Kind::of::<Pod>(), &id.key.name);
        let mut contents: Vec<Item> = pods.collect();
        if contents.is_empty() {
            contents.extend(seen.cluster.items(&id.key.name));
        }
        if contents.iter().any(|item| !item.is_being_deleted()) {
            let untouched = contents.iter().filter(|item| !item.is_being_deleted());
            let deletions = untouched.map(|item| Write::delete(*item));
            // A namespace of this name may have been made anew, with contents of its own.
            return Plan::of(deletions).provided([Premise::unchanged(Item::of(namespace))]);
        }
        if let Some(report) = report(namespace, &contents, seen) {
            return Plan::of([report]);
        }
        let finalize = contents
            .is_empty()
            .then(|| Write::Finalize(finalized.into()));
        Plan::of(finalize).provided([Premise::Empty(id.key.name.clone())])
    }
}

/// The write that brings the conditions about what remains up to date, if they are not.
fn report(namespace: &Namespace, contents: &[Item], seen: &Observed) -> Option<Write> {
    let (mut kinds, mut finalizers) = (BTreeMap::new(), BTreeMap::new());
    for item in contents {
        *kinds
            .entry((item.kind.plural, item.kind.group))
            .or_insert(0) += 1;
        for finalizer in item.finalizers() {
            *finalizers.entry(finalizer).or_insert(0) += 1;
        }
    }
    let kinds = kinds
        .iter()
        .map(|((plural, group), count)| format!("{plural}.{group} has {count} resource instances"));
    let finalizers = finalizers
        .iter()
        .map(|(finalizer, count)| format!("{finalizer} in {count} resource instances"));

    let before = namespace
        .status
        .as_ref()
        .and_then(|s| s.conditions.as_ref());
    let before = before.cloned().unwrap_or_default();
    let mut conditions = Vec::new();
    for (type_, reason, lead, parts) in [
        (
            "NamespaceContentRemaining",
            "SomeResourcesRemain",
            "Some resources are remaining",
            Vec::from_iter(kinds),
        ),
        (
            "NamespaceFinalizersRemaining",
            "SomeFinalizersRemain",
            "Some content in the namespace has finalizers remaining",
            Vec::from_iter(finalizers),
        ),
    ] {
        let known = before.iter().find(|known| known.type_ == type_);
        let since = known.and_then(|known| known.last_transition_time.clone());
        conditions.extend((!parts.is_empty()).then(|| NamespaceCondition {
            type_: type_.into(),
            status: "True".into(),
            reason: Some(reason.into()),
            message: Some(format!("{lead}: {}", parts.join(", "))),
            last_transition_time: since.or(Some(Time(seen.now))),
        }));
    }
    (conditions != before).then(|| {
        let mut namespace = namespace.clone();
        namespace.status.get_or_insert_default().conditions = Some(conditions);
        Write::UpdateStatus(namespace.into())
    })
}
