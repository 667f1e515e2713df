//! This member's own view of the cluster. It asks no other member, so it works without a quorum.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use quorumpi_api::{
    lease::{CONTROLLER_MANAGER, SCHEDULER, SYSTEM_NAMESPACE},
    status::{ClusterView, LeaseView, MemberView, NodeView},
};
use quorumpi_store::{Absence, MemberStatus, Status, View};

use crate::{
    Server,
    error::Result,
    kinds::{LEASES, NODES, PODS, node},
    object::{peek, typed},
    store_alerts,
};

/// A clock that is further than this from cluster time earns an alert.
const MAX_SKEW_SECONDS: u64 = 300;

pub fn build(server: &Server) -> Result<ClusterView> {
    let (status, state) = (server.store.status(), server.store.local());
    let members = status.members.iter().map(|member| MemberView {
        name: member.name.clone(),
        id: member.id,
        voter: member.voter,
        address: member.address.ip().to_string(),
        reachable: member.reachable,
        silent_millis: u64::try_from(member.silent_for.as_millis()).unwrap_or(u64::MAX),
    });
    let (leases, nodes) = (leases(&state), nodes(&state)?);
    Ok(ClusterView {
        seen_by: status.name.clone(),
        quorum: status.no_quorum.is_none() && status.outside.is_none(),
        summary: status.summary(),
        leader: status.leader.clone(),
        term: status.term,
        revision: status.revision,
        members: members.collect(),
        alerts: alerts(server, &status, &leases, &nodes),
        leases,
        nodes,
    })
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

fn nodes(state: &View) -> Result<Vec<NodeView>> {
    let mut pods: HashMap<String, usize> = HashMap::new();
    for pod in state.list(&PODS.prefix("")).entries {
        let phase: Option<String> = peek(&pod.value, "status.phase")?;
        if !matches!(phase.as_deref(), Some("Succeeded" | "Failed"))
            && let Some(node) = peek(&pod.value, "spec.nodeName")?
        {
            *pods.entry(node).or_default() += 1;
        }
    }
    let mut nodes = Vec::new();
    for entry in state.list(&NODES.prefix("")).entries {
        let node: Node = typed(&entry)?;
        nodes.push(NodeView {
            name: node.name_any(),
            ready: node::readiness(&node) == Some(true),
            pods: pods.get(&node.name_any()).copied().unwrap_or_default(),
        });
    }
    Ok(nodes)
}

fn alerts(
    server: &Server,
    status: &Status,
    leases: &[LeaseView],
    nodes: &[NodeView],
) -> Vec<String> {
    if let Some(outside) = &status.outside {
        return [Some(outside), status.failure.as_ref()]
            .into_iter()
            .flatten()
            .cloned()
            .collect();
    }
    let mut alerts = Vec::new();
    if let Some(failure) = &status.failure {
        alerts.push(format!("{}'s store has stopped: {failure}", status.name));
    }
    if let Some(no_quorum) = &status.no_quorum {
        alerts.push(format!("{no_quorum}; running pods are not affected"));
    }
    for member in status.members.iter().filter(|m| m.name != status.name) {
        match server.store.health(&member.name).and_then(|it| it.fault) {
            Some(fault) => alerts.push(format!("member {} has stopped: {fault}", member.name)),
            None if !member.reachable => alerts.push(absence(member)),
            None => {}
        }
    }
    alerts.extend(store_alerts::all(server, status));
    alerts.extend(status.members.iter().filter_map(skew));
    let refusing = status.members.iter().filter(|m| m.reachable && !m.serving);
    for member in refusing.filter(|_| status.no_quorum.is_none() && status.failure.is_none()) {
        alerts.push(format!(
            "member {} is in touch but takes no requests; its log says why",
            member.name
        ));
    }
    for lease in leases.iter().filter(|lease| lease.expired) {
        alerts.push(format!(
            "the {} lease has expired, and no board has taken it over yet",
            lease.name
        ));
    }
    for NodeView { name, .. } in nodes.iter().filter(|node| !node.ready) {
        alerts.push(format!(
            "node {name} is not ready; `kubectl describe node {name}` says why"
        ));
    }
    alerts
}

fn absence(member: &MemberStatus) -> String {
    let (name, address) = (&member.name, member.address.ip());
    match member.absence {
        None => format!(
            "member {name} has been silent for {}s; check its cable and power",
            member.silent_for.as_secs()
        ),
        Some(Absence::NeverArrived) => {
            format!("member {name} is expected at {address} but has never come; start its board")
        }
        Some(Absence::Blank) => format!(
            "member {name} has lost its store; it is taken in again when a majority of the other \
             members is there"
        ),
        Some(Absence::OtherCluster) => format!(
            "member {name} holds another cluster's history, so the two refuse each other; choose \
             the history to keep, and reflash the boards that hold the other"
        ),
        Some(Absence::CallsFrom(actual)) => format!(
            "member {name} calls from {actual} but does not answer at {address}; give its board \
             that address again, or put {actual} in its board.toml and join it again"
        ),
    }
}

fn skew(member: &MemberStatus) -> Option<String> {
    let ahead = member.clock_ahead_seconds?;
    let seconds = ahead.unsigned_abs();
    let (count, unit) = [
        (86_400 * 365, "years"),
        (86_400, "days"),
        (3600, "hours"),
        (60, "minutes"),
    ]
    .into_iter()
    .map(|(length, unit)| (seconds.saturating_add(length / 2) / length, unit))
    .find(|(count, _)| *count > 2)
    .filter(|_| seconds > MAX_SKEW_SECONDS)?;
    Some(format!(
        "member {}'s clock is {count} {unit} {} cluster time; set it with `date -s`, or give the \
         boards a time server",
        member.name,
        if ahead > 0 { "ahead of" } else { "behind" },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alert_says_how_far_a_clock_is_from_cluster_time() {
        let alert = |seconds| {
            skew(&MemberStatus {
                name: "cp2".into(),
                id: 2,
                voter: true,
                address: ([10, 0, 0, 2], 2380).into(),
                reachable: true,
                serving: true,
                silent_for: std::time::Duration::ZERO,
                absence: None,
                clock_ahead_seconds: Some(seconds),
            })
        };
        assert_eq!(alert(-300), None);
        for (seconds, words) in [
            (420, "7 minutes ahead of"),
            (365 * 86_400 - 1, "365 days ahead of"),
            (-1_798_000_000, "57 years behind"),
        ] {
            let (alert, start) = (
                alert(seconds).unwrap(),
                format!("member cp2's clock is {words}"),
            );
            assert!(alert.starts_with(&start), "{alert}");
        }
    }
}
