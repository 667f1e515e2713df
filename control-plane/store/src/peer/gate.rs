//! Who may say what. The same CA signs certificates for agents, users and former members.
//!
//! A caller opens with a [`Hello`], whose name its certificate must prove. A blank one may then
//! only ask for a seat. One that has a seat is heard only by the very member that it means to call,
//! in the same cluster, and only until its removal is committed.

use serde::{Deserialize, Serialize};

use crate::{Fault, Peer, identity::ClusterId, member::Member, raft::MemberId};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Hello {
    pub caller: Peer,
    /// Absent if the caller is blank.
    pub between: Option<Between>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Between {
    pub cluster: ClusterId,
    pub from: MemberId,
    pub to: MemberId,
}

/// Why a caller is not heard.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) enum Refusal {
    /// The callee has no seat.
    Blank,
    OtherCluster,
    /// The caller has been removed.
    Removed,
    /// The ids and the names do not go together.
    OtherMember,
    /// Another cluster has taken the place of the caller's.
    Superseded,
    Stopped(Fault),
}

pub(super) fn judge(member: &Member, hello: &Hello) -> Result<(), Refusal> {
    if let Some(fault) = member.fault() {
        return Err(Refusal::Stopped(fault));
    }
    let Some(Between { cluster, from, to }) = hello.between else {
        return Ok(());
    };
    let seat = member.seat().ok_or(Refusal::Blank)?;
    // A member that has been fenced off passes the word on.
    if seat.former.contains(&cluster) || (cluster == seat.cluster && member.is_fenced()) {
        return Err(Refusal::Superseded);
    }
    if cluster != seat.cluster {
        return Err(Refusal::OtherCluster);
    }
    let applied = member.replica.read();
    match applied.meta.last_membership.get_node(&from) {
        None if from <= applied.highest_id => Err(Refusal::Removed),
        Some(node) if node.name != hello.caller.name => Err(Refusal::OtherMember),
        _ if to != seat.id => Err(Refusal::OtherMember),
        // An id above the highest was given while this member was away. It may well be the leader's.
        _ => Ok(()),
    }
}
