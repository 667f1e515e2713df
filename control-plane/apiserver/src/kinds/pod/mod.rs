//! Pods.
//!
//! A pod's spec is all but frozen once it is created: a workload changes by replacing its pods.
//! Templates share this module's defaults and checks, so a mistake is reported when a Deployment
//! is applied, and not later when its pods fail to appear.

pub mod defaults;
pub mod row;
mod support;
mod validate;
mod validate_details;
pub mod validate_placement;
pub mod validate_ports;
pub mod validate_volumes;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Pod, PodSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{
    Admission,
    Column::{self, Plain, Wide},
    Kind, SERVICE_ACCOUNTS, Selectable,
};
use crate::{call::Call, object::Object, subresources::Subresource};

impl Kind for Pod {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Ready"),
        Plain("Status"),
        Plain("Restarts"),
        Plain("Age"),
        Wide("IP"),
        Wide("Node"),
        Wide("Nominated Node"),
        Wide("Readiness Gates"),
    ];
    const SELECTABLE: &[Selectable] = &[
        Selectable::flag("spec.hostNetwork"),
        Selectable::text("spec.nodeName"),
        Selectable::text("spec.restartPolicy"),
        Selectable::text("spec.schedulerName"),
        Selectable::text("spec.serviceAccountName"),
        Selectable::text("status.nominatedNodeName"),
        Selectable::text("status.phase"),
        Selectable::text("status.podIP"),
    ];

    fn complete(&mut self, old: Option<&Self>, admission: &Admission) {
        defaults::complete_pod(self, old, admission.timing.default_toleration);
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let Some(spec) = &self.spec else { return };
        let Some(old) = old else {
            return check(&self.metadata, spec, "", admission);
        };
        if admission.subresource != Some(Subresource::Binding)
            && let Some(old) = old.spec.as_ref().filter(|old| *old != spec)
        {
            admission.is_settled = true;
            check(&self.metadata, spec, "", admission);
            validate::change(spec, old, &mut admission.problems);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        row::cells(self, now)
    }
}

/// Checks a pod, or a template whose fields' paths begin with `prefix`.
pub fn check(metadata: &ObjectMeta, spec: &PodSpec, prefix: &str, admission: &mut Admission) {
    validate::spec(spec, &format!("{prefix}spec"), &mut admission.problems);
    if !admission.is_settled && !admission.is_derived {
        validate_details::check(spec, &format!("{prefix}spec"), &mut admission.problems);
    }
    if !admission.is_settled {
        validate_volumes::check(spec, &format!("{prefix}spec"), &mut admission.problems);
        validate_placement::check(spec, &format!("{prefix}spec"), &mut admission.problems);
    }
    support::check(metadata, spec, prefix, admission);
    if spec.node_name.is_some() && spec.scheduling_gates.is_some() {
        let why = "cannot be set until all schedulingGates have been cleared";
        admission
            .problems
            .forbidden(format!("{prefix}spec.nodeName"), why);
    }
    warn_of_fractional_bytes(spec, prefix, admission);
}

/// `64m` of memory is 64 thousandths of a byte. Its author meant `64M` or `64Mi`.
fn warn_of_fractional_bytes(spec: &PodSpec, prefix: &str, admission: &mut Admission) {
    for (index, container) in spec.containers.iter().enumerate() {
        let Some(resources) = &container.resources else {
            continue;
        };
        for (list, amounts) in [
            ("limits", &resources.limits),
            ("requests", &resources.requests),
        ] {
            for (name, quantity) in amounts.iter().flatten() {
                // Quantities are canonical by now, so only a fraction has one of these suffixes.
                if ["memory", "ephemeral-storage"].contains(&name.as_str())
                    && quantity.0.ends_with(['m', 'u', 'n'])
                {
                    admission.warnings.push(format!(
                        "{prefix}spec.containers[{index}].resources.{list}[{name}]: \
                         fractional byte value {:?} is invalid; for megabytes write M or Mi",
                        quantity.0
                    ));
                }
            }
        }
    }
}

/// Refuses a new pod whose service account does not exist. Every namespace is about to have
/// `default`, so a pod applied along with its namespace need not wait for that one.
pub fn check_account(call: &Call, pod: &Object) -> Result<(), String> {
    let namespace = &call.route.namespace;
    let account = pod.spec("serviceAccountName").as_str().unwrap_or_default();
    let key = SERVICE_ACCOUNTS.key(namespace, account);
    if account == "default" || call.server.store.local().get(&key).is_some() {
        return Ok(());
    }
    Err(format!(
        "error looking up service account {namespace}/{account}: serviceaccount {account:?} not found"
    ))
}

/// How many seconds a pod gets to stop in, given what its deletion `asked` for. One that runs
/// nowhere has nothing to stop.
pub fn grace_period(pod: &Pod, asked: Option<i64>) -> i64 {
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    match pod.spec.as_ref().filter(|spec| spec.node_name.is_some()) {
        Some(spec) if !matches!(phase, Some("Succeeded" | "Failed")) => {
            let seconds = asked.or(spec.termination_grace_period_seconds).unwrap_or(0);
            if seconds < 0 { 1 } else { seconds }
        }
        _ => 0,
    }
}
