//! Refusals, in the form that Kubernetes clients understand.
//!
//! Every failure is a `Status` object with an HTTP code, a `reason` on which programs branch, and
//! a `message` that kubectl prints. None carries `Retry-After`: with it, clients would hide the
//! message and send the request again, even a write whose fate is unknown.

use std::fmt::Display;

use http::StatusCode;
use quorumpi_store::Error as StoreError;
use serde_json::{Value, json};

use crate::kinds::Resource;

/// The result of any step of a request.
pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// A request's failure.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: StatusCode,
    pub reason: &'static str,
    pub message: String,
    details: Value,
}

impl ApiError {
    pub fn new(code: StatusCode, reason: &'static str, message: impl Display) -> Self {
        let (message, details) = (message.to_string(), json!({}));
        Self {
            code,
            reason,
            message,
            details,
        }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub fn unauthorized(why: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", why)
    }

    pub fn denied(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "Forbidden", message)
    }

    pub fn no_route() -> Self {
        let message = "the server could not find the requested resource";
        Self::new(StatusCode::NOT_FOUND, "NotFound", message)
    }

    pub fn wrong_method() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub fn gone(message: impl Display) -> Self {
        Self::new(StatusCode::GONE, "Expired", message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "RequestEntityTooLarge",
            message,
        )
    }

    pub fn unsupported_media(message: impl Display) -> Self {
        Self::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "UnsupportedMediaType",
            message,
        )
    }

    pub fn unprocessable(message: impl Display) -> Self {
        let mut error = Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message);
        // kubectl prints the message of a 422 only if that has no details.
        error.details = Value::Null;
        error
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "ServiceUnavailable",
            message,
        )
    }

    pub fn not_found(resource: &Resource, name: &str) -> Self {
        let message = format!("{resource} {name:?} not found");
        Self::new(StatusCode::NOT_FOUND, "NotFound", message).about(resource, name)
    }

    pub fn already_exists(resource: &Resource, name: &str) -> Self {
        let message = format!("{resource} {name:?} already exists");
        Self::new(StatusCode::CONFLICT, "AlreadyExists", message).about(resource, name)
    }

    pub fn conflict(resource: &Resource, name: &str, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {resource} {name:?}: {why}");
        Self::new(StatusCode::CONFLICT, "Conflict", message).about(resource, name)
    }

    pub fn forbidden(resource: &Resource, name: &str, why: impl Display) -> Self {
        let message = match name {
            "" => format!("{resource} is forbidden: {why}"),
            _ => format!("{resource} {name:?} is forbidden: {why}"),
        };
        Self::denied(message).about(resource, name)
    }

    fn about(self, resource: &Resource, name: &str) -> Self {
        self.with_details(json!({"name": name, "group": resource.group, "kind": resource.plural}))
    }

    pub fn with_details(self, details: Value) -> Self {
        Self { details, ..self }
    }

    /// The `Status` object.
    pub fn status(&self) -> Value {
        json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "reason": self.reason, "details": self.details,
            "code": self.code.as_u16(),
        })
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Conflict { .. } | StoreError::Fenced { .. } => {
                Self::new(StatusCode::CONFLICT, "Conflict", error)
            }
            StoreError::TooLarge { .. } => Self::too_large(error),
            // The store is full. Upstream answers so too, when etcd is.
            StoreError::Declined(_) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "", error),
            StoreError::Compacted { asked, oldest } => {
                Self::gone(format!("too old resource version: {asked} ({oldest})"))
            }
            StoreError::NoQuorum(_) | StoreError::UnknownFate(_) => {
                Self::unavailable(format!("{error}; running pods are not affected"))
            }
            _ => Self::unavailable(error),
        }
    }
}

/// What a user sends is checked before it is given a type, so this concerns the server's own data.
impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(format!("an object does not have its kind's shape: {error}"))
    }
}
