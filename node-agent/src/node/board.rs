//! What the agent finds out about its board, from the kernel.

use std::{collections::BTreeMap, fs, net::Ipv4Addr, path::Path, thread::available_parallelism};

use k8s_openapi::{api::core::v1::NodeSystemInfo, apimachinery::pkg::api::resource::Quantity};
use nix::sys::{statvfs::statvfs, utsname::uname};
use quorumpi_api::node::architecture;

use crate::{
    failure::{Failure, Purpose},
    pod::Facts,
};

/// The Kubernetes release whose kubelet this agent follows.
const KUBELET_VERSION: &str = "v1.34.3+quorumpi";
/// How many pods the scheduler may place on one node.
const MAX_PODS: u32 = 110;
/// With fewer bytes of memory or of disk than this, a board is under pressure.
const LOW_BYTES: u64 = 100 << 20;
/// With fewer process ids than this, likewise.
const LOW_PIDS: u64 = 200;

/// The kernel was started without the memory cgroup, as Raspberry Pi OS starts it.
#[derive(Debug, thiserror::Error)]
#[error(
    "the memory cgroup is off, so pods run but their memory is not limited; add \
     `cgroup_enable=memory` to the one line of /boot/firmware/cmdline.txt, remove any \
     `cgroup_disable=memory` from it, and reboot"
)]
pub struct MemoryCgroupOff;

/// Fails unless the kernel has a memory cgroup, in either version of cgroups.
pub fn check_memory_cgroup() -> Result<(), MemoryCgroupOff> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (v2, own) = (
        read("/sys/fs/cgroup/cgroup.controllers"),
        read("/proc/self/cgroup"),
    );
    has_memory_controller(&v2, &own)
        .then_some(())
        .ok_or(MemoryCgroupOff)
}

fn has_memory_controller(v2_controllers: &str, own_cgroups: &str) -> bool {
    let v1 = own_cgroups
        .lines()
        .filter_map(|line| line.split(':').nth(1));
    let mut controllers = v1
        .flat_map(|list| list.split(','))
        .chain(v2_controllers.split_whitespace());
    controllers.any(|name| name == "memory")
}

/// The facts that do not change while the agent runs.
pub struct Board {
    pub capacity: BTreeMap<String, Quantity>,
    pub info: NodeSystemInfo,
}

impl Board {
    /// Looks at this board, whose images and logs are on the file system of `data`.
    pub fn inspect(data: &Path, container_runtime_version: String) -> Result<Self, Failure> {
        let capacity = [
            (
                "cpu",
                available_parallelism()
                    .to("count the processors")?
                    .to_string(),
            ),
            ("memory", binary(memory_bytes("MemTotal")?)),
            ("ephemeral-storage", binary(disk_bytes(data)?.total)),
            ("pods", MAX_PODS.to_string()),
        ];
        // These only describe the board, and a minimal system lacks some of them.
        let optional = |path| {
            fs::read_to_string(path)
                .unwrap_or_default()
                .trim()
                .to_owned()
        };
        let release = optional("/etc/os-release");
        let system = release
            .lines()
            .find_map(|line| line.strip_prefix("PRETTY_NAME="));
        let kernel = uname().to("ask for the kernel's version")?;
        Ok(Self {
            capacity: capacity
                .map(|(name, amount)| (name.into(), Quantity(amount)))
                .into(),
            info: NodeSystemInfo {
                architecture: architecture().into(),
                boot_id: optional("/proc/sys/kernel/random/boot_id"),
                container_runtime_version,
                kernel_version: kernel.release().to_string_lossy().into(),
                kubelet_version: KUBELET_VERSION.into(),
                machine_id: optional("/etc/machine-id"),
                operating_system: "linux".into(),
                os_image: system.unwrap_or("Linux").trim_matches('"').into(),
                ..NodeSystemInfo::default()
            },
        })
    }
}

/// What pods may be told about the board at this address.
pub fn facts(node_address: Ipv4Addr) -> Result<Facts, Failure> {
    let cores = available_parallelism().to("count the processors")?.get();
    Ok(Facts {
        node_address,
        millicores: (cores * 1000).try_into().unwrap_or(i64::MAX),
        memory_bytes: memory_bytes("MemTotal")?.try_into().unwrap_or(i64::MAX),
    })
}

/// What the board is short of.
#[derive(Clone, Copy)]
pub struct Pressure {
    pub memory: bool,
    pub disk: bool,
    pub pids: bool,
}

impl Pressure {
    /// Measures this board, and the file system of `data`.
    pub fn measure(data: &Path) -> Result<Self, Failure> {
        let threads = number_in("/proc/loadavg", |text| text.split('/').nth(1))?;
        let pids = number_in("/proc/sys/kernel/pid_max", |text| Some(text))?;
        Ok(Self {
            memory: memory_bytes("MemAvailable")? < LOW_BYTES,
            disk: disk_bytes(data)?.free < LOW_BYTES,
            pids: pids.saturating_sub(threads) < LOW_PIDS,
        })
    }
}

/// Bytes as a quantity in the API's canonical form, so that it reads back as it was written.
fn binary(bytes: u64) -> String {
    let (mut amount, mut unit) = (bytes >> 10, "Ki");
    for larger in ["Mi", "Gi", "Ti", "Pi"] {
        if amount % 1024 == 0 {
            (amount, unit) = (amount >> 10, larger);
        }
    }
    if amount == 0 {
        "0".into()
    } else {
        format!("{amount}{unit}")
    }
}

fn memory_bytes(field: &str) -> Result<u64, Failure> {
    let kibibytes = number_in("/proc/meminfo", |text| {
        text.lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
    })?;
    Ok(kibibytes << 10)
}

/// The number with which the part of a file that `find` picks begins.
fn number_in(path: &str, find: impl Fn(&str) -> Option<&str>) -> Result<u64, Failure> {
    let text = fs::read_to_string(path).to(format_args!("read {path}"))?;
    let number = find(&text).and_then(|part| part.split_whitespace().next()?.parse().ok());
    number
        .ok_or("its format is unfamiliar")
        .to(format_args!("read {path}"))
}

/// The bytes of a file system. Those that are kept for root are neither used nor free.
pub struct Space {
    pub total: u64,
    pub used: u64,
    pub free: u64,
}

#[allow(
    clippy::useless_conversion,
    reason = "the counts are narrower on 32-bit boards"
)]
pub fn disk_bytes(path: &Path) -> Result<Space, Failure> {
    let disk = statvfs(path).to(format_args!("measure the disk of {}", path.display()))?;
    let block = u64::from(disk.fragment_size());
    Ok(Space {
        total: u64::from(disk.blocks()) * block,
        used: u64::from(disk.blocks().saturating_sub(disk.blocks_free())) * block,
        free: u64::from(disk.blocks_available()) * block,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_controller_is_found_in_either_cgroup_version() {
        assert!(has_memory_controller("cpu io memory pids\n", "0::/\n"));
        assert!(has_memory_controller("", "4:memory:/x\n0::/\n"));
        assert!(!has_memory_controller("cpu io pids\n", "0::/memory\n"));
    }

    #[test]
    fn sizes_use_the_largest_unit_that_loses_nothing() {
        let sizes = [0, 3 << 10, 1025 << 20, 4 << 30].map(binary);
        assert_eq!(sizes, ["0", "3Ki", "1025Mi", "4Gi"]);
    }
}
