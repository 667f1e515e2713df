//! How the disk is doing: how long a sync takes, and whether a write has failed.

use std::{
    io,
    sync::{LazyLock, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use prometheus::{Histogram, register_histogram};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// How long the last sync goes on speaking for a disk that has had nothing to do since.
const MEMORY: Duration = Duration::from_secs(10);

static SYNCS: LazyLock<Histogram> = LazyLock::new(|| {
    let buckets = (0..14).map(|power| 0.001 * f64::from(1 << power)).collect();
    let (name, help) = (
        "etcd_disk_wal_fsync_duration_seconds",
        "How long the log's syncs take.",
    );
    register_histogram!(name, help, buckets).expect("its name is well formed, and taken only here")
});

/// Why a member has stopped.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Fault {
    /// Its disk is full.
    DiskFull,
    /// Its disk is read-only, which is what Linux makes of a card that fails.
    DiskReadOnly,
    /// A write failed for another reason.
    DiskError,
    /// Its disk is not the cause.
    Other,
}

impl Fault {
    pub(crate) fn of(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            io::ErrorKind::ReadOnlyFilesystem => Self::DiskReadOnly,
            _ => Self::DiskError,
        }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::DiskFull => "its disk is full; free some space, and it comes back by itself",
            Self::DiskReadOnly => {
                "its disk is read-only; restart the board, and replace its card if this recurs"
            }
            Self::DiskError => "its disk fails to write; replace its card",
            Self::Other => "its log says why",
        })
    }
}

#[derive(Default)]
pub(crate) struct Gauge {
    /// When the latest sync began, and when it ended.
    sync: Mutex<Option<(Instant, Option<Instant>)>>,
    fault: OnceLock<Fault>,
}

impl Gauge {
    pub async fn time<T>(&self, sync: impl Future<Output = T>) -> T {
        let began = Instant::now();
        *self.sync.lock() = Some((began, None));
        let outcome = sync.await;
        *self.sync.lock() = Some((began, Some(Instant::now())));
        SYNCS.observe(began.elapsed().as_secs_f64());
        outcome
    }

    /// How long the sync under way has taken so far, or else a recent one.
    pub fn sync_time(&self) -> Duration {
        match *self.sync.lock() {
            Some((began, None)) => began.elapsed(),
            Some((began, Some(ended))) if ended.elapsed() < MEMORY => ended - began,
            _ => Duration::ZERO,
        }
    }

    /// Notes that a write has failed.
    pub fn note(&self, error: &io::Error) {
        self.fault.get_or_init(|| Fault::of(error));
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.get().copied()
    }
}
