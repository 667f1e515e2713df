//! What a controller wants done, as data.

use std::time::Duration;

use k8s_openapi::{
    api::{
        apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet},
        autoscaling::v2::HorizontalPodAutoscaler,
        batch::v1::{CronJob, Job},
        core::v1::{
            ConfigMap, Endpoints, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod,
            ReplicationController, ResourceQuota, Service, ServiceAccount,
        },
        discovery::v1::EndpointSlice,
        networking::v1::Ingress,
        policy::v1::PodDisruptionBudget,
        rbac::v1::ClusterRole,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::api::{DeleteParams, Preconditions};
use quorumpi_api::{cache::Key, events::Note, route::Route, selector::Selector};
use serde::Serialize;

use crate::kind::{Id, Item, Kind};

/// The finalizer that holds an owner until its dependents have been set free.
pub const ORPHAN: &str = "orphan";
/// The one that holds it until they have gone.
pub const FOREGROUND: &str = "foregroundDeletion";

/// A controller's answer. The default is to do nothing until something changes.
#[derive(Debug, Default)]
pub struct Plan {
    /// What must be confirmed by a live read before anything is written.
    pub premises: Vec<Premise>,
    /// The steps of a batch are taken concurrently. A batch in which one fails is the last.
    pub batches: Vec<Vec<Step>>,
    /// Events to record whatever happens.
    pub notes: Vec<Note>,
    /// When to look again, even if nothing changes.
    pub wake_after: Option<Duration>,
    /// The namespace and selector of the pods to measure, in place of all the above.
    pub question: Option<Box<(String, String)>>,
}

impl Plan {
    /// A plan of one batch.
    pub fn of(steps: impl IntoIterator<Item = impl Into<Step>>) -> Self {
        Self::default().then(steps)
    }

    /// A plan to do nothing but look again.
    pub fn wait(time: Duration) -> Self {
        Self::default().waking_after(Some(time))
    }

    /// A plan to do nothing but record an Event.
    pub fn note(note: Note) -> Self {
        Self {
            notes: vec![note],
            ..Self::default()
        }
    }

    /// A plan to find out what some pods use, and then to look again.
    pub fn measure(namespace: &str, selector: &Selector) -> Self {
        Self {
            question: Some(Box::new((namespace.into(), selector.to_string()))),
            ..Self::default()
        }
    }

    /// Adds steps to the first batch, so that they are taken even if the others are refused.
    pub fn alongside(mut self, steps: impl IntoIterator<Item = impl Into<Step>>) -> Self {
        match self.batches.first_mut() {
            Some(first) => first.extend(steps.into_iter().map(Into::into)),
            None => return self.then(steps),
        }
        self
    }

    /// Puts another plan's batches after this one's, and takes on its premises and its timer.
    pub fn followed_by(mut self, mut next: Self) -> Self {
        self.batches.append(&mut next.batches);
        self.provided(next.premises).waking_after(next.wake_after)
    }

    /// Adds a batch.
    pub fn then(mut self, steps: impl IntoIterator<Item = impl Into<Step>>) -> Self {
        let batch: Vec<Step> = steps.into_iter().map(Into::into).collect();
        self.batches.extend((!batch.is_empty()).then_some(batch));
        self
    }

    /// Adds premises.
    pub fn provided(mut self, premises: impl IntoIterator<Item = Premise>) -> Self {
        self.premises.extend(premises);
        self
    }

    /// Sets the time of the next look.
    pub fn waking_after(mut self, time: Option<Duration>) -> Self {
        self.wake_after = time;
        self
    }
}

/// Something that a cache showed, and on which too much hangs to take a cache's word for it.
#[derive(Clone, Debug, PartialEq)]
pub enum Premise {
    /// The object has not been written since it was seen.
    Unchanged(Target),
    /// There is no such object, or, if a uid is given, none with that uid.
    Gone(Id, Option<String>),
    /// The namespace holds nothing.
    Empty(String),
    /// There is no object of this kind.
    Extinct(Kind),
    /// No pod holds this claim.
    Unused(Key),
    /// Nothing names this object as an owner; or, if `blocking`, as one whose deletion must wait.
    NoDependents { owner: Target, blocking: bool },
}

impl Premise {
    pub fn unchanged(item: Item) -> Self {
        Self::Unchanged(item.into())
    }
}

/// One version of one object.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub id: Id,
    pub uid: Option<String>,
    pub resource_version: Option<String>,
}

