//! Keeps each agent to its own node.
//!
//! All agents share one role, and a role cannot say "your own". These checks can, so that one
//! stolen board does not hand over the cluster: an agent writes its own Node and Lease, reads, reports
//! on and removes the pods that are bound to it, and records Events. What else it may do is in
//! [`needs`](super::needs).

use quorumpi_api::{
    lease::NODE_NAMESPACE,
    pki::{NODE_USER_PREFIX, NODES_GROUP},
    selector::FieldSelector,
};

use super::User;
use crate::{
    Server,
    call::Call,
    error::{ApiError, Result},
    kinds::{LEASES, NODES, PODS},
    object::{Object, peek},
    route::{Query, Route, Verb},
};

/// The domain of the labels that an administrator can rely on, since no agent can set them.
const RESTRICTED_LABELS: &str = "node-restriction.kubernetes.io/";

/// The node whose agent `user` is. One in the agents' group under another name has no node.
pub fn node_of(user: &User) -> Option<&str> {
    let name = user.name.strip_prefix(NODE_USER_PREFIX).unwrap_or_default();
    user.is_in(NODES_GROUP).then_some(name)
}

/// Checks a request for a token that is bound to `pod`, or to none.
pub fn check_token(call: &Call, pod: Option<&str>) -> Result<()> {
    let Some(node) = node_of(&call.user) else {
        return Ok(());
    };
    let pod = pod.and_then(|pod| {
        call.server
            .store
            .local()
            .get(&PODS.key(&call.route.namespace, pod))
    });
    let place = pod
        .map(|pod| peek::<String>(&pod.value, "spec.nodeName"))
        .transpose()?
        .flatten();
    if place.as_deref() == Some(node) {
        return Ok(());
    }
    let why = format!("node {node:?} may ask only for tokens that are bound to its own pods");
    Err(ApiError::forbidden(
        call.route.resource,
        &call.route.name,
        why,
    ))
}

/// Checks that a request that could show a pod is for the agent's own. A pod's spec can hold passwords,
/// and a patch that tests a value shows it too.
pub fn check_read(server: &Server, user: &User, route: &Route, query: &Query) -> Result<()> {
    let Some(node) = node_of(user).filter(|_| {
        route.resource.is(&PODS) && (route.verb.is_read() || route.verb == Verb::Patch)
    }) else {
        return Ok(());
    };
    let is_own = if matches!(route.verb, Verb::Get | Verb::Patch) {
        let pod = server.store.local().get(&route.key());
        let place = pod
            .map(|pod| peek::<String>(&pod.value, "spec.nodeName"))
            .transpose()?;
        place.is_none_or(|place| place.as_deref() == Some(node))
    } else {
        let fields = query
            .parsed::<FieldSelector>("fieldSelector")?
            .unwrap_or_default();
        fields.required("spec.nodeName") == Some(node)
    };
    let why = format!(
        "node {node:?} may reach only the pods that are bound to it; list by spec.nodeName"
    );
    is_own
        .then_some(())
        .ok_or_else(|| ApiError::forbidden(route.resource, &route.name, why))
}

/// Checks what can be told from the URL alone.
pub fn check_route(user: &User, route: &Route) -> Result<()> {
    if route.verb.is_read() || route.name.is_empty() {
        return Ok(());
    }
    check_name(user, route, &route.name)
}

fn check_name(user: &User, route: &Route, name: &str) -> Result<()> {
    let Some(node) = node_of(user) else {
        return Ok(());
    };
    let why = if route.resource.is(&NODES) && name != node {
        format!("node {node:?} is not allowed to modify node {name:?}")
    } else if route.resource.is(&LEASES) && (name != node || route.namespace != NODE_NAMESPACE) {
        format!("node {node:?} may write only its own lease, in {NODE_NAMESPACE}")
    } else {
        return Ok(());
    };
    Err(ApiError::forbidden(route.resource, name, why))
}

/// Checks a change from `old` to `new`. A creation has no `old`, and a deletion no `new`.
pub fn check_write(call: &Call, new: Option<&Object>, old: Option<&Object>) -> Result<()> {
    let (Some(node), Some(object)) = (node_of(&call.user), old.or(new)) else {
        return Ok(());
    };
    check_name(&call.user, &call.route, object.name())?;
    let resource = call.route.resource;
    let refuse = |why| {
        Err(ApiError::forbidden(
            resource,
            object.name(),
            format!("node {node:?} {why}"),
        ))
    };
    if resource.is(&PODS) && object.spec("nodeName") != node {
        return refuse("may write only the pods that are bound to it");
    }
    let restricted = |node: Option<&Object>| {
        let mut labels = node
            .and_then(|node| node.metadata.labels.clone())
            .unwrap_or_default();
        labels.retain(|key, _| key.contains(RESTRICTED_LABELS));
        labels
    };
    match (new, old) {
        (Some(_), _) if resource.is(&NODES) && restricted(new) != restricted(old) => {
            refuse("is not allowed to modify labels under node-restriction.kubernetes.io")
        }
        (Some(new), Some(old))
            if resource.is(&PODS) && new.metadata.labels != old.metadata.labels =>
        {
            refuse("is not allowed to change a pod's labels")
        }
        // Without its taints, a node could draw other nodes' pods, and their secrets, to itself.
        (Some(new), Some(old))
            if resource.is(&NODES) && new.spec("taints") != old.spec("taints") =>
        {
            refuse("is not allowed to modify taints")
        }
        // With a missing owner, it would be collected, and could register afresh without them.
        (Some(new), Some(old))
            if resource.is(&NODES)
                && new.metadata.owner_references != old.metadata.owner_references =>
        {
            refuse("is not allowed to modify ownerReferences")
        }
        _ => Ok(()),
    }
}
