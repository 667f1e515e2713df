//! `autoscaling/v1`, which knows one metric: CPU, as a share of the request.
//!
//! Upstream shows the rest in annotations. Here it is hidden, and a write through this version
//! leaves it as it was.

use k8s_openapi::api::autoscaling::{v1, v2};
use quorumpi_api::autoscaler::Metric;

use crate::{error::Result, kinds::resource::View, object::Object};

pub const VIEW: View = View { show, store };

/// The metric that keeps pods at this percentage of their CPU requests.
pub fn cpu(percent: i32) -> v2::MetricSpec {
    let target = v2::MetricTarget {
        type_: "Utilization".into(),
        average_utilization: Some(percent),
        ..Default::default()
    };
    let name = "cpu".into();
    v2::MetricSpec {
        type_: "Resource".into(),
        resource: Some(v2::ResourceMetricSource { name, target }),
        ..Default::default()
    }
}

fn cpu_target(metric: &v2::MetricSpec) -> Option<i32> {
    let metric = Metric::of(metric).filter(|m| m.resource == "cpu" && m.container.is_none())?;
    metric.target.average_utilization
}

fn show(stored: &Object) -> Result<Object> {
    let stored: v2::HorizontalPodAutoscaler = stored.to_typed()?;
    let (spec, status) = (
        stored.spec.unwrap_or_default(),
        stored.status.unwrap_or_default(),
    );
    let readings = status.current_metrics.iter().flatten();
    let cpu = readings.flat_map(|m| &m.resource).find(|m| m.name == "cpu");
    let target = spec.scale_target_ref;
    Object::from_typed(&v1::HorizontalPodAutoscaler {
        metadata: stored.metadata,
        spec: Some(v1::HorizontalPodAutoscalerSpec {
            scale_target_ref: v1::CrossVersionObjectReference {
                api_version: target.api_version,
                kind: target.kind,
                name: target.name,
            },
            min_replicas: spec.min_replicas,
            max_replicas: spec.max_replicas,
            target_cpu_utilization_percentage: spec.metrics.iter().flatten().find_map(cpu_target),
        }),
        status: Some(v1::HorizontalPodAutoscalerStatus {
            current_cpu_utilization_percentage: cpu.and_then(|m| m.current.average_utilization),
            current_replicas: status.current_replicas.unwrap_or(0),
            desired_replicas: status.desired_replicas,
            last_scale_time: status.last_scale_time,
            observed_generation: status.observed_generation,
        }),
    })
}

fn store(shown: &Object, old: Option<&Object>) -> Result<Object> {
    let shown: v1::HorizontalPodAutoscaler = shown.to_typed()?;
    let mut stored: v2::HorizontalPodAutoscaler =
        old.map(Object::to_typed).transpose()?.unwrap_or_default();
    stored.metadata = shown.metadata;

    let (given, spec) = (
        shown.spec.unwrap_or_default(),
        stored.spec.get_or_insert_default(),
    );
    (spec.min_replicas, spec.max_replicas) = (given.min_replicas, given.max_replicas);
    spec.scale_target_ref = v2::CrossVersionObjectReference {
        api_version: given.scale_target_ref.api_version,
        kind: given.scale_target_ref.kind,
        name: given.scale_target_ref.name,
    };
    let mut metrics = spec.metrics.take().unwrap_or_default();
    let place = metrics
        .iter()
        .position(|metric| cpu_target(metric).is_some());
    let replaced = place.map_or(metrics.len()..metrics.len(), |place| place..place + 1);
    metrics.splice(replaced, given.target_cpu_utilization_percentage.map(cpu));
    spec.metrics = (!metrics.is_empty()).then_some(metrics);

    let (given, status) = (
        shown.status.unwrap_or_default(),
        stored.status.get_or_insert_default(),
    );
    status.current_replicas = Some(given.current_replicas).filter(|count| *count != 0);
    status.desired_replicas = given.desired_replicas;
    status.last_scale_time = given.last_scale_time;
    Object::from_typed(&stored)
}
