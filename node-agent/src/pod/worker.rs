//! Does what one pod's [`Machine`] decides, and tells it what comes of that.

use std::{fs, net::Ipv4Addr, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerPort, Pod, PodStatus};
use kube::ResourceExt;
use quorumpi_api::{clock::Uptime, events::Note, signal::PodLight, trace::Mark};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::sleep};

use super::{
    Assignment, Summary,
    container::Now,
    etc,
    hook::Hook,
    is_on_host_network, last_words,
    launch::{self, Place},
    machine::{Action, Input, Machine, StartError},
    probe::{self, Question},
    provision, report, specs,
    supplies::Supplies,
    volumes,
};
use crate::{
    Agent,
    failure::{Failure, Purpose, blocking},
    image::{self, Image},
    layout::{self, write_atomically},
    node::check_memory_cgroup,
    runtime::{Container, Limits},
};

/// The version of a saved machine.
const RECORD_FORMAT: u32 = 1;

/// A machine as it is saved.
#[derive(Deserialize, Serialize)]
struct Record<M> {
    format: u32,
    machine: M,
}

/// The image that a container named, or why it is not to be had.
type Pulled = (Option<String>, Result<Image, image::Error>);

/// The present moment.
pub fn now(agent: &Agent) -> Now {
    let time = agent.clock.now();
    Now {
        uptime: Uptime::now(),
        time: Timestamp::from_second(time.as_second()).unwrap_or(time),
    }
}

/// The machine that an earlier agent saved for a pod.
pub fn load(agent: &Agent, uid: &str) -> Result<Machine, Failure> {
    let path = agent.layout.pod(uid).record();
    let action = format!("read {}", path.display());
    match serde_json::from_slice(&fs::read(&path).to(&action)?).to(&action)? {
        Record {
            format: RECORD_FORMAT,
            machine,
        } => Ok(machine),
        Record { format, .. } => Err(Failure::new(action, format_args!("it has format {format}"))),
    }
}

/// Removes all that a pod has in memory: its containers, its network, its mounts and its record.
pub async fn clear(agent: &Agent, uid: &str) -> Result<(), Failure> {
    let files = agent.layout.pod(uid);
    agent.runtime.clear(uid).await?;
    agent.network.detach(files.network(), None).await?;
    volumes::tear_down(&files)?;
    layout::remove(&files.run)
}

/// Removes that, and the pod's logs and volumes.
pub async fn remove(agent: &Agent, uid: &str) {
    let data = agent.layout.pod(uid).data;
    let removed = async {
        clear(agent, uid).await?;
        blocking(move || layout::remove(&data)).await
    };
    if let Err(failure) = removed.await {
        tracing::warn!("{failure}; the agent will try again when it next starts");
    }
}

