//! The Service proxy: keeps the kernel's rules as the Services and their endpoints want them.
//!
//! What is known becomes a [`plan`], the plan becomes a [`ruleset`], and `nft` installs that in one
//! transaction, so a packet meets either the old rules or the new. The kernel consults them for a
//! connection's first packet alone, so its memory of the rest is then checked too ([`conntrack`]).
//! If anyone else [`edits`] the table, it is made anew.
//!
//! `nft list table ip quorumpi` shows the result on any board.

mod conntrack;
mod edits;
mod plan;
mod ruleset;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, process::Stdio, time::Duration};

use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::Node;
use quorumpi_api::{cache::Key, config::BoardConfig, events::Note, service::RANGE};
use tokio::{
    io::AsyncWriteExt,
    process::Command,
    time::{sleep, timeout},
};

use super::{known::Feed, pulse::Pulse};
use crate::{
    Agent,
    failure::{Failure, Purpose, blocking},
    programs::{self, MissingProgram},
};
use edits::Edits;
use plan::Plan;

/// What an error says could not be done.
const ACTION: &str = "install the rules for Services";
/// How long `nft` may take. The first run on a board also loads the kernel's modules.
const NFT_DEADLINE: Duration = Duration::from_secs(60);
/// The pause after a run that failed.
const RETRY: Duration = Duration::from_secs(2);
/// How long a restarted agent waits for the pods that it adopts to name their host ports.
const ADOPTION_DEADLINE: Duration = Duration::from_secs(1);

/// Fails unless the agent will find `nft`. Pods run without it, but reach no Service or name.
pub fn check_nft() -> Result<(), MissingProgram> {
    programs::nft().map(drop)
}

/// Keeps the rules, from the moment at which anything is known.
pub async fn maintain(agent: &Agent, mut known: Feed) -> Result<Infallible, Failure> {
    let first = known.wait_for(Option::is_some).await.map(drop);
    first.to("follow the Services")?;
    let pulse = Pulse::open()?;
    tokio::select! {
        never = pulse.keep_up() => Ok(never),
        failed = keep_rules(agent, known, &pulse) => failed,
    }
}

async fn keep_rules(agent: &Agent, mut known: Feed, pulse: &Pulse) -> Result<Infallible, Failure> {
    let mut roster = agent.roster.subscribe();
    let earlier = agent.layout.pods_in_memory()?;
    let adopted = roster.wait_for(|pods| earlier.iter().all(|uid| pods.contains_key(uid)));
    if timeout(ADOPTION_DEADLINE, adopted).await.is_err() {
        tracing::debug!("going on without the host ports of pods that were not adopted");
    }
    // A kernel without nftables refuses this, and is complained of below.
    let edits = Edits::listen()
        .inspect_err(|it| tracing::debug!("{it}"))
        .ok();
    let (mut installed, mut is_edited, mut complaint) = (None::<Plan>, false, None);
    loop {
        let now = known.borrow_and_update().clone().unwrap_or_default();
        let plan = plan::make(&agent.config, &now, &roster.borrow_and_update());
        if is_edited || complaint.is_some() || installed.as_ref() != Some(&plan) {
            is_edited |= edits.as_ref().is_some_and(|it| it.count() != Some(0));
            let outcome = install(&agent.config, &plan, is_edited).await;
            agent.upkeep.note_network("rules", outcome.as_ref().err());
            if let Err(failure) = outcome {
                complain(agent, &failure, &mut complaint);
                sleep(RETRY).await;
                continue;
            }
            pulse.renew();
            if is_edited {
                let message =
                    "the rules for Services were removed or changed, and have been put back";
                agent.note_repair("RulesRestored", message);
            }
            is_edited = edits
                .as_ref()
                .and_then(Edits::count)
                .is_some_and(|it| it > 1);
            let before = installed.replace(plan.clone()).unwrap_or_default();
            let refusals = plan.refusals.iter();
            for refusal in refusals.filter(|new| !before.refusals.contains(new)) {
                tracing::warn!("{}", refusal.message);
                agent.events.record(refusal.clone());
            }
            let clear = move || conntrack::clear(|flow| flow.is_stale(&before, &plan));
            if let Err(failure) = blocking(clear).await {
                tracing::warn!("{failure}; a UDP client may stay with a pod that has gone");
            }
            complaint = None;
            continue;
        }
        let edited = OptionFuture::from(edits.as_ref().map(Edits::next));
        tokio::select! {
            changed = known.changed() => changed.to("follow the Services")?,
            Ok(()) = roster.changed() => {}
            Some(()) = edited => is_edited = true,
            () = pulse.escaped() => is_edited = true,
        }
    }
}

async fn install(config: &BoardConfig, plan: &Plan, anew: bool) -> Result<(), Failure> {
    check_ranges(config).to(ACTION)?;
    let erasure = if anew { ruleset::ERASE } else { "" };
    let script = erasure.to_owned() + &ruleset::render(plan, config.cluster.pod_range);
    // A kernel without conntrack zones refuses the hand-over, and can do all the rest.
    match run_nft(script.clone() + &ruleset::handover()).await {
        Ok(()) => Ok(()),
        Err(_) => run_nft(script).await,
    }
}

async fn run_nft(script: String) -> Result<(), Failure> {
    let mut nft = Command::new(programs::nft().to(ACTION)?);
    nft.args(["-f", "-"]).kill_on_drop(true);
    nft.stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut nft = nft.spawn().to("start nft")?;
    let mut input = nft.stdin.take().ok_or("it has no input").to("start nft")?;
    let write = async move { input.write_all(script.as_bytes()).await };
    let run = async { tokio::join!(write, nft.wait_with_output()) };
    let (written, output) = timeout(NFT_DEADLINE, run).await.to(ACTION)?;
    let output = output.to(ACTION)?;
    if output.status.success() {
        return written.to(ACTION);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let said = Vec::from_iter(said.lines().take(2).map(str::trim)).join(" ");
    let advice = "the kernel needs nf_tables with its nat, masq, ct, numgen and reject modules";
    Err(format!("nft failed ({}): {said}; {advice}", output.status)).to(ACTION)
}

/// The rules refuse every address in the range that is no Service's, which must not be the LAN.
fn check_ranges(config: &BoardConfig) -> Result<(), String> {
    let (address, pods) = (config.address, config.cluster.pod_range);
    if RANGE.contains(&address) {
        let advice = "give the boards addresses outside it";
        return Err(format!("{address} is in their range, {RANGE}; {advice}"));
    }
    if RANGE.contains(&pods) || pods.contains(&RANGE) {
        let advice = "choose another cluster.pod_range";
        return Err(format!("{pods} overlaps their range, {RANGE}; {advice}"));
    }
    Ok(())
}

/// Says a failure once in the log, and once in an Event when the Node is there to carry it.
fn complain(agent: &Agent, failure: &Failure, said: &mut Option<(Failure, bool)>) {
    let node = agent.caches.of::<Node>();
    let node = node.get(&Key::global(&agent.config.name));
    if said.replace((failure.clone(), node.is_some())) == Some((failure.clone(), node.is_some())) {
        return;
    }
    tracing::error!("{failure}");
    if let Some(node) = node {
        let note = Note::warning(&*node, "ServiceProxyFailed", failure.to_string());
        agent.events.record(note);
    }
}
