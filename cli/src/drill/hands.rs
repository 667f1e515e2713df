//! Pulling plugs: the lab's by its supervisor, and a real board's by asking a person.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use quorumpi_api::lease::NODE_NAMESPACE;
use tokio::time::Instant;

use super::rig::{Rig, until};
use crate::{
    lab::{self, Cord, Folder},
    terminal::Style,
    venue::PERSONS_PATIENCE,
};

/// So long without a member's answer means that all are off, and not just the floating address's holder.
const BLACKOUT: Duration = Duration::from_secs(5);

/// A failure.
#[derive(Clone)]
pub enum Pull {
    Cords(Cord, Vec<String>),
    /// These boards are cut off from the others.
    Partition(Vec<String>),
}

impl Pull {
    fn boards(&self) -> &[String] {
        let (Self::Cords(_, boards) | Self::Partition(boards)) = self;
        boards
    }

    fn words(&self, undo: bool) -> String {
        let boards = self.boards().join(" and ");
        match (self, undo) {
            (Self::Cords(cord, _), false) => format!("Pull the {cord} of {boards}"),
            (Self::Cords(cord, _), true) => format!("Plug in the {cord} of {boards}"),
            (Self::Partition(_), false) => {
                format!("Move the cables of {boards} to a switch of their own")
            }
            (Self::Partition(_), true) => format!("Move the cables of {boards} back"),
        }
    }

    fn in_lab(&self, folder: &Folder, undo: bool) -> Result<()> {
        match self {
            Self::Cords(cord, boards) => boards
                .iter()
                .try_for_each(|it| lab::set_cord(folder, it, *cord, undo)),
            Self::Partition(_) if undo => lab::cut_off(folder, &[]),
            Self::Partition(boards) => lab::cut_off(folder, boards),
        }
    }
}

impl Rig<'_> {
    /// Stages a failure, and returns once it has happened.
    pub async fn pull(&self, pull: Pull) -> Result<()> {
        let members = self.whole().await?.members;
        self.pulled.replace(Some(pull.clone()));
        self.act(&pull, false)?;
        if self.venue.lab.is_some() {
            return Ok(());
        }
        let noticed = if members.iter().all(|it| pull.boards().contains(&it.name)) {
            self.notice_blackout().await
        } else {
            until(PERSONS_PATIENCE, async || {
                self.silent_since(pull.boards()).await
            })
            .await
        };
        self.since.set(noticed.context("nothing was pulled")?);
        Ok(())
    }

    /// Undoes it. On boards, this returns when the first of them answers, and time runs from then.
    pub async fn plug(&self) -> Result<()> {
        let pull = self.pulled.borrow().clone();
        self.put_back()?;
        if let Some(pull) = pull.filter(|_| self.venue.lab.is_none()) {
            let is_back = async || {
                let sight = self.venue.sight().await?;
                let answers = |name: &String| match sight.members.iter().find(|it| it.name == *name)
                {
                    Some(member) => member.reachable,
                    None => {
                        sight.quorum && sight.nodes.iter().any(|it| it.name == *name && it.ready)
                    }
                };
                ensure!(pull.boards().iter().any(answers), "they do not answer");
                Ok(())
            };
            until(PERSONS_PATIENCE, is_back)
                .await
                .context("nothing was plugged in")?;
            self.since.set(Instant::now());
        }
        Ok(())
    }

    /// Undoes it, or asks for that, without waiting.
    pub fn put_back(&self) -> Result<()> {
        self.pulled
            .take()
            .map_or(Ok(()), |pull| self.act(&pull, true))
    }

    fn act(&self, pull: &Pull, undo: bool) -> Result<()> {
        self.since.set(Instant::now());
        let Some(folder) = &self.venue.lab else {
            // On standard error, so that the person sees it beside a report in JSON too.
            eprintln!(">>> {} now.", pull.words(undo));
            return Ok(());
        };
        self.tell(format!("  {}", Style::Cyan.paint(pull.words(undo))));
        pull.in_lab(folder, undo)
    }

    /// When the last of these boards was last heard, if all are silent.
    async fn silent_since(&self, boards: &[String]) -> Result<Instant> {
        let (sight, mut silence) = (self.venue.sight().await?, Duration::MAX);
        for board in boards {
            silence = silence.min(match sight.members.iter().find(|it| it.name == *board) {
                Some(member) => {
                    ensure!(!member.reachable, "{board} still answers");
                    Duration::from_millis(member.silent_millis)
                }
                None => {
                    let is_ready = sight.nodes.iter().any(|it| it.name == *board && it.ready);
                    ensure!(!is_ready, "{board} is still Ready");
                    // It turned NotReady one lease's length after its last heartbeat.
                    let leases =
                        Api::<Lease>::namespaced(self.venue.client.clone(), NODE_NAMESPACE);
                    let seconds = leases
                        .get(board)
                        .await?
                        .spec
                        .and_then(|it| it.lease_duration_seconds);
                    Duration::from_secs(seconds.unwrap_or_default().unsigned_abs().into())
                }
            });
        }
        Instant::now()
            .checked_sub(silence)
            .context("they have never answered")
    }

    async fn notice_blackout(&self) -> Result<Instant> {
        let heard = std::cell::Cell::new(Instant::now());
        let is_dark = async || {
            if self.venue.sight().await.is_ok() {
                heard.set(Instant::now());
            }
            ensure!(heard.get().elapsed() > BLACKOUT, "a member still answers");
            Ok(heard.get())
        };
        let deadline = Instant::now() + PERSONS_PATIENCE;
        loop {
            match is_dark().await {
                Err(_) if Instant::now() < deadline => tokio::time::sleep(BLACKOUT / 20).await,
                outcome => return outcome,
            }
        }
    }
}
