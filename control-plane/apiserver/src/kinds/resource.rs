//! Where the generic path meets the typed one.
//!
//! The verbs know a [`Resource`], and handle objects as JSON. Each kind's module implements
//! [`Kind`] on its own Rust type. [`Resource::of`] joins the two.

use std::{borrow::Cow, fmt};

use jiff::Timestamp;
use quorumpi_api::timing::Timing;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    error::Result,
    object::Object,
    route::Verb,
    schema::Message,
    subresources::Subresource,
    validation::{NameRule, Problems},
};

/// What is particular to one kind.
pub trait Kind: k8s_openapi::Resource + Serialize + DeserializeOwned {
    /// The columns that `kubectl get` prints.
    const COLUMNS: &'static [Column];
    /// The fields that a field selector may name, besides the name and the namespace.
    const SELECTABLE: &'static [Selectable] = &[];

    /// Fills in what the user left out, and what the server adds. `old` is what this replaces.
    fn complete(&mut self, _old: Option<&Self>, _admission: &Admission) {}

    /// Notes what is wrong with the completed object, or with the change to it.
    fn validate(&self, old: Option<&Self>, admission: &mut Admission);

    /// One cell for each of the [columns](Self::COLUMNS).
    fn cells(&self, now: Timestamp) -> Vec<String>;
}

/// A table's column, by its heading.
pub enum Column {
    Plain(&'static str),
    /// Shown only with `-o wide`.
    Wide(&'static str),
}

/// A field that a field selector may name.
pub struct Selectable {
    pub name: &'static str,
    /// Where it is in the object.
    pub path: &'static str,
    /// What it reads as when it is absent.
    pub unset: &'static str,
}

impl Selectable {
    pub const fn text(path: &'static str) -> Self {
        Self {
            name: path,
            path,
            unset: "",
        }
    }

    pub const fn flag(path: &'static str) -> Self {
        Self {
            name: path,
            path,
            unset: "false",
        }
    }
}

/// The circumstances of one write, and what has been found about it.
pub struct Admission {
    /// The route by which it came, if not the object's own.
    pub subresource: Option<Subresource>,
    pub timing: Timing,
    /// Cluster time.
    pub now: Timestamp,
    /// Whether a pod's placement, volumes and hooks were admitted earlier, perhaps under laxer rules.
    pub is_settled: bool,
    /// Whether a controller made it from a template, which was judged when it was written.
    pub is_derived: bool,
    pub problems: Problems,
    pub warnings: Vec<String>,
}

impl Admission {
    pub fn new(subresource: Option<Subresource>, timing: Timing) -> Self {
        Self {
            subresource,
            timing,
            now: Timestamp::UNIX_EPOCH,
            is_settled: false,
            is_derived: false,
            problems: Problems::default(),
            warnings: Vec::new(),
        }
    }

    /// Warns of a field that is stored but has no effect.
    pub fn unheeded(&mut self, field: &str) {
        self.warnings.push(format!(
            "{field}: quorumpi stores this field, but does not act on it"
        ));
    }
}

/// How one version of a kind is made from the version that is stored, and back.
#[derive(Clone, Copy)]
pub struct View {
    pub show: fn(&Object) -> Result<Object>,
    /// It is also given the stored object that is being replaced, if there is one.
    pub store: fn(&Object, Option<&Object>) -> Result<Object>,
}

/// Where a resource's objects come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Nature {
    Stored,
    /// Each is posted and answered, and never stored.
    Question,
    /// They are readings, which the agents take when asked.
    Measured,
    /// They are OpenShift's view of namespaces or users, and take these verbs.
    Derived(&'static [Verb]),
    /// Upstream has them and quorumpi does not. This says what to do instead.
    Absent(&'static str),
}

/// A kind's entry in the table of resources.
pub struct Resource {
    pub api_version: &'static str,
    pub group: &'static str,
    /// The group under which its objects are stored. Events are served in two.
    pub home: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub nature: Nature,
    pub namespaced: bool,
    pub short_names: &'static [&'static str],
    pub categories: &'static [&'static str],
    pub name_rule: NameRule,
    /// Whether `metadata.generation` counts the changes to its spec.
    pub has_generation: bool,
    /// Whether a deletion that does not say otherwise leaves its dependents behind. The oldest
    /// kinds do, since their clients once relied on it.
    pub orphans_by_default: bool,
    /// Whether an update of an object that does not exist creates it.
    pub put_creates: bool,
    /// Whether an update must name the `resourceVersion` that it is based on.
    pub put_needs_version: bool,
    /// Whether a deletion answers with the object, and not with a `Status`.
    pub delete_shows_object: bool,
    /// Where the server adds to a new object what is no mere default, and so is not its writer's.
    pub filled_in: &'static [&'static str],
    /// Set if another version is the one that is stored.
    pub view: Option<View>,
    pub subresources: &'static [Subresource],
    pub columns: &'static [Column],
    pub selectable: &'static [Selectable],
    /// [`Kind::complete`], then [`Kind::validate`].
    pub admit: fn(&Object, Option<&Object>, &mut Admission) -> Result<Object>,
    /// [`Kind::cells`].
    pub cells: fn(&Object, Timestamp) -> Result<Vec<String>>,
}

