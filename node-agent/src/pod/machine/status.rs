//! The part of a pod's status that its machine knows.

use k8s_openapi::{
    api::core::v1::{
        ContainerState, ContainerStateWaiting, ContainerStatus, PodCondition, PodIP, PodStatus,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};

use super::Machine;
use crate::pod::container::{CREATING, Container, Stage};

/// Why a pod is stopped when its `activeDeadlineSeconds` have passed.
pub const OVERDUE: (&str, &str) = (
    "DeadlineExceeded",
    "Pod was active on the node longer than the specified deadline",
);

impl Machine {
    /// Of the conditions it has only `Initialized`. The others follow from the rest.
    pub fn status(&self) -> PodStatus {
        let (mains, all) = (self.main_count(), self.containers.len());
        let has_code = |container: &Container| container.final_code() == Some(0);
        let phase = match &self.containers[..mains] {
            mains if self.is_finished() && !self.overdue && mains.iter().all(has_code) => {
                "Succeeded"
            }
            _ if self.is_finished() => "Failed",
            mains if mains.iter().any(|container| container.runs == 0) => "Pending",
            _ => "Running",
        };
        let statuses = |range: std::ops::Range<usize>| {
            Vec::from_iter(range.map(|index| self.status_of(index)))
        };
        let address = self.address.filter(|_| self.attached || self.is_finished());
        let (reason, message) = self
            .overdue
            .then(|| (OVERDUE.0.into(), OVERDUE.1.into()))
            .unzip();
        PodStatus {
            phase: Some(phase.into()),
            reason,
            message,
            conditions: Some(vec![self.initialization()]),
            start_time: Some(Time(self.start_time)),
            pod_ip: address.map(|address| address.to_string()),
            pod_ips: address.map(|address| {
                vec![PodIP {
                    ip: address.to_string(),
                }]
            }),
            container_statuses: Some(statuses(0..mains)),
            init_container_statuses: (all > mains).then(|| statuses(mains..all)),
            observed_generation: self.pod.metadata.generation,
            ..PodStatus::default()
        }
    }

    fn status_of(&self, index: usize) -> ContainerStatus {
        let container = &self.containers[index];
        let latest = container
            .runs
            .checked_sub(1)
            .map(|run| self.id_of(index, run));
        let mut status = container.status(self.spec(index), latest);
        let is_untried = match &container.stage {
            Stage::Waiting { why, .. } => why.reason.as_deref() == Some(CREATING),
            _ => container.runs == 0 && self.cannot_initialize(),
        };
        if is_untried && self.containers.len() > self.main_count() {
            let why = ContainerStateWaiting {
                reason: Some("PodInitializing".into()),
                message: None,
            };
            status.state = Some(ContainerState {
                waiting: Some(why),
                ..ContainerState::default()
            });
        }
        if index >= self.main_count() && !self.is_sidecar(index) {
            status.ready = self.has_made_way(index);
        }
        status
    }

    fn initialization(&self) -> PodCondition {
        let has_run = self.initialized
            || (self.is_finished() && self.containers.iter().all(|it| it.runs > 0));
        let inits = (self.main_count()..self.containers.len())
            .filter(|index| !has_run && !self.has_made_way(*index));
        let names = Vec::from_iter(inits.map(|index| self.spec(index).name.as_str())).join(" ");
        let is_met = names.is_empty();
        PodCondition {
            type_: "Initialized".into(),
            status: if is_met { "True" } else { "False" }.into(),
            reason: (!is_met).then(|| "ContainersNotInitialized".into()),
            message: (!is_met).then(|| format!("containers with incomplete status: [{names}]")),
            observed_generation: self.pod.metadata.generation,
            ..PodCondition::default()
        }
    }
}
