//! CronJobs: a Job for each time in a schedule.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::CronJob;
use quorumpi_api::cron::{self, Schedule};

use super::{
    Admission,
    Column::{self, Plain, Wide},
    Kind, cell, job, template,
};

/// A Job's name is its CronJob's and eleven characters more, and must fit into a label.
const MAX_NAME_BYTES: usize = 52;

impl Kind for CronJob {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Schedule"),
        Plain("Timezone"),
        Plain("Suspend"),
        Plain("Active"),
        Plain("Last Schedule"),
        Plain("Age"),
        Wide("Containers"),
        Wide("Images"),
        Wide("Selector"),
    ];

    fn complete(&mut self, _: Option<&Self>, _: &Admission) {
        let spec = self.spec.get_or_insert_default();
        spec.concurrency_policy
            .get_or_insert_with(|| "Allow".into());
        spec.suspend.get_or_insert(false);
        spec.successful_jobs_history_limit.get_or_insert(3);
        spec.failed_jobs_history_limit.get_or_insert(1);
        template::complete(&mut spec.job_template.spec.get_or_insert_default().template);
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let (Some(spec), old) = (&self.spec, old.and_then(|old| old.spec.as_ref())) else {
            return;
        };
        if let Some(job) = &spec.job_template.spec
            && old.is_none_or(|old| old.job_template != spec.job_template)
        {
            job::check_spec(job, "spec.jobTemplate.spec", admission);
            if job.selector.is_some() || job.manual_selector == Some(true) {
                let why = "each Job is given a selector of its own";
                admission
                    .problems
                    .forbidden("spec.jobTemplate.spec.selector", why);
            }
        }
        let problems = &mut admission.problems;
        let name = cell::name(&self.metadata);
        if name.len() > MAX_NAME_BYTES {
            let rule = format!("must be no more than {MAX_NAME_BYTES} characters");
            problems.invalid("metadata.name", name, rule);
        }
        match Schedule::new(&spec.schedule, spec.time_zone.as_deref()) {
            Err(_) if spec.schedule.is_empty() => problems.required("spec.schedule", ""),
            Err(error @ cron::Error::Zone) => {
                problems.invalid("spec.timeZone", &spec.time_zone, error)
            }
            Err(error) => problems.invalid("spec.schedule", &spec.schedule, error),
            Ok(_) => {}
        }
        let policy = spec.concurrency_policy.as_deref();
        problems.one_of(
            "spec.concurrencyPolicy",
            policy,
            &["Allow", "Forbid", "Replace"],
        );
        problems.not_negative(
            "spec.startingDeadlineSeconds",
            spec.starting_deadline_seconds,
        );
        problems.not_negative(
            "spec.successfulJobsHistoryLimit",
            spec.successful_jobs_history_limit,
        );
        problems.not_negative(
            "spec.failedJobsHistoryLimit",
            spec.failed_jobs_history_limit,
        );
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let last = status
            .last_schedule_time
            .map(|last| cell::since(Some(last.0), now));
        let mut cells = vec![
            cell::name(&self.metadata),
            spec.schedule,
            cell::or_none(spec.time_zone.as_deref()),
            if spec.suspend == Some(true) {
                "True"
            } else {
                "False"
            }
            .into(),
            status.active.unwrap_or_default().len().to_string(),
            cell::or_none(last.as_deref()),
            cell::age(&self.metadata, now),
        ];
        cells.extend(template::cells(
            spec.job_template.spec.unwrap_or_default().template,
            None,
        ));
        cells
    }
}
