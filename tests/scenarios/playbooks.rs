//! The playbooks for backups and disasters.

use std::{env, fs, os::unix::fs::PermissionsExt, process::Command};

use crate::harness::{Lab, assert_mentions, program, run, until};

/// Stands in for ssh: it runs its last argument on the board that its last but one names.
const SSH: &str = r#"#!/bin/bash
exec "$QUORUMPI" lab exec --board "${@: -2:1}" -- env -u KUBECONFIG sh -c "${@: -1}" 2>&1
"#;

/// Runs a playbook on a lab's three members.
pub fn play(lab: &Lab, words: &str) -> Result<String, String> {
    let (ssh, inventory) = (lab.path("ssh"), lab.path("inventory.ini"));
    if !ssh.exists() {
        fs::write(lab.path("ssh.sh"), SSH).unwrap();
        run(Command::new("install").arg(lab.path("ssh.sh")).arg(&ssh)).unwrap();
        let settings = "ansible_become=false\nansible_remote_tmp=/run/ansible";
        fs::write(
            &inventory,
            format!("[control_plane]\ncp1\ncp2\ncp3\n[all:vars]\n{settings}"),
        )
        .unwrap();
    }
    let ansible = env::var_os("ANSIBLE_PLAYBOOK").expect("run this with `make test-playbooks`");
    let mut command = lab.command(ansible);
    command
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../ansible"))
        .env("QUORUMPI", program("quorumpi"))
        .env("ANSIBLE_SSH_EXECUTABLE", ssh)
        .env("ANSIBLE_SSH_TRANSFER_METHOD", "piped")
        .env("ANSIBLE_INVENTORY", inventory);
    run(command.args(words.split_whitespace()))
}

#[test]
#[ignore = "needs Ansible; `make test-playbooks` runs it"]
fn playbooks_save_restore_remove_and_recover() {
    let lab = Lab::up("--workers 0");
    let must_play = |words: &str| play(&lab, words).unwrap_or_else(|error| panic!("{error}"));
    lab.kubectl("create configmap kept");
    lab.must("unplug cp1 power");
    let file = lab.path("cluster.backup");
    let with_file = format!("-e file={}", file.display());
    let said = must_play(&format!("backup.yml {with_file} -v"));
    // Four of them hold the CA, one in each namespace.
    assert!(
        said.contains("5 configmaps") && !said.contains("UVBJQkFDS"),
        "{said}"
    );
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let refusal = play(&lab, &format!("backup.yml {with_file}")).unwrap_err();
    assert_mentions(&refusal, &["does not exist yet"]);

    lab.kubectl("delete configmap kept");
    let refusal = play(&lab, &format!("restore.yml {with_file}")).unwrap_err();
    assert_mentions(&refusal, &["Nothing was changed"]);
    must_play(&format!("restore.yml {with_file} -e confirm=yes"));
    lab.kubectl("get configmap kept");
    lab.shell("cp2", "! ls /run/quorumpi-*").unwrap();

    assert_mentions(
        &must_play("remove-member.yml -e board=cp1 -e confirm=yes"),
        &["cp1 is removed"],
    );
    let recover = "recover.yml -e board=cp3 -e confirm=yes";
    assert_mentions(&play(&lab, recover).unwrap_err(), &["has a quorum"]);
    lab.must("unplug cp2 power");
    until(
        "no quorum",
        || lab.status(&lab.via("cp3")),
        |it| it["quorum"] == false,
    );
    assert_mentions(
        &must_play(recover),
        &["What may be lost", "cp3 is the only member"],
    );
    lab.kubectl(&format!("{} delete configmap kept", lab.via("cp3")));
}
