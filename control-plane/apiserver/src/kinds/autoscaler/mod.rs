//! HorizontalPodAutoscalers. They are stored as `autoscaling/v2`, of which [`v1`] is a view.

pub mod v1;

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{
    HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscaler, MetricSpec, MetricStatus,
};
use quorumpi_api::{autoscaler::Metric, quantity::Amount};

use super::{
    Admission,
    Column::{self, Plain},
    Kind, cell,
};
use crate::validation::{NameRule, Problems};

/// The share of their CPU requests at which pods are kept, if no metric is named.
const DEFAULT_UTILIZATION: i32 = 80;
/// How many metrics a table's row shows.
const SHOWN_METRICS: usize = 2;

impl Kind for HorizontalPodAutoscaler {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Reference"),
        Plain("Targets"),
        Plain("MinPods"),
        Plain("MaxPods"),
        Plain("Replicas"),
        Plain("Age"),
    ];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        let spec = self.spec.get_or_insert_default();
        spec.min_replicas.get_or_insert(1);
        spec.metrics
            .get_or_insert_with(|| vec![v1::cpu(DEFAULT_UTILIZATION)]);
        let Some(behavior) = &mut spec.behavior else {
            return;
        };
        let policy = |type_: &str, value| HPAScalingPolicy {
            type_: type_.into(),
            value,
            period_seconds: 15,
        };
        let up = behavior.scale_up.get_or_insert_default();
        up.stabilization_window_seconds.get_or_insert(0);
        up.policies
            .get_or_insert_with(|| vec![policy("Pods", 4), policy("Percent", 100)]);
        let down = behavior.scale_down.get_or_insert_default();
        down.policies
            .get_or_insert_with(|| vec![policy("Percent", 100)]);
        for rules in [up, down] {
            rules.select_policy.get_or_insert_with(|| "Max".into());
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let Some(spec) = self
            .spec
            .as_ref()
            .filter(|_| old.is_none_or(|old| old.spec != self.spec))
        else {
            return;
        };
        for (index, metric) in spec.metrics.iter().flatten().enumerate() {
            check_metric(metric, &format!("spec.metrics[{index}]"), admission);
        }
        let (problems, target) = (&mut admission.problems, &spec.scale_target_ref);
        problems.name(
            "spec.scaleTargetRef.kind",
            Some(&target.kind),
            NameRule::PathSegment,
        );
        problems.name(
            "spec.scaleTargetRef.name",
            Some(&target.name),
            NameRule::PathSegment,
        );
        problems.between("spec.minReplicas", spec.min_replicas, 1, i32::MAX.into());
        if Some(spec.max_replicas) < spec.min_replicas {
            let rule = "must be greater than or equal to `minReplicas`";
            problems.invalid("spec.maxReplicas", spec.max_replicas, rule);
        }
        let behavior = spec.behavior.clone().unwrap_or_default();
        for (name, rules) in [
            ("scaleUp", behavior.scale_up),
            ("scaleDown", behavior.scale_down),
        ] {
            check_rules(
                &rules.unwrap_or_default(),
                &format!("spec.behavior.{name}"),
                problems,
            );
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let (metrics, readings) = (
            spec.metrics.unwrap_or_default(),
            status.current_metrics.unwrap_or_default(),
        );
        let shown = metrics.iter().take(SHOWN_METRICS).enumerate();
        let mut targets =
            Vec::from_iter(shown.map(|(n, metric)| target_cell(metric, readings.get(n))))
                .join(", ");
        if metrics.len() > SHOWN_METRICS {
            targets += &format!(" + {} more...", metrics.len() - SHOWN_METRICS);
        }
        vec![
            cell::name(&self.metadata),
            format!(
                "{}/{}",
                spec.scale_target_ref.kind, spec.scale_target_ref.name
            ),
            targets,
            cell::count(spec.min_replicas),
            spec.max_replicas.to_string(),
            cell::count(status.current_replicas),
            cell::age(&self.metadata, now),
        ]
    }
}

fn target_cell(metric: &MetricSpec, reading: Option<&MetricStatus>) -> String {
    let Some(Metric {
        resource, target, ..
    }) = Metric::of(metric)
    else {
        return "<unknown>".into();
    };
    let current = reading
        .and_then(Metric::reading)
        .cloned()
        .unwrap_or_default();
    let percent = |share: Option<i32>| share.map(|share| format!("{share}%"));
    let (current, wanted) = match &target.average_value {
        Some(wanted) => (
            current.average_value.map(|value| value.0),
            Some(wanted.0.clone()),
        ),
        None => (
            percent(current.average_utilization),
            percent(target.average_utilization),
        ),
    };
    let known = |text: Option<String>| text.unwrap_or("<unknown>".into());
    format!("{resource}: {}/{}", known(current), known(wanted))
}

fn check_metric(metric: &MetricSpec, path: &str, admission: &mut Admission) {
    let source = match metric.type_.as_str() {
        "Resource" => "resource",
        "ContainerResource" => "containerResource",
        "External" | "Object" | "Pods" => return admission.unheeded(path),
        other => {
            let types = [
                "ContainerResource",
                "External",
                "Object",
                "Pods",
                "Resource",
            ];
            return admission
                .problems
                .one_of(format!("{path}.type"), Some(other), &types);
        }
    };
    let (problems, path) = (&mut admission.problems, format!("{path}.{source}"));
    let Some(Metric {
        resource,
        container,
        target,
    }) = Metric::of(metric)
    else {
        return problems.required(
            path,
            "must populate information for the given metric source",
        );
    };
    let at = |field| format!("{path}.{field}");
    problems.one_of(at("name"), Some(resource), &["cpu", "memory"]);
    problems.name(at("container"), container, NameRule::Label);
    problems.one_of(
        at("target.type"),
        Some(&target.type_),
        &["AverageValue", "Utilization", "Value"],
    );
    let rule = "must set either a target raw value or a target utilization";
    match (&target.average_value, target.average_utilization) {
        (None, None) => problems.required(at("target.averageUtilization"), rule),
        (Some(_), Some(_)) => problems.forbidden(at("target.averageValue"), rule),
        (None, share) => {
            problems.between(at("target.averageUtilization"), share, 1, i32::MAX.into())
        }
        (Some(value), None) if Amount::try_from(value).is_ok_and(|value| value.milli() > 0) => {}
        (Some(value), None) => {
            problems.invalid(at("target.averageValue"), value, "must be positive")
        }
    }
}

fn check_rules(rules: &HPAScalingRules, path: &str, problems: &mut Problems) {
    let at = |field| format!("{path}.{field}");
    problems.between(
        at("stabilizationWindowSeconds"),
        rules.stabilization_window_seconds,
        0,
        3600,
    );
    problems.one_of(
        at("selectPolicy"),
        rules.select_policy.as_deref(),
        &["Disabled", "Max", "Min"],
    );
    if rules
        .tolerance
        .as_ref()
        .is_some_and(|share| share.0.starts_with('-'))
    {
        problems.invalid(
            at("tolerance"),
            &rules.tolerance,
            "must be greater than or equal to 0",
        );
    }
    for (index, policy) in rules.policies.iter().flatten().enumerate() {
        let at = |field| format!("{path}.policies[{index}].{field}");
        problems.one_of(at("type"), Some(&policy.type_), &["Percent", "Pods"]);
        problems.between(at("value"), Some(policy.value), 1, i32::MAX.into());
        problems.between(at("periodSeconds"), Some(policy.period_seconds), 1, 1800);
    }
}
