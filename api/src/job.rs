//! Questions that the API server and the controllers ask of a Job.

use k8s_openapi::api::batch::v1::{Job, JobCondition, JobSpec};

/// Whether each of its pods is given an index.
pub fn is_indexed(spec: &JobSpec) -> bool {
    spec.completion_mode.as_deref() == Some("Indexed")
}

/// The Job's condition of one type, if it is true.
pub fn condition<'a>(job: &'a Job, type_: &str) -> Option<&'a JobCondition> {
    let mut conditions = job.status.as_ref()?.conditions.as_ref()?.iter();
    conditions.find(|known| known.type_ == type_ && known.status == "True")
}

/// The condition that says how the Job ended, if it has: `Complete` or `Failed`.
pub fn outcome(job: &Job) -> Option<&JobCondition> {
    condition(job, "Complete").or_else(|| condition(job, "Failed"))
}
