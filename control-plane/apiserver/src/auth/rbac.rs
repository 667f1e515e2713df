//! Role-based access control.
//!
//! A *role* lists what may be done, and a *binding* gives a role to users, within one namespace or
//! everywhere. Rights only add up: there is no rule that denies. Nobody may hand out a right that
//! they lack themselves, or the right to edit roles would be the right to do anything.
//!
//! A cluster role with an `aggregationRule` is no different here: a controller writes its rules.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::rbac::v1::{PolicyRule, RoleRef, Subject};
use parking_lot::Mutex;
use quorumpi_store::{Revision, Store};
use serde_json::json;

use super::{MASTERS_GROUP, User};
use crate::{
    call::Call,
    error::{ApiError, Result},
    kinds::{CLUSTER_ROLES, ROLES},
    object::{Object, peek},
};

/// The most single rights that a role is checked for, one by one, before it is handed out.
const MAX_RIGHTS_CHECKED: usize = 20_000;

/// One thing that a user wants to do: a verb on a resource, or on a `path` that is no resource's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Action<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub path: Option<&'a str>,
}

impl Action<'_> {
    fn is_allowed_by(&self, rule: &PolicyRule) -> bool {
        let any = |list: &Option<Vec<String>>, test: &dyn Fn(&str) -> bool| {
            list.iter().flatten().any(|item| item == "*" || test(item))
        };
        if !rule
            .verbs
            .iter()
            .any(|verb| verb == "*" || verb == self.verb)
        {
            return false;
        }
        if let Some(path) = self.path {
            let under = |url: &str| {
                url.strip_suffix('*')
                    .is_some_and(|stem| path.starts_with(stem))
            };
            return any(&rule.non_resource_urls, &|url| url == path || under(url));
        }
        let is_resource = |item: &str| match item.split_once('/') {
            Some((resource, part)) => {
                !part.is_empty()
                    && part == self.subresource
                    && (resource == "*" || resource == self.resource)
            }
            None => item == self.resource && self.subresource.is_empty(),
        };
        let names = rule.resource_names.as_deref().unwrap_or_default();
        any(&rule.api_groups, &|group| group == self.group)
            && any(&rule.resources, &is_resource)
            && (names.is_empty() || (!self.name.is_empty() && names.iter().any(|n| n == self.name)))
    }

    /// Says that `user` may not do this.
    pub fn refusal(&self, user: &User) -> String {
        let Self {
            verb,
            group,
            namespace,
            ..
        } = self;
        if let Some(path) = self.path {
            return format!("User {:?} cannot {verb} path {path:?}", user.name);
        }
        let resource = format!("{}/{}", self.resource, self.subresource);
        let scope = match *namespace {
            "" => "at the cluster scope".into(),
            _ => format!("in the namespace {namespace:?}"),
        };
        let (user, resource) = (&user.name, resource.trim_end_matches('/'));
        format!("User {user:?} cannot {verb} resource {resource:?} in API group {group:?} {scope}")
    }
}

/// Every role and binding, parsed.
#[derive(Default)]
pub struct Policy {
    /// By key.
    roles: HashMap<String, Vec<PolicyRule>>,
    bindings: Vec<Binding>,
}

struct Binding {
    /// Empty if it holds everywhere.
    namespace: String,
    role_key: String,
    subjects: Vec<Subject>,
}

/// The policy as last parsed, with the count and the newest revision of the objects that it came
/// from. Any change to them moves one or the other.
#[derive(Default)]
pub struct PolicyCache(Mutex<((usize, Revision), Arc<Policy>)>);

impl PolicyCache {
    /// The policy in this member's state.
    pub fn current(&self, store: &Store) -> Result<Arc<Policy>> {
        let entries = store.local().list(&format!("/{}/", ROLES.group)).entries;
        let newest = entries.iter().map(|entry| entry.revision).max();
        let stamp = (entries.len(), newest.unwrap_or_default());
        let mut cached = self.0.lock();
        if cached.0 != stamp {
            let mut policy = Policy::default();
            for entry in &entries {
                if let Some(role) = peek(&entry.value, "roleRef")? {
                    let namespace: String =
                        peek(&entry.value, "metadata.namespace")?.unwrap_or_default();
                    let subjects = peek(&entry.value, "subjects")?.unwrap_or_default();
                    let role_key = role_key(&role, &namespace);
                    policy.bindings.push(Binding {
                        namespace,
                        role_key,
                        subjects,
                    });
                } else {
                    let rules = peek(&entry.value, "rules")?.unwrap_or_default();
                    policy.roles.insert(entry.key.clone(), rules);
                }
            }
            *cached = (stamp, Arc::new(policy));
        }
        Ok(cached.1.clone())
    }
}

fn role_key(role: &RoleRef, namespace: &str) -> String {
    match role.kind.as_str() {
        "Role" => ROLES.key(namespace, &role.name),
        _ => CLUSTER_ROLES.key("", &role.name),
    }
}

impl Binding {
    fn includes(&self, user: &User) -> bool {
        self.subjects
            .iter()
            .any(|subject| match subject.kind.as_str() {
                "User" => subject.name == user.name,
                "Group" => user.is_in(&subject.name),
                _ => {
                    let namespace = subject.namespace.as_ref().unwrap_or(&self.namespace);
                    user.as_service_account() == Some((namespace, &subject.name))
                }
            })
    }
}

