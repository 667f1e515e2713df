//! Leases that are renewed in memory, and the fence that makes them safe.
//!
//! Upstream renews a Lease by rewriting it, which would wear out an SD card. Our daemons post a
//! [`Claim`] to the Lease's `claim` subresource instead. Taking the lease is a Raft write that
//! raises its *epoch*; renewing it touches only the Raft leader's memory; and its expiry is another
//! Raft write, which watchers see as the [`EXPIRED_ANNOTATION`].

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::PostParams};
use serde::{Deserialize, Serialize};

/// The namespace of the components' leases.
pub const SYSTEM_NAMESPACE: &str = "kube-system";
/// The namespace of the nodes' leases, each named after its node.
pub const NODE_NAMESPACE: &str = "kube-node-lease";
/// The name of the scheduler's lease.
pub const SCHEDULER: &str = "kube-scheduler";
/// The name of the controller manager's lease.
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
/// The name of the operators' lease.
pub const OPERATORS: &str = "quorumpi-operators";
/// The subresource that takes a [`Claim`] and answers with a [`Verdict`].
pub const CLAIM_SUBRESOURCE: &str = "claim";
/// The annotation in which the API server shows a claimed Lease's epoch.
pub const EPOCH_ANNOTATION: &str = "quorumpi.io/epoch";
/// The annotation that is `"true"` on a claimed Lease whose holder has fallen silent.
pub const EXPIRED_ANNOTATION: &str = "quorumpi.io/expired";
/// The request header that carries a [`Fence`].
pub const FENCE_HEADER: &str = "x-quorumpi-fence";

/// A request to take, renew or revive a Lease, whichever applies.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// Who asks.
    pub holder_identity: String,
    /// How long the lease lasts without a renewal.
    pub lease_duration_seconds: u32,
    /// The control-plane board on which the holder runs, if the lease should end when that dies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends_with_board: Option<String>,
    /// A node's agent is about to restart, and asks for the start-up grace to come back in.
    #[serde(default)]
    pub restarting: bool,
}

/// The answer to a [`Claim`].
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// The lease's epoch if the claimant holds it, and nothing if another does. An epoch is the
    /// revision of the write that granted the lease.
    pub epoch: Option<u64>,
    /// Cluster time.
    pub now: Timestamp,
}

impl Claim {
    /// Sends the claim for the Lease `namespace/name`.
    pub async fn send(
        &self,
        client: &Client,
        namespace: &str,
        name: &str,
    ) -> kube::Result<Verdict> {
        Api::<Lease>::namespaced(client.clone(), namespace)
            .create_subresource(CLAIM_SUBRESOURCE, name, &PostParams::default(), self)
            .await
    }
}

/// Whether the store has declared this Lease's holder silent.
pub fn has_expired(lease: &Lease) -> bool {
    let expired = lease.annotations().get(EXPIRED_ANNOTATION);
    expired.is_some_and(|value| value == "true")
}

/// The lease under which a write is made, written `NAMESPACE/NAME=EPOCH`. The store rejects the
/// write unless that lease is unexpired and still at that epoch.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Fence {
    /// The Lease's namespace.
    pub namespace: String,
    /// The Lease's name.
    pub name: String,
    /// The epoch at which the writer was granted it.
    pub epoch: u64,
}

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}={}", self.namespace, self.name, self.epoch)
    }
}

/// Text that is not a [`Fence`].
#[derive(Debug, thiserror::Error)]
#[error("the {FENCE_HEADER} header must read NAMESPACE/NAME=EPOCH, not {0:?}")]
pub struct MalformedFence(String);

impl FromStr for Fence {
    type Err = MalformedFence;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (lease, epoch) = text.split_once('=')?;
            let (namespace, name) = lease.split_once('/')?;
            Some(Self {
                namespace: namespace.into(),
                name: name.into(),
                epoch: epoch.parse().ok()?,
            })
        };
        parse().ok_or_else(|| MalformedFence(text.into()))
    }
}
