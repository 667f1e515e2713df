//! Scheduled backups. The schedule is in the store, and every member saves to its own card.
//!
//! A file's name gives its time and revision, so nothing else need be remembered. No backup is made
//! while the revision stands still, since an idle cluster writes nothing.

use std::{
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use axum::body::Body;
use jiff::{civil::DateTime, tz::TimeZone};
use quorumpi_api::operations::{
    MAX_EVERY_SECONDS, MAX_KEEP, MIN_EVERY_SECONDS, Schedule, Scheduled, ScheduledFile,
};
use quorumpi_store::{Change, View, Write};
use tokio::time::{sleep, timeout};
use tracing::{debug, error, info};

use super::{archive::Archive, aside};
use crate::{
    Server,
    call::read_body,
    error::{ApiError, Result},
    output::{self, Response},
};

const KEY: &str = "/quorumpi/backup-schedule";
const MAX_SCHEDULE_BYTES: usize = 1024;
/// What a backup must leave free, beyond what the store needs.
const SPARE_BYTES: usize = 64 << 20;
const TIME_IN_NAME: &str = "%Y%m%dT%H%M%SZ";
/// The pause while there is no quorum.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// This member's scheduled backups.
#[derive(Default)]
pub struct Shelf {
    files: Vec<ScheduledFile>,
    /// Why the latest was not saved.
    pub failure: Option<String>,
}

fn read(state: &View) -> Result<Option<Schedule>> {
    let schedule = state.get(KEY).map(|e| serde_json::from_slice(&e.value));
    Ok(schedule.transpose()?)
}

pub async fn answer(server: &Server, method: &str, body: Body) -> Result<Response> {
    let state = server.store.read().await?;
    let expect = state.get(KEY).map(|entry| entry.revision);
    let change = match method {
        "GET" => None,
        "DELETE" => expect.map(|_| Change::Delete),
        "PUT" => {
            let schedule = serde_json::from_slice(&read_body(body, MAX_SCHEDULE_BYTES).await?);
            let schedule: Schedule = schedule.map_err(ApiError::bad_request)?;
            if !(MIN_EVERY_SECONDS..=MAX_EVERY_SECONDS).contains(&schedule.every_seconds)
                || !(1..=MAX_KEEP).contains(&schedule.keep)
            {
                return Err(ApiError::bad_request(format!(
                    "backups can be from {MIN_EVERY_SECONDS} s to a year apart, and 1 to {MAX_KEEP} \
                     can be kept"
                )));
            }
            Some(Change::Put(serde_json::to_vec(&schedule)?.into()))
        }
        _ => return Err(ApiError::wrong_method()),
    };
    if let Some(change) = change {
        server.store.write(Write::new(KEY, change, expect)).await?;
    }
    let files = server.shelf.lock().files.clone();
    output::ok(&Scheduled {
        seen_by: server.store.status().name,
        schedule: read(&state)?,
        files,
    })
}

/// Follows the schedule for ever, saving to `dir`.
pub async fn run(server: &Server, dir: PathBuf) {
    loop {
        if let Err(error) = round(server, &dir).await {
            debug!(%error, "cannot follow the backup schedule now");
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Saves a backup if one is due, and waits until the next is, or the schedule changes.
async fn round(server: &Server, dir: &Path) -> Result<()> {
    let state = server.store.read().await?;
    let mut changes = server.store.watch(KEY, state.revision())?;
    let schedule = read(&state)?;
    let (wait, failure) = match tend(server, dir, schedule).await {
        Ok(wait) => (wait, None),
        // A lost quorum has an alert of its own.
        Err(error) if server.store.check_quorum().is_err() => return Err(error),
        Err(error) => {
            error!(%error, "a scheduled backup has failed");
            let every = schedule.map_or(MAX_EVERY_SECONDS, |it| it.every_seconds);
            (Duration::from_secs(every), Some(error.message))
        }
    };
    server.shelf.lock().failure = failure;
    if let Ok(changed) = timeout(wait, changes.next()).await {
        changed?;
    }
    Ok(())
}

/// Gives the time until the next backup is due.
async fn tend(server: &Server, dir: &Path, schedule: Option<Schedule>) -> Result<Duration> {
    let failed = |error| ApiError::unavailable(format!("{}: {error}", dir.display()));
    let place = dir.to_owned();
    let files = aside(move || list(&place)).await?.map_err(failed)?;
    server.shelf.lock().files.clone_from(&files);
    let Some(schedule) = schedule else {
        return Ok(Duration::from_secs(MAX_EVERY_SECONDS));
    };
    let every = Duration::from_secs(schedule.every_seconds);
    if let Some(latest) = files.last() {
        let age = Duration::try_from(server.now().duration_since(latest.time));
        let rest = age.ok().and_then(|age| every.checked_sub(age));
        if rest.is_some() || latest.revision == server.store.local().revision() {
            return Ok(rest.unwrap_or(every));
        }
    }
    // Every member follows the schedule, so all their disks could fill at once.
    let room = server
        .store
        .check_room(server.store.local().bytes() + SPARE_BYTES);
    room.await.map_err(failed)?;
    let _turn = server.archiving.lock().await;
    let (archive, place) = (Archive::take(server, false).await?, dir.to_owned());
    let kept = aside(move || shelve(&archive, &place, schedule.keep.into())).await?;
    server.shelf.lock().files = kept.map_err(failed)?;
    Ok(every)
}

/// Old backups go only once the new one is safe.
fn shelve(archive: &Archive, dir: &Path, keep: usize) -> io::Result<Vec<ScheduledFile>> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)?;
    let (time, revision) = (archive.time().strftime(TIME_IN_NAME), archive.revision());
    let (draft, path) = (
        dir.join("latest"),
        dir.join(format!("{time}-{revision}.backup")),
    );
    // Under one name, what power cuts leave behind does not pile up.
    archive.save(&draft)?;
    fs::rename(draft, &path)?;
    fs::File::open(dir)?.sync_all()?;
    info!(path = %path.display(), "saved a scheduled backup");
    let mut files = list(dir)?;
    for old in files.drain(..files.len().saturating_sub(keep)) {
        fs::remove_file(old.path)?;
    }
    Ok(files)
}

/// The files whose names are a scheduled backup's, oldest first. Others are left alone.
fn list(dir: &Path) -> io::Result<Vec<ScheduledFile>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let describe = |path: PathBuf| {
        let name = path.file_name()?.to_str()?.strip_suffix(".backup")?;
        let (time, revision) = name.split_once('-')?;
        let time = DateTime::strptime(TIME_IN_NAME, time).ok()?;
        Some(ScheduledFile {
            revision: revision.parse().ok()?,
            time: TimeZone::UTC.to_timestamp(time).ok()?,
            path: path.display().to_string(),
        })
    };
    let mut files = Vec::new();
    for entry in entries {
        files.extend(describe(entry?.path()));
    }
    files.sort();
    Ok(files)
}
