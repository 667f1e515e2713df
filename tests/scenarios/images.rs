//! Images: pulled from a real registry, collected, and imported.

mod disk;
mod import;
mod logins;
mod pull;

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    Lab, Signal,
    registry::{Image, Layer},
    run, signal, until,
};

const ONE_BOARD: &str = "--control-planes 1 --workers 0";
/// A board's image store.
const STORE: &str = "/var/lib/quorumpi/agent/images";
/// An architecture that no board and no test machine has.
const FOREIGN: &str = "s390x";

/// An image that prints `words`.
fn saying(words: &str) -> Image {
    let mut image = Image::of_programs(&["busybox"]).under(Layer::default().file("words", words));
    image.config["Cmd"] = json!(["busybox", "cat", "/words"]);
    image
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::fill(&mut noise);
    noise
}

/// Has skopeo copy an image out of a test's registry.
fn skopeo_copy(lab: &Lab, image: &str, flags: &[&str], destination: &str) {
    let mut skopeo = lab.command("skopeo");
    skopeo
        .args(["--insecure-policy", "copy", "--src-tls-verify=false"])
        .args(flags);
    run(skopeo.arg(format!("docker://{image}")).arg(destination)).unwrap();
}

impl Lab {
    /// Starts a pod that runs once. `more` has its `policy`, `node`, pull `secrets` and `script`.
    fn run_image(&self, pod: &str, image: &str, more: &Value) {
        let secrets = more["secrets"].as_array().into_iter().flatten();
        let secrets = Vec::from_iter(secrets.map(|name| json!({"name": name})));
        let command = more["script"]
            .as_str()
            .map(|script| ["busybox", "sh", "-c", script]);
        let container = json!({"name": "main", "image": image, "imagePullPolicy": more["policy"], "command": command});
        let spec = json!({"containers": [container], "restartPolicy": "Never", "nodeName": more["node"],
            "imagePullSecrets": secrets, "terminationGracePeriodSeconds": 1});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod}, "spec": spec});
        self.apply(&pod.to_string()).unwrap();
    }

    /// What such a pod has printed, once it has ended.
    #[track_caller]
    fn output_of(&self, pod: &str) -> String {
        let status = || self.kubectl(&format!("get pod {pod} -o jsonpath={{.status}}"));
        until(&format!("{pod} to end"), status, |status| {
            status.contains("\"terminated\"")
        });
        self.kubectl(&format!("logs {pod}"))
    }

    #[track_caller]
    fn until_described(&self, pod: &str, parts: &[&str]) {
        self.until_kubectl_says(&format!("describe pod {pod}"), parts);
    }

    /// The names that a node's status lists.
    fn images_on(&self, node: &str) -> String {
        self.kubectl(&format!(
            "get node {node} -o jsonpath={{.status.images[*].names[*]}}"
        ))
    }

    /// Adds to the end of a board's configuration, and restarts its agent.
    fn reconfigure(&self, board: &str, tables: &str) {
        let path = self.path(&format!("lab/boards/{board}/etc/board.toml"));
        fs::write(&path, fs::read_to_string(&path).unwrap() + tables).unwrap();
        let pids = self.board(board).pids;
        signal(pids[pids.len() - 2], Signal::SIGKILL);
    }
}
