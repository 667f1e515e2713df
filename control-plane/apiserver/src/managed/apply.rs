//! Server-side apply. The writer sends all that it has an opinion on, and the server works out the rest:
//!
//! 1. what the configuration names is set;
//! 2. what this writer named last time, and nobody names now, is removed;
//! 3. if that changes a field that another owns, the request is refused, unless it says `force`.

use http::StatusCode;
use serde_json::{Value, json};

use super::{Owner, Owners, fields::Fields, keep_ownable, parts};
use crate::{
    call::Call,
    error::{ApiError, Result},
    limits::{MAX_ANNOTATION_BYTES, MAX_APPLIERS, MAX_REMARKS},
    object::Object,
};

/// Where `kubectl apply` keeps its last configuration when it works on the client's side.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const KUBECTL: &str = "kubectl";

/// What `config` makes of the `live` object, or of none. Both are as the route shows them.
pub fn apply(call: &Call, config: &Value, live: Option<&Object>) -> Result<Object> {
    let (form, mut writer) = (call.route.form(), Owner::of(call));
    let shape = form.shape();
    let named = parts::named_by(config, shape).map_err(|why| {
        ApiError::bad_request(format!("the configuration cannot be applied: {why}"))
    })?;
    let mut live = live.cloned();
    let record = live
        .as_mut()
        .and_then(|live| live.metadata.managed_fields.take());
    let before = live.as_ref().map_or(Ok(json!({})), Object::to_value)?;
    let mut owners = Owners::read(&record).unwrap_or_default();
    if record.is_none() {
        let unknown = Owner {
            applies: false,
            name: "before-first-apply".into(),
            time: None,
            ..writer.clone()
        };
        owners.update(call, unknown, &json!({}), &before);
    }

    let mut after = parts::merge(before.clone(), config, shape);
    if let Some(last) = owners.take(&writer) {
        let mut owned = named.clone();
        owners.0.iter().for_each(|owner| owned.add(&owner.fields));
        parts::prune(&mut after, &last.fields, &owned, shape);
    }
    let mut object = call.check(after, form)?;

    let mut difference = parts::compare(&before, &object.to_value()?, shape);
    keep_ownable(call, &mut difference.changed);
    keep_ownable(call, &mut difference.removed);
    if call.query.flag("force") != Some(true) {
        let mut contested = difference.changed.clone();
        contested.subtract(&own_on_the_client(call, &before));
        refuse_conflicts(&owners, &contested)?;
    }
    owners.dispossess(&difference);
    writer.fields = named;
    keep_ownable(call, &mut writer.fields);
    owners.0.push(writer);
    if owners.appliers() > MAX_APPLIERS {
        return Err(ApiError::unprocessable(format!(
            "at most {MAX_APPLIERS} managers may apply to one object"
        )));
    }
    object.metadata.managed_fields = owners.into_record();
    renew_last_applied(call, config, &mut object);
    Ok(object)
}

/// The fields that kubectl applied on the client's side, and that nobody has changed since. They are
/// kubectl's to change, so a user can switch to `--server-side` without conflicts.
fn own_on_the_client(call: &Call, live: &Value) -> Fields {
    let text = live["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last = text
        .filter(|_| call.manager == KUBECTL)
        .and_then(|text| serde_json::from_str(text).ok());
    let (last, shape) = (last.unwrap_or(json!({})), call.route.form().shape());
    let mut fields = parts::named_by(&last, shape).unwrap_or_default();
    fields.subtract(&parts::compare(&last, live, shape).changed);
    fields
}

/// Keeps the annotation true, if there is one, so that the user can also switch back.
fn renew_last_applied(call: &Call, config: &Value, object: &mut Object) {
    let Some(annotations) = &mut object.metadata.annotations else {
        return;
    };
    if call.manager == KUBECTL && annotations.remove(LAST_APPLIED).is_some() {
        let mut config = config.clone();
        if let Some(Value::Object(own)) = config.pointer_mut("/metadata/annotations") {
            own.remove(LAST_APPLIED);
        }
        let text = format!("{config}\n");
        let others: usize = annotations
            .iter()
            .map(|(key, value)| key.len() + value.len())
            .sum();
        if others + LAST_APPLIED.len() + text.len() <= MAX_ANNOTATION_BYTES {
            annotations.insert(LAST_APPLIED.into(), text);
        }
    }
}

fn refuse_conflicts(owners: &Owners, changed: &Fields) -> Result<()> {
    let (mut causes, mut lists, mut count) = (Vec::new(), Vec::new(), 0);
    for owner in &owners.0 {
        let contested = owner.fields.shared_with(changed);
        let paths = contested.paths(MAX_REMARKS - causes.len());
        count += contested.count();
        let mut who = format!("{:?}", owner.name);
        who.extend(
            owner
                .subresource
                .iter()
                .map(|part| format!(" with subresource {part:?}")),
        );
        who.extend((!owner.applies).then(|| format!(" using {}", owner.api_version)));
        let message = format!("conflict with {who}");
        let cause =
            |path| json!({"reason": "FieldManagerConflict", "message": message, "field": path});
        causes.extend(paths.iter().map(cause));
        lists.extend((!paths.is_empty()).then_some((who, paths)));
    }
    let message = match &lists[..] {
        [] => return Ok(()),
        [(who, paths)] if count == 1 => format!(
            "Apply failed with 1 conflict: conflict with {who}: {}",
            paths[0]
        ),
        _ => {
            let lists = lists
                .iter()
                .map(|(who, paths)| format!("conflicts with {who}:\n- {}", paths.join("\n- ")));
            format!(
                "Apply failed with {count} conflicts: {}",
                Vec::from_iter(lists).join("\n")
            )
        }
    };
    Err(ApiError::new(StatusCode::CONFLICT, "Conflict", message)
        .with_details(json!({"causes": causes})))
}
