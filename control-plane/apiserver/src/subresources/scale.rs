//! `scale`: a workload's number of replicas, in one shape whatever the workload's kind.

use http::StatusCode;
use quorumpi_api::selector::Selector;
use serde_json::{Value, json};

use crate::{
    call::Call,
    custom::path::{self, at},
    decode::Form,
    error::{ApiError, Result},
    kinds::{REPLICATION_CONTROLLERS, SCALES},
    managed::apply::apply,
    object::Object,
    output::{self, Encoder, Format, Response},
    route::{Route, Verb},
    verbs::write::modify,
};

pub async fn scale(call: &Call) -> Result<Response> {
    let entry = if call.route.verb == Verb::Get {
        call.entry()?
    } else {
        modify(call, |old| resize(call, old)).await?
    };
    let scale = scale_of(&call.route, &Object::from_entry(&entry)?)?;
    if !matches!(call.format, Format::Table(_)) {
        return output::ok(&scale.to_value()?);
    }
    let encoder = Encoder {
        resource: &SCALES,
        custom: None,
        ..Encoder::new(call)
    };
    Ok(output::json(StatusCode::OK, encoder.object(&scale)?))
}

/// Where a kind keeps the number that is wanted, and the number that there is.
fn paths(route: &Route) -> (&str, &str) {
    match route
        .custom
        .as_ref()
        .and_then(|custom| custom.scale.as_ref())
    {
        Some(scale) => (&scale.spec_replicas_path, &scale.status_replicas_path),
        None => (".spec.replicas", ".status.replicas"),
    }
}

fn resize(call: &Call, old: &Object) -> Result<Object> {
    let (route, form) = (&call.route, Form::Table(SCALES.message()));
    let (shown, wanted) = (route.show(old)?, paths(route).0);
    let (scale, mut workload) = if call.is_apply() {
        let given = call.configuration(form)?;
        let mut config = json!({"metadata": {"name": route.name}});
        if let replicas @ Value::Number(_) = &given["spec"]["replicas"] {
            path::put(&mut config, wanted, replicas.clone());
        }
        (
            call.check(given, form)?,
            apply(call, &config, Some(&shown))?,
        )
    } else {
        let (scale, mut workload) = (
            call.desired(&scale_of(route, old)?, form)?,
            shown.to_value()?,
        );
        path::put(
            &mut workload,
            wanted,
            scale.spec("replicas").as_i64().unwrap_or(0).into(),
        );
        (scale, Object::from_value(workload)?)
    };
    workload.metadata.uid = scale.metadata.uid;
    workload.metadata.resource_version = scale.metadata.resource_version;
    route.store(workload, Some(old))
}

fn scale_of(route: &Route, workload: &Object) -> Result<Object> {
    let (value, (wanted, running)) = (route.show(workload)?.to_value()?, paths(route));
    let selector = match route
        .custom
        .as_ref()
        .and_then(|custom| custom.scale.as_ref())
    {
        Some(scale) => scale
            .label_selector_path
            .as_ref()
            .map(|path| at(&value, path).clone()),
        None => {
            let selector = match route.resource.is(&REPLICATION_CONTROLLERS) {
                true => json!({"matchLabels": workload.spec("selector")}),
                false => workload.spec("selector").clone(),
            };
            let selector = Selector::try_from(&serde_json::from_value(selector)?);
            Some(selector.map_err(ApiError::internal)?.to_string().into())
        }
    };
    let count = |path| {
        at(&value, path)
            .as_i64()
            .and_then(|n| i32::try_from(n).ok())
            .unwrap_or(0)
    };
    let mut status = json!({"replicas": count(running)});
    if let Some(selector) = selector.filter(Value::is_string) {
        status["selector"] = selector;
    }
    let metadata = &workload.metadata;
    Object::from_value(json!({
        "apiVersion": SCALES.api_version,
        "kind": SCALES.kind,
        "metadata": {
            "name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid,
            "resourceVersion": metadata.resource_version,
            "creationTimestamp": metadata.creation_timestamp,
        },
        "spec": {"replicas": count(wanted)},
        "status": status,
    }))
}
