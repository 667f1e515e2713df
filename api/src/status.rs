//! One member's own view of the cluster, which it serves with or without a quorum.

use kube::Client;
use serde::{Deserialize, Serialize};

use crate::alert::{Alert, Name};

/// The route that answers with a [`ClusterView`].
pub const PATH: &str = "/quorumpi/v1/status";

/// Longer than any profile's time between pings.
const JUST_HEARD_MILLIS: u64 = 500;

/// All that [`PATH`] answers with. Given `?only=members`, it leaves out the nodes, and the alerts
/// about them and their pods.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Account {
    /// The view.
    #[serde(flatten)]
    pub view: ClusterView,
    /// The view's alerts, each with its name and board.
    #[serde(default)]
    pub firing: Vec<Alert>,
}

impl Account {
    /// Asks a member for its whole account.
    pub async fn ask(client: &Client) -> kube::Result<Self> {
        Self::get(client, PATH).await
    }

    /// Asks for the part that is about the members, which costs next to nothing.
    pub async fn of_members(client: &Client) -> kube::Result<Self> {
        Self::get(client, &format!("{PATH}?only=members")).await
    }

    async fn get(client: &Client, path: &str) -> kube::Result<Self> {
        let request = http::Request::get(path).body(Vec::new());
        client
            .request(request.map_err(kube::Error::HttpError)?)
            .await
    }

    /// Whether every member but this one votes, takes requests, and has only just been heard.
    pub fn can_spare(&self, member: &str) -> bool {
        let mut others = self.view.members.iter().filter(|it| it.name != member);
        let mut down = self.firing.iter().filter(|it| it.name == Name::MemberDown);
        others.all(|it| it.voter && it.silent_millis < JUST_HEARD_MILLIS)
            && down.all(|it| it.board == member)
    }
}

/// The cluster as one member sees it, from its local state.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterView {
    /// The member whose view this is.
    pub seen_by: String,
    /// Whether it hears a majority. If not, leases and nodes are as it last knew them.
    pub quorum: bool,
    /// One sentence on what that means.
    pub summary: String,
    /// The Raft leader, if it is in touch with one.
    pub leader: Option<String>,
    /// Its Raft term.
    pub term: u64,
    /// The latest revision that it has applied.
    pub revision: u64,
    /// Every member, itself included.
    pub members: Vec<MemberView>,
    /// The scheduler's and the controller manager's leases.
    pub leases: Vec<LeaseView>,
    /// Every node.
    pub nodes: Vec<NodeView>,
    /// What needs attention, a sentence each. A healthy cluster has none.
    pub alerts: Vec<String>,
}

/// A member of the store.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberView {
    /// The board's name.
    pub name: String,
    /// Its Raft id. A board that is reflashed gets a new one. 0 if it is not known.
    #[serde(default)]
    pub id: u64,
    /// Whether it votes. If not it is a learner, which counts in no majority.
    #[serde(default = "every_member_votes")]
    pub voter: bool,
    /// The board's address.
    pub address: String,
    /// Whether it answers pings.
    pub reachable: bool,
    /// How long ago it last did.
    pub silent_millis: u64,
}

/// A server that does not say has no learners.
fn every_member_votes() -> bool {
    true
}

/// A component's lease.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseView {
    /// The Lease's name.
    pub name: String,
    /// Its holder, as `BOARD_suffix`.
    pub holder: String,
    /// Its epoch.
    pub epoch: u64,
    /// Whether the holder has fallen silent.
    pub expired: bool,
}

/// A node.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeView {
    /// The Node's name.
    pub name: String,
    /// Whether its Ready condition is true.
    pub ready: bool,
    /// How many unfinished pods are bound to it.
    pub pods: usize,
}
