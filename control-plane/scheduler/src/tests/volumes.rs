//! Pods that use claims.

use std::sync::Arc;

use quorumpi_api::{
    cache::Key,
    volume::{NO_PROVISIONER, PROVISIONER, SELECTED_NODE},
};
use serde_json::{Value, from_value, json};

use super::{node, nodes, pod};
use crate::{queue::Queue, site::Cluster};

/// Nodes `a` and `b`, and pods that each use the named claims.
fn cluster(pods: &[&[&str]]) -> Cluster {
    let pods = pods.iter().enumerate().map(|(number, claims)| {
        let volume = |claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
        let volumes = Value::from_iter(claims.iter().map(volume));
        pod(&format!("p{number}"), "0", json!({"volumes": volumes}))
    });
    let mut cluster = Cluster {
        pods: pods.collect(),
        nodes: nodes(&["a", "b"]),
        ..Cluster::default()
    };
    for (name, provisioner) in [("local", PROVISIONER), ("manual", NO_PROVISIONER)] {
        let class = json!({"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
        cluster
            .storage
            .classes
            .insert(Arc::new(from_value(class).unwrap()));
    }
    cluster
}

fn add_claim(cluster: &mut Cluster, name: &str, mut claim: Value) {
    (claim["metadata"]["namespace"], claim["metadata"]["name"]) = (json!("ns"), json!(name));
    cluster
        .storage
        .claims
        .insert(Arc::new(from_value(claim).unwrap()));
}

/// A volume of the class `manual`.
fn add_volume(cluster: &mut Cluster, name: &str, node: &str) {
    let term = json!({"matchExpressions": [{"key": "name", "operator": "In", "values": [node]}]});
    let spec = json!({"storageClassName": "manual", "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
    let volume = json!({"metadata": {"name": name}, "spec": spec});
    cluster
        .storage
        .volumes
        .insert(Arc::new(from_value(volume).unwrap()));
}

fn bound(mode: &str) -> Value {
    json!({"spec": {"volumeName": "disk", "accessModes": [mode]}, "status": {"phase": "Bound"}})
}

/// Each pod's node and how many claims must be told of it, or else why there is none.
fn outcomes(cluster: &Cluster) -> Vec<String> {
    let verdicts = Queue::default().round(cluster, usize::MAX).into_iter();
    let lines = verdicts.map(|verdict| match verdict.placement.node {
        Ok(node) => format!("{node} {}", verdict.claims.len()),
        Err(why) => why.replace("0/2 nodes are available: ", ""),
    });
    lines.collect()
}

#[test]
fn a_pod_follows_its_volume_and_says_so_when_that_board_is_down() {
    let mut cluster = cluster(&[&["data"], &["data"]]);
    add_claim(&mut cluster, "data", bound("ReadWriteOnce"));
    add_volume(&mut cluster, "disk", "b");
    assert_eq!(outcomes(&cluster), ["b 0", "b 0"]);
    let taints = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]);
    cluster
        .nodes
        .insert(Arc::new(node("b", json!({"taints": taints}))));
    let expected = "1 node(s) didn't match PersistentVolume's node affinity, 1 node(s) had \
        untolerated taint(s). The volume of persistentvolumeclaim \"data\" is on b, which is not ready.";
    assert_eq!(outcomes(&cluster)[0], expected);
    cluster.nodes.remove(&Key::global("b"));
    assert!(outcomes(&cluster)[0].ends_with("is on a node that is not in the cluster."));
}

#[test]
fn waiting_claims_get_a_node_where_each_can_have_a_volume_of_its_own() {
    let mut cluster = cluster(&[&["made", "one", "two"]]);
    for (name, class) in [("made", "local"), ("one", "manual"), ("two", "manual")] {
        add_claim(
            &mut cluster,
            name,
            json!({"spec": {"storageClassName": class}}),
        );
    }
    add_volume(&mut cluster, "a1", "a");
    add_volume(&mut cluster, "b1", "b");
    let expected = "2 node(s) didn't find available persistent volumes to bind.";
    assert_eq!(outcomes(&cluster), [expected]);
    add_volume(&mut cluster, "b2", "b");
    assert_eq!(outcomes(&cluster), ["b 3"]);
}

#[test]
fn a_claim_that_cannot_be_used_yet_parks_its_pod_until_storage_changes() {
    let mut cluster = cluster(&[&["data"]]);
    assert_eq!(
        outcomes(&cluster),
        [r#"persistentvolumeclaim "data" not found."#]
    );
    let selected = json!({"metadata": {"annotations": {SELECTED_NODE: "a"}}});
    for (claim, words) in [
        (
            json!({}),
            "pod has unbound immediate PersistentVolumeClaims",
        ),
        (selected, "waits for a volume on a"),
        (
            json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}),
            "is being deleted",
        ),
        (bound("ReadWriteOnce"), "non-existent persistentvolume"),
    ] {
        add_claim(&mut cluster, "data", claim);
        assert!(outcomes(&cluster)[0].contains(words), "{words}");
    }
    let mut queue = Queue::default();
    assert!(queue.round(&cluster, 1)[0].placement.node.is_err());
    add_volume(&mut cluster, "disk", "b");
    assert!(queue.round(&cluster, 1).is_empty());
    queue.unpark_claimants();
    assert_eq!(queue.round(&cluster, 1)[0].placement.node, Ok("b".into()));
}

#[test]
fn only_one_pod_has_a_read_write_once_pod_claim() {
    let mut cluster = cluster(&[&["data"], &["data"]]);
    add_claim(&mut cluster, "data", bound("ReadWriteOncePod"));
    add_volume(&mut cluster, "disk", "b");
    let outcomes = outcomes(&cluster);
    assert!(
        outcomes[0] == "b 0" && outcomes[1].contains("another pod uses it"),
        "{outcomes:?}"
    );
}
