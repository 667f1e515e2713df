//! The dashboard, as a lab serves it.
//!
//! It can do one thing that no board's can. It calls each member from inside that board's own
//! network namespace, as if over a console cable, and so shows what an unplugged member believes.

mod demo;

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use nix::sched::{CloneFlags, setns};
use parking_lot::Mutex;
use quorumpi_api::{
    chronicle,
    clock::Uptime,
    config::Member,
    pki::{Credential, sha256},
};
use quorumpi_dashboard::{
    self as dashboard, Bench, BenchBoard, Control, Cords, Dashboard, Door, Knock, Lab, Site,
};
use quorumpi_firmware::history;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::oneshot,
    task::spawn_blocking,
};

use crate::lab::{
    control::{self, BoardState, Cord, Description, Request},
    folder::{Entry, Folder, write_private},
    provision,
    qemu::Machines,
};

struct LabSite {
    folder: Folder,
    /// Hashes are compared, so the time that it takes tells nothing of the token.
    token_hash: String,
    tls: Arc<rustls::ClientConfig>,
    /// A guest's network is inside QEMU, so it is called over the LAN.
    has_guests: bool,
    /// The boards at the last look.
    boards: Mutex<Vec<BoardState>>,
}

/// Serves the dashboard, in the background.
pub fn serve(folder: &Folder, listener: std::net::TcpListener) -> Result<()> {
    let site = LabSite {
        folder: folder.clone(),
        token_hash: sha256(token(folder)?.as_bytes()),
        tls: provision::supervisor_config(folder)?
            .pki()
            .client(Credential::Node)?
            .into(),
        has_guests: Machines::of(folder)?.is_some(),
        boards: Mutex::default(),
    };
    listener.set_nonblocking(true)?;
    let door = (TcpListener::from_std(listener)?, Door::Loopback);
    tokio::spawn(Dashboard::new(site).serve(vec![door]));
    Ok(())
}

/// The lab's token. It is made once and kept, so that a link stays good.
pub fn token(folder: &Folder) -> Result<String> {
    let path = folder.path(Entry::DashboardToken);
    let is_whole =
        |token: &String| token.len() == 32 && token.bytes().all(|it| it.is_ascii_hexdigit());
    if let Some(token) = fs::read_to_string(&path).ok().filter(is_whole) {
        return Ok(token);
    }
    let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    let random = random
        .ok()
        .context("this machine gives no random numbers")?;
    let token = format!("{:032x}", u128::from_le_bytes(random.expose()));
    write_private(&path, &token)?;
    Ok(token)
}

impl LabSite {
    /// Goes through the control socket, so that a click takes its turn with the commands.
    async fn ask(&self, request: Request) -> Result<Description> {
        let folder = self.folder.clone();
        spawn_blocking(move || control::ask(&folder, &request)).await?
    }

    async fn look(&self) -> Result<Bench> {
        let states = self.ask(Request::Describe).await?.boards;
        self.boards.lock().clone_from(&states);
        let board = |state: BoardState| {
            let leds = history::lights(&self.folder.board_pins(&state.board.name), Uptime::now())?;
            let leds = leds
                .into_iter()
                .map(|(led, light)| (led.name().into(), light.to_string()));
            Ok(BenchBoard {
                is_member: state.board.is_member(),
                name: state.board.name,
                address: state.board.address,
                leds: leds.collect(),
                cords: Cords {
                    cable: state.cable,
                    power: state.init.is_some(),
                    segment: state.segment,
                },
            })
        };
        Ok(Bench {
            boards: states.into_iter().map(board).collect::<Result<_>>()?,
            moments: chronicle::recent(),
        })
    }

    async fn obey(&self, control: Control) -> Result<()> {
        let request = match control {
            Control::Deploy {} => return demo::deploy(&self.folder).await,
            Control::Scale { replicas } => return demo::scale(&self.folder, replicas).await,
            Control::Update { version } => return demo::update(&self.folder, &version).await,
            Control::Cord {
                board,
                cord,
                plugged,
            } => {
                let cord = match cord {
                    dashboard::Cord::Cable => Cord::Cable,
                    dashboard::Cord::Power => Cord::Power,
                };
                Request::SetCord {
                    board,
                    cord,
                    plugged,
                }
            }
            Control::Partition { boards } => {
                let folder = self.folder.clone();
                return spawn_blocking(move || crate::lab::cut_off(&folder, &boards)).await?;
            }
        };
        self.ask(request).await.map(drop)
    }
}

impl Site for LabSite {
    fn board(&self) -> Option<&str> {
        None
    }

    fn members(&self) -> Vec<Member> {
        self.folder
            .plan()
            .map(|plan| plan.cluster().members)
            .unwrap_or_default()
    }

    fn floating_address(&self) -> Option<Ipv4Addr> {
        None
    }

    fn tls(&self) -> Arc<rustls::ClientConfig> {
        self.tls.clone()
    }

    fn dial<'a>(&'a self, board: &'a str, at: SocketAddr) -> BoxFuture<'a, io::Result<TcpStream>> {
        Box::pin(async move {
            if self.has_guests {
                return TcpStream::connect(at).await;
            }
            if self.boards.lock().is_empty() {
                self.look().await.map_err(io::Error::other)?;
            }
            let init = self
                .boards
                .lock()
                .iter()
                .find(|it| it.board.name == board)
                .and_then(|it| it.init);
            let init = init.ok_or_else(|| io::Error::other("it has no power"))?;
            socket_on_board(init).await?.connect(at).await
        })
    }

    fn admits(&self, token: &str) -> bool {
        sha256(token.as_bytes()) == self.token_hash
    }

    fn is_open(&self) -> bool {
        true
    }

    fn lab(&self) -> Option<&dyn Lab> {
        Some(self)
    }
}

impl Lab for LabSite {
    fn bench(&self) -> BoxFuture<'_, Result<Bench, String>> {
        Box::pin(async { self.look().await.map_err(|error| format!("{error:#}")) })
    }

    fn act(&self, control: Control) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async {
            self.obey(control)
                .await
                .map_err(|error| format!("{error:#}"))
        })
    }

    fn knock(&self) -> BoxFuture<'_, Option<Knock>> {
        Box::pin(demo::knock())
    }
}

/// A socket stays in the namespace in which it was made, so a thread goes there to make one.
async fn socket_on_board(init: u32) -> io::Result<TcpSocket> {
    let namespace = File::open(format!("/proc/{init}/ns/net"))?;
    let (give, made) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let entered = setns(namespace, CloneFlags::CLONE_NEWNET).map_err(io::Error::from);
        drop(give.send(entered.and_then(|()| TcpSocket::new_v4())));
    })?;
    made.await.map_err(io::Error::other)?
}
