//! Why an upstream did not give what was asked for.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

pub type Result<T> = std::result::Result<T, UpstreamError>;

/// No text in here holds a secret or a signed URL.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("the upstream does not have it")]
    NotFound,
    #[error("the upstream refuses it")]
    Refused,
    #[error("{cause}")]
    Limited { cause: Arc<str>, retry_after: Option<Duration> },
    /// A 5xx, or a connection that could not be made.
    #[error("{0}")]
    Unavailable(Arc<str>),
    #[error("{0}")]
    TimedOut(Arc<str>),
    /// An answer that is cut, too large, or not what it claims to be.
    #[error("{0}")]
    Invalid(Arc<str>),
    #[error("too many requests are waiting for {0}")]
    Busy(Arc<str>),
    #[error("it is not held, and this proxy is offline")]
    Offline,
}

impl UpstreamError {
    pub fn invalid(cause: impl Display) -> Self {
        Self::Invalid(cause.to_string().into())
    }

    pub(super) fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string().into())
    }

    pub(super) fn silence(host: &str, waited: Duration) -> Self {
        Self::TimedOut(format!("{host} did not answer within {waited:.1?}").into())
    }

    /// Whether the upstream's opinion is still unknown.
    pub fn is_outage(&self) -> bool {
        !matches!(self, Self::NotFound | Self::Refused)
    }

    /// How long to wait before another try, given that `pause` is usual. `None` if trying is pointless.
    pub(super) fn retry_in(&self, pause: Duration) -> Option<Duration> {
        const LONGEST_WAIT: Duration = Duration::from_secs(1);
        match self {
            Self::Unavailable(_) => Some(pause),
            Self::Limited { retry_after, .. } => {
                retry_after.filter(|&wait| wait <= LONGEST_WAIT.max(pause)).map(|wait| wait.max(pause))
            }
            _ => None,
        }
    }
}

/// The innermost cause, which is the one that says what happened and has no URL in it.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
