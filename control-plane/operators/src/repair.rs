//! Puts back the objects that the platform owns, and says so in an Event.
//!
//! The [`cure`] for each kind is a function of the object as it is and as it should be. Some damage is
//! a controller's to mend, and then this only waits and reports.

pub mod cure;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::{
    core::v1::Service,
    networking::v1::IngressClass,
    rbac::v1::{ClusterRole, ClusterRoleBinding},
    scheduling::v1::PriorityClass,
    storage::v1::StorageClass,
};
use kube::{
    Client, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
    core::Request,
};
use parking_lot::Mutex;
use quorumpi_api::{
    cache::{Cache, Cacheable, Key, Scope},
    events::{Note, Recorder},
    platform::{ClusterConfiguration, ClusterVersion},
    service,
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use cure::Cure;

/// The pause after a write that failed.
const RETRY: Duration = Duration::from_secs(1);

pub async fn run(client: &Client, events: &Recorder, built_in: &[Value]) {
    let [api, dns] = service::built_in().map(|service| {
        let scope = Scope {
            namespace: service.namespace(),
            fields: Some(format!("metadata.name={}", service.name_any())),
        };
        let wanted = [json!(service)];
        async move { keep::<Service>(client, events, &wanted, scope).await }
    });
    let all = Scope::default;
    tokio::join!(
        api,
        dns,
        keep::<ClusterRole>(client, events, built_in, all()),
        keep::<ClusterRoleBinding>(client, events, built_in, all()),
        keep::<StorageClass>(client, events, built_in, all()),
        keep::<IngressClass>(client, events, built_in, all()),
        keep::<PriorityClass>(client, events, built_in, all()),
        keep::<ClusterConfiguration>(client, events, built_in, all()),
        keep::<ClusterVersion>(client, events, built_in, all()),
    );
}

/// Keeps those of `objects` that are of kind `K`.
async fn keep<K: Cacheable + Serialize>(
    client: &Client,
    events: &Recorder,
    objects: &[Value],
    scope: Scope,
) {
    let key = |object: &Value| {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        Key::new(text("namespace"), text("name"))
    };
    let own = objects.iter().filter(|it| it["kind"] == *K::kind(&()));
    let wanted = Arc::new(BTreeMap::from_iter(own.map(|it| (key(it), it.clone()))));
    let cache = Cache::<K>::start(client.clone(), scope);
    cache.synced().await;

    // Damage is noted as it happens, since a controller may mend it before the loop below looks.
    let harms = Arc::new(Mutex::new(BTreeMap::new()));
    let (noted, should_be) = (harms.clone(), wanted.clone());
    let _observer = cache.observe(move |before, after| {
        if let Some(key) = before.map(Key::of)
            && let Some(wanted) = should_be.get(&key)
        {
            match after {
                None => drop(noted.lock().insert(key, "deleted")),
                Some(now) if cure::is_damaged(wanted, &json!(now)) => {
                    noted.lock().entry(key).or_insert("edited");
                }
                Some(_) => {}
            }
        }
    });
    let (mut changes, mut unreported) = (cache.subscribe(), BTreeMap::new());
    loop {
        let harms = std::mem::take(&mut *harms.lock());
        unreported.extend(harms);
        let (all, mut has_failed) = (cache.list(), false);
        for (key, wanted) in wanted.iter() {
            let found = all.iter().find(|it| Key::of(&***it) == *key);
            let is_rival =
                |it: &Arc<K>| it.name_any() != key.name && cure::is_default(it.annotations());
            match (
                cure::of(
                    wanted,
                    found.map(|it| json!(**it)),
                    all.iter().any(is_rival),
                ),
                found,
            ) {
                (Cure::None, Some(object)) => {
                    if let Some(harm) = unreported.remove(key) {
                        let message =
                            format!("{} {key} was {harm}, and has been put back", K::kind(&()));
                        tracing::info!("{message}");
                        events.record(Note::warning(&**object, "Restored", message));
                    }
                }
                (Cure::None | Cure::Wait, _) => {}
                (Cure::Leave, _) => drop(unreported.remove(key)),
                (cure, _) => match apply::<K>(client, key, cure).await {
                    Ok(()) => {
                        let harm = found.map_or("deleted", |_| "edited");
                        unreported.entry(key.clone()).or_insert(harm);
                    }
                    Err(error) => {
                        tracing::debug!(%key, %error, "cannot put an object back yet");
                        has_failed = true;
                    }
                },
            }
        }
        drop(all);
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep(RETRY), if has_failed => {}
        }
    }
}

async fn apply<K: Cacheable>(client: &Client, key: &Key, cure: Cure) -> kube::Result<()> {
    let namespace = Some(key.namespace.as_str()).filter(|it| !it.is_empty());
    let (requests, post) = (
        Request::new(K::url_path(&(), namespace)),
        PostParams::default(),
    );
    let request = match cure {
        Cure::None | Cure::Wait | Cure::Leave => return Ok(()),
        Cure::Create(object) => requests.create(&post, object.to_string().into()),
        Cure::Update(object) => requests.replace(&key.name, &post, object.to_string().into()),
        Cure::Delete(version) => {
            let only = Preconditions {
                resource_version: Some(version),
                uid: None,
            };
            requests.delete(&key.name, &DeleteParams::default().preconditions(only))
        }
    };
    client
        .request_text(request.map_err(kube::Error::BuildRequest)?)
        .await
        .map(drop)
}
