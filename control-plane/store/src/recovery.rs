//! Going on from one survivor, when a majority is gone for good.
//!
//! The survivor cannot tell which of its last entries were committed, so it keeps them all. What
//! is lost is what the others committed without it.

use std::io;

use tokio::time::Instant;

use crate::{
    host::blocking,
    member::Member,
    peer::Response,
    replica::Replica,
    seed::{Legacy, Seed},
};

/// Stops this member and leaves a [`Seed`] in its folder, unless there is a better way.
pub(crate) async fn run(member: &Member) -> Response {
    if member.seeded.is_cancelled() {
        return Response::Done;
    }
    if let Err(reason) = check(member) {
        return Response::Declined(reason);
    }
    // From here on it acknowledges nothing, so nothing that it acknowledged is left out.
    member.stop("it is about to go on as the only member".into());
    let (disk, gauge) = (member.disk.clone(), member.gauge.clone());
    let (seed, seeded) = (seed(member), member.seeded.clone());
    // The work is finished even if the caller hangs up.
    let planted = blocking(move || {
        let planted = seed?.plant(&*disk);
        planted
            .inspect(|()| seeded.cancel())
            .inspect_err(|error| gauge.note(error))
    });
    match planted.await {
        Ok(()) => Response::Done,
        Err(error) => Response::Declined(format!(
            "{} cannot write to its disk: {error}",
            member.config.name
        )),
    }
}

fn check(member: &Member) -> Result<(), String> {
    let (name, status) = (&member.config.name, member.status());
    if let Some(reason) = status.failure.or(status.outside) {
        return Err(format!("{name} cannot be recovered: {reason}"));
    }
    // A learner may not have copied anything yet.
    if member
        .seat()
        .is_none_or(|seat| member.applied_index() < seat.roster.index)
    {
        return Err(format!("{name} holds no state to go on from"));
    }
    if status.no_quorum.is_none() {
        return Err(format!(
            "{name} has a quorum, so nothing need be risked; remove the members that are gone"
        ));
    }
    for other in &status.members {
        if let Some(fault) = member.health(&other.name).and_then(|health| health.fault) {
            return Err(format!(
                "{} is there, and may hold later writes, but has stopped: {fault}. If it is past \
                 mending, switch it off first",
                other.name
            ));
        }
    }
    let (own, contacts, now) = (member.log.position(), member.contacts(), Instant::now());
    let others = contacts.roster.nodes.iter();
    let positions = others.filter_map(|(id, node)| Some((contacts.pong(*id, now)?.logged, node)));
    match positions.max_by_key(|(position, _)| *position) {
        Some((position, node)) if position > own => Err(format!(
            "{} has survived too, and its log is more recent than {name}'s; recover that one",
            node.name
        )),
        _ => Ok(()),
    }
}

fn seed(member: &Member) -> io::Result<Seed> {
    // In this order, no entry can be compacted away between the two.
    let (entries, scratch) = (member.log.entries(), Replica::new(0));
    let applied = member.replica.capture();
    let reach = applied.meta.last_log_id.map(|id| id.index);
    scratch.restore(applied);
    for entry in entries.into_iter().filter(|e| Some(e.log_id.index) > reach) {
        scratch.apply(entry);
    }
    let all = scratch.capture();
    let legacy = Legacy {
        lineage: member.seat().map(|seat| seat.lineage()).unwrap_or_default(),
        time: all.time.max(member.now()),
        revision: all.revision,
        entries: all.entries,
    };
    Seed::new(&member.peers.own, &[], legacy)
}
