//! Deployments and ReplicaSets.

use serde_json::json;

use crate::{cluster::Cluster, pods::pod, user::AS_TABLE};

/// Creates a workload of two replicas, and returns its path.
async fn create(cluster: &Cluster, plural: &str) -> String {
    let (path, labels) = (
        format!("/apis/apps/v1/namespaces/default/{plural}"),
        json!({"a": "b"}),
    );
    let template = json!({"metadata": {"labels": labels}, "spec": pod(None)["spec"]});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
    cluster
        .admin
        .post(&path, json!({"metadata": {"name": "w"}, "spec": spec}))
        .await
        .ok();
    format!("{path}/w")
}

#[tokio::test]
async fn a_scale_has_columns_of_its_own() {
    let cluster = Cluster::start().await;
    let scale = format!("{}/scale", create(&cluster, "deployments").await);
    let table = cluster
        .admin
        .with("accept", AS_TABLE)
        .get(&scale)
        .await
        .ok();
    assert_eq!(table["columnDefinitions"][1]["name"], "Desired");
    assert_eq!(
        table["rows"][0]["cells"].as_array().unwrap()[..3],
        ["w", "2", "0"]
    );
}

#[tokio::test]
async fn a_patch_that_spoils_an_object_is_invalid() {
    let cluster = Cluster::start().await;
    for plural in ["deployments", "replicasets"] {
        let path = create(&cluster, plural).await;
        for (suffix, patch, field) in [
            ("", json!({"spec": {"replicas": "x"}}), "patch"),
            (
                "?fieldValidation=Strict",
                json!({"spec": {"replica": 1}}),
                "patch",
            ),
            (
                "",
                json!({"metadata": {"finalizers": ["hold"]}}),
                "metadata.finalizers[0]",
            ),
            (
                "/status",
                json!({"status": {"availableReplicas": i32::MIN}}),
                "status.availableReplicas",
            ),
        ] {
            let reply = cluster.admin.patch(&format!("{path}{suffix}"), patch).await;
            assert_eq!(
                reply.refused(422, "")["details"]["causes"][0]["field"],
                field
            );
        }
    }
}

#[tokio::test]
async fn both_versions_of_an_autoscaler_are_one_object_and_the_older_loses_nothing() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let path = |version, rest| {
        format!("/apis/autoscaling/{version}/namespaces/default/horizontalpodautoscalers{rest}")
    };
    let memory =
        json!({"name": "memory", "target": {"type": "AverageValue", "averageValue": "1Mi"}});
    let spec = json!({
        "scaleTargetRef": {"kind": "Deployment", "name": "w"}, "maxReplicas": 3,
        "metrics": [{"type": "Resource", "resource": memory}], "behavior": {},
    });
    let mut events = admin.watch(&path("v1", "?watch=1")).await;
    let created = admin
        .post(
            &path("v2", ""),
            json!({"metadata": {"name": "h"}, "spec": spec}),
        )
        .await
        .ok();
    assert_eq!(events.expect("ADDED").await["apiVersion"], "autoscaling/v1");

    let patch = json!({"spec": {"targetCPUUtilizationPercentage": 30}});
    let older = admin.patch(&path("v1", "/h"), patch).await.ok();
    assert_eq!(admin.put(&path("v1", "/h"), &older).await.ok(), older);
    assert_eq!(
        admin.get(&path("v1", "")).await.ok()["items"],
        json!([older])
    );
    let newer = &admin.get(&path("v2", "/h")).await.ok()["spec"];
    assert_eq!(newer["behavior"], created["spec"]["behavior"]);
    assert_eq!(newer["metrics"][0]["resource"], memory);
    assert_eq!(
        newer["metrics"][1]["resource"]["target"]["averageUtilization"],
        30
    );
}
