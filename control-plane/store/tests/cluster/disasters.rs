//! Backups, restores, and going on from one survivor.

use quorumpi_store::{Backup, Change, Error, Store, Write};

use crate::{create, create_many, members::Members};

async fn keys(store: &Store) -> Vec<String> {
    let entries = store.read().await.unwrap().list("").entries;
    entries.iter().map(|entry| entry.key.clone()).collect()
}

/// Three members with one key, of which `cp1` has been recovered while the others are off.
async fn recovered() -> Members {
    let mut members = Members::start(3).await;
    members.voters(&[0, 1, 2]).await;
    members.get(0).write(create("kept")).await.unwrap();
    members.stop(1).await;
    members.stop(2).await;
    members.refuses(0, "no quorum").await;
    members.get(0).recover("cp1").await.unwrap();
    members.get(0).until_mended().await;
    members.stop(0).await;
    members.restart(0).await;
    members
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_reaches_every_member_and_ends_every_watch() {
    let mut members = Members::start(3).await;
    let store = members.get(0);
    // More than one log entry carries.
    for key in ["a", "b", "c"] {
        let large = Write::new(key, Change::Put(vec![7; 700_000].into()), None);
        store.write(large).await.unwrap();
    }
    let backup = Backup::decode(&store.backup().await.unwrap().encode().unwrap()).unwrap();
    let later = store.write(create("later")).await.unwrap();
    members.stop(2).await;
    members.leader().await;
    let mut watch = members.get(1).watch("", later).unwrap();

    let revision = store.restore(backup).await.unwrap();
    assert!(revision > later + 1_000_000_000);
    assert!(matches!(watch.next().await, Err(Error::Compacted { .. })));
    members.restart(2).await;
    members.voters(&[0, 1, 2]).await;
    for n in 0..3 {
        assert_eq!(keys(&members.get(n)).await, ["a", "b", "c"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_founds_a_cluster_on_blank_boards_and_on_no_other() {
    let old = Members::start(1).await;
    create_many(&old.get(0), "", 5).await;
    let backup = old.get(0).backup().await.unwrap();
    let refusal = backup.clone().plant(&old.dir(0), &old.peers[0], &[]);
    assert!(refusal.unwrap_err().to_string().contains("holds a store"));

    let mut new = Members::blank(3);
    backup
        .plant(&new.dir(0), &new.peers[0], &new.peers[1..3])
        .unwrap();
    new.restart(0).await;
    new.join(1).await;
    new.join(2).await;
    new.voters(&[0, 1, 2]).await;
    assert_eq!(keys(&new.get(2)).await, keys(&old.get(0)).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_former_members_are_fenced_off_and_stay_so_when_the_survivor_is_off() {
    let mut members = recovered().await;
    members.get(0).write(create("new")).await.unwrap();
    members.restart(1).await;
    members.restart(2).await;
    for n in [1, 2] {
        members.get(n).write(create("lost")).await.unwrap_err();
        members.refuses(n, "is fenced off").await;
        let identity = members.dir(n).join("member.json");
        let is_noted = || {
            std::fs::read_to_string(&identity)
                .unwrap()
                .contains(r#""fenced_by": "cp"#)
        };
        crate::members::until("the fence to be noted", || is_noted().then_some(())).await;
    }
    assert_eq!(keys(&members.get(0)).await, ["kept", "new"]);

    for n in 0..3 {
        members.stop(n).await;
    }
    for n in [1, 2] {
        members.restart(n).await;
        assert!(matches!(
            members.get(n).read().await,
            Err(Error::NotAMember(_))
        ));
    }
    assert!(members.get(1).local_backup().is_ok());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recovered_cluster_grows_again_and_its_new_members_keep_the_fence() {
    let mut members = recovered().await;
    members.wipe(1).await;
    members
        .get(0)
        .admit(members.peers[1].clone())
        .await
        .unwrap();
    members.join(1).await;
    members.voters(&[0, 1]).await;
    assert_eq!(keys(&members.get(1)).await, ["kept"]);
    members.stop(0).await;
    members.restart(2).await;
    members
        .refuses(2, "cp2 says that the cluster has been recovered")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn recovery_is_refused_with_a_quorum_or_a_better_survivor() {
    let mut members = Members::start(5).await;
    members.voters(&[0, 1, 2, 3, 4]).await;
    let refusal = members.get(0).recover("cp1").await.unwrap_err().to_string();
    assert!(refusal.contains("has a quorum"), "{refusal}");

    members.stop(0).await;
    members.leader().await;
    members.get(1).write(create("not on cp1")).await.unwrap();
    for n in 1..5 {
        members.stop(n).await;
    }
    for n in [0, 1] {
        members.restart(n).await;
    }
    for n in [0, 1] {
        members.refuses(n, "no quorum: 2 of 5").await;
    }
    let refusal = members.get(0).recover("cp1").await.unwrap_err().to_string();
    assert!(refusal.contains("cp2 has survived too"), "{refusal}");

    let asked = members.get(0).recover("cp2").await;
    assert!(
        matches!(asked, Ok(()) | Err(Error::UnknownFate(_))),
        "{asked:?}"
    );
    members.get(1).until_mended().await;
    members.stop(1).await;
    members.restart(1).await;
    assert_eq!(keys(&members.get(1)).await, ["not on cp1"]);
    members.refuses(0, "is fenced off").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_from_a_seed_can_be_cut_off_and_repeated() {
    let old = Members::start(1).await;
    old.get(0).write(create("kept")).await.unwrap();
    let (backup, mut new) = (old.get(0).backup().await.unwrap(), Members::blank(1));
    backup.plant(&new.dir(0), &new.peers[0], &[]).unwrap();
    let seed = std::fs::read(new.dir(0).join("seed")).unwrap();
    for _ in 0..3 {
        std::fs::write(new.dir(0).join("seed"), &seed).unwrap();
        new.restart(0).await;
        assert_eq!(keys(&new.get(0)).await, ["kept"]);
        new.stop(0).await;
    }
}
