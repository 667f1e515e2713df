//! The `quorumpi` command: its complaints, its users, and what it leaves behind.

use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
};

use crate::harness::{Lab, Signal, assert_mentions, program, run, signal, until};

#[test]
fn mistakes_are_met_with_their_cause_and_cure() {
    let lab = Lab::new();
    let refuses = |words, parts: &[&str]| assert_mentions(&lab.lab(words).unwrap_err(), parts);
    refuses("status", &["there is no lab", " up`", "status: 1"]);
    refuses(
        "up --timing brisk",
        &["fast, upstream or slow", "status: 2"],
    );
    lab.must("up --control-planes 1 --workers 1");
    refuses("up", &["already running", " down`", "status: 1"]);
    for words in [
        "unplug cp9 cable",
        "logs cp9",
        "exec --board cp9 -- true",
        "partition cp9 cp1",
    ] {
        refuses(words, &["no board \"cp9\"", "cp1, worker1"]);
    }
    refuses("logs ../cp1", &["no board", "cp1, worker1"]);
    refuses("kubeconfig --board worker1", &["serves no API", "cp1"]);
    refuses("down --wipe", &["no terminal", "--yes"]);
    lab.must("unplug worker1 power");
    refuses(
        "exec --board worker1 -- true",
        &["has no power", "plug worker1 power"],
    );
    lab.must("down");
    refuses("heal", &["is not running", " up`"]);
    refuses(
        "up --workers 2",
        &["--control-planes 1 --workers 1", "down --wipe"],
    );
    lab.must("down --wipe --yes");
    assert!(!lab.path("lab").exists());
}

#[test]
fn exec_passes_input_output_and_exit_status_through() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    fs::write(lab.path("input"), "input").unwrap();
    for place in ["exec --", "exec --board cp1 --"] {
        let mut command = lab.quorumpi(&format!("lab {place} sh -c"));
        command.arg(r#"cat; grep server: "$KUBECONFIG"; exit 7"#);
        let output = command
            .stdin(fs::File::open(lab.path("input")).unwrap())
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(7));
        assert_eq!(output.stdout, b"input    server: https://10.76.0.10:6443\n");
        assert_mentions(
            &lab.lab(&format!("{place} no-such-program")).unwrap_err(),
            &["status: 127"],
        );
    }
    assert_eq!(lab.must("exec --board cp1 -- uname -n"), "cp1\n");
}

#[test]
fn a_user_who_may_not_make_user_namespaces_is_told_what_to_do() {
    let lab = Lab::new();
    // This user's own namespace uses up the one that is allowed.
    let forbid = r#"echo 1 >/proc/sys/user/max_user_namespaces &&
                    exec unshare --map-user=1000 --map-group=1000 "$0" lab up"#;
    let mut command = lab.command("unshare");
    command
        .args(["-Ur", "sh", "-c", forbid])
        .arg(program("quorumpi"));
    assert_mentions(
        &run(&mut command).unwrap_err(),
        &["user namespaces", "run the lab as root"],
    );
}

#[test]
fn a_missing_runc_is_named_with_the_command_that_installs_it() {
    let lab = Lab::new();
    // In a mount namespace of its own, every runc is covered by a file that cannot be run.
    let hide = r#"for dir in $(echo "$PATH" | tr : ' ') /usr/sbin /usr/bin; do
                      [ ! -f "$dir/runc" ] || mount --bind /dev/null "$dir/runc"
                  done
                  exec "$@""#;
    for words in [&["lab", "up"][..], &["doctor"]] {
        let mut command = lab.command("unshare");
        command
            .args(["-Urm", "sh", "-c", hide, "sh"])
            .arg(program("quorumpi"))
            .args(words);
        assert_mentions(
            &run(&mut command).unwrap_err(),
            &["runc is not installed", "apt-get install runc"],
        );
    }
}

#[test]
fn an_ordinary_user_can_run_hello_and_pull_a_plug() {
    let lab = Lab::for_an_ordinary_user();
    lab.must("up");
    lab.hello().iter().for_each(|pod| lab.assert_answers(pod));
    assert_ne!(
        fs::metadata(format!("/proc/{}", lab.board("cp1").pids[0]))
            .unwrap()
            .uid(),
        0
    );
    // These containers have no cgroups, so their processes are added up.
    lab.until_kubectl_says("top pods", &["hello-", "Mi"]);
    let leader = lab.leader(&[]);
    lab.must(&format!("unplug {leader} power"));
    lab.leader(&[&leader]);
    lab.kubectl("scale deployment hello --replicas=1");
    lab.crash(&lab.ready_pods(1)[0]);
}

#[test]
fn the_demo_tells_its_story_and_leaves_the_lab_up() {
    let lab = Lab::new();
    let told = run(&mut lab.quorumpi("demo")).unwrap_or_else(|error| panic!("{error}"));
    assert_mentions(&told, &["no quorum", "export KUBECONFIG", " down"]);
    lab.healthy();

    lab.kubectl("cordon worker2");
    let refusal = run(&mut lab.quorumpi("demo")).unwrap_err();
    assert_mentions(&refusal, &["kubectl uncordon worker2"]);
}

