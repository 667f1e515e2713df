//! The agent's routes for imported images: it takes uploads, and gives blobs to other nodes.
//!
//! Only the folder of imported blobs is served. What a pod has pulled with a secret is not in it.

use std::{
    collections::{BTreeSet, HashMap},
    io::Write,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, Path, Query, State},
    routing::get,
};
use http::StatusCode;
use quorumpi_api::image::{AGENT_PATH, Digest, MAX_PART_BYTES, Part, Received, States};
use tokio_util::io::ReaderStream;

use crate::{
    Agent,
    failure::{Purpose, blocking, if_present},
    image::{
        Error,
        blob::{self, Draft},
        collect,
        store::IMPORTED,
    },
};

/// The most uploads that are open at once. A further one ends the one that has been silent longest.
const MAX_UPLOADS: usize = 8;
/// How long an upload may be silent, and how long a whole blob is kept for its record to come.
const PATIENCE: Duration = Duration::from_secs(3600);
const CHUNK_BYTES: usize = 64 << 10;

type Refusal = (StatusCode, String);

/// Blobs on their way in.
#[derive(Default)]
pub struct Uploads {
    open: HashMap<u64, (Draft, Instant)>,
    unrecorded: HashMap<Digest, Instant>,
}

impl Uploads {
    /// The blobs that were sent lately, and are not yet among those that are `recorded`.
    pub fn awaiting_records<'a>(
        &mut self,
        recorded: impl Iterator<Item = &'a Digest>,
    ) -> BTreeSet<Digest> {
        for digest in recorded {
            self.unrecorded.remove(digest);
        }
        self.unrecorded
            .retain(|_, since| since.elapsed() < PATIENCE);
        self.open.retain(|_, (_, since)| since.elapsed() < PATIENCE);
        self.unrecorded.keys().cloned().collect()
    }
}

pub fn routes() -> Router<Arc<Agent>> {
    let blob = get(give)
        .put(take)
        .layer(DefaultBodyLimit::max(MAX_PART_BYTES));
    Router::new()
        .route(AGENT_PATH, get(states))
        .route(&format!("{AGENT_PATH}/{{digest}}"), blob)
}

async fn states(State(agent): State<Arc<Agent>>) -> Json<States> {
    let states = agent.sources.imports.states.lock();
    Json(
        states
            .iter()
            .map(|(record, state)| (record.id(), state.clone()))
            .collect(),
    )
}

async fn give(
    State(agent): State<Arc<Agent>>,
    Path(digest): Path<Digest>,
) -> Result<Body, Refusal> {
    let path = agent.images.root.join(IMPORTED).join(digest.hex());
    match if_present(tokio::fs::File::open(path).await) {
        Ok(Some(file)) => Ok(Body::from_stream(ReaderStream::with_capacity(
            file,
            CHUNK_BYTES,
        ))),
        Ok(None) => Err((
            StatusCode::NOT_FOUND,
            format!("this node does not have {digest}"),
        )),
        Err(error) => Err((
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("cannot read {digest}: {error}"),
        )),
    }
}

async fn take(
    State(agent): State<Arc<Agent>>,
    Path(digest): Path<Digest>,
    Query(part): Query<Part>,
    bytes: Bytes,
) -> Result<Json<Received>, Refusal> {
    if part.offset == 0 {
        collect::make_room(&agent, part.size.min(quorumpi_api::image::MAX_BLOB_BYTES)).await;
    }
    let whole = blocking(move || Ok(append(&agent, &digest, part, &bytes))).await;
    match whole.map_err(Error::from).flatten() {
        Ok(whole) => Ok(Json(Received { whole })),
        Err(Error::Store(failure)) => Err((StatusCode::INTERNAL_SERVER_ERROR, failure.to_string())),
        Err(error) => Err((StatusCode::BAD_REQUEST, error.to_string())),
    }
}

/// Adds to a blob, and says whether it is whole. Each part is synced, so that no answer takes long.
fn append(agent: &Agent, digest: &Digest, part: Part, bytes: &[u8]) -> Result<bool, Error> {
    let (uploads, folder) = (
        &agent.sources.imports.uploads,
        agent.images.root.join(IMPORTED),
    );
    uploads
        .lock()
        .unrecorded
        .insert(digest.clone(), Instant::now());
    let begun = uploads.lock().open.remove(&part.upload);
    if folder.join(digest.hex()).exists() {
        return Ok(true);
    }
    let mut draft = match begun {
        _ if part.offset == 0 => Draft::create(agent.images.scratch())?,
        Some((draft, _)) if draft.size() == part.offset => draft,
        _ => {
            return Err(Error::Unavailable(format!(
                "the upload of {digest} was cut short; begin it again"
            )));
        }
    };
    draft
        .write_all(bytes)
        .and_then(|()| draft.sync())
        .to("save a blob")?;
    if draft.size() >= part.size {
        blob::check(digest, &draft.digest())?;
        draft.keep_in(&folder)?;
        return Ok(true);
    }
    let open = &mut uploads.lock().open;
    let stalest = open
        .iter()
        .min_by_key(|(_, (_, since))| *since)
        .map(|(id, _)| *id);
    if let Some(stalest) = stalest.filter(|_| open.len() >= MAX_UPLOADS) {
        open.remove(&stalest);
    }
    open.insert(part.upload, (draft, Instant::now()));
    Ok(false)
}
