//! What a running container needs next: a hook, a probe or a signal.
//!
//! ```text
//! postStart ──▶ startup probe ──▶ liveness and readiness probes ──▶ preStop ──▶ SIGTERM ──▶ SIGKILL
//!                                                                   └──── the grace period ────┘
//! ```

use nix::sys::signal::Signal;
use quorumpi_api::{clock::Uptime, events::Note};

use super::{Action, LEAST_GRACE, Machine};
use crate::pod::{
    container::{Now, Run, Stage},
    hook::{Hook, Progress},
    probe::Question,
};

impl Machine {
    /// Also moves a waiting container's reason on.
    pub(super) fn tend(&mut self, index: usize, now: Now) -> Option<Action> {
        let spec = self.spec(index).clone();
        if let Stage::Waiting {
            why,
            backing_off_at,
            ..
        } = &mut self.containers[index].stage
        {
            backing_off_at.take_if(|at| *at <= now.uptime)?;
            let summary = format!(
                "Back-off pulling image {:?}",
                spec.image.unwrap_or_default()
            );
            why.reason = Some("ImagePullBackOff".into());
            why.message = why
                .message
                .take()
                .map(|cause| format!("{summary}: {cause}"));
            self.note(index, Note::normal, "BackOff", summary);
            return None;
        }
        self.begin_to_stop(index, now);
        let grace_ends = self.grace_ends(self.containers[index].run()?);
        let run = self.containers[index].run_mut()?;
        let is_in_grace = grace_ends.is_some_and(|end| now.uptime < end);
        let hook = if grace_ends.is_some() {
            Hook::PreStop
        } else {
            Hook::PostStart
        };
        let progress = run.progress(hook);
        if *progress == Progress::Due && (is_in_grace || grace_ends.is_none()) {
            *progress = Progress::Running;
            return Some(Action::Hook(index, hook));
        }
        if grace_ends.is_some() && !(is_in_grace && run.pre_stop == Progress::Running) {
            let asked = *run.asked_at.get_or_insert(now.uptime);
            let is_patient = is_in_grace || now.uptime < asked + LEAST_GRACE;
            let signal = if is_patient {
                Signal::SIGTERM
            } else {
                Signal::SIGKILL
            };
            if run.signalled.replace(signal) != Some(signal) {
                return Some(Action::Signal(index, signal));
            }
        }
        let (since, questions) = (run.since, run.questions());
        let due = questions.iter().find(|question| {
            run.verdict(**question)
                .begin(question.probe(&spec), since, now.uptime)
        });
        due.map(|question| Action::Probe(index, *question))
    }

    /// When [`Self::tend`] will have something.
    pub(super) fn next_tending(&self, index: usize) -> Option<Uptime> {
        let run = match &self.containers[index].stage {
            Stage::Waiting { backing_off_at, .. } => return *backing_off_at,
            Stage::Exited { .. } => return None,
            Stage::Running(run) => run,
        };
        let signal = self
            .grace_ends(run)
            .filter(|_| run.signalled != Some(Signal::SIGKILL));
        let signal = signal.map(|end| {
            run.asked_at
                .map_or(end, |asked| end.max(asked + LEAST_GRACE))
        });
        let due = |question: &Question| {
            run.clone()
                .verdict(*question)
                .due(question.probe(self.spec(index)), run.since)
        };
        run.questions().iter().filter_map(due).chain(signal).min()
    }

    fn grace_ends(&self, run: &Run) -> Option<Uptime> {
        Some(run.stopping_since? + self.grace(run.verdict_grace))
    }

    /// A sidecar is there for the others, so it stops after them and after the later sidecars. It
    /// has what is left of the pod's grace period.
    fn begin_to_stop(&mut self, index: usize, now: Now) {
        let waits_for =
            |other: usize| self.is_running(other) && (other < self.main_count() || other > index);
        let is_needed = self.is_sidecar(index) && (0..self.containers.len()).any(waits_for);
        let unwanted = self.unwanted_since.filter(|_| !is_needed);
        let name = self.spec(index).name.clone();
        let Some(run) = self.containers[index]
            .run_mut()
            .filter(|run| run.stopping_since.is_none())
        else {
            return;
        };
        let message = match &run.condemned {
            _ if unwanted.is_some() => format!("Stopping container {name}"),
            _ if run.outdated => format!("Container {name} definition changed, will be restarted"),
            Some(why) => why.clone(),
            None => return,
        };
        run.stopping_since = unwanted.or(Some(now.uptime));
        self.note(index, Note::normal, "Killing", message);
    }
}