/// Runs a pod until it is gone from the API and from the board.
pub async fn run(agent: Arc<Agent>, machine: Machine, mut assignment: watch::Receiver<Assignment>) {
    let (status, known) = watch::channel(None);
    // The reporter ends by itself. Cancelling its last request would cost the client its watches.
    tokio::spawn(report::report(agent.clone(), assignment.clone(), known));
    let (provided, mut provisions) = watch::channel(None);
    let own = (machine.pod().clone(), agent.layout.pod(machine.uid()));
    let provisioner = tokio::spawn(provision::keep(
        agent.clone(),
        own,
        assignment.clone(),
        provided,
    ));
    let mut range = agent.network.range();
    range.mark_changed();
    let mut worker = Worker {
        containers: vec![None; machine.container_count()],
        supplies: Arc::default(),
        pending: FuturesUnordered::new(),
        pull: None,
        pulled: None,
        unsaved: true,
        agent,
        machine,
        status,
    };
    worker.find_containers().await;
    while !worker.machine.is_over() {
        let action = worker.machine.next(now(&worker.agent));
        worker.unsaved |= action
            .as_ref()
            .is_some_and(|action| !matches!(action, Action::Probe(..)));
        worker.publish();
        if let Some(action) = action {
            worker.perform(action).await;
            continue;
        }
        worker.pull.take_if(|_| !worker.machine.is_pulling());
        let timer = worker
            .machine
            .wake_at()
            .map(|at| sleep(at.since(Uptime::now())));
        let input = tokio::select! {
            biased;
            () = async {}, if worker.machine.is_over() => None,
            Ok(()) = assignment.changed() => match assignment.borrow_and_update().clone() {
                Assignment::Bound(pod) => Some(Input::Updated(pod)),
                Assignment::Gone => Some(Input::Gone),
                Assignment::Unheard => None,
            },
            Ok(()) = range.changed() => range.borrow_and_update().map(Input::Range),
            Ok(()) = provisions.changed() => provisions.borrow_and_update().clone().map(|provision| {
                Input::Provided(provision.map(|supplies| worker.supplies = supplies))
            }),
            Some(input) = worker.pending.next() => Some(input),
            Some(pulled) = OptionFuture::from(worker.pull.as_mut()) => {
                (worker.pull, worker.pulled) = (None, Some(pulled));
                Some(Input::Pulled)
            }
            Some(()) = OptionFuture::from(timer) => None,
            else => return,
        };
        if let Some(input) = input {
            worker.observe(input);
        }
    }
    drop(provisions);
    if let Err(error) = provisioner.await {
        tracing::warn!("a pod's provisioner has failed: {error}");
    }
    let uid = worker.machine.uid();
    worker
        .agent
        .roster
        .send_modify(|pods| drop(pods.remove(uid)));
    remove(&worker.agent, uid).await;
    tracing::info!("removed the pod {}", worker.machine.pod().name_any());
}

struct Worker {
    agent: Arc<Agent>,
    machine: Machine,
    /// The running containers, by their place in the spec.
    containers: Vec<Option<Arc<Container>>>,
    supplies: Arc<Supplies>,
    /// The exits, probes and hooks that are being waited for.
    pending: FuturesUnordered<BoxFuture<'static, Input>>,
    /// The pull that is under way, and the outcome of the last.
    pull: Option<BoxFuture<'static, Pulled>>,
    pulled: Option<Pulled>,
    status: watch::Sender<Option<Arc<PodStatus>>>,
    unsaved: bool,
}

impl Worker {
    fn observe(&mut self, input: Input) {
        if let Input::Exited(index, exit) = &input {
            self.containers[*index] = None;
            let code = exit.map_or("no code".into(), |exit| format!("code {}", exit.code));
            tracing::info!("{} exited with {code}", self.describe(*index));
            let files = self.agent.layout.pod(self.machine.uid());
            if let Some(words) = last_words::read(&files, self.machine.spec(*index)) {
                self.observe(Input::LastWords(*index, words));
            }
        }
        self.unsaved |= !matches!(input, Input::Probed(..));
        self.machine.observe(input, now(&self.agent));
    }

    fn describe(&self, index: usize) -> String {
        let (container, pod) = (
            &self.machine.spec(index).name,
            self.machine.pod().name_any(),
        );
        format!("the container {container} of the pod {pod}")
    }

    /// Saves the machine, and passes on its status and Events.
    fn publish(&mut self) {
        let status = Arc::new(self.machine.status());
        if self.status.borrow().as_ref() != Some(&status) {
            let lists = [&status.container_statuses, &status.init_container_statuses];
            let is_ready = lists
                .into_iter()
                .flatten()
                .flatten()
                .all(|container| container.ready);
            let light = match status.phase.as_deref() {
                Some("Succeeded") => None,
                _ if is_ready => Some(PodLight::Ready),
                _ => Some(PodLight::NotReady),
            };
            let summary = Summary {
                namespace: self.machine.pod().namespace().unwrap_or_default(),
                name: self.machine.pod().name_any(),
                since: self.machine.since(),
                light,
                status: status.clone(),
                ports: host_ports(self.machine.pod()),
            };
            let uid = self.machine.uid().to_owned();
            self.agent
                .roster
                .send_modify(|pods| drop(pods.insert(uid, summary)));
            self.status.send_replace(Some(status));
            self.unsaved = true;
        }
        if std::mem::take(&mut self.unsaved)
            && let Err(failure) = self.save()
        {
            tracing::warn!("{failure}; a restart of the agent may restart this pod");
        }
        for note in self.machine.take_notes() {
            self.agent.events.record(note);
        }
    }

