//! Claims, volumes and classes.

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    services::{named, row},
};

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

fn claim(name: &str, size: &str, mut spec: Value) -> Value {
    spec["resources"] = json!({"requests": {"storage": size}});
    if spec["accessModes"].is_null() {
        spec["accessModes"] = json!(["ReadWriteOnce"]);
    }
    named(name, spec)
}

#[tokio::test]
async fn a_claim_gets_the_default_class_and_is_then_all_but_frozen() {
    let cluster = Cluster::start().await;
    let (admin, data) = (&cluster.admin, &format!("{CLAIMS}/data"));
    let shown = "local-path (default)|quorumpi.io/local-path|Delete|WaitForFirstConsumer|false|";
    assert!(row(admin, CLASSES).await.starts_with(shown));
    for (size, spec, words) in [
        ("0", json!({}), "must be greater than zero"),
        ("1Gi", json!({"accessModes": []}), "at least 1 access mode"),
        ("1Gi", json!({"accessModes": ["RWO"]}), "Unsupported value"),
        (
            "1Gi",
            json!({"volumeMode": "Block"}),
            "no raw block volumes",
        ),
    ] {
        (admin.post(CLAIMS, claim("data", size, spec)).await).refused(422, words);
    }
    admin
        .post(CLAIMS, claim("data", "1Gi", json!({})))
        .await
        .ok();
    assert!(
        row(admin, data)
            .await
            .starts_with("data|Pending||||local-path|")
    );
    let reply = admin
        .post(CLAIMS, claim("plain", "1", json!({"storageClassName": ""})))
        .await;
    assert_eq!(reply.ok()["spec"]["storageClassName"], "");
    let reply = admin
        .post(
            CLAIMS,
            claim("cloud", "1", json!({"storageClassName": "gp3"})),
        )
        .await;
    assert!(reply.warnings()[0].contains("there is no StorageClass"));

    let change = async |spec| admin.patch(data, json!({"spec": spec})).await;
    change(json!({"volumeName": "one"})).await.ok();
    (change(json!({"volumeName": "two"})).await).refused(422, "immutable");
    let larger = json!({"resources": {"requests": {"storage": "2Gi"}}});
    change(larger).await.refused(422, "does not resize");
    let held = admin.delete(data).await.ok()["metadata"]["finalizers"].take();
    assert_eq!(held, json!(["kubernetes.io/pvc-protection"]));
    assert!(row(admin, data).await.starts_with("data|Terminating|one|"));
}

#[tokio::test]
async fn claims_are_held_to_quotas_and_limit_ranges() {
    let cluster = Cluster::start().await;
    let (admin, root) = (&cluster.admin, "/api/v1/namespaces/default");
    let hard = json!({"requests.storage": "3Gi", "local-path.storageclass.storage.k8s.io/persistentvolumeclaims": "2"});
    let limits = json!([{"type": "PersistentVolumeClaim", "max": {"storage": "2Gi"}}]);
    for (plural, spec) in [
        ("resourcequotas", json!({"hard": hard})),
        ("limitranges", json!({"limits": limits})),
    ] {
        (admin
            .post(&format!("{root}/{plural}"), named("share", spec))
            .await)
            .ok();
    }
    let ask = async |name, size| admin.post(CLAIMS, claim(name, size, json!({}))).await;
    (ask("a", "3Gi").await).refused(403, "PersistentVolumeClaim is 2Gi, but request is 3Gi");
    ask("a", "2Gi").await.ok();
    (ask("b", "2Gi").await).refused(403, "used: requests.storage=2Gi");
    ask("b", "1Mi").await.ok();
    (ask("c", "1Mi").await).refused(403, "persistentvolumeclaims=2");
}

#[tokio::test]
async fn a_volume_has_one_source_which_never_changes() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let volume = |name, mut spec: Value| {
        (spec["capacity"], spec["accessModes"]) =
            (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
        named(name, spec)
    };
    let (here, nfs) = (
        json!({"path": "/srv"}),
        json!({"server": "nas", "path": "/"}),
    );
    for (spec, words) in [
        (json!({}), "must specify a volume type"),
        (
            json!({"hostPath": here, "nfs": nfs}),
            "more than 1 volume type",
        ),
        (
            json!({"hostPath": {"path": "/srv/../etc"}}),
            "must not contain '..'",
        ),
        (
            json!({"local": here}),
            "Local volume requires node affinity",
        ),
    ] {
        (admin.post(VOLUMES, volume("disk", spec)).await).refused(422, words);
    }
    admin
        .post(VOLUMES, volume("disk", json!({"hostPath": here})))
        .await
        .ok();
    assert!(
        row(admin, VOLUMES)
            .await
            .starts_with("disk|1Gi|RWO|Retain|Pending|")
    );
    let moved = json!({"spec": {"hostPath": {"path": "/mnt"}}});
    (admin.patch(&format!("{VOLUMES}/disk"), moved).await).refused(422, "immutable");
    let reply = admin
        .post(VOLUMES, volume("far", json!({"nfs": nfs})))
        .await;
    assert!(reply.warnings()[0].contains("spec.nfs: quorumpi stores this field"));
}

#[tokio::test]
async fn a_stateful_sets_containers_may_mount_its_claim_templates() {
    let cluster = Cluster::start().await;
    let (admin, sets) = (
        &cluster.admin,
        "/apis/apps/v1/namespaces/default/statefulsets",
    );
    let set = |template: Value| {
        let mounts = json!([{"name": "data", "mountPath": "/data"}]);
        let pod =
            json!({"containers": [{"name": "db", "image": "busybox", "volumeMounts": mounts}]});
        let spec = json!({
            "selector": {"matchLabels": {"app": "db"}}, "volumeClaimTemplates": [template],
            "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod},
        });
        named("db", spec)
    };
    (admin
        .post(sets, set(claim("other", "1Gi", json!({}))))
        .await)
        .refused(422, "Not found");
    let reply = admin.post(sets, set(named("data", json!({})))).await;
    reply.refused(422, "volumeClaimTemplates[0].spec.accessModes");
    let good = set(claim("data", "1Gi", json!({})));
    let created = admin.post(sets, good.clone()).await.ok();
    assert_eq!(admin.put(&format!("{sets}/db"), &good).await.ok(), created);
}
