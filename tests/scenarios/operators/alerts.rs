//! Alerts, each from its real cause. Those for a full store, states that differ, overdue backups and
//! mixed versions are tested beside those things.

use std::{fs, path::PathBuf, process::Command, sync::OnceLock, thread};

use quorumpi_api::{
    alert::Name,
    release::{CONTROL_PLANE, PROGRAMS},
};

use crate::harness::{Lab, Signal, assert_mentions, program, run, signal, until, until_ok};

impl Lab {
    /// Waits for an alert, and for the operator that it degrades.
    #[track_caller]
    pub fn until_fires(&self, name: &str, operator: &str, words: &str) {
        let fires = |status: &serde_json::Value| {
            let mut firing = status["firing"].as_array().into_iter().flatten();
            firing.any(|it| it["name"] == name && it["message"].to_string().contains(words))
        };
        until(name, || self.status(""), fires);
        if !operator.is_empty() {
            self.until_condition(&[operator], "Degraded=True", words);
        }
    }

    #[track_caller]
    fn until_clear(&self, name: &str) {
        let is_clear = |it: &serde_json::Value| {
            it["firing"].is_array() && !it["firing"].to_string().contains(name)
        };
        until(&format!("the end of {name}"), || self.status(""), is_clear);
    }
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_prometheus_rule() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let [runbook, rules] = ["docs/runbook.md", "monitoring/alerts.yml"]
        .map(|it| fs::read_to_string(format!("{root}/{it}")).unwrap());
    for name in Name::ALL {
        assert_mentions(&runbook, &[&format!("\n## {name}\n")]);
        assert_mentions(
            &rules,
            &[
                &format!("alert: {name}\n"),
                &format!("{{alert=\"{name}\"}}"),
            ],
        );
    }
}

