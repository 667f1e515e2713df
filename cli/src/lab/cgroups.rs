//! A cgroup subtree for each board, so that no two boards' containers meet.
//!
//! In each hierarchy the lab has a cgroup, with one child for each board that has power. The board
//! sees that child as its root. On v1 the lab's cgroup goes under the caller's own, and keeps its
//! limits. On v2 it goes at the top, because a cgroup that holds processes cannot pass controllers
//! on. For the same reason a board's daemons sit in a leaf there.
//!
//! Without root, it goes under a cgroup that is the user's by [`delegation`], or there is none.

mod delegation;

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{
    folder::{Entry, Folder, write_private},
    namespaces,
};
use crate::allow_missing;

/// Where the hierarchies are mounted.
pub const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "quorumpi-lab-";
const V2_LEAF: &str = "init.scope";
const V2_CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// How long killed processes have to leave a cgroup.
const EMPTYING_TIME: Duration = Duration::from_secs(20);

/// One mounted tree of cgroups.
#[derive(Debug, Eq, PartialEq)]
pub struct Hierarchy {
    pub mount_point: PathBuf,
    /// Its controllers or name, joined by commas. Empty for v2.
    pub controllers: String,
    /// The cgroup that the process in question is in.
    cgroup: PathBuf,
}

impl Hierarchy {
    /// Whether this is the unified hierarchy of cgroups v2.
    pub fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    /// Whether the process in question is in one of a lab's cgroups.
    pub fn is_in_a_lab(&self) -> bool {
        self.cgroup.to_string_lossy().contains(PREFIX)
    }
}

/// The hierarchies that this process can see, each with the cgroup of `process`, a pid or `self`.
pub fn hierarchies(process: &str) -> Result<Vec<Hierarchy>> {
    let mounts = fs::read("/proc/self/mountinfo").context("cannot list mounts")?;
    let cgroups =
        fs::read_to_string(format!("/proc/{process}/cgroup")).context("cannot list cgroups")?;
    Ok(parse(&String::from_utf8_lossy(&mounts), &cgroups))
}

fn parse(mountinfo: &str, cgroups: &str) -> Vec<Hierarchy> {
    let find = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        mountinfo.lines().find_map(|mount| {
            let (place, source) = mount.split_once(" - ")?;
            let mut place = place.split(' ').skip(3);
            let (top, mount_point) = (place.next()?, Path::new(place.next()?));
            let matches = match source.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup2", ..] => controllers.is_empty(),
                ["cgroup", _, options] => controllers
                    .split(',')
                    .all(|name| options.split(',').any(|o| o == name)),
                _ => false,
            };
            let below_top = Path::new(path).strip_prefix(top).ok()?;
            (matches && mount_point.starts_with(ROOT)).then(|| Hierarchy {
                mount_point: mount_point.into(),
                controllers: controllers.into(),
                cgroup: mount_point.join(below_top),
            })
        })
    };
    cgroups.lines().filter_map(find).collect()
}

/// A lab's cgroup in each hierarchy. An ordinary user's may have none.
#[derive(Debug, Default)]
pub struct LabCgroups(Vec<PathBuf>);

impl LabCgroups {
    /// Makes them, after noting in the folder where they will be.
    pub fn create(folder: &Folder) -> Result<Self> {
        let is_root = namespaces::is_real_root();
        let hierarchies = match delegation::delegated() {
            _ if is_root => hierarchies("self")?,
            Ok(delegated) => {
                delegated.iter().try_for_each(delegation::vacate)?;
                delegated
            }
            Err(reason) => {
                tracing::info!("the lab has no cgroups: {reason:#}");
                return Ok(Self::default());
            }
        };
        let name = format!("{PREFIX}{}{}", std::process::id(), suffix(folder)?);
        let place = |h: &Hierarchy| {
            if h.is_v2() && is_root {
                &h.mount_point
            } else {
                &h.cgroup
            }
            .join(&name)
        };
        let cgroups: Vec<_> = hierarchies.iter().map(place).collect();
        write_private(
            &folder.path(Entry::Cgroups),
            &serde_json::to_string(&cgroups)?,
        )?;
        for cgroup in &cgroups {
            make(cgroup)?;
        }
        Ok(Self(cgroups))
    }

    /// Gives a board its subtree, and moves its first process there.
    pub fn add_board(&self, board: &str, init: u32) -> Result<()> {
        for lab in &self.0 {
            make(&lab.join(board))?;
            enter(&lab.join(board), init)?;
        }
        Ok(())
    }

