//! Containers, run by `runc` under `conmon`.
//!
//! A container's *bundle* is a folder with its root file system and its OCI configuration. `runc`
//! turns a bundle into a process, and exits. `conmon` stays: it is the container's parent, writes
//! its output to the log, and leaves its exit code in a file. Neither is the agent's child, so a
//! container does not notice when the agent dies, and the next agent finds it from the bundle.
//!
//! conmon also holds the container's input, or its terminal, and offers them as a [`Console`].

mod calls;
mod command;
mod console;
mod counters;
mod host;
mod limits;
mod process;
mod rootfs;
mod spec;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt, fs, path::PathBuf, time::Duration};

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::{
    failure::{Failure, Purpose, blocking, if_present},
    image::Image,
    layout::{self, Layout, names_in, write_atomically},
    programs::Programs,
};
pub use console::{Console, Outlet, Size};
pub use counters::Counters;
pub use host::Host;
pub use limits::Limits;
use process::{Identity, Process};
pub use rootfs::unmount;
pub use spec::{Bind, Launch};

/// How many containers start at once. More would only starve the board's daemons.
const PARALLEL_STARTS: usize = 4;
/// The file in a bundle that holds its [`Processes`].
const PROCESSES_FILE: &str = "processes.json";
/// The folder, on the disk or else in the bundle, that holds what a container has written.
const CHANGES: &str = "changes";

/// Names one run of one container of a pod.
#[derive(Clone, Debug)]
pub struct ContainerId {
    /// The pod's uid.
    pub pod: String,
    /// The container's name in the pod.
    pub name: String,
    /// How many runs came before this one.
    pub attempt: u32,
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", self.pod, self.name, self.attempt)
    }
}

impl ContainerId {
    /// The id as a pod's status shows it.
    pub fn url(&self) -> String {
        format!("runc://{self}")
    }

    /// The attempt that such an id names.
    pub fn attempt_in(url: &str) -> Option<u32> {
        url.rsplit_once('_')?.1.parse().ok()
    }
}

/// What an agent needs to find a container again.
#[derive(Deserialize, Serialize)]
struct Processes {
    attempt: u32,
    image: String,
    image_id: String,
    /// As the image spells it.
    #[serde(default)]
    stop_signal: Option<String>,
    first: Identity,
    conmon: Identity,
}

/// A container that has been started, and may have exited since.
pub struct Container {
    /// Which one.
    pub id: ContainerId,
    /// Its image's full name.
    pub image: String,
    /// Its image's digest.
    pub image_id: String,
    stop_signal: Option<Signal>,
    first: Process,
    conmon: Process,
}

impl Container {
    /// Signals the container's first process. When that dies, the kernel kills all the others.
    /// An image may name another signal to be sent in place of SIGTERM.
    pub fn signal(&self, signal: Signal) -> Result<(), Failure> {
        let own = self.stop_signal.filter(|_| signal == Signal::SIGTERM);
        let signal = own.unwrap_or(signal);
        self.first
            .signal(signal)
            .to(format_args!("send {signal} to {}", self.id))
    }
}

/// How a container ended.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// Its exit code, or 128 plus the signal that killed it.
    pub code: i32,
    /// How long ago: a while, if the agent was not running.
    pub age: Duration,
    /// Whether the kernel killed it for want of memory.
    pub out_of_memory: bool,
}

/// Starts, finds and removes containers.
pub struct Runtime {
    /// What this board allows.
    pub host: Host,
    programs: Programs,
    layout: Layout,
    starts: Semaphore,
}

impl Runtime {
    /// A runtime for the board that this process finds itself on.
    pub fn new(programs: Programs, layout: Layout) -> Result<Self, Failure> {
        let host = Host::inspect()?;
        if !host.has_cgroups {
            tracing::info!("containers get no cgroups of their own: none can be written here");
        }
        Ok(Self {
            host,
            programs,
            layout,
            starts: Semaphore::new(PARALLEL_STARTS),
        })
    }

