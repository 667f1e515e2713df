//! PodDisruptionBudgets: how many of an application's pods may be evicted at once.

use jiff::Timestamp;
use k8s_openapi::{
    api::policy::v1::PodDisruptionBudget, apimachinery::pkg::util::intstr::IntOrString,
};

use super::{
    Admission,
    Column::{self, Plain},
    Kind, cell,
    template::check_portion,
};

impl Kind for PodDisruptionBudget {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Min Available"),
        Plain("Max Unavailable"),
        Plain("Allowed Disruptions"),
        Plain("Age"),
    ];

    fn validate(&self, _: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        let allowed = self
            .status
            .as_ref()
            .map(|status| status.disruptions_allowed);
        problems.not_negative("status.disruptionsAllowed", allowed);
        let Some(spec) = &self.spec else { return };
        check_portion(
            "spec.minAvailable",
            spec.min_available.as_ref(),
            true,
            problems,
        );
        check_portion(
            "spec.maxUnavailable",
            spec.max_unavailable.as_ref(),
            true,
            problems,
        );
        if spec.min_available.is_some() && spec.max_unavailable.is_some() {
            problems.invalid(
                "spec",
                spec,
                "minAvailable and maxUnavailable cannot be both set",
            );
        }
        problems.selector("spec.selector", spec.selector.as_ref());
        let policy = spec.unhealthy_pod_eviction_policy.as_deref();
        problems.one_of(
            "spec.unhealthyPodEvictionPolicy",
            policy,
            &["AlwaysAllow", "IfHealthyBudget"],
        );
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let portion = |portion| match portion {
            Some(IntOrString::Int(pods)) => pods.to_string(),
            Some(IntOrString::String(percentage)) => percentage,
            None => "N/A".into(),
        };
        vec![
            cell::name(&self.metadata),
            portion(spec.min_available),
            portion(spec.max_unavailable),
            cell::count(
                self.status
                    .as_ref()
                    .map(|status| status.disruptions_allowed),
            ),
            cell::age(&self.metadata, now),
        ]
    }
}
