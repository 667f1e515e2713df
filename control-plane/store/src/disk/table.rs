//! The [`Table`] of a real board: sled, under a seal.
//!
//! sled does not take failure well, and most of this module works around that:
//!
//! - After a flush has failed, the next waits for ever, and sled flushes whenever it is dropped. So a
//!   database that has failed is never dropped, and its files stay open until the process ends.
//! - It also flushes while it opens. So there must be room, and it is told not to defragment, which
//!   leaves that flush nothing to write.
//! - It panics on some damage, and if it does so while it opens, it hangs as it unwinds.

use std::{
    cell::RefCell,
    io,
    panic::{self, AssertUnwindSafe},
    path::Path,
    sync::{Once, mpsc},
    thread,
};

use futures::future::BoxFuture;

use super::{
    Owner, Table, damaged, is_damage,
    seal::{self, Seal},
};

/// sled rewrites a whole leaf for each change; with its default of 1024 entries in a leaf, a byte
/// logged costs some 600 written.
type Db = sled::Db<16>;
const CACHE_BYTES: usize = 1 << 20;
/// sled's default level takes some 3 MB of working memory for each leaf that it writes.
const COMPRESSION: i32 = -1;

pub(super) struct Sled {
    /// Gone once a change has failed.
    db: Option<Db>,
    seal: Seal,
}

impl Sled {
    /// Opens a folder that has passed [`seal::check`].
    pub fn open(dir: &Path) -> io::Result<Self> {
        seal::ensure_journal(dir)?;
        let mut config = sled::Config::new()
            .path(dir)
            .flush_every_ms(None)
            .cache_capacity_bytes(CACHE_BYTES)
            .zstd_compression_level(COMPRESSION);
        config.target_heap_file_fill_ratio = 0.0;
        Ok(Self {
            db: Some(guarded(|| open_aside(config))?),
            seal: Seal::open(dir)?,
        })
    }

    pub fn is_new(&self) -> bool {
        self.seal.is_empty()
    }

    fn db(&self) -> io::Result<&Db> {
        let db = self.db.as_ref();
        db.ok_or_else(|| io::Error::other("an earlier write has failed"))
    }

    fn change<T>(&mut self, change: impl FnOnce(&Db) -> io::Result<T>) -> io::Result<()> {
        let outcome = guarded(|| change(self.db()?));
        outcome
            .map(drop)
            .inspect_err(|_| std::mem::forget(self.db.take()))
    }
}

impl Drop for Sled {
    fn drop(&mut self) {
        if let Err(error) = self.change(|db| db.flush()) {
            tracing::debug!(%error, "the log's files are left open");
        }
    }
}

/// Opens sled on a thread of its own, and gives up on that as soon as it panics.
fn open_aside(config: sled::Config) -> io::Result<Db> {
    thread_local! {
        static REPORT: RefCell<Option<mpsc::Sender<io::Result<Db>>>> = const { RefCell::new(None) };
    }
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            match REPORT.try_with(RefCell::take) {
                Ok(Some(report)) => drop(report.send(Err(damaged(panic)))),
                _ => usual(panic),
            }
        }));
    });
    let (report, outcome) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        REPORT.set(Some(report.clone()));
        drop(report.send(config.open()));
    })?;
    outcome.recv().map_err(io::Error::other)?
}

/// Says plainly that damage is damage, whether sled reports it or panics.
fn guarded<T>(call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(Err(error)) if !is_damage(&error) => return Err(error),
        Ok(Err(error)) => tracing::debug!(%error, "sled has found damage"),
        Ok(Ok(value)) => return Ok(value),
        Err(_) => {}
    }
    Err(damaged("the log is damaged: sled cannot read it"))
}

impl Table for Sled {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        guarded(|| Ok(self.db()?.get(key)?.map(|value| value.to_vec())))
    }

    fn scan(&self, prefix: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        guarded(|| {
            let pairs = self.db()?.scan_prefix(prefix);
            pairs.map(|pair| Ok(pair?.1.to_vec())).collect()
        })
    }

    fn insert(&mut self, key: &[u8], value: Vec<u8>) -> io::Result<()> {
        self.change(|db| db.insert(key, value))
    }

    fn remove(&mut self, key: &[u8]) -> io::Result<()> {
        self.change(|db| db.remove(key))
    }

    fn flush(&mut self, owner: Option<Owner>) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            self.change(|db| db.flush())?;
            self.seal.renew(owner)
        })
    }
}
