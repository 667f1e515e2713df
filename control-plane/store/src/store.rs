//! What callers use: reads, writes, watches and renewals, on any member.

mod disasters;
mod membership;
mod tasks;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::DropGuard;

use self::tasks::Tasks;
use crate::{
    Config, Entry, Error, Fault, Health, Listing, MAX_WRITE_BYTES, OpenError, Revision, Status,
    Watch, Write,
    disk::{Disk, Folder, Gauge},
    joining,
    member::Member,
    peer::{self, Peers, Request, Response},
    proposals,
    raft::{MemberId, Term},
    reads::Reads,
    replica::Replica,
    startup::{self, Files},
    state::Command,
    steward::MAX_ERRANDS,
};

/// The pause before a leader that could not serve a request is asked again.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// One member of the store. Clones share it, and it stops when the last is dropped.
#[derive(Clone)]
pub struct Store {
    pub(crate) member: Arc<Member>,
    reads: Reads,
    tasks: Tasks,
    _stop_on_drop: Arc<DropGuard>,
}

impl Store {
    /// Starts a member from what its folder holds. It does not wait for the others: they may come
    /// in any order and after any delay.
    ///
    /// Damaged files are set aside, and the member copies from the others. If its disk is full or
    /// read-only it starts as one that has [stopped](Error::Stopped), so that it can tell them why.
    pub async fn open(config: Config) -> Result<Self, OpenError> {
        let disk = Arc::new(Folder(config.dir.clone()));
        Self::open_on(config, disk).await
    }

    pub(crate) async fn open_on(config: Config, disk: Arc<dyn Disk>) -> Result<Self, OpenError> {
        let peers = Peers::new(&config)?;
        let listener = peer::Listener::bind(peers.own.address, &config)?;
        let (dir, gauge) = (config.dir.clone(), Arc::new(Gauge::default()));
        let unusable = |cause| OpenError::Disk {
            dir: dir.clone(),
            cause,
        };
        let (files, failure) = match startup::open(&config, &disk, &gauge).await {
            Ok(files) => (files, None),
            Err(cause) if listener.is_some() && Fault::of(&cause) != Fault::DiskError => {
                gauge.note(&cause);
                (Files::none(&config, &disk, &gauge), Some(unusable(cause)))
            }
            Err(cause) => return Err(unusable(cause)),
        };
        let (errands, orders) = mpsc::channel(MAX_ERRANDS);
        let member = Arc::new(Member::new(config, &files, (disk, gauge), peers, errands));

        let tasks = Tasks::new(member.clone());
        let stop_on_drop = Arc::new(tasks.stop_on_drop());
        match (
            failure,
            joining::seat_at_once(&member).await.map_err(unusable)?,
        ) {
            (Some(failure), _) => member.stop(failure.to_string()),
            (None, Some(seat)) => tasks.take_seat(seat, files.machine, orders).await?,
            (None, None) => tasks.seek_seat(files.machine, orders),
        }
        tasks.spawn(member.clone().observe());
        let (reads, serve_reads) = Reads::new(member.clone());
        tasks.spawn(serve_reads);
        if let Some(listener) = listener {
            tasks.spawn(listener.serve(member.clone()));
        }
        Ok(Self {
            member,
            reads,
            tasks,
            _stop_on_drop: stop_on_drop,
        })
    }

    /// Stops the member, and waits until its files are closed.
    pub async fn shutdown(&self) {
        self.member.stop("it was shut down".into());
        self.tasks.end().await;
        if let Some(raft) = self.member.raft()
            && let Err(error) = raft.shutdown().await
        {
            tracing::warn!(%error, "Raft did not stop cleanly");
        }
        self.member.log.close().await;
    }

    /// A view that includes every write acknowledged, by any member, before this call.
    ///
    /// The leader checks with a majority that it still leads, and says how far its log is
    /// committed. This member then waits until it has applied that much.
    pub async fn read(&self) -> Result<View, Error> {
        let caught_up = |_| async move {
            let index = self.reads.index().await?;
            let mut position = self.member.replica.position();
            let reached = position.wait_for(|id| id.is_some_and(|id| id.index >= index));
            reached.await.ok().map(drop)
        };
        self.query(caught_up).await?;
        Ok(self.local())
    }

    /// This member's own state, which may be stale. It needs no quorum.
    pub fn local(&self) -> View {
        View(self.member.replica.clone())
    }

    /// Makes a change and gives its revision, once a majority has it on disk. Whether it succeeds
    /// or conflicts, [`Self::local`] has by then caught up with it.
    pub async fn write(&self, write: Write) -> Result<Revision, Error> {
        let room = self
            .member
            .quota
            .reserve(&self.member.replica.read().state, &write);
        let command = Command::Write(write);
        if command.size() > MAX_WRITE_BYTES {
            return Err(Error::TooLarge {
                size: command.size(),
                limit: MAX_WRITE_BYTES,
            });
        }
        let _room = room?;
        self.submit(command).await
    }

