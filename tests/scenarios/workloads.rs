//! Everyday use, with nothing unplugged.

use crate::harness::{Lab, assert_mentions, run, until};

#[test]
fn three_boards_with_no_workers_run_hello() {
    let lab = Lab::up("--workers 0");
    let pods = lab.hello();
    pods.iter().for_each(|pod| lab.assert_answers(pod));
    let mut nodes: Vec<_> = pods.iter().map(|pod| &pod.node).collect();
    nodes.sort();
    assert_eq!(nodes, ["cp1", "cp2", "cp3"]);
}

#[test]
fn a_deployment_rolls_forward_stalls_on_a_broken_image_and_rolls_back() {
    let lab = Lab::up("--control-planes 1");
    lab.hello();
    lab.kubectl("set image deployment/hello hello=quorumpi/hello:v2");
    lab.kubectl("rollout status deployment/hello --timeout=90s");
    let v2 = lab.ready_pods(3);
    assert_mentions(&lab.greeting(&v2[0]).unwrap(), &["hello v2"]);

    lab.kubectl("set image deployment/hello hello=quorumpi/hello:broken");
    lab.until_kubectl_says("get events", &["Unhealthy", "Readiness probe failed"]);
    let serving: Vec<_> = lab.pods().into_iter().filter(|pod| pod.ready).collect();
    assert_eq!(serving, v2);
    lab.kubectl("rollout undo deployment/hello");
    assert_eq!(lab.ready_pods(3), v2);
    let reasons = [
        "ScalingReplicaSet",
        "SuccessfulCreate",
        "Scheduled",
        "Started",
        "Killing",
    ];
    lab.until_kubectl_says("get events", &reasons);

    lab.kubectl("delete deployment hello");
    until(
        "garbage collection",
        || lab.kubectl("get replicasets,pods -o name"),
        String::is_empty,
    );
}

#[test]
fn pods_reach_each_other_across_nodes_and_their_output_is_logged() {
    let lab = Lab::up("--control-planes 1");
    let target = lab
        .hello()
        .into_iter()
        .find(|pod| pod.node == "worker2")
        .unwrap();
    let overrides = r#"{"spec":{"nodeSelector":{"kubernetes.io/hostname":"worker1"}}}"#;
    lab.kubectl(&format!(
        "run client --image=busybox --restart=Never --overrides={overrides} -- wget -qO- http://{}:8080/",
        target.address
    ));
    lab.until_kubectl_says("get pod client -o wide", &["Completed", "worker1"]);
    assert_mentions(&lab.kubectl("logs client"), &[&target.name, "worker2"]);
}

#[test]
fn a_container_is_stopped_gracefully_and_one_that_keeps_failing_backs_off() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    let start = |name: &str, script: &str| {
        run(lab
            .kubectl_command(&format!("run {name} --image=busybox -- sh -c"))
            .arg(script))
        .unwrap();
    };
    start("failing", "echo oops; exit 3");
    lab.until_kubectl_says("get pod failing", &["CrashLoopBackOff"]);
    assert_eq!(
        lab.kubectl("get pod failing -o jsonpath={..lastState.terminated.exitCode}"),
        "3"
    );
    assert_eq!(lab.kubectl("logs failing --previous"), "oops\n");

    start(
        "stubborn",
        "trap 'echo not yet' TERM; echo up; while :; do sleep 0.1; done",
    );
    lab.until_kubectl_says("logs stubborn", &["up"]);
    lab.kubectl("delete pod stubborn --grace-period=600 --wait=false");
    lab.until_kubectl_says("logs stubborn", &["not yet"]);
    assert_mentions(&lab.kubectl("get pod stubborn"), &["Terminating"]);
    lab.kubectl("delete pod stubborn --grace-period=1 --timeout=90s");
}

#[test]
fn a_namespace_gets_a_service_account_and_takes_everything_with_it_when_deleted() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    lab.kubectl("create namespace class");
    lab.until_kubectl_says(
        "get serviceaccounts -n class -o name",
        &["serviceaccount/default"],
    );
    lab.kubectl("create deployment web --image=quorumpi/hello:v1 -n class");
    lab.kubectl("create secret generic key --from-literal=a=b -n class");
    lab.kubectl("rollout status deployment/web -n class --timeout=90s");
    lab.kubectl("delete namespace class --timeout=90s");
    assert_eq!(
        lab.kubectl("get pods,deployments,replicasets,secrets -A -o name"),
        ""
    );
}

#[test]
fn the_api_is_closed_to_all_but_those_with_a_role() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    let get = |flags: &str, path: &str| {
        lab.curl(&format!(
            "-k -o /dev/null -w %{{http_code}} {flags} https://10.76.0.10:6443{path}"
        ))
        .unwrap()
    };
    for open in ["/version", "/healthz", "/livez", "/readyz"] {
        assert_eq!(get("", open), "200", "{open}");
    }
    let pods = "/api/v1/namespaces/default/pods";
    for closed in [pods, "/api", "/openapi/v3", "/quorumpi/v1/status"] {
        assert_eq!(get("", closed), "403", "{closed}");
    }
    assert_eq!(get("--oauth2-bearer made-up", pods), "401");

    lab.kubectl("create serviceaccount student");
    let student = format!("--oauth2-bearer {}", lab.kubectl("create token student"));
    assert_eq!(get(&student, pods), "403");
    lab.kubectl("create rolebinding student --clusterrole=view --serviceaccount=default:student");
    assert_eq!(get(&student, pods), "200");
    assert_eq!(get(&student, "/api/v1/namespaces/default/secrets"), "403");
}

#[test]
fn what_cannot_run_says_why_and_what_to_do() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    let hello = std::fs::read_to_string(crate::harness::HELLO).unwrap();
    let refusal = |right, wrong| lab.apply(&hello.replace(right, wrong)).unwrap_err();
    assert_mentions(
        &refusal("replicas: 3", "replicas: -3"),
        &["spec.replicas", "greater than or equal to 0"],
    );
    assert_mentions(
        &refusal("replicas: 3", "replica: 3"),
        &["unknown field", "spec.replica"],
    );

    lab.kubectl("run unknown --image=quorumpi/hello:v9");
    lab.until_kubectl_says(
        "describe pod unknown",
        &["ImagePull", "hello:v9", "quorumpi/hello:v1"],
    );
    let overrides = r#"{"spec":{"nodeSelector":{"disk":"ssd"}}}"#;
    lab.kubectl(&format!(
        "run picky --image=quorumpi/hello:v1 --overrides={overrides}"
    ));
    lab.until_kubectl_says(
        "describe pod picky",
        &["FailedScheduling", "0/1 nodes are available"],
    );
    lab.kubectl("label node cp1 disk=ssd");
    lab.until_kubectl_says("get pod picky", &["Running"]);
}
