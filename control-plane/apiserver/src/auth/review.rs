//! The questions that users ask about themselves, as `kubectl auth whoami` and `kubectl auth can-i`
//! do, and those that a program in a pod asks about its own clients.
//!
//! Each is posted like an object, and comes back with its `status` filled in. None is stored.

use k8s_openapi::api::{
    authentication::v1::TokenReviewSpec, authorization::v1::SubjectAccessReviewSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{User, check_standing, rbac::Action, token};
use crate::{
    call::Call,
    error::{ApiError, Result},
    kinds::{ACCESS_REVIEWS, IDENTITY_REVIEWS, RULES_REVIEWS, TOKEN_REVIEWS},
    output::{self, Response},
    validation::Problems,
};

pub fn answer(call: &Call) -> Result<Response> {
    let (resource, mut review) = (call.route.resource, call.decode(call.route.form())?);
    let spec = review.rest.get("spec").unwrap_or_default();
    let status = if resource.is(&IDENTITY_REVIEWS) {
        json!({"userInfo": call.user.info()})
    } else if resource.is(&RULES_REVIEWS) {
        rules(call, spec["namespace"].as_str())?
    } else if resource.is(&TOKEN_REVIEWS) {
        identity(call, TokenReviewSpec::deserialize(spec)?)?
    } else {
        access(call, SubjectAccessReviewSpec::deserialize(spec)?)?
    };
    review.metadata.creation_timestamp = resource
        .is(&IDENTITY_REVIEWS)
        .then(|| Time(call.server.now()));
    review.rest.insert("status".into(), status);
    output::created(&review.to_value()?)
}

fn rules(call: &Call, namespace: Option<&str>) -> Result<Value> {
    let namespace = namespace.ok_or_else(|| ApiError::bad_request("no namespace on request"))?;
    let policy = call.server.policy.current(&call.server.store)?;
    let (on_paths, on_resources): (Vec<_>, Vec<_>) = policy
        .rules(&call.user, namespace)
        .partition(|rule| rule.non_resource_urls.is_some());
    Ok(json!({"resourceRules": on_resources, "nonResourceRules": on_paths, "incomplete": false}))
}

fn identity(call: &Call, question: TokenReviewSpec) -> Result<Value> {
    let token = question
        .token
        .ok_or_else(|| ApiError::bad_request("token is required for TokenReview"))?;
    let found = token::identify(
        &call.server,
        &token,
        &question.audiences.unwrap_or(vec![token::ISSUER.into()]),
    );
    Ok(
        match found.and_then(|found| check_standing(&call.server, &found.0).map(|()| found)) {
            Ok((user, audiences)) => {
                json!({"authenticated": true, "user": user.info(), "audiences": audiences})
            }
            Err(refusal) => json!({"user": {}, "error": refusal.message}),
        },
    )
}

fn access(call: &Call, mut question: SubjectAccessReviewSpec) -> Result<Value> {
    let (resource, mut problems) = (call.route.resource, Problems::default());
    let user = match (
        resource.is(&ACCESS_REVIEWS),
        question.user.take(),
        question.groups.take(),
    ) {
        (true, ..) => call.user.clone(),
        (_, name, groups) => {
            if name.is_none() && groups.is_none() {
                problems.invalid(
                    "spec.user",
                    "",
                    "at least one of user or group must be specified",
                );
            }
            User {
                groups: groups.unwrap_or_default(),
                ..User::new(&name.unwrap_or_default(), [])
            }
        }
    };
    let action = action(&question, &mut problems);
    if resource.namespaced && action.namespace != call.route.namespace {
        problems.invalid(
            "spec.resourceAttributes.namespace",
            action.namespace,
            "must match metadata.namespace",
        );
    }
    problems.into_result(resource.group, resource.kind, "")?;
    Ok(json!({"allowed": call.server.policy.current(&call.server.store)?.allows(&user, &action)}))
}

fn action<'a>(question: &'a SubjectAccessReviewSpec, problems: &mut Problems) -> Action<'a> {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    match (
        &question.resource_attributes,
        &question.non_resource_attributes,
    ) {
        (Some(asked), None) => Action {
            verb: text(&asked.verb),
            group: text(&asked.group),
            resource: text(&asked.resource),
            subresource: text(&asked.subresource),
            namespace: text(&asked.namespace),
            name: text(&asked.name),
            path: None,
        },
        (None, Some(asked)) => Action {
            verb: text(&asked.verb),
            path: Some(text(&asked.path)),
            ..Action::default()
        },
        (asked, _) => {
            let field = if asked.is_some() {
                "spec.nonResourceAttributes"
            } else {
                "spec.resourceAttributes"
            };
            problems.invalid(
                field,
                (),
                "exactly one of resourceAttributes and nonResourceAttributes must be specified",
            );
            Action::default()
        }
    }
}
