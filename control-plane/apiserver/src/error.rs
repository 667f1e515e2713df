//! Refusals, in the form that Kubernetes clients understand.
//!
//! Every failure is a `Status` object with an HTTP code, a `reason` on which programs branch, and
//! a `message` that kubectl prints. Only a request that was turned away unread gets `Retry-After`:
//! with it, clients hide the message and send the request again, even a write whose fate is unknown.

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
    metadata: Option<Box<Value>>,
}

impl ApiError {
    pub fn new(code: StatusCode, reason: &'static str, message: impl Display) -> Self {
        let (message, details) = (message.to_string(), json!({}));
        Self {
            code,
            reason,
            message,
            details,
            metadata: None,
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

    pub fn with_metadata(self, metadata: Value) -> Self {
        Self {
            metadata: Some(metadata.into()),
            ..self
        }
    }

    /// The refusal of a request that was not looked at, and can safely be sent again.
    pub fn busy(message: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message)
            .with_details(json!({"retryAfterSeconds": 1}))
    }

    /// The seconds after which the client should try again, if it should.
    pub fn retry_after(&self) -> Option<u64> {
        self.details["retryAfterSeconds"].as_u64()
    }

    /// The `Status` object.
    pub fn status(&self) -> Value {
        json!({
            "kind": "Status", "apiVersion": "v1", "status": "Failure",
            "metadata": self.metadata.as_deref().unwrap_or(&json!({})),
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
