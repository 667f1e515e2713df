//! All that follows from one pod's turn: a node, or else an explanation and perhaps some victims.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use quorumpi_api::{cache::Key, placement::Record};

use crate::{
    decide::weigh,
    filter::{SOCIAL, Trial},
    preempt::{self, Outcome},
    queue::Placement,
    resources::Demand,
    site::{Cluster, Site, minds_others},
    volumes::Needs,
};

pub struct Verdict {
    pub placement: Placement,
    /// The claims that must be bound on the chosen node before the pod is.
    pub claims: Vec<Arc<PersistentVolumeClaim>>,
    /// The node on which room is being made for the pod.
    pub nominee: Option<String>,
    /// The pods to delete there.
    pub victims: Vec<Pod>,
    /// The reasons. Its message is the placement's, and what came of preemption.
    pub record: Record,
}

impl Verdict {
    pub fn reach(pod: &Arc<Pod>, sites: &[Site], cluster: &Cluster, may_preempt: bool) -> Self {
        let demand = Demand::of(pod);
        let mut trial = Trial::new(&demand, sites, &cluster.namespaces);
        trial.needs = Needs::of(pod, sites, &cluster.storage);
        let weighing = weigh(&trial, sites);
        let node = weighing.decision().outcome().map(String::from);
        let node =
            node.map_err(
                |tally| match (&trial.needs.obstacle, trial.needs.stranding(sites)) {
                    (Some(why), _) => format!("0/{} nodes are available: {why}.", sites.len()),
                    (None, Some(why)) => format!("{tally} {why}"),
                    (None, None) => tally,
                },
            );
        let (mut message, mut nominee, mut victims) = (node.clone().err(), None, Vec::new());
        if let Some(message) = message
            .as_mut()
            .filter(|_| may_preempt && !sites.is_empty())
        {
            match preempt::attempt(&trial, &weighing, &cluster.budgets) {
                Outcome::Found(sacrifice) => {
                    nominee = Some(sacrifice.node.to_owned());
                    victims.extend(sacrifice.victims.into_iter().cloned());
                }
                Outcome::Ineligible(why) => {
                    nominee = nominated_node(pod).map(String::from);
                    *message += &format!(" preemption: {why}");
                }
                Outcome::Useless(why) => *message += &format!(" preemption: {why}"),
            }
        }
        let mut record = weighing.into_record();
        (record.message, record.revision) = (message, cluster.pods.revision());
        record.victims.extend(victims.iter().map(|victim: &Pod| {
            match victim.namespace() == pod.namespace() {
                true => Key::of(victim).to_string(),
                false => victim.uid().unwrap_or_default(),
            }
        }));
        let placement = Placement {
            pod: pod.clone(),
            node,
        };
        Self {
            placement,
            claims: trial.needs.waiting(),
            nominee,
            victims,
            record,
        }
    }

    /// Whether other pods, by coming, moving or changing their labels, could alter it.
    pub fn is_social(&self) -> bool {
        let mut refusals = self.record.refused.iter();
        // Another filter may have spoken first, and these still stand in the way of preemption.
        minds_others(&self.placement.pod)
            || refusals.any(|refusal| SOCIAL.contains(&refusal.filter.as_str()))
    }
}

/// The node on which a pod's status says that room is being made for it.
pub fn nominated_node(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.nominated_node_name.as_deref()
}
