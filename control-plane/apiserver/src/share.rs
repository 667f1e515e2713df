//! Each user's share of the server, which keeps a flood from harming anyone but its sender.
//!
//! A share has so many places for requests, watches and sessions. Beyond those the answer is a 429.
//! Its work is also [paced](pace), so that Raft's heartbeats and the agents' never wait behind it.
//!
//! Left out: upstream's priority levels, which an administrator can tune.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    sync::{Arc, Weak},
    task::Poll,
    time::{Duration, Instant},
};

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::block_in_place,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    auth::{MASTERS_GROUP, User},
    error::{ApiError, Result},
    limits::*,
};

/// How many threads may do ordinary users' work at once.
const THREADS: usize = 2;

/// A step that takes this long makes its share's next steps suspect, for [`SUSPICION`].
const LONG_STEP: Duration = Duration::from_millis(50);
const SUSPICION: Duration = Duration::from_secs(10);

/// The shares that are in use.
pub struct Shares {
    by_name: Mutex<HashMap<(Standing, String), Weak<Share>>>,
    common: Arc<Common>,
}

/// What ordinary users draw on together.
struct Common {
    running: Arc<Semaphore>,
    threads: Semaphore,
}

/// One user's share.
pub struct Share {
    requests: Arc<Semaphore>,
    running: Arc<Semaphore>,
    watches: Arc<Semaphore>,
    tunnels: Arc<Semaphore>,
    standing: Standing,
    thread: Semaphore,
    common: Option<Arc<Common>>,
    last_long_step: Mutex<Option<Instant>>,
}

/// How far a share's work is trusted.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Standing {
    /// It is not paced at all.
    Agent,
    /// It waits for no other share, so however others behave, an administrator gets in.
    Administrator,
    Ordinary,
    /// All that a stranger can ask for is brief.
    Stranger,
}

/// What a stranger can be doing. A flood of one does not hold up the others.
#[derive(Debug)]
pub enum Purpose {
    Handshake,
    Reading,
    Joining,
}

/// Something taken from a share. It is given back when this is dropped.
pub struct Place {
    _permits: Vec<OwnedSemaphorePermit>,
    _share: Arc<Share>,
}

fn places(count: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(count))
}

impl Default for Shares {
    fn default() -> Self {
        let common = Common {
            running: places(MAX_RUNNING),
            threads: Semaphore::new(THREADS),
        };
        Self {
            by_name: Mutex::default(),
            common: Arc::new(common),
        }
    }
}

impl Shares {
    /// A user's share.
    pub fn of(&self, user: &User) -> Arc<Share> {
        let standing = match user.own_part() {
            Some(_) => Standing::Agent,
            None if user.is_in(MASTERS_GROUP) => Standing::Administrator,
            None => Standing::Ordinary,
        };
        self.named(user.share_name(), standing)
    }

    /// The share that all who have not said who they are have between them, for one purpose.
    pub fn of_strangers(&self, purpose: Purpose) -> Arc<Share> {
        self.named(format!("{purpose:?}"), Standing::Stranger)
    }

    fn named(&self, name: String, standing: Standing) -> Arc<Share> {
        let name = (standing, name);
        let mut by_name = self.by_name.lock();
        if let Some(share) = by_name.get(&name).and_then(Weak::upgrade) {
            return share;
        }
        let share = Arc::new(Share {
            requests: places(MAX_REQUESTS_PER_USER),
            running: places(match standing {
                Standing::Administrator => MAX_RUNNING_PER_ADMINISTRATOR,
                _ => MAX_RUNNING_PER_USER,
            }),
            watches: places(MAX_WATCHES_PER_USER),
            tunnels: places(MAX_TUNNELS_PER_USER),
            standing,
            thread: Semaphore::new(1),
            common: (standing == Standing::Ordinary).then(|| self.common.clone()),
            last_long_step: Mutex::default(),
        });
        by_name.retain(|_, share| share.strong_count() > 0);
        by_name.insert(name, Arc::downgrade(&share));
        share
    }
}

fn take(
    from: &Arc<Semaphore>,
    who: &str,
    limit: usize,
    what: &str,
) -> Result<OwnedSemaphorePermit> {
    let refuse = |_| {
        ApiError::busy(format!(
            "too many {what}: {who} may have {limit} at once on one API server"
        ))
    };
    from.clone().try_acquire_owned().map_err(refuse)
}

impl Share {
    fn place(self: &Arc<Self>, permits: Vec<OwnedSemaphorePermit>) -> Place {
        Place {
            _permits: permits,
            _share: self.clone(),
        }
    }

    /// Takes a step. One that may be long runs on a thread that the runtime has given up, so that no
    /// timer is late for it. That costs a change of threads, so only an ordinary user's always do.
    fn step<T>(&self, step: impl FnOnce() -> T) -> T {
        let (began, last) = (Instant::now(), &self.last_long_step);
        let is_suspect = match self.standing {
            Standing::Ordinary => true,
            Standing::Administrator => last.lock().is_some_and(|last| began - last < SUSPICION),
            Standing::Agent | Standing::Stranger => false,
        };
        let outcome = match Handle::current().runtime_flavor() {
            RuntimeFlavor::MultiThread if is_suspect => block_in_place(step),
            _ => step(),
        };
        if began.elapsed() > LONG_STEP {
            *last.lock() = Some(Instant::now());
        }
        outcome
    }

    /// Waits until a request may be worked on.
    pub async fn request(self: &Arc<Self>) -> Result<Place> {
        let mut permits = vec![take(
            &self.requests,
            "a user",
            MAX_REQUESTS_PER_USER,
            "requests",
        )?];
        permits.extend(self.running.clone().acquire_owned().await);
        if let Some(common) = &self.common {
            permits.push(take(&common.running, "all users", MAX_RUNNING, "requests")?);
        }
        Ok(self.place(permits))
    }

    /// A place for a reply that may never end.
    pub fn watch(self: &Arc<Self>) -> Result<Place> {
        Ok(self.place(vec![take(
            &self.watches,
            "a user",
            MAX_WATCHES_PER_USER,
            "watches and logs",
        )?]))
    }

    pub fn tunnel(self: &Arc<Self>) -> Result<Place> {
        Ok(self.place(vec![take(
            &self.tunnels,
            "a user",
            MAX_TUNNELS_PER_USER,
            "sessions",
        )?]))
    }
}

/// Does some work for a share, one step at a time. A step is what lies between two waits. Each takes
/// its turn with the share's other steps and then with other users'.
pub async fn pace<F: Future<Output: Send> + Send + 'static>(
    share: Option<Arc<Share>>,
    work: F,
) -> F::Output {
    let Some(share) = share.filter(|share| share.standing != Standing::Agent) else {
        return work.await;
    };
    let steps = async move {
        let mut work = pin!(work);
        loop {
            let common = share.common.as_ref().map(|common| common.threads.acquire());
            let turn = (
                share.thread.acquire().await,
                OptionFuture::from(common).await,
            );
            let step = poll_fn(|context| Poll::Ready(share.step(|| work.as_mut().poll(context))));
            if let Poll::Ready(output) = step.await {
                return output;
            }
            drop(turn);
            futures::pending!();
        }
    };
    // In a task of its own, it uses its turn even if a slow client has stopped asking for the result.
    match AbortOnDropHandle::new(tokio::spawn(steps)).await {
        Ok(output) => output,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => std::future::pending().await,
    }
}
