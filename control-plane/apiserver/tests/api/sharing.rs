//! Quotas, budgets and roles, where requests race or come from somebody with few rights.

use futures::future::join_all;
use kube::{Api, api::PostParams};
use quorumpi_apiserver::CONTROLLER_MANAGER_USER;
use quorumpi_store::{Change, Write};
use serde_json::{Value, from_value, json};

use crate::{
    cluster::Cluster,
    pods::{PODS, pod},
};

const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

fn named(name: impl ToString) -> Value {
    let mut pod = pod(Some("n"));
    pod["metadata"] = json!({"name": name.to_string(), "labels": {"app": "web"}});
    pod
}

#[tokio::test(flavor = "multi_thread")]
async fn three_servers_that_race_admit_exactly_what_a_quota_allows() {
    let cluster = Cluster::of(3).await;
    cluster.server.bootstrap().await;
    let quota = json!({"metadata": {"name": "share"}, "spec": {"hard": {"pods": "7"}}});
    cluster.admin.post(QUOTAS, quota).await.ok();
    let clients = cluster.client_of_each_member();
    let attempts = (0..30).map(|number| {
        let pods = Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
            clients[number % 3].clone(),
            "default",
        );
        tokio::spawn(async move {
            pods.create(&PostParams::default(), &from_value(named(number)).unwrap())
                .await
        })
    });
    let outcomes = join_all(attempts).await;
    let refusals = Vec::from_iter(
        outcomes
            .into_iter()
            .filter_map(|outcome| outcome.unwrap().err()),
    );
    assert_eq!(refusals.len(), 23);
    assert!(
        refusals
            .iter()
            .all(|why| why.to_string().contains("exceeded quota: share")),
        "{refusals:?}"
    );

    let revision = cluster.admin.get(PODS).await.ok()["metadata"].clone();
    cluster
        .admin
        .post(PODS, named("late"))
        .await
        .refused(403, "used: pods=7");
    assert_eq!(
        cluster.admin.get(PODS).await.ok()["metadata"],
        revision,
        "a refusal writes nothing"
    );
}

#[tokio::test]
async fn evictions_that_race_spend_a_budget_only_once_and_a_dry_run_spends_nothing() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let healthy = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    for number in 0..5 {
        admin.post(PODS, named(number)).await.ok();
        admin
            .patch(&format!("{PODS}/{number}/status"), healthy.clone())
            .await
            .ok();
    }
    let spec = json!({"minAvailable": 3, "selector": {"matchLabels": {"app": "web"}}});
    admin
        .post(BUDGETS, json!({"metadata": {"name": "web"}, "spec": spec}))
        .await
        .ok();
    let evict =
        async |number: usize, body| admin.post(&format!("{PODS}/{number}/eviction"), body).await;
    let cause = evict(0, json!({})).await.refused(429, "disruption budget")["details"].to_string();
    assert!(cause.contains("still being processed"), "{cause}");

    let status = json!({"status": {"observedGeneration": 1, "disruptionsAllowed": 2}});
    admin
        .patch(&format!("{BUDGETS}/web/status"), status)
        .await
        .ok();
    let revision = cluster.revision();
    evict(0, json!({"deleteOptions": {"dryRun": ["All"]}}))
        .await
        .ok();
    admin
        .post(&format!("{PODS}/0/eviction?dryRun=All"), json!({}))
        .await
        .ok();
    evict(
        0,
        json!({"deleteOptions": {"preconditions": {"uid": "old"}}}),
    )
    .await
    .refused(409, "UID");
    assert_eq!(cluster.revision(), revision);
    let replies = join_all((0..5).map(|number| evict(number, json!({})))).await;
    let mut codes = Vec::from_iter(replies.iter().map(|reply| reply.code));
    codes.sort_unstable();
    assert_eq!(codes, [201, 201, 429, 429, 429]);
}

