//! Properties of the decoders of the log, snapshots and backups: what is written reads back, damage
//! is noticed, and no bytes cause a panic.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use openraft::{EntryPayload, vote::leader_id_std::CommittedLeaderId};
use proptest::{collection, option, prelude::*, sample::Index};

use crate::{
    Backup, Change, Entry, Lease, LeaseState, Terms, Write,
    proposals::Proposal,
    raft::{LogEntry, LogId, snapshot, writer},
    replica::Replica,
    state::Command,
};

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    collection::vec(any::<u8>(), 0..64)
}

fn time() -> impl Strategy<Value = SystemTime> {
    any::<u64>().prop_map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos))
}

fn terms() -> impl Strategy<Value = Terms> {
    any::<(String, Duration, Option<Duration>, Option<String>)>().prop_map(
        |(holder, period, grace, ends_with)| Terms {
            holder,
            period,
            grace,
            ends_with,
        },
    )
}

fn entries() -> impl Strategy<Value = Vec<Arc<Entry>>> {
    let state = prop_oneof![
        Just(LeaseState::Held),
        Just(LeaseState::Excused),
        option::of(time()).prop_map(|last_renewal| LeaseState::Expired { last_renewal }),
    ];
    let lease = (terms(), any::<u64>(), state).prop_map(|(terms, epoch, state)| Lease {
        terms,
        epoch,
        state,
    });
    let rest = (bytes(), any::<u64>(), option::of(lease));
    collection::btree_map(".{0,8}", rest, 0..6).prop_map(|entries| {
        let entry = |(key, (value, revision, lease)): (String, (Vec<u8>, _, _))| Entry {
            key,
            value: value.into(),
            revision,
            lease,
        };
        entries.into_iter().map(entry).map(Arc::new).collect()
    })
}

fn log_entry() -> impl Strategy<Value = LogEntry> {
    let change = prop_oneof![
        Just(Change::Delete),
        bytes().prop_map(|value| Change::Put(value.into())),
        (bytes(), terms()).prop_map(|(value, terms)| Change::Claim(value.into(), terms)),
    ];
    let write = (".{0,8}", change, any::<Option<u64>>());
    let command = prop_oneof![
        write.prop_map(|(key, change, expect)| Command::Write(Write::new(key, change, expect))),
        (any::<u64>(), entries()).prop_map(|(id, entries)| Command::Stage { id, entries }),
        Just(Command::ColdStart),
    ];
    (any::<[u64; 3]>(), time(), command).prop_map(|([id, term, index], time, command)| LogEntry {
        log_id: LogId::new(CommittedLeaderId::new(term), index),
        payload: EntryPayload::Normal(Proposal {
            id,
            term,
            time,
            command,
        }),
    })
}

prop_compose! {
    fn backup()(
        lineage in any::<Vec<u64>>(),
        time in time(),
        revision in 0..1_u64 << 50,
        entries in entries(),
        attachment in any::<(String, String)>(),
    ) -> Backup {
        let attachments = BTreeMap::from([attachment]);
        Backup { lineage, time, revision, members: Vec::new(), attachments, entries }
    }
}

prop_compose! {
    fn contents()(
        entries in entries(),
        time in time(),
        (revision, cluster) in any::<(u64, Option<u64>)>(),
    ) -> snapshot::Contents {
        snapshot::Contents { entries, time, revision, cluster, ..Replica::new(0).capture() }
    }
}

/// One way to spoil a file: a changed byte, a cut, or more at its end.
fn spoil(file: &[u8], (way, at, mask): (u8, Index, u8)) -> Vec<u8> {
    let (mut file, at) = (file.to_vec(), at.index(file.len()));
    match way {
        0 => file[at] ^= mask,
        1 => file.truncate(at),
        _ => file.push(mask),
    }
    file
}

fn damage() -> impl Strategy<Value = (u8, Index, u8)> {
    (0..3_u8, any::<Index>(), 1..=u8::MAX)
}

/// Gives spoilt contents the right checksum, so that they reach the decoder.
fn resealed(mut file: Vec<u8>) -> Vec<u8> {
    if let Some((header, body)) = file.split_first_chunk_mut::<16>() {
        header[12..].copy_from_slice(&crc32fast::hash(body).to_be_bytes());
    }
    file
}

proptest! {
    #[test]
    fn a_snapshot_reads_back_whole_or_not_at_all(contents in contents(), damage in damage()) {
        let file = snapshot::encode(&contents).unwrap();
        prop_assert_eq!(snapshot::decode(&file).unwrap(), contents);
        let spoilt = spoil(&file, damage);
        prop_assert!(snapshot::decode(&spoilt).is_err());
        if let Ok(other) = snapshot::decode(&resealed(spoilt)) {
            Replica::new(0).restore(other);
        }
    }

    #[test]
    fn a_backup_reads_back_whole_or_not_at_all(backup in backup(), damage in damage()) {
        let file = backup.encode().unwrap();
        prop_assert_eq!(Backup::decode(&file).unwrap(), backup);
        let spoilt = spoil(&file, damage);
        prop_assert!(Backup::decode(&spoilt).is_err());
        if let Ok(other) = Backup::decode(&resealed(spoilt)) {
            let count = other.entries.len();
            let state = crate::state::State::resume(other.revision, other.entries);
            prop_assert_eq!(state.list("").entries.len(), count);
        }
    }

    /// The table's checksums notice damage to an entry. A cut one is refused here too.
    #[test]
    fn a_log_entry_reads_back_and_no_bytes_cause_a_panic(
        entry in log_entry(),
        damage in damage(),
        noise in bytes(),
    ) {
        let value = postcard::to_stdvec(&entry).unwrap();
        prop_assert_eq!(writer::decode::<LogEntry>(&value).unwrap(), entry);
        let cut = &value[..damage.1.index(value.len())];
        prop_assert!(writer::decode::<LogEntry>(cut).is_err());
        for bytes in [spoil(&value, damage), noise] {
            if let Ok(entry) = writer::decode(&bytes) {
                Replica::new(0).apply(entry);
            }
        }
    }
}
