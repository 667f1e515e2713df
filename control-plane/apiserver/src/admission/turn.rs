//! Makes the writes that must not cross each other one at a time, whichever servers they reach.
//!
//! Two API servers could each find room in a quota for one last pod, or each find the same node
//! port free. So only the server that last wrote the *turn* key makes such writes, and each is
//! guarded by that key's revision. Another server takes the turn by writing the key again. That
//! spoils whatever the first still has on its way, so what the second then reads is complete.

use std::time::Duration;

use quorumpi_store::{Change, Revision, Write};
use tokio::time::{Instant, sleep};

use super::{allocation, quota};
use crate::{
    call::{Call, Commit},
    error::Result,
    object::Object,
};

const KEY: &str = "/quorumpi/quota-turn";
/// The longest that a server which has lost the turn leaves it to the winner.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The revision at which this server took the turn, if all its writes since have had an answer.
pub type Turn = tokio::sync::Mutex<Option<Revision>>;

/// Commits the write that puts `object` in place of `old`, if every quota has room for it and
/// nothing that it was allocated has been taken meanwhile.
pub async fn commit(
    call: &Call,
    object: &Object,
    old: Option<&Object>,
    write: Write,
) -> Result<Commit> {
    let is_rationed =
        quota::check(call, object, old)? || allocation::takes_more(call, object, old)?;
    if !is_rationed || call.dry_run {
        return call.commit(write).await;
    }
    let (mut turn, began) = (call.server.turn.lock().await, Instant::now());
    let outcome = commit_in_turn(call, object, old, write, &mut turn).await?;
    if matches!(outcome, Commit::Overtaken) && *turn != revision(call) {
        // Servers that took the turn straight back could spoil each other's writes for ever.
        let pause = began.elapsed().mul_f64(4.0 * fastrand::f64());
        sleep(pause.min(LONGEST_PAUSE)).await;
    }
    Ok(outcome)
}

fn revision(call: &Call) -> Option<Revision> {
    let entry = call.server.store.local().get(KEY);
    entry.map(|entry| entry.revision)
}

async fn commit_in_turn(
    call: &Call,
    object: &Object,
    old: Option<&Object>,
    mut write: Write,
    turn: &mut Option<Revision>,
) -> Result<Commit> {
    let current = revision(call);
    let revision = match turn.take().filter(|own| Some(*own) == current) {
        Some(own) => own,
        None => {
            let take = Write::new(KEY, Change::Put("{}".into()), current);
            let Commit::Done(revision) = call.commit(take).await? else {
                return Ok(Commit::Overtaken);
            };
            revision
        }
    };
    call.server.store.read().await?;
    *turn = Some(revision);
    quota::check(call, object, old)?;
    if allocation::clashes(call, object)? {
        return Ok(Commit::Overtaken);
    }
    write.guards.push((KEY.into(), Some(revision)));
    *turn = None;
    let outcome = call.commit(write).await?;
    *turn = Some(revision);
    Ok(outcome)
}
