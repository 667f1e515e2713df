//! The members, as this one knows them.

use quorumpi_api::operations::{Member, MemberList, Role};
use quorumpi_store::MemberStatus;

use crate::Server;

pub fn list(server: &Server) -> MemberList {
    let status = server.store.status();
    let health = |member: &MemberStatus| server.store.health(&member.name).unwrap_or_default();
    let healths: Vec<_> = status.members.iter().map(health).collect();
    let furthest = healths.iter().filter_map(|health| health.applied).max();
    let members = status.members.iter().zip(healths).map(|(member, health)| {
        let silence = u64::try_from(member.silent_for.as_millis()).unwrap_or(u64::MAX);
        Member {
            name: member.name.clone(),
            id: member.id,
            address: member.address.ip().to_string(),
            role: match member.voter {
                _ if status.leader.as_ref() == Some(&member.name) => Role::Leader,
                true => Role::Follower,
                false => Role::Learner,
            },
            reachable: member.reachable,
            term: health.term,
            log_index: health.logged,
            lag: furthest.zip(health.applied).map(|(end, own)| end - own),
            last_contact_millis: health.term.map(|_| silence),
        }
    });
    MemberList {
        members: members.collect(),
        seen_by: status.name.clone(),
        quorum: status.no_quorum.is_none() && status.outside.is_none() && status.failure.is_none(),
        summary: status.summary(),
    }
}
