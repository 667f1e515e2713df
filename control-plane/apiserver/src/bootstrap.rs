//! Creates what every cluster starts with: the namespaces, roles and classes in `bootstrap.yaml`.
//!
//! Every member does this at every start, and one does after a restore. An object that exists is
//! left as it is, so a restart writes nothing, and members that race do no harm. But a built-in role
//! is given any of its `laterRules` that it lacks, which is how one from an earlier release learns
//! of new kinds.
//!
//! `view`, `edit` and `admin` gather their rules from the roles that are labelled for them. One from a
//! release without aggregation first hands its rules to such a role, so none is lost.
//!
//! What is deleted or edited later is put back by the operators, who are given [`objects`].

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::try_join_all;
use serde_json::{Value, json};
use tracing::{debug, warn};

use crate::{
    Server,
    call::Call,
    error::{ApiError, Result},
    kinds::{CLUSTER_ROLES, RESOURCES},
    object::Object,
    operations::schedule,
    route::Route,
    verbs,
};

/// Set to `false`, it keeps a built-in role as an administrator has made it.
const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub async fn run(server: &Arc<Server>) {
    let mut last_failure = None;
    while let Err(error) = attempt(server).await {
        if last_failure.replace(error.code) != Some(error.code) {
            if error.code == http::StatusCode::SERVICE_UNAVAILABLE {
                debug!(%error, "waiting to set up the built-in namespaces and roles");
            } else {
                warn!(%error, "cannot set up the built-in namespaces and roles; trying again");
            }
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    server.bootstrapped.store(true, Ordering::Relaxed);
}

async fn attempt(server: &Arc<Server>) -> Result<()> {
    server.store.read().await?;
    // Concurrent writes share one sync of the disk.
    try_join_all(written().into_iter().map(|object| set_up(server, object))).await?;
    schedule::migrate(server).await
}

fn written() -> Vec<Value> {
    let objects = serde_saphyr::from_str(include_str!("bootstrap.yaml"));
    objects.expect("every test of the server reads this compiled-in text")
}

/// Every object, as a new cluster gets it.
pub fn objects() -> Vec<Value> {
    let mut all = Vec::new();
    for mut object in written() {
        let later = take(&mut object, "laterRules");
        later.iter().for_each(|rules| add_rules(&mut object, rules));
        if let Some(mut gatherer) = take(&mut object, "gatheredBy") {
            gatherer["rules"] = object["rules"].clone();
            all.push(gatherer);
        }
        all.push(object);
    }
    all
}

fn take(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field)
}

/// Creates an object, and the role that gathers its rules if it names one under `gatheredBy`.
async fn set_up(server: &Arc<Server>, mut object: Value) -> Result<()> {
    let Some(mut gatherer) = take(&mut object, "gatheredBy") else {
        return ensure(server, &object).await;
    };
    let name = gatherer["metadata"]["name"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    let stored = server.store.local().get(&CLUSTER_ROLES.key("", &name));
    let stored: Option<Value> = stored
        .map(|entry| serde_json::from_slice(&entry.value))
        .transpose()?;
    let outdated = stored.filter(|role| role["aggregationRule"].is_null() && is_kept_up(role));
    if let Some(role) = &outdated {
        object["rules"] = role["rules"].clone();
    }
    ensure(server, &object).await?;
    // It starts with the rules that it will gather, so that it works before any controller runs.
    gatherer["rules"] = object["rules"].clone();
    add_rules(&mut gatherer, &object["laterRules"]);
    match outdated {
        Some(_) => amend(server, &name, |role| json_patch::merge(role, &gatherer)).await,
        None => ensure(server, &gatherer).await,
    }
}

/// Creates an object unless it exists, by the same path as any user's.
pub async fn ensure(server: &Arc<Server>, object: &Value) -> Result<()> {
    let mut object = object.clone();
    let later = take(&mut object, "laterRules");
    later.iter().for_each(|rules| add_rules(&mut object, rules));
    let resource = RESOURCES
        .iter()
        .find(|resource| object["kind"] == resource.kind);
    let route = Route::to_create(resource.ok_or_else(ApiError::no_route)?, "");
    let call = Call::of_the_server(server, route, object.to_string()).await?;
    match (verbs::write::create(&call).await, later) {
        (Err(error), _) if error.reason != "AlreadyExists" => Err(error),
        (Err(_), Some(rules)) => {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            amend(server, name, |role| add_rules(role, &rules)).await
        }
        _ => Ok(()),
    }
}

fn is_kept_up(role: &Value) -> bool {
    role["metadata"]["annotations"][AUTOUPDATE] != "false"
}

/// Changes a built-in cluster role, unless an administrator has asked that it be left alone.
async fn amend(server: &Arc<Server>, name: &str, change: impl Fn(&mut Value)) -> Result<()> {
    let route = Route {
        name: name.into(),
        ..Route::to_create(&CLUSTER_ROLES, "")
    };
    let call = Call::of_the_server(server, route, String::new()).await?;
    let amended = |role: &Object| {
        let mut role = role.to_value()?;
        if is_kept_up(&role) {
            change(&mut role);
        }
        Object::from_value(role)
    };
    verbs::write::modify(&call, amended).await.map(drop)
}

fn add_rules(role: &mut Value, wanted: &Value) {
    let mut rules = role["rules"].as_array().cloned().unwrap_or_default();
    for rule in wanted.as_array().into_iter().flatten() {
        rules.extend((!rules.contains(rule)).then(|| rule.clone()));
    }
    role["rules"] = json!(rules);
}
