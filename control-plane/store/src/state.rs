//! The state machine: commands in, events out.
//!
//! Nothing here reads a clock, a disk or the network. Every member feeds it the same commands in
//! the same order, so every member arrives at the same keys, values and revisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use crate::{
    Change, Entry, Error, Event, Fence, Lease, LeaseState, Listing, Revision, Write, flaw::Flaw,
};

/// How far the revision jumps when the state goes back, so as to pass all that a client has seen.
const JUMP: Revision = 1_000_000_000;

/// What the log carries. Part of the format on disk: see [`crate::model`].
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) enum Command {
    /// A caller's write.
    Write(Write),
    /// The leader has not heard from the holder of the lease on `key`, as it stood at `revision`.
    Expire {
        key: String,
        revision: Revision,
        last_renewal: Option<SystemTime>,
    },
    /// The whole cluster was off, so every holder that has a grace is excused.
    ColdStart,
    /// Changes nothing. Like every proposal, it logs the time.
    Stamp,
    /// Brings some of the entries for the restore `id`.
    Stage { id: u64, entries: Vec<Arc<Entry>> },
    /// Replaces the state with the `count` entries staged, from a backup taken at `revision`.
    Restore {
        id: u64,
        count: usize,
        revision: Revision,
    },
}

/// The entries that a restore has brought so far.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct Staged {
    id: u64,
    entries: Vec<Arc<Entry>>,
}

impl Command {
    /// Roughly the bytes that it takes in the log.
    pub fn size(&self) -> usize {
        let write = match self {
            Self::Write(write) => write,
            Self::Stage { entries, .. } => return entries.iter().map(|e| e.size()).sum(),
            _ => return 0,
        };
        let value = match &write.change {
            Change::Put(value) | Change::Release(value) => value.len(),
            Change::Claim(value, terms) => value.len() + terms.holder.len(),
            Change::Delete | Change::Excuse => 0,
        };
        write.key.len() + value
    }
}

/// All keys and values at one revision.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) struct State {
    revision: Revision,
    entries: BTreeMap<String, Arc<Entry>>,
    /// The keys with an unexpired lease, so that the leader need not search for them.
    leased: BTreeSet<String>,
    bytes: usize,
    /// The sum of the entries' checksums, which one change updates without reading the rest.
    hash: u64,
    pub staged: Staged,
}

impl Default for State {
    /// Revisions start at 1, which leaves 0 free to mean "any" to callers.
    fn default() -> Self {
        Self::restore(1, Vec::new())
    }
}

impl State {
    /// The state that a snapshot recorded.
    pub fn restore(revision: Revision, entries: Vec<Arc<Entry>>) -> Self {
        let mut state = Self {
            revision,
            entries: BTreeMap::new(),
            leased: BTreeSet::new(),
            bytes: 0,
            hash: 0,
            staged: Staged::default(),
        };
        for entry in entries {
            state.set(entry.key.clone(), Some(entry));
        }
        state
    }

