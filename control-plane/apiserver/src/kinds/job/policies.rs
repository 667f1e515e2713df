//! What makes a Job's rules for failure and success invalid.

use k8s_openapi::api::batch::v1::{JobSpec, PodFailurePolicyRule, SuccessPolicyRule};
use quorumpi_api::{indexes::Indexes, job};

use crate::validation::Problems;

/// The most rules in either policy.
const MAX_RULES: i64 = 20;

pub fn check(spec: &JobSpec, path: &str, problems: &mut Problems) {
    let at = |field| format!("{path}.{field}");
    let (on_failure, per_index) = (&spec.pod_failure_policy, spec.backoff_limit_per_index);
    for (field, is_set) in [
        ("backoffLimitPerIndex", per_index.is_some()),
        ("successPolicy", spec.success_policy.is_some()),
    ] {
        if is_set && !job::is_indexed(spec) {
            problems.invalid(
                at(field),
                &spec.completion_mode,
                "requires indexed completion mode",
            );
        }
    }
    if spec.max_failed_indexes.is_some() && per_index.is_none() {
        problems.required(
            at("backoffLimitPerIndex"),
            "when maxFailedIndexes is specified",
        );
    }
    let replacements: &[&str] = match on_failure {
        Some(_) => &["Failed"],
        None => &["Failed", "TerminatingOrFailed"],
    };
    problems.one_of(
        at("podReplacementPolicy"),
        spec.pod_replacement_policy.as_deref(),
        replacements,
    );
    let restart = spec
        .template
        .spec
        .as_ref()
        .and_then(|pod| pod.restart_policy.as_deref());
    if (on_failure.is_some() || per_index.is_some()) && restart != Some("Never") {
        let rule = "only \"Never\" is supported with podFailurePolicy or backoffLimitPerIndex";
        problems.invalid(at("template.spec.restartPolicy"), restart, rule);
    }
    if let Some(policy) = on_failure {
        let path = at("podFailurePolicy.rules");
        problems.between(&path, i64::try_from(policy.rules.len()).ok(), 0, MAX_RULES);
        for (index, rule) in policy.rules.iter().enumerate() {
            check_failure(
                rule,
                per_index.is_some(),
                &format!("{path}[{index}]"),
                problems,
            );
        }
    }
    if let Some(policy) = &spec.success_policy {
        let path = at("successPolicy.rules");
        problems.between(&path, i64::try_from(policy.rules.len()).ok(), 1, MAX_RULES);
        for (index, rule) in policy.rules.iter().enumerate() {
            check_success(
                rule,
                spec.completions.unwrap_or(0),
                &format!("{path}[{index}]"),
                problems,
            );
        }
    }
}

fn check_failure(
    rule: &PodFailurePolicyRule,
    per_index: bool,
    path: &str,
    problems: &mut Problems,
) {
    let at = |field| format!("{path}.{field}");
    problems.one_of(
        at("action"),
        Some(&rule.action),
        &["Count", "FailIndex", "FailJob", "Ignore"],
    );
    if rule.action == "FailIndex" && !per_index {
        problems.invalid(
            at("action"),
            &rule.action,
            "requires the backoffLimitPerIndex to be set",
        );
    }
    if rule.on_exit_codes.is_some() == rule.on_pod_conditions.is_some() {
        problems.invalid(
            path,
            rule,
            "must have exactly one of onExitCodes and onPodConditions",
        );
    }
    if let Some(codes) = &rule.on_exit_codes {
        problems.one_of(
            at("onExitCodes.operator"),
            Some(&codes.operator),
            &["In", "NotIn"],
        );
        if codes.values.is_empty() {
            problems.required(at("onExitCodes.values"), "at least one value is required");
        } else if codes.operator == "In" && codes.values.contains(&0) {
            problems.invalid(
                at("onExitCodes.values"),
                0,
                "must not be 0 for the In operator",
            );
        }
    }
    for pattern in rule.on_pod_conditions.iter().flatten() {
        problems.label_key(at("onPodConditions.type"), &pattern.type_);
        problems.one_of(
            at("onPodConditions.status"),
            Some(&pattern.status),
            &["False", "True", "Unknown"],
        );
    }
}

fn check_success(rule: &SuccessPolicyRule, completions: i32, path: &str, problems: &mut Problems) {
    let at = |field| format!("{path}.{field}");
    let mut most = completions;
    match rule
        .succeeded_indexes
        .as_ref()
        .map(|text| text.parse::<Indexes>())
    {
        None if rule.succeeded_count.is_none() => {
            problems.required(
                path,
                "at least one of succeededCount or succeededIndexes must be specified",
            );
        }
        None => {}
        Some(Err(error)) => {
            problems.invalid(at("succeededIndexes"), &rule.succeeded_indexes, error)
        }
        Some(Ok(indexes)) if indexes == indexes.below(completions) => most = indexes.count(),
        Some(Ok(_)) => {
            problems.invalid(
                at("succeededIndexes"),
                &rule.succeeded_indexes,
                "must be less than completions",
            );
        }
    }
    problems.between(at("succeededCount"), rule.succeeded_count, 0, most.into());
}
