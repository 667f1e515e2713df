//! Noticing that this member has been left behind.
//!
//! A member can hear a majority and still learn nothing: its disk may hang, or the leader may be
//! the one member that it cannot reach. Its watches would then look calm while the cluster moved
//! on. So it refuses requests, as it would without a quorum, and its clients go elsewhere.

use std::time::Duration;

use tokio::time::Instant;

/// How long a member may be behind the others without making any progress.
const STUCK_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Pace {
    /// When it was first seen to be behind, and how far it had applied the log then.
    behind: Option<(Instant, u64)>,
    stuck: bool,
}

impl Pace {
    pub fn observe(&mut self, behind: bool, applied: u64, now: Instant) {
        self.behind.take_if(|(_, then)| !behind || *then != applied);
        self.stuck = behind && now - self.behind.get_or_insert((now, applied)).0 >= STUCK_AFTER;
    }

    pub fn is_stuck(&self) -> bool {
        self.stuck
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_member_that_is_behind_and_not_moving_is_stuck() {
        let (mut pace, mut now) = (Pace::default(), Instant::now());
        let steps = [
            (false, 1),
            (false, 1),
            (true, 1),
            (true, 2),
            (true, 2),
            (true, 3),
        ];
        let stuck = steps.map(|(behind, applied)| {
            now += STUCK_AFTER;
            pace.observe(behind, applied, now);
            pace.is_stuck()
        });
        assert_eq!(stuck, [false, false, false, false, true, false]);
    }
}
