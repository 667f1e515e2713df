//! The store's promises, kept by whole members.
#![allow(clippy::unwrap_used)]

mod damage;
mod disasters;
mod formats;
mod founding;
mod handover;
mod members;
mod membership;
mod moving;
mod power;
mod rejoining;
mod writer;

use std::time::Duration;

use members::{Members, until};
use quorumpi_store::{
    Change, Config, Error, Fence, LeaseState, MAX_WRITE_BYTES, Revision, Store, Terms, Write,
};

fn create(key: &str) -> Write {
    Write::new(key, Change::Put(format!("value of {key}").into()), None)
}

async fn create_many(store: &Store, prefix: &str, count: usize) {
    for n in 0..count {
        store
            .write(create(&format!("{prefix}{n:03}")))
            .await
            .unwrap();
    }
}

async fn claim(store: &Store, key: &str, period: Duration, grace: Option<Duration>) -> Revision {
    let terms = Terms {
        holder: "holder".into(),
        period,
        grace,
        ends_with: None,
    };
    store
        .write(Write::new(key, Change::Claim("lease".into(), terms), None))
        .await
        .unwrap()
}

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(flavor = "multi_thread")]
async fn a_write_through_one_member_is_read_through_every_other() {
    let members = Members::start(3).await;
    for n in 0..30 {
        let key = n.to_string();
        let revision = members.get(n % 3).write(create(&key)).await.unwrap();
        let view = members.get((n + 1) % 3).read().await.unwrap();
        assert_eq!(view.get(&key).unwrap().revision, revision);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_that_meet_the_leaders_end_are_each_made_exactly_once() {
    let mut members = Members::start(3).await;
    let leader = members.leader().await;
    let follower = members.get((leader + 1) % 3);
    let writers: Vec<_> = (0..4)
        .map(|writer| {
            let store = follower.clone();
            tokio::spawn(async move { create_many(&store, &format!("{writer}/"), 50).await })
        })
        .collect();
    until("some writes", || {
        (follower.local().revision() > 20).then_some(())
    })
    .await;
    members.stop(leader).await;
    for writer in writers {
        writer.await.unwrap();
    }
    let listing = follower.read().await.unwrap().list("");
    assert_eq!((listing.entries.len(), listing.revision), (200, 201));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_missed_a_compaction_catches_up_from_a_snapshot() {
    let mut members = Members::start(3).await;
    let leader = members.leader().await;
    let absent = (leader + 1) % 3;
    members.stop(absent).await;
    create_many(&members.get(leader), "", 300).await;
    assert!(!members.dir(absent).join("snapshot").exists());

    members.restart(absent).await;
    let expected = members.get(leader).local().list("").entries;
    members.leader().await;
    assert_eq!(
        members.get(absent).read().await.unwrap().list("").entries,
        expected
    );
    // Replaying the log would have left it a full history of 100 events.
    assert!(matches!(
        members.get(absent).watch("", 205),
        Err(Error::Compacted { .. })
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_start_rebuilds_the_state_and_excuses_leases_with_a_grace() {
    let mut members = Members::start(3).await;
    create_many(&members.get(0), "key", 100).await;
    claim(&members.get(0), "node", HOUR, Some(HOUR)).await;
    let before = members.get(0).local().list("key").entries;
    for n in 0..3 {
        members.stop(n).await;
    }
    for n in [2, 1] {
        members.restart(n).await;
    }
    members.leader().await;
    let view = members.get(2).read().await.unwrap();
    assert_eq!(view.list("key").entries, before);
    assert_eq!(members.get(2).renew("node", "holder").await, Ok(None));
    let node = members.get(2).read().await.unwrap().get("node").unwrap();
    assert_eq!(node.lease.as_ref().unwrap().state, LeaseState::Excused);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_majority_every_call_and_watch_says_why() {
    let mut members = Members::start(3).await;
    let survivor = members.get(0);
    let revision = survivor.write(create("kept")).await.unwrap();
    let mut watch = survivor.watch("", revision).unwrap();
    members.stop(1).await;
    members.stop(2).await;

    let ended = watch.next().await.unwrap_err().to_string();
    assert!(
        ended.starts_with("no quorum: 1 of 3 members reachable (cp2"),
        "{ended}"
    );
    assert!(matches!(survivor.read().await, Err(Error::NoQuorum(_))));
    assert!(matches!(
        survivor.write(create("lost")).await,
        Err(Error::NoQuorum(_))
    ));
    assert!(survivor.local().get("kept").is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_resumes_on_another_member_until_the_history_runs_out() {
    let members = Members::start(3).await;
    let first = members.get(0).write(create("watched/a")).await.unwrap();
    members.get(0).write(create("other")).await.unwrap();
    let second = members.get(0).write(create("watched/b")).await.unwrap();

    let mut watch = members.get(1).watch("watched/", first).unwrap();
    let events = watch.next().await.unwrap();
    assert_eq!(
        events
            .iter()
            .map(|event| event.revision)
            .collect::<Vec<_>>(),
        [second]
    );
    create_many(&members.get(1), "watched/", 101).await;
    assert!(matches!(watch.next().await, Err(Error::Compacted { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn renewals_change_no_revision_and_outlast_the_leader() {
    let mut members = Members::start(3).await;
    let leader = members.leader().await;
    let follower = members.get((leader + 1) % 3);
    let epoch = claim(&follower, "lease", HOUR, None).await;
    assert_eq!(follower.renew("lease", "holder").await, Ok(Some(epoch)));
    members.stop(leader).await;
    assert_eq!(follower.renew("lease", "holder").await, Ok(Some(epoch)));
    assert_eq!(follower.renew("lease", "another").await, Ok(None));
    assert!(follower.renewals().await.unwrap().contains_key("lease"));
    assert_eq!(follower.read().await.unwrap().revision(), epoch);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_holders_lease_expires_as_an_event_and_its_writes_are_fenced_off() {
    let members = Members::start(1).await;
    let store = members.get(0);
    let epoch = claim(&store, "lease", Duration::from_millis(100), None).await;
    let events = store.watch("lease", epoch).unwrap().next().await.unwrap();
    assert!(
        events[0]
            .after
            .as_ref()
            .unwrap()
            .lease
            .as_ref()
            .unwrap()
            .has_expired()
    );
    let stale = Write {
        fence: Some(Fence {
            key: "lease".into(),
            epoch,
        }),
        ..create("late")
    };
    assert!(matches!(
        store.write(stale).await,
        Err(Error::Fenced { .. })
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_write_is_replicated_and_a_larger_one_refused() {
    let members = Members::start(3).await;
    let sized = |size| Write::new("k", Change::Put(vec![7; size].into()), None);
    let refused = members.get(0).write(sized(MAX_WRITE_BYTES)).await;
    assert!(matches!(refused, Err(Error::TooLarge { .. })));
    members
        .get(0)
        .write(sized(MAX_WRITE_BYTES - 1))
        .await
        .unwrap();
    assert!(members.get(1).read().await.unwrap().get("k").is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_from_the_same_ca_is_not_enough_to_be_a_member() {
    let mut members = Members::start(3).await;
    members.stop(2).await;
    let impostor = Config {
        tls: Some(members.tls("worker1")),
        ..members.config(2)
    };
    members.open(2, impostor).await.unwrap();
    members.get(0).write(create("secret")).await.unwrap();
    assert!(matches!(
        members.get(2).read().await,
        Err(Error::NoQuorum(_))
    ));
    assert!(members.get(2).local().get("secret").is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn files_of_another_member_or_a_later_format_are_refused() {
    let mut members = Members::start(2).await;
    members.stop(0).await;
    members.stop(1).await;
    let swapped = Config {
        dir: members.dir(1),
        ..members.config(0)
    };
    let refusal = members.open(0, swapped).await.unwrap_err().to_string();
    assert!(refusal.contains("it belongs to cp2"), "{refusal}");

    std::fs::write(members.dir(0).join("member.json"), r#"{"format": 99}"#).unwrap();
    let refusal = members
        .open(0, members.config(0))
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("is in format 99"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_whose_log_has_vanished_does_not_start() {
    let mut members = Members::start(1).await;
    members.stop(0).await;
    std::fs::remove_dir_all(members.dir(0).join("log")).unwrap();
    for _ in 0..2 {
        let refusal = members
            .open(0, members.config(0))
            .await
            .unwrap_err()
            .to_string();
        assert!(refusal.contains("the log is gone"), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bare_majority_of_any_size_elects_a_leader_however_late_its_last_member_comes() {
    for count in [2, 4, 5, 7] {
        let mut members = Members::start(count).await;
        members.get(0).write(create("kept")).await.unwrap();
        for n in 0..count.into() {
            members.stop(n).await;
        }
        let last = usize::from(count / 2);
        for n in 0..last {
            members.restart(n).await;
        }
        members.get(0).quorum_lost().await;
        members.restart(last).await;
        members.leader().await;
        assert!(
            members
                .get(last)
                .read()
                .await
                .unwrap()
                .get("kept")
                .is_some()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_hears_everyone_but_the_leader_says_that_it_is_behind() {
    let mut members = Members::start(3).await;
    let leader = members.leader().await;
    let outcast = (leader + 1) % 3;
    members.stop(outcast).await;
    let mut config = members.config(outcast);
    config.members[leader].address.set_port(23801);
    members.open(outcast, config).await.unwrap();

    let store = members.get(outcast);
    until("its refusal", || {
        (store.check_quorum() == Err(Error::LeftBehind)).then_some(())
    })
    .await;
    let shunned = || {
        let status = members.get(leader).status();
        (status.members[outcast].reachable && !status.members[outcast].serving).then_some(status)
    };
    let status = until("the leader to hear of it", shunned).await;
    assert_eq!(status.leader, Some(status.name));
}
