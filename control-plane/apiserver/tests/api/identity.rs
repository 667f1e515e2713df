//! Who a user is taken for, and the roles that users start with.

use serde_json::{Value, json};

use crate::{cluster::Cluster, objects::named, user::User};

const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
const WHOAMI: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

async fn grant(cluster: &Cluster, role: &str, user: &str) {
    let binding = json!({"metadata": {"generateName": "b"}, "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": user}]});
    cluster.admin.post(BINDINGS, binding).await.ok();
}

async fn robot(cluster: &Cluster) -> (User, Value) {
    cluster.admin.post(ACCOUNTS, named("robot")).await.ok();
    let issued = cluster
        .admin
        .post(&format!("{ACCOUNTS}/robot/token"), json!({"spec": {}}))
        .await
        .ok();
    let token = issued["status"]["token"].clone();
    (
        cluster.admin.anonymous().with(
            "authorization",
            &format!("Bearer {}", token.as_str().unwrap()),
        ),
        token,
    )
}

#[tokio::test]
async fn a_deleted_accounts_token_fails_its_review_and_its_watch_ends() {
    let cluster = Cluster::start().await;
    let (robot, token) = robot(&cluster).await;
    grant(&cluster, "view", "system:serviceaccount:default:robot").await;
    let review = async || {
        let question = json!({"spec": {"token": token}});
        cluster
            .admin
            .post("/apis/authentication.k8s.io/v1/tokenreviews", question)
            .await
            .ok()["status"]
            .take()
    };
    let account = cluster.admin.get(&format!("{ACCOUNTS}/robot")).await.ok();
    assert_eq!(review().await["user"]["uid"], account["metadata"]["uid"]);
    let maps = "/api/v1/namespaces/default/configmaps";
    let mut events = robot.watch(&format!("{maps}?watch=1")).await;

    cluster
        .admin
        .delete(&format!("{ACCOUNTS}/robot"))
        .await
        .ok();
    cluster.admin.post(maps, named("unseen")).await.ok();
    assert_eq!(events.expect("ERROR").await["code"], 401);
    assert!(review().await["authenticated"].is_null());
}

#[tokio::test]
async fn each_part_of_an_assumed_identity_needs_its_own_right() {
    let cluster = Cluster::start().await;
    let assume = |user: &User| {
        user.with("impersonate-user", "bob")
            .with("impersonate-uid", "7")
            .with("impersonate-extra-a%2fb", "c")
    };
    let seen = assume(&cluster.admin).post(WHOAMI, json!({})).await.ok();
    assert_eq!(
        seen["status"]["userInfo"],
        json!({"username": "bob", "uid": "7", "groups": ["system:authenticated"], "extra": {"a/b": ["c"]}})
    );
    let rule = json!({"apiGroups": [""], "resources": ["users"], "verbs": ["impersonate"]});
    cluster
        .admin
        .post(
            ROLES,
            json!({"metadata": {"name": "mimic"}, "rules": [rule]}),
        )
        .await
        .ok();
    grant(&cluster, "mimic", "alice").await;
    assume(&cluster.user("alice", "people"))
        .post(WHOAMI, json!({}))
        .await
        .refused(403, "authentication.k8s.io");
}

#[tokio::test]
async fn only_one_who_holds_every_right_may_gather_rights() {
    let cluster = Cluster::start().await;
    let rule = json!({"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["clusterroles"], "verbs": ["create", "patch"]});
    cluster
        .admin
        .post(
            ROLES,
            json!({"metadata": {"name": "author"}, "rules": [rule]}),
        )
        .await
        .ok();
    grant(&cluster, "author", "alice").await;
    let (alice, everything) = (
        cluster.user("alice", "people"),
        json!({"aggregationRule": {"clusterRoleSelectors": [{}]}}),
    );
    alice
        .patch(&format!("{ROLES}/author"), everything)
        .await
        .refused(403, "not currently held");
    // The right to patch is not the right to create by patching.
    cluster
        .admin
        .patch(
            &format!("{ROLES}/author"),
            json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["patch"]}]}),
        )
        .await
        .ok();
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace"});
    alice
        .apply("/api/v1/namespaces/new", "alice", &namespace)
        .await
        .refused(403, "cannot create");
}

