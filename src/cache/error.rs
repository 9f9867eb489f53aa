//! Why the cache cannot give something.

use std::sync::Arc;

use crate::oci::{Invalid, Registry};
use crate::upstream::UpstreamError;

pub type Result<T> = std::result::Result<T, CacheError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CacheError {
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error("it has not been pushed or imported")]
    NotStocked,
    #[error("{0} is not among this proxy's upstreams")]
    Unlisted(Registry),
    #[error("the mapping gives no legal name: {0}")]
    Unmappable(#[from] Invalid),
    #[error("{} do not fit under objectStore.maxSize beside what is kept", bytesize::ByteSize(*.0))]
    BucketFull(u64),
    /// A failure of the disk or the catalog, which must not pass for a miss.
    #[error("this proxy's storage failed: {0}")]
    Storage(Arc<str>),
}

impl CacheError {
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::Upstream(UpstreamError::NotFound) | Self::NotStocked)
    }

    /// Whether it is not held, and no upstream could be asked.
    pub fn is_not_brought_in(&self) -> bool {
        matches!(self, Self::Upstream(UpstreamError::Offline) | Self::NotStocked)
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Upstream(UpstreamError::Refused))
    }
}

impl From<std::io::Error> for CacheError {
    fn from(error: std::io::Error) -> Self {
        Self::Storage(error.to_string().into())
    }
}

impl From<crate::bucket::BucketError> for CacheError {
    fn from(error: crate::bucket::BucketError) -> Self {
        Self::Storage(error.to_string().into())
    }
}

impl From<sqlx::Error> for CacheError {
    fn from(error: sqlx::Error) -> Self {
        Self::Storage(crate::catalog::describe(&error).into())
    }
}

/// A row that cannot be written costs a later download at worst, so it fails no pull.
pub(super) fn warn_unless_saved(result: crate::catalog::Result<()>) {
    if let Err(error) = result {
        tracing::warn!("cannot write to the catalog: {}", crate::catalog::describe(&error));
    }
}
