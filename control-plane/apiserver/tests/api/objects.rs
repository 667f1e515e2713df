//! What holds for objects of every kind.

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{cluster::Cluster, user::version};

pub const MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const MAP: &str = "/api/v1/namespaces/default/configmaps/a";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn deployment() -> Value {
    json!({"metadata": {"name": "web"}, "spec": {
        "selector": {"matchLabels": {"app": "web"}},
        "template": {
            "metadata": {"labels": {"app": "web"}},
            "spec": {"containers": [{"name": "web", "image": "hello:v1"}]},
        },
    }})
}

#[tokio::test]
async fn an_update_from_a_stale_read_conflicts() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin.over_http2();
    let mut map = admin.post(MAPS, named("a")).await.ok();
    admin
        .post(MAPS, named("a"))
        .await
        .refused(409, "already exists");
    map["data"] = json!({"k": "1"});
    let updated = admin.put(MAP, &map).await.ok();
    assert!(version(&updated) > version(&map));
    admin.put(MAP, &map).await.refused(409, "has been modified");
    assert_eq!(admin.get(MAP).await.ok(), updated);
}

#[tokio::test]
async fn concurrent_patches_all_land() {
    let cluster = Cluster::start().await;
    cluster.admin.post(MAPS, named("a")).await.ok();
    let patch = |n: u8| {
        cluster
            .admin
            .patch(MAP, json!({"data": {n.to_string(): "x"}}))
    };
    for reply in join_all((0..12).map(patch)).await {
        reply.ok();
    }
    let map = cluster.admin.get(MAP).await.ok();
    assert_eq!(map["data"].as_object().unwrap().len(), 12);
}

#[tokio::test]
async fn what_changes_nothing_writes_nothing() {
    let cluster = Cluster::start().await;
    let (admin, web) = (&cluster.admin, format!("{DEPLOYMENTS}/web"));
    let stored = admin.post(DEPLOYMENTS, deployment()).await.ok();
    let before = cluster.revision();
    admin.put(&web, &stored).await.ok();
    admin.put(&web, &deployment()).await.ok();
    admin
        .patch(&web, json!({"spec": {"paused": false}}))
        .await
        .ok();
    admin.put(&format!("{web}/status"), &stored).await.ok();
    admin
        .post(&format!("{MAPS}?dryRun=All"), named("a"))
        .await
        .ok();
    admin
        .send("DELETE", &web, json!({"dryRun": ["All"]}))
        .await
        .ok();
    cluster.server.bootstrap().await;
    assert_eq!(cluster.revision(), before);
}

#[tokio::test]
async fn spec_status_and_scale_are_written_apart() {
    let cluster = Cluster::start().await;
    let (admin, web) = (&cluster.admin, format!("{DEPLOYMENTS}/web"));
    admin.post(DEPLOYMENTS, deployment()).await.ok();
    let both = |n: u8| json!({"spec": {"replicas": n}, "status": {"replicas": n}});
    let counts = |d: Value| {
        json!([
            d["spec"]["replicas"],
            d["status"]["replicas"],
            d["metadata"]["generation"]
        ])
    };
    assert_eq!(
        counts(admin.patch(&format!("{web}/status"), both(5)).await.ok()),
        json!([1, 5, 1])
    );
    assert_eq!(
        counts(admin.patch(&web, both(2)).await.ok()),
        json!([2, 5, 2])
    );
    let scale = admin.patch(&format!("{web}/scale"), both(0)).await.ok();
    assert_eq!(
        scale["status"],
        json!({"replicas": 5, "selector": "app=web"})
    );
    assert_eq!(counts(admin.get(&web).await.ok()), json!([0, 5, 3]));
}

