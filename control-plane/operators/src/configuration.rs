//! How far the cluster's settings have got, and what follows from them for pods that already run.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Toleration};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use quorumpi_api::{
    alert::tame,
    board::Report,
    platform::{ClusterConfiguration, ConfigurationStatus, DEGRADED, PROGRESSING},
    pod, taint,
    timing::Profile,
};
use serde_json::json;

use crate::{
    rollout::Progress,
    seen::{Seen, common},
};

/// What a setting reads as while the members differ in it.
const MIXED: &str = "mixed";

pub fn status(
    object: &ClusterConfiguration,
    progress: &Progress,
    seen: &Seen,
    now: Timestamp,
) -> ConfigurationStatus {
    let members = Vec::from_iter(seen.reports().filter(|(it, _)| it.is_member));
    let shared = |setting: fn(&Report) -> &str| {
        let values = members.iter().map(|(_, report)| setting(report));
        members
            .first()
            .map(|_| tame(common(values).unwrap_or(MIXED)))
    };
    let mut status = ConfigurationStatus {
        observed_generation: object.metadata.generation,
        timing: shared(|report| &report.timing),
        log_level: shared(|report| report.setup.log_level()),
        conditions: object.status.conditions.clone(),
    };
    let mut set = |type_, holds, why: (&str, &str)| status.conditions.set(type_, holds, why, now);
    let (all, left) = (seen.reports().count(), progress.unconfigured.len());
    if progress.misconfigured.is_none() && (left > 0 || progress.is_setting) {
        let news = format!(
            "{} of {all} boards have the settings, {}",
            all - left,
            progress.news
        );
        set(PROGRESSING, true, ("RollingOut", &news));
    } else {
        set(PROGRESSING, false, ("AsExpected", ""));
    }
    match &progress.misconfigured {
        Some(why) => set(DEGRADED, true, ("BoardFailed", why)),
        None => set(DEGRADED, false, ("AsExpected", "")),
    }
    status
}

/// The profile that every member has just come to have.
pub fn new_profile(old: &ConfigurationStatus, new: &ConfigurationStatus) -> Option<Profile> {
    let timing = new.timing.as_ref()?;
    old.timing.as_ref().filter(|old| *old != timing)?;
    timing.parse().ok()
}

/// A pod's tolerations with the profile's defaults in place of other defaults, if that changes any.
pub fn retimed(pod: &Pod, profile: Profile) -> Option<Vec<Toleration>> {
    let own = pod.annotations().get(taint::OWN_TOLERATIONS);
    let retime = |toleration: &Toleration| match taint::looks_default(toleration) {
        Some(key) if own.is_none_or(|own| !own.contains(key)) => {
            taint::default_toleration(key, profile.timing().default_toleration)
        }
        _ => toleration.clone(),
    };
    let old = pod.spec.as_ref()?.tolerations.as_ref()?;
    let new = Vec::from_iter(old.iter().map(retime));
    (new != *old && pod::is_active(pod)).then_some(new)
}

/// Gives every pod the profile's defaults. One that refuses does not hold up the rest.
pub async fn retime_pods(client: &Client, profile: Profile) -> kube::Result<()> {
    let pods = Api::<Pod>::all(client.clone())
        .list(&Default::default())
        .await?;
    for pod in &pods {
        let Some(tolerations) = retimed(pod, profile) else {
            continue;
        };
        let patch = json!({"metadata": {"uid": pod.uid()}, "spec": {"tolerations": tolerations}});
        let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        match api
            .patch(
                &pod.name_any(),
                &PatchParams::default(),
                &Patch::Merge(patch),
            )
            .await
        {
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404 | 422) => {
                tracing::debug!(
                    pod = pod.name_any(),
                    status.message,
                    "a pod keeps its tolerations"
                );
            }
            outcome => drop(outcome?),
        }
    }
    Ok(())
}
