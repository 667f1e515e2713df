//! The QEMU lab: its verbs, and the package's units under a real systemd.
//!
//! Guests are slow to boot, so each test takes its lab through several checks in turn.

use std::{fs, time::Duration};

use crate::harness::{Lab, assert_mentions, run, throughout, until, until_ok};

const WORKER: &str = "worker1";

fn main_pid(lab: &Lab, board: &str, daemon: &str) -> String {
    lab.on(
        board,
        &format!("systemctl show --value -p MainPID quorumpi-{daemon}"),
    )
}

/// Sends a daemon a signal, and waits until systemd has started another.
fn replace(lab: &Lab, board: &str, daemon: &str, signal: &str) {
    let old = main_pid(lab, board, daemon);
    lab.on(board, &format!("kill -{signal} {old}"));
    until_replaced(lab, board, daemon, &old);
}

fn until_replaced(lab: &Lab, board: &str, daemon: &str, old: &str) {
    // Asking in a loop would keep an emulated board busy, so the guest does the waiting.
    lab.on(board, &format!("timeout 300 tail --pid {old} -f /dev/null"));
    let is_new = |pid: &String| pid != "0" && pid != old;
    until("a new daemon", || main_pid(lab, board, daemon), is_new);
}

fn until_in_touch(lab: &Lab, board: &str) {
    lab.until_leds(board, &[("quorum", "on"), ("fault", "off")]);
}

#[test]
#[ignore = "boots four emulated boards; `make test-boards` runs it"]
fn every_plug_and_button_works_on_a_cluster_of_guests() {
    let lab = Lab::emulated("--workers 0");
    lab.must("add worker");
    let nodes = lab.kubectl(&format!("get nodes -o yaml {}", lab.via("cp2")));
    assert_mentions(&nodes, &["name: worker1", "architecture: arm64"]);
    a_cable_pull_takes_the_carrier_and_moves_the_leader(&lab);
    a_partition_silences_the_minority(&lab);
    a_short_press_hands_over(&lab);
    a_hung_card_stops_neither_the_cluster_nor_its_daemon(&lab);
    a_member_rejoins_with_a_blank_card(&lab);

    lab.must(&format!("press {WORKER} --long"));
    until("the shutdown", || lab.board(WORKER), |board| !board.power);
    assert_mentions(&lab.must("logs worker1"), &["the guest has shut down"]);
    assert_mentions(&lab.shell(WORKER, "true").unwrap_err(), &["no power"]);
}

fn a_cable_pull_takes_the_carrier_and_moves_the_leader(lab: &Lab) {
    let old = lab.leader(&[]);
    let carrier = || lab.on(&old, "cat /sys/class/net/eth0/carrier");
    lab.must(&format!("unplug {old} cable"));
    until("no carrier", carrier, |carrier| carrier == "0");
    lab.leader(&[&old]);
    lab.until_leds(&old, &[("quorum", "off"), ("fault", "on")]);
    lab.must(&format!("plug {old} cable"));
    until("a carrier", carrier, |carrier| carrier == "1");
    until_in_touch(lab, &old);
}

fn a_partition_silences_the_minority(lab: &Lab) {
    lab.must("partition cp1,worker1 cp2,cp3");
    for board in ["cp1", WORKER] {
        lab.until_leds(board, &[("quorum", "off"), ("fault", "on")]);
    }
    assert_eq!(lab.on("cp1", "cat /sys/class/net/eth0/carrier"), "1");
    lab.must("heal");
    for board in ["cp1", "cp2", "cp3", WORKER] {
        until_in_touch(lab, board);
    }
}

fn a_short_press_hands_over(lab: &Lab) {
    let old = lab.leader(&[]);
    lab.must(&format!("press {old}"));
    lab.leader(&[&old]);
}

fn a_hung_card_stops_neither_the_cluster_nor_its_daemon(lab: &Lab) {
    let status = lab.healthy();
    let holder = status["leases"][0]["holder"].as_str().unwrap();
    let holder = holder.split('_').next().unwrap();
    let daemon = main_pid(lab, holder, "control-plane");
    let other = lab.via(&lab.members(&[holder])[0]);
    lab.on(holder, "fsfreeze --freeze /");

    // It takes the controller manager to make this pod, and the scheduler to place it.
    let create = "create deployment meanwhile --image quorumpi/hello:v1 --request-timeout 30s";
    let made =
        |outcome: &Result<_, String>| outcome.as_ref().err().is_none_or(|e| e.contains("exists"));
    until(
        "a write",
        || lab.try_kubectl(&format!("{create} {other}")),
        made,
    )
    .ok();
    let nodes = format!("get pods -o jsonpath={{..nodeName}} --request-timeout 30s {other}");
    let placed = |nodes: &Result<String, _>| nodes.as_ref().is_ok_and(|nodes| !nodes.is_empty());
    until("a pod to be placed", || lab.try_kubectl(&nodes), placed).unwrap();

    lab.until_alert(&other, &format!("member {holder}'s disk is slow"));

    lab.on(holder, "fsfreeze --unfreeze /");
    let own = format!(
        "delete deployment meanwhile --ignore-not-found {}",
        lab.via(holder)
    );
    until_ok("the thawed member to serve", || lab.try_kubectl(&own));
    lab.healthy();
    assert_eq!(main_pid(lab, holder, "control-plane"), daemon);
}

