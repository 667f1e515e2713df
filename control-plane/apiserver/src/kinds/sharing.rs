//! LimitRanges and ResourceQuotas, by which several people share a cluster. The first bounds each
//! pod, and the second a namespace's sum. `admission` enforces both.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{LimitRange, LimitRangeItem, ResourceQuota},
    apimachinery::pkg::api::resource::Quantity,
};
use quorumpi_api::{quantity::Amount, quota::SCOPES, resources};

use super::{
    Admission,
    Column::{self, Plain},
    Kind, cell,
};
use crate::validation::Problems;

type Quantities = Option<BTreeMap<String, Quantity>>;

/// What a quota may name without a prefix such as `count/` or `requests.`.
const PLAIN_NAMES: &[&str] = &[
    "configmaps",
    "cpu",
    "ephemeral-storage",
    "limits.cpu",
    "limits.ephemeral-storage",
    "limits.memory",
    "memory",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "requests.cpu",
    "requests.ephemeral-storage",
    "requests.memory",
    "requests.storage",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
];

impl Kind for LimitRange {
    const COLUMNS: &[Column] = &[Plain("Name"), Plain("Created At")];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        let fill = |unset: &mut Quantities, from: &Quantities| {
            for (name, amount) in from.clone().into_iter().flatten() {
                unset.get_or_insert_default().entry(name).or_insert(amount);
            }
        };
        let items = self.spec.iter_mut().flat_map(|spec| &mut spec.limits);
        for item in items.filter(|item| item.type_ == "Container") {
            fill(&mut item.default, &item.max);
            fill(&mut item.default_request, &item.default);
            fill(&mut item.default_request, &item.min);
        }
    }

    fn validate(&self, _: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        let mut types = HashSet::new();
        for (index, item) in self.spec.iter().flat_map(|spec| &spec.limits).enumerate() {
            let path = format!("spec.limits[{index}]");
            let known = ["Container", "PersistentVolumeClaim", "Pod"];
            problems.among(format!("{path}.type"), Some(&item.type_), &known);
            if item.type_ == "PersistentVolumeClaim" && item.min.is_none() && item.max.is_none() {
                problems.required(
                    format!("{path}.limits"),
                    "a minimum or a maximum of storage is required",
                );
            }
            if !types.insert(&item.type_) {
                problems.duplicate(format!("{path}.type"), &item.type_);
            }
            check_bounds(item, &path, problems);
        }
    }

    fn cells(&self, _: Timestamp) -> Vec<String> {
        let created = self.metadata.creation_timestamp.as_ref();
        vec![
            cell::name(&self.metadata),
            created.map(|time| time.0.to_string()).unwrap_or_default(),
        ]
    }
}

fn check_bounds(item: &LimitRangeItem, path: &str, problems: &mut Problems) {
    if item.type_ == "Pod" && (item.default.is_some() || item.default_request.is_some()) {
        problems.forbidden(
            format!("{path}.default"),
            "may not be specified when `type` is 'Pod'",
        );
    }
    let rising = [
        ("min", &item.min),
        ("defaultRequest", &item.default_request),
        ("default", &item.default),
        ("max", &item.max),
    ];
    let mut floors = BTreeMap::<String, (&str, Amount)>::new();
    for (list, amounts) in rising {
        for (name, amount) in resources::parse(amounts.as_ref()) {
            let zero = ("the least", Amount::default());
            let (lower, floor) = floors.insert(name.clone(), (list, amount)).unwrap_or(zero);
            if floor > amount {
                let rule = format!("{lower} value {floor} is greater than {list} value {amount}");
                problems.invalid(format!("{path}.{list}[{name}]"), amount.to_string(), rule);
            }
        }
    }
    for (name, ratio) in resources::parse(item.max_limit_request_ratio.as_ref()) {
        if ratio.milli() < 1000 {
            let field = format!("{path}.maxLimitRequestRatio[{name}]");
            problems.invalid(field, ratio.to_string(), "must not be less than 1");
        }
    }
}

impl Kind for ResourceQuota {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Request"),
        Plain("Limit"),
        Plain("Age"),
    ];

    fn validate(&self, old: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        let spec = self.spec.clone().unwrap_or_default();
        for (name, amount) in spec.hard.iter().flatten() {
            let field = format!("spec.hard[{name}]");
            if !name.contains('/') && !name.contains("hugepages-") {
                problems.among(&field, Some(name), PLAIN_NAMES);
            }
            if amount.0.starts_with('-') {
                problems.invalid(field, amount, "must be greater than or equal to 0");
            }
        }
        for scope in spec.scopes.iter().flatten() {
            problems.among("spec.scopes", Some(scope), SCOPES);
            let is_countable = |name: &&String| {
                *name == "pods"
                    || (scope != "BestEffort"
                        && (name.ends_with("cpu") || name.ends_with("memory")))
            };
            let mut plain = spec
                .hard
                .iter()
                .flat_map(|hard| hard.keys())
                .filter(|name| !name.contains('/'));
            if let Some(name) =
                plain.find(|name| scope != "VolumeAttributesClass" && !is_countable(name))
            {
                problems.invalid(
                    "spec.scopes",
                    scope,
                    format!("this scope cannot be applied to {name}"),
                );
            } else if spec
                .scopes
                .iter()
                .flatten()
                .any(|other| other.strip_prefix("Not") == Some(scope))
            {
                problems.invalid("spec.scopes", scope, "conflicting scopes");
            }
        }
        for test in spec
            .scope_selector
            .iter()
            .flat_map(|s| &s.match_expressions)
            .flatten()
        {
            let at = |field| format!("spec.scopeSelector.matchExpressions.{field}");
            problems.one_of(at("scopeName"), Some(&test.scope_name), SCOPES);
            let operators: &[&str] = match test.scope_name.as_str() {
                "PriorityClass" => &["In", "NotIn", "Exists", "DoesNotExist"],
                _ => &["Exists"],
            };
            problems.one_of(at("operator"), Some(&test.operator), operators);
        }
        if let Some(old) = old {
            let before = old.spec.as_ref().and_then(|spec| spec.scopes.clone());
            problems.immutable("spec.scopes", &spec.scopes, &before);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        let used = resources::parse(status.used.as_ref());
        let column = |limits: bool| {
            let hard = status.hard.iter().flatten();
            let hard = hard.filter(|(name, _)| name.starts_with("limits.") == limits);
            let parts = hard.map(|(name, hard)| {
                format!(
                    "{name}: {}/{}",
                    used.get(name).copied().unwrap_or_default(),
                    hard.0
                )
            });
            Vec::from_iter(parts).join(", ")
        };
        vec![
            cell::name(&self.metadata),
            column(false),
            column(true),
            cell::age(&self.metadata, now),
        ]
    }
}
