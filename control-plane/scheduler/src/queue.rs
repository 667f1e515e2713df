//! Which pods to place next, and what has been decided but is not yet in the cache.
//!
//! A pod without a node is in one of three states. It is *waiting* until its turn. It is *assumed*
//! from the choice of its node until the cache shows the binding, and takes room on that node all
//! the while. Or it is *parked*, because no node would have it, until something changes that could
//! alter that.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::{Node, Pod};
use quorumpi_api::{
    cache::{Key, Snapshot},
    pod, taint, volume,
};

use crate::{
    NAME,
    resources::{Demand, Load},
    site::{Cluster, Site},
    verdict::{Verdict, nominated_node},
};

/// A decision to be written.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// The pod, as it was when the decision was made.
    pub pod: Arc<Pod>,
    /// Its node, or the reason why it gets none.
    pub node: Result<String, String>,
}

/// The assumed and the parked pods.
#[derive(Debug, Default)]
pub struct Queue {
    decided: HashMap<Key, Decided>,
}

#[derive(Debug)]
struct Decided {
    placement: Placement,
    nominee: Option<String>,
    is_social: bool,
    /// Its victims are still being told. Until the cache shows that, it would only choose more.
    is_preempting: bool,
    /// Something has changed that could help it.
    is_due: bool,
}

impl Decided {
    fn stands(&self, now: &Pod) -> bool {
        let (then, assumed) = (&self.placement.pod, self.placement.node.is_ok());
        let unaltered = now.spec == then.spec && now.metadata.labels == then.metadata.labels;
        now.metadata.uid == then.metadata.uid
            && pod::node_name(now).is_none()
            && (assumed || self.is_preempting || (unaltered && !self.is_due))
    }
}

impl Queue {
    /// Decides for at most `limit` waiting pods: the highest priority first, and then the oldest.
    /// Given pods and nodes alone, it takes no other pod's place.
    pub fn next(
        &mut self,
        pods: &Snapshot<Pod>,
        nodes: &Snapshot<Node>,
        limit: usize,
    ) -> Vec<Placement> {
        let cluster = Cluster {
            pods: pods.clone(),
            nodes: nodes.clone(),
            ..Cluster::default()
        };
        let verdicts = self.decide(&cluster, limit, false);
        verdicts
            .into_iter()
            .map(|verdict| verdict.placement)
            .collect()
    }

    /// The same, with preemption. Each verdict must be [settled](Self::settle) or retracted.
    pub(crate) fn round(&mut self, cluster: &Cluster, limit: usize) -> Vec<Verdict> {
        self.decide(cluster, limit, true)
    }

    fn decide(&mut self, cluster: &Cluster, limit: usize, may_preempt: bool) -> Vec<Verdict> {
        let pods = &cluster.pods;
        self.decided
            .retain(|key, decided| pods.get(key).is_some_and(|now| decided.stands(now)));
        let mut waiting: Vec<&Arc<Pod>> = pods
            .iter()
            .filter(|pod| wants_node(pod) && !self.decided.contains_key(&Key::of(&***pod)))
            .collect();
        waiting.sort_by_cached_key(|pod| {
            let created = pod.metadata.creation_timestamp.as_ref();
            (Reverse(pod::priority(pod)), created.map(|time| time.0))
        });
        waiting.truncate(limit);
        if waiting.is_empty() {
            return Vec::new();
        }

        let (mut sites, mut verdicts) = (self.sites(cluster), Vec::new());
        for pod in waiting {
            let verdict = Verdict::reach(pod, &sites, cluster, may_preempt);
            for site in &mut sites {
                site.nominees.retain(|other| !std::ptr::eq(*other, &**pod));
                if verdict.placement.node.as_deref() == Ok(site.name()) {
                    site.add(pod);
                } else if verdict.nominee.as_deref() == Some(site.name()) {
                    site.nominees.push(pod);
                }
            }
            let decided = Decided {
                placement: verdict.placement.clone(),
                nominee: verdict.nominee.clone(),
                is_social: verdict.is_social(),
                is_preempting: !verdict.victims.is_empty(),
                is_due: false,
            };
            self.decided.insert(Key::of(&**pod), decided);
            verdicts.push(verdict);
        }
        verdicts
    }

    /// Gives every parked pod another try.
    pub fn unpark(&mut self) {
        self.decided
            .values_mut()
            .for_each(|decided| decided.is_due = true);
    }

    /// Gives another try to those that affinity or spreading has kept off some node.
    pub(crate) fn unpark_social(&mut self) {
        self.decided
            .values_mut()
            .for_each(|decided| decided.is_due |= decided.is_social);
    }

