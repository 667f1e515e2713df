//! `pods/eviction`: a deletion that asks first. It is what `kubectl drain` sends.
//!
//! A healthy pod under a PodDisruptionBudget may go only if the budget's status allows one more
//! disruption. That allowance is spent by a write of its own before the pod is touched, so of two
//! evictions that race for the last one, only one wins.

use http::StatusCode;
use k8s_openapi::{
    api::{
        core::v1::Pod,
        policy::v1::{Eviction, PodDisruptionBudget},
    },
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, Time},
};
use kube::ResourceExt;
use quorumpi_api::{cache::revision_of, pod, selector::selects};
use quorumpi_store::{Change, Write};
use serde_json::{Value, json};

use crate::{
    admission::stored,
    call::{Call, Commit},
    error::{ApiError, Result},
    kinds::BUDGETS,
    limits::MAX_WRITE_ATTEMPTS,
    object::Object,
    output::{self, Response},
    verbs::delete,
};

pub async fn evict(call: &Call) -> Result<Response> {
    let options = call
        .decode_as::<Eviction>()?
        .delete_options
        .unwrap_or_default();
    delete::check_options(&options)?;
    let mut is_paid = false;
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let entry = call.entry()?;
        let object = Object::from_entry(&entry)?;
        delete::check_preconditions(call, &options, &object)?;
        let pod: Pod = object.to_typed()?;
        if !is_paid && let Some(budget) = budget_to_spend(call, &pod)? {
            if let Commit::Overtaken = spend(call, budget, &options).await? {
                continue;
            }
            is_paid = true;
        }
        let marked = pod::disrupted(
            &pod,
            "EvictionByEvictionAPI",
            "Eviction API: evicting",
            call.server.now(),
        );
        let marked = Object::from_typed(marked.as_ref().unwrap_or(&pod))?;
        if delete::attempt(call, &entry, marked, &options)
            .await?
            .is_some()
        {
            let mut status = output::success(Value::Null);
            status["code"] = 201.into();
            return output::created(&status);
        }
    }
    Err(call.too_contended())
}

/// The budget that must pay for this eviction, unless the pod serves nobody anyway.
fn budget_to_spend(call: &Call, pod: &Pod) -> Result<Option<PodDisruptionBudget>> {
    if !pod::is_active(pod) || pod::phase(pod) == "Pending" {
        return Ok(None);
    }
    let mut budgets: Vec<PodDisruptionBudget> = stored(call, &BUDGETS)?;
    budgets.retain(|budget| {
        budget
            .spec
            .iter()
            .any(|spec| selects(spec.selector.as_ref(), pod.labels()))
    });
    if budgets.len() > 1 {
        let why = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
        return Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "", why));
    }
    Ok(budgets.pop().filter(|budget| {
        let policy = budget
            .spec
            .as_ref()
            .and_then(|s| s.unhealthy_pod_eviction_policy.as_deref());
        let status = budget.status.clone().unwrap_or_default();
        let is_whole = (1..=status.current_healthy).contains(&status.desired_healthy);
        pod::is_ready(pod) || !(is_whole || policy == Some("AlwaysAllow"))
    }))
}

async fn spend(
    call: &Call,
    mut budget: PodDisruptionBudget,
    options: &DeleteOptions,
) -> Result<Commit> {
    let (name, generation) = (budget.name_any(), budget.metadata.generation);
    let status = budget.status.get_or_insert_default();
    if status.observed_generation < generation {
        return Err(refusal(format!(
            "The disruption budget {name} is still being processed by the server."
        )));
    } else if status.disruptions_allowed <= 0 {
        return Err(refusal(format!(
            "The disruption budget {name} needs {} healthy pods and has {} currently",
            status.desired_healthy, status.current_healthy
        )));
    } else if options.dry_run.is_some() {
        return Ok(Commit::Rehearsed);
    }
    status.disruptions_allowed -= 1;
    // Until the budget's controller sees the pod go, this tells it not to count the pod.
    let disrupted = status.disrupted_pods.get_or_insert_default();
    disrupted.insert(call.route.name.clone(), Time(call.server.now()));
    let change = Change::Put(Object::from_typed(&budget)?.to_stored()?);
    let key = BUDGETS.key(&call.route.namespace, &name);
    call.commit(Write::new(key, change, revision_of(&budget.metadata)))
        .await
}

fn refusal(cause: String) -> ApiError {
    let why = "Cannot evict pod as it would violate the pod's disruption budget.";
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", why)
        .with_details(json!({"causes": [{"reason": "DisruptionBudget", "message": cause}]}))
}
