//! A refusal as HTTP gives it.

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use zone_manager::ZoneError;

use super::reply;

pub(super) type Result<T = Response> = std::result::Result<T, Error>;

pub(super) struct Error {
    status: StatusCode,
    message: String,
}

impl Error {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    }
}

impl From<ZoneError> for Error {
    fn from(error: ZoneError) -> Self {
        let status = match error {
            ZoneError::Unknown | ZoneError::Missing(_) => StatusCode::NOT_FOUND,
            ZoneError::Forbidden(_) => StatusCode::FORBIDDEN,
            ZoneError::Exists(_) => StatusCode::CONFLICT,
            ZoneError::Outdated => StatusCode::PRECONDITION_FAILED,
            ZoneError::NotAllowed(_)
            | ZoneError::Refused(_)
            | ZoneError::Held(_)
            | ZoneError::Diverged => StatusCode::UNPROCESSABLE_ENTITY,
            ZoneError::Unjudged(_) | ZoneError::GivenUp(_) | ZoneError::Store(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            ZoneError::Unfinished(_) | ZoneError::BadMetadata(_) | ZoneError::Panicked => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        if status.is_server_error() {
            tracing::error!("a request to the API failed: {error}");
        }
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, reply::json(&json!({ "error": self.message }))).into_response()
    }
}