#[test]
fn a_copy_of_a_running_lab_leaves_the_original_alone() {
    let (original, copy) = (Lab::up("--control-planes 1 --workers 0"), Lab::new());
    // Files come and go in a running lab, so only these are copied.
    fs::create_dir(copy.path("lab")).unwrap();
    for name in ["lab/lab.toml", "lab/ports.json", "lab/cgroups.json"] {
        if original.path(name).exists() {
            fs::copy(original.path(name), copy.path(name)).unwrap();
        }
    }
    copy.must("up");
    copy.must("down");
    original.hello();
}

/// Everything of a lab's that the host can see.
struct Traces {
    folder: String,
    inode: u64,
    pid_namespaces: Vec<PathBuf>,
    host_links: Vec<PathBuf>,
}

impl Traces {
    /// Notes what to look for, while the lab runs.
    fn of(lab: &Lab) -> Self {
        let namespace = |pid: &i32| fs::read_link(format!("/proc/{pid}/ns/pid")).unwrap();
        let traces = Self {
            folder: lab.path("lab").display().to_string(),
            inode: fs::metadata(lab.path("lab")).unwrap().ino(),
            pid_namespaces: lab
                .boards()
                .iter()
                .map(|board| namespace(&board.pids[0]))
                .collect(),
            host_links: entries("/sys/class/net"),
        };
        assert_ne!(traces.left(), [""; 0], "a running lab must be visible");
        traces
    }

    fn left(&self) -> Vec<String> {
        let ours = |process: &PathBuf| {
            let words = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
            let namespace = fs::read_link(process.join("ns/pid")).unwrap_or_default();
            // A process that has ended, and only waits to be reaped, has no words.
            !words.is_empty()
                && (words.contains(&self.folder) || self.pid_namespaces.contains(&namespace))
        };
        let processes = entries("/proc").into_iter().filter(ours);
        let links = entries("/sys/class/net")
            .into_iter()
            .filter(|l| !self.host_links.contains(l));
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        let name = format!("quorumpi-lab-*-{}", self.inode);
        // Other tests' cgroups come and go meanwhile, so find's exit status means nothing.
        let cgroups = Command::new("find")
            .args(["/sys/fs/cgroup", "-name", &name])
            .output()
            .unwrap();
        (processes
            .chain(links)
            .map(|path| path.display().to_string()))
        .chain(
            mounts
                .lines()
                .filter(|mount| mount.contains(&self.folder))
                .map(String::from),
        )
        .chain(
            String::from_utf8_lossy(&cgroups.stdout)
                .lines()
                .map(String::from),
        )
        .collect()
    }
}

fn entries(dir: &str) -> Vec<PathBuf> {
    fs::read_dir(dir)
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
        .collect()
}

#[test]
fn down_a_failed_up_and_ctrl_c_leave_nothing_behind() {
    let lab = Lab::up("--workers 1");
    lab.hello();
    let traces = Traces::of(&lab);
    lab.must("down");
    assert_eq!(traces.left(), [""; 0], "after down");

    // `lab up` is held still while the boards boot, so that it cannot finish before the Ctrl-C.
    let mut up = lab.quorumpi("lab up --timing slow");
    let up = up
        .process_group(0)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let group = i32::try_from(up.id()).unwrap();
    // Running a program to ask would take as long, on a busy machine, as the boards take to boot.
    let supervises = |process: &PathBuf| {
        let words = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        words.contains(&traces.folder) && words.contains("supervise")
    };
    let processes = || entries("/proc");
    until("the supervisor", processes, |it| it.iter().any(supervises));
    signal(group, Signal::SIGSTOP);
    until("its LAN", || lab.lab("exec -- true"), Result::is_ok).unwrap();
    lab.leader(&[]);
    let traces = Traces::of(&lab);
    signal(-group, Signal::SIGINT);
    signal(group, Signal::SIGCONT);
    assert_mentions(
        &String::from_utf8_lossy(&up.wait_with_output().unwrap().stderr),
        &["interrupted"],
    );
    assert_eq!(traces.left(), [""; 0], "after Ctrl-C");

    let mut find = Command::new("find");
    let identity = run(find.arg(lab.path("lab")).args([
        "-path",
        "*/cp2/*",
        "-name",
        "member.json",
        "-print",
        "-quit",
    ]));
    fs::write(identity.unwrap().trim_end(), r#"{"format": 99}"#).unwrap();
    assert_mentions(
        &lab.lab("up").unwrap_err(),
        &["cp2", "member.json is in format 99"],
    );
    assert_eq!(traces.left(), [""; 0], "after a failed up");
}

#[test]
fn the_boards_die_with_a_killed_supervisor_and_down_clears_up_after_it() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    lab.hello();
    let traces = Traces::of(&lab);
    let status: serde_json::Value = serde_json::from_str(&lab.must("status --json")).unwrap();
    signal(
        status["supervisor"].to_string().parse().unwrap(),
        Signal::SIGKILL,
    );
    let only_cgroups = |left: &Vec<String>| left.iter().all(|t| t.starts_with("/sys/fs/cgroup"));
    until("the boards to die", || traces.left(), only_cgroups);
    lab.must("down");
    assert_eq!(traces.left(), [""; 0]);
    lab.must("up");
}
