//! The detached process that holds a running lab.
//!
//! It opens loopback ports, then leaves the host's network for a private one, where it builds the
//! [LAN](lan) and gives each board [power]. The open ports still belong to the host's network,
//! which is how it can [forward] them without a link between the two. It then serves the control
//! socket, one request at a time, until SIGTERM.
//!
//! `lab up` hands it two things. Standard output is the lab's lock. Standard input is a pipe: a
//! byte on it means that the lab is to stay, and its end without one that `lab up` failed or died.

pub mod dashboard;
mod forward;
mod lan;
mod power;
mod routes;

use std::{
    fs::{self, File},
    io,
    net::Ipv4Addr,
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use quorumpi_api::config::API_PORT;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream, unix::pipe},
    time::timeout,
};

use super::{
    cgroups,
    control::{self, Reply},
    folder::{Entry, Folder, write_private},
    image_cache::ImageCache,
    kubeconfig, namespaces,
    plan::{FLOATING_ADDRESS, Plan},
    qemu,
};
use crate::{allow_missing, block_on, daemon};
use forward::{Forwarded, Listeners};
use lan::Lan;
use power::Rack;
use routes::Routed;

const MAX_REQUEST_BYTES: u64 = 64 << 10;
/// How long a command has to send its request.
const REQUEST_TIME: Duration = Duration::from_secs(5);
/// How often the supervisor checks that its folder exists. Without one, nothing could stop it.
const FOLDER_CHECK: Duration = Duration::from_secs(5);

/// Runs the lab in `folder` until told to stop, and leaves nothing behind.
pub fn run(folder: &Folder) -> Result<()> {
    close_inherited_files()?;
    let lock = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    ensure!(
        lock.metadata()?.is_dir(),
        "only `quorumpi lab up` runs this"
    );
    nix::unistd::setsid()?;
    daemon::start_logging()?;
    let plan = folder.plan()?;
    let listeners = Listeners::open(folder)?;
    let ports = listeners.ports()?;
    for (entry, server) in [
        (
            Entry::Kubeconfig,
            (Ipv4Addr::LOCALHOST, ports.api[&FLOATING_ADDRESS]),
        ),
        (Entry::LanKubeconfig, (FLOATING_ADDRESS, API_PORT)),
    ] {
        write_private(
            &folder.path(entry),
            &kubeconfig::render(folder, server.into())?,
        )?;
    }
    let cache = ImageCache::start(folder)?;
    namespaces::isolate()?;
    // Pins change twice a second for as long as the lab runs, so they are kept off the disk.
    mount(
        Some("tmpfs"),
        &folder.path(Entry::Pins),
        Some("tmpfs"),
        MsFlags::empty(),
        Some("mode=700"),
    )
    .context("cannot mount a tmpfs for the pin files")?;

    let outcome = block_on(supervise(folder, plan, listeners, &cache, &lock));
    let socket = allow_missing(fs::remove_file(folder.path(Entry::Socket)));
    outcome
        .and(cgroups::remove_all(folder))
        .and(socket.context("cannot remove the socket"))
}

/// Checks that a supervisor could make its namespaces and LAN. The caller ends up inside them.
pub fn try_out() -> Result<()> {
    namespaces::isolate()?;
    block_on(async { Lan::build().await?.try_out().await })
}

/// A pipe that the caller's caller left open would otherwise stay open as long as the lab runs.
fn close_inherited_files() -> Result<()> {
    let open: Vec<_> = fs::read_dir("/proc/self/fd")?.collect::<Result<_, _>>()?;
    let numbers: Vec<i32> = open
        .into_iter()
        .filter_map(|fd| fd.file_name().to_str()?.parse().ok())
        .collect();
    for fd in numbers.into_iter().filter(|fd| *fd > 2) {
        match nix::unistd::close(fd) {
            // One of them was the listing itself.
            Ok(()) | Err(nix::errno::Errno::EBADF) => {}
            Err(error) => return Err(error).context("cannot close an inherited file"),
        }
    }
    Ok(())
}

async fn supervise(
    folder: &Folder,
    plan: Plan,
    listeners: Listeners,
    cache: &ImageCache,
    dir: &File,
) -> Result<()> {
    let terminated = daemon::shutdown_signal()?;
    let lan = Lan::build().await?;
    let ports = listeners.ports()?;
    dashboard::serve(folder, listeners.dashboard.try_clone()?)?;
    listeners.forward(&lan)?;
    cache.offer().await?;
    let routed = if qemu::is_blank(folder)? {
        // Whatever cluster its user installs will not trust the lab's certificates.
        tokio::sync::watch::channel(Default::default()).1
    } else {
        routes::keep(folder.clone(), lan.clone())
    };
    let mut rack = Rack::new(folder, plan, lan)?;
    let stop = async {
        tokio::select! {
            () = terminated => Ok(()),
            outcome = abandoned(dir) => outcome,
        }
    };
    let outcome = serve(&mut rack, dir, &ports, &routed, stop).await;
    outcome.and(rack.dismantle().await)
}

async fn serve(
    rack: &mut Rack,
    dir: &File,
    ports: &Forwarded,
    routed: &Routed,
    stop: impl Future<Output = Result<()>>,
) -> Result<()> {
    rack.power_all().await?;
    let path = control::socket_path(dir);
    allow_missing(fs::remove_file(&path))?;
    let socket = UnixListener::bind(&path).context("cannot make the control socket")?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    tokio::pin!(stop);
    loop {
        tokio::select! {
            outcome = &mut stop => return outcome,
            board = rack.next_halt() => rack.power_off(board).await?,
            accepted = socket.accept() => {
                if let Err(error) = answer(accepted?.0, rack, ports, routed).await {
                    tracing::warn!("a command got no answer: {error:#}");
                }
            }
        }
    }
}

async fn answer(
    mut stream: UnixStream,
    rack: &mut Rack,
    ports: &Forwarded,
    routed: &Routed,
) -> Result<()> {
    let mut line = String::new();
    let mut reader = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES));
    if timeout(REQUEST_TIME, reader.read_line(&mut line)).await?? == 0 {
        // The command only wanted to know who is listening.
        return Ok(());
    }
    let outcome = match serde_json::from_str(&line)? {
        control::Request::Describe => Ok(()),
        control::Request::SetCord {
            board,
            cord,
            plugged,
        } => rack.set_cord(&board, cord, plugged).await,
        control::Request::Partition { groups } => rack.partition(&groups).await,
        control::Request::Add { board, token } => rack.add(board, &token).await,
        control::Request::Reflash { board, token } => rack.reflash(&board, &token).await,
    };
    let reply: Reply = match outcome {
        Ok(()) => Ok(control::Description {
            supervisor: std::process::id(),
            ports: ports.api.clone(),
            ingress: Some(ports.ingress),
            dashboard: Some(ports.dashboard),
            boards: rack.states(),
            routed: routed.borrow().clone(),
        }),
        Err(error) => Err(format!("{error:#}")),
    };
    let line = format!("{}\n", serde_json::to_string(&reply)?);
    Ok(stream.write_all(line.as_bytes()).await?)
}

/// Ends if `lab up` goes away without asking the lab to stay, or the lab's folder is deleted.
async fn abandoned(dir: &File) -> Result<()> {
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    ensure!(
        stdin.metadata()?.file_type().is_fifo(),
        "only `quorumpi lab up` runs this"
    );
    if pipe::Receiver::from_file(stdin)?.read(&mut [0]).await? == 1 {
        while dir.metadata()?.nlink() > 0 {
            tokio::time::sleep(FOLDER_CHECK).await;
        }
    }
    Ok(())
}
