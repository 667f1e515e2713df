//! What an agent may do because its work needs it, which no role could say.
//!
//! | it may | if |
//! |---|---|
//! | read a ConfigMap, Secret or claim, by name | a pod on its node uses it |
//! | read a Secret, by name | its board is a member, and an Ingress or Route takes its certificate from there |
//! | ask for a token | it is bound to a pod on its node, which [`node`](super::node) checks |
//! | delete a PersistentVolume | it is a local-path volume on its node, whose claim has gone |

use k8s_openapi::api::{core::v1::PersistentVolume, networking::v1::IngressTLS};
use kube::ResourceExt;
use quorumpi_api::{
    references::{self, Holder},
    volume::NODE_LABEL,
};
use quorumpi_store::{Store, View};

use super::{User, node::node_of};
use crate::{
    error::Result,
    kinds::{CONFIG_MAPS, INGRESSES, PODS, ROUTES, SECRETS, VOLUME_CLAIMS, VOLUMES},
    object::{peek, typed},
    route::{Route, Verb},
    subresources::Subresource,
};

/// Whether `user` is an agent that needs to take `route`.
pub fn allows(store: &Store, user: &User, route: &Route) -> Result<bool> {
    let Some(node) = node_of(user).filter(|_| !route.name.is_empty()) else {
        return Ok(false);
    };
    let (state, resource) = (store.local(), route.resource);
    if route.subresource.is_some() {
        return Ok(route.subresource == Some(Subresource::Token));
    }
    if resource.is(&VOLUMES) && route.verb == Verb::Delete {
        let volume = state.get(&VOLUMES.key("", &route.name));
        let volume: Option<PersistentVolume> = volume.map(|entry| typed(&entry)).transpose()?;
        return Ok(volume.is_some_and(|volume| {
            references::is_spent(&volume)
                && volume
                    .labels()
                    .get(NODE_LABEL)
                    .is_some_and(|place| place == node)
        }));
    }
    let holders = [
        (&CONFIG_MAPS, Holder::ConfigMap),
        (&SECRETS, Holder::Secret),
        (&VOLUME_CLAIMS, Holder::Claim),
    ];
    let holder = holders.into_iter().find(|(own, _)| resource.is(own));
    let (Some((_, holder)), true) = (holder, route.verb.is_read() && !route.namespace.is_empty())
    else {
        return Ok(false);
    };
    let is_member = || {
        store
            .status()
            .members
            .iter()
            .any(|member| member.name == node)
    };
    Ok(is_used_on(&state, node, holder, route)?
        || (holder == Holder::Secret && is_member() && is_served_certificate(&state, route)?))
}

fn is_used_on(state: &View, node: &str, holder: Holder, route: &Route) -> Result<bool> {
    for pod in state.list(&PODS.prefix(&route.namespace)).entries {
        if peek::<String>(&pod.value, "spec.nodeName")?.as_deref() == Some(node)
            && let Some(spec) = peek(&pod.value, "spec")?
            && references::of(&spec).contains(&(holder, &route.name))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_served_certificate(state: &View, route: &Route) -> Result<bool> {
    let mut names = Vec::new();
    for ingress in state.list(&INGRESSES.prefix(&route.namespace)).entries {
        let tls: Vec<IngressTLS> = peek(&ingress.value, "spec.tls")?.unwrap_or_default();
        names.extend(tls.into_iter().filter_map(|tls| tls.secret_name));
    }
    for own in state.list(&ROUTES.prefix(&route.namespace)).entries {
        names.extend(peek::<String>(
            &own.value,
            "spec.tls.externalCertificate.name",
        )?);
    }
    Ok(names.contains(&route.name))
}
