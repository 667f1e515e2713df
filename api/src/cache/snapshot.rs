//! The objects of one kind as they were at one revision.

use std::{any::Any, fmt, sync::Arc};

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::Resource;
use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

use crate::pod;

/// What tells an object from the others of its kind.
#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Key {
    /// Its namespace, which is empty if its kind has none.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl Key {
    /// The key of an object in a namespace.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// The key of an object whose kind has no namespaces.
    pub fn global(name: &str) -> Self {
        Self::new("", name)
    }

    /// An object's key.
    pub fn of(object: &impl Resource) -> Self {
        Self::from(object.meta())
    }
}

impl From<&ObjectMeta> for Key {
    fn from(meta: &ObjectMeta) -> Self {
        Self {
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// The revision at which an object was last written: its `resourceVersion`, as a number.
pub fn revision_of(meta: &ObjectMeta) -> Option<u64> {
    meta.resource_version.as_ref()?.parse().ok()
}

/// The objects of one kind at one revision. Its trees are *persistent*: clones share all that they
/// have in common, so holding a snapshot costs the cache that moves on next to nothing.
#[derive(Clone, Debug)]
pub struct Snapshot<K> {
    objects: RedBlackTreeMapSync<Key, Arc<K>>,
    /// If they are pods, the groups that each is in.
    index: Index,
    pub(super) revision: u64,
}

impl<K> Default for Snapshot<K> {
    fn default() -> Self {
        Self {
            objects: RedBlackTreeMapSync::new_sync(),
            index: Index::new_sync(),
            revision: 0,
        }
    }
}

impl<K: Resource> Snapshot<K> {
    /// The revision of the last write that this is known to reflect.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// One object.
    pub fn get(&self, key: &Key) -> Option<&Arc<K>> {
        self.objects.get(key)
    }

    /// Every object, by namespace and name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<K>> {
        self.objects.values()
    }

    /// The objects in one namespace, by name.
    pub fn in_namespace<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a K> + use<'a, K> {
        let first = Key::new(namespace, "");
        self.objects
            .range(first.clone()..)
            .take_while(move |(key, _)| key.namespace == first.namespace)
            .map(|(_, object)| &**object)
    }
}

impl<K: Resource + 'static> Snapshot<K> {
    /// Adds or replaces an object, and returns the one that it replaced.
    pub fn insert(&mut self, object: Arc<K>) -> Option<Arc<K>> {
        let key = Key::of(&*object);
        let before = self.get(&key).cloned();
        let was = before.as_deref().map(|it| groups(it)).unwrap_or_default();
        regroup(&mut self.index, &key, &was, &groups(&*object));
        self.objects.insert_mut(key, object);
        before
    }

    /// Removes and returns an object.
    pub fn remove(&mut self, key: &Key) -> Option<Arc<K>> {
        let before = self.get(key).cloned()?;
        regroup(&mut self.index, key, &groups(&*before), &[]);
        self.objects.remove_mut(key);
        Some(before)
    }
}

impl<K: Resource + 'static> FromIterator<K> for Snapshot<K> {
    fn from_iter<I: IntoIterator<Item = K>>(objects: I) -> Self {
        let mut snapshot = Self::default();
        for object in objects {
            snapshot.insert(Arc::new(object));
        }
        snapshot
    }
}

type Index = RedBlackTreeSetSync<(Group, Key)>;

/// Some pods that controllers ask for together.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Group {
    OnNode(String),
    /// By the controller's uid.
    ControlledBy(Option<String>),
}

fn groups(object: &dyn Any) -> Vec<Group> {
    let Some(pod) = object.downcast_ref::<Pod>() else {
        return Vec::new();
    };
    let controller = pod::controller_of(&pod.metadata).map(|owner| owner.uid.clone());
    let node = pod::node_name(pod).map(|name| Group::OnNode(name.into()));
    Vec::from_iter(node.into_iter().chain([Group::ControlledBy(controller)]))
}

fn regroup(index: &mut Index, key: &Key, before: &[Group], after: &[Group]) {
    for left in before.iter().filter(|group| !after.contains(group)) {
        index.remove_mut(&(left.clone(), key.clone()));
    }
    for joined in after.iter().filter(|group| !before.contains(group)) {
        index.insert_mut((joined.clone(), key.clone()));
    }
}

impl Snapshot<Pod> {
    /// The pods that are bound to a node, by namespace and name.
    pub fn on_node<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.group(Group::OnNode(node.into()), None)
    }

    /// A namespace's pods whose controller has this uid, or that have no controller, by name.
    pub fn controlled_by<'a>(
        &'a self,
        namespace: &str,
        uid: Option<&str>,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let group = Group::ControlledBy(uid.map(String::from));
        self.group(group, Some(namespace.into()))
    }

    fn group(&self, group: Group, namespace: Option<String>) -> impl Iterator<Item = &Pod> {
        let first = Key::new(namespace.as_deref().unwrap_or_default(), "");
        let members = self.index.range((group.clone(), first)..);
        members
            .take_while(move |(other, key)| {
                *other == group && namespace.as_ref().is_none_or(|it| *it == key.namespace)
            })
            .filter_map(|(_, key)| self.get(key).map(|pod| &**pod))
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;

    fn pod(namespace: &str, name: &str, node: Option<&str>, owner: Option<&str>) -> Pod {
        let owner = owner.map(|uid| json!([{"uid": uid, "controller": true}]));
        let metadata = json!({"namespace": namespace, "name": name, "ownerReferences": owner});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"nodeName": node}})).unwrap()
    }

    fn names<'a>(pods: impl Iterator<Item = &'a Pod>) -> String {
        pods.map(Pod::name_any).collect()
    }

    #[test]
    fn pods_are_found_by_node_and_controller_as_they_were_in_each_snapshot() {
        let mut now = Snapshot::from_iter([
            pod("one", "a", None, None),
            pod("one", "b", Some("n"), Some("set")),
            pod("one", "c", Some("n2"), Some("set2")),
            pod("two", "d", Some("n"), Some("set")),
        ]);
        let then = now.clone();
        now.insert(pod("one", "a", Some("n"), Some("set")).into());
        now.remove(&Key::new("one", "b"));
        let found = |pods: &Snapshot<Pod>| {
            let controlled = |uid| names(pods.controlled_by("one", uid));
            [
                names(pods.on_node("n")),
                controlled(Some("set")),
                controlled(None),
            ]
        };
        assert_eq!(found(&then), ["bd", "b", "a"]);
        assert_eq!(found(&now), ["ad", "a", ""]);
    }
}
