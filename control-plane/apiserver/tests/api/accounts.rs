//! What a pod gets from its service account, and what its agent may ask for on its behalf.

use serde_json::json;

use crate::{
    cluster::Cluster,
    pods::{POD, PODS, pod},
};

const NAMESPACE: &str = "/api/v1/namespaces/default";

#[tokio::test]
async fn a_pod_gets_its_accounts_token_and_pull_secrets_unless_either_declines() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let mut account = json!({"metadata": {"name": "shy"}, "automountServiceAccountToken": false});
    account["imagePullSecrets"] = json!([{"name": "key"}]);
    admin
        .post(&format!("{NAMESPACE}/serviceaccounts"), account)
        .await
        .ok();
    for (account, wish, is_mounted) in [
        ("default", None, true),
        ("default", Some(false), false),
        ("shy", None, false),
        ("shy", Some(true), true),
    ] {
        let mut manifest = pod(None);
        manifest["spec"]["serviceAccountName"] = json!(account);
        manifest["spec"]["automountServiceAccountToken"] = json!(wish);
        let spec = admin.post(PODS, manifest.clone()).await.ok()["spec"].take();
        let mount = &spec["containers"][0]["volumeMounts"][0];
        assert_eq!(mount["name"], spec["volumes"][0]["name"]);
        assert_eq!(mount["readOnly"] == true, is_mounted, "{spec}");
        assert_eq!(
            spec["imagePullSecrets"][0]["name"] == "key",
            account == "shy"
        );
        assert_eq!(admin.put(POD, &manifest).await.ok()["spec"], spec);
        admin.delete(POD).await.ok();
    }
}

#[tokio::test]
async fn an_agent_gets_tokens_for_its_own_pods_alone() {
    let cluster = Cluster::start().await;
    let (admin, own, other) = (&cluster.admin, cluster.agent("n"), cluster.agent("m"));
    for name in ["default", "boss"] {
        let account = json!({"metadata": {"name": name}});
        admin
            .post(&format!("{NAMESPACE}/serviceaccounts"), account)
            .await
            .ok();
    }
    admin.post(PODS, pod(Some("n"))).await.ok();
    let path = |account| format!("{NAMESPACE}/serviceaccounts/{account}/token");
    let bound = || json!({"spec": {"boundObjectRef": {"kind": "Pod", "name": "p"}}});
    let issued = own.post(&path("default"), bound()).await.ok();
    assert_ne!(issued["status"]["token"].as_str().unwrap(), "");
    own.post(&path("boss"), bound())
        .await
        .refused(400, "another service account");
    own.post(&path("default"), json!({"spec": {}}))
        .await
        .refused(403, "its own pods");
    other
        .post(&path("default"), bound())
        .await
        .refused(403, "its own pods");
}

#[tokio::test]
async fn only_a_members_agent_reads_the_certificate_of_an_ingress() {
    let cluster = Cluster::start().await;
    let (admin, member) = (&cluster.admin, cluster.agent("cp1"));
    let secret = format!("{NAMESPACE}/secrets/site");
    admin
        .post(
            &format!("{NAMESPACE}/secrets"),
            json!({"metadata": {"name": "site"}}),
        )
        .await
        .ok();
    member.get(&secret).await.refused(403, "cannot get");
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let spec = json!({"defaultBackend": backend, "tls": [{"secretName": "site"}]});
    let ingresses = "/apis/networking.k8s.io/v1/namespaces/default/ingresses";
    admin
        .post(
            ingresses,
            json!({"metadata": {"name": "web"}, "spec": spec}),
        )
        .await
        .ok();
    member.get(&secret).await.ok();
    cluster
        .agent("worker1")
        .get(&secret)
        .await
        .refused(403, "cannot get");
}

#[tokio::test]
async fn an_agent_deletes_only_its_own_spent_volumes() {
    let cluster = Cluster::start().await;
    let (admin, own) = (&cluster.admin, cluster.agent("n"));
    let volume = json!({
        "metadata": {
            "name": "v",
            "labels": {quorumpi_api::volume::NODE_LABEL: "n"},
            "annotations": {quorumpi_api::volume::PROVISIONED_BY: quorumpi_api::volume::PROVISIONER},
        },
        "spec": {
            "capacity": {"storage": "1Mi"},
            "accessModes": ["ReadWriteOnce"],
            "persistentVolumeReclaimPolicy": "Delete",
            "hostPath": {"path": "/v"},
        },
    });
    let path = "/api/v1/persistentvolumes/v";
    admin.post("/api/v1/persistentvolumes", volume).await.ok();
    own.delete(path).await.refused(403, "cannot delete");
    admin
        .patch(
            &format!("{path}/status"),
            json!({"status": {"phase": "Released"}}),
        )
        .await
        .ok();
    cluster
        .agent("m")
        .delete(path)
        .await
        .refused(403, "cannot delete");
    own.delete(path).await.ok();
}
