use std::{
    cell::Cell,
    collections::BTreeSet,
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
};

use oci_spec::image::{ImageConfiguration, ImageManifestBuilder, MediaType};
use quorumpi_api::image::Digest;

use super::{index::Entry, registry::Repository, *};
use crate::{layout::names_in, programs::Programs};

fn open(root: &Path) -> Images {
    Images::open(root.into(), Programs::find().unwrap().busybox).unwrap()
}

#[test]
fn the_usual_spellings_name_the_same_images() {
    for name in [
        "busybox",
        "busybox:latest",
        "library/busybox",
        "docker.io/library/busybox:latest",
    ] {
        assert_eq!(Recipe::named(name), Some(Recipe::Busybox), "{name}");
    }
    for name in [
        "quorumpi/hello",
        "quorumpi/hello:v1",
        "docker.io/quorumpi/hello:latest",
    ] {
        assert_eq!(Recipe::named(name), Some(Recipe::Hello("v1")), "{name}");
    }
    for name in [
        "",
        "busybox:1.36",
        "quorumpi/hello:v3",
        "example.invalid/busybox",
    ] {
        assert_eq!(Recipe::named(name), None, "{name}");
    }
}

#[tokio::test]
async fn an_unknown_image_names_the_cause_and_the_cure() {
    let root = tempfile::tempdir().unwrap();
    let message = Arc::new(open(root.path()))
        .get("quorumpi/hello:v3")
        .await
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("\"quorumpi/hello:v3\"") && message.contains("quorumpi/hello:v1"),
        "{message}"
    );
}

#[test]
fn every_blob_is_named_by_its_contents_and_the_base_layer_is_shared() {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path());
    let (hello, _) = store.load_or_assemble(&Recipe::Hello("v2")).unwrap();
    let (busybox, _) = store.load_or_assemble(&Recipe::Busybox).unwrap();
    assert_eq!(hello.layers[0], busybox.layers[0]);
    assert_eq!(hello.config.env().as_ref().unwrap(), &["VERSION=v2"]);
    assert!(busybox.layers[0].join("bin/sh").is_file());

    let blobs = root.path().join("blobs/sha256");
    assert_eq!(names_in(&blobs).unwrap().len(), 6);
    for name in names_in(&blobs).unwrap() {
        assert_eq!(
            Digest::of(&fs::read(blobs.join(&name)).unwrap()).hex(),
            name
        );
    }
}

#[test]
fn a_power_cut_keeps_committed_images_and_drops_torn_ones() {
    let root = tempfile::tempdir().unwrap();
    let before = open(root.path());
    let (_, manifest) = before.load_or_assemble(&Recipe::Busybox).unwrap();
    before.sync_and_commit(manifest.unwrap()).unwrap();
    let (uncommitted, _) = before.load_or_assemble(&Recipe::Hello("v1")).unwrap();
    let script = uncommitted.layers[1].join("bin/hello");
    fs::write(&script, "").unwrap();

    let after = open(root.path());
    after.sweep().unwrap();
    assert!(
        after
            .load_or_assemble(&Recipe::Busybox)
            .unwrap()
            .1
            .is_none()
    );
    assert!(
        after
            .load_or_assemble(&Recipe::Hello("v1"))
            .unwrap()
            .1
            .is_some()
    );
    assert!(fs::read_to_string(script).unwrap().starts_with("#!/bin/sh"));
}

#[test]
fn a_damaged_index_costs_only_the_time_to_assemble_again() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("index.json"), "\0\0\0").unwrap();
    let store = open(root.path());
    store.sweep().unwrap();
    let (_, manifest) = store.load_or_assemble(&Recipe::Busybox).unwrap();
    store.sync_and_commit(manifest.unwrap()).unwrap();
    assert_eq!(open(root.path()).listing().borrow().len(), 1);
}

#[test]
fn the_first_releases_index_still_opens() {
    let root = tempfile::tempdir().unwrap();
    let (image, entry) = open(root.path())
        .load_or_assemble(&Recipe::Busybox)
        .unwrap();
    let entry = entry.unwrap();
    let index = serde_json::json!({"schemaVersion": 2, "manifests": [{
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "digest": image.id, "size": entry.manifest.size(),
        "annotations": {"org.opencontainers.image.ref.name": image.name, "io.quorumpi.recipe": entry.recipe},
    }]});
    fs::write(root.path().join("index.json"), index.to_string()).unwrap();
    let store = open(root.path());
    store.sweep().unwrap();
    let (found, fresh) = store.load_or_assemble(&Recipe::Busybox).unwrap();
    assert!(fresh.is_none());
    assert_eq!((found.id, found.layers), (image.id, image.layers));
}