#[tokio::test]
async fn a_role_from_before_aggregation_keeps_the_rules_that_it_was_given() {
    let cluster = Cluster::of(1).await;
    let own = json!({"apiGroups": ["example.com"], "resources": ["things"], "verbs": ["get"]});
    let frozen = json!({"rbac.authorization.kubernetes.io/autoupdate": "false"});
    cluster
        .admin
        .post(ROLES, json!({"metadata": {"name": "view"}, "rules": [own]}))
        .await
        .ok();
    let edit = cluster
        .admin
        .post(
            ROLES,
            json!({"metadata": {"name": "edit", "annotations": frozen}, "rules": [own]}),
        )
        .await
        .ok();
    cluster.server.bootstrap().await;
    let role = async |name: &str| cluster.admin.get(&format!("{ROLES}/{name}")).await.ok();
    let (view, source) = (role("view").await, role("system:aggregate-to-view").await);
    assert_eq!(
        view["aggregationRule"]["clusterRoleSelectors"][0]["matchLabels"],
        source["metadata"]["labels"]
    );
    assert_eq!(
        (&view["rules"], &view["rules"][0]),
        (&source["rules"], &own)
    );
    assert_eq!(role("edit").await, edit);
}

#[tokio::test]
async fn a_project_is_its_requesters_and_is_hidden_from_others() {
    let cluster = Cluster::start().await;
    let (alice, bob) = (
        cluster.user("alice", "people"),
        cluster.user("bob", "people"),
    );
    let (requests, projects) = (
        "/apis/project.openshift.io/v1/projectrequests",
        "/apis/project.openshift.io/v1/projects",
    );
    alice
        .post(requests, named("shop"))
        .await
        .refused(403, "cannot create");
    grant(&cluster, "self-provisioner", "alice").await;
    alice
        .post(requests, named("default"))
        .await
        .refused(409, "already exists");
    alice
        .post(requests, named("kube-mine"))
        .await
        .refused(403, "kube-");
    alice
        .post(&format!("{requests}?dryRun=All"), named("shop"))
        .await
        .ok();
    let project = alice.post(requests, named("shop")).await.ok();
    assert_eq!(
        project["metadata"]["labels"]["pod-security.kubernetes.io/enforce"],
        "baseline"
    );
    assert_eq!(alice.get(projects).await.ok()["items"], json!([project]));
    assert_eq!(bob.get(projects).await.ok()["items"], json!([]));
    bob.delete(&format!("{projects}/shop"))
        .await
        .refused(403, "cannot delete");
    alice.delete(&format!("{projects}/shop")).await.ok();
    assert_eq!(
        alice.get(&format!("{projects}/shop")).await.ok()["status"]["phase"],
        "Terminating"
    );
}

#[tokio::test]
async fn an_agent_reads_only_its_own_pods_and_sets_no_restricted_label() {
    let cluster = Cluster::start().await;
    let (pods, agent) = ("/api/v1/namespaces/default/pods", cluster.agent("own"));
    for node in ["own", "other"] {
        let spec = json!({"nodeName": node, "containers": [{"name": "a", "image": "a"}]});
        cluster
            .admin
            .post(pods, json!({"metadata": {"name": node}, "spec": spec}))
            .await
            .ok();
    }
    for path in ["/own", "?fieldSelector=spec.nodeName=own"] {
        agent.get(&format!("{pods}{path}")).await.ok();
    }
    for path in [
        "",
        "/other",
        "/other/status",
        "?watch=1",
        "?fieldSelector=spec.nodeName!=own",
    ] {
        agent
            .get(&format!("{pods}{path}"))
            .await
            .refused(403, "bound to it");
    }
    let node = json!({"metadata": {"name": "own", "labels": {"node-restriction.kubernetes.io/safe": "true"}}});
    agent
        .post("/api/v1/nodes", node)
        .await
        .refused(403, "node-restriction");
}
