//! `lab status`: the boards as someone standing in front of them sees them.
//!
//! LEDs are read from the pins, and never worked out from the cluster.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, IsTerminal},
    net::Ipv4Addr,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use quorumpi_api::clock::Uptime;
use quorumpi_firmware::{Led, Light, history};
use serde::{Serialize, Serializer};

use super::{
    control::{self, BoardState, Request},
    folder::Folder,
    plan::Role,
    qemu::{Machines, Model},
    supervisor::dashboard,
};
use crate::{
    daemon,
    terminal::{self, Style, say},
};

/// How often `--watch` looks again.
const FRAME: Duration = Duration::from_millis(100);

/// A running lab.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LabStatus {
    /// The dashboard's address, and the same with the token that opens its controls.
    dashboard: Option<String>,
    pub dashboard_link: Option<String>,
    ingress: Option<Ingress>,
    /// The supervisor's process id.
    supervisor: u32,
    pub boards: Vec<BoardStatus>,
}

/// Where the host reaches the lab's Ingresses and Routes.
#[derive(Debug, Serialize)]
struct Ingress {
    http: String,
    https: String,
}

/// One board of a running lab.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BoardStatus {
    pub name: String,
    role: Role,
    address: Ipv4Addr,
    /// The machine that QEMU emulates for it, if it is a guest.
    #[serde(skip_serializing_if = "Option::is_none")]
    machine: Option<Model>,
    pub power: bool,
    cable: bool,
    segment: usize,
    /// The host's ids of those of its daemons that are running: control plane, agent, firmware.
    /// A guest's daemons have none.
    pids: Vec<u32>,
    #[serde(serialize_with = "by_name")]
    leds: BTreeMap<Led, Light>,
    pin_file: PathBuf,
    /// Whether programs on the LAN have a route to its pods.
    #[serde(skip)]
    pub routed: bool,
}

fn by_name<S: Serializer>(leds: &BTreeMap<Led, Light>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        leds.iter()
            .map(|(led, light)| (led.name(), light.to_string())),
    )
}

/// Prints the lab once, or with `watch` whenever it changes.
pub fn run(folder: &Folder, json: bool, watch: bool) -> Result<()> {
    if json {
        return say(serde_json::to_string_pretty(&LabStatus::read(folder)?)?);
    }
    if !watch {
        return say(LabStatus::read(folder)?.overview());
    }
    let mut shown = String::new();
    loop {
        let picture = LabStatus::read(folder)?.overview();
        if picture != shown {
            const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
            let clear = if io::stdout().is_terminal() {
                CLEAR_SCREEN
            } else {
                ""
            };
            terminal::write(format!("{clear}{picture}\n\n").as_bytes())?;
            shown = picture;
        }
        std::thread::sleep(FRAME);
    }
}

impl LabStatus {
    /// Asks the supervisor for the cords, and looks at the pins and processes.
    pub fn read(folder: &Folder) -> Result<Self> {
        let lab = control::ask(folder, &Request::Describe)?;
        let processes = daemon_processes().context("cannot list processes")?;
        let inside = lab.folder_inside(folder)?;
        let machines = Machines::of(folder)?;
        let status = |BoardState {
                          board,
                          init,
                          cable,
                          segment,
                      }| {
            let pin_file = inside.board_pins(&board.name);
            let leds = history::lights(&pin_file, Uptime::now())
                .with_context(|| format!("cannot read {}", pin_file.display()))?;
            let pids = daemon::on_board(board.is_member())
                .iter()
                .filter_map(|daemon| {
                    let wanted =
                        |p: &&Process| Some(p.parent) == init && p.program == daemon.program;
                    processes.iter().find(wanted).map(|process| process.pid)
                });
            Ok(BoardStatus {
                pids: pids.collect(),
                routed: lab.routed.contains(&board.name),
                machine: machines.as_ref().map(|all| all.model(&board.name)),
                name: board.name,
                role: board.role,
                address: board.address,
                power: init.is_some(),
                cable,
                segment,
                leds: leds.into(),
                pin_file,
            })
        };
        let dashboard = lab.dashboard.map(|port| format!("http://127.0.0.1:{port}"));
        let link = |address| anyhow::Ok(format!("{address}/#token={}", dashboard::token(folder)?));
        Ok(Self {
            dashboard_link: dashboard.as_ref().map(link).transpose()?,
            dashboard,
            ingress: lab.ingress.map(|ports| Ingress {
                http: format!("http://127.0.0.1:{}", ports.http),
                https: format!("https://127.0.0.1:{}", ports.https),
            }),
            supervisor: lab.supervisor,
            boards: lab.boards.into_iter().map(status).collect::<Result<_>>()?,
        })
    }

