//! The filters and scores that look at other pods, and preemption.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use quorumpi_api::{cache::Key, pod::node_name};
use serde_json::{Value, from_value, json};

use super::{node, pod};
use crate::{queue::Queue, resources::Demand, site::Cluster, verdict::Verdict};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Nodes `a` and `b` in the east, `c` in the west, and `d` in no zone.
fn cluster(pods: impl IntoIterator<Item = Pod>) -> Cluster {
    let zoned = |(name, zone): (&str, Option<&str>)| -> Node {
        let mut node = node(name, json!({}));
        let labels = node.metadata.labels.get_or_insert_default();
        labels.extend(zone.map(|zone| ("zone".into(), zone.into())));
        node
    };
    let nodes = [
        ("a", Some("east")),
        ("b", Some("east")),
        ("c", Some("west")),
        ("d", None),
    ];
    Cluster {
        pods: pods.into_iter().collect(),
        nodes: nodes.map(zoned).into_iter().collect(),
        ..Cluster::default()
    }
}

/// A pod whose `app` label is its name without the digits.
fn app(name: &str, cpu: &str, spec: Value) -> Pod {
    let mut pod = pod(name, cpu, spec);
    pod.metadata.labels =
        from_value(json!({"app": name.trim_end_matches(char::is_numeric)})).unwrap();
    pod
}

fn on(node: &str, name: &str) -> Pod {
    app(name, "0", json!({"nodeName": node}))
}

fn term(app: &str, key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key})
}

fn spread(when: &str, more: Value) -> Value {
    let mut rule = term("web", "zone");
    (rule["maxSkew"], rule["whenUnsatisfiable"]) = (json!(1), json!(when));
    rule.as_object_mut()
        .unwrap()
        .extend(from_value::<serde_json::Map<_, _>>(more).unwrap());
    json!({"topologySpreadConstraints": [rule]})
}

fn verdict(cluster: &Cluster) -> Verdict {
    Queue::default().round(cluster, 1).remove(0)
}

/// The nodes that pass the filters for a new pod `web`, best first.
fn ranking(spec: &Value, others: Vec<Pod>) -> String {
    let cluster = cluster(others.into_iter().chain([app("web", "0", spec.clone())]));
    verdict(&cluster)
        .record
        .ranked
        .into_iter()
        .map(|it| it.node)
        .collect()
}

#[test]
fn each_filter_leaves_the_nodes_that_it_should() {
    let near = |terms| json!({"affinity": {"podAffinity": {REQUIRED: terms}}});
    let away = |term| json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}});
    let only =
        |term| json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}});
    let mut hermit = away(term("web", "zone"));
    hermit["nodeName"] = json!("a");
    let mut foreigner = on("a", "db");
    foreigner.metadata.namespace = Some("other".into());
    let mut abroad = term("db", "zone");
    abroad["namespaces"] = json!(["other"]);
    for (spec, others, expected) in [
        (
            only(
                json!({"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["east"]}]}),
            ),
            vec![],
            "cd",
        ),
        (
            only(
                json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}),
            ),
            vec![],
            "b",
        ),
        (near(json!([term("db", "zone")])), vec![on("a", "db")], "ab"),
        (near(json!([term("db", "name")])), vec![on("a", "db")], "a"),
        (
            near(json!([term("db", "zone")])),
            vec![foreigner.clone()],
            "",
        ),
        (near(json!([abroad])), vec![foreigner], "ab"),
        (near(json!([term("web", "zone")])), vec![], "abc"),
        (
            near(json!([term("web", "zone")])),
            vec![on("c", "web1")],
            "c",
        ),
        (away(term("db", "zone")), vec![on("a", "db")], "cd"),
        (json!({}), vec![app("hermit", "0", hermit)], "cd"),
        (
            spread("DoNotSchedule", json!({})),
            vec![on("a", "web1")],
            "c",
        ),
        (
            spread("DoNotSchedule", json!({"maxSkew": 2})),
            vec![on("a", "web1")],
            "abc",
        ),
        (
            spread("DoNotSchedule", json!({"minDomains": 3})),
            vec![on("a", "web1"), on("c", "web2")],
            "",
        ),
    ] {
        let mut nodes = Vec::from_iter(ranking(&spec, others).chars());
        nodes.sort_unstable();
        assert_eq!(String::from_iter(nodes), expected, "{spec}");
    }
}

