//! Turns a pod's PriorityClass into its number. A pod cannot simply name a high one, since quotas
//! ration priority by class.

use k8s_openapi::api::{core::v1::PodSpec, scheduling::v1::PriorityClass};
use kube::ResourceExt;

use crate::kinds::priority::PREEMPTION_POLICIES;

fn is_default(class: &&PriorityClass) -> bool {
    class.global_default == Some(true)
}

pub fn resolve(spec: &mut PodSpec, classes: &[PriorityClass]) -> Result<(), String> {
    let class = match &spec.priority_class_name {
        Some(name) => {
            let found = classes.iter().find(|class| class.name_any() == *name);
            Some(found.ok_or_else(|| format!("no PriorityClass with name {name} was found"))?)
        }
        None => classes
            .iter()
            .filter(is_default)
            .min_by_key(|class| class.value),
    };
    let value = class.map_or(0, |class| class.value);
    let policy = class.and_then(|class| class.preemption_policy.as_deref());
    let policy = policy.unwrap_or(PREEMPTION_POLICIES[0]);
    if *spec.priority.get_or_insert(value) != value
        || spec.preemption_policy.get_or_insert(policy.into()) != policy
    {
        return Err(format!(
            "priority and preemptionPolicy must not be provided in pod spec; they come from its \
             priorityClassName, which gives {value} and {policy}"
        ));
    }
    spec.priority_class_name = class.map(ResourceExt::name_any);
    Ok(())
}

pub fn check_default(new: &PriorityClass, classes: &[PriorityClass]) -> Result<(), String> {
    let mut defaults = classes.iter().filter(is_default).map(ResourceExt::name_any);
    match defaults.find(|name| *name != new.name_any()) {
        Some(other) if is_default(&new) => Err(format!(
            "PriorityClass {other} is already marked as default. Only one default can exist"
        )),
        _ => Ok(()),
    }
}
