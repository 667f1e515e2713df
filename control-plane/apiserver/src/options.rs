//! Checks that a request's query parameters make sense together.

use crate::{
    error::{ApiError, Result},
    limits::{MAX_MANAGER_BYTES, MAX_SELECTOR_BYTES},
    patch::PatchType,
    route::{Query, Verb},
    validation::Problems,
};

pub fn check(verb: Verb, patch_type: Option<PatchType>, query: &Query) -> Result<()> {
    let mut problems = Problems::default();
    let kind = match verb {
        Verb::Get => return Ok(()),
        Verb::List | Verb::Watch => {
            check_list(verb == Verb::Watch, query, &mut problems);
            return problems.into_result("meta.k8s.io", "ListOptions", "");
        }
        Verb::Create => "CreateOptions",
        Verb::Update => "UpdateOptions",
        Verb::Patch => "PatchOptions",
        Verb::Delete | Verb::DeleteCollection => "DeleteOptions",
    };
    problems.one_of("dryRun", query.text("dryRun"), &["All"]);
    problems.one_of(
        "fieldValidation",
        query.text("fieldValidation"),
        &["Ignore", "Strict", "Warn"],
    );
    match (query.text("fieldManager"), patch_type) {
        (None, Some(PatchType::Apply)) => {
            problems.required("fieldManager", "is required for apply patch")
        }
        (Some(name), _) if name.contains(char::is_control) => {
            problems.invalid("fieldManager", name, "must have only printable characters");
        }
        (name, _) => {
            problems.at_most_bytes("fieldManager", name.map_or(0, str::len), MAX_MANAGER_BYTES)
        }
    }
    if query.text("force").is_some() && patch_type.is_some_and(|format| format != PatchType::Apply)
    {
        problems.forbidden("force", "may not be specified for non-apply patch");
    }
    problems.into_result("meta.k8s.io", kind, "")
}

fn check_list(is_watch: bool, query: &Query, problems: &mut Problems) {
    const MATCH: &str = "resourceVersionMatch";
    let (matching, version) = (query.text(MATCH), query.text("resourceVersion"));
    let is_streamed = query.text("sendInitialEvents").is_some();
    let mut forbid = |field, is_wrong: bool, why| {
        if is_wrong {
            problems.forbidden(field, why);
        }
    };
    let is_continued = matching.is_some() && query.text("continue").is_some();
    forbid(
        MATCH,
        is_continued,
        "is forbidden when continue is provided",
    );
    if is_watch {
        forbid(
            MATCH,
            is_streamed && matching != Some("NotOlderThan"),
            "sendInitialEvents requires NotOlderThan",
        );
        forbid(
            MATCH,
            !is_streamed && matching.is_some(),
            "is forbidden for watch unless sendInitialEvents is provided",
        );
        problems.one_of(MATCH, matching, &["NotOlderThan"]);
    } else {
        forbid(
            MATCH,
            matching.is_some() && version.is_none(),
            "is forbidden unless resourceVersion is provided",
        );
        forbid(
            MATCH,
            (matching, version) == (Some("Exact"), Some("0")),
            "\"Exact\" is forbidden for resourceVersion \"0\"",
        );
        forbid("sendInitialEvents", is_streamed, "is forbidden for list");
        problems.one_of(MATCH, matching, &["Exact", "NotOlderThan"]);
    }
}

/// A selector is held against every object, so its length is checked before it is even parsed.
pub fn check_selectors(query: &Query) -> Result<()> {
    let is_long = |name: &&str| {
        query
            .text(name)
            .is_some_and(|text| text.len() > MAX_SELECTOR_BYTES)
    };
    match ["labelSelector", "fieldSelector"].into_iter().find(is_long) {
        Some(name) => Err(ApiError::bad_request(format!(
            "a {name} may take {MAX_SELECTOR_BYTES} bytes"
        ))),
        None => Ok(()),
    }
}
