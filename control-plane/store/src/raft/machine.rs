//! openraft's view of the state machine: entries go to the replica, snapshots to one file.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::{
    RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias::{SnapshotOf, StoredMembershipOf},
};
use parking_lot::Mutex;

use super::{LogId, SnapshotMeta, Types, snapshot};
use crate::{
    disk::{Disk, Gauge, Item, is_damage},
    host::blocking,
    replica::Replica,
};

type Snapshot = SnapshotOf<Types, Bytes>;

#[derive(Clone)]
pub(crate) struct Machine {
    pub replica: Arc<Replica>,
    disk: Arc<dyn Disk>,
    gauge: Arc<Gauge>,
    /// How far the file reaches. A snapshot that was being built while a later one arrived from
    /// the leader must not replace it.
    saved: Arc<Mutex<Option<LogId>>>,
}

impl Machine {
    pub fn new(disk: Arc<dyn Disk>, gauge: Arc<Gauge>, replica: Arc<Replica>) -> Self {
        Self {
            replica,
            disk,
            gauge,
            saved: Arc::default(),
        }
    }

    /// What the snapshot holds, if there is one.
    pub fn load(&self) -> io::Result<Option<snapshot::Contents>> {
        let file = self.disk.read(Item::Snapshot)?;
        file.map(|file| snapshot::decode(&file)).transpose()
    }

    /// Starts from what was loaded.
    pub fn adopt(&self, contents: snapshot::Contents) {
        *self.saved.lock() = contents.meta.last_log_id;
        self.replica.restore(contents);
    }

    fn save(&self, meta: &SnapshotMeta, file: &[u8]) -> io::Result<()> {
        let mut saved = self.saved.lock();
        if meta.last_log_id >= *saved {
            let written = self.disk.replace(Item::Snapshot, file);
            written.inspect_err(|error| self.gauge.note(error))?;
            *saved = meta.last_log_id;
        }
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = self.replica.read().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.replica.apply(entry);
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Self> {
        (force || self.replica.read().is_worth_a_snapshot()).then(|| self.clone())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, file: Bytes) -> io::Result<()> {
        let machine = self.clone();
        blocking(move || {
            let contents = snapshot::decode(&file)?;
            machine.save(&contents.meta, &file)?;
            tracing::info!(
                revision = contents.revision,
                "caught up from the leader's snapshot"
            );
            machine.replica.restore(contents);
            Ok(())
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let machine = self.clone();
        let read = blocking(move || {
            let is_expected = machine.saved.lock().is_some();
            let file = match machine.disk.read(Item::Snapshot)? {
                None if !is_expected => return Ok(None),
                file => Bytes::from(file.unwrap_or_default()),
            };
            Ok(Some(Snapshot {
                meta: snapshot::decode_meta(&file)?,
                snapshot: file,
            }))
        });
        match read.await {
            // The state in memory is whole, so nothing is lost.
            Err(error) if is_damage(&error) => {
                tracing::error!(%error, "writing the snapshot anew; this card may be failing");
                self.build_snapshot().await.map(Some)
            }
            read => read,
        }
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (machine, contents) = (self.clone(), self.replica.capture());
        blocking(move || {
            let file = snapshot::encode(&contents)?;
            machine.save(&contents.meta, &file)?;
            Ok(Snapshot {
                meta: contents.meta,
                snapshot: file,
            })
        })
        .await
    }
}
