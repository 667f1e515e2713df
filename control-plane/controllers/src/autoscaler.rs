//! Sizes a workload by what its pods use.
//!
//! Once in each period it asks for the pods' readings. From them, [`proposal`] works out how many
//! pods would bring the average to the target, and [`pace`] how far to go towards that now.
//!
//! The status shows a reading, but follows it only in coarse steps: every write goes to three SD
//! cards, and readings never stand still.
//!
//! Left out: custom and external metrics.

mod pace;
mod proposal;

use std::{collections::HashMap, time::Duration};

use k8s_openapi::{
    api::{
        autoscaling::v2::{
            HorizontalPodAutoscaler, HorizontalPodAutoscalerCondition, HorizontalPodAutoscalerSpec,
            HorizontalPodAutoscalerStatus, MetricSpec, MetricStatus,
        },
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use quorumpi_api::{
    autoscaler::Metric, cache::Key, events::Note, quantity::Amount, selector::Selector,
    timing::Autoscaling,
};
use tokio::time::Instant;

use crate::{
    controller::{Controller, Observed, Readings, Trigger},
    kind::{Id, Item},
    plan::{Plan, Write},
    pods::shown,
    scale::Scale,
};
use pace::Memory;
use proposal::Sample;

const ABLE: &str = "AbleToScale";
const ACTIVE: &str = "ScalingActive";
const LIMITED: &str = "ScalingLimited";
/// A reading is written again once it has moved by this share of the target, or of itself.
const NOTABLE: f64 = 0.1;
/// While nothing else changes, remarks are written so many times, and then once in this period.
const REMARKS: (u32, Duration) = (4, Duration::from_secs(600));

pub struct Autoscalers {
    timers: Autoscaling,
    memories: HashMap<Key, Memory>,
}

impl Autoscalers {
    pub fn new(timers: Autoscaling) -> Self {
        Self {
            timers,
            memories: HashMap::new(),
        }
    }
}

impl Controller for Autoscalers {
    fn name(&self) -> &'static str {
        "horizontal-pod-autoscaler"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            let altered = change.alters(|it: &HorizontalPodAutoscaler| (it.uid(), it.spec.clone()));
            Vec::from_iter(altered.then(|| change.itself()))
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let autoscaler = seen.cluster.get::<HorizontalPodAutoscaler>(&id.key);
        let Some((autoscaler, spec)) = autoscaler.zip(autoscaler.and_then(|it| it.spec.as_ref()))
        else {
            self.memories.remove(&id.key);
            return Plan::default();
        };
        let status = autoscaler.status.clone().unwrap_or_default();
        let mut look = Look {
            autoscaler,
            spec,
            status,
            notes: Vec::new(),
            seen,
        };
        let (target, memory) = (
            &spec.scale_target_ref,
            self.memories.entry(id.key.clone()).or_default(),
        );
        let plan = match Scale::find(
            seen.cluster,
            &target.kind,
            &Key::new(&id.key.namespace, &target.name),
        ) {
            Ok(scale) => {
                memory.begin(
                    autoscaler.uid(),
                    scale.replicas,
                    self.timers.stabilization,
                    seen.instant,
                );
                look.resize(&scale, memory)
            }
            Err(why) => {
                let message = format!(
                    "the HPA controller was unable to get the target's current scale: {why}"
                );
                look.set(ABLE, false, "FailedGetScale", message);
                look.warn("FailedGetScale", why);
                Plan::default()
            }
        };
        match plan.question {
            Some(_) => plan,
            None => look
                .report(plan, &mut memory.chatter)
                .waking_after(Some(self.timers.period)),
        }
    }
}

/// One look at one autoscaler, and the status and Events that come of it.
struct Look<'a> {
    autoscaler: &'a HorizontalPodAutoscaler,
    spec: &'a HorizontalPodAutoscalerSpec,
    status: HorizontalPodAutoscalerStatus,
    notes: Vec<Note>,
    seen: &'a Observed<'a>,
}

