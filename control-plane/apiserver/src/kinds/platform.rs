//! ClusterOperators, the ClusterVersion and the ClusterConfiguration.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use quorumpi_api::{
    operations::{MAX_EVERY_SECONDS, MAX_KEEP, MIN_EVERY_SECONDS},
    platform::*,
    release::parse_version,
    timing::Profile,
};

use super::{
    Admission,
    Column::{self, Plain},
    Kind, cell,
};
use crate::validation::Problems;

impl Kind for ClusterOperator {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Version"),
        Plain("Available"),
        Plain("Progressing"),
        Plain("Degraded"),
        Plain("Since"),
        Plain("Message"),
    ];

    fn validate(&self, _: Option<&Self>, _: &mut Admission) {}

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let (conditions, version) = (&self.status.conditions, self.status.versions.first());
        vec![
            cell::name(&self.metadata),
            version.map(|it| it.version.clone()).unwrap_or_default(),
            state(conditions, AVAILABLE),
            state(conditions, PROGRESSING),
            state(conditions, DEGRADED),
            since(conditions, AVAILABLE, now),
            news(
                conditions,
                &[(AVAILABLE, false), (DEGRADED, true), (PROGRESSING, true)],
            ),
        ]
    }
}

impl Kind for ClusterVersion {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Version"),
        Plain("Available"),
        Plain("Progressing"),
        Plain("Since"),
        Plain("Status"),
    ];

    fn validate(&self, _: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        only_one(&self.metadata, VERSION_NAME, problems);
        let Some(release) = &self.spec.desired_update else {
            return;
        };
        if let Err(why) = parse_version(&release.version) {
            problems.invalid("spec.desiredUpdate.version", &release.version, why);
        }
        if !release.image.is_empty() && release.digest().is_none() {
            let rule = "must be sha256: and a bundle's checksum; use `quorumpi upgrade start`";
            problems.invalid("spec.desiredUpdate.image", &release.image, rule);
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let (conditions, version) = (&self.status.conditions, self.status.last_completed());
        vec![
            cell::name(&self.metadata),
            version.map(|it| it.version.clone()).unwrap_or_default(),
            state(conditions, AVAILABLE),
            state(conditions, PROGRESSING),
            since(conditions, PROGRESSING, now),
            news(
                conditions,
                &[(PROGRESSING, true), (FAILING, true), (PROGRESSING, false)],
            ),
        ]
    }
}

impl Kind for ClusterConfiguration {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Timing"),
        Plain("Log-Level"),
        Plain("Backups"),
        Plain("Progressing"),
        Plain("Message"),
    ];

    fn validate(&self, _: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        only_one(&self.metadata, CONFIGURATION_NAME, problems);
        let (spec, profiles) = (&self.spec, Profile::ALL.map(|it| it.to_string()));
        let profiles = profiles.each_ref().map(String::as_str);
        problems.one_of("spec.timing", spec.timing.as_deref(), &profiles);
        problems.one_of("spec.logLevel", spec.log_level.as_deref(), LOG_LEVELS);
        let mut within = |field, value: Option<i64>, least: i64, most: i64| {
            if let Some(value) = value.filter(|value| !(least..=most).contains(value)) {
                problems.invalid(field, value, format!("must be from {least} to {most}"));
            }
        };
        let (least, most) = TRIAL_SECONDS.into_inner();
        within("spec.trialSeconds", spec.trial_seconds, least, most);
        let (least, most) = (
            MIN_EVERY_SECONDS.cast_signed(),
            MAX_EVERY_SECONDS.cast_signed(),
        );
        within(
            "spec.backups.everySeconds",
            spec.backups.map(|it| it.every_seconds),
            least,
            most,
        );
        within(
            "spec.backups.keep",
            spec.backups.map(|it| it.keep),
            1,
            MAX_KEEP.into(),
        );
    }

    fn cells(&self, _: Timestamp) -> Vec<String> {
        let (status, backups) = (&self.status, self.spec.backups);
        let backups = backups.map(|it| format!("{} kept, {}s apart", it.keep, it.every_seconds));
        vec![
            cell::name(&self.metadata),
            cell::or_none(status.timing.as_deref()),
            cell::or_none(status.log_level.as_deref()),
            cell::or_none(backups.as_deref()),
            state(&status.conditions, PROGRESSING),
            news(&status.conditions, &[(DEGRADED, true), (PROGRESSING, true)]),
        ]
    }
}

fn only_one(metadata: &ObjectMeta, name: &str, problems: &mut Problems) {
    if metadata.name.as_deref() != Some(name) {
        let rule = format!("a cluster has only one, which is called {name}");
        problems.invalid("metadata.name", &metadata.name, rule);
    }
}

fn state(conditions: &Conditions, type_: &str) -> String {
    let condition = conditions.get(type_);
    condition.map(|it| it.status.clone()).unwrap_or_default()
}

fn since(conditions: &Conditions, type_: &str, now: Timestamp) -> String {
    let time = conditions
        .get(type_)
        .and_then(|it| it.last_transition_time.as_ref());
    cell::since(time.map(|time| time.0), now)
}

/// The message of the first of these conditions that is in its given state.
fn news(conditions: &Conditions, states: &[(&str, bool)]) -> String {
    let mut found = states
        .iter()
        .filter_map(|&(type_, holds)| conditions.when(type_, holds));
    found
        .next()
        .map(|it| it.message.clone())
        .unwrap_or_default()
}
