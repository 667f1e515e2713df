//! The one loop that drives every controller.
//!
//! Changes in the caches wake objects. For each woken object the controller decides, and the
//! [`Executor`] carries the plan out. An object is not looked at again until the caches show what
//! its last plan wrote. That rule is what keeps a ReplicaSet from making the same pod twice.
//!
//! A new holder of the lease lists everything afresh before it decides anything, so it sees all
//! that the last holder wrote; and the fence keeps the last holder from writing any more.
//!
//! Left out: periodic resyncs. Every decision follows from a change or from a timer that a plan set.

mod custom;
mod execute;
mod premise;
mod queue;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::{Arc, LazyLock},
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Client;
use parking_lot::Mutex;
use quorumpi_api::{
    cache::Caches,
    clock::Clock,
    events::Recorder,
    metrics::{self, HistogramVec, IntCounterVec},
    task::Task,
    trace::Mark,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{
    cluster::{Cluster, KINDS},
    controller::{Change, Controller, Observed, Trigger, Wake},
    kind::{Id, Item, Kind},
};
use execute::Executor;
use queue::Queue;

/// How many plans of one controller may be under way at once.
const CONCURRENT_PLANS: usize = 16;

static DECISIONS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let help = "How long a controller takes to decide about one object.";
    metrics::histogram("workqueue_work_duration_seconds", help, &["name"])
});
static RETRIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Plans that failed, and whose objects were queued again.";
    metrics::counter("workqueue_retries_total", help, &["name"])
});

/// Runs the controllers, each in a task that ends when this future is dropped.
pub async fn run(client: Client, caches: Caches, clock: Clock, all: Vec<Box<dyn Controller>>) {
    let built_in = KINDS.iter().map(|row| (row.kind, (row.cache)(&caches)));
    let executor = Arc::new(Executor {
        client,
        caches: built_in.collect(),
    });
    join_all(executor.caches.values().map(|cache| cache.relist())).await;
    let kinds = Arc::new(custom::Kinds::new(&caches));
    let start = |mut controller: Box<dyn Controller>| {
        let (built_in, definitions, clock) = (executor.clone(), kinds.clone(), clock.clone());
        Task::spawn(async move {
            if !controller.follows_custom_kinds() {
                return drive(&mut *controller, built_in, clock).await;
            }
            loop {
                definitions
                    .while_unchanged(&built_in, |executor| {
                        drive(&mut *controller, executor, clock.clone())
                    })
                    .await;
            }
        })
    };
    let _tasks: Vec<Task> = all.into_iter().map(start).collect();
    std::future::pending().await
}

/// The wakes that a controller has not yet taken.
#[derive(Default)]
struct Inbox {
    wakes: Mutex<BTreeSet<Wake>>,
    arrived: Notify,
}

impl Inbox {
    fn post(&self, trigger: Trigger, change: &Change) {
        let wakes = trigger(change);
        if !wakes.is_empty() {
            self.wakes.lock().extend(wakes);
            self.arrived.notify_one();
        }
    }
}

async fn drive(controller: &mut dyn Controller, executor: Arc<Executor>, clock: Clock) {
    let (name, trigger) = (controller.name(), controller.trigger());
    let recorder = Recorder::new(executor.client.clone(), name, "", clock.clone());
    let inbox = Arc::new(Inbox::default());
    let mut observers = Vec::new();
    for (&kind, cache) in &executor.caches {
        let inbox = inbox.clone();
        observers.push(cache.observe(Box::new(move |before, after| {
            inbox.post(
                trigger,
                &Change {
                    kind,
                    before,
                    after,
                },
            );
        })));
    }

    let mut queue = Queue::default();
    let (mut under_way, mut questions) = (FuturesUnordered::new(), FuturesUnordered::new());
    let mut answers = BTreeMap::new();
    loop {
        // The wakes are taken first, so that the picture shows the changes behind them.
        let wakes = mem::take(&mut *inbox.wakes.lock());
        let (cluster, instant) = (executor.cluster(), Instant::now());
        queue.wake(resolve(wakes, &cluster), instant);
        while under_way.len() + questions.len() < CONCURRENT_PLANS
            && let Some(id) = queue.pop()
        {
            mark_news(&id, &cluster);
            let readings = answers.remove(&id);
            let seen = Observed {
                cluster: &cluster,
                now: clock.now(),
                instant,
                seed: fastrand::u64(..),
                refusal: queue.refusal(&id),
                readings: readings.as_ref(),
            };
            let timer = DECISIONS.with_label_values(&[name]);
            let mut plan = timer.observe_closure_duration(|| controller.decide(&id, &seen));
            plan.notes.drain(..).for_each(|note| recorder.record(note));
            queue.set_timer(&id, plan.wake_after.and_then(|t| instant.checked_add(t)));
            if let Some(question) = plan.question {
                let answer = executor.measure(*question);
                questions.push(async move { (id, answer.await) });
            } else if plan.batches.is_empty() {
                queue.finish(id, Ok(()), instant);
            } else {
                let outcome = executor.execute(plan, &recorder);
                under_way.push(async move { (id, outcome.await) });
            }
        }
        // A snapshot would keep alive whatever has changed since.
        drop(cluster);

        let timer = queue.next_timer();
        tokio::select! {
            () = inbox.arrived.notified() => {}
            () = sleep_until(timer.unwrap_or(instant)), if timer.is_some() => {}
            Some((id, readings)) = questions.next() => {
                answers.insert(id.clone(), readings);
                queue.resume(id);
            }
            Some((id, outcome)) = under_way.next() => {
                if let Err(failure) = &outcome {
                    failure.log(name, &id);
                    RETRIES.with_label_values(&[name]).inc();
                }
                queue.finish(id, outcome, Instant::now());
            }
        }
    }
}

/// Step 3 of a trace: the controller manager looks at a Deployment whose spec has changed.
fn mark_news(id: &Id, cluster: &Cluster) {
    if id.kind == Kind::of::<Deployment>()
        && let Some(Deployment {
            metadata, status, ..
        }) = cluster.get(&id.key)
        && status.as_ref().and_then(|it| it.observed_generation) != metadata.generation
    {
        Mark::of(3, metadata).leave();
    }
}

/// The objects that some wakes stand for.
pub fn resolve(wakes: impl IntoIterator<Item = Wake>, cluster: &Cluster) -> BTreeSet<Id> {
    let (mut ids, mut owners, mut uids) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for wake in wakes {
        match wake {
            Wake::One(id) => ids.extend([id]),
            Wake::Every(kind, namespace) => {
                ids.extend(cluster.items_of(kind, &namespace).map(|item| item.id()));
            }
            Wake::ControllerOf(id, kind) => {
                let item = cluster.item(&id);
                ids.extend(item.and_then(|item| item.controller(kind)));
            }
            Wake::DependentsOf(uid) => owners.extend([uid]),
            Wake::WithUid(uid) => uids.extend([uid]),
        }
    }
    if !owners.is_empty() || !uids.is_empty() {
        let is_meant = |item: &Item| {
            uids.contains(item.uid()) || item.owners().iter().any(|o| owners.contains(&o.uid))
        };
        ids.extend(cluster.items("").filter(is_meant).map(Item::id));
    }
    ids
}
