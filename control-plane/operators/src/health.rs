//! How each part of the platform is, as a ClusterOperator's conditions.
//!
//! | condition | holds when |
//! |---|---|
//! | Available | at least one board does the part's job |
//! | Degraded | an alert that bears on it fires |
//! | Progressing | one of its boards has yet to take a release or a setting |
//! | Upgradeable | it is available, and no such alert is one that stops upgrades |
//!
//! Without a quorum nothing can be written or read, so the store and the API server are never seen
//! to be unavailable. `quorumpi status` says that.

use std::collections::BTreeSet;

use jiff::Timestamp;
use quorumpi_api::{
    alert::{Alert, Name, Name::*},
    lease,
    platform::{AVAILABLE, DEGRADED, OperandVersion, OperatorStatus, PROGRESSING, UPGRADEABLE},
};

use crate::{
    rollout::Progress,
    seen::{Board, Seen, common},
};

/// How long a member that is taking its turn may be away before that counts against a part.
const RESTART_MILLIS: u64 = 15_000;
/// The most alerts that one message repeats.
const MAX_CAUSES: usize = 8;
const AS_EXPECTED: &str = "AsExpected";

/// What does a part's job.
#[derive(Clone, Copy, PartialEq)]
enum Doer {
    /// Every member's control plane.
    Members,
    /// The one that holds this lease.
    Holder(&'static str),
    MembersAgents,
    Agents,
}

pub struct Part {
    pub name: &'static str,
    doer: Doer,
    alerts: &'static [Name],
}

#[rustfmt::skip]
pub const PARTS: [Part; 9] = [
    Part { name: "store", doer: Doer::Members, alerts: &[
        MemberDown, MembersDiffer, FrequentElections, SlowDisk, DiskNearlyFull, QuotaNearlyFull, ClockSkew, BackupOverdue,
    ] },
    Part { name: "kube-apiserver", doer: Doer::Members, alerts: &[MemberDown] },
    Part { name: "kube-scheduler", doer: Doer::Holder(lease::SCHEDULER), alerts: &[MemberDown] },
    Part { name: "kube-controller-manager", doer: Doer::Holder(lease::CONTROLLER_MANAGER), alerts: &[MemberDown] },
    Part { name: "nodes", doer: Doer::Agents, alerts: &[
        NodeNotReady, DaemonCrashLooping, DiskNearlyFull, UnderVoltage, HighTemperature, MixedVersions,
    ] },
    Part { name: "network", doer: Doer::Agents, alerts: &[NodeNotReady, NetworkBroken] },
    Part { name: "dns", doer: Doer::Agents, alerts: &[NodeNotReady, NetworkBroken] },
    Part { name: "ingress", doer: Doer::MembersAgents, alerts: &[NodeNotReady, NetworkBroken] },
    Part { name: STORAGE, doer: Doer::Agents, alerts: &[NodeNotReady, DiskNearlyFull] },
];
const STORAGE: &str = "storage";

/// What the parts are judged by.
pub struct Evidence<'a> {
    pub seen: &'a Seen,
    pub progress: &'a Progress,
    /// The boards that hold a volume which no ready board can reach.
    pub stranding: &'a BTreeSet<String>,
    pub now: Timestamp,
}

impl Part {
    pub fn status(&self, old: &OperatorStatus, evidence: &Evidence) -> OperatorStatus {
        let (seen, now, mut status) = (evidence.seen, evidence.now, old.clone());
        let alerts = seen.account.firing.iter();
        let alerts = Vec::from_iter(alerts.filter(|alert| self.suffers(alert, evidence)));
        let mut set =
            |type_, holds, why: (&str, &str)| status.conditions.set(type_, holds, why, now);

        let availability = self.availability(seen);
        match &availability {
            Ok(how) => set(AVAILABLE, true, (AS_EXPECTED, how)),
            Err(why) => set(AVAILABLE, false, ("NoBoardServes", why)),
        }
        match self.change(evidence) {
            Some((reason, what)) => set(PROGRESSING, true, (reason, &what)),
            None => set(PROGRESSING, false, (AS_EXPECTED, "")),
        }
        match alerts.first() {
            Some(first) => set(
                DEGRADED,
                true,
                (&first.name.to_string(), &self.causes(&alerts)),
            ),
            None => set(DEGRADED, false, (AS_EXPECTED, "")),
        }
        let grave = Vec::from_iter(alerts.into_iter().filter(|it| it.name.stops_upgrades()));
        match (grave.first(), &availability) {
            (Some(first), _) => set(
                UPGRADEABLE,
                false,
                (&first.name.to_string(), &self.causes(&grave)),
            ),
            (None, Err(why)) => set(UPGRADEABLE, false, ("NoBoardServes", why)),
            (None, Ok(_)) => set(UPGRADEABLE, true, (AS_EXPECTED, "")),
        }

        let own = seen.reports().filter(|(board, _)| self.is_on(board));
        if let Some(version) = common(own.map(|(_, report)| report.version.clone())) {
            let name = "operator".into();
            status.versions = vec![OperandVersion { name, version }];
        }
        status
    }

