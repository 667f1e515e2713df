//! What `oc` asks for in place of namespaces and `auth whoami`.
//!
//! A *project* is a namespace, and a user's list has only those that the user may read. A
//! *project request* makes one, held to the `baseline` security level, with the requester as its admin.
//!
//! Left out: watching and editing projects, project templates, and every user but `~`, oneself.

use std::sync::Arc;

use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    admission::pod_security,
    auth::rbac::Action,
    call::Call,
    error::{ApiError, Result},
    kinds::{NAMESPACES, PROJECTS, ROLE_BINDINGS, Resource, USERS, namespace::DISPLAY_NAME},
    object::Object,
    output::{self, Encoder, Response},
    route::{Route, Verb},
    validation::{NameRule, Problems},
    verbs::{self, read::Filter},
};

/// The beginnings of names that are not for the asking.
const RESERVED: [&str; 3] = ["kube-", "openshift-", "quorumpi-"];

pub async fn answer(call: &Call) -> Result<Response> {
    let Route {
        resource,
        name,
        verb,
        ..
    } = &call.route;
    match verb {
        Verb::Get if resource.is(&USERS) && name != "~" => Err(ApiError::not_found(resource, name)),
        Verb::Get if resource.is(&USERS) => output::ok(&json!({
            "apiVersion": USERS.api_version, "kind": USERS.kind,
            "metadata": {"name": call.user.name}, "groups": call.user.groups,
        })),
        Verb::Get => show(call, name, StatusCode::OK),
        Verb::List if resource.is(&PROJECTS) => list(call),
        Verb::Create => request(call).await,
        Verb::Delete => {
            let route = Route {
                verb: Verb::Delete,
                name: name.clone(),
                ..Route::to_create(&NAMESPACES, "")
            };
            let mut deletion = Call::of_the_server(&call.server, route, String::new()).await?;
            deletion.dry_run = call.dry_run || verbs::delete::options(call)?.dry_run.is_some();
            verbs::delete::delete(&deletion).await?;
            output::ok(&output::success(Value::Null))
        }
        // `oc new-project` lists requests only to learn whether it may make one.
        _ => output::ok(&output::success(Value::Null)),
    }
}

fn encoder(call: &Call) -> Encoder {
    Encoder {
        resource: &PROJECTS,
        ..Encoder::new(call)
    }
}

fn show(call: &Call, name: &str, code: StatusCode) -> Result<Response> {
    let entry = call.server.store.local().get(&NAMESPACES.key("", name));
    let entry = entry.ok_or_else(|| ApiError::not_found(&NAMESPACES, name))?;
    Ok(output::json(code, encoder(call).entry(&entry)?))
}

fn list(call: &Call) -> Result<Response> {
    let (filter, policy) = (
        Filter::over(&NAMESPACES, call)?,
        call.server.policy.current(&call.server.store)?,
    );
    let mut listing = filter.list(call)?;
    listing.entries.retain(|entry| {
        let name = &entry.key[filter.prefix.len()..];
        let read = Action {
            verb: "get",
            resource: NAMESPACES.plural,
            namespace: name,
            name,
            ..Action::default()
        };
        policy.allows(&call.user, &read)
    });
    let json = encoder(call).list(
        listing.entries.iter().map(Arc::as_ref),
        output::list_metadata(listing.revision),
    )?;
    Ok(output::json(StatusCode::OK, json))
}

async fn request(call: &Call) -> Result<Response> {
    let (request, resource) = (call.decode(call.route.form())?, call.route.resource);
    let (name, mut problems) = (request.name(), Problems::default());
    problems.name("metadata.name", Some(name), NameRule::Label);
    problems.into_result(resource.group, resource.kind, name)?;
    if let Some(start) = RESERVED.iter().find(|start| name.starts_with(**start)) {
        return Err(ApiError::forbidden(
            &PROJECTS,
            name,
            format!("cannot request a project starting with {start:?}"),
        ));
    }
    let text = |field| request.rest.get(field).cloned().unwrap_or(json!(""));
    let namespace = json!({"metadata": {
        "name": name,
        "labels": {pod_security::LABEL: "baseline"},
        "annotations": {
            DISPLAY_NAME: text("displayName"),
            "openshift.io/description": text("description"),
            "openshift.io/requester": call.user.name,
        },
    }});
    let create = async |resource: &'static Resource, namespace: &str, body: &Value| {
        let mut inner = Call::of_the_server(
            &call.server,
            Route::to_create(resource, namespace),
            body.to_string(),
        )
        .await?;
        inner.dry_run = call.dry_run;
        verbs::write::create(&inner).await
    };
    match create(&NAMESPACES, "", &namespace).await {
        Err(error) if error.reason == "AlreadyExists" => {
            return Err(ApiError::already_exists(&PROJECTS, name));
        }
        created => created?,
    };
    if call.dry_run {
        return Ok(output::json(
            StatusCode::CREATED,
            encoder(call).object(&Object::from_value(namespace)?)?,
        ));
    }
    let binding = json!({
        "metadata": {"name": "admin"},
        "roleRef": {"kind": "ClusterRole", "name": "admin"},
        "subjects": [{"kind": "User", "name": call.user.name}],
    });
    call.server.store.read().await?;
    create(&ROLE_BINDINGS, name, &binding).await?;
    show(call, name, StatusCode::CREATED)
}
