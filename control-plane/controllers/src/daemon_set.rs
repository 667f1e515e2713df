//! Keeps one pod of a DaemonSet on each node that suits it.
//!
//! It does not bind the pod. It gives the pod an affinity for one node's name, and leaves the rest
//! to the scheduler, which can then say why there is no room, or make some. The pod tolerates a
//! cordon and an unreachable node, since there is nowhere else for it to go.

mod rollout;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::{
    apps::v1::{ControllerRevision, DaemonSet, DaemonSetSpec, DaemonSetStatus},
    core::v1::{Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Pod, Toleration},
};
use kube::ResourceExt;
use quorumpi_api::{
    affinity,
    events::Note,
    pod::{self, TEMPLATE_GENERATION},
    taint::{self, NO_EXECUTE, NO_SCHEDULE, NOT_READY, UNREACHABLE, UNSCHEDULABLE},
};

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    history::{History, POD_LABEL},
    kind::{Id, Item, Kind},
    namespace, ownership,
    plan::{Plan, Write},
    pods::{self, Availability, BURST, shown},
};

const TOLERATED: [(&str, &str); 6] = [
    (NOT_READY, NO_EXECUTE),
    (UNREACHABLE, NO_EXECUTE),
    (taint::DISK_PRESSURE, NO_SCHEDULE),
    (taint::MEMORY_PRESSURE, NO_SCHEDULE),
    (taint::PID_PRESSURE, NO_SCHEDULE),
    (UNSCHEDULABLE, NO_SCHEDULE),
];
/// How old a pod that has ended must be before it is replaced, lest a node that refuses it spin.
const REPLACEMENT_PAUSE: Duration = Duration::from_secs(10);

pub struct DaemonSets;

impl Controller for DaemonSets {
    fn name(&self) -> &'static str {
        "daemonset-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            if change.alters(|node: &Node| (node.metadata.labels.clone(), taint::of(node).to_vec()))
            {
                return vec![Wake::Every(Kind::of::<DaemonSet>(), String::new())];
            }
            let mut wakes = ownership::wake_for::<DaemonSet, Pod>(change);
            wakes.extend(ownership::wake_for::<DaemonSet, ControllerRevision>(change));
            wakes
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let set = seen.cluster.get::<DaemonSet>(&id.key);
        let set = set.filter(|set| !namespace::is_leaving(Item::of(*set), seen.cluster));
        let Some((set, spec)) = set.zip(set.and_then(|set| set.spec.as_ref())) else {
            return Plan::default();
        };
        let (Ok(plan) | Err(plan)) = plan(set, spec, seen);
        ownership::if_claimable(set, &spec.selector, plan)
    }
}

/// One node, and the set's pods that are on it or meant for it.
#[derive(Default)]
struct Post<'a> {
    /// Whether it should be given a pod.
    is_wanted: bool,
    /// Whether it may keep one. A `NoSchedule` taint bars a new pod, but evicts none.
    is_allowed: bool,
    /// Those that are ready first, and then the oldest.
    pods: Vec<&'a Pod>,
}

/// What to do next.
#[derive(Default)]
struct Moves<'a> {
    /// The nodes that are to get a pod.
    create: Vec<&'a str>,
    delete: Vec<&'a Pod>,
}

/// What all of a set's nodes are judged by.
struct Fleet<'a> {
    spec: &'a DaemonSetSpec,
    posts: BTreeMap<&'a str, Post<'a>>,
    hash: Option<&'a String>,
    available: Availability<'a>,
}

fn plan(set: &DaemonSet, spec: &DaemonSetSpec, seen: &Observed) -> Result<Plan, Plan> {
    let history = History::of(set, (&spec.selector, &spec.template), POD_LABEL, seen)?;
    let nearby = ownership::within_reach(Item::of(set), seen.cluster);
    let mut own = ownership::claim(set, &spec.selector, nearby)?;
    own.sort_by_key(|pod| {
        (
            !pod::is_ready(pod),
            pod::node_name(pod).is_none(),
            pod.creation_timestamp(),
        )
    });
    let hash = history.newest.labels().get(POD_LABEL);
    let model = model(set, spec, hash);
    let available = Availability::new(spec.min_ready_seconds, seen);
    let fleet = Fleet {
        spec,
        posts: posts(&model, &own, seen),
        hash,
        available,
    };

    let (mut moves, mut notes) = (fleet.upkeep(), Vec::new());
    let mut waits = Vec::from_iter(fleet.available.next(&own));
    for pod in own
        .iter()
        .filter(|pod| pod::has_finished(pod) && !Item::of(**pod).is_being_deleted())
    {
        match pod
            .creation_timestamp()
            .and_then(|born| seen.remaining(born.0, REPLACEMENT_PAUSE))
        {
            Some(left) => waits.push(left),
            None => {
                notes.push(obituary(set, pod));
                moves.delete.push(pod);
            }
        }
    }
    if moves.create.is_empty() && moves.delete.is_empty() {
        moves = fleet.roll();
    }

    let mut random = fastrand::Rng::with_seed(seen.seed);
    let creations = moves
        .create
        .iter()
        .map(|node| pods::create(set, pinned(model.clone(), node), &mut random));
    let deletions = moves
        .delete
        .iter()
        .take(BURST)
        .map(|pod| pods::delete(set, pod));
    let in_use = |revision: &ControllerRevision| {
        own.iter()
            .any(|pod| pod.labels().get(POD_LABEL) == revision.labels().get(POD_LABEL))
    };
    let status = Some(DaemonSetStatus {
        observed_generation: set.metadata.generation,
        ..fleet.status()
    });
    let report = (status != set.status).then(|| {
        Write::UpdateStatus(
            DaemonSet {
                status,
                ..set.clone()
            }
            .into(),
        )
    });
    let plan = pods::slow_start(set, creations)
        .alongside(deletions)
        .alongside(report);
    let plan = plan.then(history.trim(spec.revision_history_limit, in_use));
    Ok(Plan {
        notes,
        ..plan.waking_after(waits.into_iter().min())
    })
}