    /// The runtime's name and version, as a Node's status shows them.
    pub async fn version(&self) -> Result<String, Failure> {
        let text = self.runc(&["--version"]).await?;
        Ok(format!(
            "runc://{}",
            text.split_whitespace().nth(2).unwrap_or("unknown")
        ))
    }

    /// Starts a container. If that fails, nothing is left of it.
    pub async fn start(
        &self,
        id: &ContainerId,
        launch: Launch,
        image: Image,
    ) -> Result<Container, Failure> {
        let _turn = self.starts.acquire().await.to("wait for a turn to start")?;
        self.release(id).await?;
        let started = self.create_and_start(id, launch, image).await;
        if started.is_err() {
            self.release(id).await?;
            layout::remove(&self.bundle(id))?;
        }
        started
    }

    /// Finds a container that an earlier agent created, and starts it if that agent did not.
    pub async fn find(&self, id: &ContainerId) -> Result<Option<Container>, Failure> {
        let action = format!("find the container {id}");
        let Some(saved) = if_present(fs::read(self.bundle(id).join(PROCESSES_FILE))).to(&action)?
        else {
            return Ok(None);
        };
        let processes: Processes = serde_json::from_slice(&saved).to(&action)?;
        if processes.attempt != id.attempt {
            return Ok(None);
        }
        if let Err(failure) = self.end_stray_commands(id).await {
            tracing::warn!("{failure}");
        }
        // A created container waits on this pipe, which `runc start` removes.
        if self
            .layout
            .runc()
            .join(id.to_string())
            .join("exec.fifo")
            .exists()
            && let Err(failure) = self.runc(&["start", &id.to_string()]).await
        {
            tracing::info!("{failure}");
        }
        open(id, processes).map(Some)
    }

    /// Waits for a container to end, and releases what it held. Only `conmon` learns the exit
    /// code, so there is none if that was killed.
    pub async fn wait(&self, container: &Container) -> Option<Exit> {
        container.first.exited().await;
        container.conmon.exited().await;
        let was_culled = counters::has_had_oom_kill(&spec::cgroup(&container.id));
        if let Err(failure) = self.release(&container.id).await {
            tracing::warn!("{failure}");
        }
        let file = self.bundle(&container.id).join(container.id.to_string());
        let code = fs::read_to_string(&file).ok()?.trim().parse().ok()?;
        let age = file
            .metadata()
            .and_then(|file| file.modified())
            .ok()?
            .elapsed();
        Some(Exit {
            code,
            age: age.unwrap_or_default(),
            out_of_memory: was_culled && code != 0,
        })
    }

    /// What a running container has used.
    pub fn counters(&self, id: &ContainerId) -> Option<Counters> {
        let first = process::read_pid(&self.bundle(id).join("pid")).ok()?;
        Counters::of_container(&spec::cgroup(id), first)
    }

    /// Kills whatever still runs of a pod, and unmounts its containers.
    pub async fn clear(&self, pod: &str) -> Result<(), Failure> {
        let prefix = format!("{pod}_");
        for id in names_in(&self.layout.runc())?
            .iter()
            .filter(|id| id.starts_with(&prefix))
        {
            self.runc(&["delete", "--force", id]).await?;
        }
        let bundles = self.layout.pod(pod).bundles();
        blocking(move || {
            names_in(&bundles)?
                .iter()
                .try_for_each(|name| unmount(&bundles.join(name).join("rootfs")))
        })
        .await
    }

