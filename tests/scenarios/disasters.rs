//! Members that are gone for good, and cards that fail.

use std::time::Duration;

use crate::{
    backups::FIXTURE,
    harness::{Lab, assert_mentions, run, throughout, until, until_ok},
};

const STORE: &str = "/var/lib/quorumpi/store";

impl Lab {
    fn id_of(&self, board: &str) -> Option<u64> {
        let status = self.healthy();
        let mut members = status["members"].as_array()?.iter();
        members.find(|m| m["name"] == board && m["voter"] == true)?["id"].as_u64()
    }
}

#[test]
fn one_survivor_goes_on_and_the_two_that_come_back_are_fenced_off() {
    let lab = Lab::up("--workers 1");
    let pods = lab.hello();
    let own = lab.via("cp1");
    lab.kubectl(&format!("{own} create configmap kept"));
    lab.must("unplug cp2 cable");
    lab.must("unplug cp3 power");
    lab.until_alert("", "no quorum");
    let file = lab.path("last.backup").display().to_string();
    assert_mentions(
        &lab.run(&format!("backup save {file}")).unwrap_err(),
        &["--without-quorum"],
    );
    lab.must_run(&format!("backup save {file} --without-quorum"));
    assert_mentions(
        &lab.run("recover cp2 --yes").unwrap_err(),
        &["cp2 does not answer"],
    );
    let asked = lab.run("recover cp1").unwrap_err();
    assert_mentions(&asked, &["What may be lost", "cp2, cp3", "add --yes"]);

    assert_mentions(
        &lab.must_run("recover cp1 --yes"),
        &["cp1 is the only member"],
    );
    lab.kubectl("get configmap kept");
    lab.kubectl("scale deployment hello --replicas=4");
    let now = lab.ready_pods(4);
    assert!(pods.iter().all(|pod| now.contains(pod)), "{pods:?} {now:?}");

    lab.must("plug cp3 power");
    lab.must("plug cp2 cable");
    let refuses = |board: &str| {
        let refusal = lab.try_kubectl(&format!("{} create configmap lost", lab.via(board)));
        refusal.expect_err("a former member has taken a write")
    };
    for board in ["cp2", "cp3"] {
        until(
            "the fence",
            || refuses(board),
            |why| why.contains("is fenced off"),
        );
        lab.until_leds(board, &[("leader", "off"), ("fault", "on")]);
    }
    lab.must("unplug cp1 power");
    throughout(Duration::from_secs(3), || drop(["cp2", "cp3"].map(refuses)));
    lab.must("down");
    lab.must("up");
    lab.must("reflash cp2 --yes");
    lab.must("reflash cp3 --yes");
    lab.healthy();
    lab.kubectl(&format!("{} get configmap kept", lab.via("cp3")));
}

#[test]
fn a_member_whose_log_is_corrupt_sets_it_aside_and_copies_from_the_others() {
    let lab = Lab::up("--workers 0");
    lab.kubectl("create configmap kept");
    let spoil = format!(
        "for file in {STORE}/log/slabs/*; do head -c $(wc -c < $file) /dev/urandom 1<> $file; done"
    );
    lab.between_runs("cp2", &spoil);
    lab.until_logged("cp2", "this member will copy from the others");
    until("a new id", || lab.id_of("cp2"), |id| *id == Some(4));
    lab.shell("cp2", &format!("test -d {STORE}/set-aside/damaged-*/log"))
        .unwrap();
    lab.must("unplug cp1 power");
    lab.kubectl(&format!("{} get configmap kept", lab.via("cp2")));
}

#[test]
fn an_alert_names_the_member_whose_state_differs_and_a_reflash_mends_it() {
    // A rebuilt cluster's members all begin with a snapshot.
    let lab = Lab::up(&format!("--from-backup {FIXTURE} --control-planes 3"));
    lab.must("unplug cp3 power");
    // A bit that flips in memory is saved under a good checksum.
    let flip = "import sys, zlib
file = open(sys.argv[1], 'rb').read().replace(b'c2VzYW1l', b'c2VzYW1m')
open(sys.argv[1], 'wb').write(file[:12] + zlib.crc32(file[16:]).to_bytes(4, 'big') + file[16:])";
    let snapshot = lab.path("lab/boards/cp3/disk/store/snapshot");
    run(lab.command("python3").args(["-c", flip]).arg(snapshot)).unwrap();
    lab.must("plug cp3 power");
    lab.until_alert(
        &lab.via("cp1"),
        "the state of cp1 differs from that of cp3 at revision",
    );
    lab.until_alert(&lab.via("cp3"), "reflash cp3");
    lab.until_fires("MembersDiffer", "store", "differ");
    lab.must("reflash cp3 --yes");
    lab.healthy();
    lab.until_all_is_well();
}

