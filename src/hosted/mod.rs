//! Pushes to a hosted registry. The caller has checked that the client may push.

mod manifests;
mod uploads;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

pub use uploads::{Upload, UploadId};

use crate::cache::{Cache, CacheError, IntakeError, Puller, Reading, Received, Target};
use crate::catalog::Delivery;
use crate::clock::Moment;
use crate::metrics::Outcome;
use crate::oci::Digest;
use crate::store::NoRoom;
use uploads::Uploads;

pub type Result<T> = std::result::Result<T, PushError>;

#[derive(Debug, thiserror::Error)]
pub enum PushError {
    #[error("no such upload: it has ended or expired, or the registry has restarted")]
    NoUpload,
    #[error("too many uploads are unfinished")]
    TooManyUploads,
    #[error("the upload has {0} bytes, and the next chunk must start there")]
    OutOfOrder(u64),
    #[error("the body broke off")]
    Cut,
    #[error("the manifest is not valid: {0}")]
    BadManifest(String),
    #[error("the manifest needs {0}, which has not been pushed to this repository")]
    Incomplete(Digest),
    #[error(transparent)]
    Intake(#[from] IntakeError),
    #[error(transparent)]
    Cache(#[from] CacheError),
}

impl From<NoRoom> for PushError {
    fn from(error: NoRoom) -> Self {
        Self::Intake(error.into())
    }
}

pub struct Hosted {
    cache: Arc<Cache>,
    uploads: Uploads,
}

impl Hosted {
    pub fn new(cache: Arc<Cache>) -> Self {
        Self { cache, uploads: Uploads::default() }
    }

    /// Gives `target` a blob that `puller` can read in `source` without a download. False if there is none.
    pub async fn mount(
        &self,
        target: &Target,
        digest: &Digest,
        source: &Arc<Target>,
        puller: &Puller,
    ) -> Result<bool> {
        let is_held = (self.cache.file(digest).is_some() || self.cache.catalog().is_shared())
            && source
                .blob(digest, Reading::Head, puller)
                .await
                .is_ok_and(|blob| blob.outcome == Outcome::Hit);
        if is_held && let Some(received) = self.cache.reuse(digest).await? {
            return self.add_blob(target, &received).await.map(|()| true);
        }
        Ok(false)
    }

    async fn add_blob(&self, target: &Target, blob: &Received) -> Result<()> {
        let delivery = Delivery { blobs: vec![blob.file], ..Delivery::to(target.name().clone()) };
        Ok(self.cache.stock(vec![delivery]).await?)
    }

    /// Gives back the space of pushes that were abandoned. Runs for as long as the server does.
    pub async fn keep_up(&self) {
        loop {
            let lifetime = self.cache.view().config.timeouts.upload;
            sleep((lifetime / 4).min(Duration::from_mins(1))).await;
            self.uploads.expire(lifetime).await;
            self.cache.expire_unclaimed(Moment::now().before(lifetime)).await;
        }
    }
}
