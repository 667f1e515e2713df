//! The claims of a StatefulSet's pods: one for each template and ordinal, such as `data-db-0`.
//!
//! A claim outlives its pod, so that the next pod of that name finds the data again. This module
//! never deletes one. Where the retention policy asks for that, it names the set or the departing
//! pod as the claim's owner, and the garbage collector does the rest.

use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, Pod},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::ResourceExt;
use quorumpi_api::{cache::Key, events::Note, pod::controller_of, volume};

use super::Roster;
use crate::{
    kind::{Item, Kind},
    ownership::{depends_on, reference_to},
    plan::{Step, Write},
};

impl Roster<'_> {
    /// Each template, with the name of its claim for the pod of this name.
    fn claim_names(&self, pod: &str) -> impl Iterator<Item = (&PersistentVolumeClaim, String)> {
        let templates = self.spec.volume_claim_templates.iter().flatten();
        templates.map(move |template| (template, format!("{}-{pod}", template.name_any())))
    }

    fn claim(&self, name: &str) -> Option<&PersistentVolumeClaim> {
        let key = Key::new(Item::of(self.set).namespace(), name);
        self.claims.get(&key).map(|claim| &**claim)
    }

    /// Whether claims go with the set, and whether they go when it is scaled down.
    fn deletes_claims(&self) -> (bool, bool) {
        let policy = self.spec.persistent_volume_claim_retention_policy.clone();
        let policy = policy.unwrap_or_default();
        let deletes = |fate: Option<String>| fate.as_deref() == Some("Delete");
        (deletes(policy.when_deleted), deletes(policy.when_scaled))
    }

    pub(super) fn attach_claims(&self, pod: &mut Pod) {
        for (template, claim) in self.claim_names(&pod.name_any()) {
            volume::attach(
                pod.spec.get_or_insert_default(),
                &template.name_any(),
                &claim,
            );
        }
    }

    /// Whether a pod that is missing must wait for the claims of an earlier one to go.
    pub(super) fn awaits_claims(&self, pod: &str) -> bool {
        let names = self.claim_names(pod);
        let mut claims = names.filter_map(|(_, name)| self.claim(&name).map(Item::of));
        claims
            .any(|claim| claim.is_being_deleted() || claim.controller(Kind::of::<Pod>()).is_some())
    }

    /// Creates the claims that the pod of this name lacks.
    pub(super) fn create_claims(&self, pod: &str) -> Vec<Step> {
        let create = |(template, name): (&PersistentVolumeClaim, String)| {
            let mut labels = template.labels().clone();
            labels.extend(self.spec.selector.match_labels.clone().unwrap_or_default());
            let deed = format!(
                "create Claim {name} Pod {pod} in StatefulSet {}",
                self.set.name_any()
            );
            let claim = PersistentVolumeClaim {
                metadata: ObjectMeta {
                    name: Some(name),
                    namespace: self.set.namespace(),
                    labels: Some(labels),
                    annotations: template.metadata.annotations.clone(),
                    owner_references: (self.deletes_claims().0)
                        .then(|| vec![reference_to(self.set)]),
                    ..ObjectMeta::default()
                },
                spec: template.spec.clone(),
                status: None,
            };
            let saved = Note::normal(self.set, "SuccessfulCreate", format!("{deed} success"));
            let refused = Note::warning(self.set, "FailedCreate", format!("{deed} failed error: "));
            Write::Create(claim.into()).noting(saved).or_noting(refused)
        };
        let missing = self
            .claim_names(pod)
            .filter(|it| self.claim(&it.1).is_none());
        missing.map(create).collect()
    }

    /// Brings the claims' owners into line with the retention policy.
    pub(super) fn reassign_claims(&self) -> Vec<Step> {
        let ((with_set, with_pod), set) = (self.deletes_claims(), Item::of(self.set));
        let lasting = with_set.then(|| reference_to(self.set));
        let mut writes = Vec::new();
        let mut unused = Vec::from_iter(self.claims.in_namespace(set.namespace()));
        for (ordinal, pod) in &self.pods {
            let is_leaving = with_pod && !self.wanted().contains(ordinal);
            let owner = is_leaving.then(|| reference_to(*pod)).or(lasting.clone());
            for (_, name) in self.claim_names(&pod.name_any()) {
                unused.retain(|claim| claim.name_any() != name);
                let ours = [set.uid(), Item::of(*pod).uid()];
                writes.extend(
                    self.claim(&name)
                        .and_then(|it| reassign(it, &ours, owner.clone())),
                );
            }
        }
        // Those that a scale-down has left behind.
        unused.retain(|claim| match with_set {
            true => self.is_left_behind(claim),
            false => depends_on(Item::of(*claim), set.uid(), false),
        });
        let others = unused.into_iter();
        writes.extend(others.filter_map(|claim| reassign(claim, &[set.uid()], lasting.clone())));
        writes.into_iter().map(Step::from).collect()
    }

    /// Whether a claim has the name and the labels that this set gives.
    fn is_left_behind(&self, claim: &PersistentVolumeClaim) -> bool {
        let (name, set) = (claim.name_any(), self.set.name_any());
        let split = name.rsplit_once('-');
        let stem = split.filter(|(_, digits)| digits.parse::<u32>().is_ok());
        let mut labels = self.spec.selector.match_labels.iter().flatten();
        stem.is_some_and(|(stem, _)| self.claim_names(&set).any(|(_, own)| own == stem))
            && labels.all(|(key, value)| claim.labels().get(key) == Some(value))
    }
}

/// Puts `owner` in the place of those with these uids, unless something else controls the claim.
fn reassign(
    claim: &PersistentVolumeClaim,
    ours: &[&str],
    owner: Option<OwnerReference>,
) -> Option<Write> {
    let (item, is_ours) = (Item::of(claim), |it: &OwnerReference| {
        ours.contains(&&*it.uid)
    });
    let others = item.owners().iter().filter(|other| !is_ours(other));
    let owners = Vec::from_iter(others.cloned().chain(owner));
    (controller_of(item.meta).is_none_or(is_ours) && owners != item.owners())
        .then(|| Write::SetOwners(item.into(), owners))
}