#[test]
fn each_preference_orders_the_nodes() {
    let wish = |side: &str, term| json!({"affinity": {side: {PREFERRED: [{"weight": 9, "podAffinityTerm": term}]}}});
    let west = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["west"]}]});
    let mut admirer = wish("podAffinity", term("web", "name"));
    admirer["nodeName"] = json!("d");
    for (spec, others, expected) in [
        (
            json!({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": west}]}}}),
            vec![],
            "cabd",
        ),
        (
            wish("podAffinity", term("db", "name")),
            vec![on("b", "db")],
            "bacd",
        ),
        (
            wish("podAntiAffinity", term("db", "zone")),
            vec![on("a", "db")],
            "cdba",
        ),
        (json!({}), vec![app("admirer", "0", admirer)], "dabc"),
        (
            spread("ScheduleAnyway", json!({})),
            vec![on("a", "web1")],
            "cbda",
        ),
    ] {
        assert_eq!(ranking(&spec, others), expected, "{spec}");
    }
}

#[test]
fn a_host_port_clashes_only_on_the_same_protocol_and_address() {
    let with = |mut pod: Pod, port: &Value| {
        pod.spec.as_mut().unwrap().containers[0].ports = from_value(json!([port])).unwrap();
        pod
    };
    let holder = with(
        on("a", "holder"),
        &json!({"hostPort": 80, "hostIP": "10.0.0.1"}),
    );
    for (port, clashes) in [
        (json!({"hostPort": 80}), true),
        (json!({"hostPort": 80, "hostIP": "10.0.0.1"}), true),
        (json!({"hostPort": 80, "hostIP": "10.0.0.2"}), false),
        (json!({"hostPort": 80, "protocol": "UDP"}), false),
        (json!({"hostPort": 81}), false),
    ] {
        let refused = verdict(&cluster([
            holder.clone(),
            with(app("web", "0", json!({})), &port),
        ]))
        .record
        .refused;
        let filters = Vec::from_iter(refused.iter().map(|it| (&*it.node, &*it.filter)));
        assert_eq!(
            filters,
            Vec::from_iter(clashes.then_some(("a", "NodePorts"))),
            "{port}"
        );
    }
}

fn ranked(name: &str, cpu: &str, priority: i32, node: Option<&str>) -> Pod {
    app(name, cpu, json!({"priority": priority, "nodeName": node}))
}

#[test]
fn the_victims_are_the_fewest_and_least_important_that_no_budget_protects() {
    let mut cluster = cluster([
        ranked("urgent", "1", 100, None),
        ranked("peer", "2", 100, Some("a")),
        ranked("valued", "2", 50, Some("b")),
        ranked("small1", "700m", 1, Some("c")),
        ranked("small2", "700m", 1, Some("c")),
        ranked("small3", "600m", 1, Some("c")),
        ranked("db", "1", 1, Some("d")),
        ranked("spared", "1", 2, Some("d")),
    ]);
    assert_eq!(verdict(&cluster).record.victims, ["ns/db"]);
    let budget = |name: &str, apps| {
        let selector =
            json!({"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]});
        let metadata = json!({"name": name, "namespace": "ns", "uid": name});
        Arc::new(from_value(json!({"metadata": metadata, "spec": {"selector": selector}})).unwrap())
    };
    cluster.budgets.insert(budget("first", json!(["db"])));
    assert_eq!(verdict(&cluster).record.victims, ["ns/small2", "ns/small3"]);
    cluster
        .budgets
        .insert(budget("second", json!(["small", "spared", "valued"])));
    assert_eq!(verdict(&cluster).record.victims, ["ns/db"]);
}

#[test]
fn room_that_is_being_made_is_kept_from_lesser_pods_and_no_more_victims_are_chosen() {
    let full = ["a", "b", "c"].map(|node| ranked(node, "2", 100, Some(node)));
    let others = [
        ranked("victim", "1", 0, Some("d")),
        ranked("urgent", "2", 50, None),
        ranked("sneak", "1", 0, None),
    ];
    let (mut cluster, mut queue) = (cluster(full.into_iter().chain(others)), Queue::default());
    let verdicts = queue.round(&cluster, 9);
    assert_eq!(
        (
            verdicts[0].nominee.as_deref(),
            verdicts[1].placement.node.is_ok()
        ),
        (Some("d"), false)
    );
    queue.unpark();
    let again = queue.round(&cluster, 9);
    assert_eq!((again.len(), again[0].placement.node.is_ok()), (1, false));

    cluster.pods.remove(&Key::new("ns", "victim"));
    queue.settle(&verdicts[0].placement);
    assert_eq!(
        queue.round(&cluster, 9)[0].placement.node.as_deref(),
        Ok("d")
    );
}

/// What the API has saved, and the changes that the cache has yet to show, oldest first.
struct Api {
    truth: Cluster,
    cache: Cluster,
    lag: Vec<(Key, Option<Arc<Pod>>)>,
}

impl Api {
    fn save(&mut self, key: Key, pod: Option<Pod>) {
        let pod = pod.map(Arc::new);
        self.truth.pods.remove(&key);
        pod.clone().map(|pod| self.truth.pods.insert(pod));
        self.lag.push((key, pod));
    }

    fn show(&mut self, changes: usize) {
        for (key, pod) in self.lag.drain(..changes) {
            self.cache.pods.remove(&key);
            pod.map(|pod| self.cache.pods.insert(pod));
        }
    }

    /// Whether the binding was saved.
    fn bind(&mut self, key: &Key, node: &str) -> bool {
        let unbound = self
            .truth
            .pods
            .get(key)
            .filter(|pod| node_name(pod).is_none());
        let Some(mut pod) = unbound.map(|pod| Pod::clone(pod)) else {
            return false;
        };
        pod.spec.as_mut().unwrap().node_name = Some(node.into());
        self.save(key.clone(), Some(pod));
        true
    }
}

#[test]
fn no_node_is_overcommitted_and_no_anti_affinity_broken_through_preemption_and_takeovers() {
    let mut preemptions = 0;
    for seed in 0..30 {
        let (mut random, mut queue) = (fastrand::Rng::with_seed(seed), Queue::default());
        let mut api = Api {
            truth: cluster([]),
            cache: cluster([]),
            lag: Vec::new(),
        };
        for number in 0..40 {
            let mut spec = json!({"priority": random.i32(0..3)});
            let kind = ["loner", "plain", "plain"][random.usize(..3)];
            if kind == "loner" {
                spec["affinity"] = json!({"podAntiAffinity": {REQUIRED: [term("loner", "name")]}});
            }
            let pod = app(
                &format!("{kind}{number}"),
                &format!("{}m", random.u32(100..1200)),
                spec,
            );
            api.save(Key::of(&pod), Some(pod));
            api.show(random.usize(..=api.lag.len()));
            match random.u8(..8) {
                0 => {
                    api.show(api.lag.len());
                    queue = Queue::default();
                }
                1 | 2 => queue.unpark(),
                _ => {}
            }
            for verdict in queue.round(&api.cache, random.usize(..6)) {
                preemptions += verdict.victims.len();
                verdict
                    .victims
                    .iter()
                    .for_each(|victim| api.save(Key::of(victim), None));
                match &verdict.placement.node {
                    Ok(node)
                        if random.u8(..5) == 0
                            || !api.bind(&Key::of(&*verdict.placement.pod), node) =>
                    {
                        queue.retract(&verdict.placement);
                    }
                    _ => queue.settle(&verdict.placement),
                }
            }
            for node in ["a", "b", "c", "d"] {
                let here = Vec::from_iter(
                    api.truth
                        .pods
                        .iter()
                        .filter(|pod| node_name(pod) == Some(node)),
                );
                let cpu: i64 = here
                    .iter()
                    .map(|pod| Demand::of(pod).requests.get("cpu"))
                    .sum();
                let loners = here
                    .iter()
                    .filter(|pod| Key::of(&****pod).name.starts_with("loner"))
                    .count();
                assert!(
                    cpu <= 2000 && loners <= 1,
                    "seed {seed}: {node} has {cpu}m and {loners} loners"
                );
            }
        }
    }
    assert!(preemptions > 30, "only {preemptions} pods were preempted");
}
