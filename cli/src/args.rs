//! The command line.

use std::{env, ffi::OsString, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand, value_parser};
use clap_complete::Shell;
use quorumpi_api::{config::MAX_MEMBERS, timing::Profile};

use crate::{
    backup,
    client::{BoardArg, ClusterArg},
    init, join, kubeconfig,
    lab::{self, Backend, Cord, Folder, MAX_WORKERS, QemuArgs, Role},
    member, recover, role, token, trace,
};

/// A Kubernetes control plane for Raspberry Pis, made to be unplugged
#[derive(Debug, Parser)]
#[command(
    name = "quorumpi",
    version,
    after_help = "Examples:
  quorumpi doctor                  check this machine
  quorumpi lab up                  start five boards on this machine
  quorumpi lab unplug cp1 cable    pull a board's network cable
  quorumpi status                  ask the cluster how it is

Exit status: 0 done or healthy, 1 failed or unhealthy, 2 wrong usage."
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a cluster of pretend boards on this machine, and pull their plugs
    #[command(after_help = "Examples:
  quorumpi lab up
  quorumpi lab status --watch
  quorumpi lab unplug worker1 power
  quorumpi lab --dir ./second up --workers 0")]
    Lab {
        #[command(flatten)]
        folder: FolderArg,
        #[command(subcommand)]
        command: LabCommand,
    },
    /// Show members, leader, quorum, leases, nodes and alerts; works without a quorum
    #[command(after_help = "Exits with 1 if there is no quorum or there are alerts.

Examples:
  quorumpi status
  quorumpi status --json --kubeconfig ./cluster.yaml")]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        cluster: ClusterArg,
    },
    /// Show the twelve steps from a Deployment to a container, or where they stopped
    Trace(trace::Args),
    /// Print a link to the boards' dashboard
    Dashboard(crate::dashboard::Args),
    /// Stage a failure, measure the response, and put things back
    Drill(crate::drill::Args),
    /// Take a course whose lessons check the real cluster
    Lesson(crate::lesson::Args),
    /// Give every node an image from a file, without a registry
    Image(crate::image::Args),
    /// List or remove the store's members, or move its leadership
    Member(member::Args),
    /// Save, check, restore and schedule backups
    Backup(backup::Args),
    /// The other members are gone for good: go on from this one
    Recover(recover::Args),
    /// Take a new release to one board at a time, or go back
    Upgrade(crate::upgrade::Args),
    /// Light each of this board's LEDs by name, and try its button
    SelfTest(crate::self_test::Args),
    /// Say what this machine or board lacks, and the command that supplies it
    Doctor(BoardArg),
    /// Found a cluster on this control-plane board
    Init(init::Args),
    /// Print an administrator's kubeconfig, on a control-plane board
    Kubeconfig(kubeconfig::Args),
    /// Make, list and delete the tokens with which boards join
    Token(token::Args),
    /// Give a student a namespace and a kubeconfig for it, or take that away
    Student(crate::student::Args),
    /// Get this board's certificates from the cluster, with a token
    Join(join::Args),
    /// Say whether this board is a control-plane board or a worker
    Role(role::Args),
    /// Start the lab, pull its plugs, and check that the cluster copes
    #[command(after_help = "Restarts the lab and replaces its Deployment `hello`.

Example:
  quorumpi demo --kubectl ~/bin/kubectl")]
    Demo {
        #[command(flatten)]
        folder: FolderArg,
        /// The kubectl to use
        #[arg(
            long,
            env = "KUBECTL",
            default_value = "kubectl",
            value_name = "PROGRAM"
        )]
        kubectl: PathBuf,
    },
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(quorumpi completion bash)")]
    Completion {
        /// The shell
        shell: Shell,
    },
}

#[derive(Debug, clap::Args)]
pub struct FolderArg {
    /// The lab's folder [default: ~/.local/state/quorumpi/lab]
    #[arg(long, env = lab::FOLDER_VARIABLE, global = true)]
    dir: Option<PathBuf>,
}

impl FolderArg {
    /// Whether a folder was named, by the flag or the variable.
    pub fn is_named(&self) -> bool {
        self.dir.is_some()
    }

    /// The folder that was named, or else the default one.
    pub fn resolve(self) -> Result<Folder> {
        let default = || Some(state_folder().ok()?.join("lab"));
        let path = self.dir.or_else(default);
        Folder::new(&path.context("there is no home folder to keep the lab in; pass --dir")?)
    }
}

/// Where a user's own state is kept.
pub fn state_folder() -> Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = state.filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    Ok(state
        .context("there is no home folder; set XDG_STATE_HOME")?
        .join("quorumpi"))
}

