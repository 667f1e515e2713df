//! What goes on while a cluster is upgraded: writes through the floating address, and calls to a Service.

use std::{
    collections::BTreeSet,
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Config, Error, ResourceExt, config::Kubeconfig};
use tokio::time::{sleep, timeout};

use crate::{harness::Lab, networking::peer::Peer};

/// How long the writer waits for an answer before it asks again.
const PATIENCE: Duration = Duration::from_secs(5);

/// What the clients saw. Nothing was lost and no call failed, or there is none of these.
#[derive(Debug)]
pub struct Tally {
    pub writes: usize,
    pub longest_pause: Duration,
    pub calls: usize,
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Lab {
    /// Runs `work` under `rate` calls a second, and up to as many writes.
    /// Fails if a write is lost, a call fails or a container restarts.
    pub fn under_load(&self, rate: u32, work: impl FnOnce()) -> Tally {
        self.hello();
        let client = self.client_on("worker1");
        let pods = self.ready_pods(4);
        let calls = format!("steady hello.default.svc.cluster.local - 60 {rate}");
        let caller = Peer::start(self.peer(Some(&client), &calls));
        caller.until_it_says(" 200 hello v1", 5);
        let (warming, is_over) = (caller.lines().len(), AtomicBool::new(false));
        let (writes, longest_pause) = thread::scope(|scope| {
            let kubeconfig = fs::read_to_string(self.path("lab/kubeconfig")).unwrap();
            let (is_over, mut runtime) = (&is_over, tokio::runtime::Builder::new_current_thread());
            let pause = Duration::from_secs(1) / rate;
            let writer = scope.spawn(move || {
                runtime
                    .enable_all()
                    .build()
                    .unwrap()
                    .block_on(write(&kubeconfig, pause, is_over))
            });
            let ending = SetOnDrop(is_over);
            work();
            drop(ending);
            writer.join().unwrap()
        });
        let calls = caller.stop().split_off(warming);
        let failed = Vec::from_iter(calls.iter().filter(|call| !call.contains(" 200 hello v1")));
        assert!(failed.is_empty(), "of {} calls: {failed:#?}", calls.len());
        assert_eq!(self.pods(), pods);
        let stored = self.kubectl("get configmaps -o name");
        let stored = BTreeSet::from_iter(
            stored
                .lines()
                .filter_map(|it| it.strip_prefix("configmap/")),
        );
        let lost = Vec::from_iter(writes.iter().filter(|name| !stored.contains(name.as_str())));
        assert!(lost.is_empty() && !writes.is_empty(), "lost: {lost:?}");
        Tally {
            writes: writes.len(),
            longest_pause,
            calls: calls.len(),
        }
    }
}

/// Gives the writes that were acknowledged, and the longest time between two of them.
async fn write(kubeconfig: &str, pause: Duration, is_over: &AtomicBool) -> (Vec<String>, Duration) {
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default())
        .await
        .unwrap();
    (config.proxy_url, config.default_retry) = (None, false);
    let api = Api::<ConfigMap>::namespaced(Client::try_from(config).unwrap(), "default");
    let (mut written, mut last, mut longest) = (Vec::new(), Instant::now(), Duration::ZERO);
    let run = fastrand::u32(..);
    while !is_over.load(Relaxed) {
        let mut map = ConfigMap::default();
        map.metadata.name = Some(format!("w{run}-{}", written.len()));
        let is_stored = match timeout(PATIENCE, api.create(&Default::default(), &map)).await {
            Ok(Ok(_)) => true,
            Ok(Err(Error::Api(status))) => status.reason == "AlreadyExists",
            _ => false,
        };
        if is_stored {
            written.push(map.name_any());
            longest = longest.max(std::mem::replace(&mut last, Instant::now()).elapsed());
        }
        sleep(pause).await;
    }
    (written, longest.max(last.elapsed()))
}
