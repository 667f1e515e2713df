//! Events: notes on what happened to other objects.
//!
//! `events.k8s.io` shows the same objects with some fields renamed.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;

use super::{
    Admission,
    Column::{self, Plain, Wide},
    Kind, Selectable, cell,
    resource::View,
};
use crate::object::Object;

/// Each renamed field, in the core group and in `events.k8s.io`.
const RENAMED: [(&str, &str); 7] = [
    ("count", "deprecatedCount"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("involvedObject", "regarding"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
];

pub const VIEW: View = View {
    show: |stored| Ok(rename(stored, "events.k8s.io/v1", RENAMED)),
    store: |shown, _| Ok(rename(shown, "v1", RENAMED.map(|(old, new)| (new, old)))),
};

pub const NEW_SELECTABLE: &[Selectable] = &[
    renamed("regarding.apiVersion", "involvedObject.apiVersion"),
    renamed("regarding.fieldPath", "involvedObject.fieldPath"),
    renamed("regarding.kind", "involvedObject.kind"),
    renamed("regarding.name", "involvedObject.name"),
    renamed("regarding.namespace", "involvedObject.namespace"),
    renamed(
        "regarding.resourceVersion",
        "involvedObject.resourceVersion",
    ),
    renamed("regarding.uid", "involvedObject.uid"),
    renamed("reportingController", "reportingComponent"),
    Selectable::text("reason"),
    Selectable::text("type"),
];

const fn renamed(name: &'static str, path: &'static str) -> Selectable {
    Selectable {
        name,
        ..Selectable::text(path)
    }
}

fn rename(event: &Object, api_version: &str, names: [(&str, &str); 7]) -> Object {
    let mut event = event.clone();
    for (from, to) in names {
        let value = event.rest.remove(from);
        event.rest.extend(value.map(|value| (to.into(), value)));
    }
    event.rest.insert("apiVersion".into(), api_version.into());
    event
}

impl Kind for Event {
    const COLUMNS: &[Column] = &[
        Plain("Last Seen"),
        Plain("Type"),
        Plain("Reason"),
        Plain("Object"),
        Wide("Subobject"),
        Wide("Source"),
        Plain("Message"),
        Wide("First Seen"),
        Wide("Count"),
        Wide("Name"),
    ];
    const SELECTABLE: &[Selectable] = &[
        Selectable::text("involvedObject.apiVersion"),
        Selectable::text("involvedObject.fieldPath"),
        Selectable::text("involvedObject.kind"),
        Selectable::text("involvedObject.name"),
        Selectable::text("involvedObject.namespace"),
        Selectable::text("involvedObject.resourceVersion"),
        Selectable::text("involvedObject.uid"),
        Selectable::text("reason"),
        Selectable::text("reportingComponent"),
        renamed("source", "source.component"),
        Selectable::text("type"),
    ];

    fn validate(&self, _: Option<&Self>, admission: &mut Admission) {
        // Events about cluster-wide objects live in the default namespace.
        let about = self.involved_object.namespace.as_deref();
        if self.event_time.is_none()
            && about.or(Some("default")) != self.metadata.namespace.as_deref()
        {
            let rule = "does not match event.namespace";
            admission
                .problems
                .invalid("involvedObject.namespace", about.unwrap_or_default(), rule);
        }
        // An Event with an `eventTime` is of the newer sort, which must say who did what, and why.
        for (field, value) in [
            ("reportingComponent", &self.reporting_component),
            ("reportingInstance", &self.reporting_instance),
            ("action", &self.action),
            ("reason", &self.reason),
        ] {
            if self.event_time.is_some() && value.is_none() {
                admission.problems.required(field, "");
            }
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let (about, series) = (
            &self.involved_object,
            self.series.clone().unwrap_or_default(),
        );
        let first = self.first_timestamp.as_ref().map(|time| time.0);
        let first = first.or(self.event_time.as_ref().map(|time| time.0));
        let last = series.last_observed_time.map(|time| time.0);
        let last = last.or(self.last_timestamp.as_ref().map(|time| time.0));
        let source = self.source.clone().unwrap_or_default();
        let source = [
            source.component.or(self.reporting_component.clone()),
            source.host.or(self.reporting_instance.clone()),
        ];
        vec![
            cell::since(last.or(first), now),
            text(&self.type_),
            text(&self.reason),
            format!("{}/{}", text(&about.kind).to_lowercase(), text(&about.name)),
            text(&about.field_path),
            Vec::from_iter(source.into_iter().flatten()).join(", "),
            text(&self.message).trim().into(),
            cell::since(first, now),
            series.count.or(self.count).unwrap_or(1).to_string(),
            cell::name(&self.metadata),
        ]
    }
}
