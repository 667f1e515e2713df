//! A model of a board's card, which keeps no more than [`Disk`] and [`Table`] promise.

use std::{collections::BTreeMap, io, sync::Arc};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::host::wait_for_disk;
use crate::disk::{Disk, Item, Owner, Table, damaged};

type Pairs = BTreeMap<Vec<u8>, Vec<u8>>;
type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

#[derive(Clone, Default)]
pub struct Card(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    files: BTreeMap<Item, Vec<u8>>,
    table: Option<Pairs>,
    table_is_spoilt: bool,
    /// What the flush under way is writing.
    flushing: Changes,
    /// How many more writes it takes, if it is about to be full.
    room: Option<u32>,
}

impl Contents {
    fn spend(&mut self) -> io::Result<()> {
        if let Some(room) = &mut self.room {
            *room = room.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        }
        Ok(())
    }

    fn finish_flush(&mut self) {
        for (key, value) in std::mem::take(&mut self.flushing) {
            let table = self.table.get_or_insert_default();
            match value {
                Some(value) => table.insert(key, value),
                None => table.remove(&key),
            };
        }
    }
}

impl Card {
    /// The flush under way is kept or dropped. What was not being flushed went with the process.
    pub fn interrupt(&self) {
        let mut contents = self.0.lock();
        match fastrand::bool() {
            true => contents.finish_flush(),
            false => contents.flushing.clear(),
        }
    }

    pub fn set_room(&self, writes: Option<u32>) {
        self.0.lock().room = writes;
    }

    /// Spoils something that a member cannot do without, and says what.
    pub fn spoil(&self) -> &'static str {
        let mut contents = self.0.lock();
        let choice = fastrand::u8(..4);
        if let (0, Some(snapshot)) = (choice, contents.files.get_mut(&Item::Snapshot)) {
            let at = fastrand::usize(12..snapshot.len());
            snapshot[at] ^= 1;
            "a bit flips in the snapshot"
        } else if choice == 1 {
            contents.files.insert(Item::Identity, b"{".into());
            "member.json is cut short"
        } else if choice == 2 {
            contents.table = None;
            "the log is gone"
        } else {
            contents.table_is_spoilt = true;
            "the log is unreadable"
        }
    }
}

impl Disk for Card {
    fn has(&self, item: Item) -> io::Result<bool> {
        let contents = self.0.lock();
        Ok(contents.files.contains_key(&item) || (item == Item::Log && contents.table.is_some()))
    }

    fn read(&self, item: Item) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().files.get(&item).cloned())
    }

    fn replace(&self, item: Item, file: &[u8]) -> io::Result<()> {
        let mut contents = self.0.lock();
        contents.spend()?;
        contents.files.insert(item, file.into());
        Ok(())
    }

    fn remove(&self, item: Item) -> io::Result<()> {
        let mut contents = self.0.lock();
        contents.spend()?;
        contents.files.remove(&item);
        if item == Item::Log {
            (contents.table, contents.table_is_spoilt) = (None, false);
        }
        Ok(())
    }

    fn set_aside(&self, item: Item, _: &str) -> io::Result<()> {
        match item {
            Item::Identity => Ok(()),
            _ => self.remove(item),
        }
    }

    fn open_table(&self, _: Option<Owner>) -> io::Result<Box<dyn Table>> {
        let mut contents = self.0.lock();
        if contents.table_is_spoilt {
            return Err(damaged("the log is damaged"));
        }
        Ok(Box::new(OpenTable {
            card: self.clone(),
            pairs: contents.table.get_or_insert_default().clone(),
            changes: Changes::new(),
        }))
    }

    fn check_room(&self, _: u64) -> io::Result<()> {
        self.0.lock().spend()
    }
}

struct OpenTable {
    card: Card,
    pairs: Pairs,
    changes: Changes,
}

impl Table for OpenTable {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.pairs.get(key).cloned())
    }

    fn scan(&self, prefix: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let under = self.pairs.iter().filter(|(key, _)| key.starts_with(prefix));
        Ok(under.map(|(_, value)| value.clone()).collect())
    }

    fn insert(&mut self, key: &[u8], value: Vec<u8>) -> io::Result<()> {
        self.pairs.insert(key.into(), value.clone());
        self.changes.insert(key.into(), Some(value));
        Ok(())
    }

    fn remove(&mut self, key: &[u8]) -> io::Result<()> {
        self.pairs.remove(key);
        self.changes.insert(key.into(), None);
        Ok(())
    }

    fn flush(&mut self, _: Option<Owner>) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            self.card.0.lock().flushing = std::mem::take(&mut self.changes);
            wait_for_disk().await;
            let mut contents = self.card.0.lock();
            contents.spend()?;
            contents.finish_flush();
            Ok(())
        })
    }
}