/// Enters an image with one file in each layer, and gives its id.
fn add(store: &Images, name: &str, origin: Origin, files: &[&str]) -> String {
    let layers = files.iter().map(|file| {
        let archive = unpack::tests::archive(&[file]);
        store.add_layer(|out| out.write_all(&archive)).unwrap()
    });
    let config = store.add_json(MediaType::ImageConfig, &ImageConfiguration::default());
    let manifest = ImageManifestBuilder::default()
        .schema_version(2u32)
        .config(config.unwrap());
    let manifest = manifest.layers(Vec::from_iter(layers)).build().unwrap();
    let descriptor = store.add_json(MediaType::ImageManifest, &manifest).unwrap();
    let id = format!("a.test/{name}@{}", descriptor.digest());
    let entry = Entry {
        name: Some(format!("a.test/{name}:latest")),
        id: id.clone(),
        origin,
        ..Entry::new(descriptor, &manifest)
    };
    store.commit(|index| index.enter(entry)).unwrap();
    id
}

fn files_in_layers(root: &Path) -> BTreeSet<String> {
    let layers = names_in(&root.join("layers")).unwrap().into_iter();
    layers
        .flat_map(|layer| names_in(&root.join("layers").join(layer)).unwrap())
        .collect()
}

#[tokio::test]
async fn the_least_recently_used_images_go_until_the_low_mark_and_none_that_is_needed() {
    let root = tempfile::tempdir().unwrap();
    let store = Arc::new(open(root.path()));
    let find = async |name: &str| {
        store
            .find(&format!("a.test/{name}").parse().unwrap(), Origin::Pulled)
            .await
            .unwrap()
    };
    add(&store, "imported", Origin::Imported, &["imported"]);
    let running = add(&store, "moved", Origin::Pulled, &["base", "running"]);
    add(&store, "held", Origin::Pulled, &["held"]);
    let _held = find("held").await.unwrap();
    for name in ["first", "second", "moved"] {
        add(&store, name, Origin::Pulled, &["base", name]);
    }
    find("first").await.unwrap();

    // Each of the seven layers takes a tenth of the disk.
    let other = Cell::new(15);
    let collect = || {
        let fullness = || Ok(other.get() + 10 * files_in_layers(root.path()).len() as u64);
        let in_use = || Ok(BTreeSet::from([running.clone()]));
        collect::collect(&store, &ImagesConfig::default(), fullness, in_use).unwrap();
        Vec::from_iter(files_in_layers(root.path())).join(" ")
    };
    assert_eq!(collect(), "base first held imported moved running second");
    other.set(16);
    assert_eq!(collect(), "base first held imported moved running");
    let lost = || Ok(BTreeSet::from(["lost".into()]));
    let refusal = collect::collect(&store, &ImagesConfig::default(), || Ok(100), lost);
    assert!(refusal.unwrap_err().to_string().contains("the index lacks"));
    assert_eq!(files_in_layers(root.path()).len(), 6);
    other.set(99);
    assert_eq!(collect(), "base held imported running");
    assert!(find("first").await.is_none());
    assert_eq!(open(root.path()).listing().borrow().len(), 3);
}

#[tokio::test]
async fn a_layer_is_stacked_once_and_an_opaque_root_ends_the_stack() {
    let root = tempfile::tempdir().unwrap();
    let store = Arc::new(open(root.path()));
    add(
        &store,
        "app",
        Origin::Pulled,
        &["hidden", ".wh..wh..opq", "a", "b", "a"],
    );
    let image = store
        .find(&"a.test/app".parse().unwrap(), Origin::Pulled)
        .await;
    let layers = image.unwrap().unwrap().layers;
    let files = layers.iter().map(|layer| names_in(layer).unwrap().concat());
    assert_eq!(Vec::from_iter(files), ["", "b", "a"]);
}

#[tokio::test]
async fn a_manifest_without_end_is_given_up() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let server = std::thread::spawn(move || {
        loop {
            let (mut stream, _) = listener.accept().unwrap();
            let head = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: String = head.take_while(|line| !line.is_empty()).collect();
            let answer = b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n";
            stream.write_all(answer).unwrap();
            if head.contains("/manifests/") {
                let mebibyte = vec![b' '; 1 << 20];
                return (0..1024).all(|_| stream.write_all(&mebibyte).is_ok());
            }
        }
    });
    let name = format!("{host}/app").parse().unwrap();
    let endpoint = ImagesConfig::default().origin(&host);
    let repository = Repository::open(&endpoint, &name, None).await.unwrap();
    let refusal = repository.manifest(&name).await.unwrap_err();
    assert_eq!(refusal.to_string(), "its answer is far too long");
    let sent_all = tokio::task::spawn_blocking(|| server.join().unwrap());
    assert!(!sent_all.await.unwrap());
}

#[tokio::test]
async fn an_errand_is_shared_and_ends_when_its_last_asker_leaves() {
    let errands = errands::Errands::default();
    let (alive, mut ended) = tokio::sync::mpsc::channel::<()>(1);
    let endless = async move {
        let _alive = alive;
        std::future::pending().await
    };
    let mut first = Box::pin(errands.join("key", endless));
    let mut second = Box::pin(errands.join("key", async { Ok(2) }));
    assert!(futures::poll!(&mut first).is_pending() && futures::poll!(&mut second).is_pending());
    drop(first);
    tokio::task::yield_now().await;
    assert!(futures::poll!(&mut second).is_pending() && !ended.is_closed());
    drop(second);
    assert_eq!(ended.recv().await, None);
    assert_eq!(errands.join("key", async { Ok(3) }).await.unwrap(), 3);
}
