//! The cluster as kubectl and `quorumpi status` see it.

use std::{env, fs, process::Command};

use k8s_openapi::{List, api::core::v1};
use serde_json::Value;

use super::{Lab, run, until, until_ok};

pub const HELLO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/hello.yaml");

/// What the scenarios need to know of a pod with one container.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub node: String,
    pub address: String,
    pub ready: bool,
    pub terminating: bool,
    pub restarts: i32,
    pub container_id: String,
}

impl From<v1::Pod> for Pod {
    fn from(pod: v1::Pod) -> Self {
        let status = pod.status.unwrap_or_default();
        let container = status
            .container_statuses
            .into_iter()
            .flatten()
            .next()
            .unwrap_or_default();
        let mut conditions = status.conditions.iter().flatten();
        Self {
            name: pod.metadata.name.unwrap(),
            uid: pod.metadata.uid.unwrap(),
            node: pod.spec.unwrap().node_name.unwrap_or_default(),
            address: status.pod_ip.unwrap_or_default(),
            ready: conditions.any(|c| c.type_ == "Ready" && c.status == "True"),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            restarts: container.restart_count,
            container_id: container.container_id.unwrap_or_default(),
        }
    }
}

/// The board that holds the controller manager's lease, and the lease's epoch.
pub fn manager(status: &Value) -> Option<(String, u64)> {
    let mut leases = status["leases"].as_array()?.iter();
    let lease = leases.find(|l| l["name"] == "kube-controller-manager" && l["expired"] == false)?;
    let (board, _) = lease["holder"].as_str()?.split_once('_')?;
    Some((board.into(), lease["epoch"].as_u64()?))
}

impl Lab {
    /// `kubectl WORDS`
    pub fn kubectl_command(&self, words: &str) -> Command {
        let mut command = self.command(env::var_os("KUBECTL").unwrap_or("kubectl".into()));
        command.args(words.split_whitespace());
        command
    }

    pub fn try_kubectl(&self, words: &str) -> Result<String, String> {
        run(&mut self.kubectl_command(words))
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.try_kubectl(words)
            .unwrap_or_else(|error| panic!("kubectl {words}: {error}"))
    }

    #[track_caller]
    pub fn until_kubectl_says(&self, words: &str, parts: &[&str]) {
        let look = || self.try_kubectl(words).unwrap_or_else(|error| error);
        until(&format!("{parts:?}"), look, |text| {
            parts.iter().all(|part| text.contains(part))
        });
    }

    /// The flag that points kubectl at one board's own API server.
    pub fn via(&self, board: &str) -> String {
        let path = self.path(&format!("{board}.kubeconfig"));
        fs::write(&path, self.must(&format!("kubeconfig --board {board}"))).unwrap();
        format!("--kubeconfig={}", path.display())
    }

    pub fn apply(&self, manifest: &str) -> Result<String, String> {
        let path = self.path("manifest.yaml");
        fs::write(&path, manifest).unwrap();
        run(self.kubectl_command("apply -f").arg(path))
    }

    /// The pods of the default namespace, by name.
    pub fn pods(&self) -> Vec<Pod> {
        let path = "get --raw /api/v1/namespaces/default/pods";
        let json = until_ok("the pods", || self.try_kubectl(path));
        let pods: List<v1::Pod> = serde_json::from_str(&json).unwrap();
        pods.items.into_iter().map(Pod::from).collect()
    }

    /// Waits until there are this many pods, all of them ready.
    #[track_caller]
    pub fn ready_pods(&self, count: usize) -> Vec<Pod> {
        let settled =
            |pods: &Vec<Pod>| pods.len() == count && pods.iter().all(|p| p.ready && !p.terminating);
        until(&format!("{count} ready pods"), || self.pods(), settled)
    }

    /// Applies the example, and waits for its pods.
    #[track_caller]
    pub fn hello(&self) -> Vec<Pod> {
        run(self.kubectl_command("apply -f").arg(HELLO)).unwrap();
        self.ready_pods(3)
    }

    /// What a `hello` pod answers on its own address.
    pub fn greeting(&self, pod: &Pod) -> Result<String, String> {
        self.curl(&format!("--fail http://{}:8080/", pod.address))
    }

    #[track_caller]
    pub fn assert_answers(&self, pod: &Pod) {
        let expected = format!("hello v1 from pod {} on node {}\n", pod.name, pod.node);
        assert_eq!(self.greeting(pod), Ok(expected));
    }

    /// The process id of a `hello` pod's container on its board, if it runs.
    pub fn container_pid(&self, pod: &Pod) -> Result<String, String> {
        let file = format!("/run/quorumpi/agent/pods/{}/containers/hello/pid", pod.uid);
        self.shell(
            &pod.node,
            &format!("pid=$(cat {file}) && kill -0 $pid && printf %s $pid"),
        )
    }

    /// Kills a `hello` pod's container, and waits until another has taken its place.
    pub fn crash(&self, pod: &Pod) {
        let pid = self.container_pid(pod).unwrap();
        self.shell(&pod.node, &format!("kill -9 {pid}")).unwrap();
        let replaced = |new: &Result<_, _>| new.as_ref().is_ok_and(|new| *new != pid);
        until("a new container", || self.container_pid(pod), replaced).unwrap();
        until_ok("its answer", || self.greeting(pod));
    }

    /// `quorumpi status --json`, or null if no member answers.
    pub fn status(&self, flags: &str) -> Value {
        let output = self
            .quorumpi(&format!("status --json {flags}"))
            .output()
            .unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    #[track_caller]
    pub fn until_alert(&self, flags: &str, words: &str) {
        let has_it = |status: &Value| status["alerts"].to_string().contains(words);
        until(
            &format!("an alert that {words}"),
            || self.status(flags),
            has_it,
        );
    }

    /// Waits until `quorumpi status` has nothing to complain of, and both leases are held.
    #[track_caller]
    pub fn healthy(&self) -> Value {
        let healthy = |status: &Value| {
            let leases = status["leases"].as_array().into_iter().flatten();
            status["alerts"].as_array().is_some_and(Vec::is_empty)
                && status["leader"].is_string()
                && leases.filter(|lease| lease["expired"] == false).count() == 2
        };
        until("a healthy cluster", || self.status(""), healthy)
    }
}