#[derive(Debug, Subcommand)]
pub enum LabCommand {
    /// Start a new lab or resume a stopped one, and wait until every board is ready
    #[command(after_help = "Examples:
  quorumpi lab up
  quorumpi lab up --control-planes 5 --workers 0 --timing slow
  quorumpi lab up --from-backup monday.backup
  quorumpi lab up --backend qemu --workers 1 --pi cp1 --packages dist/arm64")]
    Up(UpArgs),
    /// Stop the lab, keeping the boards' disks
    #[command(after_help = "Examples:\n  quorumpi lab down\n  quorumpi lab down --wipe --yes")]
    Down {
        /// Delete the boards' disks too, and with them the cluster
        #[arg(long)]
        wipe: bool,
        /// Do not ask before deleting
        #[arg(long, short)]
        yes: bool,
    },
    /// Draw the boards with their LEDs
    #[command(
        after_help = "Examples:\n  quorumpi lab status --watch\n  quorumpi lab status --json"
    )]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Keep the picture up to date
        #[arg(long, conflicts_with = "json")]
        watch: bool,
    },
    /// Print an administrator's kubeconfig
    #[command(after_help = "Example:\n  quorumpi lab kubeconfig --board cp2 > cp2.yaml")]
    Kubeconfig {
        /// Talk to this board's API, not to the floating address
        #[arg(long)]
        board: Option<String>,
        /// Use addresses on the lab's LAN, for programs under `lab exec`
        #[arg(long)]
        lan: bool,
    },
    /// Run a program on the lab's LAN, or on a board, with KUBECONFIG set
    #[command(after_help = "Examples:
  quorumpi lab exec -- kubectl get pods -o wide
  quorumpi lab exec -- curl http://10.244.3.2:8080/
  quorumpi lab exec --board worker1 -- ps ax")]
    Exec {
        /// Run it on this board
        #[arg(long)]
        board: Option<String>,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Put a board's network cable or power cord back
    #[command(after_help = "Example:\n  quorumpi lab plug cp1 cable")]
    Plug(CordArgs),
    /// Pull a board's network cable or power cord
    #[command(after_help = "Example:\n  quorumpi lab unplug worker1 power")]
    Unplug(CordArgs),
    /// Split the LAN into groups that cannot reach each other
    #[command(
        after_help = "You, and any board that is not named, stay with the last group.

Example:
  quorumpi lab partition cp1,worker1 cp2,cp3,worker2"
    )]
    Partition {
        /// Board names joined by commas
        #[arg(required = true, num_args = 2.., value_name = "GROUP")]
        groups: Vec<String>,
    },
    /// End a partition
    Heal,
    /// Give a board a blank card, and wait until it has joined again under its name
    #[command(after_help = "Example:\n  quorumpi lab reflash cp2 --yes")]
    Reflash {
        /// The board, such as cp1 or worker2
        board: String,
        /// Do not ask before erasing its card
        #[arg(long, short)]
        yes: bool,
    },
    /// Add a board to the running lab, and wait until it has joined
    #[command(
        after_help = "Examples:\n  quorumpi lab add worker\n  quorumpi lab add control-plane"
    )]
    Add {
        /// What the board is for
        role: Role,
    },
    /// Press a board's button, which makes the leader hand over
    #[command(
        after_help = "Examples:\n  quorumpi lab press cp1\n  quorumpi lab press worker2 --long"
    )]
    Press {
        /// The board, such as cp1 or worker2
        board: String,
        /// Hold it down, which shuts the board down cleanly
        #[arg(long)]
        long: bool,
    },
    /// Print what a board's daemons have logged
    #[command(after_help = "Example:\n  quorumpi lab logs cp1 -f")]
    Logs {
        /// The board, such as cp1 or worker2
        board: String,
        /// Keep printing as more is logged
        #[arg(long, short)]
        follow: bool,
    },
    /// The process that holds a running lab, started by `lab up`
    #[command(hide = true)]
    Supervise,
    /// The mirror through which the boards pull images, started by the supervisor
    #[command(hide = true)]
    ImageCache,
    /// A board's first process, started by the supervisor
    #[command(hide = true)]
    Init { board: String },
}

#[derive(Debug, Default, clap::Args)]
pub struct UpArgs {
    /// How many control-plane boards, 1 to 7 [default: 3, or as the lab was]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=MAX_MEMBERS as i64))]
    pub control_planes: Option<u8>,
    /// How many workers, 0 to 20 [default: 2, or as the lab was]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(0..=i64::from(MAX_WORKERS)))]
    pub workers: Option<u8>,
    /// The timing profile: fast, upstream or slow [default: as the lab was, or fast; for
    /// qemu upstream, or slow with a Pi]
    #[arg(long, value_name = "PROFILE")]
    pub timing: Option<Profile>,
    /// Return once the boards have power, and leave the lab up whatever becomes of the cluster
    #[arg(long)]
    pub no_wait: bool,
    /// What the boards are made of [default: namespaces, or as the lab was]
    #[arg(long)]
    pub backend: Option<Backend>,
    /// Make a new lab that holds this backup's cluster, by default with as many boards as that had
    #[arg(long, value_name = "FILE")]
    pub from_backup: Option<PathBuf>,
    #[command(flatten)]
    pub qemu: QemuArgs,
}

#[derive(Debug, clap::Args)]
pub struct CordArgs {
    /// The board, such as cp1 or worker2
    pub board: String,
    /// Which of its two cords
    pub cord: Cord,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn parse(line: &str) -> Result<Args, clap::Error> {
        Args::try_parse_from(line.split_whitespace())
    }

    #[test]
    fn wrong_usage_exits_with_two() {
        Args::command().debug_assert();
        for line in [
            "quorumpi lab up --control-planes 0",
            "quorumpi lab up --control-planes 8",
            "quorumpi lab up --workers 21",
            "quorumpi lab up --timing quick",
            "quorumpi lab unplug cp1 usb",
            "quorumpi lab partition cp1",
            "quorumpi lab status --json --watch",
            "quorumpi lab exec",
        ] {
            assert_eq!(parse(line).unwrap_err().exit_code(), 2, "{line}");
        }
    }

    #[test]
    fn exec_leaves_the_programs_own_options_alone() {
        let parsed = parse("quorumpi lab exec -- ls --dir x --board y")
            .unwrap()
            .command;
        let Command::Lab {
            command: LabCommand::Exec { board, command },
            ..
        } = parsed
        else {
            panic!("{parsed:?}");
        };
        assert_eq!((board, command.len()), (None, 5));
    }
}
