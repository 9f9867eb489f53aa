//! The one mapping from errors to the registry API's responses.

use std::fmt::Display;
use std::time::Duration;

use http::{Response, StatusCode, header};
use serde_json::json;

use super::json_response;
use crate::access::{Denial, Overloaded};
use crate::cache::{CacheError, Content, IntakeError};
use crate::hosted::PushError;
use crate::oci::{ErrorCode, Invalid};
use crate::upstream::UpstreamError;

const PRIVATE: &str = "the upstream does not let anonymous clients read this repository, or it does not exist. \
                       To pull a private one, sign in with your own login for that registry, or have the operator \
                       list it under the upstream's `share`, or grant you `pullPrivate`";

#[derive(Debug)]
pub struct RegistryError {
    pub status: StatusCode,
    pub code: ErrorCode,
    pub message: String,
    retry_after: Option<Duration>,
}

impl RegistryError {
    pub fn new(status: StatusCode, code: ErrorCode, message: impl Display) -> Self {
        Self { status, code, message: message.to_string(), retry_after: None }
    }

    pub fn unauthorized(message: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, ErrorCode::Unauthorized, message)
    }

    pub fn from_cache(error: CacheError, code_if_absent: ErrorCode) -> Self {
        use UpstreamError::{Busy, Limited, NotFound, Offline, Refused, TimedOut, Unavailable};
        let (status, code) = match &error {
            CacheError::Upstream(Refused) => return Self::unauthorized(PRIVATE),
            CacheError::Upstream(Limited { retry_after, .. }) => return Self::limited(&error, *retry_after),
            CacheError::Upstream(NotFound | Offline) | CacheError::NotStocked => {
                (StatusCode::NOT_FOUND, code_if_absent)
            }
            CacheError::Upstream(UpstreamError::Invalid(_)) => {
                (StatusCode::BAD_GATEWAY, ErrorCode::Unavailable)
            }
            CacheError::Upstream(Unavailable(_) | TimedOut(_) | Busy(_)) | CacheError::Storage(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unavailable)
            }
            CacheError::BucketFull(_) => (StatusCode::INSUFFICIENT_STORAGE, ErrorCode::Denied),
            CacheError::Unlisted(_) => (StatusCode::FORBIDDEN, ErrorCode::Denied),
            CacheError::Unmappable(_) => (StatusCode::BAD_REQUEST, ErrorCode::NameInvalid),
        };
        Self::new(status, code, error)
    }

    fn limited(message: impl Display, retry_after: Option<Duration>) -> Self {
        let error = Self::new(StatusCode::TOO_MANY_REQUESTS, ErrorCode::TooManyRequests, message);
        Self { retry_after, ..error }
    }

    pub fn into_response(self) -> Response<Content> {
        let mut response = json_response(&json!({"errors": [{"code": self.code, "message": self.message}]}));
        *response.status_mut() = self.status;
        response
            .headers_mut()
            .extend(self.retry_after.map(|wait| (header::RETRY_AFTER, wait.as_secs().into())));
        response
    }
}

impl From<Invalid> for RegistryError {
    fn from(invalid: Invalid) -> Self {
        Self::new(StatusCode::BAD_REQUEST, ErrorCode::NameInvalid, invalid)
    }
}

impl From<PushError> for RegistryError {
    fn from(error: PushError) -> Self {
        let (status, code) = match error {
            PushError::Cache(error) => return Self::from_cache(error, ErrorCode::BlobUnknown),
            PushError::TooManyUploads => return Self::limited(error, None),
            PushError::NoUpload => (StatusCode::NOT_FOUND, ErrorCode::BlobUploadUnknown),
            PushError::OutOfOrder(_) => (StatusCode::RANGE_NOT_SATISFIABLE, ErrorCode::BlobUploadInvalid),
            PushError::Cut => (StatusCode::BAD_REQUEST, ErrorCode::BlobUploadInvalid),
            PushError::BadManifest(_) => (StatusCode::BAD_REQUEST, ErrorCode::ManifestInvalid),
            PushError::Incomplete(_) => (StatusCode::BAD_REQUEST, ErrorCode::ManifestBlobUnknown),
            PushError::Intake(IntakeError::Mismatch { .. }) => {
                (StatusCode::BAD_REQUEST, ErrorCode::DigestInvalid)
            }
            PushError::Intake(IntakeError::NoRoom(_)) => {
                (StatusCode::INSUFFICIENT_STORAGE, ErrorCode::Denied)
            }
        };
        Self::new(status, code, error)
    }
}

impl From<Denial> for RegistryError {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::SignIn => Self::unauthorized(denial),
            Denial::Forbidden => Self::new(StatusCode::FORBIDDEN, ErrorCode::Denied, denial),
        }
    }
}

impl From<Overloaded> for RegistryError {
    fn from(overloaded: Overloaded) -> Self {
        Self::limited(overloaded, Some(Duration::from_secs(1)))
    }
}
