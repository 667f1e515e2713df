//! The record of upgrades. It holds all of one's progress, so any board can carry it on.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::{Conditions, kind};
use crate::{release::Release, setup::Setup};

/// The state of an [`Update`] that every board has taken.
pub const COMPLETED: &str = "Completed";
/// The state of one that is under way, or was given up.
pub const PARTIAL: &str = "Partial";
/// The most updates that the history holds.
pub const MAX_HISTORY: usize = 50;

kind! {
    /// The cluster's version.
    ClusterVersion(VersionSpec, VersionStatus) in "config.openshift.io" as "clusterversions"
}

/// What an administrator asks for.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VersionSpec {
    /// The release to go to. Each change of it is one request, which is accepted or refused once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_update: Option<Release>,
}

/// Where the cluster is.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VersionStatus {
    /// The release that it runs, or is going to.
    pub desired: Release,
    /// Its updates, the newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Update>,
    /// The generation of the last request that was accepted or refused.
    pub observed_generation: i64,
    /// Available, Progressing, Failing, Upgradeable and ReleaseAccepted.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The one board that may restart now. OpenShift has no such field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
}

/// One move to a release.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Update {
    /// The release.
    #[serde(flatten)]
    pub release: Release,
    /// [`COMPLETED`] or [`PARTIAL`].
    pub state: String,
    /// When it began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_time: Option<Time>,
    /// When it was completed or given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
}

/// An order to one board, to restart with another release or other settings. There is room for only
/// one, so two boards are never told at once.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Turn {
    /// Tells this order from any other.
    pub id: String,
    /// The board.
    pub board: String,
    /// What it is to run.
    pub setup: Setup,
    /// How long it has to become healthy.
    pub trial_seconds: i64,
}

impl VersionStatus {
    /// The update that is under way.
    pub fn under_way(&self) -> Option<&Update> {
        let latest = self.history.first();
        latest.filter(|update| update.completion_time.is_none())
    }

    /// The last release that every board ran.
    pub fn last_completed(&self) -> Option<&Release> {
        let completed = self.history.iter().find(|it| it.state == COMPLETED);
        completed.map(|update| &update.release)
    }

    /// Where a rollback leads: to the release from which the latest update set out. There is none if
    /// that update itself only led back, or was made with packages.
    pub fn previous(&self) -> Option<&Release> {
        let (latest, earlier) = self.history.split_first()?;
        let origin = &earlier.iter().find(|it| it.state == COMPLETED)?.release;
        (origin.image != latest.release.image || latest.state != COMPLETED).then_some(origin)
    }
}
