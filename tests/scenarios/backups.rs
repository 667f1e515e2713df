//! `quorumpi backup`, and a lab that is made from one.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    process::Stdio,
    time::Duration,
};

use crate::harness::{Lab, Pod, assert_mentions, throughout, until, until_ok};

/// Saved by the first release that had backups, from a lab of one board that ran `hello`. Its keys
/// were made for it, and guard nothing.
pub const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/formats/1.backup");

fn save(lab: &Lab) -> String {
    let file = lab.path("cluster.backup").display().to_string();
    lab.must_run(&format!("backup save {file}"));
    file
}

/// Waits until these pods, and no others, are ready and answer.
fn until_running(lab: &Lab, wanted: &[Pod]) {
    let names = |pods: &[Pod]| Vec::from_iter(pods.iter().map(|pod| pod.name.clone()));
    let answers =
        |pod: &Pod| pod.ready && lab.greeting(pod).is_ok_and(|said| said.contains(&pod.name));
    let settled = |pods: &Vec<Pod>| names(pods) == names(wanted) && pods.iter().all(answers);
    until("the backup's pods to answer", || lab.pods(), settled);
}

#[test]
fn a_restore_takes_objects_and_containers_back_and_keeps_the_boards_of_today() {
    let lab = Lab::up("--workers 1");
    let pods = lab.hello();
    lab.kubectl("create secret generic kept --from-literal=word=sesame");
    lab.kubectl("label node cp1 shelf=top");
    let file = save(&lab);
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let said = lab.must_run(&format!("backup verify {file}"));
    assert_mentions(&said, &["is whole", "cp1, cp2, cp3", "3 pods", "1 secrets"]);

    lab.must("add worker");
    lab.kubectl("delete secret kept");
    lab.kubectl("label node cp1 shelf-");
    lab.kubectl(&format!("delete pod {}", pods[0].name));
    lab.kubectl("scale deployment hello --replicas=5");
    let later = lab.ready_pods(5);
    let mut watch = lab.kubectl_command("get --raw /api/v1/namespaces?watch=1&timeoutSeconds=90");
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let mut events = BufReader::new(watch.stdout.take().unwrap()).lines();
    events.next().unwrap().unwrap();

    assert_mentions(
        &lab.run(&format!("backup restore {file}")).unwrap_err(),
        &["add --yes"],
    );
    lab.must_run(&format!("backup restore {file} --yes"));
    assert_mentions(&events.last().unwrap().unwrap(), &["ERROR", "410"]);
    watch.wait().unwrap();
    assert_eq!(
        lab.kubectl("get secret kept -o jsonpath={.data.word}"),
        "c2VzYW1l"
    );
    assert_eq!(lab.kubectl("get nodes -l shelf=top -o name"), "node/cp1\n");
    until_running(&lab, &pods);
    for pod in later
        .iter()
        .filter(|pod| pods.iter().all(|old| old.uid != pod.uid))
    {
        until(
            "a later pod to stop",
            || lab.container_pid(pod),
            Result::is_err,
        )
        .ok();
    }
    let untouched = lab.pods().into_iter().find(|pod| pod.uid == pods[1].uid);
    assert_eq!(untouched.as_ref(), Some(&pods[1]));
    let status = lab.healthy();
    assert_eq!(status["nodes"].as_array().unwrap().len(), 5);
    assert!(status["revision"].as_u64() > Some(1_000_000_000));
    lab.kubectl("scale deployment hello --replicas=4");
    lab.ready_pods(4);
}

