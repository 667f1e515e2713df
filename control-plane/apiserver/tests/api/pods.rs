//! A pod's life, from admission to its logs and its deletion.

use std::{convert::Infallible, sync::Arc};

use hyper::{Request, Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use quorumpi_api::pki::{ClientCertificate, Credential};
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use crate::{
    cluster::{Authority, Cluster},
    user::AS_TABLE,
};

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const POD: &str = "/api/v1/namespaces/default/pods/p";

pub fn pod(node: Option<&str>) -> Value {
    json!({"metadata": {"name": "p"}, "spec": {"nodeName": node, "containers": [{"name": "c", "image": "i"}]}})
}

#[tokio::test]
async fn a_pod_is_defaulted_bound_once_and_then_frozen() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let reply = admin.post(PODS, pod(None)).await;
    assert_eq!(reply.warnings(), [""; 0]);
    let created = reply.ok();
    assert_eq!(
        created["status"],
        json!({"phase": "Pending", "qosClass": "BestEffort"})
    );
    assert_eq!(created["spec"]["serviceAccountName"], "default");
    assert_eq!(created["spec"]["tolerations"][1]["tolerationSeconds"], 1);

    let (scheduler, binding) = (
        cluster.user("system:kube-scheduler", "none"),
        format!("{POD}/binding"),
    );
    let bind = |uid: &Value| {
        scheduler.post(
            &binding,
            json!({"metadata": {"uid": uid}, "target": {"name": "n"}}),
        )
    };
    bind(&json!("another")).await.refused(409, "UID");
    bind(&created["metadata"]["uid"]).await.ok();
    bind(&Value::Null).await.refused(409, "already assigned");
    let bound = admin
        .get(&format!("{PODS}?fieldSelector=spec.nodeName%3Dn"))
        .await
        .ok();
    assert_eq!(
        bound["items"][0]["status"]["conditions"][0]["type"],
        "PodScheduled"
    );

    admin
        .patch(POD, json!({"spec": {"nodeName": "m"}}))
        .await
        .refused(422, "may not change");
    admin
        .patch(
            POD,
            json!({"spec": {"containers": [{"name": "c", "image": "j"}]}}),
        )
        .await
        .ok();
}

#[tokio::test]
async fn only_a_pod_that_may_be_running_gets_a_grace_period() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    for (node, phase, lingers) in [
        (None, "Pending", false),
        (Some("n"), "Failed", false),
        (Some("n"), "Running", true),
    ] {
        admin.post(PODS, pod(node)).await.ok();
        admin
            .patch(
                &format!("{POD}/status"),
                json!({"status": {"phase": phase}}),
            )
            .await
            .ok();
        admin.delete(POD).await.ok();
        assert_eq!(admin.get(POD).await.code == 200, lingers, "{phase}");
    }
    assert_eq!(
        admin.delete(POD).await.ok()["metadata"]["deletionGracePeriodSeconds"],
        30
    );
    cluster
        .agent("n")
        .delete(&format!("{POD}?gracePeriodSeconds=0"))
        .await
        .ok();
    admin.get(POD).await.refused(404, "not found");
}

#[tokio::test]
async fn an_unsupported_field_is_warned_of_and_a_confining_one_refused() {
    let cluster = Cluster::start().await;
    let mut manifest = pod(None);
    manifest["spec"]["containers"][0]["livenessProbe"] = json!({"grpc": {"port": 80}});
    let reply = cluster
        .admin
        .post(&format!("{PODS}?dryRun=All"), manifest)
        .await;
    let warnings = reply.warnings();
    assert!(
        warnings.len() == 1 && warnings[0].contains("spec.containers[0].livenessProbe.grpc"),
        "{reply:?}"
    );
    for (field, value) in [
        ("hostUsers", json!(false)),
        ("runtimeClassName", json!("gvisor")),
        (
            "securityContext",
            json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "own.json"}}),
        ),
    ] {
        let mut manifest = pod(None);
        manifest["spec"][field] = value;
        cluster
            .admin
            .post(PODS, manifest)
            .await
            .refused(422, &format!("spec.{field}"));
    }
}

