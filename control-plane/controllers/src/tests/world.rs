//! Objects, controllers and time, with nothing concurrent.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::api::{DeleteParams, PropagationPolicy};
use quorumpi_api::{
    cache::{Cacheable, Key, Snapshot},
    timing::Profile,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{condition, name};
use crate::{
    Entrance, Settings,
    cluster::{AnySnapshot, Cluster, KINDS, Scope},
    controller::{Change, Controller, Observed},
    kind::{Id, Kind},
    plan::{Plan, Write},
    runner::resolve,
};

/// Turns JSON into the type in which a kind is cached.
pub struct Codec {
    object: fn(&Value) -> (Box<dyn Any>, ObjectMeta),
    empty: fn() -> Arc<dyn AnySnapshot>,
    update: fn(&dyn Any, &Key, Option<&Value>) -> Arc<dyn AnySnapshot>,
}

impl Codec {
    pub const fn of<K: Cacheable>() -> Self {
        Self {
            object: |json| {
                let object = K::deserialize(json).unwrap();
                (Box::new(object.clone()), object.meta().clone())
            },
            empty: || Arc::new(Snapshot::<K>::default()),
            update: |snapshot, key, json| {
                let mut snapshot = snapshot.downcast_ref::<Snapshot<K>>().unwrap().clone();
                snapshot.remove(key);
                json.map(|json| snapshot.insert(Arc::new(K::deserialize(json).unwrap())));
                Arc::new(snapshot)
            },
        }
    }
}

pub struct World {
    objects: BTreeMap<Id, Value>,
    cluster: Cluster,
    controllers: Vec<Box<dyn Controller>>,
    /// Looks that are due, as a controller's index and an object.
    woken: BTreeSet<(usize, Id)>,
    timers: BTreeMap<(usize, Id), Duration>,
    start: Instant,
    elapsed: Duration,
    random: fastrand::Rng,
    entrance: Option<Entrance>,
    pub revision: u64,
    /// Each Event, as `reason: message`.
    pub events: Vec<String>,
    /// What the metrics API says.
    pub readings: Vec<Value>,
}

/// The `K` of this name, in the namespace `ns` if it needs one and the name gives none.
pub fn id<K: k8s_openapi::Resource>(name: &str) -> Id {
    let kinds = &KINDS;
    let row = kinds.iter().find(|row| row.kind == Kind::of::<K>());
    Id::new::<K>(match (row.unwrap().scope, name.split_once('/')) {
        (Scope::Cluster, _) => Key::global(name),
        (Scope::Namespace, Some((namespace, name))) => Key::new(namespace, name),
        (Scope::Namespace, None) => Key::new("ns", name),
    })
}

impl World {
    /// An empty world. The seed decides the order in which controllers get their turns.
    pub fn new(seed: u64) -> Self {
        let snapshots = KINDS.map(|row| (row.kind, (row.codec.empty)()));
        let mut world = Self {
            objects: BTreeMap::new(),
            cluster: Cluster(snapshots.into()),
            controllers: Vec::new(),
            woken: BTreeSet::new(),
            timers: BTreeMap::new(),
            start: Instant::now(),
            elapsed: Duration::ZERO,
            random: fastrand::Rng::with_seed(seed),
            entrance: None,
            revision: 0,
            events: Vec::new(),
            readings: Vec::new(),
        };
        world.take_over();
        world
    }

    /// The same, with the controllers that publish a floating address and a CA.
    pub fn with_entrance(seed: u64) -> Self {
        let (mut world, ca) = (Self::new(seed), "the CA".into());
        let address = [10, 0, 0, 9].into();
        world.entrance = Some(Entrance { address, ca });
        world.take_over();
        world
    }

    /// Replaces the controllers with fresh ones, as when another board takes the lease.
    pub fn take_over(&mut self) {
        let pod_range = "10.244.0.0/23".parse().unwrap();
        self.controllers = crate::controllers(Settings { pod_range }, Profile::Fast.autoscaling());
        self.controllers.extend(
            self.entrance
                .clone()
                .into_iter()
                .flat_map(crate::publishers),
        );
        self.timers.clear();
        for (id, object) in self.objects.clone() {
            self.announce(&id, None, Some(&object));
        }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.elapsed
    }

    /// An object, or null.
    pub fn get<K: k8s_openapi::Resource>(&self, name: &str) -> Value {
        self.objects
            .get(&id::<K>(name))
            .cloned()
            .unwrap_or_default()
    }

    pub fn all<K: k8s_openapi::Resource>(&self) -> Vec<Value> {
        let of_kind = self
            .objects
            .iter()
            .filter(|(id, _)| id.kind == Kind::of::<K>());
        of_kind.map(|(_, object)| object.clone()).collect()
    }

    /// Creates an object, or merges fields into it.
    pub fn apply<K: k8s_openapi::Resource>(&mut self, name: &str, fields: Value) {
        self.merge(&id::<K>(name), &fields);
    }

    pub fn delete<K: k8s_openapi::Resource>(&mut self, name: &str, manner: DeleteParams) {
        self.remove(&id::<K>(name), &manner);
    }

    /// Plays the agent's part: the pod turns ready.
    pub fn make_ready(&mut self, pod: &str) {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": self.now()});
        self.apply::<Pod>(
            pod,
            json!({"status": {"phase": "Running", "conditions": [ready]}}),
        );
    }

    /// The pods that are not ready, and would be if an agent ran them.
    pub fn startable(&self) -> Vec<String> {
        let pods = self.all::<Pod>().into_iter();
        pods.filter(|pod| pod["spec"]["containers"][0]["image"] != "broken")
            .filter(|pod| condition(pod, "Ready")["status"] != "True")
            .map(|pod| name(&pod).to_owned())
            .collect()
    }

    /// Settles, with every sound pod turning ready.
    pub fn run(&mut self) {
        self.settle();
        while let Some(pod) = self.startable().pop() {
            self.make_ready(&pod);
            self.settle();
        }
    }

    /// Lets the controllers work until none has anything to do.
    pub fn settle(&mut self) {
        let quiet = (0..10_000).any(|_| !self.step());
        assert!(
            quiet,
            "the controllers never come to rest: {:?}",
            self.woken
        );
    }

    /// Settles, lets time pass, and settles again.
    pub fn wait(&mut self, milliseconds: u64) {
        self.settle();
        self.elapsed += Duration::from_millis(milliseconds);
        let due = self.timers.iter().filter(|(_, due)| **due <= self.elapsed);
        self.woken.extend(due.map(|(look, _)| look.clone()));
        self.settle();
    }

    /// Gives one controller one look, if any is due.
    pub fn step(&mut self) -> bool {
        self.step_up_to(usize::MAX)
    }

    /// The same, but the board loses its power partway through the plan.
    pub fn stumble(&mut self) {
        let writes = self.random.usize(..4);
        self.step_up_to(writes);
        self.take_over();
    }

    fn step_up_to(&mut self, writes: usize) -> bool {
        let Some(look) = self.random.choice(&self.woken).cloned() else {
            return false;
        };
        self.woken.remove(&look);
        let plan = self.decide(look.0, &look.1, None);
        self.timers.remove(&look);
        self.timers
            .extend(plan.wake_after.map(|time| (look, self.elapsed + time)));
        let mut notes = plan.notes;
        for step in plan.batches.into_iter().flatten().take(writes) {
            self.write(step.write);
            notes.extend(step.saved);
        }
        let lines = notes.iter().map(|n| format!("{}: {}", n.reason, n.message));
        self.events.extend(lines);
        true
    }

    /// What one controller would do about an object.
    pub fn plan(&mut self, controller: &str, id: &Id, refusal: Option<&str>) -> Plan {
        let index = self.controllers.iter().position(|c| c.name() == controller);
        self.decide(index.unwrap(), id, refusal)
    }

    fn decide(&mut self, controller: usize, id: &Id, refusal: Option<&str>) -> Plan {
        let readings = Ok(serde_json::from_value(json!(self.readings)).unwrap());
        let mut seen = Observed {
            cluster: &self.cluster,
            now: self.now(),
            instant: self.start + self.elapsed,
            seed: self.random.u64(..),
            refusal,
            readings: None,
        };
        let plan = self.controllers[controller].decide(id, &seen);
        if plan.question.is_none() {
            return plan;
        }
        seen.readings = Some(&readings);
        self.controllers[controller].decide(id, &seen)
    }

    pub fn write(&mut self, write: Write) {
        let id = write.id();
        let mut object = self.objects.get(&id).cloned().unwrap_or_default();
        assert_eq!(
            object.is_null(),
            matches!(write, Write::Create(_)),
            "{write:?}"
        );
        match write {
            Write::Create(new)
            | Write::Update(new)
            | Write::UpdateStatus(new)
            | Write::Finalize(new) => {
                object = json!(new);
            }
            Write::SetOwners(_, owners) => object["metadata"]["ownerReferences"] = json!(owners),
            Write::SetFinalizers(_, held) => object["metadata"]["finalizers"] = json!(held),
            Write::Scale(_, replicas) => object["spec"]["replicas"] = json!(replicas),
            Write::Delete(_, manner) => return self.remove(&id, &manner),
        }
        self.store(&id, object);
    }

    fn remove(&mut self, id: &Id, manner: &DeleteParams) {
        let bound = self.objects[id]["spec"]["nodeName"].is_string();
        let mut metadata = json!({
            "deletionTimestamp": self.now(),
            "deletionGracePeriodSeconds": manner.grace_period_seconds.unwrap_or(30 * u32::from(bound)),
        });
        match manner.propagation_policy {
            Some(PropagationPolicy::Orphan) => metadata["finalizers"] = json!(["orphan"]),
            Some(PropagationPolicy::Foreground) => {
                metadata["finalizers"] = json!(["foregroundDeletion"])
            }
            _ => {}
        }
        self.merge(id, &json!({"metadata": metadata}));
    }

    fn merge(&mut self, id: &Id, fields: &Value) {
        let mut object = self.objects.get(id).cloned().unwrap_or_default();
        json_patch::merge(&mut object, fields);
        self.store(id, object);
    }

    fn store(&mut self, id: &Id, mut object: Value) {
        self.revision += 1;
        let before = self.objects.remove(id);
        let respecified = before
            .as_ref()
            .is_none_or(|old| old["spec"] != object["spec"]);
        let meta = &mut object["metadata"];
        if before.is_none() {
            meta["name"] = json!(id.key.name);
            meta["namespace"] = json!(Some(&id.key.namespace).filter(|ns| !ns.is_empty()));
            meta["uid"] = json!(format!("uid-{}", self.revision));
            meta["creationTimestamp"] = json!(self.now());
        }
        meta["resourceVersion"] = json!(self.revision.to_string());
        meta["generation"] =
            json!(meta["generation"].as_i64().unwrap_or(0) + i64::from(respecified));
        let held = ["metadata", "spec"]
            .iter()
            .any(|part| object[part]["finalizers"][0].is_string());
        let after =
            (held || object["metadata"]["deletionGracePeriodSeconds"] != 0).then_some(object);
        self.announce(id, before.as_ref(), after.as_ref());
        self.objects
            .extend(after.map(|object| (id.clone(), object)));
    }

    fn announce(&mut self, id: &Id, before: Option<&Value>, after: Option<&Value>) {
        let codec = KINDS
            .into_iter()
            .find(|row| row.kind == id.kind)
            .unwrap()
            .codec;
        let snapshot = self.cluster.0.get_mut(&id.kind).unwrap();
        *snapshot = (codec.update)(&**snapshot, &id.key, after);
        let (before, after) = (before.map(codec.object), after.map(codec.object));
        let change = Change {
            kind: id.kind,
            before: before.as_ref().map(|(object, meta)| (&**object, meta)),
            after: after.as_ref().map(|(object, meta)| (&**object, meta)),
        };
        for (index, controller) in self.controllers.iter().enumerate() {
            let ids = resolve(controller.trigger()(&change), &self.cluster);
            self.woken.extend(ids.into_iter().map(|id| (index, id)));
        }
    }
}