    /// The board called `name`.
    pub fn board(&self, name: &str) -> Option<&BoardStatus> {
        self.boards.iter().find(|board| board.name == name)
    }

    /// The board whose `leader` LED is on.
    pub fn leader(&self) -> Option<&BoardStatus> {
        self.boards
            .iter()
            .find(|board| board.shows(Led::Leader, Light::On))
    }

    /// The picture, and the way to the lab's applications.
    pub fn overview(&self) -> String {
        let mut text = self.picture();
        if let Some(Ingress { http, https }) = &self.ingress {
            text += &format!("\n\nIngresses and Routes answer at {http} and {https}");
        }
        if let Some(link) = &self.dashboard_link {
            text += &format!("\nThe dashboard is at {link}");
        }
        text
    }

    /// A line for each board, with its LEDs under their names.
    pub fn picture(&self) -> String {
        let heading = format!("{:21}leader quorum active fault  alive  pods", "");
        let mut lines = vec![Style::Bold.paint(heading)];
        lines.extend(self.boards.iter().map(BoardStatus::line));
        lines.push(Style::Dim.paint(format!("{:21}● on   ◐ blinking   · off", "")));
        lines.join("\n")
    }
}

impl BoardStatus {
    /// Whether `led` shows `light`.
    pub fn shows(&self, led: Led, light: Light) -> bool {
        self.leds.get(&led) == Some(&light)
    }

    /// Whether it is a control-plane board.
    pub fn is_member(&self) -> bool {
        self.role == Role::ControlPlane
    }

    /// Whether none of its daemons is known to be dead.
    pub fn runs_every_daemon(&self) -> bool {
        self.machine.is_some() || self.pids.len() == daemon::on_board(self.is_member()).len()
    }

    fn line(&self) -> String {
        let mut line = format!("{:<9}{:<12}", self.name, self.address.to_string());
        for (&led, &light) in &self.leds {
            let colour = match led {
                Led::Leader => Style::Yellow,
                Led::Quorum => Style::Green,
                Led::Active => Style::Blue,
                Led::Fault => Style::Red,
                Led::Alive => Style::Bold,
                Led::Pod1 | Led::Pod2 | Led::Pod3 | Led::Pod4 => Style::Cyan,
            };
            let lamp = match light {
                Light::On => colour.paint('●'),
                Light::Blink => colour.paint('◐'),
                Light::Off => Style::Dim.paint('·'),
            };
            line += &if led < Led::Pod1 {
                format!("  {lamp}    ")
            } else {
                format!("{lamp} ")
            };
        }
        let troubles = [
            (!self.power, "no power"),
            (!self.cable, "no cable"),
            (self.segment != 0, "partitioned"),
        ];
        for (_, trouble) in troubles.iter().filter(|(present, _)| *present) {
            line += &format!("  {}", Style::Red.paint(trouble));
        }
        line.trim_end().to_owned()
    }
}

/// A running daemon of any lab.
struct Process {
    pid: u32,
    parent: u32,
    program: &'static str,
}

fn daemon_processes() -> io::Result<Vec<Process>> {
    // A process may end at any point while it is being read, and is then left out.
    let inspect = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let (name, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        let (state, parent) = (fields.next()?, fields.next()?.parse().ok()?);
        // The kernel cuts names short.
        let is_it = |program: &str| name.len() > "quorumpi-".len() && program.starts_with(name);
        let daemon = daemon::on_board(true)
            .iter()
            .find(|daemon| is_it(daemon.program))?;
        (state != "Z").then_some(Process {
            pid,
            parent,
            program: daemon.program,
        })
    };
    Ok(fs::read_dir("/proc")?
        .flatten()
        .filter_map(inspect)
        .collect())
}
