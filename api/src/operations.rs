//! The routes behind `quorumpi member`, `backup`, `recover` and `upgrade`.
//!
//! | route | what it does | needs a quorum |
//! |---|---|---|
//! | `GET members` | gives a [`MemberList`] | no |
//! | `DELETE members/NAME` | removes a member | yes |
//! | `POST members/NAME/transfer` | makes it the leader | yes |
//! | `POST members/NAME/recover` | goes on from it alone | must have none |
//! | `POST backup` | gives a backup | yes, unless `?local=true` |
//! | `POST restore` | takes a backup, and gives [`Restored`] | yes |
//! | `GET`, `PUT`, `DELETE backup-schedule` | take a [`Schedule`], and give [`Scheduled`] | yes |
//! | `POST backup-on-members` | has each member save one to its card, for an upgrade | yes |
//! | `releases`, and below | takes a bundle to the boards: see [`release`](crate::release) | yes |
//!
//! Any user may list the members. The rest take a role that allows the verb on the URL. A backup is
//! asked for with `POST`, so that a role that may only read cannot get the cluster's keys.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What every one of these routes begins with.
pub const PREFIX: &str = "/quorumpi/v1/";
/// The shortest time between scheduled backups.
pub const MIN_EVERY_SECONDS: u64 = 10;
/// The longest: a year.
pub const MAX_EVERY_SECONDS: u64 = 365 * 86_400;
/// The most scheduled backups that a member keeps.
pub const MAX_KEEP: u16 = 100;

/// The members, as one of them knows them.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberList {
    /// The member whose view this is.
    pub seen_by: String,
    /// Whether it hears a majority.
    pub quorum: bool,
    /// One sentence on what that means.
    pub summary: String,
    /// Every member, by name.
    pub members: Vec<Member>,
}

/// One member. Its figures are those of its last answer, and absent if it has given none.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// The board's name.
    pub name: String,
    /// Its Raft id.
    pub id: u64,
    /// The board's address.
    pub address: String,
    /// Its part in Raft.
    pub role: Role,
    /// Whether it answers.
    pub reachable: bool,
    /// Its Raft term.
    pub term: Option<u64>,
    /// The index of the last entry in its log.
    pub log_index: Option<u64>,
    /// How many entries it has yet to apply, to reach the member that is furthest.
    pub lag: Option<u64>,
    /// How long ago it answered.
    pub last_contact_millis: Option<u64>,
}

/// A member's part in Raft.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It orders the writes.
    Leader,
    /// It votes.
    Follower,
    /// It copies the log, and counts in no majority.
    Learner,
}

/// The answer to a restore.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Restored {
    /// The revision from which the cluster goes on.
    pub revision: u64,
}

/// When every member saves a backup to its own card.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Schedule {
    /// The time between backups.
    pub every_seconds: u64,
    /// How many of the latest are kept.
    pub keep: u16,
}

/// The schedule, and what has come of it on one member.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scheduled {
    /// The member that answers.
    pub seen_by: String,
    /// The schedule, if there is one.
    pub schedule: Option<Schedule>,
    /// Its backups, oldest first.
    pub files: Vec<ScheduledFile>,
}

/// A backup on a member's card.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct ScheduledFile {
    /// The revision that it holds.
    pub revision: u64,
    /// When it was taken, in cluster time.
    pub time: Timestamp,
    /// Its path on the board.
    pub path: String,
}