    async fn submit(&self, command: Command) -> Result<Revision, Error> {
        let deadline = Instant::now() + self.member.patience();
        loop {
            let leader = self.leader(deadline).await?;
            match proposals::propose(&self.member, command.clone(), leader).await {
                Some(result) => return result,
                None => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Follows the changes under `prefix` whose revision is above `after`.
    pub fn watch(&self, prefix: &str, after: Revision) -> Result<Watch, Error> {
        Watch::new(self.member.clone(), prefix, after)
    }

    /// Renews the lease on `key` and gives its epoch, if `holder` holds it. Nothing is written.
    pub async fn renew(&self, key: &str, holder: &str) -> Result<Option<Revision>, Error> {
        self.query(|(leader, _)| async move {
            let request = Request::Renew {
                key: key.into(),
                holder: holder.into(),
            };
            match self.member.ask(leader, request).await {
                Ok(Response::Renewed(epoch)) => Some(epoch),
                _ => None,
            }
        })
        .await
    }

    /// When each leased key was last renewed with the present leader, in cluster time.
    pub async fn renewals(&self) -> Result<HashMap<String, SystemTime>, Error> {
        self.query(|(leader, _)| async move {
            match self.member.ask(leader, Request::Renewals).await {
                Ok(Response::Renewals(renewals)) => Some(renewals),
                _ => None,
            }
        })
        .await
    }

    /// Cluster time: the lower median of the voters' clocks, and never before the last write.
    pub fn now(&self) -> SystemTime {
        self.member.now()
    }

    /// Fails if this member has heard no majority of late, has been left behind, or has stopped.
    pub fn check_quorum(&self) -> Result<(), Error> {
        self.member.check_quorum()
    }

    /// Waits until [`Self::check_quorum`] fails.
    pub async fn quorum_lost(&self) -> Error {
        self.member.quorum_lost().await
    }

    /// Waits until this member follows or is a leader of a later term than `term`, and gives that term.
    pub async fn leader_after(&self, term: u64) -> u64 {
        let mut outlook = self.member.outlook();
        loop {
            let leader = outlook.borrow_and_update().leader;
            match leader {
                Some((_, later)) if later > term => return later,
                _ if outlook.changed().await.is_err() => std::future::pending().await,
                _ => {}
            }
        }
    }

    /// Whether this member won the latest term that it knows of. If it is cut off, it leads nobody.
    pub fn has_won(&self) -> bool {
        self.member.won_term().is_some()
    }

    /// When this member last stood for election, if it has since it started.
    pub fn last_stood(&self) -> Option<std::time::Instant> {
        self.member.stood.lock().map(Instant::into_std)
    }

    /// The cluster as this member sees it.
    pub fn status(&self) -> Status {
        self.member.status()
    }

    /// Whether too few boards answer for a majority. This shows as soon as their kernels fall silent,
    /// where [`Status`] allows them [`QUORUM_TIMEOUT`](crate::QUORUM_TIMEOUT).
    pub fn is_cut_off(&self) -> bool {
        let (contacts, now) = (self.member.contacts(), Instant::now());
        !contacts
            .roster
            .is_quorum(|id| contacts.is_in_touch(id, now))
    }

    /// What a member last said of its log and its disk.
    pub fn health(&self, name: &str) -> Option<Health> {
        self.member.health(name)
    }

    /// Repeats a harmless request until some leader answers it, waiting out elections.
    async fn query<T, F>(&self, attempt: impl Fn((MemberId, Term)) -> F) -> Result<T, Error>
    where
        F: Future<Output = Option<T>>,
    {
        let deadline = Instant::now() + self.member.patience();
        let mut outlook = self.member.outlook();
        loop {
            let leader = self.leader(deadline).await?;
            let overtaken = async {
                let changed = outlook.wait_for(|o| o.refusing || o.leader != Some(leader));
                changed.await.is_ok()
            };
            tokio::select! {
                answer = attempt(leader) => if let Some(answer) = answer {
                    return Ok(answer);
                },
                _ = overtaken => {}
                () = sleep_until(deadline) => {}
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn leader(&self, deadline: Instant) -> Result<(MemberId, Term), Error> {
        let mut outlook = self.member.outlook();
        loop {
            let leader = outlook.borrow_and_update().leader;
            self.check_quorum()?;
            if Instant::now() >= deadline {
                return Err(Error::NoLeader);
            }
            if let Some(leader) = leader {
                return Ok(leader);
            }
            tokio::select! {
                _ = outlook.changed() => {}
                () = sleep_until(deadline) => {}
            }
        }
    }
}

/// A handle on this member's state. The state moves on between calls, but never backwards.
#[derive(Clone)]
pub struct View(Arc<Replica>);

impl View {
    /// One key's entry.
    pub fn get(&self, key: &str) -> Option<Arc<Entry>> {
        self.0.read().state.get(key).cloned()
    }

    /// The entries under a prefix.
    pub fn list(&self, prefix: &str) -> Listing {
        self.0.read().state.list(prefix)
    }

    /// The entries that were under a prefix at an earlier revision, if the history reaches back to it.
    pub fn list_at(&self, prefix: &str, revision: Revision) -> Result<Listing, Error> {
        let applied = self.0.read();
        let now = applied.state.list(prefix);
        let mut then = std::collections::BTreeMap::new();
        // The first change to a key since then shows what it was.
        for event in applied.history.after(revision)? {
            let entry = event.before.as_ref().or(event.after.as_ref());
            if let Some(entry) = entry.filter(|entry| entry.key.starts_with(prefix)) {
                then.entry(&entry.key).or_insert(event.before.as_ref());
            }
        }
        for entry in &now.entries {
            then.entry(&entry.key).or_insert(Some(entry));
        }
        Ok(Listing {
            revision: revision.min(now.revision),
            entries: then.into_values().flatten().cloned().collect(),
        })
    }

    /// The bytes of all keys and values, which [`crate::QUOTA_BYTES`] bounds.
    pub fn bytes(&self) -> usize {
        self.0.read().state.bytes()
    }

    /// The latest revision applied.
    pub fn revision(&self) -> Revision {
        self.0.read().state.revision()
    }
}
