//! Decides what to do for one pod. It does no I/O and reads no clock.
//!
//! Its worker tells it what happens, as [`Input`]s, and asks it for the [next](Machine::next)
//! [`Action`]. When there is none, it says when to [ask again](Machine::wake_at). Its whole state
//! can be saved, which is how a pod's back-off and grace period outlive the agent.

mod input;
mod order;
mod status;
mod tend;

use std::{mem, net::Ipv4Addr, sync::Arc, time::Duration};

use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container as Spec, Pod, PodStatus};
use nix::sys::signal::Signal;
use quorumpi_api::{clock::Uptime, events::Note};
use serde::{Deserialize, Serialize};

use super::{
    container::{Container, Now},
    hook::Hook,
    is_on_host_network,
    probe::Question,
    specs,
};
use crate::runtime::ContainerId;
pub use input::{Input, StartError};

/// The time between SIGTERM and SIGKILL for a pod that names none.
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// The least such time. It is all that a pod gets once the cluster believes it gone.
const LEAST_GRACE: Duration = Duration::from_secs(2);

/// Something for the worker to do.
#[derive(Debug, Eq, PartialEq)]
pub enum Action {
    /// Give the pod a network, with an address from this range.
    Attach(Ipv4Net),
    /// Take it away, and free this address.
    Detach(Ipv4Addr),
    /// Start a container's next run.
    Start(usize),
    /// Signal a container.
    Signal(usize, Signal),
    /// Begin one of a container's probes.
    Probe(usize, Question),
    /// Begin one of its hooks.
    Hook(usize, Hook),
}

/// One pod's state.
#[derive(Debug, Deserialize, Serialize)]
pub struct Machine {
    pod: Arc<Pod>,
    gone: bool,
    since: Uptime,
    start_time: Timestamp,
    /// The pod's address. A finished pod still shows it, though it is no longer `attached`.
    address: Option<Ipv4Addr>,
    attached: bool,
    attach_at: Uptime,
    range: Option<Ipv4Net>,
    containers: Vec<Container>,
    /// Whether the init containers have all made way since the power came on.
    #[serde(default)]
    initialized: bool,
    /// Since when its containers have been due to stop.
    #[serde(default)]
    unwanted_since: Option<Uptime>,
    /// How long it had been on this node before a power cut, at `since`.
    #[serde(default)]
    age: Duration,
    #[serde(default)]
    overdue: bool,
    /// Whether its volumes are ready. Each agent must see that for itself.
    #[serde(skip)]
    provided: bool,
    /// The container whose image is being fetched. As with a kubelet, no other starts meanwhile.
    #[serde(skip)]
    pulling: Option<usize>,
    #[serde(skip)]
    notes: Vec<Note>,
}

/// Whether a pod's status says that it has run its course.
pub fn has_ended(status: &PodStatus) -> bool {
    matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"))
}

