//! Keeping the state small enough for a board's memory.
//!
//! The member that takes a write judges it, before it is proposed. So no log entry's effect depends
//! on the quota, and a store that is already larger opens whole.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Change, Error, Write, state::State};

/// The most bytes of keys and values, beyond which new keys are refused.
pub const QUOTA_BYTES: usize = 64 << 20;
/// Making room takes small changes, such as marking an object for deletion. They may use this too.
const RESERVE_BYTES: usize = QUOTA_BYTES / 8;
const SMALL_BYTES: usize = 4 << 10;

/// The growth that this member has let through, and not yet applied.
#[derive(Default)]
pub(crate) struct Quota(AtomicUsize);

/// Room for one write, given back when dropped.
pub(crate) struct Room<'a>(&'a Quota, usize);

impl Quota {
    pub fn reserve(&self, state: &State, write: &Write) -> Result<Room<'_>, Error> {
        let old = state.get(&write.key).map(|entry| entry.value.len());
        let growth = match (&write.change, old) {
            (Change::Delete | Change::Excuse, _) => 0,
            (Change::Put(new) | Change::Release(new) | Change::Claim(new, _), None) => {
                write.key.len() + new.len()
            }
            (Change::Put(new) | Change::Release(new) | Change::Claim(new, _), Some(old)) => {
                new.len().saturating_sub(old)
            }
        };
        let used = state.bytes() + self.0.fetch_add(growth, Relaxed);
        let room = Room(self, growth);
        let limit = match (&write.change, old) {
            _ if growth == 0 => usize::MAX,
            _ if growth > SMALL_BYTES => QUOTA_BYTES,
            // Without leases nothing is active, not even what deletes.
            (Change::Claim(..), Some(_)) => usize::MAX,
            (Change::Claim(..), None) | (_, Some(_)) => QUOTA_BYTES + RESERVE_BYTES,
            (_, None) => QUOTA_BYTES,
        };
        if used + growth <= limit {
            return Ok(room);
        }
        Err(Error::Declined(format!(
            "the store is full: it holds {:.1} of its {} MiB, and this write would add {growth} \
             bytes; delete something to make room",
            used as f64 / f64::from(1 << 20),
            QUOTA_BYTES >> 20
        )))
    }
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Command;

    fn put(key: &str, size: usize) -> Write {
        Write::new(key, Change::Put(vec![0; size].into()), None)
    }

    #[test]
    fn a_full_store_takes_deletes_and_small_changes_but_nothing_new() {
        let (quota, mut state) = (Quota::default(), State::default());
        let large = QUOTA_BYTES - 100;
        state.apply(Command::Write(put("a", large))).unwrap();
        let last = quota.reserve(&state, &put("b", 90)).unwrap();
        let fits = |write| quota.reserve(&state, &write).is_ok();
        assert!(!fits(put("c", 90)), "a write on its way counts");
        assert!(fits(put("a", large + SMALL_BYTES)));
        assert!(!fits(put("a", large + SMALL_BYTES + 1)));
        assert!(fits(Write::new("a", Change::Delete, Some(2))));
        drop(last);
        assert!(fits(put("c", 90)));
    }
}