    /// Lets a killed board's processes die, which in a frozen v1 cgroup they cannot.
    pub fn thaw_board(&self, board: &str) -> Result<()> {
        let thawed = self
            .0
            .iter()
            .try_for_each(|lab| allow_missing(thaw(&lab.join(board))));
        thawed.with_context(|| format!("cannot thaw {board}'s cgroups"))
    }

    /// Removes a board's subtree, whose processes have been killed.
    pub fn remove_board(&self, board: &str) -> Result<()> {
        self.0.iter().try_for_each(|lab| remove(&lab.join(board)))
    }

    /// Removes the lab's cgroups, which needs no list and so works after the folder is deleted.
    pub fn remove(self) -> Result<()> {
        self.0.iter().try_for_each(|lab| remove(lab))
    }
}

/// Why a lab that this process started would have no cgroups, and what to do about it.
pub fn shortfall() -> Option<String> {
    let reason = delegation::delegated().err();
    let reason = reason.filter(|_| !namespaces::is_real_root())?;
    Some(format!("{reason:#}, so {}", delegation::ADVICE))
}

/// How the names of a lab's cgroups end. A copy of its folder has another inode.
fn suffix(folder: &Folder) -> Result<String> {
    Ok(format!("-{}", folder.root().metadata()?.ino()))
}

/// Removes the cgroups that the folder lists. The caller holds the lab's lock.
pub fn remove_all(folder: &Folder) -> Result<()> {
    let list = folder.path(Entry::Cgroups);
    if !list.exists() {
        return Ok(());
    }
    let damaged = || format!("{} is damaged; delete it", list.display());
    let cgroups: Vec<PathBuf> = serde_json::from_slice(&fs::read(&list)?).with_context(damaged)?;
    let mut own = Vec::new();
    for cgroup in cgroups
        .iter()
        .filter_map(|cgroup| cgroup.canonicalize().ok())
    {
        let name = cgroup.file_name().unwrap_or_default().to_string_lossy();
        ensure!(
            cgroup.starts_with(ROOT) && name.starts_with(PREFIX),
            damaged()
        );
        // A copy of a running lab lists the original's.
        if name.ends_with(&suffix(folder)?) {
            allow_missing(thaw(&cgroup))?;
            own.push(cgroup);
        }
    }
    own.iter().try_for_each(|cgroup| remove(cgroup))?;
    Ok(fs::remove_file(list)?)
}

/// Moves a board's first process from the root of the v2 hierarchy at `root` into the leaf.
pub fn step_into_leaf(root: &Path) -> Result<()> {
    let leaf = root.join(V2_LEAF);
    fs::create_dir(&leaf).with_context(|| format!("cannot create {}", leaf.display()))?;
    enter(&leaf, std::process::id())
}

/// Moves this process into the cgroups of the board whose first process is `init`, if it has any.
pub fn join_board(init: u32) -> Result<()> {
    hierarchies(&init.to_string())?
        .iter()
        .filter(|h| namespaces::is_real_root() && h.is_in_a_lab())
        .try_for_each(|h| enter(&h.cgroup, std::process::id()))
}

fn enter(cgroup: &Path, pid: u32) -> Result<()> {
    fs::write(cgroup.join("cgroup.procs"), pid.to_string())
        .with_context(|| format!("cannot enter the cgroup {}", cgroup.display()))
}

fn make(cgroup: &Path) -> Result<()> {
    let parent = cgroup.parent().unwrap_or(cgroup);
    let attempt = || -> io::Result<()> {
        fs::create_dir_all(cgroup)?;
        let Ok(available) = fs::read_to_string(parent.join("cgroup.controllers")) else {
            // A new v1 cpuset has no processors and no memory, and takes no process until it does.
            for file in ["cpuset.cpus", "cpuset.mems"]
                .iter()
                .filter(|f| parent.join(f).exists())
            {
                fs::write(cgroup.join(file), fs::read(parent.join(file))?)?;
            }
            return Ok(());
        };
        let wanted: Vec<_> = available
            .split_whitespace()
            .filter(|name| V2_CONTROLLERS.contains(name))
            .map(|name| format!("+{name}"))
            .collect();
        if !wanted.is_empty() && can_pass_controllers_on(parent)? {
            let enabled = fs::write(parent.join("cgroup.subtree_control"), wanted.join(" "));
            if let Err(error) = enabled {
                tracing::warn!(%error, "boards must do without the controllers {wanted:?}");
            }
        }
        Ok(())
    };
    attempt().with_context(|| {
        format!(
            "cannot create the cgroup {} (a lab that an ordinary user starts needs none)",
            cgroup.display()
        )
    })
}

