//! How many pods one metric asks for: as many as were measured, times the average over the target.
//!
//! Some pods have no reading, or are only starting. The sum is then done again, assuming of each
//! whatever argues against the change: that it is idle if the rest ask for more pods, and busy if
//! they ask for fewer.

use jiff::SignedDuration;
use k8s_openapi::api::{
    autoscaling::v2::{
        ContainerResourceMetricStatus, HPAScalingRules, HorizontalPodAutoscalerBehavior,
        MetricSpec, MetricStatus, MetricValueStatus, ResourceMetricStatus,
    },
    core::v1::Pod,
};
use kube::ResourceExt;
use quorumpi_api::{autoscaler::Metric, pod, quantity::Amount, resources, usage::PodMetrics};

use crate::controller::Readings;

/// How far the average may be from the target, as a share of it, before anything is done.
const TOLERANCE: f64 = 0.1;

pub struct Sample<'a> {
    pub pods: Vec<&'a Pod>,
    pub readings: &'a Readings,
    /// The workload's present size.
    pub replicas: i32,
    pub behavior: Option<&'a HorizontalPodAutoscalerBehavior>,
}

pub struct Proposal {
    pub replicas: i32,
    /// The metric, in words.
    pub name: String,
    pub reading: MetricStatus,
}

/// What is known of one pod, in thousandths. Its `request` is zero unless the target is a share.
#[derive(Clone, Copy)]
struct Point {
    used: f64,
    request: f64,
}

impl Sample<'_> {
    pub fn propose(&self, spec: &MetricSpec) -> Result<Proposal, String> {
        let metric = Metric::of(spec).ok_or("quorumpi measures only the cpu and memory of pods")?;
        let is_share = metric.target.average_value.is_none();
        let (resource, word) = (
            metric.resource,
            if is_share { "utilization" } else { "usage" },
        );
        let (replicas, current) = self
            .compute(metric)
            .map_err(|why| format!("failed to get {resource} {word}: {why}"))?;
        let (name, mut reading) = (
            resource.to_owned(),
            MetricStatus {
                type_: spec.type_.clone(),
                ..MetricStatus::default()
            },
        );
        match metric.container.map(String::from) {
            Some(container) => {
                reading.container_resource = Some(ContainerResourceMetricStatus {
                    name,
                    container,
                    current,
                })
            }
            None => reading.resource = Some(ResourceMetricStatus { name, current }),
        }
        let scope = metric.container.map_or("", |_| " container");
        let manner = if is_share {
            " utilization (percentage of request)"
        } else {
            ""
        };
        Ok(Proposal {
            replicas,
            name: format!("{resource}{scope} resource{manner}"),
            reading,
        })
    }

    fn compute(&self, metric: Metric) -> Result<(i32, MetricValueStatus), String> {
        let [mut points, missing, starting] = self.sort(metric)?;
        let target = Target::of(metric).ok_or("the target is not positive")?;
        let (ratio, status) = (target.ratio(&points), target.status(&points, metric));
        if ratio > 1.0 {
            points.extend(missing.into_iter().chain(starting));
        } else if ratio < 1.0 {
            points.extend(missing.into_iter().map(|point| target.busy(point)));
        }
        let cautious = target.ratio(&points);
        let size = (cautious * points.len() as f64).ceil() as i32;
        let replicas = match self.is_tolerated(cautious) || (ratio > 1.0) != (cautious > 1.0) {
            true => self.replicas,
            false if cautious > 1.0 => size.max(self.replicas),
            false => size.min(self.replicas),
        };
        Ok((replicas, status))
    }

    /// The pods that were measured, those that have no reading, and those that are starting.
    fn sort(&self, metric: Metric) -> Result<[Vec<Point>; 3], String> {
        let unable = |why: &str| {
            format!(
                "unable to get metrics for resource {}: {why}",
                metric.resource
            )
        };
        let readings = self.readings.as_ref().map_err(|why| unable(why))?;
        if readings.is_empty() {
            return Err(unable("no metrics returned from resource metrics API"));
        }
        let [mut measured, mut missing, mut starting] = [Vec::new(), Vec::new(), Vec::new()];
        for pod in self.pods.iter().filter(|pod| pod::is_active(pod)) {
            let idle = Point {
                used: 0.0,
                request: request(pod, metric)?,
            };
            let reading = readings
                .iter()
                .find(|it| it.metadata.name == pod.metadata.name);
            match reading.and_then(|it| Some((it, used(it, metric)?))) {
                _ if pod::phase(pod) == "Pending" => starting.push(idle),
                None => missing.push(idle),
                Some((reading, _)) if metric.resource == "cpu" && !was_ready(pod, reading) => {
                    starting.push(idle)
                }
                Some((_, used)) => measured.push(Point { used, ..idle }),
            }
        }
        if measured.is_empty() {
            return Err("did not receive metrics for targeted pods (pods might be unready)".into());
        }
        Ok([measured, missing, starting])
    }

    fn is_tolerated(&self, ratio: f64) -> bool {
        let tolerance = |rules: Option<&HPAScalingRules>| {
            let given = rules.and_then(|rules| Amount::try_from(rules.tolerance.as_ref()?).ok());
            given.map_or(TOLERANCE, |share| share.milli() as f64 / 1000.0)
        };
        let down = tolerance(self.behavior.and_then(|it| it.scale_down.as_ref()));
        (1.0 - down..=1.0 + tolerance(self.behavior.and_then(|it| it.scale_up.as_ref())))
            .contains(&ratio)
    }
}

