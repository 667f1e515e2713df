//! How far to follow a proposal now.
//!
//! *Stabilisation* looks back over a window of proposals, and moves only as far as all of them agree.
//! *Policies* then bound the change in any period. Both rest on memory, so a new holder of the lease
//! begins by proposing the present size, and does not scale down for a whole window.

use std::time::Duration;

use k8s_openapi::api::autoscaling::v2::HPAScalingRules;
use tokio::time::Instant;

use super::{ABLE, LIMITED, Look};
use crate::pods::seconds;

/// The longest window or period that an autoscaler can have.
const LONGEST: Duration = Duration::from_secs(3600);

/// What one autoscaler has lately proposed and done.
#[derive(Default)]
pub struct Memory {
    uid: Option<String>,
    default_window: Duration,
    proposals: Vec<(Instant, i32)>,
    /// By how many pods it has changed the size.
    changes: Vec<(Instant, i32)>,
    /// The size from which the last change started, until a look shows whether that was saved.
    unconfirmed: Option<i32>,
    /// When its budget for writing remarks will be full again.
    pub chatter: Option<Instant>,
}

impl Memory {
    pub fn begin(
        &mut self,
        uid: Option<String>,
        size: i32,
        default_window: Duration,
        now: Instant,
    ) {
        if self.uid != uid {
            *self = Self {
                uid,
                default_window,
                proposals: vec![(now, size)],
                ..Self::default()
            };
        }
        if self.unconfirmed.take() == Some(size) {
            self.changes.pop();
        }
        self.changes.retain(|(then, _)| now - *then < LONGEST);
        self.proposals.retain(|(then, _)| now - *then < LONGEST);
    }

    pub fn ask(&mut self, from: i32, to: i32, now: Instant) {
        self.changes.push((now, to - from));
        self.unconfirmed = Some(from);
    }

    fn stabilize(
        &mut self,
        current: i32,
        proposed: i32,
        [up, down]: [Duration; 2],
        now: Instant,
    ) -> i32 {
        let within = |window| {
            self.proposals
                .iter()
                .filter(move |(then, _)| now - *then < window)
                .map(|(_, size)| *size)
        };
        let (floor, ceiling) = (
            within(up).fold(proposed, i32::min),
            within(down).fold(proposed, i32::max),
        );
        // An earlier proposal of the same size says nothing that this one does not.
        self.proposals.retain(|(_, size)| *size != proposed);
        self.proposals.push((now, proposed));
        current.clamp(floor, ceiling)
    }

    /// The furthest that the policies let the size go, upwards if `sign` is 1 and downwards if -1.
    fn reach(&self, rules: &HPAScalingRules, sign: i64, current: i32, now: Instant) -> i32 {
        let reaches = rules.policies.iter().flatten().map(|policy| {
            let recent = self
                .changes
                .iter()
                .filter(|(then, _)| now - *then < seconds(policy.period_seconds));
            let start =
                i64::from(current) - recent.map(|(_, change)| i64::from(*change)).sum::<i64>();
            let step = match policy.type_.as_str() {
                "Percent" => (start.saturating_mul(policy.value.into()).saturating_add(99)) / 100,
                _ => policy.value.into(),
            };
            (start - i64::from(current)) * sign + step
        });
        let distance = match rules.select_policy.as_deref() {
            Some("Disabled") => None,
            Some("Min") => reaches.min(),
            _ => reaches.max(),
        };
        let reach = i64::from(current) + sign * distance.unwrap_or(0).max(0);
        reach.clamp(0, i32::MAX.into()) as i32
    }
}

impl Look<'_> {
    /// The size to go to now. The conditions say what held it back.
    pub(super) fn pace(&mut self, memory: &mut Memory, current: i32, proposed: i32) -> i32 {
        let (behavior, now) = (self.spec.behavior.as_ref(), self.seen.instant);
        let (up, down) = (
            behavior.and_then(|it| it.scale_up.as_ref()),
            behavior.and_then(|it| it.scale_down.as_ref()),
        );
        let window =
            |rules: Option<&HPAScalingRules>| rules?.stabilization_window_seconds.map(seconds);
        let windows = [
            window(up).unwrap_or_default(),
            window(down).unwrap_or(memory.default_window),
        ];
        let stable = memory.stabilize(current, proposed, windows, now);
        let (reason, message) = match stable.cmp(&proposed) {
            std::cmp::Ordering::Equal => {
                ("ReadyForNewScale", "recommended size matches current size")
            }
            std::cmp::Ordering::Less => (
                "ScaleUpStabilized",
                "recent recommendations were lower than current one, applying the lowest recent recommendation",
            ),
            std::cmp::Ordering::Greater => (
                "ScaleDownStabilized",
                "recent recommendations were higher than current one, applying the highest recent recommendation",
            ),
        };
        self.set(ABLE, true, reason, message);

        let highest = up.map_or(current.saturating_mul(2).max(4), |rules| {
            memory.reach(rules, 1, current, now)
        });
        let lowest = down.map_or(0, |rules| memory.reach(rules, -1, current, now));
        let (least, most) = (self.spec.min_replicas.unwrap_or(1), self.spec.max_replicas);
        let (size, reason, how) = if stable > highest && highest < most {
            (
                highest,
                "ScaleUpLimit",
                "is increasing faster than the maximum scale rate",
            )
        } else if stable > most {
            (
                most,
                "TooManyReplicas",
                "is more than the maximum replica count",
            )
        } else if stable < lowest && lowest > least {
            (
                lowest,
                "ScaleDownLimit",
                "is decreasing faster than the maximum scale rate",
            )
        } else if stable < least {
            (
                least,
                "TooFewReplicas",
                "is less than the minimum replica count",
            )
        } else {
            self.set(
                LIMITED,
                false,
                "DesiredWithinRange",
                "the desired count is within the acceptable range",
            );
            return stable;
        };
        self.set(
            LIMITED,
            true,
            reason,
            format!("the desired replica count {how}"),
        );
        size
    }
}