#[test]
fn each_alert_fires_for_its_cause_and_clears() {
    let lab = with_a_settable_clock();
    lab.must("up --workers 1");
    lab.until_all_is_well();
    // This comes first, since it takes a minute to clear.
    for member in lab.members(&[]).iter().cycle().take(7) {
        until_ok("a transfer", || {
            lab.run(&format!("member transfer {member}"))
        });
    }
    lab.until_fires("FrequentElections", "store", "6 elections within a minute");
    let metrics = lab.kubectl("get --raw /metrics");
    assert_mentions(
        &metrics,
        &[r#"quorumpi_alert_firing{alert="FrequentElections",board=""} 1"#],
    );
    thread::scope(|all| {
        all.spawn(|| {
            a_skewed_clock(&lab);
            a_slow_disk(&lab);
        });
        all.spawn(|| {
            sensors(&lab);
            a_full_disk(&lab);
        });
        all.spawn(|| crash_loops(&lab));
        broken_rules(&lab);
    });
    lab.until_all_is_well();
    lab.healthy();
}

/// A lab whose control planes take their date from libfaketime, if their board has `/run/skew`.
pub fn with_a_settable_clock() -> Lab {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    Lab::with_programs(FOLDER.get_or_init(wrap_the_control_plane).clone())
}

fn wrap_the_control_plane() -> PathBuf {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("settable-clock");
    let (daemon, script) = (folder.join(CONTROL_PLANE), folder.join("script"));
    fs::create_dir_all(folder.join("real")).unwrap();
    for place in [&folder, &folder.join("real")] {
        run(Command::new("ln")
            .arg("-f")
            .args(PROGRAMS.map(program))
            .arg(place))
        .unwrap();
    }
    let library = format!(
        "/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1",
        std::env::consts::ARCH
    );
    let skew = format!("export LD_PRELOAD={library} FAKETIME=+2d FAKETIME_DONT_FAKE_MONOTONIC=1");
    fs::write(
        &script,
        format!("#!/bin/sh\n[ ! -e /run/skew ] || {skew}\nexec /run/lab/bin/real/{CONTROL_PLANE}"),
    )
    .unwrap();
    run(Command::new("install").arg(script).arg(daemon)).unwrap();
    folder
}

fn a_skewed_clock(lab: &Lab) {
    lab.between_runs("cp2", "touch /run/skew");
    lab.until_fires("ClockSkew", "store", "member cp2's clock is");
    lab.between_runs("cp2", "rm /run/skew");
    lab.until_clear("ClockSkew");
    lab.until_leds("cp2", &[("quorum", "on")]);
}

fn a_slow_disk(lab: &Lab) {
    let pid = "$(grep -o '\"pid\":[0-9]*' /run/quorumpi/daemons/quorumpi-control-plane.json | cut -d: -f2)";
    let writer = format!("$(grep -l raft-log /proc/{pid}/task/*/comm | cut -d/ -f5)");
    let delay = "-e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_enter=2500000";
    let follower = lab.members(&[&lab.leader(&[])]).remove(0);
    lab.on(
        &follower,
        &format!(
            "setsid strace -o /dev/null {delay} -p {writer} >/dev/null 2>&1 & echo $! >/run/strace"
        ),
    );
    let write = || {
        lab.try_kubectl(&format!(
            "annotate --overwrite namespace default n={}",
            fastrand::u32(..)
        ))
        .ok();
        lab.status("")["alerts"].to_string()
    };
    until("a slow sync", write, |alerts| {
        alerts.contains("disk is slow")
    });
    lab.until_fires(
        "SlowDisk",
        "store",
        &format!("member {follower}'s disk is slow"),
    );
    lab.on(&follower, "kill $(cat /run/strace)");
    lab.until_clear("SlowDisk");
}

fn sensors(lab: &Lab) {
    let (heat, alarm) = (
        "/sys/class/thermal/thermal_zone0/temp",
        "/sys/class/hwmon/hwmon1/in0_lcrit_alarm",
    );
    lab.on("worker1", "mount -t tmpfs sensors /sys/class && cd /sys/class && mkdir -p thermal/thermal_zone0 hwmon/hwmon1 \
        && echo cpu-thermal >thermal/thermal_zone0/type && echo rpi_volt >hwmon/hwmon1/name");
    lab.on("worker1", &format!("echo 81500 >{heat}; echo 1 >{alarm}"));
    lab.until_fires("HighTemperature", "nodes", "worker1 has reached 80 °C");
    lab.until_fires("UnderVoltage", "nodes", "worker1's voltage is too low");
    let page = [
        "quorumpi_board_temperature_celsius 81.5",
        "quorumpi_board_under_voltage 1",
    ];
    lab.until_kubectl_says("get --raw /api/v1/nodes/worker1/proxy/metrics", &page);
    lab.on("worker1", &format!("echo 50000 >{heat}; echo 0 >{alarm}"));
    lab.until_clear("HighTemperature");
    lab.until_clear("UnderVoltage");
}

fn a_full_disk(lab: &Lab) {
    let fill = "cd /var/lib/quorumpi && mkdir store && mount -t tmpfs -o size=10m card store && head -c 9900k /dev/zero >store/big";
    lab.on("worker1", fill);
    lab.until_fires("DiskNearlyFull", "storage", "worker1's disk is nearly full");
    lab.on("worker1", "rm /var/lib/quorumpi/store/big");
    lab.until_clear("DiskNearlyFull");
}

fn crash_loops(lab: &Lab) {
    lab.kubectl(
        r#"run failing --image=busybox --overrides={"spec":{"nodeName":"worker1"}} -- false"#,
    );
    let crash = || {
        let firmware = lab.board("worker1").pids.get(1).copied();
        let path = "get --raw /api/v1/nodes/worker1/proxy/metrics/firmware";
        if let Some(pid) = firmware.filter(|_| lab.try_kubectl(path).is_ok()) {
            signal(pid, Signal::SIGKILL);
        }
        lab.try_kubectl("get clusteroperator nodes -o yaml")
            .unwrap_or_default()
    };
    until("a crash loop", crash, |row| row.contains("keeps crashing"));
    lab.until_fires(
        "DaemonCrashLooping",
        "nodes",
        "worker1's quorumpi-firmware keeps crashing",
    );
    lab.until_fires(
        "PodCrashLooping",
        "",
        "node worker1 has a pod in a crash loop",
    );
    until_ok("its deletion", || {
        lab.try_kubectl("delete pod failing --ignore-not-found")
    });
    lab.until_clear("CrashLooping");
}

fn broken_rules(lab: &Lab) {
    let nft = "$(PATH=$PATH:/usr/sbin; command -v nft)";
    lab.on(
        "cp1",
        &format!("cp {nft} /run/nft && mount --bind /bin/false {nft} && /run/nft flush ruleset"),
    );
    for operator in ["network", "dns", "ingress"] {
        lab.until_fires(
            "NetworkBroken",
            operator,
            "cp1's network is broken: cannot install the rules",
        );
    }
    lab.on("cp1", &format!("umount {nft}"));
    lab.until_clear("NetworkBroken");
}
