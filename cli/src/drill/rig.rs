//! Waiting for what a drill expects, and timing it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, stream::FuturesUnordered};
use quorumpi_api::{sight::Sight, timing::Profile};
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use super::hands::Pull;
use crate::{
    terminal::{Style, say},
    venue::{ANSWER_TIME, Venue, ailment},
};

/// The time between two tries, and so the precision of what is measured.
const PACE: Duration = Duration::from_millis(50);
/// The most tries that are under way at once.
const MAX_TRIES: usize = 8;
/// How long a response may take with `fast` timing; and with `upstream`, where a pod is evicted after 350 s.
pub const PATIENCE: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(420)];

/// Something that was found true, and how long after the last plug moved.
#[derive(Serialize)]
pub struct Measure {
    what: String,
    seconds: Option<f64>,
}

pub struct Rig<'a> {
    pub venue: &'a Venue,
    patience: Duration,
    talks: bool,
    /// When a plug last moved.
    pub since: Cell<Instant>,
    /// What is unplugged.
    pub pulled: RefCell<Option<Pull>>,
    /// The keys whose writes have been acknowledged.
    pub written: RefCell<BTreeSet<String>>,
    measures: RefCell<Vec<Measure>>,
}

impl<'a> Rig<'a> {
    pub async fn new(venue: &'a Venue, patience: Option<Duration>, talks: bool) -> Result<Self> {
        let sight = venue.sight().await.context("cannot reach the cluster")?;
        let fast = Profile::Fast.timing().component_lease.as_millis();
        let is_slow = sight
            .leases
            .iter()
            .any(|it| u128::from(it.period_millis) > fast);
        Ok(Self {
            venue,
            patience: patience.unwrap_or(PATIENCE[usize::from(is_slow)]),
            talks,
            since: Cell::new(Instant::now()),
            pulled: RefCell::default(),
            written: RefCell::default(),
            measures: RefCell::default(),
        })
    }

    /// Prints a line, unless the report is JSON. A reader who has left does not leave plugs out.
    pub fn tell(&self, line: String) {
        if self.talks {
            say(line).ok();
        }
    }

    /// Waits for a response to the last plug's move, and records how long it took.
    pub async fn time<T>(&self, what: &str, look: impl AsyncFn() -> Result<T>) -> Result<T> {
        let seen = self.wait(what, look).await?;
        let seconds = self.since.get().elapsed().as_millis() as f64 / 1000.0;
        self.record(what, Some(seconds));
        Ok(seen)
    }

    /// Waits for something whose time says nothing.
    pub async fn check<T>(&self, what: &str, look: impl AsyncFn() -> Result<T>) -> Result<T> {
        let seen = self.wait(what, look).await?;
        self.record(what, None);
        Ok(seen)
    }

    async fn wait<T>(&self, what: &str, look: impl AsyncFn() -> Result<T>) -> Result<T> {
        let seen = until(self.patience, look).await;
        seen.with_context(|| format!("not so after {:?}: {what}", self.patience))
    }

    fn record(&self, what: &str, seconds: Option<f64>) {
        let time = seconds.map(|it| format!("{it:.2} s")).unwrap_or_default();
        self.tell(format!("  {} {time:>8}  {what}", Style::Green.paint('✓')));
        let what = what.into();
        self.measures.borrow_mut().push(Measure { what, seconds });
    }

    pub fn take_measures(&self) -> Vec<Measure> {
        self.measures.take()
    }

    /// The cluster, if every board is well.
    pub async fn whole(&self) -> Result<Sight> {
        let sight = self.venue.sight().await?;
        ailment(&sight).map_or(Ok(sight), |why| Err(anyhow!(why)))
    }
}

/// Tries until `look` succeeds. A try that has gone to an unplugged board hangs, so the next does
/// not wait for it.
pub async fn until<T>(patience: Duration, look: impl AsyncFn() -> Result<T>) -> Result<T> {
    let (began, mut failure) = (Instant::now(), anyhow!("no answer"));
    let (mut pace, mut tries) = (interval(PACE), FuturesUnordered::new());
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while began.elapsed() < patience {
        tokio::select! {
            _ = pace.tick() => tries.extend((tries.len() < MAX_TRIES).then(|| timeout(ANSWER_TIME, look()))),
            Some(Ok(outcome)) = tries.next() => match outcome {
                Ok(seen) => return Ok(seen),
                Err(error) => failure = error,
            },
        }
    }
    Err(failure)
}
