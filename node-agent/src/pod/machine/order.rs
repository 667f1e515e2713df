//! The order in which a pod's containers start, and which of them start again.
//!
//! Init containers run one at a time, and each must succeed before the next. A *sidecar* is an init
//! container that need only have started, and then stays. The main containers come last.

use k8s_openapi::api::core::v1::{Container as Spec, Pod};

use super::Machine;
use crate::pod::{container::Run, hook::Progress};

fn main_count(pod: &Pod) -> usize {
    pod.spec.as_ref().map_or(0, |spec| spec.containers.len())
}

/// Whether the container at `index` is started again when it exits with `code`.
pub fn restarts(pod: &Pod, index: usize, spec: &Spec, code: i32) -> bool {
    let is_init = index >= main_count(pod);
    match pod
        .spec
        .as_ref()
        .and_then(|spec| spec.restart_policy.as_deref())
    {
        _ if is_init && spec.restart_policy.as_deref() == Some("Always") => true,
        Some("Never") => false,
        Some("OnFailure") => code != 0,
        _ => code != 0 || !is_init,
    }
}

impl Machine {
    /// The main containers have the first places, and the init containers the rest.
    pub fn main_count(&self) -> usize {
        main_count(&self.pod)
    }

    pub(super) fn is_sidecar(&self, index: usize) -> bool {
        index >= self.main_count() && self.spec(index).restart_policy.as_deref() == Some("Always")
    }

    /// Whether an init container has done what those after it wait for.
    pub(super) fn has_made_way(&self, index: usize) -> bool {
        match self.is_sidecar(index) {
            true => self.containers[index].run().is_some_and(Run::has_started),
            false => self.containers[index].final_code() == Some(0),
        }
    }

    pub(super) fn may_start(&self, index: usize) -> bool {
        let mains = self.main_count();
        if index >= mains {
            return self.initialized || (mains..index).all(|earlier| self.has_made_way(earlier));
        }
        let mut earlier = self.containers[..index]
            .iter()
            .filter_map(|container| container.run());
        (self.initialized || mains == self.containers.len())
            && earlier.all(|run| run.post_start == Progress::Done)
    }

    /// Whether an init container has failed for good.
    pub(super) fn cannot_initialize(&self) -> bool {
        let mut inits =
            (self.main_count()..self.containers.len()).filter(|index| !self.is_sidecar(*index));
        inits.any(|index| {
            self.containers[index]
                .final_code()
                .is_some_and(|code| code != 0)
        })
    }

    pub(super) fn mains_are_done(&self) -> bool {
        let mut mains = self.containers[..self.main_count()].iter();
        mains.all(|container| container.final_code().is_some())
    }
}
