//! Gives a cluster role that has an `aggregationRule` the rules of the roles that it selects.
//!
//! That is how an operator's kinds get into `view`, `edit` and `admin` without anyone editing those.

use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::ResourceExt;
use quorumpi_api::selector::Selector;

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Kind},
    plan::{Plan, Write},
};

pub struct Aggregation;

impl Controller for Aggregation {
    fn name(&self) -> &'static str {
        "clusterrole-aggregation-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            Vec::from_iter(
                change
                    .is::<ClusterRole>()
                    .then(|| Wake::Every(Kind::of::<ClusterRole>(), String::new())),
            )
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let role = seen.cluster.get::<ClusterRole>(&id.key);
        let Some((role, rule)) =
            role.and_then(|role| Some((role, role.aggregation_rule.as_ref()?)))
        else {
            return Plan::default();
        };
        let mut rules = Vec::new();
        for selector in rule
            .cluster_role_selectors
            .iter()
            .flatten()
            .flat_map(Selector::try_from)
        {
            let others = seen
                .cluster
                .all::<ClusterRole>()
                .iter()
                .filter(|other| other.metadata.name != role.metadata.name);
            for rule in others
                .filter(|other| selector.matches(other.labels()))
                .flat_map(|other| other.rules.iter().flatten())
            {
                rules.extend((!rules.contains(rule)).then(|| rule.clone()));
            }
        }
        // Order means nothing. If it counted, roles that gather each other would swap orders for ever.
        let held = role.rules.as_deref().unwrap_or_default();
        let is_current = rules.iter().all(|rule| held.contains(rule))
            && held.iter().all(|rule| rules.contains(rule));
        Plan::of((!is_current).then(|| {
            Write::Update(
                ClusterRole {
                    rules: Some(rules),
                    ..role.clone()
                }
                .into(),
            )
        }))
    }
}
