//! Measures what the containers use, when an API server asks.
//!
//! Processor use is a rate, so it takes two samples. The earlier is the one from the last request,
//! if that is recent. An agent that nobody asks measures nothing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{Json, extract::State};
use quorumpi_api::usage::{Report, Usage};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{
    Agent,
    runtime::{ContainerId, Counters},
};

/// Requests within this time of a report get the same one.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
/// A sample older than this says too little about the present.
const LONGEST_WINDOW: Duration = Duration::from_secs(20);

/// The last sample, and the report that ended with it.
#[derive(Default)]
pub struct Meter(Mutex<Option<(Sample, Report)>>);

struct Sample {
    taken: Instant,
    board: Counters,
    /// By the pod's uid, the container's name, and the number of its run.
    containers: BTreeMap<(String, String, u32), Counters>,
}

pub async fn report(State(agent): State<Arc<Agent>>) -> Json<Report> {
    let mut last = agent.meter.0.lock().await;
    if let Some((_, report)) = last
        .as_ref()
        .filter(|(sample, _)| sample.taken.elapsed() < SHORTEST_WINDOW)
    {
        return Json(report.clone());
    }
    let earlier = match last
        .take()
        .filter(|(sample, _)| sample.taken.elapsed() < LONGEST_WINDOW)
    {
        Some((sample, _)) => sample,
        None => {
            let sample = Sample::take(&agent);
            sleep(SHORTEST_WINDOW).await;
            sample
        }
    };
    let later = Sample::take(&agent);
    let report = later.since(&earlier);
    Json(last.insert((later, report)).1.clone())
}

impl Sample {
    /// The files that it reads are in memory, so none of this waits for a disk.
    fn take(agent: &Agent) -> Self {
        let (pods, mut containers) = (agent.roster.borrow().clone(), BTreeMap::new());
        for (uid, pod) in &pods {
            containers.extend(pod.running().filter_map(|status| {
                let attempt = ContainerId::attempt_in(status.container_id.as_ref()?)?;
                let id = ContainerId {
                    pod: uid.clone(),
                    name: status.name.clone(),
                    attempt,
                };
                let counters = agent.runtime.counters(&id)?;
                Some(((id.pod, id.name, attempt), counters))
            }));
        }
        let board = Counters::of_board().unwrap_or_default();
        Self {
            taken: Instant::now(),
            board,
            containers,
        }
    }

    /// A container that is in only one of the samples is left out.
    fn since(&self, earlier: &Self) -> Report {
        let window = self.taken - earlier.taken;
        let usage = |now: &Counters, then: &Counters| Usage {
            nanocores: (now.busy.saturating_sub(then.busy).div_duration_f64(window) * 1e9) as u64,
            bytes: now.bytes,
        };
        let mut report = Report {
            window_millis: window.as_millis().try_into().unwrap_or(u64::MAX),
            node: usage(&self.board, &earlier.board),
            pods: BTreeMap::new(),
        };
        for (key @ (pod, name, _), now) in &self.containers {
            if let Some(then) = earlier.containers.get(key) {
                report
                    .pods
                    .entry(pod.clone())
                    .or_default()
                    .insert(name.clone(), usage(now, then));
            }
        }
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_needs_the_same_run_of_a_container_in_both_samples() {
        let start = Instant::now();
        let sample = |seconds, millis, restarts| {
            let counters = Counters {
                busy: Duration::from_millis(millis),
                bytes: millis,
            };
            let key = |pod: &str, attempt| ((pod.into(), "main".into(), attempt), counters);
            Sample {
                taken: start + Duration::from_secs(seconds),
                board: counters,
                containers: [key("steady", 0), key("crashing", restarts)].into(),
            }
        };
        let report = sample(2, 600, 1).since(&sample(0, 100, 0));
        let quarter = Usage {
            nanocores: 250_000_000,
            bytes: 600,
        };
        assert_eq!(Vec::from_iter(report.pods.keys()), ["steady"]);
        assert_eq!(
            (report.pods["steady"]["main"], report.node),
            (quarter, quarter)
        );
    }
}