/// Plays an agent for one request, and answers with the path that it was asked for.
async fn echo_once(cluster: &Cluster, certified_by: &Authority) -> bool {
    let pki = certified_by.issue("system:node:n", "system:nodes");
    let tls = pki
        .server(Credential::Member, ClientCertificate::Required)
        .unwrap();
    let (stream, _) = cluster.agent_listener.accept().await.unwrap();
    let Ok(stream) = TlsAcceptor::from(Arc::new(tls)).accept(stream).await else {
        return false;
    };
    let echo = service_fn(async |asked: Request<_>| {
        Ok::<_, Infallible>(Response::new(asked.uri().to_string()))
    });
    let mut server = http1::Builder::new();
    server
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), echo)
        .await
        .is_ok()
}

#[tokio::test]
async fn logs_come_only_from_an_agent_of_this_cluster() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let addresses = json!([{"type": "InternalIP", "address": "127.0.0.1"}]);
    let node = json!({"metadata": {"name": "n"}, "status": {"addresses": addresses}});
    admin.post("/api/v1/nodes", node).await.ok();
    admin.post(PODS, pod(Some("n"))).await.ok();
    admin
        .get(&format!("{POD}/log?container=x"))
        .await
        .refused(400, "not valid for pod");
    admin
        .get(&format!("{POD}/log?tailLines=1%26x"))
        .await
        .refused(400, "tailLines");

    let log = format!("{POD}/log?follow=1&tailLines=3&other=x");
    let (reply, _) = tokio::join!(admin.get(&log), echo_once(&cluster, &cluster.authority));
    assert_eq!(
        reply.text,
        "/containerLogs/default/p/c?follow=true&tailLines=3"
    );
    let stranger = Authority::new();
    let (reply, served) = tokio::join!(admin.get(&log), echo_once(&cluster, &stranger));
    reply.refused(503, "cannot get logs from node n");
    assert!(!served);
}

#[tokio::test]
async fn a_gated_pod_says_so_and_is_bound_only_once_its_gates_are_removed() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let gated = |node| {
        let mut manifest = pod(node);
        manifest["spec"]["schedulingGates"] = json!([{"name": "g"}]);
        admin.post(PODS, manifest)
    };
    gated(Some("n")).await.refused(422, "spec.nodeName");
    assert_eq!(gated(None).await.warnings(), [""; 0]);
    let table = admin.with("accept", AS_TABLE).get(POD).await.ok();
    assert_eq!(table["rows"][0]["cells"][2], "SchedulingGated");

    let binding = format!("{POD}/binding");
    let bind = || admin.post(&binding, json!({"target": {"name": "n"}}));
    let gates = |gates: Value| admin.patch(POD, json!({"spec": {"schedulingGates": gates}}));
    bind().await.refused(409, "schedulingGates");
    gates(json!([{"name": "h"}]))
        .await
        .refused(422, "not added");
    gates(Value::Null).await.ok();
    bind().await.ok();
}

#[tokio::test]
async fn a_pods_service_account_must_exist() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let mut manifest = pod(None);
    manifest["metadata"]["generateName"] = "web-".into();
    manifest["spec"]["serviceAccountName"] = "robot".into();
    let refusal = r#"pods "web-" is forbidden: error looking up service account default/robot"#;
    admin
        .post(PODS, manifest.clone())
        .await
        .refused(403, refusal);
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    admin
        .post(accounts, json!({"metadata": {"name": "robot"}}))
        .await
        .ok();
    admin.post(PODS, manifest).await.ok();
}

#[tokio::test]
async fn a_fraction_of_a_byte_is_warned_of() {
    let cluster = Cluster::start().await;
    for (memory, warnings) in [
        ("64m", 1),
        ("0.5", 1),
        ("2000m", 0),
        ("64M", 0),
        ("1.5Gi", 0),
    ] {
        let mut manifest = pod(None);
        let requests = json!({"cpu": "64m", "memory": memory});
        manifest["spec"]["containers"][0]["resources"] = json!({"requests": requests});
        let reply = cluster
            .admin
            .post(&format!("{PODS}?dryRun=All"), manifest)
            .await;
        assert_eq!(
            (reply.code, reply.warnings().len()),
            (201, warnings),
            "{memory}"
        );
    }
}