    async fn create_and_start(
        &self,
        id: &ContainerId,
        mut launch: Launch,
        image: Image,
    ) -> Result<Container, Failure> {
        let (bundle, files) = (self.bundle(id), self.layout.pod(&id.pod));
        let console = console::prepare(&mut launch);
        let spec = spec::build(id, launch, &files, &self.host)?;
        let spec = serde_json::to_vec(&spec).to("encode the container's configuration")?;
        layout::remove(&bundle)?;
        write_atomically(&bundle.join("config.json"), &spec)?;

        let (root, folder) = (bundle.join("rootfs"), files.data.join(&id.name));
        let last_log = id
            .attempt
            .checked_sub(1)
            .map(|last| files.log(&id.name, last));
        let (layers, nested) = (image.layers, self.host.in_user_namespace);
        blocking(move || {
            let old = names_in(&folder)?.into_iter().map(|name| folder.join(name));
            let mut old = old.filter(|path| Some(path) != last_log.as_ref());
            old.try_for_each(|path| layout::remove(&path))?;
            // Some file systems cannot hold an overlay's changes: NFS, say, or another overlay.
            let mount = |changes: PathBuf| rootfs::mount(&root, &layers, &changes, nested);
            mount(folder.join(CHANGES)).or_else(|refusal| {
                mount(root.with_file_name(CHANGES)).map_err(|_| refusal.clone())?;
                tracing::warn!("{refusal}; keeping the container's changes in memory instead");
                Ok(())
            })
        })
        .await?;

        self.create(id, &console).await?;
        let processes = Processes {
            attempt: id.attempt,
            image: image.name,
            image_id: image.id,
            stop_signal: image.config.stop_signal().clone(),
            first: Identity::from_file(&bundle.join("pid"))?,
            conmon: Identity::from_file(&bundle.join("conmon.pid"))?,
        };
        let saved = serde_json::to_vec(&processes).to("encode the container's process ids")?;
        write_atomically(&bundle.join(PROCESSES_FILE), &saved)?;
        let container = open(id, processes)?;
        self.runc(&["start", &id.to_string()]).await?;
        Ok(container)
    }

    /// Removes a container's cgroups, mount and changed files. Its log and exit code stay.
    async fn release(&self, id: &ContainerId) -> Result<(), Failure> {
        if self.layout.runc().join(id.to_string()).exists() {
            self.runc(&["delete", "--force", &id.to_string()]).await?;
        }
        let root = self.bundle(id).join("rootfs");
        let places = [
            self.layout.pod(&id.pod).data.join(&id.name),
            self.bundle(id),
        ];
        blocking(move || {
            unmount(&root)?;
            places
                .iter()
                .try_for_each(|place| layout::remove(&place.join(CHANGES)))
        })
        .await
    }

    fn bundle(&self, id: &ContainerId) -> PathBuf {
        self.layout.pod(&id.pod).bundles().join(&id.name)
    }
}

/// The ids of the images of all containers that have a bundle, whether or not they still run.
pub fn images_in_use(layout: &Layout) -> Result<BTreeSet<String>, Failure> {
    let mut images = BTreeSet::new();
    for pod in layout.pods_in_memory()? {
        let bundles = layout.pod(&pod).bundles();
        for container in names_in(&bundles)? {
            let path = bundles.join(container).join(PROCESSES_FILE);
            let action = format!("read {}", path.display());
            if let Some(saved) = if_present(fs::read(path)).to(&action)? {
                images.insert(
                    serde_json::from_slice::<Processes>(&saved)
                        .to(action)?
                        .image_id,
                );
            }
        }
    }
    Ok(images)
}

fn open(id: &ContainerId, processes: Processes) -> Result<Container, Failure> {
    let open = |process: Identity| process.open().to(format_args!("watch the container {id}"));
    Ok(Container {
        id: id.clone(),
        first: open(processes.first)?,
        conmon: open(processes.conmon)?,
        image: processes.image,
        image_id: processes.image_id,
        stop_signal: processes.stop_signal.as_deref().and_then(parse_signal),
    })
}

/// Reads `SIGQUIT`, `quit` or `3`. Real-time signals are not known.
fn parse_signal(text: &str) -> Option<Signal> {
    let name = format!("SIG{}", text.to_uppercase().trim_start_matches("SIG"));
    name.parse()
        .ok()
        .or_else(|| text.parse::<i32>().ok()?.try_into().ok())
}