#[tokio::test]
async fn an_editor_may_run_jobs_but_not_lift_a_quota_or_name_a_priority() {
    let cluster = Cluster::start().await;
    let binding = json!({
        "metadata": {"name": "student"}, "roleRef": {"kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "User", "name": "student"}],
    });
    let bindings = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings";
    cluster.admin.post(bindings, binding).await.ok();
    let student = cluster.user("student", "class");
    let mut spec = pod(None)["spec"].take();
    spec["restartPolicy"] = json!("Never");
    let job = json!({"metadata": {"name": "j"}, "spec": {"template": {"spec": spec}}});
    student
        .post("/apis/batch/v1/namespaces/default/jobs", job)
        .await
        .ok();
    student.get(QUOTAS).await.ok();
    student
        .get("/apis/metrics.k8s.io/v1beta1/namespaces/default/pods")
        .await
        .ok();
    student
        .get("/apis/metrics.k8s.io/v1beta1/pods")
        .await
        .refused(403, "");
    student
        .delete(&format!("{QUOTAS}/share"))
        .await
        .refused(403, "");
    let mut pushy = named("pushy");
    pushy["spec"]["priority"] = json!(9);
    student
        .post(PODS, pushy)
        .await
        .refused(403, "priorityClassName");
}

#[tokio::test]
async fn a_built_in_role_is_given_the_rules_for_later_kinds_unless_it_says_not() {
    let cluster = Cluster::start().await;
    let (admin, own) = (
        &cluster.admin,
        json!({"apiGroups": ["x"], "resources": ["y"], "verbs": ["get"]}),
    );
    let rules = async |role: &str| admin.get(&format!("{ROLES}/{role}")).await.ok()["rules"].take();
    let mut expected = vec![own.clone()];
    expected.extend(rules("system:aggregate-to-view").await.as_array().unwrap()[2..].to_vec());
    admin
        .patch(
            &format!("{ROLES}/system:aggregate-to-view"),
            json!({"rules": [own]}),
        )
        .await
        .ok();
    let frozen = json!({"annotations": {"rbac.authorization.kubernetes.io/autoupdate": "false"}});
    admin
        .patch(
            &format!("{ROLES}/system:aggregate-to-edit"),
            json!({"metadata": frozen, "rules": [own]}),
        )
        .await
        .ok();
    cluster.server.bootstrap().await;
    assert_eq!(
        (
            rules("system:aggregate-to-view").await,
            rules("system:aggregate-to-edit").await
        ),
        (json!(expected), json!([own]))
    );
    let revision = cluster.revision();
    cluster.server.bootstrap().await;
    assert_eq!(cluster.revision(), revision);
}

#[tokio::test]
async fn no_field_of_a_pod_slips_it_past_a_quota_or_a_limit_range() {
    let cluster = Cluster::start().await;
    let admin = &cluster.admin;
    let spec = json!({"hard": {"pods": "1"}, "scopes": ["Terminating"]});
    admin
        .post(QUOTAS, json!({"metadata": {"name": "brief"}, "spec": spec}))
        .await
        .ok();
    let deadline = async |pod: &str, seconds: Option<u32>| {
        admin
            .patch(
                &format!("{PODS}/{pod}"),
                json!({"spec": {"activeDeadlineSeconds": seconds}}),
            )
            .await
    };
    for pod in ["a", "b"] {
        admin.post(PODS, named(pod)).await.ok();
    }
    deadline("a", Some(60)).await.ok();
    deadline("a", Some(30)).await.ok();
    deadline("a", None)
        .await
        .refused(422, "neither raised nor removed");
    deadline("b", Some(60))
        .await
        .refused(403, "exceeded quota: brief");

    let mut pod = named("c");
    pod["spec"]["overhead"] = json!({"cpu": "-9"});
    admin.post(PODS, pod).await.refused(422, "RuntimeClass");
    let range = json!({"metadata": {"name": "r"}, "spec": {"limits": [{"type": "Pod", "max": {"cpu": "1"}}]}});
    admin
        .post("/api/v1/namespaces/default/limitranges", range)
        .await
        .ok();
    let container = |name, side: &str, cpu| json!({"name": name, "image": "i", "resources": {side: {"cpu": cpu}}});
    let mut pod = named("c");
    pod["spec"]["containers"] = json!([
        container("a", "limits", "1"),
        container("b", "requests", "4")
    ]);
    admin.post(PODS, pod).await.refused(403, "but request is 5");
}

#[tokio::test]
async fn a_replica_set_from_before_priority_classes_still_gets_its_pods() {
    let cluster = Cluster::start().await;
    let mut spec = pod(None)["spec"].take();
    (spec["priority"], spec["priorityClassName"]) = (json!(5), json!("unknown"));
    spec["topologySpreadConstraints"] =
        json!([{"maxSkew": 0, "topologyKey": "", "whenUnsatisfiable": ""}]);
    let manager = cluster.user(CONTROLLER_MANAGER_USER, "components");
    for (set, born, user, code) in [
        ("old", "2020-01-01T00:00:00Z", &manager, 201),
        ("forged", "2020-01-01T00:00:00Z", &cluster.admin, 403),
        ("new", "2999-01-01T00:00:00Z", &manager, 403),
    ] {
        let stored = json!({"metadata": {"name": set, "creationTimestamp": born}}).to_string();
        let write = Write::new(
            format!("/apps/replicasets/default/{set}"),
            Change::Put(stored.into()),
            None,
        );
        cluster.stores[0].write(write).await.unwrap();
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": set, "uid": "u", "controller": true});
        let reply = user
            .post(
                PODS,
                json!({"metadata": {"name": set, "ownerReferences": [owner]}, "spec": spec}),
            )
            .await;
        assert_eq!(reply.code, code, "{reply:?}");
    }
    let image = json!({"spec": {"containers": [{"name": "c", "image": "j"}]}});
    assert_eq!(
        cluster
            .admin
            .patch(&format!("{PODS}/old"), image)
            .await
            .ok()["spec"]["priority"],
        5
    );
}
