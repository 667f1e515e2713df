//! Keeps a StatefulSet's pods, each under a name of its own: `db-0`, `db-1`, and so on.
//!
//! There is never a second pod of one identity, because the identity is the name, and a name is
//! free only once its pod is gone. A pod on an unreachable node is not gone: nobody can say that it
//! has stopped. So, unlike a ReplicaSet's, it is not replaced until its node returns, is deleted, or
//! is tainted as out of service.
//!
//! Pods start from the lowest ordinal and stop from the highest, each waiting for the one before,
//! unless the set is `Parallel`. An update replaces one at a time, from the highest.

mod claims;

use std::{collections::BTreeMap, ops::Range};

use k8s_openapi::api::{
    apps::v1::{ControllerRevision, StatefulSet, StatefulSetSpec, StatefulSetStatus},
    core::v1::{PersistentVolumeClaim, Pod},
};
use kube::ResourceExt;
use quorumpi_api::{
    cache::{Key, Snapshot},
    events::Note,
    pod,
};

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    history::{self, History, POD_LABEL},
    kind::{Id, Item, Kind},
    namespace, ownership,
    plan::{Plan, Step, Write},
    pods::{self, Availability, BURST, shown},
};

pub struct StatefulSets;

impl Controller for StatefulSets {
    fn name(&self) -> &'static str {
        "statefulset-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            let mut wakes = ownership::wake_for::<StatefulSet, Pod>(change);
            wakes.extend(ownership::wake_for::<StatefulSet, ControllerRevision>(
                change,
            ));
            if change.is::<PersistentVolumeClaim>() && change.alters_lifetime() {
                wakes.push(Wake::Every(
                    Kind::of::<StatefulSet>(),
                    change.key().namespace,
                ));
            }
            wakes
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let set = seen.cluster.get::<StatefulSet>(&id.key);
        let set = set.filter(|set| !namespace::is_leaving(Item::of(*set), seen.cluster));
        let Some((set, spec)) = set.zip(set.and_then(|set| set.spec.as_ref())) else {
            return Plan::default();
        };
        let (Ok(plan) | Err(plan)) = plan(set, spec, seen);
        ownership::if_claimable(set, &spec.selector, plan)
    }
}

struct Roster<'a> {
    set: &'a StatefulSet,
    spec: &'a StatefulSetSpec,
    /// By ordinal.
    pods: BTreeMap<i64, &'a Pod>,
    claims: &'a Snapshot<PersistentVolumeClaim>,
    /// The revision that the pods had before the update, and the one that they are moving to.
    current: &'a ControllerRevision,
    update: &'a ControllerRevision,
    available: Availability<'a>,
}

