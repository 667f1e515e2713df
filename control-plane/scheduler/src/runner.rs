//! The scheduler's loop: changes in, verdicts out.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::{
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::StorageClass,
};
use kube::{Client, ResourceExt};
use quorumpi_api::{
    cache::{Cache, Cacheable, Caches, Observer},
    clock::Clock,
    events::Recorder,
    placement::Journal,
    trace::Mark,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{
    NAME,
    queue::{self, Queue},
    site::Cluster,
    verdict::Verdict,
    volumes::Storage,
    writer::Writer,
};

/// How many decisions may be on their way to the API at once.
const CONCURRENT_WRITES: usize = 128;
/// A round adds up every node's load, however few pods it places. So the next is put off for this
/// many times as long as that took, and has more to place.
const REST: u32 = 2;

/// Places pods until the future is dropped. `client` carries the fence of the scheduler's lease.
pub async fn run(client: Client, caches: Caches, clock: Clock) {
    run_with_journal(client, caches, clock, Journal::default()).await;
}

/// The same, keeping the reasons for each decision in `journal`.
pub async fn run_with_journal(client: Client, caches: Caches, clock: Clock, journal: Journal) {
    let (pods, nodes) = (caches.of::<Pod>(), caches.of::<Node>());
    let (namespaces, budgets) = (caches.of::<Namespace>(), caches.of::<PodDisruptionBudget>());
    let (claims, volumes) = (
        caches.of::<PersistentVolumeClaim>(),
        caches.of::<PersistentVolume>(),
    );
    let classes = caches.of::<StorageClass>();
    // The last holder's bindings must be counted before any new one is made.
    tokio::join!(
        pods.relist(),
        nodes.relist(),
        namespaces.synced(),
        budgets.synced(),
        claims.synced(),
        volumes.synced(),
        classes.synced()
    );

    let news = Arc::new(News::default());
    let (pod_news, node_news, namespace_news) = (news.clone(), news.clone(), news.clone());
    let _observers = [
        pods.observe(move |before, after| {
            let (room, company) = (
                queue::frees_room(before, after),
                queue::alters_company(before, after),
            );
            mark_arrival(before, after);
            if room || company || after.is_some_and(queue::wants_node) {
                pod_news.tell(room, company);
            }
        }),
        nodes.observe(move |before, after| {
            if queue::alters_filters(before, after) {
                node_news.tell(true, false);
            }
        }),
        namespaces.observe(move |_, _| namespace_news.tell(false, true)),
        news.of_storage(&claims),
        news.of_storage(&volumes),
        news.of_storage(&classes),
    ];

    let writer = Writer {
        recorder: Recorder::new(client.clone(), NAME, "", clock.clone()),
        pods: pods.clone(),
        nodes: nodes.clone(),
        claims: claims.clone(),
        volumes: volumes.clone(),
        client,
        clock: clock.clone(),
    };
    let mut queue = Queue::default();
    let mut writes = FuturesUnordered::new();
    loop {
        if news.room.swap(false, Ordering::SeqCst) {
            queue.unpark();
        }
        if news.company.swap(false, Ordering::SeqCst) {
            queue.unpark_social();
        }
        if news.storage.swap(false, Ordering::SeqCst) {
            queue.unpark_claimants();
        }
        let began = Instant::now();
        let cluster = Cluster {
            pods: pods.snapshot(),
            nodes: nodes.snapshot(),
            namespaces: namespaces.snapshot(),
            budgets: budgets.snapshot(),
            storage: Storage {
                claims: claims.snapshot(),
                volumes: volumes.snapshot(),
                classes: classes.snapshot(),
            },
        };
        for mut verdict in queue.round(&cluster, CONCURRENT_WRITES - writes.len()) {
            verdict.record.time = clock.now();
            remember(&verdict, &journal);
            let writer = &writer;
            writes.push(async move { (writer.write(&verdict).await, verdict.placement) });
        }
        drop(cluster);
        let (rested, mut is_due) = (Instant::now() + began.elapsed() * REST, false);
        loop {
            tokio::select! {
                () = news.arrived.notified(), if !is_due => {}
                Some((outcome, placement)) = writes.next() => match outcome {
                    Ok(()) => queue.settle(&placement),
                    Err(_) => queue.retract(&placement),
                },
                () = sleep_until(rested), if is_due && writes.len() < CONCURRENT_WRITES => break,
            }
            is_due = true;
        }
    }
}

/// Step 8 of a trace: a pod has come to want a node.
fn mark_arrival(before: Option<&Pod>, after: Option<&Pod>) {
    let is_new = !before.is_some_and(queue::wants_node);
    if let Some(pod) = after.filter(|pod| is_new && queue::wants_node(pod)) {
        Mark::of(8, &pod.metadata).leave();
    }
}

/// Step 9, and the reasons for it.
fn remember(verdict: &Verdict, journal: &Journal) {
    let (pod, revision) = (&verdict.placement.pod, verdict.record.revision);
    let mark = Mark::of(9, &pod.metadata);
    Mark { revision, ..mark }.leave();
    journal.keep(&pod.uid().unwrap_or_default(), verdict.record.clone());
}

/// What the caches tell the loop.
#[derive(Default)]
struct News {
    arrived: Notify,
    /// Any parked pod may fit now.
    room: AtomicBool,
    /// One that affinity or spreading has parked may.
    company: AtomicBool,
    /// One that uses a claim may.
    storage: AtomicBool,
}

impl News {
    fn of_storage<K: Cacheable>(self: &Arc<Self>, cache: &Cache<K>) -> Observer {
        let news = self.clone();
        cache.observe(move |_, _| {
            news.storage.store(true, Ordering::SeqCst);
            news.arrived.notify_one();
        })
    }

    fn tell(&self, room: bool, company: bool) {
        self.room.fetch_or(room, Ordering::SeqCst);
        self.company.fetch_or(company, Ordering::SeqCst);
        self.arrived.notify_one();
    }
}