fn a_member_rejoins_with_a_blank_card(lab: &Lab) {
    lab.on("cp2", "touch /root/old && sync");
    lab.must("reflash cp2 --yes");
    lab.on(
        "cp2",
        "test ! -e /root/old && test ! -e /etc/quorumpi/join-token",
    );
    until_in_touch(lab, "cp2");
    lab.healthy();
}

#[test]
#[ignore = "boots two emulated boards; `make test-boards` runs it"]
fn the_units_keep_their_promises_and_a_power_pull_loses_what_was_not_synced() {
    let lab = Lab::emulated("--control-planes 1 --workers 1");
    commands_pass_their_streams_and_status(&lab);
    // The watchdog takes a minute, in which the worker can be looked at.
    let hung = main_pid(&lab, "cp1", "node-agent");
    lab.on("cp1", &format!("kill -STOP {hung}"));
    containers_outlive_a_killed_agent(&lab);
    gpiocdev_drives_the_configured_lines_and_they_are_cleared(&lab);
    until_replaced(&lab, "cp1", "node-agent", &hung);
    lab.until_logged("cp1", "quorumpi-node-agent.service: Watchdog timeout");

    replace(&lab, "cp1", "control-plane", "KILL");
    lab.leader(&[]);
    let journal = lab.on(
        "cp1",
        "journalctl -o verbose -p info..info -u quorumpi-control-plane",
    );
    assert_mentions(&journal, &["_TRANSPORT=journal", "TARGET=quorumpi"]);
    assert_mentions(&lab.must("logs cp1"), &["\ncontrol-plane [", "\nfirmware "]);
    a_power_pull_loses_only_what_was_not_synced(&lab);

    lab.must("down");
    let error = lab.lab("up --backend namespaces").unwrap_err();
    assert_mentions(&error, &["was made with --backend qemu"]);
    lab.must("up");
    assert_eq!(
        lab.kubectl("get configmap kept -o name"),
        "configmap/kept\n"
    );
    lab.ready_pods(1);
}

fn commands_pass_their_streams_and_status(lab: &Lab) {
    let bytes: Vec<u8> = (0..300_000_u32).map(|n| (n % 251) as u8).collect();
    fs::write(lab.path("input"), &bytes).unwrap();
    let mut cat = lab.quorumpi("lab exec --board worker1 -- sh -c");
    cat.args(["cat; printf %s \"$0\" >&2; exit 7", "it's $HOME"]);
    let output = cat.stdin(fs::File::open(lab.path("input")).unwrap());
    let output = output.output().unwrap();
    assert!(
        output.stdout == bytes,
        "{} bytes came back",
        output.stdout.len()
    );
    assert_eq!(String::from_utf8_lossy(&output.stderr), "it's $HOME");
    assert_eq!(output.status.code(), Some(7));
    let error = lab.lab("exec --board worker1 -- no-such").unwrap_err();
    assert_mentions(&error, &["cannot run 'no-such'", "127"]);

    let mut sleeper = lab.quorumpi("lab exec --board worker1 -- sleep 4321");
    let mut sleeper = sleeper.spawn().unwrap();
    let runs = || lab.shell(WORKER, "pgrep -fx 'sleep 4321'").is_ok();
    until("the command to start", runs, |runs| *runs);
    sleeper.kill().unwrap();
    sleeper.wait().unwrap();
    until("the command to end with its caller", runs, |runs| !runs);
}

fn containers_outlive_a_killed_agent(lab: &Lab) {
    lab.kubectl("create deployment hello --image quorumpi/hello:v1");
    let pod = lab.ready_pods(1).remove(0);
    until_ok("its answer", || lab.greeting(&pod));
    let container = lab.container_pid(&pod).unwrap();
    replace(lab, WORKER, "node-agent", "KILL");
    lab.on(WORKER, "systemctl restart quorumpi-node-agent");
    lab.until_leds(WORKER, &[("quorum", "on"), ("pod1", "on")]);
    assert_eq!(lab.container_pid(&pod), Ok(container));
    assert_eq!(lab.ready_pods(1), [pod]);
}

