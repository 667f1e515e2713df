//! The settings that an administrator changes with `kubectl patch`.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Conditions, kind};

/// The values of [`ConfigurationSpec::log_level`].
pub const LOG_LEVELS: &[&str] = &["error", "warn", "info", "debug"];
/// The log level unless one is set.
pub const DEFAULT_LOG_LEVEL: &str = "info";
/// The values of [`ConfigurationSpec::trial_seconds`].
pub const TRIAL_SECONDS: RangeInclusive<i64> = 10..=600;
/// Its default, which ends a trial before the cluster gives up on the board's agent.
pub const DEFAULT_TRIAL_SECONDS: i64 = 90;

kind! {
    /// The whole cluster's settings.
    ClusterConfiguration(ConfigurationSpec, ConfigurationStatus)
        in "config.quorumpi.io" as "clusterconfigurations"
}

/// The settings. The API server has checked each.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigurationSpec {
    /// The timing profile, if not the one in the boards' own files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<String>,
    /// How much the daemons log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_level: Option<String>,
    /// When every member saves a backup to its own card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backups: Option<Backups>,
    /// How long a board has to become healthy with a new release or setting, before it goes back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial_seconds: Option<i64>,
    /// Whether anyone on the LAN may see boards and Raft on the dashboard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_dashboard: Option<bool>,
}

/// A [`Schedule`](crate::operations::Schedule), in types that hold whatever a user may write.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Backups {
    /// The time between backups.
    pub every_seconds: i64,
    /// How many of the latest are kept.
    pub keep: i64,
}

/// What the boards run with.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigurationStatus {
    /// The generation of the spec that this is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The last timing profile that all boards had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<String>,
    /// The same for the log level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_level: Option<String>,
    /// Progressing and Degraded.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}
