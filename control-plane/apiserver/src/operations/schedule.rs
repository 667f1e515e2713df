//! Scheduled backups. The schedule is in the cluster's configuration, and every member saves to its own card.
//!
//! A file's name gives its time and revision, so nothing else need be remembered. No backup is made
//! while the revision stands still, since an idle cluster writes nothing.

use std::{
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::body::Body;
use jiff::{civil::DateTime, tz::TimeZone};
use quorumpi_api::{
    operations::{
        MAX_EVERY_SECONDS, MAX_KEEP, MIN_EVERY_SECONDS, Schedule, Scheduled, ScheduledFile,
    },
    platform::CONFIGURATION_NAME,
};
use quorumpi_store::{Change, Error as StoreError, View, Write};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{debug, error, info};

use super::{archive::Archive, aside};
use crate::{
    Server,
    call::{Call, read_body},
    error::{ApiError, Result},
    kinds::CONFIGURATIONS,
    object::{Object, peek},
    output::{self, Response},
    route::Route,
    verbs,
};

/// Where releases without a configuration object kept the schedule.
const FORMER_KEY: &str = "/quorumpi/backup-schedule";
/// Under these keys, members say why their latest backup was not saved.
const FAILURES: &str = "/quorumpi/backup-failures/";
/// The longest wait after a backup that has failed.
const RETRY_FAILED: Duration = Duration::from_secs(60);
const MAX_SCHEDULE_BYTES: usize = 1024;
/// What a backup must leave free, beyond what the store needs.
pub(super) const SPARE_BYTES: usize = 64 << 20;
const TIME_IN_NAME: &str = "%Y%m%dT%H%M%SZ";
/// The pause while there is no quorum.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// This member's scheduled backups.
#[derive(Default)]
pub struct Shelf {
    files: Vec<ScheduledFile>,
    /// The folder, once the schedule is followed.
    pub dir: Option<PathBuf>,
}

fn configuration_key() -> String {
    CONFIGURATIONS.key("", CONFIGURATION_NAME)
}

fn read(state: &View) -> Result<Option<Schedule>> {
    let Some(entry) = state.get(&configuration_key()) else {
        return Ok(None);
    };
    peek(&entry.value, "spec.backups")
}

/// Why a member's latest scheduled backup was not saved.
pub fn failure(state: &View, member: &str) -> Option<String> {
    let entry = state.get(&format!("{FAILURES}{member}"))?;
    Some(String::from_utf8_lossy(&entry.value).into())
}

async fn set(server: &Arc<Server>, schedule: Option<Schedule>) -> Result<()> {
    let route = Route {
        name: CONFIGURATION_NAME.into(),
        ..Route::to_create(&CONFIGURATIONS, "")
    };
    let call = Call::of_the_server(server, route, String::new()).await?;
    let changed = |configuration: &Object| {
        let mut configuration = configuration.to_value()?;
        json_patch::merge(&mut configuration, &json!({"spec": {"backups": schedule}}));
        Object::from_value(configuration)
    };
    verbs::write::modify(&call, changed).await.map(drop)
}

/// Moves an earlier release's schedule into the configuration.
pub async fn migrate(server: &Arc<Server>) -> Result<()> {
    if let Some(former) = server.store.local().get(FORMER_KEY) {
        set(server, Some(serde_json::from_slice(&former.value)?)).await?;
        let removal = Write::new(FORMER_KEY, Change::Delete, Some(former.revision));
        server.store.write(removal).await?;
    }
    Ok(())
}

pub async fn answer(server: &Arc<Server>, method: &str, body: Body) -> Result<Response> {
    let state = server.store.read().await?;
    match method {
        "GET" => {}
        "DELETE" => set(server, None).await?,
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
            set(server, Some(schedule)).await?;
        }
        _ => return Err(ApiError::wrong_method()),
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
    server.shelf.lock().dir = Some(dir.clone());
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
    let mut changes = server.store.watch(&configuration_key(), state.revision())?;
    let schedule = read(&state)?;
    let (wait, failure) = match tend(server, dir, schedule).await {
        Ok(wait) => (wait, None),
        // A lost quorum has an alert of its own.
        Err(error) if server.store.check_quorum().is_err() => return Err(error),
        Err(error) => {
            error!(%error, "a scheduled backup has failed");
            let every = schedule.map_or(MAX_EVERY_SECONDS, |it| it.every_seconds);
            (
                Duration::from_secs(every).min(RETRY_FAILED),
                Some(error.message),
            )
        }
    };
    confess(server, failure).await?;
    if let Ok(changed) = timeout(wait, changes.next()).await {
        changed?;
    }
    Ok(())
}

/// Lets every member know whether this one's backups fail. Only a change is written.
async fn confess(server: &Server, failure: Option<String>) -> Result<()> {
    let key = format!("{FAILURES}{}", server.store.status().name);
    let old = server.store.local().get(&key);
    if old.as_ref().map(|old| &old.value[..]) != failure.as_deref().map(str::as_bytes) {
        let change = failure.map_or(Change::Delete, |why| Change::Put(why.into()));
        match server
            .store
            .write(Write::new(key, change, old.map(|old| old.revision)))
            .await
        {
            // A full store has an alert of its own.
            Ok(_) | Err(StoreError::Declined(_)) => {}
            Err(error) => return Err(error.into()),
        }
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
