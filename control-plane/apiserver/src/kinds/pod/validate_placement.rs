//! What makes a pod's wishes about its node invalid.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use quorumpi_api::{affinity, pod, selector};

use crate::{
    kinds::priority::PREEMPTION_POLICIES,
    validation::{NameRule, Problems},
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const OPERATORS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];

pub fn check(spec: &PodSpec, path: &str, problems: &mut Problems) {
    let at = |field| format!("{path}.{field}");
    problems.name(
        at("priorityClassName"),
        spec.priority_class_name.as_deref(),
        NameRule::Subdomain,
    );
    problems.one_of(
        at("preemptionPolicy"),
        spec.preemption_policy.as_deref(),
        PREEMPTION_POLICIES,
    );
    if spec.overhead.is_some() {
        problems.forbidden(
            at("overhead"),
            "comes from a RuntimeClass, and quorumpi has none",
        );
    }
    node_affinity(spec, &at("affinity.nodeAffinity"), problems);
    pod_affinity(spec, &at("affinity"), problems);
    spread(spec, &at("topologySpreadConstraints"), problems);
}

fn node_affinity(spec: &PodSpec, path: &str, problems: &mut Problems) {
    if let Some(terms) = affinity::required_terms(spec) {
        let path = format!("{path}.{REQUIRED}.nodeSelectorTerms");
        if terms.is_empty() {
            problems.required(&path, "must have at least one node selector term");
        }
        for (index, term) in terms.iter().enumerate() {
            node_term(term, &format!("{path}[{index}]"), problems);
        }
    }
    let preferred = affinity::of(spec).and_then(|a| {
        a.preferred_during_scheduling_ignored_during_execution
            .as_ref()
    });
    for (index, wish) in preferred.into_iter().flatten().enumerate() {
        let path = format!("{path}.{PREFERRED}[{index}]");
        problems.between(format!("{path}.weight"), Some(wish.weight), 1, 100);
        node_term(&wish.preference, &format!("{path}.preference"), problems);
    }
}

pub fn node_term(term: &NodeSelectorTerm, path: &str, problems: &mut Problems) {
    for (index, test) in term.match_expressions.iter().flatten().enumerate() {
        let path = format!("{path}.matchExpressions[{index}]");
        problems.label_key(format!("{path}.key"), &test.key);
        requirement(test, &OPERATORS, &path, problems);
    }
    for (index, test) in term.match_fields.iter().flatten().enumerate() {
        let path = format!("{path}.matchFields[{index}]");
        problems.one_of(
            format!("{path}.key"),
            Some(&test.key),
            &[affinity::NAME_FIELD],
        );
        requirement(test, &OPERATORS[..2], &path, problems);
    }
}

fn requirement(
    test: &NodeSelectorRequirement,
    operators: &[&str],
    path: &str,
    problems: &mut Problems,
) {
    let (operator, field) = (test.operator.as_str(), format!("{path}.values"));
    match (operator, test.values.as_deref().unwrap_or_default()) {
        _ if !operators.contains(&operator) => {
            let rule = format!(
                "not a valid selector operator; {}",
                selector::advice(operator, operators)
            );
            problems.invalid(format!("{path}.operator"), operator, rule);
        }
        ("In" | "NotIn", []) => problems.required(
            field,
            "must be specified when `operator` is 'In' or 'NotIn'",
        ),
        ("Exists" | "DoesNotExist", [_, ..]) => {
            problems.forbidden(
                field,
                "may not be specified when `operator` is 'Exists' or 'DoesNotExist'",
            );
        }
        ("Gt" | "Lt", [] | [_, _, ..]) => {
            problems.required(field, "must be one value when `operator` is 'Lt' or 'Gt'")
        }
        _ => {}
    }
}

fn pod_affinity(spec: &PodSpec, path: &str, problems: &mut Problems) {
    let wishes = Vec::from_iter(pod::affinity_terms(spec));
    let lists =
        wishes.chunk_by(|a, b| (a.near, a.weight.is_some()) == (b.near, b.weight.is_some()));
    for (index, wish) in lists.flat_map(|list| list.iter().enumerate()) {
        let side = if wish.near {
            "podAffinity"
        } else {
            "podAntiAffinity"
        };
        let item = |list| format!("{path}.{side}.{list}[{index}]");
        problems.between(item(PREFERRED) + ".weight", wish.weight, 1, 100);
        let path = wish
            .weight
            .map_or(item(REQUIRED), |_| item(PREFERRED) + ".podAffinityTerm");
        problems.selector(
            format!("{path}.labelSelector"),
            wish.term.label_selector.as_ref(),
        );
        problems.selector(
            format!("{path}.namespaceSelector"),
            wish.term.namespace_selector.as_ref(),
        );
        topology_key(&wish.term.topology_key, &path, problems);
    }
}

fn topology_key(key: &str, path: &str, problems: &mut Problems) {
    match key {
        "" => problems.required(format!("{path}.topologyKey"), "can not be empty"),
        _ => problems.label_key(format!("{path}.topologyKey"), key),
    }
}

fn spread(spec: &PodSpec, path: &str, problems: &mut Problems) {
    let mut seen = HashSet::new();
    for (index, rule) in spec
        .topology_spread_constraints
        .iter()
        .flatten()
        .enumerate()
    {
        let path = format!("{path}[{index}]");
        let (at, when) = (|field| format!("{path}.{field}"), &rule.when_unsatisfiable);
        problems.between(at("maxSkew"), Some(rule.max_skew), 1, i32::MAX.into());
        problems.between(at("minDomains"), rule.min_domains, 1, i32::MAX.into());
        if rule.min_domains.is_some() && when != "DoNotSchedule" {
            problems.invalid(
                at("minDomains"),
                rule.min_domains,
                "needs whenUnsatisfiable: DoNotSchedule",
            );
        }
        topology_key(&rule.topology_key, &path, problems);
        problems.one_of(
            at("whenUnsatisfiable"),
            Some(when),
            &["DoNotSchedule", "ScheduleAnyway"],
        );
        problems.one_of(
            at("nodeAffinityPolicy"),
            rule.node_affinity_policy.as_deref(),
            &["Honor", "Ignore"],
        );
        problems.one_of(
            at("nodeTaintsPolicy"),
            rule.node_taints_policy.as_deref(),
            &["Honor", "Ignore"],
        );
        problems.selector(at("labelSelector"), rule.label_selector.as_ref());
        if !seen.insert((&rule.topology_key, when)) {
            problems.duplicate(
                at("{topologyKey, whenUnsatisfiable}"),
                (&rule.topology_key, when),
            );
        }
    }
}
