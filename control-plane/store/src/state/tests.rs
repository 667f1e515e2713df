use std::time::Duration;

use super::*;
use crate::Terms;

fn put(key: &str, expect: Option<Revision>) -> Write {
    Write::new(key, Change::Put("value".into()), expect)
}

fn claim(key: &str, grace: Option<Duration>, expect: Option<Revision>) -> Write {
    let terms = Terms {
        holder: "holder".into(),
        period: Duration::from_secs(1),
        grace,
        ends_with: None,
    };
    Write::new(key, Change::Claim("lease".into(), terms), expect)
}

fn apply(state: &mut State, write: Write) -> Result<Revision, Error> {
    state
        .apply(Command::Write(write))
        .map(|events| events[0].revision)
}

fn expire(state: &mut State, key: &str, revision: Revision) -> Result<Vec<Event>, Error> {
    state.apply(Command::Expire {
        key: key.into(),
        revision,
        last_renewal: None,
    })
}

#[test]
fn a_write_whose_condition_fails_changes_nothing() {
    let mut state = State::default();
    let first = apply(&mut state, put("a", None)).unwrap();
    let before = state.clone();
    let guarded = Write {
        guards: vec![("a".into(), None)],
        ..put("b", None)
    };
    for write in [put("a", None), put("a", Some(first + 1)), guarded] {
        assert_eq!(
            apply(&mut state, write),
            Err(Error::Conflict { key: "a".into() })
        );
    }
    assert_eq!(state, before);
}

#[test]
fn a_fence_holds_only_until_its_lease_expires_or_is_taken() {
    let mut state = State::default();
    let epoch = apply(&mut state, claim("lease", None, None)).unwrap();
    let fenced = |key| Write {
        fence: Some(Fence {
            key: "lease".into(),
            epoch,
        }),
        ..put(key, None)
    };
    let stale = Err(Error::Fenced {
        key: "lease".into(),
        epoch,
    });
    assert!(apply(&mut state, fenced("a")).is_ok());

    let expired = expire(&mut state, "lease", epoch).unwrap()[0].revision;
    assert_eq!(apply(&mut state, fenced("b")), stale);
    apply(&mut state, claim("lease", None, Some(expired))).unwrap();
    assert_eq!(apply(&mut state, fenced("b")), stale);
}

#[test]
fn a_cold_start_excuses_only_live_leases_that_have_a_grace() {
    let mut state = State::default();
    let grace = Some(Duration::from_secs(120));
    apply(&mut state, claim("component", None, None)).unwrap();
    let node = apply(&mut state, claim("node", grace, None)).unwrap();
    let lost = apply(&mut state, claim("lost node", grace, None)).unwrap();
    expire(&mut state, "lost node", lost).unwrap();

    let events = state.apply(Command::ColdStart).unwrap();
    let [
        Event {
            after: Some(entry), ..
        },
    ] = &events[..]
    else {
        panic!("{events:?}")
    };
    assert_eq!(entry.key, "node");
    assert_eq!(entry.lease.as_ref().unwrap().state, LeaseState::Excused);
    assert!(
        expire(&mut state, "node", node).is_err(),
        "an earlier verdict must not count"
    );
}

#[test]
fn a_list_holds_exactly_the_keys_under_its_prefix() {
    let mut state = State::default();
    for key in ["a", "b/2", "b/1", "bb"] {
        apply(&mut state, put(key, None)).unwrap();
    }
    let listing = state.list("b/");
    let keys: Vec<_> = listing.entries.iter().map(|entry| &entry.key).collect();
    assert_eq!(keys, ["b/1", "b/2"]);
    assert_eq!(listing.revision, 5);
}

fn restore(state: &mut State, id: u64, count: usize) -> Result<Vec<Event>, Error> {
    state.apply(Command::Restore {
        id,
        count,
        revision: 1,
    })
}

#[test]
fn after_a_restore_no_old_revision_or_epoch_is_good() {
    let mut state = State::default();
    let epoch = apply(&mut state, claim("node", Some(Duration::MAX), None)).unwrap();
    let kept = apply(&mut state, put("kept", None)).unwrap();
    let entries = state.list("").entries;
    let latest = apply(&mut state, put("later", None)).unwrap();
    state.apply(Command::Stage { id: 7, entries }).unwrap();
    restore(&mut state, 7, 2).unwrap();

    assert!(state.get("later").is_none());
    assert!(state.get("kept").unwrap().revision > latest + JUMP);
    assert!(apply(&mut state, put("kept", Some(kept))).is_err());
    let key = String::from("node");
    let fenced = Write {
        fence: Some(Fence { key, epoch }),
        ..put("new", None)
    };
    assert!(matches!(
        apply(&mut state, fenced),
        Err(Error::Fenced { .. })
    ));
}

#[test]
fn a_restore_that_lacks_a_part_changes_nothing() {
    let mut state = State::default();
    apply(&mut state, put("a", None)).unwrap();
    let (before, entries) = (state.clone(), state.list("").entries);
    for id in [7, 8, 7] {
        let entries = entries.clone();
        state.apply(Command::Stage { id, entries }).unwrap();
    }
    assert!(restore(&mut state, 8, 1).is_err());
    assert!(restore(&mut state, 7, 2).is_err());
    assert_eq!(state, before);
}

#[test]
fn the_hash_and_size_follow_from_the_entries_however_they_came_about() {
    let mut state = State::default();
    let first = apply(&mut state, put("a", None)).unwrap();
    let early = state.hash();
    apply(&mut state, claim("a", None, Some(first))).unwrap();
    let gone = apply(&mut state, put("b", None)).unwrap();
    apply(&mut state, Write::new("b", Change::Delete, Some(gone))).unwrap();
    assert_eq!(
        state,
        State::restore(state.revision(), state.list("").entries)
    );
    assert_ne!(state.hash(), early);
}
