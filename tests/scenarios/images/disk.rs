//! Images on a card that fills up, or loses its power.

use std::{
    fs,
    io::{self, Read},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use quorumpi_api::image::Digest;
use serde_json::json;

use super::{ONE_BOARD, STORE, noise, saying};
use crate::harness::{
    Lab,
    registry::{Layer, Packing, Registry},
    until, until_ok,
};

/// How much of each connection a shut gate lets through.
const BYTES_BEFORE_GATE: u64 = 6 << 20;

/// A loopback port that leads to a registry, and holds up long answers until it is dropped.
struct Gate {
    host: String,
    is_open: Arc<AtomicBool>,
}

impl Gate {
    fn before(registry: &Registry) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (host, is_open) = (
            listener.local_addr().unwrap().to_string(),
            Arc::new(AtomicBool::new(false)),
        );
        let (target, watched) = (registry.host.clone(), is_open.clone());
        thread::spawn(move || {
            for near in listener.incoming().map_while(Result::ok) {
                let (near, is_open) = (Arc::new(near), watched.clone());
                let far = Arc::new(TcpStream::connect(&target)?);
                let (from, to) = (near.clone(), far.clone());
                thread::spawn(move || {
                    io::copy(&mut &*from, &mut &*to).and(to.shutdown(Shutdown::Both))
                });
                thread::spawn(move || {
                    io::copy(&mut (&*far).take(BYTES_BEFORE_GATE), &mut &*near)?;
                    while !is_open.load(Ordering::Relaxed) {
                        thread::sleep(Duration::from_millis(50));
                    }
                    io::copy(&mut &*far, &mut &*near)
                });
            }
            io::Result::Ok(())
        });
        Self { host, is_open }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.is_open.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_pull_that_loses_its_power_leaves_nothing_half_used() {
    let (lab, registry) = (Lab::up(ONE_BOARD), Registry::start());
    let kept = registry.push("kept:v1", &saying("kept"));
    lab.run_image("kept", &kept, &json!({}));
    assert_eq!(lab.output_of("kept"), "kept");

    let (early, contents) = (Layer::default().file("early", "whole"), noise(8 << 20));
    let image = saying("")
        .under(early.clone())
        .under(Layer::default().file("late", &contents));
    let gate = Gate::before(&registry);
    let name = registry
        .push("large:v1", &image)
        .replace(&registry.host, &gate.host);
    lab.run_image(
        "large",
        &name,
        &json!({"script": "cat early; sha256sum late"}),
    );
    let drafts = || {
        lab.shell("cp1", &format!("find {STORE}/drafts -size +1M"))
            .unwrap_or_default()
    };
    until("half a layer", drafts, |found| !found.is_empty());
    lab.must("unplug cp1 power");
    // The host's page cache outlives a board, so the test does the damage that a card might.
    let layers = lab.path("lab/boards/cp1/disk/agent/images/layers");
    fs::write(layers.join(early.digest().hex()).join("early"), "torn").unwrap();
    drop(gate);

    lab.must("plug cp1 power");
    until_ok("the API", || lab.try_kubectl("get pods"));
    assert_eq!(
        lab.output_of("large"),
        format!("whole{}  late\n", Digest::of(&contents).hex())
    );
    assert_eq!(
        lab.shell("cp1", &format!("ls {STORE}/drafts")),
        Ok("".into())
    );
    lab.run_image("still", &kept, &json!({"policy": "Never"}));
    assert_eq!(lab.output_of("still"), "kept");
}

#[test]
fn unused_images_make_way_when_the_disk_fills() {
    let (lab, registry) = (Lab::up(ONE_BOARD), Registry::start());
    lab.shell("cp1", &format!("mount -t tmpfs -o size=40m card {STORE}"))
        .unwrap();
    lab.reconfigure("cp1", "");
    until_ok("a new store", || {
        lab.shell("cp1", &format!("ls {STORE}/drafts"))
    });
    // Packed, a layer of these is tiny, so only what it unpacks to counts.
    let filling = |name: &str, mebibytes: usize| {
        let layer = Layer::packed_as(Packing::Zstd).file(name, vec![1; mebibytes << 20]);
        registry.push(&format!("{name}:v1"), &saying("").under(layer))
    };
    let [running, older, newer] = ["running", "older", "newer"].map(|name| filling(name, 8));
    lab.run_image("running", &running, &json!({"script": "sleep 600"}));
    lab.ready_pods(1);
    // The image that came last is not the one that was used last.
    for image in [&newer, &older, &newer] {
        lab.run_image("once", image, &json!({}));
        lab.output_of("once");
        lab.kubectl("delete pod once");
    }
    let has = |images: [&String; 3]| images.map(|image| lab.images_on("cp1").contains(image));
    assert_eq!(has([&running, &older, &newer]), [true; 3]);

    lab.shell("cp1", &format!("head -c 9m /dev/zero >{STORE}/other"))
        .unwrap();
    until(
        "one image to go",
        || has([&running, &older, &newer]),
        |has| *has == [true, false, true],
    );
    lab.run_image("huge", &filling("huge", 64), &json!({}));
    lab.until_described("huge", &["Failed to pull image", "the disk is full"]);
    assert!(lab.images_on("cp1").contains(&running));
    lab.kubectl("delete pod huge");
    lab.run_image("again", &older, &json!({"script": "wc -c <older"}));
    assert_eq!(lab.output_of("again"), "8388608\n");
}
