//! The kernel's running totals for a container, or for the whole board.
//!
//! They come from cgroups, in either version. Where there are none, as in a lab without root or on a
//! Pi whose memory cgroup is off, the container's processes are added up instead. That counts a page
//! once for each process that shares it.

use std::{fs, path::Path, time::Duration};

use nix::unistd::{SysconfVar, sysconf};

/// Where the cgroups are mounted.
const CGROUPS: &str = "/sys/fs/cgroup";
/// The most processes of one container that are added up.
const MAX_PROCESSES: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    /// Processor time since the start.
    pub busy: Duration,
    /// Memory, without the cached files that the kernel can drop at once.
    pub bytes: u64,
}

/// The number that follows `key` in a file, or its first number if the key is empty.
fn number(path: impl AsRef<Path>, key: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let mut words = text.split_whitespace();
    if !key.is_empty() {
        words.find(|word| *word == key)?;
    }
    words.next()?.parse().ok()
}

/// Whether the kernel has killed a process of this cgroup for want of memory.
pub fn has_had_oom_kill(cgroup: &str) -> bool {
    let files = [
        format!("{CGROUPS}{cgroup}/memory.events"),
        format!("{CGROUPS}/memory{cgroup}/memory.oom_control"),
    ];
    files.iter().any(|file| number(file, "oom_kill") > Some(0))
}

fn from_ticks(ticks: u64) -> Duration {
    let per_second = sysconf(SysconfVar::CLK_TCK)
        .ok()
        .flatten()
        .and_then(|n| u64::try_from(n).ok());
    Duration::from_millis(ticks.saturating_mul(1000) / per_second.unwrap_or(100).max(1))
}

impl Counters {
    /// Those of a cgroup, given by its path below `root`. What that lacks is taken from `otherwise`.
    fn of_cgroup(root: &Path, cgroup: &str, otherwise: impl Fn() -> Option<Self>) -> Option<Self> {
        let (v2, v1) = (root.join(cgroup), |controller| {
            root.join(controller).join(cgroup)
        });
        let busy = number(v2.join("cpu.stat"), "usage_usec").map(Duration::from_micros);
        let busy = busy
            .or_else(|| number(v1("cpuacct").join("cpuacct.usage"), "").map(Duration::from_nanos));
        let working_set = |folder: &Path, total, idle| {
            Some(
                number(folder.join(total), "")?
                    .saturating_sub(number(folder.join("memory.stat"), idle)?),
            )
        };
        let bytes = working_set(&v2, "memory.current", "inactive_file");
        let bytes = bytes.or_else(|| {
            working_set(
                &v1("memory"),
                "memory.usage_in_bytes",
                "total_inactive_file",
            )
        });
        Some(Self {
            busy: busy.or_else(|| Some(otherwise()?.busy))?,
            bytes: bytes.or_else(|| Some(otherwise()?.bytes))?,
        })
    }

    /// Those of the container that has this cgroup, if any, and this first process.
    pub fn of_container(cgroup: &str, first: i32) -> Option<Self> {
        Self::of_cgroup(Path::new(CGROUPS), cgroup.trim_start_matches('/'), || {
            Self::of_family(first)
        })
    }

    pub fn of_board() -> Option<Self> {
        Self::of_cgroup(Path::new(CGROUPS), "", || {
            // The first three columns are the time spent in programs and in the kernel.
            let times = fs::read_to_string("/proc/stat").ok()?;
            let ticks = times
                .split_whitespace()
                .skip(1)
                .take(3)
                .filter_map(|n| n.parse::<u64>().ok());
            let memory = |key| number("/proc/meminfo", key);
            let kibibytes = memory("MemTotal:")?.saturating_sub(memory("MemAvailable:")?);
            Some(Self {
                busy: from_ticks(ticks.sum()),
                bytes: kibibytes << 10,
            })
        })
    }

    /// Those of a process and its descendants. A child that has exited is counted by its parent.
    fn of_family(first: i32) -> Option<Self> {
        let (mut sum, mut waiting) = (Self::of_process(first)?, children(first));
        for _ in 1..MAX_PROCESSES {
            let Some(pid) = waiting.pop() else { break };
            let own = Self::of_process(pid).unwrap_or_default();
            (sum.busy, sum.bytes) = (sum.busy + own.busy, sum.bytes + own.bytes);
            waiting.extend(children(pid));
        }
        Some(sum)
    }

    fn of_process(pid: i32) -> Option<Self> {
        /// Where the four times begin, among the fields that follow the command's name.
        const TIMES: usize = 11;
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let times = stat
            .rsplit_once(')')?
            .1
            .split_whitespace()
            .skip(TIMES)
            .take(4);
        Some(Self {
            busy: from_ticks(times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum()),
            bytes: number(format!("/proc/{pid}/status"), "VmRSS:").unwrap_or(0) << 10,
        })
    }
}

fn children(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let all = Vec::from_iter(lists).join(" ");
    all.split_whitespace()
        .filter_map(|child| child.parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_version_of_cgroups_is_read_and_what_it_lacks_is_found_elsewhere() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("new/cpu.stat", "usage_usec 2000000\nuser_usec 1\n"),
            ("new/memory.current", "900\n"),
            ("new/memory.stat", "active_file 1\ninactive_file 200\n"),
            ("cpuacct/old/cpuacct.usage", "3000000000\n"),
            ("memory/old/memory.usage_in_bytes", "800\n"),
            (
                "memory/old/memory.stat",
                "inactive_file 1\ntotal_inactive_file 300\n",
            ),
            ("pi/cpu.stat", "usage_usec 4000000\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let counters = |seconds, bytes| {
            Some(Counters {
                busy: Duration::from_secs(seconds),
                bytes,
            })
        };
        let read = |cgroup| Counters::of_cgroup(root.path(), cgroup, || counters(9, 9));
        let expected = [
            counters(2, 700),
            counters(3, 500),
            counters(4, 9),
            counters(9, 9),
        ];
        assert_eq!(["new", "old", "pi", "none"].map(read), expected);
    }
}
