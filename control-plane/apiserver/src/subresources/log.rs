//! `pods/log`: a container's output, relayed from its node's agent.
//!
//! Logs never enter the store. The API server asks the agent, and passes the answer on as it comes.

use axum::body::Body;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};

use crate::{
    call::Call,
    error::{ApiError, Result},
    object::typed,
    output::{self, Response},
    relay::ask_agent,
    route::Query,
    validation::Problems,
};

pub async fn stream(call: &Call) -> Result<Response> {
    let (namespace, name) = (&call.route.namespace, &call.route.name);
    let spec = typed::<Pod>(&*call.entry()?)?.spec.unwrap_or_default();
    let container = &choose_container(call, &spec)?.name;
    // These names have been validated as DNS names, so they are safe in a path.
    let path = format!(
        "/containerLogs/{namespace}/{name}/{container}?{}",
        options(&call.query, name)?
    );
    let Some(node) = &spec.node_name else {
        return Ok(output::respond(StatusCode::NO_CONTENT, "text/plain", ""));
    };
    let (headers, wanted) = (HeaderMap::new(), StatusCode::OK);
    let reply = ask_agent(&call.server, node, "get logs from", &path, headers, wanted).await?;
    Ok(output::respond(
        wanted,
        "text/plain",
        Body::new(reply.into_body()),
    ))
}

/// The container that a call names, or else the pod's only one.
pub fn choose_container<'a>(call: &Call, spec: &'a PodSpec) -> Result<&'a Container> {
    let (pod, asked) = (&call.route.name, call.query.text("container"));
    let mut all = spec
        .init_containers
        .iter()
        .flatten()
        .chain(&spec.containers);
    match (asked, spec.containers.as_slice()) {
        (None, [only]) => Ok(only),
        (None, _) => Err(ApiError::bad_request(format!(
            "a container name must be specified for pod {pod}, choose one of: [{}]",
            Vec::from_iter(all.map(|container| container.name.as_str())).join(" ")
        ))),
        (Some(asked), _) => all
            .find(|container| container.name == asked)
            .ok_or_else(|| {
                ApiError::bad_request(format!("container {asked} is not valid for pod {pod}"))
            }),
    }
}

/// The options that the agent understands, parsed and written afresh.
fn options(query: &Query, pod: &str) -> Result<String> {
    let mut options = form_urlencoded::Serializer::new(String::new());
    for name in ["follow", "previous", "timestamps"] {
        if query.flag(name) == Some(true) {
            options.append_pair(name, "true");
        }
    }
    let mut problems = Problems::default();
    for (name, least, rule) in [
        ("tailLines", 0, "must be greater than or equal to 0"),
        ("limitBytes", 1, "must be greater than 0"),
        ("sinceSeconds", 1, "must be greater than 0"),
    ] {
        match query.parsed::<i64>(name)? {
            Some(count) if count < least => problems.invalid(name, count, rule),
            Some(count) => drop(options.append_pair(name, &count.to_string())),
            None => {}
        }
    }
    if let Some(time) = query.parsed::<Timestamp>("sinceTime")? {
        options.append_pair("sinceTime", &time.to_string());
        if query.text("sinceSeconds").is_some() {
            let why = "at most one of `sinceTime` or `sinceSeconds` may be specified";
            problems.forbidden("sinceTime", why);
        }
    }
    problems.into_result("", "PodLogOptions", pod)?;
    Ok(options.finish())
}
