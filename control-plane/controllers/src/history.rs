//! The templates that a DaemonSet or StatefulSet has had, each kept in a ControllerRevision.
//!
//! A revision's data is the patch that puts its template back, which is what `kubectl rollout undo`
//! sends. The revision that matches the owner's template is always given the highest number.

use k8s_openapi::{
    api::{apps::v1::ControllerRevision, core::v1::PodTemplateSpec},
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        runtime::RawExtension,
    },
};
use kube::ResourceExt;
use quorumpi_api::{cache::Key, events::Note};
use serde::Deserialize;
use serde_json::json;

use crate::{
    controller::Observed,
    kind::{Item, Typed},
    ownership,
    plan::{Plan, Premise, Step, Write},
    template,
};

/// The label by which a pod names its revision.
pub const POD_LABEL: &str = "controller-revision-hash";
/// How many revisions that no pod uses are kept, unless their owner says otherwise.
const DEFAULT_LIMIT: i32 = 10;

pub struct History<'a> {
    /// The revision that has the owner's template.
    pub newest: &'a ControllerRevision,
    /// The others, lowest first.
    pub older: Vec<&'a ControllerRevision>,
}

/// The template in a revision.
pub fn template_of(revision: &ControllerRevision) -> Option<PodTemplateSpec> {
    PodTemplateSpec::deserialize(revision.data.as_ref()?.0.pointer("/spec/template")?).ok()
}

impl<'a> History<'a> {
    /// An owner's history, or else the plan that must first bring that up to date. A new revision
    /// carries its hash in the label `hash_label`.
    pub fn of(
        owner: &impl Typed,
        (selector, wanted): (&LabelSelector, &PodTemplateSpec),
        hash_label: &str,
        seen: &Observed<'a>,
    ) -> Result<Self, Plan> {
        let all = seen.cluster.all::<ControllerRevision>();
        let mut older = ownership::claim(
            owner,
            selector,
            all.in_namespace(Item::of(owner).namespace()),
        )?;
        older.sort_by_key(|revision| revision.revision);
        let essence = template::essence(wanted);
        let is_wanted = |revision: &&_| {
            template_of(revision).is_some_and(|own| template::essence(&own) == essence)
        };
        let newest = older
            .iter()
            .rposition(is_wanted)
            .map(|index| older.remove(index));
        let next = older
            .last()
            .map_or(1, |last| last.revision.saturating_add(1));
        let write = match newest {
            Some(newest) if newest.revision >= next => return Ok(Self { newest, older }),
            Some(stale) => Write::Update(
                ControllerRevision {
                    revision: next,
                    ..stale.clone()
                }
                .into(),
            ),
            None => {
                let drafts =
                    (0..=i32::MAX).map(|collisions| draft(owner, wanted, hash_label, collisions));
                let mut unused = drafts.filter(|draft| all.get(&Key::of(draft)).is_none());
                let draft = unused.next().ok_or_else(Plan::default)?;
                Write::Create(
                    ControllerRevision {
                        revision: next,
                        ..draft
                    }
                    .into(),
                )
            }
        };
        let refused = Note::warning(owner, "FailedCreate", "Error recording the template: ");
        Err(Plan::of([Step::from(write).or_noting(refused)])
            .provided([Premise::unchanged(Item::of(owner))]))
    }

    /// Deletes the lowest revisions beyond the limit, of those that are not in use.
    pub fn trim(
        &self,
        limit: Option<i32>,
        in_use: impl Fn(&ControllerRevision) -> bool,
    ) -> Vec<Write> {
        let idle = self
            .older
            .iter()
            .rev()
            .map(|revision| (Item::of(*revision), in_use(revision)));
        let idle = idle.filter(|(item, used)| !used && !item.is_being_deleted());
        let surplus = idle.skip(limit.unwrap_or(DEFAULT_LIMIT).try_into().unwrap_or(0));
        surplus.map(|(item, _)| Write::delete(item)).collect()
    }
}

fn draft(
    owner: &impl Typed,
    wanted: &PodTemplateSpec,
    hash_label: &str,
    collisions: i32,
) -> ControllerRevision {
    let hash = template::hash(wanted, collisions);
    let name = template::name(&owner.name_any(), &hash);
    let labels = wanted.metadata.as_ref().and_then(|m| m.labels.clone());
    let mut labels = labels.unwrap_or_default();
    labels.insert(hash_label.into(), hash);
    let mut patch = json!(wanted);
    patch["$patch"] = json!("replace");
    ControllerRevision {
        metadata: ObjectMeta {
            name: Some(name),
            namespace: owner.namespace(),
            labels: Some(labels),
            annotations: owner.meta().annotations.clone(),
            owner_references: Some(vec![ownership::reference_to(owner)]),
            ..ObjectMeta::default()
        },
        data: Some(RawExtension(json!({"spec": {"template": patch}}))),
        revision: 0,
    }
}
