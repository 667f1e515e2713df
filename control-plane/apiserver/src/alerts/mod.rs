//! The alerts that a member raises from its own knowledge. [`quorumpi_api::alert`] has the names.

mod members;
mod store;

use std::{collections::VecDeque, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ContainerStatus;
use parking_lot::Mutex;
use quorumpi_api::{
    alert::{Alert, Name},
    status::LeaseView,
};
use quorumpi_store::{Status, Store};
use tokio::time::Instant;

use crate::{Server, error::Result, monitoring, object::peek};

/// So many new leaders within so long are too many.
const MANY_ELECTIONS: usize = 6;
const ELECTION_WINDOW: Duration = Duration::from_secs(60);
/// A container is in a crash loop from so many restarts on, until it has run for so long.
const MANY_RESTARTS: i32 = 3;
const STEADY: SignedDuration = SignedDuration::from_secs(30);

/// When this member saw its latest leaders arrive.
#[derive(Default)]
pub struct Elections(Mutex<VecDeque<Instant>>);

impl Elections {
    /// Counts them for ever.
    pub async fn count(&self, store: &Store) {
        let mut term = 0;
        loop {
            term = store.leader_after(term).await;
            monitoring::count_leader();
            let mut times = self.0.lock();
            times.push_front(Instant::now());
            times.truncate(MANY_ELECTIONS);
        }
    }

    fn alert(&self) -> Option<Alert> {
        let oldest = *self.0.lock().get(MANY_ELECTIONS - 1)?;
        let message = format!(
            "there have been {MANY_ELECTIONS} elections within a minute; unless someone is pulling \
             plugs, check the switch and the power supplies, or choose slower timing"
        );
        (oldest.elapsed() < ELECTION_WINDOW)
            .then(|| Alert::new(Name::FrequentElections, "", message))
    }
}

/// The alerts about the members, their store and the leases.
pub fn of_members(server: &Server, status: &Status, leases: &[LeaseView]) -> Vec<Alert> {
    let own = |message: &String| Alert::new(Name::MemberDown, &status.name, message);
    if let Some(outside) = &status.outside {
        return [outside]
            .into_iter()
            .chain(&status.failure)
            .map(own)
            .collect();
    }
    let mut alerts = Vec::new();
    if let Some(failure) = &status.failure {
        alerts.push(own(&format!(
            "{}'s store has stopped: {failure}",
            status.name
        )));
    }
    if let Some(no_quorum) = &status.no_quorum {
        let message = format!("{no_quorum}; running pods are not affected");
        alerts.push(Alert::new(Name::NoQuorum, "", message));
    }
    alerts.extend(members::down(server, status));
    alerts.extend(store::all(server, status));
    alerts.extend(members::skewed(status));
    alerts.extend(server.elections.alert());
    for LeaseView { name, .. } in leases.iter().filter(|lease| lease.expired) {
        let message = format!("the {name} lease has expired, and no board has taken it over yet");
        alerts.push(Alert::new(Name::LeaseExpired, "", message));
    }
    alerts
}

/// Whether one of a stored pod's containers crashes again and again.
pub fn is_crash_looping(pod: &[u8], now: Timestamp) -> Result<bool> {
    let loops = |container: &ContainerStatus| {
        let state = container.state.clone().unwrap_or_default();
        let started = state.running.and_then(|running| running.started_at);
        let has_finished = state.terminated.is_some_and(|end| end.exit_code == 0);
        let is_steady = started.is_some_and(|since| now.duration_since(since.0) > STEADY);
        container.restart_count >= MANY_RESTARTS && !is_steady && !has_finished
    };
    for list in ["status.containerStatuses", "status.initContainerStatuses"] {
        let containers: Option<Vec<ContainerStatus>> = peek(pod, list)?;
        if containers.iter().flatten().any(loops) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Any user may read alerts, so this names no pod.
pub fn crash_loop((node, count): (String, usize)) -> Alert {
    let pods = match count {
        1 => "a pod".into(),
        _ => format!("{count} pods"),
    };
    let message = format!(
        "node {node} has {pods} in a crash loop; look for restarts in `kubectl get pods -A -o wide`"
    );
    Alert::new(Name::PodCrashLooping, &node, message)
}
