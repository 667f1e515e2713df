//! A control plane on loopback, ours or upstream's, with no nodes.

use std::{
    env,
    fs::{self, File},
    net::Ipv4Addr,
    path::Path,
    process::Stdio,
    time::Duration,
};

use kube::{Client, Config, config::Kubeconfig};
use quorumpi_api::{
    cache::Caches,
    clock::Clock,
    pki::{self, Authority, CA_FILE, Credential, Pki, Subject, TOKEN_KEY_FILE},
    task::Task,
    timing::Profile,
};
use quorumpi_apiserver::{ApiServer, CONTROLLER_MANAGER_USER, SCHEDULER_USER, Settings};
use quorumpi_store::Store;
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::AsyncWriteExt,
    net::TcpListener,
    process::{Child, Command},
    time::{Instant, sleep},
};

use crate::usage::Meter;

/// Far longer than anything should take.
pub const DEADLINE: Duration = Duration::from_secs(90);

pub struct Plane {
    pub client: Client,
    /// Tells the control plane what the pods use.
    pub meter: Meter,
    tasks: Vec<Task>,
    store: Option<Store>,
    programs: Vec<(String, Child)>,
    dir: TempDir,
}

pub async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

impl Plane {
    /// Keys, and a kubeconfig for an API server on this port.
    async fn prepare(port: u16) -> Self {
        let dir = TempDir::with_prefix("quorumpi-").unwrap();
        let ca = Authority::generate().unwrap();
        let (authority, key) = (Authority::load(&ca).unwrap(), pki::new_key().unwrap());
        let board = Subject {
            name: "cp1",
            address: Ipv4Addr::LOCALHOST,
            floating_address: Ipv4Addr::LOCALHOST,
        };
        let public = pki::public_key(&key).unwrap();
        let member = authority.certify(board, Credential::Member, &public);
        let (admin, token_key) = (authority.administrator().unwrap(), pki::new_key().unwrap());
        let at = |name: &str| dir.path().join(name);
        let server = format!("https://127.0.0.1:{port}");
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": at(CA_FILE)}}],
            "users": [{"name": "test", "user": {"client-certificate": at("admin.crt"), "client-key": at("admin.key")}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        for (name, text) in [
            (CA_FILE, ca.certificate),
            ("member.crt", member.unwrap()),
            ("member.key", key),
            ("admin.crt", admin.certificate),
            ("admin.key", admin.key),
            ("token.pub", pki::public_key(&token_key).unwrap()),
            (TOKEN_KEY_FILE, token_key),
            ("kubeconfig", kubeconfig.to_string()),
        ] {
            fs::write(at(name), text).unwrap();
        }
        let kubeconfig = Kubeconfig::read_from(at("kubeconfig")).unwrap();
        let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
        let mut config = config.unwrap();
        config.proxy_url = None;
        config.default_retry = false;
        Self {
            client: Client::try_from(config).unwrap(),
            meter: Meter::start(&Pki::new(dir.path())).await,
            tasks: Vec::new(),
            store: None,
            programs: Vec::new(),
            dir,
        }
    }

    /// Our store and API server, with upstream's timers.
    pub async fn our_api() -> (Self, ApiServer) {
        let (listener, port) = listen().await;
        let mut plane = Self::prepare(port).await;
        let store = quorumpi_store::Config::single(&plane.dir.path().join("store"));
        let store = Store::open(store).await.unwrap();
        let settings = Settings {
            pki: Pki::new(plane.dir.path()),
            timing: Profile::Upstream.timing(),
            agent_port: plane.meter.port,
        };
        plane.store = Some(store.clone());
        let server = ApiServer::new(store, settings).unwrap();
        server.bootstrap().await;
        plane
            .tasks
            .push(Task::spawn(server.clone().serve(listener)));
        (plane, server)
    }

    /// The same, with our scheduler and controllers. Only the autoscaler is hurried, as upstream's is below.
    pub async fn ours() -> Self {
        let (mut plane, server) = Self::our_api().await;
        let client = |user| server.client(user, None);
        let (caches, clock) = (
            Caches::lean(client(CONTROLLER_MANAGER_USER)),
            Clock::default(),
        );
        let pod_range = "10.244.0.0/16".parse().unwrap();
        plane.tasks.extend([
            Task::spawn(quorumpi_scheduler::run(
                client(SCHEDULER_USER),
                caches.clone(),
                clock.clone(),
            )),
            Task::spawn(quorumpi_controllers::run_with_timers(
                client(CONTROLLER_MANAGER_USER),
                caches,
                clock,
                quorumpi_controllers::Settings { pod_range },
                Profile::Fast.autoscaling(),
            )),
        ]);
        plane.until_ok("get serviceaccount default", "").await;
        plane
    }

    /// etcd and upstream's API server, from the folder that `UPSTREAM_BIN` names.
    pub async fn upstream_api() -> Self {
        let ((_, api), (_, etcd), (_, peers)) = tokio::join!(listen(), listen(), listen());
        let mut plane = Self::prepare(api).await;
        let (etcd, peers) = (
            format!("http://127.0.0.1:{etcd}"),
            format!("http://127.0.0.1:{peers}"),
        );
        plane.launch(&format!(
            "etcd --data-dir etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} \
             --listen-peer-urls {peers}"
        ));
        plane.launch(&format!(
            "kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {api} \
             --advertise-address 127.0.0.1 --endpoint-reconciler-type none --authorization-mode RBAC --allow-privileged \
             --tls-cert-file member.crt --tls-private-key-file member.key --client-ca-file {CA_FILE} \
             --service-cluster-ip-range 10.96.0.0/24 --service-account-issuer https://kubernetes \
             --service-account-key-file token.pub --service-account-signing-key-file {TOKEN_KEY_FILE}"
        ));
        plane.until_ok("get --raw /readyz", "").await;
        plane
    }

    /// The same, with upstream's scheduler and controllers.
    pub async fn upstream() -> Self {
        let mut plane = Self::upstream_api().await;
        plane
            .until_ok("apply -f -", &plane.meter.registration())
            .await;
        plane
            .until_ok("get --raw /apis/metrics.k8s.io/v1beta1", "")
            .await;
        let alone = "--kubeconfig kubeconfig --leader-elect=false --secure-port 0";
        plane.launch(&format!("kube-scheduler {alone}"));
        plane.launch(&format!(
            "kube-controller-manager {alone} --kube-api-qps 200 --controllers *,-root-ca-cert-publisher \
             --node-monitor-period 1s --node-monitor-grace-period 10s \
             --horizontal-pod-autoscaler-sync-period 2s \
             --horizontal-pod-autoscaler-downscale-stabilization 10s"
        ));
        plane.until_ok("get serviceaccount default", "").await;
        plane
    }

    pub async fn stop(mut self) {
        self.tasks.clear();
        if let Some(store) = &self.store {
            store.shutdown().await;
        }
    }

    fn launch(&mut self, line: &str) {
        let folder = env::var_os("UPSTREAM_BIN").expect("run `make record-upstream`");
        let (program, flags) = line.split_once(' ').unwrap();
        let log = File::create(self.dir.path().join(format!("{program}.log"))).unwrap();
        let child = Command::new(Path::new(&folder).join(program))
            .args(flags.split_whitespace())
            .current_dir(self.dir.path())
            .env_clear()
            .stdout(Stdio::null())
            .stderr(log)
            .kill_on_drop(true)
            .spawn();
        self.programs.push((program.into(), child.unwrap()));
    }

    async fn until_ok(&mut self, words: &str, input: &str) {
        let (words, start) = (Vec::from_iter(words.split(' ')), Instant::now());
        while let Err(error) = self.kubectl(&words, input).await {
            assert!(start.elapsed() < DEADLINE, "kubectl {words:?}: {error}");
            for (name, child) in &mut self.programs {
                let log = || fs::read_to_string(self.dir.path().join(format!("{name}.log")));
                assert_eq!(child.try_wait().unwrap(), None, "{}", log().unwrap());
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Runs kubectl. Gives its output, and if it fails its errors too.
    pub async fn kubectl(&self, words: &[&str], input: &str) -> Result<String, String> {
        let mut child = Command::new(env::var_os("KUBECTL").unwrap_or("kubectl".into()))
            .args(words)
            .env("KUBECONFIG", self.dir.path().join("kubeconfig"))
            .env("HOME", self.dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("kubectl is missing; run these tests with `make test`");
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(input.as_bytes()).await.unwrap();
        drop(stdin);
        let output = child.wait_with_output().await.unwrap();
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        match output.status.success() {
            true => Ok(text),
            false => Err(text + &String::from_utf8_lossy(&output.stderr)),
        }
    }
}
