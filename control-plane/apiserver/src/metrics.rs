//! `metrics.k8s.io`: what pods and nodes use, for `kubectl top` and the autoscaler.
//!
//! Each request asks the agents of the nodes in question. Nothing is stored. A node that is not
//! ready or does not answer is left out, and so is a pod that has only just started.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use k8s_openapi::{
    api::core::v1::Node,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use quorumpi_api::usage::{AGENT_PATH, API_VERSION, ContainerMetrics, PodMetrics, Report};
use serde_json::{Value, json};
use tracing::debug;

use crate::{
    Server,
    call::Call,
    error::{ApiError, Result},
    kinds::{NODES, PODS, node},
    object::{Object, typed},
    output::{self, Response},
    relay,
    route::Verb,
    verbs::read::Filter,
};

pub async fn answer(call: &Call) -> Result<Response> {
    let (route, server) = (&call.route, &*call.server);
    let measured = if route.resource.namespaced {
        &PODS
    } else {
        &NODES
    };
    let entries = match route.verb {
        Verb::Get => Vec::from_iter(
            server
                .store
                .local()
                .get(&measured.key(&route.namespace, &route.name)),
        ),
        _ => Filter::over(measured, call)?.list(call)?.entries,
    };
    let objects = entries.iter().map(|entry| Object::from_entry(entry));
    let objects = objects.collect::<Result<Vec<_>>>()?;
    let node_of = |object: &Object| match measured.namespaced {
        true => object.spec("nodeName").as_str().map(String::from),
        false => object.metadata.name.clone(),
    };
    let nodes = BTreeSet::from_iter(objects.iter().filter_map(node_of));
    let reports = join_all(nodes.iter().map(|node| report(server, node))).await;
    let reports = BTreeMap::from_iter(nodes.iter().zip(reports));
    let mut items = objects.iter().filter_map(|object| {
        let report = reports.get(&node_of(object)?)?.as_ref()?;
        let mut item = show(object, report, measured.namespaced, Time(server.now()))?;
        (item["apiVersion"], item["kind"]) = (API_VERSION.into(), route.resource.kind.into());
        Some(item)
    });
    if route.verb == Verb::Get {
        return output::ok(
            &items
                .next()
                .ok_or_else(|| ApiError::not_found(route.resource, &route.name))?,
        );
    }
    let (kind, items) = (
        format!("{}List", route.resource.kind),
        Value::from_iter(items),
    );
    output::ok(&json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {}, "items": items}))
}

async fn report(server: &Server, name: &str) -> Option<Report> {
    let node: Node = typed(&*server.store.local().get(&NODES.key("", name))?).ok()?;
    node::readiness(&node).filter(|ready| *ready)?;
    let report = relay::read(server, relay::agent_address(server, name).ok()?, AGENT_PATH).await;
    report
        .inspect_err(|error| debug!(node = name, %error, "a node has given no readings"))
        .ok()
}

fn show(object: &Object, report: &Report, is_pod: bool, timestamp: Time) -> Option<Value> {
    let metadata = ObjectMeta {
        name: object.metadata.name.clone(),
        namespace: object.metadata.namespace.clone(),
        labels: object.metadata.labels.clone(),
        creation_timestamp: Some(timestamp.clone()),
        ..ObjectMeta::default()
    };
    let window = format!("{}s", report.window_millis as f64 / 1000.0);
    if !is_pod {
        let usage = report.node.quantities();
        return Some(
            json!({"metadata": metadata, "timestamp": timestamp, "window": window, "usage": usage}),
        );
    }
    let containers = report
        .pods
        .get(object.uid())?
        .iter()
        .map(|(name, usage)| ContainerMetrics {
            name: name.clone(),
            usage: usage.quantities(),
        });
    let containers = containers.collect();
    Some(json!(PodMetrics {
        metadata,
        timestamp,
        window,
        containers
    }))
}
