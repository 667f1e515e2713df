//! What a card can do to a member's files, on real sled.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use quorumpi_store::{Change, Config, Error, QUOTA_BYTES, Store, Write};
use tempfile::TempDir;

use crate::{
    create, create_many,
    members::{Members, until},
};

type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Every file in a folder, by its path within that.
fn files(dir: &Path) -> Files {
    let mut found = Files::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        match entry.path().is_dir() {
            true => found.extend(
                files(&entry.path())
                    .into_iter()
                    .map(|(p, b)| (name.join(p), b)),
            ),
            false => drop(found.insert(name, fs::read(entry.path()).unwrap())),
        }
    }
    found
}

fn folder_of(files: &Files) -> TempDir {
    let dir = TempDir::new().unwrap();
    for (path, bytes) in files {
        let path = dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    dir
}

/// sled's newest journal, to which each flush adds a record.
fn journal(files: &Files) -> PathBuf {
    let mut paths = files.keys().rev();
    let is_journal = |path: &&PathBuf| path.to_str().unwrap().starts_with("log/metadata/log_");
    paths.find(is_journal).unwrap().clone()
}

/// The files of a lone member that holds 80 keys, some in its snapshot and some in its log.
async fn lone_member() -> Files {
    let mut members = Members::start(1).await;
    create_many(&members.get(0), "", 80).await;
    let snapshot = members.dir(0).join("snapshot");
    until("a snapshot", || snapshot.exists().then_some(())).await;
    members.stop(0).await;
    files(&members.dir(0))
}

async fn keys_in(dir: &Path) -> Result<usize, String> {
    let store = Store::open(Config::single(dir)).await;
    let store = store.map_err(|error| error.to_string())?;
    let count = store.read().await.unwrap().list("").entries.len();
    store.shutdown().await;
    Ok(count)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_torn_end_of_the_log_is_dropped_and_all_before_it_kept() {
    let whole = lone_member().await;
    let path = journal(&whole);
    for torn in [&whole[&path][..20], &[0; 512], &[0xff; 3]] {
        let mut files = whole.clone();
        files.get_mut(&path).unwrap().extend(torn);
        let dir = folder_of(&files);
        for _ in 0..2 {
            assert_eq!(keys_in(dir.path()).await, Ok(80));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn whichever_file_is_spoilt_the_member_has_every_key_or_does_not_start() {
    let whole = lone_member().await;
    let mut refused = 0;
    for (path, bytes) in whole.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let flipped = |at: usize| {
            let mut bytes = bytes.clone();
            bytes[at] ^= 0x10;
            Some(bytes)
        };
        let (middle, last) = (bytes.len() / 2, bytes.len() - 1);
        let cut = Some(bytes[..middle].to_vec());
        for spoilt in [flipped(0), flipped(middle), flipped(last), cut, None] {
            let mut files = whole.clone();
            files.remove(path);
            files.extend(spoilt.map(|bytes| (path.clone(), bytes)));
            match keys_in(folder_of(&files).path()).await {
                Ok(count) => assert_eq!(count, 80, "{path:?}"),
                Err(why) => {
                    assert!(why.contains("rebuild from a backup"), "{path:?}: {why}");
                    refused += 1;
                }
            }
        }
    }
    assert!(refused >= 20, "{refused}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_while_sled_opens_loses_nothing() {
    let dir = folder_of(&lone_member().await);
    // This is how it leaves its files between merging its journals and starting the next.
    drop(
        sled::Config::new()
            .path(dir.path().join("log"))
            .flush_every_ms(None)
            .open::<16>()
            .unwrap(),
    );
    fs::remove_file(dir.path().join(journal(&files(dir.path())))).unwrap();
    for _ in 0..2 {
        assert_eq!(keys_in(dir.path()).await, Ok(80));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_member_gives_no_vote_and_returns_under_a_new_id() {
    let mut members = Members::start(3).await;
    members.voters(&[0, 1, 2]).await;
    members.stop(0).await;
    members.leader().await;
    members
        .get(1)
        .write(create("on cp2 and cp3 alone"))
        .await
        .unwrap();
    members.stop(1).await;
    members.stop(2).await;
    let mut spoilt = files(&members.dir(2));
    let path = journal(&spoilt);
    spoilt.get_mut(&path).unwrap()[30] ^= 1;
    fs::write(members.dir(2).join(&path), &spoilt[&path]).unwrap();

    // With cp3's vote, cp1 would lead without the write.
    members.restart(0).await;
    members.restart(2).await;
    members
        .refuses(2, "needs a majority of its present members")
        .await;
    assert!(matches!(
        members.get(0).read().await,
        Err(Error::NoQuorum(_))
    ));
    let lot = fs::read_dir(members.dir(2).join("set-aside"))
        .unwrap()
        .next();
    assert_eq!(files(&lot.unwrap().unwrap().path()), spoilt);

    members.restart(1).await;
    assert_eq!(members.voters(&[0, 1, 2]).await, [1, 2, 4]);
    assert!(
        members
            .get(2)
            .read()
            .await
            .unwrap()
            .get("on cp2 and cp3 alone")
            .is_some()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_that_is_spoilt_under_a_running_leader_is_written_anew() {
    let mut members = Members::start(1).await;
    create_many(&members.get(0), "", 80).await;
    let snapshot = members.dir(0).join("snapshot");
    until("a snapshot", || snapshot.exists().then_some(())).await;
    fs::write(snapshot, "spoilt").unwrap();
    members
        .get(0)
        .admit(members.peers[1].clone())
        .await
        .unwrap();
    members.join(1).await;
    members.voters(&[0, 1]).await;
    assert_eq!(
        members.get(1).read().await.unwrap().list("").entries.len(),
        80
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn files_of_another_cluster_or_a_later_format_are_refused_untouched() {
    let (own, other) = (lone_member().await, lone_member().await);
    let with_theirs = |name: &str| {
        let mut mixed = own.clone();
        mixed.retain(|path, _| !path.starts_with(name));
        mixed.extend(
            other
                .clone()
                .into_iter()
                .filter(|(path, _)| path.starts_with(name)),
        );
        mixed
    };
    let from_the_future = |name: &str, at: usize| {
        let mut files = own.clone();
        files.get_mut(Path::new(name)).unwrap()[at] = 99;
        files
    };
    for (mixed, words) in [
        (
            with_theirs("snapshot"),
            "the snapshot is another member's or another cluster's",
        ),
        (
            with_theirs("log"),
            "the log is another member's or another cluster's",
        ),
        (from_the_future("snapshot", 11), "is in format 99"),
        (from_the_future("log/seal", 12), "is in format 99"),
    ] {
        // It has peers, so it would set damaged files aside.
        let (dir, mut members) = (folder_of(&mixed), Members::blank(3));
        let config = Config {
            dir: dir.path().into(),
            ..members.config(0)
        };
        let refusal = members.open(0, config).await.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
        assert!(
            files(dir.path()) == mixed,
            "{words}: the files have changed"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn members_notice_one_whose_state_differs() {
    let mut members = Members::start(3).await;
    create_many(&members.get(2), "", 80).await;
    let path = members.dir(2).join("snapshot");
    until("a snapshot", || path.exists().then_some(())).await;
    members.stop(2).await;
    // A bit that flips in memory is saved under a good checksum.
    let mut file = fs::read(&path).unwrap();
    let at = file
        .windows(8)
        .position(|bytes| bytes == b"value of")
        .unwrap();
    file[at] ^= 1;
    let checksum = crc32fast::hash(&file[16..]);
    file[12..16].copy_from_slice(&checksum.to_be_bytes());
    fs::write(&path, file).unwrap();
    members.restart(2).await;

    let differs = |n: usize, name| members.get(n).health(name).unwrap().differs_at;
    for (n, name) in [(0, "cp3"), (1, "cp3"), (2, "cp1"), (2, "cp2")] {
        until("a difference", || differs(n, name)).await;
    }
    assert_eq!(differs(0, "cp2"), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_store_refuses_writes_and_takes_them_again_after_a_delete() {
    let members = Members::start(1).await;
    let (store, value) = (members.get(0), bytes::Bytes::from(vec![7; 1 << 20]));
    let put = |n: usize| store.write(Write::new(n.to_string(), Change::Put(value.clone()), None));
    let (fitting, mut last) = ((QUOTA_BYTES >> 20) - 1, 0);
    for n in 0..fitting {
        last = put(n).await.unwrap();
    }
    let refusal = put(fitting).await.unwrap_err().to_string();
    assert!(
        refusal.starts_with("the store is full: it holds 63.0 of its 64 MiB"),
        "{refusal}"
    );
    let delete = Write::new((fitting - 1).to_string(), Change::Delete, Some(last));
    store.write(delete).await.unwrap();
    put(fitting).await.unwrap();
}