impl Resource {
    /// A resource that is posted and answered, and never stored.
    pub(super) const fn question<K: k8s_openapi::Resource>() -> Self {
        Self {
            api_version: K::API_VERSION,
            group: K::GROUP,
            home: K::GROUP,
            nature: Nature::Question,
            version: K::VERSION,
            kind: K::KIND,
            plural: K::URL_PATH_SEGMENT,
            namespaced: false,
            short_names: &[],
            categories: &[],
            name_rule: NameRule::Subdomain,
            has_generation: false,
            orphans_by_default: false,
            put_creates: false,
            put_needs_version: false,
            delete_shows_object: false,
            filled_in: &[],
            view: None,
            subresources: &[],
            columns: &[],
            selectable: &[],
            admit: |object, _, _| Ok(object.clone()),
            cells: |_, _| Ok(Vec::new()),
        }
    }

    /// A stored, namespaced resource with nothing special about it.
    pub(super) const fn of<K: Kind>() -> Self {
        Self {
            nature: Nature::Stored,
            namespaced: true,
            columns: K::COLUMNS,
            selectable: K::SELECTABLE,
            admit: |object, old, admission| {
                let (mut new, old) = (
                    object.to_typed::<K>()?,
                    old.map(Object::to_typed).transpose()?,
                );
                new.complete(old.as_ref(), admission);
                new.validate(old.as_ref(), admission);
                Object::from_typed(&new)
            },
            cells: |object, now| Ok(object.to_typed::<K>()?.cells(now)),
            ..Self::question::<K>()
        }
    }

    /// A resource that `kubectl get all` lists, with a spec and a status.
    pub(super) const fn workload<K: Kind>() -> Self {
        Self {
            categories: &["all"],
            has_generation: true,
            subresources: &[Subresource::Status],
            ..Self::of::<K>()
        }
    }

    /// A cluster-wide resource with a spec and a status.
    pub(super) const fn of_the_platform<K: Kind>() -> Self {
        Self {
            namespaced: false,
            categories: &[],
            ..Self::workload::<K>()
        }
    }

    /// The same resource under other names, for a kind that has no Rust type here.
    pub(super) const fn named(
        self,
        api_version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        let mut slash = 0;
        while slash < api_version.len() && api_version.as_bytes()[slash] != b'/' {
            slash += 1;
        }
        let (group, version) = match api_version.split_at(slash) {
            (version, rest) if rest.is_empty() => ("", version),
            (group, rest) => (group, rest.split_at(1).1),
        };
        Self {
            api_version,
            group,
            home: group,
            version,
            kind,
            plural,
            ..self
        }
    }

    /// Whether it has a message in the schema table.
    pub fn is_described(&self) -> bool {
        Message::of_kind(self.api_version, self.kind).is_some()
    }

    /// A stored object, in this resource's version.
    pub fn show<'a>(&self, stored: &'a Object) -> Result<Cow<'a, Object>> {
        Ok(match self.view {
            Some(view) => Cow::Owned((view.show)(stored)?),
            None => Cow::Borrowed(stored),
        })
    }

    /// An object in this resource's version, as it is to be stored in place of `old`.
    pub fn store(&self, shown: Object, old: Option<&Object>) -> Result<Object> {
        match self.view {
            Some(view) => (view.store)(&shown, old),
            None => Ok(shown),
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.home, self.plural) == (other.home, other.plural)
    }

    pub fn has_status(&self) -> bool {
        self.subresources.contains(&Subresource::Status)
    }

    pub fn verbs(&self) -> &'static [Verb] {
        use Verb::*;
        match self.nature {
            Nature::Measured => &[Get, List],
            Nature::Question | Nature::Absent(_) => &[Create],
            Nature::Derived(verbs) => verbs,
            Nature::Stored if self.is(&super::NAMESPACES) => {
                &[Create, Delete, Get, List, Patch, Update, Watch]
            }
            Nature::Stored => &Verb::ALL,
        }
    }

    pub fn message(&self) -> &'static Message {
        Message::of_kind(self.api_version, self.kind)
            .expect("the schema table has every kind served")
    }

    /// The field that a field selector calls `name`.
    pub fn field(&self, name: &str) -> Option<&'static Selectable> {
        const EVERY_KIND: &[Selectable] = &[
            Selectable::text("metadata.name"),
            Selectable::text("metadata.namespace"),
        ];
        EVERY_KIND
            .iter()
            .chain(self.selectable)
            .find(|field| field.name == name)
    }

    /// Where its group and version are in a URL.
    pub fn group_path(&self) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        format!("{root}/{}", self.api_version)
    }

    /// What the keys of its objects begin with, in one namespace or, given none, in all.
    pub fn prefix(&self, namespace: &str) -> String {
        let group = if self.home.is_empty() {
            "core"
        } else {
            self.home
        };
        if self.namespaced && !namespace.is_empty() {
            format!("/{group}/{}/{namespace}/", self.plural)
        } else {
            format!("/{group}/{}/", self.plural)
        }
    }

    /// An object's key in the store, such as `/apps/deployments/default/hello`.
    pub fn key(&self, namespace: &str, name: &str) -> String {
        self.prefix(namespace) + name
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.plural, self.group)
    }
}