#[tokio::test]
async fn an_invalid_manifest_is_told_every_field() {
    let cluster = Cluster::start().await;
    let mut manifest = deployment();
    manifest["spec"]["replicas"] = json!(-1);
    manifest["spec"]["template"]["spec"]["containers"][0]["image"].take();
    let reply = cluster.admin.post(DEPLOYMENTS, manifest).await;
    let status = reply.refused(422, r#"Deployment.apps "web" is invalid"#);
    let causes = status["details"]["causes"].as_array().unwrap();
    let fields: Vec<_> = causes.iter().map(|cause| &cause["field"]).collect();
    assert_eq!(
        fields,
        ["spec.template.spec.containers[0].image", "spec.replicas"]
    );
}

#[tokio::test]
async fn bad_requests_are_refused_by_name() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let misspelt = json!({"metadata": {"name": "a"}, "da\r\nta": {}});
    let strict = admin
        .post(&format!("{MAPS}?fieldValidation=Strict"), misspelt.clone())
        .await;
    strict.refused(400, "unknown field");
    assert_eq!(
        admin.post(MAPS, misspelt).await.warnings(),
        [r#"299 - "unknown field \"da\\r\\nta\"""#]
    );
    for (body, code, words) in [
        ("{", 400, "cannot decode"),
        ("null", 400, "expected an object"),
        (r#"{"kind": "Pod"}"#, 400, "its kind is"),
        (r#"{"metadata": {"namespace": "b"}}"#, 400, "does not match"),
        (r#"{"metadata": {"name": "../x"}}"#, 422, "metadata.name"),
        (
            r#"{"binaryData": {"k": "?"}}"#,
            400,
            "binaryData[k]: expected base64",
        ),
        ("{}", 422, "name or generateName"),
    ] {
        admin.send("POST", MAPS, body).await.refused(code, words);
    }
    admin
        .send("POST", MAPS, " ".repeat((3 << 20) + 1))
        .await
        .refused(413, "body");
    let apply = admin.with("content-type", "application/apply-patch+yaml");
    apply
        .send("PATCH", &format!("{MAPS}/new"), "{}")
        .await
        .refused(422, "fieldManager");
    admin
        .get(&format!("{MAPS}?fieldSelector=data.k%3D1"))
        .await
        .refused(400, "not supported");
    admin
        .with("accept", "text/html")
        .get(MAPS)
        .await
        .refused(406, "application/json");
}

#[tokio::test]
async fn lists_are_filtered_and_shaped_as_asked() {
    let cluster = Cluster::start().await;
    let yaml = cluster.admin.with("content-type", "application/yaml");
    for tier in ["web", "web", "db"] {
        let manifest =
            format!("metadata:\n  generateName: m-\n  labels: {{tier: {tier}}}\ndata: {{k: v}}\n");
        yaml.send("POST", MAPS, manifest).await.ok();
    }
    let web = format!("{MAPS}?labelSelector=tier%3Dweb");
    let shaped = async |shape: &str| {
        let accept = format!("application/json;as={shape};v=v1;g=meta.k8s.io");
        cluster.admin.with("accept", &accept).get(&web).await.ok()
    };
    assert_eq!(shaped("Table").await["rows"][1]["cells"][1], "1");
    let names = shaped("PartialObjectMetadataList").await["items"].take();
    assert_eq!(
        (names.as_array().unwrap().len(), &names[0]["data"]),
        (2, &Value::Null)
    );
    cluster.admin.delete(&web).await.ok();
    let left = cluster.admin.get("/api/v1/configmaps").await.ok()["items"].take();
    assert_eq!(
        (
            left.as_array().unwrap().len(),
            &left[0]["metadata"]["labels"]
        ),
        (1, &json!({"tier": "db"}))
    );
}

#[tokio::test]
async fn a_finalizer_holds_an_object_until_it_is_removed() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    admin.post(MAPS, named("a")).await.ok();
    let another = json!({"preconditions": {"uid": "another"}});
    admin
        .send("DELETE", MAP, another)
        .await
        .refused(409, "Precondition failed");
    let held = admin
        .delete(&format!("{MAP}?propagationPolicy=Foreground"))
        .await
        .ok();
    assert_eq!(
        held["metadata"]["finalizers"],
        json!(["foregroundDeletion"])
    );
    let finalizers = |list: Value| admin.patch(MAP, json!({"metadata": {"finalizers": list}}));
    finalizers(json!(["example.com/late"]))
        .await
        .refused(422, "no new finalizers");
    finalizers(Value::Null).await.ok();
    admin
        .get(MAP)
        .await
        .refused(404, r#"configmaps "a" not found"#);
}

#[tokio::test]
async fn a_terminating_namespace_takes_nothing_new_and_goes_when_finalized() {
    let cluster = Cluster::start().await;
    let (admin, class) = (&cluster.admin, "/api/v1/namespaces/class");
    let maps = format!("{class}/configmaps");
    admin
        .post(&maps, named("a"))
        .await
        .refused(404, r#"namespaces "class" not found"#);
    admin.post("/api/v1/namespaces", named("class")).await.ok();
    let mut namespace = admin.delete(class).await.ok();
    assert_eq!(namespace["status"]["phase"], "Terminating");
    admin
        .post(&maps, named("a"))
        .await
        .refused(403, "being terminated");
    namespace["spec"] = json!({});
    assert_eq!(
        admin.put(class, &namespace).await.ok()["spec"]["finalizers"][0],
        "kubernetes"
    );
    admin
        .put(&format!("{class}/finalize"), &namespace)
        .await
        .ok();
    admin.get(class).await.refused(404, "not found");
    admin
        .delete("/api/v1/namespaces/default")
        .await
        .refused(403, "may not be deleted");
}

#[tokio::test]
async fn openapi_tells_kubectl_how_lists_merge() {
    let cluster = Cluster::start().await;
    let index = cluster.admin.get("/openapi/v3").await.ok();
    let url = index["paths"]["apis/apps/v1"]["serverRelativeURL"]
        .as_str()
        .unwrap();
    let schemas = cluster.admin.get(url).await.ok()["components"]["schemas"].take();
    let containers = &schemas["io.k8s.api.core.v1.PodSpec"]["properties"]["containers"];
    assert_eq!(containers["x-kubernetes-patch-merge-key"], "name");
    assert_eq!(containers["x-kubernetes-list-map-keys"], json!(["name"]));
}
