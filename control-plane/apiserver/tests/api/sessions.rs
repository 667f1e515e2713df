//! Who may open a session into a pod, and what is refused before any agent is asked.

use serde_json::json;

use crate::{
    cluster::Cluster,
    pods::{POD, PODS, pod},
};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";

#[tokio::test]
async fn a_websockets_get_needs_the_right_to_create() {
    let cluster = Cluster::start().await;
    let (admin, ada) = (&cluster.admin, cluster.user("ada", "students"));
    admin.post(PODS, pod(None)).await.ok();
    let ada = ada
        .with("connection", "upgrade")
        .with("upgrade", "websocket");
    for (verb, code, words) in [
        ("get", 403, "cannot create resource"),
        ("create", 400, "pod p does not have a host assigned"),
    ] {
        let rule = json!({"apiGroups": [""], "resources": ["*"], "verbs": [verb]});
        let role = json!({"metadata": {"name": verb}, "rules": [rule]});
        admin.post(&format!("{RBAC}/roles"), role).await.ok();
        let binding = json!({
            "metadata": {"name": verb}, "roleRef": {"kind": "Role", "name": verb},
            "subjects": [{"kind": "User", "name": "ada"}],
        });
        admin
            .post(&format!("{RBAC}/rolebindings"), binding)
            .await
            .ok();
        for subresource in ["exec", "attach", "portforward"] {
            let path = format!("{POD}/{subresource}?command=sh&stdout=true");
            ada.get(&path).await.refused(code, words);
        }
    }
}

#[tokio::test]
async fn a_bad_request_for_a_session_is_told_what_it_lacks() {
    let cluster = Cluster::start().await;
    cluster.admin.post(PODS, pod(Some("n"))).await.ok();
    for (rest, words) in [
        ("exec?command=sh", "at least 1 of stdin, stdout, stderr"),
        ("exec?stdout=true", "at least one command"),
        ("attach?stdout=true&container=x", "not valid for pod p"),
        ("portforward?ports=80,0", "0 is not from 1 to 65535"),
        ("exec?stdout=true&command=sh", "Upgrade request required"),
    ] {
        let reply = cluster.admin.get(&format!("{POD}/{rest}")).await;
        reply.refused(400, words);
    }
}
