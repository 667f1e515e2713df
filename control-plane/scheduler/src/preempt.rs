//! Preemption: making room for a pod by deleting less important ones.
//!
//! On each node where that could help, it imagines all lower-priority pods gone, and then lets back
//! in as many as still fit. Those that stay out are the *victims*. It chooses the node whose victims
//! will be missed least. The pod is only *nominated* for that node: the victims get their grace
//! period, and the pod is scheduled afresh when they have gone.
//!
//! A PodDisruptionBudget is honoured if there is any other way, but not at all costs.

use std::{cmp::Reverse, collections::HashMap};

use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use quorumpi_api::{cache::Snapshot, pod, selector::selects};

use crate::{
    decide::{Weighing, summary},
    filter::Trial,
    resources::Load,
    site::Site,
};

/// The reason in a victim's `DisruptionTarget` condition.
pub const REASON: &str = "PreemptionByScheduler";

/// What comes of looking for victims.
pub enum Outcome<'a> {
    Found(Sacrifice<'a>),
    /// The pod must wait, and keeps any nomination.
    Ineligible(&'static str),
    /// There is no node to nominate, for these reasons.
    Useless(String),
}

pub struct Sacrifice<'a> {
    pub node: &'a str,
    pub victims: Vec<&'a Pod>,
    /// How many of them a budget should have protected.
    violations: usize,
}

pub fn attempt<'a>(
    trial: &Trial<'a>,
    weighing: &Weighing<'_, 'a>,
    budgets: &Snapshot<PodDisruptionBudget>,
) -> Outcome<'a> {
    let own = trial.demand.pod;
    if own
        .spec
        .iter()
        .any(|spec| spec.preemption_policy.as_deref() == Some("Never"))
    {
        return Outcome::Ineligible("not eligible due to preemptionPolicy=Never.");
    }
    let (mut options, mut reasons) = (Vec::new(), Vec::new());
    for (site, objection) in &weighing.refused {
        if !objection.is_curable {
            reasons.push("Preemption is not helpful for scheduling".into());
            continue;
        }
        let is_promised = site.nominees.iter().any(|other| std::ptr::eq(*other, own));
        if is_promised && site.pods.iter().any(|other| is_making_way(other, own)) {
            return Outcome::Ineligible(
                "not eligible due to a terminating pod on the nominated node.",
            );
        }
        match victims(trial.clone(), site, budgets) {
            Ok(sacrifice) => options.push(sacrifice),
            Err(why) => reasons.extend(why),
        }
    }
    match options.into_iter().min_by_key(cost) {
        Some(cheapest) => Outcome::Found(cheapest),
        None => Outcome::Useless(summary(weighing.refused.len(), &reasons)),
    }
}

/// A victim on a node that has since died never goes. That node is tainted, and so passed over.
fn is_making_way(other: &Pod, own: &Pod) -> bool {
    let condition = pod::condition(other, pod::DISRUPTION_TARGET);
    other.metadata.deletion_timestamp.is_some()
        && pod::priority(other) < pod::priority(own)
        && condition.is_some_and(|condition| condition.reason.as_deref() == Some(REASON))
}

fn started(pod: &Pod) -> Timestamp {
    let time = pod
        .status
        .as_ref()
        .and_then(|status| status.start_time.as_ref());
    time.map_or(Timestamp::MAX, |time| time.0)
}

/// Each line breaks the ties of those above.
fn cost(sacrifice: &Sacrifice) -> impl Ord + use<> {
    let priorities = sacrifice.victims.iter().map(|victim| pod::priority(victim));
    let highest = priorities.clone().max();
    let foremost = sacrifice
        .victims
        .iter()
        .filter(|victim| Some(pod::priority(victim)) == highest);
    (
        sacrifice.violations,
        highest,
        // Counted from the lowest priority that there can be, so that one more victim never helps.
        priorities
            .map(|priority| i64::from(priority) - i64::from(i32::MIN))
            .sum::<i64>(),
        sacrifice.victims.len(),
        Reverse(foremost.map(|victim| started(victim)).min()),
    )
}

fn victims<'a>(
    mut trial: Trial<'a>,
    site: &Site<'a>,
    budgets: &Snapshot<PodDisruptionBudget>,
) -> Result<Sacrifice<'a>, Vec<String>> {
    let mut emptied = Site {
        nominees: site.nominees.clone(),
        ..Load::empty(site.node()).into()
    };
    let mut lesser = Vec::new();
    for &other in &site.pods {
        if pod::priority(other) < pod::priority(trial.demand.pod) {
            trial.count(other, site, -1);
            lesser.push(other);
        } else {
            emptied.add(other);
        }
    }
    if lesser.is_empty() {
        return Err(vec!["No preemption victims found for incoming pod".into()]);
    } else if let Some(objection) = trial.objection(&emptied) {
        return Err(objection.reasons);
    }

    // The first to be let back are those that a budget protects, and then the most important.
    lesser.sort_by_key(|other| (Reverse(pod::priority(other)), started(other)));
    let mut spent = HashMap::new();
    let mut lesser = Vec::from_iter(
        lesser
            .into_iter()
            .map(|other| (is_protected(other, budgets, &mut spent), other)),
    );
    lesser.sort_by_key(|(protected, _)| !protected);
    let mut sacrifice = Sacrifice {
        node: site.name(),
        victims: Vec::new(),
        violations: 0,
    };
    for (protected, other) in lesser {
        let mut fuller = emptied.clone();
        fuller.add(other);
        trial.count(other, site, 1);
        if trial.objection(&fuller).is_none() {
            emptied = fuller;
        } else {
            trial.count(other, site, -1);
            sacrifice.victims.push(other);
            sacrifice.violations += usize::from(protected);
        }
    }
    Ok(sacrifice)
}

/// Charges a pod to its budgets, and says whether that overdraws any.
fn is_protected<'b>(
    victim: &Pod,
    budgets: &'b Snapshot<PodDisruptionBudget>,
    spent: &mut HashMap<&'b Option<String>, i32>,
) -> bool {
    let mut overdrawn = false;
    for budget in budgets.in_namespace(&victim.namespace().unwrap_or_default()) {
        if budget
            .spec
            .iter()
            .any(|spec| selects(spec.selector.as_ref(), victim.labels()))
        {
            let spent = spent.entry(&budget.metadata.uid).or_default();
            *spent += 1;
            overdrawn |= *spent
                > budget
                    .status
                    .as_ref()
                    .map_or(0, |status| status.disruptions_allowed);
        }
    }
    overdrawn
}