impl Policy {
    /// The rules that `user` holds in `namespace`.
    pub fn rules(&self, user: &User, namespace: &str) -> impl Iterator<Item = &PolicyRule> {
        let in_scope = self
            .bindings
            .iter()
            .filter(move |b| b.namespace.is_empty() || b.namespace == namespace);
        let held = in_scope.filter(move |binding| binding.includes(user));
        held.filter_map(|binding| self.roles.get(&binding.role_key))
            .flatten()
    }

    pub fn allows(&self, user: &User, action: &Action<'_>) -> bool {
        user.is_in(MASTERS_GROUP)
            || self
                .rules(user, action.namespace)
                .any(|rule| action.is_allowed_by(rule))
    }

    /// Checks that `user` holds every right that `rules` give in `namespace`.
    fn covers(&self, user: &User, namespace: &str, rules: &[PolicyRule]) -> Result<(), String> {
        let rights = rules.iter().flat_map(|rule| rights(rule, namespace));
        for (index, right) in rights.enumerate() {
            if index == MAX_RIGHTS_CHECKED {
                return Err(format!(
                    "the role gives more than {MAX_RIGHTS_CHECKED} rights"
                ));
            } else if !self.allows(user, &right) {
                return Err(right.refusal(user));
            }
        }
        Ok(())
    }
}

/// Each single right in a rule.
fn rights<'a>(rule: &'a PolicyRule, namespace: &'a str) -> impl Iterator<Item = Action<'a>> {
    let each = |list: &'a Option<Vec<String>>| list.iter().flatten().map(String::as_str);
    let names =
        move || each(&rule.resource_names).chain(rule.resource_names.is_none().then_some(""));
    let on_resources = each(&rule.api_groups).flat_map(move |group| {
        each(&rule.resources).flat_map(move |resource| {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            names().map(move |name| Action {
                group,
                resource,
                subresource,
                name,
                ..Action::default()
            })
        })
    });
    let on_paths = each(&rule.non_resource_urls).map(|path| Action {
        path: Some(path),
        ..Action::default()
    });
    let targets = on_resources.chain(on_paths);
    targets.flat_map(move |target| {
        rule.verbs.iter().map(move |verb| Action {
            verb,
            namespace,
            ..target
        })
    })
}

/// Refuses a role or a binding that gives more than its writer holds, unless the writer has been
/// given the verb `escalate` or `bind` for that role.
pub fn check_escalation(call: &Call, new: &Object, old: Option<&Object>) -> Result<()> {
    let (resource, namespace) = (call.route.resource, call.route.namespace.as_str());
    if resource.group != ROLES.group || old.is_some_and(|old| old.rest == new.rest) {
        return Ok(());
    }
    let policy = call.server.policy.current(&call.server.store)?;
    let may = |verb, resource, name| {
        let action = Action {
            verb,
            group: ROLES.group,
            resource,
            namespace,
            name,
            ..Action::default()
        };
        policy.allows(&call.user, &action)
    };
    let stored = new.to_stored()?;
    let rules = if let Some(role) = peek::<RoleRef>(&stored, "roleRef")? {
        let roles = if role.kind == ROLES.kind {
            &ROLES
        } else {
            &CLUSTER_ROLES
        };
        if may("bind", roles.plural, &role.name) {
            return Ok(());
        }
        let rules = policy.roles.get(&role_key(&role, namespace)).cloned();
        rules.ok_or_else(|| ApiError::not_found(roles, &role.name))?
    } else if may("escalate", resource.plural, &call.route.name) {
        return Ok(());
    } else if [Some(new), old]
        .iter()
        .flatten()
        .any(|role| role.rest.contains_key("aggregationRule"))
    {
        // It could gather any right at all.
        let all = json!([{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}, {"verbs": ["*"], "nonResourceURLs": ["*"]}]);
        serde_json::from_value(all)?
    } else {
        peek(&stored, "rules")?.unwrap_or_default()
    };
    policy.covers(&call.user, namespace, &rules).map_err(|missing| {
        let user = &call.user.name;
        let why = format!("user {user:?} is attempting to grant RBAC permissions not currently held: {missing}");
        ApiError::forbidden(resource, new.name(), why)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_allows_what_it_names_and_no_more() {
        let scale = Action {
            verb: "get",
            group: "apps",
            resource: "deployments",
            subresource: "scale",
            name: "web",
            ..Action::default()
        };
        for (resources, names, allowed) in [
            ("*", vec![], true),
            ("*/scale", vec![], true),
            ("deployments/scale", vec!["web"], true),
            ("deployments/scale", vec!["db"], false),
            ("deployments/scale", vec!["*"], false),
            ("deployments/*", vec![], false),
            ("deployments", vec![], false),
        ] {
            let rule = json!({"verbs": ["get"], "apiGroups": ["apps"], "resources": [resources], "resourceNames": names});
            let rule = serde_json::from_value(rule).unwrap();
            assert_eq!(scale.is_allowed_by(&rule), allowed, "{rule:?}");
            assert!(
                !Action {
                    verb: "update",
                    ..scale
                }
                .is_allowed_by(&rule)
            );
            assert!(
                !Action {
                    path: Some("/api"),
                    ..scale
                }
                .is_allowed_by(&rule)
            );
        }
    }
}
