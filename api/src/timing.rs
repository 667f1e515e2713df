//! The timing profiles: how long each part waits before it treats silence as failure.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

/// How long a node has to report after a cold start of the cluster or an announced agent restart.
pub const NODE_STARTUP_GRACE: Duration = Duration::from_secs(120);

/// A named set of timers, chosen for the whole cluster.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// For live demos.
    #[default]
    Fast,
    /// The timers of a stock cluster.
    Upstream,
    /// For following an election by eye.
    Slow,
}

/// The timers of one [`Profile`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Timing {
    /// How often members ping each other, and the Raft leader its followers.
    pub heartbeat: Duration,
    /// How long the leader must be silent before an election, if its board does not answer either.
    pub election_if_dead: Duration,
    /// How long the leader must be silent before an election, if its board's kernel still answers.
    pub election_if_alive: Duration,
    /// The period of the scheduler's and the controller manager's leases.
    pub component_lease: Duration,
    /// Whether such a lease ends early once its holder's board is known to be dead.
    pub end_dead_holders_lease: bool,
    /// How long a node may be silent before it turns NotReady.
    pub node_lease: Duration,
    /// How often an agent renews its node's lease.
    pub node_heartbeat: Duration,
    /// How long a pod stays on a NotReady node, unless its own tolerations say otherwise.
    pub default_toleration: Duration,
}

/// The autoscaler's timers in one [`Profile`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Autoscaling {
    /// How often it looks at what the pods use.
    pub period: Duration,
    /// How long fewer pods must have been enough before it scales down, unless it says otherwise.
    pub stabilization: Duration,
}

impl Profile {
    /// Every profile.
    pub const ALL: [Self; 3] = [Self::Fast, Self::Upstream, Self::Slow];

    /// The autoscaler's timers.
    pub const fn autoscaling(self) -> Autoscaling {
        let (period, stabilization) = match self {
            Self::Fast => (2, 10),
            Self::Slow => (5, 60),
            Self::Upstream => (15, 300),
        };
        Autoscaling {
            period: Duration::from_secs(period),
            stabilization: Duration::from_secs(stabilization),
        }
    }

    /// The profile's timers.
    pub const fn timing(self) -> Timing {
        let (ms, s) = (Duration::from_millis, Duration::from_secs);
        match self {
            Self::Fast => Timing {
                heartbeat: ms(50),
                election_if_dead: ms(120),
                election_if_alive: ms(2000),
                component_lease: s(1),
                end_dead_holders_lease: true,
                node_lease: s(3),
                node_heartbeat: ms(500),
                default_toleration: s(1),
            },
            Self::Upstream => Timing {
                heartbeat: ms(100),
                election_if_dead: ms(1200),
                election_if_alive: ms(1200),
                component_lease: s(15),
                end_dead_holders_lease: false,
                node_lease: s(50),
                node_heartbeat: s(10),
                default_toleration: s(300),
            },
            Self::Slow => Timing {
                heartbeat: ms(250),
                election_if_dead: s(6),
                election_if_alive: s(6),
                component_lease: s(10),
                end_dead_holders_lease: false,
                node_lease: s(15),
                node_heartbeat: s(3),
                default_toleration: s(15),
            },
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fast => "fast",
            Self::Upstream => "upstream",
            Self::Slow => "slow",
        })
    }
}

/// A name that is not a timing profile's.
#[derive(Debug, thiserror::Error)]
#[error("there is no timing profile {0:?}; choose fast, upstream or slow")]
pub struct UnknownProfile(String);

impl FromStr for Profile {
    type Err = UnknownProfile;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|profile| profile.to_string() == name)
            .ok_or_else(|| UnknownProfile(name.to_owned()))
    }
}
