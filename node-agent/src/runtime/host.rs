//! What the agent is allowed to do where it runs.
//!
//! On a board it is the real root. In a user namespace it is root in name only: it has just the
//! users and groups that are mapped into the namespace, often one of each, and no cgroups but
//! those that were delegated to its user.

use std::{fs, ops::Range};

use nix::unistd::{AccessFlags, access};

use crate::failure::{Failure, Purpose, if_present};

/// The map of the first user namespace: every id stands for itself.
const WHOLE_MAP: &str = "0 0 4294967295";
/// A file that can be written if cgroups can be made, in version 2 and in version 1.
const CGROUP_FILES: [&str; 2] = [
    "/sys/fs/cgroup/cgroup.procs",
    "/sys/fs/cgroup/devices/cgroup.procs",
];

/// The powers that this process has.
#[derive(Clone, Debug)]
pub struct Host {
    /// Whether it is root only within a user namespace.
    pub in_user_namespace: bool,
    /// Whether it can give containers cgroups.
    pub has_cgroups: bool,
    users: Vec<Range<u64>>,
    groups: Vec<Range<u64>>,
}

impl Host {
    /// Asks the kernel.
    pub fn inspect() -> Result<Self, Failure> {
        let map = |path| -> Result<_, Failure> {
            let map = if_present(fs::read_to_string(path)).to(format_args!("read {path}"))?;
            Ok(map.unwrap_or_else(|| WHOLE_MAP.into()))
        };
        let writable = CGROUP_FILES
            .iter()
            .any(|file| access(*file, AccessFlags::W_OK).is_ok());
        Ok(Self::new(
            &map("/proc/self/uid_map")?,
            &map("/proc/self/gid_map")?,
            writable,
        ))
    }

    /// A host with these id maps, written as in `/proc`.
    pub fn new(user_map: &str, group_map: &str, cgroups_writable: bool) -> Self {
        let in_user_namespace = ranges(user_map) != ranges(WHOLE_MAP);
        Self {
            in_user_namespace,
            has_cgroups: cgroups_writable,
            users: ranges(user_map),
            groups: ranges(group_map),
        }
    }

    /// Whether a process can run as this user.
    pub fn has_user(&self, id: u32) -> bool {
        self.users.iter().any(|range| range.contains(&id.into()))
    }

    /// Whether a process can run in this group.
    pub fn has_group(&self, id: u32) -> bool {
        self.groups.iter().any(|range| range.contains(&id.into()))
    }
}

/// The ids inside a namespace. Each line of a map reads `INSIDE OUTSIDE COUNT`.
fn ranges(map: &str) -> Vec<Range<u64>> {
    let range = |line: &str| {
        let mut numbers = line
            .split_whitespace()
            .map(|number| number.parse::<u64>().ok());
        let (first, count) = (numbers.next()??, numbers.nth(1)??);
        Some(first..first + count)
    };
    map.lines().filter_map(range).collect()
}
