//! A cluster's state as sorted lines of text, without what differs from one run to the next.
//!
//! Times are masked. A template's hash becomes the number of its revision, and a made-up name ends
//! in `*`. Of Events, only the type and the reason count. Those of a pod are listed under its masked
//! name, so it does not matter which of several equal pods they were about.

use std::collections::BTreeSet;

use futures::future::join_all;
use kube::Client;
use regex::Regex;
use serde_json::{Value, json};

const COLLECTIONS: [(&str, &str); 15] = [
    ("Node", "/api/v1/nodes"),
    ("Pod", "/api/v1/namespaces/default/pods"),
    ("ConfigMap", "/api/v1/namespaces/default/configmaps"),
    ("Event", "/api/v1/namespaces/default/events"),
    ("LimitRange", "/api/v1/namespaces/default/limitranges"),
    (
        "ReplicationController",
        "/api/v1/namespaces/default/replicationcontrollers",
    ),
    ("ResourceQuota", "/api/v1/namespaces/default/resourcequotas"),
    ("ControllerRevision", "/apis/apps/v1/controllerrevisions"),
    ("DaemonSet", "/apis/apps/v1/daemonsets"),
    ("Deployment", "/apis/apps/v1/deployments"),
    ("ReplicaSet", "/apis/apps/v1/replicasets"),
    ("StatefulSet", "/apis/apps/v1/statefulsets"),
    (
        "HorizontalPodAutoscaler",
        "/apis/autoscaling/v2/horizontalpodautoscalers",
    ),
    ("CronJob", "/apis/batch/v1/cronjobs"),
    ("Job", "/apis/batch/v1/jobs"),
];
const BUDGETS: (&str, &str) = (
    "PodDisruptionBudget",
    "/apis/policy/v1/poddisruptionbudgets",
);

