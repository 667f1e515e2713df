//! What a controller is: two functions, one from a change to the objects that deserve a look, and
//! one from a look to a [`Plan`].

use std::time::Duration;

use jiff::Timestamp;
use quorumpi_api::{cache::Key, usage::PodMetrics};
use tokio::time::Instant;

use crate::{
    cluster::{Cluster, Held},
    kind::{Id, Item, Kind},
    plan::Plan,
};

/// One controller.
pub trait Controller: Send {
    /// The source of its Events, which is upstream's name for it.
    fn name(&self) -> &'static str;

    /// Whether it must see custom kinds too. Such a controller is started afresh whenever a kind
    /// comes or goes, so it may make nothing, and remember nothing.
    fn follows_custom_kinds(&self) -> bool {
        false
    }

    /// The function that says which objects a change may concern.
    fn trigger(&self) -> Trigger;

    /// Decides what to do about one object, which may no longer exist. All that a controller may
    /// remember from one call to the next is what it has seen, and since when.
    fn decide(&mut self, key: &Id, seen: &Observed) -> Plan;
}

/// Says which objects a change may concern. It sees the change alone, not the cluster.
pub type Trigger = fn(&Change) -> Vec<Wake>;

/// What some pods use, or why that is not known.
pub type Readings = Result<Vec<PodMetrics>, String>;

/// Everything that a decision may depend on.
pub struct Observed<'a> {
    pub cluster: &'a Cluster,
    /// Cluster time, for timestamps.
    pub now: Timestamp,
    /// Monotonic time, for timers that must not count the time before this board took over.
    pub instant: Instant,
    /// A random number, for making up names.
    pub seed: u64,
    /// Why the API refused the last plan for this object, if it did.
    pub refusal: Option<&'a str>,
    /// The answer, if the last plan for this object [asked](Plan::measure) for readings.
    pub readings: Option<&'a Readings>,
}

impl Observed<'_> {
    /// How long it is until `period` after `start`, or nothing if that time has come.
    pub fn remaining(&self, start: Timestamp, period: Duration) -> Option<Duration> {
        let end = start.checked_add(period).unwrap_or(Timestamp::MAX);
        let left = Duration::try_from(end.duration_since(self.now)).ok();
        left.filter(|left| !left.is_zero())
    }
}

/// An object that has appeared, changed or gone.
pub struct Change<'a> {
    pub kind: Kind,
    pub before: Option<Held<'a>>,
    pub after: Option<Held<'a>>,
}

impl<'a> Change<'a> {
    pub fn is<K: k8s_openapi::Resource>(&self) -> bool {
        self.kind == Kind::of::<K>()
    }

    /// The object's states before and after, as far as it had them, if it is a `K`.
    pub fn states<K: 'static>(&self) -> impl Iterator<Item = &'a K> {
        let states = self.before.into_iter().chain(self.after);
        states.filter_map(|(object, _)| object.downcast_ref())
    }

    /// The same, for an object of any kind.
    pub fn items(&self) -> impl Iterator<Item = Item<'a>> {
        let states = self.before.into_iter().chain(self.after);
        states.map(|(_, meta)| Item {
            kind: self.kind,
            meta,
        })
    }

    /// Whether the object is a `K` that came, went, or changed in this respect.
    pub fn alters<K: 'static, T: PartialEq>(&self, respect: impl Fn(&K) -> T) -> bool {
        let mut states = self.states().map(respect);
        states.next() != states.next()
    }

    /// The object's key.
    pub fn key(&self) -> Key {
        let item = self.items().next();
        item.map(|item| Key::from(item.meta)).unwrap_or_default()
    }

    /// A look at the changed object itself.
    pub fn itself(&self) -> Wake {
        let (kind, key) = (self.kind, self.key());
        Wake::One(Id { kind, key })
    }

    /// Whether the object came or went, began to be deleted, or changed owners or finalizers.
    pub fn alters_lifetime(&self) -> bool {
        let (Some((_, before)), Some((_, after))) = (self.before, self.after) else {
            return true;
        };
        before.uid != after.uid
            || before.deletion_timestamp != after.deletion_timestamp
            || before.owner_references != after.owner_references
            || before.finalizers != after.finalizers
    }
}

/// Objects that deserve a look.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Wake {
    One(Id),
    /// Those of a kind in a namespace, or in the whole cluster if it is empty.
    Every(Kind, String),
    /// The controller of this object, if it is of the given kind.
    ControllerOf(Id, Kind),
    /// Those that name this uid as an owner.
    DependentsOf(String),
    /// The one that has this uid, whatever its kind.
    WithUid(String),
}

impl Wake {
    /// A look at the `K` of this name, where `K` has no namespaces.
    pub fn global<K: k8s_openapi::Resource>(name: &str) -> Self {
        Self::One(Id::new::<K>(Key::global(name)))
    }
}
