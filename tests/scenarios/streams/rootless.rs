//! An ordinary user's lab, with and without a cgroup that is theirs.

use std::{
    fs,
    os::unix::fs::chown,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use super::{Client, container, idle, pod};
use crate::harness::{Lab, assert_mentions, run, until, until_ok};

const NOBODY: u32 = 65534;
const NOTE: &str = "without their CPU and memory limits";

/// A cgroup in each hierarchy that belongs to `nobody`, as systemd's `Delegate=yes` would make it.
struct Delegated(Vec<PathBuf>);

impl Delegated {
    fn new() -> Self {
        let mut made = Self(Vec::new());
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        for line in mounts.lines() {
            let [_, top, "cgroup" | "cgroup2", ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            let top = Path::new(top);
            let cgroup = top.join(format!("quorumpi-test-{}", std::process::id()));
            fs::create_dir(&cgroup).unwrap();
            made.0.push(cgroup.clone());
            for name in ["cpuset.cpus", "cpuset.mems"] {
                if let Ok(all) = fs::read(top.join(name)) {
                    fs::write(cgroup.join(name), all).unwrap();
                }
            }
            let files = ["", "cgroup.procs", "cgroup.subtree_control"].map(|it| cgroup.join(it));
            for file in files.iter().filter(|file| file.exists()) {
                chown(file, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        made
    }

    /// Runs `quorumpi WORDS` in it, as `nobody`.
    fn run(&self, lab: &Lab, words: &str) -> Result<String, String> {
        let script = format!(
            "for cgroup; do echo $$ > $cgroup/cgroup.procs; done; \
             exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups ./quorumpi {words}"
        );
        let mut shell: Command = lab.command("sh");
        shell.current_dir(lab.path("")).args(["-ec", &script, "sh"]);
        run(shell.args(&self.0))
    }
}

/// This fails if the lab has left a cgroup of its own behind.
impl Drop for Delegated {
    fn drop(&mut self) {
        for cgroup in &self.0 {
            let leaf = cgroup.join("init.scope");
            let remove = || {
                let all = [&leaf, cgroup].into_iter().filter(|path| path.exists());
                all.map(fs::remove_dir).collect::<Result<Vec<_>, _>>()
            };
            if std::thread::panicking() {
                eprintln!("removing {}: {:?}", cgroup.display(), remove());
            } else {
                until("an empty cgroup", remove, Result::is_ok).unwrap();
            }
        }
    }
}

fn assert_has_shells(lab: &Lab, pod: &str) {
    let script = "read word; echo $word on $(tty); exit 5";
    let mut shell = Client::on_terminal(lab.in_pod(&format!("-it {pod}"), script));
    shell.write("hello\r");
    shell.expect("hello on /dev/pts/0");
    assert_eq!(shell.finish().0, Some(5));
}

#[test]
fn an_ordinary_users_lab_has_limits_in_a_delegated_cgroup_and_otherwise_says_so() {
    if !nix::unistd::geteuid().is_root() {
        return eprintln!("NOT RUN: only root can delegate a cgroup");
    }
    // Made first, so as to be removed after the lab has stopped.
    let delegated = Delegated::new();
    let lab = Lab::for_an_ordinary_user();
    let advice = ["is not delegated to you", NOTE, "Delegate=yes"];
    assert_mentions(&lab.must_run("doctor"), &advice);
    assert_mentions(
        &lab.must("up --control-planes 1 --workers 0 --timing upstream"),
        &advice,
    );
    lab.start_pods(&[idle("free", json!({}))]);
    assert_has_shells(&lab, "free");
    let grouped = json!({"securityContext": {"fsGroup": 2000}});
    let grouped = pod("grouped", container("main", "true", json!({})), grouped);
    lab.apply(&grouped.to_string()).unwrap();
    lab.until_kubectl_says("get events", &["fsGroup 2000 does not exist on this node"]);
    lab.must("down");

    for words in ["doctor", "lab up"] {
        let printed = delegated.run(&lab, words).unwrap();
        assert!(!printed.contains(NOTE), "{printed}");
    }
    let limited = |limits| json!({"resources": {"limits": limits}});
    let spinner = container(
        "main",
        "while :; do :; done",
        limited(json!({"cpu": "100m"})),
    );
    lab.start_pods(&[
        idle("small", limited(json!({"memory": "32Mi"}))),
        pod("spinner", spinner, json!({})),
    ]);
    assert_has_shells(&lab, "small");
    let hog = run(&mut lab.in_pod("small", "head -c 200m /dev/zero | tail > /dev/null"));
    assert_mentions(&hog.unwrap_err(), &["exit code 137"]);
    let throttled =
        "grep -h 'nr_throttled [1-9]' $(find /sys/fs/cgroup/ -path '*/quorumpi/*/cpu.stat')";
    until_ok("throttling", || lab.shell("cp1", throttled));
    assert!(!lab.kubectl("get events").contains("LimitsNotEnforced"));
}
