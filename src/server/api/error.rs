//! The one shape of the management API's errors.

use std::fmt::Display;

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::{StatusCode, header};
use serde::Serialize;
use utoipa::ToSchema;

use crate::access::Denial;
use crate::cache::CacheError;
use crate::preheat::PreheatError;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    /// What went wrong, for people.
    pub error: String,
}

impl ApiError {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, error: cause.to_string() }
    }

    pub fn bad(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        // The dashboard makes a page of the extension.
        (self.status, challenge, Extension(self.clone()), Json(self)).into_response()
    }
}

/// axum's own refusals, of a method, a path or a query, are plain text.
pub async fn in_one_shape(response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    let status = response.status();
    if is_json || !status.is_client_error() {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let cause = if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into() };
    ApiError::new(status, cause).into_response()
}

impl From<Denial> for ApiError {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::SignIn => {
                Self::new(StatusCode::UNAUTHORIZED, "this needs the admin token or an access rule")
            }
            Denial::Forbidden => Self::new(StatusCode::FORBIDDEN, denial),
        }
    }
}

impl From<CacheError> for ApiError {
    fn from(error: CacheError) -> Self {
        match error {
            CacheError::Unlisted(_) | CacheError::Unmappable(_) => Self::bad(error),
            CacheError::NotStocked => Self::new(StatusCode::NOT_FOUND, error),
            CacheError::BucketFull(_) => Self::new(StatusCode::INSUFFICIENT_STORAGE, error),
            CacheError::Upstream(_) => Self::new(StatusCode::BAD_GATEWAY, error),
            CacheError::Storage(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}

impl From<PreheatError> for ApiError {
    fn from(error: PreheatError) -> Self {
        match error {
            PreheatError::Bad(_) => Self::bad(error),
            PreheatError::Conflict(_) => Self::new(StatusCode::CONFLICT, error),
            PreheatError::Absent(_) => Self::new(StatusCode::NOT_FOUND, error),
            PreheatError::QueueFull => Self::new(StatusCode::TOO_MANY_REQUESTS, error),
            PreheatError::Cache(error) => error.into(),
        }
    }
}