#[test]
fn a_lab_is_rebuilt_from_a_backup_after_every_card_is_lost() {
    let lab = Lab::up("--workers 1");
    lab.must("reflash worker1 --yes");
    let pods = lab.hello();
    let token = lab.kubectl("create token default");
    let file = save(&lab);
    let refusal = lab.lab(&format!("up --from-backup {file}")).unwrap_err();
    assert_mentions(&refusal, &["already running"]);
    lab.must("down");
    let refusal = lab.lab(&format!("up --from-backup {file}")).unwrap_err();
    assert_mentions(&refusal, &["holds a lab already"]);
    lab.must("down --wipe --yes");

    lab.must(&format!("up --from-backup {file}"));
    assert_eq!(lab.boards().len(), 4);
    until_running(&lab, &pods);
    let header = format!("Authorization: Bearer {}", token.trim());
    let mut curl = lab.quorumpi("lab exec -- curl --silent --fail --noproxy * --insecure -H");
    crate::harness::run(curl.arg(header).arg("https://10.76.0.10:6443/api")).unwrap();
    lab.must("unplug cp1 power");
    until_ok("a write", || {
        lab.try_kubectl("annotate --overwrite namespace default a=b")
    });
}

#[test]
fn the_first_releases_backup_opens_and_a_spoilt_or_foreign_one_changes_nothing() {
    let lab = Lab::up(&format!("--from-backup {FIXTURE}"));
    assert_eq!(
        lab.kubectl("get secret kept -o jsonpath={.data.word}"),
        "c2VzYW1l"
    );
    until_running(&lab, &lab.ready_pods(3));

    let (other, whole) = (
        Lab::up("--control-planes 1 --workers 0"),
        fs::read(FIXTURE).unwrap(),
    );
    let changed = |at: usize, byte| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    let file = other.path("bad.backup");
    for (bytes, why) in [
        (whole.clone(), "of another cluster"),
        (changed(100, !whole[100]), "its checksum is wrong"),
        (whole[..whole.len() / 2].to_vec(), "its checksum is wrong"),
        (changed(11, 99), "is in format 99"),
        (Vec::new(), "not a quorumpi backup"),
    ] {
        fs::write(&file, bytes).unwrap();
        let refusal = other.run(&format!("backup restore {} --yes", file.display()));
        assert_mentions(&refusal.unwrap_err(), &[why]);
    }
    assert!(other.healthy()["revision"].as_u64() < Some(1_000_000));
}

#[test]
fn scheduled_backups_are_saved_on_every_member_while_things_change_and_old_ones_go() {
    let lab = Lab::up("--control-planes 2 --workers 0");
    assert_mentions(
        &lab.run("backup schedule --every 1s").unwrap_err(),
        &["from 10 s"],
    );
    lab.must_run("backup schedule --every 10s --keep 2");
    let on = |board| {
        let names = lab.shell(board, "ls /var/lib/quorumpi/backups/*.backup");
        Vec::from_iter(names.unwrap_or_default().lines().map(String::from))
    };
    let first = until("a backup", || on("cp2"), |files| !files.is_empty());
    let mut count = 0;
    let change_and_look = || {
        count += 1;
        lab.kubectl(&format!(
            "annotate --overwrite namespace default count={count}"
        ));
        on("cp2")
    };
    let is_rotated = |files: &Vec<String>| files.len() == 2 && !files.contains(&first[0]);
    until("the first to go", change_and_look, is_rotated);

    let revision = format!("-{}.backup", lab.healthy()["revision"]);
    let is_current = |files: &Vec<String>| files.len() == 2 && files[1].ends_with(&revision);
    let files = until("the latest state to be saved", || on("cp1"), is_current);
    throughout(Duration::from_secs(11), || assert_eq!(on("cp1"), files));
    lab.shell("cp1", &format!("quorumpi backup verify {}", files[1]))
        .unwrap();
    let small_card = "cd /var/lib/quorumpi && cp -a store /run/store && mount -t tmpfs -o size=32m card store && cp -a /run/store .";
    lab.between_runs("cp2", small_card);
    until_ok("a change", || {
        lab.try_kubectl("annotate --overwrite namespace default count=last")
    });
    lab.until_alert(&lab.via("cp1"), "cp2 could not save its scheduled backup");
    lab.until_fires("BackupOverdue", "store", "cp2 could not save");
    let said = lab.must_run(&format!("backup schedule --off {}", lab.via("cp1")));
    assert_mentions(&said, &["No backups are scheduled", "On cp1:"]);
    lab.until_all_is_well();
}