fn obituary(set: &DaemonSet, pod: &Pod) -> Note {
    let (name, node) = (pod.name_any(), pod::node_name(pod).unwrap_or_default());
    let message = format!("Found ended daemon pod {name} on node {node}, will replace it");
    match pod::phase(pod) {
        "Failed" => Note::warning(set, "FailedDaemonPod", message),
        _ => Note::normal(set, "SucceededDaemonPod", message),
    }
}

/// The pod that every node gets.
fn model(set: &DaemonSet, spec: &DaemonSetSpec, hash: Option<&String>) -> Pod {
    let mut pod = pods::from_template(set, &spec.template);
    let generation = set.annotations().get(TEMPLATE_GENERATION);
    for (label, value) in [(POD_LABEL, hash), ("pod-template-generation", generation)] {
        pod.labels_mut()
            .extend(value.map(|value| (label.into(), value.clone())));
    }
    let tolerations = pod
        .spec
        .get_or_insert_default()
        .tolerations
        .get_or_insert_default();
    for (key, effect) in TOLERATED {
        let forever = Toleration {
            key: Some(key.into()),
            operator: Some("Exists".into()),
            effect: Some(effect.into()),
            ..Toleration::default()
        };
        tolerations.retain(|own| (&own.key, &own.effect) != (&forever.key, &forever.effect));
        tolerations.push(forever);
    }
    pod
}

fn pinned(mut pod: Pod, node: &str) -> Pod {
    let name = NodeSelectorRequirement {
        key: affinity::NAME_FIELD.into(),
        operator: "In".into(),
        values: Some(vec![node.into()]),
    };
    let term = NodeSelectorTerm {
        match_fields: Some(vec![name]),
        match_expressions: None,
    };
    let affinity = pod
        .spec
        .get_or_insert_default()
        .affinity
        .get_or_insert_default();
    let wishes = affinity.node_affinity.get_or_insert_default();
    wishes.required_during_scheduling_ignored_during_execution = Some(NodeSelector {
        node_selector_terms: vec![term],
    });
    pod
}

fn posts<'a>(model: &Pod, own: &[&'a Pod], seen: &Observed<'a>) -> BTreeMap<&'a str, Post<'a>> {
    let mut posts = BTreeMap::<&str, Post>::new();
    for node in seen.cluster.all::<Node>().iter() {
        let name = node.metadata.name.as_deref().unwrap_or_default();
        let post = posts.entry(name).or_default();
        post.is_allowed = pod::node_name(model).is_none_or(|only| only == name)
            && model.spec.iter().all(|spec| affinity::allows(spec, node))
            && !taint::repels(node, model, &[NO_EXECUTE]);
        post.is_wanted = post.is_allowed && !taint::repels(node, model, &[NO_SCHEDULE]);
    }
    for pod in own {
        let meant_for = || affinity::named_nodes(pod.spec.as_ref()?)?.pop();
        let node = pod::node_name(pod).or_else(meant_for).unwrap_or_default();
        posts.entry(node).or_default().pods.push(pod);
    }
    posts
}

impl<'a> Fleet<'a> {
    fn is_new(&self, pod: &Pod) -> bool {
        pod.labels().get(POD_LABEL) == self.hash
    }

    /// Fills the empty posts, and clears out the pods that are surplus or in the wrong place. A pod
    /// that is still stopping holds its post, since its successor may need its ports.
    fn upkeep(&self) -> Moves<'a> {
        let (mut moves, surges) = (Moves::default(), self.fences().0 > 0);
        for (node, post) in &self.posts {
            moves
                .create
                .extend((post.is_wanted && post.pods.is_empty()).then_some(node));
            let mut kept = Vec::new();
            for pod in post.pods.iter().filter(|pod| pod::is_active(pod)) {
                // A surge allows one old pod and one new.
                let place = surges && self.is_new(pod);
                match post.is_allowed && !kept.contains(&place) {
                    true => kept.push(place),
                    false => moves.delete.push(pod),
                }
            }
        }
        moves
    }

    fn status(&self) -> DaemonSetStatus {
        let (wanted, others): (Vec<_>, Vec<_>) =
            self.posts.values().partition(|post| post.is_wanted);
        let foremost = |posts: &[&Post<'a>]| {
            Vec::from_iter(posts.iter().filter_map(|post| post.pods.first().copied()))
        };
        let (placed, desired) = (
            foremost(&wanted),
            wanted.len().try_into().unwrap_or(i32::MAX),
        );
        let available = pods::count(&placed, |pod| self.available.has(pod));
        DaemonSetStatus {
            desired_number_scheduled: desired,
            current_number_scheduled: pods::count(&placed, |_| true),
            number_misscheduled: pods::count(&foremost(&others), |_| true),
            number_ready: pods::count(&placed, pod::is_ready),
            updated_number_scheduled: shown(pods::count(&placed, |pod| self.is_new(pod))),
            number_available: shown(available),
            number_unavailable: shown(desired - available),
            ..DaemonSetStatus::default()
        }
    }
}
