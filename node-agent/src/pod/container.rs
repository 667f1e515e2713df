//! The life of one container of a pod, over all its runs.
//!
//! ```text
//!    ┌──────── back-off, or no image ────────┐
//!    ▼                                       │
//! Waiting ── start ──▶ Running ── exit ──▶ Exited ── the restart policy says no ──▶ finished
//!                         ▲                  │
//!                         └── first crash ───┘
//! ```

use std::{mem, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{
        Container as Spec, ContainerState, ContainerStateRunning, ContainerStateTerminated,
        ContainerStateWaiting, ContainerStatus,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use nix::sys::signal::Signal;
use quorumpi_api::clock::Uptime;
use serde::{Deserialize, Serialize};

use super::{
    hook::{Hook, Progress},
    probe::{Question, Verdict},
};
use crate::runtime::ContainerId;

/// Why a container waits before its first try.
pub const CREATING: &str = "ContainerCreating";
/// Why one waits whose spec cannot be carried out.
pub const MISCONFIGURED: &str = "CreateContainerConfigError";
/// The first pause after a repeated failure. Each later one is twice as long.
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
/// The longest such pause.
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// A run this long wipes out a container's record of crashes.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

/// The present moment, in both kinds of time.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For timers.
    pub uptime: Uptime,
    /// For the status, and so in whole seconds.
    pub time: Timestamp,
}

/// The pause after `failures` in a row.
pub fn backoff(failures: u32) -> Duration {
    let doublings = 2u32.saturating_pow(failures.saturating_sub(1));
    FIRST_BACKOFF.saturating_mul(doublings).min(LONGEST_BACKOFF)
}

/// One container of a pod.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Container {
    pub stage: Stage,
    /// How many runs have begun.
    pub runs: u32,
    /// The full name and digest of the latest run's image.
    pub image: Option<(String, String)>,
    /// How the run before the present stage ended.
    pub last: Option<ContainerStateTerminated>,
    /// How many runs in a row have ended early.
    pub crashes: u32,
    /// How many tries in a row have not got as far as a run.
    pub refusals: u32,
}

/// Where a container is in its life.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Stage {
    /// It will be started at `until`.
    Waiting {
        why: ContainerStateWaiting,
        until: Uptime,
        /// When `ErrImagePull` gives way to `ImagePullBackOff`.
        backing_off_at: Option<Uptime>,
    },
    Running(Run),
    /// It will be started at once if `again`, and otherwise never.
    Exited {
        how: ContainerStateTerminated,
        again: bool,
    },
}

/// A container that is running.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Run {
    pub started: Timestamp,
    pub since: Uptime,
    pub readiness: Verdict,
    // An earlier release's record has none of the fields that have a default.
    #[serde(default)]
    pub startup: Verdict,
    #[serde(default)]
    pub liveness: Verdict,
    #[serde(default)]
    pub post_start: Progress,
    #[serde(default)]
    pub pre_stop: Progress,
    /// Why it is to be killed, if it has failed a probe or a hook.
    #[serde(default)]
    pub condemned: Option<String>,
    /// The grace period of that probe, if it has its own.
    #[serde(default)]
    pub verdict_grace: Option<i64>,
    /// When it was first sent SIGTERM.
    #[serde(default)]
    pub asked_at: Option<Uptime>,
    /// What it left in its `terminationMessagePath`, once it has exited.
    #[serde(skip)]
    pub last_words: Option<String>,
    /// Whether the pod has since asked for another image.
    pub outdated: bool,
    /// When its grace period began.
    pub stopping_since: Option<Uptime>,
    /// The latest signal. It is not saved: the agent might be killed before it has sent it.
    #[serde(skip)]
    pub signalled: Option<Signal>,
}

impl Run {
    pub fn has_started(&self) -> bool {
        self.post_start == Progress::Done && self.startup.passes
    }

