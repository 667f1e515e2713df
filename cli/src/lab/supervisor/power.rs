//! The rack of boards: giving each power, cutting it, and remembering how its cords are plugged.

use std::{
    io::{self, Read, Write},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::future;
use nix::sched::{CloneFlags, unshare};
use quorumpi_api::{
    chronicle::{self, What},
    clock::Uptime,
};
use quorumpi_firmware::history;
use rtnetlink::Handle;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::oneshot,
    task::spawn_blocking,
    time::timeout,
};

use super::lan::{self, Lan};
use crate::lab::{
    cgroups::LabCgroups,
    control::{BoardState, Cord},
    folder::{Entry, Folder},
    plan::{Board, Plan},
    provision,
    qemu::Machines,
};

/// How long a killed board has to vanish.
const DYING_TIME: Duration = Duration::from_secs(20);

/// Every board of a lab.
pub struct Rack {
    folder: Folder,
    plan: Plan,
    lan: Lan,
    cgroups: LabCgroups,
    slots: Vec<Slot>,
    deaths: Signal,
}

struct Slot {
    board: Board,
    cable: bool,
    segment: usize,
    init: Option<Init>,
}

/// A board's first process.
struct Init {
    process: Child,
    /// Keeps the thread that started it alive: the process is killed when that thread ends.
    _parent: oneshot::Sender<()>,
}

impl Rack {
    /// A rack in which every cable is plugged in and no board has power.
    pub fn new(folder: &Folder, plan: Plan, lan: Lan) -> Result<Self> {
        Ok(Self {
            folder: folder.clone(),
            plan,
            lan,
            cgroups: LabCgroups::create(folder)?,
            slots: plan.boards().into_iter().map(Slot::new).collect(),
            deaths: signal(SignalKind::child())?,
        })
    }

    /// How each board stands.
    pub fn states(&self) -> Vec<BoardState> {
        let state = |slot: &Slot| BoardState {
            board: slot.board.clone(),
            init: slot.init.as_ref().map(|init| init.process.id()),
            cable: slot.cable,
            segment: slot.segment,
        };
        self.slots.iter().map(state).collect()
    }

    /// Plugs in or pulls one cord.
    pub async fn set_cord(&mut self, name: &str, cord: Cord, plugged: bool) -> Result<()> {
        let number = self.number(name)?;
        let (was_plugged, pull) = match cord {
            Cord::Cable => (self.slots[number].cable, What::CablePulled),
            Cord::Power => (self.slots[number].init.is_some(), What::PowerPulled),
        };
        if plugged != was_plugged {
            chronicle::note(if plugged { What::Plugged } else { pull }, name, "");
        }
        match cord {
            Cord::Cable => {
                self.slots[number].cable = plugged;
                self.slots[number].connect(&self.lan).await
            }
            Cord::Power if plugged => self.power_on(number).await,
            Cord::Power => self.power_off(number).await,
        }
    }

    /// Puts the next board of its role in the rack, with a blank card, and powers it on.
    pub async fn add(&mut self, board: Board, token: &str) -> Result<()> {
        let (plan, next) = self.plan.grown(board.role)?;
        ensure!(board == next, "{} has just been added", board.name);
        provision::flash(&self.folder, plan, &board.name, token)?;
        self.plan = plan;
        // The slots stay in the plan's order.
        let before = plan.boards().into_iter().take_while(|b| *b != board);
        let number = before.count();
        self.slots.insert(number, Slot::new(board));
        self.power_on(number).await
    }

    /// Swaps a board's card for a blank one, with its power off meanwhile.
    pub async fn reflash(&mut self, name: &str, token: &str) -> Result<()> {
        let number = self.number(name)?;
        self.power_off(number).await?;
        provision::flash(&self.folder, self.plan, name, token)?;
        self.power_on(number).await
    }

    fn number(&self, name: &str) -> Result<usize> {
        let board = self.plan.board(name)?;
        let number = self.slots.iter().position(|slot| slot.board == board);
        number.context("the board is not in the rack")
    }

    /// Leads each board's cable to the segment that `groups` puts it on.
    pub async fn partition(&mut self, groups: &[String]) -> Result<()> {
        for (slot, segment) in self.slots.iter_mut().zip(self.plan.segments(groups)?) {
            match (std::mem::replace(&mut slot.segment, segment), segment) {
                (0, 1..) => chronicle::note(What::Partitioned, &slot.board.name, ""),
                (1.., 0) => chronicle::note(What::Plugged, &slot.board.name, ""),
                _ => {}
            }
            slot.connect(&self.lan).await?;
        }
        Ok(())
    }

    /// Powers every board on, all at once.
    pub async fn power_all(&mut self) -> Result<()> {
        let boots = self
            .slots
            .iter_mut()
            .map(|slot| slot.boot(&self.folder, &self.lan, &self.cgroups));
        future::join_all(boots).await.into_iter().collect()
    }

