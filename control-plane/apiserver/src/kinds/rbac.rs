//! Roles and bindings as objects. What they mean is in `auth::rbac`.

use jiff::Timestamp;
use k8s_openapi::{
    Resource,
    api::rbac::v1::{
        ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{
    Admission,
    Column::{self, Plain, Wide},
    Kind, cell,
};
use crate::validation::{NameRule, Problems};

const ROLE_COLUMNS: &[Column] = &[Plain("Name"), Plain("Created At")];
const BINDING_COLUMNS: &[Column] = &[
    Plain("Name"),
    Plain("Role"),
    Plain("Age"),
    Wide("Users"),
    Wide("Groups"),
    Wide("ServiceAccounts"),
];

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Namespace,
    Cluster,
}

impl Kind for Role {
    const COLUMNS: &[Column] = ROLE_COLUMNS;

    fn validate(&self, _: Option<&Self>, admission: &mut Admission) {
        check_rules(
            self.rules.as_deref(),
            Scope::Namespace,
            &mut admission.problems,
        );
    }

    fn cells(&self, _: Timestamp) -> Vec<String> {
        role_cells(&self.metadata)
    }
}

impl Kind for ClusterRole {
    const COLUMNS: &[Column] = ROLE_COLUMNS;

    fn validate(&self, _: Option<&Self>, admission: &mut Admission) {
        check_rules(
            self.rules.as_deref(),
            Scope::Cluster,
            &mut admission.problems,
        );
        if let Some(rule) = &self.aggregation_rule {
            let field = "aggregationRule.clusterRoleSelectors";
            let selectors = rule.cluster_role_selectors.as_deref().unwrap_or_default();
            if selectors.is_empty() {
                admission
                    .problems
                    .required(field, "at least one is required");
            }
            for (index, selector) in selectors.iter().enumerate() {
                admission
                    .problems
                    .selector(format!("{field}[{index}]"), Some(selector));
            }
        }
    }

    fn cells(&self, _: Timestamp) -> Vec<String> {
        role_cells(&self.metadata)
    }
}

impl Kind for RoleBinding {
    const COLUMNS: &[Column] = BINDING_COLUMNS;

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        complete_binding(&mut self.role_ref, &mut self.subjects);
    }

    fn validate(&self, old: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        check_role_ref(
            &self.role_ref,
            old.map(|old| &old.role_ref),
            Scope::Namespace,
            problems,
        );
        check_subjects(self.subjects.as_deref(), Scope::Namespace, problems);
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        binding_cells(
            &self.metadata,
            &self.role_ref,
            self.subjects.as_deref(),
            now,
        )
    }
}

impl Kind for ClusterRoleBinding {
    const COLUMNS: &[Column] = BINDING_COLUMNS;

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        complete_binding(&mut self.role_ref, &mut self.subjects);
    }

    fn validate(&self, old: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        check_role_ref(
            &self.role_ref,
            old.map(|old| &old.role_ref),
            Scope::Cluster,
            problems,
        );
        check_subjects(self.subjects.as_deref(), Scope::Cluster, problems);
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        binding_cells(
            &self.metadata,
            &self.role_ref,
            self.subjects.as_deref(),
            now,
        )
    }
}

fn check_rules(rules: Option<&[PolicyRule]>, scope: Scope, problems: &mut Problems) {
    for (index, rule) in rules.unwrap_or_default().iter().enumerate() {
        let field = |name| format!("rules[{index}].{name}");
        if rule.verbs.is_empty() {
            problems.required(field("verbs"), "verbs must contain at least one value");
        }
        if let Some(urls) = &rule.non_resource_urls {
            if scope == Scope::Namespace {
                problems.invalid(
                    field("nonResourceURLs"),
                    urls,
                    "only a ClusterRole can name URLs",
                );
            } else if rule.api_groups.is_some()
                || rule.resources.is_some()
                || rule.resource_names.is_some()
            {
                problems.invalid(
                    field("nonResourceURLs"),
                    urls,
                    "a rule names URLs or resources, not both",
                );
            }
            continue;
        }
        if rule.api_groups.is_none() {
            problems.required(
                field("apiGroups"),
                "name at least one API group; the core group is \"\"",
            );
        }
        if rule.resources.is_none() {
            problems.required(field("resources"), "name at least one resource");
        }
    }
}

fn complete_binding(role: &mut RoleRef, subjects: &mut Option<Vec<Subject>>) {
    if role.api_group.is_empty() {
        role.api_group = Role::GROUP.into();
    }
    for subject in subjects
        .iter_mut()
        .flatten()
        .filter(|s| s.kind != "ServiceAccount")
    {
        subject.api_group.get_or_insert_with(|| Role::GROUP.into());
    }
}

fn check_role_ref(role: &RoleRef, old: Option<&RoleRef>, scope: Scope, problems: &mut Problems) {
    let kinds: &[&str] = match scope {
        Scope::Namespace => &[Role::KIND, ClusterRole::KIND],
        Scope::Cluster => &[ClusterRole::KIND],
    };
    problems.one_of("roleRef.apiGroup", Some(&role.api_group), &[Role::GROUP]);
    problems.one_of("roleRef.kind", Some(&role.kind), kinds);
    problems.name("roleRef.name", Some(&role.name), NameRule::PathSegment);
    if old.is_some_and(|old| old != role) {
        problems.invalid("roleRef", role, "cannot change roleRef");
    }
}

fn check_subjects(subjects: Option<&[Subject]>, scope: Scope, problems: &mut Problems) {
    for (index, subject) in subjects.unwrap_or_default().iter().enumerate() {
        let field = |name| format!("subjects[{index}].{name}");
        problems.one_of(
            field("kind"),
            Some(&subject.kind),
            &["ServiceAccount", "User", "Group"],
        );
        if subject.kind == "ServiceAccount" {
            problems.name(field("name"), Some(&subject.name), NameRule::Subdomain);
            problems.one_of(field("apiGroup"), subject.api_group.as_deref(), &[""]);
            if scope == Scope::Cluster && subject.namespace.is_none() {
                problems.required(field("namespace"), "");
            }
        } else {
            problems.one_of(
                field("apiGroup"),
                subject.api_group.as_deref(),
                &[Role::GROUP],
            );
            if subject.name.is_empty() {
                problems.required(field("name"), "");
            }
        }
    }
}

fn role_cells(metadata: &ObjectMeta) -> Vec<String> {
    let created = metadata
        .creation_timestamp
        .as_ref()
        .map(|time| format!("{:.0}", time.0));
    vec![cell::name(metadata), created.unwrap_or_default()]
}

fn binding_cells(
    metadata: &ObjectMeta,
    role: &RoleRef,
    subjects: Option<&[Subject]>,
    now: Timestamp,
) -> Vec<String> {
    let of_kind = |kind: &str| {
        let subjects = subjects
            .unwrap_or_default()
            .iter()
            .filter(|subject| subject.kind == kind);
        let names = subjects.map(|subject| match &subject.namespace {
            Some(namespace) => format!("{namespace}/{}", subject.name),
            None if kind == "ServiceAccount" => format!("/{}", subject.name),
            None => subject.name.clone(),
        });
        Vec::from_iter(names).join(", ")
    };
    vec![
        cell::name(metadata),
        format!("{}/{}", role.kind, role.name),
        cell::age(metadata, now),
        of_kind("User"),
        of_kind("Group"),
        of_kind("ServiceAccount"),
    ]
}