impl Look<'_> {
    fn resize(&mut self, scale: &Scale, memory: &mut Memory) -> Plan {
        let (current, least, most) = (
            scale.replicas,
            self.spec.min_replicas.unwrap_or(1),
            self.spec.max_replicas,
        );
        self.set(
            ABLE,
            true,
            "SucceededGetScale",
            "the HPA controller was able to get the target's current scale",
        );
        (self.status.current_replicas, self.status.current_metrics) = (shown(current), None);
        let (desired, why) = if current == 0 {
            self.set(
                ACTIVE,
                false,
                "ScalingDisabled",
                "scaling is disabled since the replica count of the target is zero",
            );
            (0, String::new())
        } else if current > most {
            (
                most,
                "Current number of replicas above Spec.MaxReplicas".into(),
            )
        } else if current < least {
            (
                least,
                "Current number of replicas below Spec.MinReplicas".into(),
            )
        } else {
            let selector = Selector::try_from(&scale.selector).unwrap_or_default();
            if self.has_rival(&selector) {
                return Plan::default();
            }
            let Some(readings) = self.seen.readings else {
                return Plan::measure(scale.item.namespace(), &selector);
            };
            let Some((proposed, metric)) = self.propose(scale, &selector, readings) else {
                return Plan::default();
            };
            match self.pace(memory, current, proposed) {
                desired if desired > current => (desired, format!("{metric} above target")),
                desired => (desired, "All metrics below target".into()),
            }
        };
        self.status.desired_replicas = desired;
        if desired == current {
            return Plan::default();
        }
        memory.ask(current, desired, self.seen.instant);
        self.status.last_scale_time = Some(Time(self.seen.now));
        let message =
            format!("the HPA controller was able to update the target scale to {desired}");
        self.set(ABLE, true, "SucceededRescale", message);
        let message = format!("New size: {desired}; reason: {why}");
        let step = Write::Scale(scale.item.into(), desired).noting(Note::normal(
            self.autoscaler,
            "SuccessfulRescale",
            &message,
        ));
        Plan::of([step.or_noting(Note::warning(
            self.autoscaler,
            "FailedRescale",
            message + "; error: ",
        ))])
    }

    /// Two autoscalers of one workload would undo each other's work, so neither acts.
    fn has_rival(&mut self, selector: &Selector) -> bool {
        let (own, all) = (
            &self.spec.scale_target_ref,
            self.seen.cluster.all::<HorizontalPodAutoscaler>(),
        );
        let rivals = all
            .in_namespace(Item::of(self.autoscaler).namespace())
            .filter(|other| {
                let mut targets = other.spec.iter().map(|spec| &spec.scale_target_ref);
                targets.any(|target| (&target.kind, &target.name) == (&own.kind, &own.name))
            });
        let names = Vec::from_iter(rivals.map(|other| Key::of(other).to_string()));
        if names.len() > 1 {
            let why = format!(
                "pods by selector {selector} are controlled by multiple HPAs: [{}]",
                names.join(" ")
            );
            self.set(ACTIVE, false, "AmbiguousSelector", &why);
            self.warn("AmbiguousSelector", why);
        }
        names.len() > 1
    }

    /// The largest size that any metric asks for, and that metric's name. While one metric cannot be
    /// read, the others may scale up but not down.
    fn propose(
        &mut self,
        scale: &Scale,
        selector: &Selector,
        readings: &Readings,
    ) -> Option<(i32, String)> {
        let nearby = self
            .seen
            .cluster
            .all::<Pod>()
            .in_namespace(scale.item.namespace());
        let sample = Sample {
            pods: nearby
                .filter(|pod| selector.matches(pod.labels()))
                .collect(),
            readings,
            replicas: scale.replicas,
            behavior: self.spec.behavior.as_ref(),
        };
        let (mut largest, mut faults) = (None, Vec::new());
        let metrics = self.spec.metrics.as_deref().unwrap_or_default();
        for metric in metrics {
            let proposal = sample.propose(metric);
            let reading = proposal
                .as_ref()
                .map(|it| it.reading.clone())
                .unwrap_or_default();
            self.status
                .current_metrics
                .get_or_insert_default()
                .push(reading);
            match proposal {
                Ok(it) => largest = largest.max(Some((it.replicas, it.name))),
                Err(why) => faults.push((fault_reason(metric), why)),
            }
        }
        faults
            .iter()
            .for_each(|(reason, why)| self.warn(reason, why));
        if let Some((reason, why)) = faults.first()
            && largest
                .as_ref()
                .is_none_or(|(size, _)| *size < scale.replicas)
        {
            self.set(
                ACTIVE,
                false,
                reason,
                format!("the HPA was unable to compute the replica count: {why}"),
            );
            let message = format!(
                "invalid metrics ({} invalid out of {}), first error is: {why}",
                faults.len(),
                metrics.len()
            );
            self.warn("FailedComputeMetricsReplicas", message);
            return None;
        }
        let message = format!(
            "the HPA was able to successfully calculate a replica count from {}",
            largest.as_ref()?.1
        );
        self.set(ACTIVE, true, "ValidMetricFound", message);
        largest
    }

    fn warn(&mut self, reason: &'static str, message: impl Into<String>) {
        self.notes
            .push(Note::warning(self.autoscaler, reason, message));
    }

    fn set(&mut self, type_: &str, holds: bool, reason: &str, message: impl Into<String>) {
        let status = if holds { "True" } else { "False" };
        let mut before = self
            .autoscaler
            .status
            .iter()
            .flat_map(|s| &s.conditions)
            .flatten();
        let unturned = before.find(|known| known.type_ == type_ && known.status == status);
        let since = unturned.and_then(|known| known.last_transition_time.clone());
        let condition = HorizontalPodAutoscalerCondition {
            type_: type_.into(),
            status: status.into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_transition_time: since.or(Some(Time(self.seen.now))),
        };
        let conditions = self.status.conditions.get_or_insert_default();
        match conditions.iter_mut().find(|known| known.type_ == type_) {
            Some(known) => *known = condition,
            None => conditions.push(condition),
        }
    }

    fn report(self, plan: Plan, chatter: &mut Option<Instant>) -> Plan {
        let mut before = self.autoscaler.status.clone().unwrap_or_default();
        let pairs = before
            .current_metrics
            .iter_mut()
            .flatten()
            .zip(self.status.current_metrics.iter().flatten());
        for ((old, new), metric) in pairs.zip(self.spec.metrics.iter().flatten()) {
            if is_near(metric, old, new) == Some(true) {
                old.clone_from(new);
            }
        }
        let is_news = if substance(&self.status) != substance(&before) {
            *chatter = None;
            true
        } else {
            self.status != before && may_chatter(chatter, self.seen.instant)
        };
        let report = is_news.then(|| {
            Write::UpdateStatus(
                HorizontalPodAutoscaler {
                    status: Some(self.status),
                    ..self.autoscaler.clone()
                }
                .into(),
            )
        });
        Plan {
            notes: self.notes,
            ..plan.then(report)
        }
    }
}

