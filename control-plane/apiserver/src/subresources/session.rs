//! `pods/exec`, `pods/attach` and `pods/portforward`: a connection to a pod, through its agent.
//!
//! The client asks to upgrade its connection, to a WebSocket or to SPDY. This module checks what it
//! wants and puts the same request to the agent. If that agrees, the [tunnel](crate::tunnel) copies
//! bytes between the two, and understands none of them.
//!
//! A WebSocket begins with a GET, but it runs a command all the same. So `route` counts any request
//! here as a `create`, and the right to read a pod's subresources gives no shell.
//!
//! Left out: rights are checked once. A session goes on if they are taken away, or the quorum is lost.

use std::num::NonZeroU16;

use form_urlencoded::Serializer;
use k8s_openapi::api::core::v1::{Pod, PodSpec};

use super::{Subresource, log::choose_container};
use crate::{
    call::Call,
    error::{ApiError, Result},
    object::typed,
    output::Response,
    route::Query,
    tunnel,
};

/// Opens a session of one of the three kinds.
pub async fn open(call: &Call, kind: Subresource) -> Result<Response> {
    let pod: Pod = typed(&*call.entry()?)?;
    let (uid, spec) = (pod.metadata.uid, pod.spec.unwrap_or_default());
    // The server made the uid, and a container's name is a DNS name, so both are safe in a path.
    let uid = uid.unwrap_or_default();
    let path = match kind {
        Subresource::PortForward => format!("/portForward/{uid}?{}", ports(&call.query, &spec)?),
        _ => format!("/{}/{uid}/{}", kind.name(), terminal(call, kind, &spec)?),
    };
    let Some(node) = &spec.node_name else {
        let why = format!("pod {} does not have a host assigned", call.route.name);
        return Err(ApiError::bad_request(why));
    };
    tunnel::open(call, node, &path).await
}

/// The container's name and the options for `exec` or `attach`, parsed and written afresh.
fn terminal(call: &Call, kind: Subresource, spec: &PodSpec) -> Result<String> {
    let container = choose_container(call, spec)?;
    let is_set = |name: &&str| call.query.flag(name) == Some(true);
    let streams = ["stdin", "stdout", "stderr"].into_iter().filter(is_set);
    if streams.clone().next().is_none() {
        return Err(ApiError::bad_request(
            "you must specify at least 1 of stdin, stdout, stderr",
        ));
    }
    let mut options = Serializer::new(String::new());
    for name in streams.chain(Some("tty").filter(is_set)) {
        options.append_pair(name, "true");
    }
    if kind == Subresource::Exec {
        let mut command = call.query.all("command").peekable();
        if command.peek().is_none_or(|program| program.is_empty()) {
            return Err(ApiError::bad_request(
                "you must specify at least one command for the container",
            ));
        }
        options.extend_pairs(command.map(|word| ("command", word)));
    } else if container.stdin == Some(true) {
        // A terminal has no end of input, so one that is left can be attached to again.
        let once = container.stdin_once == Some(true) && container.tty != Some(true);
        options.append_pair("input", if once { "once" } else { "shared" });
    }
    Ok(format!("{}?{}", container.name, options.finish()))
}

/// The options for `portforward`. Only a client without SPDY names its ports beforehand.
fn ports(query: &Query, spec: &PodSpec) -> Result<String> {
    let mut options = Serializer::new(String::new());
    for port in query.all("ports").flat_map(|list| list.split(',')) {
        let port: NonZeroU16 = port.parse().map_err(|_| {
            ApiError::bad_request(format!("invalid ports: {port:.8} is not from 1 to 65535"))
        })?;
        options.append_pair("port", &port.to_string());
    }
    if spec.host_network == Some(true) {
        options.append_pair("hostNetwork", "true");
    }
    Ok(options.finish())
}