/// Only the machine's top cgroup, which has no type, may both hold processes and pass controllers
/// on. A container's top cgroup would accept `cpu` and `pids` all the same, by turning *threaded*,
/// and no process could then enter its children.
fn can_pass_controllers_on(cgroup: &Path) -> io::Result<bool> {
    Ok(!cgroup.join("cgroup.type").exists() || fs::read(cgroup.join("cgroup.procs"))?.is_empty())
}

fn children(cgroup: &Path) -> io::Result<Vec<PathBuf>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            children.push(entry.path());
        }
    }
    Ok(children)
}

fn thaw(cgroup: &Path) -> io::Result<()> {
    let state = cgroup.join("freezer.state");
    if !state.exists() {
        return Ok(());
    }
    fs::write(state, "THAWED")?;
    children(cgroup)?
        .iter()
        .try_for_each(|child| allow_missing(thaw(child)))
}

fn remove(cgroup: &Path) -> Result<()> {
    fn remove_tree(cgroup: &Path) -> io::Result<()> {
        children(cgroup)?
            .iter()
            .try_for_each(|child| allow_missing(remove_tree(child)))?;
        fs::remove_dir(cgroup)
    }
    let deadline = Instant::now() + EMPTYING_TIME;
    loop {
        match allow_missing(remove_tree(cgroup)) {
            // v1 has no way to wait for a cgroup to empty.
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            removed => {
                return removed
                    .with_context(|| format!("cannot remove the cgroup {}", cgroup.display()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cgroups(mountinfo: &str, cgroups: &str) -> Vec<(bool, PathBuf)> {
        parse(mountinfo, cgroups)
            .into_iter()
            .map(|h| (h.is_v2(), h.cgroup))
            .collect()
    }

    #[test]
    fn hierarchies_are_found_on_a_hybrid_machine() {
        let mounts = "\
30 25 0:27 / /sys/fs/cgroup/cpuset rw shared:9 - cgroup cgroup rw,cpuset
31 25 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
32 25 0:29 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
33 25 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw";
        let found = cgroups(
            mounts,
            "5:rdma:/\n4:memory:/box/me\n1:cpu,cpuacct:/\n0::/user",
        );
        let expected = [
            (false, "memory/me"),
            (false, "cpu,cpuacct"),
            (true, "unified/user"),
        ];
        assert_eq!(
            found,
            expected.map(|(v2, path)| (v2, Path::new(ROOT).join(path)))
        );
    }

    #[test]
    fn a_v2_machine_has_one_hierarchy() {
        let mounts = "26 22 0:23 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        let found = cgroups(mounts, "0::/user.slice/a:b.scope\n");
        assert_eq!(
            found,
            [(true, Path::new(ROOT).join("user.slice/a:b.scope"))]
        );
    }

    #[test]
    fn a_containers_top_cgroup_is_given_no_controllers_while_it_holds_processes() {
        for (has_type, processes, expected) in [
            (false, "1\n", "+cpu +pids"),
            (true, "", "+cpu +pids"),
            (true, "1\n", ""),
        ] {
            let top = tempfile::tempdir().unwrap();
            let write = |name, text| fs::write(top.path().join(name), text).unwrap();
            write("cgroup.controllers", "cpu io pids");
            write("cgroup.subtree_control", "");
            write("cgroup.procs", processes);
            if has_type {
                write("cgroup.type", "domain");
            }
            make(&top.path().join("lab")).unwrap();
            let enabled = fs::read_to_string(top.path().join("cgroup.subtree_control"));
            assert_eq!(enabled.unwrap(), expected);
        }
    }

    #[test]
    fn a_list_that_names_anything_but_a_labs_cgroup_removes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::new(dir.path()).unwrap();
        let bystander = dir.path().join(format!("{PREFIX}1"));
        fs::create_dir(&bystander).unwrap();
        fs::write(
            folder.path(Entry::Cgroups),
            serde_json::to_string(&[&bystander]).unwrap(),
        )
        .unwrap();
        assert!(remove_all(&folder).is_err());
        assert!(bystander.exists());
    }
}
