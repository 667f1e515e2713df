//! Each lesson's check fails before its solution, and passes after it.

use std::fs;

use crate::harness::{Lab, assert_mentions, run, until, until_ok};

#[track_caller]
fn take(lab: &Lab, number: u16, flags: &str) {
    let scene = lab.must_run(&format!("lesson start {number} --lang en {flags}"));
    assert_mentions(&scene, &[&format!("Lesson {number}: "), "Predict", "1. "]);
    let check = format!("lesson check {number} --lang en {flags}");
    assert_mentions(
        &lab.run(&check).unwrap_err(),
        &["✗ 1. ", "Still missing:", "exit status: 1"],
    );
    lab.must_run(&format!("lesson solve {number} {flags}"));
    assert_mentions(
        &until_ok("the check", || lab.run(&check)),
        &["What happened", "On OpenShift", "is complete"],
    );
}

#[test]
fn the_lessons_on_workloads_check_themselves_and_a_reset_clears_them_away() {
    let lab = Lab::up("--control-planes 1");
    assert_mentions(&lab.run("lesson check 1").unwrap_err(), &["lesson start 1"]);
    assert_mentions(&lab.run("lesson start 99").unwrap_err(), &["no lesson 99"]);
    let (kubeconfig, _) = lab.student("team1");
    for number in [1, 2, 4, 11] {
        take(&lab, number, "");
    }
    for number in [3, 9, 10] {
        take(&lab, number, &kubeconfig);
    }

    // The check is of the cluster as it is, and not of what was once done.
    lab.kubectl("delete configmap lesson2");
    let japanese = run(lab.quorumpi("lesson check 2").env("LC_ALL", "ja_JP.UTF-8"));
    assert_mentions(&japanese.unwrap_err(), &["✓ 1. ", "✗ 2. ", "まだです"]);

    let own =
        include_str!("../../../cli/lessons/02-apply.toml").replace("number = 2", "number = 14");
    fs::create_dir(lab.path("own")).unwrap();
    fs::write(lab.path("own/mine.toml"), own).unwrap();
    let as_student = format!(
        "lesson solve 14 {kubeconfig} --lessons {}",
        lab.path("own").display()
    );
    lab.must_run(&as_student);

    lab.kubectl("create namespace leftover");
    lab.kubectl("cordon worker1");
    lab.kubectl("taint node worker1 mine=yes:NoSchedule");
    lab.must("unplug worker2 power");
    assert_mentions(&lab.run("lesson reset").unwrap_err(), &["--yes"]);
    lab.must_run("lesson reset --yes");
    lab.healthy();
    let left =
        || lab.kubectl("get deployments,pods,jobs,pvc,pv,ingress,configmaps,namespaces -A -o name");
    until("nothing to be left", left, |it| {
        !["lesson", "leftover", "persistentvolume"]
            .iter()
            .any(|word| it.contains(word))
    });
    until(
        "open nodes",
        || lab.kubectl("get node worker1 -o jsonpath={.spec.taints}{.spec.unschedulable}"),
        String::is_empty,
    );
    lab.kubectl(&format!("{kubeconfig} get pods"));
    assert_mentions(&lab.run("lesson check 2").unwrap_err(), &["lesson start 2"]);
}

#[test]
fn the_lessons_on_failures_check_themselves() {
    let lab = Lab::up("");
    // The upgrade comes first, since many elections in a row would hold it up.
    for number in [12, 5, 6, 7, 8, 13] {
        take(&lab, number, "");
    }
}
