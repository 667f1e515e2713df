//! The boards and Raft, as this member sees them.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use quorumpi_api::{
    address,
    board::is_ready,
    chronicle::{self, millis},
    lease::{CONTROLLER_MANAGER, OPERATORS, SCHEDULER, SYSTEM_NAMESPACE},
    sight::{MAX_NODES, NodeSight, Role, Sight, Tenure},
};
use quorumpi_store::Status;
use tokio::time::timeout;

use crate::{
    Server, cluster_view,
    error::Result,
    kinds::{LEASES, NODES, node},
    object::typed,
};

/// How long a leader may take to read its own memory. One that has been cut off takes longer.
const PATIENCE: Duration = Duration::from_millis(50);

pub async fn build(server: &Server) -> Result<Sight> {
    let status = server.store.status();
    let role = role(&status, server.store.has_won());
    let nodes = server.store.local().list(&NODES.prefix("")).entries;
    let nodes = nodes.iter().take(MAX_NODES).map(|entry| {
        let node: Node = typed(entry)?;
        Ok(NodeSight {
            name: node.name_any(),
            address: node::address(&node, "InternalIP").and_then(|it| it.parse().ok()),
            ready: is_ready(&node),
        })
    });
    let health = server.store.health(&status.name);
    let floating = server.cluster.as_ref().map(|it| it.floating_address);
    Ok(Sight {
        role,
        term: status.term,
        logged: health.and_then(|it| it.logged).unwrap_or_default(),
        revision: status.revision,
        quorum: status.has_majority() && server.store.check_quorum().is_ok(),
        holds_address: floating.is_some_and(address::is_here),
        members: cluster_view::members(&status),
        nodes: nodes.collect::<Result<_>>()?,
        leases: leases(server, role == Role::Leader).await,
        moments: chronicle::recent(),
        leader: status.leader,
        board: status.name,
    })
}

fn role(status: &Status, has_won: bool) -> Role {
    let votes = |it: &quorumpi_store::MemberStatus| it.name == status.name && it.voter;
    if status.outside.is_some() || status.failure.is_some() {
        Role::Outside
    } else if has_won {
        Role::Leader
    } else if status.campaigning {
        Role::Candidate
    } else if status.members.iter().any(votes) {
        Role::Follower
    } else {
        Role::Learner
    }
}

async fn leases(server: &Server, leads: bool) -> Vec<Tenure> {
    let mut renewals = Default::default();
    if leads && let Ok(Ok(known)) = timeout(PATIENCE, server.store.renewals()).await {
        renewals = known;
    }
    let tenure = |name: &str| {
        let key = LEASES.key(SYSTEM_NAMESPACE, name);
        let lease = server.store.local().get(&key)?.lease.clone()?;
        let (holder, period) = (&lease.terms.holder, lease.terms.period);
        let age = |then: &_| server.store.now().duration_since(*then).unwrap_or_default();
        let renewed = renewals.get(&key).filter(|_| !lease.has_expired());
        Some(Tenure {
            name: name.into(),
            board: holder.split('_').next()?.into(),
            epoch: lease.epoch,
            expired: lease.has_expired(),
            period_millis: millis(period),
            left_millis: renewed.map(|then| millis(period.saturating_sub(age(then)))),
        })
    };
    Vec::from_iter(
        [SCHEDULER, CONTROLLER_MANAGER, OPERATORS]
            .into_iter()
            .filter_map(tenure),
    )
}
