//! Custom kinds over their definition's whole life.

use serde_json::{Value, json};

use crate::cluster::Cluster;

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const DEFINITION: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/things.example.com";
const THINGS: &str = "/apis/example.com/v1/things";

fn definition(spec: Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "things.example.com"},
        "spec": {
            "group": "example.com", "scope": "Cluster", "names": {"kind": "Thing", "plural": "things"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

fn anything() -> Value {
    definition(json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}))
}

fn thing(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn a_stricter_definition_binds_only_what_changes() {
    let cluster = Cluster::start().await;
    let admin = cluster
        .admin
        .with("content-type", "application/merge-patch+json");
    admin.apply(DEFINITION, "me", &anything()).await.ok();
    let created = cluster
        .admin
        .post(THINGS, thing("a", json!({"size": 9})))
        .await
        .ok();
    let mut events = admin
        .watch(&format!(
            "{THINGS}?watch=1&resourceVersion={}",
            crate::user::version(&created)
        ))
        .await;
    let fields = json!({"size": {"type": "integer", "maximum": 5}, "colour": {"type": "string", "default": "red"}, "note": {"type": "string"}});
    admin
        .apply(
            DEFINITION,
            "me",
            &definition(json!({"type": "object", "properties": fields})),
        )
        .await
        .ok();

    let one = format!("{THINGS}/a");
    admin
        .send("PATCH", &one, json!({"spec": {"size": 8}}))
        .await
        .refused(422, "less than or equal to 5");
    admin
        .send("PATCH", &one, json!({"spec": {"note": "hi"}}))
        .await
        .ok();
    assert_eq!(
        events.expect("MODIFIED").await["spec"],
        json!({"size": 9, "colour": "red", "note": "hi"})
    );
    let schemas = admin.get("/openapi/v3/apis/example.com/v1").await.ok();
    assert_eq!(
        schemas["components"]["schemas"]["com.example.v1.Thing"]["properties"]["spec"]["properties"],
        fields
    );
}

#[tokio::test]
async fn a_deleted_definition_takes_nothing_new_and_ends_its_watches() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    admin.post(DEFINITIONS, anything()).await.ok();
    // Only a Namespace is held by a field of this name.
    admin
        .post(THINGS, thing("a", json!({"finalizers": ["x"]})))
        .await
        .ok();
    admin.delete(DEFINITION).await.ok();
    admin
        .post(THINGS, thing("b", json!({})))
        .await
        .refused(403, "terminating");
    let mut events = admin.watch(&format!("{THINGS}?watch=1")).await;
    events.expect("ADDED").await;
    admin
        .patch(DEFINITION, json!({"metadata": {"finalizers": null}}))
        .await
        .ok();
    admin.get(THINGS).await.refused(404, "could not find");
    assert!(events.next().await.is_none());
    admin.post(DEFINITIONS, anything()).await.ok();
    admin.delete(&format!("{THINGS}/a")).await.ok();
    admin
        .get(&format!("{THINGS}/a"))
        .await
        .refused(404, "not found");
}

#[tokio::test]
async fn what_a_definition_cannot_have_here_is_named() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let mut hooked = anything();
    hooked["spec"]["conversion"] = json!({"strategy": "Webhook"});
    admin
        .post(DEFINITIONS, hooked)
        .await
        .refused(422, "no conversion webhooks");
    let mut squatter = anything();
    (squatter["metadata"]["name"], squatter["spec"]["group"]) = (
        json!("things.route.openshift.io"),
        json!("route.openshift.io"),
    );
    admin
        .post(DEFINITIONS, squatter)
        .await
        .refused(422, "serves this group itself");
    admin
        .post(
            DEFINITIONS,
            definition(json!({"type": "object", "properties": []})),
        )
        .await
        .refused(422, "openAPIV3Schema");

    let ruled = admin
        .post(
            DEFINITIONS,
            definition(json!({"type": "object", "x-kubernetes-validations": [{"rule": "false"}]})),
        )
        .await;
    assert!(
        ruled.code == 201 && ruled.warnings()[0].contains("CEL"),
        "{ruled:?}"
    );
    let mut twin = anything();
    (twin["metadata"]["name"], twin["spec"]["names"]["plural"]) =
        (json!("others.example.com"), json!("others"));
    admin
        .post(DEFINITIONS, twin)
        .await
        .refused(403, "already uses the name \"Thing\"");
}

#[tokio::test]
async fn no_patch_makes_an_object_too_deep_to_be_read() {
    let cluster = Cluster::start().await;
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!({"a": inner}));
    cluster.admin.post(DEFINITIONS, anything()).await.ok();
    cluster
        .admin
        .post(THINGS, thing("a", nested(94)))
        .await
        .ok();
    let patch =
        json!([{"op": "add", "path": format!("/spec{}", "/a".repeat(30)), "value": nested(90)}]);
    let admin = cluster
        .admin
        .with("content-type", "application/json-patch+json");
    admin
        .send("PATCH", &format!("{THINGS}/a"), patch)
        .await
        .refused(422, "95 levels");
    admin
        .send("PATCH", &format!("{THINGS}/a"), json!([]))
        .await
        .ok();
    assert_eq!(admin.get(THINGS).await.ok()["items"][0]["spec"], nested(94));
}

#[tokio::test]
async fn no_one_object_spoils_the_lists_of_its_kind() {
    let cluster = Cluster::start().await;
    let (admin, mut open) = (&cluster.admin, anything());
    open["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-preserve-unknown-fields"] =
        json!(true);
    admin.post(DEFINITIONS, open).await.ok();
    let owner = json!({"manager": "m", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:x": {}}});
    let finalizers = Vec::from_iter((0..5_000).map(|n| format!("a.b/{n}")));
    let metadata = json!({"name": "a", "labels": {"a": "b"}, "finalizers": finalizers, "managedFields": vec![owner; 5_000]});
    let created = admin
        .post(THINGS, json!({"metadata": metadata, "a\"b": 1}))
        .await
        .ok();
    assert_eq!(
        created["metadata"]["managedFields"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    admin
        .delete(&format!("{THINGS}/a?propagationPolicy=Foreground"))
        .await
        .ok();
    let list = admin.get(&format!("{THINGS}?labelSelector=a")).await.ok();
    assert_eq!(list["items"][0]["a\"b"], 1);
}