fn plan(set: &StatefulSet, spec: &StatefulSetSpec, seen: &Observed) -> Result<Plan, Plan> {
    let history = History::of(
        set,
        (&spec.selector, &spec.template),
        "controller.kubernetes.io/hash",
        seen,
    )?;
    let nearby = seen.cluster.all::<Pod>();
    let named = nearby
        .in_namespace(Item::of(set).namespace())
        .filter(|pod| ordinal(set, pod).is_some());
    let own = ownership::claim(set, &spec.selector, named)?;
    let current = set
        .status
        .as_ref()
        .and_then(|status| status.current_revision.as_ref());
    let current = history
        .older
        .iter()
        .find(|revision| revision.metadata.name.as_ref() == current);
    let roster = Roster {
        set,
        spec,
        pods: own
            .iter()
            .filter_map(|pod| Some((ordinal(set, pod)?, *pod)))
            .collect(),
        claims: seen.cluster.all(),
        current: current.unwrap_or(&history.newest),
        update: history.newest,
        available: Availability::new(spec.min_ready_seconds, seen),
    };

    let (mut steps, mut notes) = (roster.steps(), Vec::new());
    steps.retain(|step| {
        let Key { name, .. } = &step.write.id().key;
        let is_taken =
            matches!(step.write, Write::Create(_)) && nearby.get(&step.write.id().key).is_some();
        let why = format!(
            "create Pod {name} in StatefulSet {} failed: the name is another pod's",
            set.name_any()
        );
        notes.extend(is_taken.then(|| Note::warning(set, "FailedCreate", why)));
        !is_taken
    });
    // The pod in the way is not this set's, so its going wakes nothing.
    let retry = (!notes.is_empty()).then_some(pods::seconds(10));
    let in_use = |revision: &ControllerRevision| {
        revision.metadata.name == roster.current.metadata.name
            || own.iter().any(|pod| is_of(pod, revision))
    };
    let status = Some(roster.status(&own));
    let report = (status != set.status).then(|| {
        Write::UpdateStatus(
            StatefulSet {
                status,
                ..set.clone()
            }
            .into(),
        )
    });
    // A pod's claims are made before it is, and handed to it before it is deleted.
    let new = steps
        .iter()
        .filter(|it| matches!(it.write, Write::Create(_)));
    let unplaced = own
        .iter()
        .filter(|it| pod::is_active(it) && pod::node_name(it).is_none());
    let names = new.map(|step| step.write.id().key.name);
    let names = names.chain(unplaced.map(|pod| pod.name_any()));
    let claims = Vec::from_iter(names.flat_map(|name| roster.create_claims(&name)));
    let plan = pods::slow_start(set, claims).then(roster.reassign_claims());
    let plan = plan
        .followed_by(pods::slow_start(set, steps))
        .alongside(report);
    let plan = plan.then(history.trim(spec.revision_history_limit, in_use));
    Ok(Plan {
        notes,
        ..plan.waking_after(roster.available.next(&own).into_iter().chain(retry).min())
    })
}

fn ordinal(set: &StatefulSet, pod: &Pod) -> Option<i64> {
    let (stem, digits) = pod.metadata.name.as_ref()?.rsplit_once('-')?;
    let ordinal: i64 = digits.parse().ok()?;
    (set.metadata.name.as_deref() == Some(stem) && ordinal.to_string() == digits).then_some(ordinal)
}

fn is_of(pod: &Pod, revision: &ControllerRevision) -> bool {
    pod.labels().get(POD_LABEL) == revision.metadata.name.as_ref()
}

