//! Creates what every cluster starts with: the namespaces, roles and classes in `bootstrap.yaml`.
//!
//! Every member does this at every start, and one does after a restore. An object that exists is
//! left as it is, so a restart writes nothing, and members that race do no harm. But a built-in role
//! is given any of its `laterRules` that it lacks, which is how one from an earlier release learns
//! of new kinds.
//!
//! Left out: upstream puts back every rule, even one that an administrator has taken away.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::body::Body;
use futures::future::try_join_all;
use http::Request;
use serde_json::{Value, json};
use tracing::{debug, warn};

use crate::{
    Server,
    auth::{MASTERS_GROUP, User},
    call::Call,
    error::{ApiError, Result},
    kinds::RESOURCES,
    object::Object,
    route::{Query, Route, Verb},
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
    let objects: Vec<Value> =
        serde_saphyr::from_str(include_str!("bootstrap.yaml")).map_err(ApiError::internal)?;
    // Concurrent writes share one sync of the disk.
    try_join_all(objects.iter().map(|object| ensure(server, object))).await?;
    Ok(())
}

/// Creates an object unless it exists, by the same path as any user's.
pub async fn ensure(server: &Arc<Server>, object: &Value) -> Result<()> {
    let mut object = object.clone();
    let later = object
        .as_object_mut()
        .and_then(|fields| fields.remove("laterRules"));
    later.iter().for_each(|rules| add_rules(&mut object, rules));
    let resource = RESOURCES
        .into_iter()
        .find(|resource| object["kind"] == resource.kind);
    let route = Route {
        verb: Verb::Create,
        resource: resource.ok_or_else(ApiError::no_route)?,
        namespace: String::new(),
        name: String::new(),
        subresource: None,
    };
    let user = User::new("system:apiserver", [MASTERS_GROUP.into()]);
    let query = Query::new(Some("fieldValidation=Strict"));
    let (head, body) = Request::new(Body::from(object.to_string())).into_parts();
    let mut call = Call::receive(server.clone(), user, route, query, head, body).await?;
    match verbs::write::create(&call).await {
        Err(error) if error.reason != "AlreadyExists" => Err(error),
        Err(_) if later.is_some() => {
            call.route.name = object["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .into();
            let complete = |role: &Object| {
                let mut role = role.to_value()?;
                if role["metadata"]["annotations"][AUTOUPDATE] != "false" {
                    later.iter().for_each(|rules| add_rules(&mut role, rules));
                }
                Object::from_value(role)
            };
            verbs::write::modify(&call, complete).await.map(drop)
        }
        _ => Ok(()),
    }
}

fn add_rules(role: &mut Value, wanted: &Value) {
    let mut rules = role["rules"].as_array().cloned().unwrap_or_default();
    for rule in wanted.as_array().into_iter().flatten() {
        rules.extend((!rules.contains(rule)).then(|| rule.clone()));
    }
    role["rules"] = json!(rules);
}
