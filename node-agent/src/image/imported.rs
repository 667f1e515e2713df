//! Keeps every imported image on this node. [`quorumpi_api::image`] shows how one travels.
//!
//! The agent follows the records, copies the blobs that it lacks, and unpacks the image. It keeps the
//! blobs too, even of an image that it cannot run, so that any one node is enough to [`serve`] a
//! newcomer. Until it has heard the records, it goes by what it has on its disk.

mod serve;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use http::Request;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use quorumpi_api::{
    image::{Digest, Name, Record, State},
    operations::PREFIX,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Error, Image,
    blob::Draft,
    collect,
    errands::Errands,
    index::Origin,
    install::{Source, exists, install},
    store::IMPORTED,
};
use crate::{
    Agent,
    failure::{Failure, Purpose, blocking},
    heartbeat::explain,
    layout::{self, names_in},
};
pub use serve::routes;

/// How long a pod waits for the first word on the records, if the API answers at all.
const FIRST_WORD_DEADLINE: Duration = Duration::from_secs(5);
/// The longest silence while a blob is asked for or sent.
const SILENCE_DEADLINE: Duration = Duration::from_secs(60);
/// The pause after a first failure, and the most to which further ones double it.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The most to which the pause between tries at following the records grows.
const LONGEST_FOLLOW_PAUSE: Duration = Duration::from_secs(4);

/// What the agent knows of imported images.
#[derive(Default)]
pub struct Imports {
    /// Nothing, until the API has been heard.
    records: watch::Sender<Option<Arc<[Record]>>>,
    /// Whether the API server is of a release that has no imports, so that no word will come.
    is_unheard_of: AtomicBool,
    states: Mutex<BTreeMap<Record, State>>,
    fetches: Errands<Record, Image>,
    uploads: Mutex<serve::Uploads>,
}

/// The image of this name, if it is an imported one.
pub async fn obtain(agent: &Arc<Agent>, name: &Name) -> Result<Option<Image>, Error> {
    let mut records = agent.sources.imports.records.subscribe();
    let is_in_touch = *agent.heartbeat.answers().borrow();
    if is_in_touch
        && !agent.sources.imports.is_unheard_of.load(Ordering::Relaxed)
        && timeout(FIRST_WORD_DEADLINE, records.wait_for(Option::is_some))
            .await
            .is_err()
    {
        tracing::warn!("the API has not said which images are imported");
    }
    let Some(records) = records.borrow().clone() else {
        return Ok(agent.images.find(name, Origin::Imported).await?);
    };
    match records
        .iter()
        .find(|it| it.name == *name || it.id() == *name)
    {
        Some(record) => ensure(agent, record).await.map(Some),
        None => Ok(None),
    }
}

pub async fn keep(agent: &Arc<Agent>) -> Infallible {
    tokio::select! {
        never = follow(agent) => never,
        never = replicate(agent) => never,
    }
}

async fn follow(agent: &Agent) -> Infallible {
    let mut pause = FIRST_PAUSE;
    loop {
        agent.heartbeat.answered().await;
        let listen = async {
            let request = Request::get(format!("{PREFIX}images/records")).body(Vec::new())?;
            let mut lines = std::pin::pin!(agent.client.request_stream(request).await?.lines());
            while let Some(line) = lines.try_next().await? {
                let records: Vec<Record> = serde_json::from_str(&line)?;
                agent
                    .sources
                    .imports
                    .records
                    .send_replace(Some(records.into()));
                pause = FIRST_PAUSE;
            }
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
        };
        if let Err(error) = listen.await {
            let is_old = matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404);
            agent
                .sources
                .imports
                .is_unheard_of
                .store(is_old, Ordering::Relaxed);
            tracing::debug!("cannot follow the imported images now: {error}");
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_FOLLOW_PAUSE);
    }
}

async fn replicate(agent: &Arc<Agent>) -> Infallible {
    let imports = &agent.sources.imports;
    let (mut news, mut pause) = (imports.records.subscribe(), FIRST_PAUSE);
    loop {
        let records = news.borrow_and_update().clone();
        let mut has_failed = false;
        if let Some(records) = records {
            imports
                .states
                .lock()
                .retain(|record, _| records.contains(record));
            if let Err(failure) = withdraw_all_but(agent, records.clone()).await {
                tracing::warn!("{failure}");
            }
            for record in records.iter() {
                let before = imports.states.lock().get(record).cloned();
                if matches!(before, Some(State::Ready | State::Unusable(_))) {
                    continue;
                }
                let state = match ensure(agent, record).await {
                    Ok(_) => State::Ready,
                    Err(Error::Unusable(why)) => State::Unusable(why),
                    Err(error) => State::Failed(error.to_string()),
                };
                if let State::Failed(why) | State::Unusable(why) = &state
                    && before.as_ref() != Some(&state)
                {
                    tracing::warn!("cannot get the imported image {}: {why}", record.name);
                }
                has_failed |= matches!(state, State::Failed(_));
                imports.states.lock().insert(record.clone(), state);
            }
        }
        tokio::select! {
            _ = news.changed() => pause = FIRST_PAUSE,
            () = sleep(pause), if has_failed => pause = (pause * 2).min(LONGEST_PAUSE),
        }
    }
}

