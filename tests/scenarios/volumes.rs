//! Persistent volumes: claims that bind on first use, and data that outlives pods and power.

use serde_json::json;

use crate::harness::{Lab, assert_mentions, until};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/volumes.yaml");
const FOLDER: &str = "/var/lib/quorumpi/volumes";

fn add_claim(lab: &Lab, name: &str, class: Option<&str>) {
    let resources = json!({"requests": {"storage": "1Mi"}});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": resources, "storageClassName": class});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec});
    lab.apply(&claim.to_string()).unwrap();
}

/// Starts a pod that has a claim at `/data`, runs a script, and stays.
fn add_pod(lab: &Lab, name: &str, claim: &str, script: &str) {
    let container = json!({
        "name": "main", "image": "busybox", "command": ["sh", "-c", format!("{script}; exec sleep 9999")],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let spec = json!({
        "containers": [container], "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsUser": 1000},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    lab.apply(&pod.to_string()).unwrap();
}

fn field(lab: &Lab, object: &str, path: &str) -> String {
    lab.kubectl(&format!("get {object} -o jsonpath={{{path}}}"))
}

#[track_caller]
fn until_gone(lab: &Lab, object: &str) {
    lab.until_kubectl_says(&format!("get {object}"), &["NotFound"]);
}

/// The default class: bound on first use, protected while in use, and deleted with its claim.
fn first_use_and_deletion(lab: &Lab) {
    add_claim(lab, "notes", None);
    let waiting = ["Pending", "local-path", "WaitForFirstConsumer"];
    lab.until_kubectl_says("describe pvc notes", &waiting);
    add_pod(
        lab,
        "writer",
        "notes",
        "echo kept >/data/note && echo written",
    );
    lab.until_kubectl_says("logs writer", &["written"]);
    let node = field(lab, "pod writer", ".spec.nodeName");
    let volume = field(lab, "pvc notes", ".spec.volumeName");
    assert_mentions(&lab.kubectl("get pvc notes"), &["Bound", "1Mi", "RWO"]);
    let facts = ["default/notes", "Delete", &format!("hostname in [{node}]")];
    assert_mentions(&lab.kubectl(&format!("describe pv {volume}")), &facts);

    // The other worker is emptier, so only the volume brings this pod here.
    add_pod(lab, "reader", "notes", "cat /data/note");
    lab.until_kubectl_says("logs reader", &["kept"]);
    assert_eq!(field(lab, "pod reader", ".spec.nodeName"), node);
    lab.kubectl("delete pvc notes --wait=false");
    lab.kubectl("delete pod writer");
    assert_mentions(&lab.kubectl("get pvc notes"), &["Terminating"]);
    let note = format!("cat {FOLDER}/{volume}/note");
    assert_eq!(lab.shell(&node, &note).unwrap(), "kept\n");
    lab.kubectl(&format!("delete pv {volume} --wait=false"));
    lab.kubectl("delete pod reader");
    until_gone(lab, &format!("pv {volume}"));
    let folders = || lab.shell(&node, &format!("ls {FOLDER}")).unwrap();
    until("the folder to go", folders, String::is_empty);
}

/// A class that retains: the data waits, and a new claim can be given it.
fn retention(lab: &Lab) {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "keep"},
        "provisioner": "quorumpi.io/local-path", "reclaimPolicy": "Retain",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    lab.apply(&class.to_string()).unwrap();
    add_claim(lab, "first", Some("keep"));
    add_pod(
        lab,
        "writer",
        "first",
        "echo heirloom >/data/note && echo written",
    );
    lab.until_kubectl_says("logs writer", &["written"]);
    let volume = field(lab, "pvc first", ".spec.volumeName");
    lab.kubectl("delete pod/writer pvc/first");
    lab.until_kubectl_says(&format!("get pv {volume}"), &["Released"]);

    lab.kubectl(&format!(
        r#"patch pv {volume} -p {{"spec":{{"claimRef":null}}}}"#
    ));
    lab.until_kubectl_says(&format!("get pv {volume}"), &["Available"]);
    add_claim(lab, "second", Some("keep"));
    add_pod(lab, "heir", "second", "cat /data/note");
    lab.until_kubectl_says("logs heir", &["heirloom"]);
    lab.kubectl("delete pod/heir pvc/second");
    lab.kubectl(&format!("delete pv {volume}"));
}

/// Claim templates, a new pod, a dead board, and that board's return.
fn power_pull(lab: &Lab) {
    lab.kubectl(&format!("apply --warnings-as-errors -f {EXAMPLE}"));
    lab.until_kubectl_says("logs diary-1", &["1\tdiary-1 was here"]);
    assert_eq!(
        field(lab, "pvc", ".items[*].metadata.name"),
        "data-diary-0 data-diary-1"
    );
    lab.kubectl("delete pod diary-1");
    lab.until_kubectl_says("logs diary-1", &["2\tdiary-1 was here"]);

    let node = field(lab, "pod diary-1", ".spec.nodeName");
    let volume = field(lab, "pvc data-diary-1", ".spec.volumeName");
    add_claim(lab, "scratch", None);
    lab.kubectl(&format!(
        "annotate pvc scratch volume.kubernetes.io/selected-node={node}"
    ));
    lab.until_kubectl_says("get pvc scratch", &["Bound"]);
    let scratch = field(lab, "pvc scratch", ".spec.volumeName");
    add_pod(
        lab,
        "scribbler",
        "scratch",
        "touch /data/mess && echo written",
    );
    lab.until_kubectl_says("logs scribbler", &["written"]);
    lab.must(&format!("unplug {node} power"));
    lab.until_kubectl_says(&format!("get node {node}"), &["NotReady"]);
    let taint = format!("taint node {node} node.kubernetes.io/out-of-service");
    lab.kubectl(&format!("{taint}=off:NoExecute"));
    let why = format!("persistentvolumeclaim \"data-diary-1\" is on {node}, which is not ready");
    lab.until_kubectl_says(
        "describe pod diary-1",
        &["Pending", "FailedScheduling", &why],
    );
    lab.kubectl("delete pvc scratch");
    lab.until_kubectl_says(&format!("get pv {scratch}"), &["Released"]);

    lab.must(&format!("plug {node} power"));
    lab.kubectl(&format!("{taint}-"));
    lab.until_kubectl_says("logs diary-1", &["3\tdiary-1 was here"]);
    until_gone(lab, &format!("pv {scratch}"));
    let folders = lab.shell(&node, &format!("ls {FOLDER}")).unwrap();
    assert!(!folders.contains(&scratch), "{folders}");

    let policy =
        r#"{"spec":{"replicas":1,"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Delete"}}}"#;
    lab.kubectl(&format!("patch statefulset diary -p {policy}"));
    until_gone(lab, &format!("pv {volume}"));
    lab.kubectl("delete statefulset diary --cascade=foreground");
    assert_mentions(&lab.kubectl("get pvc data-diary-0"), &["Bound"]);
}

/// Nothing in a namespace holds it for ever, and its volumes go with it.
fn namespace_deletion(lab: &Lab) {
    lab.kubectl("create namespace class");
    lab.kubectl(&format!("-n class apply -f {EXAMPLE}"));
    lab.kubectl("-n class create service nodeport diary --tcp=80:8080 --node-port=30080");
    lab.kubectl("-n class create ingress diary --rule=diary.test/*=diary:80");
    lab.until_kubectl_says("-n class get endpoints diary", &[":8080,"]);
    lab.kubectl("-n class expose pod diary-0 --port=80");
    lab.until_kubectl_says("-n class describe service diary-0", &["10.244."]);
    lab.until_kubectl_says("-n class describe ingress", &["diary:80 (10.244."]);
    lab.kubectl("-n class describe endpoints,endpointslices,pvc,sc,ingressclass,statefulset");
    lab.kubectl("delete namespace class");
    let claims = || field(lab, "pv", ".items[*].spec.claimRef.namespace");
    until("its volumes to go", claims, |left| left == "default");
    lab.kubectl("create service nodeport heir --tcp=80 --node-port=30080");
}

#[test]
fn data_outlives_pods_and_power_and_goes_as_its_policy_says() {
    let lab = Lab::up("--control-planes 1 --workers 2");
    first_use_and_deletion(&lab);
    retention(&lab);
    power_pull(&lab);
    namespace_deletion(&lab);
}
