//! Removes the folders of this node's local-path volumes, once their claims have gone.
//!
//! The folder goes first, and then the PersistentVolume. So a power cut in between loses nothing
//! but time, and a volume whose board is unplugged stays `Released` until the board is back.
//!
//! A folder is removed only on its volume's word, never because no volume names it: a restored
//! backup forgets volumes whose data somebody may still want.

use std::{convert::Infallible, mem, path::Path, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use parking_lot::Mutex;
use quorumpi_api::{
    events::Note,
    references::is_spent,
    selector::is_dns_subdomain,
    volume::{FOLDER, NODE_LABEL},
};
use tokio::time::{sleep, timeout};

use crate::{
    Agent,
    failure::{Failure, Purpose, blocking},
    layout,
};

/// How long one request may take, and the pause after a failure.
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn run(agent: &Agent) -> Infallible {
    agent.heartbeat.answered().await;
    let volumes = agent.caches.of::<PersistentVolume>();
    let mut changes = volumes.subscribe();
    // One that was deleted before its claim goes a moment after it is released.
    let departed = Arc::new(Mutex::new(Vec::new()));
    let record = departed.clone();
    let _observer = volumes.observe(move |before, after| {
        let gone = before.filter(|volume| after.is_none() && is_spent(volume));
        record.lock().extend(gone.cloned().map(Arc::new));
    });
    loop {
        let mut all = volumes.list();
        all.extend(mem::take(&mut *departed.lock()));
        let mut has_failed = false;
        for volume in all {
            let is_own = volume.labels().get(NODE_LABEL) == Some(&agent.config.name);
            if is_own
                && is_spent(&volume)
                && is_dns_subdomain(&volume.name_any())
                && let Err(failure) = remove(agent, &volume).await
            {
                let note = Note::warning(&*volume, "VolumeFailedDelete", failure.to_string());
                agent.events.record(note);
                has_failed = true;
            }
        }
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep(PATIENCE), if has_failed => {}
        }
    }
}

async fn remove(agent: &Agent, volume: &PersistentVolume) -> Result<(), Failure> {
    let name = volume.name_any();
    let folder = Path::new(FOLDER).join(&name);
    blocking(move || layout::remove(&folder)).await?;
    if volume.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    agent.heartbeat.answered().await;
    let this_one = DeleteParams::default().preconditions(Preconditions {
        uid: volume.uid(),
        resource_version: None,
    });
    let api = Api::<PersistentVolume>::all(agent.client.clone());
    match timeout(PATIENCE, api.delete(&name, &this_one))
        .await
        .to("delete the volume")?
    {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        outcome => outcome.map(drop).to("delete the volume"),
    }
}
