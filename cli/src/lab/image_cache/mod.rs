//! The mirror through which a lab's boards pull images.
//!
//! The LAN has no route out, and the supervisor has left the host's network. So before it leaves, it
//! starts this process, which stays behind, and it passes the boards' connections here over a Unix
//! socket. To a board this is a [`mirror`] like any other, named in its `board.toml`.
//!
//! Left out: mirrors of the host's own. It heeds `HTTPS_PROXY` and `SSL_CERT_FILE`.

mod mirror;
mod shelf;

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net,
    },
    process::{Child, Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result};
use quorumpi_api::config::{ANY_REGISTRY, ImagesConfig};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, UnixListener, UnixStream},
    sync::Semaphore,
};

use super::{
    control::short_path,
    folder::{Entry, Folder, cache_folder},
    plan::USER_ADDRESS,
};
use crate::{allow_missing, daemon};
use shelf::Shelf;

/// The mirror's port, at the user's address on the LAN.
const PORT: u16 = 5001;
/// The most connections that are passed on at once. Further ones wait.
const MAX_CONNECTIONS: usize = 128;

/// What a board is told, so that it pulls through the cache.
pub fn board_settings() -> ImagesConfig {
    let mut config = ImagesConfig::default();
    let any = config.registries.entry(ANY_REGISTRY.into()).or_default();
    any.mirrors = vec![format!("http://{USER_ADDRESS}:{PORT}")];
    any.mirrors_get_credentials = true;
    config
}

/// The cache's process, as the supervisor sees it. It ends when this is dropped, or the supervisor dies.
pub struct ImageCache {
    process: Child,
    lab: Arc<File>,
}

impl ImageCache {
    /// Starts it in the caller's network, with its socket as standard output.
    pub fn start(folder: &Folder) -> Result<Self> {
        let lab = Arc::new(File::open(folder.root())?);
        let path = short_path(&lab, Entry::CacheSocket.name());
        allow_missing(fs::remove_file(&path))?;
        let socket =
            net::UnixListener::bind(path).context("cannot make the image cache's socket")?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("lab")
            .arg("--dir")
            .arg(folder.root())
            .arg("image-cache");
        let process = command
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(socket))
            .spawn();
        Ok(Self {
            process: process.context("cannot start the image cache")?,
            lab,
        })
    }

    /// Passes connections from the LAN on to it, in the background.
    pub async fn offer(&self) -> Result<()> {
        let listener = TcpListener::bind((USER_ADDRESS, PORT)).await;
        let mut listener = listener.context("cannot open the image cache's port")?;
        let (lab, places) = (self.lab.clone(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        tokio::spawn(async move {
            while let Ok(place) = places.clone().acquire_owned().await {
                let (mut board, _) = axum::serve::Listener::accept(&mut listener).await;
                let path = short_path(&lab, Entry::CacheSocket.name());
                tokio::spawn(async move {
                    let relay = async {
                        // A board that loses its power would otherwise keep its place for ever.
                        notice_silence(&board)?;
                        tokio::io::copy_bidirectional(
                            &mut board,
                            &mut UnixStream::connect(path).await?,
                        )
                        .await
                    };
                    if let Err(error) = relay.await {
                        tracing::debug!("a connection to the image cache ended: {error}");
                    }
                    drop(place);
                });
            }
        });
        Ok(())
    }
}

fn notice_silence(board: &impl AsFd) -> io::Result<()> {
    use nix::sys::socket::{setsockopt, sockopt};
    setsockopt(board, sockopt::KeepAlive, &true)?;
    setsockopt(board, sockopt::TcpKeepIdle, &5)?;
    Ok(setsockopt(board, sockopt::TcpKeepInterval, &5)?)
}

impl Drop for ImageCache {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let socket = short_path(&self.lab, Entry::CacheSocket.name());
        if let Err(error) = self
            .process
            .wait()
            .and(allow_missing(fs::remove_file(socket)))
        {
            tracing::warn!("cannot stop the image cache: {error}");
        }
    }
}

/// Serves on standard output, until standard input ends.
pub async fn run() -> Result<()> {
    daemon::start_logging()?;
    let socket = net::UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    socket
        .local_addr()
        .context("only a lab's supervisor runs this")?;
    socket.set_nonblocking(true)?;
    let routes = mirror::routes(Shelf::new(cache_folder()?.join("registry")));
    let (mut stdin, mut byte) = (tokio::io::stdin(), [0]);
    tokio::select! {
        ended = axum::serve(UnixListener::from_std(socket)?, routes) => ended?,
        _ = stdin.read(&mut byte) => {}
    }
    // A name that is still being looked up would hold up an orderly exit.
    std::process::exit(0)
}
