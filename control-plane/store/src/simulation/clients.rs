//! The clients on each board. They tell the ledger all that they ask and are told.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::ledger::Shared;
use crate::{Change, Entry, Error, Fence, Listing, Revision, Store, Terms, Write};

const LEASE: &str = "lease";
/// What the watchers follow. Other keys change too.
pub const WATCHED: &str = "key/";

#[derive(Clone)]
struct Client {
    store: Store,
    ledger: Shared,
}

/// Starts a board's clients, which end with its process.
pub fn start(store: &Store, ledger: &Shared) {
    let client = || Client {
        store: store.clone(),
        ledger: ledger.clone(),
    };
    tokio::spawn(client().compare_and_swap());
    tokio::spawn(client().compare_and_swap());
    tokio::spawn(client().only_read());
    tokio::spawn(client().hold_the_lease());
    tokio::spawn(client().watch());
}

async fn think(most_millis: u64) {
    sleep(Duration::from_millis(fastrand::u64(1..most_millis))).await;
}

fn find(listing: &Listing, key: &str) -> Option<Arc<Entry>> {
    listing.entries.iter().find(|e| e.key == key).cloned()
}

impl Client {
    async fn read(&self) -> Option<Listing> {
        let floor = self.ledger.lock().floor;
        let listing = self.store.read().await.ok()?.list("");
        self.ledger.lock().read(floor, listing.clone());
        Some(listing)
    }

    async fn write(&self, write: Write) -> Result<Revision, Error> {
        let ticket = self.ledger.lock().begin_write(write.clone());
        let outcome = self.store.write(write).await;
        let (seen, member) = (self.store.local().revision(), self.store.member.id());
        let mut ledger = self.ledger.lock();
        ledger.end_write(ticket, outcome.clone(), seen, member.unwrap_or_default());
        outcome
    }

    /// A value that no other write has.
    fn value(&self) -> bytes::Bytes {
        fastrand::u64(..).to_string().into()
    }

    async fn compare_and_swap(self) {
        loop {
            think(200).await;
            let Some(listing) = self.read().await else {
                continue;
            };
            let key = format!("{WATCHED}{}", fastrand::u8(..4));
            let expect = find(&listing, &key).map(|entry| entry.revision);
            let change = match expect {
                Some(_) if fastrand::u8(..8) == 0 => Change::Delete,
                _ => Change::Put(self.value()),
            };
            self.write(Write::new(key, change, expect)).await.ok();
        }
    }

    /// Goes on reading while the writers are stuck, as they are on a leader that is cut off.
    async fn only_read(self) {
        loop {
            think(400).await;
            self.read().await;
        }
    }

    /// Works under the lease, and goes on until the store refuses, whatever a renewal says.
    async fn hold_the_lease(self) {
        loop {
            think(1000).await;
            let Some(listing) = self.read().await else {
                continue;
            };
            let entry = find(&listing, LEASE);
            let lease = entry.as_ref().and_then(|entry| entry.lease.as_ref());
            if lease.is_some_and(|lease| !lease.has_expired()) {
                continue;
            }
            let terms = Terms {
                holder: fastrand::u64(..).to_string(),
                period: Duration::from_millis(500),
                grace: None,
                ends_with: Some(self.store.member.config.name.clone()),
            };
            let (holder, expect) = (terms.holder.clone(), entry.map(|entry| entry.revision));
            let claim = Write::new(LEASE, Change::Claim(self.value(), terms), expect);
            if let Ok(epoch) = self.write(claim).await {
                self.work_under(epoch, &holder).await;
            }
        }
    }

    async fn work_under(&self, epoch: Revision, holder: &str) {
        loop {
            self.store.renew(LEASE, holder).await.ok();
            think(if fastrand::u8(..8) == 0 { 1500 } else { 200 }).await;
            let expect = self.store.local().get("work").map(|entry| entry.revision);
            let key = LEASE.into();
            let fenced = Write {
                fence: Some(Fence { key, epoch }),
                ..Write::new("work", Change::Put(self.value()), expect)
            };
            if let Err(Error::Fenced { .. }) = self.write(fenced).await {
                return;
            }
        }
    }

    /// Takes up a watch from wherever the last one on any board left off, or lists if it must.
    async fn watch(self) {
        loop {
            think(500).await;
            let after = self.ledger.lock().cursor;
            if let Err(Error::Compacted { .. }) = self.follow(after).await
                && let Some(listing) = self.read().await
            {
                self.ledger.lock().cursor = listing.revision;
            }
        }
    }

    async fn follow(&self, after: Revision) -> Result<(), Error> {
        let mut watch = self.store.watch(WATCHED, after)?;
        for _ in 0..fastrand::u8(1..40) {
            let before = watch.progress();
            // Giving up a wait must lose nothing.
            let next = timeout(Duration::from_millis(100), watch.next()).await;
            let events = next.unwrap_or(Ok(Vec::new()))?;
            self.ledger.lock().watched(before, watch.progress(), events);
            think(if fastrand::u8(..50) == 0 { 4000 } else { 50 }).await;
        }
        Ok(())
    }
}
