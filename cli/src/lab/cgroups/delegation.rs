//! Cgroups for an ordinary user's lab.
//!
//! Only root can make a cgroup wherever it likes. It can *delegate* one to a user, by making that
//! user its owner, as systemd does on request. A lab that is started in such a cgroup puts its own
//! below it. On v1 it needs one in every hierarchy, because runc insists on them all.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access};

use super::{Hierarchy, V2_LEAF, enter, hierarchies};

/// The controllers without which a pod's limits mean nothing.
const NEEDED: [&str; 2] = ["cpu", "memory"];

/// What to tell a user whose lab has no cgroups.
pub const ADVICE: &str = "pods will run without their CPU and memory limits. To have them, start the \
    lab as root, or with `systemd-run --user --scope -p Delegate=yes quorumpi lab up`";

/// The hierarchies, if this process's cgroup in each is its to divide.
pub fn delegated() -> Result<Vec<Hierarchy>> {
    let all = hierarchies("self")?;
    check(&all).map(|()| all)
}

fn check(hierarchies: &[Hierarchy]) -> Result<()> {
    for Hierarchy { cgroup, .. } in hierarchies {
        let is_writable = |path: &Path| access(path, AccessFlags::W_OK).is_ok();
        ensure!(
            is_writable(cgroup) && is_writable(&cgroup.join("cgroup.procs")),
            "the cgroup {} is not delegated to you",
            cgroup.display()
        );
    }
    for name in NEEDED {
        let owner = hierarchies.iter().find(|it| has_controller(it, name));
        let owner = owner.with_context(|| format!("your cgroup lacks the {name} controller"))?;
        if owner.is_v2() {
            // The lab must empty it, and moves no process but its own.
            let name_of = |pid: &str| fs::read(format!("/proc/{pid}/comm")).ok();
            let is_own = |pid| name_of(pid).is_none_or(|name| Some(name) == name_of("self"));
            ensure!(
                processes(&owner.cgroup)?.lines().all(is_own),
                "other programs share the cgroup {}",
                owner.cgroup.display()
            );
        }
    }
    Ok(())
}

fn has_controller(hierarchy: &Hierarchy, name: &str) -> bool {
    let v2 = fs::read_to_string(hierarchy.cgroup.join("cgroup.controllers")).unwrap_or_default();
    let mut names = hierarchy
        .controllers
        .split(',')
        .chain(v2.split_whitespace());
    names.any(|own| own == name)
}

fn processes(cgroup: &Path) -> Result<String> {
    fs::read_to_string(cgroup.join("cgroup.procs"))
        .with_context(|| format!("cannot list the processes of {}", cgroup.display()))
}

/// Moves `lab up` and the supervisor into a leaf, if their cgroup is to pass v2 controllers on.
/// The leaf goes when its parent does.
pub fn vacate(hierarchy: &Hierarchy) -> Result<()> {
    if !hierarchy.is_v2() || !NEEDED.iter().any(|name| has_controller(hierarchy, name)) {
        return Ok(());
    }
    let leaf = hierarchy.cgroup.join(V2_LEAF);
    fs::create_dir_all(&leaf).with_context(|| format!("cannot create {}", leaf.display()))?;
    let processes = processes(&hierarchy.cgroup)?;
    processes
        .lines()
        .try_for_each(|pid| enter(&leaf, pid.parse()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_v2_cgroup_is_used_only_if_it_has_the_controllers_and_no_strangers() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text: &str| fs::write(folder.path().join(name), text).unwrap();
        let v2 = [Hierarchy {
            mount_point: folder.path().into(),
            controllers: String::new(),
            cgroup: folder.path().into(),
        }];
        let complaint = || check(&v2).unwrap_err().to_string();
        assert!(complaint().ends_with("is not delegated to you"));

        let own = std::process::id().to_string();
        write("cgroup.procs", &format!("1\n{own}\n"));
        write("cgroup.controllers", "memory pids\n");
        assert_eq!(complaint(), "your cgroup lacks the cpu controller");
        write("cgroup.controllers", "cpu memory pids\n");
        assert!(complaint().starts_with("other programs share"));

        write("cgroup.procs", &own);
        check(&v2).unwrap();
        vacate(&v2[0]).unwrap();
        assert_eq!(processes(&folder.path().join(V2_LEAF)).unwrap(), own);
    }
}
