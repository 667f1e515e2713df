//! One address for the API, held by one board at a time.
//!
//! | module | its job |
//! |---|---|
//! | `rule` | decides, purely, whether this board should hold it |
//! | `interface` | puts it on the network interface, and takes it off |
//! | `arp` | tells the LAN where it is, and asks whether another board has it |
//! | `balancer` | spreads its connections over the API servers |

mod arp;
mod balancer;
mod interface;
mod rule;

use std::{
    io,
    time::{Duration, Instant},
};

use quorumpi_api::config::{API_PORT, BoardConfig};
use quorumpi_store::{Status, Store, Timers};

use self::{
    arp::Arp,
    balancer::Balancer,
    interface::Interface,
    rule::{Action, Leader, Observation, Rule},
};
use crate::{Error, listen};

/// The time between ARP probes.
const PROBE_PAUSE: Duration = Duration::from_millis(50);
/// A member that has been silent for this long may well be gone, whatever the election timers say.
const DOUBT: Duration = Duration::from_millis(500);
/// A little more than the time between a leader's pings.
const JUST_HEARD: Duration = Duration::from_millis(120);

pub(crate) struct FloatingAddress {
    store: Store,
    rule: Rule,
    interface: Interface,
    arp: Arp,
    balancer: Balancer,
}

impl FloatingAddress {
    pub fn new(config: &BoardConfig, store: Store) -> Result<Self, Error> {
        let address = config.cluster.floating_address;
        let failed = |cause| Error::FloatingAddress {
            interface: config.interface.clone(),
            cause,
        };
        Ok(Self {
            rule: Rule::default(),
            interface: Interface::open(&config.interface, address).map_err(failed)?,
            arp: Arp::open(&config.interface, address).map_err(failed)?,
            balancer: Balancer::start(listen((address, API_PORT).into())?, store.clone()),
            store,
        })
    }

    pub async fn run(&mut self, timers: Timers) {
        // An earlier run of the daemon may have left it behind.
        self.release().await;
        let mut complaint = None;
        loop {
            let problem = self.step().await.err().map(|error| error.to_string());
            if let Some(problem) = problem.as_ref().filter(|_| problem != complaint) {
                tracing::warn!(problem, "cannot manage the floating address");
            }
            complaint = problem;
            if self.rule.is_probing() {
                tokio::time::sleep(PROBE_PAUSE).await;
            } else {
                timers.next_tick().await;
            }
        }
    }

    async fn step(&mut self) -> io::Result<()> {
        let status = self.store.status();
        let leader = leader(&status, self.store.is_cut_off());
        let rank = status
            .members
            .iter()
            .take_while(|m| m.name != status.name)
            .count();
        let rival = self.arp.heard_rival()?;
        // A follower gives the address up with or without carrier, and a board that has only just
        // heard another has it. So neither need ask.
        let mut others = status.members.iter().filter(|m| m.name != status.name);
        let carrier = leader == Leader::Another
            || others.any(|m| m.reachable && m.silent_for < JUST_HEARD)
            || self.interface.has_carrier().await?;
        match self.rule.decide(
            Observation {
                carrier,
                leader,
                rival,
                rank,
            },
            Instant::now(),
        ) {
            Action::Wait => Ok(()),
            Action::Probe => self.arp.probe(),
            action @ (Action::Take | Action::Keep) => {
                if action == Action::Take {
                    tracing::info!("taking the floating address");
                }
                self.interface.hold().await?;
                self.arp.announce()
            }
            Action::Release => {
                tracing::info!("giving up the floating address");
                self.release().await;
                Ok(())
            }
        }
    }

    pub async fn release(&mut self) {
        self.balancer.hang_up();
        if let Err(error) = self.interface.release().await {
            tracing::warn!(%error, "cannot remove the floating address; it will lapse by itself");
        }
    }
}

fn leader(status: &Status, is_cut_off: bool) -> Leader {
    let leader = status
        .members
        .iter()
        .find(|m| Some(&m.name) == status.leader.as_ref());
    match leader {
        // The others may have elected a successor, of which it has yet to hear.
        Some(member) if member.name == status.name && is_cut_off => Leader::Unknown,
        Some(member) if member.name == status.name => Leader::ThisBoard,
        Some(member) if member.silent_for < DOUBT => Leader::Another,
        // A majority will soon elect another. To hold the address until then would only draw
        // connections that are cut when it moves on to the winner.
        Some(_) if hears_a_majority(status) => Leader::Another,
        // A board that has stopped, or been left behind by a majority, has nothing to offer.
        _ if status.failure.is_some() || left_behind(status) => Leader::Another,
        _ => Leader::Unknown,
    }
}

fn hears_a_majority(status: &Status) -> bool {
    let voters = status.members.iter().filter(|m| m.voter);
    2 * voters.clone().filter(|m| m.silent_for < DOUBT).count() > voters.count()
}

fn left_behind(status: &Status) -> bool {
    let serves = |own| {
        status
            .members
            .iter()
            .any(|m| m.serving && (m.name == status.name) == own)
    };
    !serves(true) && serves(false)
}

#[cfg(test)]
mod tests {
    use quorumpi_store::MemberStatus;

    use super::*;

    /// cp1's view, when cp2 and cp3 have been silent for so many milliseconds.
    fn status(last_leader: Option<&str>, [cp2, cp3]: [u64; 2]) -> Status {
        let member = |(id, silence)| MemberStatus {
            name: format!("cp{id}"),
            id,
            voter: true,
            address: ([10, 76, 0, 11], 2380).into(),
            reachable: true,
            serving: true,
            silent_for: Duration::from_millis(silence),
            absence: None,
            clock_ahead_seconds: None,
        };
        Status {
            name: "cp1".into(),
            leader: last_leader.map(String::from),
            leading_until: None,
            campaigning: false,
            term: 2,
            revision: Default::default(),
            members: [(1, 0), (2, cp2), (3, cp3)].map(member).into(),
            no_quorum: None,
            failure: None,
            outside: None,
            majority: true,
        }
    }

    #[test]
    fn a_leader_that_is_cut_off_doubts_itself() {
        let status = status(Some("cp1"), [200, 200]);
        assert_eq!(leader(&status, false), Leader::ThisBoard);
        assert_eq!(leader(&status, true), Leader::Unknown);
    }

    #[test]
    fn only_a_board_that_expects_no_election_doubts_its_leader_early() {
        let seen = |last_leader, silences| leader(&status(last_leader, silences), false);
        assert_eq!(seen(Some("cp3"), [50, 900]), Leader::Another);
        assert_eq!(seen(Some("cp3"), [900, 900]), Leader::Unknown);
        assert_eq!(seen(Some("cp3"), [900, 50]), Leader::Another);
        assert_eq!(seen(None, [50, 9000]), Leader::Unknown);
    }
}