    fn save(&self) -> Result<(), Failure> {
        let record = Record {
            format: RECORD_FORMAT,
            machine: &self.machine,
        };
        let record = serde_json::to_vec(&record).to("encode a pod's record")?;
        write_atomically(&self.agent.layout.pod(self.machine.uid()).record(), &record)
    }

    async fn perform(&mut self, action: Action) {
        let done = match action {
            Action::Attach(range) => {
                let attached = self
                    .attach(range)
                    .await
                    .map_err(|failure| failure.to_string());
                return self.observe(Input::Attached(attached));
            }
            Action::Start(index) => {
                let Some(image) = self.image(index) else {
                    return self.observe(Input::Pulling(index));
                };
                return match self.start(index, image).await {
                    Ok(container) => {
                        tracing::info!("started {}", self.describe(index));
                        if index == 0 && self.machine.id(index).attempt == 0 {
                            Mark::of(12, &self.machine.pod().metadata).leave();
                        }
                        self.adopt(index, container);
                    }
                    Err(error) => self.observe(Input::Started(index, Err(error))),
                };
            }
            Action::Probe(index, question) => return self.probe(index, question),
            Action::Hook(index, hook) => return self.hook(index, hook),
            Action::Signal(index, signal) => self.containers[index]
                .iter()
                .try_for_each(|container| container.signal(signal)),
            Action::Detach(address) => {
                let namespace = self.agent.layout.pod(self.machine.uid()).network();
                self.agent.network.detach(namespace, Some(address)).await
            }
        };
        if let Err(failure) = done {
            tracing::warn!("{failure}");
        }
    }

    async fn attach(&mut self, range: Ipv4Net) -> Result<Ipv4Addr, Failure> {
        if is_on_host_network(self.machine.pod()) {
            return Ok(self.agent.config.address);
        }
        let files = self.agent.layout.pod(self.machine.uid());
        self.agent.network.attach(files.network(), range).await
    }

    /// A container's image, if its pull has just ended. If not, this begins one.
    fn image(&mut self, index: usize) -> Option<Result<Image, image::Error>> {
        let (pod, spec) = (self.machine.pod().clone(), self.machine.spec(index).clone());
        if let Some((_, outcome)) = self.pulled.take().filter(|(name, _)| *name == spec.image) {
            return Some(outcome);
        }
        let (agent, secrets) = (self.agent.clone(), self.supplies.pull_secrets(&pod));
        let pull = async move {
            (
                spec.image.clone(),
                image::obtain(&agent, &pod, &spec, &secrets).await,
            )
        };
        self.pull = Some(pull.boxed());
        None
    }

    async fn start(
        &mut self,
        index: usize,
        image: Result<Image, image::Error>,
    ) -> Result<Container, StartError> {
        let (agent, spec) = (&self.agent, self.machine.spec(index));
        let image = image.map_err(|error| StartError::Image(error.reason(), error.to_string()))?;
        let (pod, files) = (
            self.machine.pod().clone(),
            agent.layout.pod(self.machine.uid()),
        );
        let services = agent.services.borrow().clone();
        let place = Place {
            host: &agent.runtime.host,
            facts: agent.facts,
            supplies: &self.supplies,
            services: &services,
            pod_address: self.address(),
        };
        let misconfigured = |error: launch::Error| StartError::Config(error.to_string());
        let mut launch = launch::plan(&pod, spec, &image.config, &place).map_err(misconfigured)?;
        let own = launch::with_sub_paths(&pod, spec, &place).map_err(misconfigured)?;
        let (supplies, address) = (self.supplies.clone(), self.address());
        let binds = blocking(move || {
            etc::write(&pod, address, &files)?;
            let mut binds = volumes::binds(&pod, &own, &files, &supplies)?;
            binds.extend(last_words::prepare(&files, &own)?);
            Ok(binds)
        });
        launch.binds = binds
            .await
            .map_err(|failure| StartError::Config(failure.to_string()))?;
        if let Some(why) = unenforceable(agent, &mut launch.limits) {
            let note = Note::warning(&**self.machine.pod(), "LimitsNotEnforced", why);
            agent.events.record(note.in_container(&spec.name));
        }
        let started = agent
            .runtime
            .start(&self.machine.id(index), launch, image)
            .await;
        started.map_err(|failure| StartError::Run(failure.to_string()))
    }

