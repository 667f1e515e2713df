//! Names for a kind and for an object, for the code that treats all kinds alike.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, core::Request};
use quorumpi_api::{
    cache::{Cacheable, Key},
    pod::controller_of,
};

use crate::cluster::{KINDS, Scope};

/// Lets a type that has `metadata`, and only some of a kind's other fields, be cached as that kind.
macro_rules! partial_view {
    ($view:ident of $kind:ty) => {
        impl k8s_openapi::Resource for $view {
            const API_VERSION: &'static str = <$kind>::API_VERSION;
            const GROUP: &'static str = <$kind>::GROUP;
            const KIND: &'static str = <$kind>::KIND;
            const VERSION: &'static str = <$kind>::VERSION;
            const URL_PATH_SEGMENT: &'static str = <$kind>::URL_PATH_SEGMENT;
            type Scope = <$kind as k8s_openapi::Resource>::Scope;
        }

        impl k8s_openapi::Metadata for $view {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
pub(crate) use partial_view;

/// The Rust type of one kind.
pub trait Typed: k8s_openapi::Resource + Cacheable {}

impl<K: k8s_openapi::Resource + Cacheable> Typed for K {}

/// A kind of object, and where the API serves it.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Kind {
    pub group: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub version: &'static str,
    /// Where its objects live, if it is a custom kind.
    pub custom: Option<Scope>,
}

impl Kind {
    pub const fn of<K: k8s_openapi::Resource>() -> Self {
        Self {
            group: K::GROUP,
            name: K::KIND,
            plural: K::URL_PATH_SEGMENT,
            version: K::VERSION,
            custom: None,
        }
    }

    /// Where its objects live.
    pub fn scope(self) -> Scope {
        let built_in = || {
            KINDS
                .iter()
                .find(|row| row.kind == self)
                .map(|row| row.scope)
        };
        self.custom.or_else(built_in).unwrap_or(Scope::Namespace)
    }

    /// Whether an owner reference points to an object of this kind.
    pub fn is_kind_of(self, owner: &OwnerReference) -> bool {
        let group = owner.api_version.split_once('/').map(|(group, _)| group);
        owner.kind == self.name && group.unwrap_or_default() == self.group
    }

    /// Builds requests for the objects in a namespace, or for all of them if it is empty.
    pub fn requests(self, namespace: &str) -> Request {
        let root = match self.group {
            "" => format!("/api/{}", self.version),
            group => format!("/apis/{group}/{}", self.version),
        };
        Request::new(match namespace {
            "" => format!("{root}/{}", self.plural),
            _ => format!("{root}/namespaces/{namespace}/{}", self.plural),
        })
    }
}

/// The kind, namespace and name of an object, which need not exist.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Id {
    pub kind: Kind,
    pub key: Key,
}

impl Id {
    pub fn new<K: k8s_openapi::Resource>(key: Key) -> Self {
        let kind = Kind::of::<K>();
        Self { kind, key }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.key)
    }
}

/// An object of any kind, of which only the metadata shows.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    pub kind: Kind,
    pub meta: &'a ObjectMeta,
}

impl<'a> Item<'a> {
    pub fn of<K: k8s_openapi::Resource + Resource>(object: &'a K) -> Self {
        let (kind, meta) = (Kind::of::<K>(), object.meta());
        Self { kind, meta }
    }

    pub fn id(self) -> Id {
        let (kind, key) = (self.kind, Key::from(self.meta));
        Id { kind, key }
    }

    pub fn uid(self) -> &'a str {
        self.meta.uid.as_deref().unwrap_or_default()
    }

    pub fn namespace(self) -> &'a str {
        self.meta.namespace.as_deref().unwrap_or_default()
    }

    pub fn owners(self) -> &'a [OwnerReference] {
        self.meta.owner_references.as_deref().unwrap_or_default()
    }

    /// The object's controller, if it has one of this kind.
    pub fn controller(self, kind: Kind) -> Option<Id> {
        let owner = controller_of(self.meta).filter(|owner| kind.is_kind_of(owner))?;
        let key = Key::new(self.namespace(), &owner.name);
        Some(Id { kind, key })
    }

    pub fn finalizers(self) -> &'a [String] {
        self.meta.finalizers.as_deref().unwrap_or_default()
    }

    pub fn is_being_deleted(self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }
}
