//! What containers use: as an agent reports it, and as the API serves it in `metrics.k8s.io`.
//!
//! Readings are taken when somebody asks, and are never stored.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{
    api::resource::Quantity,
    apis::meta::v1::{ObjectMeta, Time},
};
use serde::{Deserialize, Serialize};

/// Where an agent serves its [`Report`].
pub const AGENT_PATH: &str = "/stats/usage";
/// The API's group.
pub const GROUP: &str = "metrics.k8s.io";
/// The same, with its version.
pub const API_VERSION: &str = "metrics.k8s.io/v1beta1";

/// What a container, or a whole board, uses.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Usage {
    /// Processor time, in billionths of a core.
    pub nanocores: u64,
    /// Memory, without the cached files that the kernel can drop at once.
    pub bytes: u64,
}

impl Usage {
    /// The same, as the API shows it.
    pub fn quantities(self) -> BTreeMap<String, Quantity> {
        let cpu = format!("{}n", self.nanocores);
        let memory = format!("{}Ki", self.bytes.div_ceil(1024));
        let both = [("cpu", cpu), ("memory", memory)];
        both.map(|(name, text)| (name.into(), Quantity(text)))
            .into()
    }
}

/// One agent's readings.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The time over which processor use is averaged.
    pub window_millis: u64,
    /// The whole board.
    pub node: Usage,
    /// By each pod's uid, and then by its containers' names.
    pub pods: BTreeMap<String, BTreeMap<String, Usage>>,
}

/// A pod's readings.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct PodMetrics {
    /// The pod's name, namespace and labels.
    pub metadata: ObjectMeta,
    /// When the window ended.
    pub timestamp: Time,
    /// How long it was, such as `2.5s`.
    pub window: String,
    /// Each running container.
    pub containers: Vec<ContainerMetrics>,
}

/// A container's readings.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ContainerMetrics {
    /// Its name in the pod.
    pub name: String,
    /// `cpu` and `memory`.
    pub usage: BTreeMap<String, Quantity>,
}
