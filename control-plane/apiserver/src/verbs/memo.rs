//! Work that many want done at about the same time, done once.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
    sync::Arc,
};

use parking_lot::Mutex;

use crate::error::Result;

/// How many bytes of results one memo keeps, besides its latest.
const BUDGET: usize = 1 << 20;
/// What a result counts for beyond its own bytes.
const OVERHEAD: usize = 256;

/// The latest results, by what was asked.
pub struct Memo<K, V>(Mutex<Kept<K, V>>);

struct Kept<K, V> {
    /// A slot is locked while its result is worked out, so those who want the same wait for that.
    slots: HashMap<K, Arc<Mutex<Option<V>>>>,
    /// The filled slots and their sizes, oldest first.
    order: VecDeque<(K, usize)>,
    bytes: usize,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Kept {
            slots: HashMap::new(),
            order: VecDeque::new(),
            bytes: 0,
        }))
    }
}

impl<K: Copy + Eq + Hash, V: AsRef<[u8]> + Clone> Memo<K, V> {
    /// The result for `key`, which `work` gives unless it is remembered. A failure is not.
    pub fn get(&self, key: K, work: impl FnOnce() -> Result<V>) -> Result<V> {
        let slot = self.0.lock().slots.entry(key).or_default().clone();
        let mut slot = slot.lock();
        if let Some(result) = &*slot {
            return Ok(result.clone());
        }
        let result = work();
        *slot = result.as_ref().ok().cloned();
        let size = OVERHEAD + slot.as_ref().map_or(0, |result| result.as_ref().len());
        let mut kept = self.0.lock();
        while kept.bytes > BUDGET
            && let Some((oldest, size)) = kept.order.pop_front()
        {
            kept.slots.remove(&oldest);
            kept.bytes -= size;
        }
        kept.order.push_back((key, size));
        kept.bytes += size;
        result
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering},
        thread,
    };

    use super::*;
    use crate::error::ApiError;

    #[test]
    fn a_thousand_who_ask_the_same_have_it_worked_out_once() {
        let (memo, done) = (Memo::default(), AtomicUsize::new(0));
        let work = || Ok(done.fetch_add(1, Ordering::Relaxed).to_string());
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..250).for_each(|_| assert_eq!(memo.get(7, work).unwrap(), "0")));
            }
        });
    }

    #[test]
    fn failures_and_old_results_are_forgotten() {
        let memo = Memo::default();
        memo.get(0, || Err(ApiError::no_route())).unwrap_err();
        for key in 0..100 {
            memo.get(key, || Ok(vec![1; BUDGET / 10])).unwrap();
        }
        assert!(memo.0.lock().slots.len() <= 11);
        let again = |key| memo.get(key, || Ok(vec![2])).unwrap()[0];
        assert_eq!([99, 0].map(again), [1, 2]);
    }
}
