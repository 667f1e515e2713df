//! A container's requests and limits, as settings of its cgroup.
//!
//! A CPU *request* is a weight, which matters only while the board is busy. A CPU *limit* is a quota
//! in each tenth of a second. A memory limit is enforced by killing; and a memory request decides who
//! is killed first when the whole board runs out.

use oci_spec::runtime::{LinuxCpu, LinuxMemory, LinuxResources};

const PERIOD_MICROS: i64 = 100_000;
/// The kernel takes no smaller quota, and no weight outside this range.
const LEAST_QUOTA_MICROS: i64 = 1000;
const SHARES: (i64, i64) = (2, 262_144);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub requested_millicores: i64,
    pub millicores: Option<i64>,
    pub bytes: Option<i64>,
    /// From 1, for the last to be killed, to 1000.
    pub kill_order: i32,
}

impl Limits {
    pub fn apply(self, resources: &mut LinuxResources) {
        let mut cpu = LinuxCpu::default();
        let shares = self.requested_millicores.saturating_mul(1024) / 1000;
        cpu.set_shares(Some(shares.clamp(SHARES.0, SHARES.1).unsigned_abs()));
        if let Some(millicores) = self.millicores {
            let quota = millicores.min(i32::MAX.into()) * PERIOD_MICROS / 1000;
            cpu.set_quota(Some(quota.max(LEAST_QUOTA_MICROS)))
                .set_period(Some(PERIOD_MICROS.unsigned_abs()));
        }
        resources.set_cpu(Some(cpu));
        resources.set_memory(self.bytes.map(|bytes| {
            let mut memory = LinuxMemory::default();
            memory.set_limit(Some(bytes));
            memory
        }));
    }
}