    /// Gives another try to those that use claims.
    pub(crate) fn unpark_claimants(&mut self) {
        for decided in self.decided.values_mut() {
            let mut claims = decided.placement.pod.spec.iter().flat_map(volume::claims);
            decided.is_due |= claims.next().is_some();
        }
    }

    /// Takes note that a decision has been written.
    pub(crate) fn settle(&mut self, written: &Placement) {
        let decided = self.decided.get_mut(&Key::of(&*written.pod));
        if let Some(decided) = decided.filter(|decided| decided.placement == *written) {
            decided.is_preempting = false;
        }
    }

    /// Takes back a decision that could not be written. Its pod waits again.
    pub fn retract(&mut self, failed: &Placement) {
        let key = Key::of(&*failed.pod);
        let mut held_room = failed.node.is_ok();
        if let Some(decided) = self
            .decided
            .get(&key)
            .filter(|decided| decided.placement == *failed)
        {
            held_room |= decided.is_preempting;
            self.decided.remove(&key);
        }
        if held_room {
            self.unpark();
        }
    }

    /// Every node, with the pods that are bound to it, assumed on it or nominated for it.
    fn sites<'a>(&self, cluster: &'a Cluster) -> Vec<Site<'a>> {
        let mut sites = Vec::from_iter(
            cluster
                .nodes
                .iter()
                .map(|node| Site::from(Load::empty(node))),
        );
        let mut last: Option<Demand> = None;
        for pod in cluster.pods.iter().filter(|pod| !pod::has_finished(pod)) {
            let key = pod::node_name(pod).is_none().then(|| Key::of(&**pod));
            let (node, nominee) = match key.and_then(|key| self.decided.get(&key)) {
                Some(decided) => (
                    decided.placement.node.as_deref().ok(),
                    decided.nominee.as_deref(),
                ),
                None => (
                    pod::node_name(pod),
                    nominated_node(pod).filter(|_| wants_node(pod)),
                ),
            };
            let find = |name| sites.binary_search_by_key(&name, Site::name).ok();
            match node.or(nominee).and_then(find) {
                Some(index) if node.is_some() => {
                    let demand = last.map_or_else(|| Demand::of(pod), |last| last.and_then(pod));
                    sites[index].take(&demand);
                    last = Some(demand);
                }
                Some(index) => sites[index].nominees.push(pod),
                None => {}
            }
        }
        sites
    }
}

/// Whether it falls to this scheduler to find the pod a node now.
pub fn wants_node(pod: &Pod) -> bool {
    pod::node_name(pod).is_none()
        && pod::is_active(pod)
        && pod.spec.as_ref().is_some_and(|spec| {
            spec.scheduler_name.as_deref().unwrap_or(NAME) == NAME
                && spec.scheduling_gates.as_ref().is_none_or(Vec::is_empty)
        })
}

/// Whether a change to a pod may leave room for a parked one. A pod that has no node in the cache
/// may be assumed on one, so its going counts too.
pub fn frees_room(before: Option<&Pod>, after: Option<&Pod>) -> bool {
    before.is_some_and(|before| {
        let gone =
            |after: &Pod| pod::has_finished(after) || after.metadata.uid != before.metadata.uid;
        // The room that was kept for a pod is free once it is to go elsewhere, or nowhere.
        let released = |after: &Pod| {
            let kept = nominated_node(before).filter(|_| wants_node(before));
            let held =
                pod::node_name(after).or(nominated_node(after).filter(|_| wants_node(after)));
            kept.is_some() && kept != held
        };
        !pod::has_finished(before) && after.is_none_or(|after| gone(after) || released(after))
    })
}

/// Whether a change to a pod alters what affinity and spreading count.
pub(crate) fn alters_company(before: Option<&Pod>, after: Option<&Pod>) -> bool {
    fn presence(pod: &Pod) -> Option<impl PartialEq> {
        Some((
            pod::node_name(pod)?,
            &pod.metadata.labels,
            pod::is_active(pod),
        ))
    }
    before.and_then(presence) != after.and_then(presence)
}

/// Whether a change to a node touches anything that a filter reads.
pub fn alters_filters(before: Option<&Node>, after: Option<&Node>) -> bool {
    let (Some(before), Some(after)) = (before, after) else {
        return true;
    };
    taint::of(before) != taint::of(after)
        || taint::is_cordoned(before) != taint::is_cordoned(after)
        || before.metadata.labels != after.metadata.labels
        || Load::empty(before).allocatable != Load::empty(after).allocatable
}
