//! The built-in alerts. `docs/runbook.md` has an entry for each name.
//!
//! A member works them out from what it has at hand, so it can give them without a quorum. Those
//! about the store come from the API server, and those about nodes from [`of_nodes`].

use std::{collections::BTreeMap, fmt};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::board::{Report, is_ready};

/// The most of a board's own words that an alert repeats.
const MAX_MESSAGE_BYTES: usize = 512;

/// What an alert is about.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Name {
    NoQuorum,
    MemberDown,
    MembersDiffer,
    FrequentElections,
    SlowDisk,
    DiskNearlyFull,
    QuotaNearlyFull,
    ClockSkew,
    LeaseExpired,
    NodeNotReady,
    NetworkBroken,
    DaemonCrashLooping,
    PodCrashLooping,
    BackupOverdue,
    MixedVersions,
    UnderVoltage,
    HighTemperature,
    /// One that only a later release knows.
    #[serde(other)]
    Other,
}

impl Name {
    /// Every alert that this release raises.
    pub const ALL: [Self; 17] = {
        use Name::*;
        [
            NoQuorum,
            MemberDown,
            MembersDiffer,
            FrequentElections,
            SlowDisk,
            DiskNearlyFull,
            QuotaNearlyFull,
            ClockSkew,
            LeaseExpired,
            NodeNotReady,
            NetworkBroken,
            DaemonCrashLooping,
            PodCrashLooping,
            BackupOverdue,
            MixedVersions,
            UnderVoltage,
            HighTemperature,
        ]
    };

    /// Whether an upgrade is refused while it fires. The rest make a restart no riskier.
    pub fn stops_upgrades(self) -> bool {
        !matches!(
            self,
            Self::PodCrashLooping | Self::BackupOverdue | Self::MixedVersions
        )
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Something that needs attention.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Alert {
    /// What it is about.
    pub name: Name,
    /// The board, unless it is about the whole cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub board: String,
    /// The cause and the cure, in a sentence.
    pub message: String,
}

impl Alert {
    /// An alert about `board`, which may be empty.
    pub fn new(name: Name, board: &str, message: impl Into<String>) -> Self {
        Self {
            name,
            board: board.into(),
            message: message.into(),
        }
    }
}

/// The alerts that follow from the Nodes. What a silent board last said of itself is left out.
pub fn of_nodes<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<Alert> {
    let (mut alerts, mut versions) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for node in nodes {
        let name = node.name_any();
        if !is_ready(node) {
            let message =
                format!("node {name} is not ready; `kubectl describe node {name}` says why");
            alerts.push(Alert::new(Name::NodeNotReady, &name, message));
        } else if let Some(report) = Report::of(node) {
            let own = report.alerts.iter();
            alerts.extend(own.map(|it| Alert::new(it.name, &name, tame(&it.message))));
            let version = tame(&report.version);
            versions.entry(version).or_default().push(name);
        }
    }
    if versions.len() > 1 {
        let groups = versions.iter();
        let groups = groups.map(|(version, boards)| format!("{version} on {}", boards.join(", ")));
        let message = format!(
            "the boards run different versions: {}; unless an upgrade is under way, run \
             `quorumpi upgrade start` with the newest",
            Vec::from_iter(groups).join(" and ")
        );
        alerts.push(Alert::new(Name::MixedVersions, "", message));
    }
    alerts
}

/// A board's words, made fit for an administrator's terminal.
pub fn tame(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].replace(char::is_control, " ")
}
