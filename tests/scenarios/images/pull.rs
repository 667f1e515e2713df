//! What a pull brings, when one is made, and what it says when it fails.

use std::fs;

use serde_json::json;
use tar::EntryType::{Link, Symlink};

use super::{FOREIGN, ONE_BOARD, STORE, noise, saying, skopeo_copy};
use crate::harness::{
    Lab, assert_mentions,
    registry::{Image, LAN_ADDRESS, Layer, Packing, Registry},
    until,
};

/// An image of many layers, which delete and replace each other's files.
fn layered() -> Image {
    let lower = Layer::packed_as(Packing::Gzip)
        .file("etc/passwd", "web:x:33:34::/:/bin/sh\n")
        .file("a/gone", "")
        .file("a/kept", "")
        .file("b/old", "");
    let upper = Layer::packed_as(Packing::Zstd)
        .file("a/.wh.gone", "")
        .file("b/.wh..wh..opq", "")
        .file("b/new", "")
        .file("tmp/note", "")
        .owner(33)
        .folder("data", 0o750)
        .file("data/one", "")
        .link(Link, "data/two", "data/one");
    let image = saying("").under(lower).under(upper);
    (0..60).fold(image, |image, n| {
        image.under(Layer::default().file(&format!("many/{n}"), ""))
    })
}

const LOOK: &str = "echo a/* b/* $(ls many | wc -l) $(stat -c %a tmp data) $(stat -c %h data/two)";
const SEEN: &str = "a/kept b/new 60 1777 750 2";

#[test]
fn an_image_arrives_as_it_was_built_and_its_policy_says_when_it_is_pulled_again() {
    let (lab, registry) = (Lab::up(ONE_BOARD), Registry::start());
    let mut own = layered();
    let is_root = nix::unistd::geteuid().is_root();
    own.config["User"] = json!(if is_root { "web" } else { "root" });
    let foreign = Image {
        architecture: FOREIGN,
        ..saying("foreign")
    };
    let name = registry.push_index("team/layered:v1", &[foreign, own]);
    let script = format!("{LOOK} $(id -u):$(id -g) $(stat -c %u:%g data/two)");
    lab.run_image("layered", &name, &json!({"script": script}));
    let owners = if is_root { "33:34 33:33" } else { "0:0 0:0" };
    assert_eq!(lab.output_of("layered"), format!("{SEEN} {owners}\n"));
    lab.until_described(
        "layered",
        &[
            &format!("Pulling image {name:?}"),
            "Successfully pulled image",
            "Image size: ",
        ],
    );
    until(
        "the node to list it",
        || lab.images_on("cp1"),
        |names| names.contains(&name),
    );

    let run = |pod: &str, image: &str, policy: &str| {
        lab.run_image(pod, image, &json!({"policy": policy}));
        lab.output_of(pod)
    };
    let moving = registry.push("moving:latest", &saying("first"));
    assert_eq!(run("first", &moving, "IfNotPresent"), "first");
    let id = lab.kubectl("get pod first -o jsonpath={.status.containerStatuses[0].imageID}");
    assert!(
        id.starts_with(&moving.replace(":latest", "@sha256:")),
        "{id}"
    );
    registry.push("moving:latest", &saying("second"));
    assert_eq!(run("present", &moving, "IfNotPresent"), "first");
    lab.until_described("present", &["already present on machine"]);
    assert_eq!(run("always", &moving, "Always"), "second");
    assert_eq!(run("never", &moving, "Never"), "second");
    assert_eq!(run("pinned", &id, "Always"), "first");

    let docker = moving.replace("moving:latest", "docker:v1");
    let flags = ["--all", "--format=v2s2", "--dest-tls-verify=false"];
    let both = registry.push_index(
        "both:v1",
        &[
            Image {
                architecture: FOREIGN,
                ..saying("foreign")
            },
            saying("docker"),
        ],
    );
    skopeo_copy(&lab, &both, &flags, &format!("docker://{docker}"));
    assert_eq!(run("docker", &docker, "Always"), "docker");

    let written = || {
        lab.shell("cp1", &format!("stat -c %y {STORE}/index.json"))
            .unwrap()
    };
    let before = (written(), registry.requests("GET /v2/moving/"));
    assert_eq!(run("unchanged", &moving, "Always"), "second");
    assert_eq!((written(), registry.requests("GET /v2/moving/")), before);
    lab.run_image(
        "built-in",
        "busybox",
        &json!({"policy": "Always", "script": "echo here"}),
    );
    assert_eq!(lab.output_of("built-in"), "here\n");
}

#[test]
fn layers_stack_the_same_without_root() {
    let (lab, registry) = (Lab::for_an_ordinary_user(), Registry::start());
    lab.must(&format!("up {ONE_BOARD}"));
    lab.run_image(
        "layered",
        &registry.push("layered:v1", &layered()),
        &json!({"script": LOOK}),
    );
    assert_eq!(lab.output_of("layered"), format!("{SEEN}\n"));
}