fn gpiocdev_drives_the_configured_lines_and_they_are_cleared(lab: &Lab) {
    // Stopping the firmware darkens the pin file too, which is what `lab status` shows.
    lab.on(WORKER, "systemctl stop quorumpi-firmware");
    lab.until_leds(
        WORKER,
        &[("quorum", "off"), ("alive", "off"), ("pod1", "off")],
    );
    let rewire = r#"set -e; cd /etc/quorumpi; cp board.toml /root; mount -t debugfs none /sys/kernel/debug
        sed -i '/^\[firmware/,$d' board.toml
        cat >>board.toml <<EOF
[firmware]
chip = "/dev/gpiochip0"
active_low = true
[firmware.pins]
quorum = 0
fault = 1
pod1 = 2
alive = 5
$(for unused in leader active pod2 pod3 pod4 button; do echo "$unused = 'none'"; done)
EOF
        systemctl start quorumpi-firmware"#;
    lab.on(WORKER, rewire);
    // The PL061's direction and data registers, with a 1 for each line that is driven low.
    let lit = || {
        let read = "import mmap, os
page = mmap.mmap(os.open('/dev/mem', os.O_RDWR | os.O_SYNC), 4096, offset=0x9030000)
print(format(page[0x400] & ~page[0x3fc], '08b'))";
        let mut python = lab.quorumpi("lab exec --board worker1 -- python3 -IS -c");
        run(python.arg(read)).unwrap()
    };
    for phase in ["00100101\n", "00000101\n"] {
        until("quorum, pod1 and a blinking alive", lit, |lit| lit == phase);
    }
    lab.on(WORKER, "systemctl stop quorumpi-firmware");
    throughout(Duration::from_secs(1), || assert_eq!(lit(), "00000000\n"));
    lab.on(
        WORKER,
        "cp /root/board.toml /etc/quorumpi && sync && systemctl start quorumpi-firmware",
    );
    until_in_touch(lab, WORKER);
}

fn a_power_pull_loses_only_what_was_not_synced(lab: &Lab) {
    let write = "set -e; sysctl -q vm.dirty_writeback_centisecs=0
        echo old >/root/file; sync; echo new | dd of=/root/file conv=notrunc; cat /root/file";
    assert_eq!(lab.on("cp1", write), "new");
    until_ok("a write", || {
        lab.apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: kept}")
    });
    lab.must("unplug cp1 power");
    assert_eq!(lab.board("cp1").led("alive"), "off");
    lab.must("plug cp1 power");
    assert_eq!(lab.on("cp1", "cat /root/file"), "old");
    until_ok("the acknowledged write", || {
        lab.try_kubectl("get configmap kept")
    });
}

#[test]
#[ignore = "boots an emulated board; `make test-boards` runs it"]
fn a_blank_guest_is_a_stock_board_that_boots_as_its_card_says() {
    let lab = Lab::emulated("--blank --control-planes 1 --workers 0 --memory 384");
    let mut ssh = lab.quorumpi("lab exec -- ssh -F none -o StrictHostKeyChecking=no -i");
    ssh.arg(lab.path("lab/ssh-key"));
    ssh.args(["-o", "UserKnownHostsFile=/dev/null", "root@10.76.0.11"]);
    let facts = "hostname; which quorumpi runc conmon nft busybox; ip route show default
        python3 -c 'print(6 * 7)'; awk '/MemTotal/ { print ($2 < 384 * 1024) }' /proc/meminfo";
    assert_eq!(run(ssh.arg(facts)).unwrap(), "raspberrypi\n42\n1\n");
    assert_mentions(&lab.lab("kubeconfig").unwrap_err(), &["--blank"]);

    let has_memory = || lab.shell("cp1", "grep -w memory /sys/fs/cgroup/cgroup.controllers");
    assert!(has_memory().is_err());
    lab.on(
        "cp1",
        "sed -i 's/ cgroup_disable=memory//' /boot/firmware/cmdline.txt",
    );
    // The guest may be gone before the command's status is out.
    lab.shell("cp1", "reboot").ok();
    until_ok("the memory cgroup", has_memory);

    lab.must("reflash cp1 --yes");
    assert_mentions(
        &lab.on("cp1", "cat /proc/cmdline"),
        &["cgroup_disable=memory"],
    );
}
