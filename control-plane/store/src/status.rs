//! One member's account of the cluster, in words that a user can be shown.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use crate::{Fault, QUORUM_TIMEOUT, Revision, roster::majority};

/// The cluster as one member sees it.
#[derive(Clone, Debug)]
pub struct Status {
    /// The member whose view this is.
    pub name: String,
    /// The leader, if this member is in touch with one.
    pub leader: Option<String>,
    /// If this member leads, when a majority's confirmation of that runs out. No two members ever
    /// claim the same moment: a new leader claims none until its predecessor's must have passed.
    pub leading_until: Option<Instant>,
    /// Whether this member is asking for votes.
    pub campaigning: bool,
    /// Its Raft term.
    pub term: u64,
    /// The latest revision that it has applied.
    pub revision: Revision,
    /// Every member, itself and learners included, by name. A board that has yet to be taken into
    /// a cluster gives those in its configuration.
    pub members: Vec<MemberStatus>,
    /// Set once it has heard no majority for [`QUORUM_TIMEOUT`].
    pub no_quorum: Option<NoQuorum>,
    /// Why its store has stopped, if it has.
    pub failure: Option<String>,
    /// Why it is not a member, if it waits to be taken in or has been removed.
    pub outside: Option<String>,
    /// Whether it is a member, and a majority of the voters answers.
    pub majority: bool,
}

/// How one member is heard by another.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct MemberStatus {
    /// Its name.
    pub name: String,
    /// Its Raft id, which no other folder has had or will have. 0 if the observer is still blank.
    pub id: u64,
    /// Whether it votes. If not it is a learner, which copies the log and counts in no majority.
    pub voter: bool,
    /// Where it listens for members.
    pub address: SocketAddr,
    /// Whether it answers pings.
    pub reachable: bool,
    /// Whether it takes requests: it has a quorum, and keeps up with the log.
    pub serving: bool,
    /// The time since its last answer, or since the observer started.
    pub silent_for: Duration,
    /// Why it does not answer, if more is known than that.
    pub absence: Option<Absence>,
    /// How many seconds its board's clock is ahead of cluster time, if it and a majority answer.
    pub clock_ahead_seconds: Option<i64>,
}

/// What a member last said of its log and its disk.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Health {
    /// Its Raft term. This and the next two are unknown until it has answered.
    pub term: Option<u64>,
    /// The index of the last entry in its log.
    pub logged: Option<u64>,
    /// The index of the last entry that it has applied.
    pub applied: Option<u64>,
    /// How long its present sync has taken, or else one of the last ten seconds.
    pub sync_time: Duration,
    /// Why its store has stopped, if its daemon is there to say so.
    pub fault: Option<Fault>,
    /// The revision at which its state was last compared with the observer's, if they differed.
    pub differs_at: Option<Revision>,
}

/// Why a member does not answer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Absence {
    /// It was admitted, or listed as a founder, and has never come.
    NeverArrived,
    /// Its board answers with a blank folder.
    Blank,
    /// Its board answers with another cluster's history.
    OtherCluster,
    /// It calls from this address, but does not answer at the one that it gives.
    CallsFrom(IpAddr),
}

impl Status {
    /// How many members answer, this one and learners included.
    pub fn reachable(&self) -> usize {
        self.members.iter().filter(|m| m.reachable).count()
    }

    /// Whether a majority of the voters answers.
    pub fn has_majority(&self) -> bool {
        self.majority
    }

    /// One sentence on whether writes go on, and how many more failures they would survive.
    pub fn summary(&self) -> String {
        if let Some(outside) = &self.outside {
            return outside.clone();
        }
        if let Some(failure) = &self.failure {
            return format!("{}'s store has stopped: {failure}", self.name);
        }
        if let Some(no_quorum) = &self.no_quorum {
            return no_quorum.to_string();
        }
        let voters = self.members.iter().filter(|m| m.voter);
        let (all, reachable) = (
            voters.clone().count(),
            voters.filter(|m| m.reachable).count(),
        );
        let spare = reachable
            .checked_sub(majority(all))
            .filter(|_| self.majority);
        let outlook = match (spare, &self.leader) {
            (None, _) => "waiting for a majority".into(),
            (_, None) => "electing a leader".into(),
            (Some(0), _) => "writes continue; one more failure stops them".into(),
            (Some(spare), _) => format!("writes continue, and would with {spare} fewer"),
        };
        let learners = match self.members.len() - all {
            0 => String::new(),
            1 => ", and 1 learner".into(),
            count => format!(", and {count} learners"),
        };
        format!("{reachable} of {all} members{learners}: {outlook}")
    }
}

/// Who is missing, when too many are.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct NoQuorum {
    members: usize,
    silent: Vec<(String, Duration)>,
}

impl NoQuorum {
    /// Judges from how long each of the voters that do not answer has been silent.
    pub(crate) fn among(members: usize, silent: Vec<(String, Duration)>) -> Option<Self> {
        let lost = silent.iter().filter(|(_, time)| *time >= QUORUM_TIMEOUT);
        (members - lost.count() < majority(members)).then_some(Self { members, silent })
    }
}

impl fmt::Display for NoQuorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self.silent.chunk_by(|a, b| a.1.as_secs() == b.1.as_secs());
        let groups = groups.map(|group| {
            let names: Vec<_> = group.iter().map(|(name, _)| name.as_str()).collect();
            format!(
                "{} silent for {}s",
                names.join(" and "),
                group[0].1.as_secs()
            )
        });
        write!(
            f,
            "no quorum: {} of {} members reachable ({}); {} are needed",
            self.members - self.silent.len(),
            self.members,
            groups.collect::<Vec<_>>().join(", "),
            majority(self.members),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(silences: &[u64]) -> Option<String> {
        let silent = (1..).zip(silences).filter(|(_, seconds)| **seconds > 0);
        let silent = silent.map(|(n, seconds)| (format!("cp{n}"), Duration::from_secs(*seconds)));
        NoQuorum::among(silences.len(), silent.collect()).map(|no_quorum| no_quorum.to_string())
    }

    #[test]
    fn the_message_counts_the_members_and_names_the_silent_ones() {
        assert_eq!(verdict(&[0, 0, 12]), None);
        assert_eq!(
            verdict(&[0, 12, 12]).unwrap(),
            "no quorum: 1 of 3 members reachable (cp2 and cp3 silent for 12s); 2 are needed"
        );
        assert_eq!(
            verdict(&[0, 0, 9, 2]).unwrap(),
            "no quorum: 2 of 4 members reachable (cp3 silent for 9s, cp4 silent for 2s); 3 are needed"
        );
    }
}