impl Machine {
    /// A pod of which nothing runs here: it is new, or its status is from before a power cut.
    pub fn new(pod: Arc<Pod>, now: Now) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let shown = [&status.container_statuses, &status.init_container_statuses];
        let mains = pod.spec.as_ref().map_or(0, |spec| spec.containers.len());
        let container = |(index, spec): (usize, &Spec)| {
            let shown = shown
                .into_iter()
                .flatten()
                .flatten()
                .find(|c| c.name == spec.name);
            // What an init container set up in memory is lost, so it runs again.
            let again =
                |code| order::restarts(&pod, index, spec, code) || (index >= mains && code == 0);
            Container::new(shown, again, now)
        };
        let age = status
            .start_time
            .as_ref()
            .and_then(|start| now.time.duration_since(start.0).try_into().ok());
        Self {
            containers: specs(&pod).enumerate().map(container).collect(),
            initialized: false,
            unwanted_since: None,
            age: age.unwrap_or_default(),
            overdue: status.reason.as_deref() == Some(status::OVERDUE.0),
            provided: false,
            pulling: None,
            gone: false,
            since: now.uptime,
            start_time: status.start_time.map_or(now.time, |time| time.0),
            address: status.pod_ip.and_then(|address| address.parse().ok()),
            attached: false,
            attach_at: now.uptime,
            range: None,
            notes: Vec::new(),
            pod,
        }
    }

    /// The pod as the API last showed it.
    pub fn pod(&self) -> &Arc<Pod> {
        &self.pod
    }

    /// The pod's uid.
    pub fn uid(&self) -> &str {
        self.pod.metadata.uid.as_deref().unwrap_or_default()
    }

    /// When the pod came to this node.
    pub fn since(&self) -> Uptime {
        self.since
    }

    /// The address that the pod's network has now.
    pub fn held_address(&self) -> Option<Ipv4Addr> {
        self.address.filter(|_| self.attached)
    }

    /// How many containers it has. A pod that an earlier release started has no init containers.
    pub fn container_count(&self) -> usize {
        self.containers.len()
    }

    /// One container's spec.
    pub fn spec(&self, index: usize) -> &Spec {
        specs(&self.pod)
            .nth(index)
            .expect("a machine has no more containers than its pod")
    }

    /// Whether a container is running, as far as the machine has been told.
    pub fn is_running(&self, index: usize) -> bool {
        self.containers[index].run().is_some()
    }

    /// Names a container's present run, or its next one if it is not running.
    pub fn id(&self, index: usize) -> ContainerId {
        self.id_of(
            index,
            self.containers[index].runs - u32::from(self.is_running(index)),
        )
    }

    /// Whether it waits for an image.
    pub fn is_pulling(&self) -> bool {
        self.pulling.is_some() && !self.is_ending()
    }

    /// Whether the pod is gone, and nothing is left to stop.
    pub fn is_over(&self) -> bool {
        self.gone && self.is_finished() && !self.attached
    }

    /// Takes the Events that should be recorded.
    pub fn take_notes(&mut self) -> Vec<Note> {
        mem::take(&mut self.notes)
    }

    /// What to do now. The outcome of an `Attach` or a `Start` must be observed before the next call.
    pub fn next(&mut self, now: Now) -> Option<Action> {
        if self
            .deadline()
            .is_some_and(|deadline| deadline <= now.uptime)
        {
            self.overdue = true;
            self.notes.push(Note::normal(
                &*self.pod,
                status::OVERDUE.0,
                status::OVERDUE.1,
            ));
        }
        if self.is_ending() {
            self.containers.iter_mut().for_each(Container::retire);
        }
        let is_unwanted = self.is_ending() || self.is_misplaced();
        self.unwanted_since = is_unwanted.then(|| self.unwanted_since.unwrap_or(now.uptime));
        self.initialized |= !self.is_ending()
            && (self.main_count()..self.containers.len()).all(|index| self.has_made_way(index));
        if let Some(action) = (0..self.containers.len()).find_map(|index| self.tend(index, now)) {
            return Some(action);
        }
        if let Some(address) = self.held_address() {
            let idle = self
                .containers
                .iter()
                .all(|container| container.run().is_none());
            if idle && (self.is_finished() || self.is_misplaced()) {
                self.attached = false;
                return Some(Action::Detach(address));
            }
        }
        if let Some((range, at)) = self.attachment() {
            return (at <= now.uptime).then_some(Action::Attach(range));
        }
        self.starts()
            .find(|(_, at)| *at <= now.uptime)
            .map(|(index, _)| Action::Start(index))
    }

    /// When [`Self::next`] will have something, if nothing happens before.
    pub fn wake_at(&self) -> Option<Uptime> {
        let tending = (0..self.containers.len()).filter_map(|index| self.next_tending(index));
        let starts = self.starts().map(|(_, at)| at);
        let attachment = self.attachment().map(|(_, at)| at);
        tending
            .chain(starts)
            .chain(attachment)
            .chain(self.deadline())
            .min()
    }

    /// When its `activeDeadlineSeconds` end, if that is still to matter.
    fn deadline(&self) -> Option<Uptime> {
        let seconds = self
            .pod
            .spec
            .as_ref()?
            .active_deadline_seconds
            .filter(|_| !self.is_ending())?;
        let allowed = Duration::from_secs(seconds.try_into().unwrap_or(0));
        Some(self.since + allowed.saturating_sub(self.age))
    }

    fn id_of(&self, index: usize, attempt: u32) -> ContainerId {
        ContainerId {
            pod: self.uid().into(),
            name: self.spec(index).name.clone(),
            attempt,
        }
    }

    fn is_ending(&self) -> bool {
        let deleted = self.gone || self.pod.metadata.deletion_timestamp.is_some();
        let is_spent = self.overdue || self.cannot_initialize() || self.mains_are_done();
        deleted || is_spent || self.pod.status.as_ref().is_some_and(has_ended)
    }

    fn is_finished(&self) -> bool {
        self.containers
            .iter()
            .all(|container| container.final_code().is_some())
    }

    /// Whether the node has been given another range, so that nobody can reach the pod.
    fn is_misplaced(&self) -> bool {
        self.range
            .filter(|_| !is_on_host_network(&self.pod))
            .zip(self.held_address())
            .is_some_and(|(range, address)| !range.contains(&address))
    }

    fn grace(&self, of_probe: Option<i64>) -> Duration {
        let own = self
            .pod
            .spec
            .as_ref()
            .and_then(|spec| spec.termination_grace_period_seconds);
        let asked = self
            .pod
            .metadata
            .deletion_grace_period_seconds
            .or(of_probe)
            .or(own);
        let seconds = if self.gone {
            0
        } else {
            asked.unwrap_or(DEFAULT_GRACE_SECONDS)
        };
        Duration::from_secs(seconds.try_into().unwrap_or(0)).max(LEAST_GRACE)
    }

    /// The range in which to attach the pod, and when, if it needs that.
    fn attachment(&self) -> Option<(Ipv4Net, Uptime)> {
        (!self.attached && !self.is_finished()).then_some((self.range?, self.attach_at))
    }

    /// The containers that wait for nothing but their time to start.
    fn starts(&self) -> impl Iterator<Item = (usize, Uptime)> {
        let possible = self.attached && self.provided && !self.is_misplaced() && !self.is_pulling();
        let containers = self
            .containers
            .iter()
            .enumerate()
            .filter(move |(index, _)| possible && self.may_start(*index));
        containers.filter_map(|(index, container)| Some((index, container.start_at()?)))
    }

    fn note(
        &mut self,
        index: usize,
        severity: fn(&Pod, &'static str, String) -> Note,
        reason: &'static str,
        message: String,
    ) {
        let note = severity(&self.pod, reason, message).in_container(&self.spec(index).name);
        self.notes.push(note);
    }
}
