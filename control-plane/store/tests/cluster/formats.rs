//! Folders that earlier releases wrote must open, whole, in this one.
//!
//! Each archive in `tests/formats` is a lone member's folder after [`fill`], with part of its state
//! in the snapshot and part in the log. The test never writes an archive: a new format adds one.

use std::{fs, path::Path, process::Command, time::Duration};

use quorumpi_store::{Change, Config, Entry, FORMAT_VERSION, Fence, Store, Terms, Write};
use tempfile::TempDir;

use crate::{HOUR, create, create_many, members::Members};

/// Makes every kind of change, before a snapshot and again after it.
async fn fill(store: &Store) {
    for part in ["snapshot", "log"] {
        let change = async |name: &str, change| {
            let key = format!("{part}/{name}");
            let expect = store.local().get(&key).map(|entry| entry.revision);
            store.write(Write::new(key, change, expect)).await.unwrap()
        };
        let claim = |period| {
            let ends_with = Some("cp2".into());
            Change::Claim(
                "lease".into(),
                Terms {
                    holder: "holder".into(),
                    period,
                    grace: None,
                    ends_with,
                },
            )
        };
        let expiring = change("expired", claim(Duration::ZERO)).await;
        store.watch(part, expiring).unwrap().next().await.unwrap();
        let epoch = change("held", claim(HOUR)).await;
        for (name, then) in [
            ("excused", Change::Excuse),
            ("released", Change::Release("free".into())),
            ("deleted", Change::Delete),
        ] {
            change(name, claim(HOUR)).await;
            change(name, then).await;
        }
        let guarded = Write {
            guards: vec![("absent".into(), None)],
            fence: Some(Fence {
                key: format!("{part}/held"),
                epoch,
            }),
            ..create(&format!("{part}/guarded"))
        };
        store.write(guarded).await.unwrap();
        create_many(
            store,
            &format!("{part}/plain"),
            if part == "snapshot" { 70 } else { 5 },
        )
        .await;
    }
}

async fn open(dir: &Path) -> Store {
    Store::open(Config {
        snapshot_every: 64,
        ..Config::single(dir)
    })
    .await
    .unwrap()
}

async fn contents(store: &Store) -> Vec<Entry> {
    let entries = store.read().await.unwrap().list("").entries;
    entries.iter().map(|entry| Entry::clone(entry)).collect()
}

fn unpack(name: &str) -> TempDir {
    let dir = TempDir::new().unwrap();
    let archive = format!("{}/tests/formats/{name}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    let unpacked = Command::new("tar")
        .args(["-xzf", &archive])
        .current_dir(&dir)
        .status();
    assert!(unpacked.unwrap().success(), "{archive}");
    dir
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_in_each_released_format_opens_with_all_that_it_held() {
    let fresh = TempDir::new().unwrap();
    let reference = open(fresh.path()).await;
    fill(&reference).await;
    for format in 1..=FORMAT_VERSION {
        let dir = unpack(&format.to_string());
        let store = open(dir.path()).await;
        assert_eq!(
            contents(&store).await,
            contents(&reference).await,
            "format {format}"
        );
        store.write(create("and it takes writes")).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_that_was_cut_off_is_finished_at_the_next_start() {
    let dir = unpack("1");
    let identity = dir.path().join("member.json");
    let old = fs::read(&identity).unwrap();
    let store = open(dir.path()).await;
    let before = contents(&store).await;
    store.shutdown().await;

    // The log has its new version, and the file that would replace member.json is half written.
    fs::write(&identity, old).unwrap();
    fs::write(dir.path().join("member.new"), "{").unwrap();
    for _ in 0..2 {
        let store = open(dir.path()).await;
        assert_eq!(contents(&store).await, before);
        assert!(
            fs::read_to_string(&identity)
                .unwrap()
                .contains(&format!(r#""format": {FORMAT_VERSION}"#))
        );
        store.shutdown().await;
    }
}

/// `1-trio` holds three members' folders, after 100 writes.
#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_from_format_1_keeps_its_ids_and_can_replace_a_member() {
    let (old, mut members) = (unpack("1-trio"), Members::blank(3));
    for n in 0..3 {
        fs::rename(old.path().join(&members.peers[n].name), members.dir(n)).unwrap();
        members.restart(n).await;
    }
    assert_eq!(members.voters(&[0, 1, 2]).await, [1, 2, 3]);
    members.wipe(0).await;
    members.restart(0).await;
    assert_eq!(members.voters(&[0, 1, 2]).await, [4, 2, 3]);
    assert_eq!(contents(&members.get(0)).await.len(), 100);
}
