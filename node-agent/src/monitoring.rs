//! Prometheus metrics: the agent's own, and the firmware's, which has no port to serve them on.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::State, routing::get};
use http::StatusCode;
use quorumpi_api::metrics::Page;
use tokio::{io::AsyncReadExt, net::UnixStream, time::timeout};

use crate::Agent;

/// How long the firmware has to give its page, and the most of it that is read.
const FIRMWARE_DEADLINE: Duration = Duration::from_secs(2);
const MAX_FIRMWARE_BYTES: u64 = 64 << 10;

pub fn routes() -> Router<Arc<Agent>> {
    Router::new()
        .route("/metrics", get(own))
        .route("/metrics/firmware", get(firmware))
}

async fn own(State(agent): State<Arc<Agent>>) -> String {
    let page = Page::new(&agent.upkeep.setup.release_or_package().version);
    let (mut pods, mut containers) = (0, 0);
    for pod in agent.roster.borrow().values() {
        let statuses = pod.status.container_statuses.iter().flatten();
        let states = statuses.filter_map(|container| container.state.as_ref());
        let running = states.filter(|state| state.running.is_some()).count();
        (pods, containers) = (pods + usize::from(running > 0), containers + running);
    }
    let (node, help) = ([([&agent.config.name], 1.0)], "The node's name.");
    page.gauges("kubelet_node_name", help, ["node"], node);
    page.gauge(
        "kubelet_running_pods",
        "Pods with a running container.",
        pods as f64,
    );
    let running = [(["running"], containers as f64)];
    page.gauges(
        "kubelet_running_containers",
        "Containers.",
        ["container_state"],
        running,
    );
    let (readings, flag) = (agent.upkeep.readings.lock().clone(), |it: bool| {
        f64::from(u8::from(it))
    });
    let answers = *agent.heartbeat.answers().borrow();
    #[rustfmt::skip]
    let figures = [
        ("quorumpi_agent_api_answers", "Whether the API answers its heartbeats.", Some(flag(answers))),
        ("quorumpi_board_temperature_celsius", "The processor's temperature.", readings.celsius),
        ("quorumpi_board_under_voltage", "Whether its voltage is too low.", readings.under_voltage.map(flag)),
        ("quorumpi_board_disk_free_bytes", "The room on its data's disk.", readings.disk.map(|it| it.0 as f64)),
        ("quorumpi_board_disk_size_bytes", "That disk's size.", readings.disk.map(|it| it.1 as f64)),
    ];
    for (name, help, figure) in figures {
        figure.into_iter().for_each(|it| page.gauge(name, help, it));
    }
    page.text()
}

async fn firmware(State(agent): State<Arc<Agent>>) -> Result<String, (StatusCode, String)> {
    let read = async {
        let socket = UnixStream::connect(agent.config.paths.firmware_metrics_socket()).await?;
        let mut page = String::new();
        socket
            .take(MAX_FIRMWARE_BYTES)
            .read_to_string(&mut page)
            .await?;
        Ok(page)
    };
    let page: std::io::Result<_> = timeout(FIRMWARE_DEADLINE, read)
        .await
        .unwrap_or_else(|late| Err(late.into()));
    page.map_err(|error| {
        (
            StatusCode::BAD_GATEWAY,
            format!("its firmware does not answer: {error}"),
        )
    })
}
