//! Our cluster: a lab, driven by the `quorumpi` command.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use quorumpi_api::status;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    client::Server,
    plane::{self, MEMBERS, Plane},
    process::{named_by, run},
};

/// `quorumpi lab WORDS`, for the lab in a folder.
pub fn command(dir: &Path, words: &str) -> Result<Command> {
    let mut command = Command::new(named_by("QUORUMPI_BIN_DIR")?.join("quorumpi"));
    command
        .args(["lab", "--dir"])
        .arg(dir)
        .args(words.split(' '));
    Ok(command)
}

#[derive(Deserialize)]
pub struct Board {
    pub name: String,
    pub address: Ipv4Addr,
    pub pids: Vec<i32>,
}

/// A lab that is up, as seen from its LAN.
pub struct Lab {
    pub dir: PathBuf,
    servers: Vec<Server>,
}

impl Lab {
    pub async fn find(dir: &Path) -> Result<Self> {
        let mut lab = Self {
            dir: dir.into(),
            servers: Vec::new(),
        };
        let address = |member| Ok(lab.board(&plane::name(member))?.address);
        let addresses: Vec<_> = (0..MEMBERS).map(address).collect::<Result<_>>()?;
        lab.servers = Server::all(&named_by("KUBECONFIG")?, &addresses).await?;
        Ok(lab)
    }

    pub fn must(&self, words: &str) -> Result<String> {
        run(&mut command(&self.dir, words)?)
    }

    pub fn board(&self, name: &str) -> Result<Board> {
        #[derive(Deserialize)]
        struct Status {
            boards: Vec<Board>,
        }
        // The exit status says whether the lab is healthy, and often it is not meant to be.
        let output = command(&self.dir, "status --json")?.output()?;
        let Status { boards } = serde_json::from_slice(&output.stdout)?;
        let board = boards.into_iter().find(|board| board.name == name);
        board.with_context(|| format!("the lab has no {name}"))
    }

    /// What one member says of them all.
    pub async fn view(&self, member: usize) -> Result<Value> {
        let client = self.servers[member].connect().await?;
        client.get(&format!("{}?only=members", status::PATH)).await
    }

    /// Each member's control-plane daemon.
    pub fn control_planes(&self) -> Result<Vec<i32>> {
        let first = |member| {
            self.pids(member)?
                .first()
                .copied()
                .context("a member is off")
        };
        (0..MEMBERS).map(first).collect()
    }
}

impl Plane for Lab {
    fn servers(&self) -> &[Server] {
        &self.servers
    }

    async fn leader(&self) -> Result<usize> {
        let leader = self.view(0).await?["leader"].take();
        for member in 1..MEMBERS {
            ensure!(
                self.view(member).await?["leader"] == leader,
                "they disagree"
            );
        }
        plane::number(leader.as_str().context("there is no leader")?)
    }

    fn set_cable(&self, member: usize, plugged: bool) -> Result<()> {
        let verb = if plugged { "plug" } else { "unplug" };
        self.must(&format!("{verb} {} cable", plane::name(member)))
            .map(drop)
    }

    /// Ours do not exit.
    fn revive(&mut self) -> Result<()> {
        Ok(())
    }

    fn pids(&self, member: usize) -> Result<Vec<i32>> {
        Ok(self.board(&plane::name(member))?.pids)
    }

    fn bytes_logged(&self, member: usize) -> Result<usize> {
        Ok(self.must(&format!("logs {}", plane::name(member)))?.len())
    }
}