impl From<Item<'_>> for Target {
    fn from(item: Item) -> Self {
        Self {
            id: item.id(),
            uid: item.meta.uid.clone(),
            resource_version: item.meta.resource_version.clone(),
        }
    }
}

/// A write, and the Events that tell of it.
#[derive(Debug)]
pub struct Step {
    pub write: Write,
    /// Recorded if the write is saved.
    pub saved: Option<Note>,
    /// Recorded, with the API's reason appended, if the write is refused.
    pub refused: Option<Note>,
}

impl From<Write> for Step {
    fn from(write: Write) -> Self {
        Self {
            write,
            saved: None,
            refused: None,
        }
    }
}

impl Step {
    /// Adds the Event for a refusal.
    pub fn or_noting(mut self, refused: Note) -> Self {
        self.refused = Some(refused);
        self
    }
}

/// One request to the API. Each can take effect only once: a new object has its name already, a
/// change names the version that it was decided from, and a deletion names a uid.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Create(Object),
    Update(Object),
    UpdateStatus(Object),
    /// Sets a namespace's `spec.finalizers`.
    Finalize(Object),
    SetOwners(Target, Vec<OwnerReference>),
    SetFinalizers(Target, Vec<String>),
    /// Sets a workload's number of replicas.
    Scale(Target, i32),
    Delete(Target, DeleteParams),
}

/// The manner of deletion that takes an object's dependents along, which for a Job is not the
/// default. A finalizer that the object was given beforehand has the last word.
pub fn with_dependents(item: Item) -> DeleteParams {
    let has = |finalizer| item.finalizers().iter().any(|held| held == finalizer);
    match has(ORPHAN) || has(FOREGROUND) {
        true => DeleteParams::default(),
        false => DeleteParams::background(),
    }
}

impl Write {
    /// Deletes an object gracefully, even if it has changed since it was seen.
    pub fn delete(item: Item) -> Self {
        Self::delete_anyway(item, with_dependents(item))
    }

    /// The same, without waiting for anybody to say that it has stopped.
    pub fn force_delete(item: Item) -> Self {
        Self::delete_anyway(item, with_dependents(item).grace_period(0))
    }

    fn delete_anyway(item: Item, manner: DeleteParams) -> Self {
        let manner = manner.preconditions(Preconditions {
            uid: item.meta.uid.clone(),
            resource_version: None,
        });
        Self::Delete(item.into(), manner)
    }

    /// Deletes an object in the given manner, unless it has changed since it was seen.
    pub fn delete_unchanged(item: Item, manner: DeleteParams) -> Self {
        let manner = manner.preconditions(Preconditions {
            uid: item.meta.uid.clone(),
            resource_version: item.meta.resource_version.clone(),
        });
        Self::Delete(item.into(), manner)
    }

    /// This write, with an Event for when it is saved.
    pub fn noting(self, saved: Note) -> Step {
        Step {
            saved: Some(saved),
            ..self.into()
        }
    }

    /// The object that is written.
    pub fn id(&self) -> Id {
        match self {
            Self::Create(object)
            | Self::Update(object)
            | Self::UpdateStatus(object)
            | Self::Finalize(object) => object.item().id(),
            Self::SetOwners(target, _)
            | Self::SetFinalizers(target, _)
            | Self::Scale(target, _)
            | Self::Delete(target, _) => target.id.clone(),
        }
    }
}

macro_rules! objects {
    ($($kind:ident),*) => {
        /// An object of one of the kinds that controllers write whole.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Object {
            $($kind(Box<$kind>)),*
        }

        impl Object {
            pub fn item(&self) -> Item<'_> {
                match self {
                    $(Self::$kind(object) => Item::of(&**object)),*
                }
            }
        }

        $(impl From<$kind> for Object {
            fn from(object: $kind) -> Self {
                Self::$kind(Box::new(object))
            }
        })*
    };
}

objects!(
    ClusterRole,
    ConfigMap,
    ControllerRevision,
    CronJob,
    DaemonSet,
    Deployment,
    EndpointSlice,
    Endpoints,
    HorizontalPodAutoscaler,
    Ingress,
    Job,
    Namespace,
    Node,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
    ReplicationController,
    ResourceQuota,
    Route,
    Service,
    ServiceAccount,
    StatefulSet
);
