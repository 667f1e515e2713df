//! `quorumpi image`, with archives that skopeo writes.

use std::fs;

use serde_json::{Value, json};

use super::{FOREIGN, STORE, noise, saying, skopeo_copy};
use crate::harness::{
    Lab, assert_mentions,
    registry::{Image, Layer, Registry},
    run, until, until_ok,
};

/// Copies an image from a registry to an archive, and gives its path.
fn save(lab: &Lab, image: &str, format: &str, name: &str) -> String {
    let path = lab
        .path(&format!("{}.tar", fastrand::u64(..)))
        .display()
        .to_string();
    let flags: &[&str] = if format == "oci" { &["--all"] } else { &[] };
    skopeo_copy(
        lab,
        image,
        flags,
        &format!("{format}-archive:{path}:{name}"),
    );
    path
}

fn listing(lab: &Lab) -> Value {
    serde_json::from_str(&until_ok("the list", || lab.run("image list --json"))).unwrap()
}

fn store_bytes(lab: &Lab) -> u64 {
    let size = lab.shell("cp2", "du -sb /var/lib/quorumpi/store | cut -f1");
    size.unwrap().trim().parse().unwrap()
}

#[test]
fn an_import_reaches_every_node_and_outlives_the_board_that_took_it() {
    let (lab, registry) = (Lab::up("--control-planes 3 --workers 0"), Registry::start());
    let large = saying("first").under(Layer::default().file("noise", noise(9 << 20)));
    let first = save(
        &lab,
        &registry.push("app:v1", &large),
        "docker",
        "class.test/app:latest",
    );
    let before = store_bytes(&lab);
    assert_mentions(
        &lab.must_run(&format!("image import {first}")),
        &["class.test/app:latest", "on 3 of 3 nodes"],
    );
    assert!(store_bytes(&lab) < before + (2 << 20));
    assert_mentions(
        &lab.must_run("image list"),
        &["IMAGE", "class.test/app:latest", "3/3"],
    );

    // The upload goes to the first node by name.
    lab.must("unplug cp1 power");
    lab.leader(&["cp1"]);
    until(
        "cp1 to be missed",
        || listing(&lab),
        |all| all["images"][0]["nodes"]["cp1"]["state"] == "away",
    );
    lab.must("add worker");
    let late = |all: &Value| all["images"][0]["nodes"]["worker1"]["state"] == "ready";
    until("worker1 to copy it unasked", || listing(&lab), late);
    lab.run_image("late", "class.test/app", &json!({"node": "worker1"}));
    assert_eq!(lab.output_of("late"), "first");
    lab.until_described("late", &["already present on machine"]);

    let foreign = Image {
        architecture: FOREIGN,
        ..saying("foreign")
    };
    let second = save(
        &lab,
        &registry.push_index("app:v2", &[foreign.clone(), saying("second")]),
        "oci",
        "v2",
    );
    assert_mentions(
        &lab.run(&format!("image import {second}")).unwrap_err(),
        &["has no name", "--name"],
    );
    let piped = format!("gzip -1 <{second} | \"$0\" image import - --name class.test/app");
    let said = run(lab
        .command("sh")
        .args(["-c", &piped])
        .arg(crate::harness::program("quorumpi")))
    .unwrap();
    assert_mentions(&said, &["on 3 of 4 nodes", "cp1 gets it once it is back"]);
    lab.must("plug cp1 power");
    until(
        "cp1 to catch up",
        || listing(&lab),
        |all| all["images"][0]["nodes"]["cp1"]["state"] == "ready",
    );
    lab.run_image(
        "back",
        "class.test/app",
        &json!({"node": "cp1", "policy": "Never"}),
    );
    assert_eq!(lab.output_of("back"), "second");

    let foreign = save(
        &lab,
        &registry.push("app:v3", &foreign),
        "docker",
        "class.test/foreign:v3",
    );
    assert_mentions(
        &lab.run(&format!("image import {foreign}")).unwrap_err(),
        &["is for linux/s390x, and the nodes are"],
    );
    let cut = lab.path("cut.tar");
    fs::write(&cut, &fs::read(&first).unwrap()[..1 << 20]).unwrap();
    assert_mentions(
        &lab.run(&format!("image import {}", cut.display()))
            .unwrap_err(),
        &["cut short"],
    );
    only_the_right_users_get_in(&lab, &first);

    lab.must_run("image remove class.test/app --yes");
    let blobs = || {
        lab.shell("worker1", &format!("ls {STORE}/imported"))
            .unwrap()
    };
    until("the blobs to go", blobs, String::is_empty);
    lab.run_image(
        "gone",
        "class.test/app",
        &json!({"node": "worker1", "policy": "Never"}),
    );
    lab.until_described("gone", &["ErrImageNeverPull"]);
}

fn only_the_right_users_get_in(lab: &Lab, archive: &str) {
    lab.kubectl("create serviceaccount student");
    lab.kubectl(
        "create clusterrolebinding student --clusterrole=admin --serviceaccount=default:student",
    );
    let mut config: Value =
        serde_json::from_str(&lab.kubectl("config view --raw -o json")).unwrap();
    config["users"][0]["user"] = json!({"token": lab.kubectl("create token student").trim()});
    fs::write(lab.path("student"), config.to_string()).unwrap();
    let student = format!("--kubeconfig {}", lab.path("student").display());
    let import = || {
        lab.run(&format!(
            "image import {archive} --name class.test/app {student}"
        ))
    };
    let allow = |verb: &str| {
        lab.kubectl(&format!("create clusterrole {verb} --verb={verb} --non-resource-url=/quorumpi/v1/images,/quorumpi/v1/images/*"));
        lab.kubectl(&format!(
            "create clusterrolebinding {verb} --clusterrole={verb} --serviceaccount=default:student"
        ));
    };
    for verb in ["get", "put", "post"] {
        assert_mentions(&import().unwrap_err(), &[&format!("cannot {verb} path")]);
        allow(verb);
    }
    assert_mentions(&import().unwrap(), &["on 4 of 4 nodes"]);

    // A node may neither import nor go round the API servers.
    let as_node = |request: &str| {
        let keys = "--cacert ca.crt --cert node.crt --key node.key";
        lab.shell(
            "worker1",
            &format!("cd /etc/quorumpi/pki && curl -sS --noproxy '*' {keys} {request}"),
        )
        .unwrap()
    };
    let member = lab.board("cp2").address;
    assert_mentions(
        &as_node(&format!("-d {{}} https://{member}:6443/quorumpi/v1/images")),
        &["cannot post path"],
    );
    assert_mentions(
        &as_node(&format!("https://{member}:10250/imported")),
        &["only the API servers"],
    );
}
