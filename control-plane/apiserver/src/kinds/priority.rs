//! PriorityClasses: names for the numbers by which the scheduler ranks pods.

use jiff::Timestamp;
use k8s_openapi::api::scheduling::v1::PriorityClass;

use super::{
    Admission,
    Column::{self, Plain},
    Kind, cell,
};

/// The classes that every cluster has, which rank above any of its users'.
pub const BUILT_IN: [(&str, i32); 2] = [
    ("system-cluster-critical", 2_000_000_000),
    ("system-node-critical", 2_000_001_000),
];
const HIGHEST_FOR_USERS: i32 = 1_000_000_000;
/// What a pod may do when there is no room for it. The first is the default.
pub const PREEMPTION_POLICIES: &[&str] = &["PreemptLowerPriority", "Never"];

impl Kind for PriorityClass {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Value"),
        Plain("Global-Default"),
        Plain("Age"),
        Plain("PreemptionPolicy"),
    ];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        self.preemption_policy
            .get_or_insert_with(|| PREEMPTION_POLICIES[0].into());
    }

    fn validate(&self, old: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        let name = cell::name(&self.metadata);
        if !name.starts_with("system-") {
            problems.between(
                "value",
                Some(self.value),
                i32::MIN.into(),
                HIGHEST_FOR_USERS.into(),
            );
        } else if !BUILT_IN.contains(&(&name, self.value)) {
            let why = "priority class names with 'system-' prefix are reserved for system use only";
            problems.forbidden("metadata.name", why);
        }
        problems.one_of(
            "preemptionPolicy",
            self.preemption_policy.as_deref(),
            PREEMPTION_POLICIES,
        );
        if let Some(old) = old {
            if self.value != old.value {
                problems.forbidden("value", "field is immutable");
            }
            problems.immutable(
                "preemptionPolicy",
                &self.preemption_policy,
                &old.preemption_policy,
            );
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        vec![
            cell::name(&self.metadata),
            self.value.to_string(),
            self.global_default.unwrap_or(false).to_string(),
            cell::age(&self.metadata, now),
            self.preemption_policy.clone().unwrap_or_default(),
        ]
    }
}
