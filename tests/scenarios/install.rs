//! The playbooks in `ansible/`, run over SSH against blank QEMU guests.
//!
//! Booting and installing cost minutes, so one story uses one lab. Its boards differ as users' do:
//!
//! | board | network manager | reached at |
//! |---|---|---|
//! | `cp1` | systemd-networkd | the address that it keeps |
//! | `cp2` | NetworkManager, as on Raspberry Pi OS | an address from DHCP |
//! | `cp3` | ifupdown | an address from DHCP |
//! | `worker1` | systemd-networkd, and a stand-in for Wi-Fi on the same subnet | another static address |

mod laptop;
mod outages;
mod rebuild;
mod refusals;
mod stock;

use std::{fs, os::unix::fs::PermissionsExt, time::Instant};

use serde_json::Value;

use self::laptop::{BOARDS, Laptop, MEMBERS, changed};
use crate::harness::{Lab, assert_mentions, until};

const HAS_MEMORY_CGROUP: &str = "grep -qw memory /sys/fs/cgroup/cgroup.controllers";

#[test]
#[ignore = "boots four ARM guests and takes many minutes; `make test-boards` runs it"]
fn blank_boards_become_a_cluster_that_survives_its_plugs_being_pulled() {
    let started = Instant::now();
    let step = |name: &str| eprintln!("[{:4} s] {name}", started.elapsed().as_secs());
    let lab = Lab::emulated("--blank --workers 1 --memory 512");
    let mut laptop = Laptop::new(&lab);

    step("making stock boards");
    let router = stock::prepare(&lab);
    step("refusing unfit boards");
    refusals::unfit_boards_are_refused(&laptop);
    step("installing");
    site_makes_a_cluster(&laptop);
    step("installing again");
    assert_eq!(changed(&laptop.must_play("site.yml")), [""; 0]);

    // From here on the switch has no DHCP server, and the laptop uses the static addresses.
    drop(router);
    laptop.use_cluster_addresses();
    step("running a container");
    an_arm64_container_runs_on_the_worker(&laptop);
    step("pulling power");
    outages::no_write_is_lost_when_all_power_is_pulled(&laptop);
    step("pulling cables");
    outages::no_write_is_lost_when_the_leaders_cable_is_pulled(&laptop);
    outages::addresses_and_routes_outlast_a_pulled_cable(&laptop);
    step("changing the configuration");
    a_new_configuration_restarts_members_one_at_a_time(&laptop);
    step("resetting the worker");
    reset_leaves_a_board_clean(&laptop);
    step("adding boards with wrong clocks");
    boards_with_wrong_clocks_are_added(&mut laptop);
    step("turning a memory cgroup off");
    a_board_without_the_memory_cgroup_names_the_fix(&lab);
    step("done");
}

fn site_makes_a_cluster(laptop: &Laptop) {
    let lab = laptop.lab;
    assert_no_secret(laptop, &laptop.must_play("site.yml -vvv --diff"));
    let mode = fs::metadata(laptop.kubeconfig()).unwrap().permissions();
    assert_eq!(mode.mode() & 0o777, 0o600);

    // The playbook has waited, so this needs no patience.
    let status = laptop.status();
    let names_with = |list: &str, flag: &str| {
        let entries = status[list].as_array().unwrap().iter();
        let flagged = entries.filter(|entry| entry[flag] == true);
        let mut names: Vec<_> = flagged.map(|e| e["name"].as_str().unwrap()).collect();
        names.sort_unstable();
        names
    };
    assert_eq!(names_with("members", "voter"), MEMBERS);
    assert_eq!(names_with("nodes", "ready"), BOARDS);

    for board in BOARDS {
        lab.shell(board, HAS_MEMORY_CGROUP).unwrap();
        assert_eq!(lab.shell(board, "uname -n").unwrap().trim(), board);
        let time: i64 = lab.on(board, "date +%s").parse().unwrap();
        assert!((time - laptop::now()).abs() < 120, "{board} reads {time}");
    }
    // The lab keeps its guests' journals in memory too, which would hide a fault.
    let journals = "rm /run/systemd/journald.conf.d/lab.conf && mkdir -p /var/log/journal &&
        systemctl restart systemd-journald && journalctl --flush &&
        find /run/log /var/log -name system.journal";
    let journals = lab.on("cp3", journals);
    assert!(journals.starts_with("/run/log/") && !journals.contains("/var/"));
    assert_mentions(
        &lab.on("cp2", "nmcli -t device"),
        &["eth0:ethernet:connected:quorumpi"],
    );
}

