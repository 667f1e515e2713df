//! This member's own view of the cluster. It asks no other member, so it works without a quorum.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use quorumpi_api::{
    alert::{self, Alert},
    lease::{CONTROLLER_MANAGER, SCHEDULER, SYSTEM_NAMESPACE},
    status::{Account, ClusterView, LeaseView, MemberView, NodeView},
};
use quorumpi_store::{Status, View};

use crate::{
    Server, alerts,
    error::Result,
    kinds::{LEASES, NODES, PODS, node},
    object::{peek, typed},
};

pub fn build(server: &Server, only_members: bool) -> Result<Account> {
    let (status, state) = (server.store.status(), server.store.local());
    let leases = leases(&state);
    let mut firing = alerts::of_members(server, &status, &leases);
    let (nodes, of_nodes) = match only_members {
        true => Default::default(),
        false => nodes(&state, server.now())?,
    };
    // A board that is no member knows nothing of the cluster's nodes that is worth an alert.
    firing.extend(of_nodes.into_iter().filter(|_| status.outside.is_none()));
    let view = ClusterView {
        seen_by: status.name.clone(),
        quorum: status.no_quorum.is_none() && status.outside.is_none(),
        summary: status.summary(),
        leader: status.leader.clone(),
        term: status.term,
        revision: status.revision,
        members: members(&status),
        alerts: firing.iter().map(|alert| alert.message.clone()).collect(),
        leases,
        nodes,
    };
    Ok(Account { view, firing })
}

pub fn members(status: &Status) -> Vec<MemberView> {
    let members = status.members.iter().map(|member| MemberView {
        name: member.name.clone(),
        id: member.id,
        voter: member.voter,
        address: member.address.ip().to_string(),
        reachable: member.reachable,
        silent_millis: u64::try_from(member.silent_for.as_millis()).unwrap_or(u64::MAX),
    });
    members.collect()
}

fn leases(state: &View) -> Vec<LeaseView> {
    let view = |name: &str| {
        let lease = state
            .get(&LEASES.key(SYSTEM_NAMESPACE, name))?
            .lease
            .clone()?;
        Some(LeaseView {
            name: name.into(),
            expired: lease.has_expired(),
            epoch: lease.epoch,
            holder: lease.terms.holder,
        })
    };
    [SCHEDULER, CONTROLLER_MANAGER]
        .into_iter()
        .filter_map(view)
        .collect()
}

/// The nodes, and the alerts about them and their pods.
fn nodes(state: &View, now: Timestamp) -> Result<(Vec<NodeView>, Vec<Alert>)> {
    let (mut pods, mut crashing) = (HashMap::<String, usize>::new(), BTreeMap::new());
    for pod in state.list(&PODS.prefix("")).entries {
        let phase: Option<String> = peek(&pod.value, "status.phase")?;
        if !matches!(phase.as_deref(), Some("Succeeded" | "Failed"))
            && let Some(node) = peek::<String>(&pod.value, "spec.nodeName")?
        {
            if alerts::is_crash_looping(&pod.value, now)? {
                *crashing.entry(node.clone()).or_default() += 1;
            }
            *pods.entry(node).or_default() += 1;
        }
    }
    let entries = state.list(&NODES.prefix("")).entries;
    let nodes: Vec<Node> = entries.iter().map(|it| typed(it)).collect::<Result<_>>()?;
    let view = |node: &Node| NodeView {
        name: node.name_any(),
        ready: node::readiness(node) == Some(true),
        pods: pods.get(&node.name_any()).copied().unwrap_or_default(),
    };
    let mut firing = alert::of_nodes(&nodes);
    firing.extend(crashing.into_iter().map(alerts::crash_loop));
    Ok((nodes.iter().map(view).collect(), firing))
}
