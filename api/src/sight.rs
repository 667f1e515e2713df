//! What the dashboard asks of each member. A member answers from its own state, quorum or none.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::{alert::Alert, chronicle::Moment, status::MemberView};

/// The route that gives any user a [`Sight`].
pub const PATH: &str = "/quorumpi/v1/sight";
/// The route that gives [`Objects`]. Whoever may `get` it may see all of the dashboard.
pub const OBJECTS_PATH: &str = "/quorumpi/v1/objects";
/// The service account in `kube-system` that may do so, and nothing else.
pub const ACCOUNT: &str = "dashboard";
/// The port on which a control-plane board serves the dashboard over TLS.
pub const PORT: u16 = 6444;
/// The one on which it shows boards and Raft over plain HTTP, if it has been opened to the room.
pub const ROOM_PORT: u16 = 6480;
/// The most nodes that are shown.
pub const MAX_NODES: usize = 32;
/// The most pods.
pub const MAX_PODS: usize = 200;
/// The most Deployments.
pub const MAX_DEPLOYMENTS: usize = 50;

/// The boards and Raft, as one member sees them. It names nothing that a user has made.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sight {
    /// The member.
    pub board: String,
    /// Its part in Raft.
    pub role: Role,
    /// The leader, if it is in touch with one.
    pub leader: Option<String>,
    /// Its term.
    pub term: u64,
    /// The index of the last entry in its log.
    pub logged: u64,
    /// The latest revision that it has applied.
    pub revision: u64,
    /// Whether it hears a majority, and takes requests.
    pub quorum: bool,
    /// Whether its network interface has the floating address.
    pub holds_address: bool,
    /// Every member, itself included.
    pub members: Vec<MemberView>,
    /// The components' leases.
    pub leases: Vec<Tenure>,
    /// The nodes.
    pub nodes: Vec<NodeSight>,
    /// What it has noted of late.
    pub moments: Vec<Moment>,
}

/// A member's part in Raft.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// It orders the writes.
    Leader,
    /// It has lost its leader, and seeks support.
    Candidate,
    /// It votes.
    Follower,
    /// It copies the log, and has no vote yet.
    Learner,
    /// It has stopped, has been removed, or waits to be taken in.
    #[default]
    Outside,
}

/// A component's lease.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tenure {
    /// The Lease's name.
    pub name: String,
    /// The holder's board.
    pub board: String,
    /// Its epoch.
    pub epoch: u64,
    /// Whether it has run out.
    pub expired: bool,
    /// How long a renewal lasts.
    pub period_millis: u64,
    /// How much of that is left. Only the leader knows.
    pub left_millis: Option<u64>,
}

/// A node.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct NodeSight {
    /// Its name.
    pub name: String,
    /// Its agent's address, once it has reported one.
    pub address: Option<Ipv4Addr>,
    /// Whether it is Ready.
    pub ready: bool,
}

/// The objects that the dashboard shows.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Objects {
    /// The first [`MAX_PODS`] pods.
    pub pods: Vec<PodSight>,
    /// How many others there are.
    pub more_pods: usize,
    /// The first [`MAX_DEPLOYMENTS`] Deployments.
    pub deployments: Vec<DeploymentSight>,
    /// The ClusterOperators.
    pub operators: Vec<OperatorSight>,
    /// The member's alerts.
    pub alerts: Vec<Alert>,
}

/// A pod.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct PodSight {
    pub namespace: String,
    pub name: String,
    /// Empty until it is bound.
    pub node: String,
    /// The tag of its first container's image.
    pub version: String,
    pub ready: bool,
    /// The word in the STATUS column of `kubectl get pods`.
    pub status: String,
}

/// A Deployment.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct DeploymentSight {
    pub namespace: String,
    pub name: String,
    /// The tag of its template's first image.
    pub version: String,
    pub wanted: i32,
    pub ready: i32,
}

/// A ClusterOperator.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct OperatorSight {
    pub name: String,
    pub available: bool,
    pub progressing: bool,
    pub degraded: bool,
}