#[test]
fn an_image_that_cannot_be_had_says_why() {
    let (lab, registry) = (Lab::up(ONE_BOARD), Registry::start());
    let foreign = Image {
        architecture: FOREIGN,
        ..saying("foreign")
    };
    let mismatch = "the image is for linux/s390x, and this node is linux/";
    let climbing = saying("").under(Layer::default().file("../../escaped", ""));
    let cases = [
        (
            "upper",
            format!("{}/App", registry.host),
            &["InvalidImageName", "must be lowercase"][..],
        ),
        (
            "absent",
            format!("{}/absent:v1", registry.host),
            &[
                "Failed to pull image",
                "ImagePullBackOff",
                "manifest unknown",
            ],
        ),
        ("single", registry.push("single:v1", &foreign), &[mismatch]),
        (
            "index",
            registry.push_index("index:v1", &[foreign]),
            &[mismatch],
        ),
        (
            "climbing",
            registry.push("climbing:v1", &climbing),
            &["escaped", "may not have `..`"],
        ),
    ];
    for (pod, image, _) in &cases {
        lab.run_image(pod, image, &json!({}));
    }
    lab.run_image(
        "never",
        &registry.push("never:v1", &saying("")),
        &json!({"policy": "Never"}),
    );
    lab.until_described(
        "never",
        &["ErrImageNeverPull", "not present with pull policy of Never"],
    );
    assert_eq!(registry.requests("GET /v2/never/"), 0);
    for (pod, _, parts) in cases {
        lab.until_described(pod, parts);
    }

    let door = Layer::default()
        .link(Symlink, "door", STORE)
        .file("door/escaped", "inside");
    let script = json!({"script": format!("cat {STORE}/escaped")});
    lab.run_image(
        "door",
        &registry.push("door:v1", &saying("").under(door)),
        &script,
    );
    assert_eq!(lab.output_of("door"), "inside");
    assert_eq!(
        lab.shell("cp1", &format!("find {STORE}/.. -maxdepth 3 -name escaped")),
        Ok("".into())
    );
}

#[test]
fn a_board_follows_its_settings_for_mirrors_and_tls_and_checks_what_it_gets() {
    let lab = Lab::up(ONE_BOARD);
    let own = rcgen::generate_simple_self_signed([LAN_ADDRESS.into()]).unwrap();
    let (certificate, key) = (
        lab.path("lab/boards/cp1/etc/registry.crt"),
        lab.path("registry.key"),
    );
    fs::write(&certificate, own.cert.pem()).unwrap();
    fs::write(&key, own.signing_key.serialize_pem()).unwrap();
    let tls = json!({"http": {"tls": {"certificate": certificate, "key": key}}});
    let [trusted, untrusted, plain] =
        [tls.clone(), tls, json!({})].map(|it| Registry::on_lan(&lab, it));
    let (trusted_host, plain_host) = (&trusted.host, &plain.host);
    lab.reconfigure(
        "cp1",
        &format!(
            r#"
[images.registries."{trusted_host}"]
ca_file = "/etc/quorumpi/registry.crt"
mirrors = ["http://{plain_host}"]
[images.registries."{plain_host}"]
plain_http = true
"#
        ),
    );

    // The mirror has the first, and the registry both.
    plain.push("mirrored:v1", &saying("mirror"));
    lab.run_image(
        "mirrored",
        &trusted.push("mirrored:v1", &saying("registry")),
        &json!({}),
    );
    lab.run_image(
        "direct",
        &trusted.push("direct:v1", &saying("registry")),
        &json!({}),
    );
    lab.run_image(
        "untrusted",
        &untrusted.push("app:v1", &saying("")),
        &json!({}),
    );
    assert_eq!(
        ["mirrored", "direct"].map(|pod| lab.output_of(pod)),
        ["mirror", "registry"]
    );
    lab.until_described("untrusted", &["invalid peer certificate", "set ca_file"]);

    let layer = Layer::default().file("noise", noise(8 << 20));
    let shared = plain.push("shared:v1", &saying("").under(layer.clone()));
    lab.kubectl(&format!(
        "create deployment shared --image={shared} --replicas=4 -- busybox sleep 600"
    ));
    lab.kubectl("rollout status deployment/shared --timeout=90s");
    assert_eq!(
        plain.requests(&format!("GET /v2/shared/blobs/{}", layer.digest())),
        1
    );

    let layer = Layer::default().file("words", "honest");
    let forged = plain.push("forged:v1", &saying("").under(layer.clone()));
    let file = plain.blob_file(&layer.digest());
    fs::write(
        &file,
        fs::read_to_string(&file)
            .unwrap()
            .replace("honest", "forged"),
    )
    .unwrap();
    lab.run_image("forged", &forged, &json!({}));
    lab.until_described(
        "forged",
        &["Failed to pull image", layer.digest().as_str(), "digest"],
    );
    let layers = lab.shell("cp1", &format!("ls {STORE}/layers")).unwrap();
    assert!(!layers.contains(layer.digest().hex()), "{layers}");
    assert_mentions(&lab.images_on("cp1"), &[&shared]);
}