fn assert_no_secret(laptop: &Laptop, output: &str) {
    assert_mentions(output, &["SSH: EXEC", "Make a join token"]);
    let kubeconfig = fs::read_to_string(laptop.kubeconfig()).unwrap();
    let mut lines = kubeconfig.lines();
    let key = lines.find_map(|line| line.trim().strip_prefix("client-key-data: "));
    // Every token ends with the CA's pin.
    let token = laptop.lab.on("cp2", "quorumpi token create --ttl 1m");
    let (_, pin) = token.rsplit_once('.').unwrap();
    let token_end = format!(".{pin}");
    let journal = laptop.lab.on("cp2", "journalctl --output=cat");
    for secret in [key.unwrap(), &token_end, "PRIVATE KEY"] {
        assert!(!output.contains(secret), "Ansible printed {secret}");
        assert!(!journal.contains(secret), "the journal has {secret}");
    }
}

fn an_arm64_container_runs_on_the_worker(laptop: &Laptop) {
    laptop.must_kubectl(&[
        "run",
        "arch",
        "--image=busybox",
        "--restart=Never",
        "--",
        "uname",
        "-m",
    ]);
    let logs = || laptop.kubectl(&["logs", "arch"]);
    let said = until("its output", logs, |logs| {
        logs.as_ref().is_ok_and(|text| !text.is_empty())
    });
    assert_eq!(said.unwrap(), "aarch64\n");
    let node = laptop.must_kubectl(&["get", "pod", "arch", "-o=jsonpath={.spec.nodeName}"]);
    assert_eq!(node, "worker1");
    laptop.must_kubectl(&["create", "deployment", "hello", "--image=quorumpi/hello:v1"]);
    laptop.hello_answers("cp1");
}

fn a_new_configuration_restarts_members_one_at_a_time(laptop: &Laptop) {
    let process = |board| {
        laptop
            .lab
            .on(board, "systemctl show -p MainPID quorumpi-control-plane")
    };
    let before = MEMBERS.map(process);
    laptop.healthy();
    let output = laptop.must_play("site.yml -e quorumpi_leds=activity-led");
    assert_eq!(changed(&output), BOARDS);
    for (board, before) in MEMBERS.into_iter().zip(before) {
        assert_ne!(process(board), before);
    }

    // When each member began to stop, and when it was back, by the clocks that the playbook has set.
    let mut outages = MEMBERS.map(|board| {
        let moment = |name| -> i64 {
            let show = format!("systemctl show --value --timestamp=unix -p {name}");
            let text = laptop
                .lab
                .on(board, &format!("{show} quorumpi-control-plane"));
            text.trim_start_matches('@').parse().unwrap()
        };
        let asked = laptop::now();
        let skew = laptop.lab.on(board, "date +%s").parse::<i64>().unwrap() - asked;
        (
            moment("ActiveExitTimestamp") - skew,
            moment("ActiveEnterTimestamp") - skew,
        )
    });
    outages.sort_unstable();
    assert!(
        outages.windows(2).all(|pair| pair[0].1 <= pair[1].0),
        "{outages:?}"
    );
}