    fn is_on(&self, board: &Board) -> bool {
        board.is_member || self.doer == Doer::Agents
    }

    fn suffers(
        &self,
        alert: &Alert,
        Evidence {
            seen,
            progress,
            stranding,
            ..
        }: &Evidence,
    ) -> bool {
        let is_restarting = || {
            let mut members = seen.account.view.members.iter();
            progress.turn.as_ref() == Some(&alert.board)
                && members.any(|it| it.name == alert.board && it.silent_millis < RESTART_MILLIS)
        };
        let is_excused = match alert.name {
            MemberDown => is_restarting(),
            MixedVersions => progress.change.is_some(),
            NodeNotReady if self.name == STORAGE => !stranding.contains(&alert.board),
            _ => false,
        };
        let is_own = seen.board(&alert.board).is_none_or(|it| self.is_on(it));
        self.alerts.contains(&alert.name) && is_own && !is_excused
    }

    fn availability(&self, seen: &Seen) -> Result<String, String> {
        if let Doer::Holder(lease) = self.doer {
            let holder = seen.holder(lease).map(|board| format!("{board} is active"));
            return holder.ok_or_else(|| format!("no board holds the lease kube-system/{lease}"));
        }
        let is_spared = |name, board: &str| seen.alerts(name).all(|alert| alert.board != board);
        let members = seen.account.view.members.iter().map(|it| it.name.as_str());
        let boards = seen.boards.iter().filter(|board| self.is_on(board));
        let (all, faults): (Vec<&str>, &[Name]) = match self.doer {
            Doer::Members => (members.collect(), &[MemberDown]),
            _ => (
                boards.map(|it| &*it.name).collect(),
                &[NodeNotReady, NetworkBroken],
            ),
        };
        let faults = Vec::from_iter(faults.iter().filter(|name| self.alerts.contains(name)));
        let works = |board: &&&str| faults.iter().all(|&&name| is_spared(name, board));
        match all.iter().filter(works).count() {
            0 if self.doer != Doer::Members => Err(match all.len() {
                0 => "no board has registered as a node yet".into(),
                1..=MAX_CAUSES => format!("it works on none of {}", all.join(", ")),
                count => format!("it works on none of the {count} boards"),
            }),
            count => Ok(format!("it works on {count} of {} boards", all.len())),
        }
    }

    fn change(&self, Evidence { seen, progress, .. }: &Evidence) -> Option<(&'static str, String)> {
        let mut pending = progress.pending.iter().filter_map(|name| seen.board(name));
        if let Some(change) = &progress.change
            && let Some(next) = pending.find(|board| self.is_on(board))
        {
            return Some((
                "RollingOut",
                format!("{} has yet to take {change}", next.name),
            ));
        }
        let mut members = seen.account.view.members.iter();
        let learner = members.find(|it| !it.voter && self.doer == Doer::Members)?;
        Some(("MemberJoining", format!("{} is catching up", learner.name)))
    }

    fn causes(&self, alerts: &[&Alert]) -> String {
        let mut causes = Vec::from_iter(alerts.iter().take(MAX_CAUSES).map(|it| self.cause(it)));
        let more = alerts.len() - causes.len();
        causes.extend((more > 0).then(|| format!("`quorumpi status` has {more} more")));
        causes.join(". ")
    }

    /// An alert's message, without any figure that drifts and would have it written again and again.
    fn cause(
        &self,
        Alert {
            name,
            board,
            message,
        }: &Alert,
    ) -> String {
        match name {
            MemberDown if message.contains(" silent for ") => {
                format!("member {board} does not answer; check its cable and power")
            }
            MembersDiffer => "the members' states differ; `quorumpi status` says whose".into(),
            SlowDisk => format!("member {board}'s disk is slow; replace its card"),
            ClockSkew => format!("member {board}'s clock is far from cluster time"),
            QuotaNearlyFull => "the store is nearly full; delete some objects".into(),
            NodeNotReady if self.name == STORAGE => {
                format!("node {board} is not ready, so its volumes are out of reach")
            }
            _ => message.clone(),
        }
    }
}
