//! Admits each Route, unless an older one has its host. The agents serve those that are admitted.
//!
//! A host belongs to the namespace of its oldest Route, so that nobody can take a path of somebody
//! else's site. Within that namespace, the oldest Route for each path has it.

use std::net::Ipv4Addr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use quorumpi_api::{
    cache::Key,
    route::{ADMITTED, Route, RouteCondition, RouteIngress},
};

use crate::{
    cluster::Cluster,
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Kind},
    plan::{Plan, Write},
};

const ROUTER: &str = "default";

/// Holds the floating address.
pub struct Routes(pub Ipv4Addr);

impl Controller for Routes {
    fn name(&self) -> &'static str {
        "route-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            if change.alters(|it: &Route| (it.uid(), it.spec.host.clone(), it.spec.path.clone())) {
                return vec![Wake::Every(Kind::of::<Route>(), String::new())];
            }
            Vec::from_iter(change.is::<Route>().then(|| change.itself()))
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let Some(route) = seen.cluster.get::<Route>(&id.key) else {
            return Plan::default();
        };
        let (reason, message) = refusal(route, seen.cluster).unzip();
        let status = if reason.is_none() { "True" } else { "False" };
        let before = route.admission().filter(|before| before.status == status);
        let since = before.and_then(|before| before.last_transition_time.clone());
        let mut judged = route.clone();
        judged.status.ingress = vec![RouteIngress {
            host: route.spec.host.clone(),
            router_name: ROUTER.into(),
            conditions: vec![RouteCondition {
                type_: ADMITTED.into(),
                status: status.into(),
                reason: reason.map(String::from),
                message,
                last_transition_time: since.or(Some(Time(seen.now))),
            }],
            wildcard_policy: route.spec.wildcard_policy.clone(),
            router_canonical_hostname: Some(self.0.to_string()),
        }];
        Plan::of((judged != *route).then(|| Write::UpdateStatus(judged.into())))
    }
}

fn is_wildcard(route: &Route) -> bool {
    route.spec.wildcard_policy.as_deref() == Some("Subdomain")
}

fn refusal(route: &Route, cluster: &Cluster) -> Option<(&'static str, String)> {
    if is_wildcard(route) {
        return Some(("RouteNotAdmitted", "wildcard routes are not allowed".into()));
    }
    let (host, all) = (&route.spec.host, cluster.all::<Route>().iter());
    let mut rivals = Vec::from_iter(all.filter(|it| it.spec.host == *host && !is_wildcard(it)));
    // Timestamps count whole seconds, and of two that are as old, one that is being served stays.
    rivals.sort_by_key(|rival| (rival.creation_timestamp(), !rival.is_admitted()));
    let message = if rivals.first()?.namespace() != route.namespace() {
        format!(
            "a route in another namespace holds {host} and is older than {}",
            route.name_any()
        )
    } else {
        let mut same = rivals
            .into_iter()
            .filter(|it| it.namespace() == route.namespace());
        let holder = same.find(|rival| rival.spec.path == route.spec.path)?;
        if Key::of(&**holder) == Key::of(route) {
            return None;
        }
        format!(
            "route {} already exposes {host} and is older",
            holder.name_any()
        )
    };
    Some(("HostAlreadyClaimed", message))
}