fn request(pod: &Pod, metric: Metric) -> Result<f64, String> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let counted = containers.filter(|c| {
        metric.target.average_value.is_none() && metric.container.is_none_or(|name| name == c.name)
    });
    counted
        .map(
            |container| match resources::requests(container).get(metric.resource) {
                Some(amount) if amount.milli() > 0 => Ok(amount.milli() as f64),
                _ => Err(format!(
                    "missing request for {} in container {} of Pod {}",
                    metric.resource,
                    container.name,
                    pod.name_any()
                )),
            },
        )
        .sum()
}

fn used(reading: &PodMetrics, metric: Metric) -> Option<f64> {
    let counted = reading
        .containers
        .iter()
        .filter(|c| metric.container.is_none_or(|name| name == c.name));
    let amounts = counted.filter_map(|c| Amount::try_from(c.usage.get(metric.resource)?).ok());
    amounts
        .map(|amount| amount.milli() as f64)
        .reduce(|a, b| a + b)
}

/// A pod burns CPU while it starts, which says nothing about its load. So a reading counts only if
/// the pod was ready throughout, or has been running for so long that it is past starting.
fn was_ready(pod: &Pod, reading: &PodMetrics) -> bool {
    const START_UP: SignedDuration = SignedDuration::from_mins(5);
    let (end, window) = (
        reading.timestamp.0,
        reading.window.parse::<SignedDuration>(),
    );
    let started = pod
        .status
        .as_ref()
        .and_then(|status| status.start_time.as_ref());
    started.is_some_and(|start| end.duration_since(start.0) > START_UP)
        || pod::ready_since(pod)
            .is_some_and(|since| end.duration_since(since) >= window.unwrap_or_default())
}

enum Target {
    /// A percentage of the requests.
    Share(f64),
    /// So many thousandths for each pod.
    Value(f64),
}

impl Target {
    fn of(metric: Metric) -> Option<Self> {
        let value = metric
            .target
            .average_value
            .as_ref()
            .and_then(|value| Amount::try_from(value).ok());
        match value.map(|value| value.milli()) {
            Some(milli) => (milli > 0).then_some(Self::Value(milli as f64)),
            None => metric
                .target
                .average_utilization
                .filter(|n| *n > 0)
                .map(|n| Self::Share(n.into())),
        }
    }

    fn ratio(&self, points: &[Point]) -> f64 {
        match self {
            Self::Share(percent) => utilization(points) / percent,
            Self::Value(milli) => average(points) / milli,
        }
    }

    fn busy(&self, point: Point) -> Point {
        let used = match self {
            Self::Share(percent) => point.request * percent.max(100.0) / 100.0,
            Self::Value(milli) => *milli,
        };
        Point { used, ..point }
    }

    fn status(&self, points: &[Point], metric: Metric) -> MetricValueStatus {
        let milli = average(points) as i64;
        let in_kibibytes = format!("{}Ki", milli / 1000 / 1024)
            .parse()
            .ok()
            .filter(|_| metric.resource == "memory");
        MetricValueStatus {
            average_utilization: matches!(self, Self::Share(_)).then(|| utilization(points) as i32),
            average_value: Some(in_kibibytes.unwrap_or(Amount::from_milli(milli)).into()),
            value: None,
        }
    }
}

fn average(points: &[Point]) -> f64 {
    (points.iter().map(|point| point.used).sum::<f64>() / points.len() as f64).floor()
}

fn utilization(points: &[Point]) -> f64 {
    let sum = |part: fn(&Point) -> f64| points.iter().map(part).sum::<f64>();
    (sum(|point| point.used) * 100.0 / sum(|point| point.request)).floor()
}
