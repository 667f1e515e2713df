//! Lease renewals, which live in the leader's memory so that an idle cluster writes nothing.
//!
//! The leader notes when it last heard from each holder, and proposes an expiry when that is too
//! long ago. It counts only time in which it was *listening*: leading, confirmed by a majority, and
//! running. So a new leader, or one that regains its quorum, gives every lease a full period, and
//! nobody loses a lease for the cluster's own outage.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::{task::JoinSet, time::Instant};

use crate::{
    Entry, Lease, LeaseState, Revision,
    member::Member,
    proposals::propose,
    raft::{MemberId, Term},
    state::{Command, State},
};

/// A longer gap between ticks means that the leader was not listening, and is not counted.
const LAPSE: Duration = Duration::from_millis(300);
/// After a gap as long as this, holders may have to reconnect, and so get a full period.
const OUTAGE: Duration = Duration::from_secs(1);

/// The leader's record of renewals.
#[derive(Default)]
pub(crate) struct Keeper {
    last_tick: Option<(Term, Instant)>,
    records: HashMap<String, Record>,
}

struct Record {
    epoch: Revision,
    excused: bool,
    /// The moment from which the lease's period runs.
    since: Instant,
    renewed: Option<SystemTime>,
    /// Whether its expiry has been proposed.
    ending: bool,
}

impl Keeper {
    /// Renews a lease and gives its epoch, if `holder` holds it.
    pub fn renew(
        &mut self,
        entry: &Entry,
        holder: &str,
        now: Instant,
        time: SystemTime,
    ) -> Option<Revision> {
        let lease = entry.lease.as_ref()?;
        if lease.state != LeaseState::Held || lease.terms.holder != holder {
            return None;
        }
        let record = self.record(&entry.key, lease, now);
        record.since = now;
        record.renewed = Some(time);
        Some(lease.epoch)
    }

    /// Whether a lease's expiry has been proposed, and is not yet settled.
    pub fn is_ending(&self, key: &str) -> bool {
        self.records.get(key).is_some_and(|record| record.ending)
    }

    /// When each lease was last renewed, in cluster time.
    pub fn renewals(&self) -> HashMap<String, SystemTime> {
        let renewed = |(key, record): (&String, &Record)| Some((key.clone(), record.renewed?));
        self.records.iter().filter_map(renewed).collect()
    }

    /// Called often while this member listens as the leader of `term`. Gives the expiries to propose.
    fn tick(
        &mut self,
        state: &State,
        term: Term,
        now: Instant,
        is_dead: impl Fn(&str) -> bool,
    ) -> Vec<Command> {
        let last = self.last_tick.replace((term, now));
        let gap = last
            .filter(|(last_term, _)| *last_term == term)
            .map(|(_, then)| now - then);
        for record in self.records.values_mut() {
            record.since = match gap {
                Some(gap) if gap < LAPSE => record.since,
                Some(gap) if gap < OUTAGE => now.min(record.since + gap),
                _ => now,
            };
        }
        self.records
            .retain(|key, _| state.get(key).is_some_and(|e| e.lease.is_some()));
        let mut expiries = Vec::new();
        for entry in state.leased() {
            let Some(lease) = &entry.lease else { continue };
            let record = self.record(&entry.key, lease, now);
            let grace = lease.terms.grace.filter(|_| record.excused);
            let overdue = now - record.since > grace.unwrap_or(lease.terms.period);
            let orphaned = lease.terms.ends_with.as_deref().is_some_and(&is_dead);
            if (overdue || orphaned) && !record.ending {
                record.ending = true;
                expiries.push(Command::Expire {
                    key: entry.key.clone(),
                    revision: entry.revision,
                    last_renewal: record.renewed,
                });
            }
        }
        expiries
    }

    /// The record for a lease as it now stands. A new epoch, or an excuse, starts a new period.
    fn record(&mut self, key: &str, lease: &Lease, now: Instant) -> &mut Record {
        let (epoch, excused) = (lease.epoch, lease.state == LeaseState::Excused);
        let fresh = || Record {
            epoch,
            excused,
            since: now,
            renewed: None,
            ending: false,
        };
        let record = self.records.entry(key.to_owned()).or_insert_with(fresh);
        if (record.epoch, record.excused) != (epoch, excused) {
            *record = fresh();
        }
        record
    }
}