/// Lets go of the images and blobs that no record names. An image stays until it is collected.
async fn withdraw_all_but(agent: &Arc<Agent>, records: Arc<[Record]>) -> Result<(), Failure> {
    let agent = agent.clone();
    blocking(move || {
        let (store, names) = (
            &agent.images,
            BTreeSet::from_iter(records.iter().map(|it| it.name.to_string())),
        );
        store.commit(|index| {
            for entry in index
                .entries
                .iter_mut()
                .filter(|it| it.origin == Origin::Imported)
            {
                entry.name.take_if(|name| !names.contains(name));
            }
        })?;
        let folder = store.root.join(IMPORTED);
        let present = names_in(&folder)?;
        let blobs = records.iter().flat_map(|record| record.blobs.keys());
        let awaited = agent
            .sources
            .imports
            .uploads
            .lock()
            .awaiting_records(blobs.clone());
        let needed = BTreeSet::from_iter(blobs.chain(&awaited).map(Digest::hex));
        let mut unneeded = present
            .iter()
            .filter(|name| !needed.contains(name.as_str()));
        unneeded.try_for_each(|name| layout::remove(&folder.join(name)))
    })
    .await
}

/// The image of a record, which is fetched first if need be.
async fn ensure(agent: &Arc<Agent>, record: &Record) -> Result<Image, Error> {
    let present = agent.images.find(&record.name, Origin::Imported).await?;
    if let Some(image) = present.filter(|image| image.id == record.id().to_string()) {
        return Ok(image);
    }
    let (own, wanted) = (agent.clone(), record.clone());
    let fetch = async move {
        for (digest, size) in &wanted.blobs {
            copy(&own, digest, *size).await?;
        }
        let image = install(&own, &wanted.name, &wanted.id(), Source::Imported).await?;
        tracing::info!("has the imported image {}", wanted.name);
        Ok(image)
    };
    agent
        .sources
        .imports
        .fetches
        .join(record.clone(), fetch)
        .await
}

/// Copies a blob from another node, unless it is here.
async fn copy(agent: &Arc<Agent>, digest: &Digest, size: u64) -> Result<(), Error> {
    let folder = agent.images.root.join(IMPORTED);
    let _turn = agent.images.turns.take(digest).await;
    if exists(&folder.join(digest.hex())).await? {
        return Ok(());
    }
    collect::make_room(agent, size).await;
    let silent = || format!("the API was silent for {SILENCE_DEADLINE:?}");
    let request = Request::get(format!("{PREFIX}images/blobs/{digest}")).body(Vec::new().into());
    let (client, request) = (agent.client.clone(), request.to("ask for a blob")?);
    // A task of its own, since cancelling a request would cost the client its watches.
    let answer = tokio::spawn(async move { timeout(SILENCE_DEADLINE, client.send(request)).await });
    let answer = answer.await.to("ask for a blob")?.map_err(|_| silent());
    let answer = answer
        .and_then(|it| it.map_err(|error| explain(&error)))
        .map_err(Error::Unavailable)?;
    match answer.status().as_u16() {
        200 => {}
        404 => {
            let why =
                "it was imported, but no node that answers has it; plug one in, or import it again";
            return Err(Error::Unavailable(why.into()));
        }
        code => {
            return Err(Error::Unavailable(format!(
                "the API answered with HTTP status {code}"
            )));
        }
    }
    let chunks = stream::unfold(
        answer.into_body().into_data_stream(),
        |mut body| async move {
            let chunk = match timeout(SILENCE_DEADLINE, body.next()).await {
                Ok(chunk) => chunk?.map_err(|error| explain(&error)),
                Err(_) => Err(silent()),
            };
            Some((chunk, body))
        },
    );
    let draft = Draft::receive(agent.images.scratch(), chunks, (digest, size)).await?;
    Ok(blocking(move || draft.keep_in(&folder)).await?)
}