fn reset_leaves_a_board_clean(laptop: &Laptop) {
    let refusal = laptop.play("reset.yml --limit worker1").unwrap_err();
    assert_mentions(&refusal, &["Nothing was changed", "confirm=yes"]);
    laptop.lab.on(
        "worker1",
        "pidof conmon && test -e /etc/quorumpi/pki/node.crt",
    );

    laptop.must_play("reset.yml --limit worker1 -e confirm=yes");
    let traces = "find /etc /usr/bin /usr/libexec /usr/lib/systemd /var/lib /var/cache -iname '*quorumpi*' ! -name '*quorumpi-lab*'
        ls -d /run/quorumpi*
        pidof conmon quorumpi-node-agent quorumpi-firmware
        grep quorumpi/ /proc/mounts
        ip -o link | grep pod
        ip -4 route show table all | grep -E 'unreachable|10.244|10.76.0.121'
        true";
    until(
        "a clean board",
        || laptop.lab.on("worker1", traces),
        String::is_empty,
    );
    assert_mentions(
        &laptop.lab.on("worker1", "ip -4 address show eth0"),
        &["10.76.0.21/24"],
    );
}

/// `cp1` founded the cluster, so a playbook that trusted the inventory's order would found another.
fn boards_with_wrong_clocks_are_added(laptop: &mut Laptop) {
    let lab = laptop.lab;
    let id = |status: &Value| {
        let mut members = status["members"].as_array().unwrap().iter();
        members.find(|member| member["name"] == "cp1").unwrap()["id"].clone()
    };
    let old_id = id(&laptop.healthy());
    lab.must("reflash cp1 --yes");
    stock::await_boot(lab, "cp1", "");
    stock::assert_blank(lab, "cp1");
    stock::add_user(lab, "cp1");
    // A reboot by the playbook would move the clock again.
    stock::reboot_after(
        lab,
        "cp1",
        "sed -i 's/cgroup_disable=memory//' /boot/firmware/cmdline.txt",
    );

    let next_year = lab.on("cp2", "date --date='1 year' +%Y");
    lab.on("cp1", "date --set=1970-01-02");
    lab.on(
        "worker1",
        "date --set=\"$(date --date='1 year' +%F) 00:00\"",
    );
    laptop.reflashed(&["cp1", "worker1"]);
    let output = laptop.must_play("add-board.yml -vvv -e board=cp1,worker1 -e quorumpi_set_clock=false -e quorumpi_leds=activity-led");
    assert_no_secret(laptop, &output);
    assert_eq!(changed(&output), ["cp1", "worker1"]);

    // Joining writes this file last.
    let year_of_joining = "date --reference=/etc/quorumpi/pki/node.crt +%Y";
    assert_eq!(lab.on("cp1", year_of_joining), "1970");
    assert_eq!(lab.on("worker1", year_of_joining), next_year);
    assert_ne!(id(&laptop.healthy()), old_id);
    let via_cp1 = "--server=https://10.76.0.11:6443";
    laptop.must_kubectl(&[via_cp1, "get", "deployment", "hello"]);
    laptop.must_kubectl(&[via_cp1, "create", "configmap", "from-1970"]);
    laptop.hello_answers("cp1");
    assert_eq!(lab.on("cp1", "date +%Y"), "1970");
}

fn a_board_without_the_memory_cgroup_names_the_fix(lab: &Lab) {
    let off = "sed -i 's/cgroup_enable=memory/cgroup_disable=memory/' /boot/firmware/cmdline.txt";
    stock::reboot_after(lab, "worker1", off);
    let fix = ["cgroup_enable=memory", "/boot/firmware/cmdline.txt"];
    assert_mentions(&lab.shell("worker1", "quorumpi doctor").unwrap_err(), &fix);
    until(
        "the agent to name the fix",
        || lab.shell("worker1", "journalctl --boot --unit=quorumpi-node-agent"),
        |log| {
            log.as_ref()
                .is_ok_and(|log| fix.iter().all(|part| log.contains(part)))
        },
    )
    .unwrap();
}