/// What is masked, and by what.
const MASKS: [(&str, &str); 8] = [
    (
        r"\d{4}-\d\d-\d\dT[\d:.]+Z|\d{4}-\d\d-\d\dT[\d:]+[+-]\d\d:\d\d",
        "TIME",
    ),
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UID"),
    // The minute for which a CronJob made a Job.
    (r"-\d{8}\b", "-MINUTE"),
    // A hash that never came to be a revision's.
    (r"-[bcdfghjklmnpqrstvwxz2456789]{8,10}\b", "-HASH"),
    (r"-[bcdfghjklmnpqrstvwxz2456789]{5}\b", "-*"),
    (r#""resourceVersion":"\d+","#, ""),
    // Upstream's scheduler has tried to free devices, of which we have none.
    (r" no new claims to deallocate,", ""),
    // An age, in a table.
    (r" \d+s\b", " AGE"),
];

/// Takes pictures of one cluster.
pub struct Camera {
    client: Client,
    masks: Vec<(Regex, &'static str)>,
    /// The hashes in the order in which they were first seen, the lower revision first.
    hashes: Vec<String>,
}

impl Camera {
    pub fn new(client: Client) -> Self {
        let masks = MASKS.map(|(pattern, mask)| (Regex::new(pattern).unwrap(), mask));
        Self {
            client,
            masks: masks.into(),
            hashes: Vec::new(),
        }
    }

    pub fn mask(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (number, hash) in (1..).zip(&self.hashes) {
            text = text.replace(hash, &format!("HASH{number}"));
        }
        for (pattern, mask) in &self.masks {
            text = pattern.replace_all(&text, *mask).into_owned();
        }
        text
    }

    pub async fn picture(&mut self) -> Vec<String> {
        let client = &self.client;
        let lists = COLLECTIONS
            .into_iter()
            .chain([BUDGETS])
            .map(|(kind, path)| async move {
                let request = http::Request::get(path).body(Vec::new()).unwrap();
                let list: Value = client.request(request).await.unwrap();
                let items = list["items"].as_array().cloned().unwrap_or_default();
                items.into_iter().map(move |item| (kind, item))
            });
        let objects: Vec<_> = join_all(lists).await.into_iter().flatten().collect();
        self.learn_hashes(&objects);
        let (mut lines, mut events) = (Vec::new(), BTreeSet::new());
        for (kind, object) in objects {
            match kind {
                "Event" => events.extend(event(&object).map(|line| self.mask(&line))),
                _ => lines.extend(describe(kind, object).iter().map(|line| self.mask(line))),
            }
        }
        lines.extend(events);
        lines.sort();
        lines
    }

    fn learn_hashes(&mut self, objects: &[(&str, Value)]) {
        let mut revisions = Vec::new();
        for (_, object) in objects {
            let metadata = &object["metadata"];
            let annotated = metadata["annotations"]["deployment.kubernetes.io/revision"].as_str();
            let number = object["revision"].as_i64();
            let number = number.or_else(|| annotated?.parse().ok());
            let labels = [
                "pod-template-hash",
                "controller-revision-hash",
                "controller.kubernetes.io/hash",
            ];
            let hash = labels
                .iter()
                .find_map(|label| metadata["labels"][label].as_str());
            revisions.extend(number.zip(hash));
        }
        revisions.sort_unstable();
        for (_, hash) in revisions {
            if !self.hashes.iter().any(|known| known == hash) {
                self.hashes.push(hash.into());
            }
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn event(event: &Value) -> Option<String> {
    let about = &event["involvedObject"];
    let (kind, name) = (text(&about["kind"]), text(&about["name"]));
    let (type_, reason) = (text(&event["type"]), text(&event["reason"]));
    (kind != "Lease").then(|| format!("{kind}/{name} event {type_} {reason}"))
}

/// Removes what says nothing, which Go and Rust spell differently.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| prune(field));
            !fields.is_empty()
        }
        Value::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        other => !other.is_null(),
    }
}

fn pick(value: &Value, fields: &[&str]) -> Value {
    fields
        .iter()
        .map(|name| (*name, value[name].clone()))
        .collect()
}

fn remove(value: &mut Value, pointer: &str) -> Value {
    value
        .pointer_mut(pointer)
        .map(Value::take)
        .unwrap_or_default()
}

fn describe(kind: &str, mut object: Value) -> Vec<String> {
    remove(
        &mut object,
        "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration",
    );
    // docs/compatibility.md has this difference.
    remove(
        &mut object,
        "/metadata/annotations/quorumpi.io~1own-tolerations",
    );
    let conditions = remove(&mut object, "/status/conditions");
    let mut conditions = conditions.as_array().cloned().unwrap_or_default();
    conditions.sort_by_key(|condition| text(&condition["type"]).to_owned());
    let conditions = conditions.iter().map(|condition| {
        let words = ["type", "status", "reason", "message"].map(|field| text(&condition[field]));
        format!("condition {}", words.join(" ").trim_end())
    });
    let metadata = &object["metadata"];
    let owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    let owners = owners.map(|owner| format!("{}/{}", text(&owner["kind"]), text(&owner["name"])));
    let mut identity = pick(metadata, &["labels", "annotations", "finalizers"]);
    identity["owners"] = owners.collect();
    identity["deleting"] = json!(metadata["deletionTimestamp"].is_string().then_some(true));
    let title = format!("{kind}/{}", text(&metadata["name"]));
    let parts = match kind {
        "Node" => vec![("spec", node_spec(&object["spec"]))],
        "Pod" => vec![
            (
                "status",
                pick(&object["status"], &["phase", "nominatedNodeName"]),
            ),
            ("metadata", identity),
            ("spec", pod_spec(&object["spec"])),
        ],
        _ => {
            let mut rest = vec![
                ("metadata", identity),
                ("revision", object["revision"].take()),
            ];
            // Pods show what a template comes to, and the API's own tests its defaults.
            for template in [
                "/spec/template/spec",
                "/spec/jobTemplate/spec/template/spec",
            ] {
                if let Some(spec) = object.pointer_mut(template) {
                    *spec = spec["containers"][0]["image"].take();
                }
            }
            // How many steps a rollout took depends on timing. That the last was seen does not.
            let seen = remove(&mut object, "/status/observedGeneration");
            if !seen.is_null() {
                object["status"]["observed"] = json!(seen == object["metadata"]["generation"]);
            }
            rest.extend(["spec", "status"].map(|part| (part, object[part].take())));
            rest
        }
    };
    let parts = parts
        .into_iter()
        .filter_map(|(name, mut part)| prune(&mut part).then(|| format!("{name} {part}")));
    let parts: Vec<String> = parts.chain(conditions).collect();
    match kind {
        // Pods may share a masked name, so all that is said of one stays together.
        "Pod" => vec![format!("{title} {}", parts.join("; "))],
        _ => parts.iter().map(|part| format!("{title} {part}")).collect(),
    }
}

fn node_spec(spec: &Value) -> Value {
    let taints = spec["taints"].as_array().into_iter().flatten();
    let taints = taints.map(|taint| format!("{}:{}", text(&taint["key"]), text(&taint["effect"])));
    json!({"unschedulable": spec["unschedulable"], "taints": BTreeSet::from_iter(taints)})
}

/// The fields that admission, a controller or the scheduler may fill in.
fn pod_spec(spec: &Value) -> Value {
    let mut shown = pick(
        spec,
        &[
            "nodeName",
            "hostname",
            "subdomain",
            "affinity",
            "priorityClassName",
        ],
    );
    if spec["priority"] != 0 || spec["preemptionPolicy"] != "PreemptLowerPriority" {
        shown["priority"] = json!([spec["priority"], spec["preemptionPolicy"]]);
    }
    let tolerations = spec["tolerations"].as_array().into_iter().flatten();
    let chosen = tolerations.filter(|toleration| toleration["tolerationSeconds"] != 300);
    shown["tolerations"] = chosen
        .map(|t| format!("{}:{}", text(&t["key"]), text(&t["effect"])))
        .collect();
    for list in ["containers", "initContainers"] {
        let containers = spec[list].as_array().into_iter().flatten();
        shown[list] = containers
            .map(|c| pick(c, &["image", "resources", "env"]))
            .collect();
    }
    shown
}