/// Expires leases whenever this member leads.
pub(crate) async fn run(member: Arc<Member>, own: MemberId) {
    let mut outlook = member.outlook();
    let mut expiries = JoinSet::new();
    while outlook
        .wait_for(|o| o.leader.is_some_and(|(id, _)| id == own))
        .await
        .is_ok()
    {
        while expiries.try_join_next().is_some() {}
        match member.listening_term() {
            None => {}
            Some(term) if !member.is_warm() => {
                match propose(&member, Command::ColdStart, (own, term)).await {
                    Some(Ok(_)) => member.set_warm(),
                    outcome => tracing::debug!(?outcome, "the cold start is not recorded yet"),
                }
            }
            Some(term) => {
                let now = Instant::now();
                let is_dead = |name: &str| member.contacts().is_dead(name, now);
                let applied = member.replica.read();
                for command in member
                    .keeper
                    .lock()
                    .tick(&applied.state, term, now, is_dead)
                {
                    expiries.spawn(expire(member.clone(), command, (own, term)));
                }
            }
        }
        member.config.timers.next_tick().await;
    }
}

async fn expire(member: Arc<Member>, command: Command, leader: (MemberId, Term)) {
    let Command::Expire { key, .. } = command.clone() else {
        return;
    };
    match propose(&member, command, leader).await {
        Some(Ok(revision)) => tracing::info!(key, revision, "a lease has expired"),
        outcome => tracing::debug!(key, ?outcome, "a lease did not expire after all"),
    }
    if let Some(record) = member.keeper.lock().records.get_mut(&key) {
        record.ending = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Change, Terms, Write};

    const TICK: Duration = Duration::from_millis(50);

    /// A leader, and one lease of a second with a grace of ten, held from `cp2`.
    struct Leader {
        keeper: Keeper,
        state: State,
        now: Instant,
    }

    impl Leader {
        fn new() -> Self {
            let terms = Terms {
                holder: "holder".into(),
                period: Duration::from_secs(1),
                grace: Some(Duration::from_secs(10)),
                ends_with: Some("cp2".into()),
            };
            let mut state = State::default();
            let claim = Write::new("lease", Change::Claim("".into(), terms), None);
            state.apply(Command::Write(claim)).unwrap();
            Self {
                keeper: Keeper::default(),
                state,
                now: Instant::now(),
            }
        }

        /// Listens for a number of ticks, and counts the expiries proposed.
        fn listen(&mut self, term: Term, ticks: u32) -> usize {
            let tick = |_| {
                self.now += TICK;
                self.keeper
                    .tick(&self.state, term, self.now, |_| false)
                    .len()
            };
            (0..ticks).map(tick).sum()
        }

        fn renew(&mut self, holder: &str) -> Option<Revision> {
            let entry = self.state.get("lease").unwrap();
            self.keeper
                .renew(entry, holder, self.now, SystemTime::UNIX_EPOCH)
        }
    }

    #[test]
    fn a_lease_expires_once_a_period_after_its_holders_last_renewal() {
        let mut leader = Leader::new();
        assert_eq!(leader.listen(1, 15), 0);
        assert_eq!(leader.renew("holder"), Some(2));
        assert_eq!(leader.listen(1, 15), 0);
        assert_eq!(leader.renew("another"), None);
        assert_eq!(leader.listen(1, 15), 1);
    }

    #[test]
    fn time_in_which_nobody_listened_does_not_count() {
        let mut leader = Leader::new();
        assert_eq!(leader.listen(1, 15), 0);
        leader.now += Duration::from_secs(60);
        assert_eq!(leader.listen(1, 15), 0, "after a stall");
        assert_eq!(leader.listen(2, 15), 0, "in a new term");
        assert_eq!(leader.listen(2, 15), 1);
    }

    #[test]
    fn frequent_short_lapses_do_not_keep_a_lease_alive_for_ever() {
        let mut leader = Leader::new();
        let expiries = [(); 4].map(|()| {
            leader.now += LAPSE * 2;
            leader.listen(1, 7)
        });
        assert_eq!(expiries, [0, 0, 0, 1]);
    }

    #[test]
    fn an_excused_lease_lasts_for_its_grace_and_cannot_be_renewed() {
        let mut leader = Leader::new();
        leader.state.apply(Command::ColdStart).unwrap();
        assert_eq!(leader.renew("holder"), None);
        assert_eq!(leader.listen(1, 195), 0);
        assert_eq!(leader.listen(1, 10), 1);
    }

    #[test]
    fn a_lease_ends_early_with_its_holders_board() {
        let Leader {
            mut keeper,
            state,
            now,
        } = Leader::new();
        assert_eq!(keeper.tick(&state, 1, now, |board| board == "cp2").len(), 1);
    }
}
