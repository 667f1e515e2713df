//! Serves containers' logs to the API servers, which pass them on to `kubectl logs`.

mod reader;

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Path, Query, State},
    response::{IntoResponse, Response},
};
use http::{StatusCode, header};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus};

use crate::{
    Agent,
    pod::{Pods, Summary},
    runtime::ContainerId,
};
use reader::{Options, Reader};

/// A status code, and the reason in plain text.
type Refusal = (StatusCode, String);

pub async fn container_logs(
    State(agent): State<Arc<Agent>>,
    Path((namespace, pod, name)): Path<(String, String, String)>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Response, Refusal> {
    let options = options(&query, agent.clock.now(), Timestamp::now())?;
    let mut pods = agent.roster.subscribe();
    let id = find(
        &pods.borrow(),
        &namespace,
        &pod,
        &name,
        flag(&query, "previous")?,
    )?;
    let path = agent.layout.pod(&id.pod).log(&id.name, id.attempt);
    let stopped = async move {
        while is_running(&pods.borrow_and_update(), &id) && pods.changed().await.is_ok() {}
    };
    let follow = flag(&query, "follow")?.then_some(stopped);
    let stream = Reader::stream(path, options, follow).await;
    let stream = stream.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok((
        [(header::CONTENT_TYPE, "text/plain")],
        Body::from_stream(stream),
    )
        .into_response())
}

fn statuses<'a>(pods: &'a Pods, uid: &str) -> impl Iterator<Item = &'a ContainerStatus> + use<'a> {
    pods.get(uid).into_iter().flat_map(Summary::containers)
}

fn is_running(pods: &Pods, id: &ContainerId) -> bool {
    let url = Some(id.url());
    let mut running = pods.get(&id.pod).into_iter().flat_map(Summary::running);
    running.any(|status| status.container_id == url)
}

/// The run whose log is asked for. A container that waits to restart shows its last run's.
fn find(
    pods: &Pods,
    namespace: &str,
    pod: &str,
    name: &str,
    previous: bool,
) -> Result<ContainerId, Refusal> {
    let namesakes = pods
        .iter()
        .filter(|(_, p)| p.namespace == namespace && p.name == pod);
    let Some((uid, _)) = namesakes.max_by_key(|(_, pod)| pod.since) else {
        return Err((
            StatusCode::NOT_FOUND,
            format!("container {name:?} in pod {pod:?} is not available"),
        ));
    };
    let Some(status) = statuses(pods, uid).find(|status| status.name == name) else {
        return Err((
            StatusCode::NOT_FOUND,
            format!("pod {pod:?} has no container {name:?}"),
        ));
    };
    let last = status
        .last_state
        .as_ref()
        .and_then(|state| state.terminated.as_ref());
    let url = if previous {
        last.and_then(|last| last.container_id.as_ref())
    } else {
        status.container_id.as_ref()
    };
    if let Some(attempt) = url.and_then(|url| ContainerId::attempt_in(url)) {
        return Ok(ContainerId {
            pod: uid.clone(),
            name: name.into(),
            attempt,
        });
    }
    let container = format!("container {name:?} in pod {pod:?}");
    let why = match &status.state {
        _ if previous => format!("previous terminated {container} not found"),
        Some(ContainerState {
            waiting: Some(waiting),
            ..
        }) => {
            let reason = match waiting.reason.as_deref().unwrap_or_default() {
                "ErrImagePull" => "image can't be pulled",
                "ImagePullBackOff" => "trying and failing to pull image",
                reason => reason,
            };
            format!("{container} is waiting to start: {reason}")
        }
        _ => format!("{container} is terminated"),
    };
    Err((StatusCode::BAD_REQUEST, why))
}

fn flag(query: &HashMap<String, String>, name: &str) -> Result<bool, Refusal> {
    match query.get(name).map(String::as_str) {
        None | Some("false" | "0") => Ok(false),
        Some("" | "true" | "1") => Ok(true),
        Some(other) => Err(bad_parameter(name, other, "true or false")),
    }
}

fn bad_parameter(name: &str, value: &str, expected: &str) -> Refusal {
    (
        StatusCode::BAD_REQUEST,
        format!("{name} must be {expected}, not {value:?}"),
    )
}

/// Reads the query. Logs are stamped by the board's clock, and users think in cluster time.
fn options(
    query: &HashMap<String, String>,
    cluster: Timestamp,
    board: Timestamp,
) -> Result<Options, Refusal> {
    let number = |name| {
        let parse = |text: &String| {
            text.parse()
                .map_err(|_| bad_parameter(name, text, "a count"))
        };
        query.get(name).map(parse).transpose()
    };
    let since = match (number("sinceSeconds")?, query.get("sinceTime")) {
        (None, None) => None,
        (Some(seconds), None) => cluster.checked_sub(Duration::from_secs(seconds)).ok(),
        (None, Some(time)) => Some(
            time.parse()
                .map_err(|_| bad_parameter("sinceTime", time, "an RFC 3339 time"))?,
        ),
        (Some(_), Some(_)) => {
            return Err((
                StatusCode::BAD_REQUEST,
                "give sinceSeconds or sinceTime, not both".into(),
            ));
        }
    };
    Ok(Options {
        tail_lines: number("tailLines")?,
        limit_bytes: number("limitBytes")?,
        timestamps: flag(query, "timestamps")?,
        since,
        // Whole seconds, so that a line shows the same time however often it is read.
        skew: SignedDuration::from_secs(cluster.duration_since(board).as_secs()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(query: &[(&str, &str)]) -> Result<Options, Refusal> {
        let query = query
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        options(
            &query.collect(),
            Timestamp::from_second(1000).unwrap(),
            Timestamp::UNIX_EPOCH,
        )
    }

    #[test]
    fn times_are_the_clusters_on_a_board_that_thinks_it_is_1970() {
        let options = parsed(&[("sinceSeconds", "10"), ("timestamps", "")]).unwrap();
        assert_eq!(options.since.unwrap().as_second(), 990);
        assert_eq!(options.skew.as_secs(), 1000);
        assert!(options.timestamps);
    }

    #[test]
    fn a_bad_parameter_is_named() {
        for (name, value) in [
            ("tailLines", "-1"),
            ("sinceTime", "noon"),
            ("timestamps", "maybe"),
        ] {
            let (code, why) = parsed(&[(name, value)]).unwrap_err();
            assert_eq!(code, StatusCode::BAD_REQUEST);
            assert!(why.starts_with(name), "{why}");
        }
    }
}
