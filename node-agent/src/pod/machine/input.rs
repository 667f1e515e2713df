//! What the machine makes of each thing that happens.

use std::{mem, net::Ipv4Addr, sync::Arc, time::Duration};

use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ContainerStateTerminated, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use quorumpi_api::events::Note;

use super::{Machine, order::restarts};
use crate::{
    pod::{
        container::{MISCONFIGURED, Now, Stage, backoff, unwitnessed},
        hook::{Hook, Progress},
        probe::Question,
        specs,
    },
    runtime::Exit,
};

/// How long a status shows `ErrImagePull` before it shows `ImagePullBackOff`.
const PULL_ERROR_SHOWN: Duration = Duration::from_secs(2);
/// The pause after the pod's network could not be set up.
const NETWORK_RETRY: Duration = Duration::from_secs(5);

/// Something that happened. Containers are known by their place in the pod's spec.
#[derive(Debug)]
pub enum Input {
    /// The API shows this version of the pod.
    Updated(Arc<Pod>),
    /// The API no longer has the pod.
    Gone,
    /// The node has this pod range.
    Range(Ipv4Net),
    /// The outcome of `Action::Attach`.
    Attached(Result<Ipv4Addr, String>),
    /// The outcome of `Action::Start`: the image's full name and digest, if it runs.
    Started(usize, Result<(String, String), StartError>),
    /// Another outcome of it: the image must be fetched first.
    Pulling(usize),
    /// That has ended, well or not, and the start can be tried again.
    Pulled,
    /// A container has left this message, and its end is about to be reported.
    LastWords(usize, String),
    /// A container ended.
    Exited(usize, Option<Exit>),
    /// The outcome of `Action::Probe` for a container's given attempt.
    Probed(usize, u32, Question, Result<(), String>),
    /// The same for `Action::Hook`.
    Hooked(usize, u32, Hook, Result<(), String>),
    /// The pod's volumes, or what it is configured from, have changed; or they cannot be set up.
    Provided(Result<(), String>),
}

/// How far a container got that did not start.
#[derive(Debug)]
pub enum StartError {
    /// Its image is not to be had: the reason for its status, and why.
    Image(&'static str, String),
    /// Its spec cannot be carried out.
    Config(String),
    /// The runtime failed. This counts as a run that crashed.
    Run(String),
}

impl Machine {
    /// Learns of something that happened.
    pub fn observe(&mut self, input: Input, now: Now) {
        match input {
            Input::Updated(pod) => self.update(pod, now),
            Input::Gone => self.gone = true,
            Input::Range(range) => self.range = Some(range),
            Input::Attached(Ok(address)) => (self.address, self.attached) = (Some(address), true),
            Input::Attached(Err(why)) => {
                self.attach_at = now.uptime + NETWORK_RETRY;
                let message = format!("Failed to create pod sandbox: {why}");
                self.notes
                    .push(Note::warning(&*self.pod, "FailedCreatePodSandBox", message));
            }
            Input::Started(index, Ok(image)) => self.started(index, image, now),
            Input::Started(index, Err(error)) => self.not_started(index, error, now),
            Input::Pulling(index) => self.pulling = Some(index),
            Input::Pulled => self.pulling = None,
            Input::LastWords(index, words) => {
                if let Some(run) = self.containers[index].run_mut() {
                    run.last_words = Some(words);
                }
            }
            Input::Exited(index, exit) => self.exited(index, exit, now),
            Input::Probed(index, attempt, question, outcome)
                if attempt == self.id(index).attempt =>
            {
                self.probed(index, question, outcome, now);
            }
            Input::Hooked(index, attempt, hook, outcome) if attempt == self.id(index).attempt => {
                self.hooked(index, hook, outcome);
            }
            Input::Probed(..) | Input::Hooked(..) => {}
            Input::Provided(Ok(())) => {
                self.provided = true;
                self.containers
                    .iter_mut()
                    .for_each(|container| container.reconfigure(now));
            }
            Input::Provided(Err(_)) if self.is_ending() => {}
            Input::Provided(Err(why)) => {
                self.notes
                    .push(Note::warning(&*self.pod, "FailedMount", why))
            }
        }
    }

    fn update(&mut self, pod: Arc<Pod>, now: Now) {
        // The API lets no update add, remove or reorder containers, and their places rely on it.
        if !specs(&pod)
            .map(|c| &c.name)
            .eq(specs(&self.pod).map(|c| &c.name))
        {
            return;
        }
        let old = mem::replace(&mut self.pod, pod);
        for (container, (old, new)) in self
            .containers
            .iter_mut()
            .zip(specs(&old).zip(specs(&self.pod)))
        {
            if old.image != new.image {
                container.change_image(now);
                self.pulling = None;
            }
        }
    }

    fn started(&mut self, index: usize, image: (String, String), now: Now) {
        let spec = &self.spec(index).clone();
        let name = &spec.name;
        self.containers[index].begin(spec, now);
        self.containers[index].image = Some(image);
        self.note(
            index,
            Note::normal,
            "Created",
            format!("Created container: {name}"),
        );
        self.note(
            index,
            Note::normal,
            "Started",
            format!("Started container {name}"),
        );
    }

