//! What all workloads share: a pod template, and a selector that must match the template's labels,
//! or the controller would never find the pods that it made.

use k8s_openapi::{
    api::core::v1::PodTemplateSpec,
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use quorumpi_api::selector::Selector;

use super::{Admission, pod};
use crate::validation::Problems;

pub fn complete(template: &mut PodTemplateSpec) {
    pod::defaults::complete_spec(template.spec.get_or_insert_default());
}

/// Checks the template of pods that are to run for ever.
pub fn check_replicas(
    template: &PodTemplateSpec,
    selector: &LabelSelector,
    admission: &mut Admission,
) {
    check_selector(template, selector, &mut admission.problems);
    check(template, "spec.template", &["Always"], admission);
    if template
        .spec
        .iter()
        .any(|spec| spec.active_deadline_seconds.is_some())
    {
        let why = "a replica would only be replaced when its deadline passed";
        admission
            .problems
            .forbidden("spec.template.spec.activeDeadlineSeconds", why);
    }
}

pub fn check(
    template: &PodTemplateSpec,
    path: &str,
    restart_policies: &[&str],
    admission: &mut Admission,
) {
    let (metadata, problems) = (
        template.metadata.clone().unwrap_or_default(),
        &mut admission.problems,
    );
    problems.labels_and_annotations(&format!("{path}.metadata"), &metadata);
    let Some(spec) = &template.spec else { return };
    // A policy that no pod can have is reported with the rest of the pod's mistakes.
    let policy = spec.restart_policy.as_deref();
    let policy = policy.filter(|policy| ["Always", "OnFailure", "Never"].contains(policy));
    problems.one_of(
        format!("{path}.spec.restartPolicy"),
        policy,
        restart_policies,
    );
    pod::check(&metadata, spec, &format!("{path}."), admission);
}

pub fn check_selector(
    template: &PodTemplateSpec,
    selector: &LabelSelector,
    problems: &mut Problems,
) {
    let labels = template.metadata.as_ref().and_then(|m| m.labels.clone());
    let labels = labels.unwrap_or_default();
    match Selector::try_from(selector) {
        Err(_) => problems.selector("spec.selector", Some(selector)),
        Ok(selector) if selector.is_empty() => problems.required("spec.selector", ""),
        Ok(selector) if selector.matches(&labels) => {}
        Ok(_) => {
            let rule = "`selector` does not match template `labels`";
            problems.invalid("spec.template.metadata.labels", labels, rule);
        }
    }
}

/// Checks a number or percentage of pods, and returns it. Only a surge can be above 100%.
pub fn check_portion(
    field: &str,
    portion: Option<&IntOrString>,
    is_capped: bool,
    problems: &mut Problems,
) -> Option<u32> {
    let size = match portion? {
        IntOrString::Int(count) => u32::try_from(*count).ok(),
        IntOrString::String(text) => text.strip_suffix('%').and_then(|n| n.parse().ok()),
    };
    if size.is_none() {
        let rule = "must be a number of pods or a percentage, such as 1 or '25%'";
        problems.invalid(field, portion, rule);
    } else if is_capped && matches!(portion, Some(IntOrString::String(_))) && size > Some(100) {
        problems.invalid(field, portion, "must not be greater than 100%");
    }
    size
}

/// The columns Containers, Images and Selector.
pub fn cells(template: PodTemplateSpec, selector: Option<&LabelSelector>) -> [String; 3] {
    let containers = template.spec.unwrap_or_default().containers.into_iter();
    let (names, images): (Vec<_>, Vec<_>) = containers
        .map(|c| (c.name, c.image.unwrap_or_default()))
        .unzip();
    let selector = match selector.map(Selector::try_from) {
        None => "<none>".into(),
        Some(parsed) => parsed.map_or("<invalid>".into(), |s| s.to_string()),
    };
    [names.join(","), images.join(","), selector]
}