#[tokio::test]
async fn a_file_mode_in_yaml_is_octal() {
    let cluster = Cluster::start().await;
    let manifest = "{metadata: {name: p}, spec: {containers: [{name: c, image: i}], \
        volumes: [{name: v, secret: {secretName: s, defaultMode: 0400}}]}}";
    let yaml = cluster.admin.with("content-type", "application/yaml");
    let created = yaml.send("POST", PODS, manifest).await.ok();
    assert_eq!(
        created["spec"]["volumes"][0]["secret"]["defaultMode"],
        0o400
    );
}

#[tokio::test]
async fn an_agent_reads_the_secrets_of_its_own_pods_and_no_others() {
    let cluster = Cluster::start().await;
    let (admin, own, other) = (&cluster.admin, cluster.agent("n"), cluster.agent("m"));
    let secrets = "/api/v1/namespaces/default/secrets";
    for name in ["used", "unused"] {
        admin
            .post(secrets, json!({"metadata": {"name": name}}))
            .await
            .ok();
    }
    let mut manifest = pod(Some("n"));
    manifest["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "used"}}]);
    admin.post(PODS, manifest).await.ok();
    let (used, by_field) = (
        format!("{secrets}/used"),
        "?fieldSelector=metadata.name%3Dused",
    );
    own.get(&used).await.ok();
    assert_eq!(
        own.get(&format!("{secrets}{by_field}")).await.ok()["items"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    for path in [
        secrets,
        &format!("{secrets}/unused"),
        &format!("/api/v1/secrets{by_field}"),
        &used.replace("secrets", "configmaps"),
    ] {
        own.get(path).await.refused(403, "");
    }
    own.delete(&used).await.refused(403, "");
    other.get(&used).await.refused(403, "");
    admin
        .delete(&format!("{POD}?gracePeriodSeconds=0"))
        .await
        .ok();
    own.get(&used).await.refused(403, "");
}

#[tokio::test]
async fn a_baseline_namespace_keeps_pods_out_of_their_board_and_no_path_leaves_its_volume() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let level = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    assert_eq!(
        admin
            .patch("/api/v1/namespaces/default", level)
            .await
            .warnings(),
        [""; 0]
    );
    let secret = json!({"secretName": "s", "items": [{"key": "k", "path": "../k"}]});
    for (part, field, value, code, words) in [
        (
            "",
            "volumes",
            json!([{"name": "v", "hostPath": {"path": "/"}}]),
            403,
            "hostPath volumes",
        ),
        ("", "hostPID", json!(true), 403, "host namespaces"),
        (
            "/containers/0",
            "securityContext",
            json!({"capabilities": {"add": ["SYS_ADMIN"]}}),
            403,
            "capabilities",
        ),
        (
            "/containers/0",
            "securityContext",
            json!({"privileged": true}),
            403,
            "privileged",
        ),
        (
            "/containers/0",
            "livenessProbe",
            json!({"tcpSocket": {"host": "board", "port": 1}}),
            403,
            "probe or lifecycle host",
        ),
        (
            "",
            "volumes",
            json!([{"name": "v", "secret": secret}]),
            422,
            "spec.volumes[0].secret.items[0].path",
        ),
        (
            "",
            "initContainers",
            json!([{"name": "i", "image": "i", "securityContext": {"seLinuxOptions": {"level": "s0"}}}]),
            422,
            "cannot enforce",
        ),
    ] {
        let mut manifest = pod(None);
        manifest["spec"].pointer_mut(part).unwrap()[field] = value;
        admin.post(PODS, manifest).await.refused(code, words);
    }
    admin.post(PODS, pod(None)).await.ok();
}