    fn address(&self) -> Ipv4Addr {
        self.machine
            .held_address()
            .expect("containers start and run only in an attached pod")
    }

    /// Takes charge of a running container, and waits for its exit in the background.
    fn adopt(&mut self, index: usize, container: Container) {
        if !self.machine.is_running(index) {
            let image = (container.image.clone(), container.image_id.clone());
            self.observe(Input::Started(index, Ok(image)));
        }
        let (agent, container) = (self.agent.clone(), Arc::new(container));
        self.containers[index] = Some(container.clone());
        let exit = async move { Input::Exited(index, agent.runtime.wait(&container).await) };
        self.pending.push(exit.boxed());
    }

    fn probe(&mut self, index: usize, question: Question) {
        let (agent, id, address) = (self.agent.clone(), self.machine.id(index), self.address());
        let (spec, attempt) = (self.machine.spec(index).clone(), id.attempt);
        let probe = question.probe(&spec).cloned().unwrap_or_default();
        // A task of its own, so that its time limit does not run on while a sibling is started.
        let errand = tokio::spawn(async move {
            probe::send(&agent.runtime, &id, (&probe, &spec), address).await
        });
        let outcome = errand.map(|outcome| outcome.unwrap_or_else(|error| Err(error.to_string())));
        self.pending.push(
            outcome
                .map(move |outcome| Input::Probed(index, attempt, question, outcome))
                .boxed(),
        );
    }

    fn hook(&mut self, index: usize, hook: Hook) {
        let (agent, id, address) = (self.agent.clone(), self.machine.id(index), self.address());
        let spec = self.machine.spec(index).clone();
        let errand = async move {
            let outcome = hook.run(&agent.runtime, &id, &spec, address).await;
            Input::Hooked(index, id.attempt, hook, outcome)
        };
        self.pending.push(errand.boxed());
    }

    /// Finds what an earlier agent started, whether or not it lived to record that.
    async fn find_containers(&mut self) {
        if self.machine.held_address().is_none() {
            return;
        }
        for index in 0..self.containers.len() {
            let found = self.agent.runtime.find(&self.machine.id(index)).await;
            match found.inspect_err(|failure| tracing::warn!("{failure}")) {
                Ok(Some(container)) => self.adopt(index, container),
                _ if self.machine.is_running(index) => self.observe(Input::Exited(index, None)),
                _ => {}
            }
        }
    }
}

fn host_ports(pod: &Pod) -> Vec<ContainerPort> {
    let ports = specs(pod).flat_map(|spec| &spec.ports).flatten();
    ports
        .filter(|port| port.host_port.is_some() && !is_on_host_network(pod))
        .cloned()
        .collect()
}

/// Takes out the limits that this board cannot enforce, and says why if there were any.
fn unenforceable(agent: &Agent, limits: &mut Limits) -> Option<String> {
    if !agent.runtime.host.has_cgroups {
        let why = "this node can make no cgroups, so the container runs without its limits; start the lab as root, or in a delegated cgroup";
        return limits.millicores.or(limits.bytes).map(|_| why.into());
    }
    let off = check_memory_cgroup().err()?;
    limits.bytes.take().map(|_| off.to_string())
}