    /// The probes that it gets at this point in its life.
    pub fn questions(&self) -> &'static [Question] {
        match (self.has_started(), self.stopping_since) {
            (true, None) => &[Question::Liveness, Question::Readiness],
            (true, Some(_)) => &[Question::Readiness],
            (false, None) if self.post_start == Progress::Done => &[Question::Startup],
            (false, _) => &[],
        }
    }

    pub fn verdict(&mut self, question: Question) -> &mut Verdict {
        match question {
            Question::Startup => &mut self.startup,
            Question::Liveness => &mut self.liveness,
            Question::Readiness => &mut self.readiness,
        }
    }

    pub fn progress(&mut self, hook: Hook) -> &mut Progress {
        match hook {
            Hook::PostStart => &mut self.post_start,
            Hook::PreStop => &mut self.pre_stop,
        }
    }
}

impl Stage {
    fn waiting(reason: &str, message: Option<String>, until: Uptime) -> Self {
        let why = ContainerStateWaiting {
            reason: Some(reason.into()),
            message,
        };
        Self::Waiting {
            why,
            until,
            backing_off_at: None,
        }
    }
}

/// An ending that nobody witnessed.
pub fn unwitnessed(code: i32, reason: &str, message: &str) -> ContainerStateTerminated {
    ContainerStateTerminated {
        exit_code: code,
        reason: Some(reason.into()),
        message: Some(message.into()),
        ..ContainerStateTerminated::default()
    }
}

impl Container {
    /// A container with the history that the API shows, and nothing running. One that the API
    /// shows running has died with the board. `restarts` is the policy, given an exit code.
    pub fn new(status: Option<&ContainerStatus>, restarts: impl Fn(i32) -> bool, now: Now) -> Self {
        let mut container = Self {
            stage: Stage::waiting(CREATING, None, now.uptime),
            runs: 0,
            image: None,
            last: None,
            crashes: 0,
            refusals: 0,
        };
        let Some(status) = status else {
            return container;
        };
        let mut last = status.last_state.clone().and_then(|state| state.terminated);
        let how = match status.state.clone().unwrap_or_default() {
            ContainerState {
                running: Some(run), ..
            } => Some(ContainerStateTerminated {
                container_id: status.container_id.clone(),
                started_at: run.started_at,
                finished_at: Some(Time(now.time)),
                ..unwitnessed(
                    255,
                    "Unknown",
                    "the node restarted while the container was running",
                )
            }),
            ContainerState {
                terminated: Some(how),
                ..
            } => Some(how),
            _ => last.take(),
        };
        if let Some(how) = how {
            let restarted = u32::try_from(status.restart_count).unwrap_or(0);
            container.runs = if how.container_id.is_some() {
                restarted + 1
            } else {
                0
            };
            container.image = Some((status.image.clone(), status.image_id.clone()));
            container.stage = Stage::Exited {
                again: restarts(how.exit_code),
                how,
            };
            container.last = last;
        }
        container
    }

    /// Its run, if it is running.
    pub fn run(&self) -> Option<&Run> {
        match &self.stage {
            Stage::Running(run) => Some(run),
            _ => None,
        }
    }

    pub fn run_mut(&mut self) -> Option<&mut Run> {
        match &mut self.stage {
            Stage::Running(run) => Some(run),
            _ => None,
        }
    }

    /// Its exit code, if it will never run again.
    pub fn final_code(&self) -> Option<i32> {
        match &self.stage {
            Stage::Exited { how, again: false } => Some(how.exit_code),
            _ => None,
        }
    }

    /// When it should be started, if it should.
    pub fn start_at(&self) -> Option<Uptime> {
        match self.stage {
            Stage::Waiting { until, .. } => Some(until),
            Stage::Exited { again, .. } => again.then_some(Uptime(0)),
            Stage::Running(_) => None,
        }
    }

