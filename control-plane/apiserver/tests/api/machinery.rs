//! What the differential suite cannot see: revisions, encodings, and the refusals that are ours alone.

use quorumpi_store::{Change, Write};
use serde_json::json;

use crate::{
    cluster::{Cluster, HISTORY},
    objects::named,
    user::version,
};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[tokio::test]
async fn an_apply_that_changes_nothing_writes_nothing() {
    let cluster = Cluster::start().await;
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [
        {"name": "a", "image": "a", "ports": [{"containerPort": 80}], "resources": {"limits": {"cpu": 0.5}}},
    ]}});
    let path = "/api/v1/namespaces/default/pods/a";
    let mut first = cluster.admin.apply(path, "one", &pod).await.ok();
    first["metadata"]["managedFields"][0]["time"] = json!("2001-01-01T00:00:00Z");
    let aged = cluster.admin.put(path, &first).await.ok();
    assert_eq!(cluster.admin.apply(path, "one", &pod).await.ok(), aged);
    // The same quantity in another spelling is no conflict.
    let shared = cluster.admin.apply(path, "two", &pod).await.ok();
    assert!(version(&shared) > version(&aged));
}

#[tokio::test]
async fn concurrent_applies_to_a_missing_object_all_land() {
    let cluster = Cluster::start().await;
    let apply = async |n: u8| {
        let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {n.to_string(): "v"}});
        cluster
            .admin
            .apply(&format!("{MAPS}/a"), &n.to_string(), &config)
            .await
            .ok()
    };
    futures::future::join_all((0..8).map(apply)).await;
    let map = cluster.admin.get(&format!("{MAPS}/a")).await.ok();
    assert_eq!(map["data"].as_object().unwrap().len(), 8);
}

#[tokio::test]
async fn updaters_beyond_ten_are_merged_and_the_clusters_own_objects_have_no_record() {
    let cluster = Cluster::start().await;
    let mut map = cluster
        .admin
        .post(MAPS, json!({"metadata": {"name": "a"}, "data": {"a": "b"}}))
        .await
        .ok();
    for n in 0..12 {
        let patch = json!({"data": {n.to_string(): "v"}});
        map = cluster
            .admin
            .patch(&format!("{MAPS}/a?fieldManager=m{n}"), patch)
            .await
            .ok();
    }
    let record = &map["metadata"]["managedFields"];
    assert_eq!(
        (record.as_array().unwrap().len(), &record[0]["manager"]),
        (10, &json!("ancient-changes"))
    );
    let namespace = cluster.admin.get("/api/v1/namespaces/default").await.ok();
    assert!(namespace["metadata"]["managedFields"].is_null());
}

#[tokio::test]
async fn a_page_that_has_left_the_history_offers_to_go_on_in_the_present() {
    let cluster = Cluster::start().await;
    for name in ["a", "b"] {
        cluster.admin.post(MAPS, named(name)).await.ok();
    }
    let page = |token: &serde_json::Value| {
        format!(
            "{MAPS}?limit=1&continue={}",
            token["metadata"]["continue"].as_str().unwrap()
        )
    };
    let first = cluster.admin.get(&format!("{MAPS}?limit=1")).await.ok();
    for n in 0..=HISTORY {
        cluster
            .admin
            .patch(&format!("{MAPS}/b"), json!({"data": {"n": n.to_string()}}))
            .await
            .ok();
    }
    let refusal = cluster
        .admin
        .get(&page(&first))
        .await
        .refused(410, "too old");
    let second = cluster.admin.get(&page(&refusal)).await.ok();
    assert_eq!(second["items"][0]["data"]["n"], HISTORY.to_string());
}

#[tokio::test]
async fn replies_come_as_yaml_compressed_or_aggregated() {
    let cluster = Cluster::start().await;
    let data = json!({"big": "x".repeat(200_000), "yes": "no", "mode": "0644", "word": "привет"});
    let map = cluster
        .admin
        .post(MAPS, json!({"metadata": {"name": "a"}, "data": data}))
        .await
        .ok();
    let path = format!("{MAPS}/a");
    let zipped = cluster
        .admin
        .with("accept-encoding", "gzip")
        .get(&path)
        .await;
    assert_eq!(
        (
            zipped.headers["content-encoding"].to_str().unwrap(),
            zipped.ok()
        ),
        ("gzip", map.clone())
    );
    let yaml = cluster
        .admin
        .with("accept", "application/yaml")
        .get(&path)
        .await;
    assert!(yaml.text.starts_with("apiVersion: v1"));
    let back = cluster.admin.with("content-type", "application/yaml");
    assert_eq!(back.send("PUT", &path, yaml.text).await.ok(), map);

    let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    let groups = cluster.admin.with("accept", aggregated).get("/apis").await;
    assert_eq!(groups.headers["content-type"], aggregated);
    assert_eq!(
        groups.ok()["items"][0]["versions"][0]["resources"][2]["shortNames"],
        json!(["deploy"])
    );
}

#[tokio::test]
async fn what_is_left_out_fails_by_name() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    admin
        .post(hooks, named("a"))
        .await
        .refused(405, "calls no admission webhooks");
    admin
        .get(&format!("{hooks}/a"))
        .await
        .refused(404, "ValidatingWebhookConfiguration is not supported");
    let pod = "/api/v1/namespaces/default/pods/a";
    admin
        .get(&format!("{pod}/proxy/metrics"))
        .await
        .refused(405, "port-forward");
    admin
        .patch(&format!("{pod}/ephemeralcontainers"), json!({}))
        .await
        .refused(405, "ephemeral container");
    admin
        .patch(&format!("{pod}/resize"), json!({}))
        .await
        .refused(405, "resizing");
    let policy = admin
        .post(
            "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies",
            named("a"),
        )
        .await;
    assert!(
        policy.code == 201 && policy.warnings()[0].contains("does not enforce"),
        "{policy:?}"
    );
}

#[tokio::test]
async fn an_object_that_an_earlier_release_let_through_can_still_be_changed() {
    let cluster = Cluster::start().await;
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"name": "old", "namespace": "default", "uid": "1"},
    });
    let write = quorumpi_store::Write::new(
        "/core/secrets/default/old",
        quorumpi_store::Change::Put(secret.to_string().into()),
        None,
    );
    cluster.stores[0].write(write).await.unwrap();
    let path = "/api/v1/namespaces/default/secrets/old";
    cluster
        .admin
        .patch(path, json!({"metadata": {"labels": {"a": "b"}}}))
        .await
        .ok();
    let refusal = cluster
        .admin
        .patch(path, json!({"data": {"a/b": ""}}))
        .await
        .refused(422, "data[a/b]");
    assert_eq!(refusal["details"]["causes"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn an_earlier_releases_backup_schedule_moves_into_the_configuration() {
    let (cluster, former) = (Cluster::of(1).await, "/quorumpi/backup-schedule");
    let schedule = json!({"everySeconds": 600, "keep": 3});
    let stored = Write::new(former, Change::Put(schedule.to_string().into()), None);
    cluster.stores[0].write(stored).await.unwrap();
    cluster.server.bootstrap().await;

    let configuration = "/apis/config.quorumpi.io/v1/clusterconfigurations/cluster";
    let admin = &cluster.admin;
    assert_eq!(
        admin.get(configuration).await.ok()["spec"]["backups"],
        schedule
    );
    assert_eq!(
        admin.get("/quorumpi/v1/backup-schedule").await.ok()["schedule"],
        schedule
    );
    assert!(cluster.stores[0].local().get(former).is_none());
}
