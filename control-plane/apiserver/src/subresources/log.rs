//! `pods/log`: a container's output, relayed from its node's agent.
//!
//! Logs never enter the store. The API server asks the agent, and passes the answer on as it comes.

use std::{fmt::Display, str::FromStr};

use axum::body::{Body, to_bytes};
use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use tokio::time::timeout;

use crate::{
    call::Call,
    error::{ApiError, Result},
    limits::AGENT_REPLY_TIMEOUT,
    object::typed,
    output::{self, Response},
    relay::{agent_address, ask},
    route::Query,
};

/// The most of an agent's refusal that is read.
const MAX_REFUSAL_BYTES: usize = 4096;

pub async fn stream(call: &Call) -> Result<Response> {
    let (namespace, name) = (&call.route.namespace, &call.route.name);
    let spec = typed::<Pod>(&*call.entry()?)?.spec.unwrap_or_default();
    let container = choose_container(call, &spec)?;
    // These names have been validated as DNS names, so they are safe in a path.
    let path = format!(
        "/containerLogs/{namespace}/{name}/{container}?{}",
        options(&call.query)?
    );
    let Some(node) = &spec.node_name else {
        return Ok(output::respond(StatusCode::NO_CONTENT, "text/plain", ""));
    };
    let agent = agent_address(&call.server, node)?;
    let unreachable = |why: &dyn Display| {
        ApiError::unavailable(format!(
            "cannot get logs from node {node} at {agent}: {why}; check that the board has power and a cable"
        ))
    };
    let reply = ask(&call.server, agent, &path)
        .await
        .map_err(|error| unreachable(&error))?;
    let (code, body) = (reply.status(), Body::new(reply.into_body()));
    if code.is_success() {
        return Ok(output::respond(StatusCode::OK, "text/plain", body));
    }
    let text = timeout(AGENT_REPLY_TIMEOUT, to_bytes(body, MAX_REFUSAL_BYTES)).await;
    let text = text
        .map_err(|error| unreachable(&error))?
        .map_err(|error| unreachable(&error))?;
    let text = String::from_utf8_lossy(&text);
    Err(match code {
        StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND => ApiError::bad_request(text.trim()),
        _ => ApiError::unavailable(format!("node {node} answered {code}: {}", text.trim())),
    })
}

fn choose_container<'a>(call: &Call, spec: &'a PodSpec) -> Result<&'a str> {
    let (pod, asked) = (&call.route.name, call.query.text("container"));
    let names: Vec<&str> = spec.containers.iter().map(|c| c.name.as_str()).collect();
    match (asked, names.as_slice()) {
        (None, [only]) => Ok(only),
        (None, _) => Err(ApiError::bad_request(format!(
            "a container name must be specified for pod {pod}, choose one of: [{}]",
            names.join(" ")
        ))),
        (Some(asked), _) => names
            .into_iter()
            .chain(
                spec.init_containers
                    .iter()
                    .flatten()
                    .map(|c| c.name.as_str()),
            )
            .find(|name| *name == asked)
            .ok_or_else(|| {
                ApiError::bad_request(format!("container {asked} is not valid for pod {pod}"))
            }),
    }
}

/// The options that the agent understands, parsed and written afresh.
fn options(query: &Query) -> Result<String> {
    fn checked<T: Display + FromStr<Err: Display>>(
        query: &Query,
        name: &str,
    ) -> Result<Option<String>> {
        Ok(query.parsed::<T>(name)?.map(|value| value.to_string()))
    }
    if query.text("sinceSeconds").is_some() && query.text("sinceTime").is_some() {
        return Err(ApiError::bad_request(
            "at most one of sinceTime and sinceSeconds may be given",
        ));
    }
    let mut options = form_urlencoded::Serializer::new(String::new());
    for name in ["follow", "previous", "timestamps"] {
        if query.flag(name) == Some(true) {
            options.append_pair(name, "true");
        }
    }
    for (name, value) in [
        ("tailLines", checked::<u64>(query, "tailLines")?),
        (
            "limitBytes",
            checked::<std::num::NonZeroU64>(query, "limitBytes")?,
        ),
        (
            "sinceSeconds",
            checked::<std::num::NonZeroU32>(query, "sinceSeconds")?,
        ),
        ("sinceTime", checked::<Timestamp>(query, "sinceTime")?),
    ] {
        options.extend_pairs(value.map(|value| (name, value)));
    }
    Ok(options.finish())
}
