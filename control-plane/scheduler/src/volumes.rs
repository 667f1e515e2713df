//! The filter that keeps a pod with its data.
//!
//! A claim that is bound confines the pod to the nodes that can reach its volume. One that waits for
//! its first pod works the other way round: the scheduler picks a node where a volume is on offer or
//! can be made, and writes that on the claim. The pod is bound only after the claim is, since
//! another claim may yet take the volume that was on offer.
//!
//! Left out: how much room a node's disk has, and preempting a pod for its `ReadWriteOncePod` claim.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use quorumpi_api::{
    cache::{Key, Snapshot},
    taint::{self, NOT_READY, UNREACHABLE},
    volume::{self, NO_PROVISIONER, SELECTED_NODE},
};

use crate::{filter::Objection, site::Site};

/// The claims, volumes and classes of the cluster.
#[derive(Default)]
pub struct Storage {
    pub claims: Snapshot<PersistentVolumeClaim>,
    pub volumes: Snapshot<PersistentVolume>,
    pub classes: Snapshot<StorageClass>,
}

/// What one pod's claims ask of a node.
#[derive(Clone, Default)]
pub struct Needs<'a> {
    /// The bound claims' names, with their volumes.
    bound: Vec<(&'a str, &'a PersistentVolume)>,
    waiting: Vec<Waiting<'a>>,
    /// Why no node will do.
    pub obstacle: Option<String>,
}

/// A claim that waits for the scheduler.
#[derive(Clone)]
struct Waiting<'a> {
    claim: &'a Arc<PersistentVolumeClaim>,
    class: &'a StorageClass,
    /// The smallest first.
    offers: Vec<&'a PersistentVolume>,
}

impl<'a> Needs<'a> {
    pub fn of(pod: &'a Pod, sites: &[Site], storage: &'a Storage) -> Self {
        let mut needs = Self::default();
        let mut names = BTreeSet::from_iter(pod.spec.iter().flat_map(volume::claims)).into_iter();
        needs.obstacle = names.find_map(|name| needs.add(name, pod, sites, storage).err());
        needs
    }

    fn add(
        &mut self,
        name: &'a str,
        pod: &Pod,
        sites: &[Site],
        storage: &'a Storage,
    ) -> Result<(), String> {
        let about = |what: &str| format!("persistentvolumeclaim {name:?} {what}");
        let key = Key::new(&pod.namespace().unwrap_or_default(), name);
        let claim = storage.claims.get(&key).ok_or_else(|| about("not found"))?;
        if claim.metadata.deletion_timestamp.is_some() {
            return Err(about("is being deleted"));
        } else if is_exclusive(claim) && is_in_use(&key, sites) {
            return Err(about(
                "has the access mode ReadWriteOncePod, and another pod uses it",
            ));
        }
        let class = storage.classes.get(&Key::global(volume::class_name(claim)));
        let class = class.filter(|class| volume::waits_for_pod(class));
        let named = volume::volume_name(claim);
        match (named, claim.annotations().get(SELECTED_NODE), class) {
            (Some(named), ..) if volume::claim_phase(claim) != "Pending" => {
                let found = storage.volumes.get(&Key::global(named));
                let found = found.filter(|_| volume::claim_phase(claim) == "Bound");
                let lost = || about(&format!("bound to non-existent persistentvolume {named:?}"));
                self.bound.push((name, found.ok_or_else(lost)?));
            }
            (_, Some(node), _) => return Err(about(&format!("waits for a volume on {node}"))),
            (None, None, Some(class)) => {
                let offers = storage.volumes.iter().map(|it| &**it);
                let mut offers = Vec::from_iter(offers.filter(|it| volume::is_on_offer(it, claim)));
                offers.sort_by_key(|it| volume::capacity(it).value());
                self.waiting.push(Waiting {
                    claim,
                    class,
                    offers,
                });
            }
            _ => return Err("pod has unbound immediate PersistentVolumeClaims".into()),
        }
        Ok(())
    }

    pub fn objection(&self, site: &Site) -> Option<Objection> {
        let node = site.node();
        if !self.bound.iter().all(|it| volume::is_reachable(it.1, node)) {
            let why = "node(s) didn't match PersistentVolume's node affinity";
            return Some(Objection::firm(why));
        }
        let mut spoken_for = BTreeSet::new();
        let is_provided = self.waiting.iter().all(|waiting| {
            let mut near = waiting
                .offers
                .iter()
                .filter(|it| volume::is_reachable(it, node));
            near.any(|it| spoken_for.insert(&it.metadata.name))
                || can_provision(waiting.class, node)
        });
        let why = "node(s) didn't find available persistent volumes to bind";
        (!is_provided).then(|| Objection::firm(why))
    }

    /// The claims that must be told the pod's node.
    pub fn waiting(&self) -> Vec<Arc<PersistentVolumeClaim>> {
        self.waiting.iter().map(|it| it.claim.clone()).collect()
    }

    /// Says that a volume's board is down, if it is. The tally of reasons would show only a taint.
    pub fn stranding(&self, sites: &[Site]) -> Option<String> {
        let is_down = |site: &&Site| {
            let mut taints = taint::of(site.node()).iter();
            taints.any(|taint| [NOT_READY, UNREACHABLE].contains(&&*taint.key))
        };
        self.bound.iter().find_map(|(claim, volume)| {
            let homes = sites.iter();
            let homes = Vec::from_iter(homes.filter(|it| volume::is_reachable(volume, it.node())));
            let place = match homes[..] {
                [] => "a node that is not in the cluster".into(),
                [home] if is_down(&home) => format!("{}, which is not ready", home.name()),
                _ if homes.iter().all(is_down) => "nodes of which none is ready".into(),
                _ => return None,
            };
            Some(format!(
                "The volume of persistentvolumeclaim {claim:?} is on {place}."
            ))
        })
    }
}

fn is_exclusive(claim: &PersistentVolumeClaim) -> bool {
    let mut modes = claim.spec.iter().flat_map(|it| &it.access_modes).flatten();
    modes.any(|mode| mode == "ReadWriteOncePod")
}

fn is_in_use(claim: &Key, sites: &[Site]) -> bool {
    let pods = sites.iter().flat_map(|site| &site.pods);
    let nearby = pods.filter(|pod| pod.metadata.namespace.as_ref() == Some(&claim.namespace));
    let mut names = nearby.flat_map(|pod| &pod.spec).flat_map(volume::claims);
    names.any(|name| name == claim.name)
}

fn can_provision(class: &StorageClass, node: &Node) -> bool {
    let is_allowed = class.allowed_topologies.as_ref().is_none_or(|terms| {
        terms.iter().any(|term| {
            let mut tests = term.match_label_expressions.iter().flatten();
            tests.all(|test| {
                (node.labels().get(&test.key)).is_some_and(|it| test.values.contains(it))
            })
        })
    });
    is_allowed && class.provisioner != NO_PROVISIONER
}
