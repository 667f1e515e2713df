//! Real programs, with everything at once: a registry, configuration, a claim, names and a token.

use serde_json::json;

use crate::harness::{
    Lab, assert_mentions,
    registry::{Image, Layer, Registry},
    run, until, until_ok,
};

const REDIS: &str = include_str!("../../examples/redis.yaml");
/// Debian's server is this program under another name. The package that has only this one starts no
/// server on the host.
const SERVER: &str = "/usr/bin/redis-check-rdb";

/// Starts a pod named `client` that waits, and gives a way to run scripts in it.
fn client<'a>(
    lab: &'a Lab,
    image: &str,
    node: &str,
) -> impl Fn(&str) -> Result<String, String> + use<'a> {
    let script = "trap 'echo quitting; exit' QUIT; busybox sleep 999 & wait";
    let container =
        json!({"name": "main", "image": image, "command": ["busybox", "sh", "-c", script]});
    let spec =
        json!({"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 1});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client"}, "spec": spec});
    lab.apply(&pod.to_string()).unwrap();
    lab.until_kubectl_says("get pod client", &["Running"]);
    |script| {
        run(lab
            .kubectl_command("exec client -- busybox sh -c")
            .arg(script))
    }
}

#[test]
fn redis_is_pulled_configured_reached_by_name_and_keeps_its_data_through_a_power_pull() {
    let registry = Registry::start();
    let server = Layer::default().program("bin/redis-server", SERVER);
    let image = Image::of_programs(&["redis-check-rdb", "redis-cli", "busybox"]).under(server);
    let image = registry.push("redis:7", &image);
    let lab = Lab::up("--control-planes 1 --workers 2");
    lab.apply(&REDIS.replace("redis:7", &image)).unwrap();
    let server = lab.ready_pods(1).remove(0);
    let other = ["worker1", "worker2"][usize::from(server.node == "worker1")];
    let shell = client(&lab, &image, other);
    let redis = |words: &str| {
        shell(&format!(
            "REDISCLI_AUTH=change-me redis-cli -e -h redis {words}"
        ))
    };

    until_ok("an answer", || redis("ping"));
    assert_mentions(
        &shell("redis-cli -h redis.default.svc.cluster.local ping").unwrap(),
        &["NOAUTH"],
    );
    assert_eq!(
        redis("config get appendfsync").unwrap(),
        "appendfsync\nalways\n"
    );
    assert_eq!(redis("incr visits").unwrap(), "1\n");

    lab.kubectl("delete pod redis-0");
    assert_eq!(until_ok("a new server", || redis("get visits")), "1\n");
    assert_eq!(redis("incr visits").unwrap(), "2\n");

    lab.must(&format!("unplug {} power", server.node));
    until(
        "the Service to refuse",
        || lab.kubectl("get endpoints redis"),
        |row| !row.contains(":6379"),
    );
    lab.must(&format!("plug {} power", server.node));
    assert_eq!(
        until_ok("the server's return", || redis("get visits")),
        "2\n"
    );
}

#[test]
fn a_client_in_a_pod_reaches_the_api_as_its_service_account_until_the_pod_goes() {
    let registry = Registry::start();
    let mut image = Image::of_programs(&["curl", "busybox"]);
    image.config["StopSignal"] = json!("SIGQUIT");
    let image = registry.push("curl:8", &image);
    let lab = Lab::up("--control-planes 1 --workers 1");
    let shell = client(&lab, &image, "worker1");
    let list = |host: &str| {
        shell(&format!(
            "cd /var/run/secrets/kubernetes.io/serviceaccount && curl -sS --cacert ca.crt \
             -H \"Authorization: Bearer $(busybox cat token)\" \
             https://{host}/api/v1/namespaces/$(busybox cat namespace)/pods"
        ))
    };
    let refusal = until_ok("an answer", || list("kubernetes.default.svc"));
    assert_mentions(
        &refusal,
        &["Forbidden", "system:serviceaccount:default:default"],
    );
    lab.kubectl("create rolebinding look --clusterrole=view --serviceaccount=default:default");
    for host in [
        "kubernetes.default.svc",
        "$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT",
    ] {
        assert_mentions(&list(host).unwrap(), &["PodList", "client"]);
    }

    let token = shell("busybox cat /var/run/secrets/kubernetes.io/serviceaccount/token").unwrap();
    let with_token = || {
        let url = format!(
            "https://{}:6443/api/v1/namespaces/default/pods",
            lab.board("cp1").address
        );
        lab.curl(&format!("--insecure --oauth2-bearer {token} {url}"))
            .unwrap()
    };
    assert_mentions(&with_token(), &["PodList"]);
    // The finalizer keeps the pod's log for long enough to show that its image's own signal was sent.
    lab.kubectl(r#"patch pod client -p {"metadata":{"finalizers":["example.com/hold"]}}"#);
    lab.kubectl("delete pod client --wait=false");
    lab.until_kubectl_says("logs client", &["quitting"]);
    lab.kubectl(r#"patch pod client -p {"metadata":{"finalizers":null}}"#);
    lab.until_kubectl_says("get pod client", &["NotFound"]);
    assert_mentions(&with_token(), &["Unauthorized"]);
}
