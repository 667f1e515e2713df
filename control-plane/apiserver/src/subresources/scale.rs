//! `scale`: a workload's number of replicas, in one shape whatever the workload's kind.

use http::StatusCode;
use quorumpi_api::selector::Selector;
use serde_json::json;

use crate::{
    call::Call,
    error::{ApiError, Result},
    kinds::SCALES,
    object::Object,
    output::{self, Encoder, Format, Response},
    route::Verb,
    schema::Message,
    verbs::write::modify,
};

pub async fn scale(call: &Call) -> Result<Response> {
    let entry = if call.route.verb == Verb::Get {
        call.entry()?
    } else {
        modify(call, |old| resize(call, old)).await?
    };
    let scale = scale_of(&Object::from_entry(&entry)?)?;
    if !matches!(call.format, Format::Table(_)) {
        return output::ok(&scale.to_value()?);
    }
    let encoder = Encoder {
        resource: &SCALES,
        ..Encoder::new(call)
    };
    Ok(output::json(StatusCode::OK, encoder.object(&scale)?))
}

fn resize(call: &Call, old: &Object) -> Result<Object> {
    let message = Message::of_kind("autoscaling/v1", "Scale").ok_or_else(ApiError::no_route)?;
    let scale = call.desired(&scale_of(old)?, message)?;
    let mut workload = old.to_value()?;
    workload["spec"]["replicas"] = scale.spec("replicas").as_i64().unwrap_or(0).into();
    workload["metadata"]["uid"] = json!(scale.metadata.uid);
    workload["metadata"]["resourceVersion"] = json!(scale.metadata.resource_version);
    Object::from_value(workload)
}

fn scale_of(workload: &Object) -> Result<Object> {
    let selector = match workload.rest.get("kind") == Some(&json!("ReplicationController")) {
        true => json!({"matchLabels": workload.spec("selector")}),
        false => workload.spec("selector").clone(),
    };
    let selector = serde_json::from_value(selector)?;
    let selector = Selector::try_from(&selector).map_err(ApiError::internal)?;
    let running = workload
        .rest
        .get("status")
        .and_then(|status| status["replicas"].as_i64());
    let metadata = &workload.metadata;
    Object::from_value(json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "metadata": {
            "name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid,
            "resourceVersion": metadata.resource_version,
            "creationTimestamp": metadata.creation_timestamp,
        },
        "spec": {"replicas": workload.spec("replicas")},
        "status": {"replicas": running.unwrap_or(0), "selector": selector.to_string()},
    }))
}
