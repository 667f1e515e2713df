//! Work that is done once for all who ask for it at the same time.

use std::{collections::HashMap, hash::Hash};

use futures::{
    FutureExt,
    future::{BoxFuture, WeakShared},
};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::Error;
use crate::failure::Purpose;

type Errand<T> = WeakShared<BoxFuture<'static, Result<T, Error>>>;

/// The errands that are under way, by what they are for.
pub struct Errands<K, T>(Mutex<HashMap<K, Errand<T>>>);

impl<K, T> Default for Errands<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Clone + Send + Sync + 'static> Errands<K, T> {
    /// Waits for the errand with this key, which is `work` unless one has begun. It runs in a task of
    /// its own, and is cancelled once nobody waits for it.
    pub async fn join(
        &self,
        key: K,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let errand = {
            let mut errands = self.0.lock();
            errands.retain(|_, errand| errand.upgrade().is_some());
            let begun = errands.get(&key).and_then(WeakShared::upgrade);
            begun.unwrap_or_else(|| {
                let task = AbortOnDropHandle::new(tokio::spawn(work));
                let errand = async { task.await.to("get the image")? }.boxed().shared();
                errands.extend(errand.downgrade().map(|errand| (key, errand)));
                errand
            })
        };
        errand.await
    }
}
