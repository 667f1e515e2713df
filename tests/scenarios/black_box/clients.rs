//! The clients. They know nothing but the Kubernetes API.

use std::{
    fs,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Config, Error, ResourceExt,
    api::{WatchEvent, WatchParams},
    config::Kubeconfig,
};
use tokio::time::{sleep, timeout};

use super::{
    MEMBERS,
    history::{History, Operation, Sight, Value},
};
use crate::harness::Lab;

const WRITERS: usize = 6;
const WATCHERS: usize = 2;
/// How long a client waits for an answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// The checker's work grows with the square of a key's calls, so the keys change this often.
const SECONDS_A_KEY: u64 = 5;
/// The ConfigMap that is written last, and tells the watchers that they have seen all.
const END: &str = "end";

pub struct Clients {
    /// Each member's own API, and the floating address.
    servers: Vec<Api<ConfigMap>>,
    first_revision: u64,
    started: Instant,
}

fn number(map: &ConfigMap, field: &str) -> Value {
    map.data.as_ref().unwrap()[field].parse().unwrap()
}

fn revision(version: Option<String>) -> u64 {
    version.unwrap().parse().unwrap()
}

fn config_map(key: &str, old: Option<&ConfigMap>, to: Value) -> ConfigMap {
    let from = old.map_or(0, |old| number(old, "to"));
    let mut map = old.cloned().unwrap_or_default();
    map.metadata.name = Some(key.into());
    map.data = Some(
        [("from", from), ("to", to)]
            .map(|(k, v)| (k.into(), v.to_string()))
            .into(),
    );
    map
}

impl Clients {
    pub async fn new(lab: &Lab) -> Self {
        let own = MEMBERS.map(|board| lab.must(&format!("kubeconfig --board {board}")));
        let floating = fs::read_to_string(lab.path("lab/kubeconfig")).unwrap();
        let mut servers = Vec::new();
        for text in own.into_iter().chain([floating]) {
            let kubeconfig = Kubeconfig::from_yaml(&text).unwrap();
            let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
            let mut config = config.unwrap();
            // A write that was sent again in secret would conflict with itself.
            (config.proxy_url, config.default_retry) = (None, false);
            servers.push(Api::<ConfigMap>::namespaced(
                Client::try_from(config).unwrap(),
                "default",
            ));
        }
        let list = servers[0].list(&Default::default()).await.unwrap();
        Self {
            servers,
            first_revision: revision(list.metadata.resource_version),
            started: Instant::now(),
        }
    }

    fn any(&self) -> &Api<ConfigMap> {
        fastrand::choice(&self.servers).unwrap()
    }

    pub async fn run(&self, history: &History, is_over: &AtomicBool) {
        let writing = async {
            join_all((0..WRITERS).map(|n| self.write(n, history, is_over))).await;
            let end = config_map(END, None, 1);
            while self.swap(&end, history).await.is_none() {}
        };
        let watching = join_all((0..WATCHERS).map(|_| self.watch(history)));
        futures::join!(writing, watching);
    }

    /// Each writer keeps to one server, so that a cut-off leader goes on being asked.
    async fn write(&self, writer: usize, history: &History, is_over: &AtomicBool) {
        let server = &self.servers[writer % self.servers.len()];
        while !is_over.load(Relaxed) {
            sleep(Duration::from_millis(fastrand::u64(..100))).await;
            let round = self.started.elapsed().as_secs() / SECONDS_A_KEY;
            let key = format!("key-{round}-{}", fastrand::u8(..2));
            let began = history.now();
            let Ok(Ok(old)) = timeout(PATIENCE, server.get_opt(&key)).await else {
                continue;
            };
            let from = old.as_ref().map_or(0, |old| number(old, "to"));
            history.note(&key, began, Operation::Read(from));

            let (to, began) = (fastrand::u64(1..), history.now());
            let swapped = self
                .swap(&config_map(&key, old.as_ref(), to), history)
                .await;
            history.note(&key, began, Operation::Swap { from, to, swapped });
        }
    }

    /// Whether the write was made, if that is known.
    async fn swap(&self, map: &ConfigMap, history: &History) -> Option<bool> {
        let write = async {
            match map.resource_version() {
                Some(_) => {
                    self.any()
                        .replace(&map.name_any(), &Default::default(), map)
                        .await
                }
                None => self.any().create(&Default::default(), map).await,
            }
        };
        match timeout(PATIENCE, write).await.ok()? {
            Ok(written) => {
                history.note_revision(revision(written.resource_version()));
                Some(true)
            }
            Err(Error::Api(status)) if status.code == 409 => Some(false),
            Err(_) => None,
        }
    }

    /// Resumes on any server, for a second at a time.
    async fn watch(&self, history: &History) {
        let mut sights = vec![(self.first_revision, Sight::List(Default::default()))];
        let shows_the_end = |(_, sight): &(u64, Sight)| match sight {
            Sight::Change { key, .. } => key == END,
            Sight::List(values) => values.contains_key(END),
        };
        while !sights.last().is_some_and(shows_the_end) {
            timeout(Duration::from_secs(1), self.follow(&mut sights))
                .await
                .ok();
            sleep(Duration::from_millis(20)).await;
        }
        history.note_watch(sights);
    }

    async fn follow(&self, sights: &mut Vec<(u64, Sight)>) -> kube::Result<()> {
        let after = sights[sights.len() - 1].0.to_string();
        let mut events = pin!(self.any().watch(&WatchParams::default(), &after).await?);
        while let Some(event) = events.next().await {
            match event? {
                WatchEvent::Added(map) | WatchEvent::Modified(map) => {
                    let (key, from, to) =
                        (map.name_any(), number(&map, "from"), number(&map, "to"));
                    sights.push((
                        revision(map.resource_version()),
                        Sight::Change { key, from, to },
                    ));
                }
                // A member that has just started has no changes from before its snapshot.
                WatchEvent::Error(status) if status.code == 410 => {
                    let list = self.any().list(&Default::default()).await?;
                    let values = list.iter().map(|map| (map.name_any(), number(map, "to")));
                    let sight = Sight::List(values.collect());
                    sights.push((revision(list.metadata.resource_version), sight));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