    /// The state that goes on from old entries, in a cluster that has passed `revision`.
    ///
    /// Each entry is written anew, far ahead. So nothing that a client has read or been granted
    /// is good for a write, and holders of leases must claim them again.
    pub fn resume(revision: Revision, entries: Vec<Arc<Entry>>) -> Self {
        let mut state = Self::restore(revision + JUMP, Vec::new());
        for entry in entries {
            let mut entry = Arc::unwrap_or_clone(entry);
            entry.revision = state.revision + 1;
            if let Some(lease) = entry.lease.as_mut().filter(|lease| !lease.has_expired()) {
                lease.epoch = entry.revision;
                lease.state = match lease.terms.grace {
                    Some(_) => LeaseState::Excused,
                    None => LeaseState::Expired { last_renewal: None },
                };
            }
            state.replace(entry.key.clone(), Some(entry));
        }
        state
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn hash(&self) -> u64 {
        self.hash
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn get(&self, key: &str) -> Option<&Arc<Entry>> {
        self.entries.get(key)
    }

    pub fn list(&self, prefix: &str) -> Listing {
        let onwards = self
            .entries
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let under = onwards.take_while(|(key, _)| key.starts_with(prefix));
        Listing {
            revision: self.revision,
            entries: under.map(|(_, entry)| entry.clone()).collect(),
        }
    }

    /// The entries whose lease has not expired.
    pub fn leased(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.leased.iter().filter_map(|key| self.get(key))
    }

    /// Carries out a command, or refuses it and changes nothing.
    pub fn apply(&mut self, command: Command) -> Result<Vec<Event>, Error> {
        match command {
            Command::Write(write) => Ok(vec![self.write(write)?]),
            Command::Expire {
                key,
                revision,
                last_renewal,
            } => {
                self.check(&key, Some(revision))?;
                Ok(vec![self.set_lease_state(
                    key,
                    LeaseState::Expired { last_renewal },
                )?])
            }
            Command::Stamp => Ok(Vec::new()),
            Command::Stage { id, entries } => {
                if std::mem::replace(&mut self.staged.id, id) != id {
                    self.staged.entries.clear();
                }
                self.staged.entries.extend(entries);
                Ok(Vec::new())
            }
            Command::Restore {
                id,
                count,
                revision,
            } => {
                if self.staged.id != id {
                    return Err(interrupted());
                }
                let Staged { entries, .. } = std::mem::take(&mut self.staged);
                if entries.len() != count {
                    return Err(interrupted());
                }
                *self = Self::resume(self.revision.max(revision), entries);
                Ok(Vec::new())
            }
            Command::ColdStart => {
                let excusable = |lease: &Lease| lease.terms.grace.is_some();
                let away = self
                    .leased()
                    .filter(|e| e.lease.as_ref().is_some_and(excusable));
                let keys: Vec<_> = away.map(|entry| entry.key.clone()).collect();
                let excuse = |key| self.set_lease_state(key, LeaseState::Excused);
                keys.into_iter().map(excuse).collect()
            }
        }
    }

    fn write(&mut self, write: Write) -> Result<Event, Error> {
        if let Some(fence) = write.fence {
            self.check_fence(fence)?;
        }
        self.check(&write.key, write.expect)?;
        for (key, expect) in &write.guards {
            self.check(key, *expect)?;
        }
        let (key, revision) = (write.key, self.revision + 1);
        let (value, lease) = match write.change {
            Change::Put(value) => (value, self.get(&key).and_then(|old| old.lease.clone())),
            Change::Release(value) => (value, None),
            Change::Claim(value, terms) => {
                let lease = Lease {
                    terms,
                    epoch: revision,
                    state: LeaseState::Held,
                };
                (value, Some(lease))
            }
            Change::Excuse => return self.set_lease_state(key, LeaseState::Excused),
            Change::Delete if write.expect.is_none() => return Err(Error::Conflict { key }),
            Change::Delete => return Ok(self.replace(key, None)),
        };
        Ok(self.replace(
            key.clone(),
            Some(Entry {
                key,
                value,
                revision,
                lease,
            }),
        ))
    }

    fn check(&self, key: &str, expect: Option<Revision>) -> Result<(), Error> {
        if self.get(key).map(|entry| entry.revision) == expect {
            return Ok(());
        }
        Err(Error::Conflict { key: key.into() })
    }

    /// This is what makes leases safe. A holder that was paused, or cut off, may believe that it
    /// is still the active one; but its writes reach this point after the change that ended its
    /// lease, on every member alike.
    fn check_fence(&self, Fence { key, epoch }: Fence) -> Result<(), Error> {
        match self.get(&key).and_then(|entry| entry.lease.as_ref()) {
            Some(lease) if lease.epoch == epoch && !lease.has_expired() => Ok(()),
            _ if Flaw::SkipEpochCheck.is_planted() => Ok(()),
            _ => Err(Error::Fenced { key, epoch }),
        }
    }

    /// An expired lease stays expired. Only a claim, at a new epoch, brings it back.
    fn set_lease_state(&mut self, key: String, state: LeaseState) -> Result<Event, Error> {
        let Some(old) = self.get(&key).filter(|entry| is_leased(entry)) else {
            return Err(Error::Conflict { key });
        };
        let entry = Entry {
            revision: self.revision + 1,
            lease: old.lease.clone().map(|lease| Lease { state, ..lease }),
            ..Entry::clone(old)
        };
        Ok(self.replace(key, Some(entry)))
    }

    fn replace(&mut self, key: String, entry: Option<Entry>) -> Event {
        self.revision += 1;
        let after = entry.map(Arc::new);
        Event {
            revision: self.revision,
            before: self.set(key, after.clone()),
            after,
        }
    }

    /// Gives the entry that was there.
    fn set(&mut self, key: String, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
        if entry.as_deref().is_some_and(is_leased) {
            self.leased.insert(key.clone());
        } else {
            self.leased.remove(&key);
        }
        let before = match entry {
            Some(entry) => {
                self.bytes += entry.size();
                self.hash = self.hash.wrapping_add(checksum(&entry));
                self.entries.insert(key, entry)
            }
            None => self.entries.remove(&key),
        }?;
        self.bytes -= before.size();
        self.hash = self.hash.wrapping_sub(checksum(&before));
        Some(before)
    }
}

fn interrupted() -> Error {
    let why = "a change of leader, or another restore, has interrupted this one; nothing was \
               changed, so try again";
    Error::Declined(why.into())
}

fn checksum(entry: &Entry) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&entry.value);
    // Only a time before 1970 cannot be encoded, and on every member alike.
    let rest = postcard::to_stdvec(&(&entry.key, entry.revision, &entry.lease));
    hasher.update(&rest.unwrap_or_default());
    hasher.finalize().into()
}

fn is_leased(entry: &Entry) -> bool {
    entry.lease.as_ref().is_some_and(|l| !l.has_expired())
}

#[cfg(test)]
mod tests;
