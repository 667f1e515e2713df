//! What openraft needs from us: types, a log, a state machine with snapshots, and a network.

pub(crate) mod log;
mod machine;
mod network;
pub(crate) mod snapshot;
#[cfg(test)]
mod tests;
pub(crate) mod writer;

use std::sync::Arc;

use openraft::{SnapshotPolicy, type_config::alias};
use openraft_rt_tokio::TokioRuntime;

pub(crate) use self::machine::Machine;
use self::network::Network;
use crate::{Config, OpenError, identity::Seat, member::Member, proposals::Proposal, roster::Node};

/// In the simulation, openraft's random numbers come from the seed.
#[cfg(test)]
pub(crate) type Runtime = openraft::rt::deterministic_rng::DeterministicRng<TokioRuntime>;
#[cfg(not(test))]
type Runtime = TokioRuntime;

pub(crate) type MemberId = u64;
pub(crate) type Term = u64;

openraft::declare_raft_types!(
    /// The standard leader id gives textbook Raft, with at most one leader in a term.
    pub(crate) Types:
        D = Proposal,
        R = (),
        Node = Node,
        LeaderId = openraft::impls::leader_id_std::LeaderId<Term, MemberId>,
        AsyncRuntime = Runtime,
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type LogEntry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// Starts Raft for a member that has its seat on disk.
pub(crate) async fn start(
    member: &Member,
    seat: &Seat,
    machine: Machine,
) -> Result<Raft, OpenError> {
    member.log.own((seat.cluster, seat.id)).map_err(failed)?;
    member.replica.belong_to(seat.cluster);
    let settings = Arc::new(settings(&member.config).validate().map_err(failed)?);
    let network = Network(member.peers.clone());
    let raft = Raft::new(seat.id, settings, network, member.log.clone(), machine)
        .await
        .map_err(failed)?;
    if seat.roster.index == 0 && !raft.is_initialized().await.map_err(failed)? {
        // Every founder writes the same first entry, so any of them can be the first leader.
        let founders = seat.roster.nodes.clone();
        raft.initialize(founders).await.map_err(failed)?;
    }
    Ok(raft)
}

/// Makes a call to Raft that goes on even if its caller gives up.
///
/// When Raft has stopped, as it does on a full disk, the first call to notice collects the reason.
/// If that one is dropped meanwhile, openraft panics in every later one.
pub(crate) async fn call<F>(raft: &Raft, call: impl FnOnce(Raft) -> F) -> F::Output
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    match tokio::spawn(call(raft.clone())).await {
        Ok(output) => output,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The whole runtime is ending, and this caller with it.
        Err(_) => std::future::pending().await,
    }
}

fn failed(error: impl ToString) -> OpenError {
    OpenError::Raft(error.to_string())
}

fn settings(config: &Config) -> openraft::Config {
    openraft::Config {
        // Failure is detected by `contacts`, and elections are started by `election`. openraft's
        // own heartbeats, which confirm reads, and its votes do wait behind a disk, for this long.
        enable_elect: false,
        // A read sends one at once, so this only keeps an idle leader's right to write fresh.
        heartbeat_interval: 1000,
        election_timeout_min: 5000,
        election_timeout_max: 5001,
        install_snapshot_timeout: 120_000,
        // A restarted leader may have lost entries that it sent but had not synced. If it led on in
        // the same term, it would give their places to others.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(config.snapshot_every),
        max_in_snapshot_log_to_keep: config.snapshot_every / 64,
        ..openraft::Config::default()
    }
}
