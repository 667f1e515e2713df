//! Takes in the releases that `quorumpi upgrade` sends. [`quorumpi_api::release`] lists the routes.
//!
//! A release gets its name only once every byte is on the card and has the manifest's checksum. The
//! board keeps the one that it runs, the one before, and the latest to arrive.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::{
    Json, Router,
    extract::{Path as Steps, Query, State},
    routing::{get, post, put},
};
use bytes::Bytes;
use http::StatusCode;
use quorumpi_api::{
    config::Paths,
    node::architecture,
    release::{AGENT_PATH, Checksum, MANIFEST, Manifest, Release, SPARE_BYTES, Stock, is_digest},
    setup::{Setup, read_json},
};
use serde::Deserialize;

use crate::{
    Agent,
    failure::{Failure, Purpose, blocking, if_present},
    node::disk_bytes,
};

/// What the name of a folder that is still arriving ends with.
const DRAFT: &str = ".arriving";

type Answer<T> = Result<T, (StatusCode, String)>;

#[derive(Deserialize)]
struct Part {
    offset: u64,
}

pub fn routes() -> Router<Arc<Agent>> {
    let stock = async |agent| aside(agent, stock).await.map(Json);
    let take = async |agent,
                      Steps((digest, file)): Steps<(String, String)>,
                      Query(part): Query<Part>,
                      bytes: Bytes| {
        aside(agent, move |paths| match &*file {
            MANIFEST => begin(paths, &digest, &bytes),
            _ => take(paths, &digest, &file, part.offset, &bytes),
        })
        .await
    };
    let finish = async |agent, Steps(digest): Steps<String>| {
        aside(agent, move |paths| finish(paths, &digest)).await
    };
    Router::new()
        .route(AGENT_PATH, get(stock))
        .route(&format!("{AGENT_PATH}/{{digest}}"), post(finish))
        .route(&format!("{AGENT_PATH}/{{digest}}/{{file}}"), put(take))
}

async fn aside<T: Send + 'static>(
    State(agent): State<Arc<Agent>>,
    work: impl FnOnce(&Paths) -> Result<T, Failure> + Send + 'static,
) -> Answer<T> {
    let outcome = blocking(move || work(&agent.config.paths)).await;
    outcome.map_err(|failure| (StatusCode::BAD_REQUEST, failure.to_string()))
}

/// The file that names the release before the one that the board runs.
pub fn previous_file(paths: &Paths) -> PathBuf {
    paths.releases().join("previous.json")
}

fn manifest(folder: &Path) -> Result<(Release, Manifest), Failure> {
    let action = format!("read the release in {}", folder.display());
    Manifest::parse(&fs::read(folder.join(MANIFEST)).to(&action)?).to(&action)
}

/// Fails unless `folder` holds the release `digest`, whole.
pub fn verify(folder: &Path, digest: &str) -> Result<(), Failure> {
    let ((release, manifest), action) = (manifest(folder)?, "use the release");
    if release.digest() != Some(digest) {
        return Err(format!("{MANIFEST} is damaged")).to(action);
    }
    for (name, wanted) in &manifest.programs {
        let found = File::open(folder.join(name)).and_then(Checksum::of);
        if found.to(format_args!("read {name}"))? != *wanted {
            return Err(format!(
                "{name} is damaged: its checksum is not the manifest's"
            ))
            .to(action);
        }
    }
    Ok(())
}

fn folders(paths: &Paths) -> Result<Vec<PathBuf>, Failure> {
    let entries = if_present(fs::read_dir(paths.releases())).to("list the releases")?;
    let all = entries.into_iter().flatten().flatten().map(|it| it.path());
    Ok(all.filter(|path| path.is_dir()).collect())
}

fn stock(paths: &Paths) -> Result<Stock, Failure> {
    let named = |folder: PathBuf| {
        let (release, manifest) = manifest(&folder).ok()?;
        (paths.release(&release)? == folder).then_some((release.image, manifest))
    };
    Ok(Stock {
        free_bytes: free_bytes(paths)?,
        releases: folders(paths)?.into_iter().filter_map(named).collect(),
    })
}

fn free_bytes(paths: &Paths) -> Result<u64, Failure> {
    let disk = disk_bytes(&paths.releases()).or_else(|_| disk_bytes(&paths.data));
    Ok(disk?.free)
}

fn draft(paths: &Paths, digest: &str) -> Result<PathBuf, Failure> {
    let name = Some(digest)
        .filter(|it| is_digest(it))
        .ok_or("its name is no checksum");
    Ok(paths
        .releases()
        .join(format!("{}{DRAFT}", name.to("take the release")?)))
}

fn begin(paths: &Paths, digest: &str, file: &[u8]) -> Result<(), Failure> {
    let (draft, action) = (draft(paths, digest)?, "take the release");
    let (release, manifest) = Manifest::parse(file).to(action)?;
    if release.digest() != Some(digest) {
        return Err(format!("{MANIFEST} was damaged on the way")).to(action);
    } else if manifest.architecture != architecture() {
        return Err(format!(
            "it is for {}, and this board is {}",
            manifest.architecture,
            architecture()
        ))
        .to(action);
    }
    let previous = read_json(&previous_file(paths));
    let needed = [
        Setup::kept(paths).release,
        Setup::wanted(paths).release,
        previous,
    ];
    let needed = Vec::from_iter(needed.iter().flatten().filter_map(|it| paths.release(it)));
    for spare in folders(paths)?.iter().filter(|it| !needed.contains(it)) {
        fs::remove_dir_all(spare).to(format_args!("remove {}", spare.display()))?;
    }
    let (free, wanted) = (free_bytes(paths)?, manifest.bytes() + SPARE_BYTES);
    if free < wanted {
        return Err(format!(
            "{} MiB are free, and {} are needed",
            free >> 20,
            wanted >> 20
        ))
        .to(action);
    }
    fs::create_dir_all(&draft).to(action)?;
    write(&draft.join(MANIFEST), 0o644, 0, file)
}

fn take(paths: &Paths, digest: &str, name: &str, offset: u64, part: &[u8]) -> Result<(), Failure> {
    let draft = draft(paths, digest)?;
    let size = manifest(&draft)?.1.programs.get(name).map(|it| it.bytes);
    if size.is_none_or(|size| offset.saturating_add(part.len() as u64) > size) {
        return Err("the manifest has no such file, or a shorter one")
            .to("take a part of the release");
    }
    write(&draft.join(name), 0o755, offset, part)
}

/// Each part is synced, so that the store's own syncs never queue behind a whole program.
fn write(path: &Path, mode: u32, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
    let file = File::options()
        .create(true)
        .write(true)
        .truncate(false)
        .mode(mode)
        .open(path);
    let written = file.and_then(|it| it.write_all_at(bytes, offset).and_then(|()| it.sync_all()));
    written.to(format_args!("write {}", path.display()))
}

fn finish(paths: &Paths, digest: &str) -> Result<(), Failure> {
    let (draft, folder) = (draft(paths, digest)?, paths.releases().join(digest));
    let action = "keep the release";
    if verify(&folder, digest).is_ok() {
        return if_present(fs::remove_dir_all(draft)).map(drop).to(action);
    }
    verify(&draft, digest)?;
    if_present(fs::remove_dir_all(&folder)).to(action)?;
    fs::rename(draft, &folder).to(action)?;
    for place in [&folder, &paths.releases(), &paths.data] {
        File::open(place).and_then(|it| it.sync_all()).to(action)?;
    }
    tracing::info!("a release has arrived in {}", folder.display());
    Ok(())
}