impl Roster<'_> {
    fn wanted(&self) -> Range<i64> {
        let start = self
            .spec
            .ordinals
            .as_ref()
            .and_then(|o| o.start)
            .unwrap_or(0)
            .into();
        start..start + i64::from(self.spec.replicas.unwrap_or(1))
    }

    fn pod_name(&self, ordinal: i64) -> String {
        format!("{}-{ordinal}", self.set.name_any())
    }

    fn rolls(&self) -> bool {
        let strategy = self.spec.update_strategy.as_ref();
        strategy.and_then(|strategy| strategy.type_.as_deref()) != Some("OnDelete")
    }

    /// The lowest ordinal that an update reaches.
    fn partition(&self) -> i64 {
        let strategy = self.spec.update_strategy.as_ref();
        let partition = strategy.and_then(|s| s.rolling_update.as_ref()?.partition);
        self.wanted().start + i64::from(partition.unwrap_or(0))
    }

    fn is_sound(&self, pod: &Pod) -> bool {
        pod::is_active(pod) && self.available.has(pod)
    }

    fn steps(&self) -> Vec<Step> {
        let is_ordered = self.spec.pod_management_policy.as_deref() != Some("Parallel");
        let mut steps = Vec::new();
        for ordinal in self.wanted() {
            match self.pods.get(&ordinal) {
                Some(pod) if self.is_sound(pod) => continue,
                Some(pod) if pod::has_finished(pod) => steps.extend(self.delete(pod)),
                Some(_) => {}
                None if self.awaits_claims(&self.pod_name(ordinal)) => {}
                None => steps.push(self.create(ordinal)),
            }
            if is_ordered || steps.len() == BURST {
                return steps;
            }
        }
        let surplus = self
            .pods
            .iter()
            .filter(|(ordinal, _)| !self.wanted().contains(ordinal));
        let mut surplus = Vec::from_iter(surplus.map(|(_, pod)| *pod));
        if is_ordered && let Some(last) = surplus.pop() {
            // One that is unwell goes only if all below it are well.
            let may_go = self.is_sound(last) || surplus.iter().all(|pod| self.is_sound(pod));
            return Vec::from_iter(self.delete(last).filter(|_| may_go));
        }
        steps.extend(surplus.iter().rev().filter_map(|pod| self.delete(pod)));
        steps.extend(self.next_update());
        steps
    }

    fn next_update(&self) -> Option<Step> {
        for ordinal in (self.partition()..self.wanted().end)
            .rev()
            .take_while(|_| self.rolls())
        {
            let pod = self.pods.get(&ordinal).filter(|pod| pod::is_active(pod))?;
            if !is_of(pod, self.update) {
                return self.delete(pod);
            } else if !self.is_sound(pod) {
                break;
            }
        }
        None
    }

    fn create(&self, ordinal: i64) -> Step {
        let held_back = history::template_of(self.current).filter(|_| ordinal < self.partition());
        let (revision, mut pod) = match &held_back {
            Some(template) => (self.current, pods::from_template(self.set, template)),
            None => (
                self.update,
                pods::from_template(self.set, &self.spec.template),
            ),
        };
        let name = self.pod_name(ordinal);
        pod.labels_mut().extend([
            (POD_LABEL.into(), revision.name_any()),
            ("statefulset.kubernetes.io/pod-name".into(), name.clone()),
            ("apps.kubernetes.io/pod-index".into(), ordinal.to_string()),
        ]);
        let spec = pod.spec.get_or_insert_default();
        spec.hostname = Some(name.clone());
        spec.subdomain = self
            .spec
            .service_name
            .clone()
            .filter(|service| !service.is_empty());
        pod.metadata.name = Some(name);
        self.attach_claims(&mut pod);
        self.told(
            Write::Create(pod.into()),
            "create",
            ["SuccessfulCreate", "FailedCreate"],
        )
    }

    fn delete(&self, pod: &Pod) -> Option<Step> {
        let item = Some(Item::of(pod)).filter(|item| !item.is_being_deleted())?;
        Some(self.told(
            Write::delete(item),
            "delete",
            ["SuccessfulDelete", "FailedDelete"],
        ))
    }

    fn told(&self, write: Write, verb: &str, [saved, refused]: [&'static str; 2]) -> Step {
        let deed = format!(
            "{verb} Pod {} in StatefulSet {}",
            write.id().key.name,
            self.set.name_any()
        );
        let step = write.noting(Note::normal(self.set, saved, format!("{deed} successful")));
        step.or_noting(Note::warning(
            self.set,
            refused,
            format!("{deed} failed error: "),
        ))
    }

    fn status(&self, own: &[&Pod]) -> StatefulSetStatus {
        let staying = |revision| {
            pods::count(own, |pod| {
                !Item::of(pod).is_being_deleted() && is_of(pod, revision)
            })
        };
        let (all, ready) = (pods::count(own, |_| true), pods::count(own, pod::is_ready));
        let is_done = self.rolls()
            && [all, ready, staying(self.update)] == [self.spec.replicas.unwrap_or(1); 3];
        let current = if is_done { self.update } else { self.current };
        StatefulSetStatus {
            observed_generation: self.set.metadata.generation,
            replicas: all,
            ready_replicas: shown(ready),
            available_replicas: Some(pods::count(own, |pod| self.available.has(pod))),
            current_replicas: shown(staying(current)),
            updated_replicas: shown(staying(self.update)),
            current_revision: Some(current.name_any()),
            update_revision: Some(self.update.name_any()),
            collision_count: Some(0),
            conditions: None,
        }
    }
}
