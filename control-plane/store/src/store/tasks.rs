//! A member's background tasks. Most of them start once it has a seat.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    OpenError, election,
    identity::Seat,
    joining, leases,
    member::Member,
    peer,
    raft::{self, Machine},
    steward::{self, Order},
};

#[derive(Clone)]
pub(super) struct Tasks {
    member: Arc<Member>,
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Tasks {
    pub fn new(member: Arc<Member>) -> Self {
        Self {
            member,
            tracker: TaskTracker::new(),
            stop: CancellationToken::new(),
        }
    }

    pub fn stop_on_drop(&self) -> DropGuard {
        self.stop.clone().drop_guard()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker
            .spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    pub async fn end(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }

    pub fn seek_seat(&self, machine: Machine, orders: mpsc::Receiver<Order>) {
        let tasks = self.clone();
        self.tracker.spawn(async move {
            let failure = match joining::seek(&tasks.member, &tasks.stop).await {
                Ok(None) => None,
                Ok(Some(seat)) => {
                    tracing::info!(id = seat.id, "this board has become a member");
                    tasks.take_seat(seat, machine, orders).await.err()
                }
                Err(cause) => Some(OpenError::Disk {
                    dir: tasks.member.config.dir.clone(),
                    cause,
                }),
            };
            if let Some(failure) = failure {
                tasks.member.stop(failure.to_string());
            }
        });
    }

    pub async fn take_seat(
        &self,
        seat: Seat,
        machine: Machine,
        orders: mpsc::Receiver<Order>,
    ) -> Result<(), OpenError> {
        let member = &self.member;
        let raft = raft::start(member, &seat, machine).await?;
        member.sit(seat.clone(), raft.clone());
        member.mind_the_fence();
        if member.is_fenced() {
            return Ok(());
        }
        self.spawn(election::run(member.clone(), raft.clone(), seat.id));
        self.spawn(leases::run(member.clone(), seat.id));
        self.spawn(steward::run(member.clone(), raft.clone(), orders));
        self.spawn(peer::keep_in_touch(member.clone(), raft, seat));
        Ok(())
    }
}
