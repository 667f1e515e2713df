//! The lab: a whole cluster on one Linux machine, with plugs to pull.
//!
//! `lab up` [provisions](provision) a [folder] with what real boards carry on their cards, and
//! starts a detached [supervisor]. That holds a private LAN and starts each [board] in namespaces
//! of its own. The other commands ask the supervisor over its [control] socket. The daemons are
//! the real ones, and cannot tell that they are in a lab.
//!
//! Left out: a route from the LAN to anywhere else, and slow or lossy links. A power cut loses no
//! unsynced writes, since the host's page cache survives one, unless the boards are [qemu] guests.

mod board;
mod cgroups;
mod control;
mod down;
mod exec;
mod folder;
mod grow;
mod image_cache;
mod kubeconfig;
mod logs;
mod namespaces;
mod plan;
mod press;
mod provision;
mod qemu;
mod readiness;
mod rebuild;
mod status;
mod stock;
mod supervisor;
mod up;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};

pub use cgroups::shortfall as cgroup_shortfall;
pub use control::Cord;
pub use down::stop;
pub use exec::command as exec_command;
pub use folder::{Folder, write_private};
pub use plan::{MAX_WORKERS, Role};
pub use qemu::{Backend, QemuArgs};
pub use status::{BoardStatus, LabStatus};
pub use supervisor::try_out;
pub use up::restart;

use crate::{
    args::{CordArgs, LabCommand},
    block_on, daemon,
    terminal::say,
};
use control::Request;

/// The environment variable that names the lab's folder.
pub const FOLDER_VARIABLE: &str = "QUORUMPI_LAB";

/// Runs one of the `lab` commands.
pub fn run(folder: &Folder, command: LabCommand) -> Result<ExitCode> {
    match command {
        LabCommand::Up(args) => block_on(up::run(folder, &args))?,
        LabCommand::Down { wipe, yes } => down::run(folder, wipe, yes)?,
        LabCommand::Status { json, watch } => status::run(folder, json, watch)?,
        LabCommand::Kubeconfig { board, lan } => kubeconfig::run(folder, board.as_deref(), lan)?,
        LabCommand::Exec { board, command } => {
            return exec::run(folder, board.as_deref(), &command);
        }
        LabCommand::Plug(CordArgs { board, cord }) => {
            set_cord(folder, &board, cord, true)?;
            say(format!("{board}'s {cord} is plugged in."))?;
        }
        LabCommand::Unplug(CordArgs { board, cord }) => {
            set_cord(folder, &board, cord, false)?;
            say(format!("{board}'s {cord} is unplugged."))?;
        }
        LabCommand::Partition { groups } => {
            control::ask(folder, &Request::Partition { groups })?;
            say(
                "The LAN is split, and you are with the last group. `quorumpi lab heal` mends it.",
            )?;
        }
        LabCommand::Heal => {
            control::ask(folder, &Request::Partition { groups: Vec::new() })?;
            say("The LAN is whole.")?;
        }
        LabCommand::Reflash { board, yes } => block_on(grow::reflash(folder, &board, yes))?,
        LabCommand::Add { role } => block_on(grow::add(folder, role))?,
        LabCommand::Press { board, long } => press::run(folder, &board, long)?,
        LabCommand::Logs { board, follow } => logs::run(folder, &board, follow)?,
        LabCommand::Supervise => supervisor::run(folder)?,
        LabCommand::ImageCache => block_on(image_cache::run())?,
        LabCommand::Init { board } => board::run(folder, &board)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Plugs in or pulls one of a board's cords. Doing so twice changes nothing.
pub fn set_cord(folder: &Folder, board: &str, cord: Cord, plugged: bool) -> Result<()> {
    let board = board.to_owned();
    control::ask(
        folder,
        &Request::SetCord {
            board,
            cord,
            plugged,
        },
    )
    .map(drop)
}

/// Cuts some boards off from the rest and from the user. With none, makes the LAN whole.
pub fn cut_off(folder: &Folder, boards: &[String]) -> Result<()> {
    let all = folder.plan()?.boards().into_iter().map(|board| board.name);
    let rest = Vec::from_iter(all.filter(|name| !boards.contains(name)));
    ensure!(!rest.is_empty(), "leave at least one board on your side");
    let groups = match boards {
        [] => Vec::new(),
        _ => vec![boards.join(","), rest.join(",")],
    };
    control::ask(folder, &Request::Partition { groups }).map(drop)
}

/// Ends any partition, and plugs in every cord.
pub fn plug_everything(folder: &Folder) -> Result<()> {
    cut_off(folder, &[])?;
    for board in folder.plan()?.boards() {
        set_cord(folder, &board.name, Cord::Cable, true)?;
        set_cord(folder, &board.name, Cord::Power, true)?;
    }
    Ok(())
}

/// The loopback ports of a running lab: those that lead to the API, and the one for plain ingress.
pub fn entrances(folder: &Folder) -> Result<(control::Ports, u16)> {
    let lab = control::ask(folder, &Request::Describe)?;
    Ok((lab.ports, lab.ingress.unwrap_or_default().http))
}

/// The folder of this program, checked to hold the three daemons too.
pub fn daemon_folder() -> Result<PathBuf> {
    let mut folder = std::env::current_exe().context("cannot find this program's own file")?;
    folder.pop();
    for daemon in daemon::on_board(true) {
        ensure!(
            folder.join(daemon.program).is_file(),
            "{} is not in {}; the four quorumpi programs belong in one folder, as `cargo build` \
             and `cargo install` leave them",
            daemon.program,
            folder.display()
        );
    }
    Ok(folder)
}
