//! What an agent says of its board, beyond what a Node's status has room for.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::{alert::Alert, release::Formats, setup::Setup};

/// The annotation on a Node that holds its [`Report`].
pub const ANNOTATION: &str = "quorumpi.io/board";
/// The longest report that is read.
const MAX_REPORT_BYTES: usize = 16 << 10;

/// One board's report. It holds no reading that drifts, so an idle board never writes it again.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The version that it runs.
    pub version: String,
    /// Its timing profile, from its setup or else its file.
    pub timing: String,
    /// What its agent started with.
    pub setup: Setup,
    /// Whether that is not yet its lasting setup, or is about to be replaced.
    pub on_trial: bool,
    /// What its version reads and writes.
    pub formats: Formats,
    /// Why its last trial failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// What is wrong with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alerts: Vec<Alert>,
}

/// A trial after which a board went back to what it ran before.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Failure {
    /// The id of the turn that ordered it.
    pub turn: String,
    /// What was tried.
    pub setup: Setup,
    /// What went wrong.
    pub why: String,
}

impl Report {
    /// A Node's report. One with no agent, or with an earlier release's, has none.
    pub fn of(node: &Node) -> Option<Self> {
        let text = node.annotations().get(ANNOTATION)?;
        serde_json::from_str(Some(text).filter(|it| it.len() <= MAX_REPORT_BYTES)?).ok()
    }
}

/// Whether a Node's Ready condition is true.
pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|it| &it.conditions).flatten();
    conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}
