//! Waits for the loops that run all the time.
//!
//! Waking up is most of what an idle member costs, above all on an emulated board. So these waits
//! end on whole multiples of their period, and all the loops share one wake-up.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::{Timers, host};

const SHORTEST_TICK: Duration = Duration::from_millis(50);

impl Timers {
    /// The time between ticks: half a heartbeat, but at least 50 ms.
    pub fn tick(&self) -> Duration {
        SHORTEST_TICK.max(self.heartbeat / 2)
    }

    /// Waits for the next tick.
    pub async fn next_tick(&self) {
        next_multiple(self.tick()).await;
    }

    /// Waits for the next of some ticks that are at most `period` apart, and about that.
    pub async fn next_tick_of(&self, period: Duration) {
        let spare = Duration::from_nanos_u128(period.as_nanos() % self.tick().as_nanos());
        next_multiple(if spare < period {
            period - spare
        } else {
            period
        })
        .await;
    }

    pub(crate) async fn next_heartbeat(&self) {
        next_multiple(self.heartbeat).await;
    }
}

pub(crate) async fn next_multiple(period: Duration) {
    let (origin, now) = (host::origin(), Instant::now());
    let past = (now - origin).as_nanos().checked_rem(period.as_nanos());
    sleep_until(now + period - Duration::from_nanos_u128(past.unwrap_or(0))).await;
}