    /// Begins a run.
    pub fn begin(&mut self, spec: &Spec, now: Now) {
        self.enter(Stage::Running(Run {
            started: now.time,
            since: now.uptime,
            readiness: Verdict::new(spec.readiness_probe.as_ref()),
            startup: Verdict::new(Question::Startup.probe(spec)),
            liveness: Verdict::default(),
            post_start: Hook::PostStart.initial_progress(spec),
            pre_stop: Hook::PreStop.initial_progress(spec),
            condemned: None,
            verdict_grace: None,
            asked_at: None,
            last_words: None,
            outdated: false,
            stopping_since: None,
            signalled: None,
        }));
        self.runs += 1;
        self.refusals = 0;
    }

    /// Ends the run. Returns how long the next must wait, if there is to be one after a pause.
    pub fn end(
        &mut self,
        how: ContainerStateTerminated,
        again: bool,
        now: Now,
    ) -> Option<Duration> {
        let run = self.run()?;
        let outdated = run.outdated;
        if outdated || now.uptime.since(run.since) >= FORGIVEN_AFTER {
            self.crashes = 0;
        }
        self.enter(Stage::Exited {
            how,
            again: again || outdated,
        });
        if !again || outdated {
            return None;
        }
        self.crashes = self.crashes.saturating_add(1);
        (self.crashes > 1).then(|| backoff(self.crashes - 1))
    }

    /// Waits until `until`, for a reason that the status shows.
    pub fn hold(&mut self, reason: &str, message: String, until: Uptime) {
        self.enter(Stage::waiting(reason, Some(message), until));
    }

    /// Gives a container whose image has changed a fresh start.
    pub fn change_image(&mut self, now: Now) {
        (self.crashes, self.refusals) = (0, 0);
        match &mut self.stage {
            Stage::Running(run) => run.outdated = true,
            Stage::Waiting { until, .. } => *until = now.uptime,
            Stage::Exited { .. } => {}
        }
    }

    /// Has a container that lacked something in its configuration try again at once.
    pub fn reconfigure(&mut self, now: Now) {
        if let Stage::Waiting { why, until, .. } = &mut self.stage
            && why.reason.as_deref() == Some(MISCONFIGURED)
        {
            *until = now.uptime;
        }
    }

    /// Gives up any start that it is waiting for.
    pub fn retire(&mut self) {
        match &mut self.stage {
            Stage::Running(_) => {}
            Stage::Exited { again, .. } => *again = false,
            Stage::Waiting { .. } => {
                let message = "the pod ended before the container had started";
                let never_ran = || unwitnessed(137, "ContainerStatusUnknown", message);
                let how = self.last.take().unwrap_or_else(never_ran);
                self.stage = Stage::Exited { how, again: false };
            }
        }
    }

    /// What the API should show. `latest` names the latest run.
    pub fn status(&self, spec: &Spec, latest: Option<ContainerId>) -> ContainerStatus {
        let mut state = ContainerState::default();
        match &self.stage {
            Stage::Waiting { why, .. } => state.waiting = Some(why.clone()),
            Stage::Exited { how, .. } => state.terminated = Some(how.clone()),
            Stage::Running(run) => {
                state.running = Some(ContainerStateRunning {
                    started_at: Some(Time(run.started)),
                });
            }
        }
        let asked_for = || (spec.image.clone().unwrap_or_default(), String::new());
        let (image, image_id) = self.image.clone().unwrap_or_else(asked_for);
        ContainerStatus {
            name: spec.name.clone(),
            container_id: latest.map(|id| id.url()),
            image,
            image_id,
            ready: self
                .run()
                .is_some_and(|run| run.has_started() && run.readiness.passes),
            started: Some(self.run().is_some_and(Run::has_started)),
            restart_count: self.runs.saturating_sub(1).try_into().unwrap_or(i32::MAX),
            state: Some(state),
            last_state: Some(ContainerState {
                terminated: self.last.clone(),
                ..Default::default()
            }),
            ..ContainerStatus::default()
        }
    }

    fn enter(&mut self, stage: Stage) {
        if let Stage::Exited { how, .. } = mem::replace(&mut self.stage, stage) {
            self.last = Some(how);
        }
    }
}
