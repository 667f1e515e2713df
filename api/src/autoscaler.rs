//! The two sorts of metric that an autoscaler can follow here, in one shape.

use k8s_openapi::api::autoscaling::v2::{
    MetricSpec, MetricStatus, MetricTarget, MetricValueStatus,
};

/// The use of one resource, by whole pods or by one container in each.
#[derive(Clone, Copy, Debug)]
pub struct Metric<'a> {
    /// `cpu` or `memory`.
    pub resource: &'a str,
    /// The container, if not all of them.
    pub container: Option<&'a str>,
    /// What the average should be.
    pub target: &'a MetricTarget,
}

impl<'a> Metric<'a> {
    /// A metric, unless it is a custom or an external one.
    pub fn of(spec: &'a MetricSpec) -> Option<Self> {
        let (resource, container, target) = match spec.type_.as_str() {
            "Resource" => spec.resource.as_ref().map(|m| (&m.name, None, &m.target))?,
            "ContainerResource" => {
                let source = spec.container_resource.as_ref()?;
                (&source.name, Some(&*source.container), &source.target)
            }
            _ => return None,
        };
        Some(Self {
            resource,
            container,
            target,
        })
    }

    /// The value in the status of either sort.
    pub fn reading(status: &MetricStatus) -> Option<&MetricValueStatus> {
        let of_pods = status.resource.as_ref().map(|m| &m.current);
        of_pods.or(status.container_resource.as_ref().map(|m| &m.current))
    }
}