/// A status without the remarks on its last proposal, which come and go with the faintest load.
fn substance(status: &HorizontalPodAutoscalerStatus) -> HorizontalPodAutoscalerStatus {
    let mut status = status.clone();
    let is_remark = |it: &HorizontalPodAutoscalerCondition| {
        it.type_ == LIMITED || (it.type_ == ABLE && it.status == "True")
    };
    status
        .conditions
        .get_or_insert_default()
        .retain(|it| !is_remark(it));
    status
}

/// Spends one write of the budget for remarks, if there is one. The budget is full at `full_at`.
fn may_chatter(full_at: &mut Option<Instant>, now: Instant) -> bool {
    let spent = full_at.map_or(now, |full| full.max(now)) + REMARKS.1;
    let is_allowed = spent <= now + REMARKS.1 * REMARKS.0;
    if is_allowed {
        *full_at = Some(spent);
    }
    is_allowed
}

fn fault_reason(metric: &MetricSpec) -> &'static str {
    match metric.type_.as_str() {
        "Resource" => "FailedGetResourceMetric",
        "ContainerResource" => "FailedGetContainerResourceMetric",
        "Pods" => "FailedGetPodsMetric",
        "Object" => "FailedGetObjectMetric",
        _ => "FailedGetExternalMetric",
    }
}

fn is_near(metric: &MetricSpec, old: &MetricStatus, new: &MetricStatus) -> Option<bool> {
    let target = Metric::of(metric)?.target;
    let size = |share: Option<i32>, value: &Option<_>| match target.average_utilization {
        Some(_) => share.map(f64::from),
        None => Some(Amount::try_from(value.as_ref()?).ok()?.milli() as f64),
    };
    let read = |status| {
        Metric::reading(status).and_then(|it| size(it.average_utilization, &it.average_value))
    };
    let (old, new) = (read(old)?, read(new)?);
    Some(
        (new - old).abs()
            < NOTABLE * size(target.average_utilization, &target.average_value)?.max(old),
    )
}
