//! The kinds in which the cluster describes itself.
//!
//! | kind | says |
//! |---|---|
//! | [`ClusterOperator`] | how one part of the platform is |
//! | [`ClusterVersion`] | which release the boards run, and how far an upgrade has got |
//! | [`ClusterConfiguration`] | how an administrator wants them set |
//!
//! The first two are OpenShift's, with the fields that `oc` reads.

mod configuration;
mod version;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

pub use configuration::*;
pub use version::*;

/// The name of the one [`ClusterVersion`].
pub const VERSION_NAME: &str = "version";
/// The name of the one [`ClusterConfiguration`].
pub const CONFIGURATION_NAME: &str = "cluster";

/// The part does its job.
pub const AVAILABLE: &str = "Available";
/// It is changing.
pub const PROGRESSING: &str = "Progressing";
/// Something is wrong with it, though it may still be available.
pub const DEGRADED: &str = "Degraded";
/// An upgrade may start.
pub const UPGRADEABLE: &str = "Upgradeable";
/// The last upgrade failed.
pub const FAILING: &str = "Failing";
/// The last request for an upgrade passed its checks.
pub const RELEASE_ACCEPTED: &str = "ReleaseAccepted";

/// Declares a cluster-wide kind, with the traits that `kube` and the caches ask for.
macro_rules! kind {
    ($(#[$doc:meta])* $kind:ident($spec:ty, $status:ty) in $group:literal as $plural:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, serde::Deserialize, PartialEq)]
        #[serde(default)]
        pub struct $kind {
            /// Its name and labels.
            pub metadata: kube::core::ObjectMeta,
            /// What is asked for.
            pub spec: $spec,
            /// What has become of that.
            pub status: $status,
        }

        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &'static str = concat!($group, "/v1");
            const GROUP: &'static str = $group;
            const KIND: &'static str = stringify!($kind);
            const VERSION: &'static str = "v1";
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::ClusterResourceScope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = kube::core::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }

        impl serde::Serialize for $kind {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use k8s_openapi::Resource;
                use serde::ser::SerializeStruct;
                let mut fields = serializer.serialize_struct(Self::KIND, 5)?;
                fields.serialize_field("apiVersion", Self::API_VERSION)?;
                fields.serialize_field("kind", Self::KIND)?;
                fields.serialize_field("metadata", &self.metadata)?;
                fields.serialize_field("spec", &self.spec)?;
                fields.serialize_field("status", &self.status)?;
                fields.end()
            }
        }
    };
}
use kind;

kind! {
    /// The health of one part of the platform.
    ClusterOperator(OperatorSpec, OperatorStatus) in "config.openshift.io" as "clusteroperators"
}

/// Nothing can be asked of a [`ClusterOperator`].
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct OperatorSpec {}

/// How a part is.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct OperatorStatus {
    /// [`AVAILABLE`], [`PROGRESSING`], [`DEGRADED`] and [`UPGRADEABLE`].
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// One entry, named `operator`: the last version that all its boards ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<OperandVersion>,
}

/// The version of a part.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct OperandVersion {
    /// Whose it is.
    pub name: String,
    /// The version.
    pub version: String,
}

/// One fact about an object.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// Which fact.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True` or `False`.
    pub status: String,
    /// Why, in one word.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Why, in a sentence.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Since when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

/// An object's conditions, one of each type.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one of a type.
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    /// The one of a type, if it is known to be `holds`.
    pub fn when(&self, type_: &str, holds: bool) -> Option<&Condition> {
        self.get(type_).filter(|it| it.status == word(holds))
    }

    /// Sets one. Its time moves only if it has turned.
    pub fn set(&mut self, type_: &str, holds: bool, why: (&str, &str), now: Timestamp) {
        let since = self.when(type_, holds).map(|it| &it.last_transition_time);
        let new = Condition {
            type_: type_.into(),
            status: word(holds).into(),
            reason: why.0.into(),
            message: why.1.into(),
            last_transition_time: since.cloned().unwrap_or(Some(Time(now))),
        };
        match self.0.iter_mut().find(|old| old.type_ == type_) {
            Some(old) => *old = new,
            None => self.0.push(new),
        }
    }
}

fn word(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}