#[test]
fn another_clusters_store_is_refused_untouched() {
    let (lab, other) = (Lab::up("--workers 0"), Lab::up("--workers 0"));
    other.must("down");
    lab.must("unplug cp2 power");
    let [own, theirs] = [&lab, &other].map(|lab| lab.path("lab/boards/cp2/disk/store"));
    std::fs::remove_dir_all(&own).unwrap();
    run(lab.command("cp").arg("-a").args([&theirs, &own])).unwrap();
    lab.must("plug cp2 power");
    lab.until_logged("cp2", "it is another cluster's");
    lab.until_leds("cp2", &[("fault", "blink")]);
    run(lab.command("diff").arg("-r").args([&theirs, &own])).unwrap();
    lab.kubectl(&format!("{} create configmap meanwhile", lab.via("cp1")));
}

#[test]
fn a_full_or_read_only_disk_takes_only_its_member_out_until_it_is_mended() {
    let lab = Lab::up("--workers 0");
    let small_card = format!(
        "cp -a {STORE} /run/store && mount -t tmpfs -o size=32m card {STORE} && cp -a /run/store/. {STORE}"
    );
    let before = lab.board("cp2").pids[0];
    lab.between_runs("cp2", &small_card);
    let is_back = |pids: &Vec<i32>| pids.len() == 3 && pids[0] != before;
    until("cp2's daemon", || lab.board("cp2").pids, is_back);
    until_ok("cp2 to lead", || lab.run("member transfer cp2"));

    let others = lab.via("cp1");
    let out_and_back = |why: &str, mend: &str| {
        let change_and_look = || {
            let note = format!(
                "{others} annotate --overwrite namespace default n={}",
                fastrand::u64(..)
            );
            lab.kubectl(&note);
            lab.status(&others)["alerts"].to_string()
        };
        let alert = format!("member cp2 has stopped: {why}");
        until(&alert, change_and_look, |alerts| alerts.contains(&alert));
        lab.until_leds("cp2", &[("fault", "blink"), ("leader", "off")]);
        lab.until_alert(&lab.via("cp2"), &format!("cp2's store has stopped: {why}"));
        lab.shell("cp2", mend).unwrap();
        lab.until_leds("cp2", &[("fault", "off"), ("quorum", "on")]);
        assert_eq!(lab.id_of("cp2"), Some(2));
    };
    lab.shell("cp2", &format!("! cat /dev/zero > {STORE}/filler"))
        .unwrap();
    out_and_back("its disk is full", &format!("rm {STORE}/filler"));
    lab.between_runs("cp2", &format!("mount --bind -o ro {STORE} {STORE}"));
    out_and_back("its disk is read-only", &format!("umount {STORE}"));
}

#[test]
fn a_member_that_a_mended_disk_would_bring_back_is_not_given_up() {
    let lab = Lab::up("--control-planes 2 --workers 0");
    lab.between_runs("cp2", &format!("mount --bind -o ro {STORE} {STORE}"));
    let own = lab.via("cp1");
    lab.until_alert(&own, "member cp2 has stopped");
    lab.until_alert(&own, "no quorum");
    let refusal = lab.run(&format!("recover cp1 --yes {own}")).unwrap_err();
    assert_mentions(
        &refusal,
        &["nothing was changed", "cp2 is there", "read-only"],
    );
}

#[test]
fn a_full_store_says_so_and_a_namespace_can_still_be_deleted() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    let data = lab.path("data");
    std::fs::write(&data, "x".repeat(1_000_000)).unwrap();
    lab.kubectl("create namespace hoard");
    let create = |n| {
        lab.try_kubectl(&format!(
            "-n hoard create configmap c{n} --from-file={}",
            data.display()
        ))
    };
    let refusal = (0..80).find_map(|n| create(n).err()).unwrap();
    assert_mentions(&refusal, &["the store is full", "delete something"]);
    lab.until_alert("", "of its 64 MiB");
    lab.until_fires("QuotaNearlyFull", "store", "full");
    lab.kubectl("delete namespace hoard");
    lab.until_all_is_well();
    lab.healthy();
    lab.kubectl(&format!(
        "create configmap again --from-file={}",
        data.display()
    ));
}
