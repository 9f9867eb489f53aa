//! Finding and reading what is in the bucket.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::Shared;
use crate::bucket::BucketError;
use crate::cache::repo::Repo;
use crate::cache::{CacheError, Core, Intake, IntakeError, Result};
use crate::catalog::Object;
use crate::metrics::METRICS;
use crate::oci::{ContentRange, Digest, MANIFEST_LIMIT};
use crate::store::Entry;

const PARALLEL: usize = 16;
const STALL: Duration = Duration::from_secs(10);

impl Core {
    /// A file from the disk, or else from the bucket. The caller has checked the right to it.
    pub(in crate::cache) async fn restore(self: &Arc<Self>, digest: &Digest) -> Result<Option<Arc<Entry>>> {
        let (Some(shared), None) = (&self.shared, self.store.find(digest)) else {
            return Ok(self.store.find(digest));
        };
        let (core, digest) = (Arc::clone(self), *digest);
        shared.restores.join(digest, || async move { core.restore_now(digest).await }).await
    }

    /// Those of these that the bucket has, and that are no larger than a manifest.
    pub(in crate::cache) async fn restore_small(self: &Arc<Self>, digests: &[Digest]) -> Result<()> {
        let absent: Vec<_> = digests.iter().copied().filter(|it| self.store.find(it).is_none()).collect();
        let small =
            self.in_bucket(&absent).await?.into_iter().filter(|(_, size)| *size <= MANIFEST_LIMIT as u64);
        let restores: Vec<_> =
            small.map(|(digest, _)| async move { self.restore(&digest).await.map(drop) }).collect();
        stream::iter(restores).buffer_unordered(PARALLEL).try_collect().await
    }

    async fn restore_now(self: &Arc<Self>, digest: Digest) -> Result<Option<Arc<Entry>>> {
        let Some(shared) = &self.shared else { return Ok(None) };
        let Some(object) = self.object(shared, &digest).await? else { return Ok(None) };
        let (mut response, mut intake) = match self.read_object(shared, &object, None).await {
            Err(BucketError::Absent) => return Ok(None),
            response => (response?, Intake::new(self)),
        };
        let failed = |cause: &dyn std::fmt::Display| {
            CacheError::Storage(format!("cannot restore {digest}: {cause}").into())
        };
        intake.expect(object.size).await.map_err(|it| failed(&it))?;
        while let Some(bytes) = timeout(STALL, response.chunk())
            .await
            .map_err(|it| failed(&it))?
            .map_err(|it| failed(&it.without_url()))?
        {
            intake.write(bytes).await.map_err(|it| failed(&it))?;
        }
        match intake.finish(Some(digest)).await {
            Ok(_) => Ok(self.store.find(&digest)),
            Err(IntakeError::NoRoom(cause)) => Err(failed(&cause)),
            Err(IntakeError::Mismatch { .. }) => {
                self.report_damage(&object).await;
                Ok(None)
            }
        }
    }

    /// The size of a blob that `repo` may serve from the bucket.
    pub(in crate::cache) async fn shared_size(&self, repo: &Repo, digest: &Digest) -> Result<Option<u64>> {
        if self.shared.is_none() {
            return Ok(None);
        }
        let size = self.catalog.briefly(self.catalog.shared_size(&repo.key, digest)).await;
        // Proxied content has its upstream to turn to.
        Ok(if repo.is_shelf() { size? } else { size.unwrap_or(None) })
    }

    /// The sizes of those of these that are in the bucket.
    pub(in crate::cache) async fn in_bucket(&self, digests: &[Digest]) -> Result<HashMap<Digest, u64>> {
        if self.shared.is_none() { Ok(HashMap::new()) } else { Ok(self.catalog.objects(digests).await?) }
    }

    /// Takes out of the bucket those of these that nothing names, and says how many bytes that frees there.
    pub(in crate::cache) async fn discard_objects(&self, digests: &[Digest]) -> Result<Option<u64>> {
        if self.shared.is_none() { Ok(None) } else { Ok(Some(self.catalog.discard_objects(digests).await?)) }
    }

    pub(super) async fn object(&self, shared: &Shared, digest: &Digest) -> Result<Option<Object>> {
        match self.catalog.briefly(self.catalog.use_object(digest)).await? {
            Some(_) if !shared.bucket.is_up() => Err(BucketError::Failed("it is down".into()).into()),
            object => Ok(object),
        }
    }

    pub(super) async fn read_object(
        &self,
        shared: &Shared,
        object: &Object,
        range: Option<&str>,
    ) -> std::result::Result<reqwest::Response, BucketError> {
        let size_in = |response: &reqwest::Response| match response.headers().get(http::header::CONTENT_RANGE)
        {
            Some(range) => ContentRange::parse(range.to_str().ok()?)?.size,
            None => response.content_length(),
        };
        match shared.bucket.get(&object.path, range).await {
            Ok(response) if size_in(&response).is_none_or(|size| size == object.size) => Ok(response),
            Ok(_) | Err(BucketError::Absent) => {
                self.report_damage(object).await;
                Err(BucketError::Absent)
            }
            failure => failure,
        }
    }

    pub(super) async fn report_damage(&self, object: &Object) {
        if !matches!(self.catalog.briefly(self.catalog.mark_damaged(&object.path)).await, Ok(false)) {
            tracing::error!(path = object.path, "an object in the bucket is missing or damaged");
            METRICS.damaged_files.inc();
        }
    }
}