    async fn power_on(&mut self, number: usize) -> Result<()> {
        if self.slots[number].init.is_some() {
            return Ok(());
        }
        let booted = self.slots[number]
            .boot(&self.folder, &self.lan, &self.cgroups)
            .await;
        if booted.is_err() {
            self.power_off(number).await?;
        }
        let log = self.folder.path(Entry::Log);
        booted.with_context(|| format!("the board did not start (see {})", log.display()))
    }

    /// Cuts a board's power. The link goes first, so that no peer hears its connections reset.
    pub async fn power_off(&mut self, number: usize) -> Result<()> {
        let slot = &mut self.slots[number];
        let (name, Some(init)) = (&slot.board.name, &mut slot.init) else {
            return Ok(());
        };
        self.lan.pull(name).await?;
        let cut = Uptime::now();
        init.process.kill()?;
        self.cgroups.thaw_board(name)?;
        let death = async {
            while init.process.try_wait()?.is_none() {
                self.deaths.recv().await;
            }
            io::Result::Ok(())
        };
        timeout(DYING_TIME, death)
            .await
            .with_context(|| format!("{name}'s processes will not die"))??;
        slot.init = None;
        self.lan.remove_cable(name).await?;
        self.cgroups.remove_board(name)?;
        crate::allow_missing(history::darken(&self.folder.board_pins(name), cut))
            .with_context(|| format!("cannot darken {name}'s pins"))
    }

    /// Waits for a board whose first process has ended with its power on: it shut down, or crashed.
    pub async fn next_halt(&mut self) -> usize {
        loop {
            let dead = |init: &mut Init| !matches!(init.process.try_wait(), Ok(None));
            if let Some(number) = self
                .slots
                .iter_mut()
                .position(|slot| slot.init.as_mut().is_some_and(dead))
            {
                tracing::info!(
                    "{} has halted, and now has no power",
                    self.slots[number].board.name
                );
                return number;
            }
            self.deaths.recv().await;
        }
    }

    /// Cuts every board's power at one moment, and removes what they had.
    pub async fn dismantle(mut self) -> Result<()> {
        let mut outcome = Ok(());
        for init in self.slots.iter_mut().filter_map(|slot| slot.init.as_mut()) {
            outcome = outcome.and(init.process.kill().context("cannot kill a board"));
        }
        for number in 0..self.slots.len() {
            outcome = outcome.and(self.power_off(number).await);
        }
        outcome.and(self.cgroups.remove())
    }
}

impl Slot {
    fn new(board: Board) -> Self {
        Self {
            board,
            cable: true,
            segment: 0,
            init: None,
        }
    }

    async fn boot(&mut self, folder: &Folder, lan: &Lan, cgroups: &LabCgroups) -> Result<()> {
        let name = self.board.name.clone();
        let (mut init, inside) = Init::spawn(folder, &name).await?;
        let (pid, pipes) = (
            init.process.id(),
            init.process.stdin.take().zip(init.process.stdout.take()),
        );
        self.init = Some(init);
        let (mut go, mut done) = pipes.context("the board's first process has no pipes")?;
        cgroups.add_board(&name, pid)?;
        let is_guest = Machines::of(folder)?.is_some();
        let address = (!is_guest).then_some(self.board.address);
        lan.lay_cable(&name, address, pid, &inside).await?;
        self.connect(lan).await?;
        let booted =
            spawn_blocking(move || go.write_all(b"\n").and_then(|()| done.read_exact(&mut [0])));
        booted.await?.map_err(|_| anyhow!("{name} failed to boot"))
    }

    async fn connect(&self, lan: &Lan) -> Result<()> {
        match self.init {
            Some(_) => {
                lan.connect(&self.board.name, self.segment, self.cable)
                    .await
            }
            None => Ok(()),
        }
    }
}

impl Init {
    /// Starts a board's first process in new PID and network namespaces, and gives netlink for the
    /// latter. Namespaces belong to threads, so a thread of its own makes them without a `fork`.
    async fn spawn(folder: &Folder, board: &str) -> Result<(Self, Handle)> {
        // This path works even after a rebuild has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        std::os::unix::process::CommandExt::arg0(&mut command, "quorumpi");
        command
            .arg("lab")
            .arg("--dir")
            .arg(folder.root())
            .args(["init", board]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let runtime = tokio::runtime::Handle::current();
        let (report, started) = oneshot::channel();
        let (parent, released) = oneshot::channel::<()>();
        std::thread::Builder::new().spawn(move || {
            let mut start = || {
                unshare(CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNET)?;
                let _context = runtime.enter();
                let inside = lan::netlink()?;
                anyhow::Ok((command.spawn()?, inside))
            };
            if report.send(start()).is_ok() {
                released.blocking_recv().ok();
            }
        })?;
        let (process, inside) = started
            .await?
            .with_context(|| format!("cannot start {board}"))?;
        Ok((
            Self {
                process,
                _parent: parent,
            },
            inside,
        ))
    }
}