    fn not_started(&mut self, index: usize, error: StartError, now: Now) {
        let spec = &self.spec(index).clone();
        let image = spec.image.as_deref().unwrap_or_default();
        let (reason, event, why) = match error {
            StartError::Image(reason @ "ErrImagePull", why) => {
                (reason, format!("Failed to pull image {image:?}"), why)
            }
            StartError::Image(reason, why) => (reason, "Error".into(), why),
            StartError::Config(why) => (MISCONFIGURED, "Error".into(), why),
            StartError::Run(why) => {
                self.containers[index].begin(spec, now);
                self.note(index, Note::warning, "Failed", format!("Error: {why}"));
                return self.end(index, unwitnessed(128, "StartError", &why), now.time, now);
            }
        };
        self.note(index, Note::warning, "Failed", format!("{event}: {why}"));
        let container = &mut self.containers[index];
        container.refusals = container.refusals.saturating_add(1);
        container.hold(reason, why, now.uptime + backoff(container.refusals));
        if let ("ErrImagePull", Stage::Waiting { backing_off_at, .. }) =
            (reason, &mut container.stage)
        {
            *backing_off_at = Some(now.uptime + PULL_ERROR_SHOWN);
        }
    }

    fn exited(&mut self, index: usize, exit: Option<Exit>, now: Now) {
        let Some(Exit {
            code,
            age,
            out_of_memory,
        }) = exit
        else {
            let message = "the container's conmon ended without recording an exit code";
            return self.end(
                index,
                unwitnessed(137, "ContainerStatusUnknown", message),
                now.time,
                now,
            );
        };
        let reason = match code {
            0 => "Completed",
            _ if out_of_memory => "OOMKilled",
            _ => "Error",
        };
        let how = ContainerStateTerminated {
            exit_code: code,
            reason: Some(reason.into()),
            ..ContainerStateTerminated::default()
        };
        let finished = now.time.checked_sub(Duration::from_secs(age.as_secs()));
        self.end(index, how, finished.unwrap_or(now.time), now);
    }

    fn end(&mut self, index: usize, mut how: ContainerStateTerminated, at: Timestamp, now: Now) {
        let Some(run) = self.containers[index].run() else {
            return;
        };
        // One that was killed has failed, however politely it left.
        let code = if run.condemned.is_some() {
            1
        } else {
            how.exit_code
        };
        how.message = how.message.or(run.last_words.clone());
        how.container_id = Some(self.id(index).url());
        how.started_at = Some(Time(run.started));
        how.finished_at = Some(Time(at.max(run.started)));
        let again = restarts(&self.pod, index, self.spec(index), code) && !self.is_ending();
        let Some(pause) = self.containers[index].end(how, again, now) else {
            return;
        };

        let (name, namespace) = (
            &self.spec(index).name,
            self.pod.namespace().unwrap_or_default(),
        );
        let pod = format!("{}_{namespace}({})", self.pod.name_any(), self.uid());
        let span = match (pause.as_secs() / 60, pause.as_secs() % 60) {
            (0, seconds) => format!("{seconds}s"),
            (minutes, seconds) => format!("{minutes}m{seconds}s"),
        };
        let why = format!("back-off {span} restarting failed container={name} pod={pod}");
        let event = format!("Back-off restarting failed container {name} in pod {pod}");
        self.containers[index].hold("CrashLoopBackOff", why, now.uptime + pause);
        self.note(index, Note::warning, "BackOff", event);
    }

    fn probed(&mut self, index: usize, question: Question, outcome: Result<(), String>, now: Now) {
        let spec = self.spec(index).clone();
        let (Some(run), Some(probe)) = (self.containers[index].run_mut(), question.probe(&spec))
        else {
            return;
        };
        let (since, verdict) = (run.since, run.verdict(question));
        let (true, Err(why)) = (
            verdict.conclude(probe, outcome.is_ok(), since, now.uptime),
            outcome,
        ) else {
            return;
        };
        if question != Question::Readiness && verdict.has_given_up(probe) {
            let sort = format!("{question:?}").to_lowercase();
            run.condemned = Some(format!(
                "Container {} failed {sort} probe, will be restarted",
                spec.name
            ));
            run.verdict_grace = probe.termination_grace_period_seconds;
        }
        self.note(
            index,
            Note::warning,
            "Unhealthy",
            format!("{question:?} probe failed: {why}"),
        );
    }

    fn hooked(&mut self, index: usize, hook: Hook, outcome: Result<(), String>) {
        let Some(run) = self.containers[index].run_mut() else {
            return;
        };
        let reason = match (hook, &outcome) {
            // It must not count as started for the moment that it has left.
            (Hook::PostStart, Err(_)) => {
                run.condemned = Some("FailedPostStartHook".into());
                "FailedPostStartHook"
            }
            _ => {
                *run.progress(hook) = Progress::Done;
                "FailedPreStopHook"
            }
        };
        if let Err(why) = outcome {
            self.note(
                index,
                Note::warning,
                reason,
                format!("{hook:?}Hook failed: {why}"),
            );
        }
    }
}
